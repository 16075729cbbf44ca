r"""Count models with multiplicative noise: logistic-normal, and Poisson with random effects.

Reads are Poisson with log mean :math:`a_i + \eta_{ij} + e_{ij}`, where :math:`\eta` is the
regression and :math:`e_{ij}` is normal. With a free level :math:`a_i` for each sample this is the
multinomial logistic-normal likelihood, so the two models share everything but their priors. Each
:math:`e_{ij}` is integrated out by a Gaussian variational approximation, which turns a step of
the fit into weighted least squares with variance :math:`\sigma^2_{ij} + 1/\mu_{ij}`.
"""

import numpy as np
from scipy.special import pdtr

from biascal.regression.cells import Parameters
from biascal.regression.design import Design
from biascal.regression.estimable import Support
from biascal.regression.solution import Data, Noise, Solution
from biascal.regression.variances import Moderator
from biascal.regression.weighted import System, reciprocal
from biascal.simplex import Array

_STEPS = 150
_VARIANCE_STEPS = 25
_GROUP_PRIOR = 10.0  # degrees of freedom behind the belief that groups are equally noisy


def fit_logistic_normal(
    design: Design, data: Data, penalty: float | None = None, noise_groups: Array | None = None
) -> Solution:
    """Bias terms are shrunk, by a prior learnt from the taxa or with precision `penalty`.

    Samples with one code in `noise_groups` share a multiplier of the taxa's variances. By default
    each combination of the bias terms' levels has one, as protocols and labs differ in noise.
    """
    if penalty == 0:
        return fit_poisson(design, data)
    return _Fit(design, data, data.support(design), penalty, noise_groups).run()


def fit_poisson(design: Design, data: Data, penalty: float = 0.0) -> Solution:
    """Bias terms are fixed effects, unless there is a `penalty`."""
    support = data.support(design)
    if not penalty:
        support = support.without_separation(data.counts)
    return _Fit(design, data, support, penalty).run()


