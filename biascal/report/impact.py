"""The report of `impact`."""

from biascal.plate.impact.workflow import Impact
from biascal.plots.impact import fold_changes
from biascal.report.page import Page

_SHOWN = ("measure", "taxon", "raw", "raw_conclusion", "calibrated", "lower", "upper", "holds")


def impact_page(result: Impact) -> str:
    """Which conclusions survive, then each comparison's figures."""
    page = Page("What bias does to the conclusions")
    page.bullets([*result.summary(), *result.notices])
    if result.calibrated:
        page.text(
            f"A conclusion survives if at least {result.level:.0%} of the plausible efficiencies "
            "lead to it too. It falls if as many do not, and is reversed if they say the opposite. "
            "The model-based bounds cover the calibration's uncertainty; the tests cover the "
            "variation between samples, taken as independent."
        )
    else:
        page.text(
            "There are no controls. A result is invariant if no bias common to all samples can "
            "change it. For the other shares, the flipping bias is the smallest ratio of best to "
            "worst efficiency that would undo the fold change; real protocols often exceed 20.",
            "warn",
        )
    table = result.conclusions
    for (first, second), changes in result.fold_changes.groupby(["first", "second"], sort=False):
        page.heading(f"{second} against {first}")
        own = table[table["second"] == second].filter((*_SHOWN, "verdict")).drop(columns="taxon")
        page.table(own)
        page.text("Diversity: the difference of means. Distance: the mean between groups.", "aside")
        shares = changes[changes["measure"] == "share"]
        page.figure(fold_changes(shares), "The shares with the clearest raw change.")
        found = shares[shares["raw_conclusion"] != "no difference"].sort_values("flipping_bias")
        if len(found):
            page.heading("Changed shares, the most fragile first (natural logs)", 3)
            found = found.filter((*_SHOWN[1:], "flipping_bias", "verdict"))
            page.table(found, 15, "group_fold_changes.csv")
    page.heading("Dominant taxon")
    dominant = table[table["measure"] == "dominant"].rename(columns={"first": "group"})
    shown = ("group", "taxon", "calibrated_taxon", "holds", "verdict")
    page.table(dominant.filter(shown))
    return page.html()
