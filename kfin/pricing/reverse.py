"""Reverse stress tests: which plausible market move would cost this much?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from kfin.checks import (
    Array,
    ConvergenceError,
    Seed,
    as_finite,
    as_matrix,
    check_count,
    check_fitted,
    check_limit,
    check_result_size,
    column_labels,
    match_columns,
)
from kfin.pricing.calls import Pricer, check_pricer, table_prices
from kfin.pricing.level_sets import LevelSets, Searches
from kfin.pricing.paid import call_pricer
from kfin.pricing.scenario_space import ScenarioSpace, length
from kfin.pricing.stress_result import StressResult
from kfin.pricing.stress_search import StressSearch
from kfin.pricing.surfaces import KernelSurface, PricerSurface
from kfin.results import labelled
from kfin.rkhs.points import normal_points
from kfin.storage import storable

MAX_STRESS_COLUMNS = 5_000  # risk factors in a reverse stress test
MAX_STRESS_TARGETS = 100_000  # targets in one reverse stress test
MAX_DISTANCE = 50  # standard deviations within which a reverse stress test looks for a scenario

_TOLERANCE = 1e-7  # of the spread of the book's values
_SURROGATE_COLUMNS = 30  # past this, the surrogate sees the directions that matter most
_TRAINING_POINTS = 400
_TRAINED_DISTANCE = 10  # further out, only the real pricer is asked
_REPRICED_SCENARIOS = 2_000  # at most, to settle frequencies


@storable(omit=("pricer",))
class ReverseStress:
    """Minimise ``(x - mean)' cov^-1 (x - mean)`` subject to ``pricer(x) = target``.

    The mean and covariance are those of the scenarios given to `fit`. The search runs from many
    starts on a kernel surrogate; the real pricer then polishes and verifies each answer, to 1e-7
    of the spread of the book's values, or to the pricer's own noise if that is larger. It is a
    multi-start local search: thorough, but no proof that nothing closer exists. A target
    that it cannot reach within 50 standard deviations counts as out of reach.

    Targets are in the pricer's own output units: values if it returns values, PnL if it returns
    PnL. Lower is taken to be worse. A column that is constant in the scenarios, such as time, is
    held fixed, and one that is always positive stays positive.

    Parameters
    ----------
    pricer : callable or None
        From (N, D) scenarios to (N,) or (N, P) prices. With None, `fit` needs a table of prices,
        answers stay within the range of that table, and their errors are estimates.
    bounds : dict, optional
        ``{column: (low, high)}``, with None for no limit. Columns of an array go by position.
        They limit the search; the scenarios and the origin are priced as they are.
    fixed : dict, optional
        ``{column: value}``. The distance counts the move to that value too.
    origin : (D,), optional
        Today's market, from which moves and shares are measured; by default the scenarios' mean.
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

    def __init__(
        self,
        pricer: Pricer | None,
        *,
        bounds: Mapping[Any, Any] | None = None,
        fixed: Mapping[Any, float] | None = None,
        origin: Any = None,
        n_jobs: int = 1,
        rng: Seed = 0,
    ) -> None:
        if pricer is not None:
            check_pricer(pricer)
        self.pricer, self.bounds, self.fixed, self.origin = pricer, bounds, fixed, origin
        self.n_jobs, self.rng = n_jobs, rng

    def fit(self, scenarios: Any, prices: Any = None) -> Self:
        """Learn the law of (N, D) `scenarios`, and the book: from the pricer, or from `prices`."""
        table = as_matrix(scenarios, "scenarios", min_rows=2)
        width = table.shape[1]
        check_limit(width, "The number of columns", MAX_STRESS_COLUMNS, "pass fewer risk factors")
        self.from_table_ = self.pricer is None
        if self.from_table_ == (prices is None):
            raise ValueError("Pass either a pricer, or None and the prices of the scenarios.")
        self.columns_, self.instruments_ = column_labels(scenarios), column_labels(prices)
        labels = self.columns_ or list(range(width))
        space = ScenarioSpace(table, labels, self.bounds, self.fixed, self.from_table_)
        self.space_, self.scenarios_ = space, np.where(space.scale > 0, table, space.mean)
        self.origin_ = space.mean
        if self.origin is not None:
            origin = as_finite(match_columns(self.origin, self.columns_, "origin"), "origin")
            if origin.shape != (width,):
                raise ValueError(f"origin has shape {origin.shape}; pass {width} values.")
            self.origin_ = np.where(space.scale > 0, origin, space.mean)

        self.stream_ = rng = np.random.default_rng(self.rng)
        directions = self._directions(rng)
        some = directions[: 2 * _SURROGATE_COLUMNS]
        self.starts_ = 3 * np.vstack([some, _unit(self._normal(16, rng))])
        count = min(40 + 10 * len(space.start), 240)
        cloud = self._normal(count, rng) * rng.uniform(0.5, 2.5, (count, 1))
        rays = np.hstack([2.5 * directions, 6 * directions]).reshape(-1, len(space.start))
        design = np.vstack([space.start, cloud, rays])
        self.known_ = space.project(design, self._radius())
        self.bump_, self.n_calls_, noise = 1e-6, 0, np.zeros(1)
        if self.pricer is None:
            self._learn_table(scenarios, prices)
        else:
            noise = self._learn_pricer(self.pricer, rng)
        spread = self.known_prices_.std(axis=0)
        spread = np.where(spread > 1e-12 * np.abs(self.known_prices_[0]), spread, 1.0)
        self.spread_ = 2 ** np.floor(np.log2(spread))  # dividing by it loses no digit
        self.tolerance_ = np.maximum(_TOLERANCE * self.spread_, 3 * noise)
        self.bump_ = float(np.clip(3 * np.sqrt(noise / self.spread_).max(), self.bump_, 0.3))
        return self

    def _normal(self, count: int, rng: np.random.Generator) -> Array:
        return normal_points(count, len(self.space_.start), rng)

    def _directions(self, rng: np.random.Generator) -> Array:
        """Unit moves of one asset up or down, with the others following as they usually do."""
        loadings = self.space_.loadings.T
        moves = _unit(rng.permutation(loadings[loadings.any(axis=1)]))
        return np.hstack([moves, -moves]).reshape(-1, len(loadings.T))

    def _radius(self) -> float:
        """How far a search may go: without a pricer, no further than the table does."""
        space = self.space_
        if self.pricer is not None:
            return MAX_DISTANCE + float(length(space.start))
        if space.distance(space.start) >= space.extent:
            raise ValueError("bounds and fixed lie outside the table; widen them or pass a pricer.")
        return float(np.sqrt(space.extent**2 - space.offset**2))

    def _learn_table(self, scenarios: Any, prices: Any) -> None:
        values = table_prices(scenarios, prices)
        self.is_scalar_, self.prices_ = values.ndim == 1, values.reshape(len(values), -1)
        self.surrogate_ = KernelSurface(self.scenarios_, self.prices_)
        self.known_prices_ = self.surrogate_.prices(self.space_.scenarios(self.known_))
        self.prices_error_ = np.zeros(self.prices_.shape[1])

    def _learn_pricer(self, pricer: Pricer, rng: np.random.Generator) -> Array:
        """Train and validate the surrogate, and return the pricer's noise."""
        space, exact = self.space_, PricerSurface(pricer, self.space_, self.bump_, self.n_jobs)
        sample = rng.permutation(len(self.scenarios_))
        checked, learned = np.array_split(self.scenarios_[sample[:80]], 2)
        design = np.vstack([space.scenarios(self.known_), learned])
        prices = call_pricer(pricer, design, self.n_jobs)
        self.is_scalar_, prices = prices.ndim == 1, prices.reshape(len(design), -1)
        self.known_prices_ = prices[: len(self.known_)]
        # A far point, since near the centre an option out of the money is flat.
        unusual = length(self.known_prices_ - prices[0]) + 1e-300 * length(
            self.known_ - space.start
        )
        noise = exact.noise(self.known_[unusual.argmax()])
        features = None
        if np.count_nonzero(space.scale) > _SURROGATE_COLUMNS:
            exact.bump = 1e-2
            features = self._main_directions(exact.deltas(design[:8], prices[:8]))
        rows = np.r_[: min(len(self.known_), _TRAINING_POINTS), -len(learned) : 0]
        self.surrogate_ = KernelSurface(design[rows], prices[rows], features)
        self.prices_ = self.surrogate_.prices(self.scenarios_)
        misses = exact.prices(checked) - self.surrogate_.prices(checked)
        self.prices_error_ = 5 * np.abs(misses).max(axis=0)
        self.n_calls_ = len(design) + exact.n_calls
        return noise

    def _main_directions(self, deltas: Array) -> Array:
        """(D, K) combinations of columns that span the given deltas and the market's main moves."""
        scale = self.space_.scale
        main = _unit(self.space_.loadings[:4] / np.where(scale > 0, scale, 1))
        vectors = np.vstack([_unit(deltas.reshape(-1, len(scale)) * scale), main])
        _, sizes, axes = np.linalg.svd(vectors, full_matrices=False)
        return (axes[sizes > 1e-3][:_SURROGATE_COLUMNS] / np.where(scale > 0, scale, np.inf)).T

    def _search(self, radius: float = np.inf) -> StressSearch:
        check_fitted(self, "tolerance_")
        if self.pricer is None and not self.from_table_:
            raise ValueError("This ReverseStress was saved without its pricer; set .pricer first.")
        space, spread, radius = self.space_, self.spread_, min(radius, self._radius())
        trained = min(radius, _TRAINED_DISTANCE + float(length(space.start)))
        rough = LevelSets(self.surrogate_, space, spread, 1e-4, trained)
        exact = replace(rough, tolerance=self.tolerance_ / spread, radius=radius)
        if self.pricer is not None:
            surface = PricerSurface(self.pricer, space, self.bump_, self.n_jobs)
            exact = replace(exact, surface=surface)
        partial = int(np.count_nonzero(space.scale)) > _SURROGATE_COLUMNS
        values = self.known_prices_ / spread
        return StressSearch(rough, exact, self.starts_, self.known_, values, partial)

    def _read(self, targets: Any, single: bool = False) -> Array:
        """(T, P) targets, in units of the spread."""
        name, count = "target" if single else "targets", len(self.spread_)
        if isinstance(targets, pd.DataFrame) or (isinstance(targets, pd.Series) and count > 1):
            targets = match_columns(targets, self.instruments_, name)
        values = as_finite(targets, name)
        rows = values.reshape(-1, 1) if count == 1 and values.ndim < 2 else np.atleast_2d(values)
        if rows.shape[1:] != (count,) or not len(rows) or (single and len(rows) > 1):
            raise ValueError(
                f"{name} has shape {values.shape}; pass {count} value(s), one per instrument"
                + ("." if single else ", for each of one or more targets.")
            )
        check_limit(len(rows), "The number of targets", MAX_STRESS_TARGETS, "pass them in batches")
        check_result_size(8, rows.size, len(self.origin_))
        return rows / self.spread_

    def solve(self, targets: Any) -> StressResult:
        """The most plausible scenario for each of (T,) or (T, P) `targets`."""
        search = self._search()
        found = search.closest(self._read(targets))
        named = isinstance(targets, pd.DataFrame | pd.Series) and len(targets) == len(found)
        return self._result(search, found, targets.index if named else None)

    def ways(self, target: Any) -> StressResult:
        """Every distinct way found to reach one target, the most plausible first.

        A way is a scenario that is closer to the mean than all those around it with its value.
        """
        search = self._search()
        found = search.ways(self._read(target, single=True), every=True)[0]
        found = found if search.exact.reached(found)[0] else found[:1]
        names = [f"way {rank + 1}" for rank in range(len(found))]
        return self._result(search, found, names if self.columns_ else None)

    def worst_loss(self, distances: Any) -> StressResult:
        """The scenario of least value within each of the Mahalanobis `distances`."""
        search, space = self._search(), self.space_
        if len(self.spread_) > 1:
            raise ValueError("worst_loss needs one value per scenario; sum the instruments first.")
        limits = np.atleast_1d(as_finite(distances, "distances"))
        least, most = (
            space.distance(space.start),
            space.extent if self.from_table_ else MAX_DISTANCE,
        )
        if limits.ndim > 1 or not len(limits) or limits.min() < least or limits.max() > most:
            raise ValueError(
                f"distances is {distances!r}; pass some from {least:.6g} to {most:.6g}."
            )
        radii = np.sqrt(limits**2 - space.offset**2) + 1e-12
        found = Searches.join([search.lowest(radius) for radius in radii])
        return self._result(
            search, found, distances.index if isinstance(distances, pd.Series) else None
        )

    def sample(self, target: Any, n: int, rng: Seed = None) -> Any:
        """(n, D) scenarios that all reach `target`, from the normal law given that value.

        They are drawn on the surrogate, so each way has about its due weight, and each is then
        moved onto the target with the real pricer.
        """
        search, n = self._search(), check_count(n, "n")
        level, exact = self._read(target, single=True), search.exact
        count, stream = (
            max(2_000, 2 * n),
            np.random.default_rng(self.stream_ if rng is None else rng),
        )
        check_result_size(8, count, level.size, len(self.origin_))
        best = search.closest(level)
        if not exact.reached(best)[0]:
            nearest = np.squeeze(best.values * self.spread_)
            raise ValueError(f"target is {target!r}, out of reach; the nearest value is {nearest}.")
        points = replace(search.rough, radius=exact.radius).draw(level[0], count, stream)
        landed = points[:0]
        while len(landed) < n:
            batch, points = np.split(points, [n - len(landed)])
            if not len(batch):
                raise ConvergenceError("Sampling", 1 - len(landed) / n, "Try a nearer target.")
            slopes = search.rough.slopes(batch, search.rough.values(batch))
            trials = exact.land(exact.begin(batch, level.repeat(len(batch), axis=0), slopes), 40)
            landed = np.vstack([landed, trials.points[exact.reached(trials)]])
        scenarios = self.space_.scenarios(landed)
        return scenarios if self.columns_ is None else labelled(scenarios, None, self.columns_)

    def _frequency(self, surface: PricerSurface | KernelSurface, targets: Array) -> Array:
        """Count on the surrogate, after repricing the scenarios that it cannot place for sure."""
        prices, doubt = self.prices_.copy(), np.full(len(self.prices_), np.inf)
        if self.pricer is not None:
            for column, levels in enumerate(np.sort(targets, axis=0).T):
                nearest = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, prices[:, column])]
                gap = np.abs(prices[:, column] - nearest) / (self.prices_error_[column] + 1e-100)
                doubt = np.minimum(doubt, gap)
            rows = np.argsort(doubt)[: min(int(np.sum(doubt <= 1)), _REPRICED_SCENARIOS)]
            if len(rows):
                prices[rows] = surface.prices(self.scenarios_[rows])
        return np.array([(prices <= target).all(axis=1).mean() for target in targets])

    def _shares(self, search: StressSearch, found: Searches) -> Array:
        """Integrate deltas from the origin: the surrogate's, where the real pricer bears it out."""
        moves = self.space_.scenarios(found.points) - self.origin_

        def integrate(surface: PricerSurface | KernelSurface, moves: Array, order: int) -> Array:
            nodes, weights = np.polynomial.legendre.leggauss(order)
            return moves * sum(
                weight / 2 * surface.deltas(self.origin_ + (node + 1) / 2 * moves).sum(axis=1)
                for node, weight in zip(nodes, weights, strict=True)
            )

        parts = integrate(self.surrogate_, moves, 12)
        start = search.exact.surface.prices(self.origin_[None])
        change = (found.values * self.spread_ - start).sum(axis=1)
        slopes = found.slopes.reshape(len(found), -1)
        slip = length(
            search.rough.slopes(found.points, found.values).reshape(slopes.shape) - slopes
        )
        wrong = slip > 0.03 * length(slopes)
        for order in (2, 4) if self.pricer is not None else ():
            wrong |= ~np.isclose(parts.sum(axis=1), change, 0.03, self.tolerance_.sum())
            if wrong.any():
                parts[wrong], wrong = (
                    integrate(search.exact.surface, moves[wrong], order),
                    wrong & False,
                )
        total = parts.sum(axis=1, keepdims=True)
        return parts / np.where(
            np.abs(change[:, None]) > self.tolerance_.sum(), total + 1e-300, np.nan
        )

    def _result(self, search: StressSearch, found: Searches, index: Any = None) -> StressResult:
        if found.tilt.max() > 0.1:
            raise ConvergenceError(
                "The search", found.tilt.max(), "Check that the pricer is smooth."
            )
        surface, reached = search.exact.surface, search.exact.reached(found)
        targets, values = found.targets * self.spread_, found.values * self.spread_
        scenarios = np.where(reached[:, None], self.space_.scenarios(found.points), np.nan)
        errors, shares = values - targets, np.full_like(scenarios, np.nan)
        if reached.any():
            shares[reached] = self._shares(search, found[reached])
            if self.from_table_:
                errors[reached] = self.surrogate_.errors(scenarios[reached])
        frequency = self._frequency(surface, targets)

        def per_row(part: Array, *columns: Any) -> Any:
            return (
                part if self.columns_ is None and index is None else labelled(part, index, *columns)
            )

        def per_instrument(part: Array) -> Any:
            return per_row(part[:, 0]) if self.is_scalar_ else per_row(part, self.instruments_)

        return StressResult(
            targets=per_instrument(targets),
            scenarios=per_row(scenarios, self.columns_),
            value=per_instrument(values),
            error=per_instrument(errors),
            distance=per_row(np.where(reached, self.space_.distance(found.points), np.nan)),
            reached=per_row(reached),
            frequency=per_row(frequency),
            moves=per_row(scenarios - self.origin_, self.columns_),
            shares=per_row(shares, self.columns_),
            estimated=self.pricer is None,
            n_calls=self.n_calls_ + (surface.n_calls if isinstance(surface, PricerSurface) else 0),
        )


