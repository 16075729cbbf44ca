"""Run every analysis under one set of efficiencies, and compare conclusions over many sets."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import false_discovery_control

from biascal.plate.impact import measures
from biascal.plate.impact.measures import Finding
from biascal.simplex import Array, closure

GLOBAL_MEASURES = ("shannon", "simpson", "bray-curtis", "aitchison")
MOST_IN_DISTANCES = 60  # samples of a group; the cost is quadratic


class Groups(NamedTuple):
    """Reads, what to add to them before logs, each sample's group 0, 1, ..., and a reference."""

    reads: Array
    pseudocount: Array
    group: Array
    reference: int | None


class Analysis(NamedTuple):
    """`findings` has an entry for each group but the first.

    A finding holds the `GLOBAL_MEASURES`, each taxon's share, then each taxon's ratio.
    `per_sample` has rows for Shannon, Simpson and the dominant taxon.
    """

    findings: list[Finding]
    dominant: Array
    per_sample: Array


def analyse(groups: Groups, log_efficiency: Array, seed: int) -> Analysis:
    """The same `seed` gives the same permutations, so that draws differ by efficiencies alone."""
    shares = closure(groups.reads / np.exp(log_efficiency))
    logs = np.log(groups.reads + groups.pseudocount) - log_efficiency
    per_sample = np.array(
        [measures.shannon(shares), measures.simpson(shares), shares.argmax(axis=1)]
    )
    members = [np.flatnonzero(groups.group == number) for number in range(groups.group.max() + 1)]
    findings, rng = [], np.random.default_rng(seed)
    for other in members[1:]:
        rows = np.r_[members[0], other]
        second = groups.group[rows] > 0
        few = np.concatenate(
            [rng.permutation(each)[:MOST_IN_DISTANCES] for each in (members[0], other)]
        )
        labels = measures.shuffled_groups(groups.group[few] > 0, rng)
        parts = [
            measures.mean_difference(per_sample[:2, rows].T, second),
            measures.separation(measures.bray_curtis(shares[few]), labels),
            measures.separation(measures.aitchison(logs[few]), labels),
            _adjusted(measures.share_changes(logs[rows], second)),
            _adjusted(measures.ratio_changes(logs[rows], second, groups.reference)),
        ]
        findings.append(Finding(*(np.hstack(part) for part in zip(*parts, strict=True))))
    dominant = np.array([shares[each].mean(axis=0).argmax() for each in members])
    return Analysis(findings, dominant, per_sample)


def flipping_biases(groups: Groups, other: int) -> Array:
    """Of each share's change between the centres of the first group and an `other`."""
    logs = np.log(groups.reads + groups.pseudocount)
    centres = (softmax(logs[groups.group == number].mean(axis=0)) for number in (0, other))
    return measures.flipping_bias(*centres)


def judge_conclusions(raw: Finding, calibrated: list[Finding], level: float) -> pd.DataFrame:
    """`calibrated` holds the estimate, then the draws; it is empty without controls.

    A conclusion is a significant sign, or none. It survives if at least `level` of the draws
    reach it too, and is reversed, or falls, if as many reach the opposite or another one.
    """
    said = _conclusion(*raw, level)
    table = pd.DataFrame({"raw": raw.effect, "raw_p": raw.p_value})
    table["raw_conclusion"] = np.array(["no difference", "higher", "lower"])[said]
    table.loc[2:3, "raw_conclusion"] = np.where(said[2:4], "differ", "no difference")
    if not calibrated:
        return table
    effects, p_values = np.array(calibrated).swapaxes(0, 1)
    reached = _conclusion(effects[1:], p_values[1:], level)
    holds, opposite = (reached == said).mean(axis=0), (reached * said < 0).mean(axis=0)
    lower, upper = np.quantile(effects[1:], [(1 - level) / 2, (1 + level) / 2], axis=0)
    tests = [holds >= level, opposite >= level, holds <= 1 - level]
    verdict = np.select(tests, ["survives", "reversed", "falls"], "uncertain")
    ends = {"calibrated": effects[0], "lower": lower, "upper": upper, "calibrated_p": p_values[0]}
    return table.assign(**ends, holds=holds, verdict=verdict)


def _conclusion(effect: Array, p_value: Array, level: float) -> Array:
    return np.sign(effect.round(12)).astype(int) * ~(p_value > 1 - level + 1e-12)


def _adjusted(finding: Finding) -> Finding:
    if np.isnan(finding.p_value).any():
        return finding
    return finding._replace(p_value=false_discovery_control(finding.p_value))
