"""Where a kernel fit is likely to be wrong, and which pricer calls would cut that most.

The error is modelled as a Gaussian process that vanishes at the priced points. Its size follows
the fit's leave-one-out errors nearby, and its axes are those along which the fit's slope changes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from kfin.arrays import Array
from kfin.rkhs.kernels import gram, squared_distances
from kfin.rkhs.regression import KernelRegressor

_POOL = 320  # scenarios that stand for all of them; the cost grows as its square
_LENGTH = 5.0  # of the process, in typical distances from the scenarios' centre; 3 to 6 do alike
_OUTLYING = 0.25  # power of the squared distance by which errors outgrow what neighbours show
_OVERFIT = 2  # log of the error that leaving out hides, per learned entry of the metric per point
_JITTER = 1e-6  # of its variance: what no neighbour explains
_SLOPE_ROWS = 200  # on which the fit's slopes are compared
_LEAST_AXIS = 0.007  # of the longest axis, squared: a factor that seems idle is still explored
_TREND_SHARE = 0.05  # a factor that is steep but straight still counts for this much
_GLOBAL_SHARE = 0.15  # of the error's size comes from all the points, and the rest from neighbours
_BY_WEIGHT, _BY_DISTANCE = 0.7, 1.5  # powers in the pool's draw: far scenarios hold most error
_TREND_VARIANCE = 0.1  # of the process's straight part, beside 1 for its curved one


class Evidence(NamedTuple):
    """What a fit shows of itself: (n, K) points, its errors there when left out, some slopes."""

    points: Array
    errors: Array
    slopes: Array


class Offer(NamedTuple):
    """Rows to price, best first, and the fall in mean square error that each should bring."""

    rows: np.ndarray
    gains: Array


def evidence(model: KernelRegressor, features: Array) -> Iterator[Evidence]:
    """That of each of the model's outputs, among the (N, K) scenarios `features`."""
    some = features[:: 1 + len(features) // _SLOPE_ROWS]
    slopes = iter(model.gradient(some).reshape(len(some), -1, some.shape[1]).swapaxes(0, 1))
    for expansion in model.expansions_:
        learned = np.count_nonzero(expansion.axes()) / len(expansion.residuals)
        for errors in expansion.residuals.T * np.exp(_OVERFIT * min(learned, 1)):
            yield Evidence(expansion.left_out(), errors, next(slopes))


class Doubt:
    """The error's `covariance` on some `rows` of the scenarios, each standing for a `share` of all.

    `weights` say how much each scenario matters, and are 0 where there is nothing left to learn.
    With no evidence yet, the error is taken to be of one size everywhere.
    """

    def __init__(
        self, features: Array, seen: Evidence | None, weights: Array, rng: np.random.Generator
    ) -> None:
        centre, axes = features.mean(axis=0), _axes(features, seen)
        places = (features - centre) @ axes
        squares = np.einsum("nk,nk->n", places, places)
        typical = float(np.sqrt(squares.mean())) or 1.0
        chances = weights**_BY_WEIGHT * (1 + squares / typical**2) ** _BY_DISTANCE
        chances = np.minimum(1, _POOL * chances / (chances.sum() or 1))
        self.rows = np.flatnonzero(rng.random(len(features)) < chances)
        self.shares = 1 / (chances[self.rows] * len(features))
        self.weights = weights[self.rows] * self.shares
        pool = places[self.rows] / typical
        self.covariance = _kernel(pool, pool)
        if seen is not None and len(pool):
            self._condition(pool, (seen.points - centre) @ axes / typical, seen.errors)

    def _condition(self, pool: Array, priced: Array, errors: Array) -> None:
        lower = cholesky(_kernel(priced, priced), lower=True, check_finite=False)
        whiten = solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False)
        explained = whiten @ _kernel(priced, pool)
        surprises = errors**2 * np.einsum("ij,ij->j", whiten, whiten)
        closeness = (squared_distances(pool, priced) + 1e-4) ** -2
        nearby = closeness @ surprises / closeness.sum(axis=1)
        sizes = np.sqrt((1 - _GLOBAL_SHARE) * nearby + _GLOBAL_SHARE * surprises.mean())
        sizes *= (1 + (pool**2).sum(axis=1)) ** _OUTLYING
        self.covariance -= explained.T @ explained
        self.covariance *= np.outer(sizes, sizes)

    def offer(self, count: int) -> Offer:
        """Greedily, the rows that take most from the weighted mean square error."""
        count = min(count, len(self.rows))
        variances = self.covariance.diagonal().copy()
        shared = self.weights @ self.covariance**2  # with each row, over the whole pool
        factors, chosen, gains = np.zeros((count, len(variances))), list[int](), []
        least = 1e-12 * variances.max(initial=1e-200)
        for step in range(count):  # a pivoted Cholesky factorisation, which keeps `shared` true
            scores = shared / np.maximum(variances, least)
            scores[chosen] = -np.inf
            chosen.append(best := int(scores.argmax()))
            gains.append(scores[best])
            earlier = factors[:step]
            new = self.covariance[best] - earlier[:, best] @ earlier
            factors[step] = new = new / np.sqrt(max(variances[best], least))
            weighted = self.weights * new
            crossed = self.covariance @ weighted - (earlier @ weighted) @ earlier
            shared += new * (new * (weighted @ new) - 2 * crossed)
            variances -= new**2
        return Offer(self.rows[chosen], np.minimum.accumulate(np.array(gains)))


def share_out(offers: Sequence[Offer], count: int) -> list[np.ndarray]:
    """The rows to take from each offer: the `count` with the largest gains of all."""
    owners = np.repeat(np.arange(len(offers)), [len(offer.rows) for offer in offers])
    best = np.argsort(-np.concatenate([offer.gains for offer in offers]), kind="stable")[:count]
    taken = np.bincount(owners[best], minlength=len(offers))
    return [offer.rows[:size] for offer, size in zip(offers, taken, strict=True)]


def _axes(features: Array, seen: Evidence | None) -> Array:
    """(K, K): from moves of the factors to a space where the error has no direction."""
    moving = np.ptp(features, axis=0) > 0
    scales = np.where(moving, features.std(axis=0), 0 if seen is None else seen.points.std(axis=0))
    per_unit = 1 / np.where(scales > 1e-12 * np.abs(features[0]), scales, np.inf)
    if seen is None:
        return np.diag(per_unit)
    slopes = seen.slopes * scales
    changes = slopes - slopes.mean(axis=0)
    sizes, axes = np.linalg.eigh(changes.T @ changes + _TREND_SHARE * slopes.T @ slopes)
    squares = np.sqrt(np.maximum(sizes, 0) / (sizes.max() or 1)) + _LEAST_AXIS / len(sizes)
    return per_unit[:, None] * axes * np.sqrt(squares)


def _kernel(left: Array, right: Array) -> Array:
    """A Matérn kernel, and a linear trend."""
    values = (
        gram("matern", left / _LENGTH, right / _LENGTH) + 1 + _TREND_VARIANCE * (left @ right.T)
    )
    if left is right:
        values.flat[:: len(values) + 1] += _JITTER
    return values
