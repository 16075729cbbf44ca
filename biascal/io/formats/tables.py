"""Wide and long tables: finding their ids, their amounts and what merely describes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from biascal.errors import InputError, listing
from biascal.io import labels
from biascal.io.features import FeatureTable
from biascal.io.grid import Grid
from biascal.io.labels import loose, means
from biascal.io.lineage import lineages_from_columns, rank_of_header
from biascal.io.numbers import read_numbers
from biascal.io.orientation import ORIENTATIONS, Known, names_a_taxon, samples_in_rows
from biascal.simplex import Array


@dataclass(frozen=True)
class Clues:
    """What the flags and the other tables say about a table's layout."""

    known: Known = field(default_factory=dict)
    sheet_columns: Sequence[str] = ()
    orientation: str | None = None
    decimal: str | None = None
    optional: bool = False  # whether amounts may be left empty

    def __post_init__(self) -> None:
        if self.orientation not in (None, *ORIENTATIONS):
            raise InputError(f"--orientation must be {' or '.join(ORIENTATIONS)}.")


def read_table(grid: Grid, clues: Clues) -> tuple[FeatureTable, float]:
    """The table in a grid, and the strength of the evidence for its orientation (0 for none)."""
    numeric = _numeric_columns(grid)
    if long := _long_columns(grid, numeric, clues.known):
        return _read_long(grid, *long, clues), np.inf
    return _read_wide(_without_bare_totals(grid, numeric, clues.decimal), numeric, clues)


def lineages_in(grid: Grid, columns: Sequence[int]) -> list[str] | None:
    """The lineages that these columns hold, in one column or in one for each rank."""
    whole = [at for at in columns if means(labels.LINEAGE, grid.header[at])]
    ranks = [at for at in columns if rank_of_header(grid.header[at]) is not None]
    if whole and len(ranks) < 2:
        return grid.column(whole[0])
    unnamed = (grid.column(at) for at in columns)
    return lineages_from_columns(grid.frame(ranks)) or next(
        (cells for cells in unnamed if sum(cell.count(";") > 1 for cell in cells) > len(cells) / 2),
        None,
    )


def first_column(grid: Grid) -> int:
    """The first column of content: 1 if it follows the row numbers that R and pandas add."""
    unnamed = len(grid.header) > 1 and means("|x|unnamed0", grid.header[0])
    return int(unnamed and all(re.fullmatch(r"0|[1-9]\d*", cell) for cell in grid.column(0)))


def _numeric_columns(grid: Grid) -> Array:
    """Columns meant to hold numbers. Empty and damaged ones count, so that they are reported."""
    no_value = grid.words_like(f"{labels.MISSING}|-")
    numbers = grid.numeric[grid.codes].sum(axis=0)
    words = (~grid.numeric & ~no_value)[grid.codes].sum(axis=0)
    describes = [
        means(labels.LINEAGE, header) or (rank_of_header(header) is not None and not count)
        for header, count in zip(grid.header, numbers, strict=True)
    ]
    return (numbers >= words) & ~np.array(describes)


def _naming(grid: Grid, numeric: Array, pattern: str) -> list[int]:
    """The columns headed as ids. Numbers under Mock or Control are one sample's amounts."""
    one_sample = grid.find("x?(control|mock)s?")
    return [at for at in grid.find(pattern) if not (at and numeric[at] and at in one_sample)]


def _long_columns(grid: Grid, numeric: Array, known: Known) -> tuple[int, int, int] | None:
    """The sample, taxon and amount columns of a table with one row for each pair."""
    sample = _naming(grid, numeric, labels.SAMPLE)
    taxon = [*grid.find(labels.TAXON), *grid.find("name")]
    amount = [at for at in grid.find(labels.AMOUNT) if numeric[at]]
    rest = [at for at in range(first_column(grid), len(numeric)) if at not in (*sample, *taxon)]
    repeats = any(len(set(grid.column(at))) < len(grid.codes) for at in taxon)
    one_value = (
        len(rest) == 1 and numeric[rest[0]] and sample and (repeats or not numeric[sample[0]])
    )
    if sample and taxon and (amount or one_value):
        taxon.sort(key=lambda at: -len(set(grid.column(at))))
        amount.sort(key=lambda at: not means(".*(counts?|reads)", grid.header[at]))
        return sample[0], taxon[0], (amount or rest)[0]
    columns = range(first_column(grid), len(numeric))
    text = [at for at in columns if not numeric[at]]
    if len(columns) != 3 or len(text) != 2:
        return None
    first, second = (list(dict.fromkeys(grid.column(at))) for at in text)
    if max(len(first), len(second)) == len(grid.codes):
        return None
    evidence = samples_in_rows(first, second, np.zeros((1, 1)), grid.header[text[0]], known)
    evidence += means(labels.TAXON, grid.header[text[1]]) - means(
        labels.SAMPLE, grid.header[text[1]]
    )
    if not evidence:
        raise InputError(f"{grid.name}: name a long table's columns sample, taxon and count.")
    (value,) = set(columns) - set(text)
    return (text[0], text[1], value) if evidence > 0 else (text[1], text[0], value)


