import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfin
from kfin import Surrogate
from kfin.finance.black_scholes import black_scholes
from kfin.pricing import (
    BasketOption,
    Book,
    example_pricers,
    pricer_greeks,
    split_table,
    taylor_prices,
    total_of,
)
from kfin.pricing.learning.noise import NOISE_CALLS

SPOT = np.array([150.0, 40.0, 270.0])
BASKET = example_pricers(SPOT)["basket"]


def scenarios(count, seed=0, spot=SPOT, day=10.0):
    draws = np.random.default_rng(seed).standard_t(12, size=(count, len(spot) + 1))
    prices = spot * np.exp(0.045 * (draws[:, :1] + draws[:, 1:]))
    return np.column_stack([prices, np.full(count, day)])


class Counted:
    time_column = -1

    def __init__(self, pricer):
        self.pricer, self.calls = pricer, 0

    def __call__(self, points):
        self.calls += len(points)
        return self.pricer(points)


@pytest.fixture(scope="module")
def fitted():
    return Surrogate(BASKET, rng=0).fit(scenarios(1000))


def test_prices_and_greeks_match_the_closed_form(fitted):
    Z = scenarios(2000, 1)
    Z[:1000, -1] = np.linspace(0, 10, 1000)
    found, exact = fitted.greeks(Z), BASKET.greeks(Z)
    assert_allclose(fitted.predict(Z), exact.price, atol=1e-5 * SPOT.mean())
    assert_allclose(found.delta, exact.delta, atol=1e-4)
    assert_allclose(found.theta, exact.theta, atol=0.005 * np.abs(exact.theta).max())
    assert_allclose(found.gamma, exact.gamma, atol=0.005 * exact.gamma.max())
    assert found.n_repriced < 10


@pytest.mark.parametrize("design", ["wide", "random", "clustering", "discrepancy"])
def test_budget_is_kept_and_repricing_is_counted(design):
    pricer = Counted(BASKET)
    surrogate = Surrogate(pricer, budget=120, design=design, rng=1).fit(scenarios(600))
    assert pricer.calls == surrogate.n_calls_ == 120
    Z = scenarios(500, 2)
    assert_allclose(surrogate.predict(Z), BASKET(Z), atol=2e-3 * SPOT.mean())
    assert pricer.calls - 120 == surrogate.n_repriced_ == (~surrogate.covers(Z)).sum() < 100


def test_far_scenarios_get_the_pricers_own_answers(fitted):
    Z = np.array([[*SPOT * 3, 10], [*SPOT, 25], [*SPOT * [1.8, 1, 0.55], 5], [-5, 40, 270, 10]])
    assert_array_equal(fitted.predict(Z), BASKET(Z))
    found, exact = fitted.greeks(Z), BASKET.greeks(Z)
    assert found.n_repriced == 4
    assert_allclose(found.delta, exact.delta, atol=1e-5)
    assert_allclose(found.gamma, exact.gamma, atol=1e-6)
    assert_allclose(found.theta, exact.theta, atol=1e-5)


def test_a_market_wide_move_is_not_passed_for_being_inside_the_ball():
    spot = np.full(20, 100.0)
    surrogate = Surrogate(example_pricers(spot)["basket"], 300, rng=0).fit(scenarios(500, 0, spot))
    crash = np.array([[*spot * np.exp(-10 * 0.05), 10]])
    assert surrogate.region_.shape.radii(crash) < surrogate.region_.radius
    assert not surrogate.covers(crash)


@pytest.mark.parametrize("seed", range(2))
def test_scenarios_near_a_jump_go_to_the_pricer(seed):
    def knock_out(points):
        return BASKET(points) * (points[:, :3].mean(axis=1) < 1.1 * SPOT.mean())

    surrogate, Z = Surrogate(knock_out, time=-1, rng=seed).fit(scenarios(1000)), scenarios(3000, 5)
    jump = 0.1 * SPOT.mean()
    assert np.abs(surrogate.predict(Z) - knock_out(Z)).max() < 0.1 * jump
    assert 0 < surrogate.n_repriced_ < len(Z) / 2


@pytest.mark.parametrize("seed", range(6))
def test_a_small_budget_still_tells_a_jump_from_a_spike(seed):
    X = spots(1000, 2)
    surrogate = Surrogate(lambda x: np.hypot(*x.T) + 5 * (x[:, 0] > 114), 80, rng=seed).fit(X)
    assert surrogate.covers(X).mean() > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_validated_error_is_near_the_true_one(seed):
    pricer, Z = example_pricers(SPOT)["best-of"], scenarios(2000, 9)
    surrogate = Surrogate(pricer, rng=seed).fit(scenarios(1000, seed))
    true_error = np.sqrt(np.mean((surrogate.predict(Z) - pricer(Z)) ** 2))
    assert 1 / 3 < surrogate.error_ / true_error < 3


