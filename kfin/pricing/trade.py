"""One position of a book, as the user describes it and as it is learned."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

import numpy as np
import pandas as pd

from kfin.arrays import Array, Labels
from kfin.checks import check_limit
from kfin.pricing.calls import Pricer, check_pricer
from kfin.pricing.greeks import bump
from kfin.pricing.learning.region import Misses, Part, Region
from kfin.pricing.paid import Purse
from kfin.pricing.record import PaidCalls
from kfin.rkhs.regression import KernelRegressor
from kfin.storage import storable

MAX_TRADES = 50_000  # trades in one book
_SLOPE_TOLERANCE = 0.02  # of a trade's spread: as `Surrogate`'s, since its points lie wider
_RANGE = 8  # standard deviations that a factor's region spans, roughly

Trades: TypeAlias = Mapping[Any, "Trade | Pricer"]  # any labels: a Mapping's keys are invariant


@dataclass(frozen=True)
class Trade:
    """One position of a book.

    Parameters
    ----------
    pricer : callable
        From an (N, K) array to the position's (N,) values, in the book's currency.
    factors : list of labels, optional
        The K columns that the pricer gets, in this order; positions, for scenarios in an array.
        By default it gets them all, and some calls go to finding those that it reads.
    desk : str, optional
        The group under which `risk_report` adds it up.

    Examples
    --------
    >>> Trade(lambda x: 500 * x[:, 0], ["AAPL"], desk="cash").factors
    ['AAPL']
    """

    pricer: Pricer
    factors: Sequence[Hashable] | None = None
    desk: str | None = None

    def __post_init__(self) -> None:
        check_pricer(self.pricer)
        if isinstance(self.factors, np.ndarray | pd.Index):
            object.__setattr__(self, "factors", self.factors.tolist())
        if isinstance(self.factors, str):
            object.__setattr__(self, "factors", [self.factors])
        if self.factors is not None and not (isinstance(self.factors, Sequence) and self.factors):
            raise ValueError(f"factors is {self.factors!r}; pass a list of columns, or None.")

    def inputs(self, columns: Labels, name: Hashable) -> np.ndarray:
        """The positions, among the scenarios' `columns`, of those that the pricer gets."""
        if self.factors is None:
            return np.arange(len(columns))
        places = {label: place for place, label in enumerate(columns)}
        if unknown := [factor for factor in self.factors if factor not in places]:
            raise ValueError(
                f"Trade {name!r} has the factors {unknown[:10]}, which the scenarios lack; "
                f"their columns start {list(columns)[:10]}."
            )
        return np.array([places[factor] for factor in self.factors])


def as_trades(trades: object, name: str = "trades") -> dict[Hashable, Trade]:
    """A user's book, checked, with each bare pricer made a `Trade`."""
    if not isinstance(trades, Mapping) or not trades:
        raise ValueError(f"{name} is {trades!r:.80}; pass a dict from names to Trades or pricers.")
    check_limit(len(trades), "The number of trades", MAX_TRADES, "net or split them")
    for key, trade in trades.items():
        if not isinstance(trade, Trade):
            check_pricer(trade, f"{name}[{key!r}]")
    return {key: one if isinstance(one, Trade) else Trade(one) for key, one in trades.items()}


def features(values: Array, logged: np.ndarray) -> Array:
    """What a trade's fit sees of its (N, K) factors: prices and volatilities in logs."""
    return np.where(logged, np.log(np.maximum(values, 1e-300)), values)


