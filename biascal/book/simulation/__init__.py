"""Simulated data with known truth, and how the methods do on it."""
