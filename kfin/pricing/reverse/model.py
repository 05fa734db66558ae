"""The interface of reverse stress tests. The method, FORM by adaptive kriging, is in `search`."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from kfin.arrays import (
    Array,
    Kinds,
    Row,
    Table,
    as_finite,
    as_matrix,
    as_row,
    column_labels,
    labelled,
)
from kfin.checks import check_count, check_limit, check_result_size
from kfin.pricing.book import BookSurrogate
from kfin.pricing.calls import Pricer, check_pricer, failed_rows, table_prices
from kfin.pricing.factors import factor_kinds
from kfin.pricing.learning.noise import measure_noise
from kfin.pricing.reverse.draws import draw_points
from kfin.pricing.reverse.frequency import THOROUGH_CHECKS, Sample
from kfin.pricing.reverse.limits import Interval, read_limits
from kfin.pricing.reverse.metamodel import Metamodel
from kfin.pricing.reverse.question import Question
from kfin.pricing.reverse.response import NEARER, TOLERANCE, Goal, Response
from kfin.pricing.reverse.result import StressResult
from kfin.pricing.reverse.search import Search
from kfin.pricing.reverse.space import AXIAL_DISTANCE, MAX_DISTANCE, ScenarioSpace, length, unit
from kfin.pricing.reverse.surfaces import BookSurface, KernelSurface, Surface
from kfin.pricing.reverse.targets import read_targets, row_labels, targets_or_losses
from kfin.pricing.store.cache import Cache
from kfin.pricing.store.reuse import OTHER_PRICER, confirm, resume
from kfin.pricing.store.source import Source
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import Valuer, refuse_failures
from kfin.pricing.trade import Engine
from kfin.results import Model, Picture, check_fitted, draw, once_fitted
from kfin.rkhs.levels import snap
from kfin.seeds import Seed, as_stream, repeatable
from kfin.storage import refitting, storable

MAX_STRESS_COLUMNS = 5_000  # risk factors in a reverse stress test

_SCENARIOS_PER_CHECK = 250  # by default: many scenarios are passed to see rare losses
_NO_PRICER = "This ReverseStress was saved without its pricer; set .pricer first."
_PLOTTED_CALLS = 600  # that a map is fitted to, at most
_COPIES = 16  # working arrays as large as the answer, for the size limit


@storable(omit=("pricer", "cache", "version"))
class ReverseStress(Model):
    """Minimise ``(z - mean)' cov^-1 (z - mean)`` subject to ``pricer(x) <= target``.

    z is the scenario x with its prices and volatilities in logs, and the mean and covariance are
    those of the scenarios given to `fit`. Targets are in the pricer's own units. One above the
    origin's value asks for at least that gain. A constant column, such as time, is held fixed, and
    a flag or a code keeps its values.

    This is the design point of the first-order reliability method (FORM), found by adaptive
    kriging. The real pricer verifies each answer, to 1e-7 of the standard deviation of the book's
    values or to its own noise, and no scenario that it has priced is more plausible. That is no
    proof: the search is local, from several starts, and gives up past 50 standard deviations.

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
        ``{column: "price", "volatility", "rate" or "discrete"}``. A rate moves in levels and may be
        negative. By default, so does a column that is not always positive, or is named or shaped
        like a rate, or has a negative lower bound.
    checks : int, optional
        Random scenarios that are priced to train the fit and to guard against an unseen jump. More
        narrow `frequency_interval`. By default ten more than there are risk factors, or one in 250
        of the scenarios, up to 200; with a flag, 200. A jump or a failure of the pricer
        raises them to 200. A `BookSurrogate` has been checked already, and takes none at first.
    cache : path, optional
        A file that keeps the pricer's paid calls for later runs. A `BookSurrogate` uses its own.
    version : optional
        Says that the pricer is the same as the one that filled the cache, as in `Trade`. A book's
        trades have their own.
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

    >>> import numpy as np
    >>> from kfin.pricing import ReverseStress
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
    scenarios_: Annotated[Array, "N D"]  # in a random order
    prices_: Annotated[Array, "N P"] | None  # of a table
    surrogate_: KernelSurface | None  # a book has its own
    calls_: Valuations | None
    design_: Annotated[Array, "K R"]  # the first design, whose first point is the centre
    design_prices_: Annotated[Array, "K P"]
    scale_: Annotated[Array, "P"]  # about the standard deviation of the values
    tolerance_: Annotated[Array, "P"]
    in_ticks_: bool  # whether the pricer's noise is only rounding
    checks_: int
    n_calls_: int
    stream_: np.random.Generator

    def __init__(
        self,
        pricer: Pricer | BookSurrogate | None,
        *,
        bounds: Mapping[Hashable, Interval] | pd.Series | pd.DataFrame | None = None,
        fixed: Mapping[Hashable, float] | pd.Series | None = None,
        origin: Row | None = None,
        kinds: Kinds | None = None,
        checks: int | None = None,
        cache: Cache = None,
        version: object = None,
        n_jobs: int | None = 1,
        rng: Seed = None,
    ) -> None:
        self.pricer = pricer
        self.bounds = bounds
        self.fixed = fixed
        self.origin = origin
        self.kinds = kinds
        self.checks = checks if checks is None else check_count(checks, "checks")
        self.cache = cache
        self.version = version
        self.n_jobs = n_jobs
        self.rng = rng
        if isinstance(pricer, Mapping | Engine):
            raise ValueError(
                "pricer is a book of trades; pass BookSurrogate(trades).fit(scenarios)."
            )
        if isinstance(pricer, BookSurrogate):
            check_fitted(pricer)
        elif pricer is not None:
            check_pricer(pricer)

    @property
    def from_table_(self) -> bool:
        """Whether it was fitted to a table of prices."""
        return self.prices_ is not None

    def fit(self, scenarios: Table, prices: Table | None = None) -> Self:
        """Learn the scenarios' distribution, and a first fit of the book.

        If it fails, the model stays as it was, and the next fit has the calls that were paid for.

        Parameters
        ----------
        scenarios : (N, D)
        prices : (N,) or (N, P), optional
            Their prices from an outside engine, if there is no pricer.

        Returns
        -------
        The model.
        """
        return self._fit(scenarios, prices, None)

    def _fit(self, scenarios: Table, prices: Table | None, targets: Table | None) -> Self:
        """`targets` are only checked, as soon as the number of instruments is known."""
        if (self.pricer is None) == (prices is None):
            raise ValueError("Pass either a pricer, or None and the prices of the scenarios.")
        book = self.pricer if isinstance(self.pricer, BookSurrogate) else None
        columns = (book and book.columns_) or column_labels(scenarios)
        width = book.width_ if book else None
        rows = as_matrix(scenarios, "scenarios", columns=columns, width=width, min_rows=2)
        width = rows.shape[1]
        check_limit(width, "The number of columns", MAX_STRESS_COLUMNS, "pass fewer risk factors")
        labels = columns or range(width)
        kinds = factor_kinds(rows, labels, self.kinds)
        limits = read_limits(rows, labels, kinds, self.bounds, self.fixed, prices is not None)
        space = ScenarioSpace.of(rows, limits)
        rng = repeatable(self.rng)
        order = rng.permutation(len(rows))
        rows = np.where(space.scale > 0, rows[order], space.centre)
        mean = snap(np.where(space.scale > 0, rows.mean(axis=0), space.centre), space.choices)
        earlier = vars(self).setdefault("_paid", [vars(self).get("calls_")])
        with refitting(self):
            self.origin_ = as_row(
                mean if self.origin is None else self.origin, "origin", columns, width
            )
            self.columns_ = columns
            self.instruments_ = column_labels(prices)
            self.space_ = space
            self.scenarios_ = rows
            self.stream_ = rng
            self.calls_ = self.surrogate_ = self.prices_ = None
            self.n_calls_ = self.checks_ = 0
            self.in_ticks_ = False
            self.is_scalar_ = np.asarray(prices).ndim < 2
            noise: Array | float = 0.0
            if prices is not None:
                self.prices_ = table_prices(scenarios, prices).reshape(len(rows), -1)[order]
                self.surrogate_ = KernelSurface.fit(rows, self.prices_)
            self.design_ = space.axial_design(min(AXIAL_DISTANCE, self._radius() / 2))
            if callable(self.pricer):
                noise = self._price_design(earlier, targets)
            else:
                self.design_prices_ = self._surrogate().prices(space.scenarios(self.design_))
            if book:
                noise = length(book.trade_noises_)
            deviation = self._surrogate().prices(rows[: 5 * THOROUGH_CHECKS]).std(axis=0)
            deviation = np.fmax(deviation, (1 - NEARER) * np.nanstd(self.design_prices_, axis=0))
            is_flat = deviation <= 1e-12 * np.abs(self.design_prices_[0])
            # A power of two, so that dividing by it loses no digit.
            self.scale_ = 2 ** np.floor(np.log2(np.where(is_flat, 1, deviation)))
            self.tolerance_ = np.maximum(TOLERANCE * self.scale_, 3 * noise)
        return self

    def _price_design(self, paid: list[Valuations | None], targets: Table | None) -> Array:
        """Price the design and the checks, fit them, and return the pricer's noise.

        `paid` holds the table of valuations, where it outlives a fit that fails.
        """
        space = self.space_
        usual = max(len(space.start) + 10, len(self.scenarios_) // _SCENARIOS_PER_CHECK)
        usual += THOROUGH_CHECKS * len(space.choices)  # a flag may change the whole payoff
        self.checks_ = self.checks or min(usual, THOROUGH_CHECKS)
        rows = np.vstack([space.scenarios(self.design_), self.scenarios_[: self.checks_]])
        with self._valuer() as valuer:
            paid[0] = self.calls_ = calls = resume(valuer, [self._source()], paid)[0]
            price = _by_instrument(valuer.pricer(calls))
            centre = price(rows[:1])
            refuse_failures(centre, rows)
            if targets is not None:
                read_targets(targets, centre.size, None, "targets")
            prices = price(rows)
            count = len(self.design_)
            refuse_failures(prices[count:], rows[count:])
            # A far point, since near the centre an option out of the money is flat.
            far = self.design_[1 + np.nan_to_num(length(prices[1:count] - centre)).argmax()]

            def inwards(steps: Array) -> Array:
                return price(space.scenarios(far + steps * unit(space.start - far)))

            noise = measure_noise(inwards, np.zeros(1), np.ones(1))
            self.in_ticks_ = bool(noise.any() and not np.ptp(inwards(np.c_[[0, 1e-9]]), 0).any())
        self.design_prices_ = prices[:count]
        self.is_scalar_ = calls.prices.ndim < 2
        self.n_calls_ = valuer.paid
        count += THOROUGH_CHECKS
        self.surrogate_ = KernelSurface.fit(rows[:count], prices[:count], space)
        return noise

    def _valuer(self) -> Valuer:
        return Valuer(n_jobs=self.n_jobs, cache=self.cache, scenarios=np.sort(self.scenarios_, 0))

    def _source(self) -> Source:
        return Source.of(self.pricer, self.version, len(self.origin_))

    def _surrogate(self) -> Surface:
        if self.surrogate_:
            return self.surrogate_
        if not isinstance(self.pricer, BookSurrogate):
            raise ValueError(_NO_PRICER if self.pricer is None else OTHER_PRICER)
        return BookSurface(self.pricer)

    def _radius(self) -> float:
        """How far a search may go: without a pricer, no further than the table does."""
        space = self.space_
        if not self.from_table_:
            return MAX_DISTANCE + float(length(space.start))
        if space.distance(space.start) >= space.extent:
            raise ValueError("bounds and fixed lie outside the table; widen them or pass a pricer.")
        return np.sqrt(space.extent**2 - space.offset**2)

    @contextmanager
    def _pricing(self) -> Iterator[tuple[Pricer, Valuer]]:
        """The real prices, by instrument or by trade, once the pricer is known to be the same."""
        fit = self._surrogate()
        if isinstance(fit, BookSurface):
            drift = fit.prices(self.space_.scenarios(self.design_)) - self.design_prices_
            if np.abs(drift).max() > 10 * self.tolerance_:
                raise ValueError(OTHER_PRICER)
            with fit.book._valuer(self.n_jobs) as valuer:
                yield (lambda rows: fit.book._revalue(rows, valuer)), valuer
            return
        with self._valuer() as valuer:
            if self.calls_ is None:
                yield fit.prices, valuer
            elif callable(self.pricer) and confirm(valuer, [self._source()], [self.calls_])[0]:
                yield _by_instrument(valuer.pricer(self.calls_)), valuer
            else:
                raise ValueError(_NO_PRICER if self.pricer is None else OTHER_PRICER)

    def _after_loading(self) -> None:
        if self.pricer is not None and hasattr(self, "space_"):
            with self._pricing():
                pass

    @contextmanager
    def _question(self) -> Iterator[Question]:
        """A new search, so that no answer depends on earlier ones."""
        fit = self._surrogate()
        with self._pricing() as (price, valuer):
            tolerance = self.tolerance_ / self.scale_
            is_coarse = self.in_ticks_ & (tolerance > 1 - NEARER)  # then the tick's edge is sought
            real = Response(
                price=price if self.surrogate_ else lambda rows: price(rows).sum(1, keepdims=True),
                delta=fit.deltas if self.from_table_ else None,
                space=self.space_,
                scale=self.scale_,
                centre=self.design_prices_[0] / self.scale_,
                radius=self._radius(),
                tolerance=np.where(is_coarse, TOLERANCE, tolerance),
            )
            priced = slice(None if self.surrogate_ else 1)  # a book has only estimates
            real.record(self.design_[priced], self.design_prices_[priced] / self.scale_)
            if isinstance(fit, BookSurface) and len(failed := fit.book.failed_):
                real.record(self.space_.points(failed), np.full((len(failed), 1), np.nan))
            sample = Sample(self.scenarios_, real)
            sample.check(self.checks_)
            if self.prices_ is not None:
                sample.record(slice(None), self.prices_ / self.scale_)
            noise = (tolerance - TOLERANCE) * (not self.in_ticks_)
            design = self.design_[~failed_rows(self.design_prices_)]
            search = Search(Metamodel(sample, fit, design, self.calls_ is not None), noise)
            yield Question(
                search=search,
                price=price,
                valuer=valuer,
                earlier_calls=self.n_calls_,
                origin=self.origin_,
                is_today=self.origin is not None,
                columns=self.columns_,
                instruments=self.instruments_,
                is_scalar=self.is_scalar_,
            )

    def _read(self, targets: Table, name: str) -> Array:
        check_fitted(self)
        rows = read_targets(targets, len(self.scale_), self.instruments_, name)
        check_result_size(_COPIES // 2, rows.size, len(self.origin_))
        return rows / self.scale_

    def solve(self, targets: Table | None = None, *, losses: Table | None = None) -> StressResult:
        """The most plausible scenario for each target or loss.

        Parameters
        ----------
        targets : (T,) or (T, P)
            In the pricer's own units.
        losses : (T,) or (T, P)
            In place of `targets`: positive amounts that are lost from the origin.

        Returns
        -------
        StressResult, with a row for each.
        """
        name, asked = targets_or_losses(targets, losses)
        levels = self._read(asked, name)
        with self._question() as question:
            if losses is None:
                goals = question.goals(levels)
            else:
                levels = question.at_origin() - levels
                goals = Goal(levels, -np.ones_like(levels), question.search.noise)
            index = row_labels(asked, len(levels))
            points, values = question.search.closest(goals)
            return question.result(goals, points, values, index, losses is not None)

    def ways(self, target: Table) -> StressResult:
        """The most plausible scenario in each separate region found that reaches one target.

        These are FORM's multiple design points. Two count as one if their moves are nearly
        parallel, or if the target is also reached just beyond their midpoint.

        Parameters
        ----------
        target : float or (P,)

        Returns
        -------
        StressResult, with a row for each way, the most plausible first.
        """
        level = self._read(target, "target")
        with self._question() as question:
            goals = question.goals(level)
            points, values = question.search.ways(goals)
            names = [f"way {rank + 1}" for rank in range(len(points))] if self.columns_ else None
            return question.result(goals.rows(np.zeros(len(points), int)), points, values, names)

    def worst_loss(self, distances: Table) -> StressResult:
        """The scenario of least value within each distance.

        Parameters
        ----------
        distances : (T,)
            Mahalanobis distances from the scenarios' mean.

        Returns
        -------
        StressResult, with a row for each.
        """
        check_fitted(self)
        if len(self.scale_) > 1:
            raise ValueError("worst_loss needs one value per scenario; sum the instruments first.")
        space = self.space_
        limits = np.atleast_1d(as_finite(distances, "distances"))
        least = space.distance(space.start)
        most = space.extent if self.from_table_ else MAX_DISTANCE
        if limits.ndim > 1 or not len(limits) or limits.min() < least or limits.max() > most:
            raise ValueError(f"distances is {distances!r}; pass some from {least:g} to {most:g}.")
        with self._question() as question:
            found = map(question.search.lowest, np.sqrt(limits**2 - space.offset**2))
            points, values = map(np.array, zip(*found, strict=True))
            goals = Goal(values, -np.ones_like(values))
            return question.result(goals, points, values, row_labels(distances, len(limits)))

    def sample(self, target: Table, n: int, rng: Seed = None) -> Array | pd.DataFrame:
        """Scenarios that all reach `target`, from the normal distribution given that value.

        They are drawn on the fit, and each is then moved onto the target with the real pricer. If
        the value jumps past the target, they are drawn given at least that loss.

        Parameters
        ----------
        target : float or (P,)
        n : int
        rng : seed or numpy.random.Generator, optional

        Returns
        -------
        (n, D) scenarios.
        """
        level = self._read(target, "target")
        check_result_size(_COPIES, check_count(n, "n"), level.size, len(self.origin_))
        with self._question() as question:
            stream = as_stream(rng, self.stream_)
            points = draw_points(question.search, question.goals(level), n, stream)
        scenarios = self.space_.scenarios(points)
        return scenarios if self.columns_ is None else labelled(scenarios, None, self.columns_)

    @once_fitted
    def summary(self) -> pd.DataFrame:
        """A row for each risk factor: its origin, how it moves, and the limits of the search.

        Returns
        -------
        DataFrame with the columns origin, deviation, moves, low and high.
        """
        space = self.space_
        moves = np.where(space.logs, "in logs", "in levels").astype(object)
        moves[list(space.choices)] = "among its values"
        moves[space.low == space.high] = "fixed"
        deviation = self.scenarios_.std(axis=0, ddof=1)
        table = {"origin": self.origin_, "deviation": deviation, "moves": moves}
        return pd.DataFrame(table | {"low": space.low, "high": space.high}, self.columns_)

    def plot(self, result: StressResult, drawn: Table | None = None) -> Picture:
        """The surrogate's value over the two factors that matter most.

        For a single pricer it is refitted first, with the prices that the searches have added.

        Parameters
        ----------
        result : StressResult
            Its answers are marked.
        drawn : (n, D), optional
            Scenarios from `sample`.

        Returns
        -------
        The Axes.
        """
        check_fitted(self)
        fit = self._surrogate()
        if self.calls_ is not None:
            rows = self.calls_.points[:_PLOTTED_CALLS]
            prices = self.calls_.prices[:_PLOTTED_CALLS].reshape(len(rows), -1)
            fit = KernelSurface.fit(rows, prices, self.space_)
        axes = draw("reverse_stress.loss_map", fit.prices, self.scenarios_, result, drawn)
        axes.set_title("The surrogate's value, and the scenarios found")
        return axes


def _by_instrument(price: Pricer) -> Pricer:
    return lambda rows: price(rows).reshape(len(rows), -1)


def reverse_stress(
    pricer: Pricer | BookSurrogate | None,
    scenarios: Table,
    targets: Table | None = None,
    *,
    losses: Table | None = None,
    origin: Row | None = None,
    prices: Table | None = None,
    version: object = None,
    **options: Any,
) -> StressResult:
    """For each target, the most plausible scenario with at least that loss, or that gain.

    This is ``ReverseStress(pricer, **options).fit(scenarios, prices).solve(targets)``. That class
    has the other options, such as `bounds` and `cache`, and answers further questions.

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
    origin : (D,) or dict, optional
        Today's market, from which moves and losses are measured; by default the scenarios' mean.
    prices : (N,) or (N, P), optional
        The scenarios' prices from an outside engine, if there is no pricer.
    version : optional
        Says that the pricer is the same as the one that filled the `cache`, as in `Trade`.
    **options
        The other parameters of `ReverseStress`.

    Returns
    -------
    StressResult, with a row for each target.

    Examples
    --------
    >>> import numpy as np
    >>> from kfin import reverse_stress
    >>> scenarios = np.random.default_rng(0).normal(100, 5, size=(500, 2))
    >>> result = reverse_stress(lambda x: x[:, 0] - x[:, 1], scenarios, [-20])
    >>> result.reached, result.scenarios.round()
    (array([ True]), array([[ 91., 111.]]))
    """
    _, asked = targets_or_losses(targets, losses)
    stress = ReverseStress(pricer, origin=origin, version=version, **options)
    return stress._fit(scenarios, prices, asked).solve(targets, losses=losses)
