"""Find what the kernel should see: a length per input, a learned metric, or a sum of blocks.

The likelihood proposes structures, and the leave-one-out error decides among them.
"""

import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from kfin.arrays import Array
from kfin.rkhs.kernels import Term
from kfin.rkhs.regression.derivatives import derivative
from kfin.rkhs.regression.likelihood import RIDGE_FLOOR, Slope, climb, slopes
from kfin.rkhs.regression.metric import Block, Lifted, Metric, typical_length
from kfin.rkhs.regression.samples import Samples
from kfin.rkhs.regression.solvers import System
from kfin.rkhs.regression.sums import summands

_BEND = 0.5  # where a block's bend starts: its functions turn linear at twice the typical radius
_SEARCH_KERNEL = "inverse_multiquadric"  # between the Gaussian and the Matérn in smoothness
_FIRST_SCALES = (0.5, 2.0, 8.0)  # typical radii in length scales, from smooth to wiggly
_FIRST_RIDGES = (1e-6, 3e-2)  # for exact data and for noisy data
_ROWS_PER_INPUT, _SPARE_ROWS = 3, 10  # with fewer rows, any structure would be fitted to chance

_SHORT_CLIMB, _LONG_CLIMB = 4, 6  # solves: to adjust a metric, and to learn a new one
_TURNS, _SHARPENING = 4, 10  # rounds of realigning, and about how much sharper each makes a ridge
_TURN_GAIN = 0.3  # of deviance, or 15% of the error: a round that gains less is the last
_SOLVED = 5e-5  # an error, in standard deviations, at which a second structure is not worth trying
_LEARNING_COST = 1.5  # in log error, per learned entry per row: between Akaike's and Schwarz's
_COUNTED_AXIS = 0.1  # of the longest: a shorter axis counts in proportion as learned
_NULL_AXIS = 1e-9  # and a shorter one is rounding

# Axes under these shares of the longest, and blocks under these multiples of the error, are
# dropped, the more the better, unless the error rises by the last factor.
_IDLE_AXES, _IDLE_BLOCKS, _PRUNING_LOSS = (3e-2, 2e-3), (30.0, 3.0), 1.1

_SPLIT_AXIS, _MOST_SPLIT_AXES = 0.05, 6  # among more, the learned axes mix the true ones
_TRUSTED_HESSIANS = 0.7  # of the rows: the inner ones
_ROWS_PER_SPLIT_ENTRY = 3  # with fewer, a split fits by chance
_SPLIT_LAG = 1.5  # of deviance: a split that is still this far behind after one climb is given up
_SPLIT_CLIMB = 14  # solves: the likelihood turns blocks apart slowly
_FRESH_RIDGE = 1e-4  # forgives the first guess at new blocks

_WIDEST_ADDITIVE = 50  # inputs: an additive kernel costs a whole radial one for each
_TURNED_FOR_GOOD = 50.0  # if mixing inputs cuts the error by this factor, they are never apart
_OWN_SCALE = 0.6  # a single input's block starts smooth
_HOPELESS = 2.5  # times the best error so far: no shared input will save an additive kernel
_FAINT, _SHARED = 1e-4, 0.05  # a shared input's scale, to be probed and to be learned


@dataclass(frozen=True)
class Settings:
    """What the user has fixed; None leaves a choice to the search."""

    kernel: str | None
    length_scale: float | None
    ridge: float | None
    isotropic: bool
    centres: int | None

    def learns_structure(self, samples: Samples) -> bool:
        return not self.isotropic and has_rows_for_structure(samples)


def has_rows_for_structure(samples: Samples) -> bool:
    count, width = samples.X.shape
    return count >= _ROWS_PER_INPUT * width + _SPARE_ROWS


def fair_error(candidate: System) -> float:
    return candidate.error * optimism(candidate)


def optimism(candidate: System) -> float:
    """The factor by which its error flatters it: leaving a point out does not unlearn a metric."""
    learned = 0.0
    for block in candidate.metric.blocks:
        lengths, counts = block.lengths, np.count_nonzero(block.transform, axis=1)
        learned += counts @ np.minimum(1, lengths / (_COUNTED_AXIS * lengths.max()))
    return math.exp(_LEARNING_COST * learned / candidate.samples.Y.size)


