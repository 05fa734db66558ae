"""Screen trades that declare no factors for their active inputs, by sequential bifurcation.

It is done at the start, and again after a large prediction error, which may be a missed factor's.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kfin.arrays import Indices, Mask
from kfin.pricing.learning.screening import Probes, Screening, find_factors, probes, with_unprobed
from kfin.pricing.learning.shape import Shape
from kfin.pricing.learning.state import BookState
from kfin.pricing.learning.warm_start import Earlier

SCREENING_CALLS = 8  # that finding one more factor takes, roughly

_GROSS = 0.2  # of a trade's standard deviation: a miss that a hidden factor may have caused


class _Task(NamedTuple):
    """The pairs of scenarios to compare for a trade, and the factors that it is `known` to have."""

    pairs: Probes
    known: Indices


def screen(
    state: BookState, trades: Indices, earlier: Mapping[int, Earlier], allowance: int
) -> None:
    """Set the factors of those `trades` that declare none, from at most `allowance` calls."""
    known = {}
    for trade in [one for one in trades if state.layout.declared[one] is None]:
        old = earlier.get(trade)
        if old and old.has_same_scenarios(state):
            state.factors[trade] = old.fit.factors
        elif old and len(old.fit.factors) < state.layout.width:
            known[trade] = old.fit.factors
        else:
            known[trade] = np.empty(0, np.intp)
    if not known:
        return
    scenarios = state.rows.scenarios
    pairs = probes(scenarios, Shape.of(scenarios, state.kinds))
    if state.layout.engine:  # it switches one column a scenario, which must beat pricing them all
        is_worthwhile = 2 * (state.layout.width + 1) < state.rows.size / 2
        allowance = 2 * allowance if is_worthwhile else 0
    _search(state, {trade: _Task(pairs, factors) for trade, factors in known.items()}, allowance)


def screen_after_misses(state: BookState, priced: Mask) -> Mask:
    """Screen between the centre and each newly `priced` scenario that a trade's fit has missed
    grossly. Returns which trades have gained a factor."""
    layout = state.layout
    size = state.rows.size
    tasks = {}
    for group in state.groups:
        is_open = len(group.rows) and len(group.factors) < layout.width
        if layout.engine or group.kept_fit or not is_open:
            continue
        for trade in group.trades[priced[group.trades, :size].any(axis=1)]:
            errors = np.nan_to_num(state.prices[trade, :size] - state.estimates[trade])
            misses = np.abs(errors) * priced[trade, :size]
            is_gross = misses.max() > _GROSS * state.estimates[trade].std()
            if is_gross and layout.declared[trade] is None:
                missed, centre = state.rows.points[[misses.argmax(), state.rows.centre]]
                tasks[trade] = _Task([(missed, centre)], group.factors)
    allowance = state.valuer.left // 2
    tasks = dict(list(tasks.items())[: allowance // SCREENING_CALLS])
    if tasks:
        _search(state, tasks, allowance)
    gained = np.zeros(len(priced), bool)
    for trade, task in tasks.items():
        gained[trade] = len(state.factors[trade]) > len(task.known)
    return gained


def _search(state: BookState, tasks: dict[int, _Task], allowance: int) -> None:
    """Set each trade's factors: the known ones, and any that its probes show."""
    layout = state.layout
    active = np.ones((len(layout.names), layout.width), bool)
    for trade, task in tasks.items():
        active[trade] = np.isin(np.arange(layout.width), task.known)
    pairs = {trade: task.pairs for trade, task in tasks.items()}
    if layout.engine:  # its one pricer walks the first two pairs, for all the trades
        pairs = {0: next(iter(pairs.values()))[:2]}
    screenings = []
    for source, own in pairs.items():
        trades = layout.outputs[source]
        screenings.append(Screening(state.tables[source], own, state.noise[trades], active[trades]))
    for source, found in zip(pairs, find_factors(state.valuer, screenings, allowance), strict=True):
        active[layout.outputs[source]] = found
    active = with_unprobed(active, state.rows.scenarios)
    for trade in tasks:
        state.factors[trade] = np.flatnonzero(active[trade])
