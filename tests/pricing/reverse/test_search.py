import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import mahalanobis

import kfin
from kfin.finance.black_scholes import black_scholes
from kfin.pricing import reverse
from kfin.pricing.pricers import example_pricers

SPOT = np.array([100.0, 50.0, 200.0])
WEIGHTS = np.array([1.0, -1.5, 0.4])


def market(count=300, spot=SPOT):
    rng = np.random.default_rng(0)
    return spot * (1 + 0.04 * (rng.normal(size=(count, len(spot))) + rng.normal(size=(count, 1))))


X = market()
MEAN, COVARIANCE = X.mean(axis=0), np.cov(X.T)
TIMED = np.c_[X, np.full(len(X), 10.0)]


def levels(scenarios):
    """The closed forms and the peers here are in levels, so every column is called a rate."""
    return dict.fromkeys(getattr(scenarios, "columns", range(scenarios.shape[1])), "rate")


def reverse_stress(pricer, scenarios, targets, **options):
    return reverse.reverse_stress(pricer, scenarios, targets, kinds=levels(scenarios), **options)


def fitted(pricer, scenarios, **options):
    return reverse.ReverseStress(pricer, kinds=levels(scenarios), **options).fit(scenarios)


def linear(x):
    return x @ WEIGHTS


def closed_form(scenarios, matrix, target):
    """The mean of the scenarios' normal law, given ``matrix @ x = target``."""
    mean, covariance, matrix = scenarios.mean(axis=0), np.cov(scenarios.T), np.atleast_2d(matrix)
    weights = np.linalg.solve(matrix @ covariance @ matrix.T, target - matrix @ mean)
    return mean + covariance @ matrix.T @ weights


def distance(x):
    return mahalanobis(x[:3], MEAN, np.linalg.inv(COVARIANCE))


def slsqp(objective, constraint, bounds=None):
    options = {"constraints": constraint, "bounds": bounds, "tol": 1e-10}
    results = [minimize(objective, start, **options) for start in X[:6]]
    return min(result.fun for result in results if result.success)


def test_a_linear_book_has_the_closed_form():
    values = linear(X)
    scores = np.delete(np.linspace(-9, 3, 25), 18)
    targets = values.mean() + values.std(ddof=1) * scores
    result = reverse_stress(linear, X, targets, origin=SPOT)
    expected = np.array([closed_form(X, WEIGHTS, target) for target in targets])
    assert result.reached.all()
    assert np.allclose(result.scenarios, expected, rtol=1e-6)
    assert np.allclose(result.distance, np.abs(scores), atol=1e-6)
    assert np.array_equal(result.frequency, (values[:, None] <= targets).mean(axis=0))
    assert np.allclose(result.moves, expected - SPOT, atol=1e-4)
    shares = (expected - SPOT) * WEIGHTS / (targets - linear(SPOT))[:, None]
    assert np.allclose(result.shares, shares, atol=1e-3)


@pytest.mark.parametrize("name", ["basket", "best-of", "book"])
def test_options_reprice_at_the_distance_that_slsqp_finds(name):
    pricer, calls = example_pricers(SPOT)[name], []
    targets = np.quantile(pricer(TIMED), np.linspace(0.02, 0.995, 30))
    result = reverse_stress(lambda x: calls.append(len(x)) or pricer(x), TIMED, targets)
    assert result.n_calls == sum(calls) < 1_500
    assert np.all(result.scenarios[:, -1] == 10)
    assert np.abs(pricer(result.scenarios) - targets).max() < 1e-6 * SPOT.mean()
    assert np.allclose(result.distance, [distance(x) for x in result.scenarios])
    for row in (1, 28):
        on_target = {"type": "eq", "fun": lambda x, t=targets[row]: pricer([[*x, 10]]) - t}
        best = slsqp(lambda x: distance(x) ** 2, on_target) ** 0.5
        assert result.distance[row] < 1.001 * best


def straddle(x):
    return -np.abs(x[:, 0] - 99)


def test_a_short_straddle_loses_on_both_sides():
    ways = fitted(straddle, X).ways(-15)
    assert np.allclose(ways.scenarios[:, 0], [114, 84])
    assert np.allclose(ways.distance, np.abs([114, 84] - MEAN[0]) / X[:, 0].std(ddof=1))


