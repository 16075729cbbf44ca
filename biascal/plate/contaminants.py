"""The table of contaminants."""

import pandas as pd

from biascal.models.lognormal.fit import LognormalFit
from biascal.plate.reading import Plate


def contaminant_table(plate: Plate, model: LognormalFit) -> pd.DataFrame:
    """Each taxon found where it should not be, its likely source, and the evidence."""
    columns = ["taxon", "source", "reagent_profile", "mean_share_in_samples", "part_subtracted"]
    return pd.DataFrame(columns=columns)
