"""Learn the reagents from some controls, and accept them only if no spill does as well."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from biascal.models.contamination import priors
from biascal.models.contamination.classify import Classes, classify, first_guess, settle
from biascal.models.contamination.dilution import dilution_evidence, is_series
from biascal.models.contamination.pool import Pool, Sources, learn_pool
from biascal.models.contamination.reagents import Reagents, reagent_chances
from biascal.models.contamination.spills import enriched, excess_over_donors, trace_spills
from biascal.models.libraries import NEW_BATCH, Libraries
from biascal.simplex import Array

_SEARCH_CELLS, _LAST_CELLS = 30_000, 300_000  # enough to settle the markers, and then all taxa
_LEAST_LISTED = 0.02  # libraries of the plate in which a contaminant is expected


class Learned(NamedTuple):
    """Some reagents, and whether their fit settled."""

    reagents: Reagents
    converged: bool


def learn_batches(
    whole: Sources, foreign: Libraries, n_batches: int
) -> tuple[list[Learned], Array]:
    """The whole plate's reagents, then those of each batch whose own blanks show some.

    Also returns each batch's place in that list, or -1. Where blanks show nothing, the mocks'
    `foreign` reads stand in for them, and then the samples with the least biomass.
    """
    samples, blanks = whole.samples, whole.controls[whole.controls.depth >= priors.FEWEST_READS]
    if not (pooled := learn_reagents(whole._replace(controls=blanks))):
        pooled = learn_reagents(whole._replace(controls=foreign, are_blanks=False))
        if not (pooled and pooled.reagents.confirmed):
            pooled = _from_poorest(whole) or pooled
    learned = [pooled] if pooled else []
    of_batch = np.full(n_batches + 1, len(learned) - 1)
    known = reagent_chances((each.reagents for each in learned), samples.n_taxa)
    for batch in set(blanks.batch) & set(samples.batch) - {NEW_BATCH}:
        own = [
            each[np.isin(each.batch, (batch, NEW_BATCH))] for each in (blanks, whole.mocks, samples)
        ]
        if len(own[2]) == len(samples):
            continue
        sources = whole._replace(controls=own[0], mocks=own[1], samples=own[2], known=known)
        found = learn_reagents(sources)
        if pooled and not (found and found.reagents.confirmed):
            # The plate's reagents are not subtracted from a batch whose blanks all but lack them.
            found = _doubted(pooled) if own[0].mean_shares @ known < priors.LEAKED[0] else None
        if found:
            of_batch[batch] = len(learned)
            learned.append(found)
    return learned, of_batch


def learn_reagents(sources: Sources) -> Learned | None:
    """None if the controls hold nothing that a spill does not explain better.

    The search starts twice: from the taxa that are enriched in the controls, and from those in
    excess of each control's own donor. The start with the stronger evidence is kept.
    """
    controls, samples = sources.controls, sources.samples
    if not controls.reads.nnz or not len(sources.mocks) + len(samples):
        return None
    whole = sources.mocks + samples[_spaced(samples, _LAST_CELLS)]
    rows, weights = _spaced(whole, _SEARCH_CELLS), whole.table(_weights(whole, sources))
    part, weight = whole[rows], weights[rows].data

    broad, narrow = 1.0 * enriched(controls, samples), excess_over_donors(controls, samples)
    differ = np.abs(broad - narrow) @ controls.shares > priors.EXCEPTION * len(controls)
    pools = (_pool(sources, excess) for excess in ((broad, narrow) if differ else (narrow,)))
    starts = (settle(part, weight, pool, first_guess(part, pool)) for pool in pools if pool)
    weighed = [(*_against_spills(sources, part, classes), classes) for classes in starts]
    if not weighed:
        return None
    evidence, excess, start = max(weighed, key=lambda each: each[0])
    # Blanks that are mostly suspects may be spills, but the dirtiest samples may as well be blanks.
    suspects = np.median(controls.sum_rows(controls.shares * start.chance[controls.column]))
    plausible = evidence > 0 or (sources.are_blanks and suspects > 0.5)
    if not plausible or not (pool := _pool(sources, excess)):
        return None

    if not sources.are_blanks:  # a mock's suspects are no leak after all
        foreign = np.flatnonzero(~sources.members[sources.mocks.column])
        weights.data[foreign] = np.maximum(excess, start.chance[controls.column])
    classes = settled = settle(part, weights[rows].data, pool, start)
    if len(part) < len(whole):
        classes = classify(whole, weights.data, pool, settled)
    # What a mock should not hold may have come with it, unless it rises as the mocks are diluted.
    in_mocks = sources.mocks.sum_rows(sources.mocks.shares * classes.chance[sources.mocks.column])
    confirmed = evidence >= priors.EVIDENCE and (sources.are_blanks or is_series(in_mocks))
    reagents = replace(classes.reagents, confirmed=bool(confirmed))
    listed = reagents.reagent.prevalence * (len(whole) + len(controls)) > _LEAST_LISTED
    return Learned(reagents.among(listed), settled.converged)


def _pool(sources: Sources, excess: Array) -> Pool | None:
    """None if the controls hold nothing in `excess` but the mock's members."""
    pool = learn_pool(sources, excess)
    return pool if (pool.found * ~sources.members > 0.5).any() else None


