"""Learn the trades of a book together, spending one budget where it cuts the error most."""

import zlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kfin.checks import Array, check_count
from kfin.parallel import map_jobs, one_blas_thread, progress
from kfin.pricing.learning.design import Shape
from kfin.pricing.learning.doubt import Doubt, Offer, evidence, share_out
from kfin.pricing.learning.factors import find_factors, probes
from kfin.pricing.learning.noise import NOISE_CALLS, measure_noise
from kfin.pricing.learning.region import Region
from kfin.pricing.paid import PaidCalls, Purse
from kfin.pricing.trade import Position, Trade, features
from kfin.rkhs.regression import KernelRegressor

VAR_LEVEL, SHORTFALL_LEVEL = 0.99, 0.975

_ROUNDS = 5  # of refinement; more cost time and gain nothing
_GROWTH, _MOST_NEW = 0.8, 100  # a round adds to a trade at most this share, and this many points
_EXPLORING = 0.08  # of a round's calls go to random scenarios
_FEW_FACTORS = 8  # whose extremes are tried, of a trade that looks straight
_JUMP, _JUMP_POINTS = 0.25, 25  # a miss of this share of the range, among so many points, is a jump
_MOST_REUSED = 300  # of a trade's earlier points, the latest
_SEARCH_SHARE, _START_SHARE = 0.45, 0.6  # of what is left, at most: for factors, for first fits
_CHECK_SHARE, _FEWEST_CHECKS = 0.07, 40  # of the calls, kept to measure the error
_UPKEEP = 0.17  # of a trade's share of the budget: what it gets when its old points still serve
_ENOUGH = 5e-4  # of the PnL's standard deviation: an error that is not worth refining
_TAIL_WEIGHT, _VAR_WEIGHT = 6, 30  # how much more a scenario counts in the tail, and at the VaR
_MOST_FITTED = 1000  # points in one trade's fit, whose cost grows as their cube
_PROBED_ROWS = 5000  # enough to place the scenarios' ends
_TWINS = 1e-3  # of a quarter of a factor's range
_NUDGE = 1e-10  # of a column: a move that changes a price only through noise


