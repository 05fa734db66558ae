"""A kernel estimate of E[Y | X] for noisy data, which stays flat unless the data say otherwise."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.special import ndtri

from kfin.checks import Array
from kfin.rkhs.kernel_map import standardise
from kfin.rkhs.kernels import expand, profile, squared_distances
from kfin.storage import storable

Columns: TypeAlias = NDArray[np.intp]

_CENTRES = (100, 400)  # the fewest and the most
_BASIS_VALUES = 4_000_000
_LENGTH_SCALES = 3.0 ** np.arange(1, -4, -1)  # per root of the number of columns
_PENALTIES = np.logspace(1, -9, 31)  # per unit of the largest eigenvalue
_FALSE_ALARMS = 0.002
_STANDARD_ERRORS = 1.5  # by which a gain must exceed 0: a slope then has a t statistic above 3


def is_gain(gains: Array, standard_errors: float = _STANDARD_ERRORS) -> bool:
    """Whether the gains of a model on left-out rows are too steady to be luck."""
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(len(gains) - 1) + 1e-12)


class Conditions:
    """Standardised (N, D) conditions in random order, and what every fit to them can share."""

    def __init__(self, points: Array) -> None:
        self.points = points
        squashed = (points / np.sqrt(1 + points**2)).astype(np.float32)  # enough for a screen
        even = 2 * squashed**2 - 1
        # The first four Chebyshev polynomials of each column.
        probes = np.hstack([squashed, even, squashed * (2 * even - 1), 2 * even**2 - 1])
        probes -= probes.mean(axis=0)
        self._probes = probes / (np.sqrt(np.einsum("nd,nd->d", probes, probes)) + 1e-3)
        self._bases: dict[bytes, list[Basis]] = {}

    def column_sets(self, targets: Array) -> list[Columns]:
        """The columns that some target visibly depends on, lest noise drown them; then all."""
        width = self.points.shape[1]
        everything = np.arange(width)
        if width == 1:
            return [everything]
        tamed = standardise(standardise(targets)[0].clip(-3, 3))[0].astype(np.float32)
        scores = np.abs(tamed.T @ self._probes)  # standard normal where there is no dependence
        threshold = -ndtri(_FALSE_ALARMS / 2 / scores.size)
        relevant = np.flatnonzero(scores.reshape(-1, width).max(axis=0) > threshold)
        return [relevant, everything] if 0 < len(relevant) < width else [everything]

    def bases(self, columns: Columns) -> list["Basis"]:
        """A basis for each length scale, down to the spacing of the points."""
        if (key := columns.tobytes()) not in self._bases:
            self._bases[key] = list(self._build_bases(columns))
        return self._bases[key]

    def _build_bases(self, columns: Columns) -> Iterator["Basis"]:
        points = self.points[:, columns]
        centres = np.clip(_BASIS_VALUES // len(points), *_CENTRES)
        squared = squared_distances(points, points[:centres])
        fifth = min(5, len(points) - 1)
        spacing = np.sqrt(np.median(np.partition(squared[:, :32], fifth, axis=0)[fifth]))
        scales = _LENGTH_SCALES * np.sqrt(len(columns))
        for scale in scales[scales >= min(1.5 * spacing, scales[0])]:
            yield Basis(columns, scale, profile("gaussian", squared / scale**2))


class Basis:
    """The features of a Gaussian kernel, from its (N, M) values at the first M points."""

    def __init__(self, columns: Columns, scale: float, gram: Array) -> None:
        self.columns, self.scale = columns, scale
        factor, pivots, rank, _ = dpstrf(gram[: gram.shape[1]], tol=1e-9)
        self.centres, self.factor = pivots[:rank] - 1, factor[:rank, :rank]
        self.features = solve_triangular(
            self.factor, gram[:, self.centres].T, trans="T", check_finite=False
        ).T
        self._unweighted = self._eigenfunctions(np.ones(len(gram)))

    def _eigenfunctions(self, weights: Array) -> tuple[Array, Array, Array]:
        centred = self.features - weights @ self.features / len(weights)
        centred *= np.sqrt(weights)[:, None]
        variances, axes = np.linalg.eigh(centred.T @ centred)
        kept = variances > 1e-12 * max(variances[-1], 1.0)
        axes = axes[:, kept] / np.sqrt(variances[kept])
        return variances[kept], axes, centred @ axes

    def ridge(self, targets: Array, weights: Array) -> tuple[Array, Array]:
        """Slopes on the features, with the likeliest penalty, and the errors on left-out rows.

        `targets` are centred and, like the errors, multiplied by the roots of the row `weights`.
        """
        is_weighted = (weights != 1).any()
        variances, axes, functions = (
            self._eigenfunctions(weights) if is_weighted else self._unweighted
        )
        count, loadings = len(targets), functions.T @ targets
        power = np.einsum("kp,kp->k", loadings, loadings)
        shares = variances / (variances + _PENALTIES[:, None] * variances.max(initial=0.0))
        unexplained = max(np.vdot(targets, targets) - power.sum(), 1e-300) + (1 - shares) @ power
        deviances = (count - 1) * np.log(unexplained) - np.log1p(-shares).sum(axis=1)
        share = shares[deviances.argmin()]
        loadings *= share[:, None]
        leverage = weights / count + functions**2 @ share
        return axes @ loadings, (targets - functions @ loadings) / (1 - leverage)[:, None].clip(
            1e-12
        )


@storable()
class ConditionalMean:
    """A level, plus an expansion in Gaussian kernels of some of the columns, if any."""

    def __init__(
        self, level: Array, columns: Columns, scale: float, centres: Array, coefficients: Array
    ) -> None:
        self.level, self.columns, self.scale = level, columns, scale
        self.centres, self.coefficients = centres, coefficients

    def __call__(self, points: Array) -> Array:
        if not self.columns.size:
            return np.tile(self.level, (len(points), 1))
        scaled = points[:, self.columns] / self.scale
        return self.level + expand("gaussian", scaled, self.centres, self.coefficients)


def fit_mean(
    conditions: Conditions, targets: Array, weights: Array | None = None
) -> tuple[ConditionalMean, Array]:
    """E[targets | conditions] by kernel ridge regression, and its (N, P) left-out errors.

    Leave-one-out error chooses the columns and the length scale. A kernel must clearly beat the
    plain mean, and a more flexible one must beat a smoother one by half a standard error.
    """
    count, deviation = len(targets), standardise(targets)[2]
    weights = np.ones(count) if weights is None else weights / weights.mean()
    mean, roots = weights @ targets / count, np.sqrt(weights)[:, None]
    standard = (targets - mean) / np.where(deviation, deviation, np.inf) * roots
    flat_loss = (standard**2).sum(axis=1) / (1 - weights / count) ** 2
    best, least = None, flat_loss
    for columns in conditions.column_sets(targets):
        for basis in conditions.bases(columns):
            slopes, errors = basis.ridge(standard, weights)
            loss = np.einsum("np,np->n", errors, errors)
            if is_gain(flat_loss - loss) and is_gain(least - loss, 0.5):
                best, least = (basis, slopes * deviation, errors), loss
    if best is None:
        nothing = np.empty((0, 0))
        return ConditionalMean(
            mean, np.arange(0), 1.0, nothing, nothing
        ), standard * deviation / roots
    basis, slopes, errors = best
    level = mean - weights @ basis.features @ slopes / count
    centres = conditions.points[np.ix_(basis.centres, basis.columns)] / basis.scale
    coefficients = np.ascontiguousarray(solve_triangular(basis.factor, slopes))
    model = ConditionalMean(level, basis.columns, basis.scale, centres, coefficients)
    return model, errors * deviation / roots
