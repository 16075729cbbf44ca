"""Tables that say whether a plate's controls can be trusted."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from biascal.bounds.radius import drift_bound
from biascal.errors import listing
from biascal.models.contamination.fit import Evidence
from biascal.models.lognormal.drift import (
    common_departures,
    drift_from_fit,
    drift_from_others,
    readings,
)
from biascal.models.lognormal.fit import LognormalFit
from biascal.models.lognormal.screening import Screening, Verdict
from biascal.plate.batch_quality import protocol_quality
from biascal.plate.reading import Plate

_BATCH_COLUMNS = (
    "batch controls bias bias_lower bias_upper noise noise_lower noise_upper "
    "drift drift_lower drift_upper drift_l1_bound p_value verdict"
)


def mock_verdicts(plate: Plate, screening: Screening) -> pd.DataFrame:
    """Sample, verdict, reason and role of every mock."""
    empty = plate.empty_controls.intersection(plate.experiment.nominal.index, sort=False)
    kept = plate.method.from_manuscript and not plate.saved
    outcome = " Kept: this method uses every control." if kept else " Left out."
    if plate.settings.method == "conformal":
        outcome = " It may be scored, as a failed sample would be, but is not fitted."
    found = [
        each._replace(reason=each.reason + outcome * (each.verdict == "fail"))
        for each in screening.verdicts
    ]
    found += [Verdict("fail", "No reads. Left out.")] * len(empty)
    return _named(plate, plate.mock_ids.append(empty), found, "control", plate.mock_ids)


def blank_verdicts(plate: Plate, evidence: Evidence | None, mocks: pd.Index) -> pd.DataFrame:
    """The same for every blank, from the `evidence` of a fit to these `mocks`."""
    empty = plate.empty_controls.difference(plate.experiment.nominal.index, sort=False)
    unused = Verdict("warn", "Not used: only the default and conformal methods learn from blanks.")
    found = evidence.blank_verdicts if evidence else [unused] * len(plate.blank_ids)
    found = found + [Verdict("warn", "Empty blank: skipped.")] * len(empty)
    return _named(plate, plate.blank_ids.append(empty), found, "blank", mocks)


def batch_tables(
    plate: Plate, model: LognormalFit, screening: Screening
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two tables from the mocks that passed.

    The first has each batch's bias and noise, and its drift from the saved fit or else from the
    other batches. The second has each mock's log efficiencies less the common ones, with the s.d.
    that noise gives.
    """
    kept, level, rows = screening.kept, plate.settings.level, []
    batch = plate.experiment.batch[plate.mock_ids[kept]]
    found = readings(model, plate.controls[kept])
    for name in sorted(set(batch)):
        own = (batch == name).to_numpy()
        row = [name, int(own.sum()), *protocol_quality(found.subset(own), level, plate.rng())]
        if plate.saved:
            drift = drift_from_fit(model, found.subset(own), plate.batch_code(name), level)
        else:
            drift = drift_from_others(model, found, own, level)
        if np.isnan(drift.p_value):
            rows.append([*row, *[np.nan] * 5, ""])
        else:
            rows.append([*row, *drift[:3], drift_bound(drift.upper), drift.p_value, drift.verdict])
    cells = mock, taxon = np.nonzero(found.weight > 0)
    chart = {
        "sample": batch.index[mock],
        "batch": batch.to_numpy()[mock],
        "taxon": plate.taxa[model.panel[taxon]],
        "departure": common_departures(model, found)[cells],
        "sd": found.weight[cells] ** -0.5,
    }
    table = pd.DataFrame(rows, columns=_BATCH_COLUMNS.split())
    rates = model.background.cross_talk.rate[[plate.batch_code(name) for name in table["batch"]]]
    table["cross_talk_rate"] = np.nan if plate.saved else rates  # a saved rate is another plate's
    return table, pd.DataFrame(chart)


def _named(
    plate: Plate, ids: pd.Index, verdicts: Iterable[Verdict], role: str, mocks: pd.Index
) -> pd.DataFrame:
    """A verdict's other library is a row of `mocks` and then the samples."""
    others, rows = mocks.append(plate.sample_ids), []
    for sample, found in zip(ids, verdicts, strict=True):
        other = repr(others[found.other]) if found.other >= 0 else ""
        reason = found.reason.format(other=other, taxa=listing(plate.taxa[list(found.taxa)]))
        rows.append((sample, found.verdict, reason, role))
    return pd.DataFrame(rows, columns=["sample", "verdict", "reason", "role"])
