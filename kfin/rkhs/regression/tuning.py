"""Choose the kernel, its structure, its scale and the ridge.

The likelihood proposes structures, and the closed-form leave-one-out error decides among them.
"""

from dataclasses import dataclass, replace

import numpy as np

from kfin.checks import Array
from kfin.parallel import one_blas_thread
from kfin.rkhs.regression.likelihood import RIDGE_CEILING, RIDGE_FLOOR, climb, slopes
from kfin.rkhs.regression.metric import Block, Metric, typical_length
from kfin.rkhs.regression.solvers import Samples, System

BEND = 0.5
LEAST_RIDGE = 1e-14
_SEARCH_KERNEL = "inverse_multiquadric"  # between the Gaussian and the Matérn in smoothness
_SOLVED = 5e-5  # an error, in standard deviations, at which a second structure is not worth trying
_SMOOTHED = 1e-3  # standard deviations by which a ridge visibly moves the fit off the data
_WIDEST_ADDITIVE = 50  # inputs: an additive kernel costs a whole radial one for each


@dataclass(frozen=True)
class Settings:
    """What the user has fixed; None leaves a choice to the search."""

    kernel: str | None
    length_scale: float | None
    ridge: float | None
    isotropic: bool


def error(candidate: System) -> float:
    """The leave-one-out error: the geometric mean of its RMS and its median size.

    The RMS alone is decided by one or two outlying points.
    """
    residuals = candidate.solution.residuals
    return float(np.sqrt(np.sqrt(np.mean(residuals**2)) * np.median(np.abs(residuals))))


def _fair_error(candidate: System) -> float:
    """`error`, raised because leaving a point out does not unlearn the metric (as in Akaike)."""
    learned = 0.0
    for block in candidate.metric.blocks:
        lengths = np.linalg.norm(block.transform, axis=1)
        counts = np.count_nonzero(block.transform, axis=1)
        learned += counts @ np.minimum(1, 10 * lengths / lengths.max())
    return error(candidate) * float(np.exp(1.5 * learned / candidate.solution.residuals.size))


