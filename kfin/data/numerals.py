"""Numbers as people write them: decimal commas, grouped digits, currency signs, 1.2M."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kfin.checks import Array
from kfin.data.cells import HEAD_ROWS, Cells, matches, settled_by

MISSING = r"|null|nan|none|n/?a|n\.a\.|<na>|nd|[-–—.]+|#[a-z].*"
_CURRENCY = r"(?:(?-i:[A-Z]{0,2})[$€£¥₹₩₽₺₪฿￥]|(?-i:[A-Z]{3})|kr\.?|zł|kč|fr\.|円|元)"
_SPACE = "[ \xa0\u202f\u2009]"
_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9}


def _written(digits: str) -> str:
    money = f"(?:{_SPACE}*{_CURRENCY}{_SPACE}*)?"
    amount = rf"[-+−]?{money}[-−]?{digits}(?:e[-+]?\d+|[kmb])?{money}"
    return rf"(?:{amount}|{money}\({amount}\))"


def _with_decimal(mark: str) -> str:
    group = f"(?:[{'.' if mark == ',' else ','}'’]|{_SPACE})"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})"
    return _written(rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)")


_SPELLINGS = {mark: _with_decimal(mark) for mark in ".,"}
NUMBER = _written(rf"[.,]?\d(?:[\d.,'’]|{_SPACE})*") + " ?%?"


def parse_numbers(
    cells: Cells, columns: Sequence[int], decimal: str | None, *, machine_written: bool
) -> Array:
    """These columns as a (rows, columns) array, with NaN where a cell says that it has no value.

    If no cell shows the decimal mark, 1.234 is taken at face value only if `machine_written`.
    """
    stored = [cells.table.column(int(column)) for column in columns]
    if all(pa.types.is_floating(c.type) or pa.types.is_integer(c.type) for c in stored):
        return np.array([column.to_numpy() for column in stored], dtype=np.float64).T

    text = cells.text(columns)
    decimal = decimal or _decimal_mark(cells, text, machine_written)
    if decimal == "." or not pc.any(pc.match_substring(text, ".")).as_py():
        with suppress(pa.ArrowInvalid):  # plain numbers, the usual case, need no patterns
            plain = text if decimal == "." else pc.replace_substring(text, ",", ".")
            filled = pc.if_else(pc.equal(plain, ""), None, plain)
            values = filled.cast(pa.float64()).to_numpy(zero_copy_only=False)
            if not np.isinf(values).any():
                return values.reshape(len(columns), -1).T

    readable = matches(text, _SPELLINGS[decimal])
    unread = np.flatnonzero(~readable)
    wrong = unread[~matches(text.take(unread), MISSING)]
    if wrong.size:
        raise cells.error(
            f"{text[wrong[0]].as_py()!r} is not a number with the decimal mark {decimal!r}. "
            "Correct or empty the cell.",
            wrong[0] % len(cells.lines),
        )
    values = np.full(len(text), np.nan)
    values[readable] = _to_float(text.filter(readable), decimal)
    return values.reshape(len(columns), -1).T


def _to_float(text: pa.Array, decimal: str) -> Array:
    text = pc.replace_substring_regex(text, f"(?i){_CURRENCY}", "")
    digits = pc.replace_substring_regex(text, rf"^[-+]|[^-+\deE{decimal}]", "")
    values = np.abs(pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy())
    values[matches(text, r"\D*[-−(].*")] *= -1
    for suffix, scale in _SCALES.items():
        values[matches(text, rf".*\d{suffix}\D*")] *= scale
    return values


def _decimal_mark(cells: Cells, text: pa.Array, machine_written: bool) -> str:
    """The mark that the cells can only be read with: those wanted first, then the whole file's."""

    def shown_by(sample: pa.Array) -> str | None:
        point, comma = (matches(sample, _SPELLINGS[mark] + " ?%?") for mark in ".,")
        return None if (point == comma).all() else ",."[bool(point.sum() >= comma.sum())]

    if mark := shown_by(text[:HEAD_ROWS]) or shown_by(text):
        return mark
    doubtful = np.flatnonzero(matches(text, r".*\d[.,]\d{3}\D*"))
    if not doubtful.size:
        return "."
    if mark := shown_by(cells.text(range(cells.width))):
        return mark
    example = text[doubtful[0]].as_py()
    if machine_written and "," not in example:
        return "."
    raise cells.error(
        f"the mark in {example!r} may set off decimals or thousands, and no other cell shows "
        f"which. {settled_by('decimal', '.', ',')}",
        doubtful[0] % len(cells.lines),
    )
