"""kfin's own time in surrogates and risk reports, and what workers gain on slow pricers."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import dask
import joblib
import numpy as np
from distributed import Client, LocalCluster

from benchmarks.bench_extrapolation import market
from benchmarks.books import equity_book
from benchmarks.harness import Target, Timing, measure, timing
from kfin import Surrogate, pricing, risk_report
from kfin.arrays import Array
from kfin.pricing.calls import Pricer

SLOW_SECONDS = (0.01, 0.04)  # of processor time in each valuation of a slow book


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
    engine = pricing.MonteCarloBasketCall(np.full(3, 1 / 3), spot.mean(), n_paths=300_000)

    def fit_seconds(n_jobs: int) -> float:
        Surrogate(engine, 60, n_jobs=n_jobs, rng=0).fit(Z)  # starts the workers
        return measure(lambda: Surrogate(engine, n_jobs=n_jobs, rng=0).fit(Z).predict(Z))[0]

    direct, alone = measure(partial(engine, Z[:100]))[0] * len(Z) / 100, fit_seconds(1)
    note = f"{alone:.1f} s with learning, against {direct:.0f} s scaled up from 100 scenarios"
    yield Target("100,000 Monte Carlo prices: surrogate's speed-up", direct / alone, ">=", 2, note)
    yield Target(
        "The same on 2 joblib workers: further speed-up", alone / fit_seconds(2), ">=", 1.5
    )


def book_speed() -> Iterator[Target | Timing]:
    case = equity_book(quantlib=False)
    risk_report(dict([*case.trades.items()][:2]), case.scenarios, case.today)
    for name, trades in [("declared", case.trades), ("not declared", case.undeclared)]:
        work = partial(risk_report, trades, case.scenarios, case.today)
        yield (row := timing("risk_report", f"60 trades × 10,000 scenarios, factors {name}", work))
        yield Target(f"risk_report on 60 trades, factors {name}: seconds", row.seconds, "<=", 10)
    book = risk_report(case.trades, case.scenarios, case.today, 1200).book
    for call in (book.predict, book.greeks):
        yield timing(f"BookSurrogate.{call.__name__}", "60 × 10,000", partial(call, case.scenarios))


def slowed(pricer: Pricer, seconds: float, rows: Array) -> Array:
    end = time.thread_time() + seconds * len(rows)
    while time.thread_time() < end:
        sum(range(10_000))
    return pricer(rows)


def two_dask_workers() -> Iterator[Target]:
    case = equity_book(quantlib=False)

    def report(seconds: float, n_jobs: int) -> None:
        trades = {
            name: replace(trade, pricer=partial(slowed, trade.pricer, seconds))
            for name, trade in [*case.trades.items()][:18]
        }
        risk_report(trades, case.scenarios, case.today, 810, n_jobs=n_jobs)

    alone = {seconds: measure(partial(report, seconds, 1))[0] for seconds in SLOW_SECONDS}
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": no_dashboard}
    with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}):
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        report(0, -1)  # the workers import kfin
        for seconds, single in alone.items():
            shared = measure(partial(report, seconds, -1))[0]
            what = f"Two Dask workers, {1000 * seconds:.0f} ms a valuation: speed-up"
            note = f"{shared:.1f} against {single:.1f} s, for 810 valuations of 18 trades"
            yield Target(what, single / shared, ">=", 1.8, note)


def run() -> Iterator[Target | Timing]:
    # Dask comes last, because it leaves its thread limits in the environment.
    for part in (surrogate_speed, slow_pricer, book_speed, two_dask_workers):
        yield from part()
