"""The baseline that desks use: a Taylor expansion around today."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from kfin.arrays import Array, Row, Table, as_matrix, as_row, column_labels, labelled_like
from kfin.pricing.bumping import bump, check_bumps
from kfin.pricing.calls import Pricer
from kfin.pricing.factors import switches
from kfin.pricing.greeks import find_time
from kfin.pricing.lone import stored_pricer
from kfin.pricing.store.cache import Cache
from kfin.pricing.store.valuer import refuse_failures


def taylor_prices(
    pricer: Pricer,
    today: Row,
    scenarios: Table,
    time: Hashable | None = None,
    full: bool = False,
    cache: Cache = None,
    version: object = None,
) -> Array | pd.Series | pd.DataFrame:
    """P + Δ'δx + θ δt + ½ δx'Γ δx at (N, D) scenarios, around the (D,) scenario `today`.

    Γ has every cross term. `full` adds the second derivatives that involve time, as the paper
    does. Derivatives come from bumping the pricer.

    Parameters
    ----------
    pricer : callable
    today : (D,)
    scenarios : (N, D)
    full : bool
    time, cache, version
        As in `Surrogate`.

    Returns
    -------
    (N,) or (N, P) prices, labelled if the scenarios are.

    Examples
    --------
    >>> from kfin.pricing import taylor_prices
    >>> taylor_prices(lambda x: x[:, 0] ** 3, [1.0], [[2.0]]).round(3)
    array([7.])
    """
    points = as_matrix(scenarios, "scenarios")
    origin = as_row(today, "today", column_labels(scenarios), points.shape[1])[None]
    moves = points - origin
    column = find_time(scenarios, time, pricer)
    check_bumps(1, points.shape[1], True)
    if flags := switches(points, column):
        raise ValueError(
            f"scenarios has a flag, with no derivative, in column {flags[0]}; expand the rows of "
            "each of its values apart."
        )
    sizes = np.sqrt(np.mean(moves**2, axis=0))
    sizes[sizes == 0] = np.nan  # a column that never moves is not bumped
    with stored_pricer(pricer, version, points, 1, cache) as stored:
        price, gradient, hessian = bump(stored, origin, sizes, True)
    assert hessian is not None
    still = np.isnan(sizes)
    gradient[..., still] = hessian[..., still] = hessian[..., still, :] = 0
    refuse_failures(hessian, origin)
    if not full and column is not None:
        hessian[..., column] = hessian[..., column, :] = 0
    curved = np.einsum("ni,...ij,nj->n...", moves, hessian[0], moves, optimize=True)
    return labelled_like(scenarios, price[0] + moves @ gradient[0].T + curved / 2, None)
