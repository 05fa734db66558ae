import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kfin.pricing.greeks import pricer_greeks
from kfin.pricing.pricers import (
    BasketOption,
    BestOfCall,
    Book,
    MonteCarloBasketCall,
    example_pricers,
)

SPOT = np.array([150.0, 40.0, 270.0])
POINTS = np.column_stack(
    [SPOT * np.exp(0.06 * np.random.default_rng(0).normal(size=(6, 3))), np.linspace(0, 20, 6)]
)
PRICERS = {
    **example_pricers(SPOT),
    "put": BasketOption([1, 2, 0], 220, rate=0.04, put=True),
    "columns": Book(list(example_pricers(SPOT).values())),
}


def test_black_scholes_matches_hulls_example():
    # Hull, Options, Futures and Other Derivatives: S 42, K 40, r 10%, 20%, half a year.
    terms = {"maturity": 182.5, "volatility": 0.2, "rate": 0.1}
    assert BasketOption([1], 40, **terms)([[42, 0]]) == pytest.approx(4.76, abs=0.005)
    assert BasketOption([1], 40, put=True, **terms)([[42, 0]]) == pytest.approx(0.81, abs=0.005)


@pytest.mark.parametrize("name", PRICERS)
def test_exact_greeks_match_bumped_prices(name):
    exact = PRICERS[name].greeks(POINTS)
    bumped = pricer_greeks(PRICERS[name].__call__, POINTS, time=-1)
    assert_allclose(exact.price, bumped.price, rtol=1e-12)
    for greek in ("delta", "theta", "gamma"):
        assert_allclose(getattr(exact, greek), getattr(bumped, greek), atol=1e-6)


def test_best_of_matches_simulation():
    draws = np.random.default_rng(1).normal(size=(400_000, 4))
    deviation = 0.25 * np.sqrt(20 / 365)
    shocks = np.sqrt(0.3) * draws[:, :1] + np.sqrt(0.7) * draws[:, 1:]
    best = ([98, 103, 100] * np.exp(deviation * shocks - deviation**2 / 2)).max(axis=1)
    payoffs = np.maximum(best - 101, 0)
    price = BestOfCall(np.ones(3), 101, correlation=0.3)([[98, 103, 100, 10]])
    assert price == pytest.approx(payoffs.mean(), abs=4 * payoffs.std() / len(payoffs) ** 0.5)


def test_on_one_asset_all_are_black_scholes():
    points = [[95.0, 0], [104.0, 12]]
    exact = BasketOption([1], 100)(points)
    assert_allclose(BestOfCall([1], 100)(points), exact, rtol=1e-11)
    assert_allclose(MonteCarloBasketCall([1], 100)(points), exact, atol=0.05)


def test_at_and_after_maturity_the_price_is_the_payoff():
    points = [[90.0, 120, 30], [90, 95, 30], [110, 110, 45]]
    assert_allclose(BasketOption([0.5, 0.5], 100)(points), [5, 0, 10], atol=1e-9)
    assert_allclose(BestOfCall([1, 1], 100)(points), [20, 0, 10], atol=1e-9)


def test_named_weights_are_matched_by_name():
    option = BasketOption(pd.Series({"a": 1.0, "b": 0.0}), 100)
    greeks = Book([option], [2]).greeks(pd.DataFrame({"time": 0, "b": 5, "a": 150}, index=["up"]))
    assert greeks.delta.loc["up"].to_dict() == pytest.approx({"a": 2, "b": 0})
    assert list(greeks.summary().columns) == ["price", "delta a", "delta b", "theta"]


def test_bad_terms_are_named():
    with pytest.raises(ValueError, match="volatility is -1"):
        BasketOption([1], 100, volatility=-1)
    with pytest.raises(ValueError, match="has 1 columns; pass 2"):
        BasketOption([1], 100)([[100]])
