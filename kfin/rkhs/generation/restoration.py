"""Quantile mapping and moment matching, which undo the shrinkage of kernel interpolation.

A quantile map sends x to G⁻¹(F(x)), where F is the distribution function of the draws and G that of
the data. As in iterative Gaussianisation run backwards, such maps alternate with linear ones. We
apply them along the few directions that decide a portfolio's risk, not along random ones, and
continue G with exponential tails.

Each step is fitted once, on pilot draws and the data, and then maps every draw on its own, in place
if it can. Draws and data are (D, N) here: NumPy is several times faster along the long axis.

References
----------
Laparra, Camps-Valls and Malo (2011), Iterative Gaussianization: from ICA to random rotations.
"""

from functools import cached_property
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from kfin.arrays import Array
from kfin.compiled import compiled
from kfin.storage import storable

_KNOTS = 128  # of a quantile function: more would follow the data's noise
_BUCKETS = 1024  # of its index, so that few hold more than one knot
_FAR = 40  # the last knot, in tail scales: no draw gets there
_OUTER_DRAWS = 4  # pilot draws past the outermost level
_TAIL_POINTS = 3, 30  # the fewest and the most extremes that a tail's scale is the mean excess of
_NULL_VARIANCE = 1e-14  # of the largest
_TINY = 1e-300


def _quantile_knots(sample: Array, levels: Array) -> Array:
    """(D, K + 2) quantiles of each row, continued past its extremes by exponential tails."""
    ordered = np.sort(sample, axis=1)
    count = sample.shape[1]
    rank = levels * count - 0.5
    below = np.clip(rank.astype(int), 0, count - 2)
    share = np.clip(rank - below, 0, 1)
    knots = ordered[:, below] * (1 - share) + ordered[:, below + 1] * share
    # The tail scale is the mean excess. Capping the extreme keeps a lone outlier from setting it.
    k = min(count - 1, int(np.clip(np.sqrt(count), *_TAIL_POINTS)))
    low = ordered[:, [k]] - ordered[:, np.r_[1, 1:k]].mean(axis=1, keepdims=True)
    high = ordered[:, -1 - np.r_[1, 1:k]].mean(axis=1, keepdims=True) - ordered[:, [-1 - k]]
    knots += low * np.log(np.minimum(2 * count * levels, 1))
    knots -= high * np.log(np.minimum(2 * count * (1 - levels), 1))
    ends = knots[:, :1] - _FAR * low, knots[:, -1:] + _FAR * high
    return np.ascontiguousarray(np.hstack([ends[0], knots, ends[1]]))


@compiled(fastmath={"contract"})
def _interpolate(values: Array, source: Array, target: Array, index: NDArray[np.uint8]) -> None:
    """`numpy.interp` on each row, in place, with a look-up in the place of its bisection."""
    one = np.uintp(1)
    last = np.uintp(source.shape[1] - 2)
    for d in range(len(values)):
        row = values[d]
        xs = source[d]
        ys = target[d]
        starts = index[d]
        origin = xs[1]
        density = (_BUCKETS - 2) / max(xs[last] - xs[1], _TINY)
        for n in range(len(row)):
            x = row[n]
            place = (x - origin) * density + 1
            place = place if place > 0.0 else 0.0
            i = np.uintp(starts[np.uint32(place if place < _BUCKETS - 1.0 else _BUCKETS - 1.0)])
            i += np.uintp(xs[i + one] <= x) & np.uintp(i < last)  # most often the only step
            while i < last and xs[i + one] <= x:
                i += one
            share = (x - xs[i]) / (xs[i + one] - xs[i] + _TINY)
            share = share if share > 0.0 else 0.0
            row[n] = ys[i] + (share if share < 1.0 else 1.0) * (ys[i + one] - ys[i])


@compiled(fastmath={"contract"})
def _add_outer(out: Array, left: Array, right: Array) -> None:
    for d in range(len(out)):
        row = out[d]
        factor = left[d]
        for n in range(len(row)):
            row[n] += factor * right[n]


