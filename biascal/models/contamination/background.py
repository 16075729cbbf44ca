"""All reads that do not come from the specimen, and what they leave of its own."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from biascal.models.contamination.cross_talk import CrossTalk, fit_cross_talk
from biascal.models.libraries import Libraries
from biascal.simplex import Array


class OwnLimits(NamedTuple):
    """How few and how many of the reads seen can be the specimen's own: by cell, and by library."""

    least: Array
    most: Array
    least_total: Array
    most_total: Array


@dataclass(frozen=True)
class Background:
    """The fitted sources of unwanted reads."""

    cross_talk: CrossTalk

    def own_reads(self, libraries: Libraries) -> Array:
        """By cell: the estimate of the specimen's own reads."""
        return np.maximum(libraries.reads.data - self.cross_talk.expected(libraries), 0)

    def own_limits(self, libraries: Libraries, miss: float, at_once: bool) -> OwnLimits:
        """Limits that fail with chance `miss`, in one cell or, if `at_once`, in any of a row."""
        seen, cells = libraries.reads.data, np.diff(libraries.reads.indptr)
        chance = miss / np.maximum(cells * at_once, 1)
        leaked = self.cross_talk.limit(libraries, chance)
        z = -ndtri(chance)[libraries.row]
        least = np.maximum(seen - leaked - z * np.sqrt(leaked) - 1, 0)
        return OwnLimits(least, seen, libraries.sum_rows(least), libraries.depth)

    def reagent_share(self, libraries: Libraries) -> Array:
        """By library: the estimated share of its reads that came from reagents."""
        return np.zeros(len(libraries))

    def for_taxa(self, index: Array) -> Self:
        """The same for another table; `index` is each taxon's old column, or -1 if it is new."""
        return replace(self, cross_talk=self.cross_talk.for_taxa(index))


def fit_background(controls: Any, spike_in: bool = False) -> tuple[Background, None]:
    """Learn from the mocks, blanks and samples of `controls`; any of them may be empty."""
    plate = controls.mocks + controls.samples
    pool = plate.sum_columns(plate.reads.data / plate.depth[plate.row]) / max(len(plate), 1)
    absent = (controls.nominal == 0) & (controls.nominal.any(axis=0) | (not spike_in))
    return Background(fit_cross_talk(controls.mocks, absent, pool, controls.n_batches)), None
