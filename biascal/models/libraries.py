"""Sequenced libraries: all that a method may know about a sample. Rows are libraries."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, vstack

from biascal.simplex import Array
from biascal.sparse import cell_rows, with_cells

NEW_BATCH = -1
_DEPTH_OF_SHARES = 1e5, 1e9  # counting noise is then far below any real protocol's noise
_COARSEST_DETECTION = 0.01


@dataclass(frozen=True)
class Libraries:
    """Reads of some libraries. Only cells with reads are stored, in sorted order.

    Attributes
    ----------
    reads
        Libraries by taxa. An array "by cell" runs along `reads.data`.
    batch
        Codes 0, 1, ..., or `NEW_BATCH` for a batch that the calibration has not seen.
    biomass
        The amount of input, in any one unit; NaN if unknown.
    undetected
        How many reads a zero may hide, beyond counting error. Zero for a table of reads.
    relatives
        Libraries by taxa: the part of a member's column that is not the mock's own sequences.
    """

    reads: csr_array
    batch: Array
    biomass: Array
    undetected: Array
    relatives: csr_array

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(part[rows] for part in self._parts()))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(
                np.concatenate(pair) if isinstance(pair[0], np.ndarray) else vstack(pair, "csr")
                for pair in zip(self._parts(), other._parts(), strict=True)
            )
        )

    @property
    def n_taxa(self) -> int:
        return int(self.reads.shape[1])

    @cached_property
    def depth(self) -> Array:
        """Each library's reads."""
        return self.sum_rows(self.reads.data)

    @cached_property
    def row(self) -> Array:
        """By cell: its library."""
        return cell_rows(self.reads)

    @property
    def column(self) -> Array:
        """By cell: its taxon."""
        return np.asarray(self.reads.indices)

    @cached_property
    def shares(self) -> Array:
        """By cell: its share of its library."""
        return np.asarray(self.reads.data / self.depth[self.row])

    @cached_property
    def mean_shares(self) -> Array:
        """By taxon: its mean share of the libraries."""
        return self.sum_columns(self.shares) / max(len(self), 1)

    def only(self, cells: Array) -> Self:
        """The same libraries with only the cells that are marked."""
        reads = self.table(self.reads.data * cells).copy()
        reads.eliminate_zeros()
        return type(self)(reads, *self._parts()[1:])

    def sum_rows(self, by_cell: Array) -> Array:
        """Sum values by cell within each library."""
        return np.bincount(self.row, by_cell, len(self))

    def sum_columns(self, by_cell: Array) -> Array:
        """Sum values by cell within each taxon."""
        return np.bincount(self.column, by_cell, self.n_taxa)

    def table(self, by_cell: Array) -> csr_array:
        """Values by cell, as libraries by taxa."""
        return with_cells(self.reads, by_cell)

    def _parts(self) -> tuple:
        return self.reads, self.batch, self.biomass, self.undetected, self.relatives


def libraries(
    table: ArrayLike | csr_array,
    batch: ArrayLike | None = None,
    biomass: ArrayLike | None = None,
    relative: bool = False,
    relatives: ArrayLike | csr_array | None = None,
) -> Libraries:
    """Wrap a table (libraries by taxa) of reads or, if `relative`, of shares.

    Shares carry no depth. They are scaled until counting noise matters only near a library's
    smallest share, and a zero may hide three times that share.

    >>> libraries([[3, 0, 1], [0, 5, 0]]).depth.tolist()
    [4.0, 5.0]
    """
    reads = csr_array(table, dtype=float, copy=True)
    reads.eliminate_zeros()
    reads.sum_duplicates()
    n = reads.shape[0]
    found = Libraries(
        reads,
        np.zeros(n, int) if batch is None else np.asarray(batch),
        np.full(n, np.nan) if biomass is None else np.asarray(biomass, dtype=float),
        np.zeros(n),
        csr_array(reads.shape if relatives is None else relatives, dtype=float),
    )
    if not relative:
        return found
    shares, detection = reads.data / found.depth[found.row], np.full(n, _COARSEST_DETECTION)
    np.minimum.at(detection, found.row, shares)
    depth = np.clip(1 / detection, *_DEPTH_OF_SHARES)
    scaled = found.table(shares * depth[found.row])
    return Libraries(scaled, found.batch, found.biomass, 3 * detection * depth, found.relatives)
