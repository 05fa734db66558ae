"""Figures of the notebook on GARCH generation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kfin.arrays import Array
from kfin.plots.style import BLACK, BLUE, GREY, ORANGE, RED, literal, panels, styled
from kfin.prose import period_name
from kfin.series import StrategyBenchmark, VarBacktest, autocorrelation
from kfin.series.risk.rolling import BASELINES


@styled
def whitening(returns: pd.DataFrame, noise: pd.DataFrame, period: str = "day") -> Axes:
    """Autocorrelations of a series and of its square, before and after the map."""
    axes = panels(1, 2, sharey=True)
    band = 1.96 / np.sqrt(len(noise))
    for panel, power, title in zip(axes, (1, 2), ("The series", "Its square"), strict=True):
        panel.axhspan(-band, band, color=GREY, alpha=0.2, label="95% band of white noise")
        for series, colour, label in ((returns, ORANGE, "returns"), (noise, BLUE, "noise")):
            values = autocorrelation(series**power)
            panel.plot(values.mean(axis=1), "o-", color=colour, markersize=3, label=label)
            low, high = values.quantile([0.05, 0.95], axis=1).to_numpy()
            panel.fill_between(values.index, low, high, color=colour, alpha=0.15, linewidth=0)
        panel.set(title=title, xlabel=f"lag ({period}s)")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[0].set_ylabel("autocorrelation")
    axes[0].legend(title="mean and range of the assets")
    return axes


@styled
def fan_chart(history: pd.Series, paths: Array) -> Axes:
    """One column's recent history, then quantiles and ten of its (n, horizon + 1) paths."""
    axes = panels(height=3.6)
    steps = np.arange(paths.shape[1])
    recent = history.to_numpy()[-2 * len(steps) :]
    axes.plot(np.arange(1 - len(recent), 1), recent, color=BLACK, label="history")
    for share, alpha in ((0.98, 0.12), (0.9, 0.2), (0.5, 0.3)):
        band = np.quantile(paths, [(1 - share) / 2, (1 + share) / 2], axis=0)
        axes.fill_between(
            steps, *band, color=BLUE, alpha=alpha, lw=0, label=f"{share:.0%} of paths"
        )
    axes.plot(paths[:10].T, color=RED, linewidth=0.6)[0].set_label("ten paths")
    title = f"Generated paths of {literal(history.name)}"
    xlabel = f"{period_name(history.index)}s from the last close"
    axes.set(title=title, xlabel=xlabel, ylabel="value, in the history's unit")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return axes


@styled
def quantile_plots(noise: Array, draws: Mapping[str, Array]) -> Axes:
    """Quantiles of each source's draws against those of the historical noise, assets pooled."""
    axes = panels(1, len(draws), height=2.5, sharex=True, sharey=True)
    lower = np.geomspace(1.5 / noise.size, 0.5, 40)
    levels = np.r_[lower, 1 - lower]
    historical = np.quantile(noise, levels, method="weibull")
    for panel, (name, values) in zip(axes, draws.items(), strict=True):
        panel.axline((0, 0), slope=1, color=GREY, linewidth=1)
        panel.plot(historical, np.quantile(values, levels), "o", markersize=3)
        panel.set(title=literal(name), xlabel="historical quantile")
    axes[0].set_ylabel("generated quantile")
    axes[0].figure.suptitle("Generated against historical noise, in standard deviations")
    return axes


@styled
def strategy_histograms(benchmark: StrategyBenchmark) -> Axes:
    """The real Sharpe ratio and drawdown among those of the resampled histories."""
    axes = panels(1, 2, height=2.8)
    for panel, (measure, values) in zip(axes, benchmark.simulated.items(), strict=True):
        panel.hist(values, bins=25, alpha=0.7, label="resampled")
        panel.axvline(benchmark.real[measure], color=RED, label="real")
        panel.set(title=measure[0].upper() + measure[1:], ylabel="histories")
    axes[0].set_xlabel("annualised")
    axes[1].set_xlabel("fall from the peak")
    axes[1].xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes[1].legend()
    return axes


@styled
def breaches(backtest: VarBacktest) -> Axes:
    """Returns against the first model's forecast, and each method's running count of breaches."""
    axes = panels(1, 2, height=3.6)
    returns = backtest.returns
    breached = backtest.breaches
    axes[0].plot(returns, ".", color=GREY, markersize=1.5, label="return")
    shown = breached.columns[0]
    axes[0].plot(-backtest.var[shown], linewidth=0.8, label=f"forecast: {literal(shown)}")
    axes[0].plot(returns[breached[shown]], "o", color=RED, markersize=3, label="breach")
    title = f"{100 * backtest.var_level:g}% value at risk, out of sample"
    axes[0].set(title=title, ylabel="portfolio return")
    axes[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes[0].legend(loc="upper center", bbox_to_anchor=(0.5, -0.1))

    rate = 1 - backtest.var_level
    days = np.arange(1, len(returns) + 1)
    margin = 1.96 * np.sqrt(days * rate * (1 - rate))
    band = np.maximum(days * rate - margin, 0), days * rate + margin
    axes[1].fill_between(returns.index, *band, color=GREY, alpha=0.2, label="95% band if right")
    for method, counts in breached.cumsum().items():
        style = {"lw": 2.2 if method == shown else 1.1, "ls": "--" if method in BASELINES else "-"}
        axes[1].plot(counts, **style, label=f"{literal(method)} ({counts.iloc[-1] / days[-1]:.2%})")
    axes[1].set(title="Breaches so far", ylabel="count")
    axes[1].legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2)
    return axes
