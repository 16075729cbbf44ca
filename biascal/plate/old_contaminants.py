"""The table of contaminants."""

import numpy as np
import pandas as pd

from biascal.models.default.adapter import Model
from biascal.plate.reading import Plate


def contaminant_table(plate: Plate, model: Model) -> pd.DataFrame:
    """Each taxon found where it should not be, its likely source, and the evidence."""
    background, reagents = model.fit.background, model.fit.background.reagents
    table = pd.DataFrame({"taxon": plate.taxa, "source": ""})
    table["reagent_profile"] = reagents.profile[-1] if reagents else 0.0
    if (evidence := model.evidence) and not plate.saved:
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

    samples = plate.controls.samples
    if len(samples):
        seen = samples.sum_columns(samples.reads.data / samples.depth[samples.row])
        kept = samples.sum_columns(model.own_reads(samples) / samples.depth[samples.row])
        table["mean_share_in_samples"] = seen / len(samples)
        table["part_subtracted"] = 1 - kept / np.where(seen > 0, seen, np.nan)
    table = table[(table["source"] != "") & (not plate.method.from_manuscript)]
    return table.sort_values("reagent_profile", ascending=False, kind="stable", ignore_index=True)
