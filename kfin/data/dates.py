"""Dates as people write them, each read as its local trading date."""

import time
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from kfin.data.cells import Cells, settled_by

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
_TIME = r"(?:t|,? +)\d{1,2}:\d\d.*"
YEAR_FIRST = r"\d{4}-\d\d-\d\d" + f"(?:{_TIME})?"
DATE = (
    rf"(?:{_WEEKDAY})?(?:\d{{4}}[-/.年] ?\d\d?[-/.月] ?\d\d?[日.]?|\d{{4}}[-/]\d\d"
    r"|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d\d){1,2}"
    rf"|(?:\d{{1,4}}(?:st|nd|rd|th)?[-/. ]*)?{_MONTH}[-/., ]*(?:\d\d?(?:st|nd|rd|th)?[-/, ]+)?"
    rf"(?:\d\d){{1,2}})(?:{_TIME})?"
)
DIGITS = rf"\d{{5,19}}(?:\.\d+)?(?:{_TIME})?"  # 20240131, spreadsheet serials and Unix times

_PLAIN = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %m", "%b %Y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_SHORT_YEAR_FIRST = ("%y %m %d", "%y %b %d")


def parse_dates(
    cells: Cells, column: int, dayfirst: bool | None, timezone: str | None
) -> pd.DatetimeIndex:
    """One date per row. Times are dropped, after moving them to `timezone` if that is given."""
    written = cells.text([column])
    with suppress(pa.ArrowInvalid):  # 2024-01-31, the usual case
        days = written.cast(pa.date32()).cast(pa.timestamp("us"))
        return pd.DatetimeIndex(days.to_numpy(), name="date")

    encoded = written.dictionary_encode()  # a long file repeats each date
    codes, text = encoded.indices.to_numpy(), encoded.dictionary.to_pandas()

    def error(position: int, cause: str) -> ValueError:
        return cells.error(f"{text[position]!r} {cause}", int(np.argmax(codes == position)))

    if text.str.fullmatch(r"\d{5}(?:\.\d+)?").all():
        readings = [pd.to_datetime(text.astype(float), unit="D", origin="1899-12-30")]
    elif (instants := _instants(text, timezone)) is not None:
        late = instants[instants.dt.hour >= 11].dt.day_of_week
        if timezone is None and set(late) == {6, 0, 1, 2, 3}:  # a week from Sunday to Thursday
            remedy = settled_by("timezone", "Asia/Tokyo", "UTC")
            cause = f"is a Sunday, so it may be Monday's midnight written in UTC. {remedy}"
            raise error(late.idxmax(), cause)
        readings = [instants]
    else:
        readings = _readings(text, dayfirst)

    first = readings[0]
    if first.isna().any():
        order = "" if dayfirst is None else f" with dayfirst={dayfirst}"
        cause = f"is not a date in the spelling of the other lines{order}. Write it as 2024-01-31."
        raise error(int(first.isna().argmax()), cause)
    for other in readings[1:]:
        if other.notna().all() and not other.equals(first):
            at = int((other != first).argmax())
            remedy = settled_by("dayfirst", True, False)
            if dayfirst is not None or other.dt.year[at] != first.dt.year[at]:
                remedy += " If the year comes first, write it with four digits."
            raise error(at, f"may be {first[at]:%d %B %Y} or {other[at]:%d %B %Y}. {remedy}")
    return pd.DatetimeIndex(first, name="date").normalize().as_unit("us")[codes]


