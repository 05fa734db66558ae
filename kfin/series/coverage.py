"""Tests of a series of value-at-risk forecasts against what happened."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, xlogy

from kfin.checks import Array


def _log_likelihood(breaches: NDArray[np.bool_], rate: float | None = None) -> float:
    """Of independent breaches at `rate`, or at the rate observed."""
    count, days = int(breaches.sum()), len(breaches)
    rate = count / max(days, 1) if rate is None else rate
    return float(xlogy(count, rate) + xlogy(days - count, 1 - rate))


def kupiec(breaches: NDArray[np.bool_], rate: float) -> float:
    """The p-value of Kupiec's likelihood ratio test that breaches come at `rate`."""
    ratio = 2 * (_log_likelihood(breaches) - _log_likelihood(breaches, rate))
    return float(chdtrc(1, max(ratio, 0)))


def christoffersen(breaches: NDArray[np.bool_]) -> float:
    """The p-value of Christoffersen's test that a breach does not change the odds of the next."""
    today, tomorrow = breaches[:-1], breaches[1:]
    markov = _log_likelihood(tomorrow[today]) + _log_likelihood(tomorrow[~today])
    return float(chdtrc(1, max(2 * (markov - _log_likelihood(tomorrow)), 0)))


def quantile_loss(returns: Array, var: Array, rate: float) -> Array:
    """Each day's pinball loss, whose mean the true quantile minimises."""
    margin = returns + var
    return margin * (rate - (margin < 0))


def diebold_mariano(differences: Array) -> float:
    """The mean of daily loss differences over its Newey-West standard error."""
    days, centred = len(differences), differences - differences.mean()
    lags = int(days ** (1 / 3))
    sums = np.convolve(centred, np.ones(lags + 1))  # their squares carry Bartlett's weights
    error = np.sqrt(sums @ sums / (lags + 1)) / days
    return float(differences.mean() / error) if error > 0 else 0.0
