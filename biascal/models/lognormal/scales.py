r"""The posterior of unknown scales, by summing over a lattice.

An effect is normal given its standard deviation, and Student's law is a mixture of these. Scales
form a tree: a study's, its groups' and its effects'. Given each effect's likelihood, one pass up
the tree and one down give every posterior exactly.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from biascal.models.lognormal.priors import TAIL_DF, LogNormal
from biascal.simplex import Array, closure

LOG_SD = np.arange(-6, 2.6, 0.125)
_VARIANCE = np.exp(2 * LOG_SD)
_TINY = 1e-300


class Level(NamedTuple):
    """Each child's parent, and the child's law: kinds by parent's scale by child's scale."""

    parent: Array
    laws: Array
    kind: Array | int = 0


class Likelihood(NamedTuple):
    """What the data say of each effect: score and information, at its working `variance`."""

    score: Array
    information: Array
    variance: Array


def on_lattice(law: LogNormal, lattice: Array = LOG_SD) -> Array:
    """A log-normal law's probabilities, on a lattice of logs."""
    return softmax(-0.5 * ((lattice - np.log(law.median)) / law.log_sd) ** 2) + _TINY


def summarised(probability: Array, lattice: Array = LOG_SD) -> LogNormal:
    """The log-normal law with the same mean and variance of the log."""
    mean = probability @ lattice
    return LogNormal(float(np.exp(mean)), float(np.sqrt(probability @ (lattice - mean) ** 2)))


@cache
def student_laws(*dfs: float) -> Array:
    """Inverse-gamma variances with a common scale; at `TAIL_DF` their mean is the parent's."""
    log_ratio = 2 * (LOG_SD[:, None] - LOG_SD) + np.log(1 - 2 / TAIL_DF)
    return softmax(np.multiply.outer(dfs, log_ratio - np.exp(log_ratio)) / 2, axis=-1) + _TINY


@cache
def log_normal_laws(log_sd: float) -> Array:
    """Scales that are log-normal about their parent's."""
    return np.array([[on_lattice(LogNormal(sd, log_sd)) for sd in np.exp(LOG_SD)]])


def moderate(
    likelihood: Likelihood, prior: Array, levels: Sequence[Level]
) -> tuple[Array, list[Array]]:
    r"""New working variances for some effects, and the posterior of their scales from the top down.

    Changing an effect's variance from :math:`d` to :math:`d'` multiplies the marginal likelihood
    by :math:`\rho^{-1/2}\exp(s^2(d'-d)/2\rho)`, where :math:`\rho = 1 + J(d'-d)`, for score
    :math:`s` and information :math:`J`. The new working variance is the one under which a normal
    effect has the same posterior mean as under the mixture. `levels` run from the effects upwards.
    """
    score, information, variance = (part[:, None] for part in likelihood)
    change = _VARIANCE - variance
    ratio = np.maximum(1 + np.maximum(information, 0) * change, 1e-12)
    logs = (score**2 * change / ratio - np.log(ratio)) / 2
    passed = []
    for level in levels:
        own = np.exp(logs - logs.max(axis=1, keepdims=True))
        message = _through(own, level.laws.mT, level.kind) + _TINY
        passed.append((level, own, message))
        logs = (np.arange(level.parent.max() + 1)[:, None] == level.parent) @ np.log(message)
    posteriors = [softmax(logs + np.log(prior), axis=1)]
    for level, own, message in reversed(passed):
        from_above = _through(closure(posteriors[-1][level.parent] / message), *level[1:])
        posteriors.append(closure(own * from_above))
    return closure(posteriors[-1] / ratio) @ _VARIANCE, posteriors


def _through(rows: Array, laws: Array, kind: Array | int) -> Array:
    return np.asarray((rows @ laws)[kind, np.arange(len(rows))])
