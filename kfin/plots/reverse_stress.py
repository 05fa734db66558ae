"""Figures for the generator and for reverse stress tests."""

from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from kfin.checks import Array
from kfin.plots.style import BLACK, PALETTE, RED, literal, panels, styled
from kfin.pricing.stress_result import StressResult

_SHOWN_COLUMNS = 10
_GRID = 70


@styled
def generator_law(data: pd.DataFrame, draws: Mapping[str, pd.DataFrame], kept: pd.DataFrame) -> Any:
    """The loss tail of equal-weight returns, and the share of volatility `kept` by asset count."""
    tail, shrinkage = axes = panels(1, 2)
    chances = np.geomspace(0.2 / len(data), 0.5, 100)
    for name, rows in draws.items():
        tail.plot(chances, 100 * rows.mean(axis=1).quantile(chances), label=name)
    ranks = (np.arange(len(data) // 2) + 0.5) / len(data)
    tail.plot(ranks, 100 * np.sort(data.mean(axis=1))[: len(ranks)], ".", color=BLACK, label="data")
    tail.set(xscale="log", xlabel="chance of a worse day", ylabel="equal-weight daily return (%)")
    tail.set_title("The loss tail on this run's assets")
    for name in kept:
        shrinkage.plot(kept.index, 100 * kept[name], "o-", label=name)
    shrinkage.set(xlabel="assets", ylabel="volatility kept (%)", xticks=kept.index, ylim=(0, 110))
    shrinkage.set_title("Volatility as assets are added (us20)")
    for panel in axes:
        panel.legend()
    return axes


@styled
def repricing(asked: Array, repriced: Mapping[str, Array]) -> Any:
    """Figure 5: the PnL of each decoded scenario against the PnL asked for, all in basis points."""
    scatter, errors = axes = panels(1, 2, height=3.5)
    for name, values in repriced.items():
        scatter.plot(asked, values, ".", markersize=3, label=name)
        misses = np.abs(values - asked)
        errors.ecdf(np.maximum(misses[np.isfinite(misses)], 1e-6), label=name)
    scatter.set(xlabel="PnL asked for (bp)", ylabel="PnL of the scenario (bp)", title="Repricing")
    scatter.legend(markerscale=3)
    errors.set(xscale="log", xlabel="absolute error (bp)", ylabel="share of targets")
    errors.set_title("Distribution of the error")
    return axes


def _units(scenarios: pd.DataFrame, result: StressResult) -> tuple[pd.Series, pd.Series, str]:
    """The origin, and the size and name of a unit move: percent for prices."""
    origin = (result.scenarios - result.moves).mean()
    varying = scenarios.loc[:, scenarios.nunique() > 1]
    if (varying > 0).all(axis=None):
        return origin, origin[varying.columns] / 100, "%"
    return origin, varying.std(), "standard deviations"


def _leading(result: StressResult, units: pd.Series, count: int) -> pd.Index:
    """The columns that matter most to the answers, in their own order."""
    weight = result.shares[units.index].abs().mean().fillna(0)
    return units.index[units.index.isin(weight.nlargest(count).index)]


def _plane(scenarios: pd.DataFrame, pair: pd.Index, through: pd.Series) -> tuple[Array, Array]:
    """How columns follow the `pair` on a plane through the mean and a point, and its precision."""
    centred = scenarios - scenarios.mean()
    precision = np.linalg.pinv(centred[pair].cov())
    follow = precision @ centred[pair].to_numpy().T @ centred.to_numpy() / (len(centred) - 1)
    move = through - scenarios.mean()
    pull = precision @ move[pair].to_numpy()
    rest = move.to_numpy() - move[pair].to_numpy() @ follow
    return follow + np.outer(pull, rest) / (pull @ move[pair] + 1e-100), precision


@styled
def loss_map(
    pnl: Callable[[Array], Array],
    scenarios: pd.DataFrame,
    result: StressResult,
    drawn: pd.DataFrame | None = None,
) -> Any:
    """Loss contours in the two columns that matter most, with the answers; their moves and shares.

    The other columns follow those two, on a plane through the mean and the last answer. At most
    eight answers are shown.
    """
    figure = plt.figure(figsize=(9.0, 4.6), layout="constrained")
    axes = figure.subplot_mosaic([["map", "moves"], ["map", "shares"]], width_ratios=[1.35, 1])
    panel, answers = axes["map"], result.scenarios[result.reached][: len(PALETTE)]
    if answers.empty:
        panel.set_title("No target was reached")
        return axes
    origin, units, unit = _units(scenarios, result)
    pair, mean = _leading(result, units, 2), scenarios.mean()
    follow, precision = _plane(scenarios, pair, answers.iloc[-1])

    def shown(rows: pd.DataFrame) -> Array:
        return ((rows[pair] - origin[pair]) / units[pair]).to_numpy().T

    cloud = np.hstack([np.quantile(shown(scenarios), [0.002, 0.998], axis=1).T, shown(answers)])
    lines = [np.linspace(a.min(), a.max(), _GRID) for a in cloud]
    lines = [1.2 * (line - line.mean()) + line.mean() for line in lines]
    grid = np.stack(np.meshgrid(*lines), axis=-1)
    moves = (origin - mean)[pair].to_numpy() + grid * units[pair].to_numpy()
    points = mean.to_numpy() + moves.reshape(-1, len(pair)) @ follow
    values = np.reshape(pnl(points), grid.shape[:-1])
    levels = result.targets[result.reached][: len(answers)]
    if len(pair) == 1:
        panel.plot(lines[0], values, color=BLACK)
        panel.set(ylabel="PnL", title="PnL and the scenarios found")
        marks = np.vstack([shown(answers), levels])
    else:
        filled = panel.contourf(*lines, values, 14, alpha=0.55)
        figure.colorbar(filled, ax=panel, label="PnL", pad=0.01)
        panel.contour(*lines, values, np.unique(levels), colors=BLACK, linestyles="solid")
        distances = np.sqrt(np.einsum("...i,ij,...j->...", moves, precision, moves))
        rings = panel.contour(*lines, distances, [1, 2, 3], colors=BLACK, linestyles=":", alpha=0.6)
        panel.clabel(rings, fmt="%dσ")
        panel.plot(*shown(scenarios[:500]), ".", color="0.25", markersize=2, label="scenarios")
        if drawn is not None:
            panel.plot(*shown(drawn), ".", color=RED, markersize=4, label="draws at the loss")
        panel.plot([], [], color=BLACK, label="target loss")
        panel.set(xlim=lines[0][[0, -1]], ylim=lines[1][[0, -1]], title="Loss contours")
        panel.set_ylabel(f"{literal(pair[1])} move ({unit})")
        marks = shown(answers)
    panel.set_xlabel(f"{literal(pair[0])} move ({unit})")

    columns = _leading(result, units, _SHOWN_COLUMNS)
    bars = {"moves": (result.moves / units)[columns], "shares": 100 * result.shares[columns]}
    places, width = np.arange(len(columns)), 0.8 / len(answers)
    for row, (name, colour) in enumerate(zip(answers.index, PALETTE, strict=False)):
        panel.plot(*marks[:, row], "o", color=colour, mec="white", ms=9, label=literal(name))
        for kind, table in bars.items():
            heights = table[result.reached].iloc[row]
            axes[kind].bar(places - 0.4 + (row + 0.5) * width, heights, width, color=colour)
    names = [literal(name if len(name) <= 18 else f"{name[:17]}…") for name in map(str, columns)]
    crowded = len(names) * max(map(len, names)) > 30
    axes["moves"].set_xticks(places, [] if crowded else names)
    axes["shares"].set_xticks(
        places, names, rotation=40 * crowded, ha="right" if crowded else "center"
    )
    axes["moves"].set(title="Move of each asset", ylabel=unit)
    axes["shares"].set(title="Share of the loss", ylabel="%")
    figure.legend(loc="outside lower center", ncols=6)
    return axes
