"""Fit the model to the members' reads in the controls, by expectation propagation.

Each step solves a normal mixed model. From it, every effect and every count gets its likelihood
given all the others, and is given the normal stand-in that has its exact posterior mean.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from biascal.models.lognormal import priors
from biascal.models.lognormal.counting import dispersion, linearise
from biascal.models.lognormal.mixed_model import MixedModel, Solution
from biascal.models.lognormal.priors import PRIORS, LogNormal, Scales
from biascal.models.lognormal.scales import (
    Level,
    Likelihood,
    log_normal_laws,
    moderate,
    on_lattice,
    student_laws,
    summarised,
)
from biascal.simplex import Array

_LOG_MOLECULES = np.arange(1, 19, 0.5)
_MOST_STEPS, _TOLERANCE, _SCREENING_TOLERANCE = 200, 0.04, 0.3


class Mocks(NamedTuple):
    """Controls by members. `run` numbers the controls 0, 1, ..., with none unused."""

    reads: Array
    nominal: Array
    run: Array
    reagent_share: Array


@dataclass(frozen=True)
class Posterior:
    """What the controls say. Rows are runs, and the last stands for a like run with no control.

    Attributes
    ----------
    log_efficiency
        Runs by members, relative to a typical taxon.
    variance, covariance
        Of its error: a part of each member's own, and a part that members share (runs by members
        by members).
    run_correlation
        Of that error, between runs.
    repeatability
        The part of `variance` that more replicates would remove.
    mixtures
        The distinct compositions that were fitted, by members.
    scales
        The posterior of each quantity that has a prior, for a new library.
    run_noise
        Runs by the median and log s.d. of a new library's noise.
    """

    log_efficiency: Array
    variance: Array
    covariance: Array
    run_correlation: Array
    repeatability: Array
    mixtures: Array
    scales: Scales
    run_noise: Array
    iterations: int
    converged: bool

    @property
    def unmeasured_spread(self) -> LogNormal:
        """The s.d. of an unmeasured log efficiency: the members', and at least a relative's."""
        median, log_sd = self.scales.efficiency
        floored = max(median, priors.RELATIVES_SD)
        return LogNormal(floored, log_sd * median / floored)


def detected(reads: Array, nominal: Array) -> tuple[Array, Array]:
    """Which members have enough reads to divide by, and the reads due at a typical efficiency.

    An efficiency near zero would turn a few stray reads into most of a sample.
    """
    held = reads * (nominal > 0)
    seen, due = held.sum(axis=0), held.sum(axis=1) @ nominal
    return seen > np.minimum(priors.FEW_READS, priors.STARVED * due), due


def uninformed(prior: Scales = PRIORS) -> Posterior:
    """The posterior when there is no mock."""
    nothing = np.zeros((1, 0))
    noise = prior.noise.median, np.hypot(prior.noise.log_sd, np.sqrt(2) * priors.NOISE_SPREAD)
    parts = nothing, nothing, np.zeros((1, 0, 0)), np.ones((1, 1)), nothing, np.zeros((0, 0))
    return Posterior(*parts, prior, np.array([noise]), 0, True)


def fit_posterior(mocks: Mocks, nominal_error: float = 0.0, prior: Scales = PRIORS) -> Posterior:
    """Efficiencies and scales; `nominal_error` is a further log s.d. of each label."""
    return _Propagation(mocks, nominal_error, prior, 0.0).posterior()


def failure_chances(mocks: Mocks) -> tuple[Array, Array]:
    """Each control's chance of being unrelated to its label, and the runs' log efficiencies."""
    fit = _Propagation(mocks, 0.0, PRIORS, priors.FAILURE_RATE)
    _, of_run, of_library, _ = fit.scales["noise"]
    failed = priors.FAILURE_RATE * on_lattice(priors.FAILED_NOISE)
    chance = (of_library * failed / (of_run @ fit.library_law[0])[mocks.run]).sum(axis=1)
    return chance, fit.sums @ fit.solution.effects.T


class _Propagation:
    """The iteration. Its state is a working variance for each effect and a reading of each cell."""

    def __init__(self, mocks: Mocks, nominal_error: float, prior: Scales, failure: float) -> None:
        (n, n_taxa), n_runs = mocks.reads.shape, mocks.run.max() + 1
        self.mocks, self.prior, self.nominal_error = mocks, prior, nominal_error
        self.mixtures, mixture = np.unique(mocks.nominal.round(12), axis=0, return_inverse=True)
        self.design = np.c_[
            np.ones(n), np.eye(n_runs)[mocks.run], np.eye(len(self.mixtures))[mixture]
        ]
        self.sums = np.eye(n_runs + 1, self.design.shape[1], 1)  # efficiency plus departure
        self.sums[-1], self.sums[:, 0] = 0, 1
        self.library, self.taxon = np.nonzero(mocks.nominal)
        held_by, held = np.nonzero(self.mixtures)
        self.places = {
            "efficiency": (np.arange(n_taxa), np.zeros(n_taxa, int)),
            "run": (np.tile(np.arange(n_taxa), n_runs), 1 + np.arange(n_runs).repeat(n_taxa)),
            "mixture": (held, 1 + n_runs + held_by),
        }
        self.library_law = (1 - failure) * log_normal_laws(priors.NOISE_SPREAD)
        self.library_law += failure * on_lattice(priors.FAILED_NOISE)

        self.reads = mocks.reads[self.library, self.taxon]
        self.molecules, self.loading = prior.molecules, np.zeros(n_taxa)
        # From few molecules, or Student's tails would explain a bottleneck away before it is seen.
        psi = self._dispersion(prior.molecules.median / np.exp(2 * prior.molecules.log_sd))[:, 0]
        self.reading, self.precision = np.log(self.reads + psi / 2), self.reads / psi + 0.5
        sizes = {name: len(taxa) for name, (taxa, _) in self.places.items()}
        sizes |= {"factor": n, "noise": len(self.reads)}
        self.variance = {
            name: np.full(k, getattr(prior, name).mean_square) for name, k in sizes.items()
        }
        self.scales: dict[str, list[Array]] = {}
        self._iterate(_SCREENING_TOLERANCE if failure else _TOLERANCE)

    def _iterate(self, tolerance: float) -> None:
        step, last_move, efficiency = 0.7, np.zeros(1), np.zeros(len(self.loading))
        for self.iterations in range(1, _MOST_STEPS + 1):
            self.solution = Solution(self._model())
            score, information = self.solution.cell_likelihood()
            cells = self.taxon, self.library
            noise = Likelihood(score[cells], information[cells], self.variance["noise"])
            variance, (reading, precision) = self._moderated(noise), self._readings(noise)

            self.loading = self.sums[:-1].mean(axis=0) @ self.solution.effects.T
            move = np.concatenate([np.log(variance[k] / self.variance[k]) for k in variance])
            # Log efficiencies are held to a tenth of the tolerance of log variances.
            largest = max(np.abs(move).max(), 10 * np.abs(self.loading - efficiency).max())
            self.converged, efficiency = bool(largest < tolerance), self.loading
            if self.converged:
                return
            # Several effects can each claim one residual, so a step that overshoots is cut.
            step = max(0.6 * step, 0.1) if (move * last_move).sum() < 0 else min(1.15 * step, 0.9)
            last_move = move
            for name, target in variance.items():
                self.variance[name] *= (target / self.variance[name]) ** step
            self.precision = self.precision + step * (precision - self.precision)
            self.reading += step * precision / self.precision * (reading - self.reading)

    def _model(self, flattening: Array | float = 1.0) -> MixedModel:
        response, precision = np.zeros((2, *self.mocks.reads.T.shape))
        label = self.mocks.nominal[self.library, self.taxon]
        response[self.taxon, self.library] = self.reading - np.log(label)
        precision[self.taxon, self.library] = 1 / (self.variance["noise"] + 1 / self.precision)
        variance = np.zeros((len(response), self.design.shape[1]))
        for name, place in self.places.items():
            variance[place] = self.variance[name]
        variance[self.places["mixture"]] += self.nominal_error**2
        variance[:, 0] *= flattening
        return MixedModel(
            response, precision, self.design, variance, self.loading, self.variance["factor"]
        )

    def _moderated(self, noise: Likelihood) -> dict[str, Array]:
        score, information = self.solution.likelihood(self.design)
        found = {"noise": noise, "factor": self.solution.factor_likelihood()}
        for name, place in self.places.items():
            found[name] = Likelihood(score[place], information[place], self.variance[name])

        student, runs = student_laws(priors.TAIL_DF), np.zeros(len(self.sums) - 1, int)
        trees = {
            name: [Level(np.zeros(len(each.score), int), student)] for name, each in found.items()
        }
        two_piece = student_laws(priors.TAIL_DF, priors.LOW_TAIL_DF)
        is_low = (found["efficiency"].score < 0).astype(int)
        trees["efficiency"] = [Level(0 * is_low, two_piece, is_low)]
        trees["run"] = [
            Level(self.places["run"][1] - 1, student),
            Level(runs, log_normal_laws(priors.RUN_SPREAD)),
        ]
        trees["noise"] = [
            Level(self.library, student),
            Level(self.mocks.run, self.library_law),
            Level(runs, log_normal_laws(priors.NOISE_SPREAD)),
        ]
        laws = {name: on_lattice(getattr(self.prior, name)) for name in trees}
        laws["efficiency"] += priors.UNBIASED_RATE * (
            on_lattice(priors.UNBIASED) - laws["efficiency"]
        )
        variance = {}
        for name, tree in trees.items():
            variance[name], self.scales[name] = moderate(found[name], laws[name], tree)
        return variance

    def _readings(self, noise: Likelihood) -> tuple[Array, Array]:
        """Update the bottleneck, and read each count against what the rest predicts for it."""
        information = np.maximum(noise.information, 1e-9)
        mean = (self.reading - noise.score / information)[:, None]
        variance = np.clip(1 / information - 1 / self.precision, 1e-6, 100)[:, None]
        reads = self.reads[:, None]
        *_, evidence = linearise(reads, self._dispersion(np.exp(_LOG_MOLECULES)), mean, variance)
        prior = np.log(on_lattice(self.prior.molecules, _LOG_MOLECULES))
        self.molecules = summarised(softmax(evidence.sum(axis=0) + prior), _LOG_MOLECULES)
        reading, precision, _ = linearise(
            reads, self._dispersion(self.molecules.median), mean, variance
        )
        return reading[:, 0], precision[:, 0]

    def _dispersion(self, molecules: Array | float) -> Array:
        depth = np.bincount(self.library, self.reads)[self.library, None]
        return dispersion(depth, molecules, self.mocks.reagent_share[self.library, None])

    def posterior(self) -> Posterior:
        within, covariance = self.solution.errors(self.sums)
        variance = np.einsum("trr->rt", within).copy()
        scales = {name: summarised(found[0][0]) for name, found in self.scales.items()}
        # A new run is taken to be an ordinary one, whatever odd runs the fit allowed for.
        variance[-1] += scales["run"].mean_square
        within[:, -1, -1] = variance[-1]
        correlation = (within / np.sqrt(variance.T[:, None] * variance.T[..., None])).mean(axis=0)

        # The controls' mean factor was fitted as part of the bias.
        logs = self._estimates(variance[:-1].min(axis=0))
        covariance += (
            scales["factor"].mean_square / len(self.design) * logs[:, None] * logs[..., None]
        )

        of_study, of_run, *_ = self.scales["noise"]
        spread = log_normal_laws(priors.NOISE_SPREAD)[0]
        run_noise = [summarised(row) for row in np.r_[of_run, of_study @ spread] @ spread]
        in_run = self.design @ self.sums.T - 1
        in_run[:, -1] = 1
        repeatability = 1 / np.maximum(self._model().precision @ in_run, 1e-9).T
        return Posterior(
            logs,
            variance,
            covariance,
            correlation,
            np.minimum(repeatability, variance),
            self.mixtures,
            Scales(**scales, molecules=self.molecules),
            np.array(run_noise),
            self.iterations,
            self.converged,
        )

    def _estimates(self, error_variance: Array) -> Array:
        """Posterior means, under a prior that is flattened for well-measured taxa.

        Slight shrinkage gains next to nothing, and without it a clear bias is corrected in full.
        """
        shrinkage = error_variance / self.variance["efficiency"]
        flattening = np.hypot(1, np.minimum(priors.WEAK_SHRINKAGE / shrinkage, 30) ** 2)
        flat, mean = Solution(self._model(flattening)).effects, self.solution.effects
        flat[:, 0] += (mean - flat)[:, 0].mean()  # the typical taxon stays where it was
        return np.asarray(self.sums @ flat.T)
