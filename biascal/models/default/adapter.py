"""The default method as a `Calibration`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from biascal.errors import InputError, listing
from biascal.models.base import Bands, Controls, Prediction, Settings
from biascal.models.default import contrasts, draws, drift, priors
from biascal.models.default import libraries as dense
from biascal.models.default.background import Evidence
from biascal.models.default.drift import Drift, Readings
from biascal.models.default.fit import DefaultFit, Plate, fit_default
from biascal.models.default.predict import predict
from biascal.models.default.screening import Screening, Verdict, screen_controls
from biascal.models.libraries import Libraries
from biascal.simplex import Array

__all__ = ["Drift", "Model", "Readings", "Screening", "Verdict", "fit_model", "fit_rows", "screen"]


@dataclass(frozen=True)
class Model:
    """The fitted default model. A saved one has no `evidence`."""

    fit: DefaultFit
    evidence: Evidence | None = None

    @property
    def model(self) -> Self:
        return self

    @property
    def panel(self) -> Array:
        return self.fit.panel

    def has_controls(self, batch: Array) -> Array:
        return self.fit.batch_row[batch] >= 0

    def efficiency(self, batch: Array | int) -> Array:
        return self.fit.efficiency(batch)

    def efficiency_bounds(self, batch: int, level: float) -> Prediction:
        bounds = self.fit.efficiency_interval(batch, level)
        return Prediction(self.efficiency(batch)[self.panel], *bounds)

    def efficiency_draws(self, batches: Array, n: int, rng: np.random.Generator) -> Array:
        """Log efficiencies: draws by the given distinct batches by taxa."""
        return draws.efficiency_draws(self.fit, batches, n, rng)

    def own_reads(self, samples: Libraries) -> Array:
        return self.fit.background.own_reads(_dense(samples))[samples.row, samples.column]

    def reagent_share(self, samples: Libraries) -> Array:
        return self.fit.background.reagent_share(_dense(samples))

    def predict(self, samples: Libraries, level: float) -> Bands:
        n, step = len(samples), max(100_000 // samples.n_taxa, 1)
        pieces = [_dense(samples[at : at + step]) for at in range(0, max(n, 1), step)]
        whole, taxon, panel = (
            np.concatenate([list(vars(part).values()) for part in parts], axis=1)
            for parts in zip(*(predict(self.fit, piece, level) for piece in pieces), strict=True)
        )
        row, column = np.divmod(np.arange(whole[0].size), samples.n_taxa)
        flat = [Prediction(*each.reshape(3, len(row))) for each in (whole, taxon)]
        return Bands(row, column, flat[0], flat[1], np.zeros(n), np.zeros(n), Prediction(*panel))

    def for_taxa(self, index: Array) -> Self:
        return replace(self, fit=self.fit.for_taxa(index))

    def linked(self, reference: int | None) -> Array:
        """Which taxa the controls connect to the `reference` or, with none, to the panel."""
        group = np.full(len(self.fit.missed), -1)
        group[self.fit.members] = self.fit.efficiencies.group
        return (group >= 0) & (group == group[self.panel[0] if reference is None else reference])

    def ratios(self, samples: Libraries, reference: int, level: float) -> Prediction:
        """Samples by taxa: each taxon over the `reference`."""
        return contrasts.ratios(self.fit, _dense(samples), reference, level)

    def fold_changes(
        self, pair: Libraries, reference: int | None, level: float, rng: np.random.Generator
    ) -> Prediction:
        """By taxon, the second sample over the first: of shares, or of ratios to `reference`."""
        return contrasts.fold_changes(self.fit, _dense(pair), reference, level, rng)

    def amounts(
        self, samples: Libraries, known: Array, spike: int | None, error: float, level: float
    ) -> Prediction:
        """Samples by taxa, from each sample's `known` amount of the `spike`, or else its load."""
        return contrasts.amounts_from(self.fit, _dense(samples), known, spike, error, level)

    def amount_changes(
        self,
        pair: Libraries,
        known: Array,
        spike: int | None,
        error: float,
        level: float,
        rng: np.random.Generator,
    ) -> Prediction:
        """By taxon, the second sample's `amounts` over the first's."""
        return contrasts.amount_changes(self.fit, _dense(pair), known, spike, error, level, rng)

    def readings(self, controls: Controls, used: Array) -> Readings:
        """What some mocks, old or new, say about the measured taxa."""
        return drift.readings(self.fit, _dense(controls.mocks), controls.nominal, used)

    def departures(self, readings: Readings) -> Array:
        """Mocks by measured taxa: log efficiencies less the common ones."""
        return readings.departures(self.fit.efficiencies.log_mean[-1][self.fit.in_panel])

    def drift(self, readings: Readings, rows: Array, batch: int | None, level: float) -> Drift:
        """The mocks in `rows` against this fit's `batch` or, with None, against the other mocks."""
        if batch is None:
            return drift.drift_from_others(self.fit, readings, rows, level)
        return drift.drift_from_fit(self.fit, readings, rows, batch, level)

    def notices(self, taxa: Sequence[str]) -> Iterator[str]:
        fit, names = self.fit, np.asarray(taxa)
        if fit.efficiencies.noise.replicate_df < priors.NOISE_DF:
            yield (
                "With no or few replicate controls in a batch the noise is assumed, not measured: "
                f"a log-scale s.d. of about {priors.NOISE}, with room for 0.3. Add replicates."
            )
        error = f"a log-scale error of {fit.nominal_error:g}, which replicates do not reduce"
        exact = "no error (--nominal-error 0); any error in them passes into every result"
        yield f"The nominal values are assumed to have {error if fit.nominal_error else exact}."
        if len(apart := fit.members[~fit.in_panel]):
            yield (
                f"No control connects {listing(names[apart])} to the other members, so ratios "
                "across the gap are not measured, and these taxa count as unmeasured."
            )
        unseen = fit.background.in_mocks & ~np.isin(np.arange(len(names)), fit.members)
        if unseen.any():
            yield f"The controls have too few reads of {listing(names[unseen])} to measure them."
        if not fit.background.strays.absent_cells:
            yield (
                "No control shows the rate of stray reads, so a generous one is assumed: up to "
                f"{priors.STRAY_CEILING:.0%} of a library in one taxon."
            )

    def description(self) -> Iterator[str]:
        fit = self.fit
        error = f"to have a log-scale error of {fit.nominal_error:g}"
        yield f"The nominal compositions were assumed {error if fit.nominal_error else 'exact'}."
        if fit.efficiencies.noise.replicate_df < 1:
            yield "Without replicate controls, the noise between samples was assumed."
        if len(fit.panel) < len(fit.missed):
            yield (
                "Taxa absent from the controls were given the mean efficiency, with an uncertainty "
                "from the spread among the measured taxa and in published mocks."
            )


