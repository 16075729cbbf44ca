"""Calibrating a plate from its controls: read, check, fit, judge."""
