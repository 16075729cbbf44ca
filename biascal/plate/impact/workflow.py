"""Which conclusions about groups of samples survive the bias."""

from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd

from biascal.errors import InputError, listing
from biascal.io.load import Source, sheet_column
from biascal.io.sheet import check_levels
from biascal.models.lognormal.draws import efficiency_draws
from biascal.options import resolve
from biascal.parallel import run_tasks, workers
from biascal.plate.contrasts import default_model
from biascal.plate.fitting import check_transfer, fit_plate
from biascal.plate.impact import measures
from biascal.plate.impact.conclusions import (
    GLOBAL_MEASURES,
    Groups,
    analyse,
    flipping_biases,
    judge_conclusions,
)
from biascal.plate.options import PlateOptions
from biascal.plate.reading import Plate, read_plate
from biascal.simplex import Array

DRAWS = 200
MOST_GROUPS = 12


@dataclass(frozen=True)
class Impact:
    """Raw and calibrated analyses. Bounds are model-based, over the efficiencies' uncertainty.

    Attributes
    ----------
    conclusions
        For each group against the first: diversity, distances and the dominant taxon.
    fold_changes
        The same for each taxon's share and ratio, with the bias that would flip the former.
    diversity
        Each sample's diversity and dominant taxon.
    """

    conclusions: pd.DataFrame
    fold_changes: pd.DataFrame
    diversity: pd.DataFrame
    calibrated: bool
    level: float
    notices: tuple[str, ...]

    def summary(self) -> list[str]:
        """The verdicts, in a few lines."""
        lines = []
        for row in self.conclusions.itertuples():
            if row.measure == "dominant":
                lines.append(f"{row.taxon} dominates {row.first}: {row.verdict}.")
            else:
                claim = f"{row.second} against {row.first}, {row.measure}: {row.raw_conclusion}"
                lines.append(f"{claim}; {row.verdict}.")
        found = self.fold_changes[self.fold_changes["raw_conclusion"] != "no difference"]
        for measure, verdicts in found.groupby("measure", sort=False)["verdict"]:
            counts = ", ".join(f"{name}: {n}" for name, n in verdicts.value_counts().items())
            lines.append(f"The raw data show {len(verdicts)} changed {measure}s ({counts}).")
        return lines


