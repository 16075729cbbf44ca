"""Spills: the part of a blank or mock that came from other libraries, which may be any part.

A spill brings all of a donor's taxa in proportion. So its size shows in the taxa that are not
suspected reagents, and only what stands well above it is evidence of reagents.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import expit, ndtr, softmax

from biascal.models.contamination import priors
from biascal.models.libraries import Libraries
from biascal.simplex import Array, closure

_SHAPE = priors.SCATTER**-2


class Spills(NamedTuple):
    """What leaked into some controls.

    Attributes
    ----------
    leaked, excess
        By cell: the reads that the leak accounts for, and the chance that there are more.
    donor
        By control: the sample that the leak is most like, or -1 for their mean.
    p_value
        By control: the chance that a leak alone would be as rich in the suspected reagents.
    """

    leaked: Array
    excess: Array
    donor: Array
    p_value: Array


def mock_share(libraries: Libraries, mock: Array) -> Array:
    """By library: how much of it can be the mock, whose shares by taxon are given.

    A leak brings every member, so this is the lower quartile of their ratios to the mock.
    """
    members = np.flatnonzero(mock)
    if not len(members) or not len(libraries):
        return np.zeros(len(libraries))
    ratios = libraries.table(libraries.shares)[:, members].toarray() / mock[members]
    weights = np.sqrt(mock[members])
    return np.asarray(np.quantile(ratios, 0.25, axis=1, weights=weights, method="inverted_cdf"))


def excess_chance(controls: Libraries, leak: Array, together: bool = False) -> Array:
    """By cell: the chance that its share is more than the `leak`'s.

    The log likelihood ratio is the negative binomial's. Controls that agree on a taxon may add
    theirs up, if `together`.
    """
    share, needed = controls.shares, priors.EVIDENCE
    seen = np.maximum(share * _molecules(controls)[controls.row], 1)
    mean = seen * (leak + 1e-12) / (share + 1e-12)
    log_ratio = seen * np.log(seen / mean)
    log_ratio -= (seen + _SHAPE) * np.log((seen + _SHAPE) / (mean + _SHAPE))
    if together:
        total = controls.sum_columns(np.sign(share - leak) * np.minimum(log_ratio, needed))
        log_ratio = np.maximum(log_ratio, total[controls.column])
    return np.asarray(expit(2 * (log_ratio - needed)) * (share > leak))


def _molecules(controls: Libraries) -> Array:
    """By control: the molecules that a leak is taken to have."""
    return np.asarray(np.maximum(2 * np.diff(controls.reads.indptr), priors.MOLECULES))


def enriched(controls: Libraries, samples: Libraries) -> Array:
    """By cell: whether its taxon's geometric mean share is twice as high in the controls."""

    def mean_log(libraries: Libraries) -> Array:
        logs = libraries.sum_columns(np.log1p(libraries.shares / priors.RARE))
        return np.asarray(logs / max(np.count_nonzero(libraries.depth), 1))

    return (mean_log(controls) - mean_log(samples) > priors.SCATTER)[controls.column]


def excess_over_donors(controls: Libraries, samples: Libraries) -> Array:
    """By cell: the chance of an excess over the leak, before anything is known of reagents."""
    odd = enriched(controls, samples) + excess_chance(
        controls, samples.mean_shares[controls.column]
    )
    return trace_spills(controls, samples, controls.sum_columns(odd) > 0.5).excess


def trace_spills(
    controls: Libraries, samples: Libraries, suspected: Array, chosen: Array | None = None
) -> Spills:
    """Find each control's donor from the taxa that are not `suspected` (by taxon) to be reagents.

    Every sample, and their mean, has a chance that falls as a power of its Hellinger distance: an
    exact copy names its donor, and a loose likeness leaves many. The p-value leaves out the part
    of each suspect that is `chosen`.
    """
    row, column, share = controls.row, controls.column, controls.shares
    donors = vstack([samples.table(samples.shares), csr_array(samples.mean_shares[None])], "csr")
    molecules = _molecules(controls)[:, None]
    dirty, clean = donors @ (1.0 * suspected), donors @ (1.0 - suspected)
    other = controls.sum_rows(share * ~suspected[column])[:, None]
    overlap = (controls.table(np.sqrt(share) * ~suspected[column]) @ donors.sqrt().T).toarray()
    distance = np.maximum(1 - overlap / np.sqrt(clean * other + 1e-12), 0) + priors.RARE
    chance = softmax(-np.minimum(other * molecules / 2, priors.EVIDENCE) * np.log(distance), axis=1)

    def log_odds(part: Array, rest: Array) -> Array:
        return np.asarray(np.log((part * molecules + 0.1) / (rest * molecules + 0.1)))

    # Reagents that the samples all but lack must not vouch for the taxa that they do hold.
    held = suspected[column] & (samples.mean_shares[column] > priors.RARE * share)
    marked = controls.sum_rows(share * held)[:, None]
    marked = np.where(marked > priors.EXCEPTION, marked, np.maximum(1 - other, 0))
    if chosen is not None:
        suspect = share * suspected[column]
        unproved = controls.sum_rows(suspect * chosen[column])
        marked *= 1 - (unproved / (controls.sum_rows(suspect) + 1e-12))[:, None]
    gap = log_odds(marked, other) - log_odds(dirty, clean)
    counting = 1 / (dirty * molecules + 0.5) + 1 / (clean * molecules + 0.5)
    # Log-normal scatter of variance v leaves a distance of v / 8, and about v / 2 in the log odds.
    tail = ndtr(-gap / np.sqrt(np.minimum(4 * distance, priors.SCATTER**2) + counting))
    # The other taxa cannot rule out a donor that has next to none.
    possible = np.maximum(chance, (dirty > priors.LEAKED[1]) / len(dirty))

    # Reagents reach every library. Taxa that most samples lack may be another kind of specimen.
    apart = np.median(dirty) < priors.RARE * dirty[-1]
    p_value = np.maximum((possible * tail).sum(axis=1), apart * np.mean(dirty > 0.5))

    rate = chance * (chance > 1e-3) * np.minimum(other / (clean + 1e-12), 1)
    leak = (csr_array(rate) @ donors)[row, column] if len(row) else share
    donor = chance.argmax(axis=1)
    return Spills(
        np.minimum(leak, share) * controls.depth[row],
        excess_chance(controls, leak, together=True),
        np.where(donor < len(samples), donor, -1),
        p_value,
    )


def mock_profile(mocks: Libraries, nominal: Array) -> Array:
    """By taxon: the members' mean shares as sequenced."""
    return np.nan_to_num(closure(mocks.mean_shares * nominal.any(axis=0)))