def test_each_asset_is_a_way_to_lose_on_the_worst_of_many():
    scenarios = market(spot=np.full(12, 100.0))
    ways = fitted(lambda x: x.min(axis=1), scenarios).ways(75)
    expected = (scenarios.mean(axis=0) - 75) / scenarios.std(axis=0, ddof=1)
    assert np.allclose(ways.distance, np.sort(expected), rtol=1e-4)


def test_draws_at_one_loss_follow_the_conditional_law():
    stress = fitted(linear, X)
    draws, pull = stress.sample(85, 1_500, rng=0), COVARIANCE @ WEIGHTS
    deviations = np.sqrt(np.diag(COVARIANCE) - pull**2 / (WEIGHTS @ pull))
    assert np.allclose(linear(draws), 85, atol=1e-5)
    assert np.allclose(draws.mean(axis=0), closed_form(X, WEIGHTS, 85), atol=0.2 * deviations)
    assert np.allclose(draws.std(axis=0), deviations, rtol=0.12)


def test_draws_weigh_each_way_by_its_density():
    draws = fitted(straddle, X).sample(-12, 1_500, rng=0)
    up, down = np.exp(-0.5 * (([111, 87] - MEAN[0]) / X[:, 0].std()) ** 2)
    assert np.mean(draws[:, 0] > 99) == pytest.approx(up / (up + down), abs=0.08)


def test_a_target_out_of_reach_shows_the_nearest_value_and_no_scenario():
    stress = fitted(example_pricers(SPOT)["basket"], TIMED)
    result = stress.solve([-1.0, 2.0])
    assert result.reached.tolist() == [False, True]
    assert result.value[0] == pytest.approx(0, abs=1e-5)
    assert np.isnan(result.scenarios[0]).all() and np.isnan(result.distance[0])
    with pytest.raises(ValueError, match="out of reach"):
        stress.sample(-1, 5)


def test_prices_stay_positive():
    result = reverse.reverse_stress(lambda x: x[:, 0], X, [-5.0, 10.0])
    assert result.reached.tolist() == [False, True]
    assert 0 < result.value[0] < 10 and (result.scenarios[1] > 0).all()


def test_several_instruments_at_once():
    matrix = np.array([WEIGHTS, [0, 1, 1]])
    result = reverse_stress(lambda x: x @ matrix.T, X, [[90, 225], [80, 248]])
    assert np.allclose(result.scenarios[0], closed_form(X, matrix, [90, 225]), rtol=1e-6)
    # The first loss brings more than the second with it.
    assert np.allclose(result.scenarios[1], closed_form(X, WEIGHTS, 80), rtol=1e-6)
    twice = reverse_stress(lambda x: x[:, [0, 0]], X, [[90, 92], [90, 110]])
    assert twice.reached.tolist() == [True, False]
    assert np.allclose(twice.value, [[90, 90], [100, 100]], atol=1e-2)


def test_fixed_assets_condition_the_answer():
    result = reverse_stress(linear, X, 90, fixed={1: 45})
    expected = closed_form(X, [WEIGHTS, [0, 1, 0]], [90, 45])
    assert np.allclose(result.scenarios, expected, rtol=1e-6)
    assert result.distance == pytest.approx(distance(expected))


def test_bounds_hold_throughout_the_search_and_the_answer_is_the_best_within_them():
    bounds = [(95, 130), (40, 52), (120, 195)]

    def pricer(x):
        searched = x[~np.isin(x, X).all(axis=1)]
        assert np.array_equal(searched, searched.clip(*np.transpose(bounds)))
        return linear(x)

    stress = fitted(pricer, X, bounds=dict(enumerate(bounds)), origin=[100, 50, 190])
    result = stress.solve([80, 0])
    best = slsqp(
        lambda x: distance(x) ** 2, {"type": "eq", "fun": lambda x: linear(x) - 80}, bounds
    )
    assert result.distance[0] == pytest.approx(best**0.5, rel=1e-4)
    assert result.value[1] == pytest.approx(linear(np.array([95, 52, 120])), abs=1e-4)
    lowest = slsqp(linear, {"type": "ineq", "fun": lambda x: 16 - distance(x) ** 2}, bounds)
    assert stress.worst_loss(4).value == pytest.approx(lowest, abs=1e-3)


