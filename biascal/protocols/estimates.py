"""A fit's coefficients, with their intervals, as a long table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from biascal.protocols.reading import Prepared
from biascal.regression.cells import Contrasts, Estimands, summing
from biascal.regression.intervals import Errors, bootstrap_errors, posterior_errors
from biascal.regression.reasons import explain
from biascal.regression.solution import Solution


@dataclass(frozen=True)
class Estimates:
    """Fits, each with the way in which its intervals are made. The first is the one reported.

    An estimator that leaves out one kind of noise is followed by the count model that has both,
    and its intervals are stretched to take in that model's.
    """

    prepared: Prepared
    fits: Sequence[tuple[Solution, str]]
    level: float
    draws: int
    seed: int

    def table(
        self, names: Sequence[str], contrasts: Contrasts, absent: bool = True
    ) -> pd.DataFrame:
        """A row for each contrast and taxon; `absent` includes a specimen's absent taxa."""
        (solution, scheme), *others = self.fits
        cells, place = solution.cells, self.prepared.taxon_order
        whole = np.flatnonzero(absent | (np.diff(contrasts.specimen.indptr) == 0))
        own = abs(contrasts.specimen) @ summing(cells.pair_specimen, cells.layout.n_specimens)
        row, pair = own.nonzero()
        every = (whole[:, None] * cells.n_taxa + np.arange(cells.n_taxa)).ravel()
        keys = np.union1d(every, row.astype(int) * cells.n_taxa + place[cells.pair_taxon[pair]])
        contrast, column = np.divmod(keys, cells.n_taxa)
        asked = Estimands(cells, contrasts, contrast, np.argsort(place)[column])

        estimate = solution.estimate(asked)
        known, values = ~np.isnan(estimate), np.full((3, len(keys)), np.nan)
        errors = self._errors(solution, scheme, found := asked[known])
        margin = errors.margin(self.level)
        lower, upper = estimate[known] - margin, estimate[known] + margin
        for other, scheme in others:
            found = Estimands(other.cells, contrasts, found.contrast, found.taxon)
            centre = found.centre(found.of(other.parameters))
            margin = self._errors(other, scheme, found).margin(self.level)
            lower, upper = np.minimum(lower, centre - margin), np.maximum(upper, centre + margin)
        values[:, known] = lower, upper, errors.standard_error
        return pd.DataFrame(
            {
                "term": pd.Index(names)[contrast],
                "taxon": self.prepared.experiment.taxa[column],
                "estimate": estimate,
                **dict(zip(("lower", "upper", "standard_error"), values, strict=True)),
                "reason": explain(solution, asked, known, ~np.isnan(values[0])),
            }
        )

    def _errors(self, solution: Solution, scheme: str, known: Estimands) -> Errors:
        if scheme == "posterior":
            return posterior_errors(solution, known)
        rng = np.random.default_rng(self.seed)
        return bootstrap_errors(solution, known, self.prepared.units, scheme, self.draws, rng)
