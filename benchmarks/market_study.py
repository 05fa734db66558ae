"""The default path model against filtered historical simulation, on many portfolios at once."""

import numpy as np
import pandas as pd

from kfin.arrays import Array
from kfin.seeds import Seed
from kfin.series import Garch, PathModel, SimpleReturns, value_at_risk
from kfin.series.noise import BootstrapNoise

REFIT, SCENARIOS, OF_EACH_SHAPE = 250, 4000, 8


class EveryRow(BootstrapNoise):
    """The historical noise itself, so that a one-day baseline has no Monte Carlo error."""

    def sample(self, n: int, rng: Seed = None) -> Array:
        return self.rows_ if n == len(self.rows_) else super().sample(n, rng)


def portfolios(n_assets: int) -> pd.DataFrame:
    """Seeded weights, labelled by their shape."""
    rng, rank = np.random.default_rng(0), np.arange(n_assets)
    shapes = {
        "long-short": (rank % 2 - 0.5) * 4 / n_assets,
        "three-asset": (rank < 3) / 3,
        "one-asset": (rank < 1) * 1.0,
    }
    rows = [("equal-weight", np.full(n_assets, 1 / n_assets))]
    for shape, weights in shapes.items():
        rows += [(shape, rng.permutation(weights)) for _ in range(OF_EACH_SHAPE)]
    return pd.DataFrame([row[1] for row in rows], [row[0] for row in rows])


def forecasts(
    model: PathModel, prices: pd.DataFrame, weights: Array, window: int, horizon: int, n: int
) -> Array:
    """(periods, portfolios) 99% values at risk, through `update` and `scenarios`."""
    found = []
    for day in range(window, len(prices) - horizon, horizon):
        if (day - window) % REFIT == 0:
            model.fit(prices.iloc[day - window : day + 1], trust=True)
        else:
            model.update(prices.iloc[day + 1 - horizon : day + 1], trust=True)
        ends = model.scenarios(n, horizon, rng=day).to_numpy()
        found.append(value_at_risk((ends / prices.to_numpy()[day] - 1) @ weights.T))
    return np.array(found)


def baselines(prices: pd.DataFrame, weights: Array, window: int, horizon: int) -> dict[str, Array]:
    """What happened, and the forecasts of the two kinds of filtered historical simulation."""
    n = window if horizon == 1 else SCENARIOS
    values = (1 + prices.pct_change().fillna(0) @ weights.T).cumprod()
    per_asset, own = (
        PathModel([SimpleReturns(), Garch(asymmetric=gjr)], EveryRow(), limit=None)
        for gjr in (False, True)
    )
    closes = prices.to_numpy()[window::horizon]
    return {
        "returns": (closes[1:] / closes[:-1] - 1) @ weights.T,
        "per asset": forecasts(per_asset, prices, weights, window, horizon, n),
        "own GJR": forecasts(own, values, np.eye(len(weights)), window, horizon, n),
    }
