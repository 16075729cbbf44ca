"""Predict each control from the others, for any method."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from biascal.bounds.kl import share_intervals
from biascal.models.base import Controls, Prediction
from biascal.models.default.fit import Plate
from biascal.models.default.libraries import Libraries
from biascal.models.manuscript.one_control import calibrators
from biascal.models.methods import Fitted, Settings, fit_method, screen
from biascal.parallel import run_tasks
from biascal.plate.folds import ALWAYS_TRAINS, balanced_folds
from biascal.plate.scores import covered, tally
from biascal.simplex import Array, closure, l1_distance

MOST_FOLDS = 10


class Judged(NamedTuple):
    """For each control: all taxa contained, mean width over the members, L1 error, empty set."""

    contained: Array
    width: Array
    l1: Array
    empty: Array

    def summary(self) -> dict[str, float]:
        """The columns of `validation.csv`. An empty set is a miss, and has no width."""
        found = tally(self.contained, self.width[~np.isnan(self.width)], self.l1, self.empty)
        columns = ("n", "contained", "mean_width", "median_l1", "empty", "mean_l1")
        return {name: getattr(found, name) for name in columns}


def composition_groups(nominal: Array) -> Array:
    """A number for each distinct composition."""
    return np.unique(nominal.round(9), axis=0, return_inverse=True)[1].ravel()


def composition_folds(plate: Plate, method: str) -> Array:
    """Whole compositions to a fold; a single repeated one gives up its replicates in turn."""
    groups = composition_groups(plate.nominal)
    held = np.ones(len(groups), bool)
    if not groups.any():
        groups = np.arange(len(groups))
    elif method == "one-control":  # it has nothing to fit without its calibrators
        members = plate.nominal.any(axis=0)
        reads, nominal = plate.controls.reads[:, members], plate.nominal[:, members]
        held = ~np.isin(
            groups, groups[calibrators(Controls.of_mocks(reads, nominal, plate.batch_rows()[1]))]
        )
    folds = np.full(len(groups), ALWAYS_TRAINS)
    folds[held] = balanced_folds(groups[held, None], MOST_FOLDS)
    return folds


def held_out(
    plate: Plate, folds: Array, settings: Settings, rng: np.random.Generator
) -> Prediction:
    """Predictions for the controls that are in a fold, in their order; see `locked`."""
    masks = [folds == fold for fold in np.unique(folds[folds != ALWAYS_TRAINS])]
    parts = run_tasks(partial(_one_fold, plate, settings), masks, rng, "folds")
    order = np.argsort(np.concatenate([np.flatnonzero(mask) for mask in masks]))
    return Prediction(*np.concatenate(parts, axis=1)[:, order])


def locked(fitted: Fitted, controls: Libraries, settings: Settings) -> Prediction:
    """Predict from reads alone. Of a spike-in only the panel is known, so the rest is NaN."""
    bands = fitted.bands(controls, settings.level)
    if not settings.spike_in:
        return bands.whole
    parts = np.full((3, *controls.reads.shape), np.nan)
    parts[:, :, fitted.panel] = list(vars(bands.panel).values())
    return Prediction(*parts)


def uncalibrated(controls: Libraries, known: Array, level: float) -> Prediction:
    """The observed shares of the `known` taxa, with bounds for counting error alone."""
    reads = controls.reads[:, known]
    parts = np.full((3, *controls.reads.shape), np.nan)
    parts[:, :, known] = closure(reads), *share_intervals(reads, (1 - level) / (2 * known.sum()))
    return Prediction(*parts)


def judge(prediction: Prediction, nominal: Array) -> Judged:
    """Compare with the labels, over the taxa that were predicted."""
    known, empty = ~np.isnan(prediction.estimate), np.asarray(np.isnan(prediction.lower).all(1))
    truth, members = closure(nominal * known), known & nominal.any(axis=0)
    inside = (covered(prediction, truth) | ~known).all(axis=1) & ~empty & known.any(axis=1)
    with np.errstate(invalid="ignore"):
        width = (prediction.upper - prediction.lower).sum(axis=1, where=members) / members.sum(
            axis=1
        )
    return Judged(inside, width, l1_distance(np.nan_to_num(prediction.estimate), truth), empty)


def as_promised(contained: int, n: int, level: float) -> bool:
    """Whether so few controls would be contained by chance at least one time in twenty.

    >>> as_promised(72, 78, 0.95), as_promised(70, 78, 0.95)
    (True, False)
    """
    return bool(bdtr(contained, n, level) >= 0.05)


def _one_fold(plate: Plate, settings: Settings, held: Array, rng: np.random.Generator) -> Array:
    training = plate.with_controls(~held)._replace(samples=plate.controls[held] + plate.samples)
    fitted, _ = fit_method(training, screen(training, settings), settings, rng)
    return np.array(list(vars(locked(fitted, plate.controls[held], settings)).values()))