def _read_long(grid: Grid, sample: int, taxon: int, amount: int, clues: Clues) -> FeatureTable:
    from scipy.sparse import csc_array

    rows, samples = pd.factorize(np.array(grid.ids(sample), object))
    columns, features = pd.factorize(np.array(grid.ids(taxon), object))
    if len(repeats := np.flatnonzero(pd.Index(rows * len(features) + columns).duplicated())):
        raise InputError(
            f"{grid.place(repeats[0], taxon)}: duplicate row for sample "
            f"{samples[rows[repeats[0]]]!r} and taxon {features[columns[repeats[0]]]!r}. "
            "Merge or remove the repeats."
        )
    amounts, percent = read_numbers(grid, [amount], clues.decimal)
    others = [at for at in range(len(grid.header)) if at not in (sample, taxon, amount)]
    first_of_sample = np.unique(rows, return_index=True)[1]
    about = grid.frame(others)
    per_sample = (about.to_numpy() == about.to_numpy()[first_of_sample][rows]).all(axis=0)
    sheet = about.iloc[first_of_sample, per_sample].set_axis(list(samples))
    return FeatureTable(
        grid.name,
        f"{grid.format}, long",
        csc_array((amounts[:, 0], (rows, columns))),
        list(samples),
        list(features),
        lineages=lineages_in(grid.keep_rows(~pd.Index(columns).duplicated()), others),
        sheet=None if sheet.empty else sheet,
        relative=percent or _headed_as_shares([grid.header[amount]], clues),
    )


def _without_bare_totals(grid: Grid, numeric: Array, decimal: str | None) -> Grid:
    """A spreadsheet's AutoSum leaves a last row that has no label."""
    last = grid.codes[-1]
    columns = np.flatnonzero(numeric & (last > 0)).tolist()
    if last[0] or last[~numeric].any() or not columns or len(grid.codes) < 3:
        return grid
    values, _ = read_numbers(grid, columns, decimal, optional=True)
    if not np.allclose(np.nansum(values[:-1], axis=0), values[-1], rtol=1e-3):
        return grid
    return grid.keep_rows(np.arange(len(values)) < len(values) - 1)


def _read_wide(grid: Grid, numeric: Array, clues: Clues) -> tuple[FeatureTable, float]:
    id_column = _id_column(grid, numeric, clues.known)
    if id_column is not None and numeric[id_column] and names_a_taxon(grid.header[id_column]):
        raise InputError(
            f"{grid.name}: its first column holds amounts of "
            f"{labels.abridged(grid.header[id_column])!r}, so the rows have no ids. "
            "Put the sample ids in the first column."
        )
    others = [at for at in range(first_column(grid), len(numeric)) if at != id_column]
    ids = _row_ids(grid, id_column)
    amounts = _amount_columns(grid, [at for at in others if numeric[at]], clues)
    # Until the orientation is known, columns that could describe either side stay out.
    either = grid.find(labels.ABOUT_EITHER)
    doubtful = {at for at in either if loose(grid.header[at]) not in clues.known}
    sure = [at for at in amounts if at not in doubtful] or amounts
    values, percent = read_numbers(grid, sure, clues.decimal, optional=clues.optional)
    corner = "taxon" if id_column is None else grid.header[id_column]
    evidence = samples_in_rows(ids, [grid.header[at] for at in sure], values, corner, clues.known)
    evidence -= 3 * (lineages_in(grid, [at for at in others if not numeric[at]]) is not None)
    evidence += 0.5 * (grid.format == "DataFrame")
    if clues.orientation:
        evidence = np.inf if clues.orientation == ORIENTATIONS[0] else -np.inf

    about = doubtful & set(
        grid.find(labels.ABOUT_SAMPLES if evidence >= 0 else labels.ABOUT_FEATURES)
    )
    if about >= set(amounts) and not clues.optional:
        raise InputError(
            f"{grid.name}: its only numbers are {listing(grid.header[at] for at in amounts)}, so "
            "it looks like a taxonomy or a sample sheet. Give the table of counts."
        )
    amounts = [at for at in amounts if at not in about] or amounts
    if amounts != sure:
        values, percent = read_numbers(grid, amounts, clues.decimal, optional=clues.optional)
    headers, rest = [grid.header[at] for at in amounts], sorted(set(others) - set(amounts))
    if evidence >= 0:
        sheet = grid.frame(rest).set_axis(ids) if rest else None
        table = FeatureTable(grid.name, grid.format, values, ids, headers, sheet=sheet)
    else:
        lineages = lineages_in(grid, rest)
        table = FeatureTable(grid.name, grid.format, values.T, headers, ids, lineages=lineages)
    if rest:
        table = table.noting(
            f"{grid.name}: these columns describe the {'samples' if evidence >= 0 else 'features'} "
            f"and were not read as amounts: {listing(grid.header[at] for at in rest)}."
        )
    return replace(table, relative=percent or _headed_as_shares(headers, clues)), abs(evidence)


