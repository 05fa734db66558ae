"""Tell an isolated failure of a pricer from a whole region in which it fails.

A pricer that fails in a whole region, as once a barrier is hit, may hide any loss there. So a
failed scenario is passed over only if it meets two tests:

1. Its two nearest neighbours among the scenarios were priced without failing.
2. It lies in the convex hull of the priced scenarios, so that its estimate is an interpolation.
   Non-negative least squares decides that.
"""

import numpy as np
from scipy.optimize import nnls

from kfin.arrays import Array, Indices
from kfin.rkhs.scaling import standardised

_NEIGHBOURS = 2  # of a failed scenario, which are priced to see if the failure is a region's
_MOST_FOLLOWED = 12  # failures of one trade in a batch, or factors of a synthetic point


def follow_up_rows(points: Array, count: int, failed: Indices) -> Indices:
    """The scenarios to price after the `failed` rows of (M, K) points.

    The first `count` points are real scenarios, and one that failed gets its nearest neighbours.
    The rest are synthetic and may simply be invalid. For one of those, the real extremes on its
    side are tried, in at most `_MOST_FOLLOWED` factors.
    """
    standard = standardised(points)
    rows = []
    for row in failed[:_MOST_FOLLOWED]:
        if row < count:
            rows.append(_nearest(standard[:count], row))
        else:
            rows.append((standard[:count] * standard[row]).argmax(axis=0)[:_MOST_FOLLOWED])
    return np.concatenate(rows)


def is_isolated(scenarios: Array, priced: Indices, row: int) -> bool:
    """Whether a failed row of the (N, K) scenarios has `priced` ones next to it and all around."""
    standard = standardised(scenarios)
    if not np.isin(_nearest(standard, row), priced).all():
        return False
    # It is in their convex hull if non-negative weights that sum to 1 reproduce it.
    corners = np.vstack([standard[priced].T, np.ones(len(priced))])
    return bool(nnls(corners, np.append(standard[row], 1))[1] < 1e-8)


def _nearest(scenarios: Array, row: int) -> Indices:
    distances = np.square(scenarios - scenarios[row]).sum(axis=1)
    distances[row] = np.inf
    return np.argsort(distances)[: min(_NEIGHBOURS, len(scenarios) - 1)]
