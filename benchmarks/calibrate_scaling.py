"""`biascal calibrate` as a user runs it, report included, on ever larger simulated plates.

If `BIASCAL_RELEASE` names a checkout of another release, that is timed on the same tables.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.memory import peak_mb

GENERA = ((1000, 300), (10_000, 300), (10_000, 2000))
# Samples, features, the part of the cells with reads, and further features seen in one sample.
VARIANTS = (
    (500, 20_000, 0.015, 0),
    (500, 2000, 0.15, 0),
    (500, 2000, 0.15, 38_000),
    (2000, 50_000, 0.006, 0),
    (20_000, 50_000, 0.006, 0),
)
_MOST_FOR_RELEASE = 20_000_000  # cells; past this, 0.1.0 takes minutes and gigabytes
FLAGS = "--nominal nominal.csv --samples samples.csv --batch Run --biomass DNA --blanks s6,s7,s8,s9"


def write_plate(folder: Path, samples: int, taxa: int) -> None:
    """Two runs, each with three mocks and two blanks."""
    import numpy as np
    import pandas as pd

    from biascal.book.simulation.plates import PlateDesign, simulate_plate
    from biascal.io.results import write_large_csv

    design = PlateDesign(
        6, samples - 10, 4, 2, others=taxa - 28, contaminants=20, least_biomass=0.01
    )
    plate = simulate_plate(design, np.random.default_rng(0))
    tables = {
        "counts": pd.DataFrame(plate.reads.astype(int)).add_prefix("taxon"),
        "nominal": pd.DataFrame(plate.nominal[:, : design.members]).add_prefix("taxon"),
        "samples": pd.DataFrame({"Run": plate.batch, "DNA": plate.biomass}),
    }
    for name, table in tables.items():
        labelled = table.add_prefix("s", axis="index").rename_axis("sample").reset_index()
        write_large_csv([labelled], folder / f"{name}.csv")


def write_variants(folder: Path, samples: int, features: int, filled: float, once: int) -> None:
    """The same controls, beside samples that each hold a few of very many sequence variants."""
    import numpy as np
    import pandas as pd
    from scipy.sparse import csr_array, hstack

    from biascal.io.biom_out import write_sparse_biom

    write_plate(folder, samples, 60)
    core, rng = pd.read_csv(folder / "counts.csv", index_col=0), np.random.default_rng(1)
    others = features - core.shape[1]
    prevalence = 1 / np.arange(30, others + 30)
    each = int(1.15 * (filled * features - (core > 0).sum(axis=1).mean()))  # some are drawn twice
    rows = np.r_[np.repeat(np.arange(10, samples), each), rng.integers(10, samples, once)]
    columns = rng.choice(others, len(rows) - once, p=prevalence / prevalence.sum())
    reads = np.ceil(rng.lognormal(2.5, 1.6, len(rows)))
    rest = csr_array((reads, (rows, np.r_[columns, others + np.arange(once)])))
    rest.resize(samples, others + once)
    names = [*core.columns, *(f"ASV{number}" for number in range(others + once))]
    table = hstack([csr_array(core.to_numpy(float)), rest], "csr")
    write_sparse_biom(table, core.index, names, folder / "counts.biom")


def timed(arguments: str, folder: str, checkout: Path) -> tuple[float, float, float]:
    """CPU seconds, peak MB and MB written, for one command of the package in `checkout`."""
    with tempfile.TemporaryDirectory() as output:
        child = subprocess.Popen(
            [sys.executable, "-m", "biascal", *arguments.split(), "-o", output],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise RuntimeError(f"biascal {arguments} failed")
        written = sum(path.stat().st_size for path in Path(output).iterdir()) / 2**20
    return usage.ru_utime + usage.ru_stime, peak_mb(usage), written


def measure(work: str, arguments: str, folder: str, beside: bool = True) -> dict:
    """A row of the benchmark, `beside` the other release if there is one."""
    seconds, peak, written = timed(arguments, folder, Path(__file__).parents[1])
    row = {"work": f"{work}; writes {written:,.0f} MB", "ours_s": seconds, "peak_mb": peak}
    if beside and (release := os.environ.get("BIASCAL_RELEASE")):
        seconds, peak, written = timed(arguments, folder, Path(release).absolute())
        row |= {"peer": f"release: {peak:,.0f} MB, writes {written:,.0f} MB", "peer_s": seconds}
    return row


def run() -> list[dict]:
    # A child's peak starts from its parent's size, so the tables are made in another process.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn")) as maker,
    ):
        rows = [measure("calibrate 96 x 300", "calibrate --example", folder)]
        for samples, taxa in GENERA:
            maker.submit(write_plate, Path(folder), samples, taxa).result()
            work = f"calibrate {samples:,} x {taxa:,}"
            rows.append(measure(work, f"calibrate counts.csv {FLAGS}", folder, samples < 5000))
        for design in VARIANTS:
            maker.submit(write_variants, Path(folder), *design).result()
            samples, features, _, once = design
            size = f"{samples:,} x {features:,} variants" + f" and {once:,} seen once" * bool(once)
            beside = samples * (features + once) < _MOST_FOR_RELEASE
            for command in ("calibrate", "validate")[: 1 + (design == VARIANTS[0])]:
                arguments = f"{command} counts.biom {FLAGS}"
                rows.append(measure(f"{command} {size}", arguments, folder, beside))
    return rows
