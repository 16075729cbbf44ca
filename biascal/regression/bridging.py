r"""What one protocol does to every specimen, learnt from a few that were run under two.

For reference specimen :math:`s` and taxon :math:`j`, the log ratio between the protocols is

.. math:: d_{sj} = a_s + \sum_r b_{r,c_r(j)} + \sum_r q_{r,s,c_r(j)} + e_{sj}.

:math:`c_r(j)` is the taxon itself for :math:`r = 0`, and then its clade at each higher rank. The
effects :math:`b` belong to the protocol and the quirks :math:`q` to the specimen; all are normal
about 0. :math:`a_s` is free, and :math:`e` is the error of counting reads and molecules.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import inv
from scipy.optimize import approx_fprime
from scipy.sparse.linalg import cg
from scipy.special import expit, roots_hermitenorm

from biascal.simplex import Array

# Normal priors, as mean and standard deviation.
TAXON_SPREAD = np.log(0.4), 1.0  # log s.d. of a taxon's effect and quirk together
CLADE_SPREAD = np.log(0.2), 1.0  # the same at each higher rank
TAXON_CARRIED = -0.7, 2.0  # log odds of effect to quirk, in a taxon's variance
CLADE_CARRIED = 0.25, 2.0  # the same in a clade's
BOTTLENECK = np.log(1e-4), 2.0  # log of 1 / the molecules that a library samples
REPLICATE_VARIANCE = 0.1  # libraries of one protocol differ by this much
IMPLAUSIBLE_VARIANCE = 3.0  # libraries that differ by much more are hardly of one specimen
LARGEST_LOG_RATIO = 3.0  # twentyfold; efficiencies seldom differ by more
SCATTER_PRIOR = 4.0  # degrees of freedom behind equal quirks in all taxa and references
LEVEL_VARIANCE = 100.0
CLEAR_VARIANCE = 0.5  # of counting, up to which a reference covers a taxon: four reads a side
RATIOS_FOR_VARIANCES, REFERENCES_FOR_VARIANCES = 250, 8


@dataclass(frozen=True)
class LogRatios:
    """One entry for each reference specimen and taxon that it holds.

    Attributes
    ----------
    value, error
        The log ratio, and the part of its variance that is known: at first, that of counting.
    share
        The taxon's mean share in the specimen.
    libraries
        The ratio's variance if each library's logs had variance 1: 2 for one on each side.
    """

    reference: Array
    taxon: Array
    value: Array
    error: Array
    share: Array
    libraries: Array

    def __getitem__(self, chosen: Array) -> "LogRatios":
        return LogRatios(*(values[chosen] for values in vars(self).values()))


class Variances(NamedTuple):
    """Of the effects and of the quirks at each rank, and the bottleneck's 1 / molecules."""

    effect: Array
    quirk: Array
    bottleneck: float


class Bridge(NamedTuple):
    """Arrays are by taxon."""

    effect: Array  # the posterior mean of the protocol's log effect
    variance: Array  # of a new specimen's log ratio about it, without counting
    covered: Array  # a reference holds enough of the taxon to measure it
    borrowed: Array  # a reference holds it or a relative
    variances: Variances