@dataclass(frozen=True)
class Search:
    """The steps of the search, on one set of samples."""

    samples: Samples
    settings: Settings

    def solve(self, metric: Metric, ridge: float) -> System:
        ridge = ridge if self.settings.ridge is None else self.settings.ridge
        return System(metric, ridge, self.samples)

    def climb(self, start: System, steps: int, turning: bool = False) -> System:
        shape, free_ridge = not self.settings.isotropic, self.settings.ridge is None
        return climb(Slope(start, shape, turning, free_ridge), steps)

    def structure(self) -> System:
        """The best structure, with the one profile that the search uses."""
        found, width = [self._radial()], self.samples.X.shape[1]
        if not self.settings.learns_structure(self.samples):
            return found[0]
        found.append(separate := self.climb(found[0], _LONG_CLIMB))
        if width > 1:
            found.append(turned := self._turn(separate, _TURNS))
        if width > 1 and turned.error > _SOLVED:
            found.append(self._split(self.climb(turned, _SHORT_CLIMB, turning=True)))
            least = min(map(fair_error, found))
            if width <= _WIDEST_ADDITIVE and _TURNED_FOR_GOOD * least > separate.error:
                found.append(self._additive(separate, least))
        return min(found, key=fair_error)

    def _radial(self) -> System:
        """One length scale, from a coarse grid."""
        X, settings = self.samples.X, self.settings
        identity, bend = np.eye(X.shape[1]), 0.0 if settings.isotropic else _BEND
        scales = np.array(_FIRST_SCALES) / typical_length(X, identity)
        if settings.length_scale is not None:
            scales = np.array([1 / settings.length_scale])
        kernel = settings.kernel or _SEARCH_KERNEL
        grid = (
            self.solve(Metric(kernel, [Block.around(X, scale * identity, bend)]), ridge)
            for scale in scales
            for ridge in (_FIRST_RIDGES if settings.ridge is None else [settings.ridge])
        )
        best = min(grid, key=lambda candidate: candidate.deviance)
        if settings.length_scale is None and settings.isotropic:
            best = self.climb(best, 2 * _SHORT_CLIMB)
        return best

    def _principal_axes(self, candidate: System) -> Array:
        """The last block's averaged gradient outer product, as axes weighted by their slope."""
        X, last = self.samples.X, candidate.metric.blocks[-1]
        gradients = _last_derivative(candidate, 1, X)
        gradients = (gradients - gradients.mean(axis=0)).reshape(-1, X.shape[1])  # less the trend
        _, lengths, axes = np.linalg.svd(gradients, full_matrices=False)
        if lengths[0] == 0:
            return last.transform
        axes = (axes * (lengths / lengths[0])[:, None])[lengths > _NULL_AXIS * lengths[0]]
        return axes * typical_length(X, last.transform) / typical_length(X, axes)

    def _turn(self, best: System, rounds: int) -> System:
        """Align the last block with the fit's own gradients, for as long as that helps."""
        for _ in range(rounds):
            *others, last = best.metric.blocks
            last = Block.around(self.samples.X, self._principal_axes(best), _BEND, last.weight)
            metric = replace(best.metric, blocks=[*others, last])
            trial = self.solve(metric, max(best.ridge / _SHARPENING, RIDGE_FLOOR))
            trial = self.climb(trial, _SHORT_CLIMB - 1)
            gain = best.deviance - trial.deviance
            best = trial if gain > 0 else best
            if gain < _TURN_GAIN:
                break
        return best

    def _split(self, whole: System) -> System:
        """Part the last block in two, as for a sum of trades, for as long as that helps."""
        X, (*others, last) = self.samples.X, whole.metric.blocks
        axes = last.trimmed(_SPLIT_AXIS).transform
        if not 2 <= len(axes) <= _MOST_SPLIT_AXES or axes.size * _ROWS_PER_SPLIT_ENTRY > len(X):
            return whole
        inner = np.argsort(((X @ axes.T) ** 2).sum(axis=1))[: int(_TRUSTED_HESSIANS * len(X))]
        to_inputs = np.linalg.pinv(axes)
        hessians = to_inputs.T @ _last_derivative(whole, 2, X[inner]) @ to_inputs
        blocks = [
            Block.around(X, part @ axes, _BEND, last.weight / 2).trimmed(_NULL_AXIS)
            for part in summands(hessians.reshape(-1, len(axes), len(axes)))
        ]
        if not blocks:
            return whole
        metric = replace(whole.metric, blocks=[*others, *blocks])
        start = self.solve(metric, max(whole.ridge, min(whole.error**2, _FRESH_RIDGE)))
        split = self.climb(start, _LONG_CLIMB, turning=True)
        if split.deviance > whole.deviance + _SPLIT_LAG:
            return whole
        split = self.climb(split, _SPLIT_CLIMB, turning=True)
        return self._split(split) if fair_error(split) < fair_error(whole) else whole

    def _additive(self, separate: System, least_error: float) -> System:
        """A block per input and a joint one; then, if it helps, one input shared by all blocks."""
        X, width = self.samples.X, self.samples.X.shape[1]
        identity = np.eye(width)
        transforms = [*_OWN_SCALE * identity[:, None], separate.metric.blocks[0].transform]
        blocks = [Block.around(X, transform, _BEND, 1 / (width + 1)) for transform in transforms]
        plain = self.solve(replace(separate.metric, blocks=blocks), _FRESH_RIDGE)
        plain = self._turn(self.climb(plain, _SHORT_CLIMB), 1)
        if plain.error > _HOPELESS * least_error:
            return plain

        def sharing(axes: Array) -> System:
            *own, joint = plain.metric.blocks
            own = [Block.around(X, np.vstack([b.transform, axes]), _BEND, b.weight) for b in own]
            return self.solve(replace(plain.metric, blocks=[*own, joint]), plain.ridge)

        # Let every input faintly into every block, and see which one the likelihood wants most.
        pulls = slopes(sharing(_FAINT * identity))[0][: width * (width + 2)]
        pulls = np.einsum("bii->bi", pulls.reshape(width, -1, width)[:, 1:-1])
        hub = np.argmin((pulls * (1 - identity)).sum(axis=0))
        shared = self.climb(sharing(_SHARED * identity[[hub]]), _LONG_CLIMB)
        return min(plain, self._turn(shared, 1), key=fair_error)

    def prune(self, best: System) -> System:
        """Drop the blocks and then the axes that hardly count, unless they are missed."""
        if len(blocks := best.metric.blocks) > 1:
            sizes = np.array([_contribution(best, block) for block in blocks])
            kept = (sizes > least * best.left_out_error for least in _IDLE_BLOCKS)
            best = self._first_as_good(best, [list(compress(blocks, flags)) for flags in kept])
        trimmed = [[block.trimmed(least) for block in best.metric.blocks] for least in _IDLE_AXES]
        return self._first_as_good(best, trimmed)

    def _first_as_good(self, whole: System, options: list[list[Block]]) -> System:
        for blocks in options:
            if 0 < sum(len(block.transform) + 1 for block in blocks) < len(whole.metric.stacked):
                pruned = self.solve(replace(whole.metric, blocks=blocks), whole.ridge)
                if pruned.error < _PRUNING_LOSS * whole.error:
                    return pruned
        return whole


def _contribution(system: System, block: Block) -> float:
    """The size of a block's part of the fit, beyond what the trend could take over."""
    lifted = Lifted(replace(system.metric, blocks=[block]), system.samples.X)
    return float(system.samples.detrended(lifted.gram(lifted) @ system.solution.coefficients).std())


def _last_derivative(system: System, order: int, X: Array) -> Array:
    """The gradient or the Hessian of the last block's part of the fit."""
    last, lifted = system.metric.blocks[-1], system.lifted
    weights = system.solution.coefficients.T * lifted.heights[-1]
    term = Term(last.transform, last.curvature, lifted.parts[-1], weights)
    return derivative(system.metric.kernel, term, order, X)
