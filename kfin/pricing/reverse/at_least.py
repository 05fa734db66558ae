"""From "this value" to "at least this loss": the search past kinks and jumps, where slopes fail.

A convex region of loss lies wholly behind the plane that touches it at its nearest point. So a
priced point that meets a target, and is behind no answer's plane, shows another region. Its edge is
followed by Veinott's supporting planes.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from kfin.arrays import Array
from kfin.pricing.reverse.level_sets import NEARER, LevelSets, Searches
from kfin.pricing.reverse.space import TINY, length, unit

_GAP = 1e-8  # standard deviations between the two sides of an edge
_JUMP = 1e-4  # of the spread: more than a continuous book moves across that gap
_OVERSHOT = 1e-3  # of the spread: an answer that is further past its target can be nearer
_BUMP, _STEEPEST, _HALVINGS = 1e-4, 100, 16  # an edge's slopes: the step, their limit, their bits
_CUTS = 60  # planes for one region, and regions for one target, at most
_SETTLED = 1e-4  # of the distance: the gap to its lower bound at which an edge has been followed
_PUSHES = (1.001, 1.03, 1.3)  # tried in turn, to get from an edge into the region behind it
_DRAWN_IN = 0.98  # of a way's length: where it is seen to end
_REGIONS = 16  # that are followed for one question, though no point of theirs is nearer yet
_EXPLORED = 6  # targets that share those; the others learn from the points priced for them
_SAME_STORY = 0.9  # the cosine between two moves that tell the same story
_NOISE_SLACK = 3  # times the noise band: an overshoot that a lucky draw explains


class Goal(NamedTuple):
    """(P,) or (T, P) targets; a side of -1 asks for at most the target, and 1 for at least."""

    targets: Array
    sides: Array
    tolerance: Array | float

    def margin(self, values: Array) -> Array:
        """How far values are past their targets, in the instrument that is least so."""
        return (self.sides * (values - self.targets) + self.tolerance).min(axis=-1)

    def meets(self, values: Array) -> np.ndarray:
        """Whether they are at or past their targets, in every instrument."""
        return self.margin(values) >= 0

    def to_beat(self, answers: Searches) -> Array:
        """The lengths within which a point that meets its target is better than each answer."""
        return np.where(self.meets(answers.values), NEARER * length(answers.points), np.inf)

    def row(self, row: int) -> "Goal":
        """One target of several."""
        return Goal(self.targets[row], self.sides[row], self.tolerance)


@dataclass(frozen=True)
class AtLeast:
    """Corrects the answers of `exact`, by the points that it has priced past any `noise`."""

    exact: LevelSets
    noise: Array | float = 0.0

    def settle(self, found: Searches, goals: Goal, rugged: bool = False) -> Searches:
        """One answer for each goal, than which no priced point is nearer. In place.

        One other region is tried too, or many if the book is too `rugged` for its surrogate.
        """
        mildest = np.argsort((goals.sides * goals.targets).sum(axis=1))
        some = np.unique(np.linspace(len(found) - 1, 0, _EXPLORED if rugged else 1).astype(int))
        extra, milder = np.zeros(len(found), int), None
        extra[mildest[some]] = _REGIONS // max(len(some), 2) if rugged else 1
        # Slopes leave an answer too far out past a jump, on a wide tick, or with several targets.
        slack = goals.margin(found.values) + np.max(self.exact.tolerance)
        slack -= _NOISE_SLACK * np.max(self.noise)
        found.stuck[:] |= goals.meets(found.values) & (
            (slack > _OVERSHOT) | ~self.exact.reached(found)
        )
        found.stuck[:] |= goals.targets.shape[1] > 1
        for row in mildest[(self._beaten(found, goals) | found.stuck | (extra > 0))[mildest]]:
            goal = goals.row(row)
            # What is best for a milder target, and meets this one, is best for it too.
            if (
                milder is not None
                and goals.row(milder).meets(goal.targets)
                and goal.meets(found.values[milder])
            ):
                found[[row]] = found[[milder]]
            else:
                found[[row]] = self._regions(found[[row]], goal, extra[row])[:1]
            milder = row
        return found

    def stories(self, ways: Searches, goal: Goal) -> Searches:
        """Ways that are not near-copies, the nearest first, with those that lie past a jump."""
        # Where the loss holds nearer in too, the search came upon the target from its far side.
        far = goal.meets(self.exact.values(self._scaled(ways.points, _DRAWN_IN)))
        ways = self._regions(ways[~far | (np.arange(len(ways)) == 0)], goal, _REGIONS)
        kept = [0]
        for row in np.flatnonzero(goal.meets(ways.values))[1:]:
            point, others = ways.points[row], ways.points[kept]
            if (unit(others) @ unit(point)).max() < _SAME_STORY:
                between = self._scaled((point + others) / 2, 1 / _DRAWN_IN)
                kept += [] if goal.meets(self.exact.values(between)).any() else [row]
        return ways[kept]

    def _scaled(self, points: Array, factors: Array | float) -> Array:
        start = self.exact.space.start
        return self.exact.space.project(start + factors * (points - start), self.exact.radius)

    def _beaten(self, found: Searches, goals: Goal) -> np.ndarray:
        """The answers within whose length each instrument has been seen to meet its target."""
        points, values = self.exact.seen()
        order = np.argsort(length(points))
        last = np.searchsorted(length(points)[order], goals.to_beat(found)) - 1
        least, most = (ufunc.accumulate(values[order])[last] for ufunc in (np.fmin, np.fmax))
        return (last >= 0) & goals.meets(np.where(goals.sides < 0, least, most))

    def _regions(self, ways: Searches, goal: Goal, extra: int) -> Searches:
        """`ways`, with the nearest point of each region seen to be nearer and of `extra` others."""
        for row in np.flatnonzero(ways.stuck).tolist():
            if (inner := self._behind(ways.points[row], goal, _PUSHES[1:])) is not None:
                edge = self._follow_edge(inner, goal)
                if length(edge.points[0]) < goal.to_beat(ways[[row]]):
                    ways[[row]] = edge
            ways.stuck[row] = False
        planes = ways.points[goal.meets(ways.values)]
        sure = goal._replace(tolerance=goal.tolerance - 2 * self.noise)
        for turn in range(_CUTS):
            points, values = self.exact.seen()
            leads = length(points) < goal.to_beat(ways).min()
            if turn < extra:
                leads |= (points @ planes.T < _SAME_STORY * length(planes) ** 2).all(axis=1)
            if not len(leads := np.flatnonzero(leads & sure.meets(values))):
                break
            lead = leads[[length(points[leads]).argmin()]]
            if self._meets(points[lead][0], goal):
                edge = self._follow_edge(points[lead][0], goal)
            else:  # a table's row, which its smooth fit does not meet
                edge = replace(ways[[0]], points=points[lead], values=values[lead])
            ways = Searches.join([ways, edge])
            planes = np.vstack([planes, edge.points, points[lead]])
        return ways[np.argsort(goal.to_beat(ways), kind="stable")]

    def _meets(self, point: Array, goal: Goal) -> bool:
        return bool(goal.meets(self.exact.values(point[None]))[0])

    def _behind(self, point: Array, goal: Goal, pushes: tuple[float, ...]) -> Array | None:
        """The first that meets the goal, of the point pushed outwards by each factor."""
        pushed = self._scaled(point[None], np.c_[list(pushes)])
        return next((inner for inner in pushed if self._meets(inner, goal)), None)

    def _follow_edge(self, witness: Array, goal: Goal) -> Searches:
        """The nearest point of the region around one that meets the goal."""
        if self._meets(witness, strict := goal._replace(tolerance=0.0)):
            goal = strict
        space, best = self.exact.space, witness
        outer, inner, normals, levels = space.start, witness, list[Array](), list[float]()
        for _ in range(_CUTS):
            if self._meets(outer, goal):  # the edge bends away from its planes: start afresh
                best = min(best, outer, key=length)
                if not normals:
                    break
                outer, inner, witness, normals, levels = space.start, outer, outer, [], []
            inside, outside = self._crossing(outer, inner, goal)
            best = min(best, inside, key=length)
            if normals and length(best) <= (1 + _SETTLED) * length(outer):
                break
            normals.append(unit(self._normal(inside, outside, goal)))
            levels.append(float(normals[-1] @ inside))
            nearest = space.shortest(np.array(normals), np.array(levels))
            if nearest is None or length(best) <= (1 + _SETTLED) * length(nearest):
                break
            outer, behind = nearest, self._behind(nearest, goal, (1, *_PUSHES))
            inner = witness if behind is None else behind
        return self.exact.begin(best[None], goal.targets[None])

    def _crossing(self, outside: Array, inside: Array, goal: Goal) -> tuple[Array, Array]:
        """The two sides of the edge between two points."""
        sides = {True: inside, False: outside}

        def margin(share: float) -> float:
            point = (1 - share) * outside + share * inside
            past = np.nan_to_num(goal.margin(self.exact.values(point[None]))[0], nan=-1)
            sides[bool(past >= 0)] = point
            return float(past + TINY)

        if margin(0) < 0 < margin(1):
            brentq(margin, 0, 1, xtol=_GAP / length(inside - outside), disp=False)
        return sides[True], sides[False]

    def _normal(self, inside: Array, outside: Array, goal: Goal) -> Array:
        """The way into the region: the gradient, or at a jump how each column's bump shifts it."""
        sets, space = self.exact, self.exact.space
        values = sets.values(np.array([inside, outside]))
        if (np.ptp(values, axis=0) <= _JUMP + 2 * sets.tolerance).all():
            binding = np.argmin(goal.sides * (values[0] - goal.targets))
            return goal.sides[binding] * sets.slopes(inside[None], values[:1])[0, binding]

        def meets(coordinates: Array) -> np.ndarray:
            return goal.meets(sets.surface.prices(space.at(coordinates)) / sets.spread)

        free, inward = space.loadings.any(axis=0), unit(inside - outside) @ space.loadings
        steps = _BUMP * np.where(space.scenarios(inside[None])[0] < space.high, 1, -1) * space.scale
        bumped = space.coordinates(inside) + np.diag(steps)[free]
        entered, left = meets(bumped - length(inside - outside) * inward), ~meets(bumped)
        far = _STEEPEST * _BUMP
        low, high, moved = -far * entered, far * left, entered | left
        for _ in range(_HALVINGS if moved.any() else 0):
            middle, within = (low + high) / 2, moved.copy()
            within[moved] = meets(bumped[moved] + middle[moved, None] * inward)
            low, high = np.where(within, [low, middle], [middle, high])
        return space.loadings[:, free] @ (-(low + high) / 2 / steps[free])
