"""mean_variance beside cvxpy, and backtests beside skfolio."""

import time
from collections.abc import Iterator
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
from skfolio.model_selection import WalkForward, cross_val_predict
from skfolio.moments import LedoitWolf
from skfolio.optimization import EqualWeighted, MeanRisk, ObjectiveFunction
from skfolio.prior import EmpiricalPrior

import kfin
from benchmarks.harness import Target, Timing, measure, timing
from kfin import portfolio

WINDOW = 180
PAPER = {"risk_appetite": 1.0, "cost": 1e-3, "max_gross": None}
CAPPED = {"risk_appetite": 0.05, "cost": 5e-5, "max_gross": 2.0}


def problem(prices: pd.DataFrame, day: int, options: dict) -> dict:
    """The inputs of (5.1) on one day, holding what was best ten days before."""
    moments = portfolio.LongShort().forecast
    earlier, now = (moments(portfolio.Past(prices[d - WINDOW : d])) for d in (day - 10, day))
    previous = kfin.mean_variance(*earlier, **options)
    return {"mean": now[0], "cov": now[1], "previous": previous, **options}


def objective(w: object, inputs: dict) -> cp.Expression:
    risk = cp.quad_form(w, cp.psd_wrap(inputs["cov"])) / 2
    traded = cp.norm1(w - inputs["previous"])
    return risk - inputs["risk_appetite"] * inputs["mean"] @ w + inputs["cost"] * traded


def with_cvxpy(inputs: dict, solver: str = "CLARABEL", **settings: float) -> float:
    w = cp.Variable(len(inputs["mean"]))
    limits = [cp.sum(w) == 0, w >= -1, w <= 1]
    limits += [cp.norm1(w) <= inputs["max_gross"]] if inputs["max_gross"] else []
    return cp.Problem(cp.Minimize(objective(w, inputs)), limits).solve(solver, **settings)


def solver_targets(prices: pd.DataFrame) -> Iterator[Target]:
    for name, options in (("(5.1)", PAPER), ("(5.1) with a gross cap", CAPPED)):
        gaps, ratios = [], []
        for day in range(200, 650, 100):
            inputs = problem(prices, day, options)
            solve = partial(kfin.mean_variance, **inputs)
            best = with_cvxpy(inputs, tol_gap_abs=1e-12, tol_gap_rel=1e-12)
            gaps.append(abs(objective(solve(), inputs).value - best))
            ratios.append(measure(partial(with_cvxpy, inputs), 0.2)[0] / measure(solve, 0.1)[0])
        what, note = f"{name} at {prices.shape[1]} assets", "5 dates of crypto106"
        yield Target(
            f"{what}: objective against Clarabel's", max(gaps), "<=", 1e-8, f"worst of {note}"
        )
        speed = float(np.median(ratios))
        yield Target(
            f"{what}: speed-up on cvxpy with Clarabel", speed, ">=", 3, f"median of {note}"
        )


def strategy_targets(prices: pd.DataFrame, volumes: pd.DataFrame) -> Iterator[Target]:
    strategies, start = portfolio.paper_strategies(), time.perf_counter()
    for strategy in strategies.values():
        kfin.backtest(prices, strategy, volumes=volumes, n_jobs=2)
    seconds = time.perf_counter() - start
    yield Target("Four strategies, daily, on crypto106: seconds", seconds, "<=", 60, "n_jobs=2")

    rows = []
    for seed in range(100, 103):
        closes, traded = portfolio.planted_market(WINDOW + 121, rng=seed)
        shuffled = np.random.default_rng(seed).permutation(traded.to_numpy())
        run = partial(kfin.backtest, closes, strategies["long/short, indicators"])
        rows.append([run(volumes=v).summary()["Sharpe 2.5%"].item() for v in (traded, shuffled)])
    found, lost = np.median(rows, axis=0)
    what, note = "lower end of the Sharpe ratio's interval", "synthetic; median of 3 seeds"
    yield Target(f"Planted signal: {what}", found, ">=", 0, note)
    yield Target(f"Shuffled signal: {what}", lost, "<=", 0, note)


def with_skfolio(prices: pd.DataFrame, model: object) -> object:
    return cross_val_predict(model, prices.pct_change()[1:], cv=WalkForward(1, WINDOW))


def timings() -> Iterator[Timing]:
    yield timing("planted_market", "2,500 × 1,000", partial(portfolio.planted_market, 2_500, 1_000))
    prices, volumes = portfolio.planted_market(2_500, 1_000, rng=1)
    for assets in (20, 106, 1_000):
        for name, options in (("mean_variance", PAPER), ("mean_variance(max_gross=2)", CAPPED)):
            inputs = problem(prices.iloc[:, :assets], 200, options)
            solvers = ("CLARABEL", "PIQP")
            peers = {f"cvxpy with {s}": partial(with_cvxpy, inputs, s) for s in solvers}
            yield timing(name, f"{assets:,} assets", partial(kfin.mean_variance, **inputs), peers)

    strategies = portfolio.paper_strategies()
    utility = MeanRisk(
        ObjectiveFunction.MAXIMIZE_UTILITY,
        risk_aversion=1 / (2 * CAPPED["risk_appetite"]),
        prior_estimator=EmpiricalPrior(covariance_estimator=LedoitWolf()),
        min_weights=-1,
        budget=0,
        max_long=1,
        transaction_costs=0.001,
    )
    for name, days, assets, model in (
        ("index", 250, 20, EqualWeighted()),
        ("index", 2_500 - WINDOW - 1, 1_000, None),
        ("long/short", 50, 106, utility),
        ("long/short", 10, 1_000, None),
        ("long/short, CAPM", 50, 20, None),
        ("long/short, CAPM", 5, 1_000, None),
        ("long/short, indicators", 50, 20, None),
        ("long/short, indicators", 5, 1_000, None),
    ):
        closes = prices.iloc[: WINDOW + 1 + days, :assets]
        yield timing(
            f"backtest({name})",
            f"{days:,} traded days × {assets:,} assets",
            partial(kfin.backtest, closes, strategies[name], volumes=volumes),
            model and {"skfolio WalkForward": partial(with_skfolio, closes, model)},
        )

    closes, schedules = prices.iloc[:, :20], [(0, 1), (1, 1), (0, 5), (0, 20)]
    sweep = partial(portfolio.backtest_schedules, closes, portfolio.equal_weight, schedules)
    yield timing("backtest_schedules(index)", "4 schedules, 2,500 × 20", sweep)
    runs = sweep()
    yield timing("Backtest.summary", "2,319 days", runs[0, 1].summary)
    yield timing("compare", "4 runs of 2,319 days", partial(portfolio.compare, runs))
    ratio = partial(portfolio.information_ratio, runs[0, 1], runs[0, 5])
    yield timing("information_ratio", "2,319 days", ratio)
    past = portfolio.Past(prices, volumes)
    for indicator in (portfolio.capm_returns, portfolio.market_indicators):
        yield timing(indicator.__name__, "2,500 × 1,000", partial(indicator, past))


def run() -> Iterator[Target | Timing]:
    yield from timings()
    try:
        prices, volumes = (kfin.load_dataset("crypto106", field) for field in ("close", "volume"))
    except OSError as error:
        print(f"The targets need crypto106, and are left out. {error}")
        return
    yield from solver_targets(prices)
    yield from strategy_targets(prices, volumes)
