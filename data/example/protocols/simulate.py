"""Writes the simulated study in this folder. No real sample is behind it."""

from pathlib import Path

import numpy as np
import pandas as pd

from biascal.book.regression.simulate import crossed, simulate
from biascal.defaults import SEED
from biascal.regression.design import build_design
from biascal.regression.formula import parse


def tables() -> dict[str, pd.DataFrame]:
    """Six specimens under three protocols in two labs, and four that were measured once."""
    once = crossed(1, Specimen=10, Protocol=2, Lab=1).query("Protocol == 'P2'").tail(4)
    sheet = pd.concat([crossed(1, Specimen=6, Protocol=3, Lab=2), once])
    sheet.index = pd.Index(sheet.agg("-".join, axis=1), name="sample")
    design = build_design(parse("0 + Specimen + Protocol + Lab"), sheet)
    bias = np.array([[0.9], [0.5], [0.15]])  # protocols differ far more than labs
    counts, truth = simulate(design, np.random.default_rng(SEED), 40, 20_000, bias=bias, noise=0.25)
    taxa = [f"Simulated_{number:02}" for number in range(1, 41)]
    terms = pd.Index(design.coefficients[0][-3:], name="term")
    truth = truth[-3:] - truth[-3:].mean(axis=1, keepdims=True)
    return {
        "counts": pd.DataFrame(counts.astype(int), sheet.index, taxa),
        "samples": sheet,
        "truth": pd.DataFrame(truth.round(4), terms, taxa),
    }


if __name__ == "__main__":
    for name, table in tables().items():
        table.to_csv(Path(__file__).with_name(f"simulated-{name}.csv"), lineterminator="\n")
