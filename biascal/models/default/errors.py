"""The two multiplicative errors of a calibrated sample, as covariances on the log scale."""

from typing import NamedTuple

import numpy as np

from biascal.models.default.critical import normal_critical, student_critical
from biascal.models.default.fit import DefaultFit
from biascal.simplex import Array


class LogError(NamedTuple):
    """A variance for each taxon, plus a `block` among the columns `members`.

    `estimated` is the share of each taxon's variance whose scale is known only to `df`.
    """

    variance: Array
    members: Array
    block: Array
    estimated: Array
    df: float

    def critical(self, comparisons: float, level: float) -> Array:
        """Each taxon's multiplier: between the normal one and Student's."""
        normal = normal_critical(comparisons, level) ** 2
        student = student_critical(comparisons, self.df, level) ** 2
        return np.sqrt(normal + (student - normal) * self.estimated)

    def against(self, taxon: int) -> Array:
        """The variance of each taxon's log ratio to one of them."""
        own, shared = self.variance.copy(), np.zeros(len(self.variance))
        own[self.members] += np.diag(self.block)
        shared[self.members] = self.block @ (self.members == taxon)
        variance = np.maximum(own + own[taxon] - 2 * shared, 0)
        return variance * (np.arange(len(own)) != taxon)


def measurement_error(fit: DefaultFit, batch: int, noisier: float) -> LogError:
    """The sample's own noise, the error of the fitted efficiencies, and of the nominal values."""
    model, row = fit.efficiencies, fit.batch_row[batch]
    variance = np.full(len(fit.missed), model.noise.typical[row])
    variance[fit.members] = model.noise.variance[row]
    variance *= model.noise.scale[row] * noisier
    estimated = np.ones(len(variance))
    estimated[fit.members] = model.noise_share[row]
    block = model.covariance[row] + model.nominal_covariance
    return LogError(variance, fit.members, block, estimated, float(model.noise.df[row]))


def unmeasured_error(fit: DefaultFit, batch: int) -> LogError:
    """Efficiencies that no control gives: of other taxa, and of each group's own mean."""
    model = fit.efficiencies
    spread = model.spread[fit.batch_row[batch]]
    variance = np.full(len(fit.missed), spread)
    variance[fit.members] = 0
    same_group = model.group[:, None] == model.group
    block = spread * same_group / same_group.sum(axis=1)
    return LogError(variance, fit.members, block, np.ones(len(variance)), model.spread_df)


def within_panel(error: LogError, fit: DefaultFit) -> LogError:
    """The same error for a table of the measured taxa alone."""
    panel, block = fit.panel, error.block[np.ix_(fit.in_panel, fit.in_panel)]
    members = np.arange(len(panel))
    return LogError(error.variance[panel], members, block, error.estimated[panel], error.df)
