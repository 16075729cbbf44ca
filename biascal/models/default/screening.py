"""Judge each control against its label and its peers, by medians, before anything is fitted."""

import warnings
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import logit

from biascal.models.default.libraries import Libraries
from biascal.simplex import Array, closure, l1_distance, perturb

FEWEST_READS = 50
_SHALLOW, _SHALLOW_SHARE = 500, 0.01  # also too few: under both, the latter of the usual depth
_MOSTLY, _FOREIGN = 0.5, 0.1  # shares of a control's reads: its members', and too many others
_FEWEST_SAMPLES = 5  # to know what a plate's samples look like
_FAR, _UNUSUAL = 0.6, 0.3  # L1 distances; noise of s.d. 0.35 gives about 0.27
_DROPOUT, _DROPOUT_EXPECTED = 0.03, 30


class Verdict(NamedTuple):
    """`reason` may hold `{other}`, another library, and `{taxa}`, for the caller to name."""

    verdict: Literal["pass", "warn", "fail"]
    reason: str
    other: int = -1
    taxa: tuple[int, ...] = ()


@dataclass(frozen=True)
class Screening:
    """A verdict for each control, and the cells (controls by taxa) that may be fitted."""

    verdicts: list[Verdict]
    used: Array

    @property
    def kept(self) -> Array:
        return np.array([verdict.verdict != "fail" for verdict in self.verdicts], dtype=bool)


def screen_controls(
    controls: Libraries, nominal: Array, samples: Libraries, spike_in: bool, dilute: bool
) -> Screening:
    """Fail controls that are empty or not what their label says; a noisy one only warns.

    With `dilute`, contamination is expected, so a control may be mostly foreign reads even if
    no cleaner one vouches for it.
    """
    reads, batch = controls.reads, controls.batch
    if not len(reads):
        return Screening([], nominal > 0)
    members = np.flatnonzero(nominal.any(axis=0))
    seen, label = reads[:, members], nominal[:, members]
    depth = seen.sum(axis=1) if spike_in else reads.sum(axis=1)
    own_share = (seen * (label > 0)).sum(axis=1) / np.maximum(depth, 1)
    verdicts = {row: found for row, found in _alone(seen, label, depth, own_share) if found}
    if not spike_in:
        for row in np.flatnonzero(_like_samples(controls, nominal, samples, dilute)).tolist():
            reason = f"{1 - own_share[row]:.0%} of its reads are not from its members, and look "
            verdicts.setdefault(row, Verdict("fail", reason + "like the samples': swapped?"))

    candidate = ~np.isin(np.arange(len(reads)), list(verdicts))
    trusted = candidate & (own_share >= _MOSTLY)
    if not trusted.any() and dilute:
        trusted = candidate
    used = nominal > 0
    # Few molecules make a dilute mock noisy, so it may lie further from its label.
    far = _FAR * np.where(dilute & (own_share < _MOSTLY), 1.5, 1)
    if trusted.any():
        dropout = _dropouts(seen, label, batch, trusted)
        used[:, members] &= ~dropout
        peers = _among_peers(seen * ~dropout, closure(label * ~dropout), batch, trusted, far)
    for row in np.flatnonzero(candidate).tolist():
        found = peers[row] if trusted.any() else Verdict("fail", "")
        foreign = f"{1 - own_share[row]:.0%} of its reads are not from its members"
        if own_share[row] < _MOSTLY and (found.verdict == "fail" or not trusted.any()):
            found = Verdict("fail", f"{foreign}: swapped, mislabelled, or a spike-in?")
        elif found.verdict != "fail" and dropout[row].any():
            reason = "Dropout of {taxa}; its other members are used."
            found = Verdict("warn", reason, taxa=tuple(members[dropout[row]]))
        elif found.verdict == "pass" and own_share[row] < 1 - _FOREIGN:
            found = Verdict("warn", f"{foreign}, but those agree with its label.")
        verdicts[row] = found
    return Screening([verdicts[row] for row in range(len(reads))], used)


def _alone(
    seen: Array, label: Array, depth: Array, own_share: Array
) -> list[tuple[int, Verdict | None]]:
    """The failures that need no peer."""
    fewest = max(FEWEST_READS, min(_SHALLOW, _SHALLOW_SHARE * np.median(depth)))
    expected = label * (own_share * depth)[:, None]
    awaited = expected >= _DROPOUT_EXPECTED
    lacking = (awaited & (seen < 0.003 * expected)).sum(axis=1)

    def judge(row: int) -> Verdict | None:
        if depth[row] < fewest:
            return Verdict("fail", f"Almost no reads ({depth[row]:.0f}).")
        if own_share[row] * depth[row] < FEWEST_READS:
            return Verdict("fail", "Almost none of its reads are from its members: swapped?")
        if lacking[row] > awaited[row].sum() / 2:
            return Verdict("fail", f"{lacking[row]} of its members are missing: mislabelled?")
        return None

    return [(row, judge(row)) for row in range(len(seen))]


