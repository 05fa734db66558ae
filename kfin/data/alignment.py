"""The one rule that puts assets on a common calendar. It removes prices and never adds one."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Mask: TypeAlias = NDArray[np.bool_]
Note: TypeAlias = tuple[str, str]  # a subject and a sentence about it

MIN_HISTORY = 0.5  # of the median asset's weekdays
MIN_DENSITY = 0.8  # of the trading weekdays between the first and the last shared day


def align(
    prices: pd.DataFrame, *, keep_assets: bool, keep_gaps: bool
) -> tuple[pd.DataFrame, list[Note]]:
    """Prices on common days, and notes on all that was left out."""
    notes = [
        ("Ignored", f"{asset}: {count} zero, negative or infinite prices")
        for asset, count in ((prices <= 0) | np.isinf(prices)).sum().items()
        if count
    ]
    if notes:
        prices = prices.where((prices > 0) & np.isfinite(prices))
    prices = prices.dropna(how="all")
    if prices.empty:
        return prices, notes

    priced = prices.notna().to_numpy()
    weekday = prices.index.day_of_week.to_numpy() < 5
    listed = _between_first_and_last(priced)
    trading = 2 * priced.sum(axis=1) > listed.sum(axis=1)
    kept = priced.any(axis=0)
    if not (keep_assets or keep_gaps or priced.all()):
        counted = weekday if weekday.any() else ~weekday
        kept &= _affordable_assets(priced[counted], trading[counted])
    if keep_gaps:
        days = trading & (weekday | priced[~weekday][:, kept].any(axis=0).all())
    else:
        days = priced[:, kept].all(axis=1)

    notes += _dropped_assets(prices.loc[:, ~kept])
    notes += _dropped_days(prices.loc[:, kept], days)
    return prices.loc[days, kept], notes


def _between_first_and_last(mask: Mask) -> Mask:
    return np.logical_or.accumulate(mask) & np.logical_or.accumulate(mask[::-1])[::-1]


def _affordable_assets(priced: Mask, trading: Mask) -> Mask:
    """Admit assets, longest history first, unless one leaves too few or too scattered days."""
    counts = priced.sum(axis=0)
    fewest = MIN_HISTORY * np.median(counts[counts > 0])
    admitted = np.zeros(len(counts), dtype=bool)
    shared = np.ones(len(priced), dtype=bool)
    for asset in np.argsort(-counts, kind="stable"):
        days = shared & priced[:, asset]
        in_span = (trading & _between_first_and_last(days)).sum()
        if days.sum() >= max(fewest, MIN_DENSITY * in_span) or not admitted.any():
            admitted[asset], shared = True, days
    return admitted


def _dropped_assets(dropped: pd.DataFrame) -> Iterator[Note]:
    for asset, column in dropped.items():
        dates = column.dropna().index
        if dates.empty:
            yield "Dropped asset", f"{asset}: no price in this period"
        else:
            cause = f"{len(dates):,} prices, {date_span(dates)}, share too few days with the rest"
            yield "Dropped asset", f"{asset}: its {cause}; name it in assets to keep it"


def _dropped_days(prices: pd.DataFrame, days: Mask) -> Iterator[Note]:
    span = _between_first_and_last(days)
    before = ~np.logical_or.accumulate(days)
    places = {"at the start": before, "in between": span & ~days, "at the end": ~span & ~before}
    for place, lost in places.items():
        rows = prices[lost].dropna(how="all")
        if len(rows):
            missing = rows.isna().sum().sort_values(ascending=False, kind="stable")
            names = listing([f"{asset} ({n:,})" for asset, n in missing[missing > 0].items()])
            span_text = date_span(rows.index)
            yield "Dropped days", f"{len(rows):,} {place}, {span_text}: no price for {names}"


def suspected_splits(prices: pd.DataFrame) -> Iterator[Note]:
    """Moves from one price to the next that a split of 3-for-2, 2-for-1 or more would make."""
    ratios = (prices / prices.ffill().shift()).to_numpy()
    factors = np.maximum(ratios, 1 / ratios)
    for day, asset in np.argwhere((factors > 1.75) | (np.abs(1 / ratios - 1.5) < 0.03)):
        ratio, factor = ratios[day, asset], factors[day, asset]
        new, old = (round(factor), 1) if factor > 1.75 else (3, 2)
        split = f"{new}-for-{old}" if ratio < 1 else f"{old}-for-{new}"
        move = f"{ratio - 1:+.0%} on {prices.index[day]:%Y-%m-%d}"
        yield "Jump, kept", f"{prices.columns[asset]}: {move}, like an unadjusted {split} split"


def date_span(dates: pd.DatetimeIndex) -> str:
    return f"{dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}"


def listing(names: list[str], shown: int = 8) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + more
