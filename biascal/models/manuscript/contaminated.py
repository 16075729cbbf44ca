"""Calibration with shared contamination, and with or without variation between samples.

With known parameters its intervals are proved. With fitted ones they are model-based.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from biascal.bounds.beta import beta_mean_interval
from biascal.bounds.kl import share_intervals
from biascal.bounds.weights import misses_simplex, normalised_bounds
from biascal.errors import InputError
from biascal.models.base import Controls, Prediction
from biascal.models.manuscript.likelihood import (
    Likelihood,
    Parameters,
    expected_shares,
    log_probability,
)
from biascal.models.manuscript.optimise import curvature, refine, search
from biascal.simplex import Array, closure, clr, perturb

MAX_PARAMETERS = 1000  # the Hessian is dense
_TIE = 0.01  # of log-likelihood


@dataclass(frozen=True)
class ContaminatedFit:
    """Maximum-likelihood estimates, and how far they can be trusted.

    Attributes
    ----------
    efficiency, log_efficiency_se
        Batches by taxa: b with geometric mean one, and the standard error of its logarithm.
    fraction, profile, concentration
        eta, h and kappa; kappa is None for multinomial counts.
    start_gap
        The difference in log-likelihood between the two starts.
    rank, full_rank
        Of the expected shares' Jacobian at an interior point. If `rank` is the smaller, the
        controls cannot tell contamination from efficiency, and the fit is one of many.
    """

    efficiency: Array
    log_efficiency_se: Array
    fraction: float
    profile: Array
    concentration: float | None
    log_likelihood: float
    converged: bool
    at_bound: bool
    start_gap: float
    rank: int
    full_rank: int

    @property
    def parameters(self) -> Parameters:
        spread = None if self.concentration is None else np.asarray(self.concentration)
        return Parameters(self.efficiency, np.asarray(self.fraction), self.profile, spread)

    def efficiency_interval(self, level: float) -> tuple[Array, Array]:
        """Model-based (Wald) bounds, for one taxon at a time."""
        factor = np.exp(ndtri((1 + level) / 2) * self.log_efficiency_se)
        return self.efficiency / factor, self.efficiency * factor

    def predict(self, counts: Array, batch: Array, level: float) -> Prediction:
        r"""Samples by taxa: :math:`p \propto (y/n - \eta h)_+ / b`, with `contaminated_bounds`."""
        clean = np.maximum(closure(counts) - self.fraction * self.profile, 0)
        estimate = perturb(clean, 1 / self.efficiency[batch])
        return Prediction(estimate, *contaminated_bounds(self.parameters, counts, batch, level))


def fit_contamination(controls: Controls) -> ContaminatedFit:
    r"""Fit reads as multinomial with mean :math:`(1-\eta)\,C(b \odot p) + \eta h`.

    It is by maximum likelihood, with efficiencies b for each batch. Raises `InputError` if a
    batch's mocks do not connect every taxon, or past `MAX_PARAMETERS`.
    """
    return _fit(controls, dispersed=False)


def fit_dm(controls: Controls) -> ContaminatedFit:
    r"""As `fit_contamination`, with Dirichlet-multinomial reads of concentration :math:`\kappa`."""
    return _fit(controls, dispersed=True)


def contaminated_bounds(
    parameters: Parameters, counts: Array, batch: Array, level: float
) -> tuple[Array, Array]:
    """Bounds for all taxa at once, NaN where the set is empty.

    Stacked parameters give a stack of bounds.
    """
    efficiency, fraction, profile, concentration = parameters
    stages = 1 if concentration is None else 2
    tail = (1 - level) / (2 * stages * counts.shape[-1])
    lower, upper = share_intervals(counts, tail)
    if concentration is not None:
        lower, upper = beta_mean_interval(lower, upper, concentration[..., None, None], tail)
    fraction = fraction[..., None, None]
    background = fraction * profile[..., None, :]
    lower = np.maximum((lower - background) / (1 - fraction), 0)
    upper = np.minimum((upper - background) / (1 - fraction), 1)
    empty = misses_simplex(lower, upper)[..., None]
    efficiency = efficiency[..., batch, :]
    lower, upper = normalised_bounds(lower / efficiency, upper / efficiency)
    return np.where(empty, np.nan, lower), np.where(empty, np.nan, upper)


def log_likelihood(parameters: Parameters, controls: Controls) -> float:
    """The log probability of the controls' reads at their nominal compositions."""
    mean = expected_shares(parameters, controls.nominal, controls.batch)
    return float(log_probability(controls.counts, mean, parameters.concentration).sum())


