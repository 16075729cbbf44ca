"""Calibration by one control in each batch, with count noise as the only error.

Its intervals are proved under that model, which real libraries seldom follow.
"""

from dataclasses import dataclass

import numpy as np

from biascal.bounds.kl import share_intervals
from biascal.bounds.weights import normalised_bounds, sum_of_others
from biascal.errors import InputError
from biascal.models.base import Controls, Prediction
from biascal.simplex import Array, closure, clr, perturb

PSEUDOCOUNT = 0.5  # for point estimates only; the bounds use the counts as they are


@dataclass(frozen=True)
class OneControlFit:
    """The reads and the nominal composition of each batch's calibrator."""

    counts: Array
    nominal: Array

    @property
    def efficiency(self) -> Array:
        return np.exp(clr((self.counts + PSEUDOCOUNT) / self.nominal))

    def efficiency_interval(self, level: float) -> tuple[Array, Array]:
        """Proved for a whole batch at once. A taxon with no reads leaves ends of 0 or infinity."""
        taxa = self.counts.shape[-1]
        if taxa == 1:
            return self.efficiency, self.efficiency
        shares = share_intervals(self.counts, (1 - level) / (2 * taxa))
        with np.errstate(divide="ignore"):
            low, high = (np.log(share / self.nominal) for share in shares)
        lower, upper = (
            (taxa - 1) * low - sum_of_others(high),
            (taxa - 1) * high - sum_of_others(low),
        )
        return np.exp(lower / taxa), np.exp(upper / taxa)

    def predict(self, counts: Array, batch: Array, level: float) -> Prediction:
        """Samples by taxa: reads over their batch's efficiency, with `one_control_bounds`."""
        bounds = one_control_bounds(counts, self.counts[batch], self.nominal[batch], level)
        estimate = perturb(closure(counts + PSEUDOCOUNT), 1 / self.efficiency[batch])
        return Prediction(np.where(counts.any(axis=-1, keepdims=True), estimate, np.nan), *bounds)


def fit_one_control(controls: Controls) -> OneControlFit:
    """Keep the `calibrators` alone. Raises `InputError` if a batch has no mock of every taxon."""
    chosen = controls[calibrators(controls)]
    return OneControlFit(chosen.counts, chosen.nominal)


def calibrators(controls: Controls) -> Array:
    """For each batch, the row of its deepest control that holds every taxon."""
    complete = (controls.nominal > 0).all(axis=1)
    in_batch = controls.batch == np.arange(controls.n_batches)[:, None]
    depth = np.where(in_batch & complete, controls.counts.sum(axis=1), -1)
    if (lacking := int((depth.max(axis=1) < 0).sum())) > 0:
        raise InputError(
            f"The one-control method needs, in every batch, a control that holds every taxon; "
            f"{lacking} of {controls.n_batches} have none. Merge batches or use another method."
        )
    return depth.argmax(axis=1)


def one_control_bounds(
    counts: Array, control_counts: Array, control_nominal: Array, level: float
) -> tuple[Array, Array]:
    r"""Bounds on :math:`p_i \propto r_i \rho_i / \sigma_i`, for all taxa at once.

    Nothing is known of the efficiency of a taxon that the control lacks (:math:`r_i = 0`), so
    its weight may be anything.

    >>> reads, even = np.array([7500, 2500]), np.array([0.5, 0.5])
    >>> [end.round(2).tolist() for end in one_control_bounds(reads, reads, even, 0.95)]
    [[0.46, 0.46], [0.54, 0.54]]
    """
    tail = (1 - level) / (4 * counts.shape[-1])
    target_low, target_high = share_intervals(counts, tail)
    control_low, control_high = share_intervals(control_counts, tail)
    with np.errstate(divide="ignore", invalid="ignore"):
        least = control_nominal * target_low / control_high
        most = np.where(control_nominal > 0, control_nominal * target_high / control_low, np.inf)
    return normalised_bounds(least, most)
