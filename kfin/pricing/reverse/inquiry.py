"""One question to a fitted reverse stress test: its searches, what it has priced, and its bill."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from kfin.arrays import Array, Labels, labelled
from kfin.pricing.paid import Purse, refuse_failures
from kfin.pricing.reverse.at_least import AtLeast, Goal
from kfin.pricing.reverse.attribution import factor_parts
from kfin.pricing.reverse.design import reach
from kfin.pricing.reverse.frequency import Census
from kfin.pricing.reverse.level_sets import LevelSets, Searches
from kfin.pricing.reverse.result import StressResult, Values
from kfin.pricing.reverse.search import StressSearch
from kfin.pricing.reverse.space import TINY, length
from kfin.pricing.reverse.surfaces import Surface, TradesSurface

if TYPE_CHECKING:
    from kfin.pricing.reverse.model import ReverseStress

TOLERANCE = 1e-7  # of the spread: how close an exact pricer comes to a target
_NOISY = 0.01  # of the spread: a band of noise in which a search would chase lucky draws
_ROUGH_TOLERANCE = 1e-4  # of the spread: finer than a surrogate is right
_TRAINED_DISTANCE = 10  # further out, only the real pricer is asked
_SUSPECTS = 16  # scenarios that are priced because they are nearer than an answer, and may meet it
_RUGGED = 0.25  # of the spread: a surrogate that can miss by more may hide whole regions of loss
_DEEPER = 1e-3  # of a worst loss: its precision, and how much more is asked for at first
_DEEPENINGS = 16.0 ** np.arange(8)  # times that, in turn, until it is too much


class Inquiry:
    """Values are in units of the model's spread.

    The surrogates of a fitted book, or of a noisy pricer, are `trusted`: the whole search runs on
    them, and real prices only land its answers. Any other surrogate merely says where to start.
    """

    def __init__(
        self, model: "ReverseStress", surrogate: Surface, real: Surface, purse: Purse
    ) -> None:
        self.model, self.space, self.spread, self.purse = model, model.space_, model.spread_, purse
        self.book = real.book if isinstance(real, TradesSurface) else None
        self.origin_values = real.prices(model.origin_[None])
        refuse_failures(self.origin_values, model.origin_[None])
        known = model.known_, model.known_prices_ / self.spread
        radius, tolerance = reach(self.space, model.from_table_), model.tolerance_ / self.spread
        self.noise = (tolerance - TOLERANCE) * (not model.in_ticks_)
        self.trusted = self.book is not None or bool(self.noise.max() > _NOISY)
        trained = min(radius, _TRAINED_DISTANCE + float(length(self.space.start)))
        self.priced = [] if self.book else [known]
        self.rough = LevelSets(surrogate, self.space, self.spread, _ROUGH_TOLERANCE, trained)
        self.exact = LevelSets(real, self.space, self.spread, tolerance, radius, self.priced)
        self.search = self.paid = StressSearch(self.rough, self.exact, model.starts_, *known)
        self.edges = self.paid_edges = AtLeast(self.exact, self.noise)
        if self.trusted:
            smooth = replace(self.rough, priced=[])
            smooth.values(model.known_)
            self.search, self.edges = replace(self.paid, exact=smooth), AtLeast(smooth)
        self._given, guesses = self.space.points(model.scenarios_), model.prices_ / self.spread
        self.census = Census(model.scenarios_, guesses, real, self.spread, self.noise, model.seed_)
        self.census.priced[:] = model.from_table_
        self.census.error = self.book.error_bounds()[1] / self.spread[0] if self.book else 0.0

    def goals(self, targets: Array, side: int = 0) -> Goal:
        """With no `side`, a target below the origin's value is a loss, and one above it a gain."""
        reference = self.origin_values[0] / self.spread
        if self.model.origin is None and not self.space.distance(self.space.start):
            reference = self.search.known_values[0]  # the mean, as plausibility sees it
        sides = np.where(targets > reference, side or 1, side or -1)
        return Goal(targets, sides, TOLERANCE + self.noise)

    def _aims(self, goals: Goal) -> Array:
        """Prices in ticks land anywhere in a band, all of which must meet the target."""
        return goals.targets + goals.sides * (self.exact.tolerance - goals.tolerance)

    def _survey(self) -> bool:
        """Measure the surrogate on what has been priced. Is the book too rugged for it?"""
        census, (points, values) = self.census, self.exact.seen()
        misses = np.abs(values - self.rough.values(points))[length(points) <= self.space.extent]
        census.error = np.nanmax(misses - self.noise, initial=census.error)
        if census.error > _RUGGED or not self.book:
            census.check(self.model.checks)
        rows = census.priced & ~census.failed & ~np.isnan(self._given[:, 0])
        self.priced.append((self._given[rows], census.values[rows]))
        return bool(census.error > _RUGGED)

    def closest(self, goals: Goal) -> Searches:
        """The nearest point that meets each goal, or the nearest miss."""
        already = goals.meets(self.search.known_values[0])
        levels = np.where(already[:, None], self.search.known_values[0], self._aims(goals))
        found = self.search.closest(levels)
        if self.trusted:
            found = self.edges.settle(found, goals._replace(tolerance=_ROUGH_TOLERANCE))
            found = self.paid.confirm(replace(found, targets=levels), ~already)
        return self.vetted(found, goals)

    def ways(self, goals: Goal) -> Searches:
        """The different ways to meet one goal."""
        goal = goals.row(0)
        if goal.meets(self.search.known_values[0]):
            return self.closest(goals)
        ways = self.search.ways(self._aims(goals), every=True)[0]
        if not self.trusted:
            return self.edges.stories(Searches.join([self.vetted(ways[[0]], goals), ways]), goal)
        ways = self.edges.stories(ways, goal._replace(tolerance=_ROUGH_TOLERANCE))
        ways = self.paid.confirm(ways, np.ones(len(ways), bool))
        ways[[0]] = self.vetted(ways[[0]], goals)
        ways = ways[goal.meets(ways.values) | (np.arange(len(ways)) == 0)]
        return ways[np.argsort(length(ways.points))]

    def lowest(self, radii: Array) -> Searches:
        """The point of least value within each radius."""
        found = Searches.join([self._lowest(radius) for radius in radii])
        if self.trusted:
            found = self.exact.begin(found.points, found.targets, found.slopes)
        return replace(found, targets=found.values)

    def _lowest(self, radius: float) -> Searches:
        """Slopes stall at a kink or a jump. So ask for more, until the answer is at the radius."""
        found, tolerance = [self.search.lowest(radius)], self.search.exact.tolerance
        if rugged := not self.trusted and self._survey():
            self.census.settle(found[0].values[0])  # the scenarios that do worse are the best leads
            self._survey()

        @cache
        def excess(target: float) -> float:
            goal = Goal(np.array([[target]]), -np.ones((1, 1)), tolerance)
            nearest = self.edges.settle(self.search.closest(goal.targets), goal, rugged)
            size = length(nearest.points[0]) if goal.meets(nearest.values)[0] else 2 * radius + 1
            found.extend([nearest] * int(size <= radius))
            return float(size - radius)

        value = found[0].values.item()
        step = _DEEPER * abs(self.search.known_values[0, 0] - value) + 2 * np.max(tolerance)
        for inner, outer in pairwise(value - step * _DEEPENINGS):
            if excess(inner) > 0:
                break
            if excess(outer) > 0:
                brentq(excess, inner, outer, xtol=step + _DEEPER * (value - outer))
        return min(found, key=lambda search: search.values.item())

    def vetted(self, found: Searches, goals: Goal) -> Searches:
        """The answers, once no priced point or suspect scenario that meets a goal is nearer."""
        self._survey()
        sizes = length(self._given)
        for row, limit in enumerate([] if self.census.priced.all() else goals.to_beat(found)):
            self.census.settle((goal := goals.row(row)).targets)
            nearer = np.flatnonzero((sizes < limit) & ~self.census.priced)
            margins = goal.margin(self.census.guesses[nearer])
            suspects = np.flatnonzero(margins > -self.census.error)
            self.census.price(nearer[suspects[np.argsort(-margins[suspects])[:_SUSPECTS]]])
        found = self.paid_edges.settle(found, goals, self._survey())
        # A failure of the pricer matters where the surrogate sees a better answer.
        points, values = self.exact.seen()
        if len(failed := points[np.isnan(values).any(axis=1)]):
            within = length(failed)[:, None] < np.minimum(goals.to_beat(found), self.rough.radius)
            better = within & goals.meets(self.rough.values(failed)[:, None])
            blind = self.space.scenarios(failed[better.any(axis=1)])
            refuse_failures(np.full(len(blind), np.nan), blind)
        return found

    def result(self, found: Searches, goals: Goal, index: Labels | None) -> StressResult:
        """The answers in the user's units and labels, with their evidence."""
        model, reached, start = self.model, goals.meets(found.values), self.origin_values.sum()
        targets, values = goals.targets * self.spread, found.values * self.spread
        scenarios = np.where(reached[:, None], self.space.scenarios(found.points), np.nan)
        errors, pnl = values - targets, values.sum(axis=1) - start
        shares, origin = np.full_like(scenarios, np.nan), model.origin_.copy()
        if reached.any():
            parts = factor_parts(
                self.rough, self.exact, found[reached], origin, start, self.trusted
            )
            shares[reached] = parts / (pnl[reached, None] + TINY)
            shares[np.abs(shares) < TOLERANCE] = 0
            shares[np.abs(pnl) <= model.tolerance_.sum()] = np.nan
            if model.from_table_ and model.surrogate_:
                errors[reached] = model.surrogate_.errors(scenarios[reached])
        self._survey()
        for target, point in zip(goals.targets, found.points, strict=True):
            self.census.settle(target, np.flatnonzero(self._given @ point >= point @ point))
        frequency = np.array(list(map(self.census.frequency, goals.targets)))
        percent = np.where((self.space.low > 0) & (self.space.scale > 0), origin / 100, np.nan)
        trades, desks = self._by_trade(scenarios, reached, index)
        columns, plain = model.columns_, model.columns_ is None and index is None

        def per_row(part: Array, *columns: Labels | None) -> Values:
            return part if plain else labelled(part, index, *columns)

        def per_instrument(part: Array) -> Values:
            return per_row(part[:, 0]) if model.is_scalar_ else per_row(part, model.instruments_)

        return StressResult(
            targets=per_instrument(targets),
            scenarios=per_row(scenarios, columns),
            value=per_instrument(values),
            error=per_instrument(errors),
            distance=per_row(np.where(reached, self.space.distance(found.points), np.nan)),
            reached=per_row(reached),
            frequency=per_row(frequency[:, 0]),
            frequency_interval=per_row(frequency[:, 1:], ["low", "high"]),
            origin=origin if plain else labelled(origin, columns),
            origin_name="scenarios' mean" if model.origin is None else "today",
            moves=per_row(scenarios - origin, columns),
            percent_moves=per_row((scenarios - origin) / (percent + TINY), columns),
            pnl=per_row(pnl),
            shares=per_row(shares, columns),
            trades=trades,
            desks=desks,
            estimated=model.from_table_,
            n_calls=model.n_calls_ + self.purse.paid,
        )

    def _by_trade(
        self, scenarios: Array, reached: np.ndarray, index: Labels | None
    ) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
        if (book := self.book) is None:
            return None, None
        prices = book.revalue(np.vstack([self.model.origin_, scenarios[reached]]), self.purse)
        pnl = np.full((len(reached), prices.shape[1]), np.nan)
        pnl[reached] = prices[1:] - prices[0]
        trades = labelled(pnl, index, list(book.positions_))
        desks = pd.Index([trade.desk or "no desk" for trade in book.positions_.values()])
        return trades, trades.T.groupby(desks, sort=False).sum(min_count=1).T
