"""The surrogate during one search: its design points, and how far they can be trusted.

For a pricer it is a kriging model, which is refined where its design point lies:

1. Find the design point of the fit.
2. Price that point and a few neighbours, and fit again.
3. Stop when the fit had predicted those prices: its gradient there is then the pricer's.

The usual acquisition functions refine the whole limit state. Only its nearest point is wanted here.
The fit of a book or of a table is taken as it is, and is trusted if its error is small.

References
----------
Bichon et al. (2008), Efficient global reliability analysis for nonlinear implicit performance
functions.
"""

from dataclasses import replace

import numpy as np

from kfin.arrays import Array, Mask
from kfin.pricing.calls import failed_rows
from kfin.pricing.reverse.edges import SMALLEST_JUMP
from kfin.pricing.reverse.form import local_search, optimise
from kfin.pricing.reverse.frequency import THOROUGH_CHECKS, Sample
from kfin.pricing.reverse.regions import FEW_STARTS, MANY_STARTS, multistart
from kfin.pricing.reverse.response import TOLERANCE, Goal
from kfin.pricing.reverse.space import length, unit
from kfin.pricing.reverse.surfaces import KernelSurface, Surface

NEIGHBOURHOOD = 0.2  # standard deviations from a design point to the neighbours that test the fit

_ANGLE = 0.03  # radians of error in the gradient: θ costs about θ²/2 of the distance
_ROUNDS = 12  # of pricing and fitting, for one target
_TRUSTED_ERROR = 0.02  # of the standard deviation: a less accurate fit only gives starting points
_REFIT_GROWTH = 1.3  # in the number of priced scenarios, from one fit to the next
_MOST_VARIANCES = 20_000  # scenarios that get a posterior variance each; more share one error


class Metamodel:
    """A `surface`, as the `Response` called `fit`, beside the real prices of a `sample`.

    If it is `adaptive`, the surface is fitted to the (K, R) points of `design` and to the priced
    scenarios, and follows as those grow. Otherwise they are only where its searches start.
    """

    def __init__(self, sample: Sample, surface: Surface, design: Array, adaptive: bool) -> None:
        self.sample = sample
        self.real = sample.real
        self.space = sample.real.space
        self.design = design
        self.adaptive = adaptive
        self._rng = np.random.default_rng(0)
        self._was_right = False
        self._use(surface)
        self.is_trusted = not adaptive and self.error < _TRUSTED_ERROR

    def _use(self, surface: Surface) -> None:
        exact = np.full_like(self.real.scale, TOLERANCE)
        self.surface = surface
        self.fit = replace(self.real, price=surface.prices, delta=surface.deltas, tolerance=exact)
        self.error = (surface.error / self.real.scale).max()

    def refit(self, *points: Array) -> None:
        """Fit an adaptive one again, with these points and the scenarios priced since."""
        if self.adaptive:
            self.design = np.vstack([self.design, *points])
            given = self.sample.scenarios[self.sample.priced][:THOROUGH_CHECKS]
            rows = np.vstack([self.space.scenarios(self.design), given])
            self._use(KernelSurface.fit(rows, self.real.price(rows), self.space))

    def design_points(self, goal: Goal, count: int = FEW_STARTS) -> list[Array]:
        """The fit's, nearest first, by so many local searches from the priced points."""
        fit = replace(self.fit)  # with a history of its own
        fit.values(np.vstack([self.design, self.real.history()[0][-THOROUGH_CHECKS:]]))
        exact = goal._replace(noise=0.0)

        def search(start: Array) -> Array:
            if self.adaptive:  # a kriging model has no edges to follow
                return optimise(fit, exact, start)[0]
            return local_search(fit, exact, start)

        return multistart(fit, goal._replace(noise=TOLERANCE), search, [], count, 0.01)

    def refine(self, goal: Goal, jumps: bool) -> tuple[list[Array], bool]:
        """The fit's design points, once an adaptive one is refined there; and can it be trusted?"""
        points = self.design_points(goal, FEW_STARTS if self.adaptive else MANY_STARTS)
        for _ in range(_ROUNDS if self.adaptive and not jumps else 0):
            if not points or len(self.design) > 2 * (THOROUGH_CHECKS + len(points[0])):
                break
            batch, is_right = self._validate(points[0])
            self.design = np.vstack([self.design, batch])
            if not (is_right and self._was_right):  # a refit can show a nearer region, but is slow
                self.refit()
                points = self.design_points(goal)
            self._was_right = is_right
            if is_right:
                return points, True
        return points, self.is_trusted

    def _validate(self, point: Array) -> tuple[Array, bool]:
        """Price a point and some neighbours. Had the fit the right gradient there?

        The neighbours lie in random directions, so the mean square of the fit's errors along them
        estimates that of all directions.
        """
        width = len(point)
        moves = unit(self._rng.normal(size=(max(3, width // 4), width)))
        batch = self.space.confine(np.vstack([point, point + NEIGHBOURHOOD * moves]))
        misses = self.real.values(batch) - self.fit.values(batch)
        errors = (np.abs(misses - misses[0]) - 2 * self.real.tolerance).clip(min=0) / NEIGHBOURHOOD
        across = length(errors.T) * np.sqrt(width / len(moves))
        return batch, bool((across <= _ANGLE * length(self.fit.gradients(point[None])[0])).all())

    def least_explained(self) -> Array | None:
        """The priced point that the fit misses most, if by enough to be a jump."""
        points, values = self.real.history()
        points = points[~failed_rows(values)]
        totals = values[~failed_rows(values)].sum(axis=1)
        misses = np.abs(totals - self.fit.values(points).sum(axis=1))
        if self.adaptive and misses.max() < self.error:  # it interpolates, so ask its trend
            basis = np.c_[points, np.ones(len(points))]
            misses = np.abs(totals - basis @ np.linalg.lstsq(basis, totals)[0])
            misses *= self.error > SMALLEST_JUMP / 2
        return points[misses.argmax()] if misses.max() > SMALLEST_JUMP else None

    def has_deltas(self, points: Array, values: Array) -> Mask:
        """For each answer, whether the fit is right to 1% of its PnL, there and half way."""
        halfway = self.surface.errors(self.space.scenarios(points / 2)) / self.real.scale
        errors = np.maximum(length(halfway), length(self.fit.values(points) - values))
        return 100 * errors <= length(values - self.real.centre)

    def frequencies(self, targets: Array, noise: Array, jumps: bool) -> Array:
        """(T, 3): the share of the scenarios at or below each target, and its interval.

        As in AK-MCS, the scenarios that are priced for it train the fit, unless the book `jumps`.
        """
        sample = self.sample
        predictions = self.fit.at(sample.scenarios)
        errors = np.inf if jumps else self.error  # a jump may be anywhere
        if not jumps and len(predictions) <= _MOST_VARIANCES:
            errors = (self.surface.errors(sample.scenarios) / self.real.scale).max(axis=1)
        most = _REFIT_GROWTH * sample.priced.sum()
        if jumps or not self.adaptive or most > THOROUGH_CHECKS:
            most = np.inf
        shares = [sample.frequency(row, predictions, errors, noise, most) for row in targets]
        if sample.priced.sum() < most:
            return np.array(shares)
        self.refit()
        return self.frequencies(targets, noise, jumps)
