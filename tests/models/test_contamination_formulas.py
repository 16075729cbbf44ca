"""The closed forms of the model of unwanted reads, against SciPy and against draws."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

from biascal.models.contamination import pool, priors
from biascal.models.contamination.reagents import Law, Split, size_density, stretched


def test_sightings_are_beta_binomial():
    times, chances = np.array([0.0, 3, 4, 40]), np.array([4.0, 10, 4, 60])
    prevalence, n = np.array([[0.05], [0.5], [0.9]]), priors.MOST_INDEPENDENT
    expected = stats.betabinom.logpmf(times, chances, n * prevalence, n * (1 - prevalence))
    found = pool._log_beta_binomial(times, chances, prevalence)
    np.testing.assert_allclose(found, expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("power", [0, 0.1, 1 / 3])
def test_a_sizes_density_integrates_to_its_distribution(power):
    for end in (-1.0, 0.8, 9.0):
        area = integrate.quad(lambda d: size_density(d, 0.6, power), -9, end, points=[-1e-9])[0]
        assert area == pytest.approx(stats.norm.cdf(stretched(end, power) / 0.6**0.5), abs=1e-6)


def test_a_sizes_upper_tail_is_nearly_a_gammas():
    gamma = stats.gamma(4)
    for chance in (0.1, 0.01, 0.001):
        deviation = np.log(gamma.isf(chance) / gamma.median())
        z = stretched(deviation, priors.TAIL_POWER) / gamma.mean() ** -0.5
        assert z == pytest.approx(stats.norm.isf(chance), rel=0.05)


def test_quantiles_of_a_cells_reagent_part_agree_with_draws():
    rng, n = np.random.default_rng(0), 400_000
    normal = rng.normal(0, 0.8, n)
    size = np.where(normal > 0, (1 + normal / 3) ** 3, np.exp(normal)) * np.exp(-0.7)
    part = size * (rng.random(n) < 0.7)
    part = part[part < 1]
    part[rng.random(len(part)) < 0.1] = 1
    chances = np.array([0.05, 0.15, 0.3, 0.5, 0.9])
    found = Split(np.array(0.1), Law(0.7, -0.7, 0.64), 1 / 3).exceeded(chances)
    np.testing.assert_allclose(found, np.quantile(part, 1 - chances), atol=0.01)


def test_the_manual_gives_every_prior_at_its_value():
    page = (Path(__file__).parents[2] / "docs/contamination.md").read_text("utf-8")
    stated = {}
    for names, values in re.findall(r"^\| ((?:`[A-Z_]+`,? )+)\| ([^|]+) \|", page, re.M):
        numbers = iter(map(float, values.split(",")))
        for name in re.findall(r"\w+", names):
            stated[name] = [next(numbers) for _ in np.atleast_1d(getattr(priors, name))]
    assert set(stated) == set(filter(str.isupper, vars(priors)))
    for name, values in stated.items():
        np.testing.assert_allclose(values, getattr(priors, name), rtol=0.02)
