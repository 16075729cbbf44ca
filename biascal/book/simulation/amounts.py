"""How often intervals for amounts and their fold changes hold, on simulated plates."""

from functools import partial

import numpy as np
import pandas as pd

from biascal.book.simulation.containment import fit_simulated
from biascal.book.simulation.plates import PlateDesign
from biascal.defaults import AMOUNT_ERROR
from biascal.models.base import Settings
from biascal.models.lognormal import contrasts
from biascal.parallel import run_tasks
from biascal.plate.scores import covered


def score_amounts(
    design: PlateDesign, plates: int, level: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Coverage and width by route, quantity and status. The first member is the spike."""
    cells = pd.concat(run_tasks(partial(_one_plate, level), [design] * plates, rng, "plates"))
    groups = cells.groupby(["route", "quantity", "status"])
    return groups.agg({"covered": "mean", "upper_over_lower": "median"})


def _one_plate(level: float, design: PlateDesign, rng: np.random.Generator) -> pd.DataFrame:
    fitted, plate, shares = fit_simulated(design, Settings(level=level), rng)
    fit, truth = fitted.model, shares * 100 ** rng.random((len(shares), 1))
    status = np.where(np.arange(truth.shape[1]) < design.members, "measured", "unmeasured")
    parts = []
    for route, spike, exact in (("spike", 0, truth[:, 0]), ("load", None, truth.sum(axis=1))):
        known = exact * np.exp(rng.normal(0, AMOUNT_ERROR, len(exact)))
        each = contrasts.amounts(fit, plate.samples, known, spike, AMOUNT_ERROR, level)
        change = contrasts.amount_changes(
            fit, plate.samples[:2], known[:2], spike, AMOUNT_ERROR, level, rng
        )
        cases = {"amount": (each, truth), "fold change": (change, truth[1:2] / truth[0])}
        for quantity, (found, true) in cases.items():
            with np.errstate(divide="ignore"):
                width = np.atleast_2d(found.upper / found.lower)
            columns = {
                "status": np.broadcast_to(status, true.shape),
                "covered": covered(found, true),
                "upper_over_lower": width,
            }
            others = {name: values[:, 1:].ravel() for name, values in columns.items()}
            parts.append(pd.DataFrame({"route": route, "quantity": quantity} | others))
    return pd.concat(parts)
