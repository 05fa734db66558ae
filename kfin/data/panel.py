"""From a notebook's `data` parameter to aligned prices, with a record of what was left out."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kfin.data.alignment import align, date_span, listing, suspected_splits
from kfin.data.datasets import DATASETS, load_dataset
from kfin.results import ShownAsTable

NOTES_SHOWN = 5  # of each kind


@dataclass(frozen=True, repr=False, eq=False)
class Panel(ShownAsTable):
    """Aligned prices and what was done to get them."""

    name: str
    prices: pd.DataFrame
    volumes: pd.DataFrame | None
    notes: pd.DataFrame

    @property
    def checksum(self) -> str:
        """The first 16 hex digits of the SHA-256 of the assets, dates, prices and volumes."""
        digest = hashlib.sha256(repr(list(self.prices.columns)).encode())
        digest.update(self.prices.index.to_numpy("datetime64[D]").tobytes())
        for frame in (self.prices, self.volumes):
            if frame is not None:
                digest.update(frame.fillna(0).to_numpy(np.float32).tobytes())
        return digest.hexdigest()[:16]

    def summary(self) -> pd.DataFrame:
        """What was used, dropped and flagged, with the first few notes of each kind."""
        days, assets = self.prices.shape
        rows = [
            ("Data", self.name),
            ("Assets", f"{assets:,}: {listing(list(self.prices.columns))}"),
            ("Days", f"{days:,}: {date_span(self.prices.index)}"),
        ]
        for kind, notes in self.notes.groupby("kind", sort=False)["note"]:
            rows += [(kind, note) for note in notes.iloc[:NOTES_SHOWN]]
            if len(notes) > NOTES_SHOWN:
                rows.append((kind, f"{len(notes) - NOTES_SHOWN:,} more in panel.notes"))
        if self.notes.empty:
            rows.append(("Notes", "nothing dropped, no jump like a split"))
        kinds, texts = zip(*rows, strict=True)
        return pd.DataFrame({"": texts}, index=kinds)


def load_panel(
    data: str | os.PathLike[str] = "us20",
    assets: Sequence[str] | None = None,
    start: str | None = None,
    end: str | None = None,
    *,
    defaults: Mapping[str, Mapping[str, Any]] | None = None,
    keep_gaps: bool = False,
    read_options: Mapping[str, Any] | None = None,
) -> Panel:
    """Aligned prices from a dataset, a file, a folder or Yahoo."""
    name = str(data)
    usual = (defaults or {}).get(name, {})
    assets = usual.get("assets") if assets is None else assets
    start = usual.get("start") if start is None else start
    end = usual.get("end") if end is None else end
    prices = load_dataset(name)
    volumes = load_dataset(name, "volume") if "volume" in DATASETS[name] else None
    if assets is not None:
        prices = prices[list(assets)]
    prices, notes = align(
        prices.loc[start:end], keep_assets=assets is not None, keep_gaps=keep_gaps
    )
    notes += suspected_splits(prices)
    if volumes is not None:
        volumes = volumes.reindex_like(prices)
    return Panel(name, prices, volumes, pd.DataFrame(notes, columns=["kind", "note"]))
