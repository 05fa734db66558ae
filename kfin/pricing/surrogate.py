"""A fast stand-in for a slow pricer, which knows where it can be trusted."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import pandas as pd

from kfin.arrays import Array, Table, as_matrix, column_labels, labelled_like
from kfin.checks import check_choice, check_count, check_limit, check_number, check_result_size
from kfin.pricing.calls import Pricer, check_pricer, failed_rows, table_prices
from kfin.pricing.greeks import Greeks, bump, check_bumps, find_time, withhold
from kfin.pricing.learning.audit import Priced, audit_table
from kfin.pricing.learning.design import DESIGNS, Shape
from kfin.pricing.learning.engine import EngineStudy, default_budget
from kfin.pricing.learning.outputs import OutputFits, pieces
from kfin.pricing.learning.region import Region
from kfin.pricing.paid import OTHER_PRICER, Purse, call_pricer, checked_calls, refuse_failures
from kfin.pricing.record import Cache, PaidCalls
from kfin.results import Model, check_fitted, once_fitted
from kfin.rkhs.regression import KernelRegressor
from kfin.rkhs.regression.regressor import MAX_CENTRES, MAX_COLUMNS
from kfin.seeds import Seed, repeatable
from kfin.storage import storable

_LEAST_BUDGET, _FEWEST_SCENARIOS = 20, 4
_SMOOTHING = 1e-6  # a ridge from which a table's small misses are its noise, and spoil no slope
_STRAY = 3  # times the fit's error: a gap from those points that shows another pricer
_WITNESSES = 5  # of a fit that kept no prices: its best points, at which a pricer is checked


@storable(omit=("pricer", "cache"))
class Surrogate(Model):
    """Prices and Greeks by kernel extrapolation, (2.2) and (2.3), from a few calls to a pricer.

    `fit` measures the pricer's noise, finds the columns that each of several outputs reads, prices
    a design, refines it where the fit fails, and measures the error on scenarios that the fit never
    sees. Afterwards a scenario goes to the real pricer if it lies beyond the priced points, or next
    to one that the fit missed by more than `tolerance` when it was left out. No call is made twice.

    Parameters
    ----------
    pricer : callable
        From an (N, D) array of scenarios to (N,) or (N, P) prices.
    budget : int, optional
        The most calls that `fit` makes, one per scenario. By default 300, or 40 for each column
        that one output reads, and more where that saves repricing. With no more scenarios than
        that, they are priced directly.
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
        `wrong_share_`, which is about 4 / checks.
    cache : path, optional
        A file that keeps every paid call, for this and later processes.

    Attributes
    ----------
    error_, worst_error_ : float or (P,)
        On the checks: the estimated root mean square error, and the largest seen.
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
        The bare fit, with no check of the region. Outputs that read different columns have one
        each, behind the same `predict`, `gradient` and `hessian`.

    Examples
    --------
    >>> from kfin.pricing import BasketOption
    >>> option = BasketOption([0.5, 0.5], strike=100)
    >>> prices = np.random.default_rng(0).lognormal(np.log(100), 0.05, (1000, 2))
    >>> surrogate = Surrogate(option, rng=0).fit(np.column_stack([prices, np.full(1000, 10)]))
    >>> surrogate.predict([[103, 99, 10], [300, 300, 10]]).round(3), surrogate.n_repriced_
    (array([  2.88, 200.  ]), 1)
    """

    model_: KernelRegressor | OutputFits
    region_: Region
    calls_: PaidCalls
    spreads_: Annotated[Array, "D"]  # of the priced points; NaN where a column never moved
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
    ) -> None:
        self.checks = checks if checks is None else check_count(checks, "checks", 2)
        least = _LEAST_BUDGET + (self.checks or 0)
        self.budget = budget if budget is None else check_count(budget, "budget", least)
        check_limit(
            (budget or 0) - (checks or 0), "budget", MAX_CENTRES, "price a table and fit on that"
        )
        self.design = check_choice(design, "design", DESIGNS)
        self.tolerance = tolerance if tolerance is None else check_number(tolerance, "tolerance", 0)
        self.pricer, self.time, self.n_jobs, self.rng, self.cache = pricer, time, n_jobs, rng, cache
        self._kept: PaidCalls | None = None  # it outlives a fit that fails

    def _after_loading(self) -> None:
        self._kept = getattr(self, "calls_", None)
        if self._kept is not None and self.pricer is not None:
            self._purse()

    def fit(self, scenarios: Table, prices: Table | None = None) -> Self:
        """Learn the pricer around (N, D) scenarios like those to come.

        Given their `prices` from an outside engine, it learns from that table instead of calling
        the pricer, which may then be None. If it fails or is stopped, the earlier fit stands, and
        the next goes on from the calls already paid for.
        """
        least = _FEWEST_SCENARIOS if prices is None else _LEAST_BUDGET
        X = as_matrix(scenarios, "scenarios", min_rows=least)
        check_limit(X.shape[1], "The number of columns of scenarios", MAX_COLUMNS, "pass fewer")
        rng, time = repeatable(self.rng), find_time(scenarios, self.time, self.pricer)
        shape, purse = Shape.of(X, time), Purse(self.budget or np.inf, self.n_jobs)
        calls = PaidCalls(width := X.shape[1])
        if prices is None:
            calls = self._kept = checked_calls(self._kept, self.pricer, width, self.cache, purse)
        direct = prices is None and not self.budget and len(X) <= default_budget(width)
        if prices is None and not direct:
            study = EngineStudy(calls, X, shape, purse, rng)
            audit = study.learn(self.design, self.checks, self.tolerance)
            region = replace(audit.region, radius=-1.0) if study.narrow else audit.region
        else:
            values = purse.pricer(calls)(X) if prices is None else table_prices(scenarios, prices)
            refuse_failures(values, X, of=len(X) - _FEWEST_SCENARIOS + 1)
            audit = audit_table(Priced.of(X, values), shape, self.checks, self.tolerance, rng)
            region = audit.region
        points, shown = audit.learned.points, audit.learned.prices.shape[1:]
        figures = audit.rmse(), np.abs(audit.errors).max(axis=0), audit.tolerance, audit.exam.noise
        self.error_, self.worst_error_, self.tolerance_, self.noise_ = (
            figure.reshape(shown)[()] for figure in figures
        )
        self.model_, self.region_, self.wrong_share_ = audit.model, region, audit.wrong_share()
        self.spreads_ = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), np.nan)
        self.columns_, self.outputs_ = column_labels(scenarios), column_labels(prices)
        self.calls_, self.direct_, self.time_ = calls, direct, time
        self.n_calls_, self.n_repriced_ = purse.paid, 0
        return self

    def covers(self, Z: Table) -> np.ndarray:
        """Which of (N, D) scenarios lie in the validated region: (N,) booleans."""
        points = self._points(Z)
        return self.region_.holds(points)

    def predict(self, Z: Table) -> Array | pd.Series | pd.DataFrame:
        """Prices of (N, D) scenarios: (N,) or (N, P), labelled if Z is a DataFrame.

        If the real pricer fails on some, they are NaN, with a warning.
        """
        points = self._points(Z)
        check_result_size(len(points), np.size(self.error_))
        outside = ~self.region_.holds(points)
        if self.direct_:
            outside |= self.calls_.find(points) >= 0
        prices, rows = self.model_.predict(points), np.flatnonzero(outside)
        unpaid = rows
        if len(rows):
            unpaid = rows[self.calls_.find(points[rows]) < 0]
            prices[rows] = self._purse_for(unpaid, len(points)).pricer(self.calls_)(points[rows])
            refuse_failures(prices[rows], points[rows], of=len(points))
        self.n_repriced_ = len(unpaid)
        return labelled_like(Z, prices, self.outputs_)

    def greeks(self, Z: Table, gamma: bool = True) -> Greeks:
        """Prices, deltas, theta and, if `gamma`, gammas, at (N, D) scenarios.

        Where the fit's slopes are not vouched for, as outside its region or next to a kink, they
        come from bumping the real pricer, which takes 2D + 1 calls a scenario, or D² + D + 1 with
        gammas; with no pricer they are NaN. So is the slope along a flag, or a column that the fit
        never saw move.
        """
        points, model, shape = self._points(Z), self.model_, self.region_.shape
        check_result_size(len(points), np.size(self.error_), *[points.shape[1]] * (1 + gamma))
        spreads = np.where(shape.sloped, self.spreads_, np.nan)
        vouched = self.region_.holds(points, slopes=self.pricer is not None)
        is_one_date = self.time_ is not None and np.isnan(spreads[self.time_])
        if is_one_date and self.direct_ and self.pricer is not None:
            spreads[self.time_], vouched[:] = 0, False  # scenarios of one date show no theta
        rows = np.flatnonzero(~vouched)
        check_bumps(len(rows), points.shape[1], gamma)
        purse = self._purse_for(rows, len(points))
        hessian = model.hessian(points) if gamma else None
        price, gradient = model.predict(points), model.gradient(points)
        if len(rows):
            moved = np.where(shape.continuous, spreads, np.nan)
            bumped = bump(purse.pricer(self.calls_), points[rows], moved, gamma)
            refuse_failures(bumped[1][..., np.isfinite(moved)], points[rows], of=len(points))
            for whole, part in zip((price, gradient, hessian), bumped, strict=True):
                if whole is not None:
                    whole[rows] = part
        ridges = [fit.ridge for piece in pieces(model) for fit in piece.model.expansions_]
        if self.pricer is None and max(ridges) < _SMOOTHING:
            withhold(~self.region_.holds(points, slopes=True), gradient, hessian)
        self.n_repriced_ = len(rows)
        for column in np.flatnonzero(np.isnan(spreads)):
            gradient[..., column] = np.nan
            if hessian is not None:
                hessian[..., column] = hessian[..., column, :] = np.nan
        greeks = Greeks.split(price, gradient, hessian, self.time_, len(rows))
        return greeks.like(Z, self.columns_, self.time_, self.outputs_)

    @once_fitted
    def summary(self) -> pd.DataFrame:
        """The validated errors, in price units: one row per instrument."""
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
        return as_matrix(Z, "Z", columns=self.columns_, width=len(self.spreads_))

    def _purse_for(self, rows: np.ndarray, count: int) -> Purse:
        """A purse to price some `rows` of `count` scenarios."""
        if len(rows) and self.pricer is None:
            raise ValueError(
                f"{len(rows)} of {count} scenarios, first row {rows[0]}, lie outside "
                "the validated region, and this surrogate has no pricer. Select rows with "
                "covers(Z), or set its pricer attribute."
            )
        return self._purse() if len(rows) else Purse()

    def _purse(self) -> Purse:
        """A purse for the pricer, once that is seen to be the one that was learned."""
        purse, pricer, calls = Purse(n_jobs=self.n_jobs), check_pricer(self.pricer), self.calls_
        strays = calls.pricer is not pricer and not len(calls.points) and self._strays(pricer)
        if strays or not purse.confirm({calls: pricer}, self.cache):
            raise ValueError(OTHER_PRICER)
        return purse

    def _strays(self, pricer: Pricer) -> bool:
        """With no prices kept, as from a table: whether the pricer misses the fit's best points."""
        expansion = next(pieces(self.model_)).model.expansions_[0]
        best = np.argsort(np.abs(expansion.residuals).sum(axis=1))[:_WITNESSES]
        fitted = self.model_.predict(points := expansion.left_out()[best])
        prices = call_pricer(pricer, points, allow_nan=True)
        if prices.shape != fitted.shape or failed_rows(prices).all():
            return True
        allowed = np.minimum(_STRAY * self.error_, self.tolerance_ + self.error_)
        gaps = np.nanmedian(np.abs(prices - fitted), axis=0)
        return bool(np.any(gaps > allowed + 1e-6 * np.abs(fitted).max(axis=0)))
