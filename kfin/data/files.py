"""Users' own files: prices by date, and plain tables of numbers."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from kfin.checks import Array, check_choice, check_limit
from kfin.data.cells import (
    EXCEL_SUFFIXES,
    PARQUET_SUFFIXES,
    TEXT_SUFFIXES,
    Cells,
    matches,
    read_cells,
    settled_by,
)
from kfin.data.dates import DATE, DIGITS, YEAR_FIRST, parse_dates
from kfin.data.layout import find_layout, header_row, role, value_columns
from kfin.data.numerals import MISSING, NUMBER, parse_numbers

MAX_PRICES = 250_000_000  # days times assets: 2 GB
FIELDS = ("close", "open", "high", "low", "volume")


@dataclass(frozen=True)
class ReadOptions:
    """The arguments that settle an ambiguous file; `read_prices` describes them."""

    column: str | None = None
    date_column: str | None = None
    asset_column: str | None = None
    dayfirst: bool | None = None
    timezone: str | None = None
    decimal: str | None = None
    duplicates: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"

    @classmethod
    def checked(cls, options: dict[str, Any]) -> "ReadOptions":
        for name, value in options.items():
            check_choice(name, "A reading option", cls.__dataclass_fields__)
            choices = {"decimal": (".", ","), "duplicates": ("first", "last")}
            if name in choices and value is not None:
                check_choice(value, name, choices[name])
            if name == "dayfirst" and not isinstance(value, bool | None):
                raise ValueError(f"dayfirst is {value!r}; pass True or False.")
        return cls(**options)


def read_prices(path: str | os.PathLike[str], field: str = "close", **options: Any) -> pd.DataFrame:
    """Prices from a CSV, TSV, xlsx or Parquet file, or from a folder with one file per asset.

    A file may be wide (a column per asset), long (a row per asset and date) or hold one asset,
    which is then named after the file. What could be read in two ways raises a ``ValueError``
    that names the line and the option that settles it.

    Parameters
    ----------
    path : str or path
        The file or folder.
    field : {"close", "open", "high", "low", "volume"}
        ``"close"`` is the adjusted close where the file has one.
    **options
        column, date_column, asset_column : str
            The heading of the column to read, of the dates, and of a long file's assets.
        dayfirst : bool
            Whether 01/02/2024 is 1 February.
        timezone : str
            The market's time zone, such as ``"Asia/Tokyo"``, for times written in another one.
        decimal : {".", ","}
            The decimal mark.
        duplicates : {"first", "last"}
            Which of several prices on one date to keep, in the order in which the dates run.
        sheet, encoding : str
            A workbook's sheet, and the encoding of text that is not UTF-8.

    Returns
    -------
    DataFrame
        Ascending dates by assets, NaN where an asset has no value. Nothing is filled or aligned.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "SAP.csv")
    ...     _ = path.write_text("Datum;Schluss\\n16.01.2024;1.146,50\\n15.01.2024;1.145,00\\n")
    ...     read_prices(path)
                   SAP
    date
    2024-01-15  1145.0
    2024-01-16  1146.5
    """
    check_choice(field, "field", FIELDS)
    return read_fields(Path(path), field, ReadOptions.checked(options))[0]


def read_fields(
    path: Path, field: str, options: ReadOptions, *, volumes: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """`field` from a file or folder and, if asked for and every file has them, the volumes."""
    path = _existing(path)
    files = [path]
    if path.is_dir():
        suffixes = TEXT_SUFFIXES + EXCEL_SUFFIXES + PARQUET_SUFFIXES
        files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in suffixes]
        files = [file for file in files if not file.name.startswith((".", "~$"))]
        if not files:
            raise ValueError(f"The folder {path} holds no file ending in {', '.join(suffixes)}.")

    frames, traded = [], []
    for file in tqdm(files, "Reading", unit="file", delay=3, leave=False, disable=len(files) < 2):
        name = Path(file.name.removesuffix(".gz")).stem
        table = PriceTable(read_cells(file, options.encoding, options.sheet), name, options)
        frames.append(table.read(field, options.column))
        if volumes and (volume := table.volumes()) is not None:
            traded.append(volume)
        if file != path and table.layout.wide and frames[-1].shape[1] == 1:
            frames[-1].columns = [name]  # its heading may be any word for "price"

    assets = pd.Index([asset for frame in frames for asset in frame.columns])
    if assets.has_duplicates:
        asset = assets[assets.duplicated()][0]
        both = [file.name for file, frame in zip(files, frames, strict=True) if asset in frame]
        raise ValueError(f"{both[0]} and {both[1]} both hold {asset!r}; keep one file per asset.")
    return _side_by_side(frames), _side_by_side(traded) if len(traded) == len(files) else None


def _existing(path: Path) -> Path:
    path = path.expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path.absolute()}.")
    return path


def _side_by_side(frames: list[pd.DataFrame]) -> pd.DataFrame:
    if len(frames) == 1:
        return frames[0]
    days = np.unique(np.concatenate([frame.index for frame in frames]))
    _check_size(len(days), sum(frame.shape[1] for frame in frames))
    return pd.concat(frames, axis=1, sort=True).copy()  # the copy joins the columns in one block


def _check_size(days: int, assets: int) -> None:
    what = f"The number of prices in {days:,} days of {assets:,} assets"
    check_limit(days * assets, what, MAX_PRICES, "read fewer assets at a time")


class PriceTable:
    """One file's dated rows, from which each field can be read."""

    def __init__(self, cells: Cells, name: str, options: ReadOptions) -> None:
        self.name, self.options = name, options
        self.layout = layout = find_layout(cells, options.date_column)
        columns = layout.with_role({"date"}, layout.dates) or layout.dates
        if options.date_column is not None:
            columns = [layout.named(options.date_column, "date_column", layout.dates)]
        self.rows = self._dated_rows(columns[0])
        self.dates = parse_dates(self.rows, columns[0], options.dayfirst, options.timezone)
        for column in columns[1:]:
            other = parse_dates(self.rows, column, options.dayfirst, options.timezone)
            if not other.equals(self.dates):
                headings = layout.headings[columns[0]], layout.headings[column]
                remedy = settled_by("date_column", *headings)
                if headings[0] == headings[1]:
                    remedy = "Save each asset in a file of its own, and read the folder."
                cause = f"the columns {headings[0]!r} and {headings[1]!r} hold different dates."
                raise self.rows.error(f"{cause} {remedy}", int(np.argmax(other != self.dates)))
        year_first = matches(self.rows.rows(slice(1)).text(columns[:1]), YEAR_FIRST)[0]
        self.machine_written = cells.separator is None or (cells.separator == "," and year_first)

    def read(self, field: str, column: str | None = None) -> pd.DataFrame:
        layout, row_assets = self.layout, self._row_assets
        if row_assets is not None or not layout.assets:
            by_asset = {self.name: layout.values}
        else:
            by_asset = defaultdict(list)
            for position, asset in layout.assets.items():
                by_asset[asset].append(position)

        if not layout.wide or row_assets is not None:
            columns = [
                layout.field_column(field, among)
                if column is None
                else layout.named(column, "column", among)
                for among in by_asset.values()
            ]
        elif column is not None:
            columns = [layout.named(column, "column", layout.values)]
            by_asset = {self.name: columns}
        elif field != "close":
            raise self.rows.error(f"the columns are assets, and none is marked as the {field}.")
        elif repeated := [asset for asset, among in by_asset.items() if len(among) > 1]:
            raise self.rows.error(f"several columns are called {repeated[0]!r}. Rename them.")
        else:
            columns = layout.values

        values = parse_numbers(
            self.rows, columns, self.options.decimal, machine_written=self.machine_written
        )
        if layout.wide and _has_high_and_low(values):
            headings = list(by_asset)
            cause = f"the columns {headings} move like one asset's open, high, low and close."
            raise self.rows.error(f"{cause} {settled_by('column', headings[-1])}")
        frame = self._one_row_per_date(values, list(by_asset)).dropna(how="all")
        if frame.empty:
            raise self.rows.error(f"no row holds a {field}.")
        return frame

    def volumes(self) -> pd.DataFrame | None:
        """The volumes, or None unless they are plainly there: they are never worth an error."""
        try:
            return self.read("volume")
        except ValueError:
            return None

    def _dated_rows(self, date_column: int) -> Cells:
        """The body without empty rows, repeated headers, footnotes and a closing total."""
        body, values = self.layout.body, self.layout.values
        text = body.text([date_column])
        dated = matches(text, f"{DATE}|{DIGITS}")
        if not dated.all():
            rest = body.rows(~dated)
            priced = matches(rest.text(values), NUMBER).reshape(len(values), -1).any(axis=0)
            closing = np.flatnonzero(~dated) > np.flatnonzero(dated)[-1]
            labels = rest.text([0, date_column])
            total = closing & matches(labels, r"[^\d]+").reshape(2, -1).any(axis=0)
            if (lost := np.flatnonzero(priced & ~total)).size:
                found = rest.text([date_column])[lost[0]].as_py()
                raise rest.error(f"{found!r} is not a date. Write it as 2024-01-31.", lost[0])
        rows = body.rows(dated)
        last = rows.table.column(values[-1])
        if rows.separator and last.null_count:
            cause = "there are fewer cells than in the header. Complete or remove the line."
            raise rows.error(cause, int(last.is_null().to_numpy().argmax()))
        return rows

    @cached_property
    def _row_assets(self) -> pd.Categorical | None:
        """The asset of each row of a long file."""
        layout = self.layout
        if layout.assets and not layout.wide:
            return None
        columns = layout.with_role({"symbol"}, layout.labels)
        if self.options.asset_column is not None:
            columns = [layout.named(self.options.asset_column, "asset_column")]
        elif not columns and self.dates.has_duplicates:
            columns = layout.with_role({"name"}, layout.labels + layout.values) or [
                column for column in layout.labels if self._tells_rows_apart(column)
            ]
        if not columns:
            return None
        encoded = self.rows.text(columns[:1]).dictionary_encode()
        names, codes = encoded.dictionary.to_pandas(), encoded.indices.to_numpy()
        if (names == "").any():
            row = int(np.argmax(codes == (names == "").argmax()))
            raise self.rows.error(f"the {layout.headings[columns[0]]!r} cell is empty.", row)
        same, _ = pd.factorize(names.str.normalize("NFKC").str.casefold())
        return pd.Categorical.from_codes(same[codes], names.groupby(same).first())

    def _tells_rows_apart(self, column: int) -> bool:
        labels = self.rows.text([column])
        if matches(labels[:1], r"\d\d?:\d\d.*")[0]:
            return False
        codes = labels.dictionary_encode().indices.to_numpy()
        unique = pd.MultiIndex.from_arrays([self.dates, codes]).is_unique
        return unique and 2 * self.dates.duplicated(keep=False).sum() > len(codes)

    def _one_row_per_date(self, values: Array, assets: list[str]) -> pd.DataFrame:
        day, days = pd.factorize(self.dates, sort=True)
        row_assets = self._row_assets
        keys = day if row_assets is None else row_assets.codes.astype(int) * len(days) + day
        frame = pd.DataFrame(values, index=keys, copy=False)
        if frame.index.has_duplicates:
            if self.options.duplicates is None:
                self._check_repeats_agree(frame, assets)
            groups = (frame[::-1] if day[0] > day[-1] else frame).groupby(level=0)
            frame = groups.last() if self.options.duplicates == "last" else groups.first()
        if row_assets is None:
            values = frame.sort_index().to_numpy()
        else:
            assets = list(row_assets.categories)
            _check_size(len(days), len(assets))
            values = np.full((len(assets), len(days)), np.nan)
            values.flat[frame.index] = frame[0]
            values = values.T
        return pd.DataFrame(values, days.rename("date"), assets)

    def _check_repeats_agree(self, frame: pd.DataFrame, assets: list[str]) -> None:
        values, first = frame.to_numpy(), frame.groupby(level=0).transform("first").to_numpy()
        if (clashes := np.argwhere((values != first) & ~np.isnan(values))).size:
            row, column = clashes[0]
            earlier = np.argmax((frame.index == frame.index[row]) & ~np.isnan(values[:, column]))
            asset = assets[column] if self._row_assets is None else self._row_assets[row]
            raise self.rows.error(
                f"{asset} is {values[row, column]} on {self.dates[row]:%Y-%m-%d}, but "
                f"{first[row, column]} on line {self.rows.lines[earlier]}. "
                f"{settled_by('duplicates', 'last', 'first')} "
                "If the lines are different assets, name their column with asset_column.",
                row,
            )


