"""What every calibration method takes and returns. Samples are rows, and taxa are columns."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from biascal.simplex import Array


@dataclass(frozen=True)
class Controls:
    """Reads of samples with known composition. `batch` holds codes 0, 1, ... with none unused."""

    counts: Array
    nominal: Array
    batch: Array

    @property
    def n_batches(self) -> int:
        return int(self.batch.max()) + 1

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.counts[rows], self.nominal[rows], self.batch[rows])


@dataclass(frozen=True)
class Prediction:
    """Corrected proportions, with bounds for all taxa of a sample at once.

    A sample whose confidence set is empty has NaN bounds.
    """

    estimate: Array
    lower: Array
    upper: Array

    @property
    def empty(self) -> Array:
        return np.asarray(np.isnan(self.lower).any(axis=-1))


class Calibration(Protocol):
    """A fitted method: a frozen dataclass of arrays and numbers alone."""

    @property
    def efficiency(self) -> Array:
        """Batches by taxa, with geometric mean one in each batch."""

    def efficiency_interval(self, level: float) -> tuple[Array, Array]:
        """Lower and upper bounds on `efficiency`."""

    def predict(self, counts: Array, batch: Array, level: float) -> Prediction:
        """Correct samples, knowing nothing but their reads and their batches."""
