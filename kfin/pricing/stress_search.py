"""Where the searches of a reverse stress test start, and which of them the real pricer finishes."""

from dataclasses import dataclass, replace

import numpy as np

from kfin.checks import Array
from kfin.pricing.level_sets import LevelSets, Searches
from kfin.pricing.scenario_space import length

_ANCHORS = 6  # targets that get a full search; the others continue from their neighbours
_ROUGH, _FINE, _FINEST = 2e-2, 5e-3, 5e-4  # angles; a distance is off by about half the square


@dataclass(frozen=True)
class StressSearch:
    """Multi-start search on `rough`, finished on `exact`.

    `starts` are (S, R) points in all directions. `known` points were priced at `known_values`, and
    the first of them is the most plausible one allowed. A `partial` surrogate sees only some
    directions, so the most promising known points are always tried too.
    """

    rough: LevelSets
    exact: LevelSets
    starts: Array
    known: Array
    known_values: Array
    partial: bool

    def _progress(self, target: Array) -> Array:
        """How far each known value has gone from the centre's towards `target`: 1 is there."""
        wanted = target - self.known_values[0]
        return (self.known_values - self.known_values[0]) @ wanted / (wanted @ wanted + 1e-100)

    def _promising(self, target: Array, count: int) -> Array:
        """The centre, and the known points that pass `target` soonest or else come nearest."""
        progress = self._progress(target)
        passing = np.flatnonzero(progress >= 1)
        soonest = passing[np.argsort(length(self.known[passing]) / np.sqrt(progress[passing]))]
        nearest = np.argsort(length(self.known_values - target), kind="stable")
        return self.known[np.r_[0, np.r_[soonest[: count - 1], nearest][:count]]]

    @staticmethod
    def _descend(
        sets: LevelSets, starts: list[Array], targets: Array, angle: float, steps: int
    ) -> list[Searches]:
        """For each target, the distinct ends of the searches from its starts, the best first."""
        owners = np.repeat(np.arange(len(targets)), [len(points) for points in starts])
        searches = sets.land(sets.begin(np.vstack(starts), targets[owners]), steps)
        sets.slide(searches, angle, steps)
        return [sets.ranked(searches[owners == row]) for row in range(len(targets))]

    def ways(self, targets: Array, every: bool = False) -> list[Searches]:
        """For each target, the closest points on its level set: `every` one, or the contenders."""
        count = len(self.starts) if every and self.partial else 4
        starts = [np.vstack([self._promising(target, count), self.starts]) for target in targets]
        guesses = self._descend(self.rough, starts, targets, _ROUGH, 100 if every else 30)
        contenders = [guess.points for guess in guesses]
        if not every:
            contenders = [p[length(p) <= 1.1 * length(p[0]) + 1e-9][:3] for p in contenders]
        angle = _FINEST if every else _FINE
        found = self._descend(self.exact, contenders, targets, angle, 300)

        def misled(row: int) -> bool:
            guess, best = guesses[row].points[0], found[row][:1]
            moved = length(best.points[0] - guess) > 0.1 * length(guess) + 1e-3
            nearer = length(self.known) < 0.99 * length(best.points[0])
            passed = (self._progress(targets[row])[nearer] >= 1).any()
            return bool(self.partial or moved or passed or not self.exact.reached(best)[0])

        # Where the surrogate was wrong about one way, it may have hidden another.
        if rows := [row for row in range(len(targets)) if misled(row)]:
            again = [starts[row] if every else starts[row][:5] for row in rows]
            more = self._descend(self.exact, again, targets[rows], angle, 300)
            for row, searches in zip(rows, more, strict=True):
                found[row] = self.exact.ranked(Searches.join([found[row], searches]))
        return found

    def _best(self, targets: Array) -> Searches:
        batches = np.array_split(targets, 1 + len(targets) // 64)
        return Searches.join([ways[:1] for batch in batches for ways in self.ways(batch)])

    def closest(self, targets: Array) -> Searches:
        """The closest point for each target, or the nearest miss."""
        targets, inverse = np.unique(targets, axis=0, return_inverse=True)
        if targets.shape[1] > 1 or len(targets) <= _ANCHORS:
            return self._best(targets)[inverse.ravel()]
        levels = targets[:, 0]
        # The answers jump across the centre as the target passes its value.
        marks = np.append(np.linspace(levels[0], levels[-1], _ANCHORS), self.known_values[0])
        anchors = np.searchsorted(levels, marks)
        solved = np.unique(np.r_[anchors, anchors[-1] - 1].clip(0, len(levels) - 1))
        anchored = self._best(targets[solved])
        best = anchored[np.zeros(len(targets), int)]
        best[solved] = anchored
        while len(gaps := np.flatnonzero(np.diff(solved) > 1)):
            below, above = solved[gaps], solved[gaps + 1]
            middle = (below + above) // 2
            # Past a target that is out of reach, the nearest miss stays the same.
            inner = np.where(levels[middle] < self.known_values[0], above, below)
            best[middle] = replace(best[inner], targets=targets[middle])
            misses = levels[inner] - best.values[inner, 0]
            beyond = ~self.exact.reached(best[below]) & ~self.exact.reached(best[above])
            beyond &= misses * (levels[middle] - levels[inner]) > 0
            beyond &= np.abs(best.values[below] - best.values[above])[:, 0] < 1e-2
            if not beyond.all():
                below, above, rest = below[~beyond], above[~beyond], middle[~beyond]
                best[rest] = self._between(best[below], best[above], targets[rest])
            solved = np.union1d(solved, middle)
        return best[inverse.ravel()]

    def _between(self, below: Searches, above: Searches, targets: Array) -> Searches:
        """Solve scalar targets from the answers on either side: from both, if those differ."""
        sets, count = self.exact, len(targets)
        sizes = length(below.points) * length(above.points)
        alike = np.einsum("br,br->b", below.points, above.points) > 0.97 * sizes
        alike &= sets.reached(below) & sets.reached(above)
        share = alike[:, None] * (targets - below.targets) / (above.targets - below.targets)
        points = below.points + share * (above.points - below.points)
        slopes = below.slopes + share[:, :, None] * (above.slopes - below.slopes)
        owners = np.r_[np.arange(count), np.flatnonzero(~alike)]
        searches = sets.begin(
            np.vstack([points, above.points[~alike]]),
            targets[owners],
            np.vstack([slopes, above.slopes[~alike]]),
        )
        sets.slide(sets.land(searches), _ROUGH)
        best = Searches.join([sets.ranked(searches[owners == row])[:1] for row in range(count)])
        lost = ~sets.reached(best) & ((below.values <= targets) & (targets <= above.values))[:, 0]
        if lost.any():
            best[lost] = self._best(targets[lost])
        return best

    def lowest(self, radius: float) -> Searches:
        """The point of least value within `radius`, as a search that has reached that value."""
        floor = self.known_values[:1] - 1e5  # out of reach, so the nearest miss is the lowest point
        rough = replace(self.rough, radius=min(radius, self.rough.radius), tolerance=1e-3)
        exact = replace(self.exact, radius=radius)

        def descend(sets: LevelSets, points: Array) -> Searches:
            return sets.ranked(sets.land(sets.begin(points, floor.repeat(len(points), axis=0))))

        known = self._promising(floor[0], 3)
        guesses = descend(rough, np.vstack([known, self.starts]))
        best = descend(exact, np.vstack([guesses.points[:3], known]))[:1]
        for _ in range(10):
            # A descent stalls on a kink. If its value can be had nearer, there is room to go on.
            nearer = exact.slide(replace(best, targets=best.values)[[0]], _FINE).points
            if length(nearer[0]) >= 0.999 * length(best.points[0]):
                break
            again = descend(exact, nearer * radius / (length(nearer[0]) + 1e-100))
            if again.values[0, 0] >= best.values[0, 0]:
                break
            best = again
        return replace(best, targets=best.values)
