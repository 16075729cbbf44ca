"""Draws from the default fit, for quantities that have no closed-form interval."""

import numpy as np

from biascal.models.default.errors import measurement_error, unmeasured_error
from biascal.models.default.fit import DefaultFit
from biascal.models.default.libraries import Libraries
from biascal.simplex import Array


def efficiency_draws(fit: DefaultFit, batch: Array, n: int, rng: np.random.Generator) -> Array:
    """Log efficiencies: draws by the given distinct batches by taxa.

    Errors of the nominal values and unmeasured efficiencies are shared by all batches. Errors of
    estimation are drawn for each, which overstates the difference between pooled batches.
    """
    model, members = fit.efficiencies, fit.members
    unmeasured = unmeasured_error(fit, batch[0])
    shared = np.sqrt(unmeasured.variance) * rng.standard_normal((n, len(fit.missed)))
    shared[:, members] = _normal(unmeasured.block, n, rng)
    shared *= _student_scale(unmeasured.df, n, rng)
    shared[:, members] += _normal(model.nominal_covariance, n, rng)

    draws = np.log(fit.efficiency(batch)) + shared[:, None]
    between = np.sqrt(model.batch_variance * (unmeasured.variance > 0) * (len(batch) > 1))
    for place, row in enumerate(fit.batch_row[batch]):
        own = between * rng.standard_normal(shared.shape)
        own[:, members] = _normal(model.covariance[row], n, rng)
        draws[:, place] += own * _student_scale(model.noise.df[row], n, rng)
    return draws


def amount_draws(fit: DefaultFit, samples: Libraries, n: int, rng: np.random.Generator) -> Array:
    """Draws by samples by taxa, with counting error, noise and the efficiencies' error."""
    batches, place = np.unique(samples.batch, return_inverse=True)
    logs = efficiency_draws(fit, batches, n, rng)[:, place]
    for row, (batch, noisier) in enumerate(zip(samples.batch, fit.noisier(samples), strict=True)):
        error = measurement_error(fit, batch, noisier)
        noise = np.sqrt(error.variance) * rng.standard_normal((n, len(error.variance)))
        logs[:, row] += noise * _student_scale(error.df, n, rng)
    return rng.gamma(fit.background.own_reads(samples) + 0.5, size=logs.shape) / np.exp(logs)


def _normal(covariance: Array, n: int, rng: np.random.Generator) -> Array:
    # Cholesky's factor is unique, unlike eigenvectors, so draws agree between machines.
    root = np.linalg.cholesky(covariance + 1e-9 * np.eye(len(covariance)))
    return rng.standard_normal((n, len(covariance))) @ root.T


def _student_scale(df: float, n: int, rng: np.random.Generator) -> Array:
    return np.sqrt(df / rng.chisquare(df, (n, 1)))
