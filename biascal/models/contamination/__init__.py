"""Unwanted reads: every library is its own content, plus reagents, plus leaks from the others."""

from biascal.models.contamination.background import Background, OwnLimits, fit_background

__all__ = ["Background", "OwnLimits", "fit_background"]
