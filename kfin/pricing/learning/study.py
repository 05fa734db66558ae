"""One trade while it is learned: the points that it has, and those that it needs."""

import zlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from kfin.arrays import Array
from kfin.pricing.learning.design import Shape
from kfin.pricing.learning.doubt import Doubt, evidence
from kfin.pricing.learning.noise import split_error
from kfin.pricing.learning.region import Region
from kfin.pricing.record import PaidCalls
from kfin.pricing.trade import Position, Trade, features
from kfin.rkhs.regression import KernelRegressor

_GROWTH, MOST_NEW = 0.8, 100  # a round adds to a trade at most this share, and this many points
_FEW_FACTORS, _PAIRED_FACTORS = 8, 3  # of a straight trade: tried at their extremes, and in pairs
_JUMP, _JUMP_POINTS = 0.25, 25  # a miss of this share of the range, among so many points, is a jump
_MOST_REUSED = 300  # of a trade's earlier points, the latest
_DRIFT = 0.25  # of a constant column, such as the date: old points within it still serve
_UPKEEP = 0.17  # of a trade's share of the budget: what it gets when its old points still serve
_MOST_FITTED = 1000  # points in one trade's fit, whose cost grows as their cube
_REACH, _WIDER = 1 / 4, 1.5  # old points serve this share of a range past it, at this × the radius
_TWINS = 1e-3  # of that reach: closer points count as one
_UNCOVERED = 0.05  # of the scenarios may lie beyond the old points before a trade needs more
_BENT_FACTORS, _SPARE_POINTS = 10, 5  # a first fit has a plane, a bend in so many, and some over