def _against_spills(sources: Sources, plate: Libraries, classes: Classes) -> tuple[float, Array]:
    """The evidence that the controls are richer in these reagents than any spill would be.

    Also returns, by cell of the controls, the chance of an excess over the spill.
    """
    controls, suspected = sources.controls, classes.chance > 0.5
    # A taxon that was chosen for nothing but its excess cannot also be the proof of that excess.
    chosen = expit(priors.EVIDENCE - 1 - classes.log_bayes_factor) * (plate.mean_shares > 0)
    spills = trace_spills(controls, sources.samples, suspected, chosen)
    surprise = -np.log(spills.p_value + 1e-12)
    share = plate.sum_rows(plate.shares * suspected[plate.column])
    # Biomass vouches for the suspects only so far as they are what the controls hold.
    held = controls.mean_shares @ (suspected * (1 - chosen))
    evidence = (surprise - priors.EVIDENCE / 2).sum()
    evidence += held * dilution_evidence(share, plate.biomass)
    above = controls.reads.data > np.exp(priors.SCATTER) * spills.leaked
    return evidence, np.maximum(spills.excess, above & suspected[controls.column])


def _from_poorest(whole: Sources) -> Learned | None:
    """Take the samples with least biomass for blanks. Their taxa may be real: none is confirmed."""
    samples = whole.samples
    order = np.argsort(np.maximum(samples.biomass, 0), kind="stable")
    measured = [np.isfinite(each.biomass).sum() for each in (samples, whole.mocks)]
    n = min(int(sum(measured) * priors.LEAKED[0]), measured[0], priors.PRIOR_WEIGHT)
    guess = learn_reagents(whole._replace(controls=samples[order[:n]], samples=samples[order[n:]]))
    return _doubted(guess) if guess and guess.reagents.confirmed else None


def _doubted(learned: Learned) -> Learned:
    return learned._replace(reagents=replace(learned.reagents, confirmed=False))


def _weights(plate: Libraries, sources: Sources) -> Array:
    """By cell: its worth as evidence, none if it is a mock's member or may have leaked in."""
    mocks, foreign = sources.mocks, ~sources.members[sources.mocks.column]
    weight = plate.shares / (plate.shares + priors.RARE * plate.mean_shares[plate.column])
    weight[: mocks.reads.nnz] = 0
    weight[np.flatnonzero(foreign)] = excess_over_donors(mocks.only(foreign), sources.samples)
    return np.asarray(weight)


def _spaced(plate: Libraries, cells: int) -> Array:
    """Rows that stand for the plate, whatever their order, with about so many `cells`."""
    step = min(plate.reads.nnz // cells + 1, max(len(plate) // (2 * priors.MOST_INDEPENDENT), 1))
    order = np.argsort(plate.sum_rows(plate.reads.data * (plate.column + 1)), kind="stable")
    return np.sort(order[::step])
