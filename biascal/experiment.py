"""Counts, nominal compositions and sample sheet, aligned by name and checked once."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import pandas as pd
from scipy.sparse import csr_array

Kind = Literal["counts", "relative"]
ONE_BATCH = "all"


@dataclass(frozen=True)
class Experiment:
    """One study's tables. Samples are rows, and every label is text.

    Attributes
    ----------
    counts
        Samples by taxa, as floats: reads, or shares when `kind` is "relative".
    nominal
        Controls by the same taxa; each row sums to one. No rows when there are no controls.
    sheet
        The sample sheet as text, in the row order of `counts`; "" where a cell is empty.
    batch
        The batch of each sample; `ONE_BATCH` throughout when none was named.
    matches
        Which features were summed into each member of the controls, and on what evidence.
        It can run to thousands of rows; `io.matching.match_summary` shortens it for print.
    notices
        What a reader of the results should know about how the input was understood.
    """

    counts: pd.DataFrame
    kind: Kind
    nominal: pd.DataFrame
    sheet: pd.DataFrame
    batch: pd.Series
    matches: pd.DataFrame = field(default_factory=pd.DataFrame)
    notices: tuple[str, ...] = ()

    @cached_property
    def reads(self) -> csr_array:
        """`counts`, with only the cells above zero stored."""
        return csr_array(self.counts.to_numpy(float))

    @property
    def ids(self) -> pd.Index:
        """The libraries, one for each row of `reads`."""
        return self.counts.index

    @property
    def taxa(self) -> pd.Index:
        """The columns of `reads`."""
        return self.counts.columns
