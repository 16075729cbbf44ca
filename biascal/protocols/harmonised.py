"""`compare --harmonise`: every sample on one scale, checked on specimens that were held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from biascal.errors import listing
from biascal.io.counts_out import FeatureCounts, feature_counts
from biascal.io.lineage import parse
from biascal.io.ranks import RANKS
from biascal.parallel import run_tasks
from biascal.protocols.reading import Prepared, Table
from biascal.regression.bridging import LogRatios
from biascal.regression.estimators import FOLDS
from biascal.regression.harmonise import Route, covered_shares, fit_bridges, harmonise, log_ratios
from biascal.regression.solution import closed
from biascal.simplex import Array, l1_distance

RELATIVES = "genus", "family", "phylum"
_HELD_OUT = ["specimen", "level", "versus", "l1_before", "l1_after", "log_before", "log_after"]
_HELD_OUT += ["contained", "width"]
_WELL_COVERED = 0.5


@dataclass(frozen=True, repr=False, eq=False)
class Harmonised:
    """Every sample on the reference's scale.

    Attributes
    ----------
    scale
        The reference, in words.
    shares
        Samples by taxa, sparse; `table` is the same as a frame, and `lineages` are its columns'.
    counts
        Whole counts by the input's own features; None for a table of shares.
    intervals
        `sample, taxon, estimate, lower, upper` for each taxon with reads, at `level`.
    coverage
        By sample: its share in taxa that references hold (`adjusted`), and in those of which they
        hold only relatives (`by_relatives`).
    references, unlinked
        How many specimens bridge the levels, and the samples that none links to the reference.
    held_out, verdicts
        Distances within specimens that took no part in the fit, before and after; and their means
        for each pair of levels, with whether the two came closer.
    """

    scale: str
    shares: Table
    lineages: list[str]
    counts: FeatureCounts | None
    intervals: pd.DataFrame
    level: float
    coverage: pd.DataFrame
    references: int
    unlinked: pd.Index
    held_out: pd.DataFrame
    verdicts: pd.DataFrame

    @cached_property
    def table(self) -> pd.DataFrame:
        """Samples by taxa, as proportions."""
        return self.shares.frame()

    @property
    def adjusted(self) -> pd.Series:
        """The share of each sample that the references cover."""
        return self.coverage["adjusted"]

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    def summary(self) -> list[str]:
        """What harmonising achieved, a sentence for each pair of levels, and its limits."""
        plural = "s" * (self.references != 1)
        lines = [f"Harmonised to {self.scale}, by {self.references:,} reference specimen{plural}."]
        if self.held_out.empty:
            lines.append("Unchecked: that needs two specimens that were measured at two levels.")
        lines += [
            f"{row.level} against {row.versus}: {row.verdict} on held-out specimens, L1 "
            f"{row.l1_before:.3f} to {row.l1_after:.3f} (better in {row.improved} of "
            f"{row.specimens})."
            for row in self.verdicts.head(12).itertuples()
        ]
        if (self.verdicts["verdict"] == "not closer").any():
            lines.append(
                "Where levels come no closer, keep the table as measured: the references show no "
                "bias that carries over from one specimen to another."
            )
        if len(tested := self.held_out.dropna(subset="contained")):
            lines.append(
                f"The model-based {100 * self.level:g}% intervals contained "
                f"{tested['contained'].mean():.0%} of held-out shares (at worst "
                f"{tested['contained'].min():.0%} of a specimen's), with a mean width of "
                f"{tested['width'].mean():.2g} over the taxa with reads."
            )
        if len(self.unlinked):
            lines.append(
                f"No specimen links {listing(self.unlinked)} to that scale: left as measured."
            )
        weak = self.adjusted.index[self.adjusted < _WELL_COVERED]
        return [
            *lines,
            f"The references cover {self.adjusted.median():.0%} of the median sample"
            + (f", and under half of {listing(weak, 4)}" if len(weak) else "")
            + ". Other taxa have unknown bias, and follow their relatives or stay as they are.",
            f"Agreement is not truth: the table now has the bias of {self.scale}.",
        ]


def bridge(
    prepared: Prepared, route: Route, columns: Sequence[str], level: float, seed: int
) -> Harmonised:
    """Fit the bridges of `route`, apply them to every sample, and check them."""
    design, experiment = route.design, prepared.experiment
    ratios = [log_ratios(design, prepared.data, weights) for weights in route.weights]
    clades = clade_codes([experiment.lineages[at] for at in prepared.taxon_order])
    bridges = fit_bridges(ratios, clades)
    shares, lower, upper = map(
        prepared.table, harmonise(prepared.reads, route.needs, bridges, level)
    )
    cells = shares.cells.tocoo()
    intervals = {"sample": shares.ids[cells.row], "taxon": shares.taxa[cells.col]}
    intervals |= {"estimate": cells.data, "lower": lower.cells.data, "upper": upper.cells.data}
    coverage = covered_shares(prepared.reads, route, bridges)

    references = np.unique(np.concatenate([[], *(own.reference for own in ratios)]))
    rng, rows = np.random.default_rng(seed), []
    if len(references) > 1:
        folds = np.array_split(rng.permutation(references), min(FOLDS, len(references)))
        work = partial(_held_out, prepared.reads, route, ratios, clades, columns, level)
        rows = [row for fold in run_tasks(work, folds, rng, "Held-out specimens") for row in fold]
    held_out = pd.DataFrame(rows, columns=_HELD_OUT).sort_values(_HELD_OUT[:2], ignore_index=True)

    fixed = {column for term in design.formula.bias for column in term}
    scale = [
        f"{column} {design.sheet[column].cat.categories[0]}"
        if column in fixed and not design.is_slope(column)
        else f"the average {column}"
        for column in columns
    ]
    whole = experiment.kind == "counts"
    return Harmonised(
        " and ".join(scale),
        shares,
        experiment.lineages,
        feature_counts(experiment, shares.ids, shares.cells) if whole else None,
        pd.DataFrame(intervals),
        level,
        pd.DataFrame(coverage, design.sheet.index, ["adjusted", "by_relatives"]).loc[shares.ids],
        len(references),
        design.sheet.index[~route.linked],
        held_out,
        _verdicts(held_out),
    )


def clade_codes(lineages: Sequence[str]) -> Array:
    """Ranks by taxa: a code for each taxon, then for its clade at each rank in `RELATIVES`.

    A taxon with no name at a rank is alone there.

    >>> clade_codes(["Blautia obeum", "Dorea longicatena", "Blautia_wexlerae", "ASV7"])[1]
    array([0, 1, 0, 2])
    """
    parsed = [parse(lineage).ranks for lineage in lineages]
    names = [[own[RANKS.index(rank)] or at for at, own in enumerate(parsed)] for rank in RELATIVES]
    codes = [pd.factorize(np.array(row, dtype=object))[0] for row in names]
    return np.array([np.arange(len(parsed)), *codes])


def _held_out(
    reads: Any,
    route: Route,
    ratios: list[LogRatios],
    clades: Array,
    columns: Sequence[str],
    level: float,
    specimens: Array,
    _: np.random.Generator,
) -> list[list[Any]]:
    """Set each level's mean composition against that of the specimen's first level.

    The distances are L1, and the standard deviation of the log ratios of the taxa that both saw.
    """
    design = route.design
    bridges = fit_bridges([own[~np.isin(own.reference, specimens)] for own in ratios], clades)
    usable = route.linked & ~route.needs[:, [bridge is None for bridge in bridges]].any(axis=1)
    rows = np.flatnonzero(usable & np.isin(design.layout.specimen, specimens))
    tables = closed(reads[rows]), *harmonise(reads[rows], route.needs[rows], bridges, level)
    labelled = [c for c in columns if not design.is_slope(c)] or columns
    levels, specimen = design.groups(labelled)[rows], design.layout.specimen[rows]
    level_name, specimen_name = (
        [":".join(row) for row in design.sheet[[c for c in of if c]].to_numpy(str)[rows]]
        for of in (labelled, design.formula.specimen)
    )
    found = []
    for one in np.unique(specimen):
        own = np.flatnonzero(specimen == one)
        taxa = np.unique(tables[0][own].indices)
        before, after, lower, upper = (table[own][:, taxa].toarray() for table in tables)
        first, *others = (levels[own] == code for code in np.unique(levels[own]))
        for other in others:
            pairs = [(x[other].mean(axis=0), x[first].mean(axis=0)) for x in (before, after)]
            both = (pairs[0][0] > 0) & (pairs[0][1] > 0)
            spreads = [np.log(a[both] / b[both]).std() if both.any() else np.nan for a, b in pairs]
            scores, seen, target = [np.nan] * 2, before[other] > 0, before[first][0]
            if not route.needs[rows[own[first][0]]].any():  # a library on the reference's scale
                inside = (lower[other] <= target) & (target <= upper[other])
                scores = [inside[seen].mean(), (upper - lower)[other][seen].mean()]
            at, versus = own[other][0], own[first][0]
            names = specimen_name[at], level_name[at], level_name[versus]
            found.append([*names, *(float(l1_distance(*p)) for p in pairs), *spreads, *scores])
    return found


def _verdicts(held_out: pd.DataFrame) -> pd.DataFrame:
    rows = held_out.assign(improved=held_out["l1_after"] < held_out["l1_before"])
    groups = rows.drop(columns="specimen").groupby(["level", "versus"])
    table = groups.mean().assign(specimens=groups.size(), improved=groups["improved"].sum())
    closer = np.where(table["l1_after"] < table["l1_before"], "closer", "not closer")
    return table.assign(verdict=closer).reset_index()
