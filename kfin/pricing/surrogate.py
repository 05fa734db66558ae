"""A Gaussian process surrogate of one pricer, which falls back to it outside a validated region.

This module is the interface. The active learning is in `learning.one_pricer`.
"""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import pandas as pd

from kfin.arrays import Array, Kinds, Table, as_matrix, check_kinds, column_labels, labelled_like
from kfin.checks import check_choice, check_count, check_limit, check_number
from kfin.pricing.approximation import Approximation, Fallback, Fit
from kfin.pricing.calls import Pricer, failed_rows, table_prices
from kfin.pricing.factors import factor_kinds
from kfin.pricing.greeks import Greeks, find_time
from kfin.pricing.learning.design import DESIGNS
from kfin.pricing.learning.one_pricer import PricerLearner, default_budget
from kfin.pricing.learning.outputs import OutputFits, expansions
from kfin.pricing.learning.region import Region
from kfin.pricing.learning.shape import Shape
from kfin.pricing.learning.validation import Priced, validate_table
from kfin.pricing.lone import call_pricer
from kfin.pricing.store.cache import Cache
from kfin.pricing.store.reuse import OTHER_PRICER, SPOT_CHECKS, confirm, resume
from kfin.pricing.store.source import Source
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import Valuer, refuse_failures
from kfin.results import Model, check_fitted, once_fitted
from kfin.rkhs.regression import KernelRegressor
from kfin.rkhs.regression.regressor import MAX_CENTRES, MAX_COLUMNS
from kfin.seeds import Seed, repeatable
from kfin.storage import storable

_LEAST_BUDGET = 20
_FEWEST_SCENARIOS = 4
_CONTRADICTION = 3  # times the fit's error: a gap from its best points that shows another pricer


