"""The contaminated multinomial and Dirichlet-multinomial likelihoods, with their gradients.

Everything here takes many parameter vectors at once, along leading axes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, expit, gammaln, logit, softmax, xlogy

from biascal.simplex import Array, perturb

MAX_FRACTION = 0.2
_LOG_RATIOS, _FRACTION_LOGITS, _LOG_CONCENTRATIONS = (-12, 12), (-16, 8), (0, np.log(1e7))


class Parameters(NamedTuple):
    """b (batches by taxa), eta, h and kappa; multinomial counts have no `concentration`."""

    efficiency: Array
    fraction: Array
    profile: Array
    concentration: Array | None


@dataclass(frozen=True)
class Likelihood:
    """The model for one design, as a function of the free parameters `theta`.

    `theta` holds each batch's log efficiency ratios to the last taxon, the logit of the
    contamination fraction over `MAX_FRACTION`, the profile's log ratios to the last taxon and,
    if `dispersed`, the log concentration.
    """

    nominal: Array
    batch: Array
    n_batches: int
    dispersed: bool

    @property
    def limits(self) -> Array:
        """The lowest and the highest value of each free parameter, as two rows."""
        ratios = [_LOG_RATIOS] * (self.nominal.shape[1] - 1)
        spread = [_LOG_CONCENTRATIONS] * self.dispersed
        return np.array([*ratios * self.n_batches, _FRACTION_LOGITS, *ratios, *spread], float).T

    def at_bound(self, theta: Array) -> Array:
        """Whether any free parameter has reached a limit."""
        lowest, highest = self.limits
        return (np.minimum(theta - lowest, highest - theta) < 1e-3).any(axis=-1)

    def pack(self, parameters: Parameters) -> Array:
        """One set of parameters as `theta`, moved inside the limits."""
        efficiency, fraction, profile, concentration = parameters
        parts: list[ArrayLike] = [
            np.log(efficiency[:, :-1] / efficiency[:, -1:]).ravel(),
            [logit(fraction / MAX_FRACTION)],
            np.log(profile[:-1] / profile[-1]),
            [] if concentration is None else [np.log(concentration)],
        ]
        return np.clip(np.concatenate(parts), *self.limits)

    def unpack(self, theta: Array) -> Parameters:
        """The parameters, with efficiencies scaled to geometric mean one."""
        ratios = self.nominal.shape[1] - 1
        split = self.n_batches * ratios
        logs = _with_last(theta[..., :split].reshape(*theta.shape[:-1], self.n_batches, ratios))
        return Parameters(
            np.exp(logs - logs.mean(axis=-1, keepdims=True)),
            MAX_FRACTION * expit(theta[..., split]),
            softmax(_with_last(theta[..., split + 1 : split + 1 + ratios]), axis=-1),
            np.exp(theta[..., -1]) if self.dispersed else None,
        )

    def loss(self, theta: Array, counts: Array) -> tuple[Array, Array]:
        """Minus the log-likelihood, without its constant, and the gradient of that."""
        efficiency, fraction, profile, concentration = parameters = self.unpack(theta)
        clean = perturb(self.nominal, efficiency[..., self.batch, :])
        mean = _contaminate(clean, fraction, profile)
        value = _log_kernel(counts, mean, concentration).sum(axis=-1)
        if concentration is None:
            return -value, -self._pull_back(counts / mean, clean, parameters)
        total, depth = concentration[..., None], counts.sum(axis=-1)
        alpha = total[..., None] * mean
        by_alpha = digamma(counts + alpha) - digamma(alpha)
        by_total = digamma(total) - digamma(depth + total) + (mean * by_alpha).sum(axis=-1)
        by_mean = self._pull_back(total[..., None] * by_alpha, clean, parameters)
        by_spread = total * by_total.sum(axis=-1, keepdims=True)
        return -value, -np.concatenate([by_mean, by_spread], axis=-1)

    def jacobian_rank(self, theta: Array) -> int:
        """How many directions in `theta` move the controls' expected read shares."""
        parameters = self.unpack(theta)
        unit = np.eye(self.nominal.shape[1])[:, None, :]
        designs = np.unique(np.c_[self.batch, self.nominal], axis=0, return_index=True)[1]
        rows = []
        for row in designs:
            one = Likelihood(self.nominal[[row]], self.batch[[row]], self.n_batches, False)
            clean = perturb(one.nominal, parameters.efficiency[one.batch])
            rows.append(one._pull_back(unit, clean, parameters))
        return int(np.linalg.matrix_rank(np.concatenate(rows), tol=1e-10))

    def _pull_back(self, by_mean: Array, clean: Array, parameters: Parameters) -> Array:
        """Chain rule: from a gradient in the expected shares to one in their free parameters."""
        fraction, profile = np.asarray(parameters.fraction)[..., None], parameters.profile
        along_clean = (by_mean * clean).sum(axis=-1, keepdims=True)
        in_batch = (self.batch == np.arange(self.n_batches)[:, None]).astype(float)
        by_efficiency = (in_batch @ (clean * (by_mean - along_clean)))[..., :-1]
        summed = by_mean.sum(axis=-2)
        along_profile = (summed * profile).sum(axis=-1, keepdims=True)
        parts = [
            (1 - fraction) * by_efficiency.reshape(*summed.shape[:-1], -1),
            fraction * (1 - fraction / MAX_FRACTION) * (along_profile - along_clean.sum(axis=-2)),
            (fraction * profile * (summed - along_profile))[..., :-1],
        ]
        return np.concatenate(parts, axis=-1)


