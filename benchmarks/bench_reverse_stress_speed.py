"""Reverse stress tests beside warm-started SLSQP, on instant pricers and on slow ones."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import kfin
from benchmarks.bench_reverse_stress import cases, market
from benchmarks.harness import Target, Timing, family, timing
from kfin.pricing import ReverseStress, example_pricers
from kfin.pricing.calls import Pricer

SLOW = 1e-3  # seconds a scenario, as for a tree or a small simulation


def _slowly(pricer: Pricer, rows: np.ndarray) -> np.ndarray:
    time.sleep(SLOW * len(rows))
    return pricer(rows)


def _against_slsqp(count: int, slow: bool) -> Iterator[Timing]:
    for case in cases(count):
        if slow:
            slowed = partial(_slowly, case.pricer)
            case = replace(case, pricer=slowed, name=f"{case.name}, 1 ms a scenario")
        yield timing("reverse_stress", case.name, case.ours, {"warm-started SLSQP": case.peers})


def _linear_book(count: int, assets: int) -> Iterator[Target | Timing]:
    rng = np.random.default_rng(0)
    scenarios = rng.normal(size=(count, assets)) + rng.normal(size=(count, 1))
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
    next(cases(1)).ours()  # compiles the kernel loops
    yield from family("reverse_stress on instant pricers", _against_slsqp(9, False), 1, 1)
    yield from family("reverse_stress on pricers of 1 ms", _against_slsqp(6, True), 2, 1)
    yield from _linear_book(1_000_000, 3)
    yield from _linear_book(2_500, 1_000)
    yield from _other_questions(3)
    yield from _other_questions(20)
