"""Coordinates in which plausibility is plain length, and the walls that a search stays within."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy.optimize import brentq, nnls

from kfin.arrays import Array
from kfin.pricing.reverse.limits import Limits
from kfin.rkhs.levels import snap
from kfin.rkhs.scaling import Scaling, principal_axes
from kfin.storage import storable

TINY = 1e-100  # keeps a division by a length of 0 finite
_SLACK = 1e-9  # standard deviations by which a point may pass a wall
_NEGLIGIBLE = 1e-7  # a singular value or a loading that is only rounding
_FIT = 1e-6  # the relative error to which a constraint is met


def length(vectors: Array) -> Array:
    """The Euclidean norm along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def unit(vectors: Array) -> Array:
    """The vectors at length 1."""
    return vectors / (length(vectors)[..., None] + TINY)


def _logged(rows: Array, logs: np.ndarray) -> Array:
    return np.log(rows, out=np.array(rows, dtype=float), where=logs) if logs.any() else rows


class Walls(NamedTuple):
    """The bounds, as ``u @ normals.T >= levels``."""

    normals: Array
    levels: Array


@storable()
@dataclass(frozen=True, eq=False)
class ScenarioSpace:
    """Coordinates ``z = centre + u @ loadings``, at Mahalanobis distance ``hypot(offset, |u|)``.

    z is a scenario with its prices in logs. u spans the moves that the scenarios make and that
    leave the fixed columns alone, so a singular covariance needs no inverse. `low` and `high` are
    in the scenarios' own units, and `extent` is the distance of the furthest scenario.
    """

    logs: Annotated[np.ndarray, "D"]
    low: Annotated[Array, "D"]
    high: Annotated[Array, "D"]
    choices: dict[int, Array]
    scale: Annotated[Array, "D"]
    centre: Annotated[Array, "D"]
    loadings: Annotated[Array, "R D"]
    offset: float
    extent: float

    @classmethod
    def of(cls, scenarios: Array, limits: Limits) -> Self:
        """The normal law of the scenarios, given the columns that have one allowed value."""
        coordinates = _logged(scenarios, limits.logs)
        scaling, low = Scaling.of(coordinates), _logged(limits.low, limits.logs)
        if not scaling.scale.any():
            raise ValueError("scenarios are all the same; pass some that differ.")
        standard, still = scaling.standardise(coordinates), scaling.scale == 0
        variances, axes = principal_axes(standard)
        deviations = np.sqrt(variances * len(standard) / (len(standard) - 1))
        held, every = (limits.low == limits.high) & ~still, (axes * deviations).T
        shift, free = _hold_fixed(every, held, (low - scaling.mean)[held] / scaling.scale[held])
        return cls(
            **vars(limits),
            scale=scaling.scale,
            centre=np.where(still & np.isfinite(low), low, scaling.restore(shift @ every)),
            loadings=free * (length(free.T) > _NEGLIGIBLE) * scaling.scale,
            offset=float(length(shift)),
            extent=float(length(standard @ (axes / deviations)).max()),
        )

    @cached_property
    def walls(self) -> Walls:
        """The bounds. One on a column that cannot move has no normal, and is met or not."""
        low, high = _logged(np.array([self.low, self.high]), self.logs)
        levels, sizes = np.r_[low - self.centre, self.centre - high], length(self.loadings.T)
        sizes = np.where(sizes > 0, sizes, np.where(self.scale > 0, self.scale / _FIT, 1))
        finite, sizes = np.isfinite(levels), np.tile(sizes, 2)
        normals = np.vstack([self.loadings.T, -self.loadings.T]) / sizes[:, None]
        return Walls(normals[finite], (levels / sizes)[finite])

    @cached_property
    def start(self) -> Array:
        """The shortest u within the bounds."""
        start, allowed = self.confine(np.zeros((1, len(self.loadings))))
        if not allowed[0]:
            raise ValueError("bounds and fixed exclude every move of the scenarios; widen them.")
        return start[0]

    @cached_property
    def _inverse(self) -> Array:
        scale = np.where(self.scale > 0, self.scale, np.inf)
        return np.linalg.pinv(self.loadings / scale) / scale[:, None]

    def coordinates(self, points: Array) -> Array:
        """The (B, D) z at (B, R) points u."""
        return self.centre + points @ self.loadings

    def at(self, coordinates: Array) -> Array:
        """The scenarios at (B, D) z."""
        rows = np.exp(coordinates, out=coordinates.copy(), where=self.logs)
        return self.snap(np.clip(rows, self.low, self.high))

    def scenarios(self, points: Array) -> Array:
        """The scenarios at (B, R) points u."""
        return self.at(self.coordinates(points))

    def snap(self, rows: Array) -> Array:
        """Scenarios with each flag or code at the nearest of its values. In place."""
        return snap(rows, self.choices)

    def stretch(self, rows: Array) -> Array:
        """dx/dz at (B, D) scenarios."""
        rates = np.where(self.logs, rows, 1.0)
        rates[:, list(self.choices)] = 0
        return rates

    def points(self, rows: Array) -> Array:
        """The u of (B, D) given scenarios; NaN for those that the bounds or `fixed` rule out."""
        points = (_logged(rows, self.logs) - self.centre) @ self._inverse
        points[((rows < self.low) | (rows > self.high))[:, self.scale > 0].any(axis=1)] = np.nan
        return points

    def distance(self, points: Array) -> Array:
        """Their Mahalanobis distances from the mean."""
        return np.hypot(self.offset, length(points))

    def allows(self, points: Array) -> np.ndarray:
        """Whether each point is within the bounds."""
        normals, levels = self.walls
        near = ~(levels < -length(points).max(initial=0))  # no normal is longer than 1
        return (points @ normals[near].T - levels[near]).min(axis=1, initial=0) >= -_SLACK

    def confine(self, points: Array, keep: Array | None = None) -> tuple[Array, np.ndarray]:
        """The nearest points within the bounds, and whether each exists.

        With (B, P, R) `keep`, a point moves only at right angles to its P vectors.
        """
        points, allowed = points.copy(), self.allows(points)
        for row in np.flatnonzero(~allowed):
            normals = self.walls.normals
            if keep is not None:
                normals = normals - normals @ np.linalg.pinv(keep[row], _FIT) @ keep[row]
            move = _shortest_move(normals, self.walls.levels - self.walls.normals @ points[row])
            if move is not None:
                points[row] += move
                allowed[row] = True
        return points, allowed

    def shortest(self, normals: Array, levels: Array) -> Array | None:
        """The shortest u within the bounds for which ``normals @ u >= levels``, if there is one."""
        return _shortest_move(
            np.vstack([normals, self.walls.normals]), np.r_[levels, self.walls.levels]
        )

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
            return 0.0 if -_FIT * radius < gap <= 0 else gap + _FIT / 2 * radius

        if excess(0.0) < 0:
            brentq(excess, 0, 1)
        return found[max((share for share in found if excess(share) <= 0), default=0.0)]