def _fit(controls: Controls, dispersed: bool) -> ContaminatedFit:
    likelihood = Likelihood(controls.nominal, controls.batch, controls.n_batches, dispersed)
    _check(controls, likelihood)
    counts = controls.counts
    starts = [likelihood.pack(start) for start in _starts(controls, dispersed)]
    ends = np.array([search(likelihood, counts, start) for start in starts])
    losses = likelihood.loss(ends, counts)[0]
    # Where many fits agree, rounding must not choose: the start read off the data wins a tie.
    theta = ends[np.argmax(losses < losses.min() + _TIE)]
    for _ in range(3):  # with very deep libraries the search stops far off, at another curvature
        hessian = curvature(likelihood, counts, theta)
        (theta,), (converged,) = refine(likelihood, counts[None], theta, hessian)
        if converged:
            break
    parameters = likelihood.unpack(theta)
    return ContaminatedFit(
        efficiency=parameters.efficiency,
        log_efficiency_se=_standard_errors(likelihood, hessian),
        fraction=float(parameters.fraction),
        profile=parameters.profile,
        concentration=None if parameters.concentration is None else float(parameters.concentration),
        log_likelihood=log_likelihood(parameters, controls),
        converged=bool(converged),
        at_bound=bool(likelihood.at_bound(theta)),
        start_gap=float(np.ptp(losses)),
        rank=likelihood.jacobian_rank(starts[0]),
        full_rank=len(theta) - dispersed,
    )


def _check(controls: Controls, likelihood: Likelihood) -> None:
    if (size := likelihood.limits.shape[1]) > MAX_PARAMETERS:
        raise InputError(
            f"This model would have {size:,} parameters, and takes at most {MAX_PARAMETERS:,}. "
            "Merge batches, sum taxa with --rank, or use the default method."
        )
    present = controls.nominal > 0
    for batch in range(controls.n_batches):
        mixtures = present[controls.batch == batch]
        if connected_components(mixtures.T @ mixtures, directed=False)[0] > 1:
            raise InputError(
                f"The controls of batch {batch + 1} of {controls.n_batches} do not link every "
                "taxon to the others, so some efficiencies cannot be estimated. Add a control "
                "that holds every taxon, merge batches, or use the default method."
            )


def _starts(controls: Controls, dispersed: bool) -> list[Parameters]:
    """One start read off the data, and one that assumes no bias."""
    counts, nominal, taxa = controls.counts, controls.nominal, controls.counts.shape[1]
    in_batch = controls.batch == np.arange(controls.n_batches)[:, None]
    present = nominal > 0
    seen = in_batch @ (closure(counts + 0.5) * present)
    efficiency = np.exp(clr(seen / (in_batch @ nominal)))
    stray = closure((counts * ~present).sum(axis=0) + 1)
    spreads = [np.asarray(value) if dispersed else None for value in (300.0, 30.0)]
    return [
        Parameters(efficiency, np.asarray(0.002), stray, spreads[0]),
        Parameters(np.ones_like(efficiency), np.asarray(0.02), np.ones(taxa), spreads[1]),
    ]


def _standard_errors(likelihood: Likelihood, hessian: Array) -> Array:
    # Centred log efficiencies are linear in theta, so unit vectors give their derivatives.
    slopes = np.log(likelihood.unpack(np.eye(len(hessian))).efficiency)
    flat = slopes.reshape(len(hessian), -1)
    return np.sqrt((flat * np.linalg.solve(hessian, flat)).sum(axis=0)).reshape(slopes.shape[1:])
