import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kfin
from kfin import BookSurrogate, Trade, risk_report
from kfin.finance.black_scholes import black_scholes
from kfin.finance.tail import expected_shortfall, value_at_risk
from kfin.pricing import example_book, example_market, pricer_greeks
from kfin.pricing.learning.acquisition import Candidates, with_exploration
from kfin.pricing.learning.error_model import ErrorModel

PRICES = kfin.load_dataset("us20").iloc[-500:, :4]
TODAY, SCENARIOS = example_market(PRICES, 4000, rng=0)
TRADES = example_book(TODAY, 6, rng=0)


class Counted:
    """A trade's pricer on its own columns, or on all of them. The book is down after `last`."""

    def __init__(self, trade, tally, declared=True, factor=1.0):
        self.trade, self.tally, self.factor, self.calls = trade, tally, factor, 0
        self.columns = slice(None) if declared else TODAY.index.get_indexer(trade.factors)

    def __call__(self, points):
        if self.tally["calls"] + len(points) > self.tally["last"]:
            raise RuntimeError("the grid is down")
        self.calls += len(points)
        self.tally["calls"] += len(points)
        # Row by row, since a matrix product's last digits depend on the batch.
        prices = [self.trade.pricer(row[None, self.columns]) for row in points]
        return self.factor * np.concatenate(prices)


def counted(declared=True, last=np.inf, version=None):
    tally = {"calls": 0, "last": last}
    return tally, {
        name: Trade(
            Counted(trade, tally, declared),
            trade.factors if declared else None,
            trade.desk,
            version,
        )
        for name, trade in TRADES.items()
    }


def values(rows, trades=TRADES):
    priced = {name: t.pricer(rows[list(t.factors)].to_numpy()) for name, t in trades.items()}
    return pd.DataFrame(priced, rows.index)


PNL = values(SCENARIOS) - values(TODAY.to_frame().T).to_numpy()
TOTAL = PNL.sum(axis=1)


def rmse(estimate, truth):
    return np.sqrt(np.mean((estimate.sum(axis=1) - truth.sum(axis=1)) ** 2))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("book") / "book.kfin"
    kfin.save(BookSurrogate(counted(version=1)[1], 360).fit(SCENARIOS), path)
    return path


@pytest.mark.parametrize(("declared", "budget"), [(True, 270), (False, None)])
def test_the_report_agrees_with_full_revaluation_within_its_budget(declared, budget):
    tally, trades = counted(declared)
    report = risk_report(trades, SCENARIOS, TODAY[::-1], budget)
    assert tally["calls"] == report.valuations <= (budget or 600)
    assert rmse(report.pnl, PNL) < 0.005 * TOTAL.std() and report.accurate
    assert 1 / 1.5 < report.error / rmse(report.pnl, PNL) < 4
    assert report.var == pytest.approx(value_at_risk(TOTAL), rel=0.003)
    assert report.shortfall == pytest.approx(expected_shortfall(TOTAL), rel=0.003)
    exact = -PNL.loc[TOTAL.nsmallest(100).index].mean()
    assert_allclose(report.contributions, exact, atol=0.0025 * report.shortfall)
    desks = report.contributions.groupby({name: t.desk for name, t in TRADES.items()}).sum()
    assert_allclose(report.desk_contributions[desks.index], desks)
    assert desks.sum() == pytest.approx(report.shortfall)
    found = report.book.summary()["factors"].str.split(", ").map(set)
    assert list(found) == [set(trade.factors) for trade in TRADES.values()]


def test_a_knock_in_that_is_flat_today_is_found():
    X = 100 * np.exp(0.05 * np.random.default_rng(0).normal(size=(3000, 30)))
    trades = {
        "knock-in": lambda x: np.maximum(88 - x[:, 20], 0) * x[:, 3],
        "with a stock": lambda x: x[:, 7] + np.maximum(x[:, 11] - 113, 0) * x[:, 25] / 100,
        "cash": lambda x: np.ones(len(x)),
    }
    book = BookSurrogate(trades).fit(X)
    assert list(book.summary()["factors"][:2]) == ["3, 20", "7, 11, 25"]
    truth = np.column_stack([pricer(X) for pricer in trades.values()])
    assert rmse(book.predict(X), truth) < 0.05 * truth.sum(axis=1).std()


