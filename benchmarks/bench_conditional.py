"""ConditionalGenerator against known laws, and its speed beside a Gaussian process."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from benchmarks.harness import Target, Timing, timing
from kfin import ConditionalGenerator
from kfin.rkhs.known_laws import (
    CONDITIONS,
    KNOWN_LAWS,
    correlations,
    slope_and_deviation,
    turning_pair,
)

SEEDS = range(100, 105)


def errors(method: str, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)

    def fit(x: np.ndarray, y: np.ndarray) -> ConditionalGenerator:
        return ConditionalGenerator(method, rng=rng).fit(x, y)

    slope, deviation = slope_and_deviation(fit(*KNOWN_LAWS["linear"].sample(1_000, rng)))
    laws = KNOWN_LAWS["curved"], KNOWN_LAWS["two branches"]
    distances = [law.distance(fit(*law.sample(1_000, rng)), rng) for law in laws]
    turning = correlations(fit(*turning_pair(1_000, rng))) - np.tanh(CONDITIONS)
    X, y = rng.standard_normal((400, 15)), rng.standard_normal(400)
    invented = fit(X, y).mean(X).std()
    return [abs(slope - 0.8), abs(deviation - 0.6), *distances, np.abs(turning).mean(), invented]


def accuracy() -> Iterator[Target]:
    goals = {
        "Linear Gaussian pair, N = 1,000: error of the slope": 0.06,
        "Linear Gaussian pair, N = 1,000: error of the conditional deviation": 0.06,
        "Curved mean with varying noise, N = 1,000: mean KS distance": 0.06,
        "Two branches, N = 1,000: mean KS distance": 0.06,
        "Correlation that turns with x, N = 1,000: mean error": 0.1,
        "15 conditions of pure noise, N = 400: spread of conditional means, in deviations": 0.15,
    }
    medians = (
        np.median([errors(method, seed) for seed in SEEDS], axis=0)
        for method in ("residual", "nadaraya_watson", "paper")
    )
    for (what, goal), ours, baseline, paper in zip(goals.items(), *medians, strict=True):
        peers = f"Nadaraya–Watson {baseline:.3f}, as in the paper {paper:.3f}"
        yield Target(what, ours, "<=", goal, f"median of {len(SEEDS)} seeds; {peers}")


def fitting(x: np.ndarray, y: np.ndarray, *options: str, **more: str) -> Callable[[], object]:
    return partial(ConditionalGenerator(*options, **more, rng=0).fit, x, y)


def speed() -> Iterator[Timing]:
    rng = np.random.default_rng(1)
    x, y = KNOWN_LAWS["curved"].sample(1_000, rng)
    process = GaussianProcessRegressor(RBF() + WhiteKernel())
    peer = "scikit-learn Gaussian process (normal laws only)"
    fit_peer = {peer: lambda: process.fit(x[:, None], y)}
    yield timing("ConditionalGenerator.fit", "1,000 × (1 + 1)", fitting(x, y), fit_peer)
    for method in ("nadaraya_watson", "triangular", "paper"):
        yield timing(
            f"ConditionalGenerator({method!r}).fit", "1,000 × (1 + 1)", fitting(x, y, method)
        )
    encoded = fitting(x, y, latent="encoded")
    yield timing("ConditionalGenerator(latent='encoded').fit", "1,000 × (1 + 1)", encoded)

    model = ConditionalGenerator(rng=0).fit(x, y)

    def draw_from_process(at: np.ndarray, count: int) -> np.ndarray:
        mean, deviation = process.predict(at, return_std=True)
        return rng.normal(mean[:, None], deviation[:, None], (len(at), count))

    for conditions, count in ((10, 100), (1_000, 1_000), (10_000, 1)):
        at = rng.standard_normal((conditions, 1))
        yield timing(
            "ConditionalGenerator.sample",
            f"{conditions:,} conditions × {count:,} draws",
            partial(model.sample, at, count, rng),
            {peer: partial(draw_from_process, at, count)},
        )
    size = f"{len(at):,} conditions"
    yield timing(
        "ConditionalGenerator.mean",
        size,
        lambda: model.mean(at),
        {peer: lambda: process.predict(at)},
    )
    with_deviation = {peer: lambda: process.predict(at, return_std=True)}
    yield timing(
        "ConditionalGenerator.covariance", size, lambda: model.covariance(at), with_deviation
    )

    for rows, inputs, outputs in ((150, 600, 100), (100_000, 3, 1), (2_500, 1_000, 1_000)):
        X, Y = rng.standard_normal((rows, inputs)), rng.standard_normal((rows, outputs))
        Y += np.sin(X[:, :1])
        yield timing(
            "ConditionalGenerator.fit", f"{rows:,} × ({inputs:,} + {outputs:,})", fitting(X, Y)
        )


def run() -> Iterator[Target | Timing]:
    yield from accuracy()
    yield from speed()
