"""From a user's tables to the design and the data of a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from biascal.errors import InputError, listing
from biascal.experiment import Experiment
from biascal.io.bundled import bundled
from biascal.io.load import Source, read_sheet, sheet_column, sheet_numbers
from biascal.regression.design import Design, build_design
from biascal.regression.estimable import confounded_terms
from biascal.regression.formula import Formula, name
from biascal.regression.solution import Data
from biascal.simplex import Array

MAX_BLOCKS = 10**8  # taxa times squared columns: about 5 GB
_MISSING = ["", "na", "n/a", "nan", "#n/a"]
_PRESENT = {"1": True, "1.0": True, "true": True, "yes": True}
_PRESENT |= {"0": False, "0.0": False, "false": False, "no": False}


@dataclass(frozen=True)
class Prepared:
    """Samples and taxa are held in sorted order, so that a file's order changes no result."""

    design: Design
    data: Data
    taxa: pd.Index
    units: Array
    user_order: tuple[pd.Index, pd.Index]  # the samples and the taxa in the user's order
    notices: tuple[str, ...]

    def table(self, values: Array) -> pd.DataFrame:
        """Label a samples by taxa array, in the user's order."""
        frame = pd.DataFrame(values, self.design.sheet.index, self.taxa).loc[self.user_order]
        return frame.rename_axis(index="sample", columns=None)


def example_comparison(
    formula: str | None = None, test: Sequence[str] = (), harmonise: Sequence[str] = ()
) -> dict[str, Any]:
    """The bundled simulated study, for `compare(**example_comparison())`."""
    terms = ["Protocol", "Lab"] if formula is None else []
    return {
        "counts": str(bundled("data/example/protocols/simulated-counts.csv")),
        "samples": str(bundled("data/example/protocols/simulated-samples.csv")),
        "formula": " + ".join(["0", "Specimen", *terms]) if formula is None else formula,
        "test": test or terms,
        "harmonise": harmonise or terms,
    }


def prepare(
    experiment: Experiment,
    formula: Formula,
    unit: str | None,
    numeric: Sequence[str],
    reference: Mapping[str, str],
    presence: Source | None,
    present_above: float,
) -> Prepared:
    """Choose the samples, build the design, and say which taxa may be in which sample."""
    categories = [column for column in formula.columns if column not in numeric]
    for flag, asked, choices in (
        ("--numeric", numeric, formula.columns),
        ("--reference", reference, categories),
    ):
        if unknown := [column for column in asked if column not in choices]:
            raise InputError(f"{flag} {unknown[0]}: give one of the formula's {listing(choices)}.")

    kept, notices = _usable(experiment)
    counts = experiment.counts.loc[kept].sort_index().sort_index(axis=1)
    sheet = experiment.sheet.loc[counts.index]
    columns = {c: _column(sheet, c, "--formula", c in numeric) for c in formula.columns}
    design = build_design(formula, pd.DataFrame(columns, index=counts.index), reference)
    units = np.arange(len(counts))
    if unit is not None:
        units = pd.factorize(_column(sheet, unit, "--unit", False))[0]
    if (width := design.layout.bias.shape[1]) ** 2 * counts.shape[1] > MAX_BLOCKS:
        raise InputError(
            f"--formula has {width} columns besides the specimens, too many for "
            f"{counts.shape[1]:,} taxa. Drop an interaction, or sum the taxa with --rank."
        )
    notices += [
        f"{name(term)} is in part confounded with {' and '.join(map(name, others))}; the "
        "coefficients that this touches are empty."
        for term, others in confounded_terms(design).items()
    ]

    values = counts.to_numpy()
    allowed, offset = np.ones(values.shape, dtype=bool), None
    if present_above:
        allowed = (design.layout.members @ values > present_above)[design.layout.specimen]
    if presence is not None:
        allowed &= _presence(presence, design, counts.columns)
    if len(experiment.nominal):
        known = experiment.nominal.loc[counts.index, counts.columns].to_numpy()
        allowed &= known > 0
        offset = np.log(np.where(known > 0, known, 1.0))
    if lost := values[~allowed].sum() / values.sum():
        notices.append(f"{lost:.2%} of the table is in taxa marked absent, and was not fitted.")
    data = Data(values, allowed, offset, experiment.kind == "relative")
    if not (data.present(design).sum(axis=1) > 1).any():
        raise InputError(
            "No sample has two taxa present, and bias is a ratio between taxa. Check the table "
            "with `biascal inspect`, and any --presence, --present-above or --rank."
        )
    if data.relative:
        notices.append("The table holds shares: there is no counting noise, and zeros are missing.")
    order = kept, experiment.counts.columns
    return Prepared(design, data, counts.columns, units, order, (*experiment.notices, *notices))


