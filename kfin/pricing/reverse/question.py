"""One question to a reverse stress test: its goals, and its answers in the user's own units."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kfin.arrays import Array, Labels, labelled
from kfin.pricing.book import BookSurrogate
from kfin.pricing.calls import Pricer
from kfin.pricing.reverse.attribution import factor_parts
from kfin.pricing.reverse.response import TOLERANCE, Goal
from kfin.pricing.reverse.result import StressResult, Values
from kfin.pricing.reverse.search import Search
from kfin.pricing.reverse.space import TINY
from kfin.pricing.reverse.surfaces import BookSurface
from kfin.pricing.store.valuer import Valuer, refuse_failures
from kfin.pricing.trade import desk_members


@dataclass(frozen=True)
class Question:
    """A `search`, with what is needed to report on it.

    `price` gives the real prices by instrument, or for a book by trade, through the `valuer`. The
    model's fit had made `earlier_calls`. The (D,) `origin` is the user's if it `is_today`.
    """

    search: Search
    price: Pricer
    valuer: Valuer
    earlier_calls: int
    origin: Array
    is_today: bool
    columns: list[Hashable] | None
    instruments: list[Hashable] | None
    is_scalar: bool

    def at_origin(self) -> Array:
        """The (P,) values there, in the search's units."""
        values = self.search.real.at(self.origin[None])
        refuse_failures(values, self.origin[None])
        return values[0]

    def goals(self, targets: Array) -> Goal:
        """A target below the origin's value is a loss, and one above it a gain.

        With no origin from the user and no limit in the way, the most plausible scenario stands in.
        """
        search = self.search
        is_centred = not self.is_today and not search.space.distance(search.space.start)
        reference = search.real.centre if is_centred else self.at_origin()
        return Goal(targets, np.where(targets > reference, 1, -1), search.noise)

    def result(
        self,
        goals: Goal,
        points: Array,
        values: Array,
        index: Labels | None,
        asks_losses: bool = False,
    ) -> StressResult:
        """The answers at (T, R) points, with their errors, frequencies and parts."""
        space = self.search.space
        real = self.search.real
        surface = self.search.metamodel.surface
        is_plain = self.columns is None and index is None

        def per_row(part: np.ndarray, *columns: Labels | None) -> Values:
            return part if is_plain else labelled(part, index, *columns)

        def per_instrument(part: Array) -> Values:
            part = part * real.scale
            return per_row(part[:, 0]) if self.is_scalar else per_row(part, self.instruments)

        start = self.at_origin()
        scenarios = space.scenarios(points)
        moves = scenarios - self.origin
        pnl = (values - start) @ real.scale
        parts = factor_parts(self.search.metamodel, points, values, self.origin)
        shares = parts / np.where(np.abs(pnl) > real.tolerance @ real.scale, pnl, np.nan)[:, None]
        shares[np.abs(shares) < TOLERANCE] = 0
        percent = np.where((space.low > 0) & (space.scale > 0), self.origin / 100, np.nan)
        reached = goals.meets(values)
        errors = values - goals.targets
        is_estimated = real.delta is not None
        if is_estimated:
            errors[reached] = surface.errors(scenarios)[reached] / real.scale
        frequency = self.search.frequencies(goals.targets)
        trades = desks = None
        per_call = 1
        if isinstance(surface, BookSurface):
            trades, desks = self._by_trade_and_desk(surface.book, scenarios, index)
            per_call = surface.book._trades_per_call
        origin = self.origin.copy()
        return StressResult(
            targets=per_instrument(goals.targets),
            losses=per_instrument(start - goals.targets) if asks_losses else None,
            scenarios=per_row(scenarios, self.columns),
            value=per_instrument(values),
            error=per_instrument(errors),
            distance=per_row(space.distance(points)),
            reached=per_row(reached),
            frequency=per_row(frequency[:, 0]),
            frequency_interval=per_row(frequency[:, 1:], ["low", "high"]),
            origin=origin if is_plain else labelled(origin, self.columns),
            origin_name="today" if self.is_today else "scenarios' mean",
            moves=per_row(moves, self.columns),
            percent_moves=per_row(moves / (percent + TINY), self.columns),
            pnl=per_row(pnl),
            shares=per_row(shares, self.columns),
            trades=trades,
            desks=desks,
            estimated=is_estimated,
            n_calls=self.earlier_calls + self.valuer.paid * per_call,
        )._without_misses()

    def _by_trade_and_desk(
        self, book: BookSurrogate, scenarios: Array, index: Labels | None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The real PnL of these scenarios, in both ways."""
        prices = self.price(np.vstack([self.origin, scenarios]))
        pnl = prices[1:] - prices[0]
        members = desk_members(book.desks_)
        sums = np.column_stack([pnl[:, own].sum(axis=1) for own in members.values()])
        return labelled(pnl, index, book.names_), labelled(sums, index, list(members))
