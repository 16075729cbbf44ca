"""Calibrate a plate: check its controls, fit or apply a calibration, and correct its samples."""

from typing import Unpack

from biascal.errors import InputError, listing
from biascal.io.calibration_file import SavedCalibration
from biascal.io.load import Source
from biascal.models.methods import fit_method, screen
from biascal.parallel import workers
from biascal.plate.calibrated import Calibrated
from biascal.plate.checks import verdict_table
from biascal.plate.reading import PlateInput, PlateOptions, read_plate


def calibrate(counts: Source, **options: Unpack[PlateOptions]) -> Calibrated:
    """Correct every sample that is not a control or a blank, with intervals.

    Parameters
    ----------
    counts
        Reads or shares: a path, a DataFrame or a `biom.Table`.
    nominal, standard, controls
        The controls' known compositions, or a built-in standard and the samples that hold it.
    nominal_error
        Log-scale error of those values: 0.15 with `standard`, else 0.
    spike_in
        The controls also hold unknown other taxa.
    samples, batch, biomass
        The sample sheet, and its columns for the plate or protocol and for the amount of input.
    blanks
        Ids of negative controls.
    method, level
        One of `defaults.METHODS`, and the confidence level.
    calibration
        A `calibration.json`, or an earlier result's `calibration`, to apply instead of fitting.
    taxonomy, rank, exclude, name_map, orientation, table, decimal
        How the counts are read.
    seed, jobs, scheduler
        Results depend on the seed alone.

    Examples
    --------
    >>> import pandas as pd
    >>> reads = pd.DataFrame({"A": [8000, 5000], "B": [2000, 5000]}, index=["mock", "sample"])
    >>> even = pd.DataFrame({"A": [0.5], "B": [0.5]}, index=["mock"])
    >>> calibrate(reads, nominal=even).wide.round(2).to_dict("records")
    [{'A': 0.2, 'B': 0.8}]
    """
    return calibrate_plate(read_plate(counts, options))


def calibrate_plate(given: PlateInput, refuse_transfer: bool = True) -> Calibrated:
    """`calibrate` for a plate that has been read."""
    plate, settings = given.plate, given.settings
    if not given.saved and not len(given.experiment.nominal):
        raise InputError(
            "There are no controls. Give --nominal FILE, or --standard NAME with --controls ID,ID, "
            "or --calibration FILE. To try the command, give --example."
        )
    screening = screen(plate, settings)
    usable = screening.kept.any() or (settings.from_manuscript and len(given.controls))
    if len(given.experiment.nominal) and not usable:
        failed = verdict_table(given, screening, None).query("role == 'control'").head(4)
        raise InputError(
            "No control passed its checks:\n"
            + "".join(f"  {row.sample!r}: {row.reason}\n" for row in failed.itertuples())
            + "Check their ids and compositions. For mocks added to samples, give --spike-in."
        )
    if given.saved:
        result = Calibrated(given, screening, given.saved_fit(), None, given.saved)
    else:
        with workers(given.options.get("jobs", 1), given.options.get("scheduler")):
            fitted, evidence = fit_method(plate, screening, settings, given.rng())
        saved = SavedCalibration(
            method=settings.method,
            taxa=list(given.taxa),
            members=list(given.taxa[plate.nominal.any(axis=0)]),
            batches=given.batches,
            batch_column=given.options.get("batch"),
            biomass_column=given.options.get("biomass"),
            standard=given.options.get("standard"),
            fitted=fitted,
        )
        result = Calibrated(given, screening, fitted, evidence, saved)
    _check_batches(result)
    if given.saved and refuse_transfer:
        _check_transfer(result)
    return result


def _check_batches(result: Calibrated) -> None:
    given = result.given
    lacking = result.fitted.batch_row[given.plate.samples.batch] < 0
    if given.settings.from_manuscript and lacking.any():
        names = sorted(set(given.experiment.batch[given.samples[lacking]]))
        raise InputError(
            f"--method {given.settings.method} needs a control in every batch, and "
            f"{listing(names)} has none. Merge batches, or use the default method."
        )


def _check_transfer(result: Calibrated) -> None:
    refused = result.batches[result.batches["verdict"] == "fail"]
    if len(refused):
        worst = refused.loc[refused["p_value"].idxmin()]
        batch = result.given.experiment.batch[result.given.controls]
        raise InputError(
            f"The saved calibration does not apply to batch {listing(refused['batch'])}. In "
            f"{listing(batch.index[batch == worst['batch']])} the efficiencies differ from it by a "
            f"range of {worst['drift']:.1f} on the log scale (p = {worst['p_value']:.1g}). "
            "Leave out --calibration to fit these controls."
        )
