"""Path models and their uses, against known answers and beside arch, statsmodels and SciPy."""

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from arch import arch_model
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.stattools import acf

import kfin
from benchmarks.harness import Target, Timing, timing
from kfin import Garch, LogReturns, PathModel, series
from kfin.checks import Array
from kfin.series import coverage, references

Rows = Iterator[Target | Timing]
SEEDS = range(5)


def garch_model(prices: object, seed: int = 0) -> PathModel:
    return PathModel([LogReturns(), Garch(1, 1)], rng=seed).fit(prices)


def planted_prices(n_days: int, n_assets: int) -> Array:
    return references.planted_garch(n_days, 0.3 + 0.7 * np.eye(n_assets), 0.0, rng=0)[0]


def put(prices: Array) -> Array:
    return np.maximum(100 - prices.mean(axis=1), 0)


def at_most(what: str, values: object, goal: float) -> Target:
    values = list(values)
    note = f"median of {len(values)} seeds; the worst is {max(values):.3g}"
    return Target(what, float(statistics.median(values)), "<=", goal, note)


def known_garch() -> Rows:
    correlation, errors = np.array([[1, 0.6, -0.3], [0.6, 1, 0.1], [-0.3, 0.1, 1]]), []
    for seed in range(9):
        prices, tomorrow = references.planted_garch(2500, correlation, -4.0, seed)
        model = garch_model(prices, seed)
        first_day = np.diff(np.log(model.sample(50_000, 1)), axis=1)[:, 0]
        facts = series.stylised_facts(np.diff(np.log(model.resample(40)), axis=1)).mean()
        history = series.stylised_facts(np.diff(np.log(prices), axis=0)).iloc[0]
        errors.append(
            (
                100 * np.abs(first_day.std(axis=0) / tomorrow - 1).max(),
                np.abs(np.corrcoef(first_day.T) - correlation).max(),
                100 * abs(facts["clustering"] / history["clustering"] - 1),
                abs(facts["lag-1 autocorrelation"]),
            )
        )
    volatility, cross, clustering, memory = np.transpose(errors)
    yield at_most("Known GARCH: first-day volatility error after a shock (%)", volatility, 15)
    yield at_most("Known GARCH: largest cross-correlation error", cross, 0.06)
    yield at_most("Known GARCH: clustering, off the history's by (%)", clustering, 25)
    yield at_most("Known GARCH: lag-1 autocorrelation of returns", memory, 0.01)


def backtests(us20: pd.DataFrame) -> Rows:
    prices, results = us20.iloc[-5001:], {}

    def work(label: str) -> None:
        per_asset = label == "20 assets"
        results[label] = series.backtest_var(prices, per_asset=per_asset, rng=0, n_jobs=2)

    def losses(label: str, method: str) -> Array:
        result = results[label]
        return coverage.quantile_loss(
            result.returns.to_numpy(), result.var[method].to_numpy(), 0.01
        )

    for label in ("20 assets", "one series"):
        yield timing("backtest_var", f"4,000 days, {label}, 2 jobs", partial(work, label))
    for label, method in (
        ("20 assets", "kernel"),
        ("20 assets", "kernel + common"),
        ("one series", "kernel"),
    ):
        rates, what = results[label].summary()["breach rate (%)"], f"Backtest, {method}, {label}"
        yield Target(
            f"{what}: miss of the 1% breach rate over Gaussian GARCH's",
            abs(rates[method] - 1) / abs(rates["Gaussian GARCH"] - 1),
            "<=",
            0.5,
            f"{rates[method]:.2f}% against {rates['Gaussian GARCH']:.2f}%; us20, 4,000 days",
        )
        ours, filtered = losses(label, method), losses(label, "filtered historical")
        textbook = losses("one series", "filtered historical")
        yield Target(
            f"{what}: t of quantile loss over filtered historical simulation's",
            coverage.diebold_mariano(ours - filtered),
            "<=",
            2,
            f"{1e4 * ours.mean():.3f} against {1e4 * filtered.mean():.3f} bp; "
            f"t = {coverage.diebold_mariano(ours - textbook):.2f} over that of the one series",
        )


