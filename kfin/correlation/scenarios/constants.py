"""How correlations move, as ``python -m scripts.fit_scenarios`` measures it on US stocks."""

from typing import NamedTuple


class LevelLaw(NamedTuple):
    """The coming mean correlation, in log-odds."""

    recent_weight: float = 0.7  # of the last months against the long run, at a horizon of 0
    memory: float = 0.6  # the horizon, in years, at which that weight has halved
    prior_years: float = 1.0  # the years of history that a typical market's level is worth
    fall: float = 0.2  # the rise for each deviation by which the market's Sharpe ratio falls
    crash: float = 0.03  # the same for that deviation's square: falls do more than rallies
    spread: float = 0.4  # the standard deviation of what the Sharpe ratio leaves


class Blend(NamedTuple):
    """How a history becomes the expected structure."""

    fast_life: float = 0.4  # half-lives of the two weightings, in years
    slow_life: float = 3.0
    fast_share: float = 0.4
    loading_rows: float = 30.0  # effective rows at which loadings shrink halfway to their mean
    loading_kept: float = 0.9  # the share of their differences that lasts, with endless rows
    tree_rows: float = 200.0  # effective rows at which residuals shrink halfway to their tree
    tree_kept: float = 0.7  # the share of the tree's weak links that lasts


class Scatter(NamedTuple):
    """Standard deviations of what the structure cannot foresee."""

    loading: float = 0.15  # of an asset's market loading, over the typical loading
    specific: float = 0.15  # of the logarithm of its own volatility
    sector: float = 0.15  # of the power to which a large residual eigenvalue is raised
    day: float = 0.35  # of the logarithm of a day's volatility


LEVEL_LAW, BLEND, SCATTER = LevelLaw(), Blend(), Scatter()
