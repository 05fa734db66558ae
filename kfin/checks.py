"""Input checks shared by every public call. Errors name the argument, the value and the remedy."""

import math
from collections.abc import Collection, Hashable, Sequence
from numbers import Integral, Number, Real
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.float64]
Seed: TypeAlias = int | np.random.Generator | None
Table: TypeAlias = ArrayLike | pd.DataFrame | pd.Series
Labels: TypeAlias = Sequence[Hashable] | pd.Index

MAX_RESULT_VALUES = 1_000_000_000  # numbers in one result (8 GB)


class ConvergenceError(RuntimeError):
    """A solver stopped short of its tolerance. `residual` says by how much.

    >>> print(ConvergenceError("Newton's method", 0.002, "Allow more iterations."))
    Newton's method did not converge: its residual is 0.002. Allow more iterations.
    """

    def __init__(self, solver: str, residual: float, remedy: str = "") -> None:
        super().__init__(solver, residual, remedy)
        self.residual = residual

    def __str__(self) -> str:
        solver, residual, remedy = self.args
        return f"{solver} did not converge: its residual is {residual:.3g}. {remedy}".strip()


def column_labels(values: object) -> list[Hashable] | None:
    """The column names of a DataFrame, or None for anything else."""
    return list(values.columns) if isinstance(values, pd.DataFrame) else None


def match_columns(values: Table, columns: Labels | None, name: str) -> Table:
    """Put labelled input in the order of `columns`. A Series is one row, labelled by its index."""
    if not isinstance(values, pd.DataFrame | pd.Series):
        return values
    labels = values.axes[-1]
    if labels.has_duplicates:
        repeated = list(labels[labels.duplicated()].unique())
        raise ValueError(f"{name} repeats the labels {repeated[:10]}; give each its own name.")
    if columns is None or list(labels) == list(columns):
        return values
    known = set(columns)
    missing = [column for column in columns if column not in labels]
    unknown = [label for label in labels if label not in known]
    if missing or unknown:
        raise ValueError(
            f"{name} does not have the expected labels: missing {missing[:10]}, "
            f"unknown {unknown[:10]}. Rename or select its columns."
        )
    return values.reindex(list(columns), axis=values.ndim - 1)


def match_rows(values: Table, reference: object, name: str) -> Table:
    """Put labelled rows in the order of `reference`'s. Unlabelled ones pair by position."""
    pandas = pd.DataFrame | pd.Series
    if not (isinstance(values, pandas) and isinstance(reference, pandas)):
        return values
    rows, wanted = values.index, reference.index
    if rows.equals(wanted):
        return values
    missing, unknown = wanted[~wanted.isin(rows)], rows[~rows.isin(wanted)]
    if len(missing) or len(unknown):
        problem = f"missing {list(missing[:5])}, unknown {list(unknown[:5])}"
    elif rows.has_duplicates or wanted.has_duplicates:
        problem = "some repeat, and they are in another order"
    else:
        return values.reindex(wanted)
    raise ValueError(
        f"{name} has other row labels than the rows it goes with: {problem}. Give both the same "
        "index, or pass .to_numpy() to pair them by position."
    )


def as_finite(values: Table, name: str) -> Array:
    """A float64 array of any shape, with no NaN, infinity or masked value."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.result_type(values, np.float64)), np.nan)
        if np.iscomplexobj(values):
            raise TypeError("complex values")
        array = np.asarray(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only ({error}).") from None
    finite = np.isfinite(array)
    if not finite.all():
        first = tuple(int(i) for i in np.argwhere(~finite)[0]) if array.ndim else ()
        where = f"position {first}"
        if isinstance(values, pd.DataFrame):
            where = f"row {values.index[first[0]]}, column {values.columns[first[1]]!r}"
        raise ValueError(f"{name} holds {array[first]} at {where}; drop or replace NaN and inf.")
    return array


def as_matrix(
    values: Table,
    name: str,
    *,
    columns: Labels | None = None,
    width: int | None = None,
    min_rows: int = 1,
) -> Array:
    """A finite (N, D) array with samples in rows. DataFrames are matched to `columns` by name."""
    if isinstance(values, pd.DataFrame):
        values = match_columns(values, columns, name)
    matrix = as_finite(values, name)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(
            f"{name} has shape {matrix.shape}; pass a table with one sample per row "
            "(reshape(-1, 1) for one column, reshape(1, -1) for one sample)."
        )
    if width is not None and matrix.shape[1] != width:
        raise ValueError(f"{name} has {matrix.shape[1]} columns; pass {width}.")
    if len(matrix) < min_rows:
        raise ValueError(f"{name} has {len(matrix)} rows; pass at least {min_rows}.")
    return matrix


def check_count(value: object, name: str, minimum: int = 1) -> int:
    """A whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} is {value!r}; pass a whole number of at least {minimum}.")
    return int(value)


def check_seed(rng: Seed) -> Seed:
    """Refuse by name what cannot be a seed."""
    if isinstance(rng, np.random.RandomState):
        raise ValueError("rng is a RandomState; pass a seed or np.random.default_rng(seed).")
    return check_count(rng, "rng", minimum=0) if isinstance(rng, Number | str) else rng


def check_number(
    value: object,
    name: str,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    strict: bool = False,
) -> float:
    """A finite number in [low, high], or in (low, high) if `strict`."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        if low < number < high or (not strict and number in (low, high)):
            return number
    interval = f"({low:g}, {high:g})" if strict else f"[{low:g}, {high:g}]"
    raise ValueError(f"{name} is {value!r}; pass a finite number in {interval}.")


def check_choice(value: object, name: str, choices: Collection[str]) -> str:
    """One of the named options."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; choose one of {', '.join(map(repr, choices))}.")
    return value


def check_fitted(model: object, attribute: str) -> None:
    """Refuse a model that does not yet have an attribute which its `fit` sets."""
    if not hasattr(model, attribute):
        raise ValueError(f"This {type(model).__name__} is not fitted; call fit first.")


def check_limit(size: int, what: str, limit: int, remedy: str) -> None:
    """Refuse a size past its limit. Call it before allocating."""
    if size > limit:
        raise ValueError(f"{what} is {size:,}, past the limit of {limit:,}; {remedy}.")


def check_result_size(*shape: int) -> None:
    """Refuse a result that would not fit in memory."""
    what = f"The number of values in a result of shape {shape}"
    check_limit(math.prod(map(int, shape)), what, MAX_RESULT_VALUES, "ask for it in batches")
