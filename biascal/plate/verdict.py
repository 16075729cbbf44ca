"""One verdict on a plate, with its reasons."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd

from biascal.errors import listing, worded
from biascal.plate.fitting import Fitted
from biascal.plate.reading import Plate
from biascal.plate.roles import labelled_as_controls
from biascal.plate.scores import as_promised
from biascal.plate.validate import HeldOut
from biascal.simplex import closure

SEVERITY = ("fail", "warn", "pass")
MUCH_UNWANTED = 0.1  # of the average sample's reads
MOSTLY = 0.5  # of one library's reads
MUCH_FOREIGN = 0.2  # of a library's reads, from other libraries or outside a mock's label
MUCH_CROSS_TALK = 0.05  # of a library's reads
MUCH_SPILT = 0.1  # of a sample's reads, from the mock
ABUNDANT = 0.02  # of the mocks' reads, for a taxon that their label lacks
STARVED = 0.25  # a member's share of the mocks' reads, over its nominal share
LITTLE_MEASURED = 0.05  # of the median sample
LARGE_ERROR = 0.25  # L1, of the median held-out mock
VACUOUS_WIDTH, VACUOUS_RATIO = 0.5, 10  # a member's upper bound less its lower; and over its share
BY_CHANCE = 0.01  # below this, so few contained mocks are not put down to luck

Reason = tuple[str, str]  # a severity and a sentence


class Verdict(str):
    """The text "pass", "warn" or "fail", with `reasons`: sentences, the gravest first.

    >>> verdict = Verdict.of([("pass", "Little changed."), ("warn", "One mock failed.")])
    >>> verdict == "warn", verdict.reasons
    (True, ('One mock failed.', 'Little changed.'))
    """

    reasons: tuple[str, ...]
    severities: tuple[str, ...]

    @classmethod
    def of(cls, reasons: Iterable[Reason]) -> Self:
        """The gravest of the reasons' severities."""
        ordered = sorted(reasons, key=lambda reason: SEVERITY.index(reason[0]))
        verdict = cls(ordered[0][0])
        verdict.severities = tuple(severity for severity, _ in ordered)
        verdict.reasons = tuple(worded(sentence) for _, sentence in ordered)
        return verdict

    @property
    def headline(self) -> str:
        """The verdict and what to do about it."""
        advice = {
            "pass": "The checks found nothing against these results.",
            "warn": "Read the reasons before you use these results.",
            "fail": "Do not use these results as they stand.",
        }
        return f"Verdict: {self}. {advice[self]}"


def judge_plate(
    plate: Plate,
    fitted: Fitted,
    tested: HeldOut | None,
    samples: pd.DataFrame,
    changes: pd.DataFrame,
    contaminants: pd.DataFrame,
) -> Verdict:
    """Weigh the checks, the hold-out and what changed. The tables are those of `Calibrated`."""
    return Verdict.of(
        [
            *_held_out(plate, fitted, tested),
            *_controls(plate, fitted),
            *_mock_contents(plate, fitted, contaminants),
            *_samples(plate, fitted, samples),
            *_suspects(plate, contaminants),
            *_changes(plate, samples, changes),
        ]
    )


def _held_out(plate: Plate, fitted: Fitted, tested: HeldOut | None) -> Iterator[Reason]:
    if not len(fitted.fit.panel):
        yield "warn", "There is no mock, so bias is not corrected: only contaminants are removed."
    elif not tested:
        yield "warn", "No mock could be held out, so nothing tests the calibration on these data."
    if not tested:
        return
    ours = tested.validation.iloc[0]
    large = not ours["median_l1"] <= LARGE_ERROR
    if not tested.helps:
        yield "fail" if large else "warn", tested.findings[0]
    elif large:
        yield "warn", f"{tested.findings[0]} That is still a large error."
    else:
        yield "pass", tested.findings[0]
    held = tested.predictions.query("nominal > 0")
    major = held[held["nominal"] >= held["nominal"].median()]
    wide = ours["present_width"] > VACUOUS_WIDTH
    if not tested.holds:
        possible = as_promised(ours["contained"], ours["n"], plate.settings.level, BY_CHANCE)
        yield "warn" if possible else "fail", tested.findings[1]
    elif wide or (major["upper"] > VACUOUS_RATIO * major["nominal"]).mean() > MOSTLY:
        yield "warn", f"{tested.findings[1]} They are so wide that they say little."
    else:
        yield "pass", tested.findings[1]


def _controls(plate: Plate, fitted: Fitted) -> Iterator[Reason]:
    for role, rows in fitted.controls.groupby("role"):
        if len(failed := rows[rows["verdict"] == "fail"]):
            yield (
                "warn",
                f"Of {len(rows)} {role}{'s' * (len(rows) > 1)}, {listing(failed['sample'], 4)} "
                f"failed. {failed['sample'].iloc[0]!r}: {failed['reason'].iloc[0]}",
            )
    if evidence := fitted.evidence:
        judged = fitted.controls.set_index("sample")["verdict"][plate.blank_ids].to_numpy()
        leaked = evidence.blank_leaked * (judged == "warn")
        if len(full := plate.blank_ids[leaked > MUCH_FOREIGN].unique()):
            yield (
                "warn",
                f"Up to {leaked.max():.0%} of the reads of blank {listing(full, 4)} leaked in from "
                "other libraries, so the samples may have leaked into each other too.",
            )
    if len(rates := fitted.batches.set_index("batch")["cross_talk_rate"].dropna()):
        each = ", ".join(f"{percent(rate)} in {name!r}" for name, rate in rates.nlargest(4).items())
        yield (
            "warn" if rates.max() > MUCH_CROSS_TALK else "pass",
            "Cross-talk, the share of a library's reads that come from the others, is "
            f"{each if len(rates) > 1 else percent(rates.max())}.",
        )
    yield from (("warn", sentence) for sentence in fitted.batch_warnings)
    if labels := labelled_as_controls(plate.experiment.sheet, plate.sample_ids):
        yield (
            "warn",
            f"Calibrated as samples, but labelled as mocks or blanks: {listing(labels, 6)} "
            f"({next(iter(labels.values()))}). If they are, give them to --controls or --blanks.",
        )


