"""Run the analyses raw and under draws of the efficiencies, and compare their conclusions."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from biascal.errors import InputError, listing
from biascal.parallel import run_tasks
from biascal.plate.impact import measures
from biascal.plate.impact.analysis import (
    BY_TAXON,
    OVERALL,
    Findings,
    Pair,
    Study,
    Tests,
    priorities,
)
from biascal.plate.impact.contrast import FEWEST_UNITS
from biascal.plate.impact.depth import Rarefied, rarefy
from biascal.plate.impact.design import Design, plan_pairs
from biascal.simplex import Array

FOUND = ("higher", "lower", "differ")
_DRAWS = 40, 200  # of the efficiencies: fewer once the draws' stored cells would pass _WORK
_WORK = 6e6
_DISTANCE_DRAWS = 20, 100  # of those, for distances
_DISTANCE_WORK = 5e8  # stored cells times samples, summed over the draws
_TASK = 21  # draws


class Correction(NamedTuple):
    """What the controls say.

    Attributes
    ----------
    own_part, factor
        By stored cell: the part of its reads that is the sample's own, and what `calibrate`
        multiplies those by for its estimates.
    log_efficiency, batch
        The estimate and then its draws, by batches by taxa; and each sample's place among those.
    """

    own_part: Array
    factor: Array
    log_efficiency: Array
    batch: Array


class _Draw(NamedTuple):
    log_efficiency: Array
    factor: Array | None = None
    distances: bool = True


class Outcome(NamedTuple):
    """Under one set of efficiencies. `per_sample` has Shannon, Simpson and the dominant taxon."""

    findings: list[Findings]
    dominant: Array
    per_sample: Array


class Tables(NamedTuple):
    """As in `Impact`."""

    conclusions: pd.DataFrame
    fold_changes: pd.DataFrame
    diversity: pd.DataFrame
    depth: float
    methods: tuple[str, ...]
    notices: tuple[str, ...]


def draws_for(reads: csr_array) -> int:
    """How many draws of the efficiencies a table is analysed under."""
    return int(np.clip(_WORK // reads.nnz, *_DRAWS))


def compare_groups(
    reads: csr_array,
    taxa: pd.Index,
    design: Design,
    level: float,
    rng: np.random.Generator,
    relative: bool = False,
    reference: int | None = None,
    correction: Correction | None = None,
) -> Tables:
    """Test the groups of `design` on `reads` (its samples by `taxa`; shares if `relative`).

    Ratios are to the column `reference`, or to the typical taxon.
    """
    large = np.bincount(design.group)[design.group] >= FEWEST_UNITS
    rarefied = rarefy(reads, relative, np.where(large, design.group, -1), rng)
    first, pairs, notices = plan_pairs(design, rarefied.used, level, rng)
    notices += _depth_notices(design, rarefied, reference)
    study = Study.of(reads, rarefied.reads, reference, rng)
    unbiased = np.zeros((1, len(taxa)))
    values, shares = study.measure(unbiased)
    priority, plans = priorities(values), list(pairs.values())
    tests = [Tests(pair, values, priority, True) for pair in plans]
    raw, after = _analyse(study, tests, design.group, [_Draw(unbiased)])[0], []
    if correction:
        own = study.corrected(correction.own_part, correction.batch)
        estimate, *logs = correction.log_efficiency
        values = own.measure(estimate, correction.factor)[0]
        tests = [Tests(pair, values, priority, len(estimate) == 1) for pair in plans]
        work = sum(reads[pair.near].nnz * len(pair.near) for pair in plans)
        few = np.clip(_DISTANCE_WORK / max(work, 1), *_DISTANCE_DRAWS)
        draws = [_Draw(estimate, correction.factor)]
        draws += [_Draw(each, None, number < few) for number, each in enumerate(logs)]
        tasks = [draws[start : start + _TASK] for start in range(0, len(draws), _TASK)]
        parts = run_tasks(partial(_analyse, own, tests, design.group), tasks, rng, "draws")
        after = [outcome for part in parts for outcome in part]

    tested = [pair.contrasts[0] for pair in plans if pair.contrasts[0]]
    labels = pd.DataFrame(
        {
            "measure": np.repeat([*OVERALL, *BY_TAXON], [1] * len(OVERALL) + [len(taxa)] * 2),
            "taxon": [*[""] * len(OVERALL), *taxa, *taxa],
        }
    )
    tables = []
    for number, (other, pair) in enumerate(pairs.items()):
        calibrated = [outcome.findings[number] for outcome in after]
        judged = judge(raw.findings[number], calibrated, level, max(len(tested), 1))
        names = pd.DataFrame(
            {"first": design.names[first], "second": design.names[other]}, labels.index
        )
        tables.append(pd.concat([names, labels, judged, _described(shares, pair)], axis=1))
    table = pd.concat(tables, ignore_index=True)
    if not after:
        invariant = table["measure"].isin(["aitchison", "ratio"]) | np.isinf(table["flipping_bias"])
        table["verdict"] = np.where(invariant, "invariant", "unchecked")
    table.loc[table["raw_conclusion"] == "untested", "verdict"] = "untested"
    by_taxon = table["measure"].isin(BY_TAXON)
    overall = table[~by_taxon].drop(columns=["flipping_bias", "first_share", "second_share"])
    dominant = _dominant(design.names, taxa, raw.dominant, [a.dominant for a in after], level)
    return Tables(
        pd.concat([overall, dominant], ignore_index=True),
        table[by_taxon].reset_index(drop=True),
        _diversity(design, taxa, rarefied.used, [each.per_sample for each in (raw, *after)], level),
        rarefied.depth,
        tuple(dict.fromkeys(contrast.method for contrast in tested)),
        (*design.notices, *notices),
    )


def judge(raw: Findings, calibrated: list[Findings], level: float, pairs: int) -> pd.DataFrame:
    """`calibrated` holds the estimate, then the draws; it is empty without controls.

    A conclusion is a significant sign, or none, with p-values multiplied by the number of `pairs`.
    It survives if at least `level` of the draws reach it too, and is reversed, or falls, if as
    many reach the opposite or another one.
    """

    def sign(effect: Array, p_value: Array) -> Array:
        significant = pairs * p_value <= 1 - level + 1e-12  # never so for NaN
        return significant * ((effect > 1e-12).astype(np.int8) - (effect < -1e-12))

    said = sign(raw.effect, raw.strict_p)
    untested = np.isnan(raw.p_value) | (said != sign(raw.effect, raw.p_value))
    words = np.array(["no difference", "higher", "lower"], object)[said]
    words[2:4][said[2:4] != 0] = "differ"
    words[untested] = "untested"

    def shown(found: Findings) -> Array:
        return np.where(
            untested, np.nan, np.minimum(pairs * np.fmax(found.p_value, found.strict_p), 1)
        )

    table = pd.DataFrame({"raw": raw.effect, "raw_p": shown(raw), "raw_conclusion": words})
    if not calibrated:
        return table
    estimate, *draws = calibrated
    effects = np.sort([draw.effect for draw in draws], axis=0)  # NaN, for no value, comes last
    reached = np.array([sign(draw.effect, draw.strict_p) for draw in draws])
    made = np.ones(reached.shape, bool)
    made[:, 2:4] = ~np.isnan([draw.effect[2:4] for draw in draws])
    holds, opposite = (
        (hit & made).sum(axis=0) / np.maximum(made.sum(axis=0), 1)
        for hit in (reached == said, reached * said < 0)
    )
    last = np.maximum((~np.isnan(effects)).sum(axis=0) - 1, 0)
    outside = np.floor(last * (1 - level) / 2).astype(int)
    lower, upper = np.take_along_axis(effects, np.array([outside, last - outside]), axis=0)
    tests = [holds >= level, opposite >= level, holds <= 1 - level]
    lower, upper = np.minimum(lower, estimate.effect), np.maximum(upper, estimate.effect)
    ends = {"calibrated": estimate.effect, "lower": lower, "upper": upper}
    return table.assign(
        **ends,
        calibrated_p=shown(estimate),
        holds=np.where(untested, np.nan, holds),
        verdict=np.select(tests, ["survives", "reversed", "falls"], "uncertain"),
    )


def _analyse(
    study: Study, tests: list[Tests], group: Array, draws: Sequence[_Draw], _: object = None
) -> list[Outcome]:
    outcomes, members = [], (np.arange(group.max() + 1)[:, None] == group).astype(float)
    for log_efficiency, factor, distances in draws:
        values, shares = study.measure(log_efficiency, factor)
        per_sample = np.vstack([values.diversity.T, measures.dominant(shares)])
        findings = [each(values, distances) for each in tests]
        outcomes.append(Outcome(findings, (members @ shares).argmax(axis=1), per_sample))
    return outcomes


def _described(shares: csr_array, pair: Pair) -> pd.DataFrame:
    """The groups' mean shares as sequenced, in the rows of the taxa's findings."""
    first, second = (shares[rows].sum(axis=0) / max(len(rows), 1) for rows in pair.members)
    columns = {"flipping_bias": np.r_[measures.flipping_bias(first, second), np.nan * first]}
    columns |= {"first_share": np.tile(first, 2), "second_share": np.tile(second, 2)}
    return pd.DataFrame(columns, len(OVERALL) + np.arange(2 * len(first)))


def _depth_notices(design: Design, rarefied: Rarefied, reference: int | None) -> list[str]:
    notices = []
    if len(shallow := design.samples[~rarefied.used]):
        notices.append(
            "These samples have under a tenth of the usual reads, and were left out of the tests: "
            f"{listing(shallow)}."
        )
    if reference is not None:
        absent = rarefied.used & (rarefied.reads[:, [reference]].toarray()[:, 0] == 0)
        if absent.sum() > rarefied.used.sum() / 2:
            raise InputError("--ratio-to: most samples lack that taxon. Choose a common one.")
        if absent.any():
            notices.append(
                f"At the common depth, the taxon of --ratio-to has no reads in "
                f"{listing(design.samples[absent])}; it was given half a read there."
            )
    return notices


def _dominant(
    names: list[str], taxa: pd.Index, raw: Array, draws: list[Array], level: float
) -> pd.DataFrame:
    """The taxon with the largest mean share in each group."""
    table = pd.DataFrame({"first": names, "second": "", "measure": "dominant", "taxon": taxa[raw]})
    if not draws:
        return table.assign(verdict="unchecked")
    holds = np.mean(np.array(draws[1:]) == raw, axis=0)
    verdict = np.select([holds >= level, holds <= 1 - level], ["survives", "falls"], "uncertain")
    return table.assign(holds=holds, verdict=verdict, calibrated_taxon=taxa[draws[0]])


def _diversity(
    design: Design, taxa: pd.Index, used: Array, outcomes: list[Array], level: float
) -> pd.DataFrame:
    """`outcomes` holds the raw values, then any estimate and its draws."""
    table = pd.DataFrame({"sample": design.samples, "group": np.array(design.names)[design.group]})
    stack, calibrated = np.array(outcomes), len(outcomes) > 1
    for row, name in enumerate(OVERALL[:2]):
        values = np.where(used, stack[:, row], np.nan)
        table[f"{name}_raw"] = values[0]
        if calibrated:
            ends = np.quantile(values[2:], [(1 - level) / 2, (1 + level) / 2], axis=0)
            ends = np.array([np.minimum(ends[0], values[1]), np.maximum(ends[1], values[1])])
            table[[name, f"{name}_lower", f"{name}_upper"]] = np.c_[values[1], ends.T]
    table["dominant_raw"] = taxa[stack[0, 2].astype(int)]
    if calibrated:
        table["dominant"] = taxa[stack[1, 2].astype(int)]
        table["dominant_chance"] = np.mean(stack[2:, 2] == stack[1, 2], axis=0)
    return table
