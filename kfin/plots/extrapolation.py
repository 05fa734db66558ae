"""Figures of the extrapolation notebook."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array
from kfin.plots.style import BLACK, BLUE, GREEN, GREY, ORANGE, PALETTE, literal, panels, styled
from kfin.pricing.greeks import Greeks
from kfin.pricing.pricers import BasketOption

_MOST_LINES, _MOST_DELTAS, _MOST_DOTS = 8, 3, 2000
_BASKET = "Basket (price units)"
_METHOD_COLOURS = (ORANGE, GREEN, BLUE)


@styled
def prices(closes: pd.DataFrame) -> Any:
    """Figure 1: the history of the first few assets."""
    axes, shown = panels(), closes.iloc[:, :_MOST_LINES]
    for name, series in shown.items():
        axes.plot(series, label=literal(name))
    title = f"Closing prices of {shown.shape[1]} of the {closes.shape[1]} assets"
    axes.set(title="Closing prices" if shown.shape == closes.shape else title, ylabel="Price")
    axes.figure.legend(loc="outside right upper")
    return axes


@styled
def payoff_and_pricer(option: BasketOption, spot: Array) -> Any:
    """Figure 2: the option against its basket, and against time."""
    left, right = axes = panels(1, 2)
    basket = spot @ option.weights

    def value(levels: Any, days: Any) -> Array:
        levels, days = np.broadcast_arrays(levels, days)
        return option(np.column_stack([np.outer(levels, spot), days]))

    levels, days = np.linspace(0.8, 1.2, 201), np.linspace(0, option.maturity, 201)
    left.plot(basket * levels, value(levels, option.maturity), color=BLACK, label="payoff")
    left.plot(basket * levels, value(levels, 0), label="price today")
    left.set(title="Payoff and price", xlabel=_BASKET, ylabel="Option (price units)")
    for level in (1.05, 1, 0.95):
        right.plot(days, value(level, days), label=f"basket at {level:.0%}")
    right.set(title="Price as time passes", xlabel="Days from today", ylabel="Option (price units)")
    left.legend()
    right.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return axes


@styled
def pnl(baskets: Array, exact: Array, estimates: Mapping[str, Array]) -> Any:
    """Figure 3: up to three estimates of the PnL, in basis points, and their errors."""
    left, right = axes = panels(1, 2, height=3.6)
    ranked = np.argsort(baskets)
    rows = ranked[np.unique(np.linspace(0, len(ranked) - 1, _MOST_DOTS).astype(int))]
    left.plot(baskets[rows], exact[rows], "o", ms=6, color="0.8", label="exact")
    for (name, values), colour in zip(estimates.items(), _METHOD_COLOURS, strict=False):
        left.plot(baskets[rows], values[rows], ".", ms=2.5, color=colour, label=name)
        errors = np.abs(values - exact)[rows]
        right.semilogy(baskets[rows], np.maximum(errors, 1e-7), ".", ms=2.5, color=colour)
    right.axhline(1, color=BLACK, lw=0.8, ls="--", label="1 bp")
    left.set(title="PnL in unseen scenarios", xlabel=_BASKET, ylabel="PnL (bp of the notional)")
    right.set(title="Size of the error", xlabel=_BASKET, ylabel="Error (bp, floored at 1e-7)")
    left.legend(markerscale=2)
    right.legend(loc="lower right")
    return axes


def _compare(axes: Any, baskets: Array, exact: Any, found: Any, title: str, unit: str) -> None:
    axes.plot(baskets, exact, "o", ms=6, color="0.8", label="pricer")
    axes.plot(baskets, found, ".", ms=3, color=BLUE, label="surrogate")
    axes.set(title=title, xlabel=_BASKET, ylabel=unit)


@styled
def deltas_and_theta(baskets: Array, exact: Greeks, found: Greeks) -> Any:
    """Figure 4: the first three deltas, and theta. The Greeks are labelled."""
    assets = exact.delta.columns[:_MOST_DELTAS]
    axes = np.ravel(panels(2, 2, 2.7) if len(assets) == 3 else panels(1, len(assets) + 1))
    for panel, name in zip(axes, assets, strict=False):
        title = f"Delta to {literal(name)}"
        _compare(panel, baskets, exact.delta[name], found.delta[name], title, "Units of the asset")
    _compare(axes[-1], baskets, exact.theta, found.theta, "Theta", "Price units per day")
    axes[0].legend()
    return axes


@styled
def gammas(baskets: Array, exact: Greeks, found: Greeks) -> Any:
    """The first asset's own gamma, and its cross gamma with the last."""
    assets = exact.delta.columns
    pairs = dict.fromkeys([(assets[0], assets[0]), (assets[0], assets[-1])])
    axes = np.ravel(panels(1, len(pairs), 2.8))
    for panel, (row, column) in zip(axes, pairs, strict=True):
        values = [greeks.gamma.xs(row, level=1)[column] for greeks in (exact, found)]
        title = f"Gamma to {literal(row)} and {literal(column)}"
        _compare(panel, baskets, values[0], values[1], title, "Delta per price unit")
    axes[0].legend()
    return axes


@styled
def error_against_calls(errors: pd.DataFrame, taylor: float) -> Any:
    """Root mean square errors, with pricer calls in rows and a column per design."""
    axes = panels(height=3.6)
    for (name, series), colour, marker in zip(errors.items(), PALETTE, "osD^v", strict=False):
        axes.loglog(series, marker=marker, ms=4, color=colour, label=name)
    axes.axhline(taylor, color=GREY, ls="--", label="Δ-Γ-θ")
    axes.set_xticks(errors.index, errors.index)
    axes.set_xticks([], minor=True)
    axes.set(title="Error against pricer calls", xlabel="Pricer calls", ylabel="RMSE (bp)")
    axes.figure.legend(loc="outside right upper")
    return axes
