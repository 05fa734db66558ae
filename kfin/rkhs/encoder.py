"""The paper's encoder and decoder: kernel maps both ways between two samples."""

from typing import Any, Self

import numpy as np
import pandas as pd

from kfin.checks import Array, Seed, as_matrix, check_choice, check_fitted, column_labels
from kfin.rkhs.kernel_map import KernelMap, energy_matrix, standardise
from kfin.rkhs.kernels import KERNELS
from kfin.rkhs.permutations import (
    COSTS,
    check_point_count,
    energy_permutation,
    leading_transport,
    transport_permutation,
)
from kfin.storage import storable


@storable()
class _Side:
    """The units, labels and shape of one of the two spaces."""

    def __init__(self, values: Any, name: str) -> None:
        self.name, self.columns = name, column_labels(values)
        self.is_vector = np.ndim(values) == 1
        _, self.mean, self.scale = standardise(as_matrix(self._table(values), name, min_rows=2))

    def _table(self, values: Any) -> Any:
        return np.asarray(values)[:, None] if self.is_vector and np.ndim(values) == 1 else values

    def read(self, values: Any) -> Array:
        rows = as_matrix(self._table(values), self.name, columns=self.columns, width=len(self.mean))
        return (rows - self.mean) / np.where(self.scale > 0, self.scale, np.inf)

    def write(self, standard: Array, source: Any) -> Any:
        rows = standard * self.scale + self.mean
        index = source.index if isinstance(source, pd.DataFrame | pd.Series) else None
        if self.is_vector:
            return rows[:, 0] if index is None else pd.Series(rows[:, 0], index)
        if self.columns is None and index is None:
            return rows
        return pd.DataFrame(rows, index, self.columns)


@storable()
class KernelEncoder:
    """Decode ``p -> k(p, P) k(P, P)^-1 X[sigma]`` (3.2), and encode the other way.

    Columns are standardised first. A permutation parts each row of X from its own P, so a decoded
    point need not have the value asked for. To invert a pricer, use `kfin.reverse_stress`.

    Parameters
    ----------
    permutation : {"energy", "transport", "identity"}
        The gradient-energy permutation (3.4), the transport (3.3), or none: the direct inverse
        (3.1). The paper defines (3.3) between equal dimensions. Between others, it is applied here
        to the leading principal components, with the squared distance.
    cost : {"squared", "discrepancy"}
        The distance in (3.3).
    kernel : str
    rng : seed or numpy.random.Generator

    Attributes
    ----------
    permutation_ : (N,) array
        Row n of P is paired with row ``permutation_[n]`` of X.
    energy_ : float
        The gradient energy (3.4) of the decoder, in standardised units.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> encoder = KernelEncoder(rng=0).fit(X, X.sum(axis=1))
    >>> bool(np.allclose(encoder.decode(encoder.encode(X)), X, atol=1e-4))
    True
    """

    def __init__(
        self,
        permutation: str = "energy",
        *,
        cost: str = "squared",
        kernel: str = "exponential",
        rng: Seed = None,
    ) -> None:
        choices = ("energy", "transport", "identity")
        self.permutation = check_choice(permutation, "permutation", choices)
        self.cost = check_choice(cost, "cost", COSTS)
        self.kernel = check_choice(kernel, "kernel", KERNELS)
        self.rng = rng

    def fit(self, X: Any, P: Any) -> Self:
        """Learn both maps from points X, (N, D), and their codes P, (N,) or (N, K)."""
        self.points_, self.codes_ = _Side(X, "X"), _Side(P, "P")
        points, codes = self.points_.read(X), self.codes_.read(P)
        if len(points) != len(codes):
            raise ValueError(f"X has {len(points)} rows and P {len(codes)}; pass one code per row.")
        check_point_count(len(points))
        energy = energy_matrix(codes, self.kernel)

        def energy_of(order: Any) -> float:
            return float(np.vdot(points[order], energy @ points[order]))

        order = np.arange(len(points))
        if self.permutation == "energy":
            start = min(order, leading_transport(codes, points), key=energy_of)
            order = energy_permutation(energy, points, start, self.rng)
        elif self.permutation == "transport" and points.shape == codes.shape:
            order = transport_permutation(codes, points, self.cost, self.kernel)
        elif self.permutation == "transport":
            if self.cost != "squared":
                raise ValueError(f"cost is {self.cost!r}; unequal dimensions need 'squared'.")
            order = leading_transport(codes, points)
        self.permutation_, self.energy_ = order, energy_of(order)
        self.encoder_ = KernelMap(points[order], codes, self.kernel)
        self.decoder_ = KernelMap(codes, points[order], self.kernel)
        return self

    def encode(self, X: Any) -> Any:
        """The codes of new points."""
        check_fitted(self, "decoder_")
        return self.codes_.write(self.encoder_(self.points_.read(X)), X)

    def decode(self, P: Any) -> Any:
        """The points that new codes stand for."""
        check_fitted(self, "decoder_")
        return self.points_.write(self.decoder_(self.codes_.read(P)), P)