def test_labels_and_several_instruments():
    book = Book([BASKET, BasketOption([0, 1, 0], 42, put=True)])
    frame = pd.DataFrame(scenarios(500), columns=["a", "b", "c", "time"])
    surrogate = Surrogate(book, rng=0).fit(frame)
    Z = frame.iloc[[7, 3]]
    found, exact = surrogate.greeks(Z[["time", "c", "b", "a"]]), book.greeks(Z)
    for name in ("price", "delta", "gamma", "theta"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(exact, name), atol=1e-4)
    assert list(surrogate.predict(Z).index) == [7, 3]


def test_an_unnamed_time_column_is_a_factor_like_any_other():
    def years(points):
        assert points[:, 0].max() <= 29 / 365
        return BASKET(np.column_stack([points[:, 1:], 365 * points[:, 0]]))

    X = np.column_stack([np.full(500, 29 / 365), scenarios(500)[:, :3]])
    assert Surrogate(years, rng=0).fit(X).greeks(X[:2]).delta.shape == (2, 4)


def test_a_table_needs_no_pricer_and_refuses_what_it_cannot_vouch_for():
    table = pd.DataFrame(scenarios(300), columns=["a", "b", "c", "time"])
    factors, prices = split_table(table.assign(Price=BASKET(table)))
    surrogate = Surrogate(None, rng=0).fit(factors, prices)
    today = np.array([[*SPOT, 10]])
    greeks = surrogate.greeks(today)
    assert_allclose(greeks.delta, BASKET.greeks(today).delta, atol=1e-4)
    assert np.isnan(greeks.theta).all()
    with pytest.raises(ValueError, match="1 of 1 scenarios.*no pricer"):
        surrogate.predict([[*SPOT, 0]])
    with pytest.raises(ValueError, match="other row labels"):
        Surrogate(None).fit(factors, prices[::-1].set_axis(range(1, 301)))


def test_a_table_withholds_deltas_at_a_kink_but_not_for_noise():
    X, Z = spots(400, 1), np.linspace(95, 105, 400)[:, None]
    grid = np.linspace(85, 115, 400)[:, None]  # in a gap between rows, a kink cannot be seen
    surrogate = Surrogate(None).fit(grid, np.maximum(grid[:, 0] - 100, 0))
    with pytest.warns(RuntimeWarning, match="no pricer to bump"):
        delta = surrogate.greeks(Z).delta
    assert np.nanmax(np.abs(delta - (Z > 100))) < 0.05 and np.isnan(delta).mean() < 0.5
    noisy = Surrogate(None).fit(X, call(X) + 0.02 * np.random.default_rng(1).normal(size=400))
    assert_allclose(noisy.greeks(Z).delta, black_scholes(Z, 100, 0.25, 1).delta, atol=0.01)


def test_a_pricer_that_gives_nan_only_in_the_far_tails_is_learned():
    def limited(points):
        return np.where(points[:, 0] < 1.35 * SPOT[0], BASKET(points), np.nan)

    X = scenarios(500)
    surrogate = Surrogate(limited, rng=0).fit(X[X[:, 0] < 1.3 * SPOT[0]])
    assert_allclose(surrogate.predict([[*SPOT, 10]]), BASKET([[*SPOT, 10]]), atol=1e-3)
    with pytest.raises(ValueError, match="for 1 of 1"):
        surrogate.predict([[*SPOT * 1.4, 10]])


@pytest.mark.parametrize(
    ("pricer", "message"),
    [
        (lambda points: 1 / 0, "raised ZeroDivisionError"),
        (lambda points: points[:3, 0], r"returned shape \(3,\)"),
        (lambda points: points[:, 0] * np.nan, "NaN or inf"),
        ("basket", "pricer is 'basket'"),
    ],
)
def test_a_broken_pricer_is_named(pricer, message):
    with pytest.raises(ValueError, match=message):
        Surrogate(pricer).fit(scenarios(100))


