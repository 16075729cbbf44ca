"""Put every sample on the scale of a reference, and check on other specimens that it helps."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from biascal.errors import InputError
from biascal.parallel import run_tasks
from biascal.regression.design import Design
from biascal.regression.estimators import FOLDS, Estimator, without
from biascal.regression.solution import Data, Solution
from biascal.regression.weighted import Contrasts
from biascal.simplex import Array, closure, l1_distance, perturb

HELD_OUT = ["specimen", "level", "versus", "l1_before", "l1_after", "log_before", "log_after"]


def check_columns(design: Design, columns: Sequence[str]) -> None:
    """Refuse columns that carry no bias."""
    formula = design.formula
    for column in columns:
        if column in formula.specimen or column not in formula.columns:
            raise InputError(
                f"--harmonise {column}: name a column that the formula has after the specimen, "
                'such as Protocol in "0 + Specimen + Protocol".'
            )


def log_bias(solution: Solution, columns: Sequence[str]) -> Array:
    """Each sample's bias relative to the reference levels of `columns`, by taxon.

    A slope's reference is its mean, and a random effect's is 0. NaN where it is not estimable.
    """
    design = solution.design
    sheet = design.sheet.copy()
    for column in columns:
        values = sheet[column]
        sheet[column] = values.mean() if design.is_slope(column) else values.cat.categories[0]
    reference = design.columns_for(sheet)
    for term, block in zip(design.formula.random, design.random_blocks, strict=True):
        if set(term) & set(columns):
            reference[:, block] = 0
    rows, codes = np.unique(design.layout.bias - reference, axis=0, return_inverse=True)
    nothing = sparse.csr_array((len(rows), design.layout.n_specimens))
    return solution.estimate(Contrasts(nothing, rows))[codes]


def harmonise(counts: Array, bias: Array) -> Array:
    """Compositions with `bias` removed. A taxon of unknown bias is taken to be a typical one."""
    return perturb(counts, np.exp(-np.nan_to_num(bias)))


def held_out(
    fit: Estimator, design: Design, data: Data, columns: Sequence[str], rng: np.random.Generator
) -> pd.DataFrame:
    """Distances between a specimen's levels, before and after a bias learnt without it.

    Each level's mean composition is set against that of the specimen's first level, by L1
    distance and by the standard deviation of the log ratios of the taxa that both saw.
    """
    specimen = design.layout.specimen
    levels = pd.Series(design.groups([c for c in columns if not design.is_slope(c)] or columns))
    shared = np.flatnonzero(levels.groupby(specimen).nunique() > 1)
    if len(shared) < 2:
        return pd.DataFrame(columns=HELD_OUT)
    folds = np.array_split(rng.permutation(shared), min(FOLDS, len(shared)))
    work = partial(_fold, fit, design, data, list(columns), levels.to_numpy())
    rows = [row for fold in run_tasks(work, folds, rng, "Held-out specimens") for row in fold]
    return pd.DataFrame(rows, columns=HELD_OUT).sort_values(HELD_OUT[:2], ignore_index=True)


def _fold(
    fit: Estimator,
    design: Design,
    data: Data,
    columns: list[str],
    levels: Array,
    specimens: Array,
    _: np.random.Generator,
) -> list[list[Any]]:
    specimen = design.layout.specimen
    solution = fit(design, without(data, np.isin(specimen, specimens)))
    tables = closure(data.counts), harmonise(data.counts, log_bias(solution, columns))
    labelled = [c for c in columns if not design.is_slope(c)] or columns

    def label(rows: Array, of: Sequence[str]) -> str:
        return ":".join(str(design.sheet[column].iloc[rows.argmax()]) for column in of)

    found = []
    for one in specimens:
        own = specimen == one
        first, *others = (own & (levels == level) for level in np.unique(levels[own]))
        for rows in others:
            pairs = [(table[rows].mean(axis=0), table[first].mean(axis=0)) for table in tables]
            both = (pairs[0][0] > 0) & (pairs[0][1] > 0)
            spreads = [np.log(a[both] / b[both]).std() if both.any() else np.nan for a, b in pairs]
            names = label(own, design.formula.specimen), label(rows, labelled)
            distances = [float(l1_distance(*pair)) for pair in pairs]
            found.append([*names, label(first, labelled), *distances, *spreads])
    return found