def test_many_bounds_bind_at_once():
    scenarios = market(spot=np.full(40, 100.0))
    mean, precision = scenarios.mean(axis=0), np.linalg.inv(np.cov(scenarios.T))
    bounds = [(None, 95)] * 30 + [(None, None)] * 10
    on_target = {"type": "eq", "fun": lambda x: x[-1] - 105}
    best = minimize(
        lambda x: (x - mean) @ precision @ (x - mean),
        mean - 9,
        bounds=bounds,
        constraints=on_target,
    )
    result = reverse_stress(lambda x: x[:, -1], scenarios, 105, bounds=dict(enumerate(bounds)))
    assert result.distance == pytest.approx(best.fun**0.5, rel=1e-3)


def test_shares_of_a_book_that_the_surrogate_cannot_learn():
    spot = np.linspace(50, 150, 12)
    pricer, scenarios = example_pricers(spot)["best-of"], np.c_[market(spot=spot), np.full(300, 10)]
    result = reverse_stress(pricer, scenarios, np.quantile(pricer(scenarios), [0.01, 0.99]))
    for move, shares in zip(result.moves, result.shares, strict=True):
        line = scenarios.mean(axis=0) + np.linspace(0.005, 0.995, 100)[:, None] * move
        parts = pricer.greeks(line).delta.mean(axis=0) * move[:-1]
        assert np.allclose(shares[:-1], parts / parts.sum(), atol=0.03)


def test_the_worst_loss_undoes_the_reverse_stress():
    book = example_pricers(SPOT)["book"]
    stress = fitted(lambda x: -book(x), TIMED)
    worst = stress.worst_loss([1.0, 3.0])
    assert np.allclose(worst.distance, [1, 3])
    assert np.allclose(stress.solve(worst.value).distance, [1, 3], rtol=1e-3)


def test_a_table_alone_gives_estimates_and_does_not_extrapolate():
    pricer = example_pricers(SPOT)["basket"]
    result = reverse_stress(None, TIMED, [1.0, 8.0, 500.0], prices=pricer(TIMED))
    assert result.estimated and "estimated error" in result.summary()
    assert result.reached.tolist() == [True, True, False]
    assert np.allclose(pricer(result.scenarios[:2]), [1, 8], atol=1e-3)
    assert np.allclose(result.distance[:2], reverse_stress(pricer, TIMED, [1, 8]).distance, 1e-3)


def test_twins_repeated_rows_and_wild_units():
    units = np.array([1e-8, 1, 1e9, 1e-8])
    scenarios = np.c_[X, X[:, 0]][np.r_[:300, :100]]
    result = reverse_stress(lambda x: linear((x / units)[:, :3]), scenarios * units, 90)
    expected = closed_form(scenarios, [*WEIGHTS, 0], 90)
    assert np.allclose(result.scenarios / units, expected, rtol=1e-6)
    with pytest.raises(ValueError, match="move together"):
        reverse_stress(lambda x: x[:, 1], scenarios, 40, fixed={0: 90, 3: 95})


def test_more_assets_than_scenarios():
    scenarios, weights = market(40, np.full(60, 100.0)), np.cos(np.arange(60))
    result = reverse_stress(lambda x: x @ weights, scenarios, -100)
    assert np.allclose(result.scenarios, closed_form(scenarios, weights, -100), rtol=1e-6)


def test_a_flat_pricer_reaches_only_its_own_value():
    result = reverse_stress(lambda x: np.full(len(x), 7.0), X, [7, 6])
    assert result.reached.tolist() == [True, False]
    assert result.distance[0] == 0 and result.value[1] == 7


def test_a_loss_hidden_past_a_flat_region_is_found():
    result = reverse_stress(lambda x: np.minimum(x[:, 1] - 35, 0), X, -1)
    assert result.scenarios[0, 1] == pytest.approx(34)


