"""The surrogate of one pricer: a basket call, a noisy engine, and an engine with many outputs."""

from collections.abc import Iterator

import numpy as np

import kfin
from benchmarks.books import equity_book, rates_book
from benchmarks.harness import Target, worst_of
from benchmarks.rough_book import rough_book
from kfin import Surrogate, pricing
from kfin.arrays import Array
from kfin.pricing.calls import Pricer

HORIZON = 10
MARKETS = {3: ["AAPL", "MSFT", "AMD"], 8: slice(4, 12), 20: slice(None)}


def market(width: int, count: int, seed: int) -> tuple[Array, Array]:
    """Today's prices, and 10-day scenarios from the year of `us20` that ends on 2022-05-31."""
    prices = kfin.load_dataset("us20").loc["2021-06-01":"2022-05-31"]
    prices = prices[MARKETS[3]] if width == 3 else prices.iloc[:, MARKETS[width]]
    model = kfin.PathModel([kfin.LogReturns()], rng=seed).fit(prices)
    closes = model.sample(count, HORIZON, rng=seed)[:, -1]
    return prices.to_numpy()[-1], np.column_stack(
        [closes, np.full(count, HORIZON * kfin.data.days_per_row(prices))]
    )


def rmse(estimate: Array, truth: Array) -> float:
    return float(np.sqrt(np.mean((estimate - truth) ** 2)))


class Counted:
    """A pricer that counts its calls, and adds fresh normal `noise` to each price."""

    def __init__(self, pricer: Pricer, noise: float = 0.0, seed: int = 0) -> None:
        self.pricer, self.noise, self.calls = pricer, noise, 0
        self.rng = np.random.default_rng(seed)

    def __call__(self, rows: Array) -> Array:
        self.calls += len(rows)
        prices = self.pricer(rows)
        return prices + self.noise * self.rng.normal(size=prices.shape)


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
    note = "This is the median of 5 seeds. Delta-gamma-theta's is {:.0f}."
    yield Target(f"{what}: RMSE (bp)", error, "<=", 0.01, note.format(taylor_error))
    yield Target("The same: worst error (bp)", worst, "<=", 0.1, note.format(taylor_worst))
    yield Target("The same: worst delta error", delta, "<=", 1e-4)
    yield Target("The same: worst theta error (% of the largest theta)", theta, "<=", 0.5)
    yield Target("The same: scenarios sent to the pricer (%)", sent, "<=", 0.1)


def noise_targets() -> Iterator[Target]:
    rows = []
    for seed in range(12):
        spot, scenarios = market(3, 10_000, seed)
        option = pricing.example_pricers(spot)[["basket", "best-of"][seed % 2]]
        exact, day = option.greeks(scenarios), scenarios[0, -1]

        def at_horizon(spots: Array, option: Pricer = option, day: float = day) -> Array:
            return option(np.column_stack([spots, np.full(len(spots), day)]))

        pricer = Counted(at_horizon, exact.price.std() / 10, seed)
        found = Surrogate(pricer, rng=seed).fit(scenarios[:, :3]).greeks(scenarios[:, :3], False)
        error = rmse(found.price, exact.price) / exact.price.std()
        rows.append(
            [pricer.calls, 100 * error, 100 * rmse(found.delta, exact.delta) / rmse(exact.delta, 0)]
        )
    for name, results in [("basket", rows[::2]), ("best-of", rows[1::2])]:
        calls, error, delta = np.transpose(results)
        what = f"Noise at 10% of the PnL's deviation, {name} on 3 factors"
        yield worst_of(f"{what}: calls in all", calls, 400)
        yield worst_of(f"{what}: RMSE (% of that deviation)", error, 2.5)
        yield worst_of(f"{what}: RMS error of the deltas (%)", delta, 20)


def bound_targets(seeds: range = range(500, 560)) -> Iterator[Target]:
    ratios = []
    for seed in seeds:
        spot, scenarios = market(3, 3000, seed)
        option = pricing.example_pricers(spot)[["basket", "best-of", "book"][seed % 3]]
        surrogate = Surrogate(option, [120, 300][seed % 2], rng=seed).fit(scenarios[:1000])
        unseen = scenarios[1000:]
        ratios.append(surrogate.error_ / rmse(surrogate.predict(unseen), option(unseen)))
    note = (
        f"There are {len(ratios)} fits of three payoffs, from 120 or 300 calls. The bound is a "
        f"median of {np.median(ratios):.1f} times the true RMSE, and at least {min(ratios):.2f}."
    )
    what = "Surrogates whose bound covers the true RMSE (%)"
    yield Target(what, 100 * np.mean(np.array(ratios) >= 1), ">=", 90, note)


def engine_targets() -> Iterator[Target]:
    for name, make in [("equity", equity_book), ("rates", rates_book), ("rough", rough_book)]:
        rows = []
        for seed in range(2):
            case = make(seed)
            truth, engine = case.values(case.scenarios).sum(axis=1), Counted(case.values)
            surrogate = Surrogate(engine, rng=seed).fit(case.scenarios)
            error = rmse(surrogate.predict(case.scenarios).sum(axis=1), truth) / truth.std()
            calls = engine.calls
            surrogate.predict(case.scenarios)
            rows.append([calls, 100 * error, engine.calls - calls])
        calls, error, again = np.transpose(rows)
        what = f"Surrogate of one pricer with 60 outputs, {name} book"
        yield worst_of(f"{what}: calls in all", calls, 500)
        yield worst_of(f"{what}: RMSE of the total (% of its deviation)", error, 1.5)
        yield Target(f"{what}: calls of a repeated predict", again.max(), "<=", 0)


def run() -> Iterator[Target]:
    for part in (basket_targets, noise_targets, bound_targets, engine_targets):
        yield from part()