def _hold_fixed(loadings: Array, held: np.ndarray, moves: Array) -> tuple[Array, Array]:
    """The shortest u that makes these standard `moves`, and the loadings that leave them alone."""
    if not held.any():
        return np.zeros(len(loadings)), loadings
    left, sizes, right = np.linalg.svd(loadings[:, held])
    rank = int(np.sum(sizes > _NEGLIGIBLE))
    shift = left[:, :rank] @ (right[:rank] @ moves / sizes[:rank])
    if not np.allclose(shift @ loadings[:, held], moves, atol=_FIT):
        raise ValueError("fixed parts columns that always move together; fix only one.")
    if rank == len(loadings):
        raise ValueError("fixed leaves nothing free to move; fix fewer columns.")
    return shift, left[:, rank:].T @ loadings


def _shortest_move(normals: Array, gaps: Array) -> Array | None:
    """The shortest w with ``normals @ w >= gaps``, by Lawson and Hanson's reduction to NNLS."""
    working = gaps > _SLACK
    if not working.any():
        return np.zeros(normals.shape[1])
    while True:
        matrix = np.vstack([normals[working].T, gaps[working]])
        wanted = np.r_[np.zeros(len(matrix) - 1), 1.0]
        residual = matrix @ nnls(matrix, wanted, maxiter=30 * sum(matrix.shape))[0] - wanted
        if residual[-1] > -_NEGLIGIBLE:
            return None
        move = -residual[:-1] / residual[-1]
        broken = (normals @ move < gaps - _SLACK) & ~working
        if not broken.any():
            return move
        working |= broken
