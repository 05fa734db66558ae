"""The design point of the first-order reliability method (FORM), by a local search.

The design point is the shortest u at which the book meets its target. SciPy's SLSQP finds it, and
a secant along the ray through it meets the target. At a kink or a jump SLSQP stalls, and `edges`
takes over.

References
----------
Hasofer and Lind (1974), Exact and invariant second-moment code format.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize

from kfin.arrays import Array, Indices, Mask
from kfin.pricing.reverse.edges import follow_edge
from kfin.pricing.reverse.response import NEARER, Goal, Response
from kfin.pricing.reverse.space import TINY, length, shortened, unit

_Differentiable: TypeAlias = list[Callable]  # a function of a point, and its derivative

_ITERATIONS = 30  # of SLSQP; Broyden's method, which starts close by, gets a third
_LONGEST_CORRECTION = 0.02  # of a point's length: one that must move further was no design point


def _slsqp(
    response: Response,
    objective: _Differentiable,
    constraint: _Differentiable,
    start: Array,
    tolerance: float,
) -> tuple[Array, bool]:
    """Minimise where the constraint is positive, within the bounds. Did it converge?"""
    bounds = response.space.holding(start).bounds
    constraints = {
        "type": "ineq",
        "fun": lambda u: np.append(constraint[0](u), bounds.excess(u)),
        "jac": lambda u: np.vstack([constraint[1](u), bounds.normals]),
    }
    found = minimize(
        objective[0],
        start,
        jac=objective[1],
        method="SLSQP",
        constraints=constraints,
        options={"ftol": tolerance, "maxiter": _ITERATIONS},
    )
    return response.space.confine(shortened(found.x, response.radius)), found.success


def _margins(response: Response, goal: Goal) -> _Differentiable:
    """The goal's margins and their Jacobian. A trial step past the radius is priced at it."""
    return [
        lambda u: np.nan_to_num(
            goal.margins(response.values(shortened(u, response.radius))), nan=-9
        ),
        lambda u: goal.sides[:, None] * response.gradients(shortened(u, response.radius)[None])[0],
    ]


def optimise(response: Response, goal: Goal, start: Array) -> tuple[Array, bool]:
    """SLSQP's design point from `start`, a little off the target, and whether it converged."""
    tolerance = response.tolerance.max() + (0 if response.delta else 1e-4)
    half_square: _Differentiable = [lambda u: u @ u / 2, np.copy]
    return _slsqp(response, half_square, _margins(response, goal), start, tolerance)


def closest_approach(response: Response, goal: Goal, start: Array, radius: float) -> Array:
    """The point within `radius` that violates the goal least, by SLSQP from `start`."""
    margins, jacobian = _margins(response, goal)
    violation: _Differentiable = [
        lambda u: length(margins(u).clip(max=0)),
        lambda u: unit(margins(u).clip(max=0)) @ jacobian(u),
    ]
    ball: _Differentiable = [lambda u: (radius**2 - u @ u) / 2, np.negative]
    point, _ = _slsqp(response, violation, ball, start, response.tolerance.max())
    return response.space.confine(shortened(point, radius))


def broyden(
    misses: Callable[[Array, Indices], Array], x: Array, jacobian: Array, tolerance: Array
) -> tuple[Array, Mask]:
    """Solve B systems ``misses(x) = 0`` by Broyden's method, in one batch a step.

    With one unknown it is the secant method. `misses` is also told which of the systems are left.
    Returns the (B, K) solutions, and whether each is within `tolerance`.
    """
    x = x.copy()
    miss = misses(x, np.arange(len(x)))
    for _ in range(_ITERATIONS // 3):
        rows = np.flatnonzero((np.abs(miss) - tolerance).max(axis=1) > 0)
        if not len(rows):
            break
        move = shortened(-np.vecdot(np.linalg.pinv(jacobian[rows]), miss[rows, None]), 1)
        x[rows] += move
        expected = miss[rows] + np.vecdot(jacobian[rows], move[:, None])
        miss[rows] = misses(x[rows], rows)
        per_step = move / (length(move)[:, None] ** 2 + TINY)
        jacobian[rows] += (miss[rows] - expected)[:, :, None] * per_step[:, None]
    return x, (np.abs(miss) - tolerance).max(axis=1) <= 0


def solve_on_ray(
    response: Response, guide: Response, goals: Goal, points: Array
) -> tuple[Array, Mask]:
    """Move (B, R) points along their rays onto (B, P) targets. Did each arrive close by?

    The first derivatives are those of `guide`.
    """
    space = response.space
    directions = unit(points)

    def misses(moves: Array, rows: Indices, source: Response = response) -> Array:
        values = source.values(space.confine(points[rows] + moves * directions[rows]))
        return (goals.rows(rows).margins(values) - response.tolerance).min(axis=1, keepdims=True)

    rows = np.arange(len(points))
    start = np.zeros((len(points), 1))
    step = 1 - NEARER
    jacobian = (misses(start + step, rows, guide) - misses(start, rows, guide)) / step
    moves, on_target = broyden(misses, start, jacobian[:, None], response.tolerance.min())
    ends = space.confine(points + moves * directions)
    on_target &= length(moves) <= _LONGEST_CORRECTION * length(points)
    return ends, on_target & response.allows(ends)


def local_search(
    response: Response, goal: Goal, start: Array, fit: Response | None = None
) -> Array:
    """The design point near `start`, or if there is none a point that misses the goal.

    With `fit`, the start is that fit's validated design point, and only moves along its ray.
    """
    if fit:
        (point,), (on_target,) = solve_on_ray(response, fit, goal.rows(None), start[None])
        if on_target:
            return point
    point, converged = optimise(response, goal, start)
    if converged:
        (point,), (converged,) = solve_on_ray(response, response, goal.rows(None), point[None])
    # SLSQP may have stepped out of the start's region, and into a further one.
    nearer = response.space.confine(shortened(start, NEARER * length(point)))
    if goal.strict().meets(response.values(nearer)):
        return follow_edge(response, goal, [nearer])
    return point if converged else follow_edge(response, goal, [point, start])
