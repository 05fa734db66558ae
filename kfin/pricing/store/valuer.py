"""Price what the tables lack: in batches, on any number of workers, within a budget."""

import hashlib
import math
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self, TypeAlias

import joblib
import numpy as np
import pandas as pd

from kfin.arrays import Array
from kfin.checks import check_jobs
from kfin.parallel import progress, stream_jobs, workers_share_memory
from kfin.pricing.calls import Pricer, failed_rows
from kfin.pricing.store.cache import Cache, PriceCache
from kfin.pricing.store.source import LONE_PRICER, Source
from kfin.pricing.store.valuations import Valuations, keys_of

Request: TypeAlias = tuple[Valuations, Array]

_BATCH_ROWS = 8  # at least: a batch is the most that a crash can lose
_MOST_BATCHES = 128  # of one request
_OUTAGE = 3  # with no budget left to test it, a pricer is down if so many batches raise in a row


class OtherOutputs(ValueError):
    """A pricer's number of outputs is not what it was."""


@dataclass
class _Raised:
    """A pricer's exception. Only its text leaves a worker, since not all can be unpickled."""

    text: str
    error: Exception | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return _Raised, (self.text,)


class _Batch(NamedTuple):
    """Some points of the request with this number."""

    number: int
    points: Array


def _call_each(calls: list[tuple[Pricer, Array | pd.DataFrame]]) -> list[object]:
    answers: list[object] = []
    for pricer, scenarios in calls:
        try:
            answer = pricer(scenarios.copy())  # it may write in place
            answers.append(answer.copy() if hasattr(answer, "copy") else answer)
        except Exception as error:
            answers.append(_Raised(f"{type(error).__name__}: {error}", error))
    return answers


