"""`biascal compare` from start-up to report, on sparse tables of specimens under two protocols."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from benchmarks.memory import peak_mb
from biascal.defaults import SEED
from biascal.io.biom_out import write_sparse_biom
from biascal.simplex import closure

TAXA_IN_A_SPECIMEN = 320
FLAGS = ["--formula", "0 + Specimen + Protocol", "--test", "Protocol", "--harmonise", "Protocol"]


def run():
    """The same reads over ten times the taxa; then four times the reads."""
    return [timed(500, 2000), timed(500, 20_000), timed(2000, 50_000)]


def write_study(samples, taxa, folder):
    """Write counts.biom and samples.csv, and return the true log bias."""
    rng = np.random.default_rng(SEED)
    prevalence = closure((np.arange(taxa) + 20.0) ** -0.9)
    typical, bias = rng.normal(np.log(prevalence) / 2), rng.normal(0, 0.6, taxa)
    held = [rng.choice(taxa, TAXA_IN_A_SPECIMEN, False, prevalence) for _ in range(samples // 2)]
    logs = np.repeat(rng.normal(typical[held], 1.2), 2, axis=0)
    held, second = np.repeat(held, 2, axis=0), np.arange(samples) % 2
    shares = closure(np.exp(rng.normal(logs + second[:, None] * bias[held], 0.3)))
    reads = rng.multinomial((30_000 * rng.lognormal(0, 0.4, samples)).astype(int), shares)
    starts = np.arange(samples + 1) * TAXA_IN_A_SPECIMEN
    table = csr_array((reads.ravel(), held.ravel(), starts), (samples, taxa))
    ids, names = (
        pd.RangeIndex(n).map(f"{p}{{}}".format) for p, n in (("s", samples), ("ASV", taxa))
    )
    write_sparse_biom(table, ids, names, folder / "counts.biom")
    sheet = pd.DataFrame({"Specimen": np.arange(samples) // 2, "Protocol": second}, ids)
    sheet.to_csv(folder / "samples.csv", index_label="sample")
    return pd.Series(bias, names)


def timed(samples, taxa):
    """One row. With no peer, the check is that the intervals hold the simulated bias."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        truth = write_study(samples, taxa, folder)
        files = [folder / "counts.biom", "--samples", folder / "samples.csv", "-o", folder / "out"]
        command = [sys.executable, "-m", "biascal", "compare", *files, *FLAGS]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        usage = os.wait4(child.pid, 0)[2]
        found = pd.read_csv(folder / "out/coefficients.csv", usecols=range(5), index_col="taxon")
    found = found[found["term"] == "Protocol1"].dropna()
    truth = truth[found.index] - truth[found.index].mean()
    return {
        "work": f"compare {samples:,} samples x {taxa:,} taxa, tested and harmonised",
        "ours_s": usage.ru_utime + usage.ru_stime,
        "agree": truth.between(found["lower"], found["upper"]).mean() > 0.93,
        "peak_mb": peak_mb(usage),
    }
