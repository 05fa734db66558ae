"""Active learning of one pricer, by a two-stage design with a hold-out set.

1. Measure the pricer's `noise`. If it has several outputs, find each one's active inputs
   (`screening`).
2. Price a hold-out set of the scenarios, which no fit sees.
3. Price a space-filling `design`, fit it, and find the fit's validated region (`validation`).
4. Price some of the scenarios outside that region, and fit again. They would go to the pricer
   anyway. A random choice among them does as well as one by posterior variance. Within a budget,
   they take the place of up to a quarter of the design.
5. Test the largest errors for a feature that is too narrow for any region to exclude (`spikes`).

The designs of LeFloch et al. stop after step 3. A book has its own `loop`, since it needs the tail
of a total and not every price to a tolerance.

References
----------
LeFloch, Mercier and Miryusupov (2024), Extrapolation and generative algorithms for three
applications in finance.
"""

from dataclasses import dataclass

import numpy as np

from kfin.arrays import Array, Mask
from kfin.pricing.calls import failed_rows
from kfin.pricing.learning.design import choose_design
from kfin.pricing.learning.noise import NOISE_CALLS, measure_noise
from kfin.pricing.learning.outputs import fit_outputs
from kfin.pricing.learning.screening import (
    SCREENING_SHARE,
    Screening,
    find_factors,
    probes,
    with_unprobed,
)
from kfin.pricing.learning.shape import SURVEYED, Shape
from kfin.pricing.learning.spikes import SPIKE_CALLS, has_spike
from kfin.pricing.learning.validation import (
    HoldOut,
    Priced,
    Validation,
    hold_out_rows,
    usual_checks,
)
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import Valuer

_FEW_COLUMNS = 4  # with no more, a fit finds its own factors
_AFTER_SCREENING = 0.75  # of a default budget is left, however much screening takes
_SECOND_STAGE = 120  # calls beyond a default budget, if more scenarios than that would be repriced
_RINGING = 0.03  # of the scenarios: what the exponential kernel must save, as its Greeks are poor
_FAINT = 1e-3  # of the prices' range over half a deviation: noise too small to plan for
_NOISY_EXTRA = 95  # calls more by default, since noise must be averaged


def default_budget(width: int) -> int:
    """300 calls, or 40 a column if that is more, up to what one exact solve takes."""
    return min(max(300, 40 * width), 3000)


