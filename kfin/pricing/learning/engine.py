"""Learn one pricer: check it, find its outputs' factors, fit, and refine where the fit fails."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from kfin.checks import Array
from kfin.pricing.calls import failed_rows
from kfin.pricing.learning.design import Shape, choose_checks, choose_design
from kfin.pricing.learning.doubt import Doubt, evidence, share_out
from kfin.pricing.learning.factors import find_factors, probes
from kfin.pricing.learning.noise import NOISE_CALLS, measure_noise
from kfin.pricing.learning.outputs import OutputFits, fit_outputs, pieces
from kfin.pricing.learning.region import Part, Region
from kfin.pricing.paid import PaidCalls, Purse
from kfin.rkhs.regression import KernelRegressor

CHECK_SHARE = 0.15  # of the calls, or of a table's rows, that the fit never sees
_MOST_CHECKS = 1000  # unless more are asked for
_DEFAULT_TOLERANCE = 0.05  # of the prices' standard deviation
_NOISES = 5  # times the noise: a miss that is not the noise's doing
_FEW_COLUMNS = 4  # with no more, a fit finds its own factors
_SEARCH_SHARE, _FIRST_SHARE = 0.3, 0.75  # of a budget: for factors, and before any refinement
_NOISY_EXTRA = 95  # calls more by default, since noise must be averaged
_ROUNDS, _ROUND = 3, 80  # of refinement, and the calls of one beyond a default budget
_SURVEYED = 10_000  # scenarios among which failures are sought
_SUSPECTS, _STRIDE = 4, 0.4  # the worst misses, and how far around them to look, in deviations
_RINGING = 0.03  # of the scenarios: if more fail, a smooth kernel may be ringing round a jump
_CLIFF = 150  # tolerances per standard deviation: a fit so steep is bridging a jump
_GROSS = 2  # tolerances: a miss that may be a feature of its own


def default_budget(width: int) -> int:
    """300 calls, or 40 a column if that is more, up to what one exact solve takes."""
    return min(max(300, 40 * width), 3000)


@dataclass(frozen=True, eq=False)
class Judged:
    """A fit to `prices` at `points`, judged on the `truth` at `checks`, which it has not seen.

    Each check stands for a share of the scenarios. The pricer failed at `unpriced`.
    """

    model: KernelRegressor | OutputFits
    shape: Shape
    scenarios: Array
    points: Array
    prices: Array
    unpriced: Array
    checks: Array
    shares: Array
    truth: Array
    noise: Array
    given_tolerance: float | None

    @cached_property
    def errors(self) -> Array:
        return (self.model.predict(self.checks) - self.truth).reshape(len(self.checks), -1)

    @cached_property
    def tolerance(self) -> Array:
        """Among P outputs, one matters as it does to their total, or up to P times its own size."""
        if self.given_tolerance is not None:
            return np.full(len(self.noise), self.given_tolerance)
        moves = (self.truth - self.shares @ self.truth).reshape(len(self.checks), -1)
        own, total = np.sqrt(self.shares @ moves**2), np.sqrt(self.shares @ moves.sum(axis=1) ** 2)
        spread = np.clip(total, own, len(own) * own)
        # An option that is worthless in every scenario has no spread to measure against.
        return np.maximum(_DEFAULT_TOLERANCE * spread, 1e-6 * np.abs(self.prices).max(axis=0))

    def sizes(self, errors: Array, outputs: np.ndarray) -> Array:
        """Each row's worst error beyond the noise, in tolerances."""
        noise = self.noise[outputs]
        noise = np.clip(
            1.5 * np.median(np.abs(errors), axis=0), noise, 3 * noise
        )  # better measured
        beyond = np.maximum(np.abs(errors) - _NOISES * noise, 0)
        return (beyond / np.maximum(self.tolerance[outputs], 1e-100)).max(axis=1)

    @cached_property
    def parts(self) -> list[Part]:
        return list(self._parts())

    def _parts(self) -> Iterator[Part]:
        width = self.points.shape[1]
        for outputs, columns, model in pieces(self.model):
            groups, widen = np.array_split(outputs, len(model.expansions_)), np.eye(width)[columns]
            for expansion, own in zip(model.expansions_, groups, strict=True):
                sizes = self.sizes(np.vstack([expansion.residuals, self.errors[:, own]]), own)
                barred = self.unpriced
                if sizes.max() > 1 / 4:
                    barred = np.vstack([barred, self._cliffs(model, columns, outputs, own)])
                points = np.vstack([expansion.left_out() @ widen, self.checks, barred])
                sizes = np.append(sizes, np.full(len(barred), np.inf))
                yield Part(expansion.axes() @ widen, points, sizes)

    def _cliffs(
        self, model: KernelRegressor, columns: np.ndarray, outputs: np.ndarray, own: np.ndarray
    ) -> Array:
        """Scenarios on a jump. Close pairs on each side of it hide it when one point is left out."""
        values = self.scenarios[:, columns]
        slopes = model.gradient(values).reshape(len(values), len(outputs), -1)
        slopes = np.abs(slopes[:, np.isin(outputs, own)] * values.std(axis=0)).max(axis=2)
        return self.scenarios[(slopes > _CLIFF * self.tolerance[own]).any(axis=1)]

    @cached_property
    def region(self) -> Region:
        return Region.around(np.vstack([self.points, self.checks]), self.shape, self.parts)

    @cached_property
    def failing_share(self) -> float:
        return float(np.mean(~self.region.holds(self.scenarios)))

    def rmse(self) -> Array:
        """Noise is not the fit's error, but a share of it, the leverage, passes into the fit."""
        squares = self.shares @ self.errors**2
        if not self.noise.any():
            return np.sqrt(squares)
        fitted = ((self.model.predict(self.points) - self.prices) ** 2).mean(axis=0)
        left_out = np.empty(len(squares))
        for outputs, _, model in pieces(self.model):
            left_out[outputs] = np.ravel(model.loo_error_) ** 2
        noise = np.sqrt(
            fitted * left_out
        )  # the one is too small by as much as the other is too large
        return np.sqrt(
            np.where(self.noise > 0, np.maximum(left_out - noise, squares - 2 * noise), squares)
        )

    def wrong_share(self) -> float:
        """The most scenarios, at 95% confidence, that miss the tolerance (Clopper and Pearson)."""
        count, outputs = 1 / self.shares.max(), np.arange(len(self.noise))
        missed = count * self.shares @ (self.sizes(self.errors, outputs) > 1)
        return float(betaincinv(missed + 1, max(count - missed, 1e-9), 0.95))


