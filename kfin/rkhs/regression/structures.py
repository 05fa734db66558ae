r"""Kernel structure search: automatic relevance determination, a learned metric, or a sum.

The marginal likelihood fits each of these structures, and the leave-one-out error picks one.

1. Isotropic: one length scale, from a coarse grid.
2. Automatic relevance determination (ARD): a length scale for each input.
3. A learned metric, whose axes are the active subspace: the eigenvectors of the fit's average
   gradient outer product :math:`E[\nabla f \nabla f^\top]`, with the gradients centred.
4. That metric split into summands, where the fit's Hessians show a sum (see `summands`).
5. Additive: a block for each input, beside the learned metric. Our addition is one input, such as
   time, that all those blocks may share.

References
----------
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, section 5.1.
Constantine, Dow and Wang (2014), Active subspace methods in theory and practice.
Duvenaud, Nickisch and Rasmussen (2011), Additive Gaussian processes.
"""

from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from kfin.arrays import Array
from kfin.rkhs.kernels import Term
from kfin.rkhs.regression.derivatives import derivative
from kfin.rkhs.regression.likelihood import (
    RIDGE_FLOOR,
    Hyperparameters,
    deviance_gradients,
    maximise_likelihood,
)
from kfin.rkhs.regression.metric import Block, Metric, typical_length
from kfin.rkhs.regression.samples import Samples
from kfin.rkhs.regression.solvers import System
from kfin.rkhs.regression.sums import summands

STEPS = 6  # solves in a usual likelihood search
HOPELESS = 2.5  # times the least error: a candidate that is further behind is not refined

_SEARCH_KERNEL = "inverse_multiquadric"  # between the Gaussian and the Matérn in smoothness
_CURVATURE = 0.5  # relative, at the start: functions turn linear at twice the typical radius
_FIRST_SCALES = (0.5, 8.0)  # typical radii in length scales, for smooth and for wiggly functions
_FIRST_RIDGES = (1e-6, 3e-2)  # for exact data and for noisy data
_NEW_BLOCK_RIDGE = 1e-4  # forgives the first guess at new blocks
_ROTATIONS = 3
_RESOLVED = 5e-5  # an error, in standard deviations, at which no other structure is tried
_MINOR_AXIS = 0.05  # of the longest axis: a split ignores shorter ones; a shared input starts here
_MOST_SPLIT_AXES = 6  # among more, the learned axes mix the true ones
_MOST_ADDITIVE_INPUTS = 50  # an additive kernel costs a whole radial one for each


@dataclass(frozen=True)
class Settings:
    """What the user has fixed; None leaves a choice to the search."""

    kernel: str | None
    length_scale: float | None
    ridge: float | None
    isotropic: bool
    centres: int | None
    chooses_degree: bool

    def learns_structure(self, samples: Samples) -> bool:
        return not self.isotropic and has_rows_for_structure(samples)


def has_rows_for_structure(samples: Samples) -> bool:
    """With under about three rows per input, any structure would be fitted to chance."""
    count, width = samples.X.shape
    return count >= 3 * width + 10


def _penalised_error(system: System) -> float:
    return system.error * system.optimism


