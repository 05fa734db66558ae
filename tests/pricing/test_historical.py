"""`risk_report` on a few hundred scenarios, with a pricer for each trade or one engine for all."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp, spearmanr

import kfin
from kfin import BookSurrogate, Engine, Trade, risk_report
from kfin.finance.tail import expected_shortfall, value_at_risk
from kfin.pricing import example_book, example_market
from kfin.pricing.attribution import attribution_table

TODAY, SCENARIOS = example_market(kfin.load_dataset("us20").iloc[-251:, :4], None, 1, rng=0)
TRADES = example_book(TODAY, 12, rng=0)
FACTORS = {name: trade.factors for name, trade in TRADES.items()}
DESKS = {name: trade.desk for name, trade in TRADES.items()}


def values(rows, trades=TRADES):
    priced = {name: t.pricer(rows[list(t.factors)].to_numpy()) for name, t in trades.items()}
    return pd.DataFrame(priced, rows.index)


def full_pnl(trades=TRADES, scenarios=SCENARIOS):
    return values(scenarios, trades) - values(TODAY.to_frame().T, trades).to_numpy()


PNL = full_pnl()
TOTAL = PNL.sum(axis=1)


class Grid:
    """An engine's function that notes its batches, shuffles its answer and stops after `last`."""

    def __init__(self, last=np.inf):
        self.batches, self.last = [], last

    def __call__(self, scenarios):
        if len(self.batches) >= self.last:
            raise SystemExit("the grid has the batch")
        self.batches.append(len(scenarios))
        return values(scenarios).iloc[::-1, :: 1 if len(self.batches) % 2 else -1]


def assert_exact(report, pnl=PNL):
    total = pnl.sum(axis=1)
    assert report.var == pytest.approx(value_at_risk(total), rel=1e-10)
    assert report.shortfall == pytest.approx(expected_shortfall(total), rel=1e-10)
    shares = np.clip(0.025 * len(pnl) - np.arange(len(pnl)), 0, 1)
    expected = -shares @ pnl.loc[total.sort_values().index] / shares.sum()
    assert_allclose(report.contributions[pnl.columns], expected, atol=1e-9 * report.shortfall)
    assert np.sqrt(np.mean((report.pnl.sum(axis=1) - total) ** 2)) < 0.05 * total.std()


@pytest.mark.parametrize("as_engine", [False, True])
def test_the_figures_are_exact_from_a_few_whole_scenarios(as_engine):
    grid = Grid()
    report = risk_report(Engine(grid, FACTORS, DESKS) if as_engine else TRADES, SCENARIOS, TODAY)
    assert_exact(report)
    assert report.accurate and report.var_error == 0 and report.valuations <= 35 * 12
    assert len(grid.batches) <= 5 and 12 * sum(grid.batches) == as_engine * report.valuations
    assert report.priced.any(axis=1).equals(report.priced.all(axis=1))
    assert_allclose(report.pnl[report.priced].dropna(), PNL[report.priced].dropna(), atol=1e-6)
    assert_allclose(
        report.book.predict(SCENARIOS) - report.book.predict(TODAY.to_frame().T).values,
        report.pnl,
        atol=1e-3,
    )
    for desk, row in report.by_desk.iterrows():
        own = PNL.loc[:, [one == desk for one in DESKS.values()]].sum(axis=1)
        assert abs(row["var"] - value_at_risk(own)) <= row["var_error"] + 1e-6
        assert abs(row["shortfall"] - expected_shortfall(own)) <= row["shortfall_error"] + 1e-6


@pytest.mark.parametrize("stocks", [2, 8])
@pytest.mark.parametrize("as_engine", [False, True])
def test_factors_need_not_be_declared(as_engine, stocks):
    today, scenarios = example_market(kfin.load_dataset("us20").iloc[-501:, :stocks], None, 1, 0)
    trades = example_book(today, 6, rng=0)

    def bare(name):
        return lambda x: trades[name].pricer(x[:, today.index.get_indexer(trades[name].factors)])

    book = Engine(lambda rows: values(rows, trades)) if as_engine else {n: bare(n) for n in trades}
    report = risk_report(book, scenarios, today)
    assert_exact(report, values(scenarios, trades) - values(today.to_frame().T, trades).to_numpy())
    assert report.valuations < 6 * 90


