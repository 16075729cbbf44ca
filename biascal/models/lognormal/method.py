"""The default method: screen the mocks, fit the background, then the efficiencies."""

from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from biascal.errors import InputError
from biascal.models.base import Controls, Settings
from biascal.models.contamination import Background, fit_background
from biascal.models.lognormal.counting import dispersion
from biascal.models.lognormal.fit import LognormalFit
from biascal.models.lognormal.posterior import Mocks, detected, fit_posterior, uninformed
from biascal.models.lognormal.priors import FEW_READS, PRIORS, Scales
from biascal.models.lognormal.screening import screen_controls
from biascal.simplex import Array


def fit_default(controls: Controls, settings: Settings, rng: object = None) -> LognormalFit:
    """Fit to the mocks that pass screening; nothing is random.

    With no mocks at all, only unwanted reads are learned. Raises `InputError` if every mock fails.
    """
    kept = screen_controls(controls, settings.spike_in).kept
    if len(kept) and not kept.any():
        raise InputError("No control passed its checks, so there is nothing to calibrate with.")
    return fit_mocks(controls, np.flatnonzero(kept), settings)


def fit_mocks(controls: Controls, rows: Array, settings: Settings) -> LognormalFit:
    """Fit to the mocks in `rows`, as they are."""
    background, evidence = fit_background(controls[rows], settings.spike_in)
    fit = fit_efficiencies(controls[rows], background, settings.nominal_error)
    return replace(fit, evidence=evidence, mock_rows=rows)


def fit_efficiencies(
    controls: Controls, background: Background, nominal_error: float = 0.0, prior: Scales = PRIORS
) -> LognormalFit:
    """Fit the posterior to what the `background` leaves of the mocks' members."""
    mocks, members = controls.mocks, controls.members
    reads = mocks.table(background.own_reads(mocks))[:, members].toarray()
    is_measured, due = detected(reads, controls.nominal[:, members])
    reads, nominal = reads[:, is_measured], controls.nominal[:, members[is_measured]]
    used = (reads * nominal).any(axis=1)
    with_controls, run = np.unique(mocks.batch[used], return_inverse=True)
    run_of_batch = np.full(controls.n_batches + 1, -1)
    run_of_batch[with_controls] = np.arange(len(with_controls))

    posterior = uninformed(prior)
    if used.any():
        fitted = Mocks(reads[used], nominal[used], run, background.reagent_share(mocks)[used])
        posterior = fit_posterior(fitted, nominal_error, prior)
    depth = reads.sum() / max(len(reads), 1)
    molecules_due = due / dispersion(depth, posterior.scales.molecules.median, np.zeros(1))
    return LognormalFit(
        n_taxa=mocks.n_taxa,
        members=members[is_measured],
        group=connected_components(nominal[used].T @ nominal[used] > 0, directed=False)[1],
        invisible=members[~is_measured & (molecules_due > FEW_READS)],
        run_of_batch=run_of_batch,
        posterior=posterior,
        background=background,
        nominal_error=nominal_error,
    )
