"""The figure that joins generated correlations to the risk of an option."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array
from kfin.plots.ccorrgan import REGIME_COLOURS
from kfin.plots.style import GREY, panels, styled


@styled
def correlation_risk(pnl: Mapping[str, Array], regimes: pd.DataFrame, curve: pd.Series) -> Any:
    """The tail of each regime's loss, and VaR against mean correlation.

    `regimes` has the columns "mean correlation" and "VaR"; `curve` is the VaR at set levels.
    """
    tails, levels = axes = panels(1, 2)
    chances = np.geomspace(1e-3, 0.3, 100)
    levels.plot(curve, ".-", color=GREY, label="conditioned on the level")
    for regime, outcomes in pnl.items():
        style = {"color": REGIME_COLOURS[regime], "label": regime}
        tails.semilogy(-np.quantile(outcomes, chances), chances, **style)
        levels.plot(*regimes.loc[regime, ["mean correlation", "VaR"]], "o", **style)
    tails.axhline(0.01, color=GREY, linestyle=":", label="99% VaR")
    unit = "% of the basket's value"
    tails.set(
        xlabel=f"loss, {unit}", ylabel="chance of a larger loss", title="The tail of the loss"
    )
    levels.set(xlabel="mean correlation", ylabel=f"VaR, {unit}", title="99% VaR by correlation")
    tails.legend()
    levels.legend()
    return axes