def test_taylor_uses_the_exact_derivatives():
    today, Z = np.append(SPOT, 0), scenarios(50)
    exact, moves = BASKET.greeks([today]), Z[:, :3] - SPOT
    curved = np.einsum("ni,ij,nj->n", moves, exact.gamma[0], moves) / 2
    expected = exact.price + moves @ exact.delta[0] + 10 * exact.theta + curved
    assert_allclose(taylor_prices(BASKET, today, Z), expected, rtol=1e-5, atol=1e-4)

    def quadratic(points):
        return np.column_stack([points[:, 0] * points[:, 3], points[:, 3] ** 2])

    assert_allclose(taylor_prices(quadratic, today, Z, time=-1, full=True), quadratic(Z), rtol=1e-6)


def test_total_of_adds_up_the_instruments():
    Z = scenarios(5)
    assert_allclose(total_of(Book([BASKET, BASKET]))(Z), 2 * BASKET(Z))
    assert_allclose(total_of(BASKET)(Z), BASKET(Z))


def spots(count, width, seed=0):
    return 100 * np.exp(0.05 * np.random.default_rng(seed).normal(size=(count, width)))


class Recorded:
    """It remembers its points, and is down once it has priced `last` of them."""

    def __init__(self, pricer, last=np.inf, error=RuntimeError):
        self.pricer, self.points, self.last, self.error = pricer, [], last, error

    def __call__(self, points):
        if len(self.points) + len(points) > self.last:
            raise self.error("the engine is down")
        self.points += points.tolist()
        return self.pricer(points)


def call(points):
    return black_scholes(points.mean(axis=1), 100, 0.25, 1).price


@pytest.mark.parametrize(("tick", "units"), [(0.01, 1), (0.01, 370), (1e-4, 1), (1 / 32, 1)])
def test_bumps_suit_a_price_in_ticks(tick, units):
    def quoted(points):
        return units * tick * np.round(call(points) / tick)

    Z, X = np.array([[80.0], [125.0]]), np.random.default_rng(0).uniform(98, 102, (1000, 1))
    exact = black_scholes(Z[:, 0], 100, 0.25, 1)
    for found in Surrogate(quoted).fit(X).greeks(Z), pricer_greeks(quoted, Z):
        assert_allclose(found.delta.ravel() / units, exact.delta, atol=0.01)
        assert_allclose(found.gamma.ravel() / units, exact.gamma, atol=0.002)


@pytest.mark.parametrize("width", [1, 3])
def test_deltas_at_expiry_are_those_of_the_payoff(width):
    X = np.column_stack([spots(1500, width), np.full(1500, 30)])
    found = Surrogate(BasketOption(np.full(width, 1 / width), 100)).fit(X).greeks(X, gamma=False)
    baskets = X[:, :-1].mean(axis=1)
    away = np.abs(baskets - 100) > 0.02
    assert_allclose(found.delta.sum(axis=1)[away], baskets[away] > 100, atol=0.05)


@pytest.mark.parametrize("design", ["wide", "clustering"])
def test_flags_and_codes_keep_their_values(design):
    def option(points):
        spot, put, months, long = points.T
        return long * (black_scholes(spot, 100, 0.25, months / 12).price + put * (100 - spot))

    rows = np.arange(2000)
    X = np.column_stack([spots(2000, 1), rows % 2, 3 + 3 * (rows % 3), np.ones(2000)])
    surrogate = Surrogate(pricer := Recorded(option), design=design).fit(X)
    assert np.abs(surrogate.predict(X) - option(X)).max() < surrogate.tolerance_
    assert np.isnan(surrogate.greeks([[170, 1, 3, 1], [100, 0, 6, 1]]).delta[:, 1:]).all()
    assert [set(column) for column in np.transpose(pricer.points)[1:]] == [{0, 1}, {3, 6, 9}, {1}]
    assert not surrogate.covers([[100, 0.5, 3, 1]])


def test_bumping_leaves_a_flag_alone():
    X, pricer = np.c_[spots(20, 1), np.arange(20) % 2], Recorded(lambda x: x[:, 0] * x[:, 1])
    assert_allclose(pricer_greeks(pricer, X).delta, np.c_[X[:, 1], [np.nan] * 20], atol=1e-9)
    with pytest.raises(ValueError, match="flag, with no derivative, in column 1"):
        taylor_prices(pricer, [100, 0], X)
    assert {flag for _, flag in pricer.points} == {0, 1}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("weights", [[1], [1, 0, 0], [0.4, 0.3, 0.3]])
