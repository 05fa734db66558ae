"""Designs of experiment: where to call one pricer before anything is known of it.

LeFloch et al. choose among the scenarios at random, by k-means, or by kernel herding, which
lowers the kernel discrepancy greedily. Ours is a Sobol design on the scenarios' normal scores
that is wider than they are, because a kernel fit is worst at the edge of its points.

References
----------
Chen, Welling and Smola (2010), Super-samples from kernel herding.
LeFloch, Mercier and Miryusupov (2024), Extrapolation and generative algorithms for three
applications in finance.
"""

import numpy as np
from scipy.special import ndtri

from kfin.arrays import Array
from kfin.pricing.learning.shape import SURVEYED, Shape
from kfin.rkhs.kernels import expand, gram
from kfin.rkhs.points import farthest_points, uniform_points
from kfin.rkhs.scaling import Scaling

DESIGNS = ("wide", "random", "clustering", "discrepancy")

# The most that a design widens the scenarios. Noise is averaged best where the scenarios are.
_WIDENING = {"wide": 2.5, "noisy": 2.0}
_EDGE_SHARE = 0.15  # of its points are copies of the most unusual scenarios
_EDGE_STRETCH = 1.25  # which lie so much further out
_OUTER_SHARE = 0.1  # of the scenarios count as outlying


def choose_design(
    design: str, scenarios: Array, shape: Shape, count: int, rng: np.random.Generator
) -> Array:
    """Up to `count` points at which to call the pricer. Flags come in combinations that occur."""
    points = _spread_points(design, scenarios, shape, count, rng)
    flags = list(shape.levels)
    if flags and design in (*_WIDENING, "clustering"):
        combinations = np.unique(scenarios[:, flags], axis=0)
        repeated = np.resize(rng.permutation(combinations), (len(points), len(flags)))
        points[:, flags] = rng.permutation(repeated)
    return points


def _spread_points(
    design: str, scenarios: Array, shape: Shape, count: int, rng: np.random.Generator
) -> Array:
    tailed = int(shape.tailed.sum())
    sobol = uniform_points(count, scenarios.shape[1], rng)
    normals = ndtri(np.clip(sobol[:, :tailed], 1e-4, 1 - 1e-4))
    shares = sobol[:, tailed:]
    if design in _WIDENING:
        scores = np.geomspace(1, _WIDENING[design], count)[::-1, None] * normals
        if tailed:
            edges = _far_apart(shape.scores(scenarios), int(_EDGE_SHARE * count))
            scores[count - len(edges) :] = _EDGE_STRETCH * edges
        points = shape.points(scores, shares)
        flat = ~shape.tailed  # the first points reach the very ends of these ranges
        points[:2, flat] = [shape.low[flat], shape.high[flat]]
        return points

    pool = np.unique(scenarios[rng.permutation(len(scenarios))[: max(SURVEYED, count)]], axis=0)
    count = min(count, len(pool))
    scaling = Scaling.of(pool)
    if design == "clustering":
        from sklearn.cluster import KMeans

        clusters = KMeans(count, n_init=1, random_state=int(rng.integers(2**31)))
        points = scaling.restore(clusters.fit(scaling.standardise(pool)).cluster_centers_)
    elif design == "discrepancy":
        points = pool[_herd(scaling.standardise(pool) / np.sqrt(pool.shape[1]), count)]
    else:
        points = pool[rng.permutation(len(pool))[:count]]
    fixed = (scaling.scale == 0) & shape.continuous
    points[:, fixed] = shape.points(normals, shares)[:count, fixed]
    return points


def _far_apart(scores: Array, count: int) -> Array:
    """Farthest-point sampling of the outlying rows, starting from the centre."""
    norms = np.einsum("nd,nd->n", scores, scores)
    outlying = min(int(_OUTER_SHARE * len(scores)), SURVEYED)
    outer = scores[np.argsort(-norms, kind="stable")[: max(count, outlying)]]
    return outer[farthest_points(outer, np.zeros_like(outer[:1]), count)]


def _herd(points: Array, count: int) -> list[int]:
    """Kernel herding: greedily, the rows whose kernel discrepancy from all of them is least."""
    attraction = expand("matern", points, points, np.full((len(points), 1), 1 / len(points)))[:, 0]
    repulsion = np.zeros(len(points))
    chosen: list[int] = []
    for taken in range(1, count + 1):
        chosen.append(int(np.argmax(attraction - repulsion / taken)))
        repulsion += gram("matern", points[chosen[-1:]], points)[0]
        attraction[chosen[-1]] = -np.inf
    return chosen
