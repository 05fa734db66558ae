"""The training data of universal kriging: standardised points, outputs, and the trend's basis F.

The trend, if there is one, is a polynomial of degree 0 to 2. Its monomials are whitened by their
principal components, so that F stays well conditioned when inputs are collinear.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from kfin.arrays import Array
from kfin.rkhs.scaling import principal_axes
from kfin.rkhs.solve import solve
from kfin.storage import storable

_TREND_SHARE = 0.7  # of the rows: the most terms that a trend may have
_NULL_TERM = 1e-12  # of the largest variance: a sum of monomials that the data cannot see


@storable()
@dataclass(frozen=True, eq=False)
class Trend:
    """A polynomial basis: each column of `mixing` combines the monomials of standardised inputs."""

    degree: int
    mixing: Annotated[Array, "monomials terms"]

    @classmethod
    def of(cls, x: Array, degree: int | None) -> Self:
        """The degree falls until the trend leaves enough of the data to the kernels."""
        if degree is None:
            return cls(0, np.zeros((x.shape[1] + 1, 0)))
        width = int(x.any(axis=0).sum())
        sizes = [1, 1 + width, (1 + width) * (2 + width) // 2]
        while degree > 0 and sizes[degree] > _TREND_SHARE * len(x):
            degree -= 1
        if degree == 0:
            return cls(0, np.eye(x.shape[1] + 1, 1, -x.shape[1]))
        variances, directions = principal_axes(_monomials(x, degree))
        kept = variances > _NULL_TERM * variances[0]
        return cls(degree, directions[:, kept] / np.sqrt(variances[kept]))

    def __len__(self) -> int:
        return self.mixing.shape[1]

    def __call__(self, x: Array) -> Array:
        return _monomials(x, self.degree) @ self.mixing


def _monomials(x: Array, degree: int) -> Array:
    """The columns x (zero at degree 0), 1 and, at degree 2, the products xᵢxⱼ with i <= j."""
    columns = [x * (degree > 0), np.ones((len(x), 1))]
    if degree == 2:
        first, second = np.triu_indices(x.shape[1])
        columns.append(x[:, first] * x[:, second])
    return np.concatenate(columns, axis=1)


@dataclass(frozen=True)
class Samples:
    """Standardised inputs (N, D), outputs (N, P), and the trend that goes with the kernels."""

    X: Array
    Y: Array
    trend: Trend

    @cached_property
    def terms(self) -> Array:
        """The trend's functions, (N, T)."""
        return self.trend(self.X)

    @cached_property
    def columns(self) -> Array:
        """Those and then the outputs, as LAPACK wants them."""
        return np.asfortranarray(np.hstack([self.terms, self.Y]))

    def take(self, rows: np.ndarray | slice) -> "Samples":
        return Samples(self.X[rows], self.Y[rows], self.trend)

    def thinned(self, count: int) -> "Samples":
        """At most `count` rows, always the same ones."""
        if count >= len(self.X):
            return self
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.X))[:count]))

    def detrended(self, values: Array) -> Array:
        """What least squares on the trend leaves of (N, P) values."""
        if not len(self.trend):
            return values
        return values - self.terms @ solve(self.terms.T @ self.terms, self.terms.T @ values)
