"""Kernel fits of an engine's many outputs, each on its own active inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np

from kfin.arrays import Array, Indices, Mask, Table, as_matrix
from kfin.parallel import progress
from kfin.rkhs.regression import KernelRegressor
from kfin.rkhs.regression.expansion import Expansion
from kfin.storage import storable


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
        """Call `method` of each model, and fill in 0 for the derivatives in inactive inputs."""
        count, width = self.active.shape
        points = as_matrix(Z, "Z", width=width)
        whole = np.zeros((len(points), count, *[width] * order))
        for (outputs, columns), model in zip(_groups(self.active), self.models, strict=True):
            part = getattr(model, method)(points[:, columns])
            whole[np.ix_(np.arange(len(points)), outputs, *[columns] * order)] = part
        return whole


def _groups(active: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The outputs and the columns of each distinct set of active inputs."""
    patterns, owners = np.unique(active, axis=0, return_inverse=True)
    return [(np.flatnonzero(owners == n), np.flatnonzero(row)) for n, row in enumerate(patterns)]


def fit_outputs(
    points: Array, prices: Array, active: Mask, kernel: str = "auto"
) -> KernelRegressor | OutputFits:
    """A fit of each set of outputs on its `active` inputs; if all are, one regressor."""
    # With every point as a centre, each has a leave-one-out error.
    regressor = partial(KernelRegressor, kernel, n_centres=len(points))
    if active.all():
        return regressor().fit(points, prices)
    groups = progress(_groups(active), "Fitting")
    models = [
        regressor().fit(points[:, columns], prices[:, outputs]) for outputs, columns in groups
    ]
    return OutputFits(active, models)


def expansions(model: KernelRegressor | OutputFits) -> Iterator[tuple[Indices, Indices, Expansion]]:
    """Each kernel expansion of either kind of fit, after its outputs and its columns."""
    if isinstance(model, KernelRegressor):
        active = np.ones((np.size(model.loo_error_), model.n_features_in_), bool)
        model = OutputFits(active, [model])
    for (outputs, columns), one in zip(_groups(model.active), model.models, strict=True):
        parts = np.array_split(outputs, len(one.expansions_))
        yield from zip(parts, repeat(columns), one.expansions_)
