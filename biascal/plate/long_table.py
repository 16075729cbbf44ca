"""Tables with a row for each sample and taxon, built a few samples at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from biascal.models.default.libraries import Libraries
from biascal.plate.reading import PlateInput

_CELLS = 100_000


def chunks(given: PlateInput) -> Iterator[tuple[pd.Index, Libraries]]:
    """The samples' ids and libraries, in pieces; one empty piece if there are none."""
    step = max(_CELLS // len(given.taxa), 1)
    starts = range(0, max(len(given.samples), 1), step)
    for start in tqdm(starts, "samples", disable=None, leave=False, delay=2):
        yield given.samples[start : start + step], given.plate.samples[start : start + step]


def long_table(samples: pd.Index, taxa: pd.Index, **columns: Any) -> pd.DataFrame:
    """Stack arrays of samples by taxa."""
    rows, places = np.divmod(np.arange(len(samples) * len(taxa)), len(taxa))
    labels = {
        "sample": pd.Categorical.from_codes(rows, samples),
        "taxon": pd.Categorical.from_codes(places, taxa),
    }
    return pd.DataFrame(labels | {name: values.ravel() for name, values in columns.items()})
