"""The analyses of `impact`, against SciPy, enumeration and their invariances."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import braycurtis

from biascal.plate.impact import measures
from biascal.simplex import perturb

SECOND = np.arange(8) >= 4
seeds = st.integers(0, 10_000).map(np.random.default_rng)


@given(seeds)
def test_measures_agree_with_scipy(rng):
    shares = rng.dirichlet(np.ones(5), 8)
    np.testing.assert_allclose(measures.shannon(shares), stats.entropy(shares, axis=1))
    assert measures.bray_curtis(shares)[0, 1] == pytest.approx(braycurtis(*shares[:2]))
    welch = stats.ttest_ind(shares[SECOND], shares[~SECOND], equal_var=False)
    np.testing.assert_allclose(measures.mean_difference(shares, SECOND).p_value, welch.pvalue)


@given(seeds)
def test_a_common_bias_moves_neither_ratios_nor_aitchison_distances(rng):
    shares = rng.dirichlet(np.ones(5), 8)
    true, seen = np.log(shares), np.log(perturb(shares, np.exp(rng.normal(0, 2, 5))))
    np.testing.assert_allclose(measures.aitchison(seen), measures.aitchison(true), atol=1e-9)
    for reference in (None, 2):
        before, after = (measures.ratio_changes(logs, SECOND, reference) for logs in (true, seen))
        np.testing.assert_allclose(after.effect, before.effect, atol=1e-9)
    before, after = (measures.share_changes(logs, SECOND).effect for logs in (true, seen))
    assert not np.allclose(before, after, atol=1e-9)


@given(seeds)
def test_no_smaller_bias_flips_a_sign_and_a_larger_one_does(rng):
    first, second = rng.dirichlet(np.ones(5), 2)
    corners = np.array(list(product([0, 1], repeat=5)))

    def flips(taxon, bias):
        change = perturb(second, bias**corners)[:, taxon] / perturb(first, bias**corners)[:, taxon]
        return change.min() < 1 < change.max()

    for taxon, needed in enumerate(measures.flipping_bias(first, second)):
        assert not flips(taxon, max(min(0.999 * needed, 1e6), 1))
        assert np.isinf(needed) or flips(taxon, 1.001 * needed)


def test_permanova_agrees_with_the_f_statistic_over_every_labelling():
    values = np.random.default_rng(0).normal(SECOND, 1)
    labels = np.array([SECOND, *(np.isin(np.arange(8), c) for c in combinations(range(8), 4))])
    f = np.array([stats.f_oneway(values[rows], values[~rows]).statistic for rows in labels])
    found = measures.separation(np.abs(values[:, None] - values), labels)
    assert found.p_value == pytest.approx(np.mean(f >= f[0] - 1e-9))
