"""The kernel engine and the surrogate, beside scikit-learn's Gaussian process and SciPy's RBF."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import kfin
from benchmarks.harness import Target, Timing, measure, timing
from kfin import KernelRegressor, Surrogate, pricing
from kfin.checks import Array

SEEDS = range(3)
HORIZON = 10
MARKETS = {3: ["AAPL", "MSFT", "AMD"], 8: slice(4, 12), 20: slice(None)}


def market(width: int, count: int, seed: int) -> tuple[Array, Array]:
    """Today's prices, and 10-day scenarios from the year of `us20` that ends on 2022-05-31."""
    prices = kfin.load_dataset("us20").loc["2021-06-01":"2022-05-31"]
    prices = prices[MARKETS[3]] if width == 3 else prices.iloc[:, MARKETS[width]]
    model = kfin.PathModel([kfin.LogReturns()], rng=seed).fit(prices)
    closes = model.sample(count, HORIZON, rng=seed)[:, -1]
    return prices.to_numpy()[-1], np.column_stack([closes, np.full(count, HORIZON)])


def rmse(estimate: Array, truth: Array) -> float:
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


def gaussian_process(X: Array, y: Array) -> GaussianProcessRegressor:
    """A length scale per input, an amplitude and a noise level, all tuned by likelihood."""
    scales = np.full(X.shape[1], np.sqrt(X.shape[1]))
    kernel = ConstantKernel() * RBF(scales, (1e-2, 1e3)) + WhiteKernel(1e-3, (1e-12, 1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)


def clocked(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def problem(name: str, width: int, count: int, seed: int) -> tuple[Array, Array]:
    """Standardised scenarios at dates up to the horizon, and their prices in bp."""
    spot, X = market(width, count, seed)
    X[:, -1] = np.random.default_rng(seed).uniform(0, HORIZON, count)
    pricers = pricing.example_pricers(spot)
    pricers["book by instrument"] = pricing.Book(pricers["book"].instruments)
    return (X - X.mean(axis=0)) / X.std(axis=0), pricers[name](X) / spot.mean() * 1e4


def basket_targets() -> Iterator[Target]:
    rows = []
    for seed in range(5):
        spot, scenarios = market(3, 11_000, seed)
        option, Z = pricing.example_pricers(spot)["basket"], scenarios[1000:]
        found = Surrogate(option, 300, rng=seed).fit(scenarios[:1000]).greeks(Z)
        exact, bp = option.greeks(Z), spot.mean() / 1e4
        taylor = pricing.taylor_prices(option, np.append(spot, 0), Z)
        rows.append(
            [
                rmse(found.price, exact.price) / bp,
                np.abs(found.price - exact.price).max() / bp,
                np.abs(found.delta - exact.delta).max(),
                100 * np.abs(found.theta - exact.theta).max() / np.abs(exact.theta).max(),
                100 * found.n_repriced / len(Z),
                rmse(taylor, exact.price) / bp,
                np.abs(taylor - exact.price).max() / bp,
            ]
        )
    error, worst, delta, theta, sent, taylor_error, taylor_worst = np.median(rows, axis=0)
    what = "Surrogate, basket call, 300 calls, 10,000 unseen scenarios"
    yield Target(f"{what}: RMSE (bp)", error, "<=", 0.01, f"Δ-Γ-θ: {taylor_error:.0f}")
    yield Target("The same: worst error (bp)", worst, "<=", 0.1, f"Δ-Γ-θ: {taylor_worst:.0f}")
    yield Target("The same: worst delta error", delta, "<=", 1e-4)
    yield Target("The same: worst theta error (% of the largest theta)", theta, "<=", 0.5)
    yield Target("The same: scenarios sent to the pricer (%)", sent, "<=", 0.1)


def accuracy_targets() -> Iterator[Target]:
    cases = [("basket", 3), ("best-of", 3), ("book", 3), ("book by instrument", 3)]
    for name, width in [*cases, ("best-of", 8), ("book", 8), ("basket", 20), ("book", 20)]:
        rows = []
        for seed in SEEDS:
            points, prices = problem(name, width, 5400, seed)
            X, y, Z, truth = points[:400], prices[:400], points[400:], prices[400:]
            model, seconds = clocked(KernelRegressor().fit, X, y)
            process, peer_seconds = clocked(gaussian_process, X, y)
            peers = process.predict(Z), RBFInterpolator(X, y, kernel="quintic")(Z)
            ours, best = rmse(model.predict(Z), truth), min(rmse(peer, truth) for peer in peers)
            rows.append([best / ours, ours, best, peer_seconds / seconds, seconds, peer_seconds])
        gain, ours, best, speed_up, seconds, peer_seconds = np.median(rows, axis=0)
        case, goal = (
            f"{name}, {width} assets, N = 400",
            10 if (name, width) == ("basket", 20) else 2,
        )
        note = f"{ours:.2g} against {best:.2g} bp"
        yield Target(f"Better peer's RMSE ÷ KernelRegressor's: {case}", gain, ">=", goal, note)
        note = f"{seconds:.2f} against {peer_seconds:.2f} s"
        yield Target(f"Gaussian process's fit time ÷ ours: {case}", speed_up, ">=", 2, note)


def regressor_speed() -> Iterator[Target | Timing]:
    points, prices = problem("basket", 3, 100_400, 7)
    X, y, Z = points[:400], prices[:400], points[400:]
    model, process = KernelRegressor().fit(X, y), gaussian_process(X, y)
    peers = {
        "scikit-learn GP": process.predict,
        "SciPy RBF": RBFInterpolator(X, y, kernel="quintic"),
    }
    for rows, goal in [(Z[:1], 2), (Z, 4)]:
        size = f"{len(rows):,} × 4, N = 400"
        others = {name: partial(peer, rows) for name, peer in peers.items()}
        row = timing("KernelRegressor.predict", size, partial(model.predict, rows), others)
        yield row
        yield Target(f"Predict {size}: speed-up", row.speed_up, ">=", goal, row.peer)
    gradient = timing("KernelRegressor.gradient", size, partial(model.gradient, Z))
    yield gradient
    yield Target("A gradient's cost in predictions", gradient.seconds / row.seconds, "<=", 3)
    yield timing("KernelRegressor.hessian", size, partial(model.hessian, Z))
    yield timing(
        "KernelRegressor.predict with errors",
        size,
        partial(model.predict, Z, True),
        {"scikit-learn GP": partial(process.predict, Z, True)},
    )
    points, prices = problem("best-of", 3, 105_000, 7)
    for count in (60, 1500):
        X, y = points[:count], prices[:count]
        peer = {"scikit-learn GP": partial(gaussian_process, X, y)}
        yield timing(
            "KernelRegressor.fit", f"{count:,} × 4", partial(KernelRegressor().fit, X, y), peer
        )
    X, y, Z, truth = points[5000:], prices[5000:], points[:5000], prices[:5000]
    sketch = make_pipeline(Nystroem(gamma=0.1, n_components=1000, random_state=0), Ridge(1e-8))
    row = timing(
        "KernelRegressor.fit",
        "100,000 × 4",
        partial(model.fit, X, y),
        {"untuned Nyström ridge": partial(sketch.fit, X, y)},
    )
    yield row
    ours, theirs = rmse(model.predict(Z), truth), rmse(sketch.predict(Z), truth)
    note = f"{ours:.2g} against {theirs:.2g} bp"
    yield Target("Nyström ridge's RMSE ÷ ours: best-of, N = 100,000", theirs / ours, ">=", 2, note)


def surrogate_speed() -> Iterator[Timing]:
    for width, counts in [(3, [1, 100_000, 1_000_000]), (20, [100_000])]:
        spot, Z = market(width, max(counts), 8)
        option = pricing.example_pricers(spot)["basket"]
        surrogate = Surrogate(option, rng=0)
        yield timing(
            "Surrogate.fit", f"{len(Z):,} scenarios, {width} assets", partial(surrogate.fit, Z)
        )
        for count in counts:
            size, rows = f"{count:,} × {width} assets", Z[:count]
            yield timing("Surrogate.predict", size, partial(surrogate.predict, rows))
            yield timing("Surrogate.greeks", size, partial(surrogate.greeks, rows))
        today = np.append(spot, 0)
        yield timing("taylor_prices", size, partial(pricing.taylor_prices, option, today, Z))


def slow_pricer() -> Iterator[Target]:
    spot, Z = market(3, 100_000, 9)
    engine = pricing.MonteCarloBasketCall(np.full(3, 1 / 3), spot.mean(), n_paths=1_000_000)

    def fit_seconds(n_jobs: int) -> float:
        Surrogate(engine, 60, n_jobs=n_jobs, rng=0).fit(Z)  # starts the workers
        return measure(lambda: Surrogate(engine, n_jobs=n_jobs, rng=0).fit(Z).predict(Z))[0]

    direct, alone = measure(partial(engine, Z[:100]))[0] * len(Z) / 100, fit_seconds(1)
    note = f"{alone:.1f} s with learning, against {direct:.0f} s scaled up from 100 scenarios"
    yield Target("100,000 Monte Carlo prices: surrogate's speed-up", direct / alone, ">=", 2, note)
    yield Target(
        "The same on 2 joblib workers: further speed-up", alone / fit_seconds(2), ">=", 1.5
    )


def run() -> Iterator[Target | Timing]:
    for part in (basket_targets, accuracy_targets, regressor_speed, surrogate_speed, slow_pricer):
        yield from part()
