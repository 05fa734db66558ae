"""A continuous law from a sample: latent points, a permutation, and a kernel map between them."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import pandas as pd

from kfin.checks import (
    Array,
    Seed,
    as_matrix,
    check_choice,
    check_count,
    check_fitted,
    check_limit,
    check_result_size,
    column_labels,
)
from kfin.parallel import one_blas_thread
from kfin.rkhs.generation.restoration import Component, Marginals, Moments, Radius
from kfin.rkhs.kernel_map import KernelMap, energy_matrix, standardise
from kfin.rkhs.kernels import KERNELS
from kfin.rkhs.permutations import (
    COSTS,
    check_point_count,
    energy_permutation,
    leading_transport,
    transport_permutation,
)
from kfin.rkhs.points import normal_points
from kfin.rkhs.scaling import principal_axes
from kfin.storage import storable

MAX_GENERATOR_COLUMNS = 5_000  # columns of a KernelGenerator's data

_MAPPED_ROWS = 1_000  # the restoring steps use every row
_MAPPED_COMPONENTS = 8  # in more dimensions no latent point has a neighbour to interpolate with
_CENTRES = 128
_PILOT_DRAWS = 2**14
_THREADED_COLUMNS = 200  # from here on, BLAS threads pay


@storable()
class KernelGenerator:
    """Draw ``k(z, X) k(X, X)^-1 Y[sigma]`` (3.2), for standard normal z and a latent sample X.

    Interpolation averages neighbours, so that formula shrinks the law, the more so the more
    columns there are. The default applies it to whitened principal components, then restores the
    laws of the radius, of the main component, of each column and of their standardised sum, and
    the covariance. Tails go on past the extremes of the data. The whole map is fixed by `fit`, so
    draws are independent.

    Parameters
    ----------
    method : {"restored", "literal"}
        "literal" is the paper's formula alone, on standardised columns.
    latent_dim : int, optional
        With fewer latent dimensions than the data span, sigma is the gradient-energy permutation
        (3.4) and draws lie on a surface of that dimension. By default it is the transport (3.3).
    cost : {"squared", "discrepancy"}
        The distance in (3.3).
    kernel : str
    rng : seed or numpy.random.Generator
        For the fit, and for the samples that are given none.

    Attributes
    ----------
    latent_ : (M, K) array
        The latent sample.
    permutation_ : (M,) array
        The row of the data that each latent point is paired with. The default method pairs at most
        1,000 rows, by their 8 leading components.
    latent_dim_ : int
        The number of columns that `transform` takes.

    Examples
    --------
    >>> returns = np.random.default_rng(0).standard_t(5, size=(250, 3))
    >>> draws = KernelGenerator(rng=0).fit(returns).sample(50_000, rng=1)
    >>> bool(np.allclose(draws.std(axis=0), returns.std(axis=0), rtol=0.03))
    True
    """

    def __init__(
        self,
        method: str = "restored",
        *,
        latent_dim: int | None = None,
        cost: str = "squared",
        kernel: str = "exponential",
        rng: Seed = None,
    ) -> None:
        self.method = check_choice(method, "method", ("restored", "literal"))
        self.latent_dim = None if latent_dim is None else check_count(latent_dim, "latent_dim")
        self.cost = check_choice(cost, "cost", COSTS)
        self.kernel = check_choice(kernel, "kernel", KERNELS)
        self.rng = rng

    def fit(self, Y: Any) -> Self:
        """Learn the law of the rows of `Y`, an (N, D) array or DataFrame."""
        data = as_matrix(Y, "Y", min_rows=2)
        width = data.shape[1]
        check_limit(width, "The number of columns of Y", MAX_GENERATOR_COLUMNS, "pass fewer")
        if (self.latent_dim or 0) > width:
            raise ValueError(f"latent_dim is {self.latent_dim}; pass at most Y's {width} columns.")
        self.stream_ = rng = np.random.default_rng(self.rng)
        self.columns_ = column_labels(Y)
        standard, self.mean_, self.scale_ = standardise(data)
        self.steps_: list[Any] = []
        if self.method == "literal" or not self.scale_.any():
            self._fit_literal(standard if self.scale_.any() else standard[:2], rng)
        else:
            with one_blas_thread if width < _THREADED_COLUMNS else nullcontext():
                self._fit_restored(standard, rng)
        return self

    def _pair(self, points: Array, dimension: int, rng: np.random.Generator) -> Array:
        """Draw the latent sample, and return `points` in its order."""
        check_point_count(len(points))
        self.latent_ = normal_points(len(points), dimension, rng)
        if dimension == points.shape[1]:
            order = transport_permutation(self.latent_, points, self.cost, self.kernel)
        else:
            start = leading_transport(self.latent_, points)
            energy = energy_matrix(self.latent_, self.kernel)
            order = energy_permutation(energy, points, start, rng)
        self.permutation_ = order
        return points[order]

    def _fit_literal(self, standard: Array, rng: np.random.Generator) -> None:
        self.latent_dim_ = self.latent_dim or standard.shape[1]
        paired = self._pair(standard, self.latent_dim_, rng)
        self.map_ = KernelMap(self.latent_, paired, self.kernel)
        self.has_trend_ = False

    def _fit_restored(self, standard: Array, rng: np.random.Generator) -> None:
        count, width = standard.shape
        variances, axes = principal_axes(standard)
        deviations = np.sqrt(variances)
        white = standard @ (axes / deviations)
        rank = len(variances)

        rows = np.sort(rng.permutation(count)[:_MAPPED_ROWS])
        self.latent_dim_ = min(self.latent_dim or rank, rank)
        self.has_trend_ = self.latent_dim_ == rank
        if self.has_trend_:
            mapped = min(rank, _MAPPED_COMPONENTS)
            paired = self._pair(white[rows, :mapped], mapped, rng)
            self.map_ = KernelMap(self.latent_, paired - self.latent_, self.kernel, _CENTRES)
        else:
            paired = self._pair(white[rows] * deviations, self.latent_dim_, rng)
            self.map_ = KernelMap(self.latent_, paired / deviations, self.kernel)
        self.permutation_ = rows[self.permutation_]

        pilot = _PILOT_DRAWS * (1 if rank <= _MAPPED_COMPONENTS or width > 500 else 2)
        draws = self._map(normal_points(pilot, self.latent_dim_, rng))

        def restore(step: Any) -> None:
            nonlocal draws
            self.steps_.append(step)
            draws = step(draws)

        # With few rows per column, whitening puts every row at the same radius. Weak components
        # are then mostly noise, so they count for less.
        noise = width / count
        restore(Moments(draws, white))
        restore(Radius(draws, white, variances / (variances + 4 * noise)))
        restore(Moments(draws, white, then=(axes * deviations).T))
        restore(Component(draws, standard, axes[:, 0]))
        restore(Marginals(draws, standard))
        restore(Component(draws, standard, (self.scale_ > 0) / np.sqrt(np.sum(self.scale_ > 0))))
        self.steps_.append(Moments(draws, standard, ridge=noise if 2 * rank > count else 0.0))

    def _map(self, latent: Array) -> Array:
        if not self.has_trend_:
            return self.map_(latent)
        mapped, draws = self.latent_.shape[1], latent.copy()
        draws[:, :mapped] += self.map_(latent[:, :mapped])
        return draws

    def _generate(self, count: int, latent_rows: Callable[[int, int], Array]) -> Any:
        """Map `count` rows in blocks that fit in the cache; `latent_rows` gives each block."""
        check_result_size(count, len(self.mean_))
        result = np.empty((count, len(self.mean_)))
        block = max(512, 2**16 // len(self.mean_))
        for start in range(0, count, block):
            stop = min(start + block, count)
            draws = self._map(latent_rows(start, stop))
            for step in self.steps_:
                draws = step(draws)
            result[start:stop] = draws * self.scale_ + self.mean_
        if self.columns_ is None:
            return result
        return pd.DataFrame(result, columns=self.columns_, copy=False)

    def transform(self, latent: Any) -> Any:
        """The (n, D) draws that (n, `latent_dim_`) standard normal points map to."""
        check_fitted(self, "map_")
        points = as_matrix(latent, "latent", width=self.latent_dim_)
        return self._generate(len(points), lambda start, stop: points[start:stop])

    def sample(self, n: int, rng: Seed = None) -> Any:
        """(n, D) independent draws: a DataFrame if the data was one."""
        check_fitted(self, "map_")
        normal = np.random.default_rng(self.stream_ if rng is None else rng).standard_normal
        return self._generate(
            check_count(n, "n"), lambda start, stop: normal((stop - start, self.latent_dim_))
        )
