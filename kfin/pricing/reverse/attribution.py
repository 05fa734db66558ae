"""Each risk factor's part in the change of a book's value: its Aumann-Shapley value.

Deltas are integrated on the straight line from the origin, by Gauss's rule. What they leave
unexplained is a jump, and goes to the columns that undo it when put back alone. The move of a
constant column, such as time, comes first.
"""

import numpy as np

from kfin.arrays import Array
from kfin.pricing.reverse.metamodel import Metamodel
from kfin.pricing.reverse.response import Response
from kfin.pricing.reverse.space import TINY, unit
from kfin.rkhs.levels import snap

_ALIKE = 0.97  # answers with a larger cosine between them share the pricer's bumped deltas
_UNEXPLAINED = 0.1  # of the change: more than quadrature loses


def _mean_deltas(response: Response, start: Array, moves: Array, order: int) -> Array:
    """The total's mean deltas along each move from `start`, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    lines = (snap(start + (node + 1) / 2 * moves, response.space.choices) for node in nodes)
    return np.average([response.deltas(rows).sum(axis=1) for rows in lines], 0, weights)


def factor_parts(metamodel: Metamodel, points: Array, values: Array, origin: Array) -> Array:
    """(T, D) parts that add up to the total of the `values` at T points, less that at the `origin`.

    Where the fit's deltas cannot be trusted, the pricer is bumped.
    """
    real = metamodel.real
    fit = metamodel.fit
    trusted = metamodel.has_deltas(points, values)
    totals = values @ real.scale
    ends = real.space.scenarios(points)
    start = np.where(real.space.scale > 0, origin, ends[0])
    moves = ends - start
    at_origin, at_start = real.price(np.array([origin, start])).sum(axis=1)
    changes = totals - at_start
    parts = np.where(trusted[:, None], moves * _mean_deltas(fit, start, moves, 12), np.nan)
    allowed = _UNEXPLAINED * np.abs(changes) + real.tolerance @ real.scale
    for row, point in enumerate(points):
        if np.isnan(parts[row, 0]):
            paid = moves * _mean_deltas(real, start, moves[[row]], 2)
            alike = ~trusted & (unit(points) @ unit(point) > _ALIKE)
            alike &= np.abs(changes - paid.sum(axis=1)) < allowed
            alike[row] = True
            parts[alike] = paid[alike]
    rests = changes - parts.sum(axis=1)
    is_jump = np.abs(rests) > allowed
    for row in np.flatnonzero(is_jump & (real.delta is None)).tolist():
        back = real.price(np.where(np.eye(len(start)), start, ends[row])).sum(axis=1)
        undone = np.nan_to_num(totals[row] - back - parts[row]) / rests[row]
        undone *= undone > max(undone.max() / 2, 0)
        parts[row] += rests[row] * undone / (undone.sum() + TINY)
    parts *= (changes / (parts.sum(axis=1) + TINY))[:, None]
    aged = start != origin
    return parts + aged * (at_start - at_origin) / max(aged.sum(), 1)