def fit_bridge(ratios: LogRatios, clades: Array) -> Bridge:
    """Fit the model twice: the first fit shows which taxa and references scatter most.

    `clades` has a row of codes for each rank and a column for each taxon; its first row numbers
    the taxa. A rank at which the references hold no relatives is not used.
    """
    taxa = np.unique(ratios.taxon)
    clades = clades[[r == 0 or len(set(row[taxa])) < len(taxa) for r, row in enumerate(clades)]]
    ratios = replace(ratios, reference=pd.factorize(ratios.reference, sort=True)[0])
    counting = ratios.error
    ratios = replace(ratios, error=ratios.error + _beyond_bias(ratios))
    variances = posterior_variances(most_informative(ratios), clades)
    effect, level = posterior_effects(ratios, clades, variances)
    if ratios.reference.any():
        residuals = ratios.value - effect[ratios.taxon] - level[ratios.reference]
        ratios = _with_scatter(ratios, variances, _reference_scatter(ratios, residuals, variances))
        variances = posterior_variances(most_informative(ratios), clades)
        ratios = _with_scatter(ratios, variances, _taxon_scatter(ratios, residuals, variances))
        effect, _ = posterior_effects(ratios, clades, variances)

    # Relatives are left out of the effect's own variance, which they could only lower.
    count = clades.shape[1]
    information = np.bincount(ratios.taxon, 1 / _noise(ratios, variances), count)
    held = np.bincount(ratios.taxon, minlength=count)
    variance = 1 / (1 / variances.effect.sum() + information) + variances.quirk.sum()
    variance += np.log1p(np.bincount(ratios.taxon, ratios.error - counting, count) / (held + 1))
    borrowed = np.any([np.isin(row, row[taxa]) for row in clades], axis=0)
    clear = counting + variances.bottleneck * ratios.libraries / ratios.share < CLEAR_VARIANCE
    return Bridge(
        effect, variance, np.bincount(ratios.taxon, clear, count) > 0, borrowed, variances
    )


