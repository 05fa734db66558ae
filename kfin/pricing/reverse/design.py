"""The points at which a reverse stress test first prices a book, and what it learns from them."""

import numpy as np

from kfin.checks import Array
from kfin.pricing.reverse.space import ScenarioSpace, unit
from kfin.pricing.reverse.surfaces import KernelSurface
from kfin.rkhs.points import normal_points

LEARNED_SCENARIOS = 40  # of the given ones, so that the surrogate knows their own shape

_START_RADIUS, _ASSET_STARTS, _RANDOM_STARTS = 3, 60, 16  # of the searches, which cost no call
_CLOUD, _CLOUD_BY_AXIS, _LARGEST_CLOUD = 40, 10, 240  # normal points: what a kernel fit needs
_CLOUD_WIDTHS = (0.5, 2.5)  # standard deviations; stress lies beyond the scenarios
_RAYS = (2.5, 6)  # standard deviations: a bad day for one asset, and a crash
_TRAINING_POINTS = 400  # of the known ones; more cost time, and the pricer has the last word
_WIDEST_FIT = 150  # columns that those points can teach; past it, the main directions are learned
_MARKET_AXES, _NULL_AXIS = 4, 1e-3


def design(space: ScenarioSpace, radius: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Starts for the searches, and points to price: the centre, a cloud, and rays.

    A ray moves one asset up or down, with the others following as they usually do.
    """
    width, loadings = len(space.start), space.loadings.T
    moves = unit(rng.permutation(loadings[loadings.any(axis=1)]))
    directions = np.hstack([moves, -moves]).reshape(-1, width)
    starts = np.vstack(
        [directions[:_ASSET_STARTS], unit(normal_points(_RANDOM_STARTS, width, rng))]
    )
    count = min(_CLOUD + _CLOUD_BY_AXIS * width, _LARGEST_CLOUD)
    cloud = normal_points(count, width, rng) * rng.uniform(*_CLOUD_WIDTHS, (count, 1))
    rays = np.hstack([size * directions for size in _RAYS]).reshape(-1, width)
    return _START_RADIUS * starts, space.project(np.vstack([space.start, cloud, rays]), radius)


def learn(space: ScenarioSpace, rows: Array, prices: Array) -> KernelSurface:
    """A surrogate from priced scenarios: the known points, and last some given ones."""
    features, varying = None, space.scale > 0
    if varying.sum() > _WIDEST_FIT:
        scale = np.where(varying, rows.std(axis=0), np.inf)
        standard = (rows - rows.mean(axis=0)) / scale
        slopes = np.linalg.lstsq(standard, prices - prices.mean(axis=0), rcond=1e-10)[0].T
        market = space.loadings[:_MARKET_AXES] / np.where(varying, space.scale, np.inf)
        _, sizes, axes = np.linalg.svd(unit(np.vstack([slopes, market])), full_matrices=False)
        features = (axes[sizes > _NULL_AXIS][:_WIDEST_FIT] / scale).T
    order = np.arange(len(rows))
    used = (order < _TRAINING_POINTS) | (order >= len(rows) - LEARNED_SCENARIOS)
    return KernelSurface.fit(rows[used], prices[used], features)
