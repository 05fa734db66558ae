"""From one file's cells to dates by assets."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array, check_choice, check_limit
from kfin.data.cells import (
    Cells,
    matches,
    settled_by,
)
from kfin.data.dates import DATE, DIGITS, YEAR_FIRST, parse_dates
from kfin.data.layout import find_layout
from kfin.data.numerals import NUMBER, parse_numbers

MAX_PRICES = 250_000_000  # days × assets read from a long file or a folder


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


def check_size(days: int, assets: int) -> None:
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
        column = self._asset_column()
        if column is None:
            return None
        encoded = self.rows.text([column]).dictionary_encode()
        names, codes = encoded.dictionary.to_pandas(), encoded.indices.to_numpy()
        if (names == "").any():
            row = int(np.argmax(codes == (names == "").argmax()))
            raise self.rows.error(f"the {layout.headings[column]!r} cell is empty.", row)
        same, _ = pd.factorize(names.str.normalize("NFKC").str.casefold())
        return pd.Categorical.from_codes(same[codes], names.groupby(same).first())

    def _asset_column(self) -> int | None:
        layout = self.layout
        if self.options.asset_column is not None:
            return layout.named(self.options.asset_column, "asset_column")
        if symbols := layout.with_role({"symbol"}, layout.labels):
            return symbols[0]
        names = layout.with_role({"name"}, list(range(len(layout.headings))))
        for column in names + layout.labels:
            labels = self.rows.text([column]).dictionary_encode()
            if len(labels.dictionary) == 1 or matches(labels.dictionary, r"\d\d?:\d\d.*").any():
                continue  # one name, or times of day
            if column in names and column in layout.labels and not layout.wide:
                return column
            # Any other column holds assets if most dates repeat, and it tells those rows apart.
            rows = len(self.dates)
            repeats = self.dates.duplicated(keep=False).sum()
            if 2 * len(labels.dictionary) <= rows < 2 * repeats:
                pairs = pd.MultiIndex.from_arrays([self.dates, labels.indices.to_numpy()])
                if pairs.duplicated().sum() < repeats / 10:
                    return column
        return None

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
            check_size(len(days), len(assets))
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
