"""Unwanted reads: every library is its own content, plus reagents, plus leaks from the others."""

from biascal.models.contamination.background import Background, OwnLimits
from biascal.models.contamination.fit import Evidence, fit_background

__all__ = ["Background", "Evidence", "OwnLimits", "fit_background"]
