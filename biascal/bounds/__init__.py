"""Interval arithmetic: from counts to bounds on proportions."""
