"""The prices that one pricer has given, in memory and in a file."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np

from kfin.arrays import Array
from kfin.pricing.calls import Pricer, failed_rows
from kfin.storage.state import storable

Cache: TypeAlias = str | os.PathLike[str] | None

LONE_PRICER = "The pricer"  # what errors and the cache call one that is no trade
# Writes do not wait for the disk, which would take longer than most pricers; they outlive a kill.
_TABLES = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS calls (name, point, price, ndim, PRIMARY KEY (name, point));
    CREATE TABLE IF NOT EXISTS notes (name PRIMARY KEY, json);
"""


@storable()
class PaidCalls:
    """The (N, D) `points` that one pricer has priced and their `prices`, in the order paid for.

    Failures are not kept, so they are tried again. With `cache`, each batch goes to that SQLite
    file as it arrives, under `name`. `notes` hold what was learned from the calls, and are dropped
    with them. The cache and the `pricer`, which a `Purse` sets once it agrees, are not saved.
    """

    points: Annotated[Array, "N D"]
    prices: Array
    notes: dict[str, list[float]]

    def __init__(self, width: int, name: str = LONE_PRICER) -> None:
        self.points, self.prices, self.notes = np.empty((0, width)), np.empty(0), {}
        self._after_loading()
        self.name = name

    def _after_loading(self) -> None:
        self.pricer: Pricer | None = None
        self.name = LONE_PRICER
        self._cache: Path | None = None
        self._room = self.points
        self._rows = {key: row for row, key in enumerate(keys_of(self.points))}

    def attach(self, cache: Cache) -> None:
        """Take what the cache holds, and keep new prices there."""
        self._cache = None if cache is None else Path(cache)
        if self._cache is None:
            return
        with self._open() as (file, key):
            query = "SELECT point, price, ndim FROM calls WHERE name = ? ORDER BY rowid"
            rows = file.execute(query, [key]).fetchall()
            notes = file.execute("SELECT json FROM notes WHERE name = ?", [key]).fetchone()
        kept = {point: price for point, price, _ in rows}
        pairs = zip(self._rows, self.prices, strict=True)
        if not all(kept.get(point) == price.tobytes() for point, price in pairs):
            self._clear_cache()  # it is not the sequel of what is in memory
            self.write(self.points, self.prices)
        elif rows:
            points, prices = (np.array([np.frombuffer(row[i]) for row in rows]) for i in (0, 1))
            self.keep(points, prices if rows[0][2] == 2 else prices[:, 0])
            self.notes = (json.loads(notes[0]) if notes else {}) | self.notes

    def find(self, points: Array) -> np.ndarray:
        """The position of each point among the kept ones, or -1."""
        return np.array([self._rows.get(key, -1) for key in keys_of(points)], dtype=int)

    def keep(self, points: Array, prices: Array) -> None:
        """Add, in memory, the points that are new and have a price."""
        new, start = list[int](), len(self.points)
        for row, (key, failed) in enumerate(zip(keys_of(points), failed_rows(prices), strict=True)):
            if not failed and key not in self._rows:
                self._rows[key] = start + len(new)
                new.append(row)
        if new:
            if (end := start + len(new)) > len(self._room):  # doubled, or each batch would copy all
                self._room = np.zeros((2 * end, points.shape[1]))
                self._room[:start] = self.points
            self._room[start:end] = points[new]
            self.points = self._room[:end]
            self.prices = np.concatenate([self.prices, prices[new]]) if start else prices[new]

    def note(self, subject: str, numbers: Iterable[float]) -> None:
        """Remember something for as long as the prices hold."""
        self.notes[subject] = [float(number) for number in numbers]
        if self._cache is not None:
            with self._open() as (file, key):
                file.execute("REPLACE INTO notes VALUES (?, ?)", [key, json.dumps(self.notes)])

    def renewed(self, pricer: Pricer) -> "PaidCalls":
        """An empty record for a pricer that has changed. It takes over the cache, emptied."""
        self._clear_cache()
        empty = PaidCalls(self.points.shape[1], self.name)
        empty.pricer, empty._cache, self._cache = pricer, self._cache, None
        return empty

    def write(self, points: Array, prices: Array) -> None:
        """Add priced points to the cache, if there is one."""
        if self._cache is not None:
            priced = ~failed_rows(prices)
            with self._open() as (file, key):
                pairs = zip(keys_of(points[priced]), prices[priced], strict=True)
                rows = [(key, point, price.tobytes(), prices.ndim) for point, price in pairs]
                file.executemany("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?)", rows)

    def _clear_cache(self) -> None:
        if self._cache is not None:
            with self._open() as (file, key):
                file.execute("DELETE FROM calls WHERE name = ?", [key])
                file.execute("DELETE FROM notes WHERE name = ?", [key])

    @contextmanager
    def _open(self) -> Iterator[tuple[sqlite3.Connection, str]]:
        assert self._cache is not None
        path = self._cache / "calls.sqlite" if self._cache.is_dir() else self._cache
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=60)) as file, file:
                file.executescript(_TABLES)
                yield file, f"{self.name}, of {self.points.shape[1]} columns"
        except (sqlite3.Error, OSError) as error:
            raise ValueError(
                f"cache is {str(path)!r}, which cannot keep prices ({error}); name another file."
            ) from error


def keys_of(points: Array) -> list[bytes]:
    """Each point as something that can be hashed."""
    rows = np.ascontiguousarray(points + 0.0)  # -0.0 is 0.0
    return rows.view(f"V{8 * rows.shape[1]}").ravel().tolist()
