"""The table of contaminants."""

import numpy as np
import pandas as pd

from biascal.models.contamination import Background
from biascal.models.contamination.fit import Evidence
from biascal.models.contamination.reagents import reagent_chances
from biascal.models.libraries import Libraries
from biascal.plate.reading import Plate
from biascal.simplex import Array, closure

_FEWEST_STRAYS = 5  # in all controls together, for a taxon to be listed as cross-talk
_WORTH_NAMING = 0.1  # the chance or prevalence from which a possible reagent is listed


def contaminant_table(
    plate: Plate, background: Background, evidence: Evidence | None, changes: pd.DataFrame
) -> pd.DataFrame:
    """Each taxon found where it should not be, its likely source, and the evidence.

    `changes` is the plate's `change_table`.
    """
    controls, samples = plate.controls, plate.controls.samples
    table = pd.DataFrame({"taxon": plate.taxa, "source": "", "reagent_profile": 0.0})
    if evidence:
        absent = controls.nominal[controls.mocks.row, controls.mocks.column] == 0
        mocks, blanks = controls.mocks, controls.blanks
        for name, libraries, unwanted, reagent in (
            ("blanks", blanks, blanks.reads.data, evidence.blank_reagent),
            ("mocks", mocks, mocks.reads.data * absent, background.reagent_reads(mocks)),
        ):
            unwanted = unwanted * (name == "blanks" or not plate.settings.spike_in)
            other = np.maximum(unwanted - reagent, 0)
            table[f"{name}_with_it"] = libraries.sum_columns(reagent + other > 0).astype(int)
            table[f"reagent_reads_in_{name}"] = libraries.sum_columns(reagent).round()
            table[f"other_reads_in_{name}"] = libraries.sum_columns(other).round()
        strays = table.filter(like="other_reads").sum(axis=1) >= _FEWEST_STRAYS
        table.loc[strays, "source"] = "cross-talk"
        table.loc[table["reagent_reads_in_blanks"] >= _FEWEST_STRAYS, "source"] = "unconfirmed"
        table["biomass_correlation"] = biomass_correlation(mocks + samples)
    _name_reagents(table, background)
    table.loc[background.with_mock > 0, "source"] = "comes with the mock"
    if len(samples):
        means = changes.set_index("taxon").loc[plate.taxa].reset_index()
        table["mean_share_in_samples"] = means["observed"]
        table["part_subtracted"] = (means["subtracted"] / means["observed"]).clip(0, 1).round(12)
    table = table[table["source"] != ""]
    return table.sort_values("reagent_profile", ascending=False, kind="stable", ignore_index=True)


def biomass_correlation(plate: Libraries) -> Array:
    """Of each taxon's log share with log biomass, within batches; NaN without biomass."""
    plate = plate[plate.biomass > 0]
    if len(plate) < 3:
        return np.full(plate.n_taxa, np.nan)
    batches = (plate.batch == np.unique(plate.batch)[:, None]).astype(float)
    biomass = np.log(plate.biomass)
    biomass -= closure(batches) @ biomass @ batches
    # Logs are measured from the share of one read, so that a zero stays zero.
    logs = plate.table(np.log1p(plate.shares * np.median(plate.depth)))
    squares = (logs**2).sum(axis=0) - (1 / batches.sum(axis=1)) @ (batches @ logs) ** 2
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(biomass @ logs / np.sqrt(squares * (biomass @ biomass)))


def _name_reagents(table: pd.DataFrame, background: Background) -> None:
    """Fill in the profile, averaged over the batches' reagents, and mark the taxa in it."""
    used = [background.reagents[each] for each in set(background.reagents_of_batch) - {-1}]
    profile, strength = np.zeros((2, len(table)))
    sure = np.zeros(len(table), bool)
    for reagents in used:
        taxa = reagents.taxa
        found = np.maximum(
            reagent_chances([reagents], len(table))[taxa], reagents.reagent.prevalence
        )
        profile[taxa] += closure(reagents.expected) / len(used)
        strength[taxa] = np.maximum(strength[taxa], found)
        sure[taxa] |= reagents.confirmed & (found > 0.5)
    table["reagent_profile"] = profile
    table.loc[strength > _WORTH_NAMING, "source"] = "unconfirmed"
    table.loc[sure, "source"] = "reagent"
