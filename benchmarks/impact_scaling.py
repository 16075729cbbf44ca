"""`biascal impact` as a user runs it, with mocks, blanks and its report.

If `BIASCAL_RELEASE` names a checkout of another release, that is timed on the same tables.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.calibrate_scaling import FLAGS, measure, write_variants

# Samples, features, the part of the cells with reads, and further features seen in one sample.
VARIANTS = ((500, 20_000, 0.015, 0), (500, 2000, 0.15, 0), (500, 2000, 0.15, 38_000))


def write_groups(folder: Path, *design: float) -> None:
    import numpy as np
    import pandas as pd

    write_variants(folder, *design)
    sheet = pd.read_csv(folder / "samples.csv")
    sheet["Group"] = np.random.default_rng(0).choice(["a", "b"], len(sheet))
    sheet.to_csv(folder / "samples.csv", index=False)


def run() -> list[dict]:
    # A child's peak starts from its parent's size, so the tables are made in another process.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn")) as maker,
    ):
        rows = [measure("impact 96 x 300", "impact --example", folder)]
        for design in VARIANTS:
            maker.submit(write_groups, Path(folder), *design).result()
            samples, features, _, once = design
            work = f"impact {samples:,} x {features:,}" + f" and {once:,} seen once" * bool(once)
            arguments = f"impact counts.biom {FLAGS} --group Group"
            rows.append(measure(work, arguments, folder, design == VARIANTS[0]))
    return rows