def _unit(vectors: Array) -> Array:
    return vectors / (length(vectors)[:, None] + 1e-300)


def reverse_stress(
    pricer: Pricer | None, scenarios: Any, targets: Any, *, prices: Any = None, **options: Any
) -> StressResult:
    """For each target, the most plausible scenario in which the pricer returns it.

    This is ``ReverseStress(pricer, **options).fit(scenarios, prices).solve(targets)``. That class
    has the options (`bounds`, `fixed`, `origin`, `n_jobs`, `rng`), and answers further questions.

    Parameters
    ----------
    pricer : callable or None
        From (N, D) scenarios to (N,) or (N, P) prices; None to work from `prices` alone.
    scenarios : (N, D)
        Their mean and covariance say what is plausible. A constant column is held fixed.
    targets : (T,) or (T, P)
        In the pricer's own output units. For a pricer of values, a loss L is today's value less L.
    prices : (N,) or (N, P), optional

    Examples
    --------
    >>> scenarios = np.random.default_rng(0).normal(100, 5, size=(500, 2))
    >>> result = reverse_stress(lambda x: x[:, 0] - x[:, 1], scenarios, [-20])
    >>> result.reached, result.scenarios.round()
    (array([ True]), array([[ 90., 110.]]))
    """
    return ReverseStress(pricer, **options).fit(scenarios, prices).solve(targets)
