"""What `calibrate`, `validate` and `impact` take, sorted into controls, blanks and samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biascal.defaults import LEVEL, METHODS, SEED, STANDARD_ERROR
from biascal.errors import InputError, listing
from biascal.experiment import Experiment
from biascal.io.calibration_file import SavedCalibration
from biascal.io.labels import as_names, find_samples, locate
from biascal.io.load import Reading, Source, load_experiment, sheet_numbers
from biascal.models.default.fit import Plate
from biascal.models.default.libraries import NEW_BATCH, libraries
from biascal.models.methods import Fitted, Settings
from biascal.options import Running, check_level, only, resolve

MOST_MEMBERS = 1000  # their covariance is dense


class PlateOptions(Reading, total=False):
    """The flags of `biascal calibrate`, with underscores. A table is a path or a DataFrame."""

    nominal: Source | None
    standard: str | None
    controls: Sequence[str] | None
    nominal_error: float | None
    spike_in: bool
    samples: Source | None
    batch: str | None
    blanks: Sequence[str] | None
    biomass: str | None
    method: str | None
    level: float
    calibration: str | Path | SavedCalibration | None
    seed: int
    jobs: int
    scheduler: str | None


@dataclass(frozen=True)
class PlateInput:
    """A plate with its labels. Empty libraries are in none of the three roles."""

    experiment: Experiment
    plate: Plate
    controls: pd.Index
    blanks: pd.Index
    samples: pd.Index
    empty_controls: pd.Index
    batches: list[str]
    settings: Settings
    saved: SavedCalibration | None
    options: PlateOptions
    notices: tuple[str, ...]

    @property
    def taxa(self) -> pd.Index:
        return self.experiment.counts.columns

    def rng(self) -> np.random.Generator:
        """A fresh stream, so that no result depends on which others were asked for."""
        return np.random.default_rng(self.options.get("seed", SEED))

    def saved_fit(self) -> Fitted:
        """The saved calibration, with its taxa in this table's order."""
        assert self.saved
        return self.saved.fitted.for_taxa(pd.Index(self.saved.taxa).get_indexer(self.taxa))

    def taxon(self, name: str, flag: str) -> int:
        """The column of a taxon that the user named."""
        if not (found := locate([name], list(self.taxa))):
            raise InputError(
                f"{flag}: no taxon is called {name!r}. There are {listing(self.taxa)}."
            )
        return int(self.taxa.get_loc(found[name]))


def read_plate(counts: Source, options: PlateOptions) -> PlateInput:
    """Read the tables, and check the options against them."""
    if unknown := options.keys() - PlateOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {listing(sorted(unknown))}")
    saved = options.get("calibration")
    if isinstance(saved, str | Path):
        saved = SavedCalibration.load(saved)
    elif not isinstance(saved, SavedCalibration | None):
        raise InputError("`calibration` takes a path, or an earlier result's `.calibration`.")
    resolve(Running, only(Running, options))
    settings, options = _settings(options, saved), options.copy()
    if saved and options.get("samples") is not None:
        options["batch"] = options.get("batch") or saved.batch_column
    passed = ("nominal", "standard", "controls", "samples", "batch", *Reading.__annotations__)
    reading: dict[str, Any] = {key: value for key, value in options.items() if key in passed}
    blanks = as_names(options.get("blanks"))
    experiment = load_experiment(
        counts,
        spike_in=settings.spike_in,
        known_samples=blanks,
        members=saved.members if saved else (),
        **reading,
    )
    blanks = find_samples(blanks, list(experiment.counts.index), "--blanks", "the counts")
    if saved and saved.biomass_column in experiment.sheet:
        options["biomass"] = options.get("biomass") or saved.biomass_column
    return arrange(experiment, blanks, settings, saved, options)


def arrange(
    experiment: Experiment,
    blanks: Sequence[str],
    settings: Settings,
    saved: SavedCalibration | None,
    options: PlateOptions,
) -> PlateInput:
    """Give each library of an experiment its role."""
    table, nominal, ids = experiment.counts, experiment.nominal, experiment.counts.index
    is_control, is_blank = ids.isin(nominal.index), ids.isin(blanks)
    _check(experiment, ids[is_control & is_blank], settings)
    has_reads = table.to_numpy().any(axis=1)
    batches = saved.batches if saved else sorted(set(experiment.batch[has_reads]))
    codes = experiment.batch.map({name: code for code, name in enumerate(batches)})
    everything = libraries(
        table.to_numpy(),
        codes.fillna(NEW_BATCH).to_numpy(int),
        _biomass(experiment, options.get("biomass"), is_blank),
        experiment.kind == "relative",
    )
    roles = [role & has_reads for role in (is_control, is_blank, ~is_control & ~is_blank)]
    controls, blank_ids, samples = (ids[role] for role in roles)
    known = nominal.loc[controls].to_numpy(float).reshape(len(controls), table.shape[1])
    plate = Plate(
        everything[roles[0]], known, everything[roles[1]], everything[roles[2]], len(batches)
    )
    notices = experiment.notices
    if not has_reads.all():
        notices += (f"These libraries have no reads and were skipped: {listing(ids[~has_reads])}.",)
    empty = ids[(is_control | is_blank) & ~has_reads]
    return PlateInput(
        experiment,
        plate,
        controls,
        blank_ids,
        samples,
        empty,
        batches,
        settings,
        saved,
        options,
        notices,
    )


def check_log_sd(value: float, flag: str) -> None:
    """Refuse a log-scale error that is negative, or so large that it must be a percentage."""
    if not 0 <= value <= math.log(10):
        raise InputError(f"{flag} is a log-scale s.d., such as 0.15 for 15%; got {value:g}.")


def _settings(options: PlateOptions, saved: SavedCalibration | None) -> Settings:
    method = options.get("method") or (saved.method if saved else "default")
    if method not in METHODS:
        raise InputError(f"--method: there is no {method!r}. Choose one of {listing(METHODS)}.")
    if saved and method != saved.method:
        raise InputError(f"--method {method}: the saved calibration used {saved.method}. Drop it.")
    check_level(level := options.get("level", LEVEL))
    if (error := options.get("nominal_error")) is None:
        error = STANDARD_ERROR if options.get("standard") else 0.0
    check_log_sd(error, "--nominal-error")
    dilute = bool(as_names(options.get("blanks")) or options.get("biomass"))
    return Settings(method, level, float(error), bool(options.get("spike_in")), dilute)


def _check(experiment: Experiment, both: pd.Index, settings: Settings) -> None:
    if len(both):
        raise InputError(f"--blanks: {listing(both)} also has a nominal composition. Choose one.")
    if settings.from_manuscript and experiment.kind == "relative":
        raise InputError(
            f"--method {settings.method} models reads, and this table holds shares. "
            "Give read counts, or use the default method."
        )
    if (members := int(experiment.nominal.any().sum())) > MOST_MEMBERS:
        raise InputError(
            f"The controls have {members:,} members; the limit is {MOST_MEMBERS:,}. Use --rank."
        )


def _biomass(experiment: Experiment, column: str | None, is_blank: np.ndarray) -> np.ndarray | None:
    if not column:
        return None
    biomass = sheet_numbers(experiment.sheet, column, "--biomass").mask(is_blank)
    if len(negative := biomass.index[biomass < 0]):
        raise InputError(
            f"--biomass: column {column!r} is negative for {listing(negative)}. Give the amount "
            "of input, not its log; leave a cell empty if it is unknown."
        )
    return biomass.where(biomass > 0).to_numpy(float)  # zero is below detection, not no input
