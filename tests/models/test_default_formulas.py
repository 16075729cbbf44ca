"""The default method's formulas, against SciPy and against simulation."""

import numpy as np
import pytest
from scipy import stats

from biascal.errors import InputError
from biascal.models.conformal import ConformalFit, conformity_scores, split_controls
from biascal.models.default.band import log_odds_error
from biascal.models.default.critical import count_limits, student_critical
from biascal.models.default.efficiency import fit_efficiencies
from biascal.models.default.errors import LogError
from biascal.simplex import closure, clr


@pytest.mark.parametrize("df", [2, 4, 30, 1000])
def test_one_comparison_is_students_t(df):
    assert student_critical(1, df, 0.95) == pytest.approx(stats.t.ppf(0.975, df), rel=2e-3)


def test_maximum_modulus_holds_in_simulation():
    rng = np.random.default_rng(0)
    largest = np.abs(rng.standard_normal((200_000, 7))).max(axis=1)
    largest /= np.sqrt(rng.chisquare(5, len(largest)) / 5)
    assert np.mean(largest <= student_critical(7, 5, 0.95)) == pytest.approx(0.95, abs=0.002)


def test_count_limits_are_close_to_the_exact_ones():
    counts = np.array([5.0, 20, 1000])
    lower, upper = count_limits(counts, stats.norm.ppf(0.975))
    np.testing.assert_allclose(lower, stats.gamma.ppf(0.025, counts), rtol=0.01)
    np.testing.assert_allclose(upper, stats.gamma.ppf(0.975, counts + 1), rtol=0.01)


def test_variance_of_the_log_odds_matches_draws():
    rng = np.random.default_rng(0)
    weights, root = np.array([5.0, 3, 1, 1]), rng.normal(0, 0.08, (3, 3))
    error = LogError(
        np.array([0.02, 0.04, 0.01, 0.09]), np.arange(3), root @ root.T, np.ones(4), 1e9
    )
    covariance = np.diag(error.variance) + np.pad(error.block, (0, 1))
    drawn = weights * np.exp(rng.multivariate_normal(np.zeros(4), covariance, 200_000))
    odds = np.log(drawn / (drawn.sum(axis=1, keepdims=True) - drawn))
    np.testing.assert_allclose(
        log_odds_error(weights[None], error)[1][0], odds.var(axis=0), rtol=0.04
    )


def test_deep_replicates_give_the_mean_log_ratio_and_its_standard_error():
    rng = np.random.default_rng(0)
    nominal = np.tile(closure([1, 2, 3, 4, 5]), (40, 1))
    logs = rng.normal([1, -1, 0.5, 0, -0.5], 0.2, nominal.shape)
    reads = np.round(1e7 * closure(nominal * np.exp(logs)))
    fit = fit_efficiencies(reads, nominal, nominal > 0, np.zeros(40, int), np.ones(40), 0)
    ratios = clr(reads / nominal)
    np.testing.assert_allclose(fit.log_mean[0], ratios.mean(axis=0), atol=1e-3)
    variance = ratios.var(axis=0, ddof=1).mean() / 40
    assert np.diag(fit.covariance[0]).mean() == pytest.approx(variance, rel=0.05)


def test_nominal_error_does_not_average_away():
    def variance(controls):
        nominal = np.full((controls, 4), 0.25)
        ones = np.ones(controls)
        fit = fit_efficiencies(
            1e5 * nominal, nominal, nominal > 0, 0 * ones.astype(int), ones, 0.15
        )
        return np.diag(fit.nominal_covariance)

    for controls in (1, 50):
        np.testing.assert_allclose(variance(controls), 0.15**2 * 3 / 4, rtol=0.01)


@pytest.mark.parametrize(("n", "level", "held"), [(19, 0.95, 19), (25, 0.95, 25), (19, 0.8, 16)])
def test_conformal_holds_for_exactly_the_promised_number_of_targets(n, level, held):
    """Each of n + 1 exchangeable samples takes its turn as the target."""
    rng = np.random.default_rng(n)
    truth, guess = rng.dirichlet(np.ones(4), (2, n + 1))
    scores, count = conformity_scores(guess, truth), 0
    for target in range(n + 1):
        lower, upper = ConformalFit(np.arange(4), np.delete(scores, target)).bounds(guess, level)
        count += ((lower <= truth) & (truth <= upper))[target].all()
    assert count == held


def test_conformal_scores_distinct_compositions_that_it_does_not_fit():
    rng = np.random.default_rng(0)
    nominal = np.repeat(rng.dirichlet(np.ones(3), 20), 3, axis=0)
    fitted, scored = split_controls(nominal, 0.95, rng)
    assert len(set(scored // 3)) == len(scored) == 19
    assert len(fitted) and not set(fitted // 3) & set(scored // 3)
    with pytest.raises(InputError, match="needs 19 scored"):
        split_controls(nominal[:57], 0.95, rng)
