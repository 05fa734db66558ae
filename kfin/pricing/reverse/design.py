"""The points at which a reverse stress test first prices a book, and what it learns from them."""

from typing import NamedTuple

import numpy as np

from kfin.arrays import Array
from kfin.pricing.book import BookSurrogate
from kfin.pricing.calls import failed_rows
from kfin.pricing.paid import refuse_failures
from kfin.pricing.reverse.space import TINY, ScenarioSpace, length, unit
from kfin.pricing.reverse.surfaces import BookSurface, KernelSurface, PricerSurface
from kfin.rkhs.points import normal_points
from kfin.rkhs.scaling import Scaling
from kfin.rkhs.solve import solve

MAX_DISTANCE = 50  # standard deviations within which a reverse stress test looks for a scenario

_LEARNED_SCENARIOS = 40  # of the given ones, so that the surrogate knows their own shape
_START_RADIUS, _ASSET_STARTS, _RANDOM_STARTS = 3, 60, 16  # of the searches, which cost no call
_CLOUD, _CLOUD_BY_AXIS, _LARGEST_CLOUD = 40, 10, 240  # normal points: what a kernel fit needs
_CLOUD_WIDTHS = (0.5, 2.5)  # standard deviations; stress lies beyond the scenarios
_RAYS = (2.5, 6)  # standard deviations: a bad day for one asset, and a crash
_TRAINING_POINTS = 400  # of the known ones; more cost time, and the pricer has the last word
_WIDEST_FIT = 150  # columns that those points can teach; past it, the main directions are learned
_MARKET_AXES = 4  # directions kept beside the book's slopes
_NULL_AXIS = 1e-3  # a direction that only repeats them
_HAIR = 1e-9  # of a point's length: a move that no rounded price notices


class Lesson(NamedTuple):
    """A surrogate, the known points and their prices, the scenarios' prices, and the noise."""

    surrogate: KernelSurface | None
    known: Array
    known_prices: Array
    prices: Array
    noise: Array | float = 0.0
    in_ticks: bool = False


def reach(space: ScenarioSpace, from_table: bool) -> float:
    """How far a search may go: without a pricer, no further than the table does."""
    if not from_table:
        return MAX_DISTANCE + float(length(space.start))
    if space.distance(space.start) >= space.extent:
        raise ValueError("bounds and fixed lie outside the table; widen them or pass a pricer.")
    return float(np.sqrt(space.extent**2 - space.offset**2))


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


def learn_table(prices: Array, space: ScenarioSpace, known: Array, table: Array) -> Lesson:
    """From the prices of the given scenarios."""
    surrogate = KernelSurface.fit(table, prices := prices.reshape(len(table), -1))
    return Lesson(surrogate, known, surrogate.prices(space.scenarios(known)), prices)


def learn_book(book: BookSurrogate, space: ScenarioSpace, known: Array, table: Array) -> Lesson:
    """From its own surrogates, at no cost."""
    prices, noise = BookSurface(book).prices, [trade.noise for trade in book.positions_.values()]
    return Lesson(
        None, known, prices(space.scenarios(known)), prices(table), length(np.array(noise))
    )


def learn_pricer(
    real: PricerSurface, known: Array, table: Array, rng: np.random.Generator
) -> Lesson:
    """From the prices of the known points and of a few given scenarios, less any that fail."""
    space, given = real.space, table[rng.permutation(len(table))[:_LEARNED_SCENARIOS]]
    prices = real.prices(rows := np.vstack([space.scenarios(known), given]))
    priced, order = ~failed_rows(prices), np.arange(len(rows))
    if priced.mean() < 1 / 2:
        refuse_failures(prices, rows)
    wide = np.count_nonzero(space.scale) > _WIDEST_FIT
    features = _main_directions(space, rows[priced], prices[priced]) if wide else None
    used = priced & ((order < _TRAINING_POINTS) | (order >= len(known)))
    surrogate = KernelSurface.fit(rows[used], prices[used], features)
    known, prices = known[priced[: len(known)]], prices[priced & (order < len(known))]
    # A far point, since near the centre an option out of the money is flat.
    far = known[np.argmax(length(prices - prices[0]) + TINY * length(known - space.start))]
    noise, twins = real.noise(far), space.scenarios(np.outer([1, 1 - _HAIR], far))
    in_ticks = bool(noise.any()) and not np.ptp(real.prices(twins), axis=0).any()
    return Lesson(surrogate, known, prices, surrogate.prices(table), noise, in_ticks)


def _main_directions(space: ScenarioSpace, rows: Array, prices: Array) -> Array:
    """(D, K) combinations of columns that span the book's slopes and the market's main moves."""
    standard = (scaling := Scaling.of(rows)).standardise(rows)
    slopes = solve(standard.T @ standard, standard.T @ prices).T
    market = space.loadings[:_MARKET_AXES] / np.where(space.scale > 0, space.scale, np.inf)
    _, sizes, axes = np.linalg.svd(unit(np.vstack([slopes, market])), full_matrices=False)
    return (axes[sizes > _NULL_AXIS][:_WIDEST_FIT] * scaling.inverse_scale).T
