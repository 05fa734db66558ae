"""The share of the given scenarios at or below a target, from the prices of a few of them.

The scenarios are ranked by the surrogate and cut into strata, small in the tails. The surrogate's
count is corrected by a random sample of each stratum, which grows where the count is least sure.
"""

import numpy as np

from kfin.checks import Array
from kfin.pricing.reverse.surfaces import Surface

MAX_COUNTED_SCENARIOS = 20_000  # priced for the frequencies of one reverse stress test

_FIRST_STRATUM, _GROWTH = 8, 1.3  # scenarios in the outermost stratum, and the ratio of the ranks
_PRECISION = 0.06  # the count's relative standard error, so that it is right to 20%
_CAUTION = 3  # the surrogate's errors are allowed to be this many times those of the checks
_RULE_OF_THREE = 3  # what a sample has not seen is under 3 of its intervals, at 95% confidence
_PRIOR_ERRORS = 0.5  # Jeffreys's: what is assumed of a stratum in which none has been found


class Census:
    """Scenarios, their `predicted` (N, P) values, and the real ones, in `values`, where `priced`.

    Values are in units of `spread`. `misses` are the sizes of errors of the surrogate that have
    been seen, or that should be allowed for.
    """

    def __init__(
        self, scenarios: Array, predicted: Array, surface: Surface, spread: Array, seed: int
    ) -> None:
        self.scenarios, self.predicted, self.surface, self.spread = (
            scenarios,
            predicted,
            surface,
            spread,
        )
        count = len(scenarios)
        self.values, self.priced, self.failed = predicted.copy(), *np.zeros((2, count), bool)
        self.shuffled, self.misses, self.checks = (
            np.random.default_rng(seed).permutation(count),
            np.zeros(1),
            0,
        )
        steps = np.arange(np.log(count / 2 / _FIRST_STRATUM) / np.log(_GROWTH) + 1)
        ends = np.cumsum(_FIRST_STRATUM * _GROWTH**steps).astype(int)
        ends = ends[ends < count / 2]
        self.edges = np.r_[0, ends, count - ends[::-1]]
        self.sizes = np.diff(np.r_[self.edges, count])
        strata = np.empty(count, np.int16)
        strata[np.argsort(predicted.sum(axis=1))] = np.arange(len(self.edges)).repeat(self.sizes)
        self.rows = self.shuffled[np.argsort(strata[self.shuffled], kind="stable")]

    def price(self, rows: np.ndarray) -> None:
        """Learn the real values of some scenarios. One that fails keeps the surrogate's."""
        if len(rows := rows[~self.priced[rows]]):
            values = self.surface.prices(self.scenarios[rows]) / self.spread
            self.priced[rows], self.failed[rows] = True, np.isnan(values).any(axis=1)
            self.values[rows] = np.where(np.isnan(values), self.predicted[rows], values)

    def check(self, count: int, worst: float) -> None:
        """Price a random sample, and allow for its errors and for the `worst` seen elsewhere."""
        self.price(rows := self.shuffled[:count])
        errors = np.abs(self.values - self.predicted)[rows].max(axis=1)
        self.misses, self.checks = np.sort(np.r_[_CAUTION * errors, worst]), len(rows)

    def settle(self, target: Array) -> None:
        """Price scenarios until the count of the nearer tail is as precise as is asked."""
        while (left := MAX_COUNTED_SCENARIOS + self.checks - self.priced.sum()) > 0:
            count, variances, below, above = self._count(target)
            count, unseen = min(
                (count, below), (len(self.priced) - count, above), key=lambda x: x[0]
            )
            # An error of half a scenario is none.
            allowed, doubts = max(_PRECISION * count, 1 / 2) ** 2, variances + (unseen / 4) ** 2
            if max(variances.sum(), doubts.max()) <= allowed:
                return
            wanted = []
            for stratum in np.flatnonzero(doubts >= doubts.max() / 4):
                rows = self.rows[self.edges[stratum] :][: self.sizes[stratum]]
                wanted.append(rows[~self.priced[rows]][: 2 + self.priced[rows].sum() // 2])
            self.price(np.concatenate(wanted)[:left])

    def frequency(self, target: Array) -> Array:
        """The share at or below a (P,) target, and the ends of its 95% interval."""
        count, variances, *unseen = self._count(target)
        down, up = np.hypot(2 * np.sqrt(variances.sum()), np.max(unseen, axis=1))
        sure = self.priced & ~self.failed
        least = np.sum((self.values[sure] <= target).all(axis=1))
        shares = np.clip([count, count - down, count + up], least, least + np.sum(~sure))
        return shares / len(sure)

    def _count(self, target: Array) -> tuple[float, Array, Array, Array]:
        """The estimate; by stratum its variance, and how far below and above it could be unseen."""
        margins, priced = (target - self.predicted).min(axis=1)[self.rows], self.priced[self.rows]
        foreseen, met = margins >= 0, (self.values <= target).all(axis=1)[self.rows]
        doubt = 1 - np.searchsorted(self.misses, np.abs(margins), "right") / len(self.misses)
        sampled, hits, gained, lost, expected, unpriced_hits = np.add.reduceat(
            np.array(
                [priced, met, met & ~foreseen, foreseen & ~met, doubt / 2, met & ~priced], float
            ),
            self.edges,
            axis=1,
        )
        left, seen = self.sizes - sampled, np.maximum(sampled, 1)
        correction = np.clip(left * (gained - lost) / seen, -unpriced_hits, left - unpriced_hits)
        # With no error seen, the prior counts as a sample that shows as many as `misses` imply.
        prior = _PRIOR_ERRORS * self.sizes / np.maximum(expected, 1e-12) * (gained + lost == 0)
        rate = (gained + lost + _PRIOR_ERRORS) / (sampled + prior + 1)
        variances = left * rate * (1 - rate) * (1 + left / (sampled + prior + 1))
        unseen = _RULE_OF_THREE * np.minimum(left / seen, len(priced) / max(self.checks, 1))
        unseen = np.minimum(unseen * (self.checks > 0), [unpriced_hits, left - unpriced_hits])
        return float(np.sum(hits + correction)), variances, unseen[0], unseen[1]
