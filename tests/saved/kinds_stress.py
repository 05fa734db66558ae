"""A reverse stress test with its prices in logs, a flag and a bound."""

import numpy as np
import pandas as pd

from kfin.pricing import ReverseStress


def stress():
    draws = np.random.default_rng(0).normal(size=(60, 2))
    table = pd.DataFrame(100 * np.exp(0.05 * draws), columns=["$A", "=B"]).assign(put=[0, 1] * 30)
    return ReverseStress(None, bounds={"=B": (97, None)}).fit(table, table["$A"] + table["=B"])


KINDS = {"reverse_stress_in_logs": (stress, lambda model: [model.solve([192.0]).scenarios])}
