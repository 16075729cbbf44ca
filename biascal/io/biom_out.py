"""Writing BIOM."""

from pathlib import Path

import pandas as pd


def write_biom(table: pd.DataFrame, path: str | Path) -> None:
    """Write samples (rows) by taxa as BIOM 2.1. BIOM has no missing value, so NaN becomes 0."""
    import biom
    import h5py
    from scipy.sparse import csr_matrix

    values = csr_matrix(table.fillna(0).to_numpy(dtype=float)).T
    taxa, samples = list(map(str, table.columns)), list(map(str, table.index))
    with h5py.File(path, "w") as file:
        biom.Table(values, taxa, samples, type="Taxon table").to_hdf5(file, "biascal")