def _headed_as_shares(headers: list[str], clues: Clues) -> bool:
    """Rounded percentages of some of the taxa would otherwise pass for reads."""
    said = (re.search(r"(^|[\s(\[])%", text) or means(labels.SHARE, text) for text in headers)
    return not clues.optional and all(said)


def _id_column(grid: Grid, numeric: Array, known: Known) -> int | None:
    """The column that names the rows: usually the first. None if only their ranks name them."""
    named = _naming(grid, numeric, labels.ID)
    candidates = sorted({0, *named, *np.flatnonzero(~numeric).tolist()})
    row_numbers = first_column(grid) == 1
    is_rank = [rank_of_header(header) is not None for header in grid.header]
    several_ranks = sum(is_rank[at] for at in candidates) > 1

    def merit(at: int) -> tuple[bool, ...]:
        cells = grid.column(at)
        if at == 0 and row_numbers:
            return any(cell in known for cell in cells), True, False, False
        is_lineage = means(labels.LINEAGE, grid.header[at])
        plausible = at in named or (at == 0 and not (numeric[0] and grid.header[0]))
        unique = len(set(cells)) == len(cells)
        shared = (plausible or unique) and any(loose(cell) in known for cell in cells)
        return (
            shared,
            unique or (plausible and not is_lineage),
            plausible or not numeric[at],
            plausible and not is_lineage,
        )

    candidates = [at for at in candidates if not (several_ranks and is_rank[at])]
    if several_ranks and all(
        numeric[at] and at not in named and grid.header[at] for at in candidates
    ):
        return None
    return max(candidates, key=merit)


def _row_ids(grid: Grid, column: int | None) -> list[str]:
    if column is not None:
        return grid.ids(column)
    return lineages_in(grid, range(len(grid.header))) or []


def _without_unused(grid: Grid, columns: list[int]) -> list[int]:
    """A column with no number lacks its amounts, unless text parts it from all that have some."""
    filled = {at for at in columns if grid.numeric[grid.codes[:, at]].any()}
    amounts = filled - set(grid.find(labels.ABOUT_EITHER))
    run = {at: at - number for number, at in enumerate(columns)}  # the same for neighbours
    used = {run[at] for at in amounts}
    return [at for at in columns if at in filled or run[at] in used or not used]


def _amount_columns(grid: Grid, numeric: list[int], clues: Clues) -> list[int]:
    """The numeric columns, less totals and what is evidently metadata."""
    in_sheet = set(map(loose, clues.sheet_columns)) - set(clues.known) - {""}
    totals = set(grid.find(labels.TOTAL)) if len(numeric) > 1 else set()
    columns = _without_unused(grid, [at for at in numeric if at not in totals])
    if len(own := [at for at in columns if loose(grid.header[at]) not in in_sheet]) > 1:
        columns = own
    taxon_like = rf"{labels.LINEAGE_TEXT}|{labels.SEQUENCE}"
    lineages = [at for at in columns if re.fullmatch(taxon_like, grid.header[at])]
    if lineages and (means("index", grid.header[0]) or len(lineages) > len(columns) / 2):
        # As in QIIME's bar plots: metadata stands outside the run of lineages.
        rest = set(grid.find("unassigned|unclassified|unknown|others?"))
        columns = [
            at
            for at in columns
            if lineages[0] <= at <= lineages[-1]
            or at in rest
            or clues.known.get(loose(grid.header[at]), 0) < 0
        ]
    if not columns:
        raise InputError(
            f"{grid.name}: has no column of numbers, only {listing(grid.header, 4)}. "
            "Check that it is the right file, with one header row."
        )
    if unnamed := [at for at in columns if not grid.header[at]]:
        row = np.argmax(grid.codes[:, unnamed[0]] > 0)
        raise InputError(
            f"{grid.name}, row {grid.lines[row]}: column {unnamed[0] + 1} has a value but no "
            "header. Name the column, or remove the stray cell or separator."
        )
    return columns
