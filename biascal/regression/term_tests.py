"""Test a term of a comparison: permute the scores of the count model that lacks it."""

from dataclasses import replace

import numpy as np

from biascal.regression.estimable import Support
from biascal.regression.latent import fit_logistic_normal
from biascal.regression.permutation import Outcome, Plan, permutation_test
from biascal.regression.solution import Data, Solution
from biascal.simplex import Array


def run_test(plan: Plan, data: Data, permutations: int, rng: np.random.Generator) -> Outcome:
    """Fit the logistic-normal model without the term, and permute its scores."""
    return permute(plan, fit_logistic_normal(plan.reduced, data), permutations, rng)


def permute(plan: Plan, fit: Solution, permutations: int, rng: np.random.Generator) -> Outcome:
    """Test the scores of a `fit` without the term. A taxon weighs as much as it is often seen."""
    seen = fit.support.cells & (fit.data.counts > 0)
    weights = seen.mean(axis=0) * _testable(plan, fit.data)
    return permutation_test(plan, fit.scores, permutations, rng, weights)


def _testable(plan: Plan, data: Data) -> Array:
    """The taxa that could show the term: one in a single specimen has no Specimen:Protocol."""
    cells = replace(data, relative=False).present(plan.reduced)
    _, first, patterns = np.unique(np.packbits(cells, axis=0).T, True, True, axis=0)
    small, large = (
        Support(design.layout, cells[:, first], len(design.terms)).rank
        for design in (plan.reduced, plan.full)
    )
    return (large > small)[patterns]