@dataclass(eq=False)
class Study:
    """One trade while it is learned. `rows` are the scenarios priced for its fit."""

    desk: Hashable
    inputs: np.ndarray
    calls: PaidCalls
    earlier: int  # how many of its kept points were paid for on other scenarios
    declared: bool
    reads: np.ndarray  # as in `Position`; empty until they are found
    noise: float = 0.0
    flat: bool = False  # no probe moved its price
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    prices: Array = field(default_factory=lambda: np.empty(0))
    exact: dict[int, float] = field(default_factory=dict)  # by scenario, checks included
    position: Position = field(init=False)
    reused: np.ndarray = field(init=False)

    @classmethod
    def of(cls, trade: Trade, inputs: np.ndarray, calls: PaidCalls, occasion: str) -> "Study":
        """On an `occasion` seen before, it retraces its steps, and so finds its calls kept."""
        if occasion not in calls.notes:
            calls.note(occasion, [len(calls.points)])
        earlier, declared = int(calls.notes[occasion][0]), trade.factors is not None
        notes = calls.notes if earlier else {}
        reads = np.arange(len(inputs)) if declared else np.array(notes.get("reads", []), int)
        return cls(trade.desk, inputs, calls, earlier, declared, reads, notes.get("noise", [0])[0])

    def needs_search(self, low: Array, high: Array) -> bool:
        """Whether its factors are unknown, or the market has left the range that was searched."""
        if self.declared or not len(self.reads):
            return not self.declared
        tried = self.calls.points[: self.earlier]
        left = (low < tried.min(axis=0)) | (high > tried.max(axis=0))
        return bool(np.delete(left, self.reads[(low == high)[self.reads]]).any())

    def known(self) -> np.ndarray:
        """The inputs that it has been seen to read, as a (1, D) mask."""
        return np.isin(np.arange(len(self.inputs)), [] if self.flat else self.reads)[None]

    def settle(self, scenarios: Array, probed: Iterable[int] = ()) -> None:
        """Fix its region, and take up the earlier and the `probed` kept points that serve in it."""
        reads = self.reads
        values = scenarios[:, self.inputs[reads]]
        shape, logged = Shape.of(values, None), np.zeros(len(reads), bool)
        logged[shape.tailed] = shape.logged
        logged[logged] = _skew(np.log(values[:, logged])) < _skew(values[:, logged])
        region, known = Region.spanning(values, shape), (self.desk, self.inputs, reads, logged)
        self.position = Position(*known, region, self.calls, self.noise)
        spans = region.high - region.low
        reach = np.where(spans > 0, _REACH * spans, _DRIFT * np.abs(region.low))
        low, high = region.low - reach, region.high + reach
        wider = replace(region, radius=_WIDER * region.radius, low=low, high=high)
        rows = np.union1d(np.arange(self.earlier), [row for row in probed if row >= 0]).astype(int)
        rows = rows[wider.holds(self.calls.points[rows][:, reads])]
        # Twins would vouch for each other when left out, so only one of them stays.
        cells = np.round(self.calls.points[rows][:, reads] / np.where(reach > 0, _TWINS * reach, 1))
        self.reused = np.sort(rows[np.unique(cells, axis=0, return_index=True)[1]])[-_MOST_REUSED:]

    def need(self, scenarios: Array) -> float:
        """The part of a full share of the budget that it needs, given the points that it reuses."""
        if self.inherited < self.least:
            return 1.0
        old = self.calls.points[self.reused][:, self.reads]
        new = scenarios[:, self.position.factors]
        outside = ((new < old.min(axis=0)) | (new > old.max(axis=0))).mean(axis=0)
        beyond = outside[np.ptp(new, axis=0) > 0].max(initial=0)
        return min(1.0, _UPKEEP + 2 * max(float(beyond) - _UNCOVERED, 0))

    @property
    def inherited(self) -> int:
        """How many of the points that it reuses are from earlier occasions."""
        return int((self.reused < self.earlier).sum())

    @property
    def least(self) -> int:
        """The points that a first fit should have."""
        region = self.position.region
        moving = 0 if self.flat else int((region.high > region.low).sum())
        return moving + min(moving, _BENT_FACTORS) + _SPARE_POINTS

    @property
    def size(self) -> int:
        return len(self.rows) + len(self.reused)

    def first_rows(self, scenarios: Array, count: int, rng: np.random.Generator) -> np.ndarray:
        """Scenarios spread over its own factors."""
        if not count:
            return self.rows
        return Doubt(self.features(scenarios), None, np.ones(len(scenarios)), rng).offer(count).rows

    def unseen_ends(self, scenarios: Array) -> np.ndarray:
        """Where a barrier may yet lie: its value's extremes; if straight, its factors' corners."""
        model, values = self.position.model, self.features(scenarios)
        if model.loo_error_ > 1e-9 * np.abs(self.calls.prices).max():
            values = model.predict(values)[:, None]
        else:
            ranks = values[:, :_FEW_FACTORS].argsort(axis=0).argsort(axis=0).T
            pairs = combinations(ranks[:_PAIRED_FACTORS], 2)
            values = np.transpose([*ranks, *(a + sign * b for a, b in pairs for sign in (1, -1))])
        return np.setdiff1d([values.argmin(axis=0), values.argmax(axis=0)], self.rows)

    @property
    def room(self) -> int:
        """The most points that one round may add."""
        return min(int(_GROWTH * self.size) + 2, MOST_NEW, max(_MOST_FITTED - self.size, 0))

    def finished(self, scenarios: Array, errors: Array) -> Position:
        occasion, failed = occasion_of(scenarios[:, self.position.factors]), np.isnan(self.prices)
        return replace(self.position, errors=errors, n_failed=int(failed.sum()), occasion=occasion)

    def features(self, scenarios: Array) -> Array:
        return features(scenarios[:, self.position.factors], self.position.logged)

    def samples(self, scenarios: Array) -> tuple[Array, Array]:
        """What to fit on."""
        priced, position = np.flatnonzero(np.isfinite(self.prices))[:_MOST_FITTED], self.position
        old = features(self.calls.points[self.reused][:, position.reads], position.logged)
        points = np.vstack([old, self.features(scenarios[self.rows[priced]])])
        if not len(points):
            raise ValueError(f"{self.calls.name} failed in all {len(self.rows)} scenarios tried.")
        return points, np.append(self.calls.prices.ravel()[self.reused], self.prices[priced])

    def doubt(self, scenarios: Array, weights: Array, rng: np.random.Generator) -> Doubt:
        seen, weights = self.features(scenarios), weights.copy()
        weights[self.rows] = 0
        shown = next(evidence(self.position.model, seen))
        if self.noise:
            noise, own = split_error(self.position.model, *self.samples(scenarios))
            shown = shown._replace(errors=shown.errors * np.sqrt(own / (own + noise or 1)))
        return Doubt(seen, shown, weights, rng)


def occasion_of(scenarios: Array) -> str:
    """A short name for a set of scenarios."""
    return f"{len(scenarios)} scenarios {zlib.crc32(np.ascontiguousarray(scenarios).data):08x}"


def _skew(values: Array) -> Array:
    """Its size, by column. Logs remove that of a price, and add to that of a rate."""
    moves = values - values.mean(axis=0)
    return np.abs((moves * moves * moves).mean(axis=0)) / moves.std(axis=0) ** 3


def fit_trade(samples: tuple[Array, Array]) -> KernelRegressor:
    """A smooth kernel rings round a jump, where the exponential one runs straight."""
    (points, prices), model = samples, KernelRegressor().fit(*samples)
    misses = np.abs(model.expansions_[0].residuals)
    if len(points) >= _JUMP_POINTS and misses.max() > _JUMP * np.ptp(prices):
        return KernelRegressor("exponential", regularization=0).fit(points, prices)
    return model
