"""Ratios, amounts and fold changes of a calibrated plate, as labelled tables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from biascal.defaults import AMOUNT_ERROR
from biascal.errors import InputError, listing
from biascal.io.labels import find_samples
from biascal.io.load import sheet_numbers
from biascal.models.default.contrasts import amount_changes, amounts_from, fold_changes, ratios
from biascal.models.default.fit import DefaultFit
from biascal.models.methods import Fitted
from biascal.plate.long_table import chunks, long_table
from biascal.plate.reading import PlateInput, check_log_sd
from biascal.simplex import Array


class Amount(NamedTuple):
    """A number or a sheet's column: of the `spike` taxon, or with none of the whole sample."""

    value: str | float
    spike: str | None = None
    error: float = AMOUNT_ERROR


def default_fit(fitted: Fitted, wanted: str) -> DefaultFit:
    """The fit, for something that only the default method can give."""
    if fitted.other:
        raise InputError(f"{wanted} needs the default method. Leave out --method.")
    return fitted.default


def ratio_parts(given: PlateInput, fitted: Fitted, reference: str) -> Iterator[pd.DataFrame]:
    """Sample, taxon, reference, status, estimate, lower, upper."""
    fit, column = default_fit(fitted, "--ratio-to"), given.taxon(reference, "--ratio-to")
    for ids, samples in chunks(given):
        found = ratios(fit, samples, column, given.settings.level)
        status = np.tile(_status(fit, column), len(ids))
        names = np.full(len(status), given.taxa[column], dtype=object)
        yield long_table(ids, given.taxa, reference=names, status=status, **vars(found))


def amount_parts(given: PlateInput, fitted: Fitted, amount: Amount) -> Iterator[pd.DataFrame]:
    """Sample, taxon, status, estimate, lower, upper; empty where the amount is not known."""
    fit, level = default_fit(fitted, "Absolute abundance"), given.settings.level
    spike = None if amount.spike is None else given.taxon(amount.spike, "--spike")
    known = _amounts(given, amount)
    for ids, samples in chunks(given):
        found = amounts_from(fit, samples, known[ids].to_numpy(), spike, amount.error, level)
        yield long_table(
            ids, given.taxa, status=np.tile(_status(fit, spike), len(ids)), **vars(found)
        )


def fold_change_table(
    given: PlateInput,
    fitted: Fitted,
    pair: tuple[str, str],
    reference: str | None,
    amount: Amount | None,
) -> pd.DataFrame:
    """First, second, quantity, taxon, estimate, lower, upper."""
    fit, level = default_fit(fitted, "--fold-change"), given.settings.level
    first, second = find_samples(pair, list(given.samples), "--fold-change", "the results")
    pair = first, second
    samples = given.plate.samples[given.samples.get_indexer(pd.Index(pair))]
    found = {"share": fold_changes(fit, samples, None, level, given.rng())}
    if reference is not None:
        column = given.taxon(reference, "--ratio-to")
        found["ratio"] = fold_changes(fit, samples, column, level, given.rng())
    if amount:
        spike = None if amount.spike is None else given.taxon(amount.spike, "--spike")
        known = _amounts(given, amount)[list(pair)].to_numpy()
        found["amount"] = amount_changes(
            fit, samples, known, spike, amount.error, level, given.rng()
        )
    labels = {"first": pair[0], "second": pair[1]}
    parts = [
        pd.DataFrame(labels | {"quantity": name, "taxon": given.taxa} | vars(change))
        for name, change in found.items()
    ]
    return pd.concat(parts, ignore_index=True)


def _status(fit: DefaultFit, reference: int | None) -> Array:
    """Measured where the controls connect a taxon to the reference, or with none to the panel."""
    group = np.full(len(fit.missed), -1)
    group[fit.members] = fit.efficiencies.group
    linked = (group >= 0) & (group == group[fit.panel[0] if reference is None else reference])
    return np.where(linked, "measured", "unmeasured").astype(object)


def _amounts(given: PlateInput, amount: Amount) -> pd.Series:
    check_log_sd(amount.error, "--amount-error")
    flag, value = "--load" if amount.spike is None else "--spike-amount", amount.value
    number = pd.to_numeric(value, errors="coerce")
    if isinstance(value, str) and (value in given.experiment.sheet or pd.isna(number)):
        known = sheet_numbers(given.experiment.sheet, value, flag)[given.samples]
    else:
        known = pd.Series(float(number), given.samples)
    if len(wrong := known.index[(known <= 0) | np.isinf(known)]):
        raise InputError(
            f"{flag}: the amount must be above zero, and is not for {listing(wrong)}. "
            "Leave a cell empty where it is unknown."
        )
    return known
