"""A paragraph for a paper's methods, from what was really done."""

import pandas as pd

from biascal import __version__
from biascal.plate.fitting import Fitted
from biascal.plate.reading import Plate
from biascal.plate.validate import HeldOut


def methods_text(
    plate: Plate, fitted: Fitted, samples: pd.DataFrame, tested: HeldOut | None
) -> str:
    """Plain sentences, to be pasted. `samples` is the table of `sample_summary.csv`."""
    saved, used, measured = fitted.calibration, int(fitted.kept.sum()), len(fitted.fit.panel)
    mocks = f"{used} mock-community control{'s' * (used > 1)}"
    sentences = [
        f"Taxonomic bias was corrected with biascal {__version__} under the multiplicative model "
        "of McLaren, Willis and Callahan (2019, eLife 8:e46923).",
        f"The efficiencies of {measured} taxa were taken from "
        + ("a saved calibration" if plate.saved else mocks)
        + (f" ({saved.standard})" if saved.standard else "")
        + (f", by {saved.batch_column}" if saved.batch_column else "")
        + f", using {plate.method.summary}.",
    ]
    if not plate.saved and (dropped := len(plate.experiment.nominal) - used):
        sentences.append(f"Checks of the controls excluded {dropped} more.")
    sentences += fitted.fit.description()
    if not measured:
        sentences = [
            f"Contamination was modelled with biascal {__version__}. There was no mock community, "
            "so taxonomic bias was not corrected."
        ]
    if (subtracted := samples["subtracted_share"].mean()) > 0:
        sentences.append(
            f"The reads expected from reagents and cross-talk were subtracted: {subtracted:.1%} of "
            "a sample on average."
        )
    sentences.append(
        f"The {100 * plate.settings.level:g}% intervals are {plate.method.intervals}, for all taxa "
        "of a sample at once."
    )
    if tested:
        ours, raw = tested.validation.iloc[0], tested.validation.iloc[1]
        sentences.append(
            f"They contained the nominal composition in {ours['contained']} of {ours['n']} "
            f"held-out controls (mean width over present taxa {ours['present_width']:.3f}); the "
            f"median L1 error was "
            f"{ours['median_l1']:.3f}, against {raw['median_l1']:.3f} uncalibrated."
        )
    return " ".join(sentences)
