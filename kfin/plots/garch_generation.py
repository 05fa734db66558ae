"""Figures of the notebook on GARCH generation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kfin.checks import Array
from kfin.plots.style import BLACK, BLUE, GREY, ORANGE, PALETTE, RED, literal, panels, styled
from kfin.series import (
    StrategyBenchmark,
    VarBacktest,
    autocorrelation,
    expected_shortfall,
    value_at_risk,
)


@styled
def whitening(returns: pd.DataFrame, noise: pd.DataFrame) -> Any:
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
        panel.set(title=title, xlabel="lag (days)")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[0].set_ylabel("autocorrelation")
    axes[0].legend(title="mean and spread of the assets")
    return axes


@styled
def generated_paths(history: pd.Series, paths: Array) -> Any:
    """Figure 6: (n_paths, horizon + 1) paths of one asset, after its last year of prices."""
    axes, recent = panels(height=3.6), history.to_numpy()[-253:]
    axes.plot(np.arange(1 - len(recent), 1), recent, color=BLACK, label="history")
    axes.set_prop_cycle(color=PALETTE[:6])  # black is the history's
    lines = axes.plot(paths.T, linewidth=0.9)
    lines[0].set_label("generated paths")
    title = f"{len(paths)} generated paths of {literal(history.name)}"
    axes.set(title=title, xlabel="trading days from the last close", ylabel="price")
    axes.legend()
    return axes


@styled
def quantile_plots(noise: Array, draws: Mapping[str, Array]) -> Any:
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
def strategy_histograms(benchmark: StrategyBenchmark) -> Any:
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
def fan_chart(returns: Array) -> Any:
    """Quantiles, value at risk and expected shortfall of (n_paths, horizon + 1) returns."""
    axes, days = panels(height=3.4), np.arange(returns.shape[1])
    for share, alpha in ((0.9, 0.2), (0.5, 0.4)):
        band = np.quantile(returns, [(1 - share) / 2, (1 + share) / 2], axis=0)
        axes.fill_between(days, *band, color=BLUE, alpha=alpha, lw=0, label=f"{share:.0%} of paths")
    axes.plot(np.median(returns, axis=0), color=BLUE, label="median")
    axes.plot(-value_at_risk(returns), color=RED, label="99% value at risk")
    axes.plot(-expected_shortfall(returns), "--", color=BLACK, label="97.5% expected shortfall")
    axes.set(title="The portfolio's forecast", xlabel="trading days ahead", ylabel="return")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper left")
    return axes


@styled
def calibrated_law(prices: Array, weights: Array, asset: object) -> Any:
    """The law of one asset's price at maturity, under equal and under calibrated weights."""
    low, high = np.quantile(prices, [0.001, 0.998])
    axes, edges = panels(height=2.8), np.linspace(low, high, 50)
    axes.hist(prices, edges, density=True, alpha=0.5, label="generated")
    axes.hist(
        prices, edges, weights=weights, density=True, histtype="step", color=RED, label="calibrated"
    )
    axes.set(title=f"{literal(asset)} at maturity", xlabel="price", ylabel="density")
    axes.legend()
    return axes


@styled
def forward_prices(basket: Array, payoff: Array, forward: pd.DataFrame, step: int) -> Any:
    """The value of holding a basket option at `step`, and its deltas, against the basket."""
    axes, order = panels(1, 2), np.argsort(basket)
    axes[0].plot(basket[order], payoff[order], color=GREY, label="if exercised")
    axes[0].plot(basket, forward["price"], ".", markersize=3, label="if held")
    axes[0].set(title=f"Value on day {step}", ylabel="value (basket = 100 today)")
    for name, deltas in forward.drop(columns="price").items():
        axes[1].plot(basket, deltas, ".", markersize=3, label=literal(name))
    axes[1].set(title=f"Deltas on day {step}", ylabel="units of the asset, rebased to 100")
    for panel in axes:
        panel.set_xlabel("basket (100 today)")
        panel.legend(markerscale=3)
    return axes


@styled
def breaches(backtest: VarBacktest) -> Any:
    """Daily returns against the kernel forecast, and each method's running count of breaches."""
    axes = panels(1, 2, height=3.6)
    returns, breached = backtest.returns, backtest.breaches
    axes[0].plot(returns, ".", color=GREY, markersize=1.5, label="daily return")
    shown = "kernel + common" if "kernel + common" in breached else "kernel"
    axes[0].plot(-backtest.var[shown], linewidth=0.8, label=f"forecast: {shown}")
    axes[0].plot(returns[breached[shown]], "o", color=RED, markersize=3, label="breach")
    title = f"One-day {100 * backtest.var_level:g}% value at risk, out of sample"
    axes[0].set(title=title, ylabel="portfolio return")
    axes[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes[0].legend(loc="lower left")

    rate, days = 1 - backtest.var_level, np.arange(1, len(returns) + 1)
    spread = 1.96 * np.sqrt(days * rate * (1 - rate))
    band = np.maximum(days * rate - spread, 0), days * rate + spread
    axes[1].fill_between(returns.index, *band, color=GREY, alpha=0.2, label="95% band if right")
    for method, counts in breached.cumsum().items():
        width = 2.2 if str(method).startswith("kernel") else 1.1
        axes[1].plot(counts, linewidth=width, label=f"{method} ({counts.iloc[-1] / days[-1]:.2%})")
    axes[1].set(title="Breaches so far", ylabel="days")
    axes[1].legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2)
    return axes