def test_one_short_put_among_many_assets_is_found():
    scenarios = market(spot=np.full(120, 100.0))
    result = reverse_stress(
        lambda x: 0.01 * x[:, 0] + 9 * np.minimum(x[:, 77] - 75, 0), scenarios, -9
    )
    weights = 0.01 * np.eye(120)[0] + 9 * np.eye(120)[77]
    assert np.allclose(result.scenarios, closed_form(scenarios, weights, 9 * 74), rtol=1e-4)


def test_an_answer_on_the_kinks_of_a_payoff():
    scenarios = market(spot=np.full(10, 100.0))
    mean, precision = scenarios.mean(axis=0), np.linalg.inv(np.cov(scenarios.T))
    squared = minimize(
        lambda x: (x - mean) @ precision @ (x - mean), mean - 20, bounds=[(0, 92)] * 10
    ).fun
    stress = fitted(lambda x: x.max(axis=1), scenarios)
    assert stress.solve(92).distance == pytest.approx(squared**0.5, rel=0.01)
    assert stress.worst_loss(squared**0.5).value == pytest.approx(92, abs=0.1)


@pytest.mark.parametrize(
    "blur", [np.float32, lambda v: v.round(2), lambda v: v + 0.01 * np.sin(1e9 * v)]
)
def test_a_rounded_or_noisy_pricer_is_matched_to_its_precision(blur):
    result = reverse_stress(lambda x: blur(linear(x)), X, 88.123)
    assert result.reached.all() and abs(result.error[0]) < 0.03
    assert result.distance[0] == pytest.approx(distance(closed_form(X, WEIGHTS, 88.123)), rel=0.01)


def test_labels_come_out_and_survive_saving(tmp_path):
    frame = pd.DataFrame(TIMED, columns=["c", "a", "b", "time"])
    stress = fitted(lambda x: x[:, 0] - x[:, 3], frame, fixed={"time": 5}, bounds={"a": (48, None)})
    result = stress.solve(pd.Series({"bad": 85.0}))
    assert result.scenarios.loc["bad"].drop("b").tolist() == pytest.approx([90, 48, 5])
    kfin.save(stress, tmp_path / "stress.kfin")
    loaded = kfin.load(tmp_path / "stress.kfin")
    with pytest.raises(ValueError, match="without its pricer"):
        loaded.solve(85)
    loaded.pricer = stress.pricer
    assert loaded.solve(pd.Series({"bad": 85.0})).summary().equals(result.summary())


