from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

from kfin.portfolio import mean_variance


def market(assets, days, seed):
    rng = np.random.default_rng(seed)
    returns = 0.02 * (rng.standard_t(4, (days, assets)) + rng.standard_normal((days, 1)))
    return returns.mean(axis=0), np.cov(returns.T)


def check_against_cvxpy(
    mean, cov, previous=0.0, risk_appetite=1.0, cost=0.0, bounds=(-1, 1), budget=0.0, max_gross=None
):
    w = cp.Variable(len(mean))
    risk = cp.quad_form(w, cp.psd_wrap(cov)) / 2
    objective = risk - risk_appetite * mean @ w + cp.norm1(cp.multiply(cost, w - previous))
    limits = [cp.sum(w) == budget, w >= bounds[0], w <= bounds[1]]
    limits += [] if max_gross is None else [cp.norm1(w) <= max_gross]
    best = cp.Problem(cp.Minimize(objective), limits).solve("CLARABEL", tol_gap_abs=1e-11)
    w.value = mean_variance(
        mean,
        cov,
        previous=previous,
        risk_appetite=risk_appetite,
        cost=cost,
        bounds=bounds,
        budget=budget,
        max_gross=max_gross,
    )
    assert objective.value == pytest.approx(best, abs=1e-8)
    assert max(np.max(limit.violation()) for limit in limits) < 1e-8


@pytest.mark.parametrize("seed", range(30))
def test_random_problems_agree_with_cvxpy(seed):
    rng = np.random.default_rng(seed)
    assets, budget = rng.choice([3, 20, 80]), rng.choice([0.0, 1.0])
    check_against_cvxpy(
        *market(assets, rng.choice([10, 200]), seed),
        previous=rng.normal(0, 0.3, assets) * (rng.random(assets) < rng.choice([0.1, 1])),
        risk_appetite=rng.choice([0.0, 0.05, 1.0]),
        cost=rng.choice([0.0, 1e-5, 1e-3]),
        bounds=(rng.choice([-1.0, -0.05, 0.0]), rng.uniform(0.4, 1, assets)),
        budget=budget,
        max_gross=[None, 1.0, 2.0][seed % 3],
    )


def test_a_cost_for_each_asset():
    rng = np.random.default_rng(0)
    cost = rng.choice([0, 1e-4, 3e-3], 80)
    check_against_cvxpy(*market(80, 200, 0), rng.normal(0, 0.1, 80), cost=cost, max_gross=2.0)


@pytest.mark.parametrize("appetite", [1e-3, 1.0])
@pytest.mark.parametrize("bound", [1e2, 1e4, 1e6, 1e9, 1e308, np.inf])
def test_a_riskless_gain_runs_to_its_bounds_or_is_called_unbounded(bound, appetite):
    mean, cov = market(30, 20, 0)
    solve = partial(mean_variance, mean, cov, risk_appetite=appetite, bounds=(-bound, bound))
    assert np.abs(solve(max_gross=2)).sum() == pytest.approx(2)
    assert not solve(cost=appetite).any()
    if bound > 1e7 * appetite:
        with pytest.raises(ValueError, match="unbounded"):
            solve()
    else:
        riskless = np.vstack([np.linalg.eigh(cov)[1].T[-19:], np.ones(30)])
        best = -linprog(-mean, A_eq=riskless, b_eq=np.zeros(20), bounds=(-bound, bound)).fun
        weights = solve()
        assert np.abs(weights).max() == bound
        assert mean @ weights - weights @ cov @ weights / (2 * appetite) > best * (1 - 1e-6)


def test_twins_with_no_bounds_share_one_weight():
    mean, cov = market(4, 100, 0)
    twins, free = [0, 0, 1, 2, 3], (-np.inf, np.inf)
    weights = mean_variance(mean[twins], cov[np.ix_(twins, twins)], bounds=free)
    np.testing.assert_allclose(np.bincount(twins, weights), mean_variance(mean, cov, bounds=free))


def test_twin_assets_and_negative_means():
    mean, cov = market(6, 4, 0)
    twins = [0, 0, 1, 2, 3, 4, 5, 5]
    mean, cov = -np.abs(mean[twins]), cov[np.ix_(twins, twins)]
    check_against_cvxpy(mean, cov)
    check_against_cvxpy(mean, cov, bounds=(0, 1), budget=1.0)


