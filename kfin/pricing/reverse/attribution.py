"""Each risk factor's part in the change of a book's value."""

import numpy as np

from kfin.arrays import Array
from kfin.pricing.reverse.level_sets import LevelSets, Searches
from kfin.pricing.reverse.space import TINY, length

_ROUGH_NODES, _PAID_NODES = 12, 3  # of Gauss's rule, on the surrogate and then on the pricer
_BORNE_OUT = 0.03  # the relative error in its slopes and its total at which a surrogate is used
_ALIKE = 0.15  # of its length: answers that are closer to one another share their paid deltas
_UNEXPLAINED = 0.1  # of the change: more than quadrature loses, so a jump lies on the way


def factor_parts(
    rough: LevelSets, exact: LevelSets, found: Searches, origin: Array, value: float, trusted: bool
) -> Array:
    """(T, D) parts that add up to each answer's total less `value`, which is the origin's.

    Deltas are integrated on the straight line. A jump goes to the columns that undo it when put
    back alone, and the move of a constant column, such as time, comes first.
    """
    space, ends = exact.space, exact.space.scenarios(found.points)
    start = np.where(space.scale > 0, origin, ends[0])
    aged, moves, totals = start != origin, ends - start, found.values @ exact.spread
    ageing = exact.surface.prices(start[None]).sum() - value if aged.any() else 0.0
    change, tolerance = totals - value - ageing, np.sum(exact.tolerance * exact.spread)

    def mean_deltas(sets: LevelSets, moves: Array, order: int) -> Array:
        nodes, weights = np.polynomial.legendre.leggauss(order)
        lines = (space.snap(start + (node + 1) / 2 * moves) for node in nodes)
        return np.average([sets.surface.deltas(x).sum(axis=1) for x in lines], 0, weights)

    def misses(share: float) -> np.ndarray:
        return ~np.isclose(parts.sum(axis=1), change, share, tolerance)

    parts, sizes = moves * mean_deltas(rough, moves, _ROUGH_NODES), length(found.points)
    if exact.surface.paid and not trusted:
        slips = length(rough.slopes(found.points, found.values) - found.slopes)
        wrong = (slips > _BORNE_OUT * length(found.slopes)).any(axis=1) | misses(_BORNE_OUT)
        while wrong.any():
            row = wrong.argmax()
            alike = wrong & (length(found.points - found.points[row]) <= _ALIKE * sizes[row])
            parts[alike] = moves[alike] * mean_deltas(exact, moves[[row]], _PAID_NODES)
            wrong &= ~alike
    for row in np.flatnonzero(misses(_UNEXPLAINED) & exact.surface.paid & moves.any(axis=1)):
        columns, rest = np.flatnonzero(moves[row]), change[row] - parts[row].sum()
        back = exact.surface.prices(
            np.where(np.eye(len(start), dtype=bool)[columns], start, ends[row])
        )
        extra = np.nan_to_num(totals[row] - back.sum(axis=1) - parts[row, columns]) / rest
        culprits = extra * (extra > max(extra.max() / 2, 0))
        parts[row, columns] += rest * culprits / (culprits.sum() + TINY)
    parts *= (change / (parts.sum(axis=1) + TINY))[:, None]
    return parts + aged * ageing / max(aged.sum(), 1)
