r"""Count models with multiplicative noise: logistic-normal, and Poisson with random effects.

Reads are Poisson with log mean :math:`a_i + \eta_{ij} + e_{ij}`, where :math:`\eta` is the
regression and :math:`e_{ij}` is normal. With a free level :math:`a_i` for each sample this is the
multinomial logistic-normal likelihood, so the two models share everything but their priors. Each
:math:`e_{ij}` is integrated out by a Gaussian variational approximation, which turns a step of
the fit into weighted least squares with variance :math:`\sigma^2_{ij} + 1/\mu_{ij}`.
"""

import numpy as np

from biascal.regression.design import Design
from biascal.regression.estimable import Support
from biascal.regression.solution import Data, Noise, Solution
from biascal.regression.variances import Moderator
from biascal.regression.weighted import Parameters, System, reciprocal
from biascal.simplex import Array

_STEPS = 150
_VARIANCE_STEPS = 25
_GROUP_PRIOR = 10.0  # degrees of freedom behind the belief that groups are equally noisy


def fit_logistic_normal(design: Design, data: Data, penalty: float | None = None) -> Solution:
    """Bias terms are shrunk, by a prior learnt from the taxa or with precision `penalty`."""
    if penalty == 0:
        return fit_poisson(design, data)
    return _Fit(design, data, data.support(design), penalty).run()


def fit_poisson(design: Design, data: Data, penalty: float = 0.0) -> Solution:
    """Bias terms are fixed effects, unless there is a `penalty`."""
    support = data.support(design)
    if not penalty:
        support = support.without_separation(data.counts)
    return _Fit(design, data, support, penalty).run()


