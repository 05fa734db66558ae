"""Reverse stress tests beside multi-start SLSQP on the real pricer."""

import time
from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize

import kfin
from benchmarks.harness import Target, Timing, measure, timing
from kfin.checks import Array
from kfin.pricing.calls import Pricer
from kfin.pricing.pricers import example_pricers
from kfin.pricing.reverse import ReverseStress

STARTS = 8
HORIZON = 10


def market(assets: int, seed: int, count: int = 500) -> tuple[Array, Array]:
    """Today's prices, and scenarios resampled from a random year of real returns."""
    rng = np.random.default_rng(seed)
    prices = kfin.load_dataset("us20").to_numpy()
    end = rng.integers(len(prices) - 2_500, len(prices))
    year = prices[end - 253 : end, rng.permutation(20)[:assets]]
    returns = rng.choice(np.diff(np.log(year), axis=0), (count, HORIZON)).sum(axis=1)
    return year[-1], np.c_[year[-1] * np.exp(returns), np.full(count, HORIZON)]


def slsqp(pricer: Pricer, scenarios: Array, targets: Array, notional: float) -> tuple[Array, int]:
    """The least distances found from the mean and from random starts, and the pricer calls."""
    mean, root = scenarios.mean(axis=0), np.linalg.cholesky(np.cov(scenarios[:, :-1].T))
    root = np.vstack([root, np.zeros(len(root))])
    rng, width, spread, calls = np.random.default_rng(0), root.shape[1], pricer(scenarios).std(), 0

    def values(points: Array) -> Array:
        nonlocal calls
        calls += len(points)
        return pricer(mean + points @ root.T) / spread

    def slopes(point: Array) -> Array:  # one vectorised call, to give the peer its best time
        bumped = values(np.vstack([point, point + 1e-6 * np.eye(width)]))
        return (bumped[1:] - bumped[0]) / 1e-6

    positive = {"type": "ineq", "fun": lambda u: (mean + root @ u)[:-1], "jac": lambda u: root[:-1]}
    distances = np.full(len(targets), np.inf)
    for row, level in enumerate(targets / spread):
        on_target = {"type": "eq", "fun": lambda u, t=level: values(u[None]) - t, "jac": slopes}
        for start in np.vstack([np.zeros(width), rng.normal(size=(STARTS - 1, width))]):
            found = minimize(
                lambda u: (u @ u / 2, u), start, jac=True, constraints=[on_target, positive]
            )
            calls -= found.njev  # the unbumped row repeats a call already counted
            if abs(on_target["fun"](found.x)[0]) * spread < 1e-6 * notional:
                distances[row] = min(distances[row], np.linalg.norm(found.x))
    return distances, calls


def compare(assets: int, name: str, seed: int, stride: int) -> dict[str, float]:
    """kfin on 100 targets; the peer, whose targets are independent, on every `stride`-th."""
    spot, scenarios = market(assets, seed)
    pricer = example_pricers(spot)[name]
    targets = np.linspace(*np.quantile(pricer(scenarios), [0.002, 0.998]), 100)
    results = []
    seconds, peak = measure(
        lambda: results.append(kfin.reverse_stress(pricer, scenarios, targets, rng=seed)), 0
    )
    result, started = results[0], time.perf_counter()
    distances, calls = slsqp(pricer, scenarios, targets[stride // 2 :: stride], spot.mean())
    peer_seconds = stride * (time.perf_counter() - started)
    found = np.where(result.reached, result.distance, 1e9)[stride // 2 :: stride]
    return {
        "error": np.abs(pricer(result.scenarios[result.reached]) - targets[result.reached]).max()
        / spot.mean()
        * 1e4,
        "distance": (found / distances).max(),
        "calls": result.n_calls,
        "saving": stride * calls / result.n_calls,
        "seconds": seconds,
        "peak": peak,
        "peer seconds": peer_seconds,
    }


def _against_slsqp(assets: int, name: str, stride: int) -> Iterator[Target | Timing]:
    runs = [compare(assets, name, seed, stride) for seed in range(3)]
    typical = {key: float(np.median([run[key] for run in runs])) for key in runs[0]}
    case = f"{name}, {assets} assets, 100 targets"
    peer = f"SLSQP from {STARTS} starts (run on 1 target in {stride}, scaled)"
    what = f"reverse_stress, {case}"
    yield Target(f"{what}: worst error in bp", typical["error"], "<=", 0.01)
    yield Target(f"{what}: worst distance / SLSQP's", typical["distance"], "<=", 1.01, peer)
    least = min(run["saving"] for run in runs)
    note = f"{typical['calls']:,.0f} calls with training; worst seed {least:.1f}; against {peer}"
    yield Target(f"{what}: times fewer pricer calls", typical["saving"], ">=", 10, note)
    yield Timing(
        "reverse_stress", case, typical["seconds"], typical["peak"], peer, typical["peer seconds"]
    )


def _linear_book(count: int, assets: int) -> Iterator[Target | Timing]:
    rng = np.random.default_rng(0)
    scenarios = 100 + rng.normal(size=(count, assets)) + rng.normal(size=(count, 1))
    weights = rng.normal(size=assets)
    values, distances = scenarios @ weights, np.linspace(1, 5, 10)
    targets, results = values.mean() - distances * values.std(ddof=1), []
    size = f"linear book, {count:,} x {assets:,}, 10 targets"
    yield timing(
        "reverse_stress",
        size,
        lambda: results.append(kfin.reverse_stress(lambda x: x @ weights, scenarios, targets)),
    )
    error = np.abs(results[0].distance / distances - 1).max()
    yield Target(f"reverse_stress, {size}: distance off the closed form", error, "<=", 1e-6)


def _other_questions(assets: int) -> Iterator[Timing]:
    spot, scenarios = market(assets, 0)
    pricer, size = example_pricers(spot)["book"], f"book, {assets} assets"
    prices = pricer(scenarios)
    target = np.quantile(prices, 0.01)
    yield timing("ReverseStress.fit", size, lambda: ReverseStress(pricer).fit(scenarios))
    stress = ReverseStress(pricer).fit(scenarios)
    yield timing("ReverseStress.ways", size, lambda: stress.ways(target))
    yield timing("ReverseStress.worst_loss", size, lambda: stress.worst_loss([1, 2, 3]))
    yield timing(
        "ReverseStress.sample", f"{size}, 500 draws", lambda: stress.sample(target, 500, 0)
    )
    yield timing(
        "reverse_stress",
        f"{size}, from a table",
        lambda: kfin.reverse_stress(None, scenarios, [target], prices=prices),
    )


def run() -> Iterator[Target | Timing]:
    compare(2, "basket", 0, 50)  # compiles the kernel loops
    for name in ("basket", "best-of", "book"):
        yield from _against_slsqp(3, name, stride=10)
        yield from _against_slsqp(20, name, stride=20)
    yield from _linear_book(1_000_000, 3)
    yield from _linear_book(2_500, 1_000)
    yield from _other_questions(3)
    yield from _other_questions(20)
