"""Steps that give a generator's draws back the law that interpolation took from them.

Each is fitted once, on pilot draws and the data, and then maps every draw on its own.
"""

import numpy as np
from scipy.special import expit

from kfin.checks import Array
from kfin.compiled import compiled
from kfin.storage import storable

_KNOTS = 128  # a power of two, for the bisection
_FAR = 40  # the last knot, in tail scales: no draw gets there


def _quantile_knots(sample: Array, levels: Array) -> Array:
    """(D, K + 2) quantiles of each column, continued past its extremes by exponential tails."""
    ordered = np.sort(sample.T, axis=1)
    count = len(sample)
    rank = levels * count - 0.5
    below = np.clip(rank.astype(int), 0, count - 2)
    share = np.clip(rank - below, 0, 1)
    knots = ordered[:, below] * (1 - share) + ordered[:, below + 1] * share
    # The tail scale is the mean excess. Capping the extreme keeps a lone outlier from setting it.
    k = min(count - 1, int(np.clip(np.sqrt(count), 3, 30)))
    low = ordered[:, [k]] - ordered[:, np.r_[1, 1:k]].mean(axis=1, keepdims=True)
    high = ordered[:, -1 - np.r_[1, 1:k]].mean(axis=1, keepdims=True) - ordered[:, [-1 - k]]
    knots += low * np.log(np.minimum(2 * count * levels, 1))
    knots -= high * np.log(np.minimum(2 * count * (1 - levels), 1))
    return np.hstack([knots[:, :1] - _FAR * low, knots, knots[:, -1:] + _FAR * high])


@compiled
def _interpolate(values: Array, source: Array, target: Array) -> Array:
    """`numpy.interp` on each column, several times faster since the bisection has no branch."""
    result = np.empty_like(values)
    for start in range(0, len(values), 64):
        for d in range(values.shape[1]):
            xs, ys = source[d], target[d]
            for n in range(start, min(start + 64, len(values))):
                x, i, step = values[n, d], 0, _KNOTS // 2
                while step:
                    i += step * (xs[i + step] <= x)
                    step //= 2
                i = min(i, _KNOTS - 2)
                share = min(max((x - xs[i]) / (xs[i + 1] - xs[i] + 1e-300), 0.0), 1.0)
                result[n, d] = ys[i] + share * (ys[i + 1] - ys[i])
    return result


@storable()
class Marginals:
    """Give each column its law in the data, by an increasing map."""

    def __init__(self, draws: Array, data: Array) -> None:
        reach = np.log(len(draws) / 4)  # four pilot draws lie past the outer level
        levels = expit(np.linspace(-reach, reach, _KNOTS - 2))
        self.source = np.ascontiguousarray(_quantile_knots(draws, levels))
        self.target = np.ascontiguousarray(_quantile_knots(data, levels))

    def __call__(self, draws: Array) -> Array:
        return _interpolate(draws, self.source, self.target)


@storable()
class Radius:
    """Give ``sqrt(x**2 @ weights)`` its law in the data: the columns are wild on the same days."""

    def __init__(self, draws: Array, data: Array, weights: Array) -> None:
        self.weights = weights[:, None]
        self.law = Marginals(self._radius(draws), self._radius(data))

    def _radius(self, points: Array) -> Array:
        return np.sqrt(points**2 @ self.weights)

    def __call__(self, draws: Array) -> Array:
        radius = self._radius(draws)
        return draws * (np.maximum(self.law(radius), 0) / np.maximum(radius, 1e-300))


@storable()
class Component:
    """Give the component along the unit vector `axis` its law in the data."""

    def __init__(self, draws: Array, data: Array, axis: Array) -> None:
        self.axis = np.ascontiguousarray(axis[:, None])
        self.law = Marginals(draws @ self.axis, data @ self.axis)

    def __call__(self, draws: Array) -> Array:
        component = draws @ self.axis
        return draws + (self.law(component) - component) * self.axis.T


def _roots(matrix: Array) -> tuple[Array, Array]:
    """The square root of a covariance matrix, and its inverse within its range."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-14 * values[-1]
    deviations, vectors = np.sqrt(values[kept]), vectors[:, kept]
    return (vectors * deviations) @ vectors.T, (vectors / deviations) @ vectors.T


@storable()
class Moments:
    """Give the draws the covariance of centred data, by the linear map that moves them least.

    A `ridge` spares the directions whose variance is under it. The result is multiplied by `then`.
    """

    def __init__(
        self, draws: Array, data: Array, ridge: float = 0.0, then: Array | None = None
    ) -> None:
        mean, padding = draws.mean(axis=0), ridge * np.eye(draws.shape[1])
        actual = draws.T @ draws / len(draws) - np.outer(mean, mean)
        wanted = data.T @ data / len(data)
        # The rotation between two square roots, unlike the textbook formula, does not square the
        # condition number, so the spread between near twins survives.
        (root, _), (actual_root, whitening) = _roots(wanted + padding), _roots(actual + padding)
        left, _, right = np.linalg.svd(actual_root @ root)
        matrix = whitening @ left @ right @ root
        variances = np.einsum("ij,ij->j", matrix, actual @ matrix)
        matrix *= np.sqrt(wanted.diagonal() / np.maximum(variances, 1e-300))
        self.matrix = matrix if then is None else matrix @ then
        self.shift = mean @ self.matrix

    def __call__(self, draws: Array) -> Array:
        result = draws @ self.matrix
        result -= self.shift
        return result
