"""Differential bias between protocols or labs, from specimens that were measured repeatedly."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from biascal.defaults import DRAWS, LEVEL, PERMUTATIONS, SEED
from biascal.errors import FitError, InputError, listing
from biascal.io.labels import as_names
from biascal.io.load import Reading, Source, load_experiment
from biascal.options import check_level
from biascal.parallel import workers
from biascal.protocols.comparison import INTERVALS, Comparison, Estimates, Harmonised
from biascal.protocols.reading import Prepared, prepare
from biascal.regression import harmonise as harmonising
from biascal.regression.estimators import ESTIMATORS, Estimator, cross_validate
from biascal.regression.formula import parse
from biascal.regression.multinomial import goodness_of_fit
from biascal.regression.permutation import Plan, plan_test
from biascal.regression.solution import Solution
from biascal.regression.term_tests import run_test
from biascal.simplex import closure

_LATENT = ("logistic-normal", "poisson")
_TESTS = ["term", "statistic", "p_value", "method", "unit"]
_TESTS += ["n_units", "smallest_p", "share", "taxa_found"]
_TAXON_TESTS = ["term", "taxon", "statistic", "p_value", "q_value"]


def compare(
    counts: Source,
    samples: Source | None,
    formula: str,
    *,
    model: str = "logistic-normal",
    test: Sequence[str] = (),
    unit: str | None = None,
    numeric: Sequence[str] = (),
    penalty: float | str | None = None,
    reference: Mapping[str, str] | None = None,
    harmonise: Sequence[str] = (),
    nominal: Source | None = None,
    presence: Source | None = None,
    present_above: float = 0,
    pseudocount: float | None = None,
    intervals: str | None = None,
    level: float = LEVEL,
    draws: int = DRAWS,
    permutations: int = PERMUTATIONS,
    seed: int = SEED,
    jobs: int = 1,
    scheduler: str | None = None,
    **reading: Unpack[Reading],
) -> Comparison:
    """Regress compositions on a sample sheet. Tables are paths or pandas objects.

    Parameters
    ----------
    formula
        Such as "0 + Specimen + Protocol + (1 | Lab)". The first term is the specimen.
    model
        "logistic-normal", "least-squares", "multinomial" or "poisson".
    test
        Terms to test by permutation.
    unit
        The column whose levels are independent, and are resampled whole. By default, each row is.
    numeric
        Columns that are slopes. All others are categories.
    penalty
        A ridge on the bias terms, or "cv" to choose it by cross-validation.
    reference
        A column's reference level, where it is not the first in sorted order.
    harmonise
        Columns whose bias is to be removed from every sample.
    nominal
        Known compositions, as an offset. The first term is then the absolute bias.
    presence, present_above
        A taxon is absent from a specimen where this table of specimens by taxa says 0, or where
        it has no more than this many reads in all.
    pseudocount
        For least squares. 1, or 0 with shares and with known compositions that leave no zero.
    intervals
        "posterior", or a bootstrap with `draws` draws: "residual" or "cluster". The default is
        the posterior where the model has one and every row is a unit, else "residual".
    """
    check_level(level)
    _check_options(model, intervals, pseudocount, present_above, draws, permutations)
    strength, parsed = _penalty(penalty), parse(formula)
    experiment = load_experiment(counts, samples=samples, nominal=nominal, **reading)
    chosen = {column: str(value) for column, value in (reference or {}).items()}
    prepared = prepare(experiment, parsed, unit, as_names(numeric), chosen, presence, present_above)
    design, data, units = prepared.design, prepared.data, prepared.units
    _check_model(model, prepared, pseudocount)
    intervals = _choose_intervals(model, prepared, intervals)
    plans = [plan_test(design, term, units, unit or "sample") for term in as_names(test)]
    harmonising.check_columns(design, columns := as_names(harmonise))

    with workers(jobs, scheduler):
        fit: Estimator = ESTIMATORS[model]
        if pseudocount is not None:
            fit = partial(fit, pseudocount=pseudocount)
        if penalty == "cv":
            penalties, losses = cross_validate(
                fit, design, data, units, np.random.default_rng(seed)
            )
            strength = float(penalties[losses.argmin()])
        if strength is not None:
            fit = partial(fit, penalty=strength)
        solution = fit(design, data)
        if not solution.converged:
            raise FitError(
                f"The {model} fit did not converge, as when samples have almost no taxa in common. "
                "Try --penalty 1, a simpler formula, or a coarser --rank."
            )
        estimates = Estimates(prepared, solution, intervals, level, draws, seed)
        coefficients = estimates.table(*design.coefficients)
        tests, taxon_tests = _run_tests(plans, prepared, permutations, seed)
        harmonised = _harmonise(fit, solution, prepared, columns, seed) if columns else None

    record: dict[str, Any] = {
        "model": model,
        "formula": formula,
        "n_samples": len(units),
        "n_taxa": int(solution.support.cells.any(axis=0).sum()),
        "converged": solution.converged,
        "unit": unit or "sample",
        "n_units": int(units.max()) + 1,
        "intervals": intervals,
        "level": level,
        "penalty": strength,
        **(goodness_of_fit(solution) if model == "multinomial" else {}),
    }
    powerless = [
        f"{row.term} has so few rearrangements that p cannot fall below {row.smallest_p:.2g}: the "
        "test can show nothing at the 5% level without more units."
        for row in tests[tests["smallest_p"] > 0.05].itertuples()
    ]
    notices = (*prepared.notices, *powerless)
    return Comparison(coefficients, tests, taxon_tests, record, harmonised, notices, estimates)


def _check_options(
    model: str,
    intervals: str | None,
    pseudocount: float | None,
    present_above: float,
    draws: int,
    permutations: int,
) -> None:
    if model not in ESTIMATORS:
        raise InputError(f"--model must be one of {listing(ESTIMATORS)}; got {model!r}.")
    if intervals is not None and intervals not in INTERVALS:
        raise InputError(f"--intervals must be one of {listing(INTERVALS)}; got {intervals!r}.")
    for flag, value, least, most in (
        ("--pseudocount", pseudocount or 0, 0, 10**6),
        ("--present-above", present_above, 0, 10**15),
        ("--draws", draws, 20, 10**5),
        ("--permutations", permutations, 19, 10**5),
    ):
        if not least <= value <= most:
            raise InputError(f"{flag} must lie between {least} and {most:,}; got {value}.")


def _penalty(penalty: float | str | None) -> float | None:
    if penalty is None or penalty == "cv":
        return None
    strength = float(pd.to_numeric(penalty, errors="coerce"))
    if not 0 <= strength < math.inf:
        raise InputError(f"--penalty must be a number, zero or more, or cv; got {penalty!r}.")
    return strength


def _check_model(model: str, prepared: Prepared, pseudocount: float | None) -> None:
    if prepared.data.relative and model in ("multinomial", "poisson"):
        raise InputError(
            f"--model {model} describes numbers of reads, and the table holds shares, which do not "
            "say how many reads were counted. Give counts, or use logistic-normal or least-squares."
        )
    if prepared.design.formula.random and model not in _LATENT:
        raise InputError(
            f"--model {model} has no random effects. Use logistic-normal or poisson, or write the "
            "grouping as a plain term."
        )
    if pseudocount is not None and model != "least-squares":
        raise InputError(f"--pseudocount is for least-squares; {model} needs none. Leave it out.")
    if pseudocount and prepared.data.relative:
        raise InputError("--pseudocount adds reads, and the table holds shares. Leave it out.")


def _choose_intervals(model: str, prepared: Prepared, asked: str | None) -> str:
    design, units = prepared.design, prepared.units
    # A random effect for the unit already carries what its rows share.
    modelled = [np.arange(len(units)), *map(design.groups, design.formula.random)]
    honest = model in _LATENT and any((pd.factorize(g)[0] == units).all() for g in modelled)
    if asked == "posterior" and not honest:
        raise InputError(
            "--intervals posterior needs --model logistic-normal or poisson, and a random effect "
            "such as (1 | Library) for any --unit. Use --intervals residual."
        )
    return asked or ("posterior" if honest else "residual")


def _run_tests(
    plans: list[Plan], prepared: Prepared, permutations: int, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows, parts = [], []
    for plan in plans:
        found = run_test(plan, prepared.data, permutations, np.random.default_rng(seed))
        how = plan.method, plan.unit, plan.n_units, found.smallest_p, found.share
        discoveries = int((found.taxon_q <= 0.05).sum())
        rows.append([plan.written, found.statistic, found.p_value, *how, discoveries])
        values = plan.written, prepared.taxa, found.taxon_statistic, found.taxon_p, found.taxon_q
        part = pd.DataFrame(dict(zip(_TAXON_TESTS, values, strict=True)))
        parts.append(part.iloc[prepared.taxa.get_indexer(prepared.user_order[1])])
    taxa = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=_TAXON_TESTS)
    return pd.DataFrame(rows, columns=_TESTS), taxa


def _harmonise(
    fit: Estimator, solution: Solution, prepared: Prepared, columns: list[str], seed: int
) -> Harmonised:
    design, data = prepared.design, prepared.data
    bias = harmonising.log_bias(solution, columns)
    fixed = {column for term in design.formula.bias for column in term}
    scale = [
        f"{column} {design.sheet[column].cat.categories[0]}"
        if column in fixed and not design.is_slope(column)
        else f"the average {column}"
        for column in columns
    ]
    return Harmonised(
        " and ".join(scale),
        prepared.table(harmonising.harmonise(data.counts, bias)),
        prepared.table(closure(data.counts) * ~np.isnan(bias)).sum(axis=1).rename("adjusted"),
        harmonising.held_out(fit, design, data, columns, np.random.default_rng(seed)),
    )
