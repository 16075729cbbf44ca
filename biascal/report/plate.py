"""The report of `calibrate`: first whether the plate can be trusted, then the evidence."""

from collections.abc import Mapping

import pandas as pd

from biascal.io.matching import match_summary
from biascal.plate.calibrated import Calibrated
from biascal.plate.validate import HeldOut
from biascal.plots import plate as plots
from biascal.report.page import Page
from biascal.report.validation import add_validation

_SEVERITY = {"fail": 0, "warn": 1, "pass": 2}


def plate_page(result: Calibrated) -> str:
    """One offline page."""
    checked = result.held_out or "There is no held-out validation."
    page = Page("Calibration report")
    _trust(page, result, checked)
    _controls(page, result)
    _efficiencies(page, result)
    if len(result.samples):
        _samples(page, result)
    page.heading("Held-out validation")
    if isinstance(checked, str):
        page.text(checked, "warn")
    else:
        add_validation(page, checked)
    _contaminants(page, result)
    _batches(page, result)
    _extras(page, {name: table.head for name, table in result.further.items()})
    page.heading("Methods, for a paper")
    page.text(result.methods_text, "quote")
    return page.html()


def _trust(page: Page, result: Calibrated, checked: HeldOut | str) -> None:
    page.heading("Can I trust this plate?")
    verdicts = result.controls["verdict"].value_counts()
    doubts = [f"{verdicts['fail']} of the controls and blanks failed"] if "fail" in verdicts else []
    if not result.fit.has_controls(result.plate.controls.samples.batch).all():
        doubts.append("some batches have no control")
    if isinstance(checked, str):
        doubts.append("nothing could be held out to test the calibration")
    if not isinstance(checked, str) and not checked.sound:
        page.text("Not as it stands: the calibration did poorly on held-out controls.", "fail")
    elif doubts:
        page.text(f"With care: {'; '.join(doubts)}.", "warn")
    else:
        page.text("Yes, for the measured taxa: no control failed, and calibration held up.", "pass")
    points = [result.summary(), *(() if isinstance(checked, str) else checked.findings)]
    if len(result.samples):
        share = result.samples["measured_share"].median()
        points.insert(1, f"Measured taxa make up {share:.1%} of the median sample.")
    page.bullets([*points, result.guarantee])
    page.heading("Assumed or left out", 3)
    page.bullets(result.notices or ["Nothing further."])


def _controls(page: Page, result: Calibrated) -> None:
    if result.controls.empty:
        return
    page.heading("Controls")
    worst_first = result.controls.sort_values(
        "verdict", key=lambda v: v.map(_SEVERITY), kind="stable"
    )
    page.table(worst_first[["sample", "role", "verdict", "reason"]], 15, "controls.csv")
    if (result.matches["member"] != result.matches["feature"]).any():
        page.heading("How members were matched", 3)
        page.table(match_summary(result.matches), whole="matches.csv")


def _efficiencies(page: Page, result: Calibrated) -> None:
    page.heading("Efficiencies")
    bias, level = result.bias, result.plate.settings.level
    span = bias.groupby("batch")["efficiency"].agg(lambda own: own.max() / own.min()).max()
    basis = result.calibration.standard or "the nominal table"
    page.text(
        f"The best detected of the measured taxa is read {span:.1f} times as well as the worst. "
        f"Calibrated results are shares of whatever {basis} counts, such as cells or 16S copies."
    )
    partial = (
        bias["taxon"].nunique() > plots.MOST_TAXA or bias["batch"].nunique() > plots.MOST_BATCHES
    )
    page.figure(
        plots.efficiencies(bias),
        f"Efficiencies with {100 * level:g}% intervals, for one taxon at a time."
        + (" A selection; all are in bias.csv." if partial else ""),
    )


def _samples(page: Page, result: Calibrated) -> None:
    page.heading("Before and after")
    first = next(result.calibrated_parts())
    shares = result.samples.set_index("sample")["measured_share"][first["sample"].unique().tolist()]
    typical = shares.sort_values(kind="stable").index[len(shares) // 2]
    page.figure(
        plots.one_sample(first[first["sample"] == typical]),
        f"Abundant taxa of {typical}, a typical sample. The intervals are for all taxa at once.",
    )
    page.heading("Measured share")
    if len(result.shares.panel) == len(result.plate.taxa):
        page.text("Every taxon is in the controls, so each sample is measured in full.")
        return
    page.text(
        "A taxon that no control holds has an unknown efficiency. Its own interval is wide, and it "
        "widens those of the rest. The panel columns of calibrated.csv leave such taxa out."
    )
    page.figure(plots.measured_share(result.samples), "The measured share of each sample.")


def _contaminants(page: Page, result: Calibrated) -> None:
    table = result.contaminants
    if table.empty:
        return
    page.heading("Contaminants")
    sources = "; ".join(f"{name}: {n}" for name, n in table["source"].value_counts().items())
    page.text(
        f"Taxa found where they should not be, by likely source ({sources}). Their expected reads "
        "are subtracted, no taxon is deleted, and the intervals allow for what is left in doubt."
    )
    if result.samples["reagent_share"].gt(0).any():
        page.figure(plots.contamination(result.samples), "Estimated reagent reads in each sample.")
    shown = (
        "taxon",
        "source",
        "reagent_profile",
        "blanks_with_it",
        "mocks_with_it",
        "part_subtracted",
    )
    page.table(table.filter(shown), 10, "contaminants.csv")


def _batches(page: Page, result: Calibrated) -> None:
    table = result.batches
    if not table["p_value"].notna().any():
        return
    saved = result.plate.saved
    page.heading("Does the saved calibration still apply?" if saved else "Drift between batches")
    page.text(
        f"Drift is the range R over taxa of the change in log efficiency from "
        f"{'the saved calibration' if saved else 'the other batches'}, with model-based bounds. "
        "Without a batch's own controls, drift could leave an L1 error of up to 2 tanh(R/4), "
        "given here at the upper bound of R."
    )
    shown = [
        "batch",
        "controls",
        "drift",
        "drift_lower",
        "drift_upper",
        "drift_l1_bound",
        "p_value",
    ]
    page.table(table[shown], whole="batches.csv")
    page.figure(
        plots.control_chart(result.control_chart),
        "Control chart. The band is three times the noise; red controls lie beyond it.",
    )
    if len(table) > 1:
        page.heading("Bias and noise of each batch")
        page.text(
            "To choose a protocol, look at the noise: a large but steady bias calibrates better "
            "than a small, noisy one. Noise needs replicate controls within the batch."
        )
        page.figure(plots.bias_and_noise(table), "Ranked by noise, with model-based intervals.")


_EXTRAS = {
    "absolute": (
        "Absolute abundance",
        "Amounts in the unit of the spike or load. The model-based intervals include the error of "
        "that amount and of the efficiencies. In a fold change between samples of one batch, a "
        "spike cancels every efficiency; a total load does not, because the shares still depend "
        "on them. Noise, and the error of each sample's own spike or load, never cancel.",
    ),
    "ratios": ("Ratios", "Each taxon over the reference, with model-based intervals."),
    "fold_changes": (
        "Fold changes",
        "The second sample over the first, with model-based intervals. Within a batch, "
        "efficiencies cancel from the fold change of a ratio, but not from that of a share.",
    ),
}


def _extras(page: Page, extras: Mapping[str, pd.DataFrame]) -> None:
    for name, table in extras.items():
        page.heading(_EXTRAS[name][0])
        page.text(f"{_EXTRAS[name][1]} The first rows of {name}.csv:")
        page.table(table.head(10))
