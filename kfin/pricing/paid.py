"""A pricer call is the user's money: every one is counted, and none is made twice or lost."""

import json
import math
import os
import sqlite3
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np

from kfin.arrays import Array, Table, as_matrix
from kfin.parallel import check_jobs, progress, stream_jobs
from kfin.pricing.calls import Pricer, as_prices, check_pricer, failed_rows
from kfin.storage import storable

Cache: TypeAlias = str | os.PathLike[str] | None
Request: TypeAlias = tuple["PaidCalls", Array]

_SMALLEST_BATCH, _MOST_BATCHES = 8, 128  # a batch is the most that a crash can lose
_SAME_PRICE = 1e-9  # of an output's largest price: what another processor may round differently
_DRAWS = 4  # prices of one point, from which a noisy pricer's scatter is judged
_CHANGED = 6  # times a noisy pricer's own scatter: a gap that chance does not give
_OUTAGE = 3  # batches that raise in a row, when no call is left to see if the pricer is down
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
    with them. The pricer and the cache are not saved: `attach` them again.
    """

    points: Annotated[Array, "N D"]
    prices: Array
    notes: dict[str, list[float]]

    def __init__(self, width: int) -> None:
        self.points, self.prices, self.notes = np.empty((0, width)), np.empty(0), {}
        self._after_loading()

    def _after_loading(self) -> None:
        self.pricer: Pricer | None = None
        self.name, self.n_calls = "The pricer", 0
        self._cache: Path | None = None
        self._rows = {key: row for row, key in enumerate(_keys(self.points))}

    def attach(self, pricer: Pricer | None, cache: Cache = None, name: str = "The pricer") -> None:
        """Take a pricer, and what the cache holds. `Purse.changed` says if they still agree."""
        self.pricer, self.name, self._cache = pricer, name, None if cache is None else Path(cache)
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
        return np.array([self._rows.get(key, -1) for key in _keys(points)], dtype=int)

    def keep(self, points: Array, prices: Array) -> None:
        """Add, in memory, the points that are new and have a price."""
        new, start = list[int](), len(self.points)
        for row, (key, failed) in enumerate(zip(_keys(points), failed_rows(prices), strict=True)):
            if not failed and key not in self._rows:
                self._rows[key] = start + len(new)
                new.append(row)
        if new:
            self.points = np.vstack([self.points, points[new]])
            self.prices = np.concatenate([self.prices, prices[new]]) if start else prices[new]

    def note(self, subject: str, numbers: Iterable[float]) -> None:
        """Remember something for as long as the prices hold."""
        self.notes[subject] = [float(number) for number in numbers]
        if self._cache is not None:
            with self._open() as (file, key):
                file.execute("REPLACE INTO notes VALUES (?, ?)", [key, json.dumps(self.notes)])

    def renewed(self) -> "PaidCalls":
        """An empty record for a pricer that has changed. The cache drops the old prices."""
        self._clear_cache()
        empty = PaidCalls(self.points.shape[1])
        empty.attach(self.pricer, self._cache, self.name)
        return empty

    def write(self, points: Array, prices: Array) -> None:
        """Add priced points to the cache, if there is one."""
        if self._cache is not None:
            priced = ~failed_rows(prices)
            with self._open() as (file, key):
                pairs = zip(_keys(points[priced]), prices[priced], strict=True)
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


def _keys(points: Array) -> list[bytes]:
    rows = np.ascontiguousarray(points + 0.0)  # -0.0 is 0.0
    return rows.view(f"V{8 * rows.shape[1]}").ravel().tolist()


def _price_batch(job: tuple[Pricer | None, Array]) -> Array | Exception:
    pricer, points = job
    assert pricer is not None
    try:
        return as_prices(pricer(points.copy()))  # it may write in place
    except Exception as error:
        return error


class Purse:
    """Pays for the calls of one task, to one pricer or many, and counts them in `paid`.

    What is `left` of the budget also counts kept prices that were asked for, so that a task that
    is run again makes the same choices, and finds them all kept.
    """

    def __init__(self, budget: float = math.inf, n_jobs: int | None = 1) -> None:
        check_jobs(n_jobs)
        self.budget, self.n_jobs, self.asked, self.paid = budget, n_jobs, 0, 0
        self._raised = 0  # batches in a row
        self.seen: dict[PaidCalls, set[int]] = {}  # the kept rows that it has asked for

    @property
    def left(self) -> int:
        return int(min(max(self.budget - max(self.asked, self.paid), 0), 2**62))

    def price(self, requests: Sequence[Request]) -> list[Array]:
        """Each pricer's prices at its points, NaN where it fails. Only new points are paid for."""
        wanted = []
        for calls, points in requests:
            distinct = points[list({key: row for row, key in enumerate(_keys(points))}.values())]
            wanted.append((calls, distinct[calls.find(distinct) < 0]))
        answers = self.price_anew(wanted, keep=True)
        for number, (calls, points) in enumerate(requests):
            rows, seen = calls.find(points), self.seen.setdefault(calls, set())
            self.asked += len(set(rows[rows >= 0].tolist()) - seen) + int((rows < 0).sum())
            seen.update(rows.tolist())
            answers[number] = np.full((len(rows), *answers[number].shape[1:]), np.nan)
            if len(calls.prices):
                answers[number][rows >= 0] = calls.prices[rows[rows >= 0]]
        return answers

    def pricer(self, calls: PaidCalls) -> Callable[[Array], Array]:
        """`price`, as a function of one pricer's points."""
        return lambda points: self.price([(calls, points)])[0]

    def price_anew(self, requests: Sequence[Request], keep: bool = False) -> list[Array]:
        """Like `price`, but every point is paid for. Batches are the same for any `n_jobs`."""
        batches = [
            (number, batch)
            for number, (_, points) in enumerate(requests)
            for batch in _in_batches(points)
        ]
        # The longest go first, so that workers end together. A request's own keep their order.
        batches.sort(key=lambda job: -len(job[1]))
        jobs = [(requests[number][0].pricer, batch) for number, batch in batches]
        self.paid += sum(len(batch) for _, batch in batches)
        answers = stream_jobs(_price_batch, jobs, self.n_jobs if len(jobs) > 1 else 1)
        arriving = progress(answers, "Pricing", len(jobs))
        parts = [[calls.prices[:0]] if len(calls.prices) else [] for calls, _ in requests]
        try:
            for (number, batch), answer in zip(batches, arriving, strict=True):
                calls, earlier = requests[number][0], parts[number]
                calls.n_calls += len(batch)
                self._raised = (self._raised + 1) * isinstance(answer, Exception)
                if isinstance(answer, Exception):
                    done = np.concatenate(earlier or [np.empty(0)])
                    calls.keep(requests[number][1][: len(done)], done)
                    answer = self._rescue(calls, batch, answer, earlier)
                earlier.append(_shaped(calls, answer, len(batch), earlier))
                if keep:
                    calls.write(batch, earlier[-1])
        finally:  # also on Ctrl-C, or when a worker dies
            bought = [np.concatenate(part or [np.empty(0)]) for part in parts]
            for (calls, points), prices in zip(requests, bought, strict=True):
                if keep:
                    calls.keep(points[: len(prices)], prices)
        return bought

    def _rescue(
        self, calls: PaidCalls, batch: Array, error: Exception, earlier: list[Array]
    ) -> Array:
        """A batch that raised, a row at a time. It raises in turn if the pricer itself is down."""

        def attempt(point: Array) -> Array | None:
            if self.paid >= self.budget:
                return None
            self.paid, calls.n_calls = self.paid + 1, calls.n_calls + 1
            answer = _price_batch((calls.pricer, point[None]))
            return None if isinstance(answer, Exception) else _shaped(calls, answer, 1, earlier)

        rows = [attempt(point) for point in batch] if len(batch) > 1 else [None]
        known = [row for row in rows if row is not None]
        if not known and len(calls.points):
            if self.paid >= self.budget:
                alive = self._raised < _OUTAGE
            else:
                alive = attempt(calls.points[0]) is not None
            known = [calls.prices[:1]] * alive
        if not known:
            raise ValueError(
                f"{calls.name} raised {type(error).__name__}: {error} on scenarios between "
                f"{batch.min(axis=0)} and {batch.max(axis=0)}."
            ) from error
        return np.concatenate([known[0] * np.nan if row is None else row for row in rows])

    def changed(self, records: Sequence[PaidCalls]) -> list[bool]:
        """Whether each pricer now gives other prices than those kept, beyond its own noise.

        It prices three kept points again: those of the least, the middle and the largest price.
        """
        requests, kept = [], []
        for calls in records:
            totals = calls.prices.sum(axis=tuple(range(1, calls.prices.ndim)))
            ranked = np.unique(totals, return_index=True)[1]  # so that the middle is not on a flat
            rows = ranked[np.linspace(len(ranked) - 1, 0, min(3, len(ranked))).astype(int)]
            requests.append((calls, calls.points[rows]))
            kept.append(calls.prices[rows])
        try:
            fresh = self.price_anew(requests)
        except _OtherOutputs:
            return [len(records) == 1 or self.changed([calls])[0] for calls in records]
        return [
            len(old) > 0 and self._differs(request, old, new)
            for request, old, new in zip(requests, kept, fresh, strict=True)
        ]

    def _differs(self, request: Request, old: Array, new: Array) -> bool:
        calls = request[0]
        if failed_rows(new).all():
            raise ValueError(f"{calls.name} now fails at {request[1][0]}, which it priced before.")
        rounding = _SAME_PRICE * np.abs(calls.prices).max(axis=0)
        if (np.abs(new - old) <= rounding).all():
            return False
        draws = [new]
        while len(draws) < _DRAWS and self.left >= len(new):
            draws += self.price_anew([request])
            if np.array_equal(draws[-1], new):  # no noise
                return True
        gap = np.sqrt(np.mean((np.mean(draws, axis=0) - old) ** 2, axis=0))
        scatter = np.sqrt(np.var(draws, axis=0).mean(axis=0))
        return not (gap <= _CHANGED * scatter + rounding).all()