def impact(
    counts: Source, group: str, ratio_to: str | None = None, **options: Unpack[PlateOptions]
) -> Impact:
    """Compare the groups in the sheet's column `group`, raw and calibrated.

    Takes the options of `calibrate`; controls are optional. Ratios are to the taxon `ratio_to`,
    or else to the geometric mean of all taxa.
    """
    options = resolve(PlateOptions, options)
    given = read_plate(counts, options)
    labels, names, notices = _groups(given, group)
    samples = given.controls.samples[given.sample_ids.get_indexer(labels.index)]
    seen = samples.reads.sum(axis=0) > 0
    reference = None if ratio_to is None else given.taxon(ratio_to, "--ratio-to")
    if reference is not None and not seen[reference]:
        raise InputError(f"--ratio-to: {ratio_to!r} has no reads in these samples. Choose another.")
    reference = None if reference is None else int(seen[:reference].sum())
    # Shares have no reads to add half of, so a zero gets half of the smallest share seen.
    pseudocount = measures.PSEUDOCOUNT * np.maximum(samples.undetected[:, None] / 3, 1)
    raw = Groups(
        samples.reads[:, seen].toarray(), pseudocount, labels.map(names.index).to_numpy(), reference
    )

    batches, place = np.unique(samples.batch, return_inverse=True)
    own, logs = raw, np.zeros((0, len(batches), seen.sum()))
    if given.saved or len(given.experiment.nominal):
        check_transfer(given, result := fit_plate(given))
        fit, notices = default_model(given, result.fit, "impact"), (*notices, *result.notices)
        draws = efficiency_draws(fit, batches, DRAWS, given.rng())
        logs = np.concatenate([np.log(fit.efficiency(batches))[None], draws])[..., seen]
        own = raw._replace(reads=samples.table(fit.own_reads(samples))[:, seen].toarray())
    else:
        notices += given.notices
    level, seed = given.settings.level, int(given.rng().integers(2**32))
    with workers(options.get("jobs", 1), options.get("scheduler")):
        work = partial(_analyse_draws, own, place, seed)
        parts = run_tasks(work, np.array_split(logs, 10), given.rng(), "draws")
    before, after = analyse(raw, np.zeros(1), seed), [each for part in parts for each in part]

    taxa, tables = given.taxa[seen], []
    for number, name in enumerate(names[1:]):
        table = judge_conclusions(
            before.findings[number], [a.findings[number] for a in after], level
        )
        rows = [(measure, "") for measure in GLOBAL_MEASURES]
        rows += [(measure, taxon) for measure in ("share", "ratio") for taxon in taxa]
        table = pd.concat([pd.DataFrame(rows, columns=["measure", "taxon"]), table], axis=1)
        table.loc[table["measure"] == "share", "flipping_bias"] = flipping_biases(raw, number + 1)
        tables.append(table.assign(first=names[0], second=name))
    table = pd.concat(tables, ignore_index=True)
    table = table[["first", "second", *table.columns[:-2]]]
    if not after:
        invariant = table["measure"].isin(["aitchison", "ratio"]) | np.isinf(table["flipping_bias"])
        table["verdict"] = np.where(invariant, "invariant", "unchecked")
    per_taxon = table["taxon"] != ""
    dominant = _dominant(names, taxa, before.dominant, [a.dominant for a in after], level)
    conclusions = pd.concat([table[~per_taxon].drop(columns="flipping_bias"), dominant])
    diversity = _diversity(labels, taxa, before.per_sample, [a.per_sample for a in after], level)
    return Impact(
        conclusions.reset_index(drop=True),
        table[per_taxon].reset_index(drop=True),
        diversity,
        bool(after),
        level,
        notices,
    )


def _groups(given: Plate, column: str) -> tuple[pd.Series, list[str], tuple[str, ...]]:
    labels = sheet_column(given.experiment.sheet, column, "--group")[given.sample_ids]
    blank = labels.str.fullmatch(r"|NA|N/A|#N/A|NaN|nan")
    lacking, labels = labels.index[blank], labels[~blank]
    check_levels(labels, f"--group: column {column!r}")
    names = sorted(set(labels))
    if not 2 <= len(names) <= MOST_GROUPS or 2 < len(names) == len(labels):
        raise InputError(
            f"--group: column {column!r} must split the samples into 2 to {MOST_GROUPS} groups, "
            f"and gives {len(names)} for {len(labels)} samples: "
            f"{listing(names)}. Choose another column."
        )
    notice = f"These samples have no group and were left out: {listing(lacking)}."
    return labels, names, (notice,) if len(lacking) else ()


def _analyse_draws(groups: Groups, place: Array, seed: int, logs: Array, _: object) -> list:
    return [analyse(groups, draw[place], seed) for draw in logs]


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
    labels: pd.Series, taxa: pd.Index, raw: Array, draws: list[Array], level: float
) -> pd.DataFrame:
    table = pd.DataFrame({"sample": labels.index, "group": labels.to_numpy()})
    stack = np.array(draws)
    for row, name in enumerate(("shannon", "simpson")):
        table[f"{name}_raw"] = raw[row]
        if draws:
            ends = np.quantile(stack[1:, row], [(1 - level) / 2, (1 + level) / 2], axis=0)
            table[[name, f"{name}_lower", f"{name}_upper"]] = np.c_[stack[0, row], ends.T]
    table["dominant_raw"] = taxa[raw[2].astype(int)]
    if draws:
        table["dominant"] = taxa[stack[0, 2].astype(int)]
        table["dominant_chance"] = np.mean(stack[1:, 2] == stack[0, 2], axis=0)
    return table
