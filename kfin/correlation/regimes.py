"""The three market regimes, and how calls read their regime arguments."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kfin.arrays import Array
from kfin.checks import check_choice

Names: TypeAlias = NDArray[np.str_]

REGIMES = ("stressed", "normal", "rally")
SHARPE_EDGES = np.array([-np.inf, -0.5, 2.0, np.inf])  # of the equal-weight portfolio, annualised


def regime_of(sharpe: Array) -> Names:
    """The regime that each annualised Sharpe ratio stands for."""
    return np.array(REGIMES)[np.digitize(sharpe, SHARPE_EDGES[1:-1])]


def as_regimes(regimes: ArrayLike, count: int) -> Names:
    """One known regime for each of `count` matrices. A single name stands for all of them."""
    labels = np.asarray(regimes)
    if labels.shape not in ((), (count,)):
        raise ValueError(
            f"regimes has shape {labels.shape}; pass one for each of {count} matrices."
        )
    for label in set(labels.ravel().tolist()):
        check_choice(label, "regime", REGIMES)
    return np.broadcast_to(labels, count).astype(str)
