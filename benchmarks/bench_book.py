"""`risk_report` against full revaluation and a desk's usual shortcuts, counting every valuation."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.bench_extrapolation import spread
from benchmarks.books import Case, equity_book, large_book, rates_book
from benchmarks.harness import Target, measure
from benchmarks.rivals import best_of, rivals
from benchmarks.rough_book import rough_book
from kfin import risk_report
from kfin.finance.tail import expected_shortfall, value_at_risk
from kfin.pricing import RiskReport

SEEDS = range(10, 14)  # none of them was used to choose a constant
BOOKS = {"equity": equity_book, "rates": rates_book, "rough": rough_book}


def scores(report: RiskReport, case: Case) -> dict[str, float]:
    """Errors in percent, and each reported bound over the true error."""
    truth = case.pnl.sum(axis=1)
    var, shortfall = value_at_risk(truth.to_numpy()), expected_shortfall(truth.to_numpy())
    rmse = np.sqrt(np.mean((report.pnl.sum(axis=1) - truth) ** 2))
    contributions = -case.pnl.loc[truth.nsmallest(len(truth) // 40).index].mean()
    misses = abs(report.var - var), abs(report.shortfall - shortfall)
    return {
        "rmse": 100 * rmse / truth.std(),
        "tail": 100 * max(misses[0] / var, misses[1] / shortfall),
        "contributions": 100 * (report.contributions - contributions).abs().max() / shortfall,
        "share": 100 * report.valuations / report.full_valuations,
        "bound": report.error / rmse,
        "VaR covered": misses[0] <= report.var_error,
        "shortfall covered": misses[1] <= report.shortfall_error,
    }


def worst(what: str, values: pd.Series, goal: float) -> Target:
    return Target(what, values.max(), "<=", goal, spread(values.to_numpy()))


def next_morning(case: Case, report: RiskReport, seed: int) -> tuple[RiskReport, Case]:
    """The market moves by a day's worth, the scenarios are new, and there is one more trade."""
    rng, moves = np.random.default_rng(seed), (case.scenarios - case.today).to_numpy()
    today = case.today + moves[rng.integers(len(moves))] / np.sqrt(10)
    mixed = np.cos(0.3) * moves + np.sin(0.3) * rng.permutation(moves)
    scenarios = pd.DataFrame(today.to_numpy() + mixed, columns=today.index)
    later = Case(case.trades | {"new": replace([*case.trades.values()][2])}, today, scenarios)
    report.book.trades = later.undeclared
    return risk_report(report.book, scenarios, today), later


def one_book(name: str, make: Callable[[int], Case], runs: list[pd.DataFrame]) -> Iterator[Target]:
    declared, default, ratios, notes = [], [], [], []
    for seed in SEEDS:
        case = make(seed)
        declared.append(
            scores(risk_report(case.trades, case.scenarios, case.today, 2700, seed), case)
        )
        report = risk_report(case.undeclared, case.scenarios, case.today, rng=seed)
        default.append(scores(report, case))
        if seed in SEEDS[:2]:
            rival = best_of(case, rivals(case))
            ratios.append(declared[-1]["rmse"] / (100 * rival.rmse(case)))
            notes.append(
                f"{declared[-1]['rmse']:.2g}% against {rival.rmse(case):.1%} ({rival.name})"
            )
    runs += [given := pd.DataFrame(declared), found := pd.DataFrame(default)]
    what = f"{name} book, declared factors, 45 valuations a trade"
    yield Target(f"{what}: RMSE ÷ the best rival's", max(ratios), "<=", 0.5, "; ".join(notes))
    yield worst(f"{what}: RMSE (% of the PnL's spread)", given["rmse"], 0.9)
    yield worst(f"{what}: error of VaR or shortfall (%)", given["tail"], 0.3)
    what = f"{name} book, defaults, factors not declared"
    yield worst(f"{what}: valuations (% of full revaluation)", found["share"], 1)
    yield worst(f"{what}: RMSE (% of the PnL's spread)", found["rmse"], 0.5)
    yield worst(f"{what}: error of VaR or shortfall (%)", found["tail"], 0.3)
    yield worst(f"{what}: worst contribution (% of the shortfall)", found["contributions"], 0.25)
    second, later = next_morning(case, report, seed)
    note = f"RMSE {scores(second, later)['rmse']:.2g}%, after {default[-1]['rmse']:.2g}%"
    what = f"{name} book, the next morning with one new trade: valuations ÷ the first day's"
    yield Target(what, second.valuations / report.valuations, "<=", 0.25, note)


def thousand_trades() -> Iterator[Target]:
    case, reports, start = large_book(), [], time.process_time()
    _, peak_mb = measure(
        lambda: reports.append(risk_report(case.undeclared, case.scenarios, case.today))
    )
    seconds, what = time.process_time() - start, "1,000 trades on 201 factors, not declared"
    found = scores(reports[0], case)
    yield Target(f"{what}: processor seconds, pricers included", seconds, "<=", 180)
    yield Target(f"{what}: peak memory (MB)", peak_mb, "<=", 2000)
    note = f"from {found['share']:.2f}% of full revaluation"
    yield Target(f"{what}: RMSE (% of the PnL's spread)", found["rmse"], "<=", 0.5, note)
    yield Target(f"{what}: error of VaR or shortfall (%)", found["tail"], "<=", 0.3)


def run() -> Iterator[Target]:
    runs: list[pd.DataFrame] = []
    for name, make in BOOKS.items():
        yield from one_book(name.capitalize(), make, runs)
    table = pd.concat(runs)
    note = f"{len(table)} runs"
    yield Target(
        "Runs whose reported RMSE covers the true one (%)",
        100 * (table["bound"] >= 1).mean(),
        ">=",
        90,
        note,
    )
    yield worst("Reported RMSE ÷ the true one", table["bound"], 3)
    for figure in ("VaR", "shortfall"):
        what = f"Runs whose reported error of the {figure} covers the true one (%)"
        yield Target(what, 100 * table[f"{figure} covered"].mean(), ">=", 90, note)
    yield from thousand_trades()
