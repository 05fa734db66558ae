from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist

from kfin.rkhs.kernel_map import KernelMap, energy_matrix
from kfin.rkhs.permutations import energy_permutation, transport_permutation

ORDERS = np.array(list(permutations(range(7))))


def energy_of(energy, values):
    return np.sum(values * (energy @ values), axis=(-2, -1))


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("cost", ["squared", "discrepancy"])
def test_transport_matches_brute_force(cost, width):
    source, target = np.random.default_rng(0).normal(size=(2, 7, width))
    distances = cdist(source, target)
    costs = distances**2 if cost == "squared" else -np.exp(-distances / np.median(pdist(source)))
    found = costs[np.arange(7), transport_permutation(source, target, cost)].sum()
    assert found == pytest.approx(costs[np.arange(7), ORDERS].sum(axis=1).min())


@pytest.mark.parametrize("rounding", [8, 0, -3], ids=["distinct", "ties", "one point"])
def test_the_auction_leaves_the_transport_exact(rounding):
    source, target = np.random.default_rng(0).standard_t(3, size=(2, 300, 3))
    costs = cdist(source, target.round(rounding), "sqeuclidean")
    order = transport_permutation(source, target.round(rounding))
    assert sorted(order) == list(range(300))
    least = costs[linear_sum_assignment(costs)].sum()
    assert costs[np.arange(300), order].sum() == pytest.approx(least, rel=1e-12)


@pytest.mark.parametrize("kernel", ["exponential", "matern"])
def test_energy_is_the_squared_gradient_of_the_map(kernel):
    inputs, outputs = np.random.default_rng(0).normal(size=(2, 12, 2))
    fitted = KernelMap(inputs, outputs, kernel)
    slopes = [(fitted(inputs + h) - fitted(inputs - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    expected = np.sum(np.square(slopes))
    assert energy_of(energy_matrix(inputs, kernel), outputs) == pytest.approx(expected, rel=1e-4)


def test_energy_search_matches_brute_force_nearly_always():
    rng, hits = np.random.default_rng(0), 0
    for _ in range(40):
        energy = energy_matrix(rng.normal(size=(7, 1)), "exponential")
        values = rng.normal(size=(7, 3))
        found = energy_of(energy, values[energy_permutation(energy, values, rng=rng)])
        hits += found <= energy_of(energy, values[ORDERS]).min() * (1 + 1e-9)
    assert hits >= 38


def test_energy_search_ends_below_its_start_where_no_swap_gains():
    rng = np.random.default_rng(0)
    energy, values = (
        energy_matrix(rng.normal(size=(40, 2)), "exponential"),
        rng.normal(size=(40, 3)),
    )
    start = rng.permutation(40)
    order = energy_permutation(energy, values, start, rng)
    lowest = energy_of(energy, values[order])
    assert sorted(order) == list(range(40))
    assert lowest < energy_of(energy, values[start])
    for i, j in zip(*np.triu_indices(40, 1), strict=True):
        swapped = order.copy()
        swapped[[i, j]] = order[[j, i]]
        assert energy_of(energy, values[swapped]) >= lowest * (1 - 1e-9)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="equal shapes"):
        transport_permutation(np.eye(3), np.ones((3, 1)))
    with pytest.raises(ValueError, match="start is not a permutation"):
        energy_permutation(np.eye(3), np.eye(3), [0, 0, 1])
    with pytest.raises(ValueError, match="energy has shape"):
        energy_permutation(np.eye(2), np.eye(3))


def test_transport_pairs_columns_by_name():
    source = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    assert transport_permutation(source, source[["b", "a"]]).tolist() == list(range(20))