class _Fit:
    """The state of one fit."""

    def __init__(
        self,
        design: Design,
        data: Data,
        support: Support,
        penalty: float | None,
        noise_groups: Array | None = None,
    ) -> None:
        self.design, self.data, self.support, self.penalty = design, data, support, penalty
        self.cells = cells = support.cells
        self.counts = cells.take(data.counts)
        self.log_mean, self.zeros = np.log(self.counts + 0.5), np.flatnonzero(self.counts == 0)

        taxa = cells.n_taxa
        typical = cells.by_taxon(self.log_mean) * reciprocal(cells.by_taxon(np.ones(len(cells))))
        self.noise = [Noise(np.full(taxa, 0.2), np.ones(taxa))] * (1 + len(design.random_blocks))
        self.moderators = [Moderator(typical) for _ in self.noise]
        columns = {c for term in design.formula.bias for c in term} - {*design.formula.specimen}
        if noise_groups is None:
            noise_groups = design.groups(sorted(c for c in columns if not design.is_slope(c)))
        self.group = noise_groups
        self.multiplier = np.ones(self.group.max() + 1)
        self.precision = np.full((design.layout.bias.shape[1], taxa), 5.0)
        self.precision[: len(design.terms)] = 0.25 if penalty is None else penalty

    def run(self) -> Solution:
        cells = self.cells
        null = self.support.null if self.penalty == 0 else None
        now = Parameters(
            np.zeros(cells.n_samples), np.zeros(len(cells.pair_taxon)), 0 * self.precision
        )
        logs = self.data.shift(cells)
        settled = converged = False
        for number in range(_STEPS):
            variance = self.multiplier[self.group][cells.row] * self.noise[0].variance[cells.column]
            weights, working = self._working(variance, logs if number else None)
            working -= logs
            system = System(cells, weights, self.precision, null)
            step = system.solve(weights * working, -self.precision * now.bias, tolerance=1e-3)
            change = cells.predict(step)
            largest = np.abs(change[weights > 1e-6]).max(initial=0.0)  # a zero may fall for ever
            length = min(1.0, 3 / max(largest, 1.0)) if number else 1.0
            length *= 0.6 if number > 2 * _VARIANCE_STEPS else 1.0  # it may be going to and fro
            now = Parameters(*(old + length * new for old, new in zip(now, step, strict=True)))
            logs += length * change
            scores = weights * (working - change)
            if converged := settled and largest < 1e-3:
                break
            if not settled:
                moved = self._update_variances(system, scores, now.bias + (1 - length) * step.bias)
                moved = max(moved, self._impute_unreported())
                settled = moved < 0.01 or number >= _VARIANCE_STEPS
        fit = now, weights, scores, self.precision, bool(converged), self.noise
        return Solution(self.design, self.data, self.support, *fit)

    def _working(self, variance: Array, logs: Array | None) -> tuple[Array, Array]:
        """Weights, and the log abundances that the cells point to, given the regression's."""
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
        return mean * kept, working

    def _impute_unreported(self) -> float:
        """Where a zero may hide a few reads, put their expected number; says how far that moved."""
        if (least := self.data.least_reported) == 1 or not len(zeros := self.zeros):
            return 0.0
        mean, before = np.exp(np.minimum(self.log_mean[zeros], 5)), self.counts[zeros]
        self.counts[zeros] = mean * pdtr(least - 2, mean) / pdtr(least - 1, mean)
        return float(abs(self.counts[zeros] - before).mean())

    def _update_variances(self, system: System, scores: Array, bias: Array) -> float:
        """One restricted-likelihood step for every variance; says how far they still move."""
        cells, weights = self.cells, system.weights
        multiplier = self.multiplier[self.group][cells.row]
        left = 1 - system.leverage()
        left *= 1 - weights * reciprocal(cells.by_sample(weights))[cells.row]
        left *= weights * multiplier
        squares, old = scores**2 * multiplier, self.noise[0].variance[cells.column]
        pieces = [tuple(map(cells.by_taxon, (squares, left, left * weights * multiplier)))]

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
            np.bincount(self.group, cells.by_sample(part * old)) for part in (squares, left)
        )
        observed *= expected.sum() / max(observed.sum(), 1e-300)
        updated = (self.multiplier * observed + _GROUP_PRIOR) / (expected + _GROUP_PRIOR)
        updated /= np.exp(np.log(updated)[self.group].mean())
        moved = max(moved, float(abs(np.log(updated / self.multiplier)).max()))
        self.multiplier = updated

        if self.penalty is None and (fixed := len(self.design.terms)):
            posterior_variance = np.einsum("jkk->kj", system.covariance)[:fixed]
            before = self.precision[:fixed].copy()
            self.precision[:fixed] = 1 / prior_variance(bias[:fixed], posterior_variance, before)
            moved = max(
                moved, float((abs(self.precision[:fixed] - before) * posterior_variance).max())
            )
        return moved


def prior_variance(bias: Array, posterior_variance: Array, precision: Array) -> Array:
    """The prior variance of each bias coefficient, from their posterior means and variances.

    It is the spread of that column over taxa, with two guards that keep the intervals honest when
    the biases are not normal. A typical taxon is shrunk by a fifth at most (or as by a prior of
    unit variance, if that is more), and no coefficient is held over two prior deviations from 0.
    """
    learnt = (
        1 - posterior_variance * precision
    )  # the share of each coefficient that comes from the data
    spread = (bias**2).sum(axis=1) / np.maximum(learnt.sum(axis=1) - 1, 0.5)
    sampling = np.ma.masked_array(posterior_variance * reciprocal(learnt), learnt < 1e-3)
    floor = np.minimum(4 * np.ma.filled(np.ma.median(sampling, axis=1), 1.0), 1.0)
    return np.minimum(np.maximum(np.maximum(spread, floor)[:, None], bias**2 / 4), 25.0)