def _like_samples(controls: Libraries, nominal: Array, samples: Libraries, dilute: bool) -> Array:
    """Controls with as many foreign reads as most samples have, and of the same taxa.

    Kept, such a control would teach that the samples' own taxa are reagents. Low input excuses
    it: a far lower biomass than the clean controls, three controls whose foreign reads rise as in
    a dilution series or, with `dilute`, that none is clean.
    """
    outside = ~nominal.any(axis=0)
    foreign = closure(controls.reads)[:, outside]
    share, theirs = foreign.sum(axis=1), closure(samples.spaced(100).reads)[:, outside]
    alike = share > _FOREIGN
    clean = ~alike
    soiled = logit(share[share > _FOREIGN / 2].clip(max=0.999))
    graded = len(soiled) > 2 and np.ptp(soiled) > np.log(4)
    if len(theirs) < _FEWEST_SAMPLES or graded or (dilute and not clean.any()):
        return np.zeros_like(alike)
    alike &= share > np.quantile(theirs.sum(axis=1), 0.25) / 2
    for row in np.flatnonzero(alike):
        alike[row] = (
            np.quantile(np.minimum(theirs, foreign[row]).sum(axis=1), 0.25) > share[row] / 3
        )
    usual = controls.biomass[clean & (controls.biomass > 0)]
    return alike & ~(controls.biomass < (np.median(usual) / 3 if len(usual) else 0))


def median_efficiency(seen: Array, label: Array, method: str = "linear") -> Array:
    """Tukey's median polish of log(reads / nominal), over controls and taxa."""
    with np.errstate(divide="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a taxon in none of these controls has no median
        ratios = np.where(label > 0, np.log((seen + 0.5) / label), np.nan)
        ratios = ratios[(label > 0).sum(axis=1) > 1]
        logs = np.zeros(label.shape[1])
        for _ in range(6 if len(ratios) else 0):
            level = np.nanmedian(ratios - logs, axis=1, keepdims=True)
            ordered = np.sort(ratios - level, axis=0)
            count = (~np.isnan(ordered)).sum(axis=0)
            low, high = np.take_along_axis(ordered, np.array([(count - 1) // 2, count // 2]), 0)
            logs = np.nan_to_num(high if method == "higher" else (low + high) / 2)
    return np.exp(logs)


def _dropouts(seen: Array, label: Array, batch: Array, trusted: Array) -> Array:
    """Members that one control all but lacks although its peers show them; a few at most."""
    dropout = np.zeros(seen.shape, bool)
    for number in np.unique(batch):
        rows = batch == number
        peers = trusted & rows if (trusted & rows).sum() > 1 else trusted
        shares = perturb(label[rows], median_efficiency(seen[peers], label[peers], "higher"))
        expected = shares * (seen * (label > 0))[rows].sum(axis=1, keepdims=True)
        # A lone control may come from another protocol, so only a near-total loss counts.
        ratio = _DROPOUT if peers is not trusted else _DROPOUT / 10
        dropout[rows] = (expected >= _DROPOUT_EXPECTED) & (seen[rows] < ratio * expected)
    few = dropout.sum(axis=1) <= np.maximum((label > 0).sum(axis=1) // 5, 1)
    return dropout & few[:, None]


def _among_peers(
    seen: Array, label: Array, batch: Array, trusted: Array, far: Array
) -> list[Verdict]:
    """Calibrate each control with its batch's median efficiencies, and compare with its label."""
    overall = perturb(seen + 1e-9, 1 / median_efficiency(seen[trusted], label[trusted]))
    calibrated, decisive = overall.copy(), np.ones(len(seen), bool)
    for number in np.unique(batch[trusted]):
        rows, peers = batch == number, trusted & (batch == number)
        own = perturb(seen + 1e-9, 1 / median_efficiency(seen[peers], label[peers]))
        agree = l1_distance(own, label)[peers].max() < _UNUSUAL
        if peers.sum() > 2 or (peers.sum() == 2 and agree):
            calibrated[rows] = own[rows]
        elif peers.sum() == 2:
            decisive[peers] = trusted.sum() > 2
        else:
            decisive[peers] = len(np.unique(batch[trusted])) > 3

    distance = l1_distance(calibrated, label)
    usual = np.median(distance[trusted]) if trusted.sum() > 2 else 0
    verdicts = []
    for row, own_distance in enumerate(distance):
        to_labels = l1_distance(calibrated[row], label)
        nearest = int(to_labels.argmin())
        unusual = own_distance > max(_UNUSUAL, 2.5 * usual)
        after = f"L1 distance {own_distance:.2f} from its label once calibrated"
        if unusual and to_labels[nearest] < min(own_distance / 3, max(_UNUSUAL / 2, 2 * usual)):
            reason = f"{after}; it fits the label of {{other}}: swapped?"
            verdicts.append(Verdict("fail", reason, nearest))
        elif own_distance > max(far[row], 3 * usual) and decisive[row]:
            verdicts.append(Verdict("fail", f"{after}, far beyond its peers: mislabelled?"))
        elif unusual:
            verdicts.append(Verdict("warn", f"{after}; kept, and it widens the intervals."))
        else:
            alone = trusted.sum() == 1 and trusted[row]
            verdicts.append(
                Verdict("pass", "Holds its members; no peer." if alone else f"{after}.")
            )
    return verdicts
