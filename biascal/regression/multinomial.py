"""Multinomial regression: counting noise, and no multiplicative noise."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import xlogy

from biascal.regression.design import Design
from biascal.regression.estimable import design_support
from biascal.regression.formula import name
from biascal.regression.solution import Data, Solution
from biascal.regression.weighted import Layout, Parameters, System, reciprocal, summing
from biascal.simplex import Array, closure

_STEPS = 100


def fit_multinomial(design: Design, data: Data, penalty: float = 0.0) -> Solution:
    """Minimise the negative log-likelihood plus `penalty` / 2 times the squared bias terms."""
    return next(ridge_path(design, data, [penalty]))


def ridge_path(design: Design, data: Data, penalties: Sequence[float]) -> Iterator[Solution]:
    """One fit for each penalty, each starting from the last. Give the largest first."""
    layout, support = design.layout, data.support(design)
    if not all(penalties):
        support = support.without_separation(data.counts)
    counts = data.counts * support.cells
    base = np.where(support.cells, data.shift, -np.inf)

    # Samples that the model cannot tell apart are sufficient as their sum.
    seen: dict[bytes, int] = {}
    keys = (row.tobytes() for row in np.column_stack([layout.specimen, layout.bias, base]))
    codes = np.array([seen.setdefault(key, len(seen)) for key in keys])
    first = np.unique(codes, return_index=True)[1]
    merged = Layout(layout.specimen[first], layout.bias[first], layout.n_specimens)
    problem = _Problem(merged, summing(codes, len(first)) @ counts, base[first])

    depth = counts.sum(axis=1, keepdims=True)
    parameters = problem.start()
    for penalty in penalties:
        null = None if penalty else support.null
        parameters, fitted, converged = problem.minimise(parameters, penalty, null)
        expected = depth * fitted[codes]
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
    counts = data.counts * solution.support.cells
    perfect = -float(np.nansum(xlogy(counts, closure(counts))))
    freedom = _residual_freedom(design, data)
    found: dict[str, Any] = {
        "neg_log_likelihood": solution.neg_log_likelihood,
        "deviance": 2 * (solution.neg_log_likelihood - perfect),
        "df_residual": freedom,
        "dispersion": None,
        "likelihood_ratio": {},
    }
    if freedom > 0:
        found["dispersion"] = (solution.scores**2 * reciprocal(solution.weights)).sum() / freedom
    for term in () if solution.precision else design.formula.bias:
        others = tuple(other for other in design.formula.bias if not set(term) <= set(other))
        small, large = (design.with_terms(bias=bias) for bias in (others, (*others, term)))
        best = solution if len(large.terms) == len(design.terms) else fit_multinomial(large, data)
        statistic, lost = likelihood_ratio(fit_multinomial(small, data), best)
        found["likelihood_ratio"][name(term)] = {"statistic": statistic, "df": lost}
    return found


def likelihood_ratio(small: Solution, large: Solution) -> tuple[float, int]:
    """The statistic of two nested fits, and its degrees of freedom."""
    freedom = [_residual_freedom(fit.design, fit.data) for fit in (small, large)]
    return 2 * (small.neg_log_likelihood - large.neg_log_likelihood), freedom[0] - freedom[1]


def _residual_freedom(design: Design, data: Data) -> int:
    support = data.support(design)
    cells = support.cells
    # The samples' levels take one each, but for those that the design's columns duplicate.
    levels = cells.any(axis=1).sum() - design_support(design).rank[0]
    return max(int(cells.sum() - support.rank.sum() - levels), 0)


class _Problem:
    def __init__(self, layout: Layout, counts: Array, base: Array) -> None:
        self._layout, self._counts, self._base = layout, counts, base
        self._depth = counts.sum(axis=1, keepdims=True)

    def start(self) -> Parameters:
        layout, counts = self._layout, self._counts
        exposure = layout.members @ (np.exp(self._base) * self._depth)
        rate = (layout.members @ counts) * reciprocal(exposure)
        bias = np.zeros((layout.bias.shape[1], counts.shape[1]))
        return Parameters(np.zeros(len(counts)), np.log(np.where(rate > 0, rate, 1.0)), bias)

    def minimise(
        self, now: Parameters, penalty: float, null: Array | None
    ) -> tuple[Parameters, Array, bool]:
        """Newton's method with step halving. Also gives the fitted shares, and if it converged."""
        loss, fitted = self._evaluate(now, penalty)
        for _ in range(_STEPS):
            expected = self._depth * fitted
            system = System(self._layout, expected + 1e-9 * (fitted > 0), penalty, null)
            step = system.solve(self._counts - expected, -penalty * now.bias, tolerance=1e-6)
            largest = np.abs(self._layout.predict(step)[expected > 1e-9]).max(initial=0.0)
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
        logs = self._layout.predict(parameters)
        top = (logs + self._base).max(axis=1, keepdims=True, initial=-1e3)
        logs -= top
        parts = np.exp(logs + self._base)
        total = np.maximum(parts.sum(axis=1, keepdims=True), 1e-300)
        loss = np.vdot(self._depth, np.log(total)) - np.vdot(self._counts, logs)
        return loss + penalty / 2 * np.vdot(parameters.bias, parameters.bias), parts / total
