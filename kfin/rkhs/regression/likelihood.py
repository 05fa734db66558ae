"""Improve a metric by climbing the Gaussian-process likelihood, which is smooth in its terms."""

from contextlib import suppress

import numpy as np
from scipy.optimize import minimize

from kfin.checks import Array
from kfin.rkhs import loops
from kfin.rkhs.regression.metric import Block, Metric, typical_length
from kfin.rkhs.regression.solvers import Samples, System

RIDGE_FLOOR = 1e-12  # below it, rounding swamps the likelihood's gradient
RIDGE_CEILING = 1e6
_TURN = 0.15  # of a block's longest axis: how far one unit of the search moves an entry
_RIDGE_PACE = 4.0


def slopes(system: System, X: Array) -> tuple[Array, Array, float]:
    """The deviance's gradient in the stacked transforms, the log weights and the log ridge.

    Each block keeps its bend, so its curvature follows its transform.
    """
    metric, loads = system.metric, system.deviance_slopes()
    by_transform, by_weight = [], []
    for block in metric.blocks:
        places, heights = block.lift(X)
        by_place, by_height = loops.gram_pullback(metric.number, places.T.copy(), heights, loads)
        on_axes = Block(np.eye(len(block.transform)), block.curvature, block.weight)
        by_axis = on_axes.gradient(places, by_height[:, None], (by_place / heights).T[:, None])
        by_axis, axes = by_axis[:, 0], X @ block.transform.T
        by_curvature = np.vdot(by_axis, axes) - np.vdot(places, by_place.T)
        by_transform.append((by_axis - by_curvature * axes / (np.vdot(axes, axes) or 1)).T @ X)
        by_weight.append(by_height @ heights / 2)
    return np.vstack(by_transform), np.array(by_weight), np.trace(loads) * system.ridge


def climb(
    start: System,
    samples: Samples,
    steps: int,
    *,
    shape: bool = True,
    turning: int = 0,
    free_ridge: bool = True,
) -> System:
    """The likeliest system within `steps` evaluations of L-BFGS.

    The length scale always moves. With `shape`, so do the weights and each axis's length. The
    axes of the last `turning` blocks may turn too.
    """
    X, first = samples.X, start.metric.blocks
    stacked = np.vstack([block.transform for block in first])
    sizes = [len(block.transform) for block in first]
    bends = [block.curvature * typical_length(X, block.transform) for block in first]
    longest = np.array([np.linalg.norm(block.transform, axis=1).max() for block in first])
    longest[: len(first) - turning] = 0
    turns = _TURN * np.repeat(longest, sizes)[:, None]
    cuts = np.cumsum([1, 1, len(first), len(stacked)])
    spare_ridge = max(start.ridge - RIDGE_FLOOR, RIDGE_FLOOR)
    best, remaining = start, steps

    def objective(position: Array) -> tuple[float, Array]:
        nonlocal best, remaining
        scale, raised, weights, axes, entries = np.split(np.clip(position, -6, 6), cuts)
        stretch = np.exp(scale + axes)[:, None]
        transforms = (stacked + turns * entries.reshape(stacked.shape)) * stretch
        weights = np.exp(2 * weights) * [block.weight for block in first]
        weights /= weights.sum()
        ridge = min(
            RIDGE_FLOOR + spare_ridge * float(np.exp(_RIDGE_PACE * raised[0])), RIDGE_CEILING
        )
        system = start
        if position.any():
            parts = zip(np.split(transforms, np.cumsum(sizes)[:-1]), bends, weights, strict=True)
            metric = Metric(start.metric.kernel, [Block.around(X, *part) for part in parts])
            system = System(metric, ridge if free_ridge else start.ridge, samples)
        if system.deviance() < best.deviance():
            best = system
        if (remaining := remaining - 1) == 0:
            raise StopIteration
        by_transform, by_weight, by_ridge = slopes(system, X)
        by_axis = (by_transform * transforms).sum(axis=1)
        gradient = [
            [by_axis.sum()],
            [free_ridge * _RIDGE_PACE * by_ridge * (1 - RIDGE_FLOOR / ridge)],
            shape * 2 * (by_weight - weights * by_weight.sum()),
            shape * by_axis,
            (by_transform * turns * stretch).ravel(),
        ]
        return system.deviance(), np.concatenate(gradient)

    origin = np.zeros(cuts[-1] + stacked.size)
    with suppress(StopIteration):
        options = {"ftol": 1e-5, "gtol": 2e-3, "maxls": 4, "maxcor": 20}
        minimize(objective, origin, jac=True, method="L-BFGS-B", options=options)
    return best
