"""Cross-talk: reads of a taxon that is not there, at a rate that does not depend on biomass."""

from dataclasses import dataclass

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
    ceiling: Array
    bursts: Bursts
    absent_cells: int

    def limit(self, chance: float) -> Array:
        """The stray share that each taxon exceeds with this chance."""
        return np.minimum(self.expected * self.bursts.exceeded(chance), self.ceiling)

    def for_taxa(self, index: Array) -> "Strays":
        """The same for another table; `index` is each taxon's old column, or -1 if it is new."""
        shares = (self.typical, self.expected, self.ceiling)
        typical, expected, ceiling = (share[np.append(index, -1)] for share in shares)
        return Strays(typical, expected, ceiling, self.bursts, self.absent_cells)


def fit_strays(reads: Array, absent: Array, pool: Array) -> Strays:
    """Learn from the `absent` cells of controls; `pool` is the plate's mean composition."""
    # Half of the strays come from the plate's other libraries, and half from anywhere.
    profile = (np.append(pool, 0) + 1 / len(pool)) / 2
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

    largest = (seen[absent] / np.maximum(held_out, 1)).max(initial=0)
    ceiling = np.maximum(priors.STRAY_CEILING, 2 * largest * expected)
    mean_share = np.append(seen.sum(axis=0) / np.maximum((depth * absent).sum(axis=0), 1), 0)
    # A member is never absent from a mock of one composition, so it takes the common rate.
    mean_share[:-1][~absent.any(axis=0)] = np.inf if seen.any() else 0
    typical = np.minimum(expected * min(bursts.exceeded(0.5), 1), mean_share)
    return Strays(typical, expected, ceiling, bursts, int(absent.sum()))
