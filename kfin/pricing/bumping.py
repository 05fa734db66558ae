r"""Derivatives of a pricer by central differences, with steps that suit its precision.

An exact pricer gets tiny bumps. One that is rounded or noisy is first bumped widely, and then by
the step :math:`h` that balances its noise against the curvature which that shows: a second
difference errs by about :math:`\sigma / h^2 + h^2 f^{(4)}`.

References
----------
Moré and Wild (2012), Estimating derivatives of noisy simulations.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from kfin.arrays import Array
from kfin.checks import check_limit, check_result_size
from kfin.pricing.learning.noise import FINE, measure_noise

MAX_BUMPED_VALUES = 100_000_000  # numbers in the scenarios that one request for Greeks bumps

_WIDEST_BUMP = 0.05  # of a column's value, or half its standard deviation if that is more
_BALANCE = 29  # a second difference is best where h⁴ = this × noise / the fourth derivative
_LEAST_CURVATURE = 0.2  # of the first difference: the least second one, as at an inflection


def check_bumps(count: int, width: int, second_order: bool) -> None:
    """Refuse more bumps than memory holds."""
    size = count * width * (width**2 + width + 1 if second_order else 2 * width + 1)
    what = f"The number of values in the bumps of {count:,} scenarios"
    check_limit(size, what, MAX_BUMPED_VALUES, "ask for fewer scenarios, or for no gamma")


def bump(
    price: Callable[[Array], Array], points: Array, deviations: Array, second_order: bool
) -> tuple[Array, Array, Array | None]:
    """Prices, (N,) or (N, P), at (N, D) points; and their gradients and Hessians.

    `deviations` are the columns' standard deviations; where NaN, the column is not moved, and its
    derivatives are NaN.
    """
    count, width = points.shape
    moving = np.flatnonzero(np.isfinite(deviations))
    check_bumps(count, len(moving), second_order)
    prices = price(points)
    check_result_size(prices.size, *[width] * (1 + second_order))
    differences = partial(_differences, price, points, prices.reshape(count, -1))

    axes = np.eye(width)[moving]
    widest = np.maximum(_WIDEST_BUMP * np.abs(points), deviations / 2)
    widest = np.nan_to_num(np.where(widest == 0, _WIDEST_BUMP, widest))
    dearest = np.nan_to_num(np.abs(prices.reshape(count, -1))).sum(axis=1).argmax()
    noise = measure_noise(price, points[dearest], widest[dearest])
    shares = _balanced(*differences(axes * widest[:, None]), noise) if noise.any() else FINE
    steps = widest[:, moving] * shares
    moves = axes * steps[..., None]

    first, second = differences(moves)
    gradient = np.full((*first.shape[:2], width), np.nan)
    gradient[..., moving] = first / steps[:, None]
    gradient = gradient.reshape(*prices.shape, width)
    if not second_order:
        return prices, gradient, None
    # Along a diagonal, the second difference is those along its two axes and twice the mixed one.
    rows, columns = np.triu_indices(len(moving), 1)
    diagonal = differences(moves[:, rows] + moves[:, columns])[1]
    mixed = (diagonal - second[..., rows] - second[..., columns]) / 2
    hessian = np.full((*first.shape[:2], width, width), np.nan)
    hessian[..., moving, moving] = second / steps[:, None] ** 2
    mixed /= (steps[:, rows] * steps[:, columns])[:, None]
    hessian[..., moving[rows], moving[columns]] = mixed
    hessian[..., moving[columns], moving[rows]] = mixed
    return prices, gradient, hessian.reshape(*gradient.shape, width)


def _differences(
    price: Callable[[Array], Array], points: Array, prices: Array, moves: Array
) -> tuple[Array, Array]:
    """The (N, P, M) first and second central differences of (N, P) prices, for (N, M, D) moves."""
    bumped = points[:, None, None] + np.stack([moves, -moves], axis=1)
    answers = price(bumped.reshape(-1, points.shape[1])).reshape(*bumped.shape[:3], prices.shape[1])
    up, down = answers.transpose(1, 0, 3, 2) - prices[..., None]
    return (up - down) / 2, up + down


def _balanced(first: Array, second: Array, noise: Array) -> Array:
    """(N, M): the best steps, as shares of those that gave these differences, for (P,) noise."""
    signal = np.maximum(np.abs(second), _LEAST_CURVATURE * np.abs(first))
    counts = (signal > 0) & (noise[:, None] > 0)
    ratios = np.where(counts, _BALANCE * noise[:, None] / np.maximum(signal, 1e-100), np.inf)
    return np.clip(ratios.min(axis=1) ** 0.25, FINE, 1)
