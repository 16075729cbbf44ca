"""Test a calibration on controls that it has not seen."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd

from biascal.errors import InputError
from biascal.io.load import Source
from biascal.parallel import workers
from biascal.plate import holdout
from biascal.plate.calibrate import calibrate_plate
from biascal.plate.calibrated import Calibrated
from biascal.plate.folds import ALWAYS_TRAINS
from biascal.plate.long_table import long_table
from biascal.plate.reading import PlateOptions, read_plate

UNCALIBRATED = "uncalibrated"
_HELPS_BELOW = 0.9  # of the uncalibrated error


@dataclass(frozen=True)
class Validation:
    """Held-out results.

    Attributes
    ----------
    validation
        One row for the method and one for no calibration, whose bounds allow for counting alone.
    held_out
        The same for each control.
    predictions
        Each held-out control and member: nominal, observed, estimate, lower, upper.
    findings
        What the figures mean, in sentences.
    sound
        Whether calibration helps, and its intervals hold about as often as they should.
    """

    validation: pd.DataFrame
    held_out: pd.DataFrame
    predictions: pd.DataFrame
    findings: tuple[str, ...]
    sound: bool
    result: Calibrated


def validate(counts: Source, **options: Unpack[PlateOptions]) -> Validation:
    """Hold out the controls in turn, grouped by composition. Takes the options of `calibrate`.

    With `calibration`, nothing is fitted: the saved calibration predicts these controls.
    """
    return validate_result(calibrate_plate(read_plate(counts, options), refuse_transfer=False))


def validate_result(result: Calibrated) -> Validation:
    """`validate` for a plate that has been calibrated."""
    given, settings = result.given, result.given.settings
    kept = result.screening.kept | settings.from_manuscript
    plate, ids = given.plate.with_controls(kept), given.controls[kept]
    if not len(ids):
        raise InputError("These data have no control to test it on. Give --nominal or --standard.")
    if len(ids) == 1 and not given.saved:
        raise InputError(
            "Validation needs a control to hold out, and only one can be used. "
            "Run two or more, or test a saved calibration on it with --calibration."
        )
    folds = np.zeros(len(ids), int)
    if given.saved:
        predicted = holdout.locked(result.fitted, plate.controls, settings)
    else:
        folds = holdout.composition_folds(plate, settings.method)
        with workers(given.options.get("jobs", 1), given.options.get("scheduler")):
            predicted = holdout.held_out(plate, folds, settings, given.rng())
    plate, ids = plate.with_controls(folds != ALWAYS_TRAINS), ids[folds != ALWAYS_TRAINS]

    members = plate.nominal.sum(axis=0) > 0
    raw = holdout.uncalibrated(plate.controls, members | (not settings.spike_in), settings.level)
    labels = {"sample": ids, "batch": given.experiment.batch[ids].to_numpy()}
    pairs = ((settings.method, predicted), (UNCALIBRATED, raw))
    judged = {name: holdout.judge(found, plate.nominal) for name, found in pairs}
    rows = [pd.DataFrame({"method": name, **labels, **j._asdict()}) for name, j in judged.items()]
    each = pd.concat(rows, ignore_index=True)
    table = pd.DataFrame({"method": name, **j.summary()} for name, j in judged.items())
    cells = {"nominal": plate.nominal, "observed": raw.estimate, **vars(predicted)}
    cells = {name: values[:, members] for name, values in cells.items()}
    findings, sound = _findings(result, table, holdout.composition_groups(plate.nominal).max() > 0)
    return Validation(
        table, each, long_table(ids, given.taxa[members], **cells), findings, sound, result
    )


def _findings(
    result: Calibrated, table: pd.DataFrame, varied: bool
) -> tuple[tuple[str, ...], bool]:
    ours, raw = table.iloc[0], table.iloc[1]
    level, saved = result.given.settings.level, result.given.saved
    helps = ours["median_l1"] < _HELPS_BELOW * raw["median_l1"]
    holds = holdout.as_promised(ours["contained"], ours["n"], level)
    findings = [
        f"Calibration {'helps' if helps else 'does not help'}: the median L1 error of held-out "
        f"controls is {raw['median_l1']:.3f} without it and {ours['median_l1']:.3f} with it.",
        f"The {100 * level:g}% intervals contain every taxon in {ours['contained']} of {ours['n']} "
        f"controls, at a mean width of {ours['mean_width']:.3f}"
        + ("." if holds else ": too few, so do not rely on them."),
    ]
    refused = result.batches.loc[result.batches["verdict"] == "fail", "batch"] if saved else []
    findings += [f"The saved calibration does not apply to batch {name!r}." for name in refused]
    if not varied:
        findings.append(
            "The controls repeat a single composition, so this tests only repeatability: not "
            "whether the correction holds for other compositions, nor the nominal values."
        )
    if left_out := int(
        (~result.screening.kept).sum() * (not result.given.settings.from_manuscript)
    ):
        findings.append(
            f"Not scored, because they failed their checks: {left_out} of the controls."
        )
    return tuple(findings), bool(helps and holds and not len(refused))
