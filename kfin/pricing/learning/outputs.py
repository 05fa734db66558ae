"""Kernel fits of an engine's many outputs, each on the columns that it reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kfin.checks import Array, Table, as_matrix
from kfin.parallel import progress
from kfin.rkhs.regression import KernelRegressor
from kfin.storage import storable

_QUADRATIC_COLUMNS = 3  # up to here a quadratic trend is cheap, and steadies gammas against noise


class Piece(NamedTuple):
    """A fit of some outputs on some columns."""

    outputs: np.ndarray
    columns: np.ndarray
    model: KernelRegressor


@storable()
@dataclass(frozen=True, eq=False)
class OutputFits:
    """One of `models` for each distinct row of `reads`, (P, D). It is called as they are."""

    reads: np.ndarray
    models: list[KernelRegressor]

    def predict(self, Z: Table) -> Array:
        return self._gather("predict", 0, Z)

    def gradient(self, Z: Table) -> Array:
        return self._gather("gradient", 1, Z)

    def hessian(self, Z: Table) -> Array:
        return self._gather("hessian", 2, Z)

    def _gather(self, method: str, order: int, Z: Table) -> Array:
        count, width = self.reads.shape
        points = as_matrix(Z, "Z", width=width)
        whole = np.zeros((len(points), count, *[width] * order))
        for outputs, columns, model in pieces(self):
            part = getattr(model, method)(points[:, columns])
            whole[np.ix_(np.arange(len(points)), outputs, *[columns] * order)] = part
        return whole


def _groups(reads: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    patterns, owners = np.unique(reads, axis=0, return_inverse=True)
    return [(np.flatnonzero(owners == n), np.flatnonzero(row)) for n, row in enumerate(patterns)]


def fit_outputs(
    points: Array, prices: Array, reads: np.ndarray, noise: Array, kernel: str = "auto"
) -> KernelRegressor | OutputFits:
    """One regressor if every output reads every column."""

    def fit(X: Array, y: Array) -> KernelRegressor:
        degree = 2 if noise.any() and X.shape[1] <= _QUADRATIC_COLUMNS else 1
        return KernelRegressor(kernel, degree=degree, n_centres=len(X)).fit(X, y)

    if reads.all():
        return fit(points, prices)
    groups = progress(_groups(reads), "Fitting")
    return OutputFits(reads, [fit(points[:, own], prices[:, outputs]) for outputs, own in groups])


def pieces(model: KernelRegressor | OutputFits) -> Iterator[Piece]:
    """The regressors of either kind of fit."""
    if isinstance(model, OutputFits):
        for group, part in zip(_groups(model.reads), model.models, strict=True):
            yield Piece(*group, part)
    else:
        yield Piece(np.arange(np.size(model.loo_error_)), np.arange(model.n_features_in_), model)
