"""A paragraph for a paper's methods, from what was really done."""

from biascal import __version__
from biascal.plate.calibrated import Calibrated
from biascal.plate.validate import Validation

_MODELS = {
    "default": "a log-normal model with counting noise and a heavy-tailed background",
    "conformal": "a log-normal model, with split conformal intervals",
    "one-control": "one control in each batch, with counting noise alone",
    "contamination": "a contaminated multinomial model",
    "dm": "a contaminated Dirichlet-multinomial model",
    "dm-envelope": "a contaminated Dirichlet-multinomial model, with an envelope over refits",
}


def methods_text(result: Calibrated, checked: Validation | None) -> str:
    """Plain sentences, to be pasted."""
    given, fit = result.given, result.fitted.default
    settings, saved = given.settings, result.calibration
    used = result.controls_used
    source = (
        "a saved calibration" if given.saved else f"{used} mock-community control{'s'[: used > 1]}"
    )
    sentences = [
        f"Taxonomic bias was corrected with biascal {__version__} under the multiplicative model "
        "of McLaren, Willis and Callahan (2019, eLife 8:e46923).",
        f"The efficiencies of {len(result.fitted.panel)} taxa were taken from {source}"
        + (f" ({saved.standard})" if saved.standard else "")
        + (f", by {saved.batch_column}" if saved.batch_column else "")
        + f", using {_MODELS[settings.method]}.",
    ]
    if not given.saved and (dropped := len(given.experiment.nominal) - used):
        sentences.append(f"Checks of the controls excluded {dropped} more.")
    if not result.fitted.other:
        error = (
            f"to have a log-scale error of {fit.nominal_error:g}" if fit.nominal_error else "exact"
        )
        sentences.append(f"The nominal compositions were assumed {error}.")
        if fit.efficiencies.noise.replicate_df < 1:
            sentences.append("Without replicate controls, the noise between samples was assumed.")
        if len(fit.panel) < len(given.taxa):
            sentences.append(
                "Taxa absent from the controls were given the mean efficiency, with an uncertainty "
                "from the spread among the measured taxa and in published mocks."
            )
    if fit.background.reagents and not settings.from_manuscript:
        sentences.append(
            "Reagent contaminants were learned from negative controls or the mocks' foreign reads, "
            "and subtracted in part."
        )
    kind = "a sensitivity envelope" if settings.method == "dm-envelope" else "model-based"
    sentences.append(
        f"The {100 * settings.level:g}% intervals are {kind}, for all taxa of a sample at once."
    )
    if checked:
        ours, raw = checked.validation.iloc[0], checked.validation.iloc[1]
        sentences.append(
            f"They contained the nominal composition in {ours['contained']} of {ours['n']} "
            f"held-out controls (mean width {ours['mean_width']:.3f}); the median L1 error was "
            f"{ours['median_l1']:.3f}, against {raw['median_l1']:.3f} uncalibrated."
        )
    return " ".join(sentences)
