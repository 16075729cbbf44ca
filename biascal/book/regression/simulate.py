"""Counts with a known differential bias, for checks and for the bundled example."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from biascal.regression.design import Design
from biascal.simplex import Array, closure


class Simulated(NamedTuple):
    counts: Array
    truth: Array  # coefficients by taxa, not centred


def crossed(replicates: int, **levels: int) -> pd.DataFrame:
    """A sample sheet with every combination of the columns' levels, `replicates` times.

    >>> crossed(1, Specimen=2, Lab=1).to_numpy().tolist()
    [['S1', 'L1'], ['S2', 'L1']]
    """
    names = [[f"{column[0]}{n + 1}" for n in range(count)] for column, count in levels.items()]
    sheet = pd.MultiIndex.from_product(names, names=list(levels)).to_frame(index=False)
    sheet = sheet.loc[sheet.index.repeat(replicates)]
    return sheet.set_axis(pd.Index([f"s{n + 1:03}" for n in range(len(sheet))], name="sample"))


def simulate(
    design: Design,
    rng: np.random.Generator,
    taxa: int = 60,
    depth: Array | float = 10_000,
    spread: float = 1.5,
    bias: Array | float = 0.6,
    noise: Array | float = 0.35,
    absent: float = 0.15,
    extra: Array | float = 0.0,
) -> Simulated:
    """Draw logistic-normal counts.

    `spread`, `bias` and `noise` are standard deviations on the log scale: of abundances, of the
    design's columns, and of each cell. Taxa differ in noise, depths vary about tenfold around
    `depth`, a share `absent` of taxa is missing from each specimen, and `extra` is added to the
    logs.
    """
    layout = design.layout
    samples, columns = layout.bias.shape
    specimens = rng.normal(0, spread, taxa) + rng.normal(0, 0.8, (layout.n_specimens, taxa))
    effects = bias * rng.normal(size=(columns, taxa))
    errors = noise * rng.lognormal(0, 0.3, taxa) * rng.normal(size=(samples, taxa))
    present = (rng.random(specimens.shape) >= absent)[layout.specimen]
    logs = specimens[layout.specimen] + layout.bias @ effects + errors + extra
    compositions = np.nan_to_num(closure(np.exp(logs) * present))
    depths = np.ceil(depth * rng.lognormal(0, 0.6, samples)).astype(int)
    counts = rng.multinomial(depths, compositions) * present
    coding = design.coefficients[1]
    return Simulated(counts.astype(float), coding.specimen @ specimens + coding.bias @ effects)
