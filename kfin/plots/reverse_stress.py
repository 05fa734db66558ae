"""Figures for reverse stress tests."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from kfin.arrays import Array, Table, as_matrix, column_labels
from kfin.plots.style import BLACK, PALETTE, RED, literal, panels, styled
from kfin.pricing.reverse import StressResult

_BARS, _ANSWERS, _LABEL_WIDTH = 8, 4, 26
_GRID, _MARGIN, _DOTS = 60, 0.1, 500
_SMALLEST_ERROR = 1e-3  # basis points; smaller ones are drawn here


@styled
def repricing(asked: Array, repriced: Mapping[str, Array]) -> np.ndarray:
    """Figure 5: the PnL of each decoded scenario against the PnL asked for, all in basis points."""
    scatter, errors = axes = panels(1, 2, height=3.5)
    for name, values in repriced.items():
        scatter.plot(asked, values, ".", markersize=3, label=name)
        misses = np.abs(values - asked)
        errors.ecdf(np.maximum(misses[np.isfinite(misses)], _SMALLEST_ERROR))
    scatter.set(xlabel="PnL asked for (bp)", ylabel="PnL of the scenario (bp)", title="Repricing")
    errors.set(xscale="log", xlabel="absolute error (bp)", ylabel="share of targets")
    errors.set_title("Distribution of the error")
    scatter.figure.legend(loc="outside lower center", ncols=4, markerscale=3)
    return axes


def _largest(table: pd.DataFrame, count: int) -> pd.Index:
    return table.abs().max().fillna(0).nlargest(count).index


@styled
def story(result: StressResult) -> np.ndarray:
    """For the first answers: the moves of the largest factors, and each kind of part of the PnL."""
    rows = np.flatnonzero(result.reached)[:_ANSWERS]
    kinds = ["factor"] if result.trades is None else ["factor", "desk", "trade"]
    tables = {f"PnL by {by}": result.parts(by).iloc[rows] for by in kinds}
    tables = {title: table[_largest(table, _BARS)] for title, table in tables.items()}
    factors = tables["PnL by factor"].columns
    percent, moves = (
        pd.DataFrame(x).iloc[rows][factors] for x in (result.percent_moves, result.moves)
    )
    moved, is_price = f"Move from {result.origin_name}", percent.notna().any()
    shown = [
        (moved, "%", percent.loc[:, is_price]),
        (moved, "in each factor's own units", moves.loc[:, ~is_price]),
    ]
    shown += [(title, "in the pricer's units", table) for title, table in tables.items()]
    shown = [one for one in shown if one[2].shape[1]]
    axes = panels(-(-len(shown) // 2), 2)
    axes.flat[-1].set_visible(len(shown) % 2 == 0)
    for panel, (title, unit, table) in zip(axes.flat, shown, strict=False):
        places, height = np.arange(table.shape[1]), 0.8 / max(len(rows), 1)
        for number, (name, values) in enumerate(table.iterrows()):
            panel.barh(places - 0.4 + (number + 0.5) * height, values, height, label=literal(name))
        panel.set_yticks(places, [literal(str(name)[:_LABEL_WIDTH]) for name in table])
        panel.set(title=title, xlabel=unit)
        panel.invert_yaxis()
        panel.xaxis.set_major_formatter("{x:,.10g}")
        panel.locator_params(axis="x", nbins=3)
    panel.figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return axes


@styled
def loss_map(
    prices: Callable[[Array], Array], scenarios: Array, result: StressResult, drawn: Table | None
) -> Axes:
    """Contours of the total value in the two columns that matter most, with the answers.

    The other columns follow those two as they do in the scenarios, so answers may lie off the map.
    """
    panel, answers = panels(height=4.6), pd.DataFrame(result.scenarios).dropna()[: len(PALETTE)]
    varying = np.flatnonzero(np.ptp(scenarios, axis=0))
    pair = varying[_largest(pd.DataFrame(result.parts().to_numpy()[:, varying]), 2)]
    marks, mean = answers.to_numpy()[:, pair], scenarios.mean(axis=0)
    cloud = np.vstack([np.quantile(scenarios[:, pair], [0.002, 0.998], axis=0), marks])
    lines = (cloud.min(0) + np.ptp(cloud, 0) * np.linspace(-_MARGIN, 1 + _MARGIN, _GRID)[:, None]).T
    grid = np.stack(np.meshgrid(*lines), axis=-1)
    follow = np.linalg.lstsq(scenarios[:, pair] - mean[pair], scenarios - mean)[0]
    values = prices(mean + (grid - mean[pair]).reshape(-1, len(pair)) @ follow).sum(axis=1)
    levels = pd.DataFrame(result.value)[np.asarray(result.reached)].sum(axis=1)[: len(marks)]
    names = [f"{literal(name)} (level)" for name in answers.columns[pair]]
    if len(pair) == 1:
        panel.plot(lines[0], values, color=BLACK, label="value")
        marks, names = np.c_[marks, levels], [*names, "value (the pricer's units)"]
    else:
        values = values.reshape(grid.shape[:-1])
        filled = panel.contourf(*lines, values, 14, alpha=0.55)
        panel.figure.colorbar(filled, ax=panel, label="value (the pricer's units)", pad=0.01)
        panel.contour(*lines, values, np.unique(levels), colors=BLACK, linestyles="solid")
        panel.plot(*scenarios[:_DOTS, pair].T, ".", color="0.25", markersize=2, label="scenarios")
        if drawn is not None:
            draws = as_matrix(drawn, "drawn", columns=column_labels(result.scenarios))
            panel.plot(*draws[:, pair].T, ".", color=RED, markersize=4, label="draws at the loss")
        panel.set(xlim=lines[0][[0, -1]], ylim=lines[1][[0, -1]])
    for name, mark in zip(answers.index, marks, strict=True):
        panel.plot(*mark, "o", mec="white", ms=10, label=literal(name))
    panel.set(xlabel=names[0], ylabel=names[1], title="The book's value, and the scenarios found")
    panel.figure.legend(loc="outside lower center", ncols=5)
    return panel
