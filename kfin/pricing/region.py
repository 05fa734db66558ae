"""The scenarios that a surrogate's pricer calls speak for."""

from dataclasses import dataclass

import numpy as np

from kfin.checks import Array
from kfin.parallel import one_blas_thread
from kfin.pricing.design import Shape
from kfin.rkhs.regression import KernelRegressor
from kfin.storage import storable

# The k-th nearest priced point counts against a scenario if it was missed by this many
# tolerances: a jump in the price casts a longer shadow than noise does.
_SHADOW = np.maximum(np.arange(32), 1) ** 0.7
_BATCH_VALUES = 2**17


@storable()
@dataclass(frozen=True, eq=False)
class Misses:
    """Priced points, along the axes on which a fit varies, and its errors there in tolerances."""

    axes: Array
    places: Array
    sizes: Array

    def near(self, points: Array) -> np.ndarray:
        from sklearn.neighbors import NearestNeighbors

        shadow = _SHADOW[: len(self.places)]
        search = NearestNeighbors(n_neighbors=len(shadow)).fit(self.places)
        nearest = search.kneighbors(points @ self.axes, return_distance=False)
        return (self.sizes[nearest] > shadow).any(axis=1)


@storable()
@dataclass(frozen=True, eq=False)
class Region:
    """A Mahalanobis ball, cut by slabs, less the neighbourhoods of points that the fit missed.

    The ball alone would pass a large move along one direction, which in many dimensions no
    priced point has made. So there is a slab for each column, for the first principal
    components, and for each axis along which the fit varies.
    """

    shape: Shape
    radius: float
    axes: Array
    low: Array
    high: Array
    misses: list[Misses]

    @classmethod
    def around(
        cls,
        trained: Array,
        shape: Shape,
        model: KernelRegressor,
        tested: Array,
        errors: Array,
        tolerance: Array,
    ) -> "Region":
        """For a `model` fitted at `trained`, with (N, P) `errors` at `tested` (inf if unpriced)."""
        components = np.zeros((min(3, len(shape.mean)), trained.shape[1]))
        per_unit = np.exp(-np.where(shape.logged, shape.mean, 0))
        components[:, shape.tailed] = shape.whitener.T[: len(components)] * per_unit
        slabs, misses = [components], []
        groups = np.array_split(np.arange(errors.shape[1]), len(model.expansions_))
        for expansion, outputs in zip(model.expansions_, groups, strict=True):
            axes = expansion.axes()
            tailed = axes * shape.tailed  # the other columns fill their own ranges
            lengths = np.linalg.norm(tailed * trained.std(axis=0), axis=1)
            mixed = np.count_nonzero(tailed, axis=1) > 1
            slabs.append(tailed[mixed & (lengths > 0.05 * lengths.max())])
            sizes = np.abs(np.vstack([expansion.residuals, errors[:, outputs]]))
            sizes = (sizes / np.maximum(np.ravel(tolerance)[outputs], 1e-100)).max(axis=1)
            if sizes.max() > 1:
                places = np.vstack([expansion.left_out(), tested]) @ axes.T
                misses.append(Misses(axes.T, places, sizes))
        points = np.vstack([trained, tested[np.isfinite(errors).all(axis=1)]])
        axes = np.vstack(slabs).T
        reach = np.hstack([points, points @ axes])
        slack = 1e-12 * np.abs(reach).max(axis=0)
        radius = np.sort(shape.radii(points))[-3] * (1 + 1e-12)  # one outlier vouches for no sphere
        low, high = reach.min(axis=0) - slack, reach.max(axis=0) + slack
        return cls(shape, radius, axes, low, high, misses)

    @one_blas_thread
    def holds(self, points: Array) -> np.ndarray:
        """(N,) booleans."""
        inside, size = np.empty(len(points), dtype=bool), 1 + _BATCH_VALUES // len(self.low)
        for start in range(0, len(points), size):
            batch = points[start : start + size]
            reach = np.vstack([batch.T, self.axes.T @ batch.T])
            between = ((reach >= self.low[:, None]) & (reach <= self.high[:, None])).all(axis=0)
            inside[start : start + size] = between & (self.shape.radii(batch) <= self.radius)
        for misses in self.misses:
            if inside.any():
                inside[inside] = ~misses.near(points[inside])
        return inside
