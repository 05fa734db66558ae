"""The share of the given scenarios at or below a target, from the prices of some of them.

The scenarios are ranked by the surrogate and cut into strata, small in the tails. The surrogate's
count is corrected by a random sample of each stratum, which grows where the count is least sure.
"""

import numpy as np

from kfin.arrays import Array
from kfin.pricing.paid import refuse_failures
from kfin.pricing.reverse.surfaces import Surface

MAX_COUNTED_PER_CHECK = 100  # scenarios priced for reverse stress frequencies, for each of `checks`

_FIRST_STRATUM, _GROWTH = 8, 1.4  # scenarios in the outermost stratum, and each next one's ratio
_RIGHT_TO, _PRECISION = 0.2, 0.06  # the count's relative error, and a standard error that gives it
_CAUTION = 2  # the surrogate may be wrong by this many times the worst that a check has shown
_TRUSTED_TO = 3  # times a book's own error: with 1, one interval in ten missed the true share
_RULE_OF_THREE = 3  # what a sample has not seen is under 3 of its intervals, at 95% confidence
_MOST_FAILURES = 0.05  # of the checked scenarios; with more, the pricer does not know the market
_PRIOR_ERRORS = 0.5  # Jeffreys's: what is assumed of a stratum in which none has been found
_UNSEEN_SPREAD = 4  # standard errors that span what a stratum may hide, as a 95% interval does
_WORTH_SAMPLING = 1 / 4  # of the largest doubt: strata with as much are sampled in the same round


