"""All that a prediction may know about a sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from biascal.simplex import Array, closure

NEW_BATCH = -1
_LEAST_DEPTH_OF_SHARES = 1e5  # counting noise is then far below any real protocol's noise
_COARSEST_DETECTION = 0.01


@dataclass(frozen=True)
class Libraries:
    """Reads (samples by taxa), batch codes, biomass (NaN if unknown), and what a zero may hide."""

    reads: Array
    batch: Array
    biomass: Array
    undetected: Array

    def __len__(self) -> int:
        return len(self.reads)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(part[rows] for part in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(np.concatenate(pair) for pair in pairs))

    def spaced(self, most: int) -> Self:
        """At most this many libraries, evenly spaced."""
        return self[:: max(-(-len(self) // most), 1)]

    @property
    def depth(self) -> Array:
        """A column of library sizes."""
        return self.reads.sum(axis=1, keepdims=True)


def libraries(
    table: Array, batch: Array | None = None, biomass: Array | None = None, relative: bool = False
) -> Libraries:
    """Wrap a table of reads or, if `relative`, of shares.

    Shares carry no depth. They are scaled until counting noise matters only near a sample's
    smallest share, and a zero may hide three times that share.
    """
    reads, undetected = np.asarray(table, dtype=float), np.zeros(len(table))
    if relative:
        shares = np.nan_to_num(closure(reads))
        detection = shares.min(axis=1, where=shares > 0, initial=_COARSEST_DETECTION)
        depth = np.clip(1 / detection, _LEAST_DEPTH_OF_SHARES, 1e9)
        reads, undetected = shares * depth[:, None], 3 * detection * depth
    return Libraries(
        reads,
        np.zeros(len(reads), int) if batch is None else np.asarray(batch),
        np.full(len(reads), np.nan) if biomass is None else np.asarray(biomass, dtype=float),
        undetected,
    )
