"""One Gaussian process of a book during active learning, with its data and its error model.

A group is the trades that one process fits. There are two kinds:

- A tuned group is one trade, whose kernel and metric are learned by marginal likelihood
  (`KernelRegressor`). This is accurate, and takes a search at each refit.
- In any other, trades with the same factors are outputs of one kernel matrix (`fit_shared`). This
  is quick, and good enough to rank scenarios whose tail will be priced anyway.

The posterior variances come from `error_model`. A group ends as a `Fit`, which can be saved.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.pricing.approximation import Fit
from kfin.pricing.factors import FactorKinds
from kfin.pricing.learning.error_model import NUGGET, ErrorModel
from kfin.pricing.learning.jumps import is_bimodal, misses_a_jump
from kfin.pricing.learning.noise import split_error
from kfin.pricing.learning.region import Part, Region
from kfin.pricing.learning.shape import Shape
from kfin.rkhs.regression import KernelRegressor
from kfin.rkhs.regression.shared import fit_shared

MOST_FITTED = 1000  # points in one fit, whose cost grows as their cube

_EXACT_NUGGET = 1e-8  # with more, a batch on one factor crowds around points that are priced
_JUMP_POINTS = 25  # with fewer, a tuned fit often has large errors without a jump
_GRADIENT_TOLERANCE = 0.02  # of a trade's standard deviation, over a typical distance


@dataclass(eq=False)
class Group:
    """Some `trades` and their `factors`, both by position. A `tuned` group has one trade.

    Its `model` was fitted on the `rows` of the scenarios, and on the `earlier` points and prices.
    The modelled variances are multiplied by `scale`. A `kept_fit` was made before on the same
    scenarios, and leaves nothing to learn.
    """

    trades: Indices
    factors: Indices
    tuned: bool
    noisy: bool = False
    discontinuous: bool = False
    earlier: tuple[Array, Array] | None = None
    kept_fit: Fit | None = None
    scale: float = 1.0
    rows: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    model: KernelRegressor = field(init=False)

    def features(self, points: Array) -> Array:
        """What its fit sees of (N, D) points."""
        return points.take(self.factors, axis=1)

    @property
    def size(self) -> int:
        """The number of points that it was fitted on."""
        return len(self.rows) + (0 if self.earlier is None else len(self.earlier[0]))

    def samples(self, points: Array, prices: Array) -> "TrainingSet":
        """What to fit on, given all (M, D) points and its trades' (P, M) prices, NaN if unknown."""
        self.rows = np.flatnonzero(~np.isnan(prices).any(axis=0))[:MOST_FITTED]
        seen = self.features(points[self.rows])
        values = prices[:, self.rows].T
        if self.earlier is not None:
            seen = np.vstack([seen, self.earlier[0]])
            values = np.vstack([values, self.earlier[1]])
        seen, distinct = np.unique(seen, axis=0, return_index=True)
        return TrainingSet(seen, values[distinct], self.tuned, self.discontinuous)

    def set_model(self, model: KernelRegressor, scenarios: Array) -> None:
        """Take a fit, for use in the (N, D) scenarios."""
        (expansion,) = model.expansions_
        self.model = model
        nugget = _EXACT_NUGGET if self.tuned and not self.noisy else NUGGET
        self.errors = ErrorModel(self.features(scenarios), expansion, nugget)
        self.residuals = expansion.residuals
        if self.tuned:  # or a trade with many factors and few points would seem done
            self.residuals = self.residuals * expansion.metric.optimism(len(self.residuals))
        self.noise_floor = 0.0
        self._scenarios = scenarios
        vars(self).pop("_variances", None)
        if self.noisy:
            (noise,), (own,) = split_error(expansion)
            self.residuals = self.residuals * np.sqrt(own / (own + noise or 1))
            self.noise_floor = own

    def modelled(self, rows: Indices | slice, residuals: Array) -> Array:
        """(R, Q) variances in some scenarios, before `scale`, from (n, Q) residuals."""
        variances = self.errors.variances(self.features(self._scenarios[rows]), residuals)
        return np.maximum(variances, self.noise_floor)

    @cached_property
    def _variances(self) -> Array:
        return self.modelled(slice(None), self.residuals.sum(axis=1, keepdims=True))[:, 0]

    def variances(self) -> Array:
        """(N,) variances of the error of its total."""
        return self.scale * self._variances

    def part_variances(self, parts: Array) -> Array:
        """(N, Q): the same for sums of its trades, which a (P, Q) matrix of 0 and 1 picks."""
        if parts.all():
            return self.variances()[:, None] * parts[0]
        return self.scale * self.modelled(slice(None), self.residuals @ parts)

    def unseen_variances(self) -> Array:
        """The mean square errors of each trade, and last of their total, in new scenarios.

        A scenario that was fitted on counts with its leave-one-out error, and not with 0.
        """
        parts = np.eye(len(self.trades), len(self.trades) + 1, dtype=bool)
        parts[:, -1] = True
        variances = self.part_variances(parts)
        left_out = np.square(self.residuals @ parts).sum(axis=0)
        return variances.mean(axis=0) + self.scale * left_out / max(len(variances), self.size)

    def as_fit(self, kinds: FactorKinds, failed: Array, learned_on: str) -> Fit:
        """The `Fit`, whose validated region excludes the (K, D) points where pricing `failed`."""
        if self.kept_fit is not None:
            return replace(self.kept_fit, outputs=self.trades)
        values = self.features(self._scenarios)
        shape = Shape.of(values, kinds.take(self.factors))
        in_levels = np.zeros(len(self.factors), bool)
        part = relative_errors(self.model, in_levels)
        region = Region.spanning(values, shape, [] if self.noisy else [part])
        if len(failed):
            sizes = np.append(np.zeros(len(part.sizes)), np.full(len(failed), np.inf))
            barred = Part(part.axes, np.vstack([part.points, failed[:, self.factors]]), sizes)
            around = Region.around(part.points, shape, [barred])
            region = replace(around, gradient_misses=around.misses + region.gradient_misses)
        return Fit(
            outputs=self.trades,
            factors=self.factors,
            logged=in_levels,
            deviations=np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 0),
            model=self.model,
            region=region,
            learned_on=learned_on,
        )


