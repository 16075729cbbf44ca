"""Calibration methods, each with the shape fit -> predict, and their simulators."""
