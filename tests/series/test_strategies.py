import numpy as np
import pandas as pd
import pytest

from kfin.portfolio import backtest, equal_weight, planted_market
from kfin.series import LogReturns, PathModel, benchmark_strategy

WEEKS = pd.date_range("2020-01-03", periods=60, freq="W-FRI")
PRICES = planted_market(60, 2, rng=0)[0].set_axis(WEEKS)


def trend(prices):
    return (prices > prices.shift()) / 2


@pytest.mark.parametrize("strategy", [equal_weight, trend])
def test_one_strategy_has_the_same_record_in_both_calls(strategy):
    model, costs = PathModel([LogReturns()], "bootstrap").fit(PRICES), [0.01, 0.002]
    result = benchmark_strategy(model, strategy, 3, window=1, cost=costs, rng=0)
    returns = backtest(PRICES, strategy, window=1, cost=costs).returns.to_numpy()
    returns = np.r_[0, returns] if strategy is trend else returns  # it also runs on the first row
    wealth = np.cumprod(np.r_[1, 1 + returns])
    sharpe = returns.mean() / returns.std(ddof=1) * 52**0.5
    drawdown = 1 - (wealth / np.maximum.accumulate(wealth)).min()
    np.testing.assert_allclose(result.real, [sharpe, drawdown])
    assert result.simulated["Sharpe ratio"].nunique() == 3


def momentum(prices):
    return np.sign(prices.diff())


@pytest.fixture(scope="module")
def trending():
    returns = np.convolve(np.random.default_rng(0).normal(0, 0.01, 400), [1, 0.8])
    return PathModel([LogReturns()], "bootstrap").fit(pd.Series(np.exp(returns.cumsum()), name="A"))


def test_a_planted_edge_stands_out_from_resampled_histories(trending):
    result = benchmark_strategy(trending, momentum, 60, rng=0)
    assert result.summary().loc["Sharpe ratio", "share below"] == 1
    assert abs(result.simulated["Sharpe ratio"].mean()) < 0.4


def test_holding_one_asset_has_its_sharpe_ratio_and_drawdown(trending):
    prices = trending.prices_["A"]
    returns = prices.pct_change().dropna()
    expected = [returns.mean() / returns.std() * 252**0.5, 1 - (prices / prices.cummax()).min()]
    real = benchmark_strategy(trending, np.ones_like, 1).real
    np.testing.assert_allclose(real, expected)
    returns.iloc[0] -= 0.01  # the only trade, but for repaying that fee
    real = benchmark_strategy(trending, np.ones_like, 1, cost=0.01).real
    assert real["Sharpe ratio"] == pytest.approx(
        returns.mean() / returns.std() * 252**0.5, rel=1e-3
    )


def test_a_strategy_that_looks_ahead_is_refused(trending):
    with pytest.raises(ValueError, match="looks ahead"):
        benchmark_strategy(trending, lambda prices: momentum(prices).shift(-1))
