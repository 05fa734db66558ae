"""Path models with the maps and the kinds of column that format 1 did not have."""

import numpy as np
import pandas as pd

import kfin
from kfin import series


def history():
    moves = 0.01 * np.random.default_rng(0).normal(size=(130, 4)).cumsum(axis=0)
    days = pd.bdate_range("2020-01-01", periods=130, name="date")
    return pd.DataFrame(20 * np.exp(moves), days, ["$A", "=B", "vol", "rate"]) - [0, 0, 0, 20]


def paths(maps):
    kinds = {"vol": "volatility", "rate": "rate"}
    return (
        lambda: kfin.PathModel(maps, "bootstrap", kinds=kinds, rng=0).fit(history()[:-2]),
        lambda model: [model.sample(2, 3), model.update(history()[-2:]).scenarios(2, 1)],
    )


KINDS = {
    "paths_default": paths(None),
    "paths_rough": paths({"$A": [series.LogReturns(), series.RoughVolatility()]}),
}
