"""The standard normal space of FORM, in which the Mahalanobis distance is plain length.

The scenarios, with their prices in logs, are taken to be normal: ``z = centre + u @ loadings`` for
a standard normal u (Hasofer and Lind, 1974). Bounds on the risk factors are half-spaces of u.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from kfin.arrays import Array, Mask
from kfin.pricing.reverse.limits import Limits
from kfin.rkhs.levels import snap
from kfin.rkhs.scaling import Scaling, principal_axes
from kfin.storage import storable

MAX_DISTANCE = 50  # standard deviations within which a reverse stress test looks for a scenario
AXIAL_DISTANCE = 5  # standard deviations of a first design's moves: past most barriers that matter

TINY = 1e-100  # keeps a division by a length of 0 finite
_ROUNDING = 1e-7  # standard deviations: a loading, or a step past a bound, that counts as none


def length(vectors: Array) -> Array:
    """The Euclidean norm along the last axis."""
    return np.sqrt(np.vecdot(vectors, vectors))


def unit(vectors: Array) -> Array:
    """The vectors at length 1."""
    return vectors / (length(vectors)[..., None] + TINY)


def shortened(points: Array, radius: Array | float) -> Array:
    """The points, scaled down to `radius` if they are longer."""
    return unit(points) * length(points).clip(max=radius)[..., None]


def _logged(rows: Array, logs: Mask) -> Array:
    return np.log(rows, out=np.array(rows, dtype=float), where=logs)


class HalfSpaces(NamedTuple):
    """The points for which ``normals @ u >= levels``."""

    normals: Array
    levels: Array

    def excess(self, points: Array) -> Array:
        """How far inside each half-space each point is."""
        return points @ self.normals.T - self.levels

    def nearest(self, point: Array) -> Array | None:
        """The projection of a point, or None if they have no point in common.

        This is Lawson and Hanson's reduction to non-negative least squares.
        """
        gaps = -self.excess(point)
        if (gaps < _ROUNDING**2).all():
            return point
        matrix = np.vstack([self.normals.T, gaps])
        wanted = np.append(np.zeros_like(point), 1)
        residual = matrix @ nnls(matrix, wanted, maxiter=30 * sum(matrix.shape))[0] - wanted
        return point - residual[:-1] / residual[-1] if residual[-1] < -_ROUNDING else None


@storable()
@dataclass(frozen=True, eq=False)
class ScenarioSpace:
    """Coordinates ``z = centre + u @ loadings``, at Mahalanobis distance ``hypot(offset, |u|)``.

    z is a scenario with its prices in logs, and u is called a point. It spans the moves that the
    scenarios make and that leave the fixed columns alone, so a singular covariance needs no
    inverse. `low` and `high` are in the scenarios' own units, `choices` are the values of each
    flag, and `extent` is the distance of the furthest scenario.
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
        """The scenarios' normal distribution, given the columns that have one allowed value."""
        coordinates = _logged(scenarios, limits.logs)
        scaling = Scaling.of(coordinates)
        if not scaling.scale.any():
            raise ValueError("scenarios are all the same; pass some that differ.")
        standard = scaling.standardise(coordinates)
        variances, axes = principal_axes(standard)
        deviations = np.sqrt(variances * len(standard) / (len(standard) - 1))
        loadings = (axes * deviations).T
        low = _logged(limits.low, limits.logs)
        constant = scaling.scale == 0
        held = (limits.low == limits.high) & ~constant
        shift, free = _condition(loadings, held, (low - scaling.mean)[held] / scaling.scale[held])
        return cls(
            **limits._asdict(),
            scale=scaling.scale,
            centre=np.where(constant & np.isfinite(low), low, scaling.restore(shift @ loadings)),
            loadings=free * (length(free.T) > _ROUNDING) * scaling.scale,
            offset=float(length(shift)),
            extent=float(length(standard @ (axes / deviations)).max()),
        )

    @cached_property
    def bounds(self) -> HalfSpaces:
        """The bounds within reach. One on a column that cannot move has no normal."""
        low, high = _logged(np.array([self.low, self.high]), self.logs)
        sizes = length(self.loadings.T)
        sizes = np.tile(np.where(sizes > 0, sizes, self.scale + TINY), 2)
        levels = np.r_[low - self.centre, self.centre - high] / sizes
        near = (levels > -2 * MAX_DISTANCE) & np.tile(self.scale > 0, 2)
        normals = np.hstack([self.loadings, -self.loadings]) / sizes
        return HalfSpaces(normals.T[near], levels[near])

    @cached_property
    def start(self) -> Array:
        """The most plausible point that is allowed."""
        start = self.confine(np.zeros(len(self.loadings)))
        if not self.allows(start):
            raise ValueError("bounds and fixed exclude every move of the scenarios; widen them.")
        return start

    def axial_design(self, distance: float) -> Array:
        """The centre, then each factor up and down with the others following as they usually do."""
        moves = distance * unit(self.loadings.T[self.loadings.any(axis=0)])
        return np.vstack([self.start, self.confine(self.start + np.vstack([moves, -moves]))])

    def holding(self, point: Array) -> Self:
        """The same space, with each flag bound to its value at `point`."""
        if not self.choices:
            return self
        is_flag = np.isin(range(len(self.low)), list(self.choices))
        low, high = np.where(is_flag, self.scenarios(point), [self.low, self.high])
        held = replace(self, low=low, high=high, choices={})
        return self if held.bounds.nearest(point) is None else held

    def scenarios(self, points: Array) -> Array:
        """The scenarios at (..., R) points."""
        return self.at(self.centre + points @ self.loadings)

    def at(self, coordinates: Array) -> Array:
        """The scenarios at (..., D) z, with each flag at the nearest of its values."""
        rows = np.exp(coordinates, out=coordinates.copy(), where=self.logs)
        return snap(rows.clip(self.low, self.high), self.choices)

    def points(self, rows: Array) -> Array:
        """The points of (B, D) scenarios; NaN for those that the bounds or `fixed` rule out."""
        scale = np.where(self.scale > 0, self.scale, np.inf)
        standard = (_logged(rows, self.logs) - self.centre) / scale
        points = standard @ np.linalg.pinv(self.loadings / scale)
        points[((rows < self.low) | (rows > self.high))[:, self.scale > 0].any(axis=1)] = np.nan
        return points

    def stretch(self, rows: Array) -> Array:
        """dx/dz at (..., D) scenarios. A flag has no derivative."""
        rates = np.where(self.logs, rows, 1.0)
        rates[..., list(self.choices)] = 0
        return rates

    def distance(self, points: Array) -> Array:
        """The Mahalanobis distances of points from the mean."""
        return np.hypot(self.offset, length(points))

    def allows(self, points: Array) -> Mask:
        """Whether each point is within the bounds."""
        return self.bounds.excess(points).min(axis=-1, initial=0) >= -_ROUNDING

    def has_whole_flags(self, points: Array) -> Mask:
        """Whether each point has its flags at their values, as its scenario has."""
        gaps = self.scenarios(points) - self.centre - points @ self.loadings
        return length((gaps / (self.scale + TINY))[:, list(self.choices)]) < np.sqrt(_ROUNDING)

    def confine(self, points: Array) -> Array:
        """The nearest points that are within the bounds and have each flag at one of its values."""
        rows = np.array(points, ndmin=2)
        for row in np.flatnonzero(~self.allows(rows) | bool(self.choices)):
            nearest = self.holding(rows[row]).bounds.nearest(rows[row])
            if nearest is not None:
                rows[row] = nearest
        return rows.reshape(points.shape)


def _condition(loadings: Array, held: Mask, moves: Array) -> tuple[Array, Array]:
    """The shortest u that makes these standard `moves`, and the loadings that leave them alone."""
    if not held.any():
        return np.zeros(len(loadings)), loadings
    left, sizes, right = np.linalg.svd(loadings[:, held])
    rank = np.count_nonzero(sizes > _ROUNDING)
    shift = left[:, :rank] @ (right[:rank] @ moves / sizes[:rank])
    if not np.allclose(shift @ loadings[:, held], moves, atol=10 * _ROUNDING):
        raise ValueError("fixed separates columns that always move together; fix only one.")
    if rank == len(loadings):
        raise ValueError("fixed leaves nothing free to move; fix fewer columns.")
    return shift, left[:, rank:].T @ loadings
