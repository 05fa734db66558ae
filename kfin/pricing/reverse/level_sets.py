"""Searches on the set of scenarios where a book has a given value, many at a time.

Each step prices all searches still under way in one batch, which a vectorised pricer or a cluster
takes at once. Values are in units of the book's spread.
"""

from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from kfin.arrays import Array
from kfin.pricing.reverse.space import TINY, ScenarioSpace, length
from kfin.pricing.reverse.surfaces import Surface

Rows: TypeAlias = np.ndarray | list[int] | slice

_RIDGE = 1e-13  # keeps the equations solvable when two instruments move alike
# The trust region, in standard deviations: its first size, the size at which a search gives up, its
# largest size in steps just taken, and what it keeps until new slopes have been tried.
_FIRST_REACH, _LEAST_REACH, _REACH_IN_STEPS, _RETRY_REACH = 2.0, 1e-5, 100, 1e-3
_GOOD_GAIN = 0.3  # of the gain that the slopes promised: the trust region then doubles
_QUICK, _STILL_GAINING = 0.5, 0.9  # of the miss left by a step: old slopes serve; a trial goes on
_TRIAL_STEPS = 12  # to land a trial, which starts next to the level set
_LONGEST_SLIDE = 0.5  # of a point's length
_STUCK_TILT = 0.05  # a slide that can go no further at this angle is on a kink or at a jump
_APART = 0.15  # of their length: two ends that are closer are the same one
NEARER = 0.999  # a point counts as nearer than another at this share of its length
_GROWN, _SHRUNK = 2, 1 / 4  # the trust region after such a step, and after a poor one on new slopes
_CRAWL = 0.1  # of the tolerance: a step on new slopes that gains less has met the nearest miss
_FASTER, _SLOWER = 4, 3  # the most that a slide's rate grows, and its cut after a failed trial
_LEAST_SLIDE = 0.01  # of the angle asked for: a shorter step would change no answer
_MOST_STEPS = 200  # of a landing whose caller sets no limit