@storable(omit=("pricer", "cache", "version"))
class Surrogate(Model):
    """Prices and Greeks by kernel extrapolation, (2.2) and (2.3), from a few calls to a pricer.

    `fit` measures the pricer's noise, finds the active inputs of each of several outputs, prices
    a design, refines it where the fit fails, and measures the error on scenarios that the fit never
    sees. Afterwards a scenario goes to the real pricer if it lies beyond the priced points, or next
    to one that the fit missed by more than `tolerance` when it was left out. Stored prices are
    reused, apart from the spot check of a pricer that may have changed.

    Parameters
    ----------
    pricer : callable
        From an (N, D) array of scenarios to (N,) or (N, P) prices.
    budget : int, optional
        The most calls that `fit` makes, one per scenario. By default 300, or 40 for each active
        input of one output, and more where that saves repricing. With no budget, and no more
        scenarios than that default, they are priced directly.
    design : "wide", "random", "clustering" or "discrepancy"
        Low-discrepancy points 1 to 2.5 times wider than the scenarios, with the most unusual
        scenarios pushed further out; or, as in the paper and with no refinement, a random choice of
        scenarios, their k-means centres, or the choice with the least kernel discrepancy.
    tolerance : float, optional
        In price units. By default 5% of the prices' standard deviation over the scenarios; for P
        outputs, of their total's, but from 1 to P times each one's own.
    time : label or position, optional
        The column of calendar days since today. By default it is the one labelled "time", or the
        last for kfin's own pricers. The design covers it from 0, and its slope is theta.
    n_jobs : int
        Workers for the pricer's calls.
    rng : seed or Generator
        With none, every fit makes the same draws, so that one that was stopped can go on.
    checks : int, optional
        Calls that measure the error, by default 15% of the budget. More buy a tighter
        `wrong_share_`, which is about 3 / checks.
    cache : path, optional
        A file that keeps every paid call, for this and later processes.
    version : optional
        As in `Trade`: says that the pricer is the one whose prices are stored. Pass it to `load`.
    kinds : dict, optional
        ``{column: "price", "volatility", "rate" or "discrete"}``, where the values do not show it.

    Attributes
    ----------
    error_ : float or (P,)
        A bound on the root mean square error, in scenarios like the fitted ones that were not
        priced. It holds about nine times in ten.
    worst_error_ : float or (P,)
        The largest error among the checks.
    wrong_share_ : float
        The share of the scenarios that could be wrong by more than the tolerance, at 95%
        confidence. No sample can rule out a feature that is rarer than that.
    noise_ : float or (P,)
        The standard deviation of the pricer's own error, from simulation or rounding.
    n_calls_ : int
        Pricer calls that `fit` paid for.
    n_repriced_ : int
        Scenarios that the latest `predict` or `greeks` sent to the pricer.
    model_ : KernelRegressor
        The bare fit, with no check of the region. Outputs with different active inputs have one
        each, behind the same `predict`, `gradient` and `hessian`.

    Examples
    --------
    >>> import numpy as np
    >>> from kfin.pricing import BasketOption, Surrogate
    >>> option = BasketOption([0.5, 0.5], strike=100)
    >>> prices = np.random.default_rng(0).lognormal(np.log(100), 0.05, (1000, 2))
    >>> surrogate = Surrogate(option, rng=0).fit(np.column_stack([prices, np.full(1000, 10)]))
    >>> surrogate.predict([[103, 99, 10], [300, 300, 10]]).round(3), surrogate.n_repriced_
    (array([  2.88, 200.  ]), 1)
    """

    model_: KernelRegressor | OutputFits
    region_: Region
    calls_: Valuations
    deviations_: Annotated[Array, "D"]  # of the priced points; NaN where a column never moved
    direct_: bool  # the scenarios were priced, not a design
    error_: float | Array
    worst_error_: float | Array
    tolerance_: float | Array
    noise_: float | Array
    wrong_share_: float | None
    columns_: list[Hashable] | None
    outputs_: list[Hashable] | None
    time_: int | None
    n_calls_: int
    n_repriced_: int
    _renamed = {"spreads_": "deviations_"}

    def __init__(
        self,
        pricer: Pricer | None,
        budget: int | None = None,
        design: str = "wide",
        tolerance: float | None = None,
        time: Hashable | None = None,
        n_jobs: int | None = 1,
        rng: Seed = None,
        checks: int | None = None,
        cache: Cache = None,
        version: object = None,
        kinds: Kinds | None = None,
    ) -> None:
        self.checks = checks if checks is None else check_count(checks, "checks", 2)
        least = _LEAST_BUDGET + (self.checks or 0)
        self.budget = budget if budget is None else check_count(budget, "budget", least)
        check_limit(
            (budget or 0) - (checks or 0), "budget", MAX_CENTRES, "price a table and fit on that"
        )
        self.design = check_choice(design, "design", DESIGNS)
        self.tolerance = tolerance if tolerance is None else check_number(tolerance, "tolerance", 0)
        self.pricer = pricer
        self.time = time
        self.n_jobs = n_jobs
        self.rng = rng
        self.cache = cache
        self.version = version
        self.kinds = check_kinds(kinds)
        self._table: Valuations | None = None  # it outlives a fit that fails

    def _after_loading(self) -> None:
        self._table = getattr(self, "calls_", None)
        if self._table is not None and self.pricer is not None:
            with self._valuer():
                pass  # it refuses another pricer

    def fit(self, scenarios: Table, prices: Table | None = None) -> Self:
        """Learn the pricer.

        Parameters
        ----------
        scenarios : (N, D)
            Like those to come.
        prices : (N,) or (N, P), optional
            Theirs, from an outside engine. It then learns from that table instead of calling the
            pricer, which may be None.

        Returns
        -------
        The surrogate itself. If the fit fails or is stopped, the earlier one stands, and the next
        goes on from the calls already paid for.
        """
        least = _FEWEST_SCENARIOS if prices is None else _LEAST_BUDGET
        X = as_matrix(scenarios, "scenarios", min_rows=least)
        width = X.shape[1]
        check_limit(width, "The number of columns of scenarios", MAX_COLUMNS, "pass fewer")
        rng = repeatable(self.rng)
        time = find_time(scenarios, self.time, self.pricer)
        shape = Shape.of(X, factor_kinds(X, column_labels(scenarios), self.kinds, time), time)
        direct = prices is None and not self.budget and len(X) <= default_budget(width)
        table = Valuations(width)
        has_spike = False
        with Valuer(self.budget or np.inf, self.n_jobs, self.cache, X) as valuer:
            if prices is None:
                source = Source.of(self.pricer, self.version, width)
                (table,) = resume(valuer, [source], [self._table])
                self._table = table
            if prices is None and not direct:
                learner = PricerLearner(table, X, shape, valuer, rng)
                fit, has_spike = learner.run(self.design, self.checks, self.tolerance)
            else:
                values = valuer.pricer(table)(X) if direct else table_prices(scenarios, prices)
                refuse_failures(values, X, allowed=len(X) - _FEWEST_SCENARIOS)
                fit = validate_table(Priced.of(X, values), shape, self.checks, self.tolerance, rng)

        def by_output(figures: Array) -> float | Array:
            return figures.reshape(fit.learned.prices.shape[1:])[()]

        points = fit.learned.points
        self.error_ = by_output(fit.error_bound())
        self.worst_error_ = by_output(np.abs(fit.errors).max(axis=0))
        self.tolerance_ = by_output(fit.tolerance)
        self.noise_ = by_output(fit.noise)
        self.model_ = fit.model
        self.region_ = replace(fit.region, radius=-1.0) if has_spike else fit.region
        self.wrong_share_ = fit.wrong_share()
        self.deviations_ = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), np.nan)
        self.columns_ = column_labels(scenarios)
        self.outputs_ = column_labels(prices)
        self.calls_ = table
        self.direct_ = direct
        self.time_ = time
        self.n_calls_ = valuer.paid
        self.n_repriced_ = 0
        return self

    def covers(self, Z: Table) -> np.ndarray:
        """Which scenarios lie in the validated region.

        Parameters
        ----------
        Z : (N, D)

        Returns
        -------
        (N,) booleans.
        """
        points = self._points(Z)
        return self.region_.contains(points)

    def predict(self, Z: Table) -> Array | pd.Series | pd.DataFrame:
        """Prices: the fit's in its validated region, and the pricer's outside it.

        Parameters
        ----------
        Z : (N, D)

        Returns
        -------
        (N,) or (N, P) prices, labelled if Z is. Where the pricer fails they are NaN, with a
        warning; if it fails in every row, that is an error.
        """
        points = self._points(Z)
        approximation = self._approximation(self.deviations_)
        prices, self.n_repriced_ = approximation.predict(points, self._open_valuer)
        return labelled_like(Z, self._shaped(prices), self.outputs_)

    def greeks(self, Z: Table, gamma: bool | None = None) -> Greeks:
        """Prices and sensitivities.

        Outside the validated region, and next to a kink, they come from bumping the real pricer,
        which takes 2D + 1 calls a scenario, or D² + D + 1 with gammas; with no pricer they are NaN.
        So is the delta to a flag, or to a column that the fit never saw move.

        Parameters
        ----------
        Z : (N, D)
        gamma : bool, optional
            Whether to give second derivatives: by default, unless they pass 50 million numbers.

        Returns
        -------
        Greeks
        """
        points = self._points(Z)
        deviations = self.deviations_.copy()
        has_pricer = self.pricer is not None
        # Scenarios of one date that were priced directly show no theta.
        is_one_date = self.time_ is not None and np.isnan(deviations[self.time_])
        bump_all = bool(is_one_date and self.direct_ and has_pricer)
        if bump_all:
            deviations[self.time_] = 0
        approximation = self._approximation(deviations)
        found = approximation.derivatives(points, gamma, self._open_valuer, has_pricer, bump_all)
        self.n_repriced_ = found.repriced
        greeks = Greeks.split(
            price=self._shaped(found.values),
            gradient=self._shaped(found.gradient),
            hessian=None if found.hessian is None else self._shaped(found.hessian),
            time=self.time_,
            n_repriced=found.repriced,
        )
        return greeks.like(Z, self.columns_, self.time_, self.outputs_)

    @once_fitted
    def summary(self) -> pd.DataFrame:
        """The validated errors, in price units: one row per instrument.

        Returns
        -------
        DataFrame
        """
        table = {
            "pricer calls": self.n_calls_,
            "validated RMSE": np.ravel(self.error_),
            "worst error seen": np.ravel(self.worst_error_),
            "tolerance": np.ravel(self.tolerance_),
            "last sent to the pricer": self.n_repriced_,
        }
        if self.wrong_share_ is not None:
            table["could be wrong (% of scenarios)"] = 100 * self.wrong_share_
        if np.any(self.noise_):
            table["pricer's noise"] = np.ravel(self.noise_)
        return pd.DataFrame(table, index=self.outputs_)

    def _points(self, Z: Table) -> Array:
        check_fitted(self)
        return as_matrix(Z, "Z", columns=self.columns_, width=len(self.deviations_))

    def _shaped(self, values: Array) -> Array:
        """Without the axis of outputs, if the pricer has none."""
        return values if np.ndim(self.error_) else values[:, 0]

    def _approximation(self, deviations: Array) -> Approximation:
        outputs = np.arange(np.size(self.error_))
        columns = np.arange(len(deviations))
        fit = Fit(
            outputs, columns, np.zeros(len(columns), bool), deviations, self.model_, self.region_
        )
        return Approximation([fit], [Fallback(self.calls_, columns, outputs, exact=self.direct_)])

    def _open_valuer(
        self, _: Fallback, rows: np.ndarray, of: int
    ) -> AbstractContextManager[Valuer]:
        if self.pricer is None:
            raise ValueError(
                f"{len(rows)} of {of} scenarios, first row {rows[0]}, lie outside "
                "the validated region, and this surrogate has no pricer. Select rows with "
                "covers(Z), or set its pricer attribute."
            )
        return self._valuer()

    @contextmanager
    def _valuer(self) -> Iterator[Valuer]:
        """A valuer for the pricer, once that is seen to be the fitted one."""
        table = self.calls_
        source = Source.of(self.pricer, self.version, len(self.deviations_))
        is_new = table.source is None or table.source.pricer != source.pricer
        if is_new and not len(table) and self._contradicts_fit(source.pricer):
            raise ValueError(OTHER_PRICER)
        with Valuer(n_jobs=self.n_jobs, cache=self.cache) as valuer:
            if not confirm(valuer, [source], [table])[0]:
                raise ValueError(OTHER_PRICER)
            yield valuer

    def _contradicts_fit(self, pricer: Pricer) -> bool:
        """Whether the pricer contradicts the fit at its most accurate points.

        It replaces the spot check when no prices are stored, as after a fit to a table.
        """
        _, _, expansion = next(expansions(self.model_))
        best = np.argsort(np.abs(expansion.residuals).sum(axis=1))[:SPOT_CHECKS]
        points = expansion.left_out()[best]
        fitted = self.model_.predict(points)
        prices = call_pricer(pricer, points, allow_nan=True)
        if prices.shape != fitted.shape or failed_rows(prices).all():
            return True
        allowed = np.minimum(_CONTRADICTION * self.error_, self.tolerance_ + self.error_)
        gaps = np.nanmedian(np.abs(prices - fitted), axis=0)
        return bool(np.any(gaps > allowed + 1e-6 * np.abs(fitted).max(axis=0)))
