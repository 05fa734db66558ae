"""Hold-out validation of one pricer's fit: its error, and its validated region.

The checks are a sample of the scenarios, stratified by Mahalanobis distance, that the fit never
sees. The share of scenarios that could miss the tolerance is a binomial bound.

References
----------
Clopper and Pearson (1934), The use of confidence or fiducial limits illustrated in the case of the
binomial.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv
from scipy.stats import median_abs_deviation

from kfin.arrays import Array, Indices
from kfin.pricing.calls import failed_rows
from kfin.pricing.learning.error_model import SAFETY, ErrorModel
from kfin.pricing.learning.noise import NOISES, split_error
from kfin.pricing.learning.outputs import OutputFits, expansions
from kfin.pricing.learning.region import Part, Region
from kfin.pricing.learning.shape import SURVEYED, Shape
from kfin.rkhs.regression import KernelRegressor
from kfin.rkhs.regression.expansion import Expansion

DEFAULT_TOLERANCE = 0.05  # of the prices' standard deviation

_SMOOTH = 0.25  # tolerances: a fit with no larger error is taken to have no jump
_CLIFF = 150  # tolerances per standard deviation: a steeper gradient of the fit shows one
_MOST_NOISE = 3  # times the noise measured at one point: beyond it, errors are the fit's own
_CHECK_SHARE = 0.15  # of the calls, or of a table's rows


class Priced(NamedTuple):
    """(N, D) points with their prices, and the points at which the pricer failed."""

    points: Array
    prices: Array
    failed: Array

    @classmethod
    def of(cls, points: Array, prices: Array) -> "Priced":
        failed = failed_rows(prices)
        return cls(points[~failed], prices[~failed], points[failed])

    def plus(self, more: "Priced") -> "Priced":
        return Priced(*map(np.concatenate, zip(self, more, strict=True)))


class HoldOut(NamedTuple):
    """What fits are judged by: `checks` among the scenarios, and the pricer's (P,) noise."""

    scenarios: Array
    shape: Shape
    checks: Priced
    noise: Array
    tolerance: float | None


