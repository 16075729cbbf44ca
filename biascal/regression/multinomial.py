"""Multinomial regression: counting noise, and no multiplicative noise."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from biascal.regression.cells import Cells, Layout, Parameters
from biascal.regression.design import Design
from biascal.regression.estimable import design_support
from biascal.regression.formula import name
from biascal.regression.solution import Data, Solution, closed
from biascal.regression.weighted import System
from biascal.simplex import Array

_STEPS = 100


def fit_multinomial(design: Design, data: Data, penalty: float = 0.0) -> Solution:
    """Minimise the negative log-likelihood plus `penalty` / 2 times the squared bias terms."""
    return next(ridge_path(design, data, [penalty]))


def ridge_path(design: Design, data: Data, penalties: Sequence[float]) -> Iterator[Solution]:
    """One fit for each penalty, each starting from the last. Give the largest first."""
    layout, support = design.layout, data.support(design)
    if not all(penalties):
        support = support.without_separation(data.counts)
    cells = support.cells
    counts, shift = cells.take(data.counts), data.shift(cells)

    # Samples that the model cannot tell apart are sufficient as their sum.
    parts = np.split(
        np.c_[cells.column, shift], np.searchsorted(cells.row, range(1, cells.n_samples))
    )
    keys = zip(layout.specimen, layout.distinct[0], (p.tobytes() for p in parts), strict=True)
    codes = pd.factorize(pd.Series(keys))[0]
    first = np.unique(codes, return_index=True)[1]
    slot, merged_keys = pd.factorize(codes[cells.row] * cells.n_taxa + cells.column, sort=True)
    merged = Layout(layout.specimen[first], layout.bias[first], layout.n_specimens)
    row, column = np.divmod(merged_keys, cells.n_taxa)
    problem = _Problem(
        Cells(merged, row, column, cells.n_taxa),
        np.bincount(slot, counts),
        np.bincount(slot, shift) / np.bincount(slot),
    )

    depth, parameters = cells.by_sample(counts)[cells.row], problem.start()
    for penalty in penalties:
        null = None if penalty else support.null
        parameters, fitted, converged = problem.minimise(parameters, penalty, null)
        expected = depth * fitted[slot]
        found = parameters._replace(level=np.zeros(len(codes)))
        yield Solution(
            design, data, support, found, expected, counts - expected, penalty, converged
        )


def goodness_of_fit(solution: Solution) -> dict[str, Any]:
    """The likelihood, the deviance, and the likelihood-ratio statistic of each bias term.

    Degrees of freedom count only cells and parameters of taxa that are present. The statistics
    describe the fit; they are no tests, since real counts vary far more than multinomial ones.
    """
    design, data = solution.design, solution.data
    perfect = -float(xlogy(data.counts.data, closed(data.counts).data).sum())
    df = _residual_df(design, data)
    found: dict[str, Any] = {
        "neg_log_likelihood": solution.neg_log_likelihood,
        "deviance": 2 * (solution.neg_log_likelihood - perfect),
        "df_residual": df,
        "dispersion": None,
        "likelihood_ratio": {},
    }
    if df > 0:
        found["dispersion"] = (solution.residuals**2).sum() / df
    for term in () if solution.precision else design.formula.bias:
        others = tuple(other for other in design.formula.bias if not set(term) <= set(other))
        small, large = (design.with_terms(bias=bias) for bias in (others, (*others, term)))
        best = solution if len(large.terms) == len(design.terms) else fit_multinomial(large, data)
        statistic, lost = likelihood_ratio(fit_multinomial(small, data), best)
        found["likelihood_ratio"][name(term)] = {"statistic": statistic, "df": lost}
    return found


def likelihood_ratio(small: Solution, large: Solution) -> tuple[float, int]:
    """The statistic of two nested fits, and its degrees of freedom."""
    df = [_residual_df(fit.design, fit.data) for fit in (small, large)]
    return 2 * (small.neg_log_likelihood - large.neg_log_likelihood), df[0] - df[1]


def _residual_df(design: Design, data: Data) -> int:
    support = data.support(design)
    cells = support.cells
    # The samples' levels take one each, but for those that the design's columns duplicate.
    levels = len(np.unique(cells.row)) - design_support(design).rank[0]
    return max(int(len(cells) - support.rank.sum() - levels), 0)


class _Problem:
    def __init__(self, cells: Cells, counts: Array, shift: Array) -> None:
        self._cells, self._counts, self._shift = cells, counts, shift
        self._depth = cells.by_sample(counts)[cells.row]

    def start(self) -> Parameters:
        cells = self._cells
        rate = cells.by_pair(self._counts) / cells.by_pair(np.exp(self._shift) * self._depth)
        bias = np.zeros((cells.width, cells.n_taxa))
        return Parameters(np.zeros(cells.n_samples), np.log(np.where(rate > 0, rate, 1.0)), bias)

    def minimise(
        self, now: Parameters, penalty: float, null: Array | None
    ) -> tuple[Parameters, Array, bool]:
        """Newton's method with step halving. Also gives the fitted shares, and if it converged."""
        loss, fitted = self._evaluate(now, penalty)
        for _ in range(_STEPS):
            expected = self._depth * fitted
            system = System(self._cells, expected + 1e-9, penalty, null)
            step = system.solve(self._counts - expected, -penalty * now.bias, tolerance=1e-6)
            largest = np.abs(self._cells.predict(step)[expected > 1e-9]).max(initial=0.0)
            length = min(1.0, 4 / max(largest, 1.0))
            while True:
                specimen, bias = now.specimen + length * step.specimen, step.bias * length
                trial = Parameters(now.level, specimen, now.bias + bias)
                new_loss, fitted = self._evaluate(trial, penalty)
                if new_loss <= loss + 1e-12 * abs(loss) or length < 1e-6:
                    break
                length /= 2
            now, loss = trial, new_loss
            if largest < 1e-3:  # the error that is left is the square of the last step
                return now, fitted, True
        return now, fitted, False

    def _evaluate(self, parameters: Parameters, penalty: float) -> tuple[float, Array]:
        fitted = self._cells.shares(self._cells.predict(parameters) + self._shift)
        loss = -self._counts @ np.log(fitted + 1e-300)
        return loss + penalty / 2 * np.vdot(parameters.bias, parameters.bias), fitted