def test_long_only_minimum_variance_is_inverse_variance():
    variances = np.array([1.0, 2.0, 4.0]) * 1e-4
    weights = mean_variance(np.zeros(3), np.diag(variances), long_only=True)
    np.testing.assert_allclose(weights, np.array([4, 2, 1]) / 7, atol=1e-8)


@pytest.mark.parametrize("unit", [1e-8, 1e6])
def test_units_do_not_matter(unit):
    mean, cov = market(10, 100, 1)
    np.testing.assert_allclose(
        mean_variance(unit * mean, unit * cov, cost=unit * 1e-3),
        mean_variance(mean, cov, cost=1e-3),
        atol=1e-7,
    )


@pytest.mark.parametrize("far", [1e9, np.inf])
@pytest.mark.parametrize(("budget", "appetite"), [(0.0, 0.1), (1.0, 100.0), (1e6, 1e5)])
def test_remote_bounds_give_the_closed_form(budget, appetite, far):
    mean, cov = market(8, 100, 0)
    system = np.block([[cov, np.ones((8, 1))], [np.ones(8), 0]])
    expected = np.linalg.solve(system, np.r_[appetite * mean, budget])[:-1]
    weights = mean_variance(mean, cov, risk_appetite=appetite, budget=budget, bounds=(-far, far))
    np.testing.assert_allclose(weights, expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_dust_in_the_previous_weights(seed):
    rng = np.random.default_rng(seed)
    previous = rng.standard_normal(20) * 10.0 ** rng.integers(-12, 0, 20)
    check_against_cvxpy(*market(20, 100, seed), previous, 0.05, 5e-5, max_gross=2.0)


def test_a_high_cost_leaves_the_weights_exactly_alone():
    previous = np.array([0.3, -0.1, -0.2, 0.0])
    assert (mean_variance(*market(4, 50, 0), previous=previous, cost=0.1) == previous).all()


def test_degenerate_problems():
    assert mean_variance([0.1], [[1.0]]).tolist() == [0]
    assert mean_variance([0.1, 0, -0.1], np.zeros((3, 3))).tolist() == [1, 0, -1]
    assert mean_variance([0.1, 0], np.eye(2), max_gross=0).tolist() == [0, 0]
    assert mean_variance([0.1, 0], np.eye(2), bounds=(0.5, 0.5), budget=1).tolist() == [0.5, 0.5]


def test_labelled_costs_and_bounds_are_matched_with_each_other():
    cost, highest = pd.Series({"a": 0, "b": 0, "c": 9}), pd.Series({"c": 9, "b": 9, "a": 0.2})
    weights = mean_variance([1, 0, 0], np.eye(3), cost=cost, bounds=(None, highest))
    assert weights.to_dict() == pytest.approx({"a": 0.2, "b": -0.2, "c": 0})


def test_labels_are_matched_by_name():
    mean, cov = market(3, 50, 0)
    previous, names = np.array([0.2, -0.3, 0.1]), list("abc")
    weights = mean_variance(
        pd.Series(mean, names),
        pd.DataFrame(cov, names, names).loc[list("cab"), list("bca")],
        previous=pd.Series(previous, names)[::-1],
        cost=1e-3,
    )
    expected = mean_variance(mean, cov, previous=previous, cost=1e-3)
    pd.testing.assert_series_equal(weights, pd.Series(expected, names, name="weight"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0.1, 1)}, "bounds.*budget is 0"),
        ({"bounds": ([0, 1], [1, 0])}, "bounds leave asset 1"),
        ({"bounds": 1}, "bounds is 1"),
        ({"long_only": True, "bounds": (-1, 0.4)}, "bounds.*budget is 1"),
        ({"long_only": True, "max_gross": 0.5}, "max_gross is 0.5"),
        ({"cost": -1}, "cost is -1"),
        ({"previous": [0, 0, 0]}, "previous has shape"),
        ({"mean": [np.nan, 0]}, "mean holds nan"),
        ({"cov": [[1, 2], [2, 1]]}, "cov .* an eigenvalue of -1"),
        ({"cov": [[1, 0.5], [0, 1]]}, "cov .* differs from its transpose"),
        ({"cov": np.eye(3)}, "cov has shape"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        mean_variance(**{"mean": [0.1, 0.0], "cov": np.eye(2), **options})
