"""A pricer call is the user's money: every one is counted, and none is made twice or lost."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np

from kfin.arrays import Array, Table, as_matrix
from kfin.checks import check_jobs
from kfin.parallel import progress, stream_jobs
from kfin.pricing.calls import Pricer, as_prices, check_pricer, failed_rows
from kfin.pricing.record import LONE_PRICER, Cache, PaidCalls, keys_of

Request: TypeAlias = tuple[PaidCalls, Array]
Offers: TypeAlias = Mapping[PaidCalls, Pricer]

OTHER_PRICER = "The pricer no longer gives the fitted prices; pass the one that did, or fit again."
_SMALLEST_BATCH, _MOST_BATCHES = 8, 128  # a batch is the most that a crash can lose
_SAME_PRICE = 1e-9  # of an output's largest price: what another processor may round differently
_DRAWS = 4  # prices of one point, from which a noisy pricer's scatter is judged
_CHANGED = 6  # times a noisy pricer's own scatter: a gap that chance does not give
_OUTAGE = 3  # batches that raise in a row, when no call is left to see if the pricer is down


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
            distinct = points[list({key: row for row, key in enumerate(keys_of(points))}.values())]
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
            self.paid += 1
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

    def resume(self, offers: Offers, cache: Cache) -> list[PaidCalls]:
        """The records for a fit to go on with: each with its cache, or a new one if stale."""
        for calls in offers:
            calls.attach(cache)
        self._adopt(offers)
        return [
            calls if calls.pricer is new else calls.renewed(new) for calls, new in offers.items()
        ]

    def confirm(self, offers: Offers, cache: Cache) -> bool:
        """Whether each pricer is the one that was fitted. Each is checked only once."""
        unseen = {calls: new for calls, new in offers.items() if calls.pricer is not new}
        self._adopt(unseen)
        for calls, pricer in unseen.items():
            if calls.pricer is pricer and len(calls.points):
                calls.attach(cache)
        return all(calls.pricer is pricer for calls, pricer in offers.items())

    def _adopt(self, offers: Offers) -> None:
        """Give each record its pricer, unless that gives other prices or cannot be checked."""
        before = [None if calls.pricer is new else calls.pricer for calls, new in offers.items()]
        refused = [True] * len(offers)
        try:
            for calls, pricer in offers.items():
                calls.pricer = pricer
            refused = self._changed(list(offers))
        finally:
            for calls, earlier in compress(zip(offers, before, strict=True), refused):
                calls.pricer = earlier

    def _changed(self, records: Sequence[PaidCalls]) -> list[bool]:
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
            return [len(records) == 1 or self._changed([calls])[0] for calls in records]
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


def refuse_failures(prices: Array, points: Array, name: str = LONE_PRICER, of: int = 0) -> None:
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
    kept = calls if calls and calls.points.shape[1] == width else PaidCalls(width)
    return purse.resume({kept: check_pricer(pricer)}, cache)[0]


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
