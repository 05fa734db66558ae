"""Warm starts: what a book's last fit gives the next, for each trade that has not changed.

On the same scenarios and settings, the trade keeps its fit. Otherwise it starts from its known
factors and, if the book is learned by trade, from its stored prices among the new scenarios.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from kfin.arrays import Array, Indices
from kfin.pricing.approximation import Fit
from kfin.pricing.learning.group import Group
from kfin.pricing.learning.region import Region
from kfin.pricing.learning.shape import Shape
from kfin.pricing.learning.state import BookState
from kfin.pricing.store.valuer import digest
from kfin.rkhs.regression import KernelRegressor

_MOST_REUSED = 300  # of a trade's earlier points, the latest
_NEAR_DUPLICATE = 1e-3  # of a standard deviation: closer points would hide each other's errors


@dataclass(frozen=True)
class Earlier:
    """What the last fit knew of a trade that has not changed.

    It `is_tight` if it was learned to the present tolerance or better. `error` is its standard
    error, and the first `stored` prices of the trade's table are those that it had.
    """

    fit: Fit
    is_tight: bool
    error: float
    noise: float
    stored: int

    def has_same_scenarios(self, state: BookState) -> bool:
        return self.fit.learned_on.startswith(fingerprint(state, self.fit.factors, ""))

    def still_holds(self, state: BookState, settings: Hashable) -> bool:
        """Whether its fit can be kept: same scenarios and settings, and accurate enough."""
        is_same = self.fit.learned_on == fingerprint(state, self.fit.factors, settings)
        return is_same and self.is_tight

    def keep(self, state: BookState, trade: int) -> None:
        """Give the trade a finished group, with this fit and its error."""
        assert isinstance(self.fit.model, KernelRegressor)
        state.noise[trade] = self.noise
        state.factors[trade] = self.fit.factors
        group = Group(np.array([trade]), self.fit.factors, tuned=True, kept_fit=self.fit)
        state.use(group, self.fit.model)
        group.scale = self.error**2 / (group.unseen_variances()[-1] or 1)
        state.groups.append(group)


def fingerprint(state: BookState, factors: Indices, settings: Hashable) -> str:
    """A hash of these factors' scenarios, and then the settings."""
    return f"{digest(state.rows.scenarios[:, factors])} {settings}"


def stored_points(state: BookState, group: Group, stored: int) -> tuple[Array, Array] | None:
    """A lone trade's points and prices that lie among the scenarios: the first `stored` of its
    table, and those of this run's screening."""
    (trade,) = group.trades
    table = state.tables[trade]
    asked = sorted({*range(stored), *state.valuer.seen.get(table, ())})
    points = np.zeros((len(asked), state.layout.width))
    points[:, state.layout.inputs[trade]] = table.points[asked]
    prices = table.prices[asked].ravel()
    values = state.rows.scenarios[:, group.factors]
    points = np.vstack([state.rows.points[state.rows.centre], points])[:, group.factors]
    cells = np.round((points - points[0]) / (_NEAR_DUPLICATE * values.std(axis=0) + 1e-300))
    distinct = np.sort(np.unique(cells, axis=0, return_index=True)[1])[1:]
    region = Region.spanning(values, Shape.of(values, state.kinds.take(group.factors)))
    rows = distinct[region.contains(points[distinct])][-_MOST_REUSED:]
    return (points[rows], prices[rows - 1, None]) if len(rows) else None
