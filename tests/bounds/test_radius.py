from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from biascal.bounds.radius import drift_bound, l1_radius
from biascal.simplex import l1_distance, perturb

seeds = st.integers(0, 2**32)


def box(taxa, seed):
    """Some taxa are pinned, and the estimate may lie outside."""
    rng = np.random.default_rng(seed)
    inside, estimate = rng.dirichlet(np.ones(taxa), 2)
    reach = rng.uniform(0, 1, (2, taxa)) * (rng.random(taxa) < 0.8)
    return estimate, inside * (1 - reach[0]), inside * (1 + reach[1])


@given(st.integers(1, 13), seeds)
def test_radius_is_the_manuscripts_enumeration(taxa, seed):
    estimate, lower, upper = box(taxa, seed)
    subsets = np.array(list(product([0, 1], repeat=taxa)))
    mass = np.minimum(subsets @ upper, 1 - (1 - subsets) @ lower)
    radius = l1_radius(estimate, lower, upper)
    assert radius.exact
    assert radius.value == pytest.approx(2 * (mass - subsets @ estimate).max(), abs=1e-12)


@given(st.integers(2, 24), seeds)
def test_relaxation_is_an_upper_bound_and_exact_only_when_it_says_so(taxa, seed):
    exact, relaxed = (l1_radius(*box(taxa, seed), exact_taxa=most) for most in (24, 0))
    assert relaxed.value >= exact.value - 1e-12
    if relaxed.exact:
        assert relaxed.value == pytest.approx(exact.value, abs=1e-12)


def test_many_taxa_get_a_bound_that_says_it_is_one():
    # 2,001 equal taxa can trade 1,000 margins, but the relaxation trades 1,000.5.
    even = np.full(2001, 1 / 2001)
    radius = l1_radius(even, even - 1e-4, even + 1e-4)
    assert not radius.exact
    assert radius.value == pytest.approx(0.2001)


def test_an_empty_set_has_no_radius():
    with pytest.raises(ValueError, match="empty"):
        l1_radius([0.5, 0.5], [0.6, 0.6], [0.9, 0.9])


@given(st.integers(2, 30), seeds)
def test_drift_never_exceeds_its_bound(taxa, seed):
    rng = np.random.default_rng(seed)
    truth, logs = rng.dirichlet(np.ones(taxa)), rng.normal(size=taxa)
    assert l1_distance(perturb(truth, np.exp(logs)), truth) <= drift_bound(np.ptp(logs))


@pytest.mark.parametrize("log_range", [-1, np.nan])
def test_drift_needs_a_range(log_range):
    with pytest.raises(ValueError, match="zero or more"):
        drift_bound(log_range)
