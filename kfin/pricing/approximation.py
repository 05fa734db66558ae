"""Prices and Greeks from kernel fits inside their validated regions, and from the pricers outside.

`Surrogate` and `BookSurrogate` both answer through this module.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.checks import check_result_size
from kfin.pricing.bumping import bump, check_bumps
from kfin.pricing.learning.outputs import OutputFits, expansions
from kfin.pricing.learning.region import Region
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import Valuer, refuse_failures
from kfin.rkhs.regression import KernelRegressor
from kfin.storage import storable

# Called with a fallback, the rows that it must price and the number of rows in all. It raises if
# the model has no pricer.
OpenValuer: TypeAlias = Callable[["Fallback", Indices, int], AbstractContextManager[Valuer]]

_USUAL_GAMMAS = 50_000_000  # entries of the Hessians: more are computed only on request
_SMOOTHING = 1e-6  # from this ridge up, a fit's residuals are taken for noise and not for a kink


def _features(values: Array, logged: Mask) -> Array:
    """What a fit sees of its (N, K) factors: the `logged` ones in logs."""
    if not logged.any():
        return values
    return np.where(logged, np.log(np.maximum(values, 1e-300)), values)


@storable()
@dataclass(frozen=True, eq=False)
class Fit:
    """A `model` of P `outputs` on K `factors`, both given by position, with its validated region.

    `deviations` are the factors' standard deviations, which size the bumps: 0 where the fit never
    saw the factor move, and NaN where it must not be moved. `learned_on` is a hash of the
    scenarios, with the settings. Only books of format 2 have `logged` factors.
    """

    outputs: Indices
    factors: Annotated[np.ndarray, "K"]
    logged: Annotated[np.ndarray, "K"]
    deviations: Annotated[Array, "K"]
    model: KernelRegressor | OutputFits
    region: Region
    learned_on: str = ""
    _renamed = {"spreads": "deviations"}

    def values(self, points: Array) -> Array:
        """(N, P) values at (N, D) points."""
        seen = _features(points[:, self.factors], self.logged)
        return self.model.predict(seen).reshape(len(points), -1)

    def derivatives(self, points: Array, gamma: bool) -> tuple[Array, Array | None]:
        """The (N, P, K) gradient and, if `gamma`, the Hessian. They are NaN along a factor that
        never moved, and along a flag."""
        values = points[:, self.factors]
        seen = _features(values, self.logged)
        shape = len(points), len(self.outputs), len(self.factors)
        is_known = self.region.shape.differentiable & (self.deviations > 0)
        per_unit = np.where(is_known, 1.0, np.nan)[None]
        if self.logged.any():
            per_unit = per_unit / np.where(self.logged, np.maximum(values, 1e-300), 1)
        gradient = self.model.gradient(seen).reshape(shape)
        hessian = self.model.hessian(seen).reshape(*shape, -1) if gamma else None
        if hessian is not None:
            logs = np.flatnonzero(self.logged)
            hessian[..., logs, logs] -= gradient[..., logs]
            hessian *= per_unit[:, None, None] * per_unit[:, None, :, None]
        return gradient * per_unit[:, None], hessian

    @property
    def smooths(self) -> bool:
        """Whether it takes its prices to be noisy."""
        return max(fit.ridge for _, _, fit in expansions(self.model)) >= _SMOOTHING


@storable()
@dataclass(frozen=True, eq=False)
class Fallback:
    """A real pricer, by its `table`: it gets the columns at `inputs`, and gives the `outputs`.

    If it is `exact`, a stored price is used in place of the fit's value.
    """

    table: Valuations
    inputs: Indices
    outputs: Indices
    exact: bool


class Derivatives(NamedTuple):
    """(N, T) values, their (N, T, D) gradient and Hessian, and the rows sent to each pricer."""

    values: Array
    gradient: Array
    hessian: Array | None
    repriced: int


@dataclass(frozen=True, eq=False)
class Approximation:
    """T outputs of (N, D) points, each with one of the `fits` and one of the `fallbacks`."""

    fits: Sequence[Fit]
    fallbacks: Sequence[Fallback]

    @property
    def count(self) -> int:
        """T, the number of outputs."""
        return sum(len(fit.outputs) for fit in self.fits)

    def estimate(self, points: Array) -> Array:
        """The bare fits' (N, T) values, with no check of any region."""
        check_result_size(len(points), self.count)
        values = np.empty((self.count, len(points)))
        for fit in self.fits:
            values[fit.outputs] = fit.values(points).T
        return values.T

    def total_gradient(self, points: Array) -> Array:
        """The (N, D) gradient of the bare fits' total, with 0 where they have none."""
        total = np.zeros(points.shape)
        for fit in self.fits:
            total[:, fit.factors] += np.nan_to_num(fit.derivatives(points, False)[0].sum(axis=1))
        return total

    def covers(self, points: Array, gradients: bool = False) -> Mask:
        """(N, T): where values are validated, and with `gradients`, Greeks too."""
        inside = np.empty((self.count, len(points)), bool)
        for fit in self.fits:
            inside[fit.outputs] = fit.region.contains(points[:, fit.factors], gradients)
        return inside.T

    def predict(self, points: Array, open_valuer: OpenValuer) -> tuple[Array, int]:
        """(N, T) values, NaN where a pricer fails, and the number of rows that were paid for."""
        values = self.estimate(points)
        covered = self.covers(points)
        unpaid = {}
        for fallback in self.fallbacks:
            outside = ~np.all(covered[:, fallback.outputs], axis=1)
            table = fallback.table
            rows = np.flatnonzero(outside | (fallback.exact and _may_be_stored(points, fallback)))
            stored = table.find(points[rows][:, fallback.inputs])
            if (stored >= 0).any():
                prices = table.prices.reshape(len(table), -1)[stored[stored >= 0]]
                values[np.ix_(rows[stored >= 0], fallback.outputs)] = prices
            missing = rows[outside[rows] & (stored < 0)]
            if len(missing):
                unpaid[fallback] = missing
        if not unpaid:
            return values, 0
        requests = [(one.table, points[rows][:, one.inputs]) for one, rows in unpaid.items()]
        first = next(iter(unpaid))
        with open_valuer(first, unpaid[first], len(points)) as valuer:
            answers = valuer.price(requests)
        for (fallback, rows), prices in zip(unpaid.items(), answers, strict=True):
            self._refuse_failures(fallback, prices, points[rows], len(points))
            values[np.ix_(rows, fallback.outputs)] = prices.reshape(len(rows), -1)
        return values, sum(map(len, unpaid.values()))

    def derivatives(
        self,
        points: Array,
        gamma: bool | None,
        open_valuer: OpenValuer,
        has_pricers: bool,
        bump_all: bool = False,
    ) -> Derivatives:
        """The fits' derivatives where they are validated, and elsewhere the pricers', by bumping.

        With no pricers, those next to a kink or a jump are NaN. `gamma=None` gives second
        derivatives unless they are very many.
        """
        shape = len(points), self.count, points.shape[1]
        if gamma is None:
            gamma = np.prod(shape, dtype=float) * shape[2] <= _USUAL_GAMMAS
        check_result_size(*shape, shape[2] if gamma else 1)
        validated = self.covers(points, has_pricers) & (not bump_all)
        deviations = self._deviations(shape[2])
        bumps = {}
        for fallback in self.fallbacks:
            rows = np.flatnonzero(~validated[:, fallback.outputs].all(axis=1))
            if len(rows):
                own = np.fmax.reduce(deviations[fallback.outputs], axis=0)
                check_bumps(len(rows), np.isfinite(own).sum(), gamma)
                bumps[fallback] = rows, own
        result = Derivatives(
            values=self.estimate(points),
            gradient=np.zeros(shape),
            hessian=np.zeros((*shape, shape[2])) if gamma else None,
            repriced=sum(len(rows) for rows, _ in bumps.values()),
        )
        every = np.arange(len(points))
        for fit in self.fits:
            _put(result, every, fit.outputs, fit.factors, *fit.derivatives(points, gamma))
        if bumps:
            first = next(iter(bumps))
            with open_valuer(first, bumps[first][0], len(points)) as valuer:
                for fallback, (rows, own) in bumps.items():
                    self._bump(result, fallback, valuer, points, rows, own)
        if not has_pricers:
            self._withhold(result, points)
        return result

    def _deviations(self, width: int) -> Array:
        """(T, D): NaN where an output's pricer is not bumped."""
        deviations = np.full((self.count, width), np.nan)
        for fit in self.fits:
            moved = np.where(fit.region.shape.continuous, fit.deviations, np.nan)
            deviations[np.ix_(fit.outputs, fit.factors)] = moved
        return deviations

    def _bump(
        self,
        result: Derivatives,
        fallback: Fallback,
        valuer: Valuer,
        points: Array,
        rows: Indices,
        deviations: Array,
    ) -> None:
        """Overwrite these rows of `result` with the pricer's values and finite differences."""
        stored = valuer.pricer(fallback.table)
        columns, places = np.unique(fallback.inputs, return_inverse=True)  # it may take one twice
        prices, gradient, hessian = bump(
            lambda x: stored(x[:, places]).reshape(len(x), len(fallback.outputs)),
            points[rows][:, columns],
            deviations[columns],
            result.hessian is not None,
        )
        moved = np.flatnonzero(np.isfinite(deviations[columns]))
        gradient = gradient[..., moved]
        self._refuse_failures(fallback, prices + gradient.sum(axis=2), points[rows], len(points))
        result.values[np.ix_(rows, fallback.outputs)] = prices
        hessian = None if hessian is None else hessian[..., moved[:, None], moved]
        _put(result, rows, fallback.outputs, columns[moved], gradient, hessian)

    def _withhold(self, result: Derivatives, points: Array) -> None:
        """Set to NaN, with a warning, the Greeks that are not validated and cannot be bumped."""
        unknown = ~self.covers(points, gradients=True)
        for fit in self.fits:
            unknown[:, fit.outputs] &= not fit.smooths
        if unknown.any():
            result.gradient[unknown] = np.nan
            if result.hessian is not None:
                result.hessian[unknown] = np.nan
            message = (
                f"{unknown.sum()} rows of Greeks are NaN: the fit is too rough there, as near a "
                "kink or a jump, and there is no pricer to bump."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _refuse_failures(self, fallback: Fallback, prices: Array, points: Array, of: int) -> None:
        assert fallback.table.source is not None
        allowed = of * len(self.fallbacks) - 1  # it raises only if no result at all is left
        refuse_failures(prices, points, fallback.table.source.name, of, allowed)


def _may_be_stored(points: Array, fallback: Fallback) -> Mask:
    """Which points could be stored, judged by one column: it spares most rows the look-up."""
    stored = fallback.table.points
    if not len(stored):
        return np.zeros(len(points), bool)
    column = np.argmax(np.ptp(stored, axis=0) > 0)
    return np.isin(points[:, fallback.inputs[column]], stored[:, column])


def _put(
    result: Derivatives,
    rows: Indices,
    outputs: Indices,
    columns: Indices,
    gradient: Array,
    hessian: Array | None,
) -> None:
    """Write derivatives into `result`, at these rows, outputs and columns."""
    for whole, part in [(result.gradient, gradient), (result.hessian, hessian)]:
        if whole is None or part is None:
            continue
        is_in_order = (np.diff(outputs) > 0).all() and (np.diff(columns) > 0).all()
        if part.shape == whole.shape and is_in_order:
            whole[:] = part  # many times quicker
        else:
            whole[np.ix_(rows, outputs, *[columns] * (part.ndim - 2))] = part