@dataclass(frozen=True)
class Search:
    """The steps of the search, on one set of samples."""

    samples: Samples
    settings: Settings

    @one_blas_thread
    def best(self) -> System:
        """The whole search."""
        count, width = self.samples.X.shape
        found = [self._radial()]
        if not self.settings.isotropic and count >= 3 * width + 10:
            found.append(separate := self._climb(found[0], 7))
            if width > 1:
                found.append(turned := self._turn(separate, 6, 4))
                if error(turned) > _SOLVED:
                    found.append(self._climb(turned, 10, turning=1))
                    if width <= _WIDEST_ADDITIVE:
                        found.append(self._additive(separate))
        return self.polish(self._pick_kernel(self._prune(min(found, key=_fair_error))))

    def polish(self, candidate: System) -> System:
        """Walk the ridge and the length scale downhill in leave-one-out error."""
        free_ridge, free_scale = self.settings.ridge is None, self.settings.length_scale is None
        if free_ridge:
            candidate = self._walk(candidate, 1.0, 30.0)
        if free_scale:
            candidate = self._walk(candidate, 1.35, 1.0)
        if free_ridge and candidate.ridge > LEAST_RIDGE:
            candidate = self._reproduce_if_exact(candidate)
        return candidate

    def _reproduce_if_exact(self, best: System) -> System:
        """Give up some accuracy to pass through data that shows no noise.

        A smooth kernel takes a kink for noise. The exponential one can follow kinks, so only
        noise makes it gain from a ridge.
        """
        options, allowance = [self.solve(best.metric, LEAST_RIDGE)], 1.02
        if np.abs(best.ridge * best.coefficients).max() > _SMOOTHED:
            rough = self.solve(replace(best.metric, kernel="exponential"), LEAST_RIDGE)
            smoothed = self.solve(rough.metric, float(np.median(rough.solution.variances)))
            if error(smoothed) < 1.05 * error(rough):
                return best
            allowance = 1.5
            if self.settings.kernel is None and self.settings.length_scale is None:
                matern = self.solve(replace(best.metric, kernel="matern"), LEAST_RIDGE)
                options += [rough, self._walk(matern, 1.5, 1.0)]
        exact = min(options, key=error)
        return exact if error(exact) < allowance * error(best) else best

    def solve(self, metric: Metric, ridge: float) -> System:
        ridge = ridge if self.settings.ridge is None else self.settings.ridge
        return System(metric, ridge, self.samples)

    def _climb(self, start: System, steps: int, shape: bool = True, turning: int = 0) -> System:
        free = self.settings.ridge is None
        return climb(start, self.samples, steps, shape=shape, turning=turning, free_ridge=free)

    def _walk(self, best: System, scale_step: float, ridge_step: float) -> System:
        for power in (-1, 1):
            start = best
            for _ in range(8):
                ridge = float(np.clip(best.ridge * ridge_step**power, LEAST_RIDGE, RIDGE_CEILING))
                if scale_step == 1 and ridge == best.ridge:
                    break
                trial = self.solve(best.metric.scaled(scale_step**power), ridge)
                if error(trial) > 0.995 * error(best):
                    break
                best = trial
            if best is not start:
                break
        return best

    def _radial(self) -> System:
        """One length scale, from a coarse grid that spans smooth to wiggly and exact to noisy."""
        X, settings = self.samples.X, self.settings
        identity, bend = np.eye(X.shape[1]), 0.0 if settings.isotropic else BEND
        scales = np.array([0.5, 2.0, 8.0]) / typical_length(X, identity)
        if settings.length_scale is not None:
            scales = np.array([1 / settings.length_scale])
        kernel = settings.kernel or _SEARCH_KERNEL
        grid = [
            self.solve(Metric(kernel, [Block.around(X, scale * identity, bend)]), ridge)
            for scale in scales
            for ridge in ([1e-6, 3e-2] if settings.ridge is None else [settings.ridge])
        ]
        best = min(grid, key=lambda candidate: candidate.deviance())
        if settings.length_scale is None and settings.isotropic:
            best = self._climb(best, 8, shape=False)
        return best

    def _principal_axes(self, candidate: System) -> Array:
        """The last block's averaged gradient outer product, as axes weighted by their slope."""
        X, metric = self.samples.X, candidate.metric
        last = metric.blocks[-1]
        gradients = metric.derivative(last, 1, X, X, candidate.coefficients)
        gradients = (gradients - gradients.mean(axis=0)).reshape(-1, X.shape[1])  # less the trend
        _, lengths, axes = np.linalg.svd(gradients, full_matrices=False)
        if lengths[0] == 0:
            return last.transform
        axes = (axes * (lengths / lengths[0])[:, None])[lengths > 1e-9 * lengths[0]]
        return axes * typical_length(X, last.transform) / typical_length(X, axes)

    def _turn(self, best: System, rounds: int, steps: int) -> System:
        """Align the last block with the fit's own gradients, for as long as that helps."""
        for _ in range(rounds):
            *others, last = best.metric.blocks
            last = Block.around(self.samples.X, self._principal_axes(best), BEND, last.weight)
            metric = replace(best.metric, blocks=[*others, last])
            trial = self._climb(self.solve(metric, max(best.ridge / 10, RIDGE_FLOOR)), steps)
            gain = best.deviance() - trial.deviance()
            best = trial if gain > 0 else best
            if gain < 0.3:
                break
        return best

    def _additive(self, separate: System) -> System:
        """A block per input and a joint one; then, if it helps, one input shared by all blocks."""
        X = self.samples.X
        identity, share = np.eye(X.shape[1]), 1 / (X.shape[1] + 1)
        transforms = [*0.6 * identity[:, None], separate.metric.blocks[0].transform]
        blocks = [Block.around(X, transform, BEND, share) for transform in transforms]
        plain = self._climb(self.solve(replace(separate.metric, blocks=blocks), 1e-4), 5)
        plain = self._turn(plain, 1, 4)
        if error(plain) > 3 * error(separate):
            return plain

        def sharing(axes: Array) -> System:
            *own, joint = plain.metric.blocks
            blocks = [Block.around(X, np.vstack([b.transform, axes]), BEND, b.weight) for b in own]
            return self.solve(replace(plain.metric, blocks=[*blocks, joint]), plain.ridge)

        # Let every input faintly into every block, and see which one the likelihood wants most.
        pulls = slopes(sharing(1e-4 * identity), X)[0][: len(identity) * (len(identity) + 1)]
        pulls = np.einsum("bii->bi", pulls.reshape(len(identity), -1, len(identity))[:, 1:])
        hub = np.argmin((pulls * (1 - identity)).sum(axis=0))
        shared = self._turn(self._climb(sharing(0.05 * identity[[hub]]), 6), 3, 5)
        return min(plain, shared, key=_fair_error)

    def _prune(self, candidate: System) -> System:
        """Drop axes and blocks that hardly count, unless the fit misses them."""
        blocks = []
        for block in candidate.metric.blocks:
            lengths = np.linalg.norm(block.transform, axis=1)
            blocks.append(replace(block, transform=block.transform[lengths > 2e-3 * lengths.max()]))
        if sum(b.transform.size for b in blocks) == sum(
            b.transform.size for b in candidate.metric.blocks
        ):
            return candidate
        pruned = self.solve(replace(candidate.metric, blocks=blocks), candidate.ridge)
        return pruned if error(pruned) < 1.1 * error(candidate) else candidate

    def _pick_kernel(self, candidate: System) -> System:
        """Try the smoother profile, and rougher ones for as long as each beats the last."""
        if self.settings.kernel is not None:
            return candidate
        ridge = LEAST_RIDGE if candidate.ridge < 10 * RIDGE_FLOOR else candidate.ridge

        def swapped(kernel: str, factor: float) -> System:
            metric = replace(candidate.metric, kernel=kernel)
            if self.settings.length_scale is not None:
                return self.solve(metric, ridge)
            return self._walk(self.solve(metric.scaled(factor), ridge), 1.5, 1.0)

        found = [candidate]
        if ridge != candidate.ridge:
            found.append(self.solve(candidate.metric, ridge))
        found += [swapped("gaussian", 2.0), swapped("matern", 0.7)]
        if error(found[-1]) < 1.1 * min(map(error, found)):
            found.append(swapped("exponential", 0.3))
        return min(found, key=error)
