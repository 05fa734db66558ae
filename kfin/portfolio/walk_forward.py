"""Walk forward through history, handing a strategy only what was known at each close."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from joblib import effective_n_jobs

from kfin.checks import Array, as_finite, check_count, check_number, match_columns
from kfin.parallel import map_jobs, progress
from kfin.portfolio.ledger import Backtest, Ledger

LONGEST_GAP = 5  # an asset with no price for more rows than this has left the market
_BATCH_VALUES = 2**24  # decisions may each hold a covariance matrix, so only so many wait at once


@dataclass(frozen=True, eq=False)
class Past:
    """What a strategy knows when it decides.

    Attributes
    ----------
    prices : (window + 1, D) DataFrame
        Closes up to the moment of the decision, of the assets listed throughout the window.
    volumes : DataFrame or None
        Their volumes on the same dates, NaN where unknown.
    cost : float
        The fee per unit traded.
    look_ahead : bool
        True only in a run that asked for it: the last row is then the day about to be traded.
    """

    prices: pd.DataFrame
    volumes: pd.DataFrame | None = None
    cost: float = 0.0
    look_ahead: bool = False

    @property
    def returns(self) -> pd.DataFrame:
        """Simple returns, (window, D)."""
        closes = self.prices.to_numpy()
        returns = closes[1:] / closes[:-1] - 1
        return pd.DataFrame(returns, self.prices.index[1:], self.prices.columns, copy=False)


Strategy: TypeAlias = Callable[[Past], Any]


def backtest(
    prices: Any,
    strategy: Strategy,
    *,
    window: int = 180,
    cost: float = 0.001,
    volumes: Any = None,
    rebalance: int = 1,
    delay: int = 0,
    look_ahead: bool = False,
    n_jobs: int | None = 1,
) -> Backtest:
    r"""Trade a strategy through history: wealth compounds :math:`1 + w'r - c\,\|w - w^0\|_1`.

    Weights drift with prices between trades, :math:`w^0` being the drifted ones, and ruin ends the
    run. Cash earns nothing and shorts cost nothing to borrow.

    An asset is offered once it has been listed for a whole window. On a day without a price it
    keeps its last one and cannot be traded. After five such days it is sold at that price.

    Parameters
    ----------
    prices : (T, D) DataFrame or array
        Closes, oldest first, NaN where there is none.
    strategy : callable
        ``strategy(past)`` takes a `Past` and returns weights, as fractions of wealth: an array in
        the order of ``past.prices.columns``, or a Series of some of them. If the weights depend on
        those now held, it returns a function from the held weights (an array in that order) to the
        new ones. Only that function runs in sequence, so keep no state between calls.
    window : int
        The number of returns that the strategy sees.
    cost : float
        The fee per unit traded: 0.001 is 10 basis points.
    volumes : (T, D) DataFrame or array, optional
        Handed on to the strategy.
    rebalance : int
        Rows from one decision to the next.
    delay : int
        Rows from a decision to its trade. With 0, it trades at the close that it has just seen.
    look_ahead : bool
        Also show the strategy the day that it is about to trade, as the paper's Figure 8 does.
        Nobody can earn the result, and it is labelled so.
    n_jobs : int
        Workers of the active joblib back end that share the windows.

    Examples
    --------
    >>> def momentum(past):
    ...     growth = past.prices.iloc[-1] / past.prices.iloc[0]
    ...     return pd.Series(1.0, [growth.idxmax()])
    >>> prices = pd.DataFrame({"up": [100, 110, 121, 133.1], "flat": 100.0})
    >>> backtest(prices, momentum, window=1, cost=0.01).wealth.round(3).tolist()
    [1.0, 1.09, 1.199]
    """
    schedule = (delay, rebalance)
    return _walk(prices, strategy, [schedule], window, cost, volumes, look_ahead, n_jobs)[0]


def backtest_schedules(
    prices: Any,
    strategy: Strategy,
    schedules: Sequence[tuple[int, int]],
    *,
    window: int = 180,
    cost: float = 0.001,
    volumes: Any = None,
    n_jobs: int | None = 1,
) -> dict[tuple[int, int], Backtest]:
    """A `backtest` for each ``(delay, rebalance)`` in `schedules`, estimating each window once."""
    if np.shape(schedules)[1:] != (2,):
        raise ValueError(f"schedules is {schedules!r}; pass a list of (delay, rebalance) pairs.")
    runs = _walk(prices, strategy, schedules, window, cost, volumes, False, n_jobs)
    return {(delay, every): run for (delay, every), run in zip(schedules, runs, strict=True)}


def _walk(
    prices: Any,
    strategy: Strategy,
    schedules: Sequence[tuple[int, int]],
    window: int,
    cost: float,
    volumes: Any,
    look_ahead: bool,
    n_jobs: int | None,
) -> list[Backtest]:
    if not callable(strategy):
        raise ValueError(f"strategy is {strategy!r}; pass a function from a Past to weights.")
    window, cost = check_count(window, "window"), check_number(cost, "cost", 0, 1)
    schedules = [(check_count(d, "delay", 0), check_count(r, "rebalance")) for d, r in schedules]
    prices = _as_prices(prices, window + max(delay for delay, _ in schedules) + 2)
    volumes = None if volumes is None else _as_volumes(volumes, prices)
    marked = prices.ffill(limit=LONGEST_GAP)
    closes, quoted = marked.to_numpy(), prices.notna().to_numpy()
    unlisted_at = np.where(np.isnan(closes), np.arange(len(closes))[:, None], -1)
    offered = np.arange(len(closes))[:, None] - np.maximum.accumulate(unlisted_at) > window
    if not offered[window:-1].any():
        raise ValueError(f"window is {window}, and no asset is listed for so long; shorten it.")

    def past(day: int) -> Past:
        rows, assets = slice(day - window, day + 1 + look_ahead), offered[day]
        labels = prices.index[rows].copy(deep=True), prices.columns[assets]
        seen = pd.DataFrame(closes[rows, assets], *labels)
        traded = None if volumes is None else pd.DataFrame(volumes[rows, assets], *labels)
        return Past(seen.ffill() if look_ahead else seen, traded, cost, look_ahead)

    def decisions(days: list[int]) -> Iterator[Any]:
        workers, width = effective_n_jobs(n_jobs), closes.shape[1]
        size = max(workers, min(32 * workers, _BATCH_VALUES // (width * max(width, window))))
        for start in range(0, len(days), size):
            batch = [past(day) for day in days[start : start + size]]
            yield from map_jobs(partial(_decide, strategy), batch, n_jobs, "Estimating")

    def is_due(day: int, delay: int, rebalance: int) -> bool:
        return (day - window) % rebalance == 0 and day + delay < len(closes) - 1

    days = [day for day in range(window, len(closes)) if any(is_due(day, *s) for s in schedules)]
    ledgers = [Ledger(marked, quoted, window, cost) for _ in schedules]
    for day, decision in progress(zip(days, decisions(days), strict=True), "Backtest", len(days)):
        assets = offered[day]
        for ledger, (delay, rebalance) in zip(ledgers, schedules, strict=True):
            if is_due(day, delay, rebalance) and ledger.advance_to(day + delay):
                chosen = decision(ledger.held[assets]) if callable(decision) else decision
                ledger.trade(_as_weights(chosen, prices.columns, assets, prices.index[day]))
        if all(ledger.ruined for ledger in ledgers):
            break
    return [ledger.close(look_ahead) for ledger in ledgers]


def _decide(strategy: Strategy, past: Past) -> Any:
    return strategy(past) if past.prices.shape[1] else np.zeros(0)


def _as_weights(chosen: Any, columns: pd.Index, offered: np.ndarray, date: Any) -> Array:
    name, count = f"The strategy's result on {date}", int(offered.sum())
    if isinstance(chosen, pd.Series | dict):
        chosen = match_columns(pd.Series(chosen), None, name)
        if len(unknown := chosen.index.difference(columns[offered], sort=False)):
            raise ValueError(f"{name} names {list(unknown[:10])}; use past.prices.columns only.")
        chosen = chosen.reindex(columns[offered], fill_value=0.0)
    if np.shape(chosen) != (count,):
        raise ValueError(f"{name} has shape {np.shape(chosen)}; return {count} weights.")
    weights = np.zeros(len(columns))
    weights[offered] = as_finite(chosen, name)
    return weights


def _as_table(values: Any, name: str) -> pd.DataFrame:
    try:
        table = pd.DataFrame(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a table of numbers, dates by assets ({error}).") from None
    if not (table.index.is_monotonic_increasing and table.index.is_unique):
        raise ValueError(f"{name} has dates out of order or repeated; sort them, oldest first.")
    return match_columns(table, None, name)


def _refuse(table: pd.DataFrame, wrong: pd.DataFrame, name: str, expected: str) -> None:
    for row, column in np.argwhere(wrong.to_numpy() | np.isinf(table.to_numpy()))[:1]:
        raise ValueError(
            f"{name} holds {table.iat[row, column]} at row {table.index[row]}, column "
            f"{table.columns[column]!r}; pass {expected}, or NaN where there is none."
        )


def _as_prices(values: Any, least_rows: int) -> pd.DataFrame:
    prices = _as_table(values, "prices")
    if len(prices) < least_rows:
        raise ValueError(
            f"prices has {len(prices)} rows, but window and delay need {least_rows}; "
            "shorten window or pass a longer history."
        )
    _refuse(prices, prices <= 0, "prices", "positive prices")
    return prices


def _as_volumes(values: Any, prices: pd.DataFrame) -> Array:
    volumes = _as_table(values, "volumes")
    if not isinstance(values, pd.DataFrame | pd.Series):
        if volumes.shape != prices.shape:
            raise ValueError(f"volumes has shape {volumes.shape}; pass {prices.shape}, as prices.")
    else:
        for wanted, found in zip(prices.axes, volumes.axes, strict=True):
            if len(missing := wanted.difference(found, sort=False)):
                raise ValueError(f"volumes lacks {list(missing[:5])}; reindex it like prices.")
        volumes = volumes.reindex_like(prices)
    _refuse(volumes, volumes < 0, "volumes", "volumes of at least 0")
    return volumes.to_numpy()
