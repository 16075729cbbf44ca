"""Judge whether each control is what its label says, before it is used.

The default model gives each library a small chance of being unrelated to its label, and screening
reads the posterior of that. A control that agrees with its label or with a replicate is never
taken for mislabelled.
"""

from dataclasses import dataclass

import numpy as np

from biascal.models.base import Controls, Verdict
from biascal.models.lognormal.posterior import Mocks, detected, failure_chances
from biascal.models.lognormal.priors import FAR, FEWEST_READS, FOREIGN, NEAR, STARVED
from biascal.simplex import Array, closure, l1_distance, perturb


@dataclass(frozen=True)
class Screening:
    """A verdict for each control."""

    verdicts: list[Verdict]

    @property
    def kept(self) -> Array:
        return np.array([verdict.verdict != "fail" for verdict in self.verdicts], dtype=bool)


def screen_controls(controls: Controls, spike_in: bool = False) -> Screening:
    """Fail the controls that are empty, are samples, or are not their label; a noisy one warns."""
    members = controls.members
    if not len(members):
        return Screening([])
    seen, label = controls.mocks.reads[:, members].toarray(), controls.nominal[:, members]
    held = seen * (label > 0)
    shares = np.nan_to_num(closure(held))
    foreign = 1 - held.sum(axis=1) / np.maximum(controls.mocks.depth, 1)
    from_label = l1_distance(shares, label)
    is_replicate = _distances(label, label) < 1e-9
    agrees = is_replicate & (_distances(shares, shares) < NEAR) & ~np.eye(len(label), dtype=bool)
    replicated = (agrees & (held.sum(axis=1) >= FEWEST_READS)).any(axis=1)
    due = label * held.sum(axis=1, keepdims=True)
    awaited = STARVED * due > 1
    lacking = (awaited & (held < STARVED**2 * due)).sum(axis=1)
    # Reads of another mock's members tell of a swap between mocks, which the model judges.
    outside = 1 - seen.sum(axis=1) / np.maximum(controls.mocks.depth, 1)
    suspect = (outside > FOREIGN) | (foreign > 0.5)

    verdicts = {}
    for row, depth in enumerate(controls.mocks.depth):
        not_members = f"{foreign[row]:.0%} of its reads are not from its members"
        if depth < FEWEST_READS:
            verdicts[row] = Verdict("fail", f"Almost no reads ({depth:.0f}).")
        elif held[row].sum() < FEWEST_READS:
            verdicts[row] = Verdict(
                "fail", "Almost none of its reads are from its members: swapped?"
            )
        elif suspect[row] and _is_sample(controls, row, from_label[row], replicated[row]):
            verdicts[row] = Verdict(
                "fail", f"{not_members}, and they look like the samples': swapped?"
            )
        elif lacking[row] > awaited[row].sum() / 2 and (suspect[row] or not replicated[row]):
            verdicts[row] = Verdict(
                "fail", f"{lacking[row]} of its members are missing: mislabelled?"
            )

    rows = np.setdiff1d(np.arange(len(label)), list(verdicts))
    if len(rows):
        vouched = (replicated | (from_label < NEAR)) & ((foreign < FOREIGN) | spike_in)
        found = _by_the_model(seen[rows], label[rows], controls.batch[rows], vouched[rows])
        for row, verdict in zip(rows.tolist(), found, strict=True):
            if verdict.verdict == "pass" and foreign[row] > FOREIGN and not spike_in:
                reason = (
                    f"{foreign[row]:.0%} of its reads are not from its members; the rest are used."
                )
                verdict = Verdict("warn", reason)
            other = int(rows[verdict.other]) if verdict.other >= 0 else -1
            verdicts[row] = verdict._replace(other=other, taxa=tuple(members[list(verdict.taxa)]))
    return Screening([verdicts[row] for row in range(len(label))])


def _distances(rows: Array, others: Array) -> Array:
    return np.array([l1_distance(row, others) for row in rows])


def _is_sample(controls: Controls, row: int, from_label: float, replicated: bool) -> bool:
    """Whether nothing sets a control that is full of other taxa apart from the plate's samples.

    A mock that has caught reads is still richer in its members than the samples are, or has them
    in the proportions of its label or of its replicates. The samples count as replicates if they
    hold the members alike, as in a dilution series or a spike-in.
    """
    samples, columns = controls.samples, np.flatnonzero(controls.nominal[row])
    if (from_label < NEAR and len(columns) > 1) or (replicated and from_label < FAR):
        return False
    own = controls.mocks.reads[[row]][:, columns].toarray()[0]
    if len(samples) < 4:  # too few for quartiles
        return bool(from_label > FAR and own.sum() < controls.mocks.depth[row] / 2)
    theirs = samples.reads[:, columns].toarray()
    alike = np.quantile(l1_distance(closure(theirs + 1e-9), closure(own)), 0.25) < NEAR
    usual = np.quantile((theirs + 1) / samples.depth[:, None], 0.75, axis=0)
    richer = np.median(own / controls.mocks.depth[row] / usual) > 2
    return not (richer or (alike and from_label < FAR))


def _by_the_model(seen: Array, label: Array, batch: Array, vouched: Array) -> list[Verdict]:
    measured = detected(seen, label)[0]
    run = np.unique(batch, return_inverse=True)[1]
    efficiency, failed = np.ones(seen.shape), np.zeros(len(seen), bool)
    fitted = (seen * label)[:, measured].any(axis=1)
    if fitted.all() and len(seen) > 1:
        chance, logs = failure_chances(
            Mocks(seen[:, measured], label[:, measured], run, np.zeros(len(run)))
        )
        efficiency[:, measured] = np.exp(logs[run])
        # A run's only mock cannot be told from an odd run.
        failed = (chance > 0.5) & (np.bincount(run)[run] > 1)
    due = perturb(label * measured, efficiency) * (seen * (label > 0)).sum(axis=1, keepdims=True)
    distance = np.nan_to_num(
        _distances(perturb(seen, measured / efficiency), closure(label * measured))
    )

    def judge(row: int) -> Verdict:
        own, nearest = distance[row, row], int(distance[row].argmin())
        after = f"L1 distance {own:.2f} from its label once calibrated"
        dropouts = np.flatnonzero((seen[row] < STARVED * due[row]) & (STARVED * due[row] > 1))
        if len(seen) == 1:
            return Verdict("pass", "Holds its members; no peer.")
        if own > NEAR and not vouched[row]:
            if distance[row, nearest] < min(own / 3, NEAR):
                return Verdict(
                    "fail", f"{after}; it fits the label of {{other}}: swapped?", nearest
                )
            if failed[row] and own > 2 * NEAR:
                return Verdict("fail", f"{after}, far beyond its peers: mislabelled?")
        if len(dropouts):
            return Verdict(
                "warn",
                "Dropout of {taxa}; kept, and it widens the intervals.",
                taxa=tuple(dropouts),
            )
        if own > NEAR:
            return Verdict("warn", f"{after}; kept, and it widens the intervals.")
        return Verdict("pass", f"{after}.")

    return [judge(row) for row in range(len(seen))]
