"""The linear algebra of (2.2), each solution with its leave-one-out residuals in closed form."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from kfin.checks import Array
from kfin.parallel import progress
from kfin.rkhs.regression.metric import Metric
from kfin.rkhs.solve import factorise, pick_centres

_BATCH = 4096
_CHECKED_ROWS = 4000


@dataclass(frozen=True)
class Samples:
    """Standardised inputs (N, D), outputs (N, P), and independent trend functions (N, T)."""

    X: Array
    Y: Array
    trend: Array

    def take(self, rows: np.ndarray) -> "Samples":
        return Samples(self.X[rows], self.Y[rows], self.trend[rows])

    def spread_rows(self, count: int) -> np.ndarray:
        """At most `count` rows, always the same ones."""
        return np.sort(np.random.default_rng(0).permutation(len(self.X))[:count])


@dataclass(frozen=True)
class Solution:
    """Coefficients of the kernels (M, P) and of the trend (T, P), and how well they predict.

    `residuals` are the leave-one-out errors at the `checked` inputs, and `variances` their
    expected squares, up to one factor per output.
    """

    centres: Array
    coefficients: Array
    trend: Array
    checked: Array
    residuals: Array
    variances: Array


def _range(matrix: Array) -> tuple[Array, Array, Array]:
    """The singular value decomposition, without its null directions."""
    left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    kept = singular > 1e-13 * singular.max(initial=0)
    return left[:, kept], singular[kept], right[kept]


class System:
    """(K + ridge I) c + F b = Y with F'c = 0, factorised. Then c = Q Y, for the precision Q.

    The ridge is raised if it is too small for the Gram matrix's rounding errors.
    """

    def __init__(self, metric: Metric, ridge: float, samples: Samples) -> None:
        self.metric = metric
        self.upper, self.ridge = factorise(metric.gram_triangle(samples.X), ridge)
        terms = samples.trend.shape[1]
        white = self.whiten(np.hstack([samples.trend, samples.Y]))
        self.basis, singular, right = _range(white[:, :terms])
        self.to_trend = right.T / singular
        explained = self.basis.T @ white[:, terms:]
        rest = white[:, terms:] - self.basis @ explained
        back = blas.dtrsm(1.0, self.upper, np.hstack([self.basis, rest]))
        self._trend_part, self.coefficients = np.hsplit(back, [len(singular)])
        self.trend = self.to_trend @ explained
        self._energy = np.einsum("np,np->p", rest, rest) + 1e-300
        self._freedom = max(len(samples.X) - len(singular), 1)
        self._log_determinant = 2 * (np.log(self.upper.diagonal()).sum() + np.log(singular).sum())
        self._centres = samples.X

    def whiten(self, columns: Array) -> Array:
        return blas.dtrsm(1.0, self.upper, columns, trans_a=True)

    def deviance(self) -> float:
        """-2 log restricted likelihood per sample and output, up to a constant."""
        return float(np.log(self._energy).mean() + self._log_determinant / self._freedom)

    def deviance_slopes(self) -> Array:
        """The lower triangle of the deviance's gradient in the Gram matrix."""
        inverse = lapack.dpotri(self.upper)[0]
        fitted = self.coefficients * np.sqrt(self._freedom / self._energy / len(self._energy))
        share = 1 / self._freedom
        low_rank = np.hstack([self._trend_part, fitted])
        return blas.dsyrk(-share, low_rank, share, inverse, overwrite_c=True).T

    @cached_property
    def solution(self) -> Solution:
        """With the leave-one-out residuals cᵢ / Qᵢᵢ."""
        root = lapack.dtrtri(self.upper)[0]
        whole = np.einsum("ij,ij->i", root, root)
        precision = whole - np.einsum("ij,ij->i", self._trend_part, self._trend_part)
        precision = np.maximum(precision, 1e-12 * whole)  # a point that alone fixes a trend term
        residuals = self.coefficients / precision[:, None]
        X = self._centres
        return Solution(X, self.coefficients, self.trend, X, residuals, 1 / precision)

    def variance(self, Z: Array, trend: Array) -> Array:
        """The expected squared error at Z, in the units of `Solution.variances`."""
        white = self.whiten(self.metric.gram(Z, self._centres).T)
        drift = trend @ self.to_trend - white.T @ self.basis
        unknown = self.metric.diagonal(Z) - np.einsum("mn,mn->n", white, white)
        return np.maximum(unknown, 0) + np.einsum("nt,nt->n", drift, drift) + self.ridge


def project(
    metric: Metric, ridges: list[float], samples: Samples, count: int
) -> tuple[float, Solution]:
    """Least squares on `count` centres, at the ridge with the least leave-one-out error.

    Rows stream through a QR factorisation, so memory does not grow with their number.
    """
    candidates = samples.take(samples.spread_rows(count + 2000))
    picked, upper = pick_centres(metric.gram_triangle(candidates.X), 1e-14)
    picked, upper = picked[:count], upper[:count, :count]
    centres = candidates.X[picked]
    terms, size = samples.trend.shape[1], samples.trend.shape[1] + len(centres)
    width = size + samples.Y.shape[1]
    triangle = np.zeros((width, width), order="F")
    for start in progress(range(0, len(samples.X), _BATCH), "Projecting"):
        rows = slice(start, start + _BATCH)
        batch = [samples.trend[rows], metric.gram(samples.X[rows], centres), samples.Y[rows]]
        triangle = lapack.dtpqrt(0, min(width, 48), triangle, np.hstack(batch))[0]
    trend_rows, kernel_rows = np.triu(triangle[:terms]), np.triu(triangle[terms:size, terms:])
    # In coordinates `upper @ c` the penalty c'Kc is a plain ridge.
    features = solve_triangular(upper, kernel_rows[:, : len(centres)].T, trans="T").T
    left, singular, right = np.linalg.svd(features)
    directions, reach = solve_triangular(upper, right.T), left.T @ kernel_rows[:, len(centres) :]
    trend_inverse = np.linalg.inv(trend_rows[:, :terms])

    checked = samples.take(samples.spread_rows(_CHECKED_ROWS))
    trend_scores = checked.trend @ trend_inverse
    scores = (
        metric.gram(checked.X, centres) - trend_scores @ trend_rows[:, terms:size]
    ) @ directions
    detrended = checked.Y - trend_scores @ trend_rows[:, size:]

    def solve(ridge: float) -> tuple[Array, Array]:
        gains = 1 / (singular**2 + ridge)
        amounts = (gains * singular)[:, None] * reach
        slack = np.maximum(1 - scores**2 @ gains - (trend_scores**2).sum(axis=1), 1e-6)
        return directions @ amounts, (detrended - scores @ amounts) / slack[:, None]

    ridge = min(ridges, key=lambda ridge: np.mean(solve(ridge)[1] ** 2))
    coefficients, residuals = solve(ridge)
    trend = trend_inverse @ (trend_rows[:, size:] - trend_rows[:, terms:size] @ coefficients)
    variances = System(metric, ridge, candidates.take(picked)).variance(checked.X, checked.trend)
    return ridge, Solution(centres, coefficients, trend, checked.X, residuals, variances)
