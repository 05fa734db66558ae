r"""Fit a kernel's hyperparameters by restricted maximum marginal likelihood (REML), with L-BFGS.

With the amplitude profiled out, the deviance of outputs :math:`y` under the precision :math:`Q` of
`System` has the gradient

.. math:: \partial_\theta = \operatorname{tr}\big[(Q / n - c c^\top / y^\top c)\,
    \partial_\theta K\big], \qquad c = Q y,

for :math:`n` degrees of freedom. It is pulled back through the Gram matrix in one pass, so all the
hyperparameters together cost about one more solve. Unlike the textbook's search, this one gets a
budget of solves and stops short of convergence, as the last steps do not lower the error.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, section 5.4.1.
Nocedal (1980), Updating quasi-Newton matrices with limited storage.
"""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from kfin.arrays import Array
from kfin.rkhs.regression.metric import MOST_CURVATURE, Block, Metric
from kfin.rkhs.regression.solvers import System

RIDGE_FLOOR = 1e-12  # below it, rounding swamps the likelihood's gradient
RIDGE_CEILING = 1e6  # past it the kernels count for nothing, and the fit is its trend

# The units of the search, in which all kinds of hyperparameter are about as sensitive.
_ENTRY_UNIT = 0.1  # of the block's longest axis
_RIDGE_UNIT = 4.0  # of the ridge's logarithm; a weight's has half of it
_TRUST_RADIUS = 3.0  # the most units that one step moves; a whole search moves twice as far
_TOLERANCE = 0.02  # of deviance, or 1% of the error: a step that promises less is not taken


def deviance_gradients(system: System) -> tuple[Array, Array, Array, float]:
    """The deviance's gradient in the transforms, the log curvatures, log weights and log ridge.

    The transforms are stacked as `Lifted.places` are, each followed by an unused row.
    """
    lifted = system.lifted
    by_gram = system.deviance_by_gram()
    by_place, by_height = lifted.pullback(by_gram)
    by_transform = lifted.by_axis(by_place, by_height) @ system.samples.X
    # Stretching u and flattening its sphere by one factor only stretches the places.
    stretch = np.vecdot(by_transform, system.metric.stacked) - np.vecdot(by_place, lifted.places)
    by_curvature = np.add.reduceat(stretch, lifted.starts)
    by_weight = np.vecdot(by_height, lifted.heights) / 2
    return by_transform, by_curvature, by_weight, by_gram.trace() * system.ridge


