"""Draws from the fitted model, for quantities that have no closed-form interval."""

import numpy as np

from biascal.models.libraries import Libraries
from biascal.models.lognormal import priors
from biascal.models.lognormal.fit import LognormalFit
from biascal.models.lognormal.priors import LogNormal
from biascal.simplex import Array


def efficiency_draws(
    fit: LognormalFit, batch: Array, n: int, rng: np.random.Generator, columns: Array | None = None
) -> Array:
    """Log efficiencies, on the scale of `fit.efficiency`: draws by distinct batches by taxa.

    An error in a mock's label, and an unmeasured efficiency, are the same in every batch.
    `columns` chooses some of the taxa.
    """
    posterior, scales, runs = fit.posterior, fit.posterior.scales, fit.run_of_batch[batch]
    member = fit.member_of[np.arange(fit.n_taxa) if columns is None else columns]
    logs = posterior.log_efficiency[runs]
    size = (n, 1, len(member))
    low, high = (np.abs(_student(size, rng, df)) for df in (priors.LOW_TAIL_DF, priors.TAIL_DF))
    draws = _scale(posterior.unmeasured_spread, n, rng) * np.where(
        rng.random(size) < 0.5, -low, high
    )
    departures = _scale(scales.run, n, rng) * _student((n, len(runs), len(member)), rng)
    draws = draws + departures * (len(runs) > 1)

    # Several batches without a control share a row of the posterior, but not their departures.
    correlation = posterior.run_correlation[np.ix_(runs, runs)]
    apart = np.outer(runs < 0, runs < 0) & ~np.eye(len(runs), dtype=bool)
    own_part = scales.run.mean_square / max(posterior.variance[-1].sum(), 1e-300) * logs.shape[1]
    across_runs = _root(correlation - apart * min(own_part, 1))
    own, shared = across_runs @ rng.standard_normal((2, n, *logs.shape))
    errors = own * np.sqrt(posterior.variance[runs] * _student_weight((n, 1, logs.shape[1]), rng))
    errors += (shared.swapaxes(0, 1) @ _root(posterior.covariance[runs]).mT).swapaxes(0, 1)
    errors *= _scale(scales.mixture, n, rng) / np.sqrt(scales.mixture.mean_square)
    draws[..., member >= 0] = (logs + errors)[..., member[member >= 0]]
    panel_mean = logs[:, fit.in_panel].sum(axis=1, keepdims=True) / max(len(fit.panel), 1)
    return np.asarray(draws - panel_mean)


def amount_draws(
    fit: LognormalFit, samples: Libraries, n: int, rng: np.random.Generator, columns: Array
) -> Array:
    """True amounts, up to a factor for each library: draws by libraries by some `columns`.

    They carry every term of the model but the uncertainty of unwanted reads.
    """
    posterior, scales, runs = fit.posterior, fit.posterior.scales, fit.run_of_batch[samples.batch]
    batches, place = np.unique(samples.batch, return_inverse=True)
    logs = efficiency_draws(fit, batches, n, rng, columns)[:, place]
    member, size = fit.member_of[columns], logs.shape
    loading = np.c_[posterior.log_efficiency[runs], np.zeros(len(runs))][:, member]
    logs += _scale(scales.factor, n, rng) * _student((*size[:2], 1), rng) * loading
    logs += _scale(scales.mixture, n, rng) * _student(size, rng)
    noise = np.hstack([_scale(LogNormal(*law), n, rng) for law in posterior.run_noise[runs]])
    logs += noise * _student(size, rng)
    relatives = samples.relatives[:, columns].toarray() * (member >= 0)
    logs += relatives * priors.RELATIVES_SD * _student(size, rng)

    own = fit.own_reads(samples)
    psi, reads = fit.dispersion(samples, own)[:, None], samples.table(own)[:, columns].toarray()
    return np.asarray(rng.gamma(reads / psi + 0.5, size=size) * psi * np.exp(-logs.clip(-50, 50)))


def _student(size: tuple[int, ...], rng: np.random.Generator, df: int = priors.TAIL_DF) -> Array:
    """With unit variance at `TAIL_DF`, and the same scale at any other."""
    return np.asarray(rng.standard_t(df, size) * np.sqrt(1 - 2 / priors.TAIL_DF))


def _student_weight(size: tuple[int, ...], rng: np.random.Generator) -> Array:
    return np.asarray((priors.TAIL_DF - 2) / rng.chisquare(priors.TAIL_DF, size))


def _scale(law: LogNormal, n: int, rng: np.random.Generator) -> Array:
    return np.asarray(rng.lognormal(np.log(law.median), law.log_sd, (n, 1, 1)))


def _root(covariance: Array) -> Array:
    """The symmetric root, which is unique, so that draws agree between machines."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(values.clip(0))[..., None, :] @ vectors.mT)
