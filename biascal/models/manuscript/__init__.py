"""The four methods of the calibration manuscript."""
