"""Checks and small operations on stacks of symmetric matrices."""

from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kfin.arrays import Array, as_finite, column_labels, match_columns
from kfin.parallel import blocks

Matrices: TypeAlias = ArrayLike | pd.DataFrame | Sequence[pd.DataFrame]
Assets: TypeAlias = list[Hashable] | None

TOLERANCE = 1e-6  # lets through matrices that were stored in single precision
_BATCH_VALUES = 200_000  # so that a batch and its temporaries stay in the processor's cache


def as_symmetric(values: Matrices, name: str, labels: Assets = None) -> Array:
    """One finite symmetric (d, d) matrix or an (n, d, d) stack. Labels are matched by name."""
    labels = labels or asset_labels(values)
    if isinstance(values, list | tuple) and asset_labels(values) is not None:
        values = [_aligned(matrix, labels, name) for matrix in values]
    matrices = as_finite(_aligned(values, labels, name), name)
    if matrices.ndim not in (2, 3) or matrices.shape[-1] != matrices.shape[-2] or not matrices.size:
        raise ValueError(
            f"{name} has shape {matrices.shape}; pass a square matrix or an (n, d, d) stack."
        )
    if all(np.array_equal(part, part.mT) for part in _parts(matrices)):
        return matrices
    gaps = np.abs(matrices - matrices.mT).max(axis=(-2, -1))
    if (gaps > TOLERANCE * np.abs(matrices).max(axis=(-2, -1))).any():
        raise ValueError(
            f"{name} is not symmetric: it differs from its transpose by {gaps.max():.3g}; "
            "pass (A + A.T) / 2 if that is what you mean."
        )
    return (matrices + matrices.mT) / 2


def as_correlations(
    values: Matrices, name: str, min_size: int = 2, *, indefinite: bool = False
) -> Array:
    """An (n, d, d) stack of correlation matrices: singular perhaps, but with no negative variance.

    `indefinite` is for calls that only move entries, or that factorise every matrix anyway.
    """
    matrices = as_symmetric(values, name)
    size = matrices.shape[-1]
    if size < min_size:
        raise ValueError(f"{name} is {size} x {size}; pass at least {min_size} assets.")
    excess = max(np.abs(diagonals(matrices) - 1).max(), matrices.max() - 1, -1 - matrices.min())
    if excess > TOLERANCE:
        raise ValueError(
            f"{name} is {excess:.3g} away from a unit diagonal and entries in [-1, 1]; pass "
            "correlations, not covariances or percentages: nearest_correlation converts those."
        )
    for part in () if indefinite else _parts(matrices):
        cholesky(part, name, slack=TOLERANCE * size)
    return matrices.reshape(-1, size, size)


def cholesky(matrices: Array, name: str, slack: float = 0.0) -> Array:
    """Lower Cholesky factors of matrices whose eigenvalues have to be over -`slack`."""
    lifted = matrices + slack * np.eye(matrices.shape[-1]) if slack else matrices
    try:
        return np.asarray(np.linalg.cholesky(lifted), np.float64)
    except np.linalg.LinAlgError:
        raise ValueError(
            f"{name} is not positive {'semi-' if slack else ''}definite: it has an eigenvalue of "
            f"{np.linalg.eigvalsh(matrices).min():.3g}; nearest_correlation gives the closest "
            "valid correlation matrix."
        ) from None


def batches(count: int, values_each: int) -> list[slice]:
    """Slices that cut `count` items into batches of a size that is quick to work on."""
    return blocks(count, _BATCH_VALUES // values_each)


def asset_labels(values: Matrices) -> Assets:
    """The assets that name a DataFrame, or the first DataFrame in a list."""
    frames = values if isinstance(values, list | tuple) else [values]
    return next((labels for labels in map(column_labels, frames) if labels is not None), None)


def labelled_matrix(matrix: Array, labels: Assets) -> Array | pd.DataFrame:
    """One matrix as a DataFrame if its assets have names. Stacks stay arrays."""
    return matrix if labels is None or matrix.ndim != 2 else pd.DataFrame(matrix, labels, labels)


def diagonals(matrices: Array) -> Array:
    """A view of each matrix's diagonal, writable if the matrices are."""
    return np.einsum("...ii->...i", matrices)


def upper_entries(matrices: Array) -> Array:
    """The d (d - 1) / 2 entries above each diagonal, in SciPy's condensed order."""
    above = np.flatnonzero(~np.tri(matrices.shape[-1], dtype=bool))
    return matrices.reshape(*matrices.shape[:-2], -1).take(above, axis=-1)


def to_correlation(covariances: Array) -> Array:
    """diag(S)^(-1/2) S diag(S)^(-1/2), exactly symmetric and with an exact unit diagonal."""
    scales = diagonals(covariances) ** -0.5
    correlations = (covariances + covariances.mT) * (scales[..., None] * scales[..., None, :] / 2)
    diagonals(correlations)[:] = 1
    return correlations


def _parts(matrices: Array) -> Iterator[Array]:
    stack = matrices.reshape(-1, *matrices.shape[-2:])
    return (stack[rows] for rows in batches(len(stack), stack[0].size))


def _aligned(matrix: Matrices, labels: Assets, name: str) -> Matrices:
    if not isinstance(matrix, pd.DataFrame) or matrix.shape[0] != matrix.shape[1]:
        return matrix
    if isinstance(matrix.index, pd.RangeIndex):  # unnamed rows follow the columns
        matrix = matrix.set_axis(matrix.columns)
    rows_matched: pd.DataFrame = match_columns(matrix.T, labels, f"{name}'s index")
    return match_columns(rows_matched.T, labels, name)
