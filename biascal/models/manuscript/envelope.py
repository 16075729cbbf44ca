"""The Dirichlet-multinomial intervals, widened over parametric bootstrap refits.

This is a sensitivity envelope: it has no proved confidence level.
"""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from biascal.models.base import Controls, Prediction
from biascal.models.manuscript.contaminated import ContaminatedFit, contaminated_bounds, fit_dm
from biascal.models.manuscript.likelihood import (
    Likelihood,
    Parameters,
    draw_counts,
    expected_shares,
)
from biascal.models.manuscript.optimise import curvature, refine, search
from biascal.parallel import run_tasks
from biascal.simplex import Array

REFITS = 100
_CHUNK = 50  # refits to a task
_CELLS = 100_000  # bounds computed at once


@dataclass(frozen=True)
class Refits:
    """Count tables drawn from a fit, on its design, and the fit to each."""

    tables: Array
    parameters: Parameters
    converged: Array
    at_bound: Array


@dataclass(frozen=True)
class EnvelopeFit(ContaminatedFit):
    """A Dirichlet-multinomial fit, and the parameters of its refits, one refit to a row."""

    refit_efficiency: Array
    refit_fraction: Array
    refit_profile: Array
    refit_concentration: Array
    refits_converged: int

    def predict(self, counts: Array, batch: Array, level: float) -> Prediction:
        """The widest bounds of the fit and its refits; empty only if all of their sets are."""
        own = super().predict(counts, batch, level)
        lower, upper = own.lower, own.upper
        step = max(_CELLS // max(counts.size, 1), 1)
        for first in range(0, len(self.refit_fraction), step):
            rows = slice(first, first + step)
            parameters = Parameters(
                self.refit_efficiency[rows],
                self.refit_fraction[rows],
                self.refit_profile[rows],
                self.refit_concentration[rows],
            )
            lows, highs = contaminated_bounds(parameters, counts, batch, level)
            lower, upper = (
                np.fmin(lower, np.fmin.reduce(lows)),
                np.fmax(upper, np.fmax.reduce(highs)),
            )
        return Prediction(own.estimate, lower, upper)


def fit_envelope(controls: Controls, rng: np.random.Generator, refits: int = REFITS) -> EnvelopeFit:
    """Fit the Dirichlet-multinomial, and refit it to `refits` tables drawn from that fit."""
    fit = fit_dm(controls)
    return with_refits(fit, draw_refits(fit, controls, refits, rng))


def with_refits(fit: ContaminatedFit, refits: Refits) -> EnvelopeFit:
    """Join a Dirichlet-multinomial fit and its refits."""
    efficiency, fraction, profile, concentration = refits.parameters
    assert concentration is not None
    return EnvelopeFit(
        **{field.name: getattr(fit, field.name) for field in fields(fit)},
        refit_efficiency=efficiency,
        refit_fraction=fraction,
        refit_profile=profile,
        refit_concentration=concentration,
        refits_converged=int(refits.converged.sum()),
    )


def draw_refits(
    fit: ContaminatedFit, controls: Controls, refits: int, rng: np.random.Generator
) -> Refits:
    """Redraw the controls' reads at their own depths, and refit every parameter."""
    if refits < 1:
        raise ValueError(f"refits must be one or more, got {refits}")
    dispersed = fit.concentration is not None
    likelihood = Likelihood(controls.nominal, controls.batch, controls.n_batches, dispersed)
    start = likelihood.pack(fit.parameters)
    mean = expected_shares(fit.parameters, controls.nominal, controls.batch)
    means = np.broadcast_to(mean, (refits, *mean.shape))
    tables = draw_counts(means, controls.counts.sum(axis=1), fit.concentration, rng)
    work = partial(_refit, likelihood, start, curvature(likelihood, controls.counts, start))
    chunks = [tables[first : first + _CHUNK] for first in range(0, refits, _CHUNK)]
    results = run_tasks(work, chunks, rng, "refits")
    theta, converged = (np.concatenate(part) for part in zip(*results, strict=True))
    return Refits(tables, likelihood.unpack(theta), converged, likelihood.at_bound(theta))


def _refit(
    likelihood: Likelihood, start: Array, hessian: Array, tables: Array, _: np.random.Generator
) -> tuple[Array, Array]:
    theta, converged = refine(likelihood, tables, start, hessian)
    for row in np.flatnonzero(~converged):
        near = search(likelihood, tables[row], theta[row])
        local = curvature(likelihood, tables[row], near)
        theta[[row]], converged[[row]] = refine(likelihood, tables[[row]], near, local)
    return theta, converged
