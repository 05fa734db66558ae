"""The kinds of model in kinds.py, which stands with the format 1 files, and those added since.

``python tests/saved/all_kinds.py`` saves each in today's format, with its results, unless that
format has its file already: the files stand for those that users keep, and must go on opening.
"""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd

import kfin
from kfin import series
from kfin.pricing import ReverseStress
from kfin.rkhs import KernelEncoder
from kfin.storage import FORMAT_VERSION

HERE = Path(__file__).parent
FIRST = runpy.run_path(str(HERE / "kinds.py"))
KINDS, results, saved_results = FIRST["KINDS"], FIRST["results"], FIRST["saved_results"]

NORMAL = np.random.default_rng(0).standard_normal((400, 6))
X, SPOTS = NORMAL[:120, :2], 100 + 5 * NORMAL
INSIDE = (SPOTS[:3] + 100) / 2
TRADES = {
    "product": kfin.Trade(lambda x: x.prod(axis=1), [0, 4], "$desk"),
    2: lambda x: np.log(x[:, 2]),
}


def engine(scenarios):
    return np.column_stack([scenarios[:, 0] * scenarios[:, 4], np.log(scenarios[:, 2])])


def whole_book(scenarios):
    return pd.DataFrame(engine(scenarios.to_numpy()), columns=["product", 2])


def surrogate():
    model = kfin.Surrogate(FIRST["pricer"], budget=200, rng=0).fit(FIRST["scenarios"]())
    model.pricer = None  # as `load` leaves it; with one, Greeks near the jump would be bumped
    return model


def historical_book():
    book = kfin.Engine(whole_book, desks={2: ("=desk", 1)}, version={"product": 1, 2: "v"})
    return kfin.risk_report(book, SPOTS, np.full(6, 100)).book


def market(maps):
    days = pd.bdate_range("2020-01-01", periods=130, name="date")
    levels = 20 * np.exp(0.01 * NORMAL[:130, :4].cumsum(axis=0)) - [0, 0, 0, 20]
    history = pd.DataFrame(levels, days, ["$A", "=B", "vol", "rate"])
    kinds = {"vol": "volatility", "rate": "rate"}
    return (
        lambda: kfin.PathModel(maps, "bootstrap", kinds=kinds, rng=0).fit(history[:-2]),
        lambda model: [model.sample(2, 3), model.update(history[-2:]).scenarios(2, 1)],
    )


def stress():
    table = pd.DataFrame(SPOTS[:60, :2], columns=["$A", "=B"]).assign(put=[0, 1] * 30)
    return ReverseStress(None, bounds={"=B": (97, None)}).fit(table, table["$A"] + table["=B"])


KINDS |= {
    "surrogate": (surrogate, KINDS["surrogate"][1]),
    "kernel_regressor_few_centres": (
        lambda: kfin.KernelRegressor().fit(X, np.logaddexp(0, X.sum(axis=1))),
        lambda model: [model.predict(X[:2] / 2), model.gradient(X[:2] / 2)],
    ),
    "kernel_encoder_of_vectors": (
        lambda: KernelEncoder("transport").fit(X[:20, 0], X[:20, 1]),
        lambda model: [model.decode([0.1, 0.5])],
    ),
    "conditional_positive": (
        lambda: kfin.ConditionalGenerator(rng=0).fit(X[:, 0], np.exp(X @ [1, 0.3])),
        lambda model: [model.mean([0.0, 6.0]), model.sample([0.0, 6.0], 2)],
    ),
    "book_surrogate": (
        lambda: kfin.BookSurrogate(TRADES, 60, rng=0).fit(SPOTS),
        lambda model: [model.predict(INSIDE), model.greeks(INSIDE).delta, [model.error_]],
    ),
    "book_of_an_engine": (historical_book, lambda model: [model.predict(INSIDE), [model.error_]]),
    "surrogate_outputs": (
        lambda: kfin.Surrogate(engine, 80, rng=0).fit(SPOTS),
        lambda model: [model.predict(INSIDE), model.model_.gradient(INSIDE)],
    ),
    "reverse_stress_in_logs": (stress, lambda model: [model.solve([192.0]).scenarios]),
    "paths_default": market(None),
    "paths_rough": market({"$A": [series.LogReturns(), series.RoughVolatility()]}),
}

if __name__ == "__main__":
    for name, (fit, _) in KINDS.items():
        if not (path := HERE / f"format{FORMAT_VERSION}" / f"{name}.kfin").exists():
            kfin.save(model := fit(), path)
            path.with_suffix(".json").write_text(json.dumps(results(name, model)) + "\n")
