"""The scenarios' distribution, as a multivariate normal with bounds.

It gives Mahalanobis distances to the validated `region`, and maps normal scores to the points of a
`design`. The correlations are shrunk a little towards the identity, so that they have an inverse.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from kfin.arrays import Array
from kfin.pricing.factors import FactorKinds
from kfin.rkhs.scaling import Scaling
from kfin.storage import storable

SURVEYED = 10_000  # scenarios that stand for all, where more would only cost time

_SHRINKAGE = 0.02  # of the correlations, so that even near-duplicates are moved apart
_FLAT_KURTOSIS = 2.2  # a uniform distribution has 1.8 and a normal one 3
_GRID_VALUES = 5  # with fewer values, a discrete column has no derivative
_NEAREST_ZERO = 0.2  # of its least magnitude: how near 0 a column goes; the inverse caps a price
_CONSTANT_STEP = 0.9  # a constant column varies towards 0, where a maturity or volatility is valid


@storable()
@dataclass(frozen=True, eq=False)
class Shape:
    """The scenarios' distribution, as far as a design needs it.

    The `tailed` columns, some of them `logged`, are taken to be jointly normal: `whitener` maps
    them to standard normal scores, and `root` maps those back. The others (time, a constant, a
    grid) have no tails and keep between `low` and `high`, as every design point does.
    A column that takes only a few values keeps them: they are its `levels`.
    """

    tailed: Annotated[np.ndarray, "D"]
    logged: Annotated[np.ndarray, "T"]
    mean: Annotated[Array, "T"]
    root: Annotated[Array, "T T"]
    whitener: Annotated[Array, "T T"]
    low: Annotated[Array, "D"]
    high: Annotated[Array, "D"]
    levels: dict[int, Array]

    @classmethod
    def of(cls, scenarios: Array, kinds: FactorKinds, time: int | None = None) -> "Shape":
        """Estimate it from (N, D) scenarios. A column is `tailed` if its kurtosis shows tails."""
        low = scenarios.min(axis=0)
        high = scenarios.max(axis=0)
        constant = high - low <= 1e-14 * np.abs(high)
        squares = (scenarios - scenarios.mean(axis=0)) ** 2
        has_tails = (squares**2).mean(axis=0) > _FLAT_KURTOSIS * squares.mean(axis=0) ** 2
        tailed = has_tails & ~constant
        tailed[[*kinds.levels, *([] if time is None else [time])]] = False
        values = scenarios[:, tailed]
        logged = kinds.logged[tailed]
        values[:, logged] = np.log(values[:, logged])
        scaling = Scaling.of(values)
        standard = scaling.standardise(values)
        variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
        deviations = np.sqrt((1 - _SHRINKAGE) * np.maximum(variances, 0) + _SHRINKAGE)
        axes = axes * np.where(axes.sum(axis=0) < 0, -1, 1)  # the same on every processor
        root = (axes * deviations).T[::-1] * scaling.scale
        whitener = (axes / deviations)[:, ::-1] * scaling.inverse_scale[:, None]

        # A column with tails may go anywhere on its own side of 0.
        floor = np.where(tailed, np.where(low >= 0, _NEAREST_ZERO * low, -np.inf), low)
        ceiling = np.where(tailed, np.where(high <= 0, _NEAREST_ZERO * high, np.inf), high)
        ceiling[tailed & kinds.logged] = high[tailed & kinds.logged] / _NEAREST_ZERO
        floor[constant] = np.minimum(low, _CONSTANT_STEP * low)[constant]
        ceiling[constant] = np.maximum(high, _CONSTANT_STEP * high)[constant]
        if time is not None:
            floor[time] = min(floor[time], 0)
            ceiling[time] = ceiling[time] if ceiling[time] > floor[time] else 1
        return cls(tailed, logged, scaling.mean, root, whitener, floor, ceiling, kinds.levels)

    @cached_property
    def continuous(self) -> np.ndarray:
        """Which columns may be moved a little."""
        return ~np.isin(np.arange(len(self.low)), list(self.levels))

    @cached_property
    def differentiable(self) -> np.ndarray:
        """Which columns take enough values for a fit to have a derivative along them."""
        flags = [column for column, levels in self.levels.items() if len(levels) < _GRID_VALUES]
        return ~np.isin(np.arange(len(self.low)), flags)

    def scores(self, points: Array) -> Array:
        """The whitened coordinates of the `tailed` columns of (N, D) points."""
        values = points[:, self.tailed]
        values[:, self.logged] = np.log(np.maximum(values[:, self.logged], 1e-300))
        return (values - self.mean) @ self.whitener

    def radii(self, points: Array) -> Array:
        """Mahalanobis distances."""
        scores = self.scores(points)
        return np.sqrt(np.einsum("nd,nd->n", scores, scores))

    def points(self, scores: Array, shares: Array) -> Array:
        """Scenarios from their scores and from `shares` in [0, 1] of the other columns' ranges."""
        values = self.mean + scores @ self.root
        values[:, self.logged] = np.exp(values[:, self.logged])
        points = np.empty((len(scores), len(self.low)))
        flat = ~self.tailed
        points[:, self.tailed] = values
        # Chebyshev spacing: derivatives are wanted at the ends of a range, and are hardest there.
        ranges = self.high[flat] - self.low[flat]
        points[:, flat] = self.high[flat] - np.cos(np.pi / 2 * shares) ** 2 * ranges
        return np.clip(points, self.low, self.high)