def screen(controls: Controls, settings: Settings) -> Screening:
    """The verdict on each mock, and the cells that may be fitted."""
    mocks, samples = _dense(controls.mocks), _dense(controls.samples)
    return screen_controls(mocks, controls.nominal, samples, settings.spike_in, settings.dilute)


def fit_model(controls: Controls, settings: Settings, rng: np.random.Generator) -> Model:
    """Fit to the mocks that pass screening. Raises `InputError` if none does."""
    screening = screen(controls, settings)
    return fit_rows(controls, np.flatnonzero(screening.kept), screening.used, settings)


def fit_rows(controls: Controls, rows: Array, used: Array, settings: Settings) -> Model:
    """Fit to the `used` cells of the mocks in `rows`."""
    if not len(rows):
        raise InputError("No control passed its checks, so there is nothing to calibrate with.")
    mocks, blanks, samples = map(_dense, (controls.mocks[rows], controls.blanks, controls.samples))
    plate = Plate(mocks, controls.nominal[rows], blanks, samples, controls.n_batches)
    fit, evidence = fit_default(plate, used[rows], settings.nominal_error, settings.spike_in)
    return Model(fit, evidence._replace(controls=rows))


def _dense(some: Libraries) -> dense.Libraries:
    return dense.Libraries(some.reads.toarray(), some.batch, some.biomass, some.undetected)