class Hyperparameters:
    """A kernel system's hyperparameters as one vector for the optimiser, which is 0 at `start`.

    That position holds, in order:

    1. log factors on the whole metric's scale and curvature, and with `free_ridge` on the ridge;
    2. with `ard`, log factors on each block's curvature and weight, and on each axis's length;
    3. with `rotate`, shifts of the axes' entries, in the last block and in those that mix inputs.

    Each entry is multiplied by its unit, which preconditions the search, and is 0 if it is held.
    Curvatures are relative to their block's typical radius.
    """

    def __init__(self, start: System, ard: bool, rotate: bool, free_ridge: bool) -> None:
        blocks = start.metric.blocks
        X = start.samples.X
        self.start = start
        self.free_ridge = free_ridge
        self.moments = X.T @ X / len(X)
        self.curvatures = start.lifted.curvatures[:, 0] * self._radii(start.metric.stacked)
        self.weights = start.lifted.roots[:, 0] ** 2
        units = [1, 1, free_ridge * _RIDGE_UNIT, ard, ard * _RIDGE_UNIT / 2, ard]
        counts = [1, 1, 1, len(blocks), len(blocks), len(start.metric.stacked)]
        self.parts = [slice(*ends) for ends in pairwise(accumulate(counts))][2:]
        # The more exact a fit is, the less rotation it bears.
        entry_unit = min(_ENTRY_UNIT, _TRUST_RADIUS * start.error) if rotate else 0.0
        for block in blocks:
            moves = rotate and (block is blocks[-1] or block.mixes)
            units += [entry_unit * block.lengths.max() if moves else 0, 0]
            counts += [block.transform.size, X.shape[1]]
        self.units = np.array(units, float).repeat(counts)

    def _radii(self, stacked: Array) -> Array:
        """Each block's root mean square of |A x|, or 1 if that is 0."""
        by_axis = np.vecdot(stacked @ self.moments, stacked)
        squares = np.add.reduceat(by_axis, self.start.lifted.starts)
        return np.sqrt(np.where(squares > 0, squares, 1))

    def at(self, position: Array) -> tuple[System, Callable[[], Array]]:
        """The system there, and a function that gives its deviance's gradient in the position."""
        system = self.start
        sizes = system.lifted.sizes
        moves = position * self.units
        factors = np.exp(moves[: self.parts[-1].stop])
        scale, curving, raising = factors[:3].tolist()
        curvatures, weights, lengths = (factors[part] for part in self.parts)
        stretch = scale * lengths[:, None]
        shifts = moves[len(factors) :].reshape(system.metric.stacked.shape)
        stacked = (system.metric.stacked + shifts) * stretch
        radii = self._radii(stacked)
        weights = weights * self.weights
        weights /= weights.sum()
        spare_ridge = max(system.ridge - RIDGE_FLOOR, RIDGE_FLOOR)
        ridge = min(RIDGE_FLOOR + spare_ridge * raising, RIDGE_CEILING)
        if position.any():
            relative = np.minimum(curving * curvatures * self.curvatures, MOST_CURVATURE)
            curvatures = (relative / radii).tolist()
            terms = zip(system.lifted.starts, sizes, curvatures, weights.tolist(), strict=True)
            blocks = [Block(stacked[a : a + size - 1], k, w) for a, size, k, w in terms]
            metric = Metric(system.metric.kernel, blocks)
            system = System(metric, ridge if self.free_ridge else system.ridge, system.samples)

        def gradient() -> Array:
            by_transform, by_curvature, by_weight, by_ridge = deviance_gradients(system)
            # A block keeps its relative curvature, so the absolute one follows its transform.
            following = (by_curvature / radii**2).repeat(sizes)[:, None]
            by_transform -= following * (stacked @ self.moments)
            by_length = np.vecdot(by_transform, stacked)
            whole = by_length.sum(), by_curvature.sum(), by_ridge * (1 - RIDGE_FLOOR / ridge)
            by_weight -= weights * by_weight.sum()
            by_entry = (by_transform * stretch).ravel()
            parts = (whole, by_curvature, by_weight, by_length, by_entry)
            return np.concatenate(parts) * self.units

        return system, gradient


def maximise_likelihood(space: Hyperparameters, steps: int) -> System:
    """The likeliest system that L-BFGS finds in `steps` more solves.

    SciPy's L-BFGS would take longer than the solves of a small fit.
    """
    position = np.zeros(len(space.units))
    best, gradient_there = space.at(position)
    gradient = gradient_there()
    history: list[tuple[Array, Array, float]] = []
    step = -gradient / (math.sqrt(gradient @ gradient) or 1)
    for remaining in reversed(range(steps)):
        step *= _TRUST_RADIUS / max(np.abs(step).max(), _TRUST_RADIUS)
        step = (position + step).clip(-2 * _TRUST_RADIUS, 2 * _TRUST_RADIUS) - position
        promised = -float(gradient @ step)
        if not promised > _TOLERANCE:
            break
        trial, gradient_there = space.at(position + step)
        gain = best.deviance - trial.deviance
        if not gain > 0:  # backtrack to a parabola's minimum, but at most tenfold
            step *= max(promised / (promised - gain) / 2, 0.1)
            continue
        best = trial
        position = position + step
        if not remaining:
            break
        previous = gradient
        gradient = gradient_there()
        change = gradient - previous
        agreement = float(change @ step)
        if agreement > 0:
            history.append((step, change, agreement))
        step = _quasi_newton(gradient, history) if agreement > 0 else 2 * step
    return best


def _quasi_newton(gradient: Array, history: list[tuple[Array, Array, float]]) -> Array:
    """The two-loop recursion, from past steps, their changes of gradient, and the dot products."""
    direction = -gradient
    shares = []
    for step, change, agreement in reversed(history):
        shares.append(step @ direction / agreement)
        direction -= shares[-1] * change
    _, change, agreement = history[-1]
    direction *= agreement / (change @ change)
    for step, change, agreement in history:
        direction += (shares.pop() - change @ direction / agreement) * step
    return direction
