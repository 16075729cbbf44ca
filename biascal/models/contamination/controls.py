"""What the controls alone say of each taxon's being a reagent: the prior that samples update."""

from typing import NamedTuple

import numpy as np

from biascal.models.contamination import priors
from biascal.models.contamination.reagents import Law
from biascal.models.libraries import Libraries
from biascal.simplex import Array


class Sources(NamedTuple):
    """What reagents are learned from.

    Attributes
    ----------
    controls, are_blanks
        The reads that should not be in some blanks, or else in the mocks.
    mocks, samples
        The libraries in which a taxon may follow the level. Only samples spill.
    members, known
        By taxon: whether the mocks should hold it, and another fit's chance that it is a reagent.
    """

    controls: Libraries
    are_blanks: bool
    mocks: Libraries
    samples: Libraries
    members: Array
    known: Array


class InControls(NamedTuple):
    """The controls' reads in excess of any spill, summed up.

    Attributes
    ----------
    n_controls, times, found
        How many controls hold reagents; by taxon, how many hold it, and the chance that any does.
    size, novel
        The prior of each taxon's mean share of the reagents, and the law of one not yet seen.
    """

    sources: Sources
    n_controls: float
    times: Array
    found: Array
    size: Law
    novel: Law

    def reagent_only(self, chance: Array, seen: Array, kind: Array, n_libraries: float) -> Array:
        """Each taxon's prior chance of being nothing but a reagent.

        Controls and samples draw on the same reagents. So the contaminants that were found tell how
        many missed every control (Good and Turing), among taxa of the same `kind`, which are `seen`
        about equally often. `chance` is the current posterior.
        """
        (likely, doubtful, least), found, sources = priors.REAGENT_ONLY, self.found, self.sources
        seen, weight, others = np.maximum(seen, 1), priors.PRIOR_WEIGHT, (1 - found) * (seen > 0.5)
        missed = (n_libraries / (n_libraries + self.n_controls)) ** seen
        expected = np.bincount(kind, found * chance * missed / (1 - missed))
        # A taxon that is seldom seen says little for itself, so it leans on the others of its kind.
        lean = others * weight / seen**2
        expected += np.bincount(kind, lean * chance)
        unfound = (expected / (np.bincount(kind, others + lean) + 1))[kind]
        if sources.are_blanks:
            stated = likely * found * ~sources.members
            stated = np.maximum(stated, doubtful * (sources.controls.mean_shares > 0))
        else:
            # A foreign taxon may be part of the mock, unless its like prove to be reagents.
            proven = found * chance
            stated = (
                found * (proven.sum() - proven + weight * doubtful) / (found.sum() - found + weight)
            )
        return np.clip(np.maximum(stated, sources.known / 2) + (1 - found) * unfound, least, likely)


def summarise_controls(sources: Sources, excess: Array) -> InControls:
    """Sum up the controls' cells, each of which is in `excess` of a spill with some chance."""
    controls = sources.controls
    reads, row = controls.reads.data, controls.row
    total = controls.sum_rows(excess * reads)
    worth = np.minimum(total / (priors.FEWEST_READS + priors.LEAKED[0] * controls.depth), 1)
    weight = excess * worth[row]
    times = controls.sum_columns(weight)
    found = -np.expm1(controls.sum_columns(np.log1p(-weight * (1 - 1e-9))))
    logs = np.minimum(np.log(reads / np.maximum(total, 1)[row]), 0)
    mean = controls.sum_columns(weight * logs) / (times + 1e-12)

    # The contaminants that were seen once stand for those that were not seen.
    (median, sd), prior = priors.REAGENT_SIZE, priors.PRIOR_WEIGHT
    rare = found / np.maximum(times, 1) ** 2
    centre = (rare @ mean + prior * np.log(median)) / (rare.sum() + prior)
    spread = (rare @ (mean - centre) ** 2 + prior * sd**2) / (rare.sum() + prior)
    novel = Law((rare.sum() + 1) / max(worth.sum(), 1), centre, spread)

    variance = np.where(found > 0.5, priors.SCATTER**2 * (1 + 1 / np.maximum(times, 0.5)), spread)
    size = Law(times / (worth.sum() + 1), np.where(found > 0.5, mean, centre), variance)
    return InControls(sources, worth.sum(), times, found, size, novel)
