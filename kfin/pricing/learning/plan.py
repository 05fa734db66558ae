"""Learn the trades of a book together, spending one budget where it cuts the error most."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from kfin.arrays import Array
from kfin.checks import check_count
from kfin.parallel import blocks, map_jobs, one_blas_thread, progress
from kfin.pricing.learning.design import Shape
from kfin.pricing.learning.doubt import Offer, share_out
from kfin.pricing.learning.factors import Probes, find_factors, probes
from kfin.pricing.learning.noise import NOISE_CALLS, NOISES, measure_noise
from kfin.pricing.learning.study import MOST_NEW, Study, fit_trade
from kfin.pricing.paid import Purse
from kfin.pricing.trade import Position
from kfin.rkhs.regression import KernelRegressor

VAR_LEVEL, SHORTFALL_LEVEL = 0.99, 0.975

_ROUNDS = 5  # of refinement; more cost time and gain nothing
_EXPLORING = 0.08  # of a round's calls go to random scenarios
_SEARCH_SHARE, _START_SHARE = 0.45, 0.6  # of what is left, at most: for factors, for first fits
_CHECK_SHARE, _FEWEST_CHECKS = 0.07, 40  # of the calls, kept to measure the error
_PIN_SHARE, _PIN_ROUNDS = 0.04, 4  # of the calls, kept for the scenarios that decide the VaR
_CONTENDERS = 30  # scenarios next to the VaR, any of which may turn out to be at it
_SEARCH_CALLS = 8  # that finding one more factor takes, roughly
_EVEN_SHARE = 0.2  # of the error there is spread over all trades alike
_GROSS = 0.2  # of a trade's standard deviation: a miss that a hidden factor may have caused
_LEAST_SCALE = 0.25  # of the modelled variance, however little the checks find
_ENOUGH = 5e-4  # of the PnL's standard deviation: an error that is not worth refining
_TAIL_WEIGHT, _VAR_WEIGHT = 6, 30  # how much more a scenario counts in the tail, and at the VaR
_VAR_WIDTH = 0.25  # of the VaR's rank: how far from it a scenario still counts as near
_PROBED_ROWS = 5000  # enough to place the scenarios' ends
_FITS = 4  # in one job: a single fit is quicker than sending it to a worker
_NUDGE = 1e-10  # of a column: a move that changes a price only through noise
_FEWEST_CALLS = 3  # a trade: with no more, none is spared for another or for measuring noise
_MOST_CHECKS = 0.2  # of the calls, however few they are
_ENDS = 0.002, 0.998  # quantiles that an earlier search for factors must span, to still serve
_WIDER_TAIL = 1.4  # times the shortfall's tail, since the ranks are estimates
_BLIND_CHECKS = 0.2  # of the checks go anywhere, in case the model of the error is wrong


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
        floor = max(min(floor, purse.left - _FEWEST_CALLS * len(studies)), 0)
        spare = purse.left - floor
        checks = min(max(int(_CHECK_SHARE * spare), _FEWEST_CHECKS), int(_MOST_CHECKS * spare))
        pins = int(_PIN_SHARE * spare)
        self._start(int(_START_SHARE * spare))
        for rounds in progress(range(_ROUNDS, 0, -1), "Learning the book"):
            self._refine(max(purse.left - floor - checks - pins, 0), rounds)
        variances = self._measure(min(checks, purse.left))
        self._pin(min(max(purse.left - floor, 0), 2 * pins), variances[:, 1])
        return [s.finished(scenarios, own**0.5) for s, own in zip(studies, variances, strict=True)]

    def _price_everything(self) -> list[Position]:
        """With so few scenarios that is cheapest. Nothing is then vouched for beyond them."""
        for study in self.studies:
            study.reads = np.arange(len(study.inputs))
            study.settle(self.scenarios)
        self._price_for_fits([np.arange(len(self.scenarios))] * len(self.studies))
        self._fit(range(len(self.studies)))
        positions = [study.finished(self.scenarios, np.zeros(3)) for study in self.studies]
        return [replace(one, region=replace(one.region, radius=-1.0)) for one in positions]

    def _find_factors(self, allowance: int) -> None:
        scenarios, purse = self.scenarios, self.purse
        shape, floor = Shape.of(scenarios, None), purse.left - allowance
        pairs = probes(scenarios, shape)
        self.middle = pairs[0][0]
        new = [study for study in self.studies if not study.earlier]
        if allowance >= _FEWEST_CALLS * len(new):
            self._measure_noise(new, scenarios.std(axis=0) * shape.continuous, floor)
        ends = np.quantile(scenarios[:_PROBED_ROWS], _ENDS, axis=0)
        self._search({s: pairs for s in self.studies if s.needs_search(*ends)}, purse.left - floor)
        for study in self.studies:
            study.settle(scenarios, purse.seen.get(study.calls, ()))

    def _search(self, tasks: dict[Study, Probes], allowance: int) -> list[Study]:
        """Look for factors that these trades are not yet known to read. Returns those with any."""
        known, still = [study.known() for study in tasks], np.ptp(self.scenarios, axis=0) == 0
        searches = [(s.calls, pairs, np.array([s.noise]), s.known()) for s, pairs in tasks.items()]
        found = find_factors(self.purse, searches, allowance)
        for study, (reads,) in zip(tasks, found, strict=True):
            study.flat = not reads.any()  # then any column may wake it, so all bound its region
            study.reads = np.flatnonzero(reads | still | study.flat)
            study.calls.note("reads", [] if study.flat or reads.all() else study.reads)
        return [s for s, old, new in zip(tasks, known, found, strict=True) if (new > old).any()]

    def _measure_noise(self, studies: list[Study], spreads: Array, floor: int) -> None:
        """Each trade is priced twice at next to the same point, and if that differs, further."""
        point = self.middle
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

    def _refine(self, spare: int, rounds: int) -> None:
        """One of the `rounds` that share `spare` calls: where they promise most, and at random.

        A fit cannot doubt a feature that it has never met, so the trades with the fewest points
        explore. Once the error seems small enough, the whole round does.
        """
        count, weights, enough = spare // rounds, self._weights(), _ENOUGH * self._total().std()
        offers, variance = list[Offer](), 0.0
        for study in self.studies:
            doubt = study.doubt(self.scenarios, weights, self.rng)
            variance += doubt.weights @ doubt.covariance.diagonal() / weights.mean()
            offers.append(doubt.offer(min(study.room, count)))
        exploring = count if variance < enough**2 else int(_EXPLORING * count)
        chosen = share_out(offers, count - exploring)
        draws = self.rng.choice(len(weights), (len(offers), min(exploring, MOST_NEW)))
        ranks = -np.arange(draws.shape[1], dtype=float)
        offers = [Offer(rows, ranks - s.size) for s, rows in zip(self.studies, draws, strict=True)]
        rows = list(map(np.union1d, chosen, share_out(offers, exploring)))
        rows = [
            np.setdiff1d(new, study.rows) for study, new in zip(self.studies, rows, strict=True)
        ]
        misses = [
            np.nan_to_num(np.abs(prices - self.values[number, rows[number]]))
            for number, prices in enumerate(self._price_for_fits(rows))
        ]
        woken = self._explain(rows, misses, (spare - count) // 2)
        stale = [len(chosen[n]) or (miss > enough).any() for n, miss in enumerate(misses)]
        self._fit([n for n, study in enumerate(self.studies) if stale[n] or study in woken])

    def _explain(self, rows: list[np.ndarray], misses: list[Array], allowance: int) -> list[Study]:
        """After a gross miss, one call with the other columns reset shows if a factor is hidden."""
        suspects = [
            (study, [(self.scenarios[rows[n][misses[n].argmax()]], self.middle)])
            for n, study in enumerate(self.studies)
            if not study.declared and misses[n].max(initial=0) > _GROSS * self.values[n].std()
        ]
        woken = self._search(dict(suspects[: allowance // _SEARCH_CALLS]), allowance)
        for study in woken:
            study.settle(self.scenarios)
        return woken

    def _total(self) -> Array:
        return self.rest + self.values.sum(axis=0)

    def _ranks(self) -> Array:
        """Each scenario's place from the worst, as a share of them all."""
        return (self._total().argsort().argsort() + 1) / (len(self.scenarios) + 1)

    def _weights(self) -> Array:
        """The tail counts more, and most near the VaR."""
        ranks = self._ranks()
        at_var = np.exp(-0.5 * ((ranks / (1 - VAR_LEVEL) - 1) / _VAR_WIDTH) ** 2)
        tail = ranks < _WIDER_TAIL * (1 - SHORTFALL_LEVEL)
        return 1 + _TAIL_WEIGHT * tail + _VAR_WEIGHT * at_var

    def _price(self, rows: Sequence[np.ndarray]) -> list[Array]:
        pairs = list(zip(self.studies, rows, strict=True))
        requests = [(study.calls, self.scenarios[new][:, study.inputs]) for study, new in pairs]
        answers = list(map(_values, self.studies, self.purse.price(requests)))
        for (study, new), prices in zip(pairs, answers, strict=True):
            priced = ~np.isnan(prices) & (not study.noise)
            study.exact.update(zip(new[priced], prices[priced], strict=True))
        return answers

    def _price_for_fits(self, rows: Sequence[np.ndarray]) -> list[Array]:
        answers = self._price(rows)
        for study, new, prices in zip(self.studies, rows, answers, strict=True):
            study.rows, study.prices = np.append(study.rows, new), np.append(study.prices, prices)
        return answers

    def _fit(self, numbers: Sequence[int]) -> None:
        samples = [self.studies[number].samples(self.scenarios) for number in numbers]
        jobs = [samples[part] for part in blocks(len(samples), _FITS)]
        models = chain(*map_jobs(_fit_trades, jobs, self.purse.n_jobs, "Fitting"))
        for number, model in zip(numbers, models, strict=True):
            study = self.studies[number]
            study.position = replace(study.position, model=model)
            self.values[number] = study.position.fitted(self.scenarios)

    def _measure(self, count: int) -> Array:
        """Each trade's three error variances: the modelled ones, scaled to `count` random checks.

        A call is drawn more often where more error is expected, and weighted to undo that.
        """
        ranks, weights = self._ranks(), self._weights()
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
            chances = (1 - _BLIND_CHECKS) * parts / (parts.sum() or 1)
            chances += _BLIND_CHECKS * shares / shares.sum()
            chances /= chances.sum()
            drawn = np.sort(self.rng.choice(len(rows), count, p=chances))
            prices = self._price([rows[drawn[owners[drawn] == n]] for n in range(len(pools))])
            errors = np.nan_to_num(np.concatenate(prices) - self.values[owners[drawn], rows[drawn]])
            noises = np.array([study.noise for study in self.studies])[owners[drawn]]
            errors = np.maximum(np.abs(errors) - NOISES * noises, 0)
            terms = errors**2 * shares[drawn] / chances[drawn]
            squares = np.bincount(owners[drawn], terms, len(pools)) / count
            # The estimate's own uncertainty is added, since a few large errors decide it.
            squares *= 1 + terms.std() / np.sqrt(count) / (terms.mean() or 1)
        ratio = squares.sum() / (modelled[:, 0].sum() or 1)
        scale = max(ratio, np.sqrt(ratio), _LEAST_SCALE)  # checks can miss a rare error
        # Where the model foresees no error at all, as for a flat fit, the checks speak alone.
        return np.where(modelled[:, :1] > 0, scale * modelled, squares[:, None])

    def _pin(self, count: int, variances: Array) -> None:
        """The VaR is one scenario's loss, so doubtful trades are priced in those next to it."""
        quiet = np.array([[not study.noise] for study in self.studies])
        for rounds in range(_PIN_ROUNDS, 0, -1):
            for study, values in zip(self.studies, self.values, strict=True):
                values[list(study.exact)] = list(study.exact.values())
            near, gaps = contenders(self._total())
            estimated = [[row not in study.exact for row in near] for study in self.studies]
            doubts = evened(variances)[:, None] * estimated
            spreads = np.sqrt(doubts.sum(axis=0) + doubts.sum(axis=0).mean()) + 1e-150
            gains = quiet * doubts * (spreads / np.hypot(spreads, gaps)) ** 4
            best = np.argsort(-gains, axis=None)[: min(count // rounds, np.count_nonzero(gains))]
            owners, places = np.unravel_index(best, gains.shape)
            self._price([near[places[owners == number]] for number in range(len(gains))])
            count -= len(best)


def contenders(pnl: Array) -> tuple[np.ndarray, Array]:
    """The rows next to the VaR, and their distances from it."""
    gaps = np.abs(pnl - np.quantile(pnl, 1 - VAR_LEVEL, method="weibull"))
    near = np.argsort(gaps)[:_CONTENDERS]
    return near, gaps[near]


def evened(variances: Array) -> Array:
    """The trades' error variances, drawn towards their mean, since their ranking is rough."""
    return variances + _EVEN_SHARE * (variances.mean() - variances)


def _fit_trades(samples: list[tuple[Array, Array]]) -> list[KernelRegressor]:
    return list(map(fit_trade, samples))


def _values(study: Study, prices: Array) -> Array:
    if prices.size != len(prices):
        raise ValueError(
            f"{study.calls.name} returned {prices.shape[1]} prices a scenario; a trade has one. "
            "Add them up with total_of, or pass the engine to Surrogate."
        )
    return prices.ravel()
