"""Improve a metric by climbing the Gaussian-process likelihood, which is smooth in its terms."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from kfin.arrays import Array
from kfin.rkhs.regression.metric import Block, Metric
from kfin.rkhs.regression.solvers import System

RIDGE_FLOOR = 1e-12  # below it, rounding swamps the likelihood's gradient
RIDGE_CEILING = 1e6  # past it the kernels count for nothing, and the fit is its trend

# How far one unit of the search moves each kind of term, so that all are about as sensitive.
_TURN = 0.1  # an entry, as a share of its block's longest axis,
_TURN_PER_ERROR = 3.0  # or this times the error if that is less: a sharp fit bears little turning
_RIDGE_PACE = 4.0  # the logarithm of the ridge
_WEIGHT_PACE = 2.0  # that of a block's weight

_REACH = 6.0  # units from its start past which a term has become irrelevant or degenerate
_LONGEST_STEP = 3.0  # units: the curvature that earlier steps saw holds no farther
_LEAST_GAIN = 0.02  # of deviance, or 1% of the error: a step that promises less is not taken
_LEAST_RETRY = 0.1  # of a step that failed: a parabola through a steep wall would stall the climb


def slopes(system: System) -> tuple[Array, Array, Array, float]:
    """The deviance's gradient in the transforms, the log curvatures, log weights and log ridge.

    The transforms are stacked as `Lifted.places` are, each followed by a void row.
    """
    lifted, loads, X = system.lifted, system.deviance_slopes(), system.samples.X
    by_place, by_height = lifted.pullback(loads)
    by_transform = lifted.by_axis(by_place, by_height) @ X
    # Stretching u and flattening its sphere by one factor only stretches the places.
    stretch = np.vecdot(by_transform, system.metric.stacked) - np.vecdot(by_place, lifted.places)
    by_curvature = np.add.reduceat(stretch, lifted.starts)
    by_weight = np.vecdot(by_height, lifted.heights) / 2
    return by_transform, by_curvature, by_weight, loads.trace() * system.ridge


class Slope:
    """The systems around a given one, as a function of a position that is 0 there.

    The position holds, for the whole metric, the logarithms of its scale, its bend and the ridge;
    those of each block's bend and weight and of each axis's length, which move only with `shape`;
    and the entries of the axes, which move only with `turning`, in the last block and in those that
    mix inputs.
    """

    def __init__(self, start: System, shape: bool, turning: bool, free_ridge: bool) -> None:
        self.start, blocks, X = start, start.metric.blocks, start.samples.X
        self.starts, self.sizes = start.lifted.starts, start.lifted.sizes
        self.stacked, self.moments = start.metric.stacked, X.T @ X / len(X)
        self.bends = np.array([block.curvature for block in blocks]) * self._lengths(self.stacked)
        self.weights = np.array([block.weight for block in blocks])
        self.free_ridge, self.spare_ridge = free_ridge, max(start.ridge - RIDGE_FLOOR, RIDGE_FLOOR)
        paces = [1, 1, free_ridge * _RIDGE_PACE, shape, shape * _WEIGHT_PACE, shape]
        counts = [1, 1, 1, len(blocks), len(blocks), len(self.stacked)]
        self.parts = [slice(*ends) for ends in pairwise(accumulate(counts))][2:]
        turn = min(_TURN, _TURN_PER_ERROR * start.left_out_error) if turning else 0.0
        for block in blocks:
            paces += [turn * (block is blocks[-1] or block.mixes) * block.lengths.max(), 0]
            counts += [block.transform.size, X.shape[1]]
        self.paces = np.repeat(paces, counts)

    def _lengths(self, stacked: Array) -> Array:
        squares = np.add.reduceat(np.vecdot(stacked @ self.moments, stacked), self.starts)
        return np.sqrt(np.where(squares > 0, squares, 1))

    def at(self, position: Array) -> tuple[System, Callable[[], Array]]:
        """The system there, and a function that gives its deviance's gradient in the position."""
        moves, first_entry = position * self.paces, self.parts[-1].stop
        factors = np.exp(moves[:first_entry])
        scale, bend, raised = factors[:3].tolist()
        bends, weights, axes = (factors[part] for part in self.parts)
        stretch = scale * axes[:, None]
        stacked = (self.stacked + moves[first_entry:].reshape(self.stacked.shape)) * stretch
        lengths, weights = self._lengths(stacked), weights * self.weights
        weights /= weights.sum()
        ridge = min(RIDGE_FLOOR + self.spare_ridge * raised, RIDGE_CEILING)
        system = self.start
        if position.any():
            curvatures = (bend * bends * self.bends / lengths).tolist()
            terms = zip(self.starts, self.sizes, curvatures, weights.tolist(), strict=True)
            blocks = [Block(stacked[a : a + size - 1], k, w) for a, size, k, w in terms]
            metric = Metric(system.metric.kernel, blocks)
            system = System(metric, ridge if self.free_ridge else system.ridge, system.samples)

        def gradient() -> Array:
            by_transform, by_bend, by_weight, by_ridge = slopes(system)
            # A block keeps its bend, so its curvature follows its transform.
            following = (by_bend / lengths**2).repeat(self.sizes)[:, None]
            by_transform -= following * (stacked @ self.moments)
            by_axis = np.vecdot(by_transform, stacked)
            whole = by_axis.sum(), by_bend.sum(), by_ridge * (1 - RIDGE_FLOOR / ridge)
            by_weight -= weights * by_weight.sum()
            by_entry = (by_transform * stretch).ravel()
            return np.concatenate([whole, by_bend, by_weight, by_axis, by_entry]) * self.paces

        return system, gradient


def climb(slope: Slope, steps: int) -> System:
    """The likeliest system that L-BFGS finds in `steps` more solves.

    SciPy's L-BFGS would take longer than the solves of a small fit.
    """
    position = np.zeros(len(slope.paces))
    best, gradient_there = slope.at(position)
    gradient, history = gradient_there(), list[tuple[Array, Array, float]]()
    step = -gradient / (math.sqrt(gradient @ gradient) or 1)
    for remaining in reversed(range(steps)):
        if not np.abs(step).max() > 0:
            break
        step *= min(1, _LONGEST_STEP / np.abs(step).max())
        step = np.minimum(np.maximum(position + step, -_REACH), _REACH) - position
        if not (promised := -float(gradient @ step)) > _LEAST_GAIN:
            break
        trial, gradient_there = slope.at(position + step)
        if not (gain := best.deviance - trial.deviance) > 0:
            step *= max(promised / (promised - gain) / 2, _LEAST_RETRY)  # a parabola's low
            continue
        best, position = trial, position + step
        if remaining:
            change, gradient = -gradient + (new := gradient_there()), new
            if (agreement := float(change @ step)) > 0:
                history.append((step, change, agreement))
                step = _quasi_newton(gradient, history)
            else:
                step = 2 * step
    return best


def _quasi_newton(gradient: Array, history: list[tuple[Array, Array, float]]) -> Array:
    """The two-loop recursion, from past steps, their changes of gradient, and the dot products."""
    direction, shares = -gradient, []
    for step, change, agreement in reversed(history):
        shares.append(step @ direction / agreement)
        direction -= shares[-1] * change
    _, change, agreement = history[-1]
    direction *= agreement / (change @ change)
    for step, change, agreement in history:
        direction += (shares.pop() - change @ direction / agreement) * step
    return direction
