"""CPU time and peak memory of reading tables, each in a fresh process.

Run `python -m benchmarks reading`. The tables are simulated, and removed afterwards. The peers
only parse a clean file of a known layout, so they show what the checks and the matching cost.
"""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.memory import peak_mb
from biascal.io.load import load_experiment


def write_dense(path: Path, samples: int, taxa: int, shares: bool = False) -> None:
    """A CSV of log-normal abundances."""
    import pyarrow.csv

    rng = np.random.default_rng(0)
    values = rng.poisson(np.exp(rng.normal(1, 2.5, taxa) + rng.normal(size=(samples, taxa))))
    table = pd.DataFrame(values / values.sum(1, keepdims=True) if shares else values)
    table = table.add_prefix("taxon").rename_axis("sample").reset_index()
    pyarrow.csv.write_csv(pyarrow.table(table), path)


def write_sparse(path: Path, samples: int, features: int) -> None:
    """An HDF5 BIOM with 1% of its cells filled, whose features fall into 500 genera."""
    import biom
    import h5py
    from scipy.sparse import random

    values = random(features, samples, 0.01, "csr", rng=np.random.default_rng(0))
    values.data = np.ceil(values.data * 99)
    names = [f"g__G{at % 500};s__x{at}" for at in range(features)]
    with h5py.File(path, "w") as file:
        biom.Table(values, names, [f"s{at}" for at in range(samples)]).to_hdf5(file, "benchmark")


def measure(path: Path, rank: str | None) -> dict:
    """Seconds after start-up, the process's peak in MB, and whether the samples' sums agree."""
    import biom

    start = time.process_time()
    totals = load_experiment(path, rank=rank).counts.sum(axis=1)
    ours, peak = time.process_time(), peak_mb()
    theirs = biom.load_table(path).sum("sample") if rank else pd.read_csv(path, index_col=0).T.sum()
    return {
        "ours_s": ours - start,
        "peer": "biom.load_table" if rank else "pandas.read_csv",
        "peer_s": time.process_time() - ours,
        "agree": bool(np.allclose(totals, theirs)),
        "peak_mb": peak,
    }


CASES = {
    "CSV, 96 x 300": (write_dense, (96, 300), None),
    "CSV, 1,000 x 2,000": (write_dense, (1000, 2000), None),
    "CSV, 10,000 x 200": (write_dense, (10_000, 200), None),
    "CSV, 10,000 x 2,000": (write_dense, (10_000, 2000), None),
    "CSV of 17-digit shares, 10,000 x 2,000": (write_dense, (10_000, 2000, True), None),
    "BIOM, 2,000 x 50,000, to genus": (write_sparse, (2000, 50_000), "genus"),
    "BIOM, 20,000 x 50,000, to genus": (write_sparse, (20_000, 50_000), "genus"),
}


def run() -> list[dict]:
    rows, fresh = [], ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        for work, (write, size, rank) in CASES.items():
            path = Path(folder) / "table"
            fresh.submit(write, path, *size).result()
            rows.append({"work": work} | fresh.submit(measure, path, rank).result())
    return rows
