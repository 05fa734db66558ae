"""Learn one pricer: check it, find its outputs' factors, fit, and refine where the fit fails."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kfin.arrays import Array
from kfin.pricing.calls import failed_rows
from kfin.pricing.learning.audit import (
    CHECK_SHARE,
    CLEAN,
    MOST_CHECKS,
    SURVEYED,
    Audit,
    Exam,
    Priced,
)
from kfin.pricing.learning.design import Shape, choose_checks, choose_design
from kfin.pricing.learning.doubt import Doubt, evidence, share_out
from kfin.pricing.learning.factors import find_factors, probes
from kfin.pricing.learning.noise import NOISE_CALLS, NOISES, measure_noise
from kfin.pricing.learning.outputs import fit_outputs, fit_piece, pieces
from kfin.pricing.paid import Purse
from kfin.pricing.record import PaidCalls

_FEW_COLUMNS = 4  # with no more, a fit finds its own factors
_SEARCH_SHARE, _FIRST_SHARE = 0.3, 0.75  # of a budget: for factors, and before any refinement
_SPARSE_SHARE = 0.6  # of a default budget suffices, once each output's few factors are known
_FAINT = 1e-3  # of the prices' range over half a deviation: noise too small to plan for
_NOISY_EXTRA = 95  # calls more by default, since noise must be averaged
_ROUNDS, _ROUND = 3, 60  # of refinement, and the calls of one beyond a default budget
_TOO_FEW = 90  # failing scenarios: repricing them costs no more than a round and what it leaves
_RINGING = 0.03  # of the scenarios: if more fail, a smooth kernel may be ringing round a jump
_GROSS = 2  # tolerances: a miss that may be a feature of its own
_SUSPECTS, _STRIDE = 4, 0.4  # the worst misses, and how far around them to look, in deviations
# From the prices at these strides: the price between them, as the left, the right and all see it.
_STRIDES = np.array([-2, -1, 1, 2])
_GUESSES = np.array([[-1, 2, 0, 0], [0, 0, 2, -1], [-1 / 6, 2 / 3, 2 / 3, -1 / 6]])
_NOISY_CHECKS = 1 / 4  # of the usual number: a noisy check says little
_MOST_RESERVED = 1 / 8  # of a budget, to look around gross misses
_SPIKE = 1 / 4  # of a miss: a gap from all three guesses that no jump, kink or bend leaves


def default_budget(width: int) -> int:
    """300 calls, or 40 a column if that is more, up to what one exact solve takes."""
    return min(max(300, 40 * width), 3000)


@dataclass(eq=False)
class EngineStudy:
    """The steps of learning one pricer on (N, D) scenarios, from a purse that may be unlimited."""

    calls: PaidCalls
    scenarios: Array
    shape: Shape
    purse: Purse
    rng: np.random.Generator
    noisy: bool = False  # as a rule, and not just in an odd output
    narrow: bool | None = None  # whether it has a feature too narrow to fence; None: not tested

    def learn(self, design: str, checks: int | None, tolerance: float | None) -> Audit:
        """With no budget it sets its own, and goes beyond that where refining beats repricing."""
        scenarios, purse, radii = self.scenarios, self.purse, self.shape.radii(self.scenarios)
        wide, own_budget = design == "wide", purse.budget == np.inf
        noise, reads = self._inspect(scenarios[radii.argmin()], search=wide)
        self.noisy = noisy = bool(np.median(noise) > 0)
        if own_budget:
            usual = default_budget(reads.sum(axis=1).max())
            purse.budget = usual if reads.all() else purse.asked + int(_SPARSE_SHARE * usual)
            purse.budget += (checks or 0) + _NOISY_EXTRA * noisy
        share = CHECK_SHARE * (_NOISY_CHECKS if noisy else 1)
        usual = int(min(max(share * (purse.left + NOISE_CALLS), 2), len(radii) / 2, MOST_CHECKS))
        count = min(checks or usual, len(radii) if wide else len(radii) - 3)
        rows, shares = choose_checks(radii, count, self.rng)
        truth = self._price_most(scenarios[rows])
        shares, unseen = shares[~failed_rows(truth)], np.delete(scenarios, rows, axis=0)
        checked = Priced.of(scenarios[rows], truth)
        exam = Exam(scenarios, self.shape, checked, shares / shares.sum(), noise, tolerance)

        own_budget &= not noisy  # noise is no reason to go beyond it
        first = int(_FIRST_SHARE * purse.left) if wide and not own_budget else purse.left
        design = "noisy" if wide and noisy else design
        points = choose_design(design, scenarios if wide else unseen, self.shape, first, self.rng)
        learned = Priced.of(points, self._price_most(points))
        audit = Audit(fit_outputs(*learned[:2], reads, noisy), learned, exam)
        if not wide:
            return audit
        purse.budget += own_budget * len(_STRIDES) * _SUSPECTS
        return self._refine(audit, reads, unseen[:SURVEYED], own_budget)

    @cached_property
    def _spreads(self) -> Array:
        return self.scenarios[:SURVEYED].std(axis=0) * self.shape.continuous

    def _price(self, points: Array) -> Array:
        return self.purse.price([(self.calls, points)])[0]

    def _price_most(self, points: Array) -> Array:
        failed = failed_rows(prices := self._price(points))
        if failed.mean() > 1 / 2:
            raise ValueError(
                f"The pricer failed (an exception, NaN or inf) for {failed.sum()} of {len(failed)} "
                "points. If they are too wide for it, pass design='discrepancy'."
            )
        return prices

    def _inspect(self, centre: Array, search: bool) -> tuple[Array, np.ndarray]:
        """Each output's noise, (P,), and the columns that it reads, (P, D)."""
        purse, scenarios = self.purse, self.scenarios
        if purse.left >= 3 * NOISE_CALLS:
            noise = measure_noise(self._price, centre, self._spreads / 2)
            seen = self.calls.prices[[row for row in purse.seen[self.calls] if row >= 0]]
            noise *= noise > _FAINT * np.ptp(seen, axis=0) if len(seen) else 0
        else:
            noise = np.zeros(self._price(scenarios[:3])[0].size)
        reads, allowance = np.ones((len(noise), len(centre)), bool), int(_SEARCH_SHARE * purse.left)
        if search and len(noise) > 1 and _FEW_COLUMNS < len(centre) < allowance:
            task = self.calls, probes(scenarios, self.shape)[:3], noise, ~reads
            (found,) = find_factors(purse, [task], allowance)
            reads = found | (np.ptp(scenarios, axis=0) == 0) | ~found.any(axis=1, keepdims=True)
        return noise, reads

    def _refine(self, audit: Audit, reads: np.ndarray, unseen: Array, own_budget: bool) -> Audit:
        """Spend what is left on scenarios that would go to the pricer, or else on the design."""
        purse, design = self.purse, "noisy" if self.noisy else "wide"
        for rounds in range(_ROUNDS, 0, -1):
            self._look_around_misses(audit)
            failing = np.flatnonzero(~audit.region.holds(unseen))
            if rounds == _ROUNDS and not reads.all():  # its smaller design counts on this round
                failing = np.arange(len(unseen))
            if self.narrow or (own_budget and len(failing) <= _TOO_FEW):
                break
            purse.budget += own_budget * _ROUND
            spare = purse.left - (0 if own_budget else self._reserve(audit))
            count = _ROUND if own_budget else spare // rounds
            filling = 0 if own_budget or len(failing) > count else spare - len(failing)
            if len(failing) > count:
                failing = self._most_doubted(audit, unseen, failing, count)
            wide = choose_design(design, self.scenarios, self.shape, max(filling, 2), self.rng)
            if not len(new := np.vstack([unseen[failing], wide[:filling]])):
                break
            audit, unseen = self._with(audit, new, reads), np.delete(unseen, failing, axis=0)
        self._look_around_misses(audit)
        return audit

    def _reserve(self, audit: Audit) -> int:
        """Calls to hold back for a gross miss that the last points may bring."""
        clean = not self.noisy and max(part.sizes.max() for part in audit.parts) < CLEAN
        wanted = 0 if clean or self.narrow is not None else len(_STRIDES) * _SUSPECTS
        return int(min(wanted, _MOST_RESERVED * self.purse.budget, self.purse.left))

    def _with(self, audit: Audit, new: Array, reads: np.ndarray) -> Audit:
        """Price more points and fit again, with a rough kernel if that leaves less to reprice."""
        prices, exam, noisy = self._price(new), audit.exam, self.noisy
        learned = audit.learned.plus(Priced.of(new, prices))
        if not reads.all():
            missed = np.abs(audit.model.predict(new) - prices) > CLEAN * audit.tolerance
            kept = [piece for piece in pieces(audit.model) if not missed[:, piece.outputs].any()]
            return Audit(fit_outputs(*learned[:2], reads, noisy, kept), learned, exam)
        smooth = Audit(fit_piece(*learned[:2], noisy), learned, exam)
        if smooth.failing_share < _RINGING:
            return smooth
        rough = Audit(fit_piece(*learned[:2], noisy, "exponential"), learned, exam)
        return min(smooth, rough, key=lambda fit: fit.failing_share)

    def _most_doubted(
        self, audit: Audit, rows: Array, failing: np.ndarray, count: int
    ) -> np.ndarray:
        """The `count` of the `failing` rows that teach most; failing that, the farthest out."""
        offers, weights = [], np.isin(np.arange(len(rows)), failing).astype(float)
        for outputs, columns, model in pieces(audit.model):
            for output, seen in zip(outputs, evidence(model, rows[:, columns]), strict=True):
                scaled = seen._replace(errors=seen.errors / audit.tolerance[output])
                if len(audit.tolerance) == 1 or np.abs(scaled.errors).max() > CLEAN:
                    offers.append(Doubt(rows[:, columns], scaled, weights, self.rng).offer(count))
        doubted = np.concatenate(share_out(offers, count)) if offers else np.empty(0, int)
        outlying = failing[np.argsort(-self.shape.radii(rows[failing]))]
        return np.array(list(dict.fromkeys([*doubted, *outlying[:count]]))[:count], int)

    def _look_around_misses(self, audit: Audit) -> None:
        """Is a gross miss a spike? Then the feature may run anywhere between the priced points.

        Two calls on each side predict the price at the miss from the left, from the right, and
        from both. At a jump, a kink or a mere bend, one of the three is right.
        """
        points, prices, _ = audit.learned.plus(audit.exam.checks)
        sizes = np.zeros(len(points))
        for part in audit.parts:
            for row in np.flatnonzero(np.isfinite(part.sizes) & (part.sizes > _GROSS)):
                twin = np.square((points - part.points[row]) @ part.axes.T).sum(axis=1).argmin()
                sizes[twin] = max(sizes[twin], part.sizes[row])
        suspects = np.argsort(-sizes)[: min(_SUSPECTS, np.count_nonzero(sizes))]
        if self.narrow is not None or not len(suspects):
            return
        suspects = suspects[: self.purse.left // len(_STRIDES)]
        if not len(suspects):  # untested, the worst is assumed
            self.narrow = bool(sizes.max() > 2 * _GROSS)
            return
        stride = _STRIDE * self._spreads * np.linspace(1, 0.6, len(self._spreads))
        around = points[suspects, None] + np.outer(_STRIDES, stride)
        around = np.clip(around, self.shape.low, self.shape.high).reshape(-1, len(stride))
        guesses = _GUESSES @ self._price(around).reshape(len(suspects), len(_STRIDES), -1)
        gaps = np.abs(guesses - prices[suspects].reshape(len(suspects), 1, -1)).min(axis=1)
        least = audit.tolerance * np.maximum(_SPIKE * sizes[suspects, None], 1)
        self.narrow = bool((gaps > least + 2 * NOISES * audit.exam.noise).any())
