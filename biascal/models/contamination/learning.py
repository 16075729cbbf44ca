"""Learn the reagents from some controls, and accept them only if no leak explains those as well."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from biascal.models.contamination import priors
from biascal.models.contamination.classify import Classes, classify, first_guess, hear, settle
from biascal.models.contamination.reagents import Reagents
from biascal.models.contamination.spills import enriched, excess_over_donors, trace_spills
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_MOST_LIBRARIES = 200  # enough to settle the markers; the last round sees every library


class Witnesses(NamedTuple):
    """What the reagents are learned from.

    Attributes
    ----------
    controls
        The reads that should not be in some blanks, or else in some mocks.
    are_blanks
        If not, a taxon may have come with the mock.
    mocks, samples
        The libraries whose taxa may follow the level. Only samples are donors.
    members
        By taxon: whether the mocks should hold it.
    known
        By taxon: its chance of being a reagent, as another fit found it.
    """

    controls: Libraries
    are_blanks: bool
    mocks: Libraries
    samples: Libraries
    members: Array
    known: Array


class Learned(NamedTuple):
    """The reagents, the log odds that they and not a leak fill the controls, and convergence."""

    reagents: Reagents
    evidence: float
    converged: bool


def learn_reagents(witnesses: Witnesses) -> Learned | None:
    """None if the controls hold nothing that a leak does not explain better.

    The search starts twice: from the taxa in excess of the plate's mean, and from those still in
    excess of each control's own donor. The start with the stronger evidence is kept.
    """
    controls, samples = witnesses.controls, witnesses.samples
    whole = witnesses.mocks + samples
    if not controls.reads.nnz or not len(whole):
        return None
    plate = _spaced(whole)
    telling = _telling(whole, witnesses)
    weights = telling[plate].data
    part = whole[plate]

    def fit(excess: Array, start: Classes | None = None) -> Classes | None:
        testimony = hear(controls, excess, _prior(witnesses, excess))
        if not (testimony.witnessed * ~witnesses.members > 0.5).any():
            return None
        classes = settle(
            part, weights, testimony, start or first_guess(part, testimony, ~witnesses.members)
        )
        if start and len(part) < len(whole):
            last = classify(whole, telling.data, testimony, classes)
            return last._replace(converged=classes.converged)
        return classes

    broad = 1.0 * enriched(controls, samples)
    narrow = excess_over_donors(controls, samples)
    differ = np.abs(broad - narrow) @ controls.shares > priors.EXCEPTION[0] * len(controls)
    found = [classes for excess in (broad, narrow)[: 1 + differ] if (classes := fit(excess))]
    weighed = [(*_weigh(witnesses, part, classes), classes) for classes in found]
    evidence, excess, classes = max(weighed, key=lambda each: each[0], default=(0, None, None))
    if evidence <= 0 or not (classes := fit(excess, classes)):
        return None
    reagents = replace(classes.reagents, confirmed=evidence >= priors.EVIDENCE)
    listed = reagents.reagent.prevalence * (len(whole) + len(controls)) > priors.REAGENT_ONLY[1]
    return Learned(reagents.among(listed), evidence, classes.converged)


def _prior(witnesses: Witnesses, excess: Array) -> Array:
    controls, (likely, doubtful, _) = witnesses.controls, priors.REAGENT_ONLY
    if not witnesses.are_blanks:
        return np.full(controls.n_taxa, np.nan)
    witnessed = np.minimum(controls.sum_columns(excess), 1) * ~witnesses.members
    held = controls.sum_columns(controls.shares) > 0
    return np.maximum(np.maximum(likely * witnessed, doubtful * held), witnesses.known / 2)


def _weigh(witnesses: Witnesses, plate: Libraries, classes: Classes) -> tuple[float, Array]:
    """The evidence that the controls are richer in these reagents than any leak would be.

    Also returns, by cell of the controls, the chance of an excess over the leak.
    """
    controls, suspected = witnesses.controls, classes.chance > 0.5
    spills = trace_spills(controls, witnesses.samples, suspected)
    marked = controls.shares * suspected[controls.column]
    # Taxa that the samples hold and do not vouch for were chosen for their excess in the controls.
    chosen = expit(2 - classes.support) * (plate.mean_shares > 0)
    chosen = controls.sum_rows(marked * chosen[controls.column]) / (
        controls.sum_rows(marked) + 1e-9
    )
    surprise = np.maximum(-np.log(spills.p_value + 1e-12) - 10 * chosen, 0)
    evidence = (surprise - 1.5).sum()

    known = plate.biomass > 0
    if known.sum() > 2:
        share = plate.sum_rows(plate.shares * suspected[plate.column])[known]
        odds = logit(np.clip(share, 1e-4, 0.995))
        ratio = (odds.var() + 0.1) / ((odds + np.log(plate.biomass[known])).var() + 0.1)
        evidence += (known.sum() - 1) / 2 * max(np.log(ratio), 0)
    above = (marked > 0) & (controls.reads.data > np.exp(priors.LEAK_SCATTER) * spills.leaked)
    return evidence, np.maximum(spills.excess, above)


def _telling(plate: Libraries, witnesses: Witnesses) -> Array:
    """The weight of each cell as evidence: none if it is a mock's member or may be cross-talk."""
    mocks, reads = witnesses.mocks, plate.reads.data
    stray = 4 * priors.CROSS_TALK[0] * plate.depth[plate.row] * plate.mean_shares[plate.column]
    weight, foreign = reads / (reads + stray), ~witnesses.members[mocks.column]
    weight[: mocks.reads.nnz] = 0
    weight[np.flatnonzero(foreign)] = excess_over_donors(mocks.only(foreign), witnesses.samples)
    return plate.table(weight)


def _spaced(plate: Libraries) -> Array:
    """Rows that stand for the plate, whatever their order."""
    order = np.argsort(plate.sum_rows(plate.reads.data * (plate.column + 1)), kind="stable")
    return np.sort(order[:: -(-len(order) // _MOST_LIBRARIES)])
