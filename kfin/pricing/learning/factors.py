"""Find the columns that a pricer reads, by group testing.

Between two scenarios lies a path that switches one column at a time. Halving the stretches over
which the price changes finds k factors among D columns in about k log₂(D / k) calls.
"""

from collections.abc import Generator, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from kfin.arrays import Array
from kfin.pricing.learning.design import Shape
from kfin.pricing.paid import Purse
from kfin.pricing.record import PaidCalls

Probes: TypeAlias = list[tuple[Array, Array]]
Search: TypeAlias = Generator[Array, Array, None]  # yields points, and is sent their prices

_BEYOND = 1.5  # times the largest move: where a trade that is flat in every scenario is sought
_USUAL_PAIRS = 6  # of probes; only a trade that is still flat gets the others
_ROUNDING = 1e-11  # of a price: a smaller change may come from the order of a sum
_NOISES = 7  # times a roughly measured noise: a change that two draws do not make by chance
_SAMPLED, _BAD_DAY = 2000, 0.05  # rows that place the first pair, and the quantile of its far end


def probes(scenarios: Array, shape: Shape) -> Probes:
    """Pairs of scenarios to compare: ordinary ones, then corners, where a knock-in wakes up."""
    middle, other = np.quantile(scenarios[:_SAMPLED], [0.5, _BAD_DAY], axis=0, method="lower")
    low, high = scenarios.min(axis=0), scenarios.max(axis=0)
    other = np.where(other < middle, other, np.where(low < middle, low, high))
    logged = np.flatnonzero(shape.tailed)[shape.logged]
    for end in (low, high):
        far = np.clip(middle + _BEYOND * (end - middle), shape.low, shape.high)
        far[logged] = middle[logged] * (end[logged] / middle[logged]) ** _BEYOND
        end[shape.tailed] = far[shape.tailed]
    # Any two columns differ in a binary digit of their positions, and so part in one of these.
    digits = [np.arange(len(low)) >> bit & 1 for bit in range((len(low) - 1).bit_length())]
    mixed = [(np.where(ones, low, high), np.where(ones, high, low)) for ones in digits]
    return [(middle, other), (low, high), (high, low), *mixed]


def find_factors(
    purse: Purse, tasks: Sequence[tuple[PaidCalls, Probes, Array, np.ndarray]], allowance: int
) -> list[np.ndarray]:
    """For each pricer, its probes, noise and known factors: what each of P outputs reads, (P, D).

    All are searched together. What is unsettled when `allowance` runs out counts as a factor.
    """
    found = [known.copy() for _, _, _, known in tasks]
    unsettled = [np.ones_like(reads) for reads in found]
    searches = {
        number: _search(pairs, noise, found[number], unsettled[number])
        for number, (_, pairs, noise, _) in enumerate(tasks)
    }
    firsts = {number: next(search, None) for number, search in searches.items()}
    asked = {number: points for number, points in firsts.items() if points is not None}
    floor = max(purse.left - allowance, 0)
    while asked:
        costs = np.cumsum([len(points) for points in asked.values()])
        numbers = list(asked)[: np.searchsorted(costs, purse.left - floor, side="right")]
        answers = purse.price([(tasks[number][0], asked[number]) for number in numbers])
        asked = {}
        for number, prices in zip(numbers, answers, strict=True):
            if (points := _advance(searches[number], prices)) is not None:
                asked[number] = points
    return [reads | rest for reads, rest in zip(found, unsettled, strict=True)]


def _advance(search: Search, prices: Array) -> Array | None:
    try:
        return search.send(prices.reshape(len(prices), -1))
    except StopIteration:
        return None


def _search(pairs: Probes, noise: Array, found: np.ndarray, unsettled: np.ndarray) -> Search:
    """Each pair is walked with the known factors held still, until that finds nothing more."""
    for number, (start, end) in enumerate(pairs):
        if number >= _USUAL_PAIRS and found.any():
            break
        while len(columns := np.flatnonzero(~found.all(axis=0) & (start != end))):
            before = found.sum()
            yield from _walk(start, end, columns, noise, found, unsettled, first=number == 0)
            if number and len(found) > 1 and found.sum() == before:
                return  # several outputs hold nothing still, so the walk back would show no more
            if number == 0 or len(found) > 1 or found.sum() == before:
                break
    unsettled[:] = False


def _walk(
    start: Array,
    end: Array,
    columns: np.ndarray,
    noise: Array,
    found: np.ndarray,
    unsettled: np.ndarray,
    first: bool,
) -> Search:
    """Switch `columns` from `start` to `end`. A corner that cannot be priced shows nothing."""
    prices: dict[int, Array] = {}
    stretches, cuts = [(0, len(columns))], [0, len(columns)]
    while cuts:
        points = np.tile(start, (len(cuts), 1))
        for point, cut in zip(points, cuts, strict=True):
            point[columns[:cut]] = end[columns[:cut]]
        prices.update(zip(cuts, (yield points), strict=True))
        halves, cuts, unsettled[:] = list[tuple[int, int]](), [], False
        for left, right in stretches:
            change = np.abs(prices[right] - prices[left])
            least = _NOISES * noise + _ROUNDING * np.abs(prices[left])
            moved = (change > least) | (np.isnan(change) & (first or right - left < len(columns)))
            if right - left == 1:
                found[:, columns[left]] |= moved
            elif moved.any():
                unsettled[:, columns[left:right]] = moved[:, None]
                cuts.append((left + right) // 2)
                halves += pairwise([left, cuts[-1], right])
        stretches = halves
