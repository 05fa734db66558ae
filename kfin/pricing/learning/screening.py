"""Factor screening by sequential bifurcation: find the inputs on which a pricer depends.

Between two scenarios lies a path that switches one column at a time. Halving the stretches over
which the price changes finds k factors among D columns in about k log₂(D / k) calls. The method
assumes effects of one sign. Prices have none, so we walk several paths, out to the corners.

References
----------
Bettonvil and Kleijnen (1997), Searching for important factors in simulation models with many
factors: sequential bifurcation.
"""

from collections.abc import Generator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from kfin.arrays import Array, Indices, Mask
from kfin.pricing.learning.shape import SURVEYED, Shape
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.store.valuer import Valuer

Probes: TypeAlias = list[tuple[Array, Array]]
Bisection: TypeAlias = Generator[Array, Array, None]  # yields points, and is sent their prices

SCREENING_SHARE = 0.45  # of a budget, at most

_BEYOND = 1.5  # times the largest move: the corners lie there, to show a barrier past the scenarios
_USUAL_PAIRS = 6  # of probes; only a trade that is still flat gets the others
_ROUNDING = 1e-11  # of a price: a smaller change may come from the order of a sum
_NOISES = 7  # times a roughly measured noise: a change that two draws do not make by chance
_BAD_DAY = 0.05  # the first pair runs from the median to this quantile


def probes(scenarios: Array, shape: Shape) -> Probes:
    """Pairs of scenarios to compare: ordinary ones, then corners, where a knock-in shows."""
    middle, other = np.quantile(scenarios[:SURVEYED], [0.5, _BAD_DAY], axis=0, method="lower")
    low = scenarios.min(axis=0)
    high = scenarios.max(axis=0)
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


class Screening(NamedTuple):
    """A pricer's table and probes, its P outputs' noise, and their (P, D) inputs known to count."""

    table: Valuations
    pairs: Probes
    noise: Array
    known: Mask


def find_factors(valuer: Valuer, tasks: Sequence[Screening], allowance: int) -> list[Mask]:
    """The active inputs of each task's outputs, (P, D). All are searched together.

    If `allowance` runs out, the columns of a stretch that is still being halved count as active.
    Pairs that were not reached show nothing.
    """
    found = [task.known.copy() for task in tasks]
    unsettled = [np.ones_like(active) for active in found]
    searches = list(map(_search, tasks, found, unsettled))
    firsts = {number: next(search, None) for number, search in enumerate(searches)}
    asked = {number: points for number, points in firsts.items() if points is not None}
    floor = max(valuer.left - allowance, 0)
    while asked:
        costs = np.cumsum([len(points) for points in asked.values()])
        numbers = list(asked)[: np.searchsorted(costs, valuer.left - floor, side="right")]
        answers = valuer.price([(tasks[number].table, asked[number]) for number in numbers])
        asked = {}
        for number, prices in zip(numbers, answers, strict=True):
            with suppress(StopIteration):
                asked[number] = searches[number].send(prices.reshape(len(prices), -1))
    return [active | rest for active, rest in zip(found, unsettled, strict=True)]


def with_unprobed(active: Mask, scenarios: Array) -> Mask:
    """(P, D) `active` inputs, and those of which the probes said nothing.

    No probe moves a constant column. If none has moved a price, any column may yet do so.
    """
    return active | (np.ptp(scenarios, axis=0) == 0) | ~active.any(axis=1, keepdims=True)


def _search(task: Screening, found: Mask, unsettled: Mask) -> Bisection:
    """Bisect the path of each pair of probes, and mark the active inputs in `found`.

    One factor can mask another, as past a barrier. So for a lone output, a pair of corners is
    bisected again with the known factors held still, until that finds nothing more.
    """
    has_several_outputs = len(found) > 1
    for number, (start, end) in enumerate(task.pairs):
        is_corners = number > 0
        if number >= _USUAL_PAIRS and found.any():
            break
        while len(columns := np.flatnonzero(~found.all(axis=0) & (start != end))):
            before = found.sum()
            yield from _bisect(task, number, columns, found, unsettled)
            found_more = found.sum() > before
            if is_corners and has_several_outputs and not found_more:
                return  # with several outputs no factor is held still, so none can be unmasked
            if not is_corners or has_several_outputs or not found_more:
                break
    unsettled[:] = False


def _bisect(
    task: Screening, number: int, columns: Indices, found: Mask, unsettled: Mask
) -> Bisection:
    """Bisect the path of one pair, and mark in `found` the `columns` that change the price.

    A failed price counts as a change, except between the two ends of a pair of corners.
    """
    start, end = task.pairs[number]
    prices: dict[int, Array] = {}
    # An engine's trades use every column between them, so halving would only cost it rounds.
    is_engine = task.table.source is not None and task.table.source.columns is not None
    cuts = list(range(len(columns) + 1)) if is_engine else [0, len(columns)]
    stretches = list(pairwise(cuts))
    while cuts:
        points = np.tile(start, (len(cuts), 1))
        for point, cut in zip(points, cuts, strict=True):
            point[columns[:cut]] = end[columns[:cut]]
        prices.update(zip(cuts, (yield points), strict=True))
        halves: list[tuple[int, int]] = []
        cuts = []
        unsettled[:] = False
        for left, right in stretches:
            change = np.abs(prices[right] - prices[left])
            least = _NOISES * task.noise + _ROUNDING * np.abs(prices[left])
            counts_failure = number == 0 or right - left < len(columns)
            moved = (change > least) | (np.isnan(change) & counts_failure)
            if right - left == 1:
                found[:, columns[left]] |= moved
            elif moved.any():
                unsettled[:, columns[left:right]] = moved[:, None]
                cuts.append((left + right) // 2)
                halves += pairwise([left, cuts[-1], right])
        stretches = halves
