"""What no market does: bad ticks, unadjusted splits, changes of unit and stale runs.

Size alone cannot tell a fault from a crash. A fault is far out of scale with the moves around it,
leaves them undisturbed, and is either undone within days or a whole multiple.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kfin.arrays import Array

KINDS = ("price", "volatility", "rate")

NEIGHBOURS = 20  # moves on each side that say what is usual: a month of days
SHOCK_ROWS = 2  # a real jump has a tremor this close to it ...
SHOCK_SHARE = 0.2  # ... of at least this share of its size
THIN = 0.5  # an asset that rests on this share of its rows has no usual move to compare with

TICK_ROWS = 5  # a bad tick is undone within a week ...
TICK_LEFT = 0.2  # ... to within this share of its size
SMALLEST_TICK = {"price": math.log(1.25), "volatility": math.log(1.9)}
TICK_MOVES = {"price": 15, "volatility": 12, "rate": 40}  # in usual moves; rates jump the most

# A split's size in usual moves, and the most, in logs, by which the day's own move may take it off
# its ratio. Real prices have halved in 20 usual moves, and risen by 2.57 times.
HALVING_MOVES, HALVING_SLACK = 25, 0.06
SPLIT_MOVES, SPLIT_SLACK = 12, 0.14
SPLIT_NOISE = 4  # that slack in usual moves, where it is less
SMALLEST_UNIT = {"price": 3.5, "volatility": 3.5, "rate": 6}  # a factor that need not be whole
SURE_UNIT = 50  # a factor that is suspect even in an asset that hardly trades

STALE_ROWS = 10  # unchanged rows; the longest exchange holidays are shorter
STALE_CHANCE = 1e-9  # of so long a rest, given how often the asset rests nearby
FLOOR_MOVES = 10  # a rate within this many usual moves of zero may rest there

HIGHEST = {"volatility": 500, "rate": 2000}  # usual level, even in percent or basis points
WIDEST_VOLATILITY = 50  # highest over lowest; the VIX's is 9

REVIVED = "is 0, a total loss, and then trades again. If 0 means no trade, make it NaN"


class Fault(NamedTuple):
    row: int
    column: int
    text: str


def faults(values: Array, kinds: np.ndarray, screened: np.ndarray) -> list[Fault]:
    """The faults in the `screened` columns of (T, D) levels, in the order of their rows."""
    if not screened.any():
        return []
    found = []
    for column in np.flatnonzero(screened & _worth_a_look(values, kinds)):
        kind, levels = kinds[column], values[:, column]
        rows = np.flatnonzero(np.isfinite(levels) if kind == "rate" else levels > 0)
        zeros = np.flatnonzero(levels[: rows.max(initial=0)] == 0)
        seen = [(row, REVIVED) for row in zeros[:1] if kind != "rate"]
        levels, halted = levels[rows], np.diff(rows) > 1
        moves = np.diff(levels if kind == "rate" else np.log(levels))
        odd = [*_jumps(levels, moves, halted, kind), *_stale_runs(levels, moves, kind)]
        seen += [(rows[at], text) for at, text in odd or _wrong_kind(levels, kind)]
        found += [Fault(int(row), int(column), text) for row, text in seen]
    return sorted(found)


def _worth_a_look(values: Array, kinds: np.ndarray) -> np.ndarray:
    """One pass over the table clears the columns with no large move, no gap and no long rest."""
    before, after = values[:-1], values[1:]
    with np.errstate(all="ignore"):
        ratios = after / before
    limit = math.exp(SMALLEST_TICK["price"])
    calm = ((ratios < limit) & (ratios > 1 / limit)).all(axis=0)
    blocks, block = len(ratios) // (STALE_ROWS // 2), STALE_ROWS // 2  # a long rest fills one
    rests = (after == before)[: blocks * block].reshape(blocks, block, len(kinds)).all(axis=1)
    return ~calm | rests.any(axis=0) | (kinds != "price")


def _jumps(levels: Array, moves: Array, halted: np.ndarray, kind: str) -> Iterator[tuple[int, str]]:
    sizes = np.abs(moves)
    if kind != "rate":
        smallest = SMALLEST_TICK[kind]
    else:
        smallest = SPLIT_MOVES * float(np.quantile(sizes[sizes > 0], 0.25)) if sizes.any() else 0
    undone = -1
    for at in np.flatnonzero(sizes > smallest).tolist():
        if at <= undone:
            continue
        back = _way_back(moves, at)
        last = at if back is None else back
        before = sizes[max(at - NEIGHBOURS, 0) : at]
        after = np.delete(sizes[at : last + 1 + NEIGHBOURS], [0, last - at])
        if kind != "rate" and _comes_back(moves[at:]):  # then a gross neighbour is a fault too
            gross = math.log(SMALLEST_UNIT[kind])
            before, after = before[before < gross], after[after < gross]
        tremors = np.r_[before[-SHOCK_ROWS:], after[:SHOCK_ROWS]] / sizes[at]
        again = (back is not None) & (np.abs(tremors - 1) < TICK_LEFT)  # the same tick once more
        if (tremors[~again] > SHOCK_SHARE).any():
            continue
        old, new = levels[at : at + 2]
        usual = _usual_move(np.r_[before, after], sizes[at])
        cause = _cause(old, new, sizes[at], usual, back is not None, kind)
        if cause and not (halted[at] and back is None and new < SURE_UNIT * old):
            undone = last
            yield at + 1, f"from {old:.6g} to {new:.6g}{cause}"


def _way_back(moves: Array, at: int) -> int | None:
    """The later move that undoes this one, if there is one."""
    left = np.abs(moves[at + 1 : at + 1 + TICK_ROWS] + moves[at])
    undoing = np.flatnonzero(left < TICK_LEFT * abs(moves[at]))
    return at + 1 + int(undoing[0]) if len(undoing) else None


def _comes_back(moves: Array) -> bool:
    """Whether the first of these moves is undone within days, in any number of steps."""
    return bool((np.abs(moves[: 1 + TICK_ROWS].cumsum()) < TICK_LEFT * abs(moves[0])).any())


def _usual_move(sizes: Array, jump: float) -> float:
    """The standard deviation of the moves near a jump, or NaN if they are too few or too thin."""
    sizes = np.sort(sizes[sizes < (1 - TICK_LEFT) * jump])  # the others may be faults too
    if len(sizes) < 2 * SHOCK_ROWS or np.mean(sizes == 0) >= THIN:
        return math.nan
    return float(np.sqrt(np.mean(sizes[:-1] ** 2)))


def _cause(old: float, new: float, size: float, usual: float, undone: bool, kind: str) -> str:
    """Why an isolated jump is a fault, or nothing if it may be real."""
    tick = " and back, like a bad tick. Correct it or drop the row"
    unit = ", like a bad tick, a split or a change of unit. Correct it, or rescale the older rows"
    if undone and size > TICK_MOVES[kind] * usual:
        return tick
    if kind == "rate":
        rescaled = size > (1 - 1 / SMALLEST_UNIT[kind]) * max(abs(old), abs(new))
        return unit if rescaled and size > HALVING_MOVES * usual else ""
    factor = max(old / new, new / old)
    if factor > SURE_UNIT and not size < SPLIT_MOVES * usual:  # also if there is no usual move
        return tick if undone else unit
    whole = max(round(factor), 2)
    least, slack = (HALVING_MOVES, HALVING_SLACK) if whole == 2 else (SPLIT_MOVES, SPLIT_SLACK)
    if not size > least * usual:
        return ""
    if kind == "price" and abs(size - math.log(whole)) < min(SPLIT_NOISE * usual, slack):
        split = f"{whole}-for-1" if new < old else f"1-for-{whole}"
        return f", like an unadjusted {split} split or a bad tick. Use adjusted prices"
    return unit if factor > SMALLEST_UNIT[kind] else ""


def _wrong_kind(levels: Array, kind: str) -> Iterator[tuple[int, str]]:
    if kind != "price" and len(levels):
        wide = kind == "volatility" and levels.max() > WIDEST_VOLATILITY * levels.min()
        if wide or np.median(levels) > HIGHEST[kind]:
            span = f"{levels.min():.6g} to {levels.max():.6g}"
            yield int(levels.argmax()), f"ranges from {span}, unlike a {kind}. Change its kind"


def _stale_runs(levels: Array, moves: Array, kind: str) -> Iterator[tuple[int, str]]:
    edges = np.flatnonzero(np.diff(moves == 0, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in edges[edges[:, 1] - edges[:, 0] >= STALE_ROWS]:
        nearby = np.r_[moves[max(start - NEIGHBOURS, 0) : start], moves[stop : stop + NEIGHBOURS]]
        if len(nearby) < NEIGHBOURS:
            continue
        resting = np.mean(nearby == 0)
        if resting >= THIN or resting ** (stop - start) > STALE_CHANCE:
            continue
        if kind == "rate" and abs(levels[start]) <= FLOOR_MOVES * np.abs(nearby).mean():
            continue
        yield (
            start + 1,
            f"stays at {levels[start]:.6g} for {stop - start:,} rows from here, like a stale or "
            "filled-in quote. Drop those rows, or in a backtest make them NaN",
        )
