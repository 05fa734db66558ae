"""The baseline that desks use: a Taylor expansion around today."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import as_finite, as_matrix, column_labels, match_columns
from kfin.pricing.calls import Pricer, check_pricer
from kfin.pricing.greeks import bump, find_time
from kfin.results import labelled


def taylor_prices(
    pricer: Pricer, today: Any, scenarios: Any, time: Hashable | None = None, full: bool = False
) -> Any:
    """P + Δ'δx + θ δt + ½ δx'Γ δx at (N, D) scenarios, around the (D,) scenario `today`.

    Γ has every cross term. `full` adds the second derivatives that involve time, as the paper
    does. Derivatives come from bumping the pricer; `time` is as in `Surrogate`.
    """
    check_pricer(pricer)
    points = as_matrix(scenarios, "scenarios")
    origin = as_finite(match_columns(today, column_labels(scenarios), "today"), "today")
    origin = as_matrix(origin.reshape(1, -1), "today", width=points.shape[1])
    moves = points - origin
    sizes = np.sqrt(np.mean(moves**2, axis=0))
    price, gradient, hessian = bump(pricer, origin, np.where(sizes > 0, 2e-3 * sizes, 1e-8), True)
    assert hessian is not None
    if not full and (column := find_time(scenarios, time, pricer)) is not None:
        hessian[..., column] = hessian[..., column, :] = 0
    curved = np.einsum("ni,...ij,nj->n...", moves, hessian[0], moves, optimize=True)
    prices = price[0] + moves @ gradient[0].T + curved / 2
    if isinstance(scenarios, pd.DataFrame):
        return labelled(prices, *(scenarios.index, None)[: prices.ndim])
    return prices
