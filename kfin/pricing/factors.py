"""How each risk factor moves: in logs, in levels, or among a few values."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from kfin.arrays import Array, Indices, Kinds, Labels, Mask, by_position, stated_discrete
from kfin.rkhs.levels import few_values

_LOG_KINDS = ("price", "volatility")
_VOLATILITY_NAME = re.compile(r"vol|vix|sigma|(^|[\W_])iv($|[\W_])", re.I)
_RATE_NAME = re.compile(r"(^|[\W_])(rate|yield|spread)s?($|[\W_\d])", re.I)
_RATE_CODE = re.compile(r"(^|[\W_])(r|ir|\d+ ?(y|yr|m|mo))($|[\W_])", re.I)
_HIGHEST_PERCENT = 20  # above it, a code such as "IR" or "3M" names a stock
_LARGEST_RATE = 2  # with a higher mean, a column that is not named as a rate moves in logs
_ZERO_IN_SIGHT = 10  # standard deviations; further off, logs and levels have the same shape
_DECISIVE = 2  # the log-likelihood ratio by which a normal must beat a lognormal


class FactorKinds(NamedTuple):
    """Which of D columns move in logs, and the values of each discrete one, by its position."""

    logged: Mask
    levels: dict[int, Array]

    def take(self, columns: Indices) -> "FactorKinds":
        """Those of some columns."""
        places = enumerate(columns.tolist())
        levels = {place: self.levels[column] for place, column in places if column in self.levels}
        return FactorKinds(self.logged[columns], levels)


def factor_kinds(
    scenarios: Array, labels: Labels | None, kinds: Kinds | None, time: int | None = None
) -> FactorKinds:
    """What the user's `kinds` say of each column, and otherwise what its name and values show.

    A price or a volatility moves in logs. So does any other positive column, unless it is named as
    a rate, or is small and more nearly normal in levels. Time and constants never do.
    """
    labels = range(scenarios.shape[1]) if labels is None else labels
    levels = few_values(scenarios, time, stated_discrete(kinds, labels))
    stated = by_position(kinds, "kinds", labels)
    logged = np.zeros(len(labels), bool)
    for column, (values, label) in enumerate(zip(scenarios.T, labels, strict=True)):
        low = values.min()
        if stated.get(column) in _LOG_KINDS and low <= 0:
            raise ValueError(
                f"kinds[{label!r}] is {stated[column]!r}, but it is not always positive."
            )
        if low > 0 and values.max() > low * (1 + 1e-12) and column not in (*levels, time):
            is_stated = stated.get(column, "continuous") != "continuous"
            logged[column] = stated[column] in _LOG_KINDS if is_stated else _is_price(values, label)
    return FactorKinds(logged, levels)


def switches(scenarios: Array, time: int | None) -> list[int]:
    """The columns that switch between 0, 1 and -1, and so have no derivative."""
    levels = few_values(scenarios, time).items()
    return [column for column, seen in levels if len(seen) > 1 and np.isin(seen, [-1, 0, 1]).all()]


def _is_price(values: Array, label: Hashable) -> bool:
    """Whether a positive column moves in logs: by its name, its size, then a likelihood ratio."""
    name = str(label)
    if _VOLATILITY_NAME.search(name):
        return True
    if _RATE_NAME.search(name) or (_RATE_CODE.search(name) and values.mean() < _HIGHEST_PERCENT):
        return False
    if values.mean() > min(_LARGEST_RATE, _ZERO_IN_SIGHT * values.std()):
        return True
    logs = np.log(values)
    return bool(len(values) * (np.log(logs.std() / values.std()) + logs.mean()) < _DECISIVE)
