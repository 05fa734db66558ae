"""The linear algebra of (2.2), each solution with its leave-one-out residuals in closed form."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from kfin.arrays import Array
from kfin.parallel import blocks, progress
from kfin.rkhs.regression.metric import Lifted, Metric
from kfin.rkhs.regression.samples import Samples
from kfin.rkhs.solve import factorise, pick_centres

_BATCH = 4096  # rows that a projection takes in at a time
_QR_BLOCK = 48  # columns of LAPACK's blocked updates
_CHECKED_ROWS = 4000  # enough to know a projection's leave-one-out error to about 1%
_SPARE_CANDIDATES = 2000  # rows, beyond the number of centres, that those are picked from
_ROUNDING = 1e-14  # of a unit variance
_ROUNDING_COST = 1e-14  # per unit of a coefficient: keeps rounding to a few percent of the error
_PROBES = 10  # the outermost points are pushed out to where the rarest new ones will fall:
_BEYOND = 4.0  # by this share of their radius, over the root of the number of points
_CAUTION = 0.1  # of their expected error: at this share only a fit that blows up there loses
_NULL_SINGULAR = 1e-13  # of the largest singular value
_LEAST_SLACK = 1e-6  # of 1 - leverage, which is 0 at a point that alone fixes a term
_LEAST_PRECISION = 1e-12  # likewise, as a share of the precision without a trend


@dataclass(frozen=True)
class Solution:
    """Coefficients of the kernels (M, P) and of the trend (T, P), and how well they predict.

    `residuals` are the leave-one-out errors at the `checked` inputs, and `variances` their
    expected squares, up to one factor per output.
    """

    metric: Metric
    ridge: float
    centres: Array
    coefficients: Array
    trend: Array
    checked: Array
    residuals: Array
    variances: Array


def _range(matrix: Array) -> tuple[Array, Array, Array]:
    """An orthonormal basis of the columns, the M for which it is matrix @ M, and M's divisors."""
    if not matrix.size:
        return matrix, np.ones((0, 0)), np.ones(0)
    work = _QR_BLOCK * matrix.shape[1]
    reflectors, factors, _, _ = lapack.dgeqrf(matrix, work)
    sizes = np.abs(reflectors.diagonal())
    if len(sizes) == matrix.shape[1] and sizes.min() > _NULL_SINGULAR * sizes.max():
        inverse = blas.dtrsm(1.0, reflectors[: len(sizes)], np.eye(len(sizes)))
        return lapack.dorgqr(reflectors, factors, work)[0], inverse, sizes
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    kept = sizes > _NULL_SINGULAR * sizes[0]
    return left[:, kept], right[kept].T / sizes[kept], sizes[kept]


class System:
    """(K + ridge I) c + F b = Y with F'c = 0, factorised. Then c = Q Y, for the precision Q.

    `deviance` is -2 log restricted likelihood per sample and output, up to a constant.
    """

    def __init__(self, metric: Metric, ridge: float, samples: Samples) -> None:
        self.metric, self.samples, self.lifted = metric, samples, Lifted(metric, samples.X)
        self.upper, self.ridge = factorise(self.lifted.gram_triangle(), ridge)
        count, terms = samples.terms.shape
        white = self.whiten(samples.columns)
        self.basis, self._to_trend, sizes = _range(white[:, :terms])
        self._explained = self.basis.T @ white[:, terms:]
        self._rest = white[:, terms:] - self.basis @ self._explained
        self._energy = np.vecdot(self._rest.T, self._rest.T) + 1e-300
        self._freedom = max(count - len(sizes), 1)
        volume = np.log(np.concatenate([self.upper.diagonal(), sizes])).sum()
        energy = np.log(self._energy).sum() / len(self._energy)
        self.deviance = float(energy + 2 * volume / self._freedom)

    def whiten(self, columns: Array) -> Array:
        return blas.dtrsm(1.0, self.upper, columns, trans_a=True)

    def _unwhiten(self, rest: Array) -> Array:
        """The part of Q that the trend takes away, as a root, and then Q Y for `_rest`."""
        return blas.dtrsm(1.0, self.upper, np.concatenate([self.basis, rest], axis=1))

    @cached_property
    def _root(self) -> Array:
        return lapack.dtrtri(self.upper)[0]

    def deviance_slopes(self) -> Array:
        """The lower triangle of the deviance's gradient in the Gram matrix."""
        inverse, share = lapack.dlauum(self._root)[0], 1 / self._freedom
        low_rank = self._unwhiten(self._rest / np.sqrt(self._energy * (share * len(self._energy))))
        return blas.dsyrk(-share, low_rank, share, inverse, overwrite_c=True).T

    @cached_property
    def solution(self) -> Solution:
        """With the leave-one-out residuals cᵢ / Qᵢᵢ."""
        back, rank = self._unwhiten(self._rest), self.basis.shape[1]
        trend_part, coefficients = back[:, :rank], back[:, rank:]
        whole = np.einsum("ij,ij->i", self._root, self._root)
        precision = np.maximum(whole - np.vecdot(trend_part, trend_part), _LEAST_PRECISION * whole)
        trend, X = self._to_trend @ self._explained, self.samples.X
        residuals = coefficients / precision[:, None]
        return Solution(
            self.metric, self.ridge, X, coefficients, trend, X, residuals, 1 / precision
        )

    @cached_property
    def left_out_error(self) -> float:
        """The mean size of the leave-one-out errors. One far point would decide their RMS."""
        return float(np.abs(self.solution.residuals).sum() / self._rest.size)

    @cached_property
    def error(self) -> float:
        """The geometric mean of `left_out_error` and of the error that the likelihood implies.

        The first is noisy. The second predicts each point from only those before it, so it
        answers for sparse regions too, but it counts for at least the first: straight stretches
        would hide a kink from it. Huge coefficients add to the error, as their rounding would
        make predictions rough and differ between processors.
        """
        implied = math.exp(self.deviance / 2) / math.sqrt(self._freedom)
        rounding = _ROUNDING_COST * np.abs(self.solution.coefficients).max()
        return math.sqrt(self.left_out_error * max(implied, self.left_out_error)) + float(rounding)

    @cached_property
    def risk(self) -> float:
        """`error`, plus a share of the one that the Gaussian process expects beyond the data."""
        X = self.samples.X
        outermost = np.argsort(((self.metric.stacked @ X.T) ** 2).sum(axis=0))[-_PROBES:]
        variance = self.variance((1 + _BEYOND / math.sqrt(len(X))) * X[outermost]).sum() / len(X)
        return self.error + _CAUTION * math.sqrt(variance * self._energy.mean() / self._freedom)

    def variance(self, Z: Array) -> Array:
        """The expected squared error at Z, in the units of `Solution.variances`."""
        lifted = Lifted(self.metric, Z)
        white = self.whiten(lifted.gram(self.lifted).T)
        drift = self.samples.trend(Z) @ self._to_trend - white.T @ self.basis
        unknown = (lifted.heights**2).sum(axis=0) - np.einsum("mn,mn->n", white, white)
        return np.maximum(unknown, 0) + np.vecdot(drift, drift) + self.ridge