class Census:
    """Scenarios and their (N, P) `values` in units of `spread`: real where `priced`, else guessed.

    `error` is the most by which a guess is taken to be wrong. With no `checks`, that is trusted.
    A price within `noise` of its guess bears it out.
    """

    def __init__(
        self,
        scenarios: Array,
        guesses: Array,
        real: Surface,
        spread: Array,
        noise: Array,
        seed: int,
    ) -> None:
        self.scenarios, self.surface, self.spread, self.noise = scenarios, real, spread, noise
        self.guesses, self.values, self.error, self.checks = guesses, guesses.copy(), 0.0, 0
        count = len(scenarios)
        self.priced, self.failed, self.picked = np.zeros((3, count), bool)
        self.shuffled = np.random.default_rng(seed).permutation(count)
        steps = np.arange(np.log(1 + count / _FIRST_STRATUM) / np.log(_GROWTH))
        ends = np.cumsum(_FIRST_STRATUM * _GROWTH**steps).astype(int)
        self.edges = np.r_[0, ends[ends < count / 2], count - ends[ends < count / 2][::-1]]
        self.sizes, self.strata = np.diff(np.r_[self.edges, count]), np.empty(count, np.int16)
        ranked = np.argsort(guesses.sum(axis=1))
        self.ranked = guesses[ranked]
        self.strata[ranked] = np.arange(len(self.edges)).repeat(self.sizes)
        self.rows = self.shuffled[np.argsort(self.strata[self.shuffled], kind="stable")]

    def price(self, rows: np.ndarray, at_random: bool = False) -> None:
        """Learn the real values of some scenarios. One that fails keeps its guess.

        Those that were picked on purpose say nothing about the rest of their stratum.
        """
        self.picked[rows] |= not at_random
        if len(rows := rows[~self.priced[rows]]):
            values = self.surface.prices(self.scenarios[rows]) / self.spread
            self.priced[rows], self.failed[rows] = True, np.isnan(values).any(axis=1)
            wrong = np.abs(values - self.guesses[rows]) > self.noise
            self.values[rows] = np.where(wrong, values, self.guesses[rows])
            if self.checks:
                worst = np.abs(self.values[rows] - self.guesses[rows]).max()
                self.error = max(self.error, _CAUTION * worst)

    def check(self, count: int) -> None:
        """Price a random sample, to see how wrong the guesses are."""
        if not self.priced.all():
            self.checks, rows = min(count, len(self.priced)), self.shuffled[:count]
            self.price(rows, at_random=True)
            if self.failed[rows].sum() > max(1, _MOST_FAILURES * self.checks):
                refuse_failures(np.where(self.failed[rows], np.nan, 0), self.scenarios[rows])

    def _margins(self, target: Array) -> tuple[Array, Array]:
        """How far each scenario is below a (P,) target, and how wrong that could be."""
        return (target - self.values).min(axis=1), self.error * ~self.priced

    def settle(self, target: Array, likely: np.ndarray | None = None) -> None:
        """Price scenarios until the count of the nearer tail is as precise as is asked.

        The `likely` rows lie behind the target's answer. If they are few, a sample would miss them.
        """
        margins, errors = self._margins(target)
        if likely is not None and len(likely) <= self.checks:
            self.price(likely[np.abs(margins[likely]) < self.error])
        if not self.checks:
            close = np.flatnonzero(np.abs(margins) < errors)
            tail = min(np.sum(margins < 0), np.sum(margins >= 0))
            left_in_doubt = 1 + int(2 * _RIGHT_TO * tail)  # half of them on each side
            self.price(close[np.argsort(np.abs(margins[close]))][:-left_in_doubt])
        while (left := MAX_COUNTED_PER_CHECK * self.checks - self.priced.sum()) > 0:
            count, variances, below, above = self._count(target)
            if count > len(self.priced) / 2:
                count, below = len(self.priced) - count, above
            allowed = max(_PRECISION * count, 1 / 2) ** 2  # an error of half a scenario is none
            doubts = variances + (below / _UNSEEN_SPREAD) ** 2
            if max(variances.sum(), doubts.max()) <= allowed:
                return
            wanted = []
            for stratum in np.flatnonzero(doubts >= _WORTH_SAMPLING * doubts.max()):
                rows = self.rows[self.edges[stratum] :][: self.sizes[stratum]]
                wanted.append(rows[~self.priced[rows]][: 2 + self.priced[rows].sum() // 2])
            self.price(np.concatenate(wanted)[:left], at_random=True)

    def frequency(self, target: Array) -> Array:
        """The share at or below a (P,) target, and the ends of its 95% interval."""
        if not self.checks:
            margins, errors = self._margins(target)
            return np.mean(margins >= np.outer([0, _TRUSTED_TO, -_TRUSTED_TO], errors), axis=1)
        count, variances, *unseen = self._count(target)
        down, up = np.hypot(2 * np.sqrt(variances.sum()), np.max(unseen, axis=1))
        sure = self.priced & ~self.failed
        least = np.sum((self.values[sure] <= target).all(axis=1))
        most = least + np.sum(~sure)
        return np.clip(np.round([count, count - down, count + up]), least, most) / len(sure)

    def _count(self, target: Array) -> tuple[float, Array, Array, Array]:
        """The estimate; by stratum its variance, and how far below and above it could be unseen."""
        known, margins = np.flatnonzero(self.priced), (target - self.ranked).min(axis=1)
        met, foreseen = (
            (table[known] <= target).all(axis=1) for table in (self.values, self.guesses)
        )
        drawn = ~self.picked[known]
        groups = drawn, drawn & (met > foreseen), drawn & (met < foreseen), foreseen, slice(None)
        sampled, gained, lost, confirmed, priced = (
            np.bincount(self.strata[known[rows]], minlength=len(self.sizes)) for rows in groups
        )
        flags = margins >= 0, np.abs(margins) < self.error
        expected, doubtful = np.add.reduceat(flags, self.edges, axis=1, dtype=int)
        left, guessed = self.sizes - priced, expected - confirmed
        seen = np.maximum(sampled, 1)
        correction = np.clip(left * (gained - lost) / seen, -guessed, left - guessed)
        # Until an error is seen, half of the doubtful scenarios are taken to be on the wrong side.
        size = sampled + 1 + self.sizes / np.maximum(doubtful, 1e-9) * (gained + lost == 0)
        rate = (gained + lost + _PRIOR_ERRORS) / size
        variances = left * rate * (1 - rate) * (1 + left / size)
        unseen = _RULE_OF_THREE * np.minimum(left / seen, len(margins) / self.checks)
        below, above = np.minimum(unseen, [guessed, left - guessed])
        return float(met.sum() + np.sum(guessed + correction)), variances, below, above