class Valuer:
    """Makes the pricer calls of one task, to one pricer or many, and counts them in `paid`.

    Use it in a ``with`` block, which closes the cache. If the block raises, a later task on the
    same `scenarios` may resume it. What is `left` of the budget also counts stored prices that were
    asked for, so that a task that is run again makes the same choices and finds them all stored.
    """

    def __init__(
        self,
        budget: float = math.inf,
        n_jobs: int | None = 1,
        cache: Cache = None,
        scenarios: Array | None = None,
    ) -> None:
        check_jobs(n_jobs)
        self.budget = budget
        self.n_jobs = n_jobs
        self.asked = 0
        self.paid = 0
        self.seen: dict[Valuations, set[int]] = {}  # the stored rows that it has asked for
        self.cache_path = cache
        self._scenarios = scenarios
        self._raised = 0  # batches in a row
        self._picklable: set[Source] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if cache := vars(self).pop("cache", None):
            cache.close(finished=error_type is None)

    @cached_property
    def cache(self) -> PriceCache | None:
        """The cache, opened when it is first needed."""
        if self.cache_path is None:
            return None
        return PriceCache(
            self.cache_path, "" if self._scenarios is None else digest(self._scenarios)
        )

    @property
    def left(self) -> int:
        """The calls that the budget still allows."""
        return int(min(max(self.budget - max(self.asked, self.paid), 0), 2**62))

    def price(self, requests: Sequence[Request]) -> list[Array]:
        """Each pricer's prices at its points, NaN where it fails. Only new points are paid for."""
        missing = []
        places = []
        for table, points in requests:
            unpriced = np.flatnonzero(table.find(points) < 0)
            firsts: dict[bytes, int] = {}
            keys = keys_of(points[unpriced])
            order = np.array([firsts.setdefault(key, len(firsts)) for key in keys], np.intp)
            distinct = unpriced[np.unique(order, return_index=True)[1]]
            missing.append((table, points[distinct]))
            places.append((unpriced, order))
        bought = self.price_anew(missing, keep=True)
        answers = []
        for (table, points), new, (unpriced, order) in zip(requests, bought, places, strict=True):
            rows = table.find(points)
            seen = self.seen.setdefault(table, set())
            self.asked += len(set(rows[rows >= 0].tolist()) - seen) + int((rows < 0).sum())
            seen.update(rows[rows >= 0].tolist())
            prices = table.prices[rows] if len(table) else np.empty((len(rows), *new.shape[1:]))
            prices[unpriced] = new[order]
            answers.append(prices)
        return answers

    def pricer(self, table: Valuations) -> Callable[[Array], Array]:
        """`price`, as a function of one pricer's points."""
        return lambda points: self.price([(table, points)])[0]

    def price_anew(self, requests: Sequence[Request], keep: bool = False) -> list[Array]:
        """Like `price`, but every point is paid for. With `keep`, its table and cache get it."""
        batches = [
            _Batch(number, points)
            for number, (table, all_points) in enumerate(requests)
            for points in self._in_batches(table, all_points)
        ]
        # The longest go first, so that workers end together. A request's own keep their order.
        batches.sort(key=lambda batch: -len(batch.points))
        self.paid += sum(len(batch.points) for batch in batches)
        parts = [[table.prices[:0]] if len(table) else [] for table, _ in requests]
        answers: Iterable[object] = self._answers(requests, batches)
        if len(batches) > 1:  # a bar costs more than a quick pricer's call
            answers = progress(answers, "Pricing", len(batches))
        try:
            for (number, points), answer in zip(batches, answers, strict=True):
                table, all_points = requests[number]
                earlier = parts[number]
                self._raised = (self._raised + 1) * isinstance(answer, _Raised)
                if isinstance(answer, _Raised):
                    priced = _joined(earlier)
                    table.add(all_points[: len(priced)], priced)
                    prices = self._retry_by_row(table, points, answer)
                else:
                    prices = _source(table).read(answer, len(points))
                if earlier and prices.shape[1:] != earlier[0].shape[1:]:
                    raise OtherOutputs(
                        f"{_source(table).name} returned shape {prices.shape} for {len(points)} "
                        f"scenarios, but earlier {earlier[0].shape[1:]} for each scenario."
                    )
                earlier.append(prices)
                if keep and table.key and self.cache:
                    self.cache.write(table.key, points, prices)
        finally:  # also on Ctrl-C, or when a worker dies
            bought = list(map(_joined, parts))
            for (table, points), prices in zip(requests, bought, strict=True):
                if keep and len(prices):
                    table.add(points[: len(prices)], prices)
        return bought

    def _in_batches(self, table: Valuations, points: Array) -> list[Array]:
        """A pricer's batches are the same for any `n_jobs`. An engine has one for each worker."""
        if not len(points):
            return []
        count = min(max(len(points) // _BATCH_ROWS, 1), _MOST_BATCHES)
        if _source(table).columns is not None:
            count = min(joblib.effective_n_jobs(self.n_jobs), len(points))
        return np.array_split(points, count)

    def _answers(self, requests: Sequence[Request], batches: list[_Batch]) -> Iterator[object]:
        """The answer to each batch, in order. Small batches travel to a worker together."""
        sources = [_source(requests[batch.number][0]) for batch in batches]
        is_serial = len(batches) < 2 or joblib.effective_n_jobs(self.n_jobs) == 1
        jobs: list[list[tuple[Pricer, Array | pd.DataFrame]]] = []
        rows_in_job = _BATCH_ROWS
        for source, (_, points) in zip(sources, batches, strict=True):
            is_engine = source.columns is not None
            if is_serial or is_engine or rows_in_job >= _BATCH_ROWS:
                jobs.append([])
                rows_in_job = 0
            scenarios = pd.DataFrame(points, columns=source.columns) if is_engine else points
            jobs[-1].append((source.pricer, scenarios))
            rows_in_job += len(points)
        if is_serial:
            return chain.from_iterable(map(_call_each, jobs))
        if not workers_share_memory():
            for source in dict.fromkeys(sources):
                if source not in self._picklable:
                    _refuse_unpicklable(source)
                    self._picklable.add(source)
        return chain.from_iterable(stream_jobs(_call_each, jobs, self.n_jobs))

    def _retry_by_row(self, table: Valuations, points: Array, raised: _Raised) -> Array:
        """A batch that raised, a row at a time. It raises in turn if the pricer itself is down."""
        source = _source(table)
        if source.columns is not None:
            raise ValueError(
                f"{source.name} raised {raised.text} on {len(points)} scenarios. Let it return NaN "
                "for those that it cannot price."
            ) from raised.error

        def attempt(point: Array) -> Array | None:
            if self.paid >= self.budget:
                return None
            self.paid += 1
            (answer,) = _call_each([(source.pricer, point[None])])
            return None if isinstance(answer, _Raised) else source.read(answer, 1)

        rows = [attempt(point) for point in points] if len(points) > 1 else [None]
        known = [row for row in rows if row is not None]
        if not known and len(table):
            if self.paid >= self.budget:
                is_alive = self._raised < _OUTAGE
            else:
                is_alive = attempt(table.points[0]) is not None
            known = [table.prices[:1]] * is_alive
        if not known:
            raise ValueError(
                f"{source.name} raised {raised.text} on scenarios between {points.min(axis=0)} "
                f"and {points.max(axis=0)}."
            ) from raised.error
        return np.concatenate([known[0] * np.nan if row is None else row for row in rows])


def _source(table: Valuations) -> Source:
    assert table.source is not None
    return table.source


def _joined(parts: list[Array]) -> Array:
    return np.concatenate(parts) if parts else np.empty(0)


def _refuse_unpicklable(source: Source) -> None:
    try:
        pickle.dumps(joblib.wrap_non_picklable_objects(source.pricer))
    except Exception as error:
        raise ValueError(
            f"{source.name} cannot be sent to a worker, because it cannot be pickled ({error}). "
            "Build such objects inside the function, or pass n_jobs=1."
        ) from error


def digest(values: Array) -> str:
    """A short hash of an array."""
    return hashlib.blake2b(np.ascontiguousarray(values).data, digest_size=12).hexdigest()


def refuse_failures(
    prices: Array, points: Array, name: str = LONE_PRICER, of: int = 0, allowed: int = 0
) -> None:
    """Raise if more points lack a price than are `allowed`, and warn of fewer.

    These points may be only some `of` the scenarios that the user asked for.
    """
    failed = failed_rows(prices)
    if failed.any():
        message = (
            f"{name} failed (an exception, NaN or inf) for {failed.sum()} of {of or len(prices)} "
            f"scenarios, first at {points[failed.argmax()]}."
        )
        if failed.sum() > allowed:
            raise ValueError(message)
        warnings.warn(f"{message} Their results are NaN.", RuntimeWarning, stacklevel=3)
