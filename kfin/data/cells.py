"""A CSV, TSV, xlsx or Parquet file as a grid of cells that remember their line."""

import csv
import io
import re
import statistics
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from kfin.checks import check_limit

MAX_FILE_BYTES = 2_000_000_000  # bytes in one file of prices or scenarios
HEAD_ROWS = 64  # searched for the separator and the header
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".gz")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True)
class Cells:
    """A grid of text, or of numbers where the format stores them. Null is past a line's end."""

    source: str
    table: pa.Table
    lines: NDArray[np.int64]
    names: list[list[str]] = field(default_factory=list)  # header rows stored apart, as in Parquet
    separator: str | None = None

    @property
    def width(self) -> int:
        return self.table.num_columns

    @cached_property
    def head(self) -> NDArray[np.object_]:
        """The text of the first rows, header rows included."""
        text = self.rows(slice(HEAD_ROWS)).text(range(self.width)).to_numpy(zero_copy_only=False)
        names = np.array(self.names, dtype=object).reshape(-1, self.width)
        return np.vstack([names, text.reshape(self.width, -1).T])

    def rows(self, selection: slice | NDArray[np.bool_]) -> "Cells":
        if isinstance(selection, slice):
            return replace(self, table=self.table[selection], lines=self.lines[selection], names=[])
        if selection.all():
            return self
        return replace(self, table=self.table.filter(selection), lines=self.lines[selection])

    def text(self, columns: Iterable[int]) -> pa.Array:
        """The cells of these columns, trimmed, one column after the other."""
        chunks = [
            chunk if chunk.type == pa.string() else chunk.cast(pa.string())
            for column in columns
            for chunk in self.table.column(int(column)).chunks
        ]
        joined = pa.chunked_array(chunks, pa.string()).combine_chunks()
        return pc.utf8_trim(joined.fill_null(""), ' \t\r\n"\xa0\u202f\u3000\u200b\ufeff')

    def error(self, cause: str, row: int | None = None) -> ValueError:
        place = self.source if row is None else f"{self.source}, line {self.lines[row]}"
        return ValueError(f"{place}: {cause}")


def settled_by(name: str, *values: Any) -> str:
    """How to pass the argument that settles an ambiguity, in Python and on the command line."""
    choices = " or ".join(f"{name}={value!r}" for value in values)
    return f"Pass {choices} (in a notebook, read_options={ {name: values[0]}!r})."


def matches(text: Any, pattern: str) -> NDArray[np.bool_]:
    """Which cells of an Arrow or NumPy array match the whole pattern, in either letter case."""
    if isinstance(text, np.ndarray):
        return matches(pa.array(text.ravel(), pa.string()), pattern).reshape(text.shape)
    found = pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def existing(path: Path) -> Path:
    path = path.expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path.absolute()}.")
    return path


def read_cells(path: Path, encoding: str, sheet: str | None) -> Cells:
    check_limit(
        path.stat().st_size, f"The size of {path.name} in bytes", MAX_FILE_BYTES, "split the file"
    )
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".json", ".zip"):
        raise ValueError(f"{path.name}: {suffix} files are not read. Save it as CSV or xlsx.")
    try:
        if suffix in PARQUET_SUFFIXES:
            return frame_cells(path.name, pd.read_parquet(path))
        if suffix in EXCEL_SUFFIXES:
            return _workbook_cells(path, sheet)
        return _text_cells(path, encoding)
    except (OSError, csv.Error, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        raise ValueError(f"{path.name} cannot be read as a {suffix} file: {error}") from error


def frame_cells(source: str, frame: pd.DataFrame) -> Cells:
    if not isinstance(frame.index, pd.RangeIndex):
        labels = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=labels, allow_duplicates=True)
    names = [list(map(str, level)) for _, level in frame.columns.to_frame(False).items()]
    columns = [
        pa.array(column if column.dtype.kind in "fiM" else column.astype("string").fillna(""))
        for _, column in frame.items()
    ]
    table = pa.table(columns, names=_numbered(len(columns)))
    return Cells(source, table, np.arange(1, len(frame) + 1), names)


def _workbook_cells(path: Path, sheet: str | None) -> Cells:
    options = {"header": None, "dtype": str, "na_filter": False, "engine": "openpyxl"}
    sheets = pd.read_excel(path, sheet_name=None, **options)
    if sheet is None:
        tables = [
            name
            for name, rows in sheets.items()
            if rows.head(HEAD_ROWS).map(lambda cell: str(cell)[:1].isdigit()).any(axis=1).sum() > 1
        ]
        if len(tables) > 1:
            remedy = settled_by("sheet", *tables[:5])
            raise ValueError(f"{path.name}: {len(tables)} sheets hold tables. {remedy}")
        sheet = (tables or list(sheets))[0]
    if str(sheet) not in sheets:
        raise ValueError(f"sheet is {sheet!r}, but {path.name} has {list(sheets)}.")
    return replace(frame_cells(path.name, sheets[str(sheet)]), names=[])


def _text_cells(path: Path, encoding: str) -> Cells:
    with pa.input_stream(path) as stream:  # unpacks .gz
        content = stream.read()
    try:
        content = content.decode(encoding).encode()
    except LookupError:
        raise ValueError(f"encoding is {encoding!r}; pass a codec, like 'cp1252'.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        remedy = settled_by("encoding", "cp1252", "utf-16")
        raise ValueError(
            f"{path.name}, line {line}: the text is not {error.encoding}. "
            f"Save it as UTF-8, or name its encoding. {remedy}"
        ) from None

    head = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), HEAD_ROWS))
    head = [line for line in head if re.search(r"\d", line)]
    if not head:
        raise ValueError(f"{path.name} holds no rows of numbers.")
    separator = _separator(head)

    def split(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))

    ragged: dict[int, list[str]] = {}  # titles, footers and broken rows

    def set_aside(row: Any) -> str:
        ragged[row.number] = split(row.text)
        return "skip"

    columns = _numbered(statistics.mode(len(split(line)) for line in head[::-1][:9]))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        # Rows are numbered only without threads.
        pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(columns, pa.string())
        ),
    )
    lines = np.arange(1, len(table) + len(ragged) + 1)
    if ragged:
        rest = [pa.array(column, pa.string()) for column in zip_longest(*ragged.values())]
        extra = pa.table(rest, _numbered(len(rest)))
        order = np.argsort(np.isin(lines, list(ragged)), kind="stable").argsort()
        table = pa.concat_tables([table, extra], promote_options="default").take(order)
    return Cells(path.name, table, lines, separator=separator)


def _separator(lines: Sequence[str]) -> str:
    """The first mark that most lines hold. Commas and spaces are last: numbers hold them too."""
    bare = [re.sub(r'"[^"]*"', "", line).strip(" \n") for line in lines]
    found = (mark for mark in "\t;|, " if 2 * sum(mark in line for line in bare) > len(bare))
    return next(found, ",")


def _numbered(count: int) -> list[str]:
    return list(map(str, range(count)))
