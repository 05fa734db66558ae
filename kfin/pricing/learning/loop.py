"""The active-learning loop of a book: choose a batch, price it, fit, and stop when settled.

The batches come from `whole_scenarios` or `by_trade`. Each also tests the fits that chose it: the
posterior variances are scaled by the mean of its squared standardised errors and those before it,
if that is above 1. This is prequential validation, and needs no hold-out set.

Every choice follows from the scenarios, the seed and the prices asked for so far. So a run that is
repeated or resumed asks for the same prices, and finds them in the store.

References
----------
Dawid (1984), Statistical theory: the prequential approach.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from kfin.arrays import Indices
from kfin.parallel import one_blas_thread
from kfin.pricing.approximation import Fit
from kfin.pricing.learning.by_trade import ByTrade
from kfin.pricing.learning.goal import Batch, Goal
from kfin.pricing.learning.group import Group
from kfin.pricing.learning.screening import SCREENING_SHARE
from kfin.pricing.learning.start import find_noise, price_opening
from kfin.pricing.learning.state import BookState
from kfin.pricing.learning.trade_factors import screen, screen_after_misses
from kfin.pricing.learning.warm_start import Earlier, fingerprint, stored_points
from kfin.pricing.learning.whole_scenarios import whole_scenarios

_FEW_COLUMNS = 12  # whole scenarios learn so many together for less than screening them costs
_PRIOR_ROWS = 3  # the prior's weight, in rows, when errors rescale the variances


@one_blas_thread
def learn_book(
    state: BookState,
    goal: Goal,
    first: list[int] | None,
    earlier: Mapping[int, Earlier],
    settings: Hashable,
    rng: np.random.Generator,
) -> list[Fit]:
    """Learn by whole scenarios after the `first` rows or, with None, by trade.

    A trade keeps its `earlier` fit if the scenarios are the same, and so are the `settings`, which
    stand for all else that a fit depends on.
    """
    valuer = state.valuer
    count = len(state.prices)
    kept = {trade: old for trade, old in earlier.items() if old.still_holds(state, settings)}
    new = np.array([trade for trade in range(count) if trade not in kept], np.intp)
    kept_share = valuer.left - valuer.left * len(new) // count  # of the budget, and not spent
    price_opening(state, first, new)
    is_all_priced = first is not None and set(first) >= set(range(state.rows.size))
    if not is_all_priced:
        find_noise(state, new)
        if first is None or state.layout.width > _FEW_COLUMNS:
            screen(state, new, earlier, int(SCREENING_SHARE * (valuer.left - kept_share)))
    for trade, old in kept.items():
        old.keep(state, trade)
    _form_groups(state, new, goal)
    if first is None:
        for group in state.unfinished:
            (trade,) = group.trades
            stored = earlier[trade].stored if trade in earlier else 0
            group.earlier = stored_points(state, group, stored)
        _run(state, ByTrade(state, goal, max(valuer.left - kept_share, 0), rng))
    else:
        state.refit(state.unfinished)
        _run(state, whole_scenarios(state, goal))
    return [_as_fit(state, group, settings) for group in state.groups]


def _run(state: BookState, batches: Iterable[Batch]) -> None:
    """Price each batch, test the fits on it, and refit."""
    scores = np.empty(0)
    for batch in batches:
        untried = state.untried
        state.price(batch.wanted)
        priced = untried & ~state.untried
        scores = np.append(scores, state.squared_scores(priced))
        changed = np.any(priced, axis=1) & batch.refit
        gained = screen_after_misses(state, priced)
        for group in state.unfinished:
            if gained[group.trades].any():
                state.split(group, gained[group.trades])
                changed[group.trades] = True
        state.refit([group for group in state.unfinished if changed[group.trades].any()])
        scale = max((scores.sum() + _PRIOR_ROWS) / (len(scores) + _PRIOR_ROWS), 1)
        for group in state.unfinished:
            group.scale = 1 if group.noisy else scale


def _form_groups(state: BookState, trades: Indices, goal: Goal) -> None:
    """A group for each trade, unless those with the same factors can share a kernel."""
    members: dict[Hashable, list[int]] = {}
    for trade in trades:
        shares = goal.shares_kernels and not state.noise[trade]
        key = tuple(sorted(state.factors[trade].tolist())) if shares else trade
        members.setdefault(key, []).append(trade)
    for key, own in members.items():
        state.add_group(np.array(own), tuned=not isinstance(key, tuple))


def _as_fit(state: BookState, group: Group, settings: Hashable) -> Fit:
    rows = state.rows
    failed = rows.scenarios[state.failed[group.trades, : rows.size].any(axis=0)]
    # A fit with failures is never kept as it is, so that the next one meets them again.
    can_be_kept = group.tuned and not len(failed)
    learned_on = fingerprint(state, group.factors, settings if can_be_kept else "provisional")
    fit = group.as_fit(state.kinds, failed, learned_on)
    if state.exact[group.trades].all() and group.kept_fit is None:
        # No scenario was left to validate it on, so it answers for no other.
        return replace(fit, region=replace(fit.region, radius=-1.0))
    return fit
