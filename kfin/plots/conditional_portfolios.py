"""Figures of the notebook on conditional generators and portfolios."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from kfin.checks import Array
from kfin.plots.style import BLACK, BLUE, GREY, PALETTE, literal, panels, styled
from kfin.portfolio.performance import Backtest


def _scale_to_range(ax: Any) -> None:
    """Make the y axis logarithmic if the values span more than a factor of five."""
    low, high = ax.dataLim.intervaly
    if high > 5 * low:
        ax.set_yscale("log")
        ax.set_ylabel(f"{ax.get_ylabel()}, log scale")
        ax.yaxis.set_minor_formatter(NullFormatter())
        if high < 1e3 * low:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))


@styled
def conditional_draws(samples: Mapping[str, Mapping[str, tuple[Array, Array]]]) -> Any:
    """Scatter plots of (x, y): a row for each law, and a column for its data and each method."""
    width = len(next(iter(samples.values())))
    axes = panels(len(samples), width, 2.0, sharex=True, sharey="row", squeeze=False)
    for row, (law, clouds) in zip(axes, samples.items(), strict=True):
        for ax, colour, (x, y) in zip(row, [GREY, *PALETTE], clouds.values(), strict=False):
            ax.scatter(x, y, s=2, color=colour, alpha=0.6, linewidths=0)
        row[0].set_ylabel(f"y, {law}")
    for top, bottom, name in zip(axes[0], axes[-1], clouds, strict=True):
        top.set_title(name)
        bottom.set_xlabel("x")
    axes[0, 0].figure.suptitle("One draw of y at each x of the data")
    return axes


@styled
def conditional_correlations(correlations: pd.DataFrame) -> Any:
    """Correlation against the condition: the truth in the first column, then the methods."""
    ax = panels(height=2.8)
    ax.plot(correlations.iloc[:, 0], "--", color=BLACK, label=correlations.columns[0])
    for name, marker in zip(correlations.columns[1:], "osx+", strict=False):
        ax.plot(correlations[name], marker=marker, markersize=6, fillstyle="none", label=name)
    ax.set(title="Two outputs whose correlation turns with x", xlabel="x", ylabel="correlation")
    ax.legend()
    return ax


@styled
def normalised_prices(prices: pd.DataFrame, first_trade: Any) -> Any:
    """Figure 7: each asset over its first price, with the date on which trading starts."""
    ax = panels(height=3.6)
    growth = prices / prices.bfill().iloc[0]
    lines = ax.plot(growth.index, growth.to_numpy(), color=GREY, linewidth=0.5, alpha=0.5)
    lines[0].set_label("each asset")
    ax.plot(growth.median(axis=1), color=BLUE, linewidth=2, label="median")
    ax.axvline(first_trade, color=BLACK, linestyle=":", label="first trade")
    ax.set(title=f"Figure 7: {prices.shape[1]} assets", ylabel="price ÷ first price")
    _scale_to_range(ax)
    ax.legend()
    return ax


@styled
def wealth(runs: Mapping[str, Backtest], title: str) -> Any:
    """Figure 8: wealth after costs. Look-ahead runs are dashed and say so; a cross marks ruin."""
    ax = panels(height=3.8)
    for name, run in runs.items():
        path = run.wealth[run.wealth.between(1e-200, 1e200)]
        label = literal(name) + " (look-ahead)" * run.look_ahead + ", ruined" * run.ruined
        (line,) = ax.plot(path, "--" if run.look_ahead else "-", label=label)
        if run.ruined:
            ax.plot(path.iloc[-1:], "x", color=line.get_color(), markersize=9)
    ax.set(title=title, ylabel="wealth after costs (start = 1)")
    _scale_to_range(ax)
    ax.legend()
    return ax


@styled
def sharpe_by_schedule(table: pd.DataFrame) -> Any:
    """Sharpe ratios and their intervals, from summaries indexed by (strategy, delay, rebalance)."""
    axes = panels(1, 2, sharey=True)
    views = table.xs(1, level=2), table.xs(0, level=1)
    for ax, view in zip(axes, views, strict=True):
        names, days = view.index.unique(0), view.index.unique(1).sort_values()
        for number, name in enumerate(names):
            rows = view.loc[name].loc[days]
            x = np.arange(len(days)) + 0.12 * (number - (len(names) - 1) / 2)
            colour = PALETTE[(number + 1) % len(PALETTE)]  # the first is the index's in Figure 8
            ax.vlines(x, rows["Sharpe 2.5%"], rows["Sharpe 97.5%"], color=colour, alpha=0.45)
            ax.plot(x, rows["Sharpe"], marker="o", color=colour, label=literal(name))
        ax.axhline(0, color=BLACK, linewidth=0.8)
        ax.set_xticks(range(len(days)), days)
    axes[0].set(title="Trading late", xlabel="days from signal to trade")
    axes[0].set_ylabel("Sharpe ratio after costs, 95% interval")
    axes[1].set(title="Trading less often", xlabel="days between trades")
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return axes
