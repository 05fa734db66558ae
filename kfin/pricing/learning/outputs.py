"""Kernel fits of an engine's many outputs, each on its own active inputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kfin.arrays import Array, Table, as_matrix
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
    """One of `models` for each distinct row of `active`: the (P, D) mask of active inputs."""

    active: np.ndarray
    models: list[KernelRegressor]
    _renamed = {"reads": "active"}

    def predict(self, Z: Table) -> Array:
        return self._gather("predict", 0, Z)

    def gradient(self, Z: Table) -> Array:
        return self._gather("gradient", 1, Z)

    def hessian(self, Z: Table) -> Array:
        return self._gather("hessian", 2, Z)

    def _gather(self, method: str, order: int, Z: Table) -> Array:
        """Call `method` of each piece, and fill in 0 for the derivatives in inactive inputs."""
        count, width = self.active.shape
        points = as_matrix(Z, "Z", width=width)
        whole = np.zeros((len(points), count, *[width] * order))
        for outputs, columns, model in pieces(self):
            part = getattr(model, method)(points[:, columns])
            whole[np.ix_(np.arange(len(points)), outputs, *[columns] * order)] = part
        return whole


def _groups(active: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The outputs and the columns of each distinct set of active inputs."""
    patterns, owners = np.unique(active, axis=0, return_inverse=True)
    return [(np.flatnonzero(owners == n), np.flatnonzero(row)) for n, row in enumerate(patterns)]


def fit_piece(points: Array, prices: Array, noisy: bool, kernel: str = "auto") -> KernelRegressor:
    """A regressor, with every point as a centre so that each has a leave-one-out error."""
    degree = 2 if noisy and points.shape[1] <= _QUADRATIC_COLUMNS else 1
    return KernelRegressor(kernel, degree=degree, n_centres=len(points)).fit(points, prices)


def fit_outputs(
    points: Array, prices: Array, active: np.ndarray, noisy: bool, kept: Iterable[Piece] = ()
) -> KernelRegressor | OutputFits:
    """One regressor if all inputs are active everywhere. The `kept` pieces are not fitted again."""
    if active.all():
        return fit_piece(points, prices, noisy)
    old = {piece.outputs[0]: piece.model for piece in kept}
    models = [
        old.get(outputs[0]) or fit_piece(points[:, own], prices[:, outputs], noisy)
        for outputs, own in progress(_groups(active), "Fitting")
    ]
    return OutputFits(active, models)


def pieces(model: KernelRegressor | OutputFits) -> Iterator[Piece]:
    """The regressors of either kind of fit."""
    if isinstance(model, OutputFits):
        for group, part in zip(_groups(model.active), model.models, strict=True):
            yield Piece(*group, part)
    else:
        yield Piece(np.arange(np.size(model.loo_error_)), np.arange(model.n_features_in_), model)
