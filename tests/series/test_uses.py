import numpy as np
import pandas as pd
import pytest

from benchmarks.known_paths import binomial_put, lognormal_paths
from kfin import ConvergenceError
from kfin.finance.black_scholes import black_scholes
from kfin.series import LogReturns, PathModel, Quote, backward_price, calibrate

PATHS = lognormal_paths(100, 0.25, 1, (5000, 4, 2), rng=0)
FORWARD = Quote("forward", "A", 4, 100.0)


def black_scholes_put(*terms):
    return black_scholes(*terms, put=True)[:2]


def put(prices):
    return np.maximum(100 - prices[:, 0], 0)


def calibrated(*quotes, paths=PATHS, **options):
    return calibrate(paths, quotes, assets=["A", "B"], **options)


def test_calibration_prices_its_quotes_with_the_least_entropy():
    from scipy.optimize import minimize

    paths = PATHS[:60]
    payoffs = np.array([paths[:, 4, 0], np.exp(-0.025) * np.maximum(paths[:, 2, 1] - 105, 0)])
    quotes = FORWARD, Quote("call", "B", 2, 6.0, 105)
    result = calibrated(*quotes, paths=paths, rate=0.05, steps_per_year=4)
    np.testing.assert_allclose(payoffs @ result.weights, [100, 6], atol=1e-8, rtol=0)
    primal = minimize(
        lambda w: w @ np.log(60 * w),
        np.full(60, 1 / 60),
        bounds=[(1e-9, 1)] * 60,
        constraints={"type": "eq", "fun": lambda w: [*(payoffs @ w - [100, 6]), w.sum() - 1]},
        tol=1e-12,
    )
    assert result.relative_entropy == pytest.approx(primal.fun, rel=1e-5)
    assert result.effective_sample_size == pytest.approx(1 / (primal.x @ primal.x), rel=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_quotes_that_some_weights_meet_are_met(seed):
    rng, unit = np.random.default_rng(seed), 10.0 ** (seed - 5)
    weights, ends = rng.dirichlet(np.full(5000, 0.05)), unit * PATHS[:, 4, 0]
    quotes = [Quote("forward", "A", 4, weights @ ends)]
    for strike in unit * rng.uniform(60, 400, 12):  # redundant by parity; some pay on no path
        quotes.append(Quote("call", "A", 4, weights @ np.maximum(ends - strike, 0), strike))
        quotes.append(Quote("put", "A", 4, weights @ np.maximum(strike - ends, 0), strike))
    assert calibrated(*quotes, paths=unit * PATHS).error < 1e-8 * min(unit, 1)


@pytest.mark.parametrize(
    "culprits",
    [
        [Quote("call", "A", 4, 1.0, 1000)],
        [Quote("put", "A", 4, -1.0, 100)],
        [Quote("call", "A", 4, 9.0, 100), Quote("call", "A", 4, 9.5, 110)],
        [Quote("call", "A", 4, price, k) for k, price in [(90, 15), (100, 11), (110, 6)]],
        [FORWARD, Quote("call", "A", 4, 10.0, 100), Quote("put", "A", 4, 10.000001, 100)],
    ],
)
def test_inconsistent_quotes_are_refused_by_name(culprits):
    innocent = [Quote("forward", "B", 4, 90.0), Quote("put", "B", 2, 9.0, 100)]
    with pytest.raises(ValueError, match="No weighting") as refusal:
        calibrated(*innocent, *culprits)
    assert all(quote.name in str(refusal.value) for quote in culprits)
    assert not any(quote.name in str(refusal.value) for quote in innocent)


def test_quotes_off_the_paths_are_refused():
    for quote in (Quote("forward", "Z", 1, 100.0), Quote("forward", "A", 5, 100.0)):
        with pytest.raises(ValueError, match=quote.name):
            calibrated(quote)


@pytest.mark.parametrize("drift", [0.0, 0.5])
def test_the_backward_pricer_matches_black_scholes_and_a_tree(drift):
    paths = lognormal_paths(100, 0.25, 1, (60_000, 12, 1), rng=1)
    paths *= np.exp(drift * np.arange(13) / 12)[:, None]
    european = backward_price(paths, put, rate=0.05, steps_per_year=12, assets=["A"])
    price, delta = black_scholes_put(100, 100, 0.25, 1, 0.05)
    assert european.price == pytest.approx(price, rel=0.005)
    assert european.delta["A"] == pytest.approx(delta, abs=0.015)
    spots = pd.DataFrame({"A": np.linspace(80, 125, 10)})
    expected = np.transpose(black_scholes_put(spots["A"], 100, 0.25, 0.5, 0.05))
    assert (np.abs(european.forward(6, spots) - expected).max() < [0.15, 0.03]).all()
    bermudan = backward_price(paths, put, exercise=range(1, 12), rate=0.05, steps_per_year=12)
    assert bermudan.price == pytest.approx(binomial_put(100, 100, 0.25, 1, 0.05, 12), rel=0.01)
    with pytest.raises(ValueError, match="no path reaches"):
        european.forward(6, [[1000.0]])


def test_an_exchange_option_matches_margrabe():
    paths = lognormal_paths(100, 0.2, 1, (30_000, 12, 2), rng=0)
    result = backward_price(
        paths, lambda x: np.maximum(x[:, 1] - x[:, 0], 0), rate=0.05, steps_per_year=12
    )
    price, delta = black_scholes_put(100, 100, 0.2 * 2**0.5, 1, 0.0)
    assert result.price == pytest.approx(price, rel=0.01)
    np.testing.assert_allclose(result.delta, [delta, 1 + delta], atol=0.015)


def test_a_forward_with_dividends_is_priced_and_hedged_exactly():
    result = backward_price(
        PATHS, lambda x: x[:, 1], rate=0.03, dividend_yield=[0, 0.1], steps_per_year=4
    )
    assert result.price == pytest.approx(100 * np.exp(-0.1), rel=1e-6)
    np.testing.assert_allclose(result.delta, [0, np.exp(-0.1)], atol=1e-6)


def test_a_deep_put_is_exercised_at_once():
    result = backward_price(PATHS / 4, put, exercise=range(4), rate=0.1, steps_per_year=4)
    assert (result.price, result.exercised) == (75, 1)
    np.testing.assert_allclose(result.delta, [-1, 0], atol=1e-6)


def test_the_tree_with_one_date_is_black_scholes():
    expected = black_scholes_put(100, 90, 0.3, 2, 0.04)[0]
    assert binomial_put(100, 90, 0.3, 2, 0.04, 1) == pytest.approx(expected, rel=5e-4)


def test_the_backward_pricer_refuses_bad_input():
    with pytest.raises(ValueError, match="return one per row"):
        backward_price(PATHS, np.sqrt)
    with pytest.raises(ValueError, match="the paths end at 4"):
        backward_price(PATHS, put, exercise=[5])
    with pytest.raises(ValueError, match="pass at least 520"):
        backward_price(PATHS[:100], put)
    with pytest.raises(ValueError, match="same prices"):
        backward_price(PATHS[:, 1:], put)


def test_a_few_wild_paths_do_not_spoil_the_hedge_or_the_exercise():
    moves = 0.05 * np.random.default_rng(0).standard_t(3, (10_000, 12, 1))
    paths = 100 * np.exp(np.pad(moves, [(0, 0), (1, 0), (0, 0)]).cumsum(axis=1))
    unhedged = put(100 * paths[:, -1] / paths[:, -1].mean())
    european, bermudan = (backward_price(paths, put, exercise=steps) for steps in ((), range(12)))
    assert european.standard_error < unhedged.std() / 100  # jumps cannot be hedged away
    assert european.price == pytest.approx(unhedged.mean(), abs=3 * unhedged.std() / 100)
    assert bermudan.price == pytest.approx(european.price, rel=0.01)  # no interest to earn early


def test_a_bermudan_call_on_the_best_of_two_matches_a_lattice():
    paths = lognormal_paths(100, 0.2, 3, (20_000, 9, 2), rng=0)
    result = backward_price(
        paths,
        lambda x: np.maximum(x.max(axis=1) - 100, 0),
        exercise=range(9),
        rate=0.05,
        dividend_yield=0.1,
        steps_per_year=3,
    )
    logs = np.linspace(-2, 2, 401)
    moves = np.exp(-0.5 * (logs - logs[:, None] + 0.07 / 3) ** 2 / (0.04 / 3))
    moves /= moves.sum(axis=1, keepdims=True)
    values = paid = np.maximum(100 * np.exp(np.maximum.outer(logs, logs)) - 100, 0)
    for _ in range(9):
        values = np.maximum(paid, np.exp(-0.05 / 3) * moves @ values @ moves.T)
    assert result.price == pytest.approx(values[200, 200], rel=0.01)


def test_paths_whose_mean_rests_on_one_of_them_get_no_price():
    moves = 0.15 * np.random.default_rng(0).standard_t(2, (5000, 12, 3))
    paths = 100 * np.exp(np.pad(moves, [(0, 0), (1, 0), (0, 0)]).cumsum(axis=1))
    with pytest.raises(ConvergenceError, match="One path carries"):
        backward_price(paths, lambda x: np.maximum(100 - x.mean(axis=1), 0))


@pytest.mark.parametrize(("frequency", "year"), [("B", 252), ("D", 365), ("W-FRI", 52)])
def test_the_pricers_take_the_year_from_the_model_that_drew_the_paths(frequency, year):
    dates = pd.date_range("2015-01-01", periods=200, freq=frequency)
    prices = pd.Series(100 * np.exp(np.random.default_rng(0).normal(0, 0.02, 200).cumsum()), dates)
    paths = PathModel([LogReturns()], "gaussian").fit(prices).sample(2000, 26, rng=0)
    discount = np.exp(-0.05 * 26 / year)
    bond = backward_price(100 * paths / paths[0, 0], lambda x: np.ones(len(x)), rate=0.05)
    assert bond.price == pytest.approx(discount)
    assert isinstance(paths.max(), float)
    forward = float(paths[:, -1].mean())
    call = Quote("call", 0, 26, discount * forward, strike=0.0)
    assert calibrate(paths, [call], rate=0.05).effective_sample_size == pytest.approx(2000)
