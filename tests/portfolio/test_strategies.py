import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import ledoit_wolf

from kfin import ConditionalGenerator
from kfin.portfolio import (
    LongShort,
    Past,
    backtest,
    capm_returns,
    market_indicators,
    paper_strategies,
    planted_market,
)


def test_indicators_agree_with_pandas():
    prices, volumes = planted_market(40, 3, rng=0)
    fast, slow = (np.log(prices / prices.rolling(span).mean()) for span in (3, 10))
    liquidity = np.log1p(volumes / volumes.rolling(10).mean())
    expected = np.stack([fast, slow, slow - fast, liquidity], axis=2)[9:]
    with_volumes = market_indicators(Past(prices, volumes), (10, 3))
    np.testing.assert_allclose(with_volumes, expected, atol=1e-10)
    np.testing.assert_array_equal(market_indicators(Past(prices), (3, 10)), with_volumes[:, :, :3])
    with pytest.raises(ValueError, match="spans is"):
        market_indicators(Past(prices), (3, 40))


def test_capm_returns_are_betas_times_the_index():
    past = Past(planted_market(40, 3, rng=0)[0])
    index = past.returns.mean(axis=1)
    betas = np.polyfit(index, past.returns, 1)[0]
    np.testing.assert_allclose(capm_returns(past), np.outer(index, betas))


@pytest.mark.parametrize("conditions", [None, lambda past: np.ones(len(past.prices))])
def test_without_information_the_forecast_is_the_mean_and_ledoit_wolf(conditions):
    past = Past(planted_market(60, 8, rng=0)[0])
    excess = past.returns.sub(past.returns.mean(axis=1), axis=0)
    mean, cov = LongShort(conditions).forecast(past)
    np.testing.assert_allclose(mean, excess.mean())
    np.testing.assert_allclose(cov, ledoit_wolf(excess)[0], atol=1e-15)


def test_a_planted_signal_is_found_and_a_shuffled_one_is_not():
    prices, volumes = planted_market(240, strength=0.3, rng=0)
    shuffled = np.random.default_rng(0).permutation(volumes.to_numpy())
    strategy = paper_strategies()["long/short, indicators"]
    found = backtest(prices, strategy, volumes=volumes).summary().iloc[0]
    lost = backtest(prices, strategy, volumes=shuffled).summary().iloc[0]
    assert found["Sharpe 2.5%"] > max(0, lost["Sharpe"])
    assert lost["Sharpe 2.5%"] < 0


def test_the_generator_finds_what_the_assets_do_not_share():
    rng = np.random.default_rng(0)
    signal, slopes = rng.standard_normal(201), np.array([1.0, -1.0, 0.5, -0.5]) / 100
    returns = np.outer(np.roll(np.abs(signal), 1), slopes) + rng.normal(0, 0.002, (201, 4))
    past = Past(pd.DataFrame(np.cumprod(1 + returns, axis=0)))
    mean, cov = LongShort(lambda past: signal).forecast(past)
    np.testing.assert_allclose(mean, abs(signal[-1]) * slopes, atol=0.0015)
    assert cov.diagonal().max() < 0.004**2
    with pytest.raises(ValueError, match=r"conditions\(past\) has shape \(3,\)"):
        LongShort(lambda past: signal[:3]).forecast(past)


@pytest.mark.parametrize("name", list(paper_strategies())[1:])
def test_awkward_markets_stay_within_the_constraints(name):
    prices, volumes = planted_market(30, 25, rng=0)  # fewer days than assets
    prices[1], prices[2], volumes[3], volumes[4] = prices[0], 0.1, 0.0, np.nan
    prices.loc[:3, 5] = np.nan
    strategy = paper_strategies((2, 5), risk_appetite=1.0)[name]
    weights = backtest(prices, strategy, window=20, volumes=volumes).weights
    np.testing.assert_allclose(weights.sum(axis=1), 0, atol=1e-8)
    np.testing.assert_allclose(weights.abs().sum(axis=1).max(), 2)
    assert not backtest(prices[[0]], strategy, window=20).weights.any(axis=None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("surprise", [-2, 0, 2])
def test_only_the_generator_sees_a_two_sided_signal(surprise, seed):
    prices, volumes = planted_market(181, strength=0.0, rng=seed)
    volumes.iloc[-1, 0] = 1e6 * np.exp(0.3 * surprise)
    unusual = abs(np.log(volumes[0] / 1e6) / 0.3) - 0.8
    sides = np.tile([0.01, -0.01], 5)
    prices *= np.exp(np.outer(unusual.shift(fill_value=0).cumsum(), sides))
    past = Past(prices, volumes[[0] * 10].set_axis(prices.columns, axis=1))
    found, missed = (
        LongShort(market_indicators, method=method).forecast(past)[0] @ sides / (sides @ sides)
        for method in ("residual", "sample")
    )
    assert 0.4 < found / (abs(surprise) - 0.8) < 1.4  # shrunk, and seen through a moving average
    assert abs(missed) < 0.2


def test_the_papers_generator_gives_the_moments_with_no_linear_step():
    past = Past(*planted_market(80, 3, strength=0.9, rng=0))
    table = market_indicators(past).reshape(51, -1)
    excess = past.returns.sub(past.returns.mean(axis=1), axis=0).to_numpy()[-50:]
    expected = ConditionalGenerator("paper", rng=0).fit(table[:-1], excess).mean(table[-1:])[0]
    found = paper_strategies(method="paper")["long/short, indicators"].forecast(past)[0]
    np.testing.assert_allclose(found, expected)
