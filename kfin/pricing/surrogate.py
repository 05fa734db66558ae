"""A fast stand-in for a slow pricer, which knows where it can be trusted."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import (
    Array,
    Seed,
    as_matrix,
    check_choice,
    check_count,
    check_fitted,
    check_limit,
    check_number,
    column_labels,
)
from kfin.pricing.calls import Pricer, check_pricer, table_prices
from kfin.pricing.design import DESIGNS, Shape, choose_checks, choose_design
from kfin.pricing.greeks import Greeks, bump, find_time
from kfin.pricing.paid import call_pricer
from kfin.pricing.region import Region
from kfin.results import ShownAsTable, labelled
from kfin.rkhs.regression import MAX_CENTRES, KernelRegressor
from kfin.storage import storable

_LEAST_BUDGET = 20
_CHECK_SHARE = 0.15
_DEFAULT_TOLERANCE = 0.05  # of the prices' standard deviation
_BUMP = 2e-3  # of each column's standard deviation


@storable(omit=("pricer",))
class Surrogate(ShownAsTable):
    """Prices and Greeks by kernel extrapolation, (2.2) and (2.3), from a few calls to a pricer.

    `fit` spends most of the budget on a design and the rest on scenarios that the fit never sees,
    to measure its error. Afterwards a scenario goes to the real pricer if it lies beyond the
    priced points, or next to one that the fit missed by more than `tolerance` when it was left out.

    Parameters
    ----------
    pricer : callable
        From an (N, D) array of scenarios to (N,) or (N, P) prices.
    budget : int, optional
        Pricer calls, one per scenario. By default 300, or 40 per column if that is more.
    design : "wide", "random", "clustering" or "discrepancy"
        Low-discrepancy points 1 to 2.5 times wider than the scenarios, with the most unusual
        scenarios pushed further out; or, as in the paper, a random choice of scenarios, their
        k-means centres, or the choice with the least kernel discrepancy.
    tolerance : float, optional
        In price units. By default 5% of the prices' standard deviation over the scenarios.
    time : label or position, optional
        The column of time elapsed since today. By default it is the one labelled "time", or the
        last for kfin's own pricers. The design covers it from 0, and its slope is theta.
    n_jobs : int
        Workers for the pricer's calls.
    rng : seed or Generator

    Attributes
    ----------
    error_, worst_error_ : float or (P,)
        On the unseen scenarios: the estimated root mean square error, and the largest seen.
    n_calls_ : int
        Pricer calls that `fit` made.
    n_repriced_ : int
        Scenarios that the latest `predict` or `greeks` sent to the pricer.
    model_ : KernelRegressor
        The bare fit, with no check of the region.

    Examples
    --------
    >>> from kfin.pricing import BasketOption
    >>> option = BasketOption([0.5, 0.5], strike=100)
    >>> prices = np.random.default_rng(0).lognormal(np.log(100), 0.05, (1000, 2))
    >>> surrogate = Surrogate(option, rng=0).fit(np.column_stack([prices, np.full(1000, 10)]))
    >>> surrogate.predict([[103, 99, 10], [300, 300, 10]]).round(3), surrogate.n_repriced_
    (array([  2.88, 200.  ]), 1)
    """

    def __init__(
        self,
        pricer: Pricer | None,
        budget: int | None = None,
        design: str = "wide",
        tolerance: float | None = None,
        time: Hashable | None = None,
        n_jobs: int | None = 1,
        rng: Seed = None,
    ) -> None:
        self.pricer = pricer
        self.budget = budget if budget is None else check_count(budget, "budget", _LEAST_BUDGET)
        check_limit(self.budget or 0, "budget", MAX_CENTRES, "price a table and fit on that")
        self.design = check_choice(design, "design", DESIGNS)
        self.tolerance = tolerance if tolerance is None else check_number(tolerance, "tolerance", 0)
        self.time, self.n_jobs, self.rng = time, n_jobs, rng

    def fit(self, scenarios: Any, prices: Any = None) -> "Surrogate":
        """Learn the pricer around (N, D) scenarios like those to come.

        Given their `prices` from an outside engine, it learns from that table instead of calling
        the pricer, which may then be None.
        """
        X = as_matrix(scenarios, "scenarios", min_rows=4 if prices is None else _LEAST_BUDGET)
        rng, time = np.random.default_rng(self.rng), find_time(scenarios, self.time, self.pricer)
        shape = Shape.of(X, time)
        budget = self.budget or min(max(300, 40 * X.shape[1]), 3000)
        count = min(_CHECK_SHARE * budget, len(X) / 2) if prices is None else _CHECK_SHARE * len(X)
        checks, shares = choose_checks(shape.radii(X), min(int(count), 1000), rng)
        points, unpriced = np.delete(X, checks, axis=0), X[:0]
        if prices is None:
            check_pricer(self.pricer)
            assert self.pricer is not None
            pool = X if self.design == "wide" else points
            points = choose_design(self.design, pool, shape, budget - len(checks), rng)
            truth = call_pricer(self.pricer, X[checks], self.n_jobs)
            n_calls = len(points) + len(checks)
            points, values, unpriced = self._price_design(self.pricer, points)
        else:
            values = table_prices(scenarios, prices)
            truth, values, n_calls = values[checks], np.delete(values, checks, axis=0), 0

        model = KernelRegressor(n_centres=len(points) if prices is None else None)
        self.model_ = model.fit(points, values)
        errors = model.predict(X[checks]) - truth
        self.error_, self.worst_error_ = np.sqrt(shares @ errors**2), np.abs(errors).max(axis=0)
        spread = np.sqrt(shares @ (truth - shares @ truth) ** 2)
        # An option that is worthless in every scenario has no spread to measure against.
        default = np.maximum(_DEFAULT_TOLERANCE * spread, 1e-6 * np.abs(values).max(axis=0))
        self.tolerance_ = (
            default if self.tolerance is None else np.full_like(default, self.tolerance)
        )
        tested = np.vstack([X[checks], unpriced])
        misses = np.vstack(
            [errors.reshape(len(checks), -1), np.full((len(unpriced), default.size), np.inf)]
        )
        self.region_ = Region.around(points, shape, model, tested, misses, self.tolerance_)
        self.steps_ = _BUMP * np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), np.nan)
        self.columns_, self.outputs_, self.time_ = (
            column_labels(scenarios),
            column_labels(prices),
            time,
        )
        self.n_calls_, self.n_repriced_ = n_calls, 0
        return self

    def _price_design(self, pricer: Pricer, points: Array) -> tuple[Array, Array, Array]:
        """The design's points that the pricer can price, their prices, and the others."""
        advice = "design='discrepancy' stays among the scenarios."
        try:
            values = call_pricer(pricer, points, self.n_jobs, allow_nan=True)
        except ValueError as error:
            raise ValueError(f"{error} If the design is too wide for it, {advice}") from error
        priced = np.isfinite(values).reshape(len(points), -1).all(axis=1)
        if priced.sum() < max(len(points) / 2, 3):
            raise ValueError(
                f"The pricer gave a finite price at only {priced.sum()} of {len(points)} design "
                f"points. Pass more distinct scenarios; {advice}"
            )
        return points[priced], values[priced], points[~priced]

    def covers(self, Z: Any) -> np.ndarray:
        """Which scenarios lie in the validated region: (N,) booleans."""
        return self.region_.holds(self._points(Z))

    def predict(self, Z: Any) -> Any:
        """Prices of (N, D) scenarios: (N,) or (N, P), labelled if Z is a DataFrame."""
        points = self._points(Z)
        outside, pricer = self._outside(points)
        prices = self.model_.predict(points)
        if pricer is not None:
            prices[outside] = call_pricer(pricer, points[outside], self.n_jobs)
        if isinstance(Z, pd.DataFrame):
            return labelled(prices, *(Z.index, self.outputs_)[: prices.ndim])
        return prices

    def greeks(self, Z: Any, gamma: bool = True) -> Greeks:
        """Prices, deltas, theta and, if `gamma`, gammas.

        Outside the validated region they come from bumping the real pricer, which takes 2D + 1
        calls a scenario, or D² + D + 1 with gammas. The slope along a column that the fit never
        saw move is NaN.
        """
        points, model = self._points(Z), self.model_
        outside, pricer = self._outside(points)
        hessian = model.hessian(points) if gamma else None
        price, gradient = model.predict(points), model.gradient(points)
        still = np.isnan(self.steps_)
        if pricer is not None:
            steps = np.where(still, 1e-8, self.steps_)
            bumped = bump(pricer, points[outside], steps, gamma, self.n_jobs)
            for whole, part in zip((price, gradient, hessian), bumped, strict=True):
                if whole is not None:
                    whole[outside] = part
        gradient[..., still] = np.nan
        if hessian is not None:
            hessian[..., still] = hessian[..., still, :] = np.nan
        greeks = Greeks.split(price, gradient, hessian, self.time_, len(outside))
        if not isinstance(Z, pd.DataFrame):
            return greeks
        assets = [c for i, c in enumerate(self.columns_ or Z.columns) if i != self.time_]
        return greeks.with_labels(Z.index, assets, self.outputs_)

    def summary(self) -> pd.DataFrame:
        """The validated errors, in price units: one row per instrument."""
        if not hasattr(self, "model_"):
            return pd.DataFrame({"design": [self.design], "fitted": False})
        table = {
            "pricer calls": self.n_calls_,
            "validated RMSE": np.ravel(self.error_),
            "worst error seen": np.ravel(self.worst_error_),
            "tolerance": np.ravel(self.tolerance_),
            "last sent to the pricer": self.n_repriced_,
        }
        return pd.DataFrame(table, index=self.outputs_)

    def _points(self, Z: Any) -> Array:
        check_fitted(self, "model_")
        return as_matrix(Z, "Z", columns=self.columns_, width=len(self.steps_))

    def _outside(self, points: Array) -> tuple[np.ndarray, Pricer | None]:
        """The rows to send to the pricer, and the pricer if there are any."""
        outside = np.flatnonzero(~self.region_.holds(points))
        if len(outside) and self.pricer is None:
            raise ValueError(
                f"{len(outside)} of {len(points)} scenarios, first row {outside[0]}, lie outside "
                "the validated region, and this surrogate has no pricer. Select rows with "
                "covers(Z), or set its pricer attribute."
            )
        self.n_repriced_ = len(outside)
        return outside, self.pricer if len(outside) else None
