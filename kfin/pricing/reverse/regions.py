"""FORM's multiple design points, by a multi-start search that skips the regions already found.

A convex region of loss lies wholly behind the plane that touches it at its design point. So a point
that meets the target, and is behind no such plane, starts a search of another region. The planes
are moved a tenth of the way to the centre, since a region may be slightly concave. The published
method keeps off known design points by bulges in the limit state; planes cost no further calls.

References
----------
Der Kiureghian and Dakessian (1998), Multiple design points in first and second-order reliability.
"""

from collections.abc import Callable

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.pricing.reverse.response import NEARER, Goal, Response
from kfin.pricing.reverse.space import TINY, length, shortened, unit

FEW_STARTS = 3  # of the local search, for one target
MANY_STARTS = 16  # and past a jump, or where they cost no call

# A point is in a design point's region if it projects on to more than this share of that point's
# length. Between directions, it is their cosine.
_SAME_REGION = 0.9
_CLOSE = 0.8  # of the way to the target: the design point beside such a point may be nearer


def is_new(points: Array, known: list[Array]) -> Mask:
    """Whether each point is well in front of the planes that touch at the `known` ones."""
    planes = np.reshape(known, (-1, points.shape[-1]))
    return (points @ planes.T - _SAME_REGION * length(planes) ** 2).max(axis=-1, initial=-1) < 0


def multistart(
    response: Response,
    goal: Goal,
    search: Callable[[Array], Array],
    found: list[Array],
    count: int,
    least_progress: float = 1.0,
    screen: bool = False,
) -> list[Array]:
    """Those of `found`, and of the points that `search` finds, that meet the goal.

    Parameters
    ----------
    count : int
        The most starts to try. They come from the response's history.
    least_progress : float
        The share of the way from the centre's value to the target that a start has gone.
    screen : bool
        Whether a start must also meet the goal when it is scaled to the least distance so far.

    Returns
    -------
    list of (R,) points, the nearest first.
    """
    strict = goal.strict()
    found = [point for point in found if goal.meets(response.values(point))]
    tried: list[Array] = []
    for _ in range(count):
        points, values = response.history()
        progress = _progress(response, goal, values)
        kept = progress >= least_progress
        starts = points[kept] / progress[kept, None].clip(max=1)
        starts = starts[np.argsort(length(starts))]
        starts = starts[is_new(starts, found + tried)]
        if not len(starts):
            break
        tried.append(starts[0])
        is_screened = screen and len(found) > 0
        radius = NEARER * min(map(length, found)) if is_screened else response.radius
        start = response.space.confine(shortened(starts[0], radius))
        if not is_screened or strict.meets(response.values(start)):
            end = search(start)
            if goal.meets(response.values(end)):
                found.append(end)
    return sorted(found, key=length)


def nearer_of_both_sides(
    response: Response, goal: Goal, search: Callable[[Array], Array], found: list[Array]
) -> Array:
    """The nearest of `found`, or the design point on its opposite side if that is nearer.

    A hedged book loses about as much both ways, and a rough fit may show only one. So the
    antithetic point is priced, and starts a search if it comes close to the target.
    """
    space = response.space
    opposite = space.confine(2 * space.start - found[0])
    if is_new(opposite, found) and _progress(response, goal, response.values(opposite)) > _CLOSE:
        end = search(opposite)
        if goal.meets(response.values(end)):
            return min(found[0], end, key=length)
    return found[0]


def _progress(response: Response, goal: Goal, values: Array) -> Array:
    """The share of the way from the centre's value to the target that values have gone."""
    strict = goal.strict()
    return 1 + strict.margin(values) / (np.abs(strict.margin(response.centre)) + TINY)


def distinct(response: Response, goal: Goal, ways: list[Array]) -> list[Array]:
    """Drop each design point that is nearly parallel to an earlier one, or in its region."""
    kept = ways[:1]
    for way in ways[1:]:
        between = response.space.confine(0.51 * (way + np.array(kept)))  # just past the chord
        if (unit(np.array(kept)) @ unit(way)).max() < _SAME_REGION:
            kept += [] if goal.meets(response.values(between)).any() else [way]
    return kept


def replace_by_nearer(response: Response, goals: Goal, points: Array, values: Array) -> Indices:
    """Overwrite each answer to (T, P) goals by any nearer valued point that meets its goal.

    Returns the rows of `points` and `values` that were overwritten.
    """
    known, known_values = response.history()
    order = np.argsort(length(known))
    known = known[order]
    known_values = known_values[order]
    counts = length(known).searchsorted(
        np.where(goals.meets(values), NEARER * length(points), np.inf)
    )
    # The running extremes rule out most answers at once.
    least = np.fmin.accumulate(known_values)[counts - 1]
    most = np.fmax.accumulate(known_values)[counts - 1]
    strict = goals.strict()
    replaced = []
    for row in np.flatnonzero(strict.meets(np.where(goals.sides < 0, least, most))).tolist():
        for first in np.flatnonzero(strict.rows(row).meets(known_values[: counts[row]]))[:1]:
            points[row] = known[first]
            values[row] = known_values[first]
            replaced.append(row)
    return np.array(replaced, np.intp)