@dataclass(frozen=True)
class Search:
    """The steps of the search, on one set of samples."""

    samples: Samples
    settings: Settings

    def solve(self, metric: Metric, ridge: float) -> System:
        """The system with this metric, and this ridge unless the user has fixed one."""
        ridge = ridge if self.settings.ridge is None else self.settings.ridge
        return System(metric, ridge, self.samples)

    def optimise(self, start: System, steps: int, rotate: bool = False) -> System:
        """Raise the marginal likelihood. With `rotate`, the axes' directions move too."""
        ard = not self.settings.isotropic
        space = Hyperparameters(start, ard, rotate, free_ridge=self.settings.ridge is None)
        return maximise_likelihood(space, steps)

    def structure(self) -> System:
        """The best structure, with the one profile that the search uses."""
        isotropic = self._isotropic()
        if not self.settings.learns_structure(self.samples):
            return isotropic
        ard = self.optimise(isotropic, STEPS)
        best = min(isotropic, ard, key=_penalised_error)
        width = self.samples.X.shape[1]
        if width == 1:
            return best
        rotated = self._rotate(ard, _ROTATIONS)
        if rotated.error > _RESOLVED:
            rotated = self._split(self.optimise(rotated, 4, rotate=True))
        best = min(best, rotated, key=_penalised_error)
        if best.error > _RESOLVED and width <= _MOST_ADDITIVE_INPUTS:
            best = min(best, self._additive(ard, best.error), key=_penalised_error)
        return best

    def _isotropic(self) -> System:
        """One length scale, from a coarse grid."""
        X = self.samples.X
        settings = self.settings
        identity = np.eye(X.shape[1])
        curvature = 0.0 if settings.isotropic else _CURVATURE
        scales = np.array(_FIRST_SCALES) / typical_length(X, identity)
        if settings.length_scale is not None:
            scales = np.array([1 / settings.length_scale])
        kernel = settings.kernel or _SEARCH_KERNEL
        grid = (
            self.solve(Metric(kernel, [Block.around(X, scale * identity, curvature)]), ridge)
            for scale in scales
            for ridge in (_FIRST_RIDGES if settings.ridge is None else [settings.ridge])
        )
        best = min(grid, key=attrgetter("deviance"))
        if settings.length_scale is None and settings.isotropic:
            best = self.optimise(best, STEPS)
        return best

    def _block(self, transform: Array, weight: float) -> Block:
        return Block.around(self.samples.X, transform, _CURVATURE, weight)

    def _active_subspace(self, system: System) -> Array:
        """The axes of the last block's average gradient outer product, scaled by their share."""
        X = self.samples.X
        current = system.metric.blocks[-1].transform
        gradients = last_derivative(system, 1)
        gradients = (gradients - gradients.mean(axis=0)).reshape(-1, X.shape[1])  # less the trend
        _, lengths, axes = np.linalg.svd(gradients, full_matrices=False)
        if lengths[0] == 0:
            return current
        shares = lengths / lengths[0]
        axes = (axes * shares[:, None])[shares > 1e-9]  # the others are rounding
        return axes * typical_length(X, current) / typical_length(X, axes)

    def _rotate(self, best: System, rounds: int) -> System:
        """Align the last block with its active subspace, for as long as that helps."""
        for _ in range(rounds):
            *others, last = best.metric.blocks
            last = self._block(self._active_subspace(best), last.weight)
            ridge = max(best.ridge / 10, RIDGE_FLOOR)  # better axes leave less to take for noise
            trial = self.solve(replace(best.metric, blocks=[*others, last]), ridge)
            trial = self.optimise(trial, STEPS // 2)
            gain = best.deviance - trial.deviance
            best = trial if gain > 0 else best
            if gain < 0.3:  # about 15% of the error
                break
        return best

    def _split(self, whole: System) -> System:
        """Part the last block in two, as for a sum of two functions, for as long as that helps."""
        *others, last = whole.metric.blocks
        axes = last.trimmed(_MINOR_AXIS).transform
        if not 2 <= len(axes) <= _MOST_SPLIT_AXES or 3 * axes.size > len(self.samples.X):
            return whole
        to_inputs = np.linalg.pinv(axes)
        hessians = to_inputs.T @ last_derivative(whole, 2) @ to_inputs
        parts = summands(hessians.reshape(-1, len(axes), len(axes)))
        if not parts:
            return whole
        blocks = [self._block(part @ axes, last.weight / 2).trimmed(1e-9) for part in parts]
        ridge = max(whole.ridge, min(whole.error**2, _NEW_BLOCK_RIDGE))
        split = self.solve(replace(whole.metric, blocks=[*others, *blocks]), ridge)
        split = self.optimise(split, 2 * STEPS, rotate=True)
        return self._split(split) if _penalised_error(split) < _penalised_error(whole) else whole

    def _additive(self, ard: System, least_error: float) -> System:
        """A block per input and a joint one; then, if it helps, one input shared by all blocks."""
        width = self.samples.X.shape[1]
        identity = np.eye(width)
        transforms = [*0.6 * identity[:, None], ard.metric.blocks[0].transform]
        blocks = [self._block(transform, 1 / (width + 1)) for transform in transforms]
        additive = self.solve(replace(ard.metric, blocks=blocks), _NEW_BLOCK_RIDGE)
        additive = self._rotate(self.optimise(additive, 4), 1)
        if additive.error > HOPELESS * least_error:
            return additive

        def sharing(axes: Array) -> System:
            *own, joint = additive.metric.blocks
            own = [self._block(np.vstack([block.transform, axes]), block.weight) for block in own]
            return self.solve(replace(additive.metric, blocks=[*own, joint]), additive.ridge)

        # A score test: let every input faintly into every block, and see which is wanted most.
        by_transform = deviance_gradients(sharing(1e-4 * identity))[0]
        by_block = by_transform[: width * (width + 2)].reshape(width, -1, width)
        scores = np.einsum("bii->bi", by_block[:, 1:-1]) * (1 - identity)
        wanted = np.argmin(scores.sum(axis=0))
        shared = self.optimise(sharing(_MINOR_AXIS * identity[[wanted]]), STEPS)
        return min(additive, self._rotate(shared, 1), key=_penalised_error)


def last_derivative(system: System, order: int) -> Array:
    """The gradient or the Hessian of the last block's part of the fit, at the samples."""
    last = system.metric.blocks[-1]
    weights = system.solution.coefficients.T * system.lifted.heights[-1]
    term = Term(last.transform, last.curvature, system.lifted.parts[-1], weights)
    return derivative(system.metric.kernel, term, order, system.samples.X)
