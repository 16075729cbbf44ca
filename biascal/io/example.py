"""The bundled simulated plate."""

from typing import Any

from biascal.io.bundled import bundled


def example_plate() -> dict[str, Any]:
    """Its counts and options, for `calibrate(**example_plate())` and the other workflows."""
    return {
        "counts": str(bundled("data/example/plate/simulated-counts.csv")),
        "samples": str(bundled("data/example/plate/simulated-samples.csv")),
        "nominal": str(bundled("data/example/plate/simulated-nominal.csv")),
        "blanks": ["blank-1", "blank-2"],
        "biomass": "DNA",
    }
