"""Designs of experiment: where to call one pricer before anything is known of it.

The paper's three choose among the scenarios: at random, by k-means, or by kernel herding, which
lowers the kernel discrepancy greedily. Ours is a Sobol design on the scenarios' normal scores that
is wider than they are, because a kernel fit is worst at the edge of its points.

References
----------
Chen, Welling and Smola (2010), Super-samples from kernel herding.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from kfin.arrays import Array
from kfin.pricing.factors import FactorKinds
from kfin.rkhs.kernels import expand, gram
from kfin.rkhs.levels import few_values
from kfin.rkhs.points import uniform_points
from kfin.rkhs.scaling import Scaling
from kfin.storage import storable

DESIGNS = ("wide", "random", "clustering", "discrepancy")

# The most that a design widens the scenarios. Noise is averaged best where the scenarios are.
_WIDENING = {"wide": 2.5, "noisy": 2.0}
_EDGE_SHARE = 0.15  # of its points are copies of the most unusual scenarios
_EDGE_STRETCH = 1.25  # which lie so much further out
_SHRINKAGE = 0.02  # of the correlations, so that even near-duplicates are moved apart
_FLAT_KURTOSIS = 2.2  # a uniform distribution has 1.8 and a normal one 3
_POOL = 10_000  # scenarios among which the paper's designs choose
_GRID_VALUES = 5  # with fewer values, a discrete column has no derivative
_OUTER_SHARE = 0.1  # of the scenarios count as outlying
_OUTER_CHECKS = 0.3  # of the checks go to those
_MISSED_ROWS = 5  # mean gaps between rows, by which a sample falls short of its true range
_WIDEST_MARGIN = 0.05  # of that range
_NEAREST_ZERO = 0.2  # of its least magnitude: how near 0 a column goes; the inverse caps a price
_CONSTANT_STEP = 0.9  # a constant column varies towards 0, where a maturity or volatility is valid


def switches(scenarios: Array, time: int | None) -> list[int]:
    """The columns that switch between 0, 1 and -1, and so have no derivative."""
    levels = few_values(scenarios, time).items()
    return [column for column, seen in levels if len(seen) > 1 and np.isin(seen, [-1, 0, 1]).all()]


@storable()
@dataclass(frozen=True, eq=False)
class Shape:
    """The scenarios' distribution, as far as a design needs it.

    The `tailed` columns, some of them `logged`, are taken to be jointly normal: `whitener` maps
    them to standard normal scores, and `root` maps those back. The others (time, a constant, a
    grid) have no tails and keep between `low` and `high`, as every design point does.
    A column that takes only a few values keeps them: they are its `levels`.
    """

    tailed: Annotated[np.ndarray, "D"]
    logged: Annotated[np.ndarray, "T"]
    mean: Annotated[Array, "T"]
    root: Annotated[Array, "T T"]
    whitener: Annotated[Array, "T T"]
    low: Annotated[Array, "D"]
    high: Annotated[Array, "D"]
    levels: dict[int, Array]

    @classmethod
    def of(cls, scenarios: Array, kinds: FactorKinds, time: int | None = None) -> "Shape":
        """Estimate it from (N, D) scenarios. A column is `tailed` if its kurtosis shows tails."""
        low = scenarios.min(axis=0)
        high = scenarios.max(axis=0)
        constant = high - low <= 1e-14 * np.abs(high)
        squares = (scenarios - scenarios.mean(axis=0)) ** 2
        has_tails = (squares**2).mean(axis=0) > _FLAT_KURTOSIS * squares.mean(axis=0) ** 2
        tailed = has_tails & ~constant
        tailed[[*kinds.levels, *([] if time is None else [time])]] = False
        values = scenarios[:, tailed]
        logged = kinds.logged[tailed]
        values[:, logged] = np.log(values[:, logged])
        scaling = Scaling.of(values)
        standard = scaling.standardise(values)
        variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
        deviations = np.sqrt((1 - _SHRINKAGE) * np.maximum(variances, 0) + _SHRINKAGE)
        axes = axes * np.where(axes.sum(axis=0) < 0, -1, 1)  # the same on every processor
        root = (axes * deviations).T[::-1] * scaling.scale
        whitener = (axes / deviations)[:, ::-1] * scaling.inverse_scale[:, None]

        share = min(_MISSED_ROWS / len(scenarios), _WIDEST_MARGIN)
        margin = np.where(tailed, np.inf, share * (high - low))
        floor = np.where(low >= 0, np.maximum(low - margin, _NEAREST_ZERO * low), low - margin)
        raised = high + margin
        ceiling = np.where(high <= 0, np.minimum(raised, _NEAREST_ZERO * high), raised)
        ceiling[kinds.logged] = np.minimum(ceiling, high / _NEAREST_ZERO)[kinds.logged]
        floor[constant] = np.minimum(low, _CONSTANT_STEP * low)[constant]
        ceiling[constant] = np.maximum(high, _CONSTANT_STEP * high)[constant]
        if time is not None:
            floor[time] = min(floor[time], 0)
            ceiling[time] = ceiling[time] if ceiling[time] > floor[time] else 1
        return cls(tailed, logged, scaling.mean, root, whitener, floor, ceiling, kinds.levels)

    @cached_property
    def continuous(self) -> np.ndarray:
        """Which columns may be moved a little."""
        return ~np.isin(np.arange(len(self.low)), list(self.levels))

    @cached_property
    def differentiable(self) -> np.ndarray:
        """Which columns take enough values for a fit to have a derivative along them."""
        flags = [column for column, levels in self.levels.items() if len(levels) < _GRID_VALUES]
        return ~np.isin(np.arange(len(self.low)), flags)

    def scores(self, points: Array) -> Array:
        """The whitened coordinates of the `tailed` columns of (N, D) points."""
        values = points[:, self.tailed]
        values[:, self.logged] = np.log(np.maximum(values[:, self.logged], 1e-300))
        return (values - self.mean) @ self.whitener

    def radii(self, points: Array) -> Array:
        """Mahalanobis distances."""
        scores = self.scores(points)
        return np.sqrt(np.einsum("nd,nd->n", scores, scores))

    def points(self, scores: Array, shares: Array) -> Array:
        """Scenarios from their scores and from `shares` in [0, 1] of the other columns' ranges."""
        values = self.mean + scores @ self.root
        values[:, self.logged] = np.exp(values[:, self.logged])
        points = np.empty((len(scores), len(self.low)))
        flat = ~self.tailed
        points[:, self.tailed] = values
        # Chebyshev spacing: derivatives are wanted at the ends of a range, and are hardest there.
        ranges = self.high[flat] - self.low[flat]
        points[:, flat] = self.high[flat] - np.cos(np.pi / 2 * shares) ** 2 * ranges
        return np.clip(points, self.low, self.high)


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

    pool = np.unique(scenarios[rng.permutation(len(scenarios))[: max(_POOL, count)]], axis=0)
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
    outlying = min(int(_OUTER_SHARE * len(scores)), _POOL)
    outer = np.argsort(-norms, kind="stable")[: max(count, outlying)]
    scores = scores[outer]
    gaps = norms[outer]
    chosen: list[int] = []
    while len(chosen) < count and gaps.max() > 0:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, ((scores - scores[chosen[-1]]) ** 2).sum(axis=1))
    return scores[chosen]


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


def choose_checks(radii: Array, count: int, rng: np.random.Generator) -> tuple[np.ndarray, Array]:
    """Rows to validate on, and the share of the scenarios that each stands for.

    It is a stratified sample, with one row from each band of Mahalanobis distance. The outer bands
    hold fewer scenarios, because the errors are largest there.
    """
    ranked = np.argsort(-radii, kind="stable")
    steps = np.arange(count + 1)
    outer = _OUTER_SHARE * np.minimum(steps / count / _OUTER_CHECKS, 1) ** 3
    inner = (1 - _OUTER_SHARE) * np.maximum(steps / count - _OUTER_CHECKS, 0) / (1 - _OUTER_CHECKS)
    bands = steps + np.round((len(radii) - count) * (outer + inner)).astype(int)
    return ranked[rng.integers(bands[:-1], bands[1:])], np.diff(bands) / len(radii)
