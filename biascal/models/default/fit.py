"""Fit the default method: the background first, then efficiencies from the cleaned controls."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from biascal.errors import InputError
from biascal.models.default.background import Background, Evidence, fit_background
from biascal.models.default.critical import student_critical
from biascal.models.default.efficiency import Efficiencies, fit_efficiencies
from biascal.models.default.libraries import Libraries
from biascal.models.default.noise import noise_growth
from biascal.simplex import Array

_FEW_READS, _MISSED_RATIO = 10, 0.005


class Plate(NamedTuple):
    """What a fit may see. The samples show only what could have leaked into the controls."""

    controls: Libraries
    nominal: Array
    blanks: Libraries
    samples: Libraries
    n_batches: int

    def with_controls(self, rows: Array) -> "Plate":
        """The plate with only some of its controls."""
        return self._replace(controls=self.controls[rows], nominal=self.nominal[rows])

    def batch_rows(self) -> tuple[Array, Array]:
        """Number the batches that have controls: for each batch (else -1), and for each control."""
        with_controls, of_control = np.unique(self.controls.batch, return_inverse=True)
        of_batch = np.full(self.n_batches + 1, -1)
        of_batch[with_controls] = np.arange(len(with_controls))
        return of_batch, of_control


@dataclass(frozen=True)
class DefaultFit:
    """The fitted default method.

    Attributes
    ----------
    members
        The columns of the taxa in `efficiencies`.
    batch_row
        Each batch's row in `efficiencies`; -1, the last, if it has no control.
    missed
        The nominal share of each taxon that the controls should have shown and did not.
    growth
        Little input means few molecules: noise variance is 1 + growth x reagent odds times that
        of a clean library.
    """

    members: Array
    efficiencies: Efficiencies
    batch_row: Array
    background: Background
    missed: Array
    growth: float
    nominal_error: float

    @property
    def in_panel(self) -> Array:
        """Which members are measured: the largest group that the controls connect."""
        group = self.efficiencies.group
        return group == np.bincount(group).argmax()

    @property
    def panel(self) -> Array:
        """The columns of the measured taxa."""
        return self.members[self.in_panel]

    def efficiency(self, batch: Array | int) -> Array:
        """Of all taxa, with geometric mean one in the panel; one where nothing is known."""
        logs = self.efficiencies.log_mean[self.batch_row[batch]]
        efficiency = np.ones((*logs.shape[:-1], len(self.missed)))
        efficiency[..., self.members] = np.exp(logs)
        return efficiency

    def noisier(self, samples: Libraries) -> Array:
        """Each sample's factor on the noise variance, in steps that many samples can share."""
        factor = 1 + self.growth * _odds(self.background.reagent_share(samples))
        return 2 ** (np.round(4 * np.log2(factor)) / 4)

    def efficiency_interval(self, batch: int, level: float) -> tuple[Array, Array]:
        """Model-based bounds for the panel, one taxon at a time."""
        fit, row = self.efficiencies, self.batch_row[batch]
        variance = np.diag(fit.covariance[row] + fit.nominal_covariance)[self.in_panel]
        factor = np.exp(student_critical(1, fit.noise.df[row], level) * np.sqrt(variance.clip(0)))
        efficiency = self.efficiency(batch)[self.panel]
        return efficiency / factor, efficiency * factor

    def for_taxa(self, index: Array) -> Self:
        """The same for a table with every member; `index` is each taxon's old column, or -1."""
        members = new_columns(self.members, index)
        background, missed = self.background.for_taxa(index), self.missed[index] * (index >= 0)
        return replace(self, members=members, background=background, missed=missed)


def fit_default(
    plate: Plate, used: Array, nominal_error: float = 0.0, spike_in: bool = False
) -> tuple[DefaultFit, Evidence]:
    """Fit to controls that have passed screening; only `used` cells inform efficiencies."""
    controls, nominal = plate.controls, plate.nominal
    background, evidence = fit_background(
        controls, nominal, plate.blanks, plate.samples, plate.n_batches, spike_in
    )
    reads = background.own_reads(controls) * used
    seen = (controls.reads * used).sum(axis=0)
    expected = (nominal * used * reads.sum(axis=1, keepdims=True)).sum(axis=0)
    # Dividing by an efficiency near zero would turn a few stray reads into most of a sample.
    missed = (seen < np.minimum(_FEW_READS, _MISSED_RATIO * expected)) & (expected >= 20)
    members = np.flatnonzero((seen > 0) & ~missed)
    if not len(members):
        raise InputError("The controls have no reads of their members. Check the nominal table.")

    batch_row, batch = plate.batch_rows()
    cells = (reads[:, members], nominal[:, members], used[:, members], batch)
    odds = _odds(background.reagent_share(controls))
    growth = noise_growth(*cells, odds)
    efficiencies = fit_efficiencies(*cells, 1 + growth * odds, nominal_error)
    missed = nominal.max(axis=0) * missed
    fit = DefaultFit(members, efficiencies, batch_row, background, missed, growth, nominal_error)
    return fit, evidence


def new_columns(columns: Array, index: Array) -> Array:
    """Where these columns stand in a table whose taxa had the old columns `index`."""
    return (index == columns[:, None]).argmax(axis=1)


def _odds(share: Array) -> Array:
    return share / (1 - share)
