"""How precise a pricer is: exact, rounded to a tick, or simulated with fresh draws.

The noise is what a low polynomial leaves of the prices along a short line, as in ECnoise. That
method takes differences at even steps; we fit a cubic at uneven ones, which rounding cannot follow.

References
----------
Moré and Wild (2011), Estimating computational noise.
"""

from collections.abc import Callable

import numpy as np

from kfin.arrays import Array
from kfin.rkhs.regression.expansion import Expansion

# Places along a line. They are uneven, so that rounding errors cannot fall into step.
_NEAR = np.array([0.0, 0.17, 0.43, 0.59, 0.83, 1.0])
_FAR = np.array([0.05, 0.11, 0.2, 0.26, 0.33, 0.41, 0.46, 0.55])
_SMOOTH = 1e-5  # of the prices' range on the short line: a scatter that is only float rounding
_ALIKE = 10  # how far two estimates of one noise can differ, from so few prices
FINE = 1e-3  # of a column's scale: the short line, and the bump for an exact pricer
NOISES = 5  # standard deviations of the noise, beyond which an error is the fit's own
NOISE_CALLS = len(_NEAR) + 2 * len(_FAR)  # at most


def measure_noise(price: Callable[[Array], Array], point: Array, scales: Array) -> Array:
    """The standard deviation of each output's error, (P,), near one (D,) `point`.

    It is the prices' scatter about a cubic along a line (Moré and Wild, 2011). A very short line
    settles it for an exact pricer. Prices in ticks are flat there, so two longer ones follow, and
    the smoother counts: a kink on one side is not noise.
    """
    direction = scales * np.linspace(1, 0.5, len(scales))
    scatter, span, size = _scatter(price, point, FINE * direction, _NEAR)
    exact = (span > 0) & (scatter <= _SMOOTH * span + 1e-13 * size)
    if exact.all() or (exact.any() and not span[~exact].any()):
        return np.zeros(len(exact))
    sides = np.array([_scatter(price, point, side * direction, _FAR)[0] for side in (1, -1)])
    pooled = np.sqrt((scatter**2 + 2 * (sides**2).sum(axis=0)) / 5)  # by degrees of freedom
    fresh = np.where(sides.max(axis=0) < _ALIKE * scatter, pooled, 0)
    ticks = np.where(span > 0, np.minimum(_ALIKE * scatter, sides.min(axis=0)), sides.min(axis=0))
    rough = ~exact & (size > 0) & (sides.min(axis=0) > 1e-12 * size)
    return np.where(rough, np.where(fresh > 0, fresh, ticks), 0)


def split_error(fit: Expansion) -> tuple[Array, Array]:
    """A fit's mean square leave-one-out error, in two parts: the pricer's noise, and its own."""
    fitted = np.mean((fit.ridge * fit.coefficients) ** 2, axis=0)  # its in-sample residuals
    left_out = np.mean(fit.residuals**2, axis=0)
    # In-sample residuals understate the noise by the factor by which left-out ones overstate it.
    noise = np.sqrt(fitted * left_out)
    return noise, np.abs(left_out - noise)


def _scatter(
    price: Callable[[Array], Array], point: Array, direction: Array, places: Array
) -> tuple[Array, Array, Array]:
    """The scatter, the range and the largest size of the prices along a line; 0 if one fails."""
    prices = price(point + np.outer(places, direction)).reshape(len(places), -1)
    prices = np.where(np.isnan(prices).any(axis=0), 0, prices)
    basis = np.linalg.qr(np.vander(places, 4), mode="complete")[0][:, 4:]
    scatter = np.sqrt(np.mean((basis.T @ (prices - prices[0])) ** 2, axis=0))
    return scatter, np.ptp(prices, axis=0), np.abs(prices).max(axis=0)
