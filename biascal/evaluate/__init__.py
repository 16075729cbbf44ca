"""Judging a calibration: diagnosis, folds, containment and downstream impact."""