def maps(returns: pd.DataFrame, prices: pd.DataFrame) -> Rows:
    size, columns = "2,000 days x 3", [100 * column for _, column in returns.items()]
    peer = {"arch": lambda: [arch_model(c, dist="t").fit(disp="off") for c in columns]}
    yield timing("Garch.fit", size, lambda: Garch().fit(returns), peer)
    peer = {"statsmodels": lambda: [ARIMA(c.to_numpy(), order=(1, 0, 1)).fit() for c in columns]}
    yield timing("Arma.fit", size, lambda: series.Arma(1, 1).fit(returns), peer)
    yield timing("LocalVolatility.fit", size, lambda: series.LocalVolatility().fit(prices))
    yield timing("CommonVolatility.fit", size, lambda: series.CommonVolatility().fit(returns))
    noise = 0.01 * np.random.default_rng(0).standard_normal((1000, 252, 3))
    on_prices = series.Differences(), series.SimpleReturns(), LogReturns(), series.LocalVolatility()
    for steps, values in (
        (on_prices, prices),
        ((series.Arma(1, 1), Garch(), series.CommonVolatility()), returns),
    ):
        for step in steps:
            name = type(step.fit(values)).__name__
            yield timing(f"{name}.forward", size, partial(step.forward, values))
            yield timing(f"{name}.inverse", "1,000 x 252 x 3", partial(step.inverse, noise, values))


def simulation(returns: pd.DataFrame, prices: pd.DataFrame) -> Rows:
    yield timing("PathModel.fit", "2,000 days x 3", lambda: garch_model(prices))
    model, size = garch_model(prices), "10,000 x 252 x 3"
    fits = {
        law: [arch_model(100 * c, dist=law).fit(disp="off") for _, c in returns.items()]
        for law in ("normal", "t")
    }

    def arch_paths(law: str, method: str) -> list[Array]:
        forecasts = (f.forecast(horizon=252, method=method, simulations=10_000) for f in fits[law])
        return [np.exp(np.cumsum(f.simulations.values[0], axis=1) / 100) for f in forecasts]

    for noise, law, method in (
        ("gaussian", "normal", "simulation"),
        ("student", "t", "simulation"),
        ("bootstrap", "t", "bootstrap"),
        ("kernel", "t", "simulation"),
    ):
        work = partial(model.with_noise(noise).sample, 10_000, 252)
        peer = {f"arch {method}, {law}, assets independent": partial(arch_paths, law, method)}
        yield (row := timing(f"PathModel.sample, {noise} noise", size, work, peer))
    note = f"arch, with independent Student t assets: {row.peer_seconds:.2f} s"
    yield Target(f"Seconds for {size} kernel paths", row.seconds, "<=", 2, note)
    yield timing("PathModel.resample", "1,000 x 2,000 x 3", lambda: model.resample(1000))
    yield timing("PathModel.replay", "2,000 days x 3", lambda: model.replay(model.noise_))
    work = partial(series.benchmark_strategy, model, lambda x: x > x.rolling(50).mean(), 500)
    yield timing("benchmark_strategy", "500 x 2,000 x 3", work)

    row = timing("PathModel.sample", "1,000,000 x 10 x 3", lambda: model.sample(1_000_000, 10))
    yield row
    yield Target(
        "Peak memory over the result's size, a million paths", row.peak_mb / 264, "<=", 1.5
    )
    for n_days, n_assets, horizon in ((1000, 100, 252), (2500, 1000, 10)):
        wide = PathModel([LogReturns(), Garch(1, 1)], rng=0)
        work = partial(wide.fit, planted_prices(n_days, n_assets))
        yield timing("PathModel.fit", f"{n_days:,} days x {n_assets:,}", work)
        size = f"1,000 x {horizon} x {n_assets:,}"
        yield timing("PathModel.sample", size, partial(wide.sample, 1000, horizon))


