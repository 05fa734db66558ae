"""Kernel extrapolation (2.2) and its derivatives (2.3) as a scikit-learn regressor."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from kfin.checks import (
    Array,
    as_matrix,
    check_choice,
    check_count,
    check_limit,
    check_number,
    check_result_size,
    column_labels,
)
from kfin.compiled import over_row_blocks
from kfin.parallel import progress
from kfin.results import labelled
from kfin.rkhs.kernels import KERNELS
from kfin.rkhs.regression.expansion import Expansion, Inputs
from kfin.rkhs.regression.solvers import Samples, project
from kfin.rkhs.regression.tuning import LEAST_RIDGE, Search, Settings
from kfin.storage import storable

MAX_SAMPLES = 5_000_000  # rows that a kernel regression is fitted to
MAX_COLUMNS = 2_000  # inputs of a kernel regression
MAX_CENTRES = 10_000  # centres of a kernel regression, and pricer calls of a surrogate

_LARGEST_EXACT = 3_000
_DEFAULT_CENTRES = 1_000
_SEPARATE_OUTPUTS = 16  # up to this many outputs each get a structure of their own
_FEW_ROWS = 64
_BLOCK_VALUES = 2**18
_FLOAT = np.dtype(np.float64)


@storable()
class KernelRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """f(z) = k(z, Y) k(X, Y)⁻¹ f(X), equation (2.2), with a polynomial trend and self-tuning.

    With no arguments it picks the kernel, its scale, the ridge and a structure (a length per
    input, a learned metric or an additive kernel) by leave-one-out error. Exact data is
    reproduced and noisy labels are smoothed. Columns are standardised, so their units do not
    matter, and repeated points count once, with their mean label.

    Parameters
    ----------
    kernel : "auto", "gaussian", "matern", "inverse_multiquadric" or "exponential"
    length_scale : float, optional
        In standard deviations of the inputs. Giving it makes the kernel isotropic.
    regularization : float, optional
        The ridge on the Gram matrix's diagonal.
    degree : 0, 1, 2 or None
        Of the trend; None for no trend. It is lowered if there are too few points to fit it.
    structure : "auto" or "isotropic"
        ``"isotropic"`` is the plain radial kernel of the paper.
    n_centres : int, optional
        Project by least squares onto at most this many centres Y. By default all points are
        centres up to N = 3,000, and 1,000 of them past that.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(80, 2))
    >>> model = KernelRegressor().fit(X, np.sin(X[:, 0] + X[:, 1]))
    >>> model.predict([[0.2, 0.3]]).round(3), model.gradient([[0.2, 0.3]]).round(3)
    (array([0.479]), array([[0.878, 0.878]]))
    """

    def __init__(
        self,
        kernel: str = "auto",
        length_scale: float | None = None,
        regularization: float | None = None,
        degree: int | None = 1,
        structure: str = "auto",
        n_centres: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.length_scale = length_scale
        self.regularization = regularization
        self.degree = degree
        self.structure = structure
        self.n_centres = n_centres

    @classmethod
    def literal(cls) -> "KernelRegressor":
        """Equation (2.2) alone, with the authors' kernel exp(-‖x - y‖) at its best length scale."""
        return cls("exponential", regularization=0.0, degree=None, structure="isotropic")

    def fit(self, X: Any, y: Any) -> "KernelRegressor":
        """Learn from inputs X (N, D) and labels y, (N,) or (N, P)."""
        settings = self._settings()
        rows, width = (*getattr(X, "shape", ()), 0, 0)[:2]
        check_limit(rows, "The number of rows of X", MAX_SAMPLES, "fit on a sample of them")
        check_limit(width, "The number of columns of X", MAX_COLUMNS, "reduce them to factors")
        columns, outputs = column_labels(X), column_labels(y)
        X = X if columns is None else as_matrix(X, "X")
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        X, Y = _merge_repeats(X, np.asarray(y, dtype=np.float64).reshape(len(X), -1))
        inputs = Inputs.of(X, self.degree)
        x, units = inputs.standardise(X), np.where(np.ptp(Y, axis=0) > 0, Y.std(axis=0), 1.0)
        samples = Samples(x, Y / units, inputs.trend(x))
        separate = not settings.isotropic and Y.shape[1] <= _SEPARATE_OUTPUTS
        groups = np.array_split(np.arange(Y.shape[1]), Y.shape[1] if separate else 1)
        self.expansions_ = [
            self._fit_outputs(replace(samples, Y=samples.Y[:, g]), settings, inputs, units[g])
            for g in (progress(groups, "Fitting") if len(groups) > 1 else groups)
        ]
        self.output_shape_ = y.shape[1:]
        self.columns_, self.outputs_ = columns, outputs
        return self

    @property
    def loo_error_(self) -> Any:
        """The root mean square leave-one-out error, in the units of `y`: a number, or (P,)."""
        errors = [np.sqrt(np.mean(e.residuals**2, axis=0)) for e in self.expansions_]
        return np.concatenate(errors).reshape(self.output_shape_)[()]

    def _settings(self) -> Settings:
        kernel = check_choice(self.kernel, "kernel", ["auto", *KERNELS])
        isotropic = check_choice(self.structure, "structure", ["auto", "isotropic"]) != "auto"
        scale, ridge = self.length_scale, self.regularization
        if self.degree not in (None, 0, 1, 2):
            raise ValueError(f"degree is {self.degree!r}; pass 0, 1, 2 or None.")
        if self.n_centres is not None:
            count = check_count(self.n_centres, "n_centres")
            check_limit(count, "n_centres", MAX_CENTRES, "ask for fewer")
        return Settings(
            kernel=None if kernel == "auto" else kernel,
            length_scale=None
            if scale is None
            else check_number(scale, "length_scale", 0, strict=True),
            ridge=None if ridge is None else check_number(ridge, "regularization", 0),
            isotropic=isotropic or scale is not None,
        )

    def _fit_outputs(
        self, samples: Samples, settings: Settings, inputs: Inputs, units: Array
    ) -> Expansion:
        """Tune on a few hundred rows, then solve on all."""
        count, width = samples.X.shape
        centres = self.n_centres or (count if count <= _LARGEST_EXACT else _DEFAULT_CENTRES)
        tuning_rows = 1000 if count > _LARGEST_EXACT or width > 25 else 600
        tuning_rows = max(tuning_rows, min(6 * samples.trend.shape[1], _LARGEST_EXACT))
        system = Search(samples.take(samples.spread_rows(tuning_rows)), settings).best()
        if centres < count:
            ridges = list(np.geomspace(LEAST_RIDGE, 1e6, 21))
            ridges = ridges if settings.ridge is None else [max(settings.ridge, 1e-30)]
            ridge, solution = project(system.metric, ridges, samples, centres)
        else:
            if count > tuning_rows:
                search = Search(samples, settings)
                system = search.polish(search.solve(system.metric, system.ridge))
            ridge, solution = system.ridge, system.solution
        return Expansion(inputs, system.metric, ridge, solution, units)

    def predict(self, Z: Any, return_std: bool = False) -> Any:
        """Values at Z (N, D), shaped like `y`, and labelled if Z is a DataFrame.

        With `return_std`, also the expected size of their errors, label noise included.
        """
        if type(Z) is np.ndarray and not return_std and (values := self._few(Z)) is not None:
            return values
        points = self._points(Z)
        values = self._shaped(Z, self._evaluate(0, points))
        if not return_std:
            return values
        return values, self._shaped(Z, np.hstack([e.deviations(points) for e in self.expansions_]))

    def gradient(self, Z: Any) -> Any:
        """Equation (2.3): (N, D), or (N, P, D) for several outputs."""
        return self._shaped(Z, self._evaluate(1, self._points(Z)))

    def hessian(self, Z: Any) -> Any:
        """Second derivatives: (N, D, D), or (N, P, D, D) for several outputs."""
        return self._shaped(Z, self._evaluate(2, self._points(Z)))

    def describe(self) -> pd.DataFrame:
        """What the tuning chose: a row per output, or one row if the outputs share it."""
        check_is_fitted(self)
        return pd.DataFrame(
            {
                "kernel": expansion.metric.kernel,
                "blocks": len(expansion.metric.blocks),
                "axes": sum(len(block.transform) for block in expansion.metric.blocks),
                "centres": len(expansion.centres),
                "ridge": expansion.ridge,
            }
            for expansion in self.expansions_
        )

    def _few(self, Z: np.ndarray) -> Array | None:
        """The usual small call, without checks that cost more than it does. None if unusual."""
        state = self.__dict__
        if (
            state.get("output_shape_") != ()
            or Z.dtype is not _FLOAT
            or Z.shape[1:] != (state["n_features_in_"],)
            or not 0 < len(Z) <= _FEW_ROWS
        ):
            return None
        values = state["expansions_"][0].values(Z.copy())
        return None if values is None else values.ravel()

    def _points(self, Z: Any) -> Array:
        check_is_fitted(self)
        if isinstance(Z, pd.DataFrame):
            return as_matrix(Z, "Z", columns=self.columns_, width=self.n_features_in_)
        if type(Z) is np.ndarray and Z.dtype is _FLOAT and Z.shape[1:] == (self.n_features_in_,):
            return as_matrix(Z, "Z")
        return validate_data(self, Z, dtype=np.float64, reset=False)

    def _evaluate(self, order: int, points: Array) -> Array:
        count, width = points.shape
        shape = (count, int(np.prod(self.output_shape_)), *[width] * order)
        check_result_size(*shape)
        out = np.empty(shape)

        def work(rows: slice) -> None:
            Z = np.require(points[rows], requirements=["C", "W"])
            parts: Any = [
                e.derivative(order, Z) if order else e.values(Z) for e in self.expansions_
            ]
            np.concatenate(parts, axis=1, out=out[rows])

        cost = sum(len(e.centres) * len(e.metric.blocks) for e in self.expansions_)
        block = int(np.clip(_BLOCK_VALUES // out[0].size, 1, 4096))
        over_row_blocks(work, count, cost, block)
        return out

    def _shaped(self, Z: Any, values: Array) -> Any:
        """Drop the output axis if `y` had none, and label the rest if Z is labelled."""
        order = values.ndim - 2
        values = values if self.output_shape_ else values[:, 0]
        if not isinstance(Z, pd.DataFrame):
            return values
        outputs = [self.outputs_] if self.output_shape_ else []
        return labelled(values, Z.index, *outputs, *[self.columns_ or Z.columns] * order)


def _merge_repeats(X: Array, Y: Array) -> tuple[Array, Array]:
    """Distinct points and their mean labels: a twin left in would give away a point left out."""
    X, groups, sizes = np.unique(X, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(X), Y.shape[1]))
    np.add.at(sums, groups, Y)
    return X, sums / sizes[:, None]