def test_levels_and_weights():
    weights = pd.Series(np.random.default_rng(0).integers(0, 4, 250), SCENARIOS.index)
    options = {"var_level": 0.95, "shortfall_level": 0.9}
    report = risk_report(TRADES, SCENARIOS, TODAY, weights=weights[::-1], **options)
    assert report.shortfall == pytest.approx(expected_shortfall(TOTAL.repeat(weights), 0.9))
    assert risk_report(TRADES, SCENARIOS, TODAY, **options).var == pytest.approx(
        value_at_risk(TOTAL, 0.95)
    )
    assert "shortfall, 90%" in repr(report) and "k / (N + 1)" in repr(report)


@pytest.mark.parametrize("knocked", [1, 3, 9])
def test_a_far_knock_in_is_found_and_followed_alone(knocked):
    stock = TODAY.index[1]
    barrier = np.sort(SCENARIOS[stock])[knocked]
    put = Trade(lambda x: -5 * TOTAL.std() * (x[:, 0] < barrier), [stock, f"{stock} vol", "rate"])
    report = risk_report(TRADES | {"put": put}, SCENARIOS, TODAY)
    assert_exact(report, full_pnl(TRADES | {"put": put}))
    assert report.priced.sum().drop("put").max() < 45


def test_an_engine_survives_a_restart_between_any_two_rounds(tmp_path):
    whole = Grid()
    expected = risk_report(Engine(whole, FACTORS), SCENARIOS, TODAY)
    paid = []
    for restarts in range(len(whole.batches)):
        grid = Grid(last=1 + (restarts > 0))  # the spot check, and one round
        try:
            report = risk_report(Engine(grid, FACTORS), SCENARIOS, TODAY, cache=tmp_path)
        except SystemExit:
            assert restarts < len(whole.batches) - 1
        paid.append(grid.batches[-1])
    assert paid == whole.batches and len(paid) > 1
    assert_array_equal(report.pnl[list(TRADES)], expected.pnl)


def test_an_engine_is_reused_only_if_every_trade_has_its_version(tmp_path):
    def paid(version):
        engine = Engine(Grid(), FACTORS, version=version)
        return risk_report(engine, SCENARIOS, TODAY, cache=tmp_path).valuations // 12

    versions = dict.fromkeys(TRADES, 1)
    first = next(iter(TRADES))
    fresh = paid(versions)
    assert paid(dict(reversed(versions.items()))) <= 5 < fresh
    assert paid(versions | {first: 2}) == fresh
    assert [paid(versions | {first: None}) for _ in range(2)] == [fresh] * 2
    with pytest.raises(ValueError, match="version lacks the trades"):
        paid({first: 1})


def test_a_saved_engine_book_predicts_bumps_and_is_stressed(tmp_path):
    kfin.save(BookSurrogate(Engine(Grid(), FACTORS, DESKS)).fit(SCENARIOS), tmp_path / "book")
    book = kfin.load(tmp_path / "book", trades=Engine(Grid(), FACTORS, DESKS))
    far = pd.DataFrame([0.7 * TODAY])
    assert_array_equal(book.predict(far)[list(TRADES)], values(far))
    assert book.n_repriced_ == 12
    by_trade = BookSurrogate(TRADES).fit(SCENARIOS[:20]).greeks(far)
    assert_allclose(book.greeks(far).delta, by_trade.delta, rtol=1e-2, atol=1)
    stress = kfin.reverse_stress(book, SCENARIOS, losses=[3 * TOTAL.std()], origin=TODAY)
    lost = full_pnl(scenarios=stress.scenarios).sum(axis=1)
    assert lost.item() == pytest.approx(-3 * TOTAL.std(), rel=1e-4)


def test_an_engines_budget_is_in_trade_valuations_even_if_its_trades_are_not_named():
    report = risk_report(Engine(grid := Grid()), SCENARIOS, TODAY, budget=12 * 9)
    assert 12 * sum(grid.batches) == report.valuations <= 12 * 9 and "raise it" in repr(report)


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        (lambda: Engine(lambda rows: rows.to_numpy()), "return a DataFrame"),
        (lambda: Engine(lambda rows: rows.iloc[:2]), "other row labels"),
        (lambda: Engine(lambda rows: rows.assign(note="ok")), "numbers only"),
        (lambda: Engine(lambda rows: 1 / 0), "The engine raised ZeroDivisionError"),
        (lambda: Engine(values, {"swap": ["rate"]}), r"name \['swap'\], which it did not price"),
        (lambda: Engine(values, desks=["flow"]), "keyed by trade"),
    ],
)
def test_a_broken_engine_is_named(engine, message):
    with pytest.raises(ValueError, match=message):
        risk_report(engine(), SCENARIOS, TODAY)


