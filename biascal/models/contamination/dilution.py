"""How the reagents' share of a library grows as its biomass falls."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from biascal.models.contamination import priors
from biascal.simplex import Array


class Dilution(NamedTuple):
    """The level's log odds are `log_odds` - `exponent` x log biomass, give or take `sd`.

    Where biomass is unknown they are `usual_log_odds`, give or take `usual_sd`. A biomass that
    was too low to measure is below its stated limit, or else below `least_biomass`.
    """

    log_odds: float
    exponent: float
    sd: float
    usual_log_odds: float
    usual_sd: float
    least_biomass: float

    def prior(self, biomass: Array) -> tuple[Array, Array]:
        """By library: the mean and s.d. of the level's log odds."""
        censored = biomass <= 0
        log_biomass = np.log(np.where(biomass == 0, self.least_biomass, np.abs(biomass)))
        mean = self.log_odds - self.exponent * (log_biomass - censored)
        sd, known = np.hypot(self.sd, censored * self.exponent), np.isfinite(mean)
        return np.where(known, mean, self.usual_log_odds), np.where(known, sd, self.usual_sd)


def fit_dilution(share: Array, biomass: Array) -> Dilution:
    """A line through the log odds of the reagents' `share`, drawn towards an exponent of one."""
    odds, known, weight = _log_odds(share), biomass > 0, priors.PRIOR_WEIGHT

    def spread(values: Array, usual: float) -> float:
        return float(
            np.sqrt((values.var() * len(values) + weight * usual**2) / (len(values) + weight))
        )

    usual = odds.mean(), spread(odds, priors.LEVEL_SCATTER)
    if known.sum() < weight:
        return Dilution(np.nan, np.nan, np.nan, *usual, np.nan)
    logs = np.log(biomass[known])
    centred = logs - logs.mean()
    exponent = max((1 - centred @ odds[known]) / (centred @ centred + 1), 0)
    at_one = odds[known] + exponent * logs
    sd = spread(at_one, priors.SCATTER)
    return Dilution(at_one.mean(), exponent, sd, *usual, biomass[known].min())


def dilution_evidence(share: Array, biomass: Array) -> float:
    """The log likelihood ratio, if positive, for odds that are inverse to biomass, not constant."""
    odds, logs = _log_odds(share[biomass > 0]), np.log(biomass[biomass > 0])
    if len(odds) < priors.PRIOR_WEIGHT:
        return 0.0
    constant, inverse = (each.var() + priors.LEAST_VARIANCE for each in (odds, odds + logs))
    n = min(len(odds), priors.MOST_INDEPENDENT)
    return float((n - 1) / 2 * max(np.log(constant / inverse), 0))


def is_series(share: Array) -> bool:
    """Whether the reagents' `share` differs between most libraries by more than replicates'."""
    odds = _log_odds(share)
    if len(odds) < priors.PRIOR_WEIGHT:
        return False
    return bool(np.median(np.abs(odds - np.median(odds))) > priors.SCATTER)


def _log_odds(share: Array) -> Array:
    return np.asarray(logit(np.clip(share, priors.DETECTION, 1 - 1 / (2 * priors.FEWEST_READS))))