def _instants(text: pd.Series, timezone: str | None) -> pd.Series | None:
    """Local times of Unix times and of stamps whose offset is not the local one; else None."""
    offset = r"(?:Z|UTC|[-+]00:?00)" if timezone is None else r"(?:Z|UTC|[-+]\d\d:?\d\d)"
    if text.str.fullmatch(r"\d{9,18}(?:\.0+)?|[1-8]\d{18}").all():
        counts = text.str.replace(r"\.0+", "", regex=True).astype("int64")
        unit = ("s", "ms", "us", "ns")[max(0, len(str(counts.max())) - 9) // 3]
        instants = pd.to_datetime(counts, unit=unit, utc=True, errors="coerce")
    elif text.str.fullmatch(YEAR_FIRST + offset, case=False).all():
        stamps = text.str.upper().str.replace(r" ?UTC", "Z", regex=True)
        instants = pd.to_datetime(stamps, format="ISO8601", utc=True, errors="coerce")
    else:
        return None
    try:
        return instants.dt.tz_convert(timezone or "UTC").dt.tz_localize(None)
    except KeyError:
        raise ValueError(f"timezone is {timezone!r}; pass a name like 'Asia/Tokyo'.") from None


def _readings(text: pd.Series, dayfirst: bool | None) -> list[pd.Series]:
    """The dates under each order of day, month and year; the order that reads the most is first."""
    words = text.str.lower()
    for pattern, replacement in (
        (rf"^{_WEEKDAY}|{_TIME}$", ""),
        (r"^(\d{4})(\d\d)(\d\d)(?:\.0)?$", r"\1 \2 \3"),
        (r"(\d)(?:st|nd|rd|th)", r"\1"),
        (r"([a-z]{3})[a-z]*", r" \1 "),
        (r"[^a-z0-9]+", " "),
    ):
        words = words.str.replace(pattern, replacement, regex=True)
    words = words.str.strip()
    sample = words.iloc[[0, len(words) // 2, -1]].tolist()

    def read(orders: Iterable[str]) -> list[pd.Series]:
        readings = []
        for order in (order for order in orders if any(_fits(date, order) for date in sample)):
            dates = pd.to_datetime(words, format=order, errors="coerce")
            if "%y" in order:  # 62 is 1962
                dates = dates.mask(dates.dt.year > 2050, dates - pd.DateOffset(years=100))
            readings.append(dates)
        return sorted(readings, key=lambda dates: dates.isna().sum())

    numeric = {None: _DAY_FIRST + _MONTH_FIRST, True: _DAY_FIRST, False: _MONTH_FIRST}[dayfirst]
    readings = read(_PLAIN + numeric) or [pd.Series(pd.NaT, words.index)]
    if dayfirst is None and readings[0].notna().all():
        # Nearly every 15/01/24 could also start with its year: count that reading only where it
        # puts the rows closer together.
        spread = np.ptp(readings[0])
        readings += [dates for dates in read(_SHORT_YEAR_FIRST) if np.ptp(dates) < spread]
    return readings


def _fits(date: str, order: str) -> bool:
    try:
        return bool(time.strptime(date, order))
    except ValueError:
        return False


def index_dates(index: pd.Index) -> pd.DatetimeIndex | None:
    """The dates and times that row labels stand for, or None."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp(how="end").normalize()
    if isinstance(index, pd.DatetimeIndex):
        if index.hasnans:
            raise ValueError(f"Row {index.isna().argmax()} has no date; drop it.")
        return index
    if isinstance(index, pd.RangeIndex | pd.MultiIndex) or index.empty or index.dtype.kind == "f":
        return None
    text = pd.Series(index.astype(str)).str.strip()
    if not text.str.fullmatch(rf"{DATE}|(?:19|20)\d{{6}}", case=False).mean() > 0.5:
        return None
    readings = _readings(text, None)
    first = readings[0]
    if first.isna().any():
        raise ValueError(f"The row label {text[first.isna().argmax()]!r} is not a date; drop it.")
    if any(other.notna().all() and not other.equals(first) for other in readings[1:]):
        raise ValueError("The dates may be day first or month first; use pd.to_datetime on them.")
    times = text.str.extract(r"(\d\d?:\d\d(?::\d\d)?)")[0].fillna("0:00")
    times = times.where(times.str.count(":") == 2, times + ":00")
    return pd.DatetimeIndex(first + pd.to_timedelta(times), name=index.name)