@pytest.mark.parametrize(
    ("pricer", "factors"),
    [
        (lambda x: x[:, 1] - 5 * np.maximum(x[:, 14] - x[:, 6] - 8, 0), [1, 6, 14]),
        (lambda x: x[:, 1] - 30.0 * (np.abs(x[:, 7] - 106) < 1.5), [1, 7]),
        (lambda x: -30.0 * (x[:, 0] < 93) * (x[:, 16] > 107), [0, 16]),
    ],
)
def test_a_factor_that_the_usual_corners_hide_is_found(pricer, factors):
    X = 100 * np.exp(0.05 * np.random.default_rng(0).normal(size=(3000, 20)))
    book = BookSurrogate({"a": pricer}, 150).fit(X)
    assert book.summary().loc["a", "factors"] == ", ".join(map(str, factors))
    assert rmse(book.predict(X), pricer(X)[:, None]) < 2 * book.error_


@pytest.mark.parametrize("seed", range(20, 26))
def test_a_kink_or_a_jump_near_the_centre_does_not_hide_between_priced_points(seed):
    rng = np.random.default_rng(seed)
    X = 100 * np.exp(0.05 * rng.normal(size=(2000, 1 + seed % 3 // 2)))
    strike = 100 + 1.5 * rng.normal()
    for pricer in lambda x: np.maximum(x[:, 0] - strike, 0), lambda x: 5.0 * (x[:, 0] > strike):
        report = risk_report({"a": pricer}, X, today := np.full(X.shape[1], 100.0))
        truth = pricer(X) - pricer(today[None])
        assert rmse(report.pnl, truth[:, None]) < max(2 * report.error, 0.02 * truth.std())


@pytest.mark.parametrize("seed", range(5))
def test_exploration_fills_a_gap_that_a_perfect_fit_bridges(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (2000, 1))
    priced = np.r_[np.linspace(-1, -0.2, 20), np.linspace(0.4, 1, 20)][:, None]
    (line,) = kfin.KernelRegressor().fit(priced, 3 * priced[:, 0]).expansions_
    rows = with_exploration(np.arange(8), 1 / 2, ErrorModel(X, line), X, rng)
    assert_array_equal(rows[:4], np.arange(4))
    assert len(rows) == 8
    assert np.all((X[rows[4:]] > -0.2) & (X[rows[4:]] < 0.4))


def test_the_scenario_at_the_var_is_priced_in_full():
    report = risk_report(TRADES, SCENARIOS[:3999], TODAY)
    assert report.var == pytest.approx(-np.sort(TOTAL[:3999])[39], rel=1e-12)


@pytest.mark.parametrize("days_left", [3, 180])
def test_the_second_mornings_bound_holds_as_a_trade_ages(days_left):
    def option(x):
        return black_scholes(x[:, 0], 100, 0.25, (days_left - x[:, 1]) / 365).price

    spots = 100 * np.exp(0.02 * np.random.default_rng(0).normal(size=(3000, 1)))
    first = risk_report({"a": option}, np.c_[spots, [1] * 3000], [100, 0])
    second = risk_report(first.book, later := np.c_[spots, [2] * 3000], [100, 1])
    truth = option(later) - option(np.array([[100, 1]]))
    assert rmse(second.pnl, truth[:, None]) <= second.error < 0.003 * truth.std()


def test_a_large_budget_is_a_cap_and_a_looser_tolerance_stops_sooner():
    tight, loose = (risk_report(TRADES, SCENARIOS, TODAY, 10**6, tolerance=t) for t in (1e-3, 0.05))
    assert loose.valuations < tight.valuations < 600 and loose.accurate and tight.accurate
    assert rmse(tight.pnl, PNL) < 1e-3 * TOTAL.std() and "raise it" not in repr(tight)


@pytest.mark.parametrize(("low", "high"), [(0, 87), (97, 97.4)])
def test_a_loss_that_the_first_points_miss_is_still_found(low, high):
    X = 100 * np.exp(0.05 * np.random.default_rng(0).normal(size=(2000, 2)))
    digital = Trade(lambda x: -50.0 * ((low < x[:, 0]) & (x[:, 0] < high)), [0])
    report = risk_report({"digital": digital, "stock": lambda x: x[:, 1]}, X, [100, 100], 300)
    assert report.pnl["digital"].sum() == pytest.approx(digital.pricer(X).sum(), rel=0.3)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("budget", [30, 47])
def test_a_budget_that_is_too_small_is_kept_and_said_to_be(budget, declared):
    tally, trades = counted(declared)
    report = risk_report(trades, SCENARIOS, TODAY, budget)
    assert tally["calls"] <= budget and "too small" in repr(report)


@pytest.mark.parametrize("count", [1, 3, 40, 99])
def test_few_scenarios_never_cost_more_than_full_revaluation(count):
    tally, trades = counted(declared=False)
    report = risk_report(trades, SCENARIOS[:count], TODAY)
    assert tally["calls"] <= 6 * (count + 1)
    assert_allclose(report.pnl, PNL[:count], atol=1e-6)


def test_a_scenario_outside_one_region_reprices_that_trade_alone(saved):
    tally, trades = counted()
    book, crash = kfin.load(saved, trades=trades), SCENARIOS[:1].copy()
    book.predict(SCENARIOS)
    stock, before = TODAY.index[0], tally["calls"]
    crash[stock] *= 0.3
    hit = [name for name, trade in TRADES.items() if stock in trade.factors]
    for _ in range(2):
        assert_array_equal(book.predict(crash.iloc[:, ::-1])[hit], values(crash)[hit])
    assert 0 < tally["calls"] - before == len(hit) < len(TRADES)
    with pytest.raises(ValueError, match="has no pricers"):
        kfin.load(saved).predict(crash)


def test_greeks_by_trade_and_factor_match_the_pricers(saved):
    Z = pd.DataFrame([TODAY, 0.4 * TODAY])
    found = kfin.load(saved, trades=TRADES).greeks(Z, gamma=True)
    for name, trade in TRADES.items():
        own, exact = list(trade.factors), pricer_greeks(trade.pricer, Z[list(trade.factors)])
        delta, moves = found.delta.xs(name, level=1), SCENARIOS[own].std()
        size = (exact.delta * moves).abs().max(axis=None)
        assert_allclose(delta[own] * moves, exact.delta * moves, atol=0.02 * size)
        assert not delta.drop(columns=own).any(axis=None)
        gamma = found.gamma.loc[(0, name, own[0]), own[0]] - exact.gamma.loc[(0, own[0]), own[0]]
        assert abs(gamma) * moves.iloc[0] ** 2 < 0.05 * size


def test_a_factor_that_a_trade_takes_twice_has_both_its_deltas():
    X = 100 + np.random.default_rng(0).normal(size=(2000, 2))
    book = BookSurrogate({"square": Trade(lambda x: x[:, 0] * x[:, 1], [1, 1])}).fit(X)
    found = book.greeks([[100, 101], [100, 300]])
    assert found.n_repriced == 1
    assert_allclose(found.delta[:, 0], [[0, 202], [0, 600]], rtol=1e-4)
    assert_allclose(found.gamma[:, 0, 1, 1], 2, rtol=1e-2)


def test_measuring_the_noise_of_many_trades_leaves_calls_for_their_fits():
    rng = np.random.default_rng(0)
    noisy = Trade(lambda x: x[:, 0] + 0.1 * rng.normal(size=len(x)), [0])
    X = 100 + rng.normal(size=(2000, 1))
    book = BookSurrogate(dict.fromkeys(range(100), noisy), 1000).fit(X)
    assert book.n_calls_ <= 1000 and np.median(np.abs(book.predict(X[:50]) - X[:50])) < 0.2


@pytest.mark.parametrize("jump", [0, 10])
def test_greeks_next_to_a_kink_or_a_jump_are_the_pricers(jump):
    X = 100 * np.exp(0.05 * np.random.default_rng(0).normal(size=(2000, 1)))
    book = BookSurrogate({"expiring": lambda x: (x[:, 0] > 101) * (x[:, 0] - 101 + jump)}).fit(X)
    away = X[np.abs(X[:, 0] - 101) > 0.05]
    assert_allclose(book.greeks(away).delta[:, 0], away > 101, atol=0.05)


def test_adding_changing_or_removing_a_trade_refits_it_alone(saved):
    tally, trades = counted(version=1)
    gone, changed, *kept = TRADES
    trades["new"], trades[changed].pricer.factor = trades.pop(gone), 2.0  # its version is forgotten
    book = kfin.load(saved, trades=trades)
    with pytest.raises(ValueError, match="new, gone or changed"):
        book.predict(SCENARIOS)
    found = book.fit(SCENARIOS).predict(SCENARIOS)
    # Beside a spot check in `predict` and one in `fit`, they are priced only next to the VaR.
    new = (book.summary()["valuations"] - kfin.load(saved).summary()["valuations"])[kept]
    assert all(trades[name].pricer.calls <= 2 * 5 + new[name] for name in kept)
    near_var = found.sum(axis=1).rank().between(38, 43)
    is_same = np.isclose(found[kept], kfin.load(saved).predict(SCENARIOS)[kept], rtol=1e-10)
    assert (is_same | np.isclose(found[kept], values(SCENARIOS)[kept], rtol=1e-10)).all()
    assert is_same[~near_var].all() and new.max() <= near_var.sum()
    assert rmse(found, values(SCENARIOS, trades)) < 0.005 * TOTAL.std()


S = 100 * np.exp(0.06 * np.random.default_rng(0).normal(size=(5000, 1)))


def knock_in(barrier, version=None):
    def pricer(x):
        return -1000 * np.maximum(100 - x[:, 0], 0) * (x[:, 0] < barrier)

    return {"put": Trade(pricer, version=version)}


@pytest.mark.parametrize("versions", [(None, None), (1, 2), (1, 1)])
@pytest.mark.parametrize("kept_in", ["file", "cache"])
def test_an_amended_barrier_is_learned_afresh(kept_in, versions, tmp_path):
    cache = tmp_path if kept_in == "cache" else None
    kfin.save(risk_report(knock_in(85, versions[0]), S, [100], cache=cache).book, tmp_path / "b")
    amended = knock_in(90, versions[1])
    report = risk_report(
        amended if cache else kfin.load(tmp_path / "b", trades=amended), S, [100], cache=cache
    )
    truth = amended["put"].pricer(S)
    assert report.var == pytest.approx(value_at_risk(truth))
    assert abs(report.shortfall - expected_shortfall(truth)) <= report.shortfall_error
    with pytest.raises(ValueError, match="changed since"):
        kfin.load(tmp_path / "b", trades=amended).predict(S)


def test_passing_the_spot_check_of_predict_is_no_proof_for_a_later_report(tmp_path):
    def book(extra):
        return {"a": lambda x: x[:, 0] - extra * (np.abs(x[:, 0] - 93) < 2)}

    kfin.save(BookSurrogate(book(0)).fit(S[:50] / 20 + 95), tmp_path / "b")
    loaded = kfin.load(tmp_path / "b", trades=book(50), cache=tmp_path)
    loaded.predict([[100.0]])
    assert risk_report(loaded, S[:50] / 20 + 95, [100]).valuations == 51


def test_a_small_move_reuses_yesterdays_points():
    first = risk_report(counted(declared=False)[1], SCENARIOS, TODAY)
    today, scenarios = example_market(1.01 * PRICES, 4000, rng=1)
    second = risk_report(first.book, scenarios, today)
    truth = values(scenarios) - values(today.to_frame().T).to_numpy()
    assert second.valuations < 0.7 * first.valuations
    assert rmse(second.pnl, truth) < 0.005 * TOTAL.std()


def test_a_stopped_report_goes_on_from_its_cache(tmp_path):
    tally, trades = counted(last=120)
    with pytest.raises(ValueError, match="is down"):
        risk_report(trades, SCENARIOS, TODAY, cache=tmp_path)
    later, trades = counted()
    resumed = risk_report(trades, SCENARIOS, TODAY, cache=tmp_path)
    fresh = risk_report(counted()[1], SCENARIOS, TODAY)
    assert tally["calls"] + later["calls"] <= fresh.valuations + 5 * 6 + 8
    assert risk_report(trades, SCENARIOS, TODAY, cache=tmp_path).valuations <= 5 * 6
    assert_allclose(resumed.pnl, fresh.pnl, atol=1e-9 * TOTAL.std())


def test_loading_a_book_with_a_cache_that_it_never_used_adds_to_that_cache(saved, tmp_path):
    def stored():
        with closing(sqlite3.connect(tmp_path / "calls.sqlite")) as file:
            return set(file.execute("SELECT * FROM calls"))

    trades = counted(version=1)[1]
    risk_report(trades, SCENARIOS[:250], TODAY, cache=tmp_path)
    before = stored()
    kfin.load(saved, trades=trades, cache=tmp_path).predict(SCENARIOS[:1])
    assert stored() > before


def test_full_revaluations_bound_a_feature_that_the_fit_never_hit():
    X = 100 * np.exp(0.05 * np.random.default_rng(0).normal(size=(10_000, 1)))
    book = {"spread": lambda x: x[:, 0] - 50.0 * (np.abs(x[:, 0] - 97.05) < 0.02)}
    assert "is not counted" in repr(risk_report(book, X, [100], 10))
    report = risk_report(book, X, [100], 3010, attribution_test=3000)
    misses = report.pnl["spread"] - (book["spread"](X) - 100)
    assert 0 < (misses.abs() > 1).mean() < report.wrong_share < 0.01
    assert report.error == pytest.approx(np.sqrt(np.mean(misses**2)), rel=0.3)


def test_a_noisy_trade_is_smoothed():
    X, draws = 100 + 5 * np.random.default_rng(0).normal(size=(3000, 8)), np.random.default_rng(1)
    trades = {
        "noisy": lambda x: x[:, 2] + x[:, 5] + 0.5 * draws.normal(size=len(x)),
        "exact": Trade(lambda x: x[:, 0] ** 2 / 200, [0]),
    }
    report = risk_report(trades, X, np.full(8, 100))
    truth = np.c_[X[:, 2] + X[:, 5] - 200, X[:, 0] ** 2 / 200 - 50]
    assert report.book.summary().loc["noisy", "factors"] == "2, 5"
    assert rmse(report.pnl, truth) < report.error < 0.4


@pytest.mark.parametrize("seed", range(4))
def test_the_bounds_do_not_collapse_on_a_jump(seed):
    X = 100 * np.exp(0.06 * np.random.default_rng(seed).normal(size=(5000, 2)))
    digital = {"a": lambda x: x[:, 1] - 500.0 * (x[:, 0] + x[:, 1] < 181)}
    report = risk_report(digital, X, [100, 100], 60, seed)
    truth = digital["a"](X) - 100
    assert abs(report.var - value_at_risk(truth)) <= report.var_error + 1e-9
    assert abs(report.shortfall - expected_shortfall(truth)) <= report.shortfall_error + 1e-9


def test_large_offsetting_trades_do_not_make_a_report_accurate():
    X = 100 * np.exp(0.06 * np.random.default_rng(0).normal(size=(3000, 2)))
    trades = {
        "long": lambda x: 1e8 * x[:, 0],
        "short": lambda x: -1e8 * x[:, 0],
        "rough": lambda x: 1000 * np.sin(x[:, 0] * x[:, 1]),
    }
    report = risk_report(trades, X, [100, 100], 90)
    assert report.var_error > 0.1 * report.var and not report.accurate


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"book": {}}, "book is"),
        ({"book": {"a": 3}}, r"book\['a'\] is 3"),
        ({"book": {"a": Trade(np.sum, ["gold"])}}, r"'a' has the factors \['gold'\]"),
        ({"budget": 20}, "budget, for 6 trades, is 20"),
        ({"budget": 500, "attribution_test": 250}, "with the attribution test"),
        ({"weights": np.ones(3)}, "weights has shape"),
        ({"var_level": 99}, "var_level is 99"),
        ({"kinds": {"rate": "yield"}}, "kinds"),
        ({"today": TODAY[1:]}, "today does not have"),
        ({"scenarios": SCENARIOS.assign(rate=np.nan)}, "scenarios holds nan"),
    ],
)
def test_bad_input_is_refused_before_any_call(arguments, message):
    tally, trades = counted()
    with pytest.raises(ValueError, match=message):
        risk_report(**{"book": trades, "scenarios": SCENARIOS, "today": TODAY} | arguments)
    assert tally["calls"] == 0


