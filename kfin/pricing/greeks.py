"""Prices with their sensitivities, and how to get them from any pricer by bumping."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array, as_matrix, check_result_size, column_labels
from kfin.pricing.calls import Pricer
from kfin.pricing.paid import call_pricer
from kfin.results import ShownAsTable, labelled

TIME = "time"  # the label of the column that holds days elapsed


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
        """From derivatives in all columns, of which the one at position `time` is time."""
        if time is None:
            return cls(price, gradient, hessian, None, n_repriced)
        last = time == gradient.shape[-1] - 1  # then a slice does, and spares a copy
        assets = slice(-1) if last else np.arange(gradient.shape[-1]) != time
        gamma = None if hessian is None else hessian[..., assets][..., assets, :]
        return cls(price, gradient[..., assets], gamma, gradient[..., time], n_repriced)

    def summary(self) -> pd.DataFrame:
        """Price, deltas and theta: one row per scenario and instrument."""
        delta = self.delta
        if not isinstance(delta, pd.DataFrame):
            delta = labelled(delta, *[None] * delta.ndim)
        table = delta.add_prefix("delta ")
        table.insert(0, "price", np.ravel(self.price))
        return table if self.theta is None else table.assign(theta=np.ravel(self.theta))

    def with_labels(
        self, index: pd.Index, assets: Sequence[Any], instruments: Sequence[Any] | None = None
    ) -> "Greeks":
        """The same numbers as pandas objects."""
        rows = (index, instruments)[: self.price.ndim]
        return Greeks(
            labelled(self.price, *rows),
            labelled(self.delta, *rows, assets),
            None if self.gamma is None else labelled(self.gamma, *rows, assets, assets),
            None if self.theta is None else labelled(self.theta, *rows),
            self.n_repriced,
        )


def find_time(scenarios: Any, time: Hashable | None, pricer: object) -> int | None:
    """The position of the time column: as given, else as labelled, else as the pricer declares."""
    width, labels = np.shape(scenarios)[1], column_labels(scenarios) or []
    if time is None:
        names = [str(label).lower() for label in labels]
        time = names.index(TIME) if TIME in names else getattr(pricer, "time_column", None)
    elif time in labels:
        return labels.index(time)
    if time is not None and not (isinstance(time, int) and -width <= time < width):
        raise ValueError(f"time is {time!r}; pass the label or position of a column.")
    return None if time is None else time % width


def pricer_greeks(
    pricer: Pricer, scenarios: Any, time: Hashable | None = None, n_jobs: int | None = 1
) -> Greeks:
    """Greeks from the pricer itself: its own `greeks` method if it has one, or else by bumping."""
    points = as_matrix(scenarios, "scenarios")
    if hasattr(pricer, "greeks"):
        return pricer.greeks(scenarios)
    sizes = np.abs(points).max(axis=0)
    column = find_time(scenarios, time, pricer)
    bumped = bump(pricer, points, 5e-5 * np.where(sizes > 0, sizes, 1), True, n_jobs)
    greeks = Greeks.split(*bumped, column, len(points))
    if not isinstance(scenarios, pd.DataFrame):
        return greeks
    assets = [label for i, label in enumerate(scenarios.columns) if i != column]
    return greeks.with_labels(scenarios.index, assets)


def bump(
    pricer: Pricer, points: Array, steps: Array, second_order: bool, n_jobs: int | None = 1
) -> tuple[Array, Array, Array | None]:
    """Prices, gradients and Hessians at (N, D) points, by central differences of size `steps`."""
    count, width = points.shape
    rows, columns = np.triu_indices(width if second_order else 0, 1)
    check_result_size(count, 1 + 2 * (width + len(rows)), width)
    moves = np.vstack([np.eye(width), np.zeros((len(rows), width))])
    pairs = width + np.arange(len(rows))
    moves[pairs, rows] = moves[pairs, columns] = 1
    stencil = np.vstack([np.zeros(width), moves, -moves])
    steps = np.broadcast_to(steps, points.shape)
    bumped = points[:, None] + stencil * steps[:, None]
    prices = call_pricer(pricer, bumped.reshape(-1, width), n_jobs)
    prices = np.moveaxis(prices.reshape(count, len(stencil), *prices.shape[1:]), 1, -1)
    middle, up, down = np.split(prices, [1, 1 + len(moves)], axis=-1)
    steps = steps.reshape(count, *[1] * (prices.ndim - 2), width)
    gradient = (up - down)[..., :width] / (2 * steps)
    if not second_order:
        return middle[..., 0], gradient, None
    bends = up + down - 2 * middle
    hessian = bends[..., :width, None] * np.eye(width)
    mixed = (bends[..., width:] - bends[..., rows] - bends[..., columns]) / 2
    hessian[..., rows, columns] = hessian[..., columns, rows] = mixed
    return middle[..., 0], gradient, hessian / (steps[..., :, None] * steps[..., None, :])
