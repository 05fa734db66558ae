import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kfin import Surrogate
from kfin.pricing import (
    BasketOption,
    Book,
    example_pricers,
    import_pricer,
    split_table,
    taylor_prices,
    total_of,
)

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


@pytest.mark.parametrize("seed", range(3))
def test_scenarios_near_a_jump_go_to_the_pricer(seed):
    def knock_out(points):
        return BASKET(points) * (points[:, :3].mean(axis=1) < 1.1 * SPOT.mean())

    surrogate, Z = Surrogate(knock_out, time=-1, rng=seed).fit(scenarios(1000)), scenarios(3000, 5)
    jump = 0.1 * SPOT.mean()
    assert np.abs(surrogate.model_.predict(Z) - knock_out(Z)).max() > 0.3 * jump
    assert np.abs(surrogate.predict(Z) - knock_out(Z)).max() < 0.1 * jump
    assert surrogate.n_repriced_ < len(Z) / 2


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


def test_import_pricer_looks_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")  # so that the path is restored
    (tmp_path / "desk_pricers.py").write_text("def forward(x):\n    return x[:, 0] - 1\n")
    assert import_pricer("desk_pricers:forward")(np.array([[3.0]])) == 2
    for name, message in [("desk_pricers", "module:function"), ("desk_pricers:f", "no such")]:
        with pytest.raises(ValueError, match=message):
            import_pricer(name)
