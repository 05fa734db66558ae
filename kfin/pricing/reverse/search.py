"""Where the searches of a reverse stress test start, and which of them the real pricer finishes."""

from dataclasses import dataclass, replace

import numpy as np

from kfin.arrays import Array
from kfin.pricing.reverse.level_sets import NEARER, LevelSets, Searches
from kfin.pricing.reverse.space import TINY, length

_ANCHORS = 6  # targets that get a full search; the others continue from their neighbours
_BATCH = 64  # targets searched at once
_ROUGH, _FINE, _FINEST = 2e-2, 5e-3, 5e-4  # angles; a distance is off by about half the square
_FEW_STEPS, _MANY_STEPS, _ALL_STEPS = 30, 100, 300  # to rank guesses, to list ways, to finish
_PROMISING = 4  # known points that join the starts
_CONTENDERS, _CONTENDING = 3, 1.1  # guesses that the pricer finishes, within this ratio of the best
_MISLED = 0.02  # of its length: a trusted guess that the pricer moves further has wrong slopes
_CHECKED = 0.1  # the angle to which that one is finished, which is 0.5% of the distance
_SAME_WAY = 0.97  # the cosine between two answers between which a third is interpolated
_SAME_LINE = 0.999  # the cosine at which that third is right as it stands, with no slopes paid for
_SAME_MISS = 1e-2  # of the spread
_BOTTOMLESS = 1e5  # spreads below the centre's value, where no book goes


@dataclass(frozen=True)
class StressSearch:
    """Multi-start search on `rough`, finished on `exact`.

    `starts` are (S, R) points in all directions. `known` points were priced at `known_values`, and
    the first of them is the most plausible one allowed.
    """

    rough: LevelSets
    exact: LevelSets
    starts: Array
    known: Array
    known_values: Array

    def _progress(self, target: Array) -> Array:
        """How far each known value has gone from the centre's towards `target`: 1 is there."""
        wanted = target - self.known_values[0]
        return (self.known_values - self.known_values[0]) @ wanted / (wanted @ wanted + TINY)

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
        starts = [np.vstack([self._promising(goal, _PROMISING), self.starts]) for goal in targets]
        steps = _MANY_STEPS if every else _FEW_STEPS
        guesses = self._descend(self.rough, starts, targets, _ROUGH, steps)
        contenders = [guess.points for guess in guesses]
        if not every:
            contenders = [
                p[length(p) <= _CONTENDING * length(p[0])][:_CONTENDERS] for p in contenders
            ]
        return self._descend(
            self.exact, contenders, targets, _FINEST if every else _FINE, _ALL_STEPS
        )

    def _best(self, targets: Array) -> Searches:
        batches = np.array_split(targets, 1 + len(targets) // _BATCH)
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
            beyond &= np.abs(best.values[below] - best.values[above])[:, 0] < _SAME_MISS
            if not beyond.all():
                below, above, rest = below[~beyond], above[~beyond], middle[~beyond]
                best[rest] = self._between(best[below], best[above], targets[rest])
            solved = np.union1d(solved, middle)
        return best[inverse.ravel()]

    def _between(self, below: Searches, above: Searches, targets: Array) -> Searches:
        """Solve scalar targets from the answers on either side: from both, if those differ."""
        sets, count = self.exact, len(targets)
        sizes = length(below.points) * length(above.points)
        cosines = np.einsum("br,br->b", below.points, above.points) / (sizes + TINY)
        alike = (cosines > _SAME_WAY) & sets.reached(below) & sets.reached(above)
        share = alike[:, None] * (targets - below.targets) / (above.targets - below.targets)
        points = below.points + share * (above.points - below.points)
        slopes = below.slopes + share[:, :, None] * (above.slopes - below.slopes)
        owners = np.r_[np.arange(count), np.flatnonzero(~alike)]
        searches = sets.begin(
            np.vstack([points, above.points[~alike]]),
            targets[owners],
            np.vstack([slopes, above.slopes[~alike]]),
        )
        sets.land(searches)
        smooth = alike & (cosines > _SAME_LINE) & ~below.stuck & ~above.stuck
        if len(rest := np.flatnonzero(~smooth[owners])):
            searches[rest] = sets.slide(searches[rest], _ROUGH, _ALL_STEPS)
        best = Searches.join([sets.ranked(searches[owners == row])[:1] for row in range(count)])
        lost = ~sets.reached(best) & ((below.values <= targets) & (targets <= above.values))[:, 0]
        if lost.any():
            best[lost] = self._best(targets[lost])
        return best

    def lowest(self, radius: float) -> Searches:
        """The point of least value that slopes lead to within `radius`."""
        floor = self.known_values[:1] - _BOTTOMLESS  # so the nearest miss is the lowest point
        rough = replace(self.rough, radius=min(radius, self.rough.radius), tolerance=1 - NEARER)
        exact = replace(self.exact, radius=radius)

        def descend(sets: LevelSets, points: Array) -> Searches:
            return sets.ranked(sets.land(sets.begin(points, floor.repeat(len(points), axis=0))))

        known = self._promising(floor[0], _CONTENDERS)
        guesses = descend(rough, np.vstack([known, self.starts]))
        return descend(exact, np.vstack([guesses.points[:_CONTENDERS], known]))[:1]

    def confirm(self, guesses: Searches, moving: np.ndarray) -> Searches:
        """Answers from a surrogate that can be trusted, landed with the real pricer's values.

        Those not `moving` are only priced. Slopes are paid for where a landing fails or goes far.
        """
        found = self.exact.begin(guesses.points, guesses.targets, guesses.slopes)
        if moving.any():
            found[moving] = self.exact.try_landing(guesses.points[moving], guesses[moving])
        misled = length(found.points - guesses.points) > _MISLED * length(guesses.points)
        for row in np.flatnonzero(moving & (misled | ~self.exact.reached(found))).tolist():
            starts, target = [found.points[[row]]], found.targets[[row]]
            found[[row]] = self._descend(self.exact, starts, target, _CHECKED, _FEW_STEPS)[0][:1]
        return found
