"""What each risk factor may do: move in logs or in levels, within bounds, or among a few values."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kfin.arrays import Array, by_position
from kfin.checks import check_choice, check_number
from kfin.data.screen import KINDS
from kfin.rkhs.levels import few_values

Interval: TypeAlias = tuple[float | None, float | None]

_VOLATILITY_NAME = re.compile(r"vol|vix|sigma|(^|[\W_])iv($|[\W_])", re.I)
_RATE_NAME = re.compile(r"(^|[\W_])(rate|yield|spread)s?($|[\W_\d])", re.I)
_RATE_CODE = re.compile(r"(^|[\W_])(r|ir|\d+ ?(y|yr|m|mo))($|[\W_])", re.I)
_HIGHEST_PERCENT = 20  # above it, a code such as "IR" or "3M" names a stock
_LARGEST_RATE = 2  # above it, a column of that shape is as often a stock that has crashed
_ZERO_IN_SIGHT = 10  # standard deviations; further off, logs and levels have the same shape
_DECISIVE = 2  # a log-likelihood ratio
_FLOOR, _CEILING = 1e-3, 1e3  # a price's limits: of its deviation, and of its largest value


@dataclass(frozen=True)
class Limits:
    """By column: whether it moves in logs, its (D,) bounds, and its values if it has but a few."""

    logs: np.ndarray
    low: Array
    high: Array
    choices: dict[int, Array]


def _interval(pair: Interval, name: str) -> tuple[float, float]:
    if np.array(pair, dtype=object).shape != (2,):
        raise ValueError(f"{name} is {pair!r}; pass (low, high), with None for no limit.")
    low, high = (
        default if value is None or value == default else check_number(value, name)
        for value, default in zip(pair, (-np.inf, np.inf), strict=True)
    )
    if low > high:
        raise ValueError(f"{name} is {pair!r}; pass the lower bound first.")
    return low, high


def _is_price(column: Array, label: Hashable) -> bool:
    """A positive column is, unless it is named as a rate or is small and normal in levels."""
    if column.min() <= 0 or _VOLATILITY_NAME.search(name := str(label)):
        return bool(column.min() > 0)
    if _RATE_NAME.search(name) or (_RATE_CODE.search(name) and column.mean() < _HIGHEST_PERCENT):
        return False
    if column.mean() > min(_LARGEST_RATE, _ZERO_IN_SIGHT * column.std()):
        return True
    logs = np.log(column)
    return bool(len(column) * (np.log(logs.std() / column.std()) + logs.mean()) < _DECISIVE)


def read_limits(
    scenarios: Array,
    labels: list[Hashable],
    kinds: Mapping[Hashable, str] | None,
    bounds: Mapping[Hashable, Interval] | None,
    fixed: Mapping[Hashable, float] | None,
    inside: bool,
) -> Limits:
    """From the scenarios and the user's settings. With `inside`, columns keep to their range."""
    smallest, largest, deviation = scenarios.min(0), scenarios.max(0), scenarios.std(0)
    still, choices = np.isclose(smallest, largest, rtol=1e-12, atol=0), few_values(scenarios, None)
    if (still | np.isin(range(len(labels)), list(choices))).all():  # a grid: only flags keep theirs
        choices = {column: values for column, values in choices.items() if len(values) == 2}
    low, high = np.full((2, len(labels)), [[-np.inf], [np.inf]])
    for column, pair in by_position(bounds, "bounds", labels).items():
        low[column], high[column] = _interval(pair, f"bounds[{labels[column]!r}]")
    held = np.zeros(len(labels), bool)
    for column, value in by_position(fixed, "fixed", labels).items():
        value = check_number(value, f"fixed[{labels[column]!r}]", low[column], high[column])
        low[column], high[column], held[column] = value, value, True

    logs = np.array(list(map(_is_price, scenarios.T, labels)))
    for column, kind in by_position(kinds, "kinds", labels).items():
        logs[column] = check_choice(kind, f"kinds[{labels[column]!r}]", KINDS) != "rate"
        if logs[column] and smallest[column] <= 0:
            raise ValueError(
                f"kinds[{labels[column]!r}] is {kind!r}, but it is not always positive."
            )
    logs &= ~still & (high > 0) & ((low >= 0) | np.isinf(low))
    logs[list(choices)] = False
    floored = logs & ~held
    low[floored] = np.maximum(low, np.minimum(_FLOOR * deviation, smallest))[floored]
    high[floored] = np.minimum(high, _CEILING * largest)[floored]
    within = inside | (still & ~held)
    low, high = np.where(
        within, [np.maximum(low, smallest), np.minimum(high, largest)], [low, high]
    )
    high[still & (low <= high)] = low[still & (low <= high)]
    choices = {
        c: v[(low[c] <= v) & (v <= high[c])] for c, v in choices.items() if not (held | still)[c]
    }
    if empty := [*np.flatnonzero(low > high), *(c for c in choices if not len(choices[c]))]:
        raise ValueError(
            f"bounds and fixed leave no value for {labels[empty[0]]!r}; allow one that it can take "
            "(constants stay so, flags keep their values, and tables their range)."
        )
    return Limits(logs, low, high, choices)
