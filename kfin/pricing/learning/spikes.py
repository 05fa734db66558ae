"""Tell a spike in a price, such as a tight digital spread, from a jump, a kink or curvature.

A validated region keeps away from the large errors that were seen. A spike can recur between any
priced points, so no region is safe from it. The test is that of ENO interpolation: two calls on
each side of a large error predict its price from the left, from the right and from both. At a jump,
a kink or mere curvature one of the three is right, and at a spike none is.

References
----------
Harten, Engquist, Osher and Chakravarthy (1987), Uniformly high order accurate essentially
non-oscillatory schemes, III.
"""

from collections.abc import Callable

import numpy as np

from kfin.arrays import Array
from kfin.pricing.learning.noise import NOISES
from kfin.pricing.learning.validation import Validation

SPIKE_CALLS = 16  # at most: four for each of the largest errors

_GROSS = 2  # tolerances: an error so large may be a spike's
_STEPS = 0.4 * np.array([-2, -1, 1, 2])  # in standard deviations
# The weights on those prices of a line from the left, one from the right, and the cubic.
_STENCILS = np.array([[-1, 2, 0, 0], [0, 0, 2, -1], [-1 / 6, 2 / 3, 2 / 3, -1 / 6]])


def has_spike(fit: Validation, price: Callable[[Array], Array], calls: int) -> bool:
    """Whether one of the fit's largest errors is a spike, from at most so many `calls`."""
    points, prices, _ = fit.learned.plus(fit.hold_out.checks)
    sizes = np.zeros(len(points))
    for part in fit.parts:
        for row in np.flatnonzero(np.isfinite(part.sizes) & (part.sizes > _GROSS)):
            nearest = np.square((points - part.points[row]) @ part.axes.T).sum(axis=1).argmin()
            sizes[nearest] = max(sizes[nearest], part.sizes[row])
    count = min(min(calls, SPIKE_CALLS) // len(_STEPS), int(np.count_nonzero(sizes)))
    if not count:  # untested, the worst is assumed
        return bool(sizes.max() > 2 * _GROSS)
    suspects = np.argsort(-sizes)[:count]
    shape = fit.hold_out.shape
    deviations = fit.hold_out.scenarios.std(axis=0) * shape.continuous
    direction = deviations * np.linspace(1, 0.6, len(deviations))  # so that a spread moves too
    around = np.clip(points[suspects, None] + np.outer(_STEPS, direction), shape.low, shape.high)
    guesses = _STENCILS @ price(around.reshape(-1, len(direction))).reshape(count, len(_STEPS), -1)
    gaps = np.abs(guesses - prices[suspects].reshape(count, 1, -1)).min(axis=1)
    least = fit.tolerance * np.maximum(sizes[suspects, None] / 4, 1)
    return bool((gaps > least + 2 * NOISES * fit.noise).any())
