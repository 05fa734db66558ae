"""The active-learning loop of a book: choose a batch, price it, fit, and stop when settled.

The batches come from `whole_scenarios` or `by_trade`. Each also tests the fits that chose it: the
posterior variances are scaled by the mean of its squared standardised errors and those before it,
if that is above 1. This is prequential validation, and needs no hold-out set.

Every choice follows from the scenarios, the seed and the prices asked for so far. So a run that is
repeated or resumed asks for the same prices, and finds them in the store.

References
----------
Dawid (1984), Statistical theory: the prequential approach.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.parallel import one_blas_thread
from kfin.pricing.approximation import Fit
from kfin.pricing.factors import FactorKinds
from kfin.pricing.learning.by_trade import ByTrade
from kfin.pricing.learning.goal import Batch, Goal
from kfin.pricing.learning.group import Group
from kfin.pricing.learning.noise import NOISE_CALLS, measure_noise
from kfin.pricing.learning.region import Region
from kfin.pricing.learning.screening import SCREENING_SHARE
from kfin.pricing.learning.shape import Shape
from kfin.pricing.learning.state import BookState
from kfin.pricing.learning.trade_factors import SCREENING_CALLS, screen, screen_after_misses
from kfin.pricing.learning.whole_scenarios import whole_scenarios
from kfin.pricing.store.valuer import digest
from kfin.rkhs.regression import KernelRegressor

_FEW_COLUMNS = 12  # whole scenarios learn so many together for less than screening them costs
_PRIOR_ROWS = 3  # the prior's weight, in rows, when errors rescale the variances
_JITTER = 1e-5  # of a trade's range of prices: noise too small to plan for
_MOST_REUSED = 300  # of a trade's earlier points, the latest
_NEAR_DUPLICATE = 1e-3  # of a standard deviation: closer points would hide each other's errors


@dataclass(frozen=True)
class Earlier:
    """What the last fit knew of a trade that has not changed.

    It `is_tight` if it was learned to the present tolerance or better. `error` is its standard
    error, and the first `stored` prices of the trade's table are those that it had.
    """

    fit: Fit
    is_tight: bool
    error: float
    noise: float
    stored: int


@dataclass(eq=False)
class Learner:
    """Learns a book in a `state`. `settings` name all else on which a tuned fit depends."""

    state: BookState
    goal: Goal
    kinds: FactorKinds
    earlier: Mapping[int, Earlier]
    settings: Hashable
    rng: np.random.Generator

    @one_blas_thread
    def run(self, first: list[int] | None) -> list[Fit]:
        """Learn by whole scenarios after these `first` rows, or with None, by trade."""
        state = self.state
        allowance = self._prepare(first)
        batches: Iterable[Batch]
        if first is None:
            batches = ByTrade(state, self.goal, allowance, self.rng)
        else:
            state.refit(state.unfinished)
            batches = whole_scenarios(state, self.goal)
        scores = np.empty(0)
        for batch in batches:
            untried = state.untried
            state.price(batch.wanted)
            priced = untried & ~state.untried
            if not priced.any() and first is not None:  # the same batch would come again
                break
            scores = np.append(scores, state.squared_scores(priced))
            self._refit(priced, batch.refit)
            scale = max((scores.sum() + _PRIOR_ROWS) / (len(scores) + _PRIOR_ROWS), 1)
            for group in state.unfinished:
                group.scale = 1 if group.noisy else scale
        return [self._as_fit(group) for group in state.groups]

    def _prepare(self, first: list[int] | None) -> int:
        """Price the first rows, find each new trade's noise and factors, and form the groups.
        Returns the calls that are left of the new trades' share of the budget."""
        state = self.state
        rows = state.rows
        count = len(state.prices)
        kept = {trade: old for trade, old in self.earlier.items() if self._still_holds(old)}
        new = np.array([trade for trade in range(count) if trade not in kept], np.intp)
        others_share = state.valuer.left - state.valuer.left * len(new) // count
        state.price(state.cells(rows.today) | state.cells(self._opening(first, len(new)), new))
        self._refuse_failures_today()
        is_all_priced = first is not None and set(first) >= set(range(rows.size))
        if not is_all_priced:
            self._measure_noise(new)
            if first is None or state.layout.width > _FEW_COLUMNS:
                self._screen(new, int(SCREENING_SHARE * (state.valuer.left - others_share)))
        self._form_groups(new, kept, reuse=first is None)
        return max(state.valuer.left - others_share, 0)

    def _refit(self, priced: Mask, learns: bool) -> None:
        """Refit the groups that have gained a factor, and if it `learns`, those newly priced."""
        state = self.state
        changed = np.any(priced, axis=1) & learns
        changed[self._regroup(screen_after_misses(state, priced))] = True
        state.refit([group for group in state.unfinished if changed[group.trades].any()])

    def _opening(self, first: list[int] | None, count: int) -> list[int]:
        """The first rows to price: `first`, or else the two that test for noise, if affordable."""
        rows = self.state.rows
        if first is not None:
            return first
        can_test_noise = self.state.valuer.left >= SCREENING_CALLS * count
        return [rows.centre, rows.duplicate] if can_test_noise else []

    def _refuse_failures_today(self) -> None:
        state = self.state
        failed = np.flatnonzero(state.failed[:, state.rows.today].any(axis=1))
        if len(failed):
            names = [state.layout.names[trade] for trade in failed[:10]]
            raise ValueError(f"Today, the trades {names} failed (an exception, NaN or inf).")

    def _name(self, factors: Indices, keep: bool) -> str:
        """A hash of these factors' scenarios. With `keep`, a matching later run reuses the fit."""
        scenarios = digest(self.state.rows.scenarios[:, factors])
        return f"{scenarios} {self.settings if keep else 'provisional'}"

    def _still_holds(self, old: Earlier) -> bool:
        """Whether an earlier fit can be kept: same scenarios and settings, and accurate enough."""
        return old.is_tight and old.fit.learned_on == self._name(old.fit.factors, keep=True)

    def _measure_noise(self, trades: Indices) -> None:
        """Prices at near-duplicates differ only through noise, which is then measured."""
        state = self.state
        rows = state.rows
        prices = state.prices[trades]
        gaps = np.nan_to_num(np.abs(prices[:, rows.centre] - prices[:, rows.duplicate]))
        ranges = np.fmax.reduce(prices, axis=1) - np.fmin.reduce(prices, axis=1)
        is_noisy = (gaps > _JITTER * ranges) & (gaps > 1e-6 * np.abs(prices[:, rows.centre]))
        state.noise[trades] = gaps * is_noisy
        scales = np.ptp(rows.points[[rows.centre, *rows.extremes]], axis=0) / 16
        for trade in trades[is_noisy]:
            if state.layout.engine is None and state.valuer.left >= 4 * NOISE_CALLS:
                inputs = state.layout.inputs[trade]
                price = state.valuer.pricer(state.tables[trade])
                centre = rows.points[rows.centre, inputs]
                (state.noise[trade],) = measure_noise(price, centre, scales[inputs])

    def _screen(self, trades: Indices, allowance: int) -> None:
        """Find the factors of those trades that declare none, from any found before."""
        state = self.state
        known = {}
        for trade in trades:
            if state.layout.declared[trade] is not None:
                continue
            known[trade] = np.empty(0, np.intp)
            if trade not in self.earlier:
                continue
            fit = self.earlier[trade].fit
            if fit.learned_on.startswith(digest(state.rows.scenarios[:, fit.factors])):
                state.factors[trade] = fit.factors  # they were screened on these very scenarios
                del known[trade]
            elif len(fit.factors) < state.layout.width:
                known[trade] = fit.factors
        screen(state, known, self.kinds, allowance)

    def _form_groups(self, new: Indices, kept: dict[int, Earlier], reuse: bool) -> None:
        """A group for each `kept` trade, and for each new one unless they can share a kernel."""
        state = self.state
        for trade, old in kept.items():
            assert isinstance(old.fit.model, KernelRegressor)
            state.noise[trade] = old.noise
            state.factors[trade] = old.fit.factors
            group = Group(np.array([trade]), old.fit.factors, tuned=True, finished=old.fit)
            state.use(group, old.fit.model)
            group.scale = old.error**2 / (group.unseen_variances()[-1] or 1)
            state.groups.append(group)
        members: dict[Hashable, list[int]] = {}
        for trade in new:
            shares = self.goal.shares_kernels and not state.noise[trade]
            key = tuple(sorted(state.factors[trade].tolist())) if shares else trade
            members.setdefault(key, []).append(trade)
        for key, trades in members.items():
            state.groups.append(self._group(np.array(trades), not isinstance(key, tuple), reuse))

    def _group(self, trades: Indices, tuned: bool, reuse: bool) -> Group:
        factors = self.state.factors[trades[0]]
        factors = factors[np.sort(np.unique(factors, return_index=True)[1])]
        group = Group(trades, factors, tuned)
        group.noisy = bool(self.state.noise[trades[0]])
        if reuse:
            group.earlier = self._stored_points(trades[0], factors)
        return group

    def _stored_points(self, trade: int, factors: Indices) -> tuple[Array, Array] | None:
        """Points and prices to reuse, from the last fit and the screening, near the scenarios."""
        state = self.state
        table = state.tables[trade]
        stored = self.earlier[trade].stored if trade in self.earlier else 0
        asked = sorted({*range(stored), *state.valuer.seen.get(table, ())})
        points = np.zeros((len(asked), state.layout.width))
        points[:, state.layout.inputs[trade]] = table.points[asked]
        prices = table.prices[asked].ravel()
        values = state.rows.scenarios[:, factors]
        points = np.vstack([state.rows.points[state.rows.centre], points])[:, factors]
        cells = np.round((points - points[0]) / (_NEAR_DUPLICATE * values.std(axis=0) + 1e-300))
        distinct = np.sort(np.unique(cells, axis=0, return_index=True)[1])[1:]
        region = Region.spanning(values, Shape.of(values, self.kinds.take(factors)))
        rows = distinct[region.contains(points[distinct])][-_MOST_REUSED:]
        return (points[rows], prices[rows - 1, None]) if len(rows) else None

    def _regroup(self, gained: list[int]) -> list[int]:
        """Give a group of its own to each trade that has `gained` a factor. Returns the trades
        whose group is new."""
        groups = self.state.groups
        regrouped = []
        for number, group in enumerate(list(groups)):
            moved = np.isin(group.trades, gained)
            if not moved.any():
                continue
            parts = [*group.trades[moved, None], group.trades[~moved]]
            new = [self._group(part, group.tuned, reuse=False) for part in parts if len(part)]
            groups[number] = new[0]
            groups += new[1:]
            regrouped += group.trades.tolist()
        return regrouped

    def _as_fit(self, group: Group) -> Fit:
        state = self.state
        size = state.rows.size
        failed = state.rows.scenarios[state.failed[group.trades, :size].any(axis=0)]
        # A fit with failures is never kept as it is, so that the next one meets them again.
        learned_on = self._name(group.factors, keep=group.tuned and not len(failed))
        fit = group.as_fit(self.kinds, failed, learned_on)
        if state.exact[group.trades].all() and group.finished is None:
            # No scenario was left to validate it on, so it answers for no other.
            return replace(fit, region=replace(fit.region, radius=-1.0))
        return fit
