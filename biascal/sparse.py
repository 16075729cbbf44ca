"""Work on the stored cells of a sparse table, samples by taxa."""

import numpy as np
from scipy.sparse import csr_array

from biascal.simplex import Array


def cell_rows(table: csr_array) -> Array:
    """The row of each stored cell.

    >>> cell_rows(csr_array([[1, 2], [0, 0], [0, 3]])).tolist()
    [0, 0, 2]
    """
    return np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))


def with_cells(table: csr_array, values: Array) -> csr_array:
    """A table of the same stored cells, with other values. The two share their index arrays."""
    return csr_array((values, table.indices, table.indptr), table.shape)
