"""Cases with a known answer, against which the path models and the backward pricer are checked."""

import numpy as np

from kfin.arrays import Array
from kfin.seeds import Seed


def lognormal_paths(
    spot: float, volatility: float, years: float, shape: tuple[int, int, int], rng: Seed = None
) -> Array:
    """Black-Scholes paths of independent assets, for `shape` = (n_paths, horizon, D).

    Their log has no drift, which `backward_price` replaces in any case.
    """
    moves = np.random.default_rng(rng).normal(0, volatility * np.sqrt(years / shape[1]), shape)
    return spot * np.exp(np.pad(moves, [(0, 0), (1, 0), (0, 0)]).cumsum(axis=1))


def binomial_put(
    spot: float, strike: float, volatility: float, years: float, rate: float, n_dates: int
) -> float:
    """A put with `n_dates` evenly spaced exercise dates, on a Cox-Ross-Rubinstein tree."""
    between = -(-3000 // n_dates)
    steps = n_dates * between
    up, growth = np.exp(volatility * np.sqrt(years / steps)), np.exp(rate * years / steps)
    rise = (growth - 1 / up) / (up - 1 / up)
    values = np.zeros(steps + 1)
    for step in range(steps, 0, -1):
        if step % between == 0:
            values = np.maximum(values, strike - spot * up ** np.arange(-step, step + 1, 2))
        values = (rise * values[1:] + (1 - rise) * values[:-1]) / growth
    return float(values[0])


def planted_garch(
    n_days: int, correlation: Array, last_noise: float, rng: Seed = None
) -> tuple[Array, Array]:
    """Prices from a known GARCH(1, 1), and the true volatility of the day after the last.

    Alpha is 0.08, beta 0.9 and the long-run volatility 1% a day. The noise is Student t with 6
    degrees of freedom and the given correlation, except on the last day, when it is `last_noise`.
    """
    rng = np.random.default_rng(rng)
    noise = rng.standard_normal((n_days, len(correlation))) @ np.linalg.cholesky(correlation).T
    noise *= np.sqrt(4 / rng.chisquare(6, (n_days, 1)))
    noise[-1] = last_noise
    variance, returns = np.full(len(correlation), 1e-4), np.zeros((n_days + 1, len(correlation)))
    for day, draw in enumerate(noise, start=1):
        returns[day] = np.sqrt(variance) * draw
        variance = 2e-6 + 0.08 * returns[day] ** 2 + 0.9 * variance
    return 100 * np.exp(returns.cumsum(axis=0)), np.sqrt(variance)
