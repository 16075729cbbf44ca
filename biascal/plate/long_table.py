"""Tables with a row for each sample and taxon, built a few samples at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from biascal.simplex import Array

_ROWS = 100_000


def runs(n_samples: int, rows_each: float) -> Iterator[slice]:
    """Runs of samples that make a part of a long table; one empty run if there are none."""
    step = max(int(_ROWS / max(rows_each, 1)), 1)
    starts = range(0, max(n_samples, 1), step)
    for start in tqdm(starts, "samples", disable=None, leave=False, delay=2):
        yield slice(start, start + step)


def long_table(
    samples: pd.Index, taxa: pd.Index, cells: tuple[Array, Array] | None = None, **columns: Any
) -> pd.DataFrame:
    """Stack arrays of samples by taxa, or else arrays along the rows and columns in `cells`."""
    rows, places = cells or np.divmod(np.arange(len(samples) * len(taxa)), len(taxa))
    labels = {
        "sample": pd.Categorical.from_codes(rows, samples),
        "taxon": pd.Categorical.from_codes(places, taxa),
    }
    return pd.DataFrame(labels | {name: values.ravel() for name, values in columns.items()})
