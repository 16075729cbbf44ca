"""Tables that say whether a plate's controls can be trusted."""

import numpy as np
import pandas as pd

from biascal.bounds.radius import drift_bound
from biascal.errors import listing
from biascal.models.default.background import Evidence
from biascal.models.default.drift import Readings, drift_from_fit, drift_from_others, readings
from biascal.models.default.fit import DefaultFit
from biascal.models.default.screening import Screening, Verdict
from biascal.plate.batch_quality import protocol_quality
from biascal.plate.reading import PlateInput
from biascal.simplex import closure

_BATCH_COLUMNS = (
    "batch controls bias bias_lower bias_upper noise noise_lower noise_upper "
    "drift drift_lower drift_upper drift_l1_bound p_value verdict"
)


def verdict_table(
    given: PlateInput, screening: Screening, evidence: Evidence | None
) -> pd.DataFrame:
    """Sample, verdict, reason and role of every control and blank."""
    donors = given.controls.append(given.samples)

    def row(sample: str, found: Verdict, role: str, others: pd.Index) -> tuple[str, ...]:
        other = repr(others[found.other]) if found.other >= 0 else ""
        reason = found.reason.format(other=other, taxa=listing(given.taxa[list(found.taxa)]))
        if found.verdict == "fail" and role == "control":
            kept = given.settings.from_manuscript and not given.saved
            reason += " Kept: this method uses every control." if kept else " Left out."
        return sample, found.verdict, reason, role

    pairs = zip(given.controls, screening.verdicts, strict=True)
    rows = [row(sample, found, "control", donors) for sample, found in pairs]
    if evidence and not given.settings.from_manuscript:
        donors = given.controls[evidence.controls].append(given.samples)
        pairs = zip(given.blanks, evidence.blank_verdicts, strict=True)
        rows += [row(sample, found, "blank", donors) for sample, found in pairs]
    else:
        unused = "Not used: only a new fit by the default or conformal method learns from blanks."
        rows += [(sample, "warn", unused, "blank") for sample in given.blanks]
    for sample in given.empty_controls:
        is_mock = sample in given.experiment.nominal.index
        kind = ("fail", "No reads. Left out.", "control") if is_mock else _EMPTY_BLANK
        rows.append((sample, *kind))
    return pd.DataFrame(rows, columns=["sample", "verdict", "reason", "role"])


_EMPTY_BLANK = ("warn", "Empty blank: skipped.", "blank")


def contaminant_table(
    given: PlateInput, fit: DefaultFit, evidence: Evidence | None
) -> pd.DataFrame:
    """Each taxon found where it should not be, its likely source, and the evidence."""
    background, reagents = fit.background, fit.background.reagents
    table = pd.DataFrame({"taxon": given.taxa, "source": ""})
    table["reagent_profile"] = reagents.profile[-1] if reagents else 0.0
    if evidence:
        for name, (reagent, leaked) in (("blanks", evidence.blanks), ("mocks", evidence.mocks)):
            table[f"{name}_with_it"] = (reagent + leaked > 0).sum(axis=0)
            table[f"reagent_reads_in_{name}"] = reagent.sum(axis=0).round()
            table[f"other_reads_in_{name}"] = leaked.sum(axis=0).round()
        table.loc[table.filter(like="other_reads").sum(axis=1) > 4, "source"] = "cross-talk"
        correlation = evidence.biomass_correlation
        table["biomass_correlation"] = correlation if correlation.any() else np.nan
    table.loc[table["reagent_profile"] > 0, "source"] = "reagent"
    if reagents:
        table.loc[reagents.unconfirmed, "source"] = "unconfirmed"
    table.loc[background.variant > 0, "source"] = "comes with the mock"

    samples = given.plate.samples.spaced(500)
    if len(samples):
        seen = closure(samples.reads).sum(axis=0)
        kept = (background.own_reads(samples) / samples.depth).sum(axis=0)
        table["mean_share_in_samples"] = seen / len(samples)
        table["part_subtracted"] = 1 - kept / np.where(seen > 0, seen, np.nan)
    table = table[table["source"] != ""]
    return table.sort_values("reagent_profile", ascending=False, kind="stable", ignore_index=True)


def control_readings(
    given: PlateInput, fit: DefaultFit, screening: Screening
) -> tuple[pd.Series, Readings]:
    """The batch of each control that passed, and what those say about the measured taxa."""
    plate, kept = given.plate, screening.kept
    found = readings(fit, plate.controls[kept], plate.nominal[kept], screening.used[kept])
    return given.experiment.batch[given.controls[kept]], found


def batch_table(given: PlateInput, fit: DefaultFit, screening: Screening) -> pd.DataFrame:
    """Each batch's bias and noise, and its drift from the saved fit or from the other batches."""
    batch, found = control_readings(given, fit, screening)
    level, rows = given.settings.level, []
    for name in sorted(set(batch)):
        own = (batch == name).to_numpy()
        row = [name, int(own.sum()), *protocol_quality(found, own, level, given.rng())]
        if given.saved:
            code = given.batches.index(name) if name in given.batches else -1
            drift = drift_from_fit(fit, found, own, code, level)
        else:
            drift = drift_from_others(fit, found, own, level)
        if np.isnan(drift.p_value):
            rows.append([*row, *[np.nan] * 5, ""])
        else:
            rows.append([*row, *drift[:3], drift_bound(drift.upper), drift.p_value, drift.verdict])
    return pd.DataFrame(rows, columns=_BATCH_COLUMNS.split())


def chart_table(given: PlateInput, fit: DefaultFit, screening: Screening) -> pd.DataFrame:
    """Each control's log efficiencies less the common ones, with the s.d. that noise gives."""
    batch, found = control_readings(given, fit, screening)
    departures = found.departures(fit.efficiencies.log_mean[-1][fit.in_panel])
    rows, columns = np.nonzero(found.weight > 0)
    return pd.DataFrame(
        {
            "sample": batch.index[rows],
            "batch": batch.to_numpy()[rows],
            "taxon": given.taxa[fit.panel[columns]],
            "departure": departures[rows, columns],
            "sd": found.weight[rows, columns] ** -0.5,
        }
    )
