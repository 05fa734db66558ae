"""Find what the kernel should see: a length per input, a learned metric or an additive kernel.

The likelihood proposes structures, and the leave-one-out error decides among them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from kfin.checks import Array
from kfin.rkhs.kernels import Term
from kfin.rkhs.regression.derivatives import derivative
from kfin.rkhs.regression.likelihood import RIDGE_FLOOR, Slope, climb, slopes
from kfin.rkhs.regression.metric import Block, Metric, typical_length
from kfin.rkhs.regression.solvers import Samples, System

_BEND = 0.5  # where a block's bend starts: its functions turn linear at twice the typical radius
_SEARCH_KERNEL = "inverse_multiquadric"  # between the Gaussian and the Matérn in smoothness
_FIRST_SCALES = (0.5, 2.0, 8.0)  # typical radii in length scales, from smooth to wiggly
_FIRST_RIDGES = (1e-6, 3e-2)  # for exact data and for noisy data
_ROWS_PER_INPUT, _SPARE_ROWS = 3, 10  # with fewer rows, any structure would be fitted to chance

_SHORT_CLIMB, _LONG_CLIMB = 4, 8  # solves: to adjust a metric, and to learn a new one
_TURNS = 6  # rounds of realigning, each of which makes a ridge about ten times sharper
_TURN_GAIN = 0.3  # of deviance, or 15% of the error: a round that gains less is the last
_SOLVED = 5e-5  # an error, in standard deviations, at which a second structure is not worth trying
# If turning cuts the error by the first factor, inputs are mixed; by the second, never apart.
_TURNED_WELL, _TURNED_FOR_GOOD = 1.3, 50.0
_LEARNING_COST = 1.5  # in log error, per learned entry per row: between Akaike's and Schwarz's
_COUNTED_AXIS = 0.1  # of the longest: a shorter axis counts in proportion as learned
_IDLE_AXIS = 2e-3  # of the longest: a shorter one is dropped, unless the error rises by
_PRUNING_LOSS = 1.1  # this factor

_MOST_SPLIT_AXES = 4  # among more, the learned axes are mixtures of the true ones
_SPLIT_CLIMB = 20  # solves: only the likelihood can turn blocks apart, and it does so slowly
_WIDEST_ADDITIVE = 50  # inputs: an additive kernel costs a whole radial one for each
_OWN_SCALE = 0.6  # a single input's block starts smooth,
_OWN_RIDGE = 1e-4  # and with a ridge that forgives that
_HOPELESS = 3.0  # times the error of separate lengths: no shared input will save an additive kernel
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
    """Its error, raised because leaving a point out does not unlearn the metric."""
    learned = 0.0
    for block in candidate.metric.blocks:
        lengths = np.sqrt(np.vecdot(block.transform, block.transform))
        counts = (block.transform != 0).sum(axis=1)
        learned += counts @ np.minimum(1, lengths / (_COUNTED_AXIS * lengths.max()))
    return candidate.error * math.exp(_LEARNING_COST * learned / candidate.samples.Y.size)


@dataclass(frozen=True)
class Search:
    """The steps of the search, on one set of samples."""

    samples: Samples
    settings: Settings

    def solve(self, metric: Metric, ridge: float) -> System:
        ridge = ridge if self.settings.ridge is None else self.settings.ridge
        return System(metric, ridge, self.samples)

    def climb(self, start: System, steps: int, turning: int = 0) -> System:
        shape, free_ridge = not self.settings.isotropic, self.settings.ridge is None
        return climb(Slope(start, shape, turning, free_ridge), steps)

    def structure(self) -> System:
        """The best structure, with the one profile that the search uses."""
        found, width = [self._radial()], self.samples.X.shape[1]
        if not self.settings.learns_structure(self.samples):
            return found[0]
        found.append(separate := self.climb(found[0], _LONG_CLIMB - 2))
        if width > 1:
            found.append(turned := self._turn(separate, _TURNS))
        if width > 1 and turned.error > _SOLVED:
            found.append(turned := self.climb(turned, _LONG_CLIMB, turning=1))
            if _TURNED_WELL * turned.error < separate.error:
                found += self._split(turned)
            if width <= _WIDEST_ADDITIVE and _TURNED_FOR_GOOD * turned.error > separate.error:
                found.append(self._additive(separate))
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
            best = self.climb(best, _LONG_CLIMB)
        return best

    def _principal_axes(self, candidate: System) -> Array:
        """The last block's averaged gradient outer product, as axes weighted by their slope."""
        X, last, lifted = self.samples.X, candidate.metric.blocks[-1], candidate.lifted
        weights = candidate.solution.coefficients.T * lifted.heights[-1]
        term = Term(last.transform, last.curvature, lifted.parts[-1], weights)
        gradients = derivative(candidate.metric.kernel, term, 1, X)
        gradients = (gradients - gradients.mean(axis=0)).reshape(-1, X.shape[1])  # less the trend
        _, lengths, axes = np.linalg.svd(gradients, full_matrices=False)
        if lengths[0] == 0:
            return last.transform
        axes = (axes * (lengths / lengths[0])[:, None])[lengths > 1e-9 * lengths[0]]
        return axes * typical_length(X, last.transform) / typical_length(X, axes)

    def _turn(self, best: System, rounds: int) -> System:
        """Align the last block with the fit's own gradients, for as long as that helps."""
        for _ in range(rounds):
            *others, last = best.metric.blocks
            last = Block.around(self.samples.X, self._principal_axes(best), _BEND, last.weight)
            metric = replace(best.metric, blocks=[*others, last])
            trial = self.solve(metric, max(best.ridge / 10, RIDGE_FLOOR))
            trial = self.climb(trial, _SHORT_CLIMB - 1)
            gain = best.deviance - trial.deviance
            best = trial if gain > 0 else best
            if gain < _TURN_GAIN:
                break
        return best

    def _split(self, turned: System) -> list[System]:
        """One of a few learned axes in a block of its own, as for a sum of two baskets."""
        X, (block,) = self.samples.X, turned.metric.blocks
        _, lengths, axes = np.linalg.svd(block.transform, full_matrices=False)
        axes = (axes * lengths[:, None])[lengths > _COUNTED_AXIS * lengths[0]]
        if not 2 <= len(axes) <= _MOST_SPLIT_AXES:
            return []

        def apart(own: int) -> System:
            parts = axes[[own]], np.delete(axes, own, axis=0)
            blocks = [Block.around(X, part, _BEND, 1 / 2) for part in parts]
            return self.solve(replace(turned.metric, blocks=blocks), _OWN_RIDGE)

        start = min(map(apart, range(len(axes) if len(axes) > 2 else 1)), key=lambda s: s.deviance)
        return [self.climb(start, _SPLIT_CLIMB, turning=2)]

    def _additive(self, separate: System) -> System:
        """A block per input and a joint one; then, if it helps, one input shared by all blocks."""
        X, width = self.samples.X, self.samples.X.shape[1]
        identity = np.eye(width)
        transforms = [*_OWN_SCALE * identity[:, None], separate.metric.blocks[0].transform]
        blocks = [Block.around(X, transform, _BEND, 1 / (width + 1)) for transform in transforms]
        plain = self.solve(replace(separate.metric, blocks=blocks), _OWN_RIDGE)
        plain = self._turn(self.climb(plain, _SHORT_CLIMB), 1)
        if plain.error > _HOPELESS * separate.error:
            return plain

        def sharing(axes: Array) -> System:
            *own, joint = plain.metric.blocks
            own = [Block.around(X, np.vstack([b.transform, axes]), _BEND, b.weight) for b in own]
            return self.solve(replace(plain.metric, blocks=[*own, joint]), plain.ridge)

        # Let every input faintly into every block, and see which one the likelihood wants most.
        pulls = slopes(sharing(_FAINT * identity))[0][: width * (width + 2)]
        pulls = np.einsum("bii->bi", pulls.reshape(width, -1, width)[:, 1:-1])
        hub = np.argmin((pulls * (1 - identity)).sum(axis=0))
        shared = self.climb(sharing(_SHARED * identity[[hub]]), _SHORT_CLIMB + 1)
        return min(plain, self._turn(shared, _TURNS // 2), key=fair_error)

    def prune(self, candidate: System, joint: bool = False) -> System:
        """Drop axes that hardly count, and an additive kernel's `joint` block, unless missed."""
        blocks = []
        for block in candidate.metric.blocks:
            lengths = np.sqrt(np.vecdot(block.transform, block.transform))
            kept = lengths > _IDLE_AXIS * lengths.max()
            blocks.append(replace(block, transform=block.transform[kept]))
        for fewer in [blocks[:-1], blocks] if joint and len(blocks) > 2 else [blocks]:
            if [len(block.transform) + 1 for block in fewer] != candidate.lifted.sizes:
                pruned = self.solve(replace(candidate.metric, blocks=fewer), candidate.ridge)
                if pruned.error < _PRUNING_LOSS * candidate.error:
                    return pruned
        return candidate
