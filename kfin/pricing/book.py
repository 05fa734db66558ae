"""A fast stand-in for a whole book: each trade on its own factors, from one budget of calls."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from kfin.arrays import Array, Table, as_matrix, column_labels, labelled_like
from kfin.checks import check_count, check_limit, check_result_size
from kfin.pricing.greeks import Greeks, check_bumps, find_time, withhold
from kfin.pricing.learning.plan import BookStudy
from kfin.pricing.learning.study import Study, occasion_of
from kfin.pricing.paid import Purse, refuse_failures
from kfin.pricing.record import Cache, PaidCalls
from kfin.pricing.trade import Position, Trade, Trades, as_trades
from kfin.results import Model, check_fitted, once_fitted
from kfin.rkhs.regression.regressor import MAX_COLUMNS
from kfin.seeds import Seed, repeatable
from kfin.storage import storable

DEFAULT_CALLS, LEAST_CALLS = 100, 5  # a trade: 1% of 10,000 scenarios; a check, today and a fit
_RAISED = 1.5  # times the last budget: one that is worth learning every trade again for
# From standard errors to bounds that hold 19 times in 20 on the benchmark's books. Trades on one
# underlying err together; the VaR averages its neighbours' errors; the tail's mean is one draw.
_SAFETY = np.array([1.4, 1.5, 2.4])


@storable(omit=("trades", "cache"))
class BookSurrogate(Model):
    """Every trade's value and Greeks in any scenario, from about 100 valuations a trade.

    Each trade is fitted on its own factors. The next calls always go where they should cut the
    error of the book's PnL most, above all in its losing tail, and the last ones measure that
    error. Fitting again keeps what still holds: on the same scenarios only new and changed trades
    are learned, and after a small market move the others need a fifth of their calls.

    Parameters
    ----------
    trades : dict
        Each name's `Trade`, or bare pricer. To change the book, set this attribute and `fit`.
    budget : int, optional
        The most valuations that a `fit` makes, of all trades together. By default 100 a trade,
        and never more than pricing every scenario.
    rng : seed or Generator
        With none, every fit makes the same draws, so that one that was stopped can go on.
    n_jobs : int
        Workers for the pricers and the fits.
    cache : path, optional
        A file that keeps every paid call, for this and later processes.

    Attributes
    ----------
    error_ : float
        A bound on the root mean square error of the book's value over the fitted scenarios, which
        holds about 19 times in 20.
    n_calls_ : int
        Valuations that the latest `fit` paid for.
    n_repriced_ : int
        Pairs of a trade and a scenario that the latest `predict` or `greeks` sent to a pricer.

    Examples
    --------
    >>> trades = {"stock": Trade(lambda x: 10 * x[:, 0], ["A"]), "square": lambda x: x[:, 1] ** 2}
    >>> draws = np.random.default_rng(0).lognormal(0, 0.1, (5000, 2))
    >>> book = BookSurrogate(trades).fit(pd.DataFrame(draws, columns=["A", "B"]))
    >>> book.predict(pd.DataFrame({"A": [1.1], "B": [0.9]})).round(2)
       stock  square
    0   11.0    0.81
    """

    columns_: list[Hashable] | None
    width_: int
    positions_: dict[Hashable, Position]
    budget_: int | None
    n_calls_: int
    n_repriced_: int

    def __init__(
        self,
        trades: Trades,
        budget: int | None = None,
        rng: Seed = None,
        n_jobs: int | None = 1,
        cache: Cache = None,
    ) -> None:
        self.trades: Trades | None = as_trades(trades)
        self.budget = None if budget is None else check_count(budget, "budget")
        self.rng, self.n_jobs, self.cache = rng, n_jobs, cache
        self._kept: dict[Hashable, PaidCalls] = {}  # it outlives a fit that fails

    def _after_loading(self) -> None:
        self._kept = {name: p.calls for name, p in getattr(self, "positions_", {}).items()}
        for name, calls in self._kept.items():
            calls.name = f"Trade {name!r}"

    def fit(self, scenarios: Table) -> Self:
        """Learn the book on (N, D) scenarios: those to be priced, or others like them."""
        return self.learn(scenarios, Purse(self.cap(self.budget), self.n_jobs), self.budget)

    def current(self) -> dict[Hashable, Trade]:
        """The trades as they now stand, checked."""
        if self.trades is None:
            raise ValueError("The book has no pricers; pass trades= to load.")
        return as_trades(self.trades)

    def cap(self, budget: int | None) -> int:
        """The most valuations that `budget` allows."""
        count = len(self.current())
        if budget is None:
            return DEFAULT_CALLS * count
        return check_count(budget, f"budget, for {count} trades,", LEAST_CALLS * count)

    def points(self, scenarios: Table) -> tuple[Array, list[Hashable] | None]:
        """Scenarios to fit on, checked, and their labels. Known columns keep their first order."""
        labels, known = column_labels(scenarios), getattr(self, "columns_", None)
        if known and (
            set(known) == set(labels) if labels else np.shape(scenarios)[1:] == (len(known),)
        ):
            labels = known
        points = as_matrix(scenarios, "scenarios", columns=labels)
        check_result_size(len(points), len(trades := self.current()))
        for name, trade in trades.items():
            count = len(trade.inputs(labels or range(points.shape[1]), name))
            what = f"The number of factors of trade {name!r}"
            check_limit(count, what, MAX_COLUMNS, "declare those that it reads")
        return points, labels

    def learn(self, scenarios: Table, purse: Purse, budget: int | None) -> Self:
        """`fit`, from a purse that the caller shares."""
        trades, (points, labels) = self.current(), self.points(scenarios)
        columns, rng = labels or range(points.shape[1]), repeatable(self.rng)
        inputs = {name: trade.inputs(columns, name) for name, trade in trades.items()}
        old = getattr(self, "positions_", {})
        for name in trades:
            if name not in self._kept or self._kept[name].points.shape[1] != len(inputs[name]):
                self._kept[name] = PaidCalls(len(inputs[name]), f"Trade {name!r}")
        share, spent = purse.left / len(trades), purse.paid
        offers = {self._kept[name]: trade.pricer for name, trade in trades.items()}
        self._kept.update(zip(trades, purse.resume(offers, self.cache), strict=True))
        raised = (budget or 0) > _RAISED * (getattr(self, "budget_", None) or self.cap(None))
        positions, studies, occasion = {}, {}, f"{occasion_of(points)}, budget {budget}"
        for name, trade in trades.items():
            calls, known, own = self._kept[name], None if raised else old.get(name), inputs[name]
            same = known and known.calls is calls
            if known and same and known.occasion == occasion_of(points[:, own[known.reads]]):
                positions[name] = replace(known, desk=trade.desk, inputs=own)
            else:
                studies[name] = Study.of(trade, own, calls, occasion)
        if studies:
            rest = sum((p.predict(points) for p in positions.values()), np.zeros(len(points)))
            learned = BookStudy(list(studies.values()), points, rest, purse, rng).positions(share)
            positions |= zip(studies, learned, strict=True)
        self.positions_ = {name: positions[name] for name in trades}
        self.columns_, self.width_, self.budget_ = labels, points.shape[1], budget
        self.n_calls_, self.n_repriced_ = purse.paid - spent, 0
        self._kept = {name: self._kept[name] for name in trades}
        return self

    @property
    def error_(self) -> float:
        return float(self.error_bounds()[0])

    def error_bounds(self) -> Array:
        """Of the book's value: over all scenarios, near the VaR, and of the mean of its tail."""
        check_fitted(self)
        return _SAFETY * np.linalg.norm([p.errors for p in self.positions_.values()], axis=0)

    def covers(self, Z: Table) -> np.ndarray | pd.DataFrame:
        """Which of (N, D) scenarios lie in each trade's validated region: (N, T) booleans."""
        points = self._points(Z)
        held = np.array([position.holds(points) for position in self.positions_.values()])
        return labelled_like(Z, held.T, list(self.positions_))

    def predict(self, Z: Table) -> Array | pd.DataFrame:
        """(N, T) values. Outside a trade's region, that trade alone goes to its pricer."""
        points = self._points(Z)
        values, outside = self.estimate(points), self._outside(points)
        requests = [(p.calls, points[rows][:, p.inputs]) for _, p, rows in outside]
        unpaid = [(calls.find(rows) < 0).sum() for calls, rows in requests]
        self._need_pricers([p for (_, p, _), count in zip(outside, unpaid, strict=True) if count])
        answers, self.n_repriced_ = Purse(n_jobs=self.n_jobs).price(requests), int(sum(unpaid))
        for (column, position, rows), prices in zip(outside, answers, strict=True):
            refuse_failures(prices, points[rows], position.calls.name, of=values.size)
            values[rows, column] = prices.ravel()
        return labelled_like(Z, values, list(self.positions_))

    def estimate(self, points: Array) -> Array:
        """The bare fits' (N, T) values at an (N, D) array, with no check of any region."""
        points = np.asfortranarray(points)
        return np.array([position.predict(points) for position in self.positions_.values()]).T

    def revalue(
        self, points: Array, purse: Purse, names: Sequence[Hashable] | None = None
    ) -> Array:
        """The real pricers' (N, T) values at an (N, D) array, NaN where one fails."""
        self.check_trades()
        positions = [
            self.positions_[name] for name in (self.positions_ if names is None else names)
        ]
        self._need_pricers(positions)
        return np.column_stack(purse.price([(p.calls, points[:, p.inputs]) for p in positions]))

    def greeks(self, Z: Table, gamma: bool = False) -> Greeks:
        """Values (N, T), deltas (N, T, D), theta and, if `gamma`, gammas (N, T, D, D).

        Outside a trade's region, or where its slope is in doubt as next to a kink, its pricer is
        bumped, in its own factors alone. Elsewhere the slope along a column that the scenarios
        never moved is NaN.
        """
        points, width = self._points(Z), self.width_
        shape = len(points), len(self.positions_), width
        check_result_size(*shape, width if gamma else 1)
        outside, purse = self._outside(points, self.trades is not None), Purse(n_jobs=self.n_jobs)
        for _, position, rows in outside:
            check_bumps(len(rows), len(position.reads), gamma)
        self._need_pricers([position for _, position, _ in outside])
        values, gradient = self.estimate(points), np.zeros(shape)
        hessian = np.zeros((*shape, width)) if gamma else None

        def put(
            column: int, rows: np.ndarray, own: np.ndarray, slopes: Array, bends: Array | None
        ) -> None:
            gradient[:, column][np.ix_(rows, own)] = slopes
            if hessian is not None:
                hessian[:, column][np.ix_(rows, own, own)] = bends

        for column, position in enumerate(self.positions_.values()):
            put(column, np.arange(len(points)), position.factors, *position.greeks(points, gamma))
        for column, position, rows in outside:
            prices, slopes, bends = position.bumped(points[rows], gamma, purse)
            refuse_failures(prices, points[rows], position.calls.name, of=values.size)
            values[rows, column] = prices
            put(column, rows, position.factors, slopes, bends)
        if self.trades is None:
            vouched = [position.holds(points, slopes=True) for position in self.positions_.values()]
            withhold(~np.transpose(vouched), gradient, hessian)
        self.n_repriced_ = sum(len(rows) for _, _, rows in outside)
        time = find_time(pd.DataFrame(columns=self.columns_ or range(width)), None, None)
        greeks = Greeks.split(values, gradient, hessian, time, self.n_repriced_)
        return greeks.like(Z, self.columns_, time, list(self.positions_))

    @once_fitted
    def summary(self) -> pd.DataFrame:
        """Each trade's desk, factors, valuations so far and standard error, in its currency."""
        labels = self.columns_ or range(self.width_)
        rows = [
            {
                "desk": position.desk,
                "factors": ", ".join(str(labels[column]) for column in position.factors),
                "valuations": len(position.calls.points),
                "failed": position.n_failed,
                "noise": position.noise,
                "RMSE": position.errors[0],
            }
            for position in self.positions_.values()
        ]
        names = pd.Index(list(self.positions_), name="trade", tupleize_cols=False)
        return pd.DataFrame(rows, names)

    def check_trades(self) -> None:
        """Refuse to answer for trades that have changed since the fit."""
        check_fitted(self)
        if self.trades is None:
            return
        trades, old, columns = self.current(), self.positions_, self.columns_ or range(self.width_)
        same = {
            name: trade.pricer
            for name, trade in trades.items()
            if name in old and np.array_equal(trade.inputs(columns, name), old[name].inputs)
        }
        offers = {old[name].calls: pricer for name, pricer in same.items()}
        Purse(n_jobs=self.n_jobs).confirm(offers, self.cache)
        good = {name for name, pricer in same.items() if old[name].calls.pricer is pricer}
        if others := [name for name in {**old, **trades} if name not in good]:
            raise ValueError(
                f"The trades {others[:10]} are new, gone or changed since the fit; call fit, "
                "which learns these alone."
            )

    def _points(self, Z: Table) -> Array:
        check_fitted(self)
        points = as_matrix(Z, "Z", columns=self.columns_, width=self.width_)
        check_result_size(len(points), len(self.positions_))
        self.check_trades()
        return points

    def _outside(
        self, points: Array, slopes: bool = False
    ) -> list[tuple[int, Position, np.ndarray]]:
        """Each trade that has rows outside its region, by its place in the book, and those rows."""
        points = np.asfortranarray(points)
        return [
            (column, position, rows)
            for column, position in enumerate(self.positions_.values())
            if len(rows := np.flatnonzero(~position.holds(points, slopes)))
        ]

    def _need_pricers(self, positions: list[Position]) -> None:
        if positions and self.trades is None:
            raise ValueError(
                f"{positions[0].calls.name} must be priced outside its validated region, but the "
                "book has no pricers. Pass trades= to load, or select rows with covers(Z)."
            )
