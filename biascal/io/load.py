"""From a study's files to one checked `Experiment`."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import pandas as pd

from biascal.errors import InputError, listing
from biascal.experiment import ONE_BATCH, Experiment

Source = Any


class Reading(TypedDict, total=False):
    """How the counts are to be read."""

    taxonomy: Source | None
    rank: str | None
    exclude: Sequence[str] | None
    name_map: Source | None
    orientation: str | None
    table: str | None
    decimal: str | None


def read_sheet(source: Source) -> pd.DataFrame:
    """A sample sheet as text, indexed by its first column."""
    if isinstance(source, pd.DataFrame):
        return source.astype(object).fillna("").astype(str).rename(index=str, columns=str)
    sep = "," if str(source).endswith(".csv") else "\t"
    skip = 2 if str(source).endswith(".motus") else 0
    return pd.read_csv(source, sep=sep, skiprows=skip, dtype=str, na_filter=False, index_col=0)


def sheet_column(sheet: pd.DataFrame, name: str, flag: str) -> pd.Series:
    """One column as text."""
    if name not in sheet:
        raise InputError(f"{flag}: the sample sheet has no column {name!r}: {listing(sheet)}.")
    return sheet[name]


def sheet_numbers(sheet: pd.DataFrame, name: str, flag: str) -> pd.Series:
    """One column as floats, NaN where empty."""
    return sheet_column(sheet, name, flag).replace("", "nan").astype(float)


def load_experiment(
    counts: Source,
    *,
    nominal: Source | None = None,
    standard: str | None = None,
    controls: Sequence[str] | None = None,
    samples: Source | None = None,
    batch: str | None = None,
    spike_in: bool = False,
    known_samples: Sequence[str] = (),
    members: Sequence[str] = (),
    **reading: Unpack[Reading],
) -> Experiment:
    """Read and align a study's tables."""
    table = read_sheet(counts).astype(float).drop(columns=list(reading.get("exclude") or ()))
    if str(counts).endswith(".motus"):
        table = table.T
    known = table.iloc[:0] if nominal is None else read_sheet(nominal).astype(float)
    known = known.div(known.sum(axis=1), axis=0).reindex(columns=table.columns, fill_value=0.0)
    sheet = pd.DataFrame(index=table.index)
    if samples is not None:
        sheet = read_sheet(samples)
        if "Run_accession" in sheet:
            sheet = sheet.reset_index().set_index("Run_accession")
        sheet = sheet.reindex(table.index, fill_value="")
    batches = sheet_column(sheet, batch, "--batch") if batch else pd.Series(ONE_BATCH, table.index)
    whole = (table % 1 == 0).all(axis=None)
    return Experiment(table, "counts" if whole else "relative", known, sheet, batches)
