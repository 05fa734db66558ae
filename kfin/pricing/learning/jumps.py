"""Detect a jump in a price, such as a knock-in's.

A leave-one-out error of a quarter of the prices' range shows a jump. A smooth kernel oscillates
next to one, so its fit then takes the exponential kernel.

Two points past a barrier, such as a synthetic crash and a real one, can mask each other from that
test. A large jump then still shows as a gap in the sorted prices. Least trimmed squares is the
usual cure for masking: it fits a plane to the bulk of the points, from which those past the
barrier stand out.

References
----------
Rousseeuw and Van Driessen (2006), Computing LTS regression for large data sets.
"""

import numpy as np

from kfin.arrays import Array, Mask
from kfin.rkhs.regression import KernelRegressor
from kfin.rkhs.scaling import standardised

JUMP = 0.25  # of the prices' range: a step or an error that shows a discontinuity

_BULK = 0.75  # of the points are fitted by least trimmed squares
_OUTLIER = 2000  # times their largest residual: more than a smooth trade's curvature gives


def misses_a_jump(model: KernelRegressor, prices: Array, least: float = 0.0) -> Mask:
    """For each output, whether the fit of these prices has such an error, of `least` or more."""
    return np.abs(model.expansions_[0].residuals).max(axis=0) > np.maximum(
        JUMP * np.ptp(prices, axis=0), least
    )


def is_bimodal(prices: Array) -> bool:
    """Whether (n, 1) prices leave half their range empty, with at least two on each side."""
    gaps = np.diff(np.sort(prices[:, 0]))[1:-1]
    return bool(gaps.max(initial=0) > np.ptp(prices) / 2)


def has_outliers(points: Array, prices: Array, least: float) -> Mask:
    """For each column of (n, P) prices, whether a few lie far off the plane of the rest."""
    standard = standardised(points)
    terms = np.column_stack([standard, np.ones(len(points))])
    size = int(_BULK * len(points))
    is_outlying = np.zeros(prices.shape[1], bool)
    if size <= terms.shape[1] + 1:  # a plane would pass through any bulk
        return is_outlying
    curved = np.abs(prices - terms @ np.linalg.lstsq(terms, prices)[0]).max(axis=0) > least / 2
    for trade in np.flatnonzero(curved):
        own = prices[:, trade]
        # Concentration steps, from the innermost points and from the most usual prices.
        for gaps in np.linalg.norm(standard, axis=1), np.abs(own - np.median(own)):
            for _ in range(3):
                bulk = np.argsort(gaps)[:size]
                gaps = np.abs(own - terms @ np.linalg.lstsq(terms[bulk], own[bulk])[0])
            is_outlying[trade] |= gaps.max() > max(_OUTLIER * np.sort(gaps)[size - 1], least)
    return is_outlying
