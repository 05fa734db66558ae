"""Plain tables of numbers, such as scenarios and their prices."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from kfin.data.cells import (
    existing,
    matches,
    read_cells,
)
from kfin.data.layout import header_row, role, value_columns
from kfin.data.numerals import MISSING, NUMBER, parse_numbers
from kfin.data.price_table import ReadOptions


def read_table(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """A table of numbers under a header, such as scenarios and prices from an outside engine.

    Formats, spellings and options are those of `read_prices`. Columns of text or dates and a
    saved row index are left out, and an empty cell is an error.

    Returns
    -------
    DataFrame
        One float64 column per heading, with the rows in the file's order.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "engine.csv")
    ...     _ = path.write_text("scenario;spot;price\\n1;99,5;4,25\\n2;101;5,5\\n")
    ...     read_table(path)
        spot  price
    0   99.5   4.25
    1  101.0   5.50
    """
    ReadOptions.checked({"decimal": decimal})
    cells = read_cells(existing(Path(path)), encoding, sheet)
    head = cells.head
    number, missing = matches(head, NUMBER), matches(head, MISSING)
    counts = number.sum(axis=0)
    filled = np.flatnonzero(2 * counts > counts.max()).tolist()
    no_words = (number | missing)[:, filled].all(axis=1)
    start = int(np.argmax(no_words & number[:, filled].any(axis=1))) or len(cells.names)
    wordy = [row for row in range(start) if not number[row, filled].any()]
    top = header_row(head[:start], filled, wordy)
    if top is None:
        raise cells.error("no table of numbers under a header was found. Name every column.")
    headings = list(head[top])
    start = top + 1 + int(np.argmax(number[top + 1 :].any(axis=1)))  # even if that row has a typo
    body = cells.rows(slice(start - len(cells.names), None))
    numeric = number[start:].any(axis=0) | missing[start:].all(axis=0)
    columns = value_columns(body, headings, np.flatnonzero(numeric).tolist(), first=0)
    names = pd.Index([headings[column] for column in columns])
    if names.has_duplicates:
        raise cells.error(f"several columns are called {names[names.duplicated()][0]!r}.")

    values = parse_numbers(body, columns, decimal, machine_written=cells.separator in (None, ","))
    finite = np.isfinite(values)
    used = np.count_nonzero(finite, axis=1) > 0
    if (holes := np.argwhere(~finite & used[:, None])).size:
        row, column = holes[0]
        raise body.error(f"{names[column]!r} has no value. Fill the cell or remove the line.", row)
    table = pd.DataFrame(values if used.all() else values[used], columns=names, copy=False)
    offsets = table.iloc[:, 0] - table.index
    counts_rows = role(names[0]) == "index" and offsets.unique().tolist() in ([0], [1])
    numbering = re.fullmatch(r"(?:scenario|path)?[ _]?(?:id|no\.?|#)?", names[0], re.IGNORECASE)
    return table.iloc[:, 1:] if numbering or counts_rows else table
