"""Prices with their sensitivities, and how to get them from any pricer by bumping."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array, check_result_size
from kfin.pricing.calls import Pricer, call_pricer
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

    def summary(self) -> pd.DataFrame:
        """Price, deltas and theta: one row per scenario and instrument."""
        delta = self.delta
        if not isinstance(delta, pd.DataFrame):
            delta = labelled(delta, *[None] * delta.ndim)
        table = delta.add_prefix("delta ")
        table.insert(0, "price", np.ravel(self.price))
        return table if self.theta is None else table.assign(theta=np.ravel(self.theta))

    def with_labels(self, index: pd.Index, assets: Sequence[Any]) -> "Greeks":
        """The same numbers as pandas objects."""
        rows = (index, *[None] * (self.price.ndim - 1))
        return Greeks(
            labelled(self.price, *rows),
            labelled(self.delta, *rows, assets),
            None if self.gamma is None else labelled(self.gamma, *rows, assets, assets),
            None if self.theta is None else labelled(self.theta, *rows),
            self.n_repriced,
        )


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
