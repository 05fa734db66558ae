"""One question to a fitted reverse stress test: its searches, what it has priced, and its bill."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kfin.checks import Array, ConvergenceError, Labels
from kfin.pricing.paid import Purse, refuse_failures
from kfin.pricing.reverse.at_least import UNSETTLED, AtLeast, Goal
from kfin.pricing.reverse.attribution import factor_parts
from kfin.pricing.reverse.frequency import Census
from kfin.pricing.reverse.level_sets import NEARER, LevelSets, Searches
from kfin.pricing.reverse.result import StressResult, Values
from kfin.pricing.reverse.search import StressSearch
from kfin.pricing.reverse.space import TINY, length
from kfin.results import labelled

if TYPE_CHECKING:
    from kfin.pricing.reverse.model import ReverseStress

_ROUGH_TOLERANCE = 1e-4  # of the spread: finer than a surrogate is right
_TRAINED_DISTANCE = 10  # further out, only the real pricer is asked
_SUSPECTS = 16  # scenarios that are priced because they are nearer than an answer, and may meet it
_MOST_FAILURES = 0.05  # of the checked scenarios; with more, the pricer does not know the market


class Inquiry:
    """Values are in units of the model's spread.

    A fitted book's surrogates are `trusted`: the whole search runs on them, and the real pricers
    only land its answers. A surrogate of one pricer merely says where to start.
    """

    def __init__(self, model: "ReverseStress") -> None:
        self.model, self.space, self.spread = model, model.space_, model.spread_
        self.purse, self.trusted = Purse(n_jobs=model.n_jobs), model.surrogate_ is None
        surrogate, real = model.surfaces(self.purse)
        radius, known = model.radius(self.space), (model.known_, model.known_prices_ / self.spread)
        trained = min(radius, _TRAINED_DISTANCE + float(length(self.space.start)))
        self.rough = LevelSets(surrogate, self.space, self.spread, _ROUGH_TOLERANCE, trained)
        self.exact = LevelSets(
            real, self.space, self.spread, model.tolerance_ / self.spread, radius, [known]
        )
        self.search = self.paid = StressSearch(self.rough, self.exact, model.starts_, *known)
        if self.trusted:
            self.exact.priced.clear()  # type: ignore[union-attr]
            self.search = replace(self.paid, exact=replace(self.rough, priced=[known]))
        self.edges = AtLeast(self.search.exact, self.rough, *known)
        self.origin_values = real.prices(model.origin_[None])
        refuse_failures(self.origin_values, model.origin_[None])

    def goals(self, targets: Array) -> Goal:
        """A target below the origin's value is a loss, and one above it a gain."""
        reference = self.origin_values[0] / self.spread
        if self.model.origin is None and not self.space.distance(self.space.start):
            reference = self.search.known_values[0]  # the mean, as plausibility sees it
        return Goal(targets, np.where(targets > reference, 1, -1), self.exact.tolerance)

    @cached_property
    def census(self) -> Census:
        """The given scenarios, with the checks among them priced."""
        model = self.model
        census = Census(
            model.scenarios_,
            model.prices_ / self.spread,
            self.exact.surface,
            self.spread,
            model.seed_,
        )
        points, values = self.exact.seen()
        misses = np.nan_to_num(np.abs(values - self.rough.values(points)).max(axis=1))
        if model.from_table_:
            census.priced[:] = True
        elif self.trusted:
            census.misses = np.sort(misses)
        else:
            census.check(model.checks, misses[length(points) <= self.space.extent].max(initial=0))
            if census.failed.sum() > max(1, _MOST_FAILURES * census.checks):
                failed = np.where(census.failed, np.nan, 0)
                refuse_failures(failed[census.priced], model.scenarios_[census.priced])
        return census

    @cached_property
    def _given(self) -> Array:
        return self.space.points(self.model.scenarios_)

    def closest(self, goals: Goal) -> Searches:
        """The nearest point that meets each goal, or the nearest miss."""
        already = goals.meets(self.search.known_values[0])
        found = self.search.closest(
            np.where(already[:, None], self.search.known_values[0], goals.targets)
        )
        if self.trusted:
            found = self.edges.settle(found, goals._replace(tolerance=_ROUGH_TOLERANCE))
            found = self.paid.confirm(replace(found, targets=goals.targets.copy()))
        return self.vetted(found, goals)

    def ways(self, goals: Goal) -> Searches:
        """The different ways to meet one goal."""
        goal = goals.row(0)
        if goal.meets(self.search.known_values[0]):
            return self.closest(goals)
        ways = self.search.ways(goals.targets, every=True)[0]
        if self.trusted:
            ways = self.paid.confirm(
                self.edges.stories(ways, goal._replace(tolerance=_ROUGH_TOLERANCE))
            )
        ways = Searches.join([self.vetted(ways[[0]], goals), ways])
        return self.edges.stories(ways, goal) if not self.trusted else ways[self._apart(ways, goal)]

    def _apart(self, ways: Searches, goal: Goal) -> np.ndarray:
        _, first = np.unique(length(ways.points), return_index=True)
        met = first[goal.meets(ways.values[first])]
        return met if len(met) else first[:1]

    def lowest(self, radii: Array) -> Searches:
        """The point of least value within each radius."""
        if not self.trusted:
            self._show(self.census.priced)
        found = Searches.join([self.search.lowest(radius) for radius in radii])
        if self.trusted:
            found = self.exact.begin(found.points, found.targets, found.slopes)
        return replace(found, targets=found.values)

    def _show(self, priced: np.ndarray) -> None:
        """Let the searches see the given scenarios that have been priced."""
        rows = priced & ~self.census.failed & ~np.isnan(self._given[:, 0])
        self.exact.priced.append((self._given[rows], self.census.values[rows]))  # type: ignore[union-attr]

    def vetted(self, found: Searches, goals: Goal) -> Searches:
        """The answers, once no priced point or suspect scenario that meets a goal is nearer."""
        census, sizes = self.census, length(self._given)
        reach = np.where(goals.meets(found.values), NEARER * length(found.points), np.inf)
        for row in range(0 if census.priced.all() else len(found)):
            census.settle((goal := goals.row(row)).targets)
            nearer = np.flatnonzero((sizes < reach[row]) & ~census.priced)
            margins = goal.margin(census.predicted[nearer])
            likeliest = np.argsort(-margins)[:_SUSPECTS]
            census.price(nearer[likeliest[margins[likeliest] > -census.misses[-1]]])
        self._show(census.priced)
        edges = self.edges
        if self.trusted:  # its known points were never priced, so they are no leads
            edges = AtLeast(self.exact, self.rough, edges.known[:0], edges.known_values[:0])
        found = edges.settle(found, goals)
        self._refuse_blind_spots(found, goals)
        return found

    def _refuse_blind_spots(self, found: Searches, goals: Goal) -> None:
        """A failure of the pricer matters where the surrogate sees a better answer."""
        points, values = self.exact.seen()
        if len(failed := points[np.isnan(values).any(axis=1)]):
            reach = np.where(
                goals.meets(found.values), NEARER * length(found.points), _TRAINED_DISTANCE
            )
            better = goals.meets(self.rough.values(failed)[:, None]) & (
                length(failed)[:, None] < reach
            )
            blind = self.space.scenarios(failed[better.any(axis=1)])
            refuse_failures(np.full(len(blind), np.nan), blind)

    def result(self, found: Searches, goals: Goal, index: Labels | None) -> StressResult:
        """The answers in the user's units and labels, with their evidence."""
        if found.tilt.max() > UNSETTLED:
            raise ConvergenceError("The search", found.tilt.max(), "Is the pricer smooth?")
        model, reached, start = self.model, goals.meets(found.values), self.origin_values.sum()
        targets, values = goals.targets * self.spread, found.values * self.spread
        scenarios = np.where(reached[:, None], self.space.scenarios(found.points), np.nan)
        errors, parts, pnl = (
            values - targets,
            np.full_like(scenarios, np.nan),
            values.sum(1) - start,
        )
        if reached.any():
            parts[reached] = factor_parts(
                self.rough, self.exact, found[reached], model.origin_, start, self.trusted
            )
            if model.from_table_ and model.surrogate_:
                errors[reached] = model.surrogate_.errors(scenarios[reached])
        for target in goals.targets:
            self.census.settle(target)
        frequency = np.array(list(map(self.census.frequency, goals.targets)))
        moves, is_price = scenarios - model.origin_, (self.space.low > 0) & (self.space.scale > 0)
        trades, desks = self._by_trade(scenarios, reached, index) if self.trusted else (None, None)
        plain = model.columns_ is None and index is None

        def per_row(part: Array, *columns: Labels | None) -> Values:
            return part if plain else labelled(part, index, *columns)

        def per_instrument(part: Array) -> Values:
            return per_row(part[:, 0]) if model.is_scalar_ else per_row(part, model.instruments_)

        return StressResult(
            targets=per_instrument(targets),
            scenarios=per_row(scenarios, model.columns_),
            value=per_instrument(values),
            error=per_instrument(errors),
            distance=per_row(np.where(reached, self.space.distance(found.points), np.nan)),
            reached=per_row(reached),
            frequency=per_row(frequency[:, 0]),
            frequency_interval=per_row(frequency[:, 1:], ["low", "high"]),
            origin=model.origin_.copy()
            if plain
            else labelled(model.origin_.copy(), model.columns_),
            origin_name="scenarios' mean" if model.origin is None else "today",
            moves=per_row(moves, model.columns_),
            percent_moves=per_row(
                100 * moves / np.where(is_price, model.origin_ + TINY, np.nan), model.columns_
            ),
            pnl=per_row(pnl),
            shares=per_row(
                parts / np.where(np.abs(pnl) > model.tolerance_.sum(), pnl, np.nan)[:, None],
                model.columns_,
            ),
            trades=trades,
            desks=desks,
            estimated=model.from_table_,
            n_calls=model.n_calls_ + self.purse.paid,
        )

    def _by_trade(
        self, scenarios: Array, reached: np.ndarray, index: Labels | None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        book = self.model.book()
        prices = book.revalue(np.vstack([self.model.origin_, scenarios[reached]]), self.purse)
        pnl = np.full((len(reached), prices.shape[1]), np.nan)
        pnl[reached] = prices[1:] - prices[0]
        trades = labelled(pnl, index, list(book.positions_))
        desks = np.array([trade.desk or "no desk" for trade in book.positions_.values()], object)
        return trades, trades.T.groupby(desks, sort=False).sum(min_count=1).T
