"""A book's value and slopes: from the real pricers, which are paid for, or from a surrogate."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol, Self

import numpy as np

from kfin.arrays import Array
from kfin.parallel import blocks
from kfin.pricing.book import BookSurrogate
from kfin.pricing.learning.noise import measure_noise
from kfin.pricing.paid import Purse
from kfin.pricing.reverse.space import ScenarioSpace, unit
from kfin.rkhs.regression import KernelRegressor
from kfin.storage import storable

_BUMPED_VALUES = 2**22  # per batch of scenarios


class Surface(Protocol):
    """What a search needs of a book."""

    paid: ClassVar[bool]

    def prices(self, scenarios: Array) -> Array:
        """(B, P) prices; NaN where the pricer fails."""

    def deltas(self, scenarios: Array, prices: Array | None = None) -> Array:
        """(B, P, D) derivatives."""


@dataclass(frozen=True)
class PricerSurface:
    """The real pricer, with forward differences of `bump` standard deviations in its `columns`."""

    price: Callable[[Array], Array]
    space: ScenarioSpace
    bump: float
    columns: np.ndarray | None = None
    paid: ClassVar[bool] = True

    def prices(self, scenarios: Array) -> Array:
        return self.price(scenarios).reshape(len(scenarios), -1)

    def deltas(self, scenarios: Array, prices: Array | None = None) -> Array:
        prices = self.prices(scenarios) if prices is None else prices
        space, width = self.space, scenarios.shape[1]
        steps = self.bump * space.scale * space.stretch(scenarios)
        columns = np.flatnonzero(steps[0])
        columns = columns if self.columns is None else np.intersect1d(columns, self.columns)
        # Bump towards the wider side: the pricer may not be defined past a bound.
        steps[space.high - scenarios < np.minimum(steps, scenarios - space.low)] *= -1
        deltas = np.zeros((*prices.shape, width))
        for rows in blocks(len(scenarios) if len(columns) else 0, _BUMPED_VALUES // width**2):
            bumped = scenarios[rows, None] + steps[rows, None] * np.eye(width)[columns]
            moved = self.prices(bumped.reshape(-1, width)).reshape(*bumped.shape[:2], -1)
            changes = (moved - prices[rows, None]).transpose(0, 2, 1)
            deltas[rows, :, columns] = changes / steps[rows, None, columns]
        return np.nan_to_num(deltas)

    def noise(self, point: Array) -> Array:
        """(P,) errors of rounded or simulated prices, on the way from `point` to the centre."""
        inward = unit(self.space.start - point)
        return measure_noise(
            lambda steps: self.prices(self.space.scenarios(point + steps * inward)),
            *np.ones((2, 1)),
        )


@storable()
@dataclass(frozen=True, eq=False)
class KernelSurface:
    """A `KernelRegressor` on ``scenarios @ features``."""

    features: Annotated[Array, "D K"]
    regressor: KernelRegressor
    paid: ClassVar[bool] = False

    @classmethod
    def fit(cls, scenarios: Array, prices: Array, features: Array | None = None) -> Self:
        """By default on the columns that vary."""
        if features is None:
            features = np.eye(scenarios.shape[1])[:, np.ptp(scenarios, axis=0) > 0]
        return cls(features, KernelRegressor().fit(scenarios @ features, prices))

    def prices(self, scenarios: Array) -> Array:
        return self.regressor.predict(scenarios @ self.features).reshape(len(scenarios), -1)

    def deltas(self, scenarios: Array, prices: Array | None = None) -> Array:
        gradient = self.regressor.gradient(scenarios @ self.features)
        return gradient.reshape(len(scenarios), -1, self.features.shape[1]) @ self.features.T

    def errors(self, scenarios: Array) -> Array:
        """(B, P) estimated standard errors of `prices`."""
        _, errors = self.regressor.predict(scenarios @ self.features, return_std=True)
        return errors.reshape(len(scenarios), -1)


@dataclass(frozen=True)
class BookSurface:
    """The total of a fitted book's surrogates."""

    book: BookSurrogate
    paid: ClassVar[bool] = False

    def prices(self, scenarios: Array) -> Array:
        return np.sum([t.fitted(scenarios) for t in self.book.positions_.values()], axis=0)[:, None]

    def deltas(self, scenarios: Array, prices: Array | None = None) -> Array:
        gradients = (trade.gradient(scenarios) for trade in self.book.positions_.values())
        return np.expand_dims(sum(gradients), 1)


@dataclass(frozen=True)
class TradesSurface:
    """The total of a book's real pricers. Each is bumped in its own factors alone."""

    book: BookSurrogate
    purse: Purse
    space: ScenarioSpace
    bump: float
    paid: ClassVar[bool] = True

    def prices(self, scenarios: Array) -> Array:
        return self.book.revalue(scenarios, self.purse).sum(axis=1, keepdims=True)

    def deltas(self, scenarios: Array, prices: Array | None = None) -> Array:
        return np.sum([self._trade(name).deltas(scenarios) for name in self.book.positions_], 0)

    def _trade(self, name: Hashable) -> PricerSurface:
        return PricerSurface(
            lambda rows: self.book.revalue(rows, self.purse, [name]),
            self.space,
            self.bump,
            np.asarray(self.book.positions_[name].factors, dtype=int),
        )
