"""`biascal calibrate` as a user runs it, report included, on ever larger simulated plates."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.memory import peak_mb

SIZES = ((1000, 300), (10_000, 300), (1000, 2000), (1000, 20_000), (10_000, 2000))
FLAGS = (
    "counts.csv --nominal nominal.csv --samples samples.csv --batch Run --biomass DNA "
    "--blanks s6,s7,s8,s9"
)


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


def measure(work: str, arguments: str, folder: str) -> dict:
    """Wall-clock seconds and peak memory of one command."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "biascal", *arguments.split()]
    child = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"biascal {arguments} failed")
    peak = peak_mb(usage)
    return {"work": work, "ours_s": time.perf_counter() - start, "peak_mb": peak}


def run() -> list[dict]:
    # A child's peak starts from its parent's size, so the tables are made in another process.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn")) as maker,
    ):
        rows = [
            measure("--help", "--help", folder),
            measure("calibrate 96 x 300", "calibrate --example", folder),
        ]
        for samples, taxa in SIZES:
            maker.submit(write_plate, Path(folder), samples, taxa).result()
            rows.append(measure(f"calibrate {samples:,} x {taxa:,}", f"calibrate {FLAGS}", folder))
    return rows
