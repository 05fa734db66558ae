"""Join new closes to a model's history."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from kfin.arrays import Table, as_finite, match_columns
from kfin.data.history import Trust, as_history, trusted_names
from kfin.data.screen import NEIGHBOURS, faults
from kfin.dates import as_dates

_LONGEST_STEP = 3  # times the history's longest: more means that closes were skipped


def extended(
    history: pd.DataFrame, new_rows: Table, kinds: Mapping[Hashable, str], trust: Trust
) -> pd.DataFrame:
    """The history and then the new rows, which are screened beside the last old ones."""
    new_rows = pd.Series(new_rows) if isinstance(new_rows, Mapping) else new_rows
    if isinstance(new_rows, pd.Series):  # one row, or the closes of the only asset
        is_row = history.shape[1] > 1 or new_rows.index.equals(history.columns)
        new_rows = new_rows.to_frame().T if is_row else new_rows.to_frame(history.columns[0])
    values = as_finite(match_columns(new_rows, history.columns, "new_rows"), "new_rows")
    values = values.reshape(-1, 1) if history.shape[1] == 1 and values.ndim < 2 else values
    if values.ndim not in (1, 2) or values.shape[-1] != history.shape[1]:
        raise ValueError(f"new_rows has shape {values.shape}; pass (k, {history.shape[1]}).")
    if not len(values := np.atleast_2d(values)):
        return history
    dates, given = as_dates(history), None
    if isinstance(new_rows, pd.DataFrame) and (given := as_dates(new_rows)) is not None:
        values, given = values[given.argsort()], given.sort_values()
    if dates is None:
        index = pd.RangeIndex(len(history) + len(values))
    else:
        given = _next_dates(dates, len(values)) if given is None else given
        index = _joined_dates(dates, given, trust is True)
    joined = pd.DataFrame(np.vstack([history.to_numpy(), values]), index, history.columns)

    if trust is not True or values.min() <= 0:
        recent = joined.iloc[-len(values) - 2 * NEIGHBOURS :]
        old, every = recent.to_numpy()[: -len(values)], np.ones(len(kinds), bool)
        accepted = faults(old, np.array(list(kinds.values())), every)  # are not refused now
        vouched = [history.columns[fault.column] for fault in accepted]
        as_history(recent, "new_rows", kinds=kinds, trust=vouched + trusted_names(trust, history))
    return joined


def _next_dates(dates: pd.DatetimeIndex, count: int) -> pd.DatetimeIndex:
    """For rows that come with none: the history's usual step, in weekdays if it keeps to them."""
    step = dates.diff().median()
    on_weekdays = step == pd.Timedelta(days=1) and dates.day_of_week.max() < 5
    return pd.date_range(dates[-1], periods=count + 1, freq="B" if on_weekdays else step)[1:]


def _joined_dates(dates: pd.DatetimeIndex, new: pd.DatetimeIndex, trust: bool) -> pd.DatetimeIndex:
    if (dates.tz is None) != (new.tz is None):
        raise ValueError(f"new_rows has the time zone {new.tz}; pass the history's, {dates.tz}.")
    new = new.as_unit(dates.unit)
    index = dates.append(new if new.tz is None else new.tz_convert(dates.tz)).rename(dates.name)
    old, steps = np.split(np.diff(index.asi8), [len(dates) - 1])
    if steps.min() <= 0:
        again = new[steps.argmin()]
        raise ValueError(f"new_rows has {again}; pass only the rows after {dates[-1]}, once each.")
    if steps.max() > _LONGEST_STEP * old.max() and not trust:
        raise ValueError(
            f"new_rows skips the closes before {new[steps.argmax()]}, whose moves would count as "
            f"one. Pass every row after {dates[-1]}, or trust=True if the market was shut."
        )
    return index