@dataclass(eq=False)
class Study:
    """One trade while it is learned. `rows` are the scenarios at which it has been priced."""

    desk: Hashable
    inputs: np.ndarray
    calls: PaidCalls
    earlier: int  # how many of its kept points were paid for on other scenarios
    declared: bool
    reads: np.ndarray  # as in `Position`; empty until they are found
    noise: float = 0.0
    flat: bool = False  # no probe moved its price
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    prices: Array = field(default_factory=lambda: np.empty(0))
    position: Position = field(init=False)
    reused: np.ndarray = field(init=False)

    @classmethod
    def of(cls, trade: Trade, inputs: np.ndarray, calls: PaidCalls, occasion: str) -> "Study":
        """On an `occasion` seen before, it retraces its steps, and so finds its calls kept."""
        if occasion not in calls.notes:
            calls.note(occasion, [len(calls.points)])
        earlier, declared = int(calls.notes[occasion][0]), trade.factors is not None
        notes = calls.notes if earlier else {}
        reads = np.arange(len(inputs)) if declared else np.array(notes.get("reads", []), int)
        return cls(trade.desk, inputs, calls, earlier, declared, reads, notes.get("noise", [0])[0])

    def needs_search(self, low: Array, high: Array) -> bool:
        """Whether its factors are unknown, or the market has left the range that was searched."""
        if self.declared or not len(self.reads):
            return not self.declared
        tried = self.calls.points[: self.earlier]
        return bool((low < tried.min(axis=0)).any() or (high > tried.max(axis=0)).any())

    def settle(self, scenarios: Array, probed: Iterable[int] = ()) -> None:
        """Fix its region, and take up the earlier and the `probed` kept points that serve in it."""
        reads = self.reads
        values = scenarios[:, self.inputs[reads]]
        shape, logged = Shape.of(values, None), np.zeros(len(reads), bool)
        logged[shape.tailed] = shape.logged
        logged[logged] = _skew(np.log(values[:, logged])) < _skew(values[:, logged])
        region, known = Region.spanning(values, shape), (self.desk, self.inputs, reads, logged)
        self.position = Position(*known, region, self.calls, self.noise)
        reach = (region.high - region.low) / 4
        low, high = region.low - reach, region.high + reach
        wider = replace(region, radius=1.5 * region.radius, low=low, high=high)
        rows = np.union1d(np.arange(self.earlier), [row for row in probed if row >= 0]).astype(int)
        rows = rows[wider.holds(self.calls.points[rows][:, reads])]
        # Twins would vouch for each other when left out, so only one of them stays.
        cells = np.round(self.calls.points[rows][:, reads] / np.where(reach > 0, _TWINS * reach, 1))
        self.reused = np.sort(rows[np.unique(cells, axis=0, return_index=True)[1]])[-_MOST_REUSED:]

    def need(self, scenarios: Array) -> float:
        """The part of a full share of the budget that it needs, given the points that it reuses."""
        if self.inherited < self.least:
            return 1.0
        old = self.calls.points[self.reused][:, self.reads]
        new = scenarios[:, self.position.factors]
        beyond = ((new < old.min(axis=0)) | (new > old.max(axis=0))).mean(axis=0).max()
        return min(1.0, _UPKEEP + 2 * max(float(beyond) - 0.05, 0))

    @property
    def inherited(self) -> int:
        """How many of the points that it reuses are from earlier occasions."""
        return int((self.reused < self.earlier).sum())

    @property
    def least(self) -> int:
        """The points that a first fit should have."""
        region = self.position.region
        moving = 0 if self.flat else int((region.high > region.low).sum())
        return moving + min(moving, 10) + 5

    @property
    def size(self) -> int:
        return len(self.rows) + len(self.reused)

    def first_rows(self, scenarios: Array, count: int, rng: np.random.Generator) -> np.ndarray:
        """Scenarios spread over its own factors."""
        even = np.ones(len(scenarios))
        return (
            Doubt(self.features(scenarios), None, even, rng).offer(count).rows
            if count
            else self.rows
        )

    def unseen_ends(self, scenarios: Array) -> np.ndarray:
        """If it looks flat or straight, each factor's extremes, where a barrier may yet lie."""
        straight = self.position.model.loo_error_ <= 1e-9 * np.abs(self.calls.prices).max()
        values = scenarios[:, self.position.factors[: _FEW_FACTORS * straight]]
        return np.setdiff1d([values.argmin(axis=0), values.argmax(axis=0)], self.rows)

    def finished(self, errors: Array) -> Position:
        return replace(self.position, errors=errors, n_failed=int(np.isnan(self.prices).sum()))

    def features(self, scenarios: Array) -> Array:
        return features(scenarios[:, self.position.factors], self.position.logged)

    def samples(self, scenarios: Array) -> tuple[Array, Array]:
        """What to fit on."""
        priced, position = np.flatnonzero(np.isfinite(self.prices))[:_MOST_FITTED], self.position
        old = features(self.calls.points[self.reused][:, position.reads], position.logged)
        points = np.vstack([old, self.features(scenarios[self.rows[priced]])])
        if not len(points):
            raise ValueError(f"{self.calls.name} failed in all {len(self.rows)} scenarios tried.")
        return points, np.append(self.calls.prices.ravel()[self.reused], self.prices[priced])

    def doubt(self, scenarios: Array, weights: Array, rng: np.random.Generator) -> Doubt:
        seen, weights = self.features(scenarios), weights.copy()
        weights[self.rows] = 0
        return Doubt(seen, next(evidence(self.position.model, seen)), weights, rng)


def occasion_of(scenarios: Array) -> str:
    """A short name for a set of scenarios."""
    return f"{len(scenarios)} scenarios {zlib.crc32(np.ascontiguousarray(scenarios).data):08x}"


