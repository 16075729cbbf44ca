"""The result of `compare`, whichever estimator made it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from biascal.errors import InputError, listing
from biascal.protocols.reading import Prepared
from biascal.regression.describe import ordination, variance_shares
from biascal.regression.formula import name
from biascal.regression.harmonise import harmonise, log_bias
from biascal.regression.intervals import bootstrap_errors, posterior_errors
from biascal.regression.reasons import explain
from biascal.regression.solution import Solution
from biascal.regression.weighted import Contrasts, reciprocal
from biascal.simplex import closure

INTERVALS = {
    "posterior": "model-based: an approximate posterior",
    "residual": "approximate: a residual bootstrap",
    "cluster": "approximate: a cluster bootstrap",
}


@dataclass(frozen=True)
class Estimates:
    """A fit, and the way in which its intervals are made."""

    prepared: Prepared
    solution: Solution
    intervals: str
    level: float
    draws: int
    seed: int

    def table(self, names: Sequence[str], contrasts: Contrasts) -> pd.DataFrame:
        """One row for each contrast and taxon."""
        prepared, solution = self.prepared, self.solution
        estimate = solution.estimate(contrasts)
        known = ~np.isnan(estimate)
        if self.intervals == "posterior":
            errors = posterior_errors(solution, contrasts, known)
        else:
            plan = prepared.units, self.intervals, self.draws, np.random.default_rng(self.seed)
            errors = bootstrap_errors(solution, contrasts, known, *plan)
        margin = errors.margin(self.level)
        columns = {
            "estimate": estimate,
            "lower": estimate - margin,
            "upper": estimate + margin,
            "standard_error": np.where(known, errors.standard_error, np.nan),
            "reason": explain(solution, contrasts, known, ~np.isnan(margin)),
        }
        taxa = prepared.user_order[1]
        order = prepared.taxa.get_indexer(taxa)
        table = pd.MultiIndex.from_product([names, taxa], names=["term", "taxon"]).to_frame(False)
        return table.assign(**{key: values[:, order].ravel() for key, values in columns.items()})


@dataclass(frozen=True)
class Harmonised:
    """Every sample on the reference's scale.

    Attributes
    ----------
    scale
        The reference, in words.
    table
        Samples by taxa, as proportions.
    adjusted
        The share of each sample that is in taxa whose bias could be estimated.
    held_out
        Distances within specimens that took no part in the fit, before and after.
    """

    scale: str
    table: pd.DataFrame
    adjusted: pd.Series
    held_out: pd.DataFrame

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Mean held-out distances for each pair of levels, and whether the two came closer."""
        rows = self.held_out.assign(improved=lambda t: t["l1_after"] < t["l1_before"])
        groups = rows.drop(columns="specimen").groupby(["level", "versus"])
        table = groups.mean().assign(specimens=groups.size(), improved=groups["improved"].sum())
        closer = np.where(table["l1_after"] < table["l1_before"], "closer", "not closer")
        return table.assign(verdict=closer).reset_index()

    def summary(self) -> list[str]:
        """What harmonising achieved, a sentence for each pair of levels."""
        lines = [f"Harmonised to {self.scale}."]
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
                "Where levels come no closer, keep the table as measured: they differ by more than "
                "a constant bias, as when one has contaminants of its own."
            )
        if len(weak := self.adjusted.index[self.adjusted < 0.9]):
            lines.append(f"Over a tenth of {listing(weak)} is in taxa of unknown bias, left as is.")
        return lines


