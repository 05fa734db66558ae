"""Geometry, repair, samplers, corpus, scores, networks and the allocation study.

The fully trained cCorrGAN is scored in the correlation generator's group, which trains it once.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.geodesic import geodesic_riemann
from pyriemann.geometry.mean import mean_riemann
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform
from skfolio.optimization import HierarchicalRiskParity
from skfolio.utils.stats import cov_nearest

import kfin
from benchmarks.harness import Target, Timing, timing
from kfin import correlation as corr
from kfin.checks import Array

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


def geometry(real: Array) -> Iterator[Target | Timing]:
    ten, size = real[:10], "ten 80 × 80"
    for method in "frechet", "projected":
        row = timing(
            f"correlation_mean, {method}", size, partial(kfin.correlation_mean, ten, method)
        )
        yield row
        yield Target(f"Seconds for the {method} mean of {size} matrices", row.seconds, "<=", 2)
    mean = kfin.correlation_mean(ten)
    yield Target(
        "Optimality residual of the frechet mean", corr.mean_residual(mean, ten), "<=", 1e-8
    )
    yield timing("mean_residual", size, lambda: corr.mean_residual(mean, ten))
    yield timing(
        "correlation_mean, riemannian",
        size,
        lambda: kfin.correlation_mean(ten, "riemannian"),
        {"pyRiemann": lambda: mean_riemann(ten)},
    )
    A, times = real[-1], np.linspace(0, 1, 20)
    yield timing(
        "fisher_rao_distance",
        size,
        lambda: corr.fisher_rao_distance(A, ten),
        {"pyRiemann": lambda: distance_riemann(ten, A)},
    )
    yield timing("hilbert_distance", size, lambda: corr.hilbert_distance(A, ten))
    yield timing(
        "geodesic",
        "80 × 80, 20 points",
        lambda: corr.geodesic(A, ten[0], times),
        {"pyRiemann": lambda: [geodesic_riemann(A, ten[0], t) for t in times]},
    )


def repair(real: Array) -> Iterator[Target | Timing]:
    broken = np.array([disturbed(matrix, seed) for seed, matrix in enumerate(real[:5])])
    peer = {"skfolio": lambda: [higham(matrix) for matrix in broken]}
    row = timing(
        "nearest_correlation", "five 80 × 80", lambda: kfin.nearest_correlation(broken), peer
    )
    yield row
    yield Target("nearest_correlation: speed over skfolio's Higham repair", row.speed_up, ">=", 2)
    gap = np.abs(kfin.nearest_correlation(broken) - peer["skfolio"]()).max()
    yield Target("nearest_correlation: largest gap to skfolio's result", gap, "<=", 1e-6)
    small = np.array([[1.0, 1, 0], [1, 1, 1], [0, 1, 1]])
    yield timing(
        "nearest_correlation",
        "3 × 3",
        lambda: kfin.nearest_correlation(small),
        {"skfolio": lambda: higham(small)},
    )


def samplers(real: Array) -> Iterator[Timing]:
    size, spectra = "200 of 80 × 80", np.linalg.eigvalsh(real[:200])

    def torch_onion() -> torch.Tensor:
        factors = torch.distributions.LKJCholesky(80, torch.tensor(1.0).double()).sample((200,))
        return factors @ factors.mT

    yield timing(
        "sample_onion", size, lambda: corr.sample_onion(200, 80, rng=0), {"torch": torch_onion}
    )
    yield timing("sample_vine", size, lambda: corr.sample_vine(200, 80, 12, rng=0))
    yield timing("sample_with_spectrum", size, lambda: corr.sample_with_spectrum(spectra, rng=0))


def measures(corpus: corr.Corpus) -> Iterator[Timing]:
    some, size = corpus[:150], "150 of 80 × 80"
    stack = some.matrices
    yield timing(
        "order_hierarchically",
        size,
        lambda: corr.order_hierarchically(stack),
        {"SciPy": lambda: scipy_orders(stack)},
    )
    yield timing("summary_features", size, lambda: corr.summary_features(stack))
    yield timing("matrix_facts", size, lambda: corr.matrix_facts(stack))
    yield timing(
        "compare_facts", size, lambda: corr.compare_facts(stack[:75], {"rest": stack[75:]})
    )
    scorer = corr.Scorer(corpus[:1200], corpus[1200:], rng=0)
    yield timing(
        "Scorer", "1,200 of 80 × 80", lambda: corr.Scorer(corpus[:1200], corpus[1200:], rng=0)
    )
    yield timing(
        "Scorer.score",
        "600 of 80 × 80",
        lambda: scorer.score(corpus.matrices[1200:], corpus.regimes[1200:]),
    )
    returns = np.random.default_rng(0).multivariate_normal(np.zeros(80), stack[0] / 1e4, 252)
    yield timing(
        "allocation_study",
        "20 trials of 80 assets",
        lambda: corr.allocation_study(stack[:20], rng=0),
        {
            "skfolio, risk parity alone": lambda: [
                HierarchicalRiskParity().fit(returns) for _ in range(20)
            ]
        },
    )


def networks(corpus: corr.Corpus) -> Iterator[Target | Timing]:
    seen, unseen = corpus[:1200], corpus[1200:]
    gan = corr.CorrGAN(steps=2, rng=0).fit(seen.matrices[:30], seen.regimes[:30])
    gan.steps = 100
    yield timing("CorrGAN.fit", "80 × 80, 100 steps", lambda: gan.fit(seen.matrices, seen.regimes))
    yield timing("CorrGAN.sample", "200 of 80 × 80", lambda: gan.sample(200, rng=0))
    onion = corr.sample_onion(400, 80, rng=0)
    classes = np.repeat(["real", "onion"], 200)
    net = corr.SPDNet(100, rng=0).fit(np.concatenate([seen.matrices[:200], onion[:200]]), classes)
    confusion = net.confusion(np.concatenate([unseen.matrices[:200], onion[200:]]), classes)
    yield Target("SPDNet: accuracy on real against onion", np.diag(confusion).mean(), ">=", 0.95)
    net = corr.SPDNet(300, rng=0)
    yield timing("SPDNet.fit", "80 × 80, 300 steps", lambda: net.fit(seen.matrices, seen.regimes))
    yield timing("SPDNet.predict", "600 of 80 × 80", lambda: net.predict(unseen.matrices))
    accuracy = np.diag(net.confusion(unseen.matrices, unseen.regimes)).mean()
    yield Target("SPDNet: accuracy on the real regimes", accuracy, ">=", 0.4, "chance is 1/3")


def ten_times() -> Iterator[Timing]:
    rng = np.random.default_rng(0)
    returns = 0.01 * (rng.normal(0.03, 1, (2500, 1)) + rng.normal(size=(2500, 1000)))
    prices = pd.DataFrame(np.exp(returns.cumsum(axis=0)), pd.bdate_range("2010", periods=2500))
    yield timing(
        "build_corpus",
        "600 of 80 × 80, from 2,500 days × 1,000 simulated assets",
        lambda: corr.build_corpus(prices, 200, rng=0),
    )
    pair = np.array([np.corrcoef(half.T) for half in np.split(returns, 2)])
    broken, size = disturbed(pair[0], 0), "1,000 × 1,000"
    yield timing("nearest_correlation", size, lambda: kfin.nearest_correlation(broken))
    yield timing(
        "correlation_mean, frechet",
        "two 400 × 400",
        lambda: kfin.correlation_mean(pair[:, :400, :400]),
    )
    yield timing("summary_features", size, lambda: corr.summary_features(pair[0]))
    yield timing("order_hierarchically", size, lambda: corr.order_hierarchically(pair[0]))
    yield timing(
        "allocation_study",
        "2 trials of 1,000 assets",
        lambda: corr.allocation_study(pair, window=2500, rng=0),
    )


def run() -> Iterator[Target | Timing]:
    prices = kfin.load_dataset("us399")
    corpus = corr.build_corpus(prices, 600, rng=0)
    yield timing(
        "build_corpus",
        "1,800 of 80 × 80, from us399",
        lambda: corr.build_corpus(prices, 600, rng=0),
    )
    yield from geometry(corpus.matrices)
    yield from repair(corpus.matrices)
    yield from samplers(corpus.matrices)
    yield from measures(corpus)
    yield from networks(corpus)
    yield from ten_times()
