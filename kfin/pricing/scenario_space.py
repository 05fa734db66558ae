"""Coordinates in which plausibility is plain length, and the limits on where a search may go."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq, nnls

from kfin.checks import Array, check_number
from kfin.rkhs.kernel_map import standardise
from kfin.rkhs.scaling import principal_axes
from kfin.storage import storable

_SLACK = 1e-9  # in standard deviations


def length(vectors: Array) -> Array:
    """The Euclidean norm along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def _by_position(settings: Any, name: str, labels: Sequence[Any]) -> dict[int, Any]:
    if settings is not None and not hasattr(settings, "items"):
        raise ValueError(
            f"{name} is {settings!r}; pass a dict with one entry per column it limits."
        )
    entries = {} if settings is None else dict(settings.items())
    if unknown := [key for key in entries if key not in labels]:
        raise ValueError(f"{name} names {unknown}; choose among the columns {list(labels)[:20]}.")
    return {labels.index(key): value for key, value in entries.items()}


def _interval(pair: Any, label: Any) -> tuple[float, float]:
    name = f"bounds[{label!r}]"
    if np.shape(pair) != (2,):
        raise ValueError(f"{name} is {pair!r}; pass (low, high), with None for no limit.")
    low, high = (
        default if value is None or value == default else check_number(value, name)
        for value, default in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if low > high:
        raise ValueError(f"{name} is {pair!r}; pass the lower bound first.")
    return low, high


@storable()
class ScenarioSpace:
    """Scenarios ``x = centre + u @ loadings``, at Mahalanobis distance ``hypot(offset, |u|)``.

    u spans the moves that the scenarios make and that leave the fixed columns alone, so a singular
    covariance needs no inverse. A column that is positive in every scenario stays positive unless
    its bounds say otherwise. With `inside`, none leaves the range that the scenarios cover.
    """

    def __init__(
        self,
        scenarios: Array,
        labels: Sequence[Any],
        bounds: Mapping[Any, Any] | None,
        fixed: Mapping[Any, float] | None,
        inside: bool,
    ) -> None:
        standard, self.mean, self.scale = standardise(scenarios)
        if not self.scale.any():
            raise ValueError("scenarios are all the same; pass some that differ.")
        smallest = scenarios.min(axis=0)
        self.low = np.where(smallest > 0, np.minimum(1e-3 * self.scale, smallest), -np.inf)
        self.high = np.full_like(self.low, np.inf)
        for column, pair in _by_position(bounds, "bounds", labels).items():
            low, self.high[column] = _interval(pair, labels[column])
            self.low[column] = low if low < 0 and low > -np.inf else max(low, self.low[column])
        for column, value in _by_position(fixed, "fixed", labels).items():
            value = check_number(value, f"fixed[{labels[column]!r}]")
            if bounds is not None and labels[column] in bounds:
                limits = _interval(bounds[labels[column]], labels[column])
                check_number(value, f"fixed[{labels[column]!r}]", *limits)
            self.low[column] = self.high[column] = value
            if not self.scale[column]:
                self.mean[column] = value
        still = self.scale == 0
        self.low[still] = np.maximum(self.low, self.mean)[still]
        self.high[still] = np.minimum(self.high, self.mean)[still]
        if inside:
            self.low = np.maximum(self.low, smallest)
            self.high = np.minimum(self.high, scenarios.max(axis=0))
        if (empty := self.low > self.high).any():
            raise ValueError(
                f"bounds and fixed leave no value for {labels[int(empty.argmax())]!r}; allow one "
                "that it can take (constants stay so, prices positive, tables in their range)."
            )
        variances, axes = principal_axes(standard)
        deviations = np.sqrt(variances * len(standard) / (len(standard) - 1))
        self.extent = float(length(standard @ (axes / deviations)).max())
        self._hold_fixed((axes * deviations).T)
        self._set_walls()

    def _hold_fixed(self, loadings: Array) -> None:
        """Condition the scenarios' normal law on the columns that have one allowed value."""
        held = (self.low == self.high) & (self.scale > 0)
        self.centre, self.offset = self.mean, 0.0
        if held.any():
            moves = (self.low - self.mean)[held] / self.scale[held]
            left, sizes, right = np.linalg.svd(loadings[:, held])
            rank = int(np.sum(sizes > 1e-7))
            shift = left[:, :rank] @ (right[:rank] @ moves / sizes[:rank])
            if not np.allclose(shift @ loadings[:, held], moves, atol=1e-6):
                raise ValueError("fixed parts columns that always move together; fix only one.")
            self.centre = self.mean + shift @ loadings * self.scale
            self.offset, loadings = float(length(shift)), left[:, rank:].T @ loadings
        if not len(loadings):
            raise ValueError("fixed leaves nothing free to move; fix fewer columns.")
        self.loadings = loadings * (length(loadings.T) > 1e-7) * self.scale

    def _set_walls(self) -> None:
        """The bounds as ``u @ normals.T >= levels``, and the shortest u within them."""
        sizes = length(self.loadings.T)
        normals = np.vstack([self.loadings.T, -self.loadings.T])
        levels = np.r_[self.low - self.centre, self.centre - self.high]
        sizes = np.where(sizes > 0, sizes, np.where(self.scale > 0, 1e4 * self.scale, 1))
        finite, sizes = np.isfinite(levels), np.tile(sizes, 2)
        self.normals, self.levels = (normals / sizes[:, None])[finite], (levels / sizes)[finite]
        start, allowed = self.confine(np.zeros((1, len(self.loadings))))
        if not allowed[0]:
            raise ValueError("bounds and fixed exclude every move of the scenarios; widen them.")
        self.start = start[0]

    def scenarios(self, points: Array) -> Array:
        """The scenarios at (B, R) coordinates."""
        return np.clip(self.centre + points @ self.loadings, self.low, self.high)

    def distance(self, points: Array) -> Array:
        """Their Mahalanobis distances from the mean."""
        return np.hypot(self.offset, length(points))

    def allows(self, points: Array) -> Any:
        """Whether each point is within the bounds."""
        return (points @ self.normals.T >= self.levels - _SLACK).all(axis=1)

    def confine(self, points: Array, keep: Array | None = None) -> tuple[Array, Any]:
        """The nearest points within the bounds, and whether each exists.

        With (B, P, R) `keep`, a point moves only at right angles to its P vectors.
        """
        points, allowed = points.copy(), self.allows(points)
        for row in np.flatnonzero(~allowed):
            normals = self.normals
            if keep is not None:
                normals = normals - normals @ np.linalg.pinv(keep[row], 1e-6) @ keep[row]
            move = _shortest_move(normals, self.levels - self.normals @ points[row])
            if move is not None:
                points[row] += move
                allowed[row] = True
        return points, allowed

    def shortest(self, normals: Array, levels: Array) -> Array | None:
        """The shortest u within the bounds for which ``normals @ u >= levels``, if there is one."""
        return _shortest_move(np.vstack([normals, self.normals]), np.r_[levels, self.levels])

    def project(self, points: Array, radius: float) -> Array:
        """The nearest points that are within the bounds and no longer than `radius`."""
        result = points * (radius / np.maximum(length(points), radius))[:, None]
        rows = np.flatnonzero(~self.allows(result))
        result[rows] = self.confine(points[rows])[0]
        for row in rows[length(result[rows]) > radius]:
            result[row] = self._on_sphere(points[row], result[row], radius)
        return result

    def _on_sphere(self, point: Array, confined: Array, radius: float) -> Array:
        """Where ball and bounds both bind: shrink the point until its confinement fits."""
        found = {0.0: self.start, 1.0: confined}

        def excess(share: float) -> float:
            if share not in found:
                found[share] = self.confine(share * point[None])[0][0]
            gap = float(length(found[share])) - radius
            return 0.0 if -1e-6 * radius < gap <= 0 else gap + 5e-7 * radius

        if excess(0.0) < 0:
            brentq(excess, 0, 1)
        return found[max((share for share in found if excess(share) <= 0), default=0.0)]


def _shortest_move(normals: Array, gaps: Array) -> Array | None:
    """The shortest w with ``normals @ w >= gaps``, by Lawson and Hanson's reduction to NNLS."""
    working = gaps > _SLACK
    if not working.any():
        return np.zeros(normals.shape[1])
    while True:
        matrix = np.vstack([normals[working].T, gaps[working]])
        wanted = np.r_[np.zeros(len(matrix) - 1), 1.0]
        residual = matrix @ nnls(matrix, wanted, maxiter=30 * sum(matrix.shape))[0] - wanted
        if residual[-1] > -1e-7:
            return None
        move = -residual[:-1] / residual[-1]
        broken = (normals @ move < gaps - _SLACK) & ~working
        if not broken.any():
            return move
        working |= broken
