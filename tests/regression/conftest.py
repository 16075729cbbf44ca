from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import biascal
from biascal.book.regression.simulate import crossed, simulate
from biascal.io import costea
from biascal.regression.design import build_design
from biascal.regression.formula import parse

PLAIN = "0 + Specimen + Protocol"


class Study(NamedTuple):
    counts: pd.DataFrame
    sheet: pd.DataFrame
    formula: str
    truth: pd.DataFrame

    def fit(self, **options):
        options = {"draws": 20, "permutations": 199, **options}
        return biascal.compare(self.counts, self.sheet, self.formula, **options)


@pytest.fixture(scope="session")
def study():
    """Simulate a study; by default two specimens, three protocols and three replicates."""

    def make(sheet=None, formula=PLAIN, seed=0, taxa=12, **settings):
        sheet = crossed(3, Specimen=2, Protocol=3) if sheet is None else sheet
        design = build_design(parse(formula), sheet)
        counts, truth = simulate(design, np.random.default_rng(seed), taxa, **settings)
        names = [f"taxon{number:03}" for number in range(taxa)]
        truth = pd.DataFrame(truth, design.coefficients[0], names)
        return Study(pd.DataFrame(counts, sheet.index, names), sheet, formula, truth)

    return make


@pytest.fixture(scope="session")
def wide():
    """One column of a result's coefficients, as terms by taxa."""
    return lambda result, column="estimate": result.coefficients.pivot(
        index="term", columns="taxon", values=column
    )


@pytest.fixture(params=["logistic-normal", "least-squares", "multinomial", "poisson"])
def model(request):
    return request.param


@pytest.fixture(scope="session")
def phase2(public):
    public("costea2017-counts.motus")
    return costea.phase2()
