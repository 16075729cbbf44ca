"""Cross-talk: reads of a taxon that is not there, at a rate that does not depend on biomass."""

from dataclasses import dataclass, replace

import numpy as np

from biascal.models.default import priors
from biascal.models.default.bursts import Bursts, fit_bursts
from biascal.simplex import Array

_PRIOR_READS = 3  # a taxon's own rate takes over from the common one after a few stray reads


@dataclass(frozen=True)
class Strays:
    """Each taxon's stray share of a library; a last entry stands for taxa never seen.

    `typical` is what an estimate subtracts, and is zero where nothing was learned. `expected`
    scales the `bursts`, which reach at most `ceiling`.
    """

    typical: Array
    expected: Array
    ceiling: float
    bursts: Bursts
    absent_cells: int

    def limit(self, chance: float) -> Array:
        """The stray share that each taxon exceeds with this chance."""
        return np.minimum(self.expected * self.bursts.exceeded(chance), self.ceiling)

    def for_taxa(self, index: Array) -> "Strays":
        """The same for another table; `index` is each taxon's old column, or -1 if it is new."""
        index = np.append(index, -1)
        return replace(self, typical=self.typical[index], expected=self.expected[index])


def stand_apart(reads: Array, absent: Array, pool: Array) -> Array:
    """Taxa that two or more controls all hold, at ten times the rate of the usual stray taxon."""
    candidates = absent.all(axis=0)
    if len(reads) < 2 or not candidates.any():
        return np.zeros_like(candidates)
    rates = (reads / reads.sum(axis=1, keepdims=True)).min(axis=0) / stray_profile(pool)[:-1]
    usual = np.median(rates[candidates]) if candidates.sum() > 2 else 0
    return candidates & (reads.min(axis=0) > 10) & (rates > 10 * max(usual, priors.STRAY_SHARE))


def stray_profile(pool: Array) -> Array:
    """Half of the strays come from the plate's other libraries, and half from anywhere."""
    return (np.append(pool, 0) + 1 / len(pool)) / 2


def fit_strays(reads: Array, absent: Array, pool: Array) -> Strays:
    """Learn from the `absent` cells of controls; `pool` is the plate's mean composition."""
    profile = stray_profile(pool)
    depth = reads.sum(axis=1, keepdims=True)
    seen, exposure = reads * absent, depth * absent * profile[:-1]
    rate = priors.STRAY_SHARE
    if absent.any():
        # The median over controls, so that one burst does not set the rate of all.
        some = absent.any(axis=1)
        rates = (seen.sum(axis=1) + 0.5)[some] / (exposure.sum(axis=1) + 0.5 / rate)[some]
        rate = float(np.median(rates))

    common = rate * exposure
    steadying = _PRIOR_READS + rate * profile[:-1] * depth.mean()
    seen_total, common_total = seen.sum(axis=0) + steadying, common.sum(axis=0) + steadying
    # Each cell is judged against the other controls alone, as a new sample's would be.
    held_out = (common * (seen_total - seen) / (common_total - common))[absent]
    bursts = fit_bursts(seen[absent], held_out)
    expected = rate * profile * np.append(seen_total / common_total, 1)

    ceiling = float(max(priors.STRAY_CEILING, 2 * (seen / depth).max()))
    mean_share = np.append(seen.sum(axis=0) / np.maximum((depth * absent).sum(axis=0), 1), 0)
    # A member is never absent from a mock of one composition, so it takes the common rate.
    mean_share[:-1][~absent.any(axis=0)] = np.inf if seen.any() else 0
    typical = np.minimum(expected * min(bursts.exceeded(0.5), 1), mean_share)
    return Strays(typical, expected, ceiling, bursts, int(absent.sum()))
