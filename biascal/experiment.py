"""Counts, nominal compositions and sample sheet, aligned by name and checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from biascal.simplex import Array

Kind = Literal["counts", "relative"]
ONE_BATCH = "all"


@dataclass(frozen=True)
class Features:
    """The input's own features, before they are summed to ranks and members.

    Attributes
    ----------
    reads
        Libraries by features, in the rows and the unit of `Experiment.reads`.
    lineages
        Each feature's lineage as the input gives it, or else its id.
    taxon
        Each feature's column in `Experiment.reads`; -1 if it was excluded.
    """

    reads: csr_array
    ids: pd.Index
    lineages: list[str]
    taxon: Array


@dataclass(frozen=True)
class Experiment:
    """One study's tables. Libraries are rows, and every label is text.

    Attributes
    ----------
    reads
        Libraries by taxa, as floats: reads, or shares when `kind` is "relative". Only the cells
        above zero are stored, in sorted order. `ids` and `taxa` label the rows and columns.
    nominal
        Controls by the same taxa; each row sums to one. No rows when there are no controls.
    sheet
        The sample sheet as text, in the row order of `reads`; "" where a cell is empty.
    batch
        The batch of each library; `ONE_BATCH` throughout when none was named.
    lineages
        For each of `taxa`, the lineage of its most abundant feature down to the rank that was
        summed to, or else its name. `io.lineage.parse` takes one apart.
    relatives
        Libraries by taxa: the fraction of a member's reads that come from other sequences than
        the mock's own. It is 1 where the table stops at the genus of a member that is a species.
    own_features
        For each member's column, the ids of the features that are the mock's own.
    matches
        Which features were summed into each member of the controls, and on what evidence.
        It can run to thousands of rows; `io.matching.match_summary` shortens it for print.
    notices
        What a reader of the results should know about how the input was understood.
    """

    reads: csr_array
    ids: pd.Index
    taxa: pd.Index
    kind: Kind
    nominal: pd.DataFrame
    sheet: pd.DataFrame
    batch: pd.Series
    features: Features
    lineages: list[str]
    relatives: csr_array
    own_features: Mapping[str, Sequence[str]] = field(default_factory=dict)
    matches: pd.DataFrame = field(default_factory=pd.DataFrame)
    notices: tuple[str, ...] = ()

    @classmethod
    def from_frame(
        cls,
        counts: pd.DataFrame,
        kind: Kind,
        nominal: pd.DataFrame,
        sheet: pd.DataFrame,
        batch: pd.Series,
    ) -> Self:
        """Wrap a table (libraries by taxa) that needs no reading, summing or matching."""
        reads, taxa = csr_array(counts.to_numpy(float)), counts.columns
        features = Features(reads, taxa, list(taxa), np.arange(len(taxa)))
        about = features, list(taxa), csr_array(reads.shape)
        return cls(reads, counts.index, taxa, kind, nominal, sheet, batch, *about)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """`reads` as a dense frame, made on first use. It takes 8 bytes a cell, zeros too."""
        return pd.DataFrame(self.reads.toarray(), self.ids, self.taxa, copy=False)