def test_the_greedy_choice_is_that_of_the_slow_obvious_version():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 2))
    pool = Candidates.draw(ErrorModel(points), points, None, 1 + rng.random(200), rng)
    covariance = pool.covariance.copy()
    for row in pool.propose(8).rows:
        best = np.argmax(pool.weights @ covariance**2 / np.maximum(covariance.diagonal(), 1e-9))
        assert pool.rows[best] == row
        covariance -= np.outer(covariance[best], covariance[best]) / covariance[best, best]


def test_a_wrong_pricer_that_is_refused_costs_none_of_the_paid_calls(tmp_path):
    tally, trades = counted()
    book = BookSurrogate(trades, cache=tmp_path / "calls.sqlite").fit(SCENARIOS)
    expected, name = book.predict(SCENARIOS), next(iter(trades))
    book.trades = trades | {
        name: Trade(Counted(TRADES[name], tally, factor=2), TRADES[name].factors)
    }
    with pytest.raises(ValueError, match="changed since the fit"):
        book.predict(SCENARIOS)
    book.trades = trades
    assert_array_equal(book.predict(SCENARIOS), expected)
    with closing(sqlite3.connect(tmp_path / "calls.sqlite")) as file:
        assert file.execute("SELECT count(*) FROM calls").fetchone() == (book.n_calls_,)