@dataclass(frozen=True)
class TrainingSet:
    """Distinct (n, K) points, their (n, P) prices, and how they are to be fitted."""

    points: Array
    prices: Array
    tuned: bool
    discontinuous: bool

    def fit(self) -> KernelRegressor:
        """A tuned fit tests for a jump itself, each time. A shared one is told."""
        if not self.tuned:
            return fit_shared(self.points, self.prices, self.discontinuous)
        model = KernelRegressor().fit(self.points, self.prices)
        is_missed = len(self.points) >= _JUMP_POINTS and misses_a_jump(model, self.prices).all()
        if is_missed or is_bimodal(self.prices):
            return KernelRegressor("exponential", regularization=0).fit(self.points, self.prices)
        return model


def relative_errors(model: KernelRegressor, logged: Mask) -> Part:
    """A fit's points, in the factors' own units, and its largest leave-one-out error at each.

    An error of 1 is `_GRADIENT_TOLERANCE` times the standard deviation of the prices.
    """
    (expansion,) = model.expansions_
    seen = expansion.left_out()
    prices = model.predict(seen).reshape(len(seen), -1)
    tolerances = _GRADIENT_TOLERANCE * prices.std(axis=0) + 1e-9 * np.abs(prices).max(axis=0)
    sizes = np.abs(expansion.residuals) / (tolerances + 1e-100)
    points = np.exp(seen, out=seen.copy(), where=logged)
    per_unit = 1 / np.where(logged, points.mean(axis=0), 1)
    return Part(expansion.axes() * per_unit, points, sizes.max(axis=1))
