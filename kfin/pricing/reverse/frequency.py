"""The share of the given scenarios at or below a target, by a stratified estimate.

The scenarios are ranked by the fit and cut into strata, which widen away from the target. The
fit's count in each is corrected by a random sample, which grows where the variance is largest.
Until a stratum shows a mistake, its chance of one is Φ(-|fit - target| / error), as in AK-MCS: so
a good fit needs few prices or none, and a bad one ends in plain stratified sampling. So does a book
that jumps, where the fit's errors say nothing.

References
----------
Echard, Gayton and Lemaire (2011), AK-MCS: an active learning reliability method combining Kriging
and Monte Carlo simulation.
"""

import numpy as np
from scipy.special import ndtr

from kfin.arrays import Array, Indices, Mask
from kfin.pricing.reverse.response import TOLERANCE, Response
from kfin.pricing.reverse.space import TINY
from kfin.pricing.store.valuer import refuse_failures

THOROUGH_CHECKS = 200  # a loss that none of so many scenarios shows is in under 1.5% of them

_GROWTH = 1.4  # of each stratum over the last
_CAUTION = 1.5  # the least factor on the fit's standard errors, since they have heavy tails
_PRECISION = 0.05  # the count's relative standard error: four of them come to 20%


class Sample:
    """The (N, D) given scenarios in a random order, with their `values` where `priced`.

    The first `checks` are priced whatever the fit says.
    """

    def __init__(self, scenarios: Array, real: Response) -> None:
        self.scenarios = scenarios
        self.real = real
        self.points = real.space.points(scenarios)
        self.priced = np.zeros(len(scenarios), bool)
        self.values = np.zeros((len(scenarios), len(real.scale)))
        self.checks = 0

    def price(self, rows: Indices) -> None:
        """Learn the real values of some scenarios. Any could be in the tail, so none may fail."""
        rows = rows[~self.priced[rows]]
        if len(rows):
            values = self.real.at(self.scenarios[rows])
            refuse_failures(values, self.scenarios[rows])
            self.record(rows, values)

    def record(self, rows: Indices | slice, values: Array) -> None:
        """Keep the real values of some scenarios."""
        self.values[rows] = values
        self.priced[rows] = True
        self.real.record(self.points[rows], values)

    def check(self, count: int) -> None:
        """Price a random sample."""
        self.checks = count
        self.price(np.arange(len(self.priced))[:count])

    def frequency(
        self, target: Array, predictions: Array, errors: Array | float, noise: Array, most: float
    ) -> Array:
        """The share at or below a (P,) target, and the ends of its 95% interval.

        `predictions` are the fit's values, with standard `errors`. A price within `noise` of its
        prediction confirms it. Pricing stops at `most` priced scenarios, or with n checks at n²/2.
        """
        total = len(predictions)
        errors = errors + TOLERANCE
        margins = (target + TOLERANCE - predictions).min(axis=1)
        expected = margins >= 0
        ranks = np.argsort(np.argsort(-margins)) + 0.5 - expected.sum()
        strata = 2 * (np.log1p(np.abs(ranks)) // np.log(_GROWTH)).astype(int) + expected
        while True:
            unpriced = ~self.priced
            misses = self.priced * (np.abs(self.values - predictions) - noise).max(axis=1)
            inflation = max(_CAUTION, np.max(misses / errors) / 3)
            chances = ndtr(-np.abs(margins) / (inflation * errors))
            wrong = (misses > 0) & ((self.values <= target + TOLERANCE).all(axis=1) != expected)
            count, variances, sizes = _stratified_count(
                strata, self.priced, expected, wrong, chances
            )
            tail = min(count, total - count)
            is_precise = variances.sum() <= max(_PRECISION * tail, 0.5) ** 2
            if is_precise or self.priced.sum() >= min(most, (self.checks or total) ** 2 / 2):
                break
            worst = variances.argmax()
            self.price(np.flatnonzero((strata == worst) & unpriced)[: 1 + int(sizes[worst]) // 2])
        # By the rule of three, what n checks have not shown is in under 3/n of the scenarios.
        unseen = (
            3 * unpriced.sum() / (self.checks or np.inf) * np.array([count > tail, count == tail])
        )
        below, above = np.hypot(2 * np.sqrt(variances.sum()), unseen)
        least = np.sum((expected ^ wrong) & self.priced)
        counts = [np.round(count), np.floor(count - below), np.ceil(count + above)]
        return np.clip(counts, least, least + unpriced.sum()) / total


def _stratified_count(
    strata: Indices, priced: Mask, expected: Mask, wrong: Mask, chances: Array
) -> tuple[float, Array, np.ndarray]:
    """The count at or below the target; and by stratum, its variance and sample size.

    The fit has `expected` some to be, and was `wrong` about some that are `priced`. It gives each
    of the others its `chances` of a mistake. The odd strata are those that it expects.

    Mistakes are Poisson, and their rate in a stratum has a gamma posterior of shape a = mistakes
    + ½ and rate b = `weights`. So their number among m unpriced scenarios is negative binomial,
    with variance m (a / b) (1 + m / b).
    """
    # A stratum's random sample ends at its first scenario that has no price.
    ends = np.full(strata.max() + 1, len(strata))
    np.minimum.at(ends, strata[~priced], np.flatnonzero(~priced))
    sampled = np.arange(len(strata)) < ends[strata]
    parts = (~priced, ~priced * chances, sampled, sampled & wrong)
    left, prior, sizes, mistakes = (np.bincount(strata, part) for part in parts)
    # Until a mistake is seen, the prior's mean is the fit's own chance of one.
    weights = sizes + 1 + (mistakes == 0) * left / (2 * prior + TINY)
    variances = left * (mistakes + 0.5) / weights * (1 + left / weights)
    # Strata with no sample lie side by side, so the fit may be wrong about them all at once.
    untested = prior * (sizes == 0)
    variances += untested * untested.sum()
    # The rate holds for all outside the sample. Those priced for other reasons are not typical.
    rest = np.bincount(strata, ~sampled)
    known = np.bincount(strata, ~sampled & wrong)
    corrections = np.clip(rest * mistakes / sizes.clip(min=1) - known, 0, left)
    count = np.sum(expected ^ wrong) + corrections[::2].sum() - corrections[1::2].sum()
    return count, variances, sizes