def test_a_narrow_feature_is_caught_once_hit_and_else_within_the_claim(weights, seed):
    def spread(points):
        return 50 * (np.abs(points @ weights - 97.05) < 0.05)

    X, pricer = spots(5000, len(weights), seed), Recorded(lambda x: x.mean(axis=1) + spread(x))
    surrogate = Surrogate(pricer, rng=seed).fit(X)
    hit = spread(np.array(pricer.points)).any()
    wrong = np.mean(np.abs(surrogate.predict(X) - pricer.pricer(X)) > 1)
    assert wrong == 0 if hit else 0 < wrong < surrogate.wrong_share_


def test_a_budget_that_is_mostly_checks_is_kept_while_noise_and_inputs_are_sought():
    draws = np.random.default_rng(0)
    pricer = Recorded(lambda x: x[:, :6] + 0.1 * draws.normal(size=(len(x), 6)))
    Surrogate(pricer, 220, checks=200).fit(spots(1000, 12))
    assert len(pricer.points) <= 220


def test_more_checks_buy_a_tighter_bound():
    X = spots(5000, 2)
    usual, tight = (Surrogate(call, checks=checks).fit(X) for checks in (None, 2000))
    assert usual.wrong_share_ == pytest.approx(1 - 0.05 ** (1 / 45))
    assert tight.wrong_share_ == pytest.approx(1 - 0.05 ** (1 / 2000))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("cached", [False, True])
def test_a_stopped_fit_goes_on_to_the_same_model(error, cached, tmp_path):
    X, pricer, cache = spots(1000, 2), Recorded(call, 250, error), tmp_path if cached else None
    surrogate = Surrogate(pricer, 300, cache=cache)
    with pytest.raises((ValueError, KeyboardInterrupt), match="is down"):
        surrogate.fit(X)
    pricer.last, surrogate = np.inf, Surrogate(pricer, 300, cache=cache) if cached else surrogate
    assert_array_equal(surrogate.fit(X).predict(X), Surrogate(call, 300).fit(X).predict(X))
    assert len(pricer.points) <= 300 + 5 + 8  # the check, and rows of the broken batch


def test_a_failed_refit_leaves_the_old_model_whole():
    X, pricer = spots(1000, 2), Recorded(call)
    before = (surrogate := Surrogate(pricer, 100).fit(X)).predict(X[:50])
    pricer.last = len(pricer.points) + 40
    with pytest.raises(ValueError, match="is down"):
        surrogate.fit(2 * X)
    assert_array_equal(surrogate.predict(X[:50]), before)


def test_one_failed_scenario_voids_only_itself_and_none_is_paid_for_twice():
    pricer = Recorded(lambda x: np.where(x[:, 0] > 400, 1.79e308, call(x)))
    surrogate, Z = Surrogate(pricer, 60).fit(spots(500, 1)), np.array([[200.0], [500], [300]])
    for paid in (3, 1):
        before = len(pricer.points)
        with pytest.warns(RuntimeWarning, match="1 of 3 scenarios"):
            assert_array_equal(surrogate.predict(Z), np.where(Z[:, 0] > 400, np.nan, call(Z)))
        assert len(pricer.points) - before == surrogate.n_repriced_ == paid


@pytest.mark.parametrize("table", [False, True])
def test_loading_refuses_another_pricer(table, tmp_path):
    X, path = spots(500, 2), tmp_path / "surrogate.kfin"
    kfin.save(Surrogate(call, 80).fit(X, call(X) if table else None), path)
    assert_array_equal(kfin.load(path, pricer=call).predict(3 * X[:2]), call(3 * X[:2]))
    with pytest.raises(ValueError, match="no longer gives"):
        kfin.load(path, pricer=lambda x: 1.01 * call(x))
    (loaded := kfin.load(path)).pricer = lambda x: 1.01 * call(x)
    with pytest.raises(ValueError, match="no longer gives"):
        loaded.predict(3 * X[:2])


def test_few_scenarios_cost_no_more_than_pricing_them():
    X, pricer = spots(60, 12), Recorded(lambda x: np.sin(x).sum(axis=1))
    assert_array_equal(Surrogate(pricer).fit(X).predict(X), pricer.pricer(X))
    assert len(pricer.points) == 60


def test_few_scenarios_of_one_date_still_give_theta():
    X = scenarios(100)
    assert_allclose(Surrogate(BASKET).fit(X).greeks(X).theta, BASKET.greeks(X).theta, atol=1e-5)


