r"""Universal kriging: the linear algebra of (2.2), with a trend, a ridge and leave-one-out errors.

For the Gram matrix :math:`K`, the trend's columns :math:`F` and the ridge :math:`\lambda`,

.. math:: (K + \lambda I)\, c + F b = y, \qquad F^\top c = 0 .

Writing :math:`c = Q y`, the leave-one-out residual of row :math:`i` is :math:`c_i / Q_{ii}`, and
its posterior variance is :math:`1 / Q_{ii}`. `System` solves this exactly. `project` is the subset
of regressors, or Nyström, approximation for many rows. It goes by QR, as the usual normal equations
would lose half of the digits.

References
----------
Dubrule (1983), Cross validation of kriging in a unique neighborhood.
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, sections 2.7 and 8.3.1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from kfin.arrays import Array
from kfin.parallel import blocks, progress
from kfin.rkhs.regression.metric import Lifted, Metric
from kfin.rkhs.regression.samples import Samples, Trend
from kfin.rkhs.solve import factorise, pick_centres

ROUNDING = 1e-14  # of a Gram matrix with a unit diagonal, and so the least ridge

_BATCH = 4096  # rows that a projection takes in at a time, and is validated on
_QR_BLOCK = 48  # columns of LAPACK's blocked updates
_PROBES = 10  # outermost points that `System.risk` moves outwards, to test extrapolation
_BEYOND = 4.0  # they move by this share of their radius, over the root of the number of points
_CAUTION = 0.1  # the weight of their posterior error: it penalises only a fit that blows up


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
    trend: Trend
    trend_coefficients: Array
    checked: Array
    residuals: Array
    variances: Array


def _range(matrix: Array) -> tuple[Array, Array, Array]:
    """An orthonormal basis of the columns, the M for which it is matrix @ M, and their sizes.

    The sizes are QR's diagonal, or the singular values: REML needs their product.
    """
    if not matrix.size:
        return matrix, np.ones((0, 0)), np.ones(0)
    work = _QR_BLOCK * matrix.shape[1]
    reflectors, factors, _, _ = lapack.dgeqrf(matrix, work)
    sizes = np.abs(reflectors.diagonal())
    if len(sizes) == matrix.shape[1] and sizes.min() > 10 * ROUNDING * sizes.max():
        inverse = blas.dtrsm(1.0, reflectors[: len(sizes)], np.eye(len(sizes)))
        return lapack.dorgqr(reflectors, factors, work)[0], inverse, sizes
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    kept = sizes > 10 * ROUNDING * sizes[0]
    return left[:, kept], right[kept].T / sizes[kept], sizes[kept]


class System:
    """(K + ridge I) c + F b = Y with F'c = 0, factorised. Then c = Q Y, for the precision Q."""

    def __init__(self, metric: Metric, ridge: float, samples: Samples) -> None:
        self.metric = metric
        self.samples = samples
        self.lifted = Lifted(metric, samples.X)
        self.upper, self.ridge = factorise(self.lifted.gram_triangle(), ridge)
        count, terms = samples.terms.shape
        white = self.whiten(samples.columns)
        self.basis, self._to_trend, sizes = _range(white[:, :terms])
        outputs = white[:, terms:]
        self._explained = self.basis.T.dot(outputs)
        self._rest = outputs - self.basis.dot(self._explained)
        self._energy = np.vecdot(self._rest.T, self._rest.T) + 1e-300
        self._freedom = max(count - len(sizes), 1)
        self._sizes = sizes

    @cached_property
    def deviance(self) -> float:
        """-2 log restricted likelihood per sample and output, up to a constant."""
        volume = np.log(np.concatenate([self.upper.diagonal(), self._sizes])).sum()
        energy = math.fsum(map(math.log, self._energy.tolist())) / len(self._energy)
        return float(energy + 2 * volume / self._freedom)

    def whiten(self, columns: Array) -> Array:
        """U'⁻¹ columns, for the Cholesky factor U'U = K + ridge I."""
        return blas.dtrsm(1.0, self.upper, columns, trans_a=True)

    def _unwhiten(self, rest: Array) -> Array:
        """U⁻¹ [basis, rest]: a root of the trend's correction to K⁻¹, then Q Y if given `_rest`."""
        return blas.dtrsm(1.0, self.upper, np.concatenate([self.basis, rest], axis=1))

    @cached_property
    def _root(self) -> Array:
        return lapack.dtrtri(self.upper)[0]

    def deviance_by_gram(self) -> Array:
        """The lower triangle of the deviance's gradient in the Gram matrix."""
        inverse = lapack.dlauum(self._root)[0]
        share = 1 / self._freedom
        low_rank = self._unwhiten(self._rest / np.sqrt(self._energy * (share * len(self._energy))))
        return blas.dsyrk(-share, low_rank, share, inverse, overwrite_c=True).T

    @cached_property
    def solution(self) -> Solution:
        """The coefficients, with the leave-one-out residuals cᵢ / Qᵢᵢ."""
        back = self._unwhiten(self._rest)
        trend_part = back[:, : self.basis.shape[1]]
        coefficients = back[:, self.basis.shape[1] :]
        untrended = np.einsum("ij,ij->i", self._root, self._root)
        # It would be 0 at a point that alone fixes a term of the trend.
        precision = np.maximum(untrended - np.vecdot(trend_part, trend_part), 1e-12 * untrended)
        return Solution(
            metric=self.metric,
            ridge=self.ridge,
            centres=self.samples.X,
            coefficients=coefficients,
            trend=self.samples.trend,
            trend_coefficients=self._to_trend @ self._explained,
            checked=self.samples.X,
            residuals=coefficients / precision[:, None],
            variances=1 / precision,
        )

    @cached_property
    def error(self) -> float:
        """The mean size of the leave-one-out errors. One far point would decide their RMS.

        Huge coefficients add to it, as their rounding would make predictions rough and differ
        between processors.
        """
        rounding = ROUNDING * np.abs(self.solution.coefficients).max()
        return float(np.abs(self.solution.residuals).sum() / self._rest.size + rounding)

    @property
    def optimism(self) -> float:
        """A penalty factor on `error`, since the metric was tuned on all the rows."""
        return self.metric.optimism(self.samples.Y.size)

    @cached_property
    def risk(self) -> float:
        """The criterion of model selection: `error`, plus some posterior error beyond the data."""
        X = self.samples.X
        outermost = np.argsort(((self.metric.stacked @ X.T) ** 2).sum(axis=0))[-_PROBES:]
        variance = self.variance((1 + _BEYOND / math.sqrt(len(X))) * X[outermost]).sum() / len(X)
        return self.error + _CAUTION * math.sqrt(
            variance * self._energy.sum() / len(self._energy) / self._freedom
        )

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
    candidates = samples.thinned(count + _BATCH // 2)
    picked, upper = pick_centres(Lifted(metric, candidates.X).gram_triangle(), ROUNDING)
    picked = picked[:count]
    upper = upper[:count, :count]
    centres = candidates.X[picked]
    anchors = Lifted(metric, centres)
    terms = len(samples.trend)
    size = len(samples.trend) + len(centres)
    width = size + samples.Y.shape[1]
    triangle = np.zeros((width, width), order="F")
    for rows in map(samples.take, progress(blocks(len(samples.X), _BATCH), "Projecting")):
        batch = [rows.terms, Lifted(metric, rows.X).gram(anchors), rows.Y]
        triangle = lapack.dtpqrt(0, min(width, _QR_BLOCK), triangle, np.hstack(batch))[0]
    trend_rows = np.triu(triangle[:terms])
    kernel_rows = np.triu(triangle[terms:size, terms:])
    # In coordinates `upper @ c` the penalty c'Kc is a plain ridge.
    features = solve_triangular(upper, kernel_rows[:, : len(centres)].T, trans="T").T
    left, singular, right = np.linalg.svd(features)
    directions = solve_triangular(upper, right.T)
    reach = left.T @ kernel_rows[:, len(centres) :]
    trend_inverse = np.linalg.inv(trend_rows[:, :terms])

    checked = samples.thinned(_BATCH)
    trend_scores = checked.terms @ trend_inverse
    scores = (
        Lifted(metric, checked.X).gram(anchors) - trend_scores @ trend_rows[:, terms:size]
    ) @ directions
    detrended = checked.Y - trend_scores @ trend_rows[:, size:]

    def solved(ridge: float) -> tuple[Array, Array]:
        gains = 1 / (singular**2 + ridge)
        amounts = (gains * singular)[:, None] * reach
        slack = np.maximum(1 - scores**2 @ gains - (trend_scores**2).sum(axis=1), 1e-6)
        return directions @ amounts, (detrended - scores @ amounts) / slack[:, None]

    ridge = min(ridges, key=lambda ridge: np.mean(solved(ridge)[1] ** 2))
    coefficients, residuals = solved(ridge)
    trend = trend_inverse @ (trend_rows[:, size:] - trend_rows[:, terms:size] @ coefficients)
    variances = System(metric, ridge, candidates.take(picked)).variance(checked.X)
    return Solution(
        metric=metric,
        ridge=ridge,
        centres=centres,
        coefficients=coefficients,
        trend=samples.trend,
        trend_coefficients=trend,
        checked=checked.X,
        residuals=residuals,
        variances=variances,
    )