class _OtherOutputs(ValueError):
    """A pricer's number of outputs is not what it was."""


def _in_batches(points: Array) -> list[Array]:
    count = min(max(len(points) // _SMALLEST_BATCH, 1), _MOST_BATCHES)
    return np.array_split(points, count) if len(points) else []


def _shaped(calls: PaidCalls, prices: Array, count: int, earlier: list[Array]) -> Array:
    prices = prices.reshape(1) if prices.ndim == 0 and count == 1 else prices
    message = (
        f"{calls.name} returned shape {prices.shape} for {count} scenarios; it must return one "
        "price, or one row of prices of the same length, per scenario."
    )
    if prices.ndim not in (1, 2) or len(prices) != count or prices.size == 0:
        raise ValueError(message)
    if earlier and prices.shape[1:] != earlier[0].shape[1:]:
        raise _OtherOutputs(message)
    return prices


def refuse_failures(prices: Array, points: Array, name: str = "The pricer", of: int = 0) -> None:
    """Raise if any point lacks a price. If these are only some `of` a larger answer, warn."""
    if (failed := failed_rows(prices)).any():
        message = (
            f"{name} failed (an exception, NaN or inf) for {failed.sum()} of {of or len(prices)} "
            f"scenarios, first at {points[failed.argmax()]}."
        )
        if failed.sum() >= of:
            raise ValueError(message)
        warnings.warn(f"{message} Their results are NaN.", RuntimeWarning, stacklevel=3)


def checked_calls(
    calls: PaidCalls | None, pricer: Pricer | None, width: int, cache: Cache, purse: Purse
) -> PaidCalls:
    """The record to go on with: `calls` and the cache if the pricer still agrees, or a new one."""
    check_pricer(pricer)
    if calls is None or calls.points.shape[1] != width:
        calls = PaidCalls(width)
    calls.attach(pricer, cache)
    return calls.renewed() if purse.changed([calls])[0] else calls


def paying(
    pricer: Pricer, width: int, n_jobs: int | None, cache: Cache
) -> Callable[[Array], Array]:
    """The pricer as a function that pays once for each point, and gives NaN where it fails."""
    purse = Purse(n_jobs=n_jobs)
    return purse.pricer(checked_calls(None, pricer, width, cache, purse))


def call_pricer(
    pricer: Pricer,
    scenarios: Table,
    n_jobs: int | None = 1,
    *,
    allow_nan: bool = False,
    cache: Cache = None,
) -> Array:
    """Checked (N,) or (N, P) prices of (N, D) scenarios, on `n_jobs` workers.

    A scenario that the pricer fails on raises, or is NaN with `allow_nan`. With `cache`, a file,
    prices are kept as they arrive and a later call pays only for those that are missing.

    >>> call_pricer(lambda x: x.sum(axis=1), [[1, 2], [3, 4]])
    array([3., 7.])
    """
    points, purse = as_matrix(scenarios, "scenarios"), Purse(n_jobs=n_jobs)
    request = checked_calls(None, pricer, points.shape[1], cache, purse), points
    (prices,) = purse.price_anew([request]) if cache is None else purse.price([request])
    if not allow_nan:
        refuse_failures(prices, points)
    return prices
