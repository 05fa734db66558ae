"""The two kinds of surrogate that a search runs on, with the same interface.

A pricer or a table gets a kriging model: `KernelRegressor`. A fitted book has its own.
"""

from dataclasses import dataclass
from typing import Annotated, Self, TypeAlias

import numpy as np

from kfin.arrays import Array
from kfin.pricing.book import BookSurrogate
from kfin.pricing.calls import failed_rows
from kfin.pricing.reverse.space import ScenarioSpace, unit
from kfin.rkhs.regression import KernelRegressor
from kfin.rkhs.scaling import Scaling
from kfin.storage import storable

_WIDEST_FIT = 50  # columns; with more, only the book's deltas and the market's main moves are used


@storable()
@dataclass(frozen=True, eq=False)
class KernelSurface:
    """A `KernelRegressor` on ``scenarios @ features``."""

    features: Annotated[Array, "D K"]
    regressor: KernelRegressor

    @classmethod
    def fit(cls, rows: Array, prices: Array, space: ScenarioSpace | None = None) -> Self:
        """To the (N, P) prices that did not fail. With `space`, many columns are reduced to few."""
        rows = rows[~failed_rows(prices)]
        prices = prices[~failed_rows(prices)]
        scaling = Scaling.of(rows)
        features = np.eye(rows.shape[1])[:, scaling.scale > 0]
        if space and features.shape[1] > _WIDEST_FIT:
            deltas = np.linalg.lstsq(scaling.standardise(rows), prices - prices.mean(axis=0))[0]
            market = space.loadings[:4] * space.stretch(scaling.mean) * scaling.inverse_scale
            features = (unit(np.vstack([deltas.T, market])) * scaling.inverse_scale).T
        return cls(features, KernelRegressor().fit(rows @ features, prices))

    @property
    def error(self) -> Array:
        """The (P,) root mean square leave-one-out errors."""
        return np.asarray(self.regressor.loo_error_)

    def prices(self, scenarios: Array) -> Array:
        """(B, P) prices."""
        return self.regressor.predict(scenarios @ self.features)

    def deltas(self, scenarios: Array) -> Array:
        """(B, P, D) derivatives."""
        return self.regressor.gradient(scenarios @ self.features) @ self.features.T

    def errors(self, scenarios: Array) -> Array:
        """(B, P) estimated standard errors of `prices`."""
        return self.regressor.predict(scenarios @ self.features, return_std=True)[1]


@dataclass(frozen=True)
class BookSurface:
    """The total of a book's surrogates."""

    book: BookSurrogate

    @property
    def error(self) -> float:
        """A bound on the total's standard error."""
        return self.book.error_

    def prices(self, scenarios: Array) -> Array:
        """(B, 1) prices."""
        return self.book._approximation.estimate(scenarios).sum(axis=1, keepdims=True)

    def errors(self, scenarios: Array) -> Array:
        """(B, 1) standard errors: `error` in every scenario."""
        return np.full((len(scenarios), 1), self.error)

    def deltas(self, scenarios: Array) -> Array:
        """(B, 1, D) derivatives."""
        return self.book._approximation.total_gradient(scenarios)[:, None]


Surface: TypeAlias = KernelSurface | BookSurface