@dataclass(frozen=True)
class Comparison:
    """Differential bias, estimated and tested. `biascal.plots.comparison` draws it.

    Attributes
    ----------
    coefficients
        `term, taxon, estimate, lower, upper, standard_error, reason`: natural logs, centred over
        the taxa that are estimable for the term.
    tests, taxon_tests
        One row for each tested term, and for each tested term and taxon.
    fit
        Sizes, convergence and the settings that were used.
    harmonised
        None unless it was asked for.
    """

    coefficients: pd.DataFrame = field(repr=False)
    tests: pd.DataFrame = field(repr=False)
    taxon_tests: pd.DataFrame = field(repr=False)
    fit: dict[str, Any]
    harmonised: Harmonised | None = field(repr=False)
    notices: tuple[str, ...]
    estimates: Estimates = field(repr=False)

    @property
    def sheet(self) -> pd.DataFrame:
        """The formula's columns, for the samples that were used."""
        return self.estimates.solution.design.sheet.loc[self.estimates.prepared.user_order[0]]

    @cached_property
    def fitted(self) -> pd.DataFrame:
        """Each sample's expected proportions."""
        return self.estimates.prepared.table(self.estimates.solution.fitted)

    @cached_property
    def residuals(self) -> pd.DataFrame:
        """Log ratios for least squares, else in model standard deviations; NaN where absent."""
        solution = self.estimates.solution
        scaled = solution.scores * np.sqrt(reciprocal(solution.weights))
        return self.estimates.prepared.table(np.where(solution.support.cells, scaled, np.nan))

    @cached_property
    def variance_shares(self) -> pd.DataFrame:
        """How much of the variation within specimens each term accounts for."""
        return variance_shares(self.estimates.solution.design, self.estimates.prepared.data)

    @cached_property
    def ordination(self) -> pd.DataFrame:
        """Samples about their specimens' means, before and after all fitted bias is removed."""
        prepared, solution = self.estimates.prepared, self.estimates.solution
        design, counts = solution.design, prepared.data.counts
        columns = [c for c in design.formula.columns if c not in design.formula.specimen]
        removed = harmonise(counts, log_bias(solution, columns))
        points = ordination(closure(counts), removed, design.layout.specimen)
        return points.set_axis(design.sheet.index).loc[prepared.user_order[0]]

    @property
    def bias_terms(self) -> list[str]:
        """The coefficients that describe bias: all but the specimens' own compositions."""
        solution = self.estimates.solution
        specimens = 0 if solution.data.offset is not None else solution.design.layout.n_specimens
        return solution.design.coefficients[0][specimens:]

    @cached_property
    def effects(self) -> pd.DataFrame:
        """For each bias term: its taxa, their typical fold bias, and those clear of none."""
        rows = self.coefficients[self.coefficients["term"].isin(self.bias_terms)]
        rows = rows.assign(clear=(rows["lower"] > 0) | (rows["upper"] < 0))
        groups = rows.groupby("term", sort=False)
        logs = groups["estimate"]
        columns = {
            "taxa": logs.count(),
            "typical_fold": np.exp(logs.std(ddof=0).clip(upper=700)),
            "largest_ratio": np.exp((logs.max() - logs.min()).clip(upper=700)),
            "interval_excludes_0": groups["clear"].sum(),
        }
        return pd.DataFrame(columns).reset_index()

    @cached_property
    def noise(self) -> pd.DataFrame:
        """Each taxon's log-scale standard deviation, for samples and for each random effect."""
        prepared, solution = self.estimates.prepared, self.estimates.solution
        names = ["sample", *map(name, solution.design.formula.random)]
        found = {key: np.sqrt(n.variance) for key, n in zip(names, solution.noise, strict=False)}
        table = pd.DataFrame(found, prepared.taxa)[solution.support.cells.any(axis=0)]
        return table.reindex(prepared.user_order[1]).rename_axis("taxon")

    def contrast(self, weights: Mapping[str, float], label: str = "contrast") -> pd.DataFrame:
        """A sum of coefficients with its interval: `{"ProtocolW": 1, "ProtocolQ": -1}`."""
        names, coding = self.estimates.solution.design.coefficients
        if unknown := [term for term in weights if term not in names]:
            raise InputError(f"No coefficient is called {listing(unknown)}: {listing(names, 20)}.")
        row = np.array([[weights.get(term, 0.0) for term in names]])
        combined = Contrasts(sparse.csr_array(row) @ coding.specimen, row @ coding.bias)
        return self.estimates.table([label], combined)

    def summary(self) -> str:
        """The fit in a few lines."""
        fit = self.fit
        lines = [
            f"{fit['model']} fit of {fit['formula']} to {fit['n_samples']:,} samples and "
            f"{fit['n_taxa']:,} taxa.",
            f"Independent unit: {fit['unit']} ({fit['n_units']:,}). "
            f"{100 * fit['level']:g}% intervals are {INTERVALS[fit['intervals']]}.",
        ]
        lines += [
            f"{row.term}: a typical taxon is {row.typical_fold:.2f}-fold off; "
            f"{row.interval_excludes_0} of {row.taxa} intervals exclude 0."
            if row.taxa
            else f"{row.term}: cannot be estimated."
            for row in self.effects.head(15).itertuples()
        ]
        lines += [
            f"Test of {row.term}: p = {row.p_value:.3g} by {row.method}; {row.taxa_found} taxa at "
            "a false discovery rate of 5%."
            for row in self.tests.itertuples()
        ]
        return "\n".join([*lines, *(self.harmonised.summary() if self.harmonised else ())])
