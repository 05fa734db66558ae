"""Figures of the cCorrGAN notebook."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import NullFormatter, PercentFormatter

from kfin.checks import Array
from kfin.correlation.evaluation.facts import noise_bulk, stylised_facts
from kfin.correlation.evaluation.features import spanning_trees, spectra
from kfin.correlation.elliptope.geometry import geodesic
from kfin.correlation.elliptope.matrices import upper_entries
from kfin.correlation.evaluation.study import AllocationStudy
from kfin.plots.style import BLACK, BLUE, GREEN, GREY, ORANGE, PALETTE, RED, literal, panels, styled

REGIME_COLOURS = {"stressed": RED, "normal": BLUE, "rally": GREEN}


@styled
def cone_and_elliptope(start: Array, end: Array) -> Any:
    """The geodesic between two 2 x 2 correlation matrices, and the 3 x 3 elliptope."""
    cone, body = axes = panels(1, 2, height=4.0, subplot_kw={"projection": "3d"})
    radius, angle = np.meshgrid(np.linspace(0, 1, 5), np.linspace(0, 2 * np.pi, 41))
    edge = radius * (1 + np.cos(angle)), radius * np.sin(angle), radius * (1 - np.cos(angle))
    cone.plot_wireframe(*edge, rstride=2, color=GREY, linewidth=0.4, label="singular covariances")
    cone.plot([1, 1], [-1, 1], [1, 1], color=BLUE, linewidth=2.5, label="correlation matrices")
    path = geodesic(start, end, np.linspace(0, 1, 41))
    cone.plot(
        path[:, 0, 0],
        path[:, 0, 1],
        path[:, 1, 1],
        "-o",
        color=GREEN,
        linewidth=2.5,
        markevery=20,
        label="geodesic and its midpoint",
    )
    cone.set(
        xlabel="first variance",
        ylabel="covariance",
        zlabel="second variance",
        title="2 × 2: the geodesic leaves the correlations",
    )
    cone.set(xticks=[0, 1, 2], zticks=[0, 1, 2], yticks=[-1, 0, 1])
    cone.view_init(22, -25)
    cone.legend(loc="upper left")

    # Three unit vectors in one plane have a singular correlation matrix.
    first, second = np.meshgrid(np.linspace(0, np.pi, 30), np.linspace(0, 2 * np.pi, 59))
    body.plot_surface(
        np.cos(first),
        np.cos(second),
        np.cos(first + second),
        rcount=59,
        cmap="cividis",
        edgecolor="white",
        linewidth=0.15,
    )
    body.set(xlabel="$C_{12}$", ylabel="$C_{13}$", zlabel="$C_{23}$", title="3 × 3: the elliptope")
    body.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1], zticks=[-1, 0, 1])
    body.view_init(20, -65)
    for panel in axes:
        panel.set_box_aspect(None, zoom=0.88)
    return axes


@styled
def five_means(start: Array, end: Array, means: Mapping[str, Array]) -> Any:
    """Means of two 2 x 2 correlation matrices, in the plane of equal variances that holds them."""
    axes = panels(height=3.4)
    path = geodesic(start, end, np.linspace(0, 1, 81))
    axes.axhline(1, color=GREY, label="correlation matrices")
    axes.plot(
        path[:, 0, 1],
        path[:, 0, 0],
        "--.",
        color=BLACK,
        markevery=80,
        markersize=10,
        label="geodesic",
    )
    for (name, mean), marker, colour in zip(means.items(), "sD^ox", PALETTE, strict=False):
        axes.plot(
            mean[0, 1],
            mean[0, 0],
            marker,
            color=colour,
            markersize=10,
            fillstyle="none",
            markeredgewidth=1.8,
            label=name,
        )
    axes.set(
        xlabel="covariance",
        ylabel="variance of each asset",
        title=f"Five means of the correlations {start[0, 1]:g} and {end[0, 1]:g}",
    )
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return axes


@styled
def matrix_grid(rows: Mapping[str, Mapping[str, Array]], each: int = 2) -> Any:
    """Heat maps: a row per source, and the first `each` matrices of each of its groups."""
    cells = {
        source: [(name, matrix) for name, stack in groups.items() for matrix in stack[:each]]
        for source, groups in rows.items()
    }
    columns = max(map(len, cells.values()))
    axes = panels(len(rows), columns, height=min(8.2 / columns, 2.4) + 0.25, squeeze=False)
    for line, (source, shown) in zip(axes, cells.items(), strict=True):
        line[0].set_ylabel(literal(source))
        for panel, (name, matrix) in zip(line, shown, strict=False):
            image = panel.imshow(matrix, vmin=-1, vmax=1, cmap="RdBu_r", interpolation="nearest")
            panel.set(xticks=[], yticks=[], title=literal(name))
            panel.spines[:].set_visible(False)
    plt.colorbar(image, ax=axes, label="correlation", shrink=0.85)
    return axes


@styled
def projection_effect(raw: Array, projected: Array, real: Array) -> Any:
    """How far the projection moves entries, and the median spectrum before and after it."""
    moves, spectrum = axes = panels(1, 2)
    moves.hist(np.sqrt((upper_entries(projected - raw) ** 2).mean(axis=1)), 30, color=ORANGE)
    moves.set(
        xlabel="root mean square change of an entry",
        ylabel="samples",
        title="How far the projection moves a sample",
    )
    for name, stack, colour, line in [
        ("real", real, BLACK, "-"),
        ("generated, raw", raw, BLUE, "-"),
        ("generated, projected", projected, ORANGE, "--"),
    ]:
        low, middle, high = np.quantile(
            np.linalg.eigvalsh(stack)[:, ::-1], [0.05, 0.5, 0.95], axis=0
        )
        ranks = np.arange(1, len(middle) + 1)
        spectrum.plot(ranks, middle, line, color=colour, label=name)
        spectrum.fill_between(ranks, low, high, color=colour, alpha=0.15, linewidth=0)
    spectrum.set_yscale("symlog", linthresh=0.1)
    spectrum.set(
        xlabel="rank",
        ylabel="eigenvalue (linear within ±0.1)",
        title="The spectrum: median and 5% to 95%",
    )
    spectrum.legend()
    return axes


@styled
def six_facts(sources: Mapping[str, Array], window: int) -> Any:
    """One panel per stylised fact and one line per source. The first source is shaded."""
    axes = panels(2, 3, height=2.8).ravel()
    for position, (name, stack) in enumerate(sources.items()):
        colour = [GREY, *PALETTE][position]
        (values, first), facts = spectra(stack), stylised_facts(stack, window).to_numpy()
        size = values.shape[1]
        histograms = [
            (upper_entries(stack), np.linspace(-0.6, 1, 50)),
            (facts[:, 1], np.linspace(0, 0.8 * size / (1 + np.sqrt(size / window)) ** 2, 40)),
            (values[:, 1:] / noise_bulk(values, window)[0][:, None], np.linspace(-0.1, 6, 50)),
            (first, np.linspace(-2.5, 2.5, 50)),
            (facts[:, 4], np.linspace(0.2, 1, 40)),
        ]
        for panel, (sample, bins) in zip(axes, histograms, strict=False):
            density = np.histogram(sample, bins)[0] / sample.size / np.diff(bins)
            panel.stairs(
                density,
                bins,
                color=colour,
                fill=not position,
                alpha=1 if position else 0.45,
                linewidth=1.3,
            )
        degrees, counts = np.unique(spanning_trees(stack)[0], return_counts=True)
        axes[5].loglog(degrees, counts / counts.sum(), ".-", color=colour, label=literal(name))

    share = size / window
    grid = np.linspace((1 - np.sqrt(share)) ** 2, (1 + np.sqrt(share)) ** 2, 200)
    law = np.sqrt((grid[-1] - grid) * (grid - grid[0])) / (2 * np.pi * share * grid)
    axes[2].plot(grid, law, "--", color=BLACK, label="Marchenko–Pastur")
    axes[2].set_yscale("symlog", linthresh=0.1)
    axes[2].set_ylim(0, 6)
    axes[2].legend(loc="upper right")
    texts = [
        ("1. Positive entries", "correlation"),
        ("2. One very large eigenvalue", "first eigenvalue ÷ edge of pure noise"),
        ("3. A bulk, and a few beyond", "other eigenvalues, rescaled"),
        ("4. A positive first eigenvector", "entry, scaled to mean square 1"),
        ("5. A hierarchy of clusters", "cophenetic correlation"),
        ("6. Hubs in the spanning tree", "degree"),
    ]
    for panel, (title, label) in zip(axes, texts, strict=True):
        panel.set(title=title, xlabel=label, ylabel="density")
    axes[5].set_ylabel("share of assets")
    axes[5].xaxis.set_minor_formatter(NullFormatter())
    axes[5].figure.legend(*axes[5].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return axes


@styled
def principal_components(clouds: Mapping[str, tuple[Array, Any]]) -> Any:
    """Each source's (n, 2) points, coloured by its regimes if any, over the first's in grey."""
    axes = panels(1, len(clouds), sharex=True, sharey=True, squeeze=False)[0]
    background = next(iter(clouds.values()))[0]
    for panel, (name, (points, regimes)) in zip(axes, clouds.items(), strict=True):
        panel.scatter(*background.T, s=5, color="0.82", linewidth=0)
        if regimes is None:
            panel.scatter(*points.T, s=6, color=BLACK, linewidth=0)
        for regime, colour in REGIME_COLOURS.items():
            if regimes is not None and regime in regimes:
                panel.scatter(
                    *points[regimes == regime].T, s=6, color=colour, linewidth=0, label=regime
                )
        panel.set(title=literal(name), xlabel="first component")
    axes[0].set_ylabel("second component")
    axes[0].legend(markerscale=2.5)
    return axes


@styled
def confusion_matrix(shares: pd.DataFrame) -> Any:
    """The share of each true class that a classifier gives each class."""
    axes = panels(height=4.2)
    axes.imshow(shares, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    for (row, column), share in np.ndenumerate(shares.to_numpy()):
        axes.text(
            column,
            row,
            f"{share:.0%}",
            ha="center",
            va="center",
            color="white" if share > 0.55 else BLACK,
        )
    axes.set_xticks(range(shares.shape[1]), map(literal, shares.columns), rotation=25, ha="right")
    axes.set_yticks(range(len(shares)), map(literal, shares.index))
    axes.set(xlabel="SPDNet's answer", ylabel="true class", title="Confusion on unseen matrices")
    axes.grid(False)
    return axes


@styled
def allocation_risks(studies: Mapping[str, AllocationStudy]) -> Any:
    """Out-of-sample volatility by allocation and regime, with 95% intervals: a panel per source."""
    axes = panels(1, len(studies), height=3.0, sharex=True, sharey=True, squeeze=False)[0]
    for panel, (name, study) in zip(axes, studies.items(), strict=True):
        groups = study.summary().groupby("regime", sort=False)
        for position, (regime, table) in enumerate(groups):
            places = np.arange(len(table)) + 0.27 * (position - (len(groups) - 1) / 2)
            colour = REGIME_COLOURS.get(regime, GREY)
            panel.barh(
                places,
                table.volatility,
                0.25,
                xerr=table.high - table.volatility,
                color=colour,
                label=regime,
            )
        panel.set_yticks(range(len(table)), study.risk.columns)
        panel.set(title=f"{literal(name)} matrices", xlabel="annual volatility, out of sample")
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes[0].invert_yaxis()
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return axes
