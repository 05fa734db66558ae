"""The generator's law on real returns, the permutations, and the speed of both."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
from scipy.optimize import quadratic_assignment
from scipy.spatial.distance import cdist
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity

import kfin
from benchmarks.harness import Target, Timing, timing
from kfin.checks import Array
from kfin.rkhs.encoder import KernelEncoder
from kfin.rkhs.generation.scores import fidelity
from kfin.rkhs.kernel_map import energy_matrix
from kfin.rkhs.permutations import energy_permutation, transport_permutation

SEEDS = range(5)


def _law(returns: Array, rows: int, columns: int) -> Iterator[Target]:
    scores = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        start = rng.integers(len(returns) - rows)
        data = returns[start : start + rows, rng.choice(returns.shape[1], columns, replace=False)]
        draws = kfin.KernelGenerator(rng=seed).fit(data).sample(200_000, rng=seed)
        score = fidelity(draws, data)
        scores.append(
            [
                score["largest volatility error"],
                score["largest correlation error"],
                abs(score["97.5% shortfall kept"] - 1),
                score["distance from the data"],
            ]
        )
    name = f"KernelGenerator, {columns} x {rows:,} returns"
    goals = {"volatility error": 0.03, "correlation error": 0.05, "shortfall error": 0.05}
    *errors, novelty = np.transpose(scores)
    for (what, goal), values in zip(goals.items(), errors, strict=True):
        note = f"random windows of us20; the worst of {len(SEEDS)} is {values.max():.3f}"
        yield Target(f"{name}: {what}", np.median(values), "<=", goal, note)
    yield Target(f"{name}: distance from the data / its spacing", np.median(novelty), ">=", 0.5)


def _brute_force() -> Target:
    rng, hits, trials = np.random.default_rng(0), 0, 100
    orders = np.array(list(permutations(range(8))))
    for trial in range(trials):
        energy = energy_matrix(rng.normal(size=(8, 1 + trial % 2)), "exponential")
        values = rng.normal(size=(8, 3))
        every = values[np.vstack([energy_permutation(energy, values, rng=rng), orders])]
        energies = np.sum(every * (energy @ every), axis=(1, 2))
        hits += energies[0] <= energies.min() * (1 + 1e-9)
    return Target(
        "Permutation (3.4), N = 8: share at the brute-force optimum", hits / trials, ">=", 0.95
    )


def _speed(data: Array, draws: int) -> Iterator[Timing]:
    size = f"{len(data):,} x {data.shape[1]:,}"
    yield timing("KernelGenerator.fit", size, lambda: kfin.KernelGenerator(rng=0).fit(data))
    generator = kfin.KernelGenerator(rng=0).fit(data)
    # Density estimates only add noise to copies of the data, which inflates its variance.
    scipy_kde, sklearn_kde = gaussian_kde(data.T), KernelDensity(bandwidth="scott").fit(data)
    peers = {
        "SciPy gaussian_kde (noisy copies)": lambda: scipy_kde.resample(draws, seed=0),
        "scikit-learn KernelDensity (noisy copies)": lambda: sklearn_kde.sample(draws, 0),
    }
    size += f", {draws:,} draws"
    yield timing("KernelGenerator.sample", size, lambda: generator.sample(draws, rng=0), peers)


def _permutations(data: Array) -> Iterator[Target | Timing]:
    import ot

    count, rng = len(data), np.random.default_rng(0)
    points = (data - data.mean(axis=0)) / data.std(axis=0)
    codes, size, mass = points.sum(axis=1), f"{count:,} x {data.shape[1]}", np.ones(count)
    latent = rng.normal(size=points.shape)
    peers = {"POT emd": lambda: ot.emd(mass, mass, cdist(latent, points, "sqeuclidean"), 10**8)}
    yield timing(
        "transport_permutation", size, lambda: transport_permutation(latent, points), peers
    )
    energy, products = energy_matrix(codes[:, None], "exponential"), points @ points.T
    peers = {"SciPy quadratic_assignment": lambda: quadratic_assignment(energy, products)}
    yield timing(
        "energy_permutation", size, lambda: energy_permutation(energy, points, rng=0), peers
    )
    fit = timing("KernelEncoder.fit", size, lambda: KernelEncoder(rng=0).fit(points, codes))
    yield fit
    if count == 1_000:
        yield Target("Permutation (3.4), N = 1,000: seconds", fit.seconds, "<=", 2, "the whole fit")
    encoder, many = KernelEncoder(rng=0).fit(points, codes), rng.normal(size=(100_000, 3))
    yield timing("KernelEncoder.encode", f"{size}, 100,000 rows", lambda: encoder.encode(many))
    yield timing(
        "KernelEncoder.decode", f"{size}, 100,000 rows", lambda: encoder.decode(many[:, 0])
    )


def run() -> Iterator[Target | Timing]:
    returns = np.diff(np.log(kfin.load_dataset("us20").to_numpy()), axis=0)
    yield from _law(returns, 252, 3)
    yield from _law(returns, 1_000, 20)
    yield _brute_force()
    yield from _speed(returns[-252:, :3], 2_500_000)
    yield from _speed(returns[-1_000:], 100_000)
    rng = np.random.default_rng(0)
    yield from _speed(rng.standard_t(4, (2_500, 1_000)) + rng.standard_t(4, (2_500, 1)), 10_000)
    for count in (250, 1_000):
        yield from _permutations(returns[-count:, :3])
