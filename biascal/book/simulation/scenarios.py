"""Fourteen worlds in which to try the one-control intervals: ten obey their model, four do not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from biascal.book.simulation.coverage import coverage_row
from biascal.models.manuscript.likelihood import Parameters, draw_counts, expected_shares
from biascal.models.manuscript.one_control import one_control_bounds
from biascal.parallel import run_tasks
from biascal.simplex import Array, closure


@dataclass(frozen=True)
class Scenario:
    """A target and its calibrator, both in parts. The last three fields break the model.

    `drift` multiplies the target's efficiencies, `contamination` is the share of either library
    that is spread evenly over the taxa, and `concentration` makes both Dirichlet-multinomial.
    """

    target: Sequence[float] = (40, 30, 15, 10, 5)
    calibrator: Sequence[float] = (1, 1, 1, 1, 1)
    efficiency: Sequence[float] = (0.5, 2, 1, 3, 0.3)
    depth: int = 20_000
    calibrator_depth: int = 20_000
    drift: Sequence[float] = (1,)
    contamination: float = 0
    concentration: float | None = None

    @property
    def conforms(self) -> bool:
        """Whether the assumptions of the one-control theorem hold."""
        steady = len(set(self.drift)) == 1 and self.concentration is None
        return steady and self.contamination == 0 and min(self.calibrator) > 0


_SPARSE = Scenario(target=(50, 30, 20, 0, 0))
SCENARIOS = {
    "Baseline": Scenario(),
    "No bias": Scenario(efficiency=(1, 1, 1, 1, 1)),
    "Hundredfold bias": Scenario(efficiency=(0.1, 10, 1, 3, 0.3)),
    "Shallow target": Scenario(depth=100),
    "Shallow calibrator": Scenario(calibrator_depth=100),
    "Deep libraries": Scenario(depth=10**6, calibrator_depth=10**6),
    "Rare taxon, often no reads": Scenario(target=(40, 30, 20, 10, 0.01)),
    "Taxa absent from the target": _SPARSE,
    "Calibrator often misses a taxon": Scenario(calibrator=(1, 1, 1, 1, 0.001)),
    "Twelve taxa": Scenario(range(1, 13), [1] * 12, [0.5, 2, 1] * 4),
    "Efficiency drift": Scenario(drift=(1, 1.5, 1, 1.5, 1)),
    "Contamination": replace(_SPARSE, contamination=0.003),
    "Variation between libraries": Scenario(concentration=300),
    "Taxon absent from the calibrator": Scenario(calibrator=(1, 1, 1, 1, 0)),
}


def scenario_coverage(draws: int, level: float, rng: np.random.Generator) -> pd.DataFrame:
    """Coverage and width over `draws` pairs of target and calibrator, in each of `SCENARIOS`."""
    rows = run_tasks(partial(_run, draws, level), list(SCENARIOS.values()), rng, "scenarios")
    return pd.DataFrame(rows, pd.Index(list(SCENARIOS), name="scenario"))


def _run(draws: int, level: float, world: Scenario, rng: np.random.Generator) -> dict[str, Any]:
    truth, nominal = closure(world.target), closure(world.calibrator)
    efficiency = np.array([np.multiply(world.efficiency, world.drift), world.efficiency])
    even = closure(np.ones(len(truth)))
    parameters = Parameters(efficiency, np.asarray(world.contamination), even, None)
    means: Array = expected_shares(parameters, np.array([truth, nominal]), np.arange(2))
    depths = np.array([world.depth, world.calibrator_depth])
    pairs = draw_counts(np.tile(means, (draws, 1, 1)), depths, world.concentration, rng)
    bounds = one_control_bounds(pairs[:, 0], pairs[:, 1], nominal, level)
    return {"conforms": world.conforms} | coverage_row(*bounds, truth)
