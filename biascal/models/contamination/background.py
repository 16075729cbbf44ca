"""All reads that do not come from the specimen, and what they leave of its own."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from biascal.models.contamination import priors
from biascal.models.contamination.cross_talk import CrossTalk
from biascal.models.contamination.reagents import Reagents, Split
from biascal.models.contamination.spills import mock_share
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_LEAST_KEPT = 1e-3  # of a cell, so that no taxon is deleted outright


class OwnLimits(NamedTuple):
    """How few and how many of the reads seen can be the specimen's own: by cell, and by library."""

    least: Array
    most: Array
    least_total: Array
    most_total: Array


class _Batch(NamedTuple):
    """The posterior of a novel contaminant in all `cells`, and of a known one in those `listed`."""

    confirmed: bool
    cells: Array
    novel: Split
    listed: Array
    split: Split


@dataclass(frozen=True)
class Background:
    """The fitted sources of unwanted reads. A library's result depends on it and on no other.

    Attributes
    ----------
    reagents, reagents_of_batch
        The sets of reagents; and for each batch, and last a new one, its set or -1 for none.
    mock
        By taxon: the members' shares of the mock as sequenced.
    with_mock
        By taxon: the ratio to the members' reads of a foreign taxon that comes with the mock, as a
        member's second sequence does. Bounds allow for it wherever members are.
    mock_is_foreign
        The samples do not ordinarily hold all its members, so one that does may have had a spill.
    subtract
        If false, estimates keep all reads; the limits are the same.
    keeps_with_mock
        Estimates keep the reads that came with the mock, as those may be real in a sample.
    """

    cross_talk: CrossTalk
    reagents: tuple[Reagents, ...]
    reagents_of_batch: Array
    mock: Array
    with_mock: Array
    mock_is_foreign: bool = False
    subtract: bool = True
    keeps_with_mock: bool = True

    def own_reads(self, libraries: Libraries) -> Array:
        """By cell: the reads less the posterior median of the unwanted ones."""
        seen = libraries.reads.data
        if not self.subtract:
            return np.asarray(seen)
        unwanted = self.reagent_reads(libraries) + self.cross_talk.expected(libraries)
        if not self.keeps_with_mock:
            unwanted += self._members(libraries)[libraries.row] * self.with_mock[libraries.column]
        return np.asarray(np.maximum(seen - unwanted, _LEAST_KEPT * seen))

    def reagent_reads(self, libraries: Libraries, unconfirmed: bool = False) -> Array:
        """By cell: the posterior median of the reads from reagents, `unconfirmed` ones or not."""
        share = np.zeros(libraries.reads.nnz)
        for each in self._splits(libraries):
            if each.confirmed or unconfirmed:
                share[each.listed] = each.split.exceeded(0.5)
        return np.asarray(share * libraries.reads.data)

    def reagent_share(self, libraries: Libraries) -> Array:
        """By library: the estimated share of its reads that came from reagents."""
        reads = libraries.sum_rows(self.reagent_reads(libraries, unconfirmed=True))
        return np.asarray(reads / np.maximum(libraries.depth, 1))

    def leaked_mock(self, libraries: Libraries) -> Array:
        """By library: the share that is the mock, on a plate where that is out of the ordinary."""
        return mock_share(libraries, self.mock * self.mock_is_foreign)

    def own_limits(self, libraries: Libraries, miss: float, at_once: bool) -> OwnLimits:
        """Model-based limits that fail with chance `miss`: in one cell or, `at_once`, in a row.

        At once, half of `miss` goes evenly to all taxa, and half by the reads that each has.
        """
        seen, total = libraries.reads.data, libraries.sum_rows
        chance = np.full(len(seen), miss)
        if at_once:
            chance *= (libraries.shares + 1 / libraries.n_taxa) / 2
        most, mean, least = np.zeros((3, len(seen)))
        for confirmed, every, novel, cells, split in self._splits(libraries):
            most[every] = novel.exceeded(chance[every])
            most[cells] = np.maximum(most[cells], split.exceeded(chance[cells]))
            part = split._replace(whole=0 * split.whole).exceeded(0.5)
            mean[cells] = split.whole + (1 - split.whole) * part
            least[cells] = split.exceeded(1 - miss) * confirmed

        stray = self.cross_talk.limit(libraries, chance)
        stray += 1 - ndtri(chance) * np.sqrt(stray)
        from_mock = np.minimum(self._from_mock(libraries), seen)
        unwanted = np.minimum(most * seen + stray + from_mock, seen)
        mean, least = np.minimum(mean * seen, unwanted), least * seen
        # The cells' departures from their means are independent, but for what came with the mock.
        more = total(mean + from_mock) + np.sqrt(
            total(np.maximum(unwanted - mean - from_mock, 0) ** 2)
        )
        fewer = total(mean) - np.sqrt(total(np.maximum(mean - least, 0) ** 2))
        least_total = libraries.depth - np.minimum(more, total(unwanted))
        return OwnLimits(seen - unwanted, seen, least_total, libraries.depth - np.maximum(fewer, 0))

    def for_taxa(self, index: Array) -> Self:
        """The same for another table; `index` is each taxon's old column, or -1 if it is new."""
        new = np.full(len(self.mock) + 1, -1)
        new[index] = np.arange(len(index))
        moved = (replace(each, taxa=new[each.taxa]) for each in self.reagents)
        return replace(
            self,
            cross_talk=self.cross_talk.for_taxa(index),
            reagents=tuple(each.among(each.taxa >= 0) for each in moved),
            mock=np.append(self.mock, 0)[index],
            with_mock=np.append(self.with_mock, 0)[index],
        )

    def _members(self, libraries: Libraries) -> Array:
        return libraries.sum_rows(libraries.reads.data * (self.mock > 0)[libraries.column])

    def _from_mock(self, libraries: Libraries) -> Array:
        """By cell: the most reads that came with the mock's members, or in a spill of the mock."""
        row, column = libraries.row, libraries.column
        members, spilt = self._members(libraries), self.leaked_mock(libraries)
        # A library whose members are most of it is a mock, or is like one in its own right.
        spilt *= libraries.depth * (members < priors.LEAKED[1] * libraries.depth)
        expected = members[row] * self.with_mock[column] + spilt[row] * self.mock[column]
        return np.asarray(expected * np.exp(2 * priors.SCATTER))

    def _splits(self, libraries: Libraries) -> list[_Batch]:
        """For each set of reagents. A prediction asks several times, so the last answer is kept."""
        asked, found = vars(self).get("_last", (None, []))
        if asked is not libraries:
            which, found = self.reagents_of_batch[libraries.batch], []
            for each in np.unique(which[which >= 0]):
                reagents, rows = self.reagents[each], which == each
                listed, split, novel = reagents.split(libraries if rows.all() else libraries[rows])
                cells = np.flatnonzero(rows[libraries.row])
                found.append(_Batch(reagents.confirmed, cells, novel, cells[listed], split))
            vars(self)["_last"] = libraries, found
        return list(found)