@dataclass(frozen=True)
class PricerLearner:
    """Learns the pricer of a `table` on (N, D) scenarios. It sets the valuer's budget, if none."""

    table: Valuations
    scenarios: Array
    shape: Shape
    valuer: Valuer
    rng: np.random.Generator

    def run(
        self, design: str, checks: int | None, tolerance: float | None
    ) -> tuple[Validation, bool]:
        """The validated fit, and whether the price has a spike."""
        valuer = self.valuer
        is_uncapped = valuer.budget == np.inf
        valuer.budget -= checks or 0  # so that the first step cannot spend them
        noise = self._noise()
        is_noisy = bool(np.median(noise) > 0)
        active = self._active_inputs(noise, screens=design == "wide")
        if is_uncapped:
            usual = default_budget(active.sum(axis=1).max())
            valuer.budget = max(usual, valuer.asked + int(_AFTER_SCREENING * usual))
            valuer.budget += _NOISY_EXTRA * is_noisy
        valuer.budget += checks or 0

        # A noisy check says little, so it gets fewer.
        count = checks or usual_checks(valuer.budget / (4 if is_noisy else 1))
        most = len(self.scenarios) - 3 if checks else len(self.scenarios) // 2
        rows = hold_out_rows(self.scenarios, self.shape, min(count, most), self.rng)
        checked = self._price_most(self.scenarios[rows])
        hold_out = HoldOut(self.scenarios, self.shape, checked, noise, tolerance)

        if design != "wide":
            unseen = np.delete(self.scenarios, rows, axis=0)
            points = choose_design(design, unseen, self.shape, valuer.left, self.rng)
            return _validated(self._price_most(points), active, hold_out), False
        design = "noisy" if is_noisy else design
        points = choose_design(design, self.scenarios, self.shape, valuer.left, self.rng)
        fit = self._two_stages(points, active, hold_out, may_exceed=is_uncapped and not is_noisy)
        return fit, has_spike(fit, self._price, valuer.left)

    def _two_stages(
        self, design: Array, active: Mask, hold_out: HoldOut, may_exceed: bool
    ) -> Validation:
        """Steps 3 and 4. If it `may_exceed` the budget, the whole design is priced first."""
        valuer = self.valuer
        is_later = (np.arange(len(design)) % 4 == 3) & (not may_exceed)
        fit = _validated(self._price_most(design[~is_later]), active, hold_out)
        checks = Valuations.of(hold_out.checks.points, hold_out.checks.prices)
        outside = fit.outside[checks.find(fit.outside) < 0]
        if may_exceed:
            count = _SECOND_STAGE * (len(outside) > _SECOND_STAGE)
            valuer.budget += count + SPIKE_CALLS
        else:
            count = valuer.left - min(SPIKE_CALLS, valuer.left // 2) * (not fit.is_smooth)
        points = np.vstack([self.rng.permutation(outside), design[is_later]])[:count]
        if not len(points):
            return fit
        return _validated(
            fit.learned.plus(Priced.of(points, self._price(points))), active, hold_out
        )

    def _price(self, points: Array) -> Array:
        return self.valuer.pricer(self.table)(points)

    def _price_most(self, points: Array) -> Priced:
        """Price the points, and raise if more than half of them fail."""
        prices = self._price(points)
        failed = failed_rows(prices)
        if failed.mean() > 1 / 2:
            raise ValueError(
                f"The pricer failed (an exception, NaN or inf) for {failed.sum()} of {len(failed)} "
                "points. If they are too wide for it, pass design='discrepancy'."
            )
        return Priced.of(points, prices)

    def _noise(self) -> Array:
        """Each output's noise, (P,), at the most usual scenario. A small budget assumes none."""
        scenarios = self.scenarios
        if self.valuer.left < 3 * NOISE_CALLS:
            return np.zeros(self._price(scenarios[:3])[0].size)
        centre = scenarios[self.shape.radii(scenarios).argmin()]
        deviations = scenarios[:SURVEYED].std(axis=0) * self.shape.continuous
        noise = measure_noise(self._price, centre, deviations / 2)
        seen = self.table.prices[list(self.valuer.seen[self.table])]
        return noise * (noise > _FAINT * np.ptp(seen, axis=0) if len(seen) else 0)

    def _active_inputs(self, noise: Array, screens: bool) -> Mask:
        """(P, D): the inputs that each output depends on. A lone output keeps them all."""
        scenarios = self.scenarios
        width = scenarios.shape[1]
        active = np.ones((len(noise), width), bool)
        allowance = int(SCREENING_SHARE * self.valuer.left)
        if screens and len(noise) > 1 and _FEW_COLUMNS < width < allowance:
            task = Screening(self.table, probes(scenarios, self.shape)[:3], noise, ~active)
            (active,) = find_factors(self.valuer, [task], allowance)
            return with_unprobed(active, scenarios)
        return active


def _validated(learned: Priced, active: Mask, hold_out: HoldOut) -> Validation:
    """A fit, with the exponential kernel if that leaves less to reprice, as next to a jump."""
    smooth = Validation(fit_outputs(learned.points, learned.prices, active), learned, hold_out)
    most = len(smooth.outside) - _RINGING * min(len(hold_out.scenarios), SURVEYED)
    if most < 0 or not active.all():
        return smooth
    model = fit_outputs(learned.points, learned.prices, active, "exponential")
    rough = Validation(model, learned, hold_out)
    return rough if len(rough.outside) <= most else smooth
