"""The calls on correlation matrices, beside their peers, on seeded families of real stocks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.geodesic import geodesic_riemann
from pyriemann.geometry.mean import mean_riemann
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import squareform
from skfolio.optimization import HierarchicalRiskParity
from skfolio.utils.stats import cov_nearest

import kfin
from benchmarks.harness import Target, Timing, family, timing
from kfin import correlation as corr
from kfin.arrays import Array
from kfin.correlation.evaluation.features import spanning_trees

SHAPES = [(2, 5), (200, 5), (50, 20), (10, 80), (4, 200)]  # matrices, and assets in each

higham = partial(cov_nearest, higham=True, higham_max_iteration=10_000)


def disturbed(matrix: Array, seed: int) -> Array:
    """A real matrix with noise on its entries, as a GAN or a stress overlay leaves it."""
    noise = np.triu(np.random.default_rng(seed).normal(0, 0.1, matrix.shape), 1)
    return np.clip(matrix + noise + noise.T, -1, 1)


def scipy_orders(matrices: Array) -> list[Array]:
    trees = (linkage(squareform(1 - C), "ward", optimal_ordering=True) for C in matrices)
    return [
        C[np.ix_(order, order)] for C, order in zip(matrices, map(leaves_list, trees), strict=True)
    ]


def geometry(prices: pd.DataFrame) -> Iterator[Target | Timing]:
    distances, means = [], []
    for seed, (count, size) in enumerate(SHAPES):
        A, *others = corr.build_corpus(
            prices, count + 1, size, 504, regimes="normal", rng=seed
        ).matrices
        stack, shape = np.array(others), f"{count} of {size} × {size}"
        peer = {"pyRiemann": partial(distance_riemann, stack, A)}
        distances.append(
            timing("fisher_rao_distance", shape, partial(corr.fisher_rao_distance, A, stack), peer)
        )
        ours = partial(kfin.correlation_mean, stack, "riemannian")
        peer = {"pyRiemann": partial(mean_riemann, stack)}
        means.append(timing("correlation_mean, riemannian", shape, ours, peer))
    yield from family("Fisher–Rao distance", distances)
    yield from family("Riemannian mean", means)


def own_code(real: Array) -> Iterator[Target | Timing]:
    """Routines that a library has too, and that stay only while they are faster."""
    A, B, times, size = real[0], real[1], np.linspace(0, 1, 20), f"{len(real)} of 80 × 80"
    broken = np.array([disturbed(matrix, seed) for seed, matrix in enumerate(real[:5])])
    rows = [
        timing(
            "geodesic",
            "80 × 80, 20 points",
            lambda: corr.geodesic(A, B, times),
            {"pyRiemann": lambda: [geodesic_riemann(A, B, t) for t in times]},
        ),
        timing(
            "order_hierarchically",
            size,
            lambda: corr.order_hierarchically(real),
            {"SciPy": lambda: scipy_orders(real)},
        ),
        timing(
            "Minimum spanning trees",
            size,
            lambda: spanning_trees(real),
            {"SciPy": lambda: [minimum_spanning_tree(np.triu(1 - C)) for C in real]},
        ),
        timing(
            "nearest_correlation",
            "five 80 × 80",
            lambda: kfin.nearest_correlation(broken),
            {"skfolio": lambda: [higham(matrix) for matrix in broken]},
        ),
    ]
    for row in rows:
        yield row
        yield Target(f"{row.call}: speed over {row.peer}", row.speed_up, ">=", 2)


def scenarios(prices: pd.DataFrame) -> Iterator[Target | Timing]:
    def draw(n: int, size: int, **request: str | float) -> Timing:
        described = f"{n:,} of {size} stocks, from {len(prices):,} days"
        described += "".join(f", {name} {value}" for name, value in request.items())
        work = partial(kfin.correlation_scenarios, prices.iloc[:, :size], n, rng=0, **request)
        return timing("correlation_scenarios", described, work)

    rows = [draw(1000, 60), draw(1000, 60, regime="stressed"), draw(1000, 60, mean_correlation=0.6)]
    yield from rows
    slowest = max(row.seconds for row in rows)
    yield Target("Seconds for 1,000 correlation scenarios of 60 assets", slowest, "<=", 1)
    yield draw(1000, 2)
    yield draw(100, 399)


def measures(corpus: corr.Corpus) -> Iterator[Timing]:
    ten, stack = corpus.matrices[:10], corpus.matrices[:150]
    for method in "frechet", "projected":
        work = partial(kfin.correlation_mean, ten, method)
        yield timing(f"correlation_mean, {method}", "ten 80 × 80", work)
    for call in corr.summary_features, corr.matrix_facts:
        yield timing(call.__name__, "150 of 80 × 80", partial(call, stack))
    scorer, rest = corr.Scorer(corpus[:1200], corpus[1200:], rng=0), corpus[1200:]
    yield timing(
        "Scorer.score", "600 of 80 × 80", lambda: scorer.score(rest.matrices, rest.regimes)
    )
    returns = np.random.default_rng(0).multivariate_normal(np.zeros(80), stack[0] / 1e4, 252)
    peer = {
        "skfolio, risk parity alone": lambda: [
            HierarchicalRiskParity().fit(returns) for _ in range(20)
        ]
    }
    yield timing(
        "allocation_study",
        "20 trials of 80 assets",
        lambda: corr.allocation_study(stack[:20], rng=0),
        peer,
    )


def generators(corpus: corr.Corpus) -> Iterator[Timing]:
    data, size = (corpus.matrices[:600], corpus.regimes[:600]), "200 of 80 × 80"
    corr.CorrGAN(steps=1).fit(corpus.matrices[:30])  # the first call loads torch's optimisers
    for model in corr.CorrGAN(steps=100, rng=0), kfin.CorrelationGenerator(100, rng=0):
        name = type(model).__name__
        yield timing(f"{name}.fit", "80 × 80, 100 steps", partial(model.fit, *data))
        yield timing(f"{name}.sample", size, partial(model.sample, 200))
    yield timing("SPDNet.fit", "80 × 80, 100 steps", partial(corr.SPDNet(100, rng=0).fit, *data))
    yield timing("sample_onion", size, partial(corr.sample_onion, 200, 80))
    pretrained = kfin.CorrelationGenerator.pretrained()
    yield timing(
        "CorrelationGenerator.sample",
        "20 of 1,000 × 1,000",
        partial(pretrained.sample, 20, size=1000),
    )


def large() -> Iterator[Timing]:
    rng = np.random.default_rng(0)
    matrix = np.corrcoef(rng.normal(size=2500) + rng.normal(size=(1000, 2500)))
    size = "1,000 × 1,000, simulated"
    yield timing(
        "nearest_correlation", size, partial(kfin.nearest_correlation, disturbed(matrix, 0))
    )
    yield timing("order_hierarchically", size, partial(corr.order_hierarchically, matrix))


def run() -> Iterator[Target | Timing]:
    prices = kfin.load_dataset("us399")
    build = partial(corr.build_corpus, prices, 600, rng=0)
    corpus = build()
    yield timing("build_corpus", "1,800 of 80 × 80, from us399", build)
    yield from geometry(prices)
    yield from own_code(corpus.matrices[:150])
    yield from scenarios(prices)
    yield from measures(corpus)
    yield from generators(corpus)
    yield from large()