def _skew(values: Array) -> Array:
    """Its size, by column. Logs remove that of a price, and add to that of a rate."""
    moves = values - values.mean(axis=0)
    return np.abs((moves * moves * moves).mean(axis=0)) / moves.std(axis=0) ** 3


def _fit(samples: tuple[Array, Array]) -> KernelRegressor:
    """A smooth kernel rings round a jump, where the exponential one runs straight."""
    (points, prices), model = samples, KernelRegressor().fit(*samples)
    misses = np.abs(model.expansions_[0].residuals)
    if len(points) >= _JUMP_POINTS and misses.max() > _JUMP * np.ptp(prices):
        return KernelRegressor("exponential", regularization=0).fit(points, prices)
    return model


class BookStudy:
    """The steps of learning some trades on (N, D) scenarios, where the others are worth `rest`."""

    def __init__(
        self,
        studies: Sequence[Study],
        scenarios: Array,
        rest: Array,
        purse: Purse,
        rng: np.random.Generator,
    ) -> None:
        self.studies, self.purse, self.rng = studies, purse, rng
        self.scenarios, self.rest = np.asfortranarray(scenarios), rest
        self.values = np.zeros((len(studies), len(scenarios)))

    @one_blas_thread
    def positions(self, share: float) -> list[Position]:
        """Learn them all. A new trade brings `share` calls to the common budget."""
        studies, scenarios, purse = self.studies, self.scenarios, self.purse
        floor = max(purse.left - int(share * len(studies)), 0)
        if len(scenarios) * len(studies) <= purse.left - floor:
            return self._price_everything()
        check_count(purse.left, "budget, less the checks of kept prices,", 2 * len(studies))
        self._find_factors(int(_SEARCH_SHARE * (purse.left - floor)))
        needs = sum(study.need(scenarios) for study in studies)
        reused = sum(study.inherited for study in studies)
        wanted = max(share * needs, share * len(studies) - 2 * reused)  # as when a budget is raised
        floor += int(share * len(studies) - wanted) if reused else 0
        floor = max(min(floor, purse.left - 3 * len(studies)), 0)
        spare = purse.left - floor
        checks = min(max(int(_CHECK_SHARE * spare), _FEWEST_CHECKS), spare // 5)
        self._start(int(_START_SHARE * spare))
        for rounds in progress(range(_ROUNDS, 0, -1), "Learning the book"):
            self._refine(max(purse.left - floor - checks, 0) // rounds, last=rounds == 1)
        return self._measure(min(checks, purse.left))

    def _price_everything(self) -> list[Position]:
        """With so few scenarios that is cheapest. Nothing is then vouched for beyond them."""
        for study in self.studies:
            study.reads = np.arange(len(study.inputs))
            study.settle(self.scenarios)
        self._price_for_fits([np.arange(len(self.scenarios))] * len(self.studies))
        self._fit(range(len(self.studies)))
        positions = [study.finished(np.zeros(3)) for study in self.studies]
        return [replace(one, region=replace(one.region, radius=-1.0)) for one in positions]

    def _find_factors(self, allowance: int) -> None:
        scenarios, purse = self.scenarios, self.purse
        shape, floor = Shape.of(scenarios, None), purse.left - allowance
        pairs, still = probes(scenarios, shape, self.rng), np.ptp(scenarios, axis=0) == 0
        new = [study for study in self.studies if not study.earlier]
        if allowance >= 3 * len(new):
            self._measure_noise(new, pairs[0][0], scenarios.std(axis=0) * shape.continuous, floor)
        ends = np.quantile(scenarios[:_PROBED_ROWS], [0.002, 0.998], axis=0)
        unknown = [study for study in self.studies if study.needs_search(*ends)]
        tasks = [(study.calls, pairs, np.array([study.noise]), 1) for study in unknown]
        found = find_factors(purse, tasks, purse.left - floor)
        for study, (reads,) in zip(unknown, found, strict=True):
            study.flat = not reads.any()  # then any column may wake it, so all bound its region
            study.reads = np.flatnonzero(reads | still | study.flat)
            study.calls.note("reads", [] if study.flat or reads.all() else study.reads)
        for study in self.studies:
            study.settle(scenarios, purse.seen.get(study.calls, ()))

    def _measure_noise(
        self, studies: list[Study], point: Array, spreads: Array, floor: int
    ) -> None:
        """Each trade is priced twice at next to the same point, and if that differs, further."""
        twins = np.array([point, point + _NUDGE * spreads * (spreads > 1e-9 * np.abs(point))])
        answers = self.purse.price([(study.calls, twins[:, study.inputs]) for study in studies])
        for study, prices in zip(studies, answers, strict=True):
            first, second = _values(study, prices)
            if abs(first - second) > 1e-6 * abs(first):
                study.noise = abs(first - second)
                if self.purse.left - floor >= NOISE_CALLS * 2:
                    line = point[study.inputs], spreads[study.inputs] / 2
                    study.noise = float(measure_noise(self.purse.pricer(study.calls), *line)[0])
                study.calls.note("noise", [study.noise])

    def _start(self, allowance: int) -> None:
        """Each trade's first points. If calls are short, every trade gives up the same share."""
        wanted = np.array([max(study.least - study.inherited, 0) for study in self.studies])
        if wanted.sum() > allowance:
            fair = 1 + wanted * max(allowance - len(wanted), 0) // wanted.sum()
            wanted = np.minimum(wanted, fair)
        pairs = zip(self.studies, wanted, strict=True)
        self._price_for_fits([study.first_rows(self.scenarios, n, self.rng) for study, n in pairs])
        self._fit(range(len(self.studies)))
        ends = [study.unseen_ends(self.scenarios) for study in self.studies]
        if sum(map(len, ends)) + wanted.sum() <= allowance:
            self._price_for_fits(ends)
            self._fit([number for number, rows in enumerate(ends) if len(rows)])

    def _refine(self, count: int, last: bool) -> None:
        """One round of `count` calls: most where they promise most, and the rest at random.

        A fit cannot doubt a feature that it has never met, so the trades with the fewest points
        explore. Once the error seems small enough, the whole round does.
        """
        weights, enough = self._weights(last), _ENOUGH * self._total().std()
        offers, variance = list[Offer](), 0.0
        for study in self.studies:
            doubt = study.doubt(self.scenarios, weights, self.rng)
            variance += doubt.weights @ doubt.covariance.diagonal() / weights.mean()
            room = min(int(_GROWTH * study.size) + 2, _MOST_NEW, max(_MOST_FITTED - study.size, 0))
            offers.append(doubt.offer(min(room, count)))
        exploring = count if variance < enough**2 else int(_EXPLORING * count)
        chosen = share_out(offers, count - exploring)
        draws = self.rng.choice(len(weights), (len(offers), min(exploring, _MOST_NEW)))
        ranks = -np.arange(draws.shape[1])
        offers = [Offer(rows, ranks - s.size) for s, rows in zip(self.studies, draws, strict=True)]
        rows = list(map(np.union1d, chosen, share_out(offers, exploring)))
        rows = [
            np.setdiff1d(new, study.rows) for study, new in zip(self.studies, rows, strict=True)
        ]
        misses = [
            np.abs(prices - self.values[number, rows[number]])
            for number, prices in enumerate(self._price_for_fits(rows))
        ]
        self._fit([n for n, miss in enumerate(misses) if len(chosen[n]) or (miss > enough).any()])

    def _total(self) -> Array:
        return self.rest + self.values.sum(axis=0)

    def _ranks(self) -> Array:
        """Each scenario's place from the worst, as a share of them all."""
        return (self._total().argsort().argsort() + 1) / (len(self.scenarios) + 1)

    def _weights(self, narrow: bool) -> Array:
        """The tail counts more, and most at the VaR, which narrows to a few scenarios at last."""
        ranks, sharpness = self._ranks(), 10 if narrow else 4
        at_var = np.exp(-0.5 * (sharpness * (ranks / (1 - VAR_LEVEL) - 1)) ** 2)
        tail = ranks < 1.4 * (1 - SHORTFALL_LEVEL)  # wider, since the ranks are estimates
        return 1 + _TAIL_WEIGHT * tail + _VAR_WEIGHT * sharpness / 4 * at_var

    def _price(self, rows: Sequence[np.ndarray]) -> list[Array]:
        pairs = list(zip(self.studies, rows, strict=True))
        requests = [(study.calls, self.scenarios[new][:, study.inputs]) for study, new in pairs]
        return list(map(_values, self.studies, self.purse.price(requests)))

    def _price_for_fits(self, rows: Sequence[np.ndarray]) -> list[Array]:
        answers = self._price(rows)
        for study, new, prices in zip(self.studies, rows, answers, strict=True):
            study.rows, study.prices = np.append(study.rows, new), np.append(study.prices, prices)
        return answers

    def _fit(self, numbers: Sequence[int]) -> None:
        samples = [self.studies[number].samples(self.scenarios) for number in numbers]
        models = map_jobs(_fit, samples, self.purse.n_jobs, "Fitting")
        for number, model in zip(numbers, models, strict=True):
            study = self.studies[number]
            study.position = replace(study.position, model=model)
            self.values[number] = model.predict(study.features(self.scenarios))

    def _measure(self, count: int) -> list[Position]:
        """Scale the modelled errors to those found at `count` random calls that no fit has seen.

        A call is drawn more often where more error is expected, and weighted to undo that.
        """
        ranks, weights = self._ranks(), self._weights(False)
        near_var, tail = np.abs(ranks / (1 - VAR_LEVEL) - 1) < 0.5, ranks <= 1 - SHORTFALL_LEVEL
        pools, modelled = [], np.zeros((len(self.studies), 3))
        for study, variances in zip(self.studies, modelled, strict=True):
            doubt = study.doubt(self.scenarios, weights, self.rng)
            parts = doubt.shares * np.maximum(doubt.covariance.diagonal(), 0)
            in_tail = doubt.shares * tail[doubt.rows] / (1 - SHORTFALL_LEVEL)
            at_var = parts @ near_var[doubt.rows] / (1 - VAR_LEVEL)
            variances[:] = parts.sum(), at_var, max(in_tail @ doubt.covariance @ in_tail, 0)
            pools.append((doubt.rows, doubt.shares, parts))
        rows, shares, parts = (np.concatenate(column) for column in zip(*pools, strict=True))
        owners = np.repeat(np.arange(len(pools)), [len(pool[0]) for pool in pools])
        squares = np.zeros(len(pools))
        if len(rows) and count:
            chances = 0.8 * parts / (parts.sum() or 1) + 0.2 * shares / shares.sum()
            chances /= chances.sum()
            drawn = np.sort(self.rng.choice(len(rows), count, p=chances))
            prices = self._price([rows[drawn[owners[drawn] == n]] for n in range(len(pools))])
            errors = np.nan_to_num(np.concatenate(prices) - self.values[owners[drawn], rows[drawn]])
            terms = errors**2 * shares[drawn] / chances[drawn]
            squares = np.bincount(owners[drawn], terms, len(pools)) / count
            # The estimate's own uncertainty is added, since a few large errors decide it.
            squares *= 1 + terms.std() / np.sqrt(count) / (terms.mean() or 1)
        scale = max(squares.sum() / (modelled[:, 0].sum() or 1), 1)
        # Where the model foresees no error at all, as for a flat fit, the checks speak alone.
        variances = np.where(modelled[:, :1] > 0, scale * modelled, squares[:, None])
        return list(map(Study.finished, self.studies, np.sqrt(variances)))


def _values(study: Study, prices: Array) -> Array:
    if prices.size != len(prices):
        raise ValueError(
            f"{study.calls.name} returned {prices.shape[1]} prices a scenario; a trade has one. "
            "Add them up with total_of, or pass the engine to Surrogate."
        )
    return prices.ravel()
