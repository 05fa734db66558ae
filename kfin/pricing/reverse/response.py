"""The limit-state function of the first-order reliability method (FORM), in two parts.

A `Response` is the book's value G(u) at a standard normal point u, from the pricer or a surrogate.
It records every point that it values, so that a search can fall back on the best of them. A `Goal`
holds the targets. For a loss the limit-state function is g(u) = G(u) - target, and the goal is met
where g(u) <= 0. The code works with the margin, which is -g.

References
----------
Hasofer and Lind (1974), Exact and invariant second-moment code format.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.pricing.reverse.space import ScenarioSpace, length

TOLERANCE = 1e-7  # of the book's standard deviation: how close an exact pricer comes to a target
NEARER = 0.999  # a point counts as nearer than another at this share of its length


class Goal(NamedTuple):
    """(P,) or (T, P) targets. A side of -1 asks for at most the target, and 1 for at least.

    A value may fall short of its target by the pricer's `noise`.
    """

    targets: Array
    sides: Array
    noise: Array | float = 0.0

    def margins(self, values: Array) -> Array:
        """How far values are past their targets: minus the limit-state function."""
        return self.sides * (values - self.targets) + self.noise + TOLERANCE

    def margin(self, values: Array) -> Array:
        """The margin of the instrument that has least."""
        return self.margins(values).min(axis=-1)

    def meets(self, values: Array) -> Mask:
        """Whether values are at or past their targets, in every instrument."""
        return self.margin(values) >= 0

    def rows(self, rows: int | Indices | None) -> "Goal":
        """One or some targets of several. With None, a batch of this one."""
        return Goal(self.targets[rows], self.sides[rows], self.noise)

    def strict(self) -> "Goal":
        """The same targets, to be passed by the noise, so that no lucky draw meets them."""
        return self._replace(noise=-self.noise)


@dataclass
class Response:
    """The values of P instruments, from a pricer or a fit, in units of their `scale`.

    Attributes
    ----------
    price : callable
        From (B, D) scenarios to (B, P) prices, which are NaN where the pricer fails.
    delta : callable or None
        From scenarios to (B, P, D) derivatives. With None they are forward differences.
    centre : (P,)
        The values at the most plausible point.
    radius : float
        The length of the furthest point that a search may use.
    tolerance : (P,)
        How close a value can be brought to a target.
    """

    price: Callable[[Array], Array]
    delta: Callable[[Array], Array] | None
    space: ScenarioSpace
    scale: Array
    centre: Array
    radius: float
    tolerance: Array

    def __post_init__(self) -> None:
        self._history: list[tuple[Array, Array]] = []

    def at(self, rows: Array) -> Array:
        """The (B, P) values of (B, D) scenarios."""
        return self.price(rows) / self.scale

    def values(self, points: Array) -> Array:
        """The values at (B, R) points or at one, which join the history."""
        batch = np.atleast_2d(points)
        values = self.at(self.space.scenarios(batch))
        self.record(batch, values)
        return values.reshape(*points.shape[:-1], -1)

    def record(self, points: Array, values: Array) -> None:
        """Add points to the history."""
        self._history.append((points.copy(), values.copy()))

    def history(self) -> tuple[Array, Array]:
        """Every allowed point that has been valued, and its values."""
        points, values = map(np.vstack, zip(*self._history, strict=True))
        kept = self.allows(points) & self.space.has_whole_flags(points)
        self._history = [(points[kept], values[kept])]
        return self._history[0]

    def best(self, goal: Goal, radius: float) -> tuple[Array, Array]:
        """The valued point within `radius` with the best margin, and its values."""
        points, values = self.history()
        margins = np.where(length(points) <= radius + TOLERANCE, goal.margin(values), np.nan)
        row = np.where(margins >= np.nanmax(margins) - TOLERANCE, length(points), np.inf).argmin()
        return points[row], values[row]

    def allows(self, points: Array) -> Mask:
        """Whether each point is within the bounds and the radius."""
        return self.space.allows(points) & (length(points) <= self.radius)

    def deltas(self, rows: Array) -> Array:
        """The (B, P, D) derivatives of the prices, by each column of (B, D) scenarios."""
        return self.delta(rows) if self.delta else np.array(list(map(self._differences, rows)))

    def gradients(self, points: Array) -> Array:
        """The (B, P, R) derivatives of the values at (B, R) points."""
        rows = self.space.scenarios(points)
        deltas = self.deltas(rows) * self.space.stretch(rows)[:, None]
        return deltas @ self.space.loadings.T / self.scale[:, None]

    def _differences(self, row: Array) -> Array:
        """Columns are bumped one at a time, so only the trades that use one are repriced."""
        bump = np.clip(3 * np.sqrt(self.tolerance.max() - TOLERANCE), 1e-6, 0.3)  # outruns noise
        steps = bump * self.space.scale * self.space.stretch(row)
        steps[row + steps > self.space.high] *= -1  # the pricer may not be defined past a bound
        moved = steps != 0
        prices = self.price(np.vstack([row, row + np.diag(steps)[moved]]))
        deltas = np.zeros((len(self.scale), len(row)))
        deltas[:, moved] = (prices[1:] - prices[0]).T / steps[moved]
        return np.nan_to_num(deltas)