def _usable(experiment: Experiment) -> tuple[pd.Index, list[str]]:
    samples, sheet = experiment.counts.index, experiment.sheet
    unusable = {
        "have no reads": experiment.counts.sum(axis=1).to_numpy() == 0,
        "the sample sheet does not describe": (sheet == "").all(axis=1).to_numpy()
        & (sheet.shape[1] > 0),
        "have no known composition": ~samples.isin(experiment.nominal.index)
        & (len(experiment.nominal) > 0),
    }
    notices = [
        f"Left out {rows.sum()} of {len(samples)} samples that {why}: {listing(samples[rows])}."
        for why, rows in unusable.items()
        if rows.any()
    ]
    kept = samples[~np.any(list(unusable.values()), axis=0)]
    if len(kept) < 2:
        raise InputError(" ".join(["A comparison needs two samples or more.", *notices]))
    return kept, notices


def _column(sheet: pd.DataFrame, column: str, flag: str, numeric: bool) -> pd.Series:
    values = (sheet_numbers if numeric else sheet_column)(sheet, column, flag)
    place = f"{sheet.attrs.get('name', 'The sample sheet')}, column {column!r}"
    missing = ~np.isfinite(values) if numeric else values.str.lower().isin(_MISSING)
    if missing.any():
        raise InputError(
            f"{place}: empty or NA for {listing(values.index[missing])}. Fill it in (a level "
            "called NA needs another name), or delete those rows to leave the samples out."
        )
    if not numeric:
        levels = pd.Series(values.unique())
        if len(alike := levels[levels.str.lower().duplicated(keep=False)]):
            raise InputError(
                f"{place}: {listing(alike)} differ only in letter case. Spell a level one way, "
                "or give different levels different names."
            )
    return values


def _presence(source: Source, design: Design, taxa: pd.Index) -> Array:
    """A table of specimens (or samples) by taxa, or its transpose, as samples by taxa."""
    table = read_sheet(source)
    place = f"{table.attrs['name']} (--presence)"
    if taxa.isin(table.index).sum() > taxa.isin(table.columns).sum():
        table = table.T
    rows = design.sheet.index
    if not rows.isin(table.index).all() and design.formula.specimen:
        rows = pd.Index(
            design.sheet[list(design.formula.specimen)].astype(str).agg(":".join, axis=1)
        )
    if lacking := [*rows.difference(table.index), *taxa.difference(table.columns)]:
        raise InputError(f"{place}: lacks {listing(lacking)}. Give every specimen and every taxon.")
    cells = table.loc[rows.unique(), taxa]
    flags = cells.map(lambda cell: _PRESENT.get(cell.lower()))
    if len(wrong := np.argwhere(flags.isna().to_numpy())):
        row, column = wrong[0]
        raise InputError(
            f"{place}, {cells.index[row]!r} and {taxa[column]!r}: {cells.iat[row, column]!r} is "
            "not 1 or 0, true or false. Say whether the taxon is present."
        )
    return flags.loc[rows].to_numpy(dtype=bool)
