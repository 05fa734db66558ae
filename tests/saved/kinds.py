"""A small model of each kind, on synthetic data, and the results that it is asked for.

``python tests/saved/kinds.py`` saves those that have no file here yet, with their results. It
never replaces one: the files stand for those that users keep, and must go on opening.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import kfin
from kfin import correlation, series
from kfin.pricing.reverse import ReverseStress
from kfin.rkhs.encoder import KernelEncoder

HERE = Path(__file__).parent
ASSETS = ["$A", "=B"]


def pricer(scenarios):
    first, second, days = scenarios.T
    return np.hypot(first, 2 * second) + 0.1 * days + 5 * (first > 115)  # a jump, to be missed


def table(rows=40):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 2)), columns=ASSETS)


def outcomes():
    noise = np.random.default_rng(1).normal(size=(40, 2))
    return (np.sin(table()) + 0.1 * noise).set_axis(["up", "down"], axis=1)


def scenarios():
    return (100 + 5 * table(200)).assign(time=10.0)


def prices():
    days = pd.bdate_range("2020-01-01", periods=130, name="date")
    return 100 * np.exp(0.01 * table(130).cumsum()).set_axis(days)


def matrices():
    rng = np.random.default_rng(2)
    market = np.tile([2, 0.5], 30)[:, None, None] * rng.normal(size=(60, 1, 50))
    returns = market + rng.normal(size=(60, 8, 50))
    return np.array([np.corrcoef(window) for window in returns]), ["stressed", "rally"] * 30


# Their columns are in another order than the models', to be matched by name.
POINTS = pd.DataFrame([[0.3, -0.2], [-1.0, 0.5]], ["first", "second"], ASSETS[::-1])
SCENARIOS = (100 + 5 * POINTS).assign(time=10.0)


def conditional(method):
    return (
        lambda: kfin.ConditionalGenerator(method, rng=0).fit(table(), outcomes()),
        lambda model: [model.mean(POINTS), model.sample(POINTS, 2)],
    )


def paths(noise, *maps):
    return (
        lambda: kfin.PathModel([make() for make in maps], noise, rng=0).fit(prices()),
        lambda model: [model.sample(2, 3), model.prices_.tail(2)],
    )


def correlations(make):
    return lambda: make().fit(*matrices()), lambda model: [model.sample(1, "rally", rng=1)]


# By name: how to fit the model, and what to ask of it.
KINDS = {
    "kernel_regressor": (
        lambda: kfin.KernelRegressor().fit(table(), outcomes()),
        lambda model: [*model.predict(POINTS, return_std=True), model.gradient(POINTS)],
    ),
    "kernel_projection": (
        lambda: kfin.KernelRegressor(n_centres=10).fit(table(), outcomes()["up"]),
        lambda model: [model.predict(POINTS), model.hessian(POINTS)],
    ),
    "kernel_generator": (
        lambda: kfin.KernelGenerator(rng=0).fit(table()),
        lambda model: [model.sample(3), model.sample(3, rng=1)],
    ),
    "kernel_generator_literal": (
        lambda: kfin.KernelGenerator("literal", rng=0).fit(table()),
        lambda model: [model.sample(3)],
    ),
    "kernel_encoder": (
        lambda: KernelEncoder(rng=0).fit(table(), outcomes()),
        lambda model: [model.decode(model.encode(POINTS))],
    ),
    "conditional_residual": conditional("residual"),
    "conditional_triangular": conditional("triangular"),
    "conditional_nadaraya_watson": conditional("nadaraya_watson"),
    "surrogate": (
        lambda: kfin.Surrogate(pricer, budget=80, rng=0).fit(scenarios()),
        lambda model: [model.predict(SCENARIOS), model.greeks(SCENARIOS).delta, model.summary()],
    ),
    "reverse_stress": (
        lambda: ReverseStress(None).fit(scenarios(), pricer(scenarios().to_numpy())),
        lambda model: [model.solve([220.0, 230.0]).scenarios],
    ),
    "paths_garch": paths("kernel", series.LogReturns, series.Garch, series.CommonVolatility),
    "paths_arma": paths("student", series.SimpleReturns, series.Arma),
    "paths_local_volatility": paths("gaussian", series.LocalVolatility),
    "paths_differences": paths("bootstrap", series.Differences),
    "correlation_generator": correlations(partial(kfin.CorrelationGenerator, steps=2, rng=0)),
    "correlation_gan": correlations(partial(correlation.CorrGAN, width=4, steps=2, rng=0)),
    "correlation_replay": correlations(correlation.ReplayGenerator),
    "correlation_log_gaussian": correlations(correlation.LogGaussianGenerator),
    "spdnet": (
        lambda: correlation.SPDNet(steps=20, rng=0).fit(*matrices()),
        lambda model: [model.predict([(1 - r) * np.eye(8) + r for r in (0.1, 0.4, 0.6, 0.9)])],
    ),
}


def results(name, model):
    """A model's answers as JSON: the labels and the values of each."""
    return [
        {"labels": [list(map(str, axis)) for axis in getattr(answer, "axes", [])]}
        | {"values": np.asarray(answer).tolist()}
        for answer in KINDS[name][1](model)
    ]


def saved_results(folder):
    return {path.stem: results(path.stem, kfin.load(path)) for path in Path(folder).glob("*.kfin")}


if __name__ == "__main__":
    for name, (fit, _) in KINDS.items():
        if not (HERE / f"{name}.kfin").exists():
            kfin.save(model := fit(), HERE / f"{name}.kfin")
            (HERE / f"{name}.json").write_text(json.dumps(results(name, model)) + "\n")
