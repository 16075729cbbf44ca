"""The six calibration methods behind one `fit_method` and one `Fitted.bands`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from biascal.errors import FitError, InputError
from biascal.models.base import Controls, Prediction
from biascal.models.conformal import ConformalFit, conformity_scores, split_controls
from biascal.models.default.background import Evidence
from biascal.models.default.fit import DefaultFit, Plate, fit_default, new_columns
from biascal.models.default.libraries import Libraries
from biascal.models.default.predict import Bands, amounts, around, predict
from biascal.models.default.screening import Screening, screen_controls
from biascal.models.manuscript.contaminated import ContaminatedFit, fit_contamination, fit_dm
from biascal.models.manuscript.envelope import fit_envelope
from biascal.models.manuscript.one_control import OneControlFit, fit_one_control
from biascal.simplex import Array, closure


@dataclass(frozen=True)
class Settings:
    """How to fit. `dilute` says that blanks or biomass were given."""

    method: str = "default"
    level: float = 0.95
    nominal_error: float = 0.0
    spike_in: bool = False
    dilute: bool = False

    @property
    def from_manuscript(self) -> bool:
        """Such a method uses every control, reads alone, and no blanks."""
        return self.method not in ("default", "conformal")


@dataclass(frozen=True)
class ManuscriptFit:
    """A manuscript method, fitted to the `columns` of the members and to some of the batches."""

    columns: Array
    batch_row: Array
    fit: OneControlFit | ContaminatedFit


@dataclass(frozen=True)
class Fitted:
    """Any method. The default's fit is always kept, because it tests later controls."""

    default: DefaultFit
    other: ConformalFit | ManuscriptFit | None = None

    @property
    def panel(self) -> Array:
        """The columns of the measured taxa."""
        return self.other.columns if self.other else self.default.panel

    @property
    def batch_row(self) -> Array:
        """Negative for a batch without controls."""
        own = isinstance(self.other, ManuscriptFit)
        return self.other.batch_row if own else self.default.batch_row  # type: ignore[union-attr]

    def bias(self, batch: int, level: float) -> tuple[Array, Prediction]:
        """Columns, and their efficiencies with bounds."""
        if isinstance(self.other, ManuscriptFit):
            fit, row = self.other.fit, self.batch_row[batch]
            parts = (fit.efficiency, *fit.efficiency_interval(level))
            return self.panel, Prediction(*(part[row] for part in parts))
        panel, bounds = self.default.panel, self.default.efficiency_interval(batch, level)
        return panel, Prediction(self.default.efficiency(batch)[panel], *bounds)

    def estimate(self, samples: Libraries) -> Array:
        """Shares of all taxa; an unmeasured taxon is taken to have the mean efficiency."""
        if not isinstance(self.other, ManuscriptFit):
            return closure(amounts(self.default, samples))
        return self.bands(samples, 0.5).whole.estimate

    def bands(self, samples: Libraries, level: float) -> Bands:
        """Estimates and bounds. Only the default method bounds what is not measured."""
        if self.other is None:
            return predict(self.default, samples, level)
        if isinstance(self.other, ConformalFit):
            estimate = self.estimate(samples)
            in_panel = closure(estimate[:, self.panel])
            panel = around(in_panel, *self.other.bounds(in_panel, level))
        else:
            estimate, panel = _manuscript_prediction(self.other, samples, level)
        lower, upper = np.zeros(estimate.shape), np.ones(estimate.shape)
        upper[:, self.panel] = panel.upper
        if len(self.panel) == estimate.shape[1]:
            lower[:, self.panel] = panel.lower
        lower[panel.empty] = upper[panel.empty] = np.nan
        whole = Prediction(estimate, lower, upper)
        return Bands(whole, whole, panel)

    def for_taxa(self, index: Array) -> Self:
        """The same for a table with every member; `index` is each taxon's old column, or -1."""
        other = self.other and replace(self.other, columns=new_columns(self.panel, index))
        return type(self)(self.default.for_taxa(index), other)


def screen(plate: Plate, settings: Settings) -> Screening:
    """The verdicts on a plate's controls."""
    return screen_controls(
        plate.controls, plate.nominal, plate.samples, settings.spike_in, settings.dilute
    )


def fit_method(
    plate: Plate, screening: Screening, settings: Settings, rng: np.random.Generator
) -> tuple[Fitted, Evidence]:
    """Fit to the controls that `screening` keeps, or with a manuscript method to all of them."""
    has_members = (plate.controls.reads * plate.nominal).any(axis=1)
    kept = screening.kept if screening.kept.any() else has_members & settings.from_manuscript
    if not kept.any():
        raise InputError("No control passed its checks, so there is nothing to calibrate with.")
    training = scored = np.flatnonzero(kept)
    if settings.method == "conformal":
        training, scored = (
            scored[part] for part in split_controls(plate.nominal[kept], settings.level, rng)
        )
    default, evidence = fit_default(
        plate.with_controls(training),
        screening.used[training],
        settings.nominal_error,
        settings.spike_in,
    )
    other: ConformalFit | ManuscriptFit | None = None
    if settings.method == "conformal":
        columns = np.flatnonzero(plate.nominal[kept].any(axis=0))
        estimate = closure(amounts(default, plate.controls[scored])[:, columns])
        other = ConformalFit(
            columns, conformity_scores(estimate, plate.nominal[scored][:, columns])
        )
    elif settings.from_manuscript:
        other = _fit_manuscript(plate, settings.method, rng)
    return Fitted(default, other), evidence._replace(controls=training)


def _fit_manuscript(plate: Plate, method: str, rng: np.random.Generator) -> ManuscriptFit:
    columns = np.flatnonzero(plate.nominal.any(axis=0))
    batch_row, batch = plate.batch_rows()
    controls = Controls.of_mocks(plate.controls.reads[:, columns], plate.nominal[:, columns], batch)
    if method == "one-control":
        return ManuscriptFit(columns, batch_row, fit_one_control(controls))
    if method == "dm-envelope":
        fit: ContaminatedFit = fit_envelope(controls, rng)
    else:
        fit = fit_dm(controls) if method == "dm" else fit_contamination(controls)
    if not fit.converged:
        raise FitError(
            f"The {method} fit did not converge. Add controls, or use the default method."
        )
    return ManuscriptFit(columns, batch_row, fit)


def _manuscript_prediction(
    method: ManuscriptFit, samples: Libraries, level: float
) -> tuple[Array, Prediction]:
    reads, rows = samples.reads[:, method.columns], method.batch_row[samples.batch]
    with np.errstate(invalid="ignore", divide="ignore"):
        panel = method.fit.predict(reads, rows, level)
    unread = ~reads.any(axis=1, keepdims=True) | (rows < 0)[:, None]
    parts = zip((np.nan, 0, 1), (panel.estimate, panel.lower, panel.upper), strict=True)
    panel = Prediction(*(np.where(unread, *part) for part in parts))
    weights = samples.reads.copy()
    total = (reads / method.fit.efficiency[rows]).sum(axis=1, keepdims=True)
    weights[:, method.columns] = np.nan_to_num(panel.estimate) * total
    return closure(weights), panel
