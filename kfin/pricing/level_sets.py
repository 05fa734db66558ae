"""Searches on the set of scenarios where a book has a given value, many at a time.

Each step prices all searches still under way in one batch, which a vectorised pricer or a cluster
takes at once. Values are in units of the book's spread.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from kfin.checks import Array
from kfin.pricing.scenario_space import ScenarioSpace, length
from kfin.pricing.surfaces import KernelSurface, PricerSurface

_CUTTING_PLANES = 100
_FAR = 9  # standard deviations; searches that get there are mostly after a target out of reach


@dataclass
class Searches:
    """B searches: (B, R) points, (B, P) targets and values, and (B, P, R) slopes."""

    points: Array
    targets: Array
    values: Array
    slopes: Array
    tilt: Array  # the sine of the angle to a closest point, if the search ran out of steps; else 0

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> "Searches":
        return Searches(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Any, other: "Searches") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    @staticmethod
    def join(parts: "list[Searches]") -> "Searches":
        """One batch from several."""
        return Searches(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


def _least_move(slopes: Array, change: Array, damping: Any = 0.0) -> Array:
    """The shortest moves that change linear functions by `change`; `damping` shortens them."""
    products = slopes @ slopes.transpose(0, 2, 1)
    ridge = damping + 1e-13 * np.einsum("bpp->b", products) + 1e-100
    products += ridge[:, None, None] * np.eye(change.shape[1])
    return np.einsum("bpr,bp->br", slopes, np.linalg.solve(products, change[..., None])[..., 0])


def _along(slopes: Array, moves: Array) -> Array:
    return np.einsum("bpr,br->bp", slopes, moves)


def _trailing(searches: Searches, rows: Any) -> Any:
    """Those of `rows` that are far out and only follow a better search for the same target."""
    rows = rows[length(searches.points[rows]) > _FAR][:256]
    far = searches[rows]
    sizes, rank = length(far.points), length(far.values - far.targets).argsort().argsort()
    alike = (far.points @ far.points.T > 0.95 * np.outer(sizes, sizes)) & (
        far.targets == far.targets.T
    )
    return rows[(alike & (rank < rank[:, None])).any(axis=1)]


@dataclass(frozen=True)
class LevelSets:
    """The level sets of `surface`, within the bounds of `space` and a ball of the given radius."""

    surface: PricerSurface | KernelSurface
    space: ScenarioSpace
    spread: Array
    tolerance: Any
    radius: float

    def values(self, points: Array) -> Array:
        """(B, P) values."""
        return self.surface.prices(self.space.scenarios(points)) / self.spread

    def slopes(self, points: Array, values: Array) -> Array:
        """(B, P, R) derivatives of the values."""
        deltas = self.surface.deltas(self.space.scenarios(points), values * self.spread)
        return deltas @ self.space.loadings.T / self.spread[:, None]

    def reached(self, searches: Searches) -> Any:
        """Whether each search is on its level set."""
        return (np.abs(searches.values - searches.targets) <= self.tolerance).all(axis=1)

    def begin(self, points: Array, targets: Array, slopes: Array | None = None) -> Searches:
        """Searches from `points`. Rough `slopes` save pricing exact ones."""
        points = self.space.project(points, self.radius)
        values = self.values(points)
        slopes = self.slopes(points, values) if slopes is None else slopes.copy()
        return Searches(points, targets.copy(), values, slopes, np.zeros(len(points)))

    def _refresh(self, searches: Searches, rows: Any) -> None:
        if len(rows):
            searches.slopes[rows] = self.slopes(searches.points[rows], searches.values[rows])

    def _aim(self, now: Searches, reach: Array) -> Array:
        """Newton's next point if it is within reach and bounds, else a damped, projected one."""
        wanted = now.targets - now.values
        move = _least_move(now.slopes, wanted)
        near = np.flatnonzero(length(move) <= reach)
        points, exact = now.points + move, np.zeros(len(now), bool)
        points[near], exact[near] = self.space.confine(points[near], now.slopes[near])
        exact &= (length(points - now.points) <= 2 * reach) & (length(points) <= self.radius)
        if not exact.all():
            slopes, wanted = now.slopes[~exact], wanted[~exact]
            pull = length(np.einsum("bpr,bp->br", slopes, wanted))
            damped = _least_move(slopes, wanted, pull / reach[~exact])
            if wanted.shape[1] == 1:  # a bound takes most of a step away, so use the full reach
                damped *= (reach[~exact] / (length(damped) + 1e-100))[:, None]
            points[~exact] = self.space.project(now.points[~exact] + damped, self.radius)
        return points

    def land(self, searches: Searches, steps: int = 200, persist: bool = True) -> Searches:
        """Move to the level set, or as near to it as can be, by Broyden's method. In place.

        Where progress is slow, a search gets new slopes and a trust region if it should `persist`.
        """
        reach, fresh = np.full(len(searches), 2.0), np.zeros(len(searches), bool)
        for _ in range(steps):
            rows = np.flatnonzero(~self.reached(searches) & (reach > 1e-5))
            if not len(rows):
                break
            now = searches[rows]
            points = self._aim(now, reach[rows])
            values, move = self.values(points), points - now.points
            linear = now.values + _along(now.slopes, move)
            before, after, hoped = (length(v - now.targets) for v in (now.values, values, linear))
            gain, size = before - after, length(move)
            better, quick = gain > 0, after < (0.5 if persist else 0.9) * before
            secant = (values - linear)[:, :, None] * (move / (size**2 + 1e-100)[:, None])[:, None]
            moved = replace(now, points=points, values=values, slopes=now.slopes + secant)
            searches[rows[better]] = moved[better]
            if not persist:
                reach[rows[~quick]] = 0
                continue
            factor = np.where(gain > 0.3 * (before - hoped), 2, np.where(fresh[rows], 0.25, 1))
            reach[rows] = np.minimum(factor * reach[rows], 100 * size + 1e-3 * ~fresh[rows])
            reach[rows[fresh[rows] & better & ~quick & (gain < 0.1 * np.min(self.tolerance))]] = 0
            stale = ~quick & (better | ~fresh[rows]) & (reach[rows] > 0)
            self._refresh(searches, rows[stale])
            fresh[rows] = ~quick
            if searches.values.shape[1] == 1 and isinstance(self.surface, PricerSurface):
                reach[_trailing(searches, rows[~quick & (reach[rows] > 0)])] = 0
        return searches

    def _on_tangent(self, now: Searches, points: Array) -> Array:
        """The nearest allowed points on the planes that touch the level sets."""
        points = points + _least_move(now.slopes, _along(now.slopes, now.points - points))
        points, allowed = self.space.confine(points, now.slopes)
        return np.where(allowed[:, None], points, now.points)

    def slide(self, searches: Searches, angle: float, steps: int = 300) -> Searches:
        """Slide along the level set towards the centre, until it is square to it within `angle`.

        This is projected gradient descent with Barzilai and Borwein's step. Each trial lands again
        before it is judged, so a search holds a verified scenario at all times. In place.
        """
        active = self.reached(searches)
        rate, stuck = np.ones(len(searches)), np.zeros(len(searches), bool)
        last_move, last_gradient = np.zeros((2, *searches.points.shape))
        self._refresh(searches, np.flatnonzero(active))
        for _ in range(steps):
            rows = np.flatnonzero(active)
            now, size = searches[rows], length(searches.points[rows]) + 1e-12
            gradient = now.points - self._on_tangent(now, np.zeros_like(now.points))
            tilt = length(gradient) / size + 1e-100
            squared = length(last_move[rows]) ** 2
            bend = np.einsum("br,br->b", last_move[rows], gradient - last_gradient[rows])
            spectral = squared / np.maximum(bend, squared / (4 * rate[rows]) + 1e-100)
            rate[rows] = np.minimum(np.where(squared > 0, spectral, rate[rows]), 0.5 / tilt)
            last_gradient[rows], last_move[rows] = gradient, 0
            going = (tilt > angle) & (rate[rows] * tilt > angle / 100)
            active[rows], searches.tilt[rows], stuck[rows] = going, tilt * going, tilt > 0.05
            if not going.any():
                break
            rows, now = rows[going], now[going]
            points = self._on_tangent(now, now.points * (1 - rate[rows, None]))
            trial = self.land(self.begin(points, now.targets, now.slopes), 12, persist=False)
            closer = self.reached(trial) & (length(trial.points) < length(now.points))
            trial.tilt = now.tilt = tilt[going]
            searches[rows[closer]] = trial[closer]
            self._refresh(searches, rows[closer])
            last_move[rows[closer]] = (trial.points - now.points)[closer]
            rate[rows[~closer]] /= 3
        if isinstance(self.surface, PricerSurface) and searches.values.shape[1] == 1:
            for row in np.flatnonzero(stuck):
                searches[[row]] = self._follow_crease(searches[[row]])
        return searches

    def _follow_crease(self, search: Searches) -> Searches:
        """Finish one search by cutting planes: a gradient cannot follow the kink of a payoff."""
        now, side = search, np.sign(search.slopes[0, 0] @ (search.points[0] - self.space.start))
        normals, levels = [], []
        for _ in range(_CUTTING_PLANES):
            slope, miss = now.slopes[0, 0], (now.targets - now.values)[0, 0]
            size = side * length(slope) + 1e-100
            normals.append(slope / size)
            levels.append((miss + slope @ now.points[0]) / size)
            point = self.space.shortest(np.array(normals), np.array(levels))
            if point is None or length(point) > 0.999 * length(search.points[0]):
                break
            now = self.begin(point[None], search.targets)
            if self.reached(now)[0]:
                break
        now = self.land(now[[0]], 30)
        return self.ranked(Searches.join([now, search]))[:1]

    def ranked(self, searches: Searches, apart: float = 0.15) -> Searches:
        """The distinct searches for one target: the closest first, or else the nearest misses."""
        reached = self.reached(searches)
        if reached.any():
            searches = searches[reached]
            order = np.argsort(length(searches.points), kind="stable")
        else:
            order = np.argsort(length(searches.values - searches.targets), kind="stable")
        points, kept = searches.points[order], []
        sizes, left = length(points), np.ones(len(order), bool)
        while left.any():
            kept.append(first := int(left.argmax()))
            left &= length(points - points[first]) > apart * sizes + 1e-6
        return searches[order[kept]]

    def draw(self, target: Array, count: int, rng: np.random.Generator) -> Array:
        """Standard normal points, given a value near `target`, by sequential Monte Carlo.

        A band around the level set narrows in stages. At each, the points are resampled and then
        moved by Crank-Nicolson steps, which leave the normal law unchanged.
        """

        def misses(points: Array) -> Array:
            allowed = self.space.allows(points) & (length(points) <= self.radius)
            return np.where(allowed, length(self.values(points) - target) ** 2, 1e100)

        noise = rng.standard_normal((count, len(self.space.start)))
        points = self.space.project(noise, self.radius * (1 - 1e-9))
        miss, sharpness, step = misses(points), 0.0, 0.5
        for _ in range(200):
            rises = np.geomspace(1e-3, 3, 30) / (np.median(miss) + 1e-12)
            weights = np.exp(-np.outer(rises, miss - miss.min()))
            effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
            chosen = max(int(np.sum(effective >= 0.7 * count)) - 1, 0)
            sharpness += rises[chosen]
            shares = np.cumsum(weights[chosen]) / weights[chosen].sum()
            parents = np.searchsorted(shares[:-1], (np.arange(count) + rng.random()) / count)
            points, miss = points[parents], miss[parents]
            for _ in range(8):
                trial = np.sqrt(1 - step**2) * points + step * rng.standard_normal(points.shape)
                trial_miss = misses(trial)
                accepted = rng.exponential(size=count) > sharpness * (trial_miss - miss)
                points[accepted], miss[accepted] = trial[accepted], trial_miss[accepted]
                step = min(1.0, step * np.exp(accepted.mean() - 0.3))
            slopes = self.slopes(points[:100], self.values(points[:100]))
            gaps = length(_least_move(slopes, self.values(points[:100]) - target))
            if np.median(gaps) * (1 + np.median(length(points))) < 0.1:
                break
        return rng.permutation(points)
