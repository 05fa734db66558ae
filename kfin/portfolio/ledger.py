"""The accounts of a backtest, and the statistics that are read from them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kfin.checks import Array, Seed
from kfin.results import ShownAsTable

_RESAMPLES = 2_000


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(ShownAsTable):
    """The record of one strategy.

    Attributes
    ----------
    weights : DataFrame
        Fractions of wealth held after each close's trades, until the next close.
    turnover : Series
        The sum of absolute changes of weight traded at each close.
    returns, gross_returns : Series
        Returns after and before costs, dated at their end.
    look_ahead : bool
        Whether the strategy was shown the day that it traded.
    """

    weights: pd.DataFrame
    turnover: pd.Series
    returns: pd.Series
    gross_returns: pd.Series
    look_ahead: bool

    @property
    def wealth(self) -> pd.Series:
        """1 at the first close, then after costs. It ends at 0 on the day of ruin."""
        with np.errstate(over="ignore"):  # years of look-ahead can pass the largest float
            values = np.cumprod(np.r_[1.0, 1 + self.returns])
        return pd.Series(values, self.turnover.index[:1].append(self.returns.index), name="wealth")

    @property
    def ruined(self) -> bool:
        """Whether all wealth was lost."""
        return bool(self.returns.iloc[-1] == -1)

    @property
    def periods_per_year(self) -> float:
        """Rows per calendar year, or 252 if the rows are not dated."""
        dates = self.wealth.index
        dates = dates.to_timestamp() if isinstance(dates, pd.PeriodIndex) else dates
        if dates.inferred_type not in ("datetime64", "datetime", "date"):
            return 252.0
        return (len(dates) - 1) * (pd.Timedelta(days=365.25) / (dates[-1] - dates[0]))

    def summary(self, rng: Seed = 0) -> pd.DataFrame:
        """One row of statistics, after costs.

        Return (the arithmetic mean), volatility and Sharpe ratio are annual, at a zero interest
        rate, and turnover is per period. The break-even cost is the fee, in basis points, at which
        the same trades would have earned nothing on average. `rng` seeds the block bootstrap.
        """
        returns, year = self.returns.to_numpy(), self.periods_per_year
        sharpe, low, high = sharpe_ratio(returns, year, rng)
        turnover, growth = self.turnover.mean(), np.log(np.r_[1, 1 + returns].clip(1e-300)).cumsum()
        row = {
            "return": returns.mean() * year,
            "volatility": returns.std(ddof=len(returns) > 1) * np.sqrt(year),
            "Sharpe": sharpe,
            "Sharpe 2.5%": low,
            "Sharpe 97.5%": high,
            "drawdown": 1 - np.exp((growth - np.maximum.accumulate(growth)).min()),
            "turnover": turnover,
            "break-even bp": 1e4 * self.gross_returns.mean() / turnover if turnover else np.nan,
        }
        return pd.DataFrame(row, ["look-ahead, not tradable" if self.look_ahead else "causal"])


def compare(runs: Mapping[object, Backtest], rng: Seed = 0) -> pd.DataFrame:
    """The summaries of several backtests, a row for each name. Look-ahead runs are marked."""
    rows = {
        f"{name} (look-ahead)" if run.look_ahead else name: run.summary(rng).iloc[0]
        for name, run in runs.items()
    }
    return pd.DataFrame(rows).T


def information_ratio(run: Backtest, benchmark: Backtest, rng: Seed = 0) -> pd.Series:
    """The annual Sharpe ratio of the returns of `run` less those of `benchmark`, with its interval.

    Two strategies that hold much the same positions can be told apart this way even when the
    intervals of their own Sharpe ratios overlap.
    """
    # Rounding keeps solver noise between two equal strategies from passing for a difference.
    excess = (run.returns - benchmark.returns).dropna().to_numpy().round(7)
    if not excess.size:
        raise ValueError("run and benchmark share no dates; backtest them on the same prices.")
    return pd.Series(sharpe_ratio(excess, run.periods_per_year, rng), ["ratio", "2.5%", "97.5%"])


def sharpe_ratio(returns: Array, periods_per_year: float, rng: Seed) -> tuple[float, float, float]:
    """The annual ratio, 0 if nothing varies, and its 95% interval by a circular block bootstrap.

    Blocks have 2 T^(1/3) of the T periods.
    """
    count = len(returns)
    length = min(count, round(2 * count ** (1 / 3)))
    blocks = np.lib.stride_tricks.sliding_window_view(np.r_[returns, returns[: length - 1]], length)
    starts = np.random.default_rng(rng).integers(count, size=(_RESAMPLES, -(-count // length)))

    def ratio(mean: Array, square: Array) -> Array:
        deviation = np.sqrt(np.maximum(square - mean**2, 0) * count / max(count - 1, 1))
        return mean / np.where(deviation, deviation, np.inf) * periods_per_year**0.5

    resampled = ratio(*(power.mean(axis=1)[starts].mean(axis=1) for power in (blocks, blocks**2)))
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(ratio(returns.mean(), (returns**2).mean())), low, high


class Ledger:
    """Weights, trades and returns, kept one close at a time from row `start`.

    `prices` are NaN outside an asset's listing, and `quoted` tells where it can be traded.
    """

    def __init__(
        self, prices: pd.DataFrame, quoted: NDArray[np.bool_], start: int, cost: float
    ) -> None:
        self.prices, self.closes, self.quoted = prices, prices.to_numpy(), quoted
        self.start, self.day, self.cost = start, start, cost
        self.held, self.traded = np.zeros(prices.shape[1]), 0.0
        self.weights: list[Array] = []
        self.turnover: list[float] = []
        self.gross_returns: list[float] = []
        self.returns: list[float] = []
        self.ruined = False

    def trade(self, weights: Array) -> None:
        """Move to `weights`, in the assets that have a price today."""
        weights = np.where(self.quoted[self.day], weights, self.held)
        self.traded += np.abs(weights - self.held).sum()
        self.held = weights

    def advance_to(self, day: int) -> bool:
        """Let the weights drift until the close of `day`, and tell whether any wealth is left."""
        while self.day < day and not self.ruined:
            returns = self.closes[self.day + 1] / self.closes[self.day] - 1
            returns[np.isnan(returns)] = 0.0
            gross = float(self.held @ returns)
            growth = max(1 + gross - self.cost * self.traded, 0.0)
            self.weights.append(self.held)
            self.turnover.append(self.traded)
            self.gross_returns.append(gross)
            self.returns.append(growth - 1)
            self.ruined = growth == 0
            self.day += 1
            drifted = self.held * (1 + returns) / (growth or 1.0)
            delisted = np.isnan(self.closes[self.day])
            self.held = np.where(delisted, 0.0, drifted)
            self.traded = np.abs(drifted[delisted]).sum()
        return not self.ruined

    def close(self, look_ahead: bool) -> Backtest:
        """Run to the last price and hand over the record."""
        self.advance_to(len(self.closes) - 1)
        dates = self.prices.index[self.start : self.day + 1]
        return Backtest(
            pd.DataFrame(np.array(self.weights), dates[:-1], self.prices.columns),
            pd.Series(self.turnover, dates[:-1], name="turnover"),
            pd.Series(self.returns, dates[1:], name="return"),
            pd.Series(self.gross_returns, dates[1:], name="gross return"),
            look_ahead,
        )
