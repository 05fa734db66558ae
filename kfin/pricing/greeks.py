"""Prices with their sensitivities: the result, and the call that gets them from any pricer."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kfin.arrays import Array, Labels, Table, as_matrix, column_labels, labelled, labelled_like
from kfin.pricing.bumping import bump, check_bumps
from kfin.pricing.calls import Pricer
from kfin.pricing.factors import switches
from kfin.pricing.lone import stored_pricer
from kfin.pricing.store.cache import Cache
from kfin.pricing.store.valuer import refuse_failures
from kfin.results import Picture, ShownAsTable, draw

TIME = "time"  # the label of the column that holds calendar days elapsed


@dataclass(frozen=True, repr=False)
class Greeks(ShownAsTable):
    """Prices and sensitivities in N scenarios of D assets.

    With P instruments, each shape gains an axis of that length after the first. For scenarios in
    a DataFrame they are labelled, and all axes but the last share the row index.

    Attributes
    ----------
    price : (N,)
    delta : (N, D)
        Change in price per unit of each asset's price.
    gamma : (N, D, D) or None
    theta : (N,) or None
        Change in price per unit of the time column, if the scenarios have one.
    n_repriced : int
        How many scenarios a surrogate sent to the real pricer.

    Examples
    --------
    >>> from kfin.pricing import pricer_greeks
    >>> pricer_greeks(lambda x: x[:, 0] ** 2, [[3.0]])
       price  delta 0
    0      9        6
    """

    price: Any
    delta: Any
    gamma: Any
    theta: Any
    n_repriced: int = 0

    @classmethod
    def split(
        cls, price: Array, gradient: Array, hessian: Array | None, time: int | None, n_repriced: int
    ) -> "Greeks":
        """From derivatives in all columns, of which the one at position `time` is time.

        Returns
        -------
        Greeks, with that column as theta and not among the deltas and gammas.
        """
        if time is None:
            return cls(price, gradient, hessian, None, n_repriced)
        last = time == gradient.shape[-1] - 1  # then a slice does, and spares a copy
        assets = slice(-1) if last else np.arange(gradient.shape[-1]) != time
        gamma = None if hessian is None else hessian[..., assets][..., assets, :]
        return cls(price, gradient[..., assets], gamma, gradient[..., time], n_repriced)

    def like(
        self, Z: Table, columns: Labels | None, time: int | None, outputs: Labels | None = None
    ) -> "Greeks":
        """Label them as the scenarios Z are. `columns` are Z's, in the derivatives' order.

        Returns
        -------
        Greeks, of pandas objects if Z is labelled.
        """
        assets = [x for at, x in enumerate(columns or column_labels(Z) or ()) if at != time]
        axes = [*[outputs] * (self.price.ndim - 1), assets, assets]
        parts = self.price, self.delta, self.gamma, self.theta
        price, delta, gamma, theta = (x if x is None else labelled_like(Z, x, *axes) for x in parts)
        return Greeks(price, delta, gamma, theta, self.n_repriced)

    def summary(self) -> pd.DataFrame:
        """Price, deltas and theta: one row per scenario and instrument.

        Returns
        -------
        DataFrame
        """
        table = self._delta_table().add_prefix("delta ")
        table.insert(0, "price", np.ravel(self.price))
        return table if self.theta is None else table.assign(theta=np.ravel(self.theta))

    def plot(self) -> Picture:
        """Each factor's delta, summed over instruments: its median and range over the scenarios.

        Returns
        -------
        The Axes of the figure.
        """
        delta = self._delta_table()
        if np.ndim(self.price) == 2:
            rows = np.repeat(np.arange(len(self.price)), self.price.shape[1])
            delta = delta.groupby(rows).sum(min_count=1)
        return draw("extrapolation.deltas", delta)

    def _delta_table(self) -> pd.DataFrame:
        delta = self.delta
        return delta if isinstance(delta, pd.DataFrame) else labelled(delta, *[None] * delta.ndim)


def find_time(scenarios: Table, time: Hashable | None, pricer: object) -> int | None:
    """The position of the time column: as given, else as labelled, else as the pricer declares."""
    width = np.shape(scenarios)[1]
    labels = column_labels(scenarios) or []
    if time is None:
        names = [str(label).lower() for label in labels]
        time = names.index(TIME) if TIME in names else getattr(pricer, "time_column", None)
    elif time in labels:
        return labels.index(time)
    if time is not None and not (isinstance(time, int) and -width <= time < width):
        raise ValueError(f"time is {time!r}; pass the label or position of a column.")
    return None if time is None else time % width


def pricer_greeks(
    pricer: Pricer,
    scenarios: Table,
    time: Hashable | None = None,
    n_jobs: int | None = 1,
    cache: Cache = None,
    version: object = None,
) -> Greeks:
    """Greeks at (N, D) scenarios from the pricer itself: its `greeks` method, or else by bumping.

    Bumps suit the pricer's precision, and take D² + D + 1 calls a scenario. A column of
    flags has NaN.

    Parameters
    ----------
    pricer : callable
    scenarios : (N, D)
    time, n_jobs, cache, version
        As in `Surrogate`.

    Returns
    -------
    Greeks

    Examples
    --------
    >>> from kfin.pricing import pricer_greeks
    >>> pricer_greeks(lambda x: x[:, 0] ** 2, [[3.0]]).gamma.round(3)
    array([[[2.]]])
    """
    points = as_matrix(scenarios, "scenarios")
    if hasattr(pricer, "greeks"):
        return pricer.greeks(scenarios)
    column = find_time(scenarios, time, pricer)
    check_bumps(len(points), points.shape[1], True)
    deviations = np.zeros(points.shape[1])
    deviations[switches(points, column)] = np.nan
    with stored_pricer(pricer, version, points, n_jobs, cache) as price:
        prices, gradient, hessian = bump(price, points, deviations, True)
    refuse_failures(gradient[..., deviations == 0], points)
    greeks = Greeks.split(prices, gradient, hessian, column, len(points))
    return greeks.like(scenarios, None, column)
