"""A book chosen to be hard: fat tails, near expiries and barriers, a bare tree, Monte Carlo."""

from functools import partial

import numpy as np

from benchmarks.books import Case, equity_book
from kfin.arrays import Array
from kfin.finance.black_scholes import black_scholes
from kfin.pricing import Trade

TREE_STEPS, PATHS, BARRIER, DEGREES_OF_FREEDOM = 50, 512, 0.88, 8
KINDS = ["call", "American", "knock-out", "digital", "autocall", "worst-of"]


def _american_put(spot: Array, volatility: Array, rate: Array, years: float) -> Array:
    up, growth = np.exp(volatility * np.sqrt(years / TREE_STEPS)), np.exp(rate * years / TREE_STEPS)
    rise = (growth - 1 / up) / (up - 1 / up)
    nodes = spot * up ** np.arange(-TREE_STEPS, TREE_STEPS + 1, 2)[:, None]
    values = np.maximum(1 - nodes, 0)
    while len(values) > 1:
        nodes = nodes[:-1] * up
        values = np.maximum((values[:-1] + rise * np.diff(values, axis=0)) / growth, 1 - nodes)
    return values[0]


def _worst(spots: Array, volatilities: Array, rate: Array, years: float) -> Array:
    """(N, PATHS) levels of the worst stock at expiry, on fixed antithetic draws."""
    draws = np.random.default_rng(1).normal(size=(PATHS // 2, spots.shape[1] + 1))
    shocks = (draws[:, :1] + draws[:, 1:]) * np.sqrt(years / 2)
    centres = np.log(spots) + (rate[:, None] - volatilities**2 / 2) * years
    logs = centres.T[..., None] + volatilities.T[..., None] * np.r_[shocks, -shocks].T[:, None]
    return np.exp(logs.min(axis=0))


def _price(kind: str, strikes: Array, years: float, notional: float, rows: Array) -> Array:
    spots, volatilities, rate = (
        rows[:, : len(strikes)] / strikes,
        rows[:, len(strikes) : -1],
        rows[:, -1],
    )
    spot, volatility = spots[:, 0], volatilities[:, 0]
    call = partial(black_scholes, strike=1, volatility=volatility, years=years, rate=rate)
    if kind == "call":
        value = call(spot).price
    elif kind == "American":
        value = _american_put(spot, volatility, rate, years)
    elif kind == "knock-out":
        alive = np.maximum(spot, BARRIER)
        image = (BARRIER / alive) ** (2 * rate / volatility**2 - 1) * call(BARRIER**2 / alive).price
        value = call(alive).price - image
    elif kind == "digital":
        value = (spot * call(spot).delta - call(spot).price) / 10
    else:
        worst = _worst(spots, volatilities, rate, years)
        redeemed = np.where(worst > 1, 1.05, np.where(worst > 0.7, 1, worst))
        payoff = redeemed if kind == "autocall" else np.maximum(1 - worst, 0)
        value = np.exp(-rate * years) * payoff.mean(axis=1)
    return notional * value


def rough_book(seed: int = 0, n: int = 10_000) -> Case:
    """60 derivatives, from a month to a year, on the market of `equity_book` with Student tails."""
    base, rng = equity_book(seed, n, quantlib=False), np.random.default_rng(seed)
    stretch = np.sqrt((DEGREES_OF_FREEDOM - 2) / rng.chisquare(DEGREES_OF_FREEDOM, (n, 1)))
    trades = {}
    for number in range(60):
        kind = KINDS[number % len(KINDS)]
        names = list(rng.permutation(base.today.index[:20])[: 3 if kind == "worst-of" else 1])
        strikes = base.today[names].to_numpy() * rng.uniform(0.9, 1.1, len(names))
        terms = rng.choice([1 / 12, 0.25, 0.5, 1]), rng.choice([-1e6, 1e6]) * rng.lognormal(0, 0.7)
        factors = (*names, *(f"{name} vol" for name in names), "rate")
        trades[f"{number + 1} {kind}"] = Trade(partial(_price, kind, strikes, *terms), factors)
    return Case(trades, base.today, base.today * (base.scenarios / base.today) ** stretch)
