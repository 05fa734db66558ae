"""The initial design of a book's active learning, and what must be settled before it.

1. Turn the user's budget of trade valuations into pricer calls (`Budget`).
2. Choose between learning by whole scenarios and by trade, and for the former the first scenarios
   (`first_batch`). If the budget covers them all, they are all priced.
3. Price those and today (`price_opening`).
4. Find the trades with Monte Carlo noise, by pricing two nearly equal points (`find_noise`).
"""

from typing import NamedTuple

import numpy as np

from kfin.arrays import Indices
from kfin.checks import check_count, check_result_size
from kfin.pricing.layout import Layout
from kfin.pricing.learning.by_trade import USUAL_VALUATIONS
from kfin.pricing.learning.goal import Goal
from kfin.pricing.learning.noise import NOISE_CALLS, measure_noise
from kfin.pricing.learning.state import BookState, Rows
from kfin.pricing.learning.trade_factors import SCREENING_CALLS
from kfin.pricing.learning.whole_scenarios import first_rows
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import Valuer

_LEAST_VALUATIONS = 5  # a trade: today, a fit and a check
_LEAST_FIRST = 4  # and in its first batch: today, the centre and two scenarios
_JITTER = 1e-5  # of a trade's range of prices: noise too small to plan for


class Budget(NamedTuple):
    """The user's cap on trade `valuations`, if any, of which `reserved` whole scenarios are kept
    for the attribution test."""

    valuations: int | None
    reserved: int

    def calls(self, layout: Layout) -> int:
        """The cap in calls to the book's pricers. An engine's call is a whole scenario."""
        if self.valuations is None:
            return (USUAL_VALUATIONS + self.reserved) * len(layout.sources)
        trades = max(len(layout.names), 1)
        with_test = " with the attribution test," if self.reserved else ""
        least = (_LEAST_VALUATIONS + self.reserved) * trades
        check_count(self.valuations, f"budget, for {trades} trades,{with_test}", least)
        return self.valuations * len(layout.sources) // trades

    def for_learning(self, layout: Layout, rows: Rows) -> int:
        """The calls that are not reserved."""
        check_result_size(rows.size, max(len(layout.names), 1))
        return self.calls(layout) - self.reserved * len(layout.sources)


def first_batch(
    layout: Layout,
    tables: list[Valuations],
    valuer: Valuer,
    rows: Rows,
    goal: Goal,
    budget: Budget,
    rng: np.random.Generator,
) -> list[int] | None:
    """The first rows to price whole, or None if the book is to be learned by trade.

    An engine prices them here, since only its answer shows its trades, and so what a row costs.
    """

    def ask_engine(wanted: list[int]) -> None:
        valuer.price([(tables[0], rows.points[wanted])])
        layout.read_answer()
        valuer.budget = budget.for_learning(layout, rows)

    if layout.engine and budget.valuations:
        ask_engine(rows.today or [0])
    first = _first_rows(layout, rows, goal, valuer.left // len(layout.sources), rng)
    if layout.engine:
        ask_engine(sorted(set(first or [])))
    return first


def _first_rows(
    layout: Layout, rows: Rows, goal: Goal, affordable: int, rng: np.random.Generator
) -> list[int] | None:
    every = [*rows.today, *range(rows.size)]
    if len(every) <= min(affordable, USUAL_VALUATIONS):
        return every
    if affordable < _LEAST_FIRST:
        raise ValueError(
            f"After the spot checks of stored prices, the budget leaves {affordable} valuations a "
            f"trade; raise it, so that it leaves at least {_LEAST_FIRST}."
        )
    if not (goal.prices_tail or layout.engine):
        return None
    declared = [np.arange(layout.width) if own is None else own for own in layout.declared]
    columns = np.unique(np.concatenate(declared or [np.arange(layout.width)]))
    return first_rows(rows, columns, affordable, rng)


def price_opening(state: BookState, first: list[int] | None, trades: Indices) -> None:
    """Price today, and for some `trades` the `first` rows, or else two that test for noise."""
    rows = state.rows
    if first is None:
        can_test_noise = state.valuer.left >= SCREENING_CALLS * len(trades)
        first = [rows.centre, rows.duplicate] if can_test_noise else []
    state.price(state.cells(rows.today) | state.cells(first, trades))
    failed = np.flatnonzero(state.failed[:, rows.today].any(axis=1))
    if len(failed):
        names = [state.layout.names[trade] for trade in failed[:10]]
        raise ValueError(f"Today, the trades {names} failed (an exception, NaN or inf).")


def find_noise(state: BookState, trades: Indices) -> None:
    """Prices at near-duplicates differ only through noise, which half the budget may measure."""
    rows = state.rows
    prices = state.prices[trades]
    gaps = np.nan_to_num(np.abs(prices[:, rows.centre] - prices[:, rows.duplicate]))
    ranges = np.fmax.reduce(prices, axis=1) - np.fmin.reduce(prices, axis=1)
    is_noisy = (gaps > _JITTER * ranges) & (gaps > 1e-6 * np.abs(prices[:, rows.centre]))
    state.noise[trades] = gaps * is_noisy
    scales = np.ptp(rows.points[[rows.centre, *rows.extremes]], axis=0) / 16
    reserve = state.valuer.left // 2 + NOISE_CALLS
    for trade in trades[is_noisy]:
        if state.layout.engine is None and state.valuer.left >= reserve:
            inputs = state.layout.inputs[trade]
            price = state.valuer.pricer(state.tables[trade])
            centre = rows.points[rows.centre, inputs]
            (state.noise[trade],) = measure_noise(price, centre, scales[inputs])
