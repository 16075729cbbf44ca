"""A plate with known truth: mocks, blanks and samples, under several laws of noise."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from biascal.simplex import Array, closure, perturb

Law = Literal["log-normal", "heavy-tailed", "dirichlet", "correlated", "unequal"]


@dataclass(frozen=True)
class PlateDesign:
    """Sizes, and log-scale standard deviations of what goes wrong.

    Attributes
    ----------
    members, others
        Taxa in the even mock, and taxa in the samples alone.
    member_share
        The members' mean share of a sample, when there are others.
    unevenness, effect
        Of a taxon between samples, and between the treated half of them and the rest.
    spread, batch_sd, drift
        Of efficiencies: between taxa, between batches, and between the mocks and the samples.
    stray_share
        The median share of a library that is bursts of cross-talk.
    reagent_share
        The share of reagent reads at biomass 1; biomass runs from 1 down to `least_biomass`.
    """

    controls: int = 3
    samples: int = 90
    blanks: int = 0
    batches: int = 1
    members: int = 8
    others: int = 0
    member_share: float = 0.4
    unevenness: float = 0.7
    effect: float = 0.0
    depth: int = 30_000
    noise: float = 0.15
    law: Law = "log-normal"
    spread: float = 0.8
    batch_sd: float = 0.0
    drift: float = 0.0
    nominal_error: float = 0.0
    stray_share: float = 3e-4
    contaminants: int = 0
    reagent_share: float = 0.002
    least_biomass: float = 1.0


class SimulatedPlate(NamedTuple):
    """Rows are the controls, the blanks, then the samples; contaminants are the last taxa."""

    reads: Array
    truth: Array
    nominal: Array
    batch: Array
    biomass: Array
    efficiency: Array
    treated: Array


def simulate_plate(design: PlateDesign, rng: np.random.Generator) -> SimulatedPlate:
    """Draw efficiencies, compositions and reads."""
    d = design
    n_taxa, n_real = d.members + d.others + d.contaminants, d.members + d.others
    sizes = (d.controls, d.blanks, d.samples)
    role = np.repeat(np.arange(3), sizes)
    batch = np.concatenate([np.arange(size) % d.batches for size in sizes])

    def log_normal(sd: float, *shape: int) -> Array:
        return np.exp(rng.normal(0, sd, shape))

    nominal, truth = np.zeros((d.controls, n_taxa)), np.zeros((len(role), n_taxa))
    nominal[:, : d.members] = 1 / d.members
    typical = np.r_[nominal[0, : d.members], closure(log_normal(1.5, d.others))]
    typical[d.members :] *= 1 / d.member_share - 1
    truth[role == 0] = perturb(nominal, log_normal(d.nominal_error, n_taxa))
    treated = (role == 2) & (np.arange(len(role)) >= len(role) - d.samples // 2)
    typical = typical * log_normal(d.effect, n_real) ** treated[role == 2, None]
    truth[role == 2, :n_real] = perturb(typical, log_normal(d.unevenness, d.samples, n_real))

    efficiency = log_normal(d.spread, n_taxa) * log_normal(d.batch_sd, d.batches, n_taxa)
    drift = log_normal(d.drift, n_taxa) ** (role == 2)[:, None]
    shares = np.nan_to_num(_with_noise(truth * efficiency[batch] * drift, d, rng))
    bursts = rng.logistic(0, 0.6, shares.shape)
    donors = (shares.mean(axis=0) + 1 / n_taxa) / 2
    strays = np.minimum(d.stray_share * donors * np.exp(bursts), 0.02)

    biomass = np.where(role == 2, d.least_biomass ** rng.random(len(role)), 1.0)
    biomass[role == 1] = np.nan
    odds = d.reagent_share / np.nan_to_num(biomass, nan=1)[:, None]
    profile = closure(log_normal(1.2, d.contaminants)) * log_normal(0.4, len(role), d.contaminants)
    shares[:, n_real:] += odds * log_normal(0.3, len(role), 1) * profile
    depth = d.depth * log_normal(0.3, len(role)) * np.where(role == 1, 0.05, 1)
    reads = rng.multinomial(depth.round().astype(int), closure(shares + strays + 1e-300))
    return SimulatedPlate(reads.astype(float), truth, nominal, batch, biomass, efficiency, treated)


def _with_noise(weights: Array, design: PlateDesign, rng: np.random.Generator) -> Array:
    """Every law gives a member of the mock about the stated log-scale s.d."""
    shape, sd = weights.shape, design.noise
    if design.law == "dirichlet":
        return closure(rng.gamma(np.nan_to_num(closure(weights)) * design.members / sd**2))
    deviates = rng.standard_normal(shape)
    if design.law == "heavy-tailed":
        deviates = rng.standard_t(3, shape) / np.sqrt(3)
    elif design.law == "correlated":  # as when lysis varies and half of the taxa are tough
        common = rng.standard_normal((shape[0], 1)) * (-1) ** np.arange(shape[1])
        deviates = 0.6 * deviates + 0.8 * common
    elif design.law == "unequal":
        deviates = deviates * np.exp(rng.normal(-0.2, 0.45, shape[1]))
    return closure(weights * np.exp(sd * deviates))
