"""Checks and small operations on stacks of symmetric matrices."""

from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array, as_finite, column_labels, match_columns

TOLERANCE = 1e-6  # lets through matrices that were stored in single precision


def as_symmetric(values: Any, name: str, labels: list[Any] | None = None) -> Array:
    """One finite symmetric (d, d) matrix or an (n, d, d) stack. Labels are matched by name."""
    labels = labels or asset_labels(values)
    if isinstance(values, pd.DataFrame):
        values = _aligned(values, labels, name)
    elif asset_labels(values) is not None:
        values = [_aligned(matrix, labels, name) for matrix in values]
    matrices = as_finite(values, name)
    if matrices.ndim not in (2, 3) or matrices.shape[-1] != matrices.shape[-2] or not matrices.size:
        raise ValueError(
            f"{name} has shape {matrices.shape}; pass a square matrix or an (n, d, d) stack."
        )
    gap = np.abs(matrices - matrices.mT).max()
    if gap > TOLERANCE * max(matrices.max(), -matrices.min()):
        raise ValueError(
            f"{name} is not symmetric: it differs from its transpose by {gap:.3g}; "
            "pass (A + A.T) / 2 if that is what you mean."
        )
    return (matrices + matrices.mT) / 2 if gap else matrices


def as_correlations(values: Any, name: str, min_size: int = 2) -> Array:
    """An (n, d, d) stack of symmetric matrices with unit diagonal and entries in [-1, 1]."""
    matrices = as_symmetric(values, name)
    size = matrices.shape[-1]
    if size < min_size:
        raise ValueError(f"{name} is {size} x {size}; pass at least {min_size} assets.")
    excess = max(np.abs(diagonals(matrices) - 1).max(), matrices.max() - 1, -1 - matrices.min())
    if excess > TOLERANCE:
        raise ValueError(
            f"{name} is {excess:.3g} away from a unit diagonal and entries in [-1, 1]; pass "
            "correlations, not covariances, or repair them with nearest_correlation."
        )
    return matrices.reshape(-1, size, size)


def cholesky(matrices: Array, name: str) -> Array:
    """Lower Cholesky factors of matrices that have to be positive definite."""
    try:
        return np.asarray(np.linalg.cholesky(matrices), np.float64)
    except np.linalg.LinAlgError:
        raise ValueError(
            f"{name} is not positive definite: its smallest eigenvalue is "
            f"{np.linalg.eigvalsh(matrices).min():.3g}; repair it with nearest_correlation."
        ) from None


def asset_labels(values: Any) -> list[Any] | None:
    """The assets that name a DataFrame, or the first DataFrame in a list."""
    frames = values if isinstance(values, list | tuple) else [values]
    return next((labels for labels in map(column_labels, frames) if labels is not None), None)


def labelled(matrix: Array, labels: list[Any] | None) -> Any:
    """One matrix as a DataFrame if its assets have names. Stacks stay arrays."""
    return matrix if labels is None or matrix.ndim != 2 else pd.DataFrame(matrix, labels, labels)


def diagonals(matrices: Array) -> Array:
    """A view of each matrix's diagonal, writable if the matrices are."""
    return np.einsum("...ii->...i", matrices)


def upper_entries(matrices: Array) -> Array:
    """The d (d - 1) / 2 entries above each diagonal, in SciPy's condensed order."""
    size = matrices.shape[-1]
    above = np.flatnonzero(np.triu(np.ones((size, size), bool), 1))
    return matrices.reshape(*matrices.shape[:-2], -1).take(above, axis=-1)


def to_correlation(covariances: Array) -> Array:
    """diag(S)^(-1/2) S diag(S)^(-1/2), exactly symmetric and with an exact unit diagonal."""
    scales = diagonals(covariances) ** -0.5
    correlations = (covariances + covariances.mT) * (scales[..., None] * scales[..., None, :] / 2)
    diagonals(correlations)[:] = 1
    return correlations


def _aligned(matrix: Any, labels: list[Any] | None, name: str) -> Any:
    if not isinstance(matrix, pd.DataFrame) or matrix.shape[0] != matrix.shape[1]:
        return matrix
    if isinstance(matrix.index, pd.RangeIndex):  # unnamed rows follow the columns
        matrix = matrix.set_axis(matrix.columns)
    return match_columns(match_columns(matrix.T, labels, f"{name}'s index").T, labels, name)
