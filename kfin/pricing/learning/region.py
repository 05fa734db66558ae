"""The validated region of a fit, outside which a surrogate falls back to its pricer.

In the words of applied statistics it is the model's applicability domain: a Mahalanobis ball and a
box around the priced points, less the nearest neighbours of those with large leave-one-out errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from kfin.arrays import Array
from kfin.parallel import blocks, one_blas_thread
from kfin.pricing.learning.shape import Shape
from kfin.storage import storable

# A scenario is excluded if the error at its k-th nearest priced point exceeds the k-th of these,
# in tolerances. So a large error, as at a jump, excludes a wider neighbourhood.
_ALLOWED_MISSES = np.maximum(np.arange(32), 1) ** 0.7
_BATCH_VALUES = 2**17
_COMPONENTS = 3  # principal ones, along which a market moves as a whole
_SLAB_LENGTH = 0.05  # of a fit's longest axis: along a shorter one it hardly varies
_MARGIN = 0.1  # of the scenarios' reach, so that another draw of them seldom falls outside
_CELL = 0.08  # of the reach below: points closer than this count as one
_GRADIENT_REACH = 0.5  # typical distances, over which a gradient's error may add up to a tolerance


class Part(NamedTuple):
    """One kernel fit: the (R, D) axes along which it varies, and its errors at (n, D) points."""

    axes: Array
    points: Array
    sizes: Array  # in tolerances; inf where the pricer failed


@storable()
@dataclass(frozen=True, eq=False)
class Misses:
    """Priced points, along the axes on which a fit varies, and its errors there in tolerances."""

    axes: Annotated[Array, "D R"]
    places: Annotated[Array, "N R"]
    sizes: Annotated[Array, "N"]

    @classmethod
    def of(cls, part: Part, gradients: bool) -> "Misses":
        """For `gradients` a small error counts too, if it arises over a short distance."""
        places = part.points @ part.axes.T
        sizes = part.sizes
        if gradients:
            gaps = KDTree(places).query(places, [min(3, len(places))])[0][:, 0]
            reach = _GRADIENT_REACH * np.sqrt(places.var(axis=0).sum()) + 1e-300
            sizes = sizes / np.clip(gaps / reach, 1e-3, 1)
            # Keep only the worst point of a tight cluster, or it would fill every neighbour list.
            worst = np.argsort(-sizes)
            cells = np.unique(np.floor(places[worst] / (_CELL * reach)), axis=0, return_index=True)
            places = places[worst[cells[1]]]
            sizes = sizes[worst[cells[1]]]
        return cls(part.axes.T, places, sizes)

    def near(self, points: Array) -> np.ndarray:
        """Which points have a large error among their nearest priced neighbours."""
        from sklearn.neighbors import NearestNeighbors

        allowed = _ALLOWED_MISSES[: len(self.places)]
        allowed = allowed[allowed < self.sizes.max()]
        search = NearestNeighbors(n_neighbors=len(allowed)).fit(self.places)
        nearest = search.kneighbors(points @ self.axes, return_distance=False)
        return (self.sizes[nearest] > allowed).any(axis=1)


@storable()
@dataclass(frozen=True, eq=False)
class Region:
    """A Mahalanobis ball, cut by slabs, less the neighbourhoods of points that the fit missed.

    The ball alone would pass a large move along one direction, which in many dimensions no
    priced point has made. So there is a slab for each column, for the first principal
    components, and for each axis along which the fit varies. A negative radius contains nothing.
    """

    shape: Shape
    radius: float
    axes: Annotated[Array, "D A"]
    low: Annotated[Array, "S"]
    high: Annotated[Array, "S"]
    misses: list[Misses]
    gradient_misses: list[Misses]
    _renamed = {"slope_misses": "gradient_misses"}

    @classmethod
    def around(cls, priced: Array, shape: Shape, parts: Sequence[Part]) -> "Region":
        """The region spanned by the (N, D) points `priced`, less the large errors of `parts`."""
        components = np.zeros((min(_COMPONENTS, len(shape.mean)), priced.shape[1]))
        per_unit = np.exp(-np.where(shape.logged, shape.mean, 0))
        components[:, shape.tailed] = shape.whitener.T[: len(components)] * per_unit
        slabs = [components]
        for part in parts:
            tailed = part.axes * shape.tailed  # the other columns fill their own ranges
            lengths = np.linalg.norm(tailed * priced.std(axis=0), axis=1)
            mixed = np.count_nonzero(tailed, axis=1) > 1
            slabs.append(tailed[mixed & (lengths > _SLAB_LENGTH * lengths.max())])
        axes = np.vstack(slabs).T
        reach = np.hstack([priced, priced @ axes])
        slack = 1e-12 * np.abs(reach).max(axis=0)
        return cls(
            shape=shape,
            radius=np.sort(shape.radii(priced))[-3:][0] * (1 + 1e-12),  # not an outlier's
            axes=axes,
            low=reach.min(axis=0) - slack,
            high=reach.max(axis=0) + slack,
            misses=large_misses(parts, gradients=False),
            gradient_misses=large_misses(parts, gradients=True),
        )

    @classmethod
    def spanning(cls, scenarios: Array, shape: Shape, parts: Sequence[Part] = ()) -> "Region":
        """All of the scenarios on which a fit's error was measured, and a little more."""
        low = scenarios.min(axis=0)
        high = scenarios.max(axis=0)
        middle = scenarios.mean(axis=0)
        margin = _MARGIN * (shape.tailed & (low < high))
        return cls(
            shape=shape,
            radius=(1 + _MARGIN) * float(shape.radii(scenarios).max()),
            axes=np.empty((len(low), 0)),
            low=low - margin * (middle - low),
            high=high + margin * (high - middle),
            misses=[],
            gradient_misses=large_misses(parts, gradients=True),
        )

    @one_blas_thread
    def contains(self, points: Array, gradients: bool = False) -> np.ndarray:
        """(N,) booleans: where prices are validated, and with `gradients`, Greeks too."""
        inside = np.empty(len(points), dtype=bool)
        for rows in blocks(len(points), _BATCH_VALUES // len(self.low)):
            batch = points[rows]
            reach = np.vstack([batch.T, self.axes.T @ batch.T])
            between = ((reach >= self.low[:, None]) & (reach <= self.high[:, None])).all(axis=0)
            inside[rows] = between & (self.shape.radii(batch) <= self.radius)
        for column, levels in self.shape.levels.items():
            inside &= np.isin(points[:, column], levels)
        for misses in self.gradient_misses if gradients else self.misses:
            if inside.any():
                inside[inside] = ~misses.near(points[inside])
        return inside


def large_misses(parts: Sequence[Part], gradients: bool) -> list[Misses]:
    """The `Misses` of each part that has an error beyond the tolerance."""
    misses = (Misses.of(part, gradients) for part in parts)
    return [one for one in misses if one.sizes.max() > 1]
