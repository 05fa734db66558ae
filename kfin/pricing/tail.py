r"""Value at risk and expected shortfall of weighted scenarios, with their errors.

Of :math:`N` equally likely scenarios, the k-th worst stands at probability :math:`k / (N + 1)`, and
the VaR is interpolated between two of them (definition 6 of Hyndman and Fan). With weights, their
cumulative sum takes the place of :math:`k / N`. The shortfall is the mean of the worst scenarios,
the last of them counted in part (Acerbi and Tasche).

References
----------
Hyndman and Fan (1996), Sample quantiles in statistical packages.
Acerbi and Tasche (2002), On the coherence of expected shortfall.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from kfin.arrays import Array, Indices

VAR_LEVEL = 0.99
SHORTFALL_LEVEL = 0.975
CONFIDENCE = 2.5  # standard errors within which an estimated PnL is taken to lie

_ROUNDING = 1e-12
_PRIOR_COUNT = 20  # the weight of the exponential tail's variance, in scenarios
_WIDER_TAIL = 2.5  # times a figure's tail: the losses whose mean excess is measured


@dataclass(frozen=True, eq=False)
class Tail:
    """The figures of (N,) PnLs whose scenarios have these `probabilities`. Losses are positive."""

    probabilities: Array
    var_level: float = VAR_LEVEL
    shortfall_level: float = SHORTFALL_LEVEL

    @classmethod
    def even(cls, count: int) -> Self:
        """For equally likely scenarios, at the usual levels."""
        return cls(np.full(count, 1 / count))

    @property
    def size(self) -> float:
        """About how many scenarios the figures depend on."""
        share = 1 - min(self.var_level, self.shortfall_level)
        count = np.count_nonzero(self.probabilities)
        return round(count * share, 9)  # in binary, 1 - 0.975 is a little over 0.025

    def var(self, pnl: Array) -> float:
        """The value at risk. With too few scenarios for its level, it is their worst loss."""
        order, positions = self._positions(pnl)
        return float(0 - np.interp(1 - self.var_level, positions, pnl[order]))

    def shortfall(self, pnl: Array) -> float:
        """The expected shortfall."""
        return float(0 - self._shares(pnl, 1 - self.shortfall_level) @ pnl)

    def cumulative(self, pnl: Array) -> Array:
        """(N,): the probability at which each scenario stands."""
        order, positions = self._positions(pnl)
        cumulative = np.ones(len(pnl))
        cumulative[order] = positions
        return cumulative

    def var_rows(self, pnl: Array) -> Indices:
        """The scenarios between which the VaR lies."""
        order, positions = self._positions(pnl)
        after = np.searchsorted(positions, 1 - self.var_level - _ROUNDING)
        return order[max(after - 1, 0) : after + 1]

    def rows(self, pnl: Array) -> Indices:
        """All scenarios up to the last that either figure counts."""
        order = self._positions(pnl)[0]
        counts = self._shares(pnl, 1 - self.shortfall_level) > _ROUNDING
        counts[self.var_rows(pnl)] = True
        return order[: np.flatnonzero(counts[order])[-1] + 1]

    def contributions(self, by_trade: Array, deviations: Array) -> Array:
        """Each trade's mean loss in the shortfall's scenarios, from (N, T) PnLs. They add up to it.

        Scenarios that are tied with the last of those share its part, so that their order does not
        matter. So do estimates with these `deviations`, if many cannot be told from it.
        """
        pnl = by_trade.sum(axis=1)
        shares = self._shares(pnl, 1 - self.shortfall_level)
        counted = np.flatnonzero(shares > _ROUNDING)
        last = counted[pnl[counted].argmax()]
        gaps = np.abs(pnl - pnl[last])
        tied = gaps <= np.minimum(
            CONFIDENCE * (deviations + deviations[last]), abs(pnl[last]) / 100
        )
        is_plateau = self.probabilities[tied].sum() > (1 - self.shortfall_level) / 4
        tied = (tied & is_plateau) | (gaps <= _ROUNDING * np.abs(by_trade[last]).sum())
        among_tied = self.probabilities[tied]
        shares[tied] = shares[tied].sum() * among_tied / among_tied.sum()
        losses = 0 - shares @ by_trade
        sizes = np.abs(losses)
        return losses + (self.shortfall(pnl) - losses.sum()) * sizes / (sizes.sum() or 1)

    def bound(self, figure: Callable[[Array], float], pnl: Array, deviations: Array) -> float:
        """How far a figure moves if all estimates err the same way, each as far as it may."""
        shift = CONFIDENCE * deviations
        value = figure(pnl)
        return max(figure(pnl - shift) - value, value - figure(pnl + shift))

    def sampling_errors(self, pnl: Array) -> tuple[float, float]:
        """The longer half of the 95% intervals of the VaR and of the shortfall.

        The standard errors are the asymptotic ones of an exponential tail, with the sample's mean
        excess; the shortfall's is pooled with that of its own influence function. A small tail is
        skewed, so each interval is Student's on a logarithmic scale.
        """
        return self._sampling_error(pnl, is_var=True), self._sampling_error(pnl, is_var=False)

    def _sampling_error(self, pnl: Array, is_var: bool) -> float:
        tail = 1 - (self.var_level if is_var else self.shortfall_level)
        wider = min(_WIDER_TAIL * tail, 1)
        shares = self._shares(pnl, wider)
        count = 1 / (shares @ shares)  # Kish's effective number
        if count < 2:
            return np.inf
        mean_excess = pnl[shares > _ROUNDING].max() - shares @ pnl
        if mean_excess <= _ROUNDING * np.ptp(pnl):
            return 0.0
        variance = mean_excess**2 * ((1 if is_var else 2) - tail) * wider / tail / count
        if not is_var:
            edge = pnl[self._shares(pnl, tail) > _ROUNDING].max()
            influence = np.maximum(edge - pnl, 0) / tail
            influence -= self.probabilities @ influence
            own = np.square(self.probabilities * influence).sum()
            variance = (_PRIOR_COUNT * variance + count * own) / (_PRIOR_COUNT + count)
        scale = mean_excess * (1 + is_var)
        return float(scale * np.expm1(stdtrit(count - 1, 0.975) * np.sqrt(variance) / scale))

    def _positions(self, pnl: Array) -> tuple[Indices, Array]:
        """The possible scenarios from the worst on, and the probabilities at which they stand."""
        order = np.lexsort([self.probabilities, pnl])
        order = order[self.probabilities[order] > 0]
        return order, np.cumsum(self.probabilities[order]) * len(order) / (len(order) + 1)

    def _shares(self, pnl: Array, tail: float) -> Array:
        """(N,): each scenario's share of the worst `tail` of the probability."""
        order = np.argsort(pnl, kind="stable")
        ranked = self.probabilities[order]
        shares = np.empty(len(pnl))
        shares[order] = np.clip(tail - (np.cumsum(ranked) - ranked), 0, ranked)
        return shares / shares.sum()