def _has_high_and_low(values: Array) -> bool:
    """Whether four columns are one asset's daily bars, under headings of an unknown language."""
    if not 4 <= values.shape[1] <= 8:
        return False
    rows = values[np.isfinite(values).all(axis=1)][1:]  # rebased series all start level
    for bars in (rows[:, four] for four in combinations(range(rows.shape[1]), 4)):
        if len(bars) < 10:
            break
        low, one, other, high = bars[:, np.argsort(bars.sum(axis=0))].T
        inside = (low <= np.minimum(one, other)) & (np.maximum(one, other) <= high)
        crossing = np.diff(one > other).mean() > 0.25
        if inside.all() and crossing and np.median(high - low) < 0.1 * np.median(high):
            return True
    return False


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
    """
    ReadOptions.checked({"decimal": decimal})
    cells = read_cells(_existing(Path(path)), encoding, sheet)
    head, number = cells.head, matches(cells.head, NUMBER)
    counts = number.sum(axis=0)
    filled = np.flatnonzero(2 * counts > counts.max()).tolist()
    no_words = (number | matches(head, MISSING))[:, filled].all(axis=1)
    start = int(np.argmax(no_words & number[:, filled].any(axis=1))) or len(cells.names)
    wordy = [row for row in range(start) if not number[row, filled].any()]
    top = header_row(head[:start], filled, wordy)
    if top is None:
        raise cells.error("no table of numbers under a header was found. Name every column.")
    headings = list(head[top])
    start = top + 1 + int(np.argmax(number[top + 1 :].any(axis=1)))  # even if that row has a typo
    body = cells.rows(slice(start - len(cells.names), None))
    words = (~number & ~matches(head, MISSING))[start:].any(axis=0) & ~number[start:].any(axis=0)
    columns = value_columns(body, headings, np.flatnonzero(~words).tolist(), first=0)
    names = pd.Index([headings[column] for column in columns])
    if names.has_duplicates:
        raise cells.error(f"several columns are called {names[names.duplicated()][0]!r}.")

    values = parse_numbers(body, columns, decimal, machine_written=cells.separator in (None, ","))
    missing = ~np.isfinite(values)
    used = ~missing.all(axis=1)
    if (holes := np.argwhere(missing & used[:, None])).size:
        row, column = holes[0]
        raise body.error(f"{names[column]!r} has no value. Fill the cell or remove the line.", row)
    table = pd.DataFrame(values if used.all() else values[used], columns=names, copy=False)
    counts_rows = (table.iloc[:, 0] - table.index).unique().tolist() in ([0], [1])
    return table.iloc[:, 1:] if counts_rows and role(names[0]) in ("index", "name") else table
