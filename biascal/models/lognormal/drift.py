"""Whether efficiencies move between runs, and by how much."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import fdtrc

from biascal.models.base import Controls
from biascal.models.lognormal import priors
from biascal.models.lognormal.errors import run_error
from biascal.models.lognormal.fit import LognormalFit
from biascal.models.lognormal.priors import PRIORS, LogNormal
from biascal.simplex import Array, l1_distance

_FLAT = 1e-3  # the precision of a log efficiency that no control informs


class Readings(NamedTuple):
    """Controls by measured taxa: log(reads / nominal), its precision (0 if not held), the label."""

    logs: Array
    weight: Array
    nominal: Array

    def subset(self, rows: Array) -> "Readings":
        """Those of some controls."""
        return Readings(*(part[rows] for part in self))

    def departures(self, reference: Array) -> Array:
        """Each control's log efficiencies less the `reference`; NaN where it lacks a taxon."""
        return np.where(self.weight > 0, self._less_level(self.logs - reference), np.nan)

    def mean(self) -> tuple[Array, Array]:
        """Unpooled log efficiencies, up to a constant, and their covariance."""
        scaled = self.weight / np.sqrt(self._total())
        precision = np.diag(self.weight.sum(axis=0) + _FLAT) - scaled.T @ scaled
        covariance = np.linalg.inv(precision)
        return covariance @ (self.weight * self._less_level(self.logs)).sum(axis=0), covariance

    def among(self, mixtures: Array) -> Array:
        """Which controls have one of these compositions."""
        return np.asarray((l1_distance(self.nominal[:, None], mixtures) < 1e-6).any(axis=1))

    def beside(self, mixtures: Array, variance: float) -> "Readings":
        """With the `variance` of a mixture's effect, unless it cancels against these `mixtures`."""
        _, mixture, replicates = np.unique(self.nominal, False, True, True, axis=0)
        extra = variance * replicates[mixture] * ~self.among(mixtures)
        return self._replace(weight=self.weight / (1 + self.weight * extra[:, None]))

    def _less_level(self, values: Array) -> Array:
        return np.asarray(
            values - (self.weight * values).sum(axis=1, keepdims=True) / self._total()
        )

    def _total(self) -> Array:
        return np.asarray(np.maximum(self.weight.sum(axis=1, keepdims=True), 1e-300))


class Drift(NamedTuple):
    """The range R of the log drift over taxa, its model-based bounds, and a test.

    Noise inflates `log_range`; the bounds allow for that. The test allows the departures of like
    runs. All are NaN when the controls share no pair of taxa.
    """

    log_range: float
    lower: float
    upper: float
    p_value: float

    @property
    def verdict(self) -> Literal["pass", "warn", "fail"]:
        if self.p_value < priors.REFUSE_BELOW:
            return "fail"
        return "pass" if self.p_value >= priors.WARN_BELOW else "warn"


def common_departures(fit: LognormalFit, found: Readings) -> Array:
    """Controls by measured taxa: log efficiencies less those common to all runs."""
    return found.departures(fit.posterior.log_efficiency[-1][fit.in_panel])


def readings(fit: LognormalFit, controls: Controls) -> Readings:
    """What some controls, old or new, say about the measured taxa."""
    mocks, nominal = controls.mocks, controls.nominal[:, fit.panel]
    own = fit.own_reads(mocks)
    reads = mocks.table(own)[:, fit.panel].toarray()
    psi = fit.dispersion(mocks, own)[:, None]
    noise = [LogNormal(*law).mean_square for law in fit.posterior.run_noise]
    variance = np.array(noise)[fit.run_of_batch[mocks.batch], None] + 1 / (reads / psi + 0.5)
    logs = np.log((reads + 0.5) / np.where(nominal > 0, nominal, 1))
    return Readings(logs, (nominal > 0) / variance, nominal)


def drift_from_fit(fit: LognormalFit, new: Readings, batch: int, level: float) -> Drift:
    """The new controls of one batch, against the efficiencies that a saved fit would apply."""
    posterior, run = fit.posterior, fit.run_of_batch[batch]
    mixtures = posterior.mixtures[:, fit.in_panel]
    logs, covariance = new.beside(mixtures, posterior.scales.mixture.mean_square).mean()
    fitted = posterior.repeatability if new.among(mixtures).all() else posterior.variance
    # Another lot of a standard has another error in its label.
    covariance += np.diag(fitted[run][fit.in_panel] + fit.nominal_error**2)
    return _drift(fit, logs - posterior.log_efficiency[run][fit.in_panel], covariance, run, level)


def drift_from_others(fit: LognormalFit, found: Readings, rows: Array, level: float) -> Drift:
    """The controls of one batch, which are these `rows`, against those of all other batches."""
    own, rest, variance = (
        found.subset(rows),
        found.subset(~rows),
        fit.posterior.scales.mixture.mean_square,
    )
    (logs, covariance), (other_logs, other_covariance) = (
        one.beside(other.nominal, variance).mean() for one, other in ((own, rest), (rest, own))
    )
    return _drift(fit, logs - other_logs, covariance + other_covariance, -1, level)


def _drift(
    fit: LognormalFit, difference: Array, covariance: Array, run: int, level: float
) -> Drift:
    own = np.diag(covariance)
    variance = own[:, None] + own - 2 * covariance
    compared = np.triu(variance < 0.01 / _FLAT, 1)
    if not compared.any():
        return Drift(np.nan, np.nan, np.nan, np.nan)
    n_taxa, error = (compared | compared.T).any(axis=0).sum(), run_error(fit.posterior, run)
    gap = np.abs(difference[:, None] - difference)[compared]
    margin = error.critical(error.law.each_miss(n_taxa, 1 - level)) * np.sqrt(variance[compared])

    # Like runs are those of the prior: a calibration's own odd runs must not excuse a new one.
    precision = np.linalg.inv(covariance + 2 * PRIORS.run.mean_square * np.eye(len(own)))
    of_level = precision.sum(axis=0)
    statistic = difference @ precision @ difference - (of_level @ difference) ** 2 / of_level.sum()
    p_value = fdtrc(n_taxa - 1, priors.DRIFT_DF, max(statistic, 0) / (n_taxa - 1))
    return Drift(gap.max(), max((gap - margin).max(), 0), (gap + margin).max(), float(p_value))
