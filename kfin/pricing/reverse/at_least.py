"""From "this value" to "at least this loss": the search past a jump, where slopes say nothing.

Any priced point that meets a target, and is nearer than its answer, shows that answer to be wrong.
From there the edge of the region that meets the target is found by bisection, and followed by
Veinott's supporting planes.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kfin.checks import Array
from kfin.pricing.reverse.level_sets import NEARER, LevelSets, Searches
from kfin.pricing.reverse.search import FINE, PROBES
from kfin.pricing.reverse.space import TINY, length, unit

_GAP = 1e-8  # standard deviations between the two sides of an edge
_JUMP = 1e-4  # of the spread: more than a continuous book moves across that gap
_BUMP, _STEEPEST, _HALVINGS = 1e-4, 100, 16  # an edge's slopes: the step, their limit, their bits
_CUTS = 30
_SETTLED = 1e-4  # of the distance: the gap to its lower bound at which an edge has been followed
_PUSHES = (1, 1.001, 1.03, 1.3)  # tried in turn, to get from a plane into the region behind it
_DRAWN_IN = 0.98  # of an answer's length: where a better one is looked for
_SURPRISE = 5  # times the change that the slopes foretell: a jump
_LEADS = 200  # of the known points that meet a target: the nearest, which are ranked for probing
_PROBED_TARGETS = 6  # the others learn from the points priced for these
UNSETTLED = 0.1  # the tilt of a search that ran out of steps: its distance is then off by 0.5%
_SAME_STORY = 0.9  # the cosine between two moves that tell the same story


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


def _distinct(points: Array, count: int) -> Array:
    """The first `count` points that each lie in a new direction."""
    kept: list[Array] = []
    while len(points) and len(kept) < count:
        kept.append(points[0])
        points = points[1:][unit(points[1:]) @ unit(points[0]) < _SAME_STORY]
    return np.reshape(kept, (-1, points.shape[1]))


@dataclass(frozen=True)
class AtLeast:
    """Corrects the answers of `exact`, by what it has priced. `rough` ranks what else to price."""

    exact: LevelSets
    rough: LevelSets
    known: Array
    known_values: Array

    def settle(self, found: Searches, goals: Goal) -> Searches:
        """One answer for each goal, than which no priced point is nearer. In place."""
        mildest = np.argsort((goals.sides * goals.targets).sum(axis=1))
        probed = mildest[np.linspace(0, len(found) - 1, _PROBED_TARGETS).astype(int)]
        for row in np.unique(probed):
            self._probe(found[[row]], goals.row(row), PROBES)
        if goals.targets.shape[1] > 1:
            for row in range(len(found)):
                found[[row]] = self._release(found[[row]], goals.row(row))
        settled: list[int] = []
        for row in mildest[(self._beaten(found, goals) | found.stuck)[mildest]]:
            goal = goals.row(row)
            # What is best for a milder target, and meets this one, is best for it too.
            milder = [r for r in settled[-1:] if goals.row(r).meets(goal.targets)]
            if milder and goal.meets(found.values[milder[0]]):
                found[[row]] = found[milder]
            else:
                found[[row]] = self._improve(found[[row]], goal)
            settled.append(row)
        return found

    def stories(self, ways: Searches, goal: Goal) -> Searches:
        """Ways that are not near-copies, the nearest first, with those that lie past a jump."""
        best = self.settle(ways[[0]], Goal(goal.targets[None], goal.sides[None], goal.tolerance))
        if not goal.meets(best.values[0]):
            return best
        # Where the loss holds nearer in too, the search came upon the target from its far side.
        far = goal.meets(self.exact.values(self._scaled(ways.points, _DRAWN_IN)))
        leads = np.vstack([self._leads(goal), ways.points[far]])
        ways = self._different(Searches.join([best, ways[goal.meets(ways.values) & ~far]]), goal)
        for lead in _distinct(leads[np.argsort(length(leads))], PROBES):
            if self._is_new(lead, ways.points[length(ways.points) <= length(lead)], goal):
                ways = self._different(Searches.join([ways, self._descend(lead, goal)]), goal)
        return ways

    def _leads(self, goal: Goal) -> Array:
        rows = np.flatnonzero(goal.meets(self.known_values))
        return self.known[rows[np.argsort(length(self.known[rows]))[:_LEADS]]]

    def _different(self, ways: Searches, goal: Goal) -> Searches:
        kept: list[int] = []
        for row in np.argsort(length(ways.points), kind="stable"):
            if self._is_new(ways.points[row], ways.points[kept], goal):
                kept.append(row)
        return ways[kept]

    def _is_new(self, point: Array, others: Array, goal: Goal) -> bool:
        """A story of its own points elsewhere, and the loss lets up on the way to each other."""
        if not len(others) or (unit(others) @ unit(point)).max() > _SAME_STORY:
            return not len(others)
        between = self._scaled((point + others) / 2, 1 / _DRAWN_IN)
        return not goal.meets(self.exact.values(between)).any()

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

    def _probe(self, best: Searches, goal: Goal, count: int) -> None:
        """Price the known points that meet the goal, drawn in to just inside the answer."""
        if goal.meets(best.values[0]) and len(self.known):
            leads = np.vstack([best.points, self._leads(goal)])
            sizes = length(leads - self.exact.space.start)[:, None] + TINY
            leads = self._scaled(leads, _DRAWN_IN * sizes[0] / sizes)
            likeliest = np.argsort(-goal.margin(self.rough.values(leads)))
            self.exact.values(_distinct(leads[likeliest], count))

    def _improve(self, best: Searches, goal: Goal) -> Searches:
        if best.tilt[0] > UNSETTLED or self._is_against_a_jump(best):
            best = self._follow_edge(best.points[0], goal)
        for _ in range(_CUTS):
            points, values = self.exact.seen()
            nearer = np.flatnonzero(goal.meets(values) & (length(points) < goal.to_beat(best)))
            if not len(nearer):
                break
            witness = nearer[[length(points[nearer]).argmin()]]
            best = self._descend(points[witness][0], goal)
            if not goal.meets(best.values[0]):  # a table's row, which its smooth fit does not meet
                return replace(best, points=points[witness], values=values[witness])
            self._probe(best, goal, 4 * PROBES)  # where there is one jump there are often more
        return best

    def _is_against_a_jump(self, search: Searches) -> bool:
        if not search.stuck[0]:
            return False
        inward = self._scaled(search.points, _DRAWN_IN)
        foretold = np.abs(search.slopes[0] @ (inward - search.points)[0])
        change = np.abs(self.exact.values(inward) - search.values)
        return bool((change > _SURPRISE * foretold + 2 * self.exact.tolerance).any())

    def _descend(self, point: Array, goal: Goal) -> Searches:
        """The nearest point of the region around one that meets the goal."""
        inside, _, jumps = self._crossing(self.exact.space.start, point, goal)
        if jumps or len(goal.targets) > 1:
            return self._follow_edge(point, goal)
        sets = self.exact
        found = sets.slide(sets.land(sets.begin(inside[None], goal.targets[None])), FINE)
        if not goal.meets(found.values[0]) or length(found.points[0]) > length(point):
            return sets.begin(inside[None], goal.targets[None])
        return self._follow_edge(found.points[0], goal) if self._is_against_a_jump(found) else found

    def _meets(self, point: Array, goal: Goal) -> bool:
        return bool(goal.meets(self.exact.values(point[None]))[0])

    def _crossing(self, outside: Array, inside: Array, goal: Goal) -> tuple[Array, Array, bool]:
        """The two sides of the edge between two points, and whether the value jumps there."""
        while length(inside - outside) > _GAP:
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if self._meets(middle, goal) else (inside, middle)
        change = np.ptp(self.exact.values(np.array([inside, outside])), axis=0)
        return inside, outside, not (change <= _JUMP + 2 * self.exact.tolerance).all()

    def _follow_edge(self, witness: Array, goal: Goal) -> Searches:
        space, best = self.exact.space, witness
        outer, inner, normals, levels = space.start, witness, list[Array](), list[float]()
        for _ in range(_CUTS):
            inside, outside, jumps = self._crossing(outer, inner, goal)
            best = min(best, inside, key=length)
            if normals and length(best) <= (1 + _SETTLED) * length(outer):
                break
            normals.append(unit(self._normal(inside, outside, jumps, goal)))
            levels.append(float(normals[-1] @ inside))
            nearest = space.shortest(np.array(normals), np.array(levels))
            if nearest is None or length(best) <= (1 + _SETTLED) * length(nearest):
                break
            pushed = [*self._scaled(nearest[None], np.c_[list(_PUSHES)]), witness]
            outer, inner = nearest, next((p for p in pushed if self._meets(p, goal)), witness)
            if length(inner - outer) < _GAP:  # the edge bends away from its planes: start afresh
                outer, best, normals, levels = space.start, inner, [], []
        return self.exact.begin(best[None], goal.targets[None])

    def _normal(self, inside: Array, outside: Array, jumps: bool, goal: Goal) -> Array:
        """The way into the region: the gradient, or at a jump how each column's bump shifts it."""
        sets, space = self.exact, self.exact.space
        if not jumps:
            values = sets.values(inside[None])
            binding = np.argmin(goal.sides * (values[0] - goal.targets))
            return goal.sides[binding] * sets.slopes(inside[None], values)[0, binding]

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

    def _release(self, search: Searches, goal: Goal) -> Searches:
        """Let instruments pass their targets, where that is nearer than holding each at its own."""
        now = search
        for _ in range(_CUTS):
            slopes = goal.sides[:, None] * now.slopes[0]
            levels = goal.sides * (goal.targets - now.values[0]) + slopes @ now.points[0]
            sizes = length(slopes) + TINY
            point = self.exact.space.shortest(unit(slopes), np.nan_to_num(levels / sizes))
            if point is None:
                break
            if goal.meets(now.values[0]) and length(point - now.points) <= _SETTLED * length(point):
                break
            now = self.exact.begin(point[None], search.targets)
        nearer = length(now.points[0]) < NEARER * length(search.points[0])
        better = goal.meets(now.values[0]) and (nearer or not goal.meets(search.values[0]))
        return now if better else search