@storable()
@dataclass(frozen=True, eq=False)
class Position:
    """A learned trade. Its methods take (N, D) rows of the book, and only `bumped` pays.

    The pricer gets the columns at `inputs`, and depends on those at `reads` among them. `errors`
    are standard errors: over all scenarios, over those near the VaR, and of the tail's mean.
    `occasion` identifies the scenarios that it was learned on.
    """

    desk: Hashable
    inputs: np.ndarray
    reads: Annotated[np.ndarray, "K"]
    logged: Annotated[np.ndarray, "K"]
    region: Region
    calls: PaidCalls
    noise: float
    model: KernelRegressor = field(default_factory=KernelRegressor)
    errors: Annotated[Array, "3"] = field(default_factory=lambda: np.zeros(3))
    n_failed: int = 0
    occasion: str = ""

    @property
    def factors(self) -> np.ndarray:
        """The positions of the book's columns that it depends on."""
        return self.inputs[self.reads]

    def holds(self, rows: Array, slopes: bool = False) -> np.ndarray:
        """Where its error was measured, and with `slopes`, is small nearby: (N,) booleans."""
        inside = self.region.holds(values := rows[:, self.factors])
        if slopes and inside.any() and not self.noise:
            (fit,) = self.model.expansions_
            prices = self.model.predict(points := fit.left_out())
            tolerance = _SLOPE_TOLERANCE * prices.std() + 1e-9 * np.abs(prices).max() + 1e-100
            misses = Misses.of(
                Part(fit.axes(), points, np.abs(fit.residuals[:, 0]) / tolerance), True
            )
            if misses.sizes.max() > 1:
                inside &= ~misses.near(features(values, self.logged))
        return inside

    def fitted(self, rows: Array) -> Array:
        """(N,) values of the bare fit, which do not change as more prices are paid for."""
        return self.model.predict(features(rows[:, self.factors], self.logged))

    def predict(self, rows: Array) -> Array:
        """(N,) values: the pricer's own where they were paid for, unless it is noisy."""
        values = self.fitted(rows)
        if not self.noise:
            moving = int(np.argmax(self.region.high > self.region.low))
            paid = self.calls.points[:, self.reads[moving]]
            likely = np.flatnonzero(np.isin(rows[:, self.factors[moving]], paid))
            kept = self.calls.find(rows[likely][:, self.inputs])
            values[likely[kept >= 0]] = self.calls.prices.ravel()[kept[kept >= 0]]
        return values

    def estimated(self, rows: Array) -> np.ndarray:
        """Where `predict` gives the fit's value, and not the pricer's: (N,) booleans."""
        return (self.calls.find(rows[:, self.inputs]) < 0) | bool(self.noise)

    def greeks(self, rows: Array, gamma: bool) -> tuple[Array, Array | None]:
        """The fit's (N, K) gradient in its own factors, and with `gamma` its (N, K, K) Hessian."""
        values = rows[:, self.factors]
        known = self.region.shape.sloped & (self.region.high > self.region.low)
        seen = features(values, self.logged)
        per_unit = np.where(known, 1 / np.where(self.logged, np.maximum(values, 1e-300), 1), np.nan)
        gradient = self.model.gradient(seen)
        if not gamma:
            return gradient * per_unit, None
        hessian = self.model.hessian(seen) - gradient[:, None] * np.diag(self.logged)
        return gradient * per_unit, hessian * per_unit[:, None] * per_unit[:, :, None]

    def gradient(self, rows: Array) -> Array:
        """The fit's (N, D) gradient, with 0 where it has none."""
        return np.nan_to_num(self.greeks(rows, False)[0]) @ np.eye(rows.shape[1])[self.factors]

    def bumped(self, rows: Array, gamma: bool, purse: Purse) -> tuple[Array, Array, Array | None]:
        """The real pricer's (N,) values, and its derivatives as in `greeks`, paid from `purse`."""
        spreads, ranges = np.full(len(self.inputs), np.nan), self.region.high - self.region.low
        spreads[self.reads] = np.where(self.region.shape.continuous, ranges / _RANGE, np.nan)
        price = purse.pricer(self.calls)
        values, gradient, hessian = bump(
            lambda x: price(x).ravel(), rows[:, self.inputs], spreads, gamma
        )
        own = np.ix_(np.arange(len(rows)), self.reads, self.reads)
        return values, gradient[:, self.reads], None if hessian is None else hessian[own]