def judge_table(
    scenarios: Array,
    prices: Array,
    shape: Shape,
    checks: int | None,
    tolerance: float | None,
    rng: np.random.Generator,
) -> Judged:
    """Fit rows that are priced already, and check on a few that are held out."""
    count = checks or min(max(int(CHECK_SHARE * len(scenarios)), 1), _MOST_CHECKS)
    failed = failed_rows(prices)
    unpriced, scenarios, prices = scenarios[failed], scenarios[~failed], prices[~failed]
    rows, shares = choose_checks(shape.radii(scenarios), min(count, len(scenarios) // 2), rng)
    points, values = np.delete(scenarios, rows, axis=0), np.delete(prices, rows, axis=0)
    model = KernelRegressor().fit(points, values)
    noise = np.zeros(prices[0].size)
    return Judged(
        model,
        shape,
        scenarios[:_SURVEYED],
        points,
        values,
        unpriced,
        scenarios[rows],
        shares,
        prices[rows],
        noise,
        tolerance,
    )


class EngineStudy:
    """The steps of learning one pricer on (N, D) scenarios, from a purse that may be unlimited."""

    def __init__(
        self,
        calls: PaidCalls,
        scenarios: Array,
        shape: Shape,
        purse: Purse,
        rng: np.random.Generator,
    ) -> None:
        self.calls, self.scenarios, self.shape, self.purse, self.rng = (
            calls,
            scenarios,
            shape,
            purse,
            rng,
        )
        self.price: Callable[[Array], Array] = purse.pricer(calls)
        self.spreads = scenarios[:_SURVEYED].std(axis=0) * shape.continuous
        self.narrow: bool | None = (
            None  # whether a feature is too narrow to fence; None: not tested
        )

    def learn(self, design: str, checks: int | None, tolerance: float | None) -> Judged:
        """With no budget it sets its own, and goes beyond that where refining beats repricing."""
        scenarios, purse, own_budget = self.scenarios, self.purse, self.purse.budget == np.inf
        radii = self.shape.radii(scenarios)
        noise, reads = self._inspect(scenarios[radii.argmin()], design == "wide")
        if own_budget:
            search = 0 if reads.all() else purse.asked
            purse.budget = search + default_budget(reads.sum(axis=1).max()) + (checks or 0)
            purse.budget += _NOISY_EXTRA * bool(noise.any())
        share = CHECK_SHARE / 2 if noise.any() else CHECK_SHARE  # a noisy check says little
        count = checks or int(
            min(max(share * (purse.left + NOISE_CALLS), 2), len(radii) / 2, _MOST_CHECKS)
        )
        rows, shares = choose_checks(
            radii, min(count, len(radii) - 3 * (design != "wide")), self.rng
        )
        truth = self.price(scenarios[rows])
        priced = self._enough(truth, "scenarios")
        self.unseen = np.delete(scenarios, rows, axis=0)
        empty = Judged(
            KernelRegressor(),
            self.shape,
            scenarios[:_SURVEYED],
            scenarios[:0],
            truth[:0],
            scenarios[rows[~priced]],
            scenarios[rows[priced]],
            shares[priced] / shares[priced].sum(),
            truth[priced],
            noise,
            tolerance,
        )
        staged = design == "wide" and not own_budget and not noise.any()
        first = int(_FIRST_SHARE * purse.left) if staged else purse.left
        pool = scenarios if design == "wide" else self.unseen
        judged = self._add(empty, choose_design(design, pool, self.shape, first, self.rng), reads)
        if design == "wide":
            purse.budget += own_budget * 4 * _SUSPECTS
            judged = self._refine(judged, reads, own_budget)
        return judged

    def _inspect(self, centre: Array, search: bool) -> tuple[Array, np.ndarray]:
        """Each output's noise, (P,), and the columns that it reads, (P, D)."""
        purse, scenarios = self.purse, self.scenarios
        if purse.left >= 3 * NOISE_CALLS:
            noise = measure_noise(self.price, centre, self.spreads / 2)
        else:
            noise = np.zeros(self.price(centre[None]).size)
        reads, allowance = np.ones((len(noise), len(centre)), bool), int(_SEARCH_SHARE * purse.left)
        if search and len(noise) > 1 and _FEW_COLUMNS < len(centre) < allowance:
            task = self.calls, probes(scenarios, self.shape, self.rng)[:3], noise, len(noise)
            (found,) = find_factors(purse, [task], allowance)
            reads = found | (np.ptp(scenarios, axis=0) == 0) | ~found.any(axis=1, keepdims=True)
        return noise, reads

    def _enough(self, prices: Array, what: str) -> np.ndarray:
        priced = ~failed_rows(prices)
        if priced.sum() < len(priced) / 2 or not priced.any():
            raise ValueError(
                f"The pricer failed (an exception, NaN or inf) for {(~priced).sum()} of "
                f"{len(priced)} {what}. If they are too wide for it, design='discrepancy' stays "
                "among the scenarios."
            )
        return priced

    def _add(self, judged: Judged, new: Array, reads: np.ndarray) -> Judged:
        """Price more points, and fit again."""
        prices = self.price(new)
        priced = (
            ~failed_rows(prices) if len(judged.points) else self._enough(prices, "design points")
        )
        points, values = (
            np.vstack([judged.points, new[priced]]),
            np.concatenate([judged.prices, prices[priced]]),
        )
        unpriced = np.vstack([judged.unpriced, new[~priced]])
        grown, noisy = (
            replace(judged, points=points, prices=values, unpriced=unpriced),
            judged.noise.any(),
        )
        smooth = replace(grown, model=fit_outputs(points, values, reads, noisy))
        if not len(judged.points) or not reads.all() or smooth.failing_share < _RINGING:
            return smooth
        rough = replace(grown, model=fit_outputs(points, values, reads, noisy, "exponential"))
        return min(smooth, rough, key=lambda fit: fit.failing_share)

    def _refine(self, judged: Judged, reads: np.ndarray, own_budget: bool) -> Judged:
        """Spend what is left on the scenarios that would otherwise go to the pricer."""
        purse, surveyed = self.purse, self.unseen[:_SURVEYED]
        for rounds in range(_ROUNDS, 0, -1):
            self._look_around_misses(judged)
            if self.narrow or not len(surveyed):
                break
            failing = np.flatnonzero(~judged.region.holds(surveyed))
            if own_budget and len(failing) <= _ROUND / 2:
                break
            purse.budget += own_budget * _ROUND
            count = _ROUND if own_budget else purse.left // rounds
            filling = 0 if own_budget or len(failing) > count else purse.left - len(failing)
            if len(failing) > count:
                failing = self._most_doubted(judged, surveyed, failing, count)
            wide = choose_design("wide", self.scenarios, self.shape, max(filling, 2), self.rng)
            if not len(new := np.vstack([surveyed[failing], wide[:filling]])):
                break
            judged, surveyed = self._add(judged, new, reads), np.delete(surveyed, failing, axis=0)
        self._look_around_misses(judged)
        return judged

    def _most_doubted(
        self, judged: Judged, scenarios: Array, failing: np.ndarray, count: int
    ) -> np.ndarray:
        """The `count` of the `failing` rows that teach most; failing that, the farthest out."""
        offers, weights = [], np.isin(np.arange(len(scenarios)), failing).astype(float)
        for outputs, columns, model in pieces(judged.model):
            own = scenarios[:, columns]
            for output, seen in zip(outputs, evidence(model, own), strict=True):
                scaled = seen._replace(errors=seen.errors / max(judged.tolerance[output], 1e-100))
                if len(outputs) == len(judged.noise) == 1 or np.abs(scaled.errors).max() > 1:
                    offers.append(Doubt(own, scaled, weights, self.rng).offer(count))
        doubted = np.concatenate(share_out(offers, count)) if offers else np.empty(0, int)
        outlying = failing[np.argsort(-self.shape.radii(scenarios[failing]))]
        return np.array(list(dict.fromkeys([*doubted, *outlying[:count]]))[:count], int)

    def _look_around_misses(self, judged: Judged) -> None:
        """Is a gross miss a spike? Then the feature may run anywhere between the priced points.

        Two calls on each side predict the price at the miss from the left, from the right, and
        from both. At a jump, a kink or a mere bend, one of the three is right.
        """
        priced = np.vstack([judged.points, judged.checks])
        prices = np.concatenate([judged.prices, judged.truth]).reshape(len(priced), -1)
        sizes = np.zeros(len(priced))
        for part in judged.parts:
            own = np.nan_to_num(part.sizes, posinf=0)
            for row in np.flatnonzero(own > _GROSS):
                twin = np.square((priced - part.points[row]) @ part.axes.T).sum(axis=1).argmin()
                sizes[twin] = max(sizes[twin], own[row])
        suspects = np.argsort(-sizes)[: min(_SUSPECTS, np.count_nonzero(sizes))]
        if self.narrow is not None or not len(suspects):
            return
        if self.purse.left < 4 * len(suspects):
            self.narrow = bool(
                sizes.max() > 2 * _GROSS
            )  # untested, a very large miss is not trusted
            return
        stride = _STRIDE * self.spreads * np.linspace(1, 0.6, len(self.spreads))
        around = priced[suspects, None] + np.outer([-2, -1, 1, 2], stride)
        around = np.clip(around, self.shape.low, self.shape.high).reshape(-1, len(stride))
        weights = np.array([[-1, 2, 0, 0], [0, 0, 2, -1], [-1 / 6, 2 / 3, 2 / 3, -1 / 6]])
        guesses = weights @ self.price(around).reshape(len(suspects), 4, -1)
        gaps = np.abs(guesses - prices[suspects, None]).min(axis=1) - 2 * _NOISES * judged.noise
        self.narrow = bool(
            (gaps > judged.tolerance * np.maximum(sizes[suspects, None] / 4, 1)).any()
        )
