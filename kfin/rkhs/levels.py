"""Columns that take only a few values, such as flags and codes, and must keep them."""

import numpy as np

from kfin.arrays import Array

_FEW_VALUES = 20  # a column with no more, each seen many times, is a flag or a code


def few_values(data: Array, skipped: int | None = None) -> dict[int, Array]:
    """The ascending values of each column that has few. A constant 1 is taken for a flag."""
    levels = {}
    for column, values in enumerate(data.T):
        if column != skipped and len(np.unique(values[:100])) <= _FEW_VALUES:
            seen = np.unique(values)
            if 1 < len(seen) <= min(_FEW_VALUES, len(values) / 4) or (np.abs(seen) == 1).all():
                levels[column] = seen
    return levels


def codes(data: Array) -> dict[int, Array]:
    """Those of `few_values` that are whole numbers. Others may be a smooth law, seen in ticks."""
    whole = np.flatnonzero((data == data.round()).all(axis=0)).tolist()
    return {whole[column]: values for column, values in few_values(data[:, whole]).items()}


def snap(points: Array, levels: dict[int, Array]) -> Array:
    """Move, in place, each of those columns of (..., D) points to the nearest of its values."""
    for column, values in levels.items():
        edges = (values[1:] + values[:-1]) / 2
        points[..., column] = values[edges.searchsorted(points[..., column])]
    return points
