"""Whether efficiencies move between runs, and by how much."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import fdtrc

from biascal.models.default import priors
from biascal.models.default.critical import student_critical
from biascal.models.default.efficiency import batch_precision, less_depth
from biascal.models.default.fit import DefaultFit
from biascal.models.default.libraries import Libraries
from biascal.simplex import Array

REFUSE_BELOW, WARN_BELOW = 0.001, 0.05
_LEAST_DF = 20  # with fewer, no difference at all could refuse a calibration from one control
_FLAT = 1e-3  # the precision of a log efficiency that no control informs


class Readings(NamedTuple):
    """Controls by measured taxa: log(reads / nominal), and its precision (0 if not held)."""

    logs: Array
    weight: Array

    def departures(self, reference: Array) -> Array:
        """Each control's log efficiencies less the `reference`; NaN where it lacks a taxon."""
        return np.where(self.weight > 0, less_depth(self.logs - reference, self.weight), np.nan)

    def mean(self, rows: Array) -> tuple[Array, Array]:
        """Unpooled log efficiencies of some controls, up to a constant, and their covariance."""
        logs, weight = self.logs[rows], self.weight[rows]
        (precision,) = batch_precision(weight, np.ones((1, len(logs))))
        covariance = np.linalg.inv(precision + _FLAT * np.eye(len(precision)))
        return covariance @ (weight * less_depth(logs, weight)).sum(axis=0), covariance


class Drift(NamedTuple):
    """The range R of the log drift over taxa, its model-based bounds, and a test.

    Noise inflates `log_range`; the bounds allow for that. The test allows the usual drift
    between like runs. All are NaN when the controls share no pair of taxa.
    """

    log_range: float
    lower: float
    upper: float
    p_value: float

    @property
    def verdict(self) -> Literal["pass", "warn", "fail"]:
        if self.p_value < REFUSE_BELOW:
            return "fail"
        return "pass" if self.p_value >= WARN_BELOW else "warn"


def readings(fit: DefaultFit, controls: Libraries, nominal: Array, used: Array) -> Readings:
    """What some controls, old or new, say about the measured taxa."""
    panel, noise = fit.panel, fit.efficiencies.noise
    reads, held = fit.background.own_reads(controls)[:, panel] + 0.5, used[:, panel]
    variance = noise.variance[fit.batch_row[controls.batch]][:, fit.in_panel]
    weight = held / (variance * fit.noisier(controls)[:, None] + 1 / reads)
    return Readings(np.log(reads / np.where(held, nominal[:, panel], 1)), weight)


def drift_from_fit(fit: DefaultFit, new: Readings, rows: Array, batch: int, level: float) -> Drift:
    """Some new controls of one batch, against the efficiencies that a saved fit would apply."""
    model, row = fit.efficiencies, fit.batch_row[batch]
    # A new batch is held to the fitted efficiencies, not to the wide guess that it would get.
    fitted = model.covariance[row] if row >= 0 else model.covariance[:-1].mean(axis=0)
    fitted = (fitted + model.nominal_covariance)[np.ix_(fit.in_panel, fit.in_panel)]
    logs, covariance = new.mean(rows)
    covariance = covariance + fitted + fit.nominal_error**2 * np.eye(len(logs))
    learned = model.batch_variance if row < 0 and len(model.log_mean) > 2 else 0
    difference = logs - model.log_mean[row][fit.in_panel]
    return _drift(difference, covariance, learned, model.noise.df[row], level)


def drift_from_others(fit: DefaultFit, all_: Readings, rows: Array, level: float) -> Drift:
    """The controls of one batch against those of all other batches."""
    (own, own_covariance), (rest, rest_covariance) = all_.mean(rows), all_.mean(~rows)
    df = fit.efficiencies.noise.df[:-1].min()
    return _drift(own - rest, own_covariance + rest_covariance, 0, df, level)


def _drift(difference: Array, covariance: Array, learned: float, df: float, level: float) -> Drift:
    own = np.diag(covariance)
    variance = own[:, None] + own - 2 * covariance
    compared = np.triu(variance < 0.01 / _FLAT, 1)
    if not compared.any():
        return Drift(np.nan, np.nan, np.nan, np.nan)
    gap = np.abs(difference[:, None] - difference)[compared]
    reach = student_critical(len(gap), df, level) * np.sqrt(variance[compared])

    allowed = max(priors.USUAL_DRIFT**2, learned) * np.eye(len(own))
    precision = np.linalg.inv(covariance + allowed)
    level_only = precision.sum(axis=0)
    statistic = (
        difference @ precision @ difference - (level_only @ difference) ** 2 / level_only.sum()
    )
    free = compared.any(axis=0).sum()
    p_value = fdtrc(free, max(df, _LEAST_DF), max(statistic, 0) / free)
    return Drift(gap.max(), max((gap - reach).max(), 0), (gap + reach).max(), float(p_value))
