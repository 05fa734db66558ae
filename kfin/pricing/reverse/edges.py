"""The FORM design point at a kink or a jump, by the supporting hyperplane method.

The region of loss is where the book meets its target, and its edge is the limit-state surface.

1. Find where the segment from a point outside the region of loss to one inside crosses its edge.
2. Add the plane that touches the region there, and take the shortest point behind all the planes.
3. Repeat from that point, until it is as long as the best crossing.

The method needs only to know which side of the edge a point is on, so it works at a barrier. It
assumes a convex region: where the edge bends the other way, the planes are dropped.
"""

import numpy as np
from scipy.optimize import brentq

from kfin.arrays import Array, Mask
from kfin.pricing.reverse.response import Goal, Response
from kfin.pricing.reverse.space import TINY, HalfSpaces, length, unit

_GAP = 1e-8  # standard deviations between the two sides of an edge
_STEP = 1e-4  # a relative tolerance, and a bump in standard deviations
_HALVINGS = 16  # of a bisection for an edge's normal
_TRISECTIONS = 6  # of a segment, after which a kink's changes differ by little
_PLANES = 60  # for one region, at most
_PUSHES = (1, 1.03)  # factors tried in turn, to get from an edge to the region behind
SMALLEST_JUMP = 0.05  # of the book's standard deviation: a jump that changes how it is searched


def has_jump(response: Response, start: Array, end: Array) -> bool:
    """Whether the value jumps between two points.

    The segment is cut in three, keeping the part whose change is furthest from the median. The
    three changes then soon agree, unless there is a jump.
    """
    for _ in range(_TRISECTIONS):
        points = response.space.confine(np.linspace(start, end, 4))
        changes = np.diff(response.values(points).sum(axis=1))
        if np.ptp(changes) < SMALLEST_JUMP + 2 * response.tolerance.sum():
            return False
        part = np.abs(changes - np.median(changes)).argmax()
        start, end = points[part : part + 2]
    return True


def follow_edge(response: Response, goal: Goal, starts: list[Array]) -> Array:
    """The nearest point of the region at or just behind one of `starts`; else the first start."""
    space = response.space.holding(starts[0])

    def meets(point: Array) -> bool:
        return bool(response.allows(point) and goal.meets(response.values(point)))

    def behind(points: list[Array]) -> Array | None:
        pushed = (space.confine(factor * point) for point in points for factor in _PUSHES)
        return next(filter(meets, pushed), None)

    best = behind(starts)
    if best is None:
        return starts[0]
    known_inside = inner = best
    outer = space.start
    planes = space.bounds
    for _ in range(_PLANES):
        if meets(outer):  # the edge bends away from its planes
            best = min(best, outer, key=length)
            if planes is space.bounds:
                break
            known_inside = inner = outer
            outer = space.start
            planes = space.bounds
        inside, outside = _crossing(response, goal, outer, inner)
        best = min(best, inside, key=length)
        if length(best) <= (1 + _STEP) * length(outer):
            break
        normal = unit(_normal(response, goal, inside, outside))
        planes = HalfSpaces(np.vstack([planes[0], normal]), np.append(planes[1], normal @ inside))
        nearest = planes.nearest(np.zeros_like(best))
        if nearest is None or length(best) <= (1 + _STEP) * length(nearest):
            break
        outer = nearest
        pushed = behind([outer])
        inner = known_inside if pushed is None else pushed
    return best


def _crossing(response: Response, goal: Goal, outer: Array, inner: Array) -> tuple[Array, Array]:
    """The two sides of the edge between two points: inside the region, and outside."""
    sides = {True: inner, False: outer}

    def margin(share: float) -> float:
        point = (1 - share) * outer + share * inner
        past = np.nan_to_num(goal.margin(response.values(point)), nan=-1).item()
        sides[past >= 0] = point
        return past + TINY

    if margin(0) < 0 < margin(1):
        brentq(margin, 0, 1, xtol=_GAP / length(inner - outer), disp=False)
    return sides[True], sides[False]


def _normal(response: Response, goal: Goal, inside: Array, outside: Array) -> Array:
    """The edge's inward normal: the gradient or, at a jump, from how bumps shift the edge."""
    space = response.space
    values = response.values(np.array([inside, outside]))
    if (np.ptp(values, axis=0) <= _STEP + 2 * response.tolerance).all():
        binding = goal.margins(values[1]).argmin()
        return goal.sides[binding] * response.gradients(outside[None])[0, binding]

    def meets(coordinates: Array) -> Mask:
        return goal.meets(response.at(space.at(coordinates)))

    free = space.loadings.any(axis=0)
    inward = unit(inside - outside) @ space.loadings
    steps = _STEP * np.where(space.scenarios(inside) < space.high, space.scale, -space.scale)
    bumps = np.diag(steps)[free] + space.centre
    bumped = bumps + inside @ space.loadings
    # Bisect for the shift of the edge along `inward`, in the columns whose bump crosses it.
    low = -np.sqrt(_STEP) * meets(bumps + outside @ space.loadings)
    high = np.sqrt(_STEP) * ~meets(bumped)
    moved = np.flatnonzero(high - low)
    for _ in range(_HALVINGS if len(moved) else 0):
        middle = (low + high)[moved] / 2
        within = meets(bumped[moved] + middle[:, None] * inward)
        high[moved[within]] = middle[within]
        low[moved[~within]] = middle[~within]
    return space.loadings[:, free] @ (-(low + high) / steps[free])
