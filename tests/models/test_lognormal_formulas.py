"""Each closed form of the default method, against a route that shares no code with it."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

from biascal.book.simulation.from_model import ModelDesign, check_intervals
from biascal.models.base import Controls, Settings
from biascal.models.libraries import libraries
from biascal.models.lognormal import priors
from biascal.models.lognormal.counting import count_limits, linearise
from biascal.models.lognormal.critical import ErrorLaw
from biascal.models.lognormal.draws import amount_draws, efficiency_draws
from biascal.models.lognormal.method import fit_default
from biascal.models.lognormal.mixed_model import MixedModel, Solution
from biascal.models.lognormal.priors import LogNormal
from biascal.models.lognormal.scales import (
    Level,
    Likelihood,
    moderate,
    on_lattice,
    student_laws,
    summarised,
)
from biascal.simplex import closure


def even_fit(reads, batch=None):
    reads = np.array(reads, float)
    batch = np.zeros(len(reads), int) if batch is None else np.array(batch)
    return fit_default(Controls.of_mocks(reads, closure(1 + 0 * reads), batch), Settings())


@pytest.mark.parametrize("seed", range(3))
def test_the_mixed_model_is_generalised_least_squares(seed):
    rng, (taxa, n, q) = np.random.default_rng(seed), (4, 5, 3)
    precision = rng.uniform(1, 9, (taxa, n)) * (rng.random((taxa, n)) < 0.9)
    parts = rng.normal(size=(n, q)), rng.uniform(0.2, 2, (taxa, q)), rng.normal(size=taxa)
    model = MixedModel(rng.normal(size=(taxa, n)), precision, *parts, rng.uniform(0.1, 1, n))
    shared = (
        np.kron(np.ones((taxa, 1)), np.eye(n)),
        np.kron(model.loading[:, None], np.eye(n) - 1 / n),
    )
    design = np.hstack([np.kron(np.eye(taxa), model.design), *shared])
    prior = np.r_[1 / model.variance.ravel(), np.full(n, 1e-6), 1 / model.factor_variance]
    covariance = np.linalg.inv(design.T * precision.ravel() @ design + np.diag(prior))
    mean = covariance @ design.T @ (precision * model.response).ravel()

    solution = Solution(model)
    np.testing.assert_allclose(solution.effects.ravel(), mean[: taxa * q], atol=1e-8)
    own, through_levels = solution.errors(np.eye(q)[:1])
    first = covariance[: taxa * q : q, : taxa * q : q]
    np.testing.assert_allclose(np.diag(own[:, 0, 0]) + through_levels[0], first, atol=1e-8)
    left = model.variance - model.variance**2 * solution.likelihood(model.design)[1]
    np.testing.assert_allclose(left.ravel(), np.diag(covariance)[: taxa * q], atol=1e-8)


def test_moderated_effects_and_their_scale_match_direct_integration():
    seen, error, prior, working = np.array([0.05, -0.3, 1.6]), 0.04, LogNormal(0.2, 0.5), 0.7
    likelihood = Likelihood(
        seen / (error + working), np.full(3, 1 / (error + working)), np.full(3, working)
    )
    levels = [Level(np.zeros(3, int), student_laws(5))]
    variance, (scale, _) = moderate(likelihood, on_lattice(prior), levels)

    effect, log_sd = np.linspace(-4, 4, 2001), np.linspace(-5, 2, 141)
    law = stats.t.pdf(effect, 5, scale=np.exp(log_sd)[:, None] * 0.6**0.5)
    joint = law[:, None] * stats.norm.pdf(seen[:, None], effect, error**0.5)
    weight = closure(joint.sum(axis=2).prod(axis=1) * stats.norm.pdf(log_sd, np.log(0.2), 0.5))
    np.testing.assert_allclose(summarised(scale[0]), summarised(weight, log_sd), rtol=0.01)
    means = weight @ (closure(joint) @ effect)
    np.testing.assert_allclose(seen * variance / (variance + error), means, rtol=0.01)


@pytest.mark.parametrize(("reads", "expected"), [(0, 1.5), (0, 0.2), (4, 9), (40, 30)])
def test_a_linearised_count_matches_the_poisson_log_normal(reads, expected):
    mean, variance = np.log(expected), 0.1

    def moment(power):
        def density(x):
            return stats.poisson.pmf(reads, np.exp(x)) * stats.norm.pdf(x, mean, variance**0.5)

        return integrate.quad(lambda x: x**power * density(x), mean - 3, mean + 3)[0]

    reading, precision, evidence = linearise(np.array(reads * 1.0), 1.0, mean, variance)
    assert np.exp(evidence) == pytest.approx(moment(0), rel=0.04)
    found = (mean / variance + reading * precision) / (1 / variance + precision)
    assert found == pytest.approx(moment(1) / moment(0), abs=0.02)


def test_count_limits_are_jeffreys():
    counts = np.array([3.0, 10, 1000])
    exact = stats.gamma.ppf([[0.025], [0.975]], counts + 0.5)
    np.testing.assert_allclose(count_limits(counts, 1.96), exact, rtol=0.02)


@pytest.mark.parametrize("comparisons", [1, 8, 100])
def test_critical_values_hold_for_draws(comparisons):
    law, rng = ErrorLaw(6, 0.4), np.random.default_rng(0)
    errors = rng.lognormal(0, 0.4, (20_000, 1)) * rng.standard_t(6, (20_000, comparisons))
    critical = law.critical(law.each_miss(comparisons, 0.05))
    assert (np.abs(errors) > critical).any(axis=1).mean() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("sample", [[9000, 4000, 2000, 900, 500], [30_000, 600, 200, 200, 100]])
def test_bands_hold_draws_from_the_posterior(sample):
    fit = even_fit([[9000, 3000, 6000, 1500, 4000], [8000, 3300, 6600, 1300, 4400]])
    library = libraries([sample])
    draws = closure(amount_draws(fit, library, 20_000, np.random.default_rng(0), np.arange(5)))
    bands = fit.predict(library, 0.95)
    singly, at_once = (
        (each.lower <= draws) & (draws <= each.upper) for each in (bands.taxon, bands.whole)
    )
    assert ((singly.mean(axis=0) > 0.935) & (singly.mean(axis=0) < 0.985)).all()
    assert 0.94 < at_once.all(axis=-1).mean() < 0.99


def test_draws_share_a_labels_error_between_runs():
    fit = even_fit([[9000, 3000, 6000, 1500]] * 8, [0, 1] * 4)
    draws = efficiency_draws(fit, np.arange(2), 4000, np.random.default_rng(0))
    ratio = draws[..., 0] - draws[..., 1]
    assert ratio.mean() == pytest.approx(np.log(3), abs=0.03)
    assert np.diff(ratio).std() < ratio[:, 0].std() / 3
    assert ratio[:, 0].var() == pytest.approx(2 * priors.PRIORS.mixture.mean_square, rel=0.35)


@pytest.mark.parametrize("design", [ModelDesign(), ModelDesign(5, 1, runs=2)], ids=str)
def test_studies_drawn_from_the_model_are_covered_at_about_the_level(design):
    found = check_intervals(design._replace(samples=10), 60, 0.95, np.random.default_rng(0)).mean()
    assert found["converged"] == 1 and found["width"] < 0.36
    assert found.drop(["converged", "width"]).between(0.9, 0.985).all()


def test_the_manuals_table_has_every_prior_and_threshold():
    text = (Path(__file__).parents[2] / "docs/methods.md").read_text(encoding="utf-8")
    table = text.split("### Priors and thresholds")[1].split("###")[0]
    values = {k: v for k, v in vars(priors).items() if k.isupper() and k != "PRIORS"}
    values |= priors.PRIORS._asdict()
    rows = re.findall(r"^\| (`.*?`) \| (.*?) \|", table, re.MULTILINE)
    for names, stated in rows:
        found = np.hstack([values.pop(name) for name in re.findall(r"`(\w+)`", names)])
        assert found.tolist() == [float(number) for number in stated.split(",")], names
    assert not values and len(rows) <= 25