@pytest.mark.parametrize("count", [250, 5000])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_pricer_that_fails_once_knocked_in_gives_no_var_and_loses_no_call(count, side):
    X = 100 * np.exp(0.06 * np.random.default_rng(0).normal(size=(count, 1)))
    barrier = np.quantile(side * X, 0.98)
    price = {"knocked in": np.nan}
    put = Trade(lambda x: np.where(side * x[:, 0] > barrier, price["knocked in"], 0))
    trades = {"stock": lambda x: x[:, 0], "put": put}
    with pytest.raises(ValueError, match="'put' in the scenarios .* could be in the tail") as error:
        risk_report(trades, X, [100])
    with pytest.warns(RuntimeWarning, match="Trade 'put' failed"):
        assert_array_equal(np.isnan(error.value.book.predict(X)[:, 1]), side * X[:, 0] > barrier)
    price["knocked in"] = -60.0
    report = risk_report(error.value.book, X, [100])
    assert report.var == pytest.approx(value_at_risk(X[:, 0] - 100 + put.pricer(X)))


def test_a_time_out_is_tried_again_and_an_isolated_failure_is_nan():
    X = 100 + np.random.default_rng(0).normal(size=(250, 1))
    seen = set()

    def flaky(x):
        is_new = [spot not in seen and not seen.add(spot) and spot < 98.5 for spot in x[:, 0]]
        return np.where(is_new, np.nan, x[:, 0])

    assert risk_report({"a": flaky}, X, [100]).var == pytest.approx(value_at_risk(X[:, 0] - 100))
    priced = risk_report({"a": lambda x: x[:, 0]}, X, [100]).priced["a"]
    row = np.abs(X[priced, 0] - 100).argmin()
    spot = X[priced, 0][row]
    with pytest.warns(RuntimeWarning, match="Their PnLs are NaN"):
        report = risk_report({"a": lambda x: np.where(x[:, 0] == spot, np.nan, x[:, 0])}, X, [100])
    assert report.pnl["a"].isna().sum() == 1 and not report.accurate
    assert report.var == pytest.approx(value_at_risk(X[:, 0] - 100))


def test_blank_and_tuple_desks_add_up():
    desks = [np.nan, None, "", ("rates", "EUR"), ("rates", "USD"), "flow"] * 2
    pairs = zip(TRADES.items(), desks, strict=True)
    trades = {name: Trade(trade.pricer, trade.factors, desk) for (name, trade), desk in pairs}
    report = risk_report(trades, SCENARIOS, TODAY, attribution_test=20)
    assert list(report.desk_contributions.index) == ["no desk", *desks[3:6]]
    assert report.desk_contributions.sum() == pytest.approx(report.shortfall)
    assert list(report.attribution.index[:-1]) == list(report.by_desk.index)


@pytest.mark.parametrize("count", [80, 250, 1000])
@pytest.mark.parametrize("order", [1, -1])
def test_tied_losses_share_the_shortfall_in_any_order(count, order):
    X = np.linspace(90, 110, count)[::order, None]
    digitals = {"low": lambda x: -1e6 * (x[:, 0] < 91), "high": lambda x: -1e6 * (x[:, 0] > 109)}
    assert_allclose(risk_report(digitals, X, [100]).contributions, 5e5, rtol=1e-3)


def test_a_trade_that_was_priced_in_every_scenario_claims_nothing_of_others():
    rng = np.random.default_rng(0)
    X = 100 + 4 * (0.8 * rng.normal(size=(250, 1)) + 0.6 * rng.normal(size=(250, 6)))
    trades = {"rough": lambda x: np.maximum(x[:, :4].max(1) - x[:, 4:].min(1), 6)}
    trades |= {n: Trade(lambda x: 1e-6 * x[:, 0], [n % 6]) for n in range(8)}
    book = BookSurrogate(trades).fit(X)
    shocked = np.where(np.arange(6) < 3, X, 100)
    truth = trades["rough"](shocked) + 1e-6 * shocked[:, np.arange(8) % 6].sum(axis=1)
    assert np.std(book.predict(shocked).sum(axis=1) - truth) <= book.error_ > 0.01
    report = risk_report(book, shocked, np.full(6, 100))
    misses = report.pnl.sum(axis=1) - (truth - 6 - 8e-4)
    assert np.sqrt(np.mean(misses**2)) <= report.error + 1e-9


