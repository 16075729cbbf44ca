"""Measure whether the tests and the intervals keep their promises."""

from functools import partial

import numpy as np
import pandas as pd

from biascal.errors import InputError
from biascal.parallel import run_tasks
from biascal.regression.design import Design, build_design
from biascal.regression.latent import fit_logistic_normal
from biascal.regression.permutation import permute, plan_test
from biascal.regression.solution import Data, Solution
from biascal.simplex import Array


def with_random_label(design: Design, given_to: Array, rng: np.random.Generator) -> Design:
    """The design with one more term, Label, that splits the groups `given_to` in half at random."""
    label = rng.permutation(given_to.max() + 1)[given_to] % 2
    formula = design.with_terms(bias=(*design.formula.bias, ("Label",))).formula
    return build_design(formula, design.sheet.assign(Label=label.astype(str)))


def random_label_p_values(
    design: Design, data: Data, given_to: Array, units: Array, trials: int, rng: np.random.Generator
) -> Array:
    """The test's p-values, by 199 permutations of `units`, for labels that mean nothing."""
    work = partial(_trial, fit_logistic_normal(design, data), given_to, units)
    return np.array(run_tasks(work, range(trials), rng, "Random labels"))


def coverage(coefficients: pd.DataFrame, truth: pd.DataFrame) -> tuple[float, float]:
    """The share of intervals that hold the truth (terms by taxa), and their median width."""
    rows = coefficients.dropna(subset="estimate")
    true = pd.Series(truth.stack().loc[pd.MultiIndex.from_frame(rows[["term", "taxon"]])].array)
    true = (true - true.groupby(rows["term"].to_numpy()).transform("mean")).set_axis(rows.index)
    inside = true.between(rows["lower"], rows["upper"])[rows["lower"].notna()]
    return float(inside.mean()), float((rows["upper"] - rows["lower"]).median())


def _trial(
    null: Solution, given_to: Array, units: Array, _: int, rng: np.random.Generator
) -> float:
    try:
        plan = plan_test(with_random_label(null.design, given_to, rng), "Label", units, "unit")
    except InputError:  # the label happens to repeat another term, so nothing is rejected
        return 1.0
    return permute(plan, null, 199, rng).p_value
