"""Choose scenarios trade by trade, where they should cut the error of the book's PnL most.

With thousands of scenarios the tail is too large to price, so the fits must be accurate.

1. Spread a few scenarios over each trade's factors, and add those where a barrier would be hit.
2. In rounds, each trade proposes scenarios by integrated variance reduction (`acquisition`), with
   more weight near the VaR. The largest gains of all are priced, with a share that explores, until
   the error is small enough before and after a round that only explores.
3. Price the scenarios next to the VaR, which is one scenario's loss.

References
----------
Cohn, Ghahramani and Jordan (1996), Active learning with statistical models.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.pricing.learning.acquisition import (
    Candidates,
    Proposal,
    share_out,
    space_filling,
    with_exploration,
)
from kfin.pricing.learning.error_model import SAFETY
from kfin.pricing.learning.goal import Batch, Goal
from kfin.pricing.learning.group import MOST_FITTED, Group
from kfin.pricing.learning.state import BookState
from kfin.pricing.tail import CONFIDENCE
from kfin.rkhs.scaling import standardised

USUAL_VALUATIONS = 100  # a trade, by default at most: 1% of 10,000 scenarios

_FIRST_SHARE = 0.6  # of the budget, at most, for the first fits
_CURVED_FACTORS = 10  # a first fit has a point for each factor, and two for up to this many
_SPARE_POINTS = 5  # that a first fit has beyond those
_GROWTH = 0.2  # a round adds this share to all trades' points, and at most doubles one trade's
_EXPLORING = 1 / 4  # of a round; and all of one that tests whether the fits are accurate
_NEAR_VAR_SHARE = 0.05  # of the budget is kept for the scenarios that decide the VaR,
_NEAR_VAR_ROUNDS = 4  # in so many rounds,
_NEAR_VAR_ROWS = 30  # of at most so many scenarios
_VAR_WEIGHT = 30  # how much more a scenario counts at the VaR
_LOOSEST_TOLERANCE = 0.005  # that leaves VaR and shortfall within 1%


class ByTrade:
    """The batches for a book's unfinished groups, which may spend `allowance` of the budget."""

    def __init__(
        self, state: BookState, goal: Goal, allowance: int, rng: np.random.Generator
    ) -> None:
        self.state = state
        self.goal = replace(goal, tolerance=min(goal.tolerance, _LOOSEST_TOLERANCE))
        self.rng = rng
        self.scenarios = state.rows.scenarios
        self.allowance = allowance
        usual = min(allowance, USUAL_VALUATIONS * len(state.unfinished))
        self.share = usual // max(len(state.unfinished), 1)
        near_var = int(max(_NEAR_VAR_SHARE * usual, min(8, usual / 10)))
        self.reserve = state.valuer.left - allowance + near_var

    def __iter__(self) -> Iterator[Batch]:
        if self.state.unfinished:
            yield from self._first_batches()
            yield from self._refinements()
        for rounds in range(_NEAR_VAR_ROUNDS, 0, -1):
            yield Batch(self._near_var(rounds), refit=False)

    def _cells(self, rows: list[Indices]) -> Mask:
        """The (T, M) mask of each group's `rows`, less what has been tried."""
        wanted = np.zeros(self.state.prices.shape, bool)
        for group, own in zip(self.state.unfinished, rows, strict=True):
            wanted[group.trades, own] = True
        return wanted & self.state.untried

    def _first_batches(self) -> Iterator[Batch]:
        """Scenarios spread over each trade's factors, and then its extremes, if calls allow."""
        allowance = int(_FIRST_SHARE * self.allowance)
        moves = np.ptp(self.scenarios, axis=0) > 0
        groups = self.state.unfinished
        counts = np.array([np.count_nonzero(moves[group.factors]) for group in groups])
        counts += np.minimum(counts, _CURVED_FACTORS) + _SPARE_POINTS
        counts = np.maximum(counts - [group.size for group in groups], 1)
        if counts.sum() > allowance:  # every trade gives up the same share
            counts = 1 + counts * max(allowance - len(counts), 0) // counts.sum()
        pairs = zip(groups, counts, strict=True)
        rows = [space_filling(group.features(self.scenarios), n, self.rng) for group, n in pairs]
        yield Batch(self._cells(rows))
        extremes = self._cells(list(map(self._extremes, self.state.unfinished)))
        if extremes.sum() + counts.sum() <= allowance:
            yield Batch(extremes)

    def _extremes(self, group: Group) -> Indices:
        """Rows where a barrier may be hit: the extremes of the market and of the fitted value.

        A fit with no residuals gives no hint, so the factors' extremes and corners are used.
        """
        values = self.state.estimates[group.trades].T
        if np.abs(group.residuals).max() <= 1e-9 * np.abs(values).max():
            ranks = group.features(self.scenarios)[:, :8].argsort(axis=0).argsort(axis=0).T
            diagonals = [a + sign * b for a, b in combinations(ranks[:3], 2) for sign in (1, -1)]
            values = np.transpose([*ranks, *diagonals])
        crash, rally = group.features(self.state.rows.points[self.state.rows.extremes])
        market = standardised(group.features(self.scenarios)) @ np.sign(rally - crash)
        values = np.column_stack([values, market])
        return np.append(values.argmin(axis=0), values.argmax(axis=0))

    def _refinements(self) -> Iterator[Batch]:
        """Rounds until the error is small enough twice in a row, so that a batch has tested it."""
        state = self.state
        was_accurate = False
        while state.valuer.left > self.reserve:
            spare = state.valuer.left - self.reserve
            count = int(_GROWTH * sum(group.size for group in state.unfinished)) + 1
            count = spare if spare < 1.5 * count else count
            values = state.values()
            proposals, variance = self._proposals(values, count)
            is_accurate = SAFETY * np.sqrt(variance) <= self.goal.allowed_error(values)
            share = 1 if is_accurate else _EXPLORING
            rows = [
                with_exploration(own, share, group.errors, group.features(self.scenarios), self.rng)
                for group, own in zip(state.unfinished, share_out(proposals, count), strict=True)
            ]
            wanted = self._cells(rows)
            if (was_accurate and is_accurate) or not wanted.any():
                return
            was_accurate = is_accurate
            yield Batch(wanted)

    def _proposals(self, values: Array, count: int) -> tuple[list[Proposal], float]:
        """Up to `count` rows from each group, and the mean square error of the book's PnL."""
        pnl = values.sum(axis=0)
        tail = self.goal.tail
        # The band around the VaR is wide, as the estimated ranks err.
        from_var = tail.cumulative(pnl) / (1 - tail.var_level) - 1
        weights = 1 + _VAR_WEIGHT * np.exp(-8 * from_var**2)
        untried = self.state.untried[:, : len(pnl)]
        proposals = []
        variance = 0.0
        for group in self.state.unfinished:
            (trade,) = group.trades
            residuals = group.residuals[:, 0]
            is_flat = np.ptp(values[trade]) <= 1e-12 * abs(values[trade, 0])
            if is_flat and group.size < self.share:  # it may yet hide a loss as large as the book's
                residuals = np.full(len(residuals), pnl.std() or 1)
            points = group.features(self.scenarios)
            own = weights * untried[trade]
            pool = Candidates.draw(group.errors, points, residuals, own, self.rng)
            room = min(group.size + 1, MOST_FITTED - group.size, count)
            proposals.append(pool.propose(max(room, 0)))
            modelled = pool.weights @ pool.covariance.diagonal() / weights.mean()
            variance += group.scale * max(modelled, group.noise_floor)
        return proposals, variance

    def _near_var(self, rounds: int) -> Mask:
        """The scenarios that could be the VaR's, nearest first, in one of so many rounds."""
        state = self.state
        exact_trades = np.flatnonzero(state.noise == 0)
        scores = self.goal.scores(state.values(), state.variances().sum(axis=0))
        is_open = state.untried[exact_trades, : len(scores)].any(axis=0) & (scores < CONFIDENCE)
        rows = np.flatnonzero(is_open)[np.argsort(scores[is_open], kind="stable")]
        count = min(math.ceil(state.affordable(rows) / rounds), _NEAR_VAR_ROWS)
        return state.cells(rows[:count], exact_trades)
