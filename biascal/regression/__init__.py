"""Regression of compositions on a design: estimators, resampling and tests."""
