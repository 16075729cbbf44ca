"""Counts, nominal compositions and sample sheet, aligned by name and checked once."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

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
