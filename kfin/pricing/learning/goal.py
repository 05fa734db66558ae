"""What a book's active learning aims at: its stopping tolerance, and the scenarios to price.

The fits are accurate enough when the error of the book's PnL is within a share of its standard
deviation. Scenarios are ranked by the U function of AK-MCS,

    U = |estimated PnL - threshold| / posterior standard deviation,

and those with a small U are priced, since they may lie on the other side. Our threshold is not
fixed: it is the edge of the scenarios that decide the VaR or the shortfall, as now estimated.

References
----------
Echard, Gayton and Lemaire (2011), AK-MCS: an active learning reliability method combining Kriging
and Monte Carlo simulation.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kfin.arrays import Array, Mask
from kfin.pricing.tail import CONFIDENCE, Tail

_SMALL_TAIL = 40  # scenarios: pricing a larger tail would cost more than learning the trades well
_TOLERANCE_PRICED = 0.05  # by default, if the tail is priced
_TOLERANCE_ESTIMATED = 0.003  # and if the shortfall rests on the fits
_SHARED_FROM = 0.02  # the least tolerance that fits with a shared kernel soon reach


class Batch(NamedTuple):
    """The (T, M) mask of trades and rows to price next, and whether to refit afterwards."""

    wanted: Mask
    refit: bool = True


@dataclass(frozen=True)
class Goal:
    """The figures wanted, and the `tolerance` of the PnL as a share of its standard deviation.

    If it `prices_tail`, all the scenarios that the figures count are priced, and otherwise those
    next to the VaR.
    """

    tail: Tail
    tolerance: float
    prices_tail: bool

    @classmethod
    def of_report(cls, tail: Tail, tolerance: float | None) -> Self:
        """For a risk report: a small tail is priced in full, so its fits may be looser."""
        is_small = tail.size <= _SMALL_TAIL
        usual = _TOLERANCE_PRICED if is_small else _TOLERANCE_ESTIMATED
        return cls(tail, usual if tolerance is None else tolerance, is_small)

    @classmethod
    def of_fit(cls, count: int, tolerance: float | None) -> Self:
        """For a fit that must also predict other scenarios, so that pricing a tail is no help."""
        return cls(
            Tail.even(count), _TOLERANCE_ESTIMATED if tolerance is None else tolerance, False
        )

    @property
    def shares_kernels(self) -> bool:
        """Whether trades with the same factors can share one quick fit."""
        return self.prices_tail and self.tolerance >= _SHARED_FROM

    def allowed_error(self, values: Array) -> float:
        """The root mean square error that the total of (T, N) values may have."""
        return float(self.tolerance * values.sum(axis=0).std() + negligible_error(values))

    def scores(self, values: Array, variances: Array) -> Array:
        """The (N,) values of U: standard errors between a scenario and those to be priced.

        It is -inf for those themselves, and inf where the error is too small to matter.
        """
        pnl = values.sum(axis=0)
        rows = self.tail.rows(pnl) if self.prices_tail else self.tail.var_rows(pnl)
        gaps = np.maximum(pnl - pnl[rows].max(), pnl[rows].min() - pnl)
        deviations = np.sqrt(variances)
        matters = CONFIDENCE * deviations > negligible_error(values)
        matters &= self.tail.probabilities > 0
        scores = np.divide(gaps, deviations, out=np.full(len(pnl), np.inf), where=matters)
        scores[rows] = -np.inf
        return scores


def negligible_error(values: Array) -> float:
    """An error in the total of (T, N) values that cannot matter, or is what rounding leaves."""
    gross = np.abs(values[:, 0]).sum() + np.ptp(values, axis=1).sum()
    return float(1e-6 * values.sum(axis=0).std() + 1e-12 * gross)