@dataclass(frozen=True, eq=False)
class Validation:
    """A `model` of the `learned` prices, on its hold-out set. Figures are (P,), by output."""

    model: KernelRegressor | OutputFits
    learned: Priced
    hold_out: HoldOut

    @cached_property
    def errors(self) -> Array:
        checks = self.hold_out.checks
        return (self.model.predict(checks.points) - checks.prices).reshape(len(checks.points), -1)

    @cached_property
    def tolerance(self) -> Array:
        """The user's, or else 5% of a standard deviation.

        With P outputs, it is the standard deviation of their sum, so that a small output is not
        fitted needlessly well. That is kept between an output's own and P times its own.
        """
        hold_out = self.hold_out
        if hold_out.tolerance is not None:
            return np.full(len(hold_out.noise), hold_out.tolerance + 1e-100)
        prices = hold_out.checks.prices.reshape(self.errors.shape)
        own = prices.std(axis=0)
        # An option that is worthless in every check has a size only in the wider design.
        widest = np.maximum(own, self.learned.prices.std(axis=0) * (len(own) > 1))
        deviations = np.clip(prices.sum(axis=1).std(), own, len(own) * widest)
        floor = 1e-6 * np.abs(self.learned.prices).max(axis=0) + 1e-100
        return np.maximum(DEFAULT_TOLERANCE * deviations, floor)

    @cached_property
    def noise(self) -> Array:
        """The pricer's noise. A few prices measure it only roughly, so the robust scale of the
        leave-one-out errors may raise it, up to the most that they could have missed by."""
        measured = self.hold_out.noise
        scales = np.empty(len(measured))
        for outputs, _, expansion in expansions(self.model):
            scales[outputs] = median_abs_deviation(expansion.residuals, scale="normal")
        return np.clip(scales, measured, _MOST_NOISE * measured)

    @cached_property
    def parts(self) -> list[Part]:
        """Each kernel expansion's leave-one-out and hold-out errors. Failures count as infinite."""
        checks = self.hold_out.checks
        failed = np.vstack([self.learned.failed, checks.failed])
        parts = []
        for outputs, columns, expansion in expansions(self.model):
            sizes = self._sizes(np.vstack([expansion.residuals, self.errors[:, outputs]]), outputs)
            barred = failed
            if sizes.max() > _SMOOTH:
                barred = np.vstack([failed, self._cliffs(outputs, columns, expansion)])
            widen = np.eye(failed.shape[1])[columns]
            points = np.vstack([expansion.left_out() @ widen, checks.points, barred])
            sizes = np.append(sizes, np.full(len(barred), np.inf))
            parts.append(Part(expansion.axes() @ widen, points, sizes))
        return parts

    @cached_property
    def region(self) -> Region:
        priced = self.learned.plus(self.hold_out.checks).points
        return Region.around(priced, self.hold_out.shape, self.parts)

    @cached_property
    def outside(self) -> Array:
        """The surveyed scenarios that are outside the region."""
        scenarios = self.hold_out.scenarios[:SURVEYED]
        return scenarios[~self.region.contains(scenarios)]

    @property
    def is_smooth(self) -> bool:
        """Whether the pricer is exact, and every error is well within the tolerance."""
        return not self.hold_out.noise.any() and all(
            one.sizes.max() < _SMOOTH for one in self.parts
        )

    def error_bound(self) -> Array:
        """A bound on the root mean square error, less the pricer's own noise at the checks.

        A few checks miss the rare errors far out, so the posterior variance counts if it is more.
        With noise, the leave-one-out estimate of the fit's own error stands, unless the checks'
        mean square exceeds it by twice the noise's variance: a smaller excess could be chance.
        """
        scenarios = self.hold_out.scenarios[: SURVEYED // 5]
        inside = self.region.contains(scenarios)
        squares = np.mean(self.errors**2, axis=0)
        for outputs, columns, expansion in expansions(self.model):
            points = scenarios[:, columns]
            variances = ErrorModel(points, expansion).variances(points, expansion.residuals)
            exact = np.maximum(squares[outputs], inside @ variances / len(scenarios))
            noise, own = split_error(expansion)
            noisy = np.maximum(own, squares[outputs] - 2 * noise)
            squares[outputs] = np.where(self.hold_out.noise[outputs] > 0, noisy, exact)
        return SAFETY * np.sqrt(squares)

    def wrong_share(self) -> float:
        """The 95% upper bound on the share of scenarios whose error exceeds the tolerance."""
        return most_wrong(self._sizes(self.errors, slice(None)) > 1)

    def _sizes(self, errors: Array, outputs: Indices | slice) -> Array:
        """Each row's worst error beyond the pricer's noise, in tolerances."""
        beyond = np.maximum(np.abs(errors) - NOISES * self.noise[outputs], 0)
        return (beyond / self.tolerance[outputs]).max(axis=1)

    def _cliffs(self, outputs: Indices, columns: Indices, expansion: Expansion) -> Array:
        """Scenarios where the fit is steep enough to be crossing a jump.

        Leave-one-out errors do not show a jump that has close pairs of points on each side.
        """
        scenarios = self.hold_out.scenarios[:SURVEYED]
        values = scenarios.take(columns, axis=1)
        steepness = np.abs(expansion.derivative(1, values) * values.std(axis=0)).max(axis=2)
        return scenarios[(steepness > _CLIFF * self.tolerance[outputs]).any(axis=1)]


def most_wrong(is_wrong: np.ndarray) -> float:
    """The largest share, at 95% confidence, that leaves so few wrong in a sample."""
    count = np.count_nonzero(is_wrong)
    return float(betaincinv(count + 1, max(len(is_wrong) - count, 1e-9), 0.95))


def usual_checks(calls: float) -> int:
    """The size of a hold-out set, out of so many calls."""
    return int(np.clip(_CHECK_SHARE * calls, 2, 1000))


def hold_out_rows(scenarios: Array, shape: Shape, count: int, rng: np.random.Generator) -> Indices:
    """A random row from each of `count` equal bands of Mahalanobis distance."""
    edges = np.arange(count + 1) * len(scenarios) // count
    return np.argsort(shape.radii(scenarios), kind="stable")[rng.integers(edges[:-1], edges[1:])]


def validate_table(
    table: Priced,
    shape: Shape,
    count: int | None,
    tolerance: float | None,
    rng: np.random.Generator,
) -> Validation:
    """Fit rows that are priced already, and check on `count` that are held out."""
    points, prices, failed = table
    count = min(count or usual_checks(len(points)), len(points) // 2)
    rows = hold_out_rows(points, shape, count, rng)
    learned = Priced(np.delete(points, rows, axis=0), np.delete(prices, rows, axis=0), failed)
    checks = Priced.of(points[rows], prices[rows])
    hold_out = HoldOut(points, shape, checks, np.zeros(prices[0].size), tolerance)
    return Validation(KernelRegressor().fit(learned.points, learned.prices), learned, hold_out)