def test_a_noisy_trade_is_within_its_bounds():
    rng = np.random.default_rng(0)
    X = 100 + 5 * rng.normal(size=(250, 2))
    report = risk_report({"a": lambda x: x.sum(axis=1) + rng.normal(0, 0.3, len(x))}, X, [100, 100])
    assert abs(report.var - value_at_risk(X.sum(axis=1) - 200)) <= report.var_error < 1


def test_the_attribution_test_is_against_full_revaluation_and_by_desk():
    report = risk_report(TRADES, SCENARIOS, TODAY, 12 * 256, attribution_test=250)
    ours = report.pnl.sum(axis=1)
    expected = [spearmanr(ours, TOTAL)[0], ks_2samp(ours, TOTAL)[0]]
    assert list(report.attribution.iloc[-1, :2]) == pytest.approx(expected)
    assert expected[0] < 0.9999 and report.valuations <= 12 * 256
    rough = Trade(lambda x: np.sin(1e4 * x[:, 0] * x[:, 1]) ** 5, TODAY.index[:2], "rough")
    report = risk_report(TRADES | {"a": rough}, SCENARIOS, TODAY, attribution_test=250)
    assert report.attribution.loc["whole book", "zone"] == "green"
    assert "rough is red" in repr(report) and "green" not in repr(report)


def test_the_zones_edge_is_not_rounded_and_ties_do_not_make_a_flat_desk_red():
    truth, rows = np.arange(250.0), np.arange(250)
    zones = [attribution_table({0: truth + n}, rows, {0: truth}).loc[0, "zone"] for n in (30, 31)]
    assert zones == ["amber", "red"]
    flat = -1.0 * (truth < 5)
    close = flat + 1e-6 * np.random.default_rng(0).normal(size=250)
    row = attribution_table({0: close}, rows, {0: flat}).loc[0]
    assert row["zone"] == "green" and "nearly flat" in row["remark"]


@pytest.mark.parametrize("scenarios", [8, 12, 30])
def test_an_engine_keeps_to_a_small_budget_and_all_that_it_priced_is_used(scenarios):
    X = pd.DataFrame(100 + np.random.default_rng(0).normal(size=(250, 3)), columns=list("ABC"))
    asked = []

    def price(rows):
        asked.append(rows)
        return np.hypot(1, rows - 100)

    engine = Engine(price, desks={"A": "the only trade that is named"})
    report = risk_report(engine, X, [100, 100, 100], budget=3 * scenarios)
    rows = pd.concat(asked)
    assert report.valuations == 3 * len(rows) <= 3 * scenarios
    assert report.priced.all(axis=1).sum() == len(rows.merge(X))


def test_a_failure_is_counted_among_the_scenarios_that_were_asked_for():
    X = np.random.default_rng(0).normal(size=(2000, 1))
    book = BookSurrogate({"a": lambda x: np.where(x > 20, np.nan, x)[:, 0], "b": np.ravel}).fit(X)
    with pytest.warns(RuntimeWarning, match="'a' failed .* 1 of 3 scenarios"):
        book.predict([[0], [1], [30]])
    with pytest.warns(RuntimeWarning, match="1 of 100 scenarios"):
        kfin.Surrogate(lambda x: np.where(x == X[7], np.nan, x)[:, 0]).fit(X[:100])


def test_a_report_that_priced_everything_was_not_stopped_by_its_budget():
    report = risk_report({"a": np.ravel}, np.arange(90.0)[:, None], [0])
    assert report.priced.all(axis=None) and not report.budget_spent


@pytest.mark.parametrize(("count", "level"), [(800, 0.95), (1600, 0.975), (4000, 0.99)])
def test_a_tail_of_exactly_forty_scenarios_is_priced_in_full(count, level):
    scenarios = np.random.default_rng(count).normal(100, 5, (count, 2))
    trades = {"spread": Trade(lambda x: np.hypot(10, x[:, 0] - x[:, 1]) + x[:, 0])}
    report = risk_report(trades, scenarios, [100, 100], shortfall_level=level, rng=0)
    tail = np.argsort(trades["spread"].pricer(scenarios))[:40]
    assert np.asarray(report.priced)[tail].all()
