"""Put every sample on the scale of a reference, by bridges that specimens in common provide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit, logit, stdtrit

from biascal.errors import InputError
from biascal.regression.bridging import Bridge, LogRatios
from biascal.regression.design import Design
from biascal.regression.solution import Data, without
from biascal.regression.weighted import reciprocal
from biascal.simplex import Array
from biascal.sparse import cell_rows, with_cells

TAIL_DF = 5  # of the Student's distribution of a specimen's quirk, for intervals
_READS_TO_COMPARE = 2  # expected in a library of the reference specimen's harmonic mean depth
_ZERO = 1e-7


@dataclass(frozen=True)
class Route:
    """The differences that single specimens measure, and how they add up to each sample's bias.

    Attributes
    ----------
    design
        Its specimens are those that may serve as references.
    weights
        Differences by samples. A specimen's weighted sum of logs measures the difference.
    needs
        Samples by differences: the multiples that lead from the reference's scale to the sample's.
    linked
        False, with no needs, for a sample that no chain of specimens links to the reference.
    """

    design: Design
    weights: Array
    needs: Array
    linked: Array


class Shares(NamedTuple):
    """Harmonised shares and their one-taxon bounds, stored where the samples have reads."""

    estimate: csr_array
    lower: csr_array
    upper: csr_array


def plan_route(design: Design, columns: Sequence[str], mixture: Array | None = None) -> Route:
    """Choose independent differences between rows of the design, best replicated first.

    The reference is a column's first level, a slope's mean, or a random effect's average level.
    Samples of different known compositions (codes in `mixture`) are different specimens.

    Raises
    ------
    InputError
        If a column carries no bias.
    """
    formula = design.formula
    for column in columns:
        if column in formula.specimen or column not in formula.columns:
            raise InputError(
                f"--harmonise {column}: name a column that the formula has after the specimen, "
                'such as Protocol in "0 + Specimen + Protocol".'
            )
    # What depends on the specimen is its quirk, and other columns' random effects are noise.
    terms = (tuple(c for c in term if c not in formula.specimen) for term in formula.bias)
    bias = tuple(sorted(dict.fromkeys(filter(None, terms)), key=len))
    random = tuple(term for term in formula.random if set(term) & set(columns))
    design = design.with_terms(bias=bias, random=random)
    if mixture is not None:
        design = Design(design.formula, design.sheet.assign(**{"": pd.Categorical(mixture)}))
        design = design.with_terms(specimen=(*formula.specimen, ""))
    sheet = design.sheet.copy()
    for column in columns:
        values = sheet[column]
        sheet[column] = values.mean() if design.is_slope(column) else values.cat.categories[0]
    reference, rows = design.columns_for(sheet), design.layout.bias
    for block in design.random_blocks:
        reference[:, block] = 1 / (block.stop - block.start)

    samples = pd.Series(design.layout.specimen).groupby(design.layout.specimen).indices.values()
    centred = [(own, rows[own] - rows[own].mean(axis=0)) for own in samples]
    specimens = [(own, x, np.linalg.pinv(x, 1e-9)) for own, x in centred if abs(x).sum() > _ZERO]
    steps = [rows[own] - rows[own[0]] for own, *_ in specimens]
    candidates = np.vstack(
        [np.eye(rows.shape[1]), np.unique(np.vstack([rows[:0], *steps]), axis=0)]
    )
    measured = [abs(candidates @ h @ x - candidates).sum(axis=1) < _ZERO for _, x, h in specimens]
    support, chosen = np.sum([np.zeros(len(candidates)), *measured], axis=0), []
    left = candidates * (support > 0)[:, None]  # what the chosen ones do not span
    while (new := abs(left).sum(axis=1) > _ZERO).any():
        chosen.append(best := np.argmax(support * new))
        left -= np.outer(left @ left[best], left[best] / (left[best] @ left[best]))

    basis, weights = candidates[chosen], np.zeros((len(chosen), len(rows)))
    for (own, _, h), can in zip(specimens, measured, strict=True):
        weights[:, own] = (basis @ h * can[chosen, None]).round(12)
    needs = (rows - reference) @ np.linalg.pinv(basis)
    linked = abs(needs @ basis - (rows - reference)).sum(axis=1) < _ZERO
    needs = needs.round(12) * linked[:, None]
    used = needs.any(axis=0)
    return Route(design, weights[used], needs[:, used], linked)


def log_ratios(design: Design, data: Data, weights: Array) -> LogRatios:
    """Each specimen's sum of `weights` times log shares, with half a read added to each count.

    A taxon takes part where it is abundant enough for both sides to have seen it.
    """
    cells = without(data, weights == 0).support(design).cells
    counts, weight = cells.take(data.counts), weights[cells.row]
    depth, size = cells.by_sample(counts)[cells.row], cells.by_pair(abs(weight))
    share = cells.by_pair(abs(weight) * counts / depth) / size
    harmonic_depth = size / cells.by_pair(abs(weight) / depth)
    libraries = cells.by_pair(weight**2)
    ratios = LogRatios(
        cells.pair_specimen,
        cells.pair_taxon,
        cells.by_pair(weight * np.log((counts + 0.5) / depth)),
        cells.by_pair(weight**2 / (counts + 0.5)),
        share,
        libraries,
    )
    complete = abs(cells.by_pair(weight)) < _ZERO  # no library of the specimen lacks the cell
    return ratios[complete & (share * harmonic_depth >= _READS_TO_COMPARE)]


def harmonise(
    counts: csr_array, needs: Array, bridges: Sequence[Bridge | None], level: float
) -> Shares:
    r"""Shares :math:`p_j \propto y_j e^{-b_j}`, for samples with these rows of `Route.needs`.

    The bounds are for the share that one library on the reference's scale would show. They are
    Student's, for the log odds, whose variance is
    :math:`v_j + \sum_{k \ne j} p_k^2 v_k / (1 - p_j)^2` if each log share's is :math:`v_j`.
    """
    row, taxon = cell_rows(counts), counts.indices
    used = [(need[row], b) for need, b in zip(needs.T, bridges, strict=True) if b is not None]
    bias = sum((need * bridge.effect[taxon] for need, bridge in used), np.zeros(len(row)))
    parts = counts.data * np.exp(-bias)
    share, depth = parts / np.bincount(row, parts)[row], counts.sum(axis=1)[row]

    variance, step = np.zeros(len(row)), 1 / depth  # the share of one read or molecule
    for need, bridge in used:
        variance += need**2 * bridge.variance[taxon]
        step += need**2 * bridge.variances.bottleneck
    variance += np.log1p(2 * step / np.minimum(share, counts.data / depth))
    others = np.maximum(np.bincount(row, share**2 * variance)[row] - share**2 * variance, 0)
    margin = stdtrit(TAIL_DF, (1 + level) / 2) * np.sqrt(
        variance + others * reciprocal(1 - share) ** 2
    )
    lower, upper = (expit(logit(share) + side * margin) for side in (-1, 1))
    lower[lower < step] = 0
    return Shares(*(with_cells(counts, x) for x in (share, lower, upper)))


def covered_shares(counts: csr_array, route: Route, bridges: Sequence[Bridge | None]) -> Array:
    """Samples by two: the share in taxa that references hold, and in those that only relatives do.

    A sample on the reference's own scale is judged by every bridge that leads to it.
    """
    crossed, found = route.needs != 0, []
    crossed[~crossed.any(axis=1)] = True
    row, taxon = cell_rows(counts), counts.indices
    for kind in ("covered", "borrowed"):
        known = route.linked[row] & bool(bridges)
        for uses, bridge in zip(crossed.T, bridges, strict=True):
            known &= ~uses[row] | (bridge is not None and getattr(bridge, kind)[taxon])
        found.append(np.bincount(row, counts.data * known) / counts.sum(axis=1))
    return np.c_[found[0], found[1] - found[0]]