def test_results_do_not_depend_on_the_workers():
    from joblib import parallel_config

    with parallel_config("threading"):
        one, two = (reverse_stress(straddle, X, [-5, -9], n_jobs=n) for n in (1, 2))
    assert one.summary().equals(two.summary())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pricer": lambda x: 1 / 0}, "pricer raised ZeroDivisionError"),
        ({"pricer": lambda x: np.where(x[:, 0] < 92, np.nan, x[:, 0])}, "pricer failed"),
        ({"pricer": None}, "either a pricer"),
        ({"pricer": None, "prices": [1, 2]}, "prices has shape"),
        ({"targets": [np.nan]}, "targets holds nan"),
        ({"targets": [[1, 2]]}, "targets has shape"),
        ({"scenarios": np.ones((5, 3))}, "all the same"),
        ({"bounds": {"x": (1, 2)}}, "bounds names"),
        ({"bounds": {0: (2, 1)}}, "lower bound first"),
        ({"losses": [1]}, "either targets or losses"),
        ({"targets": None, "losses": [-1]}, "losses holds -1"),
        ({"checks": 0}, "checks is 0"),
        ({"fixed": {0: 1, 1: 1, 2: 1}}, "nothing free"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        reverse_stress(**{"pricer": linear, "scenarios": X, "targets": 90} | change)


def test_rates_in_whole_basis_points_move_freely():
    rng = np.random.default_rng(0)
    moves = np.round(2 * (rng.normal(size=(250, 1)) + rng.normal(size=(250, 5)) / 2)) / 100
    scenarios = pd.DataFrame(4 + moves, columns=["1 Mo", "1 Yr", "2 Yr", "5 Yr", "10 Yr"])
    assert scenarios.nunique().max() < 20
    dv01 = np.array([300, -200, 500, 100, -400])
    values = scenarios @ dv01
    targets = values.mean() - values.std() * np.array([4.9, 10.35])
    result = reverse.reverse_stress(lambda x: x @ dv01, scenarios, targets)
    assert np.allclose(result.distance, [4.9, 10.35], rtol=1e-4)
    assert np.allclose(result.scenarios @ dv01, targets)


def test_kinds_decide_what_is_a_flag():
    scenarios = np.c_[X[:, 0], np.arange(len(X)) % 2]
    for kind, is_whole in [("rate", False), ("discrete", True)]:
        result = reverse.reverse_stress(lambda x: x @ [1, 4], scenarios, [90], kinds={1: kind})
        assert (result.scenarios[0, 1] in (0, 1)) == is_whole


@pytest.mark.parametrize("seed", range(3))
def test_a_smooth_book_takes_few_calls_and_has_the_nearest_point_of_a_quadric(seed):
    rng = np.random.default_rng(seed)
    scenarios = rng.normal(size=(500, width := 6 + 3 * seed))
    delta, gamma = rng.normal(size=width), rng.normal(size=(width, width)) / width / 3
    mean, precision = scenarios.mean(axis=0), np.linalg.inv(np.cov(scenarios.T))

    def pricer(x):
        return x @ delta + np.vecdot(x @ gamma, x)

    target = np.quantile(pricer(scenarios), 0.01)
    on_target = {"type": "eq", "fun": lambda x: pricer(x) - target}
    best = minimize(lambda x: (x - mean) @ precision @ (x - mean), mean, constraints=on_target)
    result = reverse_stress(pricer, scenarios, [target])
    assert result.distance == pytest.approx(best.fun**0.5, rel=2e-3)
    assert result.n_calls < 12 * width + 20


def test_a_put_far_out_of_the_money_beats_a_further_linear_loss():
    scenarios = np.random.default_rng(0).normal(size=(500, 6))
    result = reverse_stress(lambda x: x[:, 0] + 100 * np.minimum(x[:, 4] + 6, 0), scenarios, [-9])
    assert result.scenarios[0, 4] < -6 and result.distance[0] < 6.5


def test_a_nearer_point_that_was_priced_for_another_target_is_drawn_in_to_this_one():
    X = np.random.default_rng(0).normal(size=(500, 2))
    stress = reverse.ReverseStress(lambda x: x[:, 0], rng=0).fit(X)
    with stress._question() as question:
        search = question.search
        goals = question.goals(np.array([[-1.0]]) / stress.scale_)
        poor, past = search.space.points(np.array([[-1.0, 3.0], [-1.001, 0.0]]))
        search.real.values(past)
        values = search.real.values(poor[None])
        (point,), _ = search._nearest_priced(goals, poor[None], values)
    assert np.linalg.norm(point) < np.linalg.norm(past)
    assert search.space.scenarios(point[None])[0, 0] == pytest.approx(-1, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_a_hedged_book_is_answered_on_the_nearer_of_its_two_sides(seed):
    rng = np.random.default_rng(seed)
    logs = 0.025 * (rng.normal(size=(500, 3)) + 2 * rng.normal(size=(500, 1))) * [1, 1.3, 2]
    legs = np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0]])

    def dispersion(x):  # short calls on two stocks, and long calls on their basket
        return black_scholes(x @ legs.T, 100, 0.25, 0.04).price @ [-1, -1, 2]

    X = 100 * np.exp(logs)
    target = np.quantile(dispersion(X), 0.01)
    root = np.linalg.cholesky(np.cov(logs.T))

    def margin(u):
        return target - dispersion(100 * np.exp(logs.mean(axis=0) + root @ u))

    starts = np.linalg.solve(root, [[0.1, -0.1], [-0.1, 0.1], [0, 0]]).T
    at_least = {"type": "ineq", "fun": margin}
    nearest = min(minimize(lambda u: u @ u, u, constraints=at_least).fun for u in starts)
    result = kfin.reverse_stress(dispersion, X, [target], checks=1, rng=seed)  # a rough fit
    assert result.distance[0] == pytest.approx(np.sqrt(nearest), rel=0.005)
