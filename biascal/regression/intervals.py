"""Standard errors and degrees of freedom for contrasts: from the model, or by bootstrap."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from biascal.parallel import run_tasks
from biascal.regression.estimable import design_support
from biascal.regression.solution import Solution
from biascal.regression.weighted import Contrasts, System, reciprocal, summing
from biascal.simplex import Array

_TASKS = 8


class Errors(NamedTuple):
    """Contrasts by taxa. The error is NaN where nothing is replicated."""

    standard_error: Array
    freedom: Array

    def margin(self, level: float) -> Array:
        """Half the width of Student's interval."""
        # The quantile is slow and smooth, so it is read from a table.
        table = np.linspace(1e-6, 1, 400)
        logs = np.log(stdtrit(1 / table, (1 + level) / 2))
        return self.standard_error * np.exp(np.interp(reciprocal(self.freedom), table, logs))


def posterior_errors(solution: Solution, contrasts: Contrasts, known: Array) -> Errors:
    """From the Gaussian approximation to the posterior, for contrasts centred over `known` taxa.

    The degrees of freedom carry the doubt about the variances, by Satterthwaite's rule.
    """
    system = solution.system
    within = system.within(contrasts)
    solved = within @ system.covariance
    own = contrasts.specimen.power(2) @ system.inverse_total + (solved * within).sum(axis=2).T
    own *= known
    parts = [
        (solved[:, :, block] ** 2).sum(axis=2).T / noise.variance * known
        for block, noise in zip(solution.design.random_blocks, solution.noise[1:], strict=True)
    ]
    parts.insert(0, own - sum(parts))
    doubt = np.sum([p**2 / n.freedom for p, n in zip(parts, solution.noise, strict=True)], axis=0)

    taxa = np.maximum(known.sum(axis=1, keepdims=True), 1)
    variance = own * (1 - 2 / taxa) + own.sum(axis=1, keepdims=True) / taxa**2
    for level in system.level_errors():
        variance += _centred(contrasts.of(system.response(level)), known) ** 2
    replicated = len(solution.design.sheet) > design_support(solution.design).rank[0]
    return Errors(np.sqrt(np.where(replicated, variance, np.nan)), own**2 * reciprocal(doubt))


def bootstrap_errors(
    solution: Solution,
    contrasts: Contrasts,
    known: Array,
    units: Array,
    scheme: str,
    draws: int,
    rng: np.random.Generator,
) -> Errors:
    """Resample `units` whole, and refit the weighted problem at the optimum each time.

    The "residual" scheme flips the sign of each unit's residuals at random, which keeps every
    residual with its own taxa, depth and noise. The "cluster" scheme gives each unit a random
    exponential weight, as metacal does, so that no level of the design ever drops out. Both are
    corrected for leverage, without which they are too narrow when units are few.
    """
    plain = _Leverage(solution, units)
    left = 1 - solution.system.leverage()
    # The design's correction is the same for all taxa; this adds each cell's departure from it.
    scores = solution.scores * np.sqrt(plain.left[:, None] / np.maximum(left, 1e-3))
    work = partial(_squares, solution, scores, contrasts, known, units, scheme)
    sizes = [len(part) for part in np.array_split(range(draws), _TASKS)]
    variance = sum(run_tasks(work, sizes, rng, "Bootstrap")) / draws

    leverage, freedom = plain.of(contrasts)
    variance *= reciprocal(1 - leverage) * (1 + leverage if scheme == "cluster" else 1)
    # A taxon that is in few of the samples, or has few reads, has that much less replication.
    spare = left * solution.weights
    worth = spare.sum(axis=0) ** 2 * reciprocal((spare * solution.weights).sum(axis=0))
    usable = (freedom > 0.5) & (worth > 0.5)
    freedom = np.maximum(np.minimum(freedom, worth), 1)
    return Errors(np.sqrt(np.where(usable, variance, np.nan)), freedom)


def _squares(
    solution: Solution,
    scores: Array,
    contrasts: Contrasts,
    known: Array,
    units: Array,
    scheme: str,
    draws: int,
    rng: np.random.Generator,
) -> Array:
    total = np.zeros(known.shape)
    for _ in range(draws):
        if scheme == "residual":
            system, factor = solution.system, rng.choice([-1.0, 1.0], units.max() + 1)[units, None]
        else:
            weight = rng.exponential(size=units.max() + 1)[units, None]
            system, factor = solution.reweighted(solution.weights * weight), weight - 1
        pull: Array | float = 0.0
        if solution.noise:  # priors and random effects are sources of error too
            pull = np.sqrt(solution.precision) * rng.standard_normal(np.shape(solution.precision))
        moved = system.solve(scores * factor, pull, tolerance=1e-3)
        total += _centred(contrasts.of(moved), known) ** 2
    return total


class _Leverage:
    """How much of its own noise each unit's residual hides, in the unweighted design."""

    def __init__(self, solution: Solution, units: Array) -> None:
        design = solution.design.with_terms(random=())
        self._units, self._layout = units, design.layout
        used = solution.support.cells.any(axis=1, keepdims=True).astype(float)
        self._system = System(design.layout, used, null=design_support(design).null)
        self.left = 1 - self._system.leverage()[:, 0]

    def of(self, contrasts: Contrasts) -> tuple[Array, Array]:
        """Each contrast's mean leverage, and its degrees of freedom, as columns."""
        layout, system, units = self._layout, self._system, self._units
        contrasts = Contrasts(contrasts.specimen, contrasts.bias[:, : layout.bias.shape[1]])
        centred = layout.bias - system.means[0].T[layout.specimen]
        inverse, covariance = system.inverse_total[:, 0], system.covariance[0]
        pairs, pair = np.unique(np.c_[units, layout.specimen], axis=0, return_inverse=True)
        by_unit = summing(units, units.max() + 1)
        results = []
        for row, direction in enumerate(system.within(contrasts)[0] @ covariance):
            direct = contrasts.specimen[[row]].toarray()[0] * inverse
            influence = (direct[layout.specimen] + centred @ direction) * system.weights[:, 0]
            share = by_unit @ influence**2
            moved = by_unit @ (centred * influence[:, None])
            means = np.bincount(pair, influence) ** 2 * inverse[pairs[:, 1]]
            hidden = np.bincount(pairs[:, 0], means) + ((moved @ covariance) * moved).sum(axis=1)
            shown = np.maximum(share - hidden, 1e-12 * share + 1e-300)
            freedom = share.sum() ** 2 / max((share**3 / shown).sum(), 1e-300)
            results.append((hidden.sum() / max(share.sum(), 1e-300), freedom))
        leverage, freedom = np.array(results).T[:, :, None]
        return leverage, freedom


def _centred(values: Array, known: Array) -> Array:
    count = np.maximum(known.sum(axis=1, keepdims=True), 1)
    return (values - (values * known).sum(axis=1, keepdims=True) / count) * known
