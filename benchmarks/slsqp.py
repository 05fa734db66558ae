"""Reverse stress by SLSQP on the real pricers, at its best: whitened, warm-started, sparse."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize

from kfin.arrays import Array
from kfin.pricing.calls import Pricer

BUMP = 1e-6  # standard deviations


@dataclass
class Slsqp:
    """`trades` pairs each pricer with its columns; a gradient bumps those alone, in one batch.

    Plausibility is kfin's: the Mahalanobis distance, with the columns in `logs` in logs.
    """

    trades: list[tuple[Pricer, Array]]
    scenarios: Array
    logs: Array
    calls: int = 0
    _values: dict[bytes, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        coordinates = np.log(self.scenarios, out=self.scenarios.copy(), where=self.logs)
        self.mean, self.free = coordinates.mean(axis=0), np.ptp(coordinates, axis=0) > 0
        self.steps = BUMP * coordinates.std(axis=0)
        self.root = np.zeros((len(self.mean), self.free.sum()))
        self.root[self.free] = np.linalg.cholesky(
            np.atleast_2d(np.cov(coordinates[:, self.free].T))
        )

    def _rows(self, coordinates: Array) -> Array:
        return np.exp(coordinates, out=coordinates.copy(), where=self.logs)

    def values(self, point: Array) -> Array:
        """Each trade's price, paid for once."""
        if (key := point.tobytes()) not in self._values:
            row = self._rows(self.mean + self.root @ point)[None]
            self._values[key] = np.array([price(row[:, own])[0] for price, own in self.trades])
            self.calls += len(self.trades)
        return self._values[key]

    def slopes(self, point: Array) -> Array:
        bumped = self._rows(self.mean + self.root @ point + np.diag(self.steps))
        deltas = np.zeros(len(self.mean))
        for (price, own), value in zip(self.trades, self.values(point), strict=True):
            moved = own[self.free[own]]
            deltas[moved] += (price(bumped[moved][:, own]) - value) / self.steps[moved]
            self.calls += len(moved)
        return deltas @ self.root

    def distances(self, targets: Array, spread: float, random_starts: int = 0) -> Array:
        """Outwards from the centre, each target from the answer before it; inf where it fails."""
        centre, rng = np.zeros(self.root.shape[1]), np.random.default_rng(0)
        offsets, found = targets - self.values(centre).sum(), np.full(len(targets), np.inf)
        last = {-1.0: centre, 1.0: centre}
        for row in np.argsort(np.abs(offsets)):
            side = np.copysign(1, offsets[row])
            miss: Callable = lambda u, t=targets[row]: (self.values(u).sum() - t) / spread  # noqa: E731
            on_target = {"type": "eq", "fun": miss, "jac": lambda u: self.slopes(u) / spread}
            for start in [last[side], *rng.normal(size=(random_starts, len(centre)))]:
                point = minimize(
                    lambda u: (u @ u / 2, u), start, jac=True, constraints=on_target, tol=1e-4
                ).x
                if abs(miss(point)) < 1e-4 and np.linalg.norm(point) < found[row]:
                    found[row], last[side] = np.linalg.norm(point), point
        return found