def most_informative(ratios: LogRatios) -> LogRatios:
    """The ratios that set the variances: of the most abundant taxa, in a few references."""
    references = np.unique(ratios.reference)
    chosen = references[:: -(-len(references) // REFERENCES_FOR_VARIANCES)]
    ratios = ratios[np.isin(ratios.reference, chosen)]
    abundance = np.bincount(ratios.taxon, ratios.share)[ratios.taxon]
    return ratios[np.argsort(-abundance, kind="stable")[:RATIOS_FOR_VARIANCES]]


def posterior_variances(ratios: LogRatios, clades: Array) -> Variances:
    """The variances, averaged over their posterior by Laplace's approximation.

    One reference cannot tell effect from quirk, so there the split is the prior's average.
    """
    same = ratios.reference[:, None] == ratios.reference
    related = np.array([row[:, None] == row for row in clades[:, ratios.taxon]])
    quirks = related[1:] * same
    diagonals = np.diag(_own_quirk(ratios)), np.diag(ratios.libraries / ratios.share)
    kernels = np.array([*related, diagonals[0], *quirks, diagonals[1]])
    fixed, flat = LEVEL_VARIANCE * same + np.diag(ratios.error), kernels.reshape(len(kernels), -1)

    priors = [TAXON_CARRIED, CLADE_CARRIED, BOTTLENECK, TAXON_SPREAD]
    mean, sd = np.transpose(priors + [CLADE_SPREAD] * (len(clades) - 1))
    theta = mean.copy()
    for step in range(40):  # Newton's method, with the average information for a Hessian
        precision = inv(fixed + np.tensordot(_components(theta), kernels, 1), check_finite=False)
        solved = precision @ ratios.value
        slopes, moved = approx_fprime(theta, _components), kernels @ solved
        gradient = slopes.T @ (moved @ solved - flat @ precision.ravel()) / 2
        moved = slopes.T @ moved
        covariance = np.linalg.inv(moved @ precision @ moved.T / 2 + np.diag(sd**-2))
        change = covariance @ (gradient - (theta - mean) / sd**2)
        theta += change / max(abs(change).max(), 1 + step / 8)
        if abs(change).max() < 0.02:
            break

    nodes, weights = roots_hermitenorm(9)
    shifts = np.sqrt(np.diag(covariance)) * (np.arange(len(theta)) < 2)
    found = np.average([_components(theta + node * shifts) for node in nodes], 0, weights)
    return Variances(found[: len(clades)], found[len(clades) : -1], found[-1])


def posterior_effects(ratios: LogRatios, clades: Array, v: Variances) -> tuple[Array, Array]:
    """Each taxon's effect and each reference's level, from the mixed-model equations."""
    count, rows = clades.shape[1], np.arange(len(ratios.value))
    terms = [(ratios.reference, LEVEL_VARIANCE, ratios.reference.max() + 1)]
    terms += [(row[ratios.taxon], b, count) for row, b in zip(clades, v.effect, strict=True)]
    for row, variance in zip(clades[1:], v.quirk[1:], strict=True):
        codes, found = pd.factorize(ratios.reference * count + row[ratios.taxon])
        terms.append((codes, variance, len(found)))
    root = (_noise(ratios, v) - v.quirk[1:].sum()) ** -0.5
    design = sparse.hstack(
        [sparse.csr_array((root, (rows, codes)), (len(rows), n)) for codes, _, n in terms]
    )
    _, variances, sizes = zip(*terms, strict=True)
    prior = 1 / np.repeat(variances, sizes)
    matrix = (design.T @ design + sparse.diags_array(prior)).tocsr()
    jacobi = sparse.diags_array(1 / matrix.diagonal())
    solved, _ = cg(matrix, design.T @ (ratios.value * root), rtol=1e-6, M=jacobi)
    level, *effects = np.split(solved, np.cumsum(sizes))
    return np.sum([b[row] for b, row in zip(effects, clades, strict=False)], axis=0), level


def _components(theta: Array) -> Array:
    """The variances of effects, of quirks and of the bottleneck, from the priors' parameters."""
    total = np.exp(2 * theta[3:])
    log_odds = np.where(np.arange(len(total)) == 0, theta[0], theta[1])
    log_odds -= 2 * np.log(
        (1 + REPLICATE_VARIANCE / total.sum()) * (1 + (total.sum() / IMPLAUSIBLE_VARIANCE) ** 2)
    )
    return np.concatenate([total * expit(log_odds), total * expit(-log_odds), np.exp(theta[2:3])])


def _own_quirk(ratios: LogRatios) -> Array:
    """Half of a taxon's quirk is taken to be the libraries' noise, which replicates average."""
    return (2 + ratios.libraries) / 4


def _noise(ratios: LogRatios, v: Variances) -> Array:
    """Each ratio's variance about the protocol's effect."""
    quirks = v.quirk[0] * _own_quirk(ratios) + v.quirk[1:].sum()
    return quirks + ratios.error + v.bottleneck * ratios.libraries / ratios.share


def _reference_scatter(ratios: LogRatios, residuals: Array, v: Variances) -> Array:
    """Each reference's moderated mean square, over that of the median reference."""
    weights = 1 / _noise(ratios, v)
    counted = weights * v.quirk.sum()  # near 0 where counting error hides the quirk
    squares = np.bincount(ratios.reference, counted * weights * residuals**2)
    own = (SCATTER_PRIOR + squares) / (SCATTER_PRIOR + np.bincount(ratios.reference, counted))
    return (own / np.quantile(own, 0.5, method="lower"))[ratios.reference]


def _taxon_scatter(ratios: LogRatios, residuals: Array, v: Variances) -> Array:
    """Each taxon's moderated mean square between references."""
    taxon, weights = ratios.taxon, 1 / _noise(ratios, v)
    means = np.bincount(taxon, weights * residuals)[taxon] / np.bincount(taxon, weights)[taxon]
    squares = np.bincount(taxon, weights * (residuals - means) ** 2)[taxon]
    return (SCATTER_PRIOR + squares) / (SCATTER_PRIOR + np.bincount(taxon)[taxon] - 1)


def _with_scatter(ratios: LogRatios, v: Variances, scatter: Array) -> LogRatios:
    return replace(ratios, error=ratios.error + np.maximum(scatter - 1, 0) * v.quirk.sum())


def _beyond_bias(ratios: LogRatios) -> Array:
    """The variance of a taxon that one side has and the other all but lacks.

    That is contamination or a failure to detect, and dividing by it would magnify stray reads.
    """
    centre = pd.Series(ratios.value).groupby(ratios.reference).transform("median").to_numpy()
    excess = 2 * np.maximum(abs(ratios.value - centre) - LARGEST_LOG_RATIO, 0)
    return (np.bincount(ratios.taxon, excess**2) / np.bincount(ratios.taxon).clip(1))[ratios.taxon]
