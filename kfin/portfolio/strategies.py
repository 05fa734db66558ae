"""The paper's strategies: an equal-weight index, and long/short with or without conditions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage

from kfin.checks import Array, as_matrix
from kfin.portfolio.indicators import SPANS, capm_returns, market_indicators
from kfin.portfolio.optimize import mean_variance
from kfin.portfolio.walk_forward import Past, Strategy
from kfin.rkhs.conditional import ConditionalGenerator


def equal_weight(past: Past) -> Array:
    """The paper's index: the same weight in every asset."""
    count = past.prices.shape[1]
    return np.full(count, 1 / count)


@dataclass(frozen=True)
class LongShort:
    """A strategy that solves (5.1) with weights that sum to 0, on the law of tomorrow's returns.

    Such weights earn only returns in excess of the index, so those are what is modelled. Their
    covariance is shrunk by Ledoit and Wolf's rule, and trades are charged the backtest's cost.

    Parameters
    ----------
    conditions : callable, optional
        ``conditions(past)`` gives a table with a row for each of the last days of the window. A
        `ConditionalGenerator` learns each day's returns from the row before, and the last row
        conditions the forecast. In a look-ahead run it learns them from the same day's row.
    risk_appetite, max_gross : float
        As in `mean_variance`. A gross exposure of 2 is all of the wealth long and as much short.

    Examples
    --------
    >>> from kfin.portfolio import backtest
    >>> prices = np.exp(np.random.default_rng(0).normal(0, 0.01, (70, 4)).cumsum(axis=0))
    >>> on_last_returns = LongShort(conditions=lambda past: past.returns)
    >>> backtest(prices, on_last_returns, window=60).weights.shape
    (9, 4)
    """

    conditions: Callable[[Past], Any] | None = None
    risk_appetite: float = 0.05
    max_gross: float | None = 2.0

    def forecast(self, past: Past) -> tuple[Array, Array]:
        """The (D,) mean and (D, D) covariance of the traded day's returns over the index."""
        returns = past.returns.to_numpy()
        returns = returns[: len(returns) - past.look_ahead]
        if len(returns) < 3:
            raise ValueError(f"window is {len(returns)}; a long/short strategy needs at least 3.")
        excess = returns - returns.mean(axis=1, keepdims=True)
        if self.conditions is None:
            mean, cov = excess.mean(axis=0), np.atleast_2d(np.cov(excess.T, bias=True))
        else:
            table = np.column_stack([self.conditions(past)])
            table = as_matrix(table, "conditions(past)", min_rows=4)[-len(excess) - 1 :]
            model = ConditionalGenerator(rng=0).fit(table[:-1], excess[1 - len(table) :])
            mean, cov = model.mean(table[-1:])[0], model.covariance(table[-1:])[0]
        shrinkage = float(np.clip(ledoit_wolf_shrinkage(excess), 0, 1))
        return mean, (1 - shrinkage) * cov + shrinkage * cov.diagonal().mean() * np.eye(len(cov))

    def __call__(self, past: Past) -> Callable[[Array], Array]:
        """Estimate now; the function returned turns held weights into new ones."""
        mean, cov = self.forecast(past)
        appetite, cap, cost = self.risk_appetite, self.max_gross, self.risk_appetite * past.cost
        return lambda held: mean_variance(
            mean, cov, previous=held, risk_appetite=appetite, cost=cost, max_gross=cap
        )


def paper_strategies(
    spans: Sequence[int] = SPANS, risk_appetite: float = 0.05, max_gross: float | None = 2.0
) -> dict[str, Strategy]:
    """The four strategies of Figure 8, by name. `spans` are those of `market_indicators`."""
    long_short = partial(LongShort, risk_appetite=risk_appetite, max_gross=max_gross)
    return {
        "index": equal_weight,
        "long/short": long_short(),
        "long/short, CAPM": long_short(capm_returns),
        "long/short, indicators": long_short(partial(market_indicators, spans=spans)),
    }