def statistics_of_paths() -> Rows:
    rng = np.random.default_rng(0)
    for count in (10_000, 1_000_000):
        paths = references.lognormal_paths(100, 0.25, 1, (count, 1, 3), rng)
        pnl, size = rng.standard_normal(count), f"{count:,} outcomes"
        yield timing("portfolio_returns", size, partial(series.portfolio_returns, paths))
        peer = {"numpy.quantile": partial(np.quantile, pnl, 0.01)}
        yield timing("value_at_risk", size, partial(series.value_at_risk, pnl), peer)
        peer = {"NumPy": lambda pnl=pnl: pnl[pnl <= np.quantile(pnl, 0.025)].mean()}
        yield timing("expected_shortfall", size, partial(series.expected_shortfall, pnl), peer)
    for shape in ((1000, 3), (2500, 1000)):
        noise, size = rng.standard_normal(shape), "{:,} days x {:,}".format(*shape)
        peer = {"statsmodels": lambda noise=noise: [acf(c, nlags=20) for c in noise.T]}
        yield timing("autocorrelation", size, partial(series.autocorrelation, noise), peer)
        peer = {"statsmodels": lambda noise=noise: [acorr_ljungbox(c, [10]) for c in noise.T]}
        yield timing("ljung_box", size, partial(series.ljung_box, noise), peer)
        yield timing("stylised_facts", size, partial(series.stylised_facts, noise))


def scipy_calibration(paths: Array, quotes: list[series.Quote]) -> Array:
    """The same dual problem for puts, by BFGS with its exact gradient."""
    gaps = np.array([np.maximum(q.strike - paths[:, 1, q.asset], 0) - q.price for q in quotes])

    def dual(multipliers: Array) -> tuple[float, Array]:
        exponents = multipliers @ gaps
        return logsumexp(exponents), gaps @ softmax(exponents)

    best = minimize(dual, np.zeros(len(gaps)), jac=True, method="BFGS", tol=1e-8)
    return softmax(best.x @ gaps)


def calibration() -> Rows:
    quotes = [
        series.Quote("put", asset, 1, references.black_scholes_put(100, k, 0.28, 1, 0)[0], k)
        for asset in range(3)
        for k in (70, 85, 100, 115, 130)
    ]
    simulate = partial(references.lognormal_paths, 100, 0.25, 1)
    errors = (series.calibrate(simulate((10_000, 1, 3), seed), quotes).error for seed in SEEDS)
    yield at_most("Calibration: largest price error", errors, 1e-8)
    for count in (10_000, 1_000_000):
        paths = simulate((count, 1, 3), 0)
        peer = {"SciPy BFGS": partial(scipy_calibration, paths, quotes)}
        work = partial(series.calibrate, paths, quotes)
        yield timing("calibrate", f"15 quotes, {count:,} paths", work, peer)


def backward_pricer() -> Rows:
    price = partial(series.backward_price, payoff=put, rate=0.05, steps_per_year=12)
    european = references.black_scholes_put(100, 100, 0.25, 1, 0.05)[0]
    bermudan, errors = references.binomial_put(100, 100, 0.25, 1, 0.05, 12), []
    for seed in SEEDS:
        paths = references.lognormal_paths(100, 0.25, 1, (50_000, 12, 1), seed)
        found = np.array([price(paths).price, price(paths, exercise=range(1, 12)).price])
        errors.append(100 * np.abs(found / [european, bermudan] - 1))
    errors = np.transpose(errors)
    yield at_most("Backward pricer: European put against Black-Scholes (%)", errors[0], 0.5)
    yield at_most("Backward pricer: Bermudan put against a binomial tree (%)", errors[1], 1)
    for count, n_assets in ((10_000, 3), (100_000, 20)):
        paths = references.lognormal_paths(100, 0.25, 1, (count, 12, n_assets), 0)
        work = partial(price, paths, exercise=range(1, 12))
        yield timing("backward_price", f"{count:,} x 12 x {n_assets}", work)


def run() -> Rows:
    us20 = kfin.load_dataset("us20")
    prices = us20[["GE", "MSFT", "PFE"]].iloc[-2001:]
    returns = LogReturns().forward(prices)
    yield from known_garch()
    yield from maps(returns, prices)
    yield from simulation(returns, prices)
    yield from statistics_of_paths()
    yield from calibration()
    yield from backward_pricer()
    yield from backtests(us20)
