"""Dates as people write them, each read as its local trading date."""

import numpy as np
import pandas as pd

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

_UNAMBIGUOUS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %d %y", "%Y %m", "%b %Y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_SHORT_YEAR = ("%d %b %y", "%y %m %d", "%y %b %d")


def parse_dates(
    cells: Cells, column: int, dayfirst: bool | None, timezone: str | None
) -> pd.DatetimeIndex:
    """One date per row. Times are dropped, after moving them to `timezone` if that is given."""
    encoded = cells.text([column]).dictionary_encode()  # a long file repeats each date
    codes, text = encoded.indices.to_numpy(), encoded.dictionary.to_pandas()

    def error(position: int, cause: str) -> ValueError:
        return cells.error(f"{text[position]!r} {cause}", int(np.argmax(codes == position)))

    if text.str.fullmatch(r"\d{4}-\d\d-\d\d").all():
        readings = [pd.to_datetime(text, format="%Y-%m-%d", errors="coerce")]
    elif text.str.fullmatch(r"\d{5}(?:\.\d+)?").all():
        readings = [pd.to_datetime(text.astype(float), unit="D", origin="1899-12-30")]
    elif (instants := _instants(text, timezone)) is not None:
        sunday_to_thursday = set(instants.dt.day_of_week) == {6, 0, 1, 2, 3}
        if timezone is None and sunday_to_thursday and instants.dt.hour.min() >= 11:
            remedy = settled_by("timezone", "Asia/Tokyo", "UTC")
            raise error(0, f"seems to be the UTC time of the next day's midnight. {remedy}")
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

    def read(order: str) -> pd.Series:
        dates = pd.to_datetime(words, format=order, errors="coerce")
        if "%y" in order:  # 62 is 1962
            dates = dates.mask(dates.dt.year > 2050, dates - pd.DateOffset(years=100))
        return dates

    for order in _UNAMBIGUOUS:
        if (dates := read(order)).notna().all():
            return [dates]
    orders = {None: _DAY_FIRST + _MONTH_FIRST, True: _DAY_FIRST, False: _MONTH_FIRST}[dayfirst]
    readings = [read(order) for order in (*orders, _SHORT_YEAR[0], *_UNAMBIGUOUS)]
    readings.sort(key=lambda dates: dates.isna().sum())
    # Nearly every 15/01/24 could also start with its year: count that reading only where it
    # puts the rows closer together.
    spread = readings[0].max() - readings[0].min()
    for dates in map(read, _SHORT_YEAR[1:] if dayfirst is None else ()):
        if dates.notna().all() and dates.max() - dates.min() < spread:
            readings.append(dates)
    return readings
