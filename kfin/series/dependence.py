"""Give noise a correlation that the user chooses, and leave each asset's own law as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from kfin.checks import Array, Table, as_finite, match_columns

MIN_DRAWS = 1024  # of each asset, for their ranks to carry a correlation

_MIN_PATHS = 200  # below which the ranks of their ends are too coarse to carry it
_FREEDOM = 7  # of the Student copula: near that of stocks' noise, so that ranks keep correlations
_ROUNDING = 1e-5  # what single precision leaves in a matrix


@dataclass(frozen=True)
class Dependence:
    """The positions of K columns, and (M, K, K) roots of their correlation matrices."""

    columns: list[int]
    roots: Array

    @classmethod
    def of(cls, correlation: Table | Sequence[pd.DataFrame], kinds: pd.Series) -> Self:
        """From one matrix or a stack, for named columns, all columns, or all those of prices."""
        if isinstance(correlation, pd.DataFrame):
            correlation = [correlation]
            if correlation[0].index.nlevels > correlation[0].columns.nlevels:
                stack = correlation[0].groupby(level=0, sort=False)
                correlation = [matrix.droplevel(0) for _, matrix in stack]
        names = None
        if isinstance(correlation, Sequence) and correlation and hasattr(correlation[0], "columns"):
            names = list(correlation[0].columns)
            if unknown := [name for name in names if name not in kinds.index]:
                raise ValueError(
                    f"correlation names {unknown[:10]}, which the model does not have."
                )
            matched = (match_columns(pd.DataFrame(m), names, "correlation") for m in correlation)
            correlation = [
                match_columns(np.transpose(matrix), names, "correlation") for matrix in matched
            ]
        matrices = as_finite(correlation, "correlation")
        if names is None:
            of_all = matrices.shape[-1:] == (len(kinds),)
            names = list(kinds.index if of_all else kinds.index[kinds == "price"])
        if matrices.ndim > 3 or matrices.shape[-2:] != (len(names),) * 2 or not matrices.size:
            raise ValueError(
                f"correlation has shape {matrices.shape}; pass ({len(kinds)}, {len(kinds)}), a "
                "stack of such matrices, or a DataFrame that names its assets."
            )
        return cls(kinds.index.get_indexer(names).tolist(), _roots(matrices))

    def impose(self, noise: Array, first_path: int, rng: np.random.Generator) -> Array:
        """(n, steps, D) noise, each column reordered so that path i has matrix i, in rotation."""
        count, rows = len(self.roots), noise.reshape(-1, noise.shape[-1])
        latent = rng.standard_normal((*noise.shape[:2], len(self.columns)))
        for path in range(min(count, len(noise))):
            latent[path::count] = latent[path::count] @ self.roots[(first_path + path) % count].T
        latent = latent.reshape(len(rows), -1) / np.sqrt(rng.chisquare(_FREEDOM, (len(rows), 1)))
        result, named = np.empty_like(rows), rows[:, self.columns]
        result[:, self.columns] = _reordered(named, latent)
        if others := sorted(set(range(rows.shape[1])) - set(self.columns)):  # they keep their link
            slopes = np.linalg.lstsq(named, rows[:, others])[0]
            moved = rows[:, others] + (result[:, self.columns] - named) @ slopes
            result[:, others] = _reordered(rows[:, others], moved)
        return result.reshape(noise.shape)


def restore_laws(paths: Array, ends: Array) -> None:
    """Give (n, last steps, D) paths the values of (n, D) `ends`, in their own order and in place.

    Maps in which an asset hears the others' shocks would else let the correlation change its law.
    The correction, a small one, is spread evenly over the steps.
    """
    if len(paths) < _MIN_PATHS:
        return
    last = paths[:, -1].copy()
    wanted, positive = _reordered(ends, last), (paths.min(axis=(0, 1)) > 0) & (ends.min(axis=0) > 0)
    ratios = np.divide(wanted, last, out=np.ones_like(last), where=positive)
    for step, share in enumerate(np.linspace(0, 1, paths.shape[1] + 1)[1:]):
        paths[:, step] = paths[:, step] * ratios**share + share * (wanted - last) * ~positive


def _roots(matrices: Array) -> Array:
    stack, identity = matrices.reshape(-1, *matrices.shape[-2:]), np.eye(matrices.shape[-1])
    roots = np.empty_like(stack)
    for i, matrix in enumerate(stack):
        where = f"correlation[{i}]" if len(stack) > 1 else "correlation"
        if np.abs(matrix - matrix.T + identity * (matrix - 1)).max() > _ROUNDING:
            raise ValueError(
                f"{where} is not symmetric with a diagonal of 1; pass correlations, not "
                "covariances or percentages."
            )
        try:
            roots[i] = np.linalg.cholesky(matrix + _ROUNDING * identity)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"{where} has a negative eigenvalue; repair it with kfin.nearest_correlation."
            ) from None
    return roots


def _reordered(values: Array, latent: Array) -> Array:
    """Each column of `values`, in the order of the same column of `latent`."""
    result = np.empty(values.shape[::-1])
    np.put_along_axis(result, np.argsort(latent.T.copy()), np.sort(values.T.copy()), axis=1)
    return result.T