class _Fit:
    """The state of one fit. Cells outside the support have weight 0 and harmless values."""

    def __init__(self, design: Design, data: Data, support: Support, penalty: float | None) -> None:
        self.design, self.data, self.support, self.penalty = design, data, support, penalty
        self.cells = cells = support.cells
        self.counts = np.where(cells, data.counts, 1.0)
        self.log_mean = np.log(self.counts + (0.0 if data.relative else 0.5))

        taxa = cells.shape[1]
        typical = (self.log_mean * cells).sum(axis=0) * reciprocal(cells.sum(axis=0))
        self.noise = [Noise(np.full(taxa, 0.2), np.ones(taxa))] * (1 + len(design.random_blocks))
        self.moderators = [Moderator(typical) for _ in self.noise]
        # Protocols and labs differ in how noisy they are, so each combination has a multiplier.
        columns = {c for term in design.formula.bias for c in term} - {*design.formula.specimen}
        self.group = design.groups(sorted(c for c in columns if not design.is_slope(c)))
        self.multiplier = np.ones(self.group.max() + 1)
        self.precision = np.full((design.layout.bias.shape[1], taxa), 5.0)
        self.precision[: len(design.terms)] = 0.25 if penalty is None else penalty

    def run(self) -> Solution:
        layout = self.design.layout
        null = self.support.null if self.penalty == 0 else None
        now = Parameters(
            np.zeros(len(self.cells)),
            np.zeros((layout.n_specimens, self.cells.shape[1])),
            np.zeros(self.precision.shape),
        )
        logs = layout.predict(now) + self.data.shift
        settled = converged = False
        for number in range(_STEPS):
            variance = np.outer(self.multiplier[self.group], self.noise[0].variance)
            weights, working = self._working(variance, logs if number else None)
            working -= logs
            system = System(layout, weights, self.precision, null)
            step = system.solve(weights * working, -self.precision * now.bias, tolerance=1e-3)
            change = layout.predict(step)
            change *= self.cells
            largest = np.abs(change).max()
            length = min(1.0, 3 / max(largest, 1.0)) if number else 1.0
            now = Parameters(*(old + length * new for old, new in zip(now, step, strict=True)))
            logs += length * change
            scores = weights * (working - change)
            if converged := settled and largest < 1e-3:
                break
            if not settled:
                moved = self._update_variances(system, scores, now.bias + (1 - length) * step.bias)
                settled = moved < 0.01 or number >= _VARIANCE_STEPS
        fit = now, weights, scores, self.precision, bool(converged), self.noise
        return Solution(self.design, self.data, self.support, *fit)

    def _working(self, variance: Array, logs: Array | None) -> tuple[Array, Array]:
        """Weights, and the log abundances that the cells point to, given the regression's."""
        if self.data.relative:
            return self.cells / variance, self.log_mean.copy()
        if logs is not None:
            # Newton steps for log mu, where mu = exp(m + v / 2), m = eta + variance * (y - mu)
            # and 1 / v = 1 / variance + mu describe the cell's posterior.
            target = logs + variance * self.counts
            for _ in range(2):
                load = variance * np.exp(self.log_mean)
                half = variance / (2 + 2 * load)
                step = (target + half - load - self.log_mean) / (
                    1 + load + half * load / (1 + load)
                )
                self.log_mean += np.minimum(step, 1.5, out=step)
        mean = np.exp(np.maximum(self.log_mean, -30))
        kept = 1 / (1 + variance * mean)
        working = self.log_mean - variance * kept / 2 + self.counts / mean - 1
        return self.cells * mean * kept, working

    def _update_variances(self, system: System, scores: Array, bias: Array) -> float:
        """One restricted-likelihood step for every variance; says how far they still move."""
        weights, multiplier = system.weights, self.multiplier[self.group]
        left = 1 - system.leverage()
        left *= 1 - weights * reciprocal(weights.sum(axis=1, keepdims=True))
        left *= weights
        squares, old = scores**2, self.noise[0].variance
        pieces = [(multiplier @ squares, multiplier @ left, multiplier**2 @ (left * weights))]

        for block, noise in zip(self.design.random_blocks, self.noise[1:], strict=True):
            size = noise.variance[:, None, None]
            learnt = size * np.eye(block.stop - block.start) - system.covariance[:, block, block]
            learnt /= size**2
            observed = ((bias[block] / noise.variance) ** 2).sum(axis=0)
            pieces.append((observed, np.einsum("jkk->j", learnt), (learnt**2).sum(axis=(1, 2))))

        moved = 0.0
        for k, (moderator, piece) in enumerate(zip(self.moderators, pieces, strict=True)):
            before = self.noise[k].variance
            self.noise[k] = moderator.update(before, *piece)
            # The change in a typical cell's or level's whole variance, counting noise included.
            whole = piece[2] * reciprocal(piece[1])
            moved = max(moved, float(np.mean(abs(self.noise[k].variance - before) * whole)))
        for block, noise in zip(self.design.random_blocks, self.noise[1:], strict=True):
            self.precision[block] = 1 / noise.variance

        observed, expected = (
            np.bincount(self.group, part @ old) * self.multiplier for part in (squares, left)
        )
        observed *= expected.sum() / max(observed.sum(), 1e-300)
        updated = (self.multiplier * observed + _GROUP_PRIOR) / (expected + _GROUP_PRIOR)
        updated /= np.exp(np.log(updated)[self.group].mean())
        moved = max(moved, float(abs(np.log(updated / self.multiplier)).max()))
        self.multiplier = updated

        if self.penalty is None and (fixed := len(self.design.terms)):
            doubt = np.einsum("jkk->kj", system.covariance)[:fixed]
            before = self.precision[:fixed].copy()
            self.precision[:fixed] = 1 / prior_variance(bias[:fixed], doubt, before)
            moved = max(moved, float((abs(self.precision[:fixed] - before) * doubt).max()))
        return moved


def prior_variance(bias: Array, doubt: Array, precision: Array) -> Array:
    """The prior variance of each bias coefficient, from their posterior means and variances.

    It is the spread of that column over taxa, with two guards that keep the intervals honest when
    the biases are not normal. A typical taxon is shrunk by a fifth at most (or as by a prior of
    unit variance, if that is more), and no coefficient is held over two prior deviations from 0.
    """
    learnt = 1 - doubt * precision  # the share of each coefficient that comes from the data
    spread = (bias**2).sum(axis=1) / np.maximum(learnt.sum(axis=1) - 1, 0.5)
    sampling = np.ma.masked_array(doubt * reciprocal(learnt), learnt < 1e-3)
    floor = np.minimum(4 * np.ma.filled(np.ma.median(sampling, axis=1), 1.0), 1.0)
    return np.minimum(np.maximum(np.maximum(spread, floor)[:, None], bias**2 / 4), 25.0)
