"""Prices from a user's file or folder."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import check_choice
from kfin.data.cells import (
    EXCEL_SUFFIXES,
    PARQUET_SUFFIXES,
    TEXT_SUFFIXES,
    existing,
    read_cells,
)
from kfin.data.price_table import PriceTable, ReadOptions, check_size
from kfin.parallel import progress

FIELDS = ("close", "open", "high", "low", "volume")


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
    path = existing(path)
    files = [path]
    if path.is_dir():
        suffixes = TEXT_SUFFIXES + EXCEL_SUFFIXES + PARQUET_SUFFIXES
        files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in suffixes]
        files = [file for file in files if not file.name.startswith((".", "~$"))]
        if not files:
            raise ValueError(f"The folder {path} holds no file ending in {', '.join(suffixes)}.")

    frames, traded = [], []
    for file in progress(files, "Reading"):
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


def _side_by_side(frames: list[pd.DataFrame]) -> pd.DataFrame:
    if len(frames) == 1:
        return frames[0]
    days = np.unique(np.concatenate([frame.index for frame in frames]))
    check_size(len(days), sum(frame.shape[1] for frame in frames))
    return pd.concat(frames, axis=1, sort=True).copy()  # the copy joins the columns in one block