@storable()
class Marginals:
    """Give each column its distribution in the data, by an increasing map."""

    source: Annotated[Array, "D 128"]
    target: Annotated[Array, "D 128"]

    def __init__(self, draws: Array, data: Array) -> None:
        reach = np.log(draws.shape[1] / _OUTER_DRAWS)
        levels = expit(np.linspace(-reach, reach, _KNOTS - 2))
        self.source = _quantile_knots(draws, levels)
        self.target = _quantile_knots(data, levels)

    @cached_property
    def _index(self) -> NDArray[np.uint8]:
        """The last knot before each of the equal buckets that lie between the inner knots."""
        shares = np.arange(-1, _BUCKETS - 1) / (_BUCKETS - 2)
        inner = self.source[:, 1:-1]
        return np.array([xs.searchsorted(xs[0] + shares * (xs[-1] - xs[0])) for xs in inner], "u1")

    def __call__(self, draws: Array) -> Array:
        draws = np.ascontiguousarray(draws.reshape(len(self.source), draws.shape[1]))
        _interpolate(draws, self.source, self.target, self._index)
        return draws


@storable()
class Radius:
    """Quantile-map the radius ``sqrt(weights @ x**2)``, which restores joint extremes."""

    weights: Annotated[Array, "D 1"]
    marginal: Marginals
    _renamed = {"law": "marginal"}

    def __init__(self, draws: Array, data: Array, weights: Array) -> None:
        self.weights = weights[:, None]
        self.marginal = Marginals(self._radius(draws), self._radius(data))

    def _radius(self, points: Array) -> Array:
        return np.sqrt(self.weights[:, 0] @ np.square(points))[None]

    def __call__(self, draws: Array) -> Array:
        radius = self._radius(draws)
        draws *= np.maximum(self.marginal(radius.copy()), 0) / np.maximum(radius, _TINY)
        return draws


@storable()
class Component:
    """Give the component along the unit vector `axis` its distribution in the data."""

    axis: Annotated[Array, "D 1"]
    marginal: Marginals
    _renamed = {"law": "marginal"}

    def __init__(self, draws: Array, data: Array, axis: Array) -> None:
        self.axis = np.ascontiguousarray(axis[:, None])
        self.marginal = Marginals(self.axis.T @ draws, self.axis.T @ data)

    def __call__(self, draws: Array) -> Array:
        component = (self.axis[:, 0] @ draws)[None]
        _add_outer(draws, self.axis.ravel(), (self.marginal(component.copy()) - component)[0])
        return draws


def _roots(matrix: Array) -> tuple[Array, Array]:
    """The square root of a covariance matrix, and its inverse within its range."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _NULL_VARIANCE * values[-1]
    deviations = np.sqrt(values[kept])
    vectors = vectors[:, kept]
    return (vectors * deviations) @ vectors.T, (vectors / deviations) @ vectors.T


@storable()
class Moments:
    """Give the draws the covariance of centred data, by the linear map that moves them least.

    A `ridge` spares the directions whose variance is under it. The result is multiplied by `then`.
    A step that was fitted to the leading columns leaves the others as they are.
    """

    matrix: Annotated[Array, "K D"]
    shift: Annotated[Array, "D"]

    def __init__(
        self, draws: Array, data: Array, ridge: float = 0.0, then: Array | None = None
    ) -> None:
        mean = draws.mean(axis=1)
        padding = ridge * np.eye(len(draws))
        actual = draws @ draws.T / draws.shape[1] - np.outer(mean, mean)
        wanted = data @ data.T / data.shape[1]
        # The rotation between two square roots, unlike the textbook formula, does not square the
        # condition number, so the gap between near-duplicates survives.
        (root, _) = _roots(wanted + padding)
        (actual_root, whitening) = _roots(actual + padding)
        left, _, right = np.linalg.svd(actual_root @ root)
        matrix = whitening @ left @ right @ root
        variances = np.einsum("ij,ij->j", matrix, actual @ matrix)
        matrix *= np.sqrt(wanted.diagonal() / np.maximum(variances, _TINY))
        self.matrix = matrix if then is None else matrix @ then
        self.shift = mean @ self.matrix

    def __call__(self, draws: Array) -> Array:
        leading = self.matrix.T @ draws[: len(self.matrix)]
        leading -= self.shift[:, None]
        if len(draws) == len(self.matrix):
            return leading
        draws = np.ascontiguousarray(draws)
        draws[: len(leading)] = leading
        return draws


Step: TypeAlias = Marginals | Radius | Component | Moments
