"""The search for the FORM design point of a target: on the surrogate, and then on the pricer.

1. Find the surrogate's design point, and refine the surrogate there (`metamodel`).
2. Move that point along its ray onto the pricer's target. If the surrogate cannot be trusted, run
   the local search on the pricer itself (`form`).
3. Restart from priced points in other regions of loss, and from the opposite side (`regions`).
4. Count the scenarios at or below the target (`frequency`).

A jump or a failed price calls for more random checks. After a jump the steps are repeated with a
search that needs no gradients (`edges`). `lowest` solves the inverse problem: the worst value
within a given distance.

References
----------
Hasofer and Lind (1974), Exact and invariant second-moment code format.
"""

from functools import partial

import numpy as np

from kfin.arrays import Array
from kfin.pricing.calls import failed_rows
from kfin.pricing.reverse.edges import SMALLEST_JUMP, follow_edge, has_jump
from kfin.pricing.reverse.form import closest_approach, local_search, solve_on_ray
from kfin.pricing.reverse.frequency import THOROUGH_CHECKS
from kfin.pricing.reverse.metamodel import NEIGHBOURHOOD, Metamodel
from kfin.pricing.reverse.regions import (
    FEW_STARTS,
    MANY_STARTS,
    distinct,
    is_new,
    multistart,
    nearer_of_both_sides,
    replace_by_nearer,
)
from kfin.pricing.reverse.response import NEARER, Goal, Response
from kfin.pricing.reverse.space import AXIAL_DISTANCE, TINY, length, shortened, unit
from kfin.pricing.store.valuer import refuse_failures

_PARALLEL = 0.997  # the cosine between two answers between which a third is interpolated
_OUT_OF_REACH = 1_000  # a loss that no scenario meets, in units of `Response.scale`