def _mock_contents(plate: Plate, fitted: Fitted, contaminants: pd.DataFrame) -> Iterator[Reason]:
    """Reads in the mocks that their label does not explain."""
    mocks = plate.controls[fitted.kept]
    if plate.settings.spike_in or not len(mocks.nominal):
        return
    shares, held = closure(mocks.counts), mocks.nominal > 0
    foreign = shares.sum(axis=1, where=~held)
    if len(full := plate.mock_ids[fitted.kept][foreign > MUCH_FOREIGN]):
        yield (
            "warn",
            f"Up to {foreign.max():.0%} of the reads of mock {listing(full, 4)} are not from its "
            "members: reagents, leaks from the samples, or a wrong label.",
        )
    # A member under another name shows as a foreign taxon, which few reagents are as steady as.
    usual = pd.Series(np.median(shares * ~held.any(axis=0), axis=0), plate.taxa)
    usual = usual[usual > ABUNDANT].sort_values(ascending=False)
    starved = (shares * held).sum(axis=0) < STARVED * (1 - foreign) @ mocks.nominal
    if not starved.any():
        usual = usual.drop(contaminants.query("source == 'reagent'")["taxon"], errors="ignore")
    if len(usual):
        beside = f", while {listing(plate.taxa[starved], 4)} got few reads" * bool(starved.any())
        yield (
            "warn",
            f"Not in the mocks' label, yet {usual.sum():.0%} of their reads: "
            f"{listing(plate.labels(usual.index), 4)}{beside}. Such a taxon is unmeasured. If it "
            "is a member, add it to the label or match it with --name-map.",
        )


def _samples(plate: Plate, fitted: Fitted, samples: pd.DataFrame) -> Iterator[Reason]:
    unwanted = samples[["reagent_share", "subtracted_share"]].max(axis=1)
    mostly = samples.assign(unwanted=unwanted).query(f"unwanted > {MOSTLY}")
    if unwanted.mean() > MUCH_UNWANTED or len(mostly):
        named = listing(mostly.sort_values("unwanted", ascending=False)["sample"], 4)
        yield (
            "warn",
            f"Contamination is heavy: {unwanted.mean():.0%} of the average sample's reads"
            + (f", and most of {named}" if named else "")
            + ". The results lean on the model of it, so use the bounds.",
        )
    spilt = samples.query(f"leaked_mock_share > {MUCH_SPILT}")
    if len(spilt := spilt.sort_values("leaked_mock_share", ascending=False)):
        yield (
            "warn",
            f"Up to {spilt['leaked_mock_share'].max():.0%} of a sample's reads are leaked mock: "
            f"{listing(spilt['sample'], 6)}. Their estimates keep those reads.",
        )
    if len(fitted.fit.panel) and (share := samples["measured_share"].median()) < LITTLE_MEASURED:
        yield (
            "warn",
            f"The mock's taxa make up only {percent(share)} of the median sample, so the "
            "correction for bias changes next to nothing. The bias of the other taxa is unknown.",
        )


def _suspects(plate: Plate, contaminants: pd.DataFrame) -> Iterator[Reason]:
    if "mean_share_in_samples" not in contaminants:
        return
    kept = contaminants.query("source == 'unconfirmed'").set_index("taxon")["mean_share_in_samples"]
    if kept.sum() > MUCH_UNWANTED:
        yield (
            "warn",
            f"Taxa that may be reagents make up {kept.sum():.0%} of the average sample: "
            f"{listing(plate.labels(kept.sort_values(ascending=False).index), 4)}. The evidence is "
            "too weak to subtract them; see contaminants.csv.",
        )


def _changes(plate: Plate, samples: pd.DataFrame, changes: pd.DataFrame) -> Iterator[Reason]:
    if not len(samples):
        yield "pass", "There are no samples besides the controls."
        return
    removed, most = samples["subtracted_share"], samples["subtracted_share"].idxmax()
    if removed[most] > 0:
        yield (
            "pass",
            f"Removed as contaminants: {percent(removed.mean())} of the average sample's reads. "
            f"The most was {percent(removed[most])}, in {samples['sample'][most]!r}.",
        )
    else:
        yield "pass", "No reads were removed as contaminants."
    measured = samples["measured_share"].median()
    top = changes[changes["mean_change"] >= 0.0005].head(3)
    moved = "; ".join(
        f"{name!r} from {percent(row.observed)} to {percent(row.estimate)}"
        for name, row in zip(plate.labels(top["taxon"]), top.itertuples(), strict=True)
    )
    yield (
        "pass",
        f"The median sample moved by an L1 distance of {samples['l1_change'].median():.2f}, of at "
        "most 2"
        + (f", and is {percent(measured)} measured taxa." if measured else ".")
        + (f" The taxa that moved most, as mean shares: {moved}." if moved else ""),
    )


def percent(share: Any) -> str:
    """A share to two significant digits.

    >>> [percent(share) for share in (0, 0.00002, 0.00123, 0.456, 1)]
    ['0%', 'under 0.01%', '0.12%', '46%', '100%']
    """
    if 0 < share < 1e-4:
        return "under 0.01%"
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"
