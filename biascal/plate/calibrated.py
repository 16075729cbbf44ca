"""The result of `calibrate`. Each table is computed when it is first asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from biascal.defaults import AMOUNT_ERROR
from biascal.io.calibration_file import SavedCalibration
from biascal.models.default.background import Evidence
from biascal.models.default.libraries import Libraries
from biascal.models.default.screening import Screening
from biascal.models.methods import Fitted
from biascal.plate import checks as plate_checks
from biascal.plate import contrasts
from biascal.plate.long_table import chunks, long_table
from biascal.plate.notices import GUARANTEES, fit_notices
from biascal.plate.reading import PlateInput
from biascal.simplex import Array, closure


@dataclass(frozen=True, repr=False)
class Calibrated:
    """A calibrated plate. `calibration.save(path)` keeps the fit for later data."""

    given: PlateInput
    screening: Screening
    fitted: Fitted
    evidence: Evidence | None
    calibration: SavedCalibration

    def __repr__(self) -> str:
        return f"<Calibrated: {self.summary()}>"

    @cached_property
    def calibrated(self) -> pd.DataFrame:
        """One row for each sample and taxon, as in `calibrated.csv`."""
        table = pd.concat(self.calibrated_parts(), ignore_index=True)
        return table.astype(dict.fromkeys(["sample", "taxon", "status"], str))

    def calibrated_parts(self) -> Iterator[pd.DataFrame]:
        """`calibrated` for a few samples at a time, which needs little memory."""
        panel, taxa = self.fitted.panel, self.given.taxa
        unmeasured = (~np.isin(np.arange(len(taxa)), panel)).astype("int8")
        for ids, samples in chunks(self.given):
            whole, taxon, tight = self.fitted.bands(samples, self.given.settings.level)
            in_panel = np.full((3, *samples.reads.shape), np.nan)
            in_panel[:, :, panel] = tight.estimate, tight.lower, tight.upper
            yield long_table(
                ids,
                taxa,
                status=pd.Categorical.from_codes(np.tile(unmeasured, len(ids)), _STATUS),
                observed=closure(samples.reads),
                **vars(whole),
                taxon_lower=taxon.lower,
                taxon_upper=taxon.upper,
                **dict(
                    zip(("panel_estimate", "panel_lower", "panel_upper"), in_panel, strict=True)
                ),
            )

    @cached_property
    def wide(self) -> pd.DataFrame:
        """The estimates, samples by taxa."""
        given = self.given
        return pd.DataFrame(self._each(self.fitted.estimate), given.samples, given.taxa, copy=False)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """Each sample's batch, reads, and shares that are measured taxa and reagent reads."""
        given, panel = self.given, self.fitted.panel
        samples, reagent_share = given.plate.samples, self.fitted.default.background.reagent_share
        depth = samples.depth[:, 0]
        return pd.DataFrame(
            {
                "sample": given.samples,
                "batch": given.experiment.batch[given.samples].to_numpy(),
                "reads": depth if given.experiment.kind == "counts" else np.nan,
                "biomass": samples.biomass,
                "measured_share": self.wide.to_numpy()[:, panel].sum(axis=1),
                "observed_measured_share": samples.reads[:, panel].sum(axis=1) / depth,
                "reagent_share": np.nan
                if given.settings.from_manuscript
                else self._each(reagent_share),
            }
        )

    @cached_property
    def bias(self) -> pd.DataFrame:
        """Efficiencies of the measured taxa in each batch, with geometric mean one."""
        given, parts = self.given, []
        for name in sorted(set(given.experiment.batch[given.controls.append(given.samples)])):
            code = given.batches.index(name) if name in given.batches else -1
            columns, found = self.fitted.bias(code, given.settings.level)
            ends = {"efficiency": found.estimate, "lower": found.lower, "upper": found.upper}
            parts.append(pd.DataFrame({"batch": name, "taxon": given.taxa[columns], **ends}))
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def controls(self) -> pd.DataFrame:
        """The verdict on each control and blank."""
        return plate_checks.verdict_table(self.given, self.screening, self.evidence)

    @cached_property
    def contaminants(self) -> pd.DataFrame:
        """Taxa found in blanks or foreign to the mocks, with the evidence for their source."""
        table = plate_checks.contaminant_table(self.given, self.fitted.default, self.evidence)
        return table[:0] if self.given.settings.from_manuscript else table

    @cached_property
    def batches(self) -> pd.DataFrame:
        """Bias, noise and drift of each batch that has controls."""
        return plate_checks.batch_table(self.given, self.fitted.default, self.screening)

    @cached_property
    def control_chart(self) -> pd.DataFrame:
        """Each control's departure from the common log efficiencies."""
        return plate_checks.chart_table(self.given, self.fitted.default, self.screening)

    @property
    def matches(self) -> pd.DataFrame:
        """Which features were summed into each member."""
        return self.given.experiment.matches

    @property
    def controls_used(self) -> int:
        """How many controls the method takes; the manuscript's keep those that failed."""
        return int((self.screening.kept | self.given.settings.from_manuscript).sum())

    @property
    def guarantee(self) -> str:
        """What kind of intervals these are."""
        return GUARANTEES[self.given.settings.method]

    @cached_property
    def notices(self) -> tuple[str, ...]:
        """What was assumed, left out or not measured."""
        doubts = self.controls[self.controls["verdict"] == "fail"]
        failed = [f"{row.role.title()} {row.sample!r}: {row.reason}" for row in doubts.itertuples()]
        drifting = self.batches.query("verdict == 'warn'") if self.given.saved else self.batches[:0]
        failed += [
            f"The controls of batch {row.batch!r} fit the saved calibration poorly "
            f"(p = {row.p_value:.2g}); fitting them afresh is safer."
            for row in drifting.itertuples()
        ]
        return (*failed, *self.given.notices, *fit_notices(self.given, self.fitted))

    def summary(self) -> str:
        """One sentence on what was done."""
        given = self.given
        basis = f"{self.controls_used} of {len(given.experiment.nominal)} controls"
        return (
            f"{len(given.samples):,} sample{'s' * (len(given.samples) != 1)} calibrated with "
            f"{'a saved calibration' if given.saved else basis}; "
            f"{len(self.fitted.panel):,} of {len(given.taxa):,} taxa are measured."
        )

    def ratios(self, reference: str) -> pd.DataFrame:
        """Each taxon over the `reference` taxon, in each sample."""
        return pd.concat(
            contrasts.ratio_parts(self.given, self.fitted, reference), ignore_index=True
        )

    def absolute(
        self, amount: str | float, spike: str | None = None, error: float = AMOUNT_ERROR
    ) -> pd.DataFrame:
        """Amounts, in the unit of `amount`: a number, or a column of the sample sheet.

        It is the amount of the `spike` taxon that was added or, with no spike, the total load.
        `error` is its log-scale s.d.
        """
        measured = contrasts.Amount(amount, spike, error)
        return pd.concat(
            contrasts.amount_parts(self.given, self.fitted, measured), ignore_index=True
        )

    def fold_changes(
        self,
        first: str,
        second: str,
        reference: str | None = None,
        amount: contrasts.Amount | None = None,
    ) -> pd.DataFrame:
        """Sample `second` over `first`: of shares, of ratios to `reference`, and of amounts."""
        return contrasts.fold_change_table(
            self.given, self.fitted, (first, second), reference, amount
        )

    def _each(self, compute: Callable[[Libraries], Array]) -> Array:
        return np.concatenate([compute(samples) for _, samples in chunks(self.given)])


_STATUS = pd.Index(["measured", "unmeasured"])