@dataclass
class Searches:
    """B searches: (B, R) points, (B, P) targets and values, and (B, P, R) slopes."""

    points: Array
    targets: Array
    values: Array
    slopes: Array
    stuck: np.ndarray  # whether a slide stopped short of a right angle

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Rows) -> "Searches":
        return Searches(*(part[rows] for part in vars(self).values()))

    def __setitem__(self, rows: Rows, other: "Searches") -> None:
        for name, part in vars(self).items():
            part[rows] = getattr(other, name)

    @staticmethod
    def join(parts: "list[Searches]") -> "Searches":
        """One batch from several."""
        return Searches(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


def least_move(slopes: Array, change: Array, damping: Array | float = 0.0) -> Array:
    """The shortest moves that change linear functions by `change`; `damping` shortens them."""
    products = slopes @ slopes.transpose(0, 2, 1)
    ridge = damping + _RIDGE * np.einsum("bpp->b", products) + TINY
    products += ridge[:, None, None] * np.eye(change.shape[1])
    return np.einsum("bpr,bp->br", slopes, np.linalg.solve(products, change[..., None])[..., 0])


def _along(slopes: Array, moves: Array) -> Array:
    return np.einsum("bpr,br->bp", slopes, moves)


@dataclass(frozen=True)
class LevelSets:
    """The level sets of `surface`, within the bounds of `space` and a ball of the given radius.

    The points that are valued are added to `priced` with their values, unless that is None.
    """

    surface: Surface
    space: ScenarioSpace
    spread: Array
    tolerance: Array | float
    radius: float
    priced: list[tuple[Array, Array]] | None = field(default=None, repr=False)

    def values(self, points: Array) -> Array:
        """(B, P) values."""
        values = self.surface.prices(self.space.scenarios(points)) / self.spread
        if self.priced is not None:
            self.priced.append((points.copy(), values.copy()))
        return values

    def seen(self) -> tuple[Array, Array]:
        """Every point priced so far, and its values."""
        assert self.priced is not None
        points, values = map(np.vstack, zip(*self.priced, strict=True))
        self.priced[:] = [(points, values)]
        return points, values

    def slopes(self, points: Array, values: Array) -> Array:
        """(B, P, R) derivatives of the values."""
        rows = self.space.scenarios(points)
        deltas = self.surface.deltas(rows, values * self.spread) * self.space.stretch(rows)[:, None]
        return deltas @ self.space.loadings.T / self.spread[:, None]

    def reached(self, searches: Searches) -> np.ndarray:
        """Whether each search is on its level set."""
        return (np.abs(searches.values - searches.targets) - self.tolerance).max(axis=1) <= 0

    def begin(self, points: Array, targets: Array, slopes: Array | None = None) -> Searches:
        """Searches from `points`. Rough `slopes` save pricing exact ones."""
        points = self.space.project(points, self.radius)
        values = self.values(points)
        slopes = self.slopes(points, values) if slopes is None else slopes.copy()
        return Searches(points, targets.copy(), values, slopes, np.zeros(len(points), bool))

    def _refresh(self, searches: Searches, rows: np.ndarray) -> None:
        if len(rows):
            searches.slopes[rows] = self.slopes(searches.points[rows], searches.values[rows])

    def _aim(self, now: Searches, reach: Array) -> Array:
        """Newton's next point if it is within reach and bounds, else a damped, projected one."""
        wanted = now.targets - now.values
        move = least_move(now.slopes, wanted)
        near = np.flatnonzero(length(move) <= reach)
        points, exact = now.points + move, np.zeros(len(now), bool)
        points[near], exact[near] = self.space.confine(points[near], now.slopes[near])
        exact &= (length(points - now.points) <= 2 * reach) & (length(points) <= self.radius)
        if not exact.all():
            slopes, wanted = now.slopes[~exact], wanted[~exact]
            pull = length(np.einsum("bpr,bp->br", slopes, wanted))
            damped = least_move(slopes, wanted, pull / reach[~exact])
            if wanted.shape[1] == 1:  # a bound takes most of a step away, so use the full reach
                damped *= (reach[~exact] / (length(damped) + TINY))[:, None]
            points[~exact] = self.space.project(now.points[~exact] + damped, self.radius)
        return points

    def land(self, searches: Searches, steps: int = _MOST_STEPS, persist: bool = True) -> Searches:
        """Move to the level set, or as near to it as can be, by Broyden's method. In place.

        Where progress is slow, a search gets new slopes and a trust region if it should `persist`.
        """
        reach = np.where(np.isnan(searches.values).any(axis=1), 0, _FIRST_REACH)
        fresh = np.zeros(len(searches), bool)
        for _ in range(steps):
            rows = np.flatnonzero(~self.reached(searches) & (reach > _LEAST_REACH))
            if not len(rows):
                break
            now = searches[rows]
            points = self._aim(now, reach[rows])
            values, move = self.values(points), points - now.points
            linear = now.values + _along(now.slopes, move)
            before, after, hoped = (length(v - now.targets) for v in (now.values, values, linear))
            gain, size = before - after, length(move)
            better, quick = gain > 0, after < (_QUICK if persist else _STILL_GAINING) * before
            secant = (values - linear)[:, :, None] * (move / (size**2 + TINY)[:, None])[:, None]
            moved = replace(now, points=points, values=values, slopes=now.slopes + secant)
            searches[rows[better]] = moved[better]
            if not persist:
                reach[rows[~quick]] = 0
                continue
            good, longest = gain > _GOOD_GAIN * (before - hoped), _REACH_IN_STEPS * size
            factor = np.where(good, _GROWN, np.where(fresh[rows], _SHRUNK, 1))
            reach[rows] = np.minimum(factor * reach[rows], longest + _RETRY_REACH * ~fresh[rows])
            crawling = better & ~quick & (gain < _CRAWL * np.min(self.tolerance))
            reach[rows[fresh[rows] & crawling]] = 0
            stale = ~quick & (better | ~fresh[rows]) & (reach[rows] > 0)
            self._refresh(searches, rows[stale])
            fresh[rows] = ~quick
        return searches

    def try_landing(self, points: Array, like: Searches) -> Searches:
        """Land from `points` with the targets and the slopes of other searches, or give up soon."""
        return self.land(self.begin(points, like.targets, like.slopes), _TRIAL_STEPS, persist=False)

    def _on_tangent(self, now: Searches, points: Array) -> Array:
        """The nearest allowed points on the planes that touch the level sets."""
        points = points + least_move(now.slopes, _along(now.slopes, now.points - points))
        points, allowed = self.space.confine(points, now.slopes)
        return np.where(allowed[:, None], points, now.points)

    def slide(self, searches: Searches, angle: float, steps: int) -> Searches:
        """Slide along the level set towards the centre, until it is square to it within `angle`.

        This is projected gradient descent with Barzilai and Borwein's step. Each trial lands again
        before it is judged, so a search holds a verified scenario at all times. In place.
        """
        active = self.reached(searches)
        rate, searches.stuck[:] = np.ones(len(searches)), False
        last_move, last_gradient = np.zeros((2, *searches.points.shape))
        self._refresh(searches, np.flatnonzero(active))
        for _ in range(steps):
            rows = np.flatnonzero(active)
            now, size = searches[rows], length(searches.points[rows]) + 1e-12
            gradient = now.points - self._on_tangent(now, np.zeros_like(now.points))
            tilt = length(gradient) / size + TINY
            squared = length(last_move[rows]) ** 2
            bend = np.einsum("br,br->b", last_move[rows], gradient - last_gradient[rows])
            spectral = squared / np.maximum(bend, squared / (_FASTER * rate[rows]) + TINY)
            rate[rows] = np.minimum(
                np.where(squared > 0, spectral, rate[rows]), _LONGEST_SLIDE / tilt
            )
            last_gradient[rows], last_move[rows] = gradient, 0
            going = (tilt > angle) & (rate[rows] * tilt > _LEAST_SLIDE * angle)
            active[rows], searches.stuck[rows] = going, tilt > max(_STUCK_TILT, angle)
            if not going.any():
                break
            rows, now = rows[going], now[going]
            points = self._on_tangent(now, now.points * (1 - rate[rows, None]))
            trial = self.try_landing(points, now)
            closer = self.reached(trial) & (length(trial.points) < length(now.points))
            trial.stuck = searches.stuck[rows]
            searches[rows[closer]] = trial[closer]
            self._refresh(searches, rows[closer])
            last_move[rows[closer]] = (trial.points - now.points)[closer]
            rate[rows[~closer]] /= _SLOWER
        return searches

    def ranked(self, searches: Searches) -> Searches:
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
            left &= length(points - points[first]) > _APART * sizes + _LEAST_REACH
        return searches[order[kept]]
