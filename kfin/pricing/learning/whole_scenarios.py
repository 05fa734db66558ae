"""Choose whole scenarios to price: those that could be in the tail, and then the least certain.

The figures of a historical simulation depend on a few scenarios. So a first batch spreads over the
market, and each later one takes the scenarios whose estimated PnL is within a few standard errors
of the tail. When none is left, VaR, shortfall and contributions are those of full revaluation. This
is the U criterion of AK-MCS, in batches, with the tail's edge as the limit state. Whole scenarios
suit an engine that builds the market once for all trades. A discontinuous trade is the exception:
if it has a pricer of its own, it is followed alone.

References
----------
Echard, Gayton and Lemaire (2011), AK-MCS: an active learning reliability method combining kriging
and Monte Carlo simulation.
"""

from collections.abc import Iterator

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.pricing.learning.acquisition import space_filling
from kfin.pricing.learning.error_model import safety
from kfin.pricing.learning.goal import Batch, Goal, negligible_error
from kfin.pricing.learning.jumps import has_outliers, misses_a_jump
from kfin.pricing.learning.state import BookState, Rows
from kfin.pricing.tail import CONFIDENCE

_FIRST_SCENARIOS = 13  # with the centre and the extremes, they fix a plane in ten factors
_GROWTH = 0.6  # a batch is at most this share of what is priced, beyond the estimated tail
_MATERIAL = 0.3  # of the PnL's standard deviation: a smaller jump is left to the error model


def first_rows(
    rows: Rows, columns: Indices, affordable: int, rng: np.random.Generator
) -> list[int]:
    """Today, synthetic rows, and scenarios spread over these columns, in half the budget."""
    spread = space_filling(rows.scenarios[:, columns], _FIRST_SCENARIOS, rng).tolist()
    wanted = [rows.centre, *spread[:3], *rows.extremes, rows.duplicate, *spread[3:]]
    return [*rows.today, *wanted[: max(affordable // 2, 3)]]


def whole_scenarios(state: BookState, goal: Goal) -> Iterator[Batch]:
    """The batches after the first."""
    while True:
        _separate_jumps(state)
        wanted = _next_batch(state, goal)
        if not (wanted.any() and state.valuer.left):
            return
        yield Batch(wanted)


def _separate_jumps(state: BookState) -> None:
    """Give a group of its own to each trade that shows a jump, if that matters to the PnL."""
    values = state.values()
    least = _MATERIAL * values.sum(axis=0).std() + negligible_error(values)
    for group in [one for one in state.groups if not (one.tuned or one.discontinuous)]:
        prices = state.prices[np.ix_(group.trades, group.rows)].T
        jumps = misses_a_jump(group.model, prices, least)
        jumps |= has_outliers(group.features(state.rows.points[group.rows]), prices, least)
        if jumps.any():
            state.split(group, jumps, discontinuous=True)
    state.refit([group for group in state.unfinished if not group.size])


def _next_batch(state: BookState, goal: Goal) -> Mask:
    """The (T, M) mask to price next, which is empty once the goal is met.

    The scenarios in question are priced whole, the most urgent first, up to a share of those that
    are priced already. But where most of a scenario's variance comes from trades that jump, only
    those trades are priced in it: the others' fits are good there.
    """
    values = state.values()
    by_group = state.variances()
    variances = by_group.sum(axis=0)
    is_whole = ~np.any(state.untried[:, : state.rows.size], axis=0)
    scores = np.where(is_whole, np.inf, goal.scores(values, variances))
    rows = _rows_in_question(scores, variances * ~is_whole, goal.allowed_error(values))

    jumps = np.flatnonzero([one.discontinuous and not state.layout.engine for one in state.groups])
    jump_variances = by_group[jumps][:, rows]
    is_from_jumps = (jump_variances.sum(axis=0) > variances[rows] / 2) & np.isfinite(scores[rows])
    whole = rows[~is_from_jumps]
    in_tail = np.count_nonzero(scores == -np.inf)
    most = max(int(_GROWTH * is_whole.sum()), in_tail + 3)
    wanted = state.cells(whole[: min(most, state.affordable(whole))])
    for number, own in zip(jumps, jump_variances, strict=True):
        group = state.groups[number]
        is_own = is_from_jumps & (own > 0) & (own >= jump_variances.max(axis=0) / 4)
        wanted[group.trades, rows[is_own][: int(_GROWTH * group.size)]] = True
    return wanted & state.untried


def _rows_in_question(scores: Array, variances: Array, allowed_error: float) -> Indices:
    """All that could be in the tail, then the least certain, until the rest are accurate enough."""
    allowed = len(scores) * (allowed_error / safety(variances)) ** 2
    near_tail = np.argsort(scores)[: np.count_nonzero(scores < CONFIDENCE)]
    variances = np.where(scores < CONFIDENCE, 0, variances)
    uncertain = np.argsort(-variances)
    left_before = np.cumsum(variances[uncertain][::-1])[::-1]
    return np.append(near_tail, uncertain[left_before > allowed])
