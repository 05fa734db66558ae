"""A surrogate of a whole book: a Gaussian process for each trade, from one evaluation budget.

This module is the interface. The active learning is in `learning.loop`.
"""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import pandas as pd

from kfin.arrays import Array, Kinds, Table, as_matrix, check_kinds, column_labels, labelled_like
from kfin.checks import check_count, check_number, check_result_size
from kfin.pricing.approximation import Approximation, Fallback, Fit
from kfin.pricing.factors import factor_kinds
from kfin.pricing.greeks import Greeks, find_time
from kfin.pricing.layout import Layout
from kfin.pricing.learning.error_model import SAFETY
from kfin.pricing.learning.goal import Goal
from kfin.pricing.learning.loop import learn_book
from kfin.pricing.learning.start import Budget, first_batch
from kfin.pricing.learning.state import BookState, Rows
from kfin.pricing.learning.warm_start import Earlier
from kfin.pricing.store.cache import Cache
from kfin.pricing.store.reuse import confirm, resume
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import Valuer
from kfin.pricing.trade import Engine, Trades, as_book
from kfin.results import Model, check_fitted, once_fitted
from kfin.seeds import Seed, repeatable
from kfin.storage import storable


@storable(omit=("trades", "cache"))
class BookSurrogate(Model):
    """Every trade's value and Greeks in any scenario, from at most 100 valuations a trade.

    Each trade is fitted on its own factors, by active learning: the next calls go where they should
    cut the error of the book's PnL most, above all in its losing tail, until that error is within
    the tolerance, before and after a batch that tests it. Fitting again learns new and changed
    trades afresh. The others keep their fits on the same scenarios. On new ones they start from
    their stored prices, except behind an `Engine`, which prices whole scenarios.

    Parameters
    ----------
    trades : dict or Engine
        Each name's `Trade`, or bare pricer. To change the book, set this attribute and `fit`.
    budget : int, optional
        The most valuations that a `fit` makes, of all trades together. By default 100 a trade.
    rng : seed or Generator
        With none, every fit makes the same draws, so that one that was stopped can go on.
    n_jobs : int
        Workers for the pricers and the fits.
    cache : path, optional
        A file that keeps every paid call, for this and later processes.
    tolerance : float, optional
        The error at which it stops, as a share of the PnL's standard deviation; by default 0.003.
        Separate pricers are learned to 0.005 or less, which keeps VaR and shortfall within 1%.
    kinds : dict, optional
        ``{column: "price", "volatility", "rate" or "discrete"}``, where the values do not show it.

    Attributes
    ----------
    error_ : float
        A bound on the root mean square error of the book's value, in scenarios like the fitted
        ones that were not priced. It holds about 9 times in 10.
    names_, desks_ : list
        The trades, in the order of the results, and their desks.
    n_calls_ : int
        Valuations that the latest `fit` paid for.
    n_repriced_ : int
        Pairs of a trade and a scenario that the latest `predict` or `greeks` sent to a pricer.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from kfin import BookSurrogate, Trade
    >>> trades = {"stock": Trade(lambda x: 10 * x[:, 0], ["A"]), "square": lambda x: x[:, 1] ** 2}
    >>> draws = np.random.default_rng(0).lognormal(0, 0.1, (5000, 2))
    >>> book = BookSurrogate(trades).fit(pd.DataFrame(draws, columns=["A", "B"]))
    >>> book.predict(pd.DataFrame({"A": [1.1], "B": [0.9]})).round(2)
       stock  square
    0   11.0    0.81
    """

    columns_: list[Hashable] | None
    width_: int
    names_: list[Hashable]
    desks_: list[Hashable]
    fits_: list[Fit]
    fallbacks_: list[Fallback]
    trade_errors_: Annotated[Array, "T"]
    trade_noises_: Annotated[Array, "T"]
    trade_failures_: Annotated[np.ndarray, "T"]
    failed_: Array  # the scenarios in which some trade failed
    error_: float
    tolerance_: float
    n_calls_: int
    n_repriced_: int

    def __init__(
        self,
        trades: Trades | Engine,
        budget: int | None = None,
        rng: Seed = None,
        n_jobs: int | None = 1,
        cache: Cache = None,
        tolerance: float | None = None,
        kinds: Kinds | None = None,
    ) -> None:
        self.trades: Trades | Engine | None = as_book(trades)
        self.budget = None if budget is None else check_count(budget, "budget")
        self.rng = rng
        self.n_jobs = n_jobs
        self.cache = cache
        self.tolerance = None if tolerance is None else check_number(tolerance, "tolerance", 0)
        self.kinds = check_kinds(kinds)
        self._after_loading()

    def _after_loading(self) -> None:
        self._tables = self._by_owner()  # they outlive a fit that fails

    def _by_owner(self) -> dict[Hashable, Valuations]:
        """Each fitted pricer's table, under its trade's name; an engine's, under all of them."""
        fallbacks = getattr(self, "fallbacks_", [])
        return {self.names_[trade]: one.table for one in fallbacks for trade in one.outputs}

    def fit(self, scenarios: Table) -> Self:
        """Learn the book.

        Parameters
        ----------
        scenarios : (N, D)
            Those to be priced, or others like them.

        Returns
        -------
        The book itself. If the fit fails, the earlier one stands, and no paid call is lost.
        """
        points, labels = self._scenarios(scenarios)
        goal = Goal.of_fit(len(points), self.tolerance)
        with self._learning(points, labels, goal, self.budget):
            return self

    def _scenarios(self, scenarios: Table) -> tuple[Array, list[Hashable] | None]:
        """Scenarios to fit on, checked, and their labels. Known columns keep their first order."""
        labels = column_labels(scenarios)
        known = getattr(self, "columns_", None)
        if known and labels and set(known) == set(labels):
            labels = known
        if known and not labels and np.shape(scenarios)[1:] == (len(known),):
            labels = known
        return as_matrix(scenarios, "scenarios", columns=labels), labels

    def _layout(self, labels: list[Hashable] | None, width: int) -> Layout:
        if self.trades is None:
            raise ValueError("The book has no pricers; pass trades= to load.")
        return Layout(as_book(self.trades), labels or range(width))

    @contextmanager
    def _learning(
        self,
        points: Array,
        labels: list[Hashable] | None,
        goal: Goal,
        budget: int | None,
        today: Array | None = None,
        reserved: int = 0,
    ) -> Iterator[BookState]:
        """Fit, and yield the state, with budget left for `reserved` whole scenarios."""
        layout = self._layout(labels, points.shape[1])
        kinds = factor_kinds(points, labels, self.kinds)
        rows = Rows.of(points, today, kinds)
        rng = repeatable(self.rng)
        cap = Budget(budget, reserved)
        with Valuer(cap.for_learning(layout, rows), self.n_jobs, self.cache, points) as valuer:
            owners = [Engine] if layout.engine else layout.names
            fitted = next(iter(self._tables.values()), None) if layout.engine else None
            earlier = [self._tables.get(owner, fitted) for owner in owners]
            tables = resume(valuer, layout.sources, earlier)
            self._tables.update(zip(owners, tables, strict=True))
            first = first_batch(layout, tables, valuer, rows, goal, cap, rng)
            state = BookState(layout, tables, valuer, rows, kinds)
            fits = learn_book(state, goal, first, self._earlier(state, goal), budget, rng)
            self._adopt(state, fits, labels, goal)
            self._tables = dict(zip(owners, tables, strict=True))
            valuer.budget = cap.calls(layout)
            yield state

    def _earlier(self, state: BookState, goal: Goal) -> dict[int, Earlier]:
        """What the last fit knew of each trade whose stored prices have been taken over."""
        if not hasattr(self, "fits_"):
            return {}
        layout = state.layout
        places = {name: place for place, name in enumerate(self.names_)}
        fits = {trade: fit for fit in self.fits_ for trade in fit.outputs}
        fallbacks = {trade: one for one in self.fallbacks_ for trade in one.outputs}
        earlier = {}
        for table, inputs, trades in zip(state.tables, layout.inputs, layout.outputs, strict=True):
            known = [trade for trade in trades if layout.names[trade] in places]
            old = fallbacks[places[layout.names[known[0]]]] if known else None
            if old is None or not table.extends(old.table):
                continue
            columns = np.zeros(self.width_, np.intp)
            columns[old.inputs] = inputs
            for trade in known:
                place = places[layout.names[trade]]
                fit = replace(fits[place], factors=columns[fits[place].factors])
                earlier[trade] = Earlier(
                    fit=fit,
                    is_tight=self.tolerance_ <= goal.tolerance,
                    error=self.trade_errors_[place],
                    noise=self.trade_noises_[place],
                    stored=len(old.table),
                )
        return earlier

    def _adopt(
        self, state: BookState, fits: list[Fit], labels: list[Hashable] | None, goal: Goal
    ) -> None:
        """Set the fitted attributes from a finished run."""
        layout = state.layout
        size = state.rows.size
        errors = np.zeros(len(layout.names))
        variance = 0.0
        for group in state.groups:
            *by_trade, total = group.unseen_variances()
            errors[group.trades] = np.sqrt(by_trade)
            variance += total
        sources = zip(state.tables, layout.inputs, layout.outputs, strict=True)
        self.fallbacks_ = [
            Fallback(table, inputs, trades, exact=not state.noise[trades].any())
            for table, inputs, trades in sources
        ]
        self.fits_ = fits
        self.columns_ = labels
        self.width_ = layout.width
        self.names_ = layout.names
        self.desks_ = layout.desks
        self.trade_errors_ = errors
        self.trade_noises_ = state.noise
        self.trade_failures_ = state.failed[:, :size].sum(axis=1)
        self.failed_ = state.rows.scenarios[state.failed[:, :size].any(axis=0)]
        self.error_ = SAFETY * float(np.sqrt(variance))
        self.tolerance_ = goal.tolerance
        self.n_calls_ = state.valuer.paid * self._trades_per_call
        self.n_repriced_ = 0

    @property
    def _trades_per_call(self) -> int:
        return len(self.fallbacks_[0].outputs)

    @property
    def _approximation(self) -> Approximation:
        check_fitted(self)
        return Approximation(self.fits_, self.fallbacks_)

    def covers(self, Z: Table) -> np.ndarray | pd.DataFrame:
        """Which scenarios lie in each trade's validated region.

        Parameters
        ----------
        Z : (N, D)

        Returns
        -------
        (N, T) booleans.
        """
        return labelled_like(Z, self._approximation.covers(self._points(Z)), self.names_)

    def predict(self, Z: Table) -> Array | pd.DataFrame:
        """Each trade's values. Outside a trade's validated region, it goes to its pricer.

        Parameters
        ----------
        Z : (N, D)

        Returns
        -------
        (N, T) values, labelled if Z is. Where a pricer fails they are NaN, with a warning.
        """
        values, repriced = self._approximation.predict(self._points(Z), self._open_valuer)
        self.n_repriced_ = repriced * self._trades_per_call
        return labelled_like(Z, values, self.names_)

    def greeks(self, Z: Table, gamma: bool | None = None) -> Greeks:
        """Each trade's values and sensitivities.

        Outside a trade's validated region, and next to a kink, its pricer is bumped in its own
        factors. Elsewhere the delta to a column that the scenarios never moved is NaN.

        Parameters
        ----------
        Z : (N, D)
        gamma : bool, optional
            Whether to give second derivatives: by default, unless they pass 50 million numbers.

        Returns
        -------
        Greeks with values (N, T), deltas (N, T, D), gammas (N, T, D, D) and theta.
        """
        points = self._points(Z)
        has_pricers = self.trades is not None
        found = self._approximation.derivatives(points, gamma, self._open_valuer, has_pricers)
        self.n_repriced_ = found.repriced * self._trades_per_call
        time = find_time(pd.DataFrame(columns=self.columns_ or range(self.width_)), None, None)
        greeks = Greeks.split(found.values, found.gradient, found.hessian, time, self.n_repriced_)
        return greeks.like(Z, self.columns_, time, self.names_)

    @once_fitted
    def summary(self) -> pd.DataFrame:
        """Each trade's desk, factors, valuations so far and standard error, in its currency.

        Returns
        -------
        DataFrame with a row for each trade.
        """
        labels = self.columns_ or range(self.width_)
        factors = {trade: fit.factors for fit in self.fits_ for trade in fit.outputs}
        tables = self._by_owner()
        table = {
            "desk": pd.Series(self.desks_, dtype=object).to_numpy(),
            "factors": [
                ", ".join(str(labels[column]) for column in factors[trade])
                for trade in range(len(self.names_))
            ],
            "valuations": [len(tables[name]) for name in self.names_],
            "failed": self.trade_failures_,
            "noise": self.trade_noises_,
            "RMSE": self.trade_errors_,
        }
        return pd.DataFrame(table, pd.Index(self.names_, name="trade", tupleize_cols=False))

    def _points(self, Z: Table) -> Array:
        check_fitted(self)
        points = as_matrix(Z, "Z", columns=self.columns_, width=self.width_)
        check_result_size(len(points), len(self.names_))
        if self.trades is not None:
            with self._valuer(self.n_jobs):
                pass  # it refuses trades that have changed
        return np.asfortranarray(points)

    @contextmanager
    def _valuer(self, n_jobs: int | None) -> Iterator[Valuer]:
        """A valuer for the pricers, once they are seen to be the fitted ones."""
        layout = self._layout(self.columns_, self.width_)
        if layout.engine:
            layout.sources[0].outputs = self.names_
            layout.read_answer()
        fitted = {
            tuple(self.names_[trade] for trade in one.outputs): one for one in self.fallbacks_
        }
        pairs = {}
        for source, inputs, trades in zip(
            layout.sources, layout.inputs, layout.outputs, strict=True
        ):
            names = tuple(layout.names[trade] for trade in trades)
            if names in fitted and np.array_equal(inputs, fitted[names].inputs):
                pairs[names] = source
        with Valuer(n_jobs=n_jobs, cache=self.cache) as valuer:
            confirmed = confirm(valuer, list(pairs.values()), [fitted[key].table for key in pairs])
            same = {
                name for key, good in zip(pairs, confirmed, strict=True) if good for name in key
            }
            if others := [name for name in {*self.names_, *layout.names} if name not in same]:
                raise ValueError(
                    f"The trades {sorted(others, key=repr)[:10]} are new, gone or changed since "
                    "the fit; call fit, which learns them afresh."
                )
            yield valuer

    def _open_valuer(
        self, fallback: Fallback, rows: np.ndarray, of: int
    ) -> AbstractContextManager[Valuer]:
        if self.trades is None:
            raise ValueError(
                f"Trade {self.names_[fallback.outputs[0]]!r} must be priced outside its validated "
                f"region in {len(rows)} of {of} scenarios, but the book has no pricers. Pass "
                "trades= to load, or select rows with covers(Z)."
            )
        return self._valuer(self.n_jobs)

    def _revalue(self, points: Array, valuer: Valuer) -> Array:
        """The real pricers' (N, T) values at an (N, D) array, NaN where one fails."""
        values = np.empty((len(points), len(self.names_)))
        requests = [(one.table, points[:, one.inputs]) for one in self.fallbacks_]
        for one, prices in zip(self.fallbacks_, valuer.price(requests), strict=True):
            values[:, one.outputs] = prices.reshape(len(points), -1)
        return values
