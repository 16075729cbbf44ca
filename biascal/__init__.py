"""Measure and correct sequencing bias in microbiome data, with intervals that hold."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from biascal.errors import FitError, InputError

if TYPE_CHECKING:
    from biascal.report.study import study
    from biascal.workflows.calibrate import calibrate
    from biascal.workflows.compare import compare
    from biascal.workflows.impact import impact
    from biascal.workflows.inspect import inspect
    from biascal.workflows.standards import standards
    from biascal.workflows.validate import validate

__version__ = "0.1.0"
__all__ = [
    "FitError",
    "InputError",
    "calibrate",
    "compare",
    "impact",
    "inspect",
    "standards",
    "study",
    "validate",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `biascal --help` does not wait for pandas and SciPy.
    if name not in __all__:
        raise AttributeError(f"module 'biascal' has no attribute {name!r}")
    layer = "report" if name == "study" else "workflows"
    return getattr(import_module(f"biascal.{layer}.{name}"), name)
