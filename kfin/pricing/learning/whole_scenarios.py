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

from kfin.arrays import Indices, Mask
from kfin.pricing.learning.acquisition import space_filling
from kfin.pricing.learning.error_model import safety
from kfin.pricing.learning.goal import Batch, Goal, negligible_error
from kfin.pricing.learning.group import Group
from kfin.pricing.learning.jumps import has_outliers, misses_a_jump
from kfin.pricing.learning.state import BookState, Rows
from kfin.pricing.tail import CONFIDENCE

_FIRST_SCENARIOS = 13  # with the centre and the extremes, they fix a plane in ten factors
_GROWTH = 0.6  # a batch is at most this share of what is priced, beyond the estimated tail
_MATERIAL = 0.3  # of the PnL's standard deviation: a smaller jump is left to the error model


def first_rows(
    rows: Rows, columns: Indices, affordable: int, rng: np.random.Generator
) -> list[int]:
    """Today, made-up rows, and scenarios spread over these columns, in half the budget."""
    spread = space_filling(rows.scenarios[:, columns], _FIRST_SCENARIOS, rng).tolist()
    wanted = [rows.centre, *spread[:3], *rows.extremes, rows.duplicate, *spread[3:]]
    return [*rows.today, *wanted[: max(affordable // 2, 3)]]


def whole_scenarios(state: BookState, goal: Goal) -> Iterator[Batch]:
    """The batches after the first."""
    while True:
        _separate_jumps(state)
        wanted = _next_batch(state, goal)
        if not wanted.any():
            return
        yield Batch(wanted)


def _separate_jumps(state: BookState) -> None:
    """Give a group of its own to each trade that shows a jump, if that matters to the PnL."""
    values = state.values()
    least = _MATERIAL * values.sum(axis=0).std() + negligible_error(values)
    changed = []
    for group in [one for one in state.groups if not (one.tuned or one.discontinuous)]:
        prices = state.prices[np.ix_(group.trades, group.rows)].T
        jumps = misses_a_jump(group.model, prices, least)
        jumps |= has_outliers(group.features(state.rows.points[group.rows]), prices, least)
        if not jumps.any():
            continue
        state.groups.remove(group)
        for trades in group.trades[jumps, None]:
            changed.append(Group(trades, group.factors, tuned=False, discontinuous=True))
        if not jumps.all():
            changed.append(Group(group.trades[~jumps], group.factors, tuned=False))
    state.groups += changed
    state.refit(changed)


def _next_batch(state: BookState, goal: Goal) -> Mask:
    """The rows that could be in the tail, then the least certain; none once the goal is met."""
    values = state.values()
    is_whole = ~np.any(state.untried[:, : state.rows.size], axis=0)
    pnl = values.sum(axis=0)
    by_group = state.variances()
    variances = by_group.sum(axis=0)
    open_variances = variances * ~is_whole
    scores = np.where(is_whole, np.inf, goal.scores(values, variances))
    allowed = (goal.allowed_error(values) / safety(open_variances)) ** 2 * len(pnl)
    wanted = np.zeros(state.prices.shape, bool)
    if scores.min() >= CONFIDENCE and open_variances.sum() <= allowed:
        return wanted

    # All that could be in the tail, then the least certain, until the rest are within tolerance.
    near_tail = np.argsort(scores)[: np.count_nonzero(scores < CONFIDENCE)]
    open_variances[near_tail] = 0
    uncertain = np.argsort(-open_variances)
    left_before = np.cumsum(open_variances[uncertain][::-1])[::-1]
    needed = np.count_nonzero(left_before > allowed)
    rows = np.append(near_tail, uncertain[:needed])

    # A row whose variance is mostly a jump's goes to that trade alone, and the others are whole.
    jumps = [] if state.layout.engine else [one.discontinuous for one in state.groups]
    jump_variances = by_group[np.flatnonzero(jumps)][:, rows]
    is_jumps = (jump_variances.sum(axis=0) > variances[rows] / 2) & np.isfinite(scores[rows])
    whole = rows[~is_jumps]
    most = max(int(_GROWTH * is_whole.sum()), np.count_nonzero(scores == -np.inf) + 3)
    costs = np.ones(len(whole)) if state.layout.engine else state.untried[:, whole].sum(axis=0)
    affordable = np.searchsorted(np.cumsum(costs), state.valuer.left, side="right")
    whole = whole[: min(most, affordable)]
    wanted[:, whole] = True
    for number, own in zip(np.flatnonzero(jumps), jump_variances, strict=True):
        group = state.groups[number]
        is_own = is_jumps & (own > 0) & (own >= jump_variances.max(axis=0) / 4)
        wanted[group.trades, rows[is_own][: int(_GROWTH * group.size)]] = True
    return wanted & state.untried