def test_each_of_many_outputs_is_learned_on_its_own_factors():
    def engine(points):
        asleep = np.maximum(80 - points[:, 9], 0) ** 2 * points[:, 2] / 100
        return np.column_stack([call(points[:, [1, 5]]), call(points[:, [7]]), asleep])

    X, pricer = spots(3000, 12), Recorded(engine)
    surrogate = Surrogate(pricer, 200).fit(X)
    assert [list(np.flatnonzero(row)) for row in surrogate.model_.active] == [[1, 5], [7], [2, 9]]
    assert_allclose(surrogate.predict(X)[:, :2], engine(X)[:, :2], atol=1e-2)
    found, exact = surrogate.greeks(X[:3]), pricer_greeks(engine, X[:3])
    assert_allclose(found.delta[:, :2], exact.delta[:, :2], atol=1e-3)
    assert_allclose(found.gamma[:, :2], exact.gamma[:, :2], atol=1e-3)


def test_an_output_that_sleeps_in_every_check_does_not_send_all_to_the_pricer():
    def engine(points):
        asleep = (points[:, 5] < 83) * (100 - points[:, 5])
        return np.column_stack([call(points[:, [1]]), call(points[:, [3]]), asleep])

    X, pricer = spots(3000, 6), Recorded(engine)
    surrogate = Surrogate(pricer).fit(X)
    assert (np.abs(surrogate.predict(X) - engine(X)) < surrogate.tolerance_).all()
    assert len(pricer.points) < 600


@pytest.mark.parametrize("seed", range(3))
def test_noise_that_the_first_prices_understate_is_not_taken_for_the_fits_error(seed):
    draws = np.random.default_rng(seed)
    X = draws.normal(size=(3000, 3))
    calls = []

    def pricer(x):
        size = 0.05 if sum(calls) < NOISE_CALLS else 0.1
        calls.append(len(x))
        return np.tanh(x[:, 0]) + size * draws.normal(size=len(x))

    surrogate = Surrogate(pricer, rng=seed).fit(X)
    assert surrogate.greeks(X, gamma=False).n_repriced < 30
    assert surrogate.noise_ == pytest.approx(0.1, rel=0.25)


def test_noise_is_measured_and_smoothed_and_never_repriced():
    X, draws = spots(5000, 3), np.random.default_rng(1)
    noise = 0.1 * call(X).std()
    pricer = Recorded(lambda x: call(x) + noise * draws.normal(size=len(x)))
    found = (surrogate := Surrogate(pricer).fit(X)).greeks(X)
    assert len(pricer.points) <= 400 and noise / 2 < surrogate.noise_ < 2 * noise
    assert np.sqrt(np.mean((found.price - call(X)) ** 2)) < noise / 4
    delta = black_scholes(X.mean(axis=1), 100, 0.25, 1).delta / 3
    assert_allclose(found.delta, np.tile(delta[:, None], 3), rtol=0.2)


def test_sizes_are_refused_before_any_call():
    pricer = Recorded(call)
    with pytest.raises(ValueError, match="columns of scenarios is 2,001"):
        Surrogate(pricer).fit(spots(10, 2001))
    with pytest.raises(ValueError, match="bumps of 100 scenarios"):
        pricer_greeks(pricer, spots(100, 200))
    assert not pricer.points


def test_a_saved_surrogate_is_fitted_again_from_its_prices_only_under_its_version(tmp_path):
    X, path = spots(1000, 2), tmp_path / "surrogate.kfin"
    kfin.save(Surrogate(call, 80, version="v1").fit(X), path)
    assert kfin.load(path, pricer=Recorded(call), version="v1").fit(X).n_calls_ <= 5
    assert kfin.load(path, pricer=Recorded(call)).fit(X).n_calls_ == 80
    with pytest.raises(ValueError, match="another version"):
        kfin.load(path, pricer=call, version="v2")


def test_rates_in_whole_basis_points_are_numbers_and_kinds_decide():
    moves = np.random.default_rng(0).normal(size=(400, 2)) * [2.0, 0.4]
    X = pd.DataFrame(moves.round(), columns=["2y", "3m"])
    between = pd.DataFrame({"2y": [0.5, 0.5], "3m": [0, 0.5]})
    guessed = Surrogate(lambda x: x @ [3.0, 1.0], 40).fit(X)
    stated = Surrogate(lambda x: x @ [3.0, 1.0], 40, kinds={"3m": "discrete"}).fit(X)
    assert guessed.covers(between).all()
    assert list(stated.covers(between)) == [True, False]
    assert_allclose(guessed.greeks(between).delta, [[3, 1]] * 2, rtol=1e-6)