def expected_shares(parameters: Parameters, composition: Array, batch: Array) -> Array:
    r"""The mean read shares :math:`\mu = (1-\eta)\,C(b \odot p) + \eta h`."""
    clean = perturb(composition, parameters.efficiency[..., batch, :])
    return _contaminate(clean, parameters.fraction, parameters.profile)


def log_probability(counts: Array, mean: Array, concentration: Array | None) -> Array:
    """Each sample's log probability mass, multinomial coefficient included.

    >>> flat = log_probability(np.array([[1, 3]]), np.array([[0.5, 0.5]]), np.array(2.0))
    >>> np.exp(flat).round(6).tolist()
    [0.2]
    """
    orderings = gammaln(counts.sum(axis=-1) + 1) - gammaln(counts + 1).sum(axis=-1)
    return orderings + _log_kernel(counts, mean, concentration)


def variance_inflation(depth: float, concentration: Array) -> Array:
    """The Dirichlet-multinomial variance as a multiple of the multinomial one."""
    return (depth + concentration) / (1 + concentration)


def draw_counts(
    mean: Array, depth: Array | int, concentration: Array | float | None, rng: np.random.Generator
) -> Array:
    """Reads for each row of expected shares: Dirichlet-multinomial, or multinomial if None."""
    if concentration is not None:
        # Gamma(a) is Gamma(a + 1) U^(1/a); in logs it cannot underflow when a is tiny.
        alpha = np.maximum(concentration * mean, 1e-300)
        logs = np.log(rng.standard_gamma(alpha + 1)) - rng.exponential(size=alpha.shape) / alpha
        mean = softmax(logs, axis=-1)
    return rng.multinomial(np.asarray(depth).astype(np.int64), mean)


def _log_kernel(counts: Array, mean: Array, concentration: Array | None) -> Array:
    if concentration is None:
        return xlogy(counts, mean).sum(axis=-1)
    total = concentration[..., None]
    alpha = total[..., None] * mean
    by_taxon = (gammaln(counts + alpha) - gammaln(alpha)).sum(axis=-1)
    return by_taxon + gammaln(total) - gammaln(counts.sum(axis=-1) + total)


def _contaminate(clean: Array, fraction: Array, profile: Array) -> Array:
    share = np.asarray(fraction)[..., None, None]
    return (1 - share) * clean + share * profile[..., None, :]


def _with_last(log_ratios: Array) -> Array:
    return np.concatenate([log_ratios, np.zeros((*log_ratios.shape[:-1], 1))], axis=-1)
