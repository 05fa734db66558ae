"""What is known of a book in its scenarios: the prices paid for, and estimates of the rest."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.parallel import blocks, map_jobs
from kfin.pricing.factors import FactorKinds
from kfin.pricing.layout import Layout, by_output
from kfin.pricing.learning.failures import follow_up_rows
from kfin.pricing.learning.goal import negligible_error
from kfin.pricing.learning.group import Group, TrainingSet
from kfin.pricing.learning.shape import SURVEYED
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import Valuer
from kfin.rkhs.regression import KernelRegressor
from kfin.rkhs.scaling import standardised

_NUDGE = 1e-10  # of a standard deviation: a move that changes a price only through noise
_GROSS = 10  # standard errors: a larger miss counts as this, since the next fit learns from it
_FITS = 4  # in one job: a single fit is quicker than sending it to a worker
_POWER_STEPS = 5  # of an iteration for the signs of the first principal component


class Rows(NamedTuple):
    """All `points` that may be priced: `size` scenarios, and then synthetic ones.

    Those are the scenarios' centre, two extremes, a near-duplicate of the centre that shows noise,
    and today, if it is given. No batch trains a fit on the last two. In the extremes each factor is
    at one end of its range, along the first principal component: a crash and a rally.
    """

    points: Array
    size: int

    @classmethod
    def of(cls, scenarios: Array, today: Array | None, kinds: FactorKinds) -> Self:
        low = scenarios.min(axis=0)
        high = scenarios.max(axis=0)
        standard = standardised(scenarios[:SURVEYED])
        market = standard[np.abs(standard).sum(axis=1).argmax()]
        for _ in range(_POWER_STEPS):
            market = np.sign(standard.T @ (standard @ market))
        rises = market > 0
        is_free = low < high
        is_free[list(kinds.levels)] = False
        centre = scenarios.mean(axis=0)
        synthetic = [
            centre,
            np.where(rises, low, high),
            np.where(rises, high, low),
            centre + _NUDGE * scenarios.std(axis=0),
        ]
        parts = [scenarios, np.where(is_free, synthetic, scenarios[0])]
        return cls(np.vstack(parts if today is None else [*parts, today]), len(scenarios))

    @property
    def scenarios(self) -> Array:
        return self.points[: self.size]

    @property
    def centre(self) -> int:
        return self.size

    @property
    def extremes(self) -> list[int]:
        return [self.size + 1, self.size + 2]

    @property
    def duplicate(self) -> int:
        return self.size + 3

    @property
    def today(self) -> list[int]:
        """Its row, or none."""
        return list(range(self.size + 4, len(self.points)))


class BookState:
    """The (T, M) `prices` of T trades in all `rows`, NaN where unknown, and which of them `failed`.

    Each trade is in one of the `groups`, whose fits give the (T, N) `estimates` in the scenarios.
    """

    def __init__(
        self,
        layout: Layout,
        tables: list[Valuations],
        valuer: Valuer,
        rows: Rows,
        kinds: FactorKinds,
    ) -> None:
        self.layout = layout
        self.tables = tables
        self.valuer = valuer
        self.rows = rows
        self.kinds = kinds
        count = len(layout.names)
        self.prices = np.full((count, len(rows.points)), np.nan)
        self.failed = np.zeros(self.prices.shape, bool)
        self.estimates = np.zeros((count, rows.size))
        self.noise = np.zeros(count)
        self.factors = [np.arange(layout.width) if own is None else own for own in layout.declared]
        self.groups: list[Group] = []
        self._prepaid = valuer.asked  # an engine's first batch, which it priced to show its trades

    def cells(self, rows: Sequence[int] | Indices, trades: Indices | slice = slice(None)) -> Mask:
        """A batch that asks for these trades, by default all, in these rows."""
        wanted = np.zeros(self.prices.shape, bool)
        wanted[np.ix_(np.arange(len(wanted))[trades], np.asarray(rows, np.intp))] = True
        return wanted

    @property
    def unfinished(self) -> list[Group]:
        """The groups that are being learned."""
        return [group for group in self.groups if group.kept_fit is None]

    @property
    def untried(self) -> Mask:
        """(T, M): what has been neither priced nor failed."""
        return np.isnan(self.prices) & ~self.failed

    @property
    def exact(self) -> Mask:
        """(T, N): where `values` are the pricer's own. A noisy pricer's are smoothed instead."""
        return ~np.isnan(self.prices[:, : self.rows.size]) & (self.noise == 0)[:, None]

    def values(self) -> Array:
        """(T, N) values in the scenarios."""
        return np.where(self.exact, self.prices[:, : self.rows.size], self.estimates)

    def variances(self) -> Array:
        """(G, N) variances of the error of each group's total value."""
        exact = self.exact
        return np.array([one.variances() * ~exact[one.trades].all(axis=0) for one in self.groups])

    def squared_scores(self, priced: Mask) -> Array:
        """For each scenario with newly `priced` trades, their total's squared error over its
        modelled variance. The fits have not seen those prices."""
        size = self.rows.size
        errors = np.zeros(size)
        variances = np.zeros(size)
        priced = priced & ~self.failed
        for group in self.unfinished:
            rows = np.flatnonzero(priced[group.trades, :size].all(axis=0))
            if len(rows) and len(group.rows) and not group.noisy:
                cells = np.ix_(group.trades, rows)
                errors[rows] += (self.prices[cells] - self.estimates[cells]).sum(axis=0)
                total = group.residuals.sum(axis=1, keepdims=True)
                variances[rows] += group.modelled(rows, total)[:, 0]
        squares = errors**2
        matters = squares + variances > negligible_error(self.estimates) ** 2
        return squares[matters] / np.maximum(variances, squares / _GROSS**2)[matters]

    def affordable(self, rows: Indices) -> int:
        """How many of these rows, from the first on, the budget can price whole."""
        costs = np.ones(len(rows)) if self.layout.engine else self.untried[:, rows].sum(axis=0)
        return int(np.searchsorted(np.cumsum(costs), self.valuer.left, side="right"))

    def price(self, wanted: Mask) -> None:
        """Price a batch, within the budget. What fails is tried again, with its neighbours."""
        wanted = wanted & self.untried
        before = self.failed.copy()
        self._request(wanted)
        failed = self.failed & ~before
        if not failed.any():
            return
        near = np.zeros_like(failed)
        for trade in np.flatnonzero(failed.any(axis=1)):
            points = self.rows.points[:, self.factors[trade]]
            rows = follow_up_rows(points, self.rows.size, np.flatnonzero(failed[trade]))
            near[trade, rows] = True
        near &= self.untried
        self._request(failed | near)
        self._request(near & self.failed)

    def _request(self, wanted: Mask) -> None:
        """Price what the budget allows of a batch, and record its prices and failures."""
        layout = self.layout
        by_source = wanted.any(axis=0, keepdims=True) if layout.engine else wanted
        numbers, rows = np.nonzero(by_source)
        # Made-up rows, and today above all, come first when the budget is short.
        affordable = np.sort(np.argsort(-rows, kind="stable")[: self.valuer.left + self._prepaid])
        self._prepaid = 0
        numbers, starts = np.unique(numbers[affordable], return_index=True)
        asked = dict(zip(numbers.tolist(), np.split(rows[affordable], starts[1:]), strict=False))
        points = self.rows.points
        requests = [
            (self.tables[n], points[own[:, None], layout.inputs[n]]) for n, own in asked.items()
        ]
        for (number, own), answer in zip(asked.items(), self.valuer.price(requests), strict=True):
            trades = layout.outputs[number]
            cells = trades[:, None], own
            prices = by_output(layout.sources[number], answer, len(trades)).T
            self.prices[cells] = np.where(np.isnan(prices), self.prices[cells], prices)
            self.failed[cells] = np.isnan(self.prices[cells])

    def add_group(self, trades: Indices, tuned: bool, discontinuous: bool = False) -> None:
        """Group some trades, on the factors of the first. It has no fit yet."""
        factors = np.array(list(dict.fromkeys(self.factors[trades[0]])))
        noisy = bool(self.noise[trades[0]])
        self.groups.append(Group(trades, factors, tuned, noisy, discontinuous))

    def split(self, group: Group, alone: Mask, discontinuous: bool = False) -> None:
        """Replace a group by one for each trade that goes `alone`, and one for the rest."""
        self.groups.remove(group)
        for trades in group.trades[alone, None]:
            self.add_group(trades, group.tuned, discontinuous)
        if not alone.all():
            self.add_group(group.trades[~alone], group.tuned)

    def refit(self, groups: Sequence[Group]) -> None:
        """Fit these groups on all their prices."""
        points = self.rows.points[: self.rows.duplicate]
        samples = []
        for group in groups:
            self._refuse_unpriced(group)
            samples.append(group.samples(points, self.prices[group.trades, : len(points)]))
        jobs = [samples[part] for part in blocks(len(samples), _FITS)]
        # Shared fits are quicker than a worker's round trip.
        n_jobs = self.valuer.n_jobs if all(group.tuned for group in groups) else 1
        models = chain(*map_jobs(_fit_each, jobs, n_jobs, "Fitting"))
        for group, model in zip(groups, models, strict=True):
            self.use(group, model)

    def use(self, group: Group, model: KernelRegressor) -> None:
        """Give a group this fit."""
        scenarios = self.rows.scenarios
        group.set_model(model, scenarios)
        values = model.predict(group.features(scenarios))
        self.estimates[group.trades] = values.reshape(len(scenarios), -1).T

    def _refuse_unpriced(self, group: Group) -> None:
        priced = ~np.isnan(self.prices[group.trades, : self.rows.duplicate])
        if group.earlier is None and not priced.all(axis=0).any():
            failures = self.failed[group.trades].sum(axis=1)
            name = self.layout.names[group.trades[failures.argmax()]]
            raise ValueError(f"Trade {name!r} failed in all {failures.max()} scenarios tried.")


def _fit_each(samples: list[TrainingSet]) -> list[KernelRegressor]:
    return [one.fit() for one in samples]
