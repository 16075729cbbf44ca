"""Test a term of a comparison: permute the residuals of the count model that lacks it."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from biascal.regression.cells import Cells
from biascal.regression.design import Design
from biascal.regression.estimable import Support
from biascal.regression.latent import fit_logistic_normal
from biascal.regression.permutation import Outcome, Plan, permutation_test
from biascal.regression.relabelling import Nuisance, orthonormal
from biascal.regression.solution import Data, Solution, closed
from biascal.sparse import cell_rows, with_cells

_CLEAR_OF_LIMIT = 5


def run_test(plan: Plan, data: Data, permutations: int, rng: np.random.Generator) -> Outcome:
    """Even out depth, fit the logistic-normal model without the term, and permute its residuals."""
    data = replace(data, counts=thinned(plan, data, rng))
    return permute(plan, fit_without_term(plan.reduced, data), permutations, rng)


def thinned(plan: Plan, data: Data, rng: np.random.Generator) -> csr_array:
    """Drop reads at random, until the tested term no longer predicts a library's log depth.

    A deeper library sees more rare taxa, and no model allows for that exactly. Nor can thinning
    imitate a profiler's limit of detection, so in a table of shares, or one whose rarest reads
    were filtered out, a specimen's taxa near that limit are dropped as far as its depths differ.
    """
    counts, layout = data.counts, plan.full.layout
    depth = counts.sum(axis=1)
    used, known = depth > 0, plan.reduced.layout.bias.shape[1]
    specimen = np.unique(layout.specimen[used], return_inverse=True)[1]
    others = Nuisance(specimen, layout.bias[used, :known])
    basis = orthonormal(others.remove(layout.bias[used, known:]))
    predicted = np.zeros(len(depth))
    predicted[used] = basis @ (basis.T @ np.log(depth[used]))
    least = pd.Series(predicted).groupby(layout.specimen).transform("min").to_numpy()
    rate, whole = np.exp(least - predicted), np.rint(counts.data).astype(np.int64)
    table = with_cells(counts, rng.binomial(whole, rate[cell_rows(counts)]))

    if (limit := data.least_reported) == 1 and not data.relative:
        return table
    gap = 1 - pd.Series(rate).groupby(layout.specimen).min().to_numpy()
    means = (closed(layout.members) @ table).tocoo()
    means.data = means.data >= _CLEAR_OF_LIMIT * limit * gap[means.row]
    return table.multiply(means.tocsr()[layout.specimen])


def fit_without_term(reduced: Design, data: Data) -> Solution:
    """The null fit. Each library has its own noise, which the labels then play no part in."""
    return fit_logistic_normal(reduced, data, noise_groups=np.arange(len(reduced.sheet)))


def permute(plan: Plan, fit: Solution, permutations: int, rng: np.random.Generator) -> Outcome:
    """Test the residuals of a `fit` without the term. A taxon weighs as often as it is seen."""
    cells = fit.cells
    seen = cells.by_taxon(cells.take(fit.data.counts) > 0) / cells.n_samples
    # A taxon in a single specimen cannot show Specimen:Protocol.
    full = Cells(plan.full.layout, cells.row, cells.column, cells.n_taxa)
    testable = Support(full, full.width).rank > fit.support.rank
    return permutation_test(plan, cells.table(fit.residuals), seen * testable, permutations, rng)