def project(metric: Metric, ridges: list[float], samples: Samples, count: int) -> Solution:
    """Least squares on `count` centres, at the ridge with the least leave-one-out error.

    Rows stream through a QR factorisation, so memory does not grow with their number.
    """
    candidates = samples.thinned(count + _SPARE_CANDIDATES)
    picked, upper = pick_centres(Lifted(metric, candidates.X).gram_triangle(), _ROUNDING)
    picked, upper = picked[:count], upper[:count, :count]
    centres = candidates.X[picked]
    anchors = Lifted(metric, centres)
    terms, size = len(samples.trend), len(samples.trend) + len(centres)
    width = size + samples.Y.shape[1]
    triangle = np.zeros((width, width), order="F")
    for rows in map(samples.take, progress(blocks(len(samples.X), _BATCH), "Projecting")):
        batch = [rows.terms, Lifted(metric, rows.X).gram(anchors), rows.Y]
        triangle = lapack.dtpqrt(0, min(width, _QR_BLOCK), triangle, np.hstack(batch))[0]
    trend_rows, kernel_rows = np.triu(triangle[:terms]), np.triu(triangle[terms:size, terms:])
    # In coordinates `upper @ c` the penalty c'Kc is a plain ridge.
    features = solve_triangular(upper, kernel_rows[:, : len(centres)].T, trans="T").T
    left, singular, right = np.linalg.svd(features)
    directions, reach = solve_triangular(upper, right.T), left.T @ kernel_rows[:, len(centres) :]
    trend_inverse = np.linalg.inv(trend_rows[:, :terms])

    checked = samples.thinned(_CHECKED_ROWS)
    trend_scores = checked.terms @ trend_inverse
    scores = (
        Lifted(metric, checked.X).gram(anchors) - trend_scores @ trend_rows[:, terms:size]
    ) @ directions
    detrended = checked.Y - trend_scores @ trend_rows[:, size:]

    def solved(ridge: float) -> tuple[Array, Array]:
        gains = 1 / (singular**2 + ridge)
        amounts = (gains * singular)[:, None] * reach
        slack = np.maximum(1 - scores**2 @ gains - (trend_scores**2).sum(axis=1), _LEAST_SLACK)
        return directions @ amounts, (detrended - scores @ amounts) / slack[:, None]

    ridge = min(ridges, key=lambda ridge: np.mean(solved(ridge)[1] ** 2))
    coefficients, residuals = solved(ridge)
    trend = trend_inverse @ (trend_rows[:, size:] - trend_rows[:, terms:size] @ coefficients)
    variances = System(metric, ridge, candidates.take(picked)).variance(checked.X)
    return Solution(metric, ridge, centres, coefficients, trend, checked.X, residuals, variances)