class Search:
    """The state of one call of `solve`, `ways`, `worst_loss` or `sample`.

    `real` is the pricer; for a table, its fit stands in. A simulated price may miss its target by
    the (P,) `noise`.
    """

    def __init__(self, metamodel: Metamodel, noise: Array) -> None:
        self.metamodel = metamodel
        self.sample = metamodel.sample
        self.real = metamodel.real
        self.space = metamodel.space
        self.noise = noise
        self.jumps = False

    def closest(self, goals: Goal) -> tuple[Array, Array]:
        """The design point of each of (T, P) goals, or its nearest miss, and the values there."""
        if not self._finds_jump():
            points = self._design_points(goals)
            self.frequencies(goals.targets)
        if self._finds_jump():
            self.frequencies(goals.targets)  # the scenarios that it prices are the best starts
            points = self._design_points(goals)
        values = self.real.values(points)
        reach = np.where(goals.meets(values), length(points), 2 * AXIAL_DISTANCE)
        self._refuse_nearer_failures(reach.max())
        return self._nearest_priced(goals, points, values)

    def ways(self, goals: Goal) -> tuple[Array, Array]:
        """The design point of each region that meets one goal, and the values there."""
        goal = goals.rows(0)
        points, values = self.closest(goals)
        if goal.meets(self.real.centre) or not goal.meets(values[0]):
            return points, values
        found = [points[0]]
        guide = self.metamodel.fit if self.metamodel.is_trusted else None
        count = MANY_STARTS + len(self.metamodel.design)
        for start in self.metamodel.design_points(goal, count):
            if is_new(start, found):
                found.append(local_search(self.real, goal, start, guide))
        found = multistart(self.real, goal, partial(self._search_from, goal), found, count, 0.7)
        points = np.array(distinct(self.real, goal, found))
        return points, self.real.values(points)

    def lowest(self, radius: float) -> tuple[Array, Array]:
        """The point of least value within `radius`, and that value.

        SLSQP gives a first answer, but stalls at a kink or a jump. So the target is then lowered by
        a step, and its design point sought: one within `radius` is a better answer. The step grows
        after a success and shrinks after a failure, as in a pattern search.
        """
        self._finds_jump()
        real = self.real
        is_trusted = self.metamodel.is_trusted and not real.delta
        is_on_fit = is_trusted or self.noise.max() > SMALLEST_JUMP
        response = self.metamodel.fit if is_on_fit else real
        floor = Goal(real.centre - _OUT_OF_REACH, -np.ones(1))
        point, value = self._closest_approach(response, floor, radius)
        if self.jumps:
            self.frequencies(value[None])
        is_thorough = self.jumps or is_on_fit
        count = MANY_STARTS if is_thorough else FEW_STARTS
        least = step = (1 - NEARER) * np.abs(real.centre - value) + 2 * response.tolerance
        while step >= least:
            goal = floor._replace(targets=value - step)
            search = partial(local_search, response, goal)
            found = multistart(
                response, goal, search, [search(point)], count, screen=not is_thorough
            )
            if found and length(found[0]) < radius:
                response.values(self.space.confine(radius * unit(found[0])))
            point, value = response.best(floor, radius)
            step = step * 4 if goal.meets(value) else step / 4
        self._refuse_nearer_failures(radius)
        return point, real.values(point) if is_on_fit else value

    def frequencies(self, targets: Array) -> Array:
        """(T, 3): the share of the scenarios at or below each target, and its interval."""
        return self.metamodel.frequencies(targets, self.noise, self.jumps)

    def _nearest_priced(self, goals: Goal, points: Array, values: Array) -> tuple[Array, Array]:
        """The answers, unless a nearer point was priced: that one, moved onto its target."""
        rows = replace_by_nearer(self.real, goals, points, values)
        if len(rows) and not self.jumps:
            guide = self.metamodel.fit
            ends, on_target = solve_on_ray(self.real, guide, goals.rows(rows), points[rows])
            on_target &= length(ends) <= length(points[rows])
            for row, end in zip(rows[on_target], ends[on_target], strict=True):
                points[row] = end
                values[row] = self.real.values(end)
        return points, values

    def _design_points(self, goals: Goal) -> Array:
        """The design points of (T, P) goals: the two extreme targets first, then those between.

        Between two answers that point alike, a third is interpolated and moved onto its target.
        """
        levels = goals.targets[:, :1]
        order = np.argsort(levels[:, 0])
        points = np.zeros((len(order), len(self.space.start)))
        solved = np.unique([0, len(order) - 1])
        points[order[solved]] = [self._design_point(goals.rows(row)) for row in order[solved]]
        while len(solved) < len(order):
            gaps = np.flatnonzero(np.diff(solved) > 1)
            middle = (solved[gaps] + solved[gaps + 1]) // 2
            below, rows, above = order[[solved[gaps], middle, solved[gaps + 1]]]
            share = (levels[rows] - levels[below]) / (levels[above] - levels[below] + TINY)
            points[rows] = points[below] + share * (points[above] - points[below])
            on_target = np.abs(np.vecdot(unit(points[below]), unit(points[above]))) > _PARALLEL
            on_target &= len(self.noise) == 1 and len(solved) > FEW_STARTS * self.jumps
            if on_target.any():
                some = rows[on_target]
                points[some], on_target[on_target] = solve_on_ray(
                    self.real, self.metamodel.fit, goals.rows(some), points[some]
                )
            for row in rows[~on_target]:
                points[row] = self._design_point(goals.rows(row))
            solved = np.union1d(solved, middle)
        return points

    def _design_point(self, goal: Goal) -> Array:
        """The design point for one target, or else the nearest miss."""
        real = self.real
        metamodel = self.metamodel
        if goal.meets(real.centre) and goal.meets(real.values(self.space.start)):
            return self.space.start
        starts, is_trusted = metamodel.refine(goal, self.jumps)
        guide = metamodel.fit if is_trusted else None
        found = [local_search(real, goal, start, guide) for start in starts[:1]]
        is_confirmed = found and length(found[0] - starts[0]) < NEIGHBOURHOOD
        if not (metamodel.is_trusted and is_confirmed):  # only real prices can show another region
            real.values(metamodel.design)
            if not (found and length(found[0]) < AXIAL_DISTANCE):
                real.values(self.space.axial_design(2 * AXIAL_DISTANCE))
        if not goal.meets(real.history()[1]).any():
            if metamodel.adaptive:
                self._check_thoroughly()
                self._finds_jump()
            self._closest_approach(real, goal, real.radius)
        count = MANY_STARTS if self.jumps else FEW_STARTS
        search = partial(self._search_from, goal)
        found = multistart(real, goal, search, found, count, screen=not self.jumps)
        if not found:
            return real.best(goal, real.radius)[0]
        return nearer_of_both_sides(real, goal, search, found)

    def _search_from(self, goal: Goal, start: Array) -> Array:
        """The pricer's design point near `start`. Where the book jumps, SLSQP wastes calls."""
        if self.jumps:
            return follow_edge(self.real, goal, [start])
        return local_search(self.real, goal, start)

    def _closest_approach(
        self, response: Response, goal: Goal, radius: float
    ) -> tuple[Array, Array]:
        """The point within `radius` that goes furthest towards the goal, and its values."""
        fit = self.metamodel.fit
        design = self.metamodel.design
        starts = design[np.argsort(-goal.margin(fit.values(design)))[:FEW_STARTS]]
        response.values(np.array([closest_approach(fit, goal, start, radius) for start in starts]))
        start, _ = response.best(goal, radius)
        response.values(closest_approach(response, goal, start, radius))
        return response.best(goal, radius)

    def _finds_jump(self) -> bool:
        """Look for a jump on the line through the priced point that the fit explains least."""
        has_failed = failed_rows(self.real.history()[1]).any()
        if self.metamodel.adaptive and (has_failed or self.noise.max() > SMALLEST_JUMP):
            self._check_thoroughly()
        if not (self.jumps or self.real.delta):
            worst = self.metamodel.least_explained()
            if worst is not None:  # the line runs from its mirror image, as the jump may be there
                self.jumps = has_jump(self.real, 2 * self.space.start - worst, worst)
        if self.jumps:
            self._check_thoroughly()
        return self.jumps

    def _check_thoroughly(self) -> None:
        """Raise the random checks to `THOROUGH_CHECKS`, and refit."""
        if self.sample.checks < THOROUGH_CHECKS:
            self.sample.check(THOROUGH_CHECKS)
            self.metamodel.refit()

    def _refuse_nearer_failures(self, radius: float) -> None:
        """Raise if the pricer, which failed somewhere, does so in a scenario or within `radius`."""
        points, values = self.real.history()
        failed = points[failed_rows(values)]
        failed = failed[np.argsort(length(failed))[:THOROUGH_CHECKS]]
        if len(failed):
            self.sample.price(np.unique(np.nan_to_num(self.sample.points @ failed.T).argmax(0)))
            rows = self.space.scenarios(self.space.confine(shortened(failed, radius)))
            refuse_failures(self.real.at(rows), rows)
