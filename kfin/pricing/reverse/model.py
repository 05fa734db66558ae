"""The reverse stress test as its user sees it: the settings, the fit and the questions."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from kfin.arrays import (
    Array,
    Row,
    Table,
    as_finite,
    as_matrix,
    as_row,
    column_labels,
    labelled,
    match_columns,
)
from kfin.checks import check_count, check_limit, check_result_size
from kfin.pricing.book import BookSurrogate
from kfin.pricing.calls import Pricer, check_pricer, table_prices
from kfin.pricing.paid import OTHER_PRICER, Purse, checked_calls, refuse_failures
from kfin.pricing.record import Cache, PaidCalls
from kfin.pricing.reverse.design import (
    MAX_DISTANCE,
    design,
    learn_book,
    learn_pricer,
    learn_table,
    reach,
)
from kfin.pricing.reverse.draws import draw_on_level, draw_past_jump
from kfin.pricing.reverse.inquiry import TOLERANCE, Inquiry
from kfin.pricing.reverse.limits import Interval, read_limits
from kfin.pricing.reverse.result import StressResult
from kfin.pricing.reverse.space import ScenarioSpace
from kfin.pricing.reverse.surfaces import (
    BookSurface,
    KernelSurface,
    PricerSurface,
    Surface,
    TradesSurface,
)
from kfin.results import Model, Picture, check_fitted, draw, once_fitted
from kfin.seeds import Seed, as_stream, repeatable
from kfin.storage import storable

MAX_STRESS_COLUMNS = 5_000  # risk factors in a reverse stress test
MAX_STRESS_TARGETS = 100_000  # targets in one reverse stress test
CHECKS = 200  # a loss that none of so many scenarios shows is in under 1.5% of them

_NOISE_BAND = 3  # times a pricer's noise: how close it comes to a target
_BUMPS = (1e-6, 0.3)  # standard deviations: for an exact pricer, and for the noisiest
_FLAT = 1e-12  # of the book's value: a smaller spread is rounding
_STALE = 1e-6  # of the spread: a book whose surrogates have moved further has been fitted again
_SEARCH_COPIES, _DRAW_COPIES = 8, 16  # working arrays as large as the answer, for the size limit


@storable(omit=("pricer", "cache"))
class ReverseStress(Model):
    """Minimise ``(z - mean)' cov^-1 (z - mean)`` subject to ``pricer(x) <= target``.

    z is the scenario x with its prices and volatilities in logs, and the mean and covariance are
    those of the scenarios given to `fit`. Targets are in the pricer's own units. One above the
    origin's value asks for at least that gain. A constant column, such as time, is held fixed, and
    a flag or a code keeps its values.

    The search runs from many starts on a surrogate. The real pricer then verifies each answer, to
    1e-7 of the spread of the book's values or to its own noise, and no scenario that it has priced
    is more plausible. That is thorough, but no proof. Past 50 standard deviations it gives up.

    Parameters
    ----------
    pricer : callable, fitted BookSurrogate or None
        From (N, D) scenarios to (N,) or (N, P) prices. A book's trades are summed. With None, `fit`
        needs a table of prices, answers stay within its range, and their errors are estimates.
    bounds : dict, optional
        ``{column: (low, high)}``, with None for no limit. Columns of an array go by position.
        They limit the search; the scenarios and the origin are priced as they are.
    fixed : dict, optional
        ``{column: value}``. The distance counts the move to that value too.
    origin : (D,) or dict, optional
        Today's market, from which moves and losses are measured; by default the scenarios' mean.
    kinds : dict, optional
        ``{column: "price", "volatility" or "rate"}``. A rate moves in levels and may be negative.
        By default, so does a column that is not always positive, or is named or shaped like a rate.
    checks : int
        Random scenarios that are priced to test the surrogate. More narrow `frequency_interval`.
        Where it fails the test, as at a barrier, up to 100 times as many are priced to count.
    cache : path, optional
        A file that keeps the pricer's paid calls for later runs.
    n_jobs : int
        Workers for the pricer. Results do not depend on it.
    rng : seed or numpy.random.Generator

    Attributes
    ----------
    tolerance_ : (P,) array
        How close a price must come to its target to reach it.

    Examples
    --------
    A short straddle loses on both sides:

    >>> scenarios = np.random.default_rng(0).normal(100, 5, size=(200, 1))
    >>> stress = ReverseStress(lambda x: -abs(x[:, 0] - 99), rng=0).fit(scenarios)
    >>> stress.ways(-10).scenarios.round(2)
    array([[109.],
           [ 89.]])
    """

    columns_: list[Hashable] | None
    instruments_: list[Hashable] | None
    is_scalar_: bool
    space_: ScenarioSpace
    origin_: Annotated[Array, "D"]
    scenarios_: Annotated[Array, "N D"]
    prices_: Annotated[Array, "N P"]  # the surrogate's, or the table's
    surrogate_: KernelSurface | None  # a book has its own
    calls_: PaidCalls | None
    starts_: Annotated[Array, "S R"]
    known_: Annotated[Array, "K R"]
    known_prices_: Annotated[Array, "K P"]
    spread_: Annotated[Array, "P"]
    tolerance_: Annotated[Array, "P"]
    in_ticks_: bool  # whether its noise is only rounding
    bump_: float
    n_calls_: int
    seed_: int
    stream_: np.random.Generator

    def __init__(
        self,
        pricer: Pricer | BookSurrogate | None,
        *,
        bounds: Mapping[Hashable, Interval] | pd.Series | pd.DataFrame | None = None,
        fixed: Mapping[Hashable, float] | pd.Series | None = None,
        origin: Row | None = None,
        kinds: Mapping[Hashable, str] | pd.Series | None = None,
        checks: int = CHECKS,
        cache: Cache = None,
        n_jobs: int | None = 1,
        rng: Seed = None,
    ) -> None:
        self.pricer, self.bounds, self.fixed, self.origin = pricer, bounds, fixed, origin
        self.kinds, self.checks = kinds, check_count(checks, "checks")
        self.cache, self.n_jobs, self.rng = cache, n_jobs, rng
        if isinstance(pricer, Mapping):
            raise ValueError("pricer is a dict; pass BookSurrogate(trades).fit(scenarios).")
        if isinstance(pricer, BookSurrogate):
            check_fitted(pricer)
        elif pricer is not None:
            check_pricer(pricer)

    @property
    def from_table_(self) -> bool:
        """Whether it was fitted to a table of prices."""
        return self.calls_ is None and self.surrogate_ is not None

    def fit(self, scenarios: Table, prices: Table | None = None) -> Self:
        """Learn the law of (N, D) `scenarios`, and the book: from the pricer, or from `prices`.

        If it fails, the model stays as it was, and the next fit has the calls that were paid for.
        """
        return self._fit(scenarios, prices)

    def _fit(self, scenarios: Table, prices: Table | None, targets: Table | None = None) -> Self:
        """`targets` are only checked, as soon as the number of instruments is known."""
        if (self.pricer is None) == (prices is None):
            raise ValueError("Pass either a pricer, or None and the prices of the scenarios.")
        book = self.pricer if isinstance(self.pricer, BookSurrogate) else None
        columns = (book and book.columns_) or column_labels(scenarios)
        width = book.width_ if book else None
        table = as_matrix(scenarios, "scenarios", columns=columns, width=width, min_rows=2)
        width = table.shape[1]
        check_limit(width, "The number of columns", MAX_STRESS_COLUMNS, "pass fewer risk factors")
        labels, inside = list(columns or range(width)), prices is not None
        limits = read_limits(table, labels, self.kinds, self.bounds, self.fixed, inside)
        space = ScenarioSpace.of(table, limits)
        table = np.where(space.scale > 0, table, space.centre)
        mean = space.snap(np.where(space.scale > 0, table.mean(axis=0), space.centre)[None])
        origin = as_row(mean if self.origin is None else self.origin, "origin", columns, width)
        rng = repeatable(self.rng)
        starts, known = design(space, reach(space, inside), rng)
        purse, calls = Purse(n_jobs=self.n_jobs), None
        if callable(self.pricer):
            earlier = vars(self).get("_resumable") or vars(self).get("calls_")
            self._resumable = calls = checked_calls(earlier, self.pricer, width, self.cache, purse)
            real = PricerSurface(purse.pricer(calls), space, _BUMPS[0])
            refuse_failures(centre := real.prices(row := space.scenarios(known[:1])), row)
            if targets is not None:
                _read_targets(targets, centre.size, None, "targets")
            lesson = learn_pricer(real, known, table, rng)
        elif book:
            lesson = learn_book(book, space, known, table)
        else:
            lesson = learn_table(table_prices(scenarios, prices), space, known, table)

        self.surrogate_, self.known_, self.known_prices_, self.prices_ = lesson[:4]
        noise, self.in_ticks_ = lesson.noise, lesson.in_ticks
        spread = self.known_prices_.std(axis=0)
        spread = np.where(spread > _FLAT * np.abs(self.known_prices_[0]), spread, 1.0)
        self.spread_ = 2 ** np.floor(np.log2(spread))  # dividing by it loses no digit
        self.tolerance_ = np.maximum(TOLERANCE * self.spread_, _NOISE_BAND * noise)
        self.bump_ = float(np.clip(_NOISE_BAND * np.sqrt(noise / self.spread_).max(), *_BUMPS))
        self.is_scalar_ = np.asarray(calls.prices if calls else prices).ndim < 2
        self.columns_, self.instruments_ = columns, column_labels(prices)
        self.space_, self.origin_, self.scenarios_, self.starts_ = space, origin, table, starts
        self.calls_, self.n_calls_ = calls, purse.paid
        self.seed_, self.stream_ = int(rng.integers(2**31)), rng
        return self

    def _surfaces(self, purse: Purse) -> tuple[Surface, Surface]:
        """The surrogate and the real thing, once the pricer is known to be the one fitted."""
        space, calls, pricer, surrogate = self.space_, self.calls_, self.pricer, self.surrogate_
        if surrogate and not calls:
            return surrogate, surrogate
        if pricer is None:
            raise ValueError("This ReverseStress was saved without its pricer; set .pricer first.")
        if isinstance(pricer, BookSurrogate) and not surrogate:
            drift = BookSurface(pricer).prices(space.scenarios(self.known_)) - self.known_prices_
            if (np.abs(drift) <= _STALE * self.spread_).all():
                return BookSurface(pricer), TradesSurface(pricer, purse, space, self.bump_)
        if callable(pricer) and calls and surrogate and purse.confirm({calls: pricer}, self.cache):
            return surrogate, PricerSurface(purse.pricer(calls), space, self.bump_)
        raise ValueError(OTHER_PRICER)

    def _after_loading(self) -> None:
        if self.pricer is not None and hasattr(self, "space_"):
            self._surfaces(Purse(n_jobs=self.n_jobs))

    def _inquiry(self) -> Inquiry:
        purse = Purse(n_jobs=self.n_jobs)
        return Inquiry(self, *self._surfaces(purse), purse)

    def _read(self, targets: Table, name: str) -> Array:
        check_fitted(self)
        rows = _read_targets(targets, len(self.spread_), self.instruments_, name)
        check_result_size(_SEARCH_COPIES, rows.size, len(self.origin_))
        return rows / self.spread_

    def solve(self, targets: Table | None = None, *, losses: Table | None = None) -> StressResult:
        """The most plausible scenario for each of (T,) or (T, P) `targets`.

        Or give `losses`, in the same shape: positive amounts that are lost from the origin.
        """
        name, asked = _asked(targets, losses)
        levels, inquiry = self._read(asked, name), self._inquiry()
        if losses is not None:
            levels = inquiry.origin_values / self.spread_ - levels
        goals = inquiry.goals(levels, 0 if losses is None else -1)
        return inquiry.result(inquiry.closest(goals), goals, _row_labels(asked, len(levels)))

    def ways(self, target: Table) -> StressResult:
        """Every different story found that reaches one target, the most plausible first.

        Two ways are one story if they point alike, or if the loss holds all the way between them.
        """
        level, inquiry = self._read(target, "target"), self._inquiry()
        found = inquiry.ways(inquiry.goals(level))
        names = [f"way {rank + 1}" for rank in range(len(found))] if self.columns_ else None
        return inquiry.result(found, inquiry.goals(level.repeat(len(found), axis=0)), names)

    def worst_loss(self, distances: Table) -> StressResult:
        """The scenario of least value within each of the Mahalanobis `distances`."""
        check_fitted(self)
        if len(self.spread_) > 1:
            raise ValueError("worst_loss needs one value per scenario; sum the instruments first.")
        space, limits = self.space_, np.atleast_1d(as_finite(distances, "distances"))
        least = space.distance(space.start)
        most = space.extent if self.from_table_ else MAX_DISTANCE
        if limits.ndim > 1 or not len(limits) or limits.min() < least or limits.max() > most:
            raise ValueError(f"distances is {distances!r}; pass some from {least:g} to {most:g}.")
        inquiry = self._inquiry()
        found = inquiry.lowest(np.sqrt(limits**2 - space.offset**2) + 1e-12)
        goals = inquiry.goals(found.values, -1)
        return inquiry.result(found, goals, _row_labels(distances, len(limits)))

    def sample(self, target: Table, n: int, rng: Seed = None) -> Array | pd.DataFrame:
        """(n, D) scenarios that all reach `target`, from the normal law given that value.

        They are drawn on the surrogate, and each is then moved onto the target with the real
        pricer. If the value jumps past the target, they are drawn given at least that loss.
        """
        level, n = self._read(target, "target"), check_count(n, "n")
        check_result_size(_DRAW_COPIES, n, level.size, len(self.origin_))
        draws = as_stream(rng, self.stream_)
        inquiry = self._inquiry()
        goals, exact = inquiry.goals(level), inquiry.exact
        best = replace(inquiry.closest(goals), targets=level)
        if not goals.meets(best.values)[0]:
            nearest = np.squeeze(best.values * self.spread_)
            raise ValueError(f"target is {target!r}, out of reach; the nearest value is {nearest}.")
        if exact.reached(best)[0] or goals.meets(inquiry.search.known_values[0])[0]:
            rough = replace(inquiry.rough, radius=exact.radius)
            points = draw_on_level(rough, exact, level[0], n, draws)
        else:
            points = draw_past_jump(exact, inquiry.ways(goals).points, goals.row(0), n, draws)
        scenarios = self.space_.scenarios(points)
        return scenarios if self.columns_ is None else labelled(scenarios, None, self.columns_)

    @once_fitted
    def summary(self) -> pd.DataFrame:
        """Each risk factor: its origin, how it moves, and the limits of the search."""
        space = self.space_
        moves = np.where(space.logs, "in logs", "in levels").astype(object)
        moves[list(space.choices)], moves[space.low == space.high] = "among its values", "fixed"
        deviation = self.scenarios_.std(axis=0, ddof=1)
        table = {"origin": self.origin_, "deviation": deviation, "moves": moves}
        return pd.DataFrame(table | {"low": space.low, "high": space.high}, self.columns_)

    def plot(self, result: StressResult, drawn: Table | None = None) -> Picture:
        """The surrogate's value over the two factors that matter most to `result`, with its
        answers and any scenarios `drawn` by `sample`."""
        check_fitted(self)
        surrogate = self.surrogate_ or self._surfaces(Purse())[0]
        return draw("reverse_stress.loss_map", surrogate.prices, self.scenarios_, result, drawn)


def _row_labels(asked: Table, count: int) -> pd.Index | None:
    named = isinstance(asked, pd.DataFrame | pd.Series) and len(asked) == count
    return pd.DataFrame(asked).index if named else None


def _asked(targets: Table | None, losses: Table | None) -> tuple[str, Table]:
    """The name and the values of whichever was given, with the checks that need no price."""
    name, asked = ("targets", targets) if losses is None else ("losses", losses)
    if asked is None or (targets is not None and losses is not None):
        raise ValueError("Pass either targets or losses.")
    values = np.atleast_1d(as_finite(asked, name))
    check_limit(len(values), "The number of targets", MAX_STRESS_TARGETS, "pass them in batches")
    if losses is not None and (values < 0).any():
        raise ValueError(f"losses holds {values.min():g}; pass amounts lost, which are positive.")
    return name, asked


def _read_targets(targets: Table, count: int, labels: list[Hashable] | None, name: str) -> Array:
    """(T, P) targets for `count` instruments. The name "target" admits one row alone."""
    if isinstance(targets, pd.DataFrame) or (isinstance(targets, pd.Series) and count > 1):
        targets = match_columns(targets, labels, name)
    values, single = as_finite(targets, name), name == "target"
    rows = values.reshape(-1, 1) if count == 1 and values.ndim < 2 else np.atleast_2d(values)
    if rows.shape[1:] != (count,) or not len(rows) or (single and len(rows) > 1):
        raise ValueError(
            f"{name} has shape {values.shape}; pass {count} value(s), one per instrument"
            + ("." if single else ", for each of one or more targets.")
        )
    return rows


def reverse_stress(
    pricer: Pricer | BookSurrogate | None,
    scenarios: Table,
    targets: Table | None = None,
    *,
    losses: Table | None = None,
    prices: Table | None = None,
    **options: Any,
) -> StressResult:
    """For each target, the most plausible scenario with at least that loss, or that gain.

    This is ``ReverseStress(pricer, **options).fit(scenarios, prices).solve(targets)``. That class
    has the options, such as `origin` for today's market, and answers further questions.

    Parameters
    ----------
    pricer : callable, fitted BookSurrogate or None
        From (N, D) scenarios to (N,) or (N, P) prices; None to work from `prices` alone.
    scenarios : (N, D)
        Their mean and covariance, with prices in logs, say what is plausible.
    targets : (T,) or (T, P)
        In the pricer's own units: values if it returns values, and PnL if it returns PnL.
    losses : (T,) or (T, P)
        In place of `targets`: positive amounts lost from the value at `origin`.
    prices : (N,) or (N, P), optional

    Examples
    --------
    >>> scenarios = np.random.default_rng(0).normal(100, 5, size=(500, 2))
    >>> result = reverse_stress(lambda x: x[:, 0] - x[:, 1], scenarios, [-20])
    >>> result.reached, result.scenarios.round()
    (array([ True]), array([[ 91., 111.]]))
    """
    _, asked = _asked(targets, losses)
    stress = ReverseStress(pricer, **options)._fit(scenarios, prices, asked)
    return stress.solve(targets, losses=losses)
