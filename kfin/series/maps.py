"""What a map is, and the three that have no parameters."""

from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from kfin.checks import Array, as_finite, as_matrix, check_fitted, column_labels, match_columns
from kfin.parallel import one_blas_thread
from kfin.storage import storable


class Map(Protocol):
    """An invertible step from a series towards white noise.

    A map with parameters also has ``fit(series)``, which is handed a (T, D) DataFrame.
    """

    def forward(self, series: Array) -> Array:
        """(T, D) to (T - lag, D). Each row may depend on its own and earlier dates only."""

    def inverse(self, noise: Array, past: Array) -> Array:
        """The (n_paths, steps, D) values that follow the (T, D) series `past`, given `noise`."""


def as_history(values: Any, name: str, min_rows: int) -> pd.DataFrame:
    """A finite table of at least `min_rows` dates, oldest first, with one asset per column."""
    if isinstance(values, pd.Series):
        values = values.to_frame()
    elif not isinstance(values, pd.DataFrame):
        if np.ndim(values) not in (1, 2):
            raise ValueError(f"{name} has shape {np.shape(values)}; pass dates by assets.")
        values = pd.DataFrame(values)
    table = pd.DataFrame(as_matrix(values, name, min_rows=0), values.index, values.columns)
    if len(table) < min_rows:
        raise ValueError(
            f"{name} has {len(table)} rows for the assets {list(table.columns[:10])}; "
            f"pass a history of at least {min_rows}."
        )
    dates = table.index
    is_dated = isinstance(dates, pd.DatetimeIndex | pd.PeriodIndex)
    if is_dated and not (dates.is_monotonic_increasing and dates.is_unique):
        raise ValueError(f"{name} has repeated or unsorted dates; pass each once, oldest first.")
    return table


def check_varies(table: pd.DataFrame, name: str) -> None:
    """Refuse a column that is constant up to rounding."""
    values = table.to_numpy()
    constant = np.ptp(values, axis=0) <= 1e-9 * np.abs(values).max(axis=0)
    if constant.any():
        raise ValueError(
            f"{name} is constant for the assets {list(table.columns[constant][:10])}, "
            "which leaves no noise to model; drop them."
        )


def check_positive(prices: pd.DataFrame) -> None:
    """Refuse a price that has no return."""
    for row, column in np.argwhere(prices.to_numpy() <= 0)[:1]:
        raise ValueError(
            f"The price of asset {prices.columns.tolist()[column]!r} is "
            f"{prices.iat[row, column]:g} at {prices.index[row]}; returns need positive prices. "
            "Correct it, or model the changes with Differences()."
        )


def standardised(series: pd.DataFrame) -> tuple[pd.DataFrame, Array, Array]:
    """The series in standard units, in which estimates cannot depend on the user's."""
    check_varies(series, "series")
    centre, scale = series.to_numpy().mean(axis=0), series.to_numpy().std(axis=0)
    return (series - centre) / scale, centre, scale


def labelled_like(given: Any, values: Array, table: pd.DataFrame) -> Any:
    """`values` on the last dates of `table`, if the user's input had labels."""
    if not isinstance(given, pd.DataFrame | pd.Series):
        return values
    return pd.DataFrame(values, table.index[len(table) - len(values) :], table.columns)


class CheckedMap:
    """Input checks and labels around the `_fit`, `_forward` and `_inverse` of kfin's own maps."""

    _lag = 0  # leading rows that have no image
    _min_rows = 0  # to estimate from; 0 for a map with no parameters
    _needs_positive = False

    def fit(self, series: Any) -> Self:
        """Estimate the parameters of each column of a (T, D) series."""
        table = self._table(series, f"The series given to {type(self).__name__}", self._min_rows)
        with one_blas_thread:  # or the estimates' last digits depend on the number of threads
            self._fit(table)
        self.assets_, self.n_assets_ = column_labels(series), table.shape[1]
        return self

    def forward(self, series: Any) -> Any:
        """Map a (T, D) series to its (T - lag, D) noise. A DataFrame keeps its labels."""
        table = self._table(self._matched(series, "series"), "series", self._lag)
        return labelled_like(series, self._forward(np.array(table, order="C")), table)

    def inverse(self, noise: Any, past: Any) -> Array:
        """Map noise to the values that follow `past`.

        Parameters
        ----------
        noise : (n_paths, steps, D) or (steps, D) array
        past : (T, D) array
            The series up to the start of the paths.

        Returns
        -------
        array shaped like `noise`
        """
        known = self._table(self._matched(past, "past"), "past", self._lag)
        draws = as_finite(self._matched(noise, "noise"), "noise")
        if draws.ndim not in (2, 3) or draws.shape[-1] != known.shape[1]:
            raise ValueError(
                f"noise has shape {draws.shape}; pass (n_paths, steps, {known.shape[1]})."
            )
        paths = draws if draws.ndim == 3 else draws[None]
        return self._inverse(paths, np.array(known, order="C")).reshape(draws.shape)

    def _matched(self, values: Any, name: str) -> Any:
        if self._min_rows:
            check_fitted(self, "n_assets_")
        if not hasattr(self, "n_assets_"):
            return values
        if isinstance(values, pd.DataFrame):
            values = match_columns(values, self.assets_, name)
        width = np.shape(values)[-1] if np.ndim(values) > 1 else 1
        if width != self.n_assets_:
            raise ValueError(f"{name} has {width} columns; pass {self.n_assets_}, as in fit.")
        return values

    def _table(self, values: Any, name: str, min_rows: int) -> pd.DataFrame:
        table = as_history(values, name, min_rows)
        if self._needs_positive:
            check_positive(table)
        return table

    def _fit(self, series: pd.DataFrame) -> None:
        """Nothing to estimate, unless overridden."""

    def _forward(self, series: Array) -> Array:
        raise NotImplementedError

    def _inverse(self, noise: Array, past: Array) -> Array:
        raise NotImplementedError


@storable()
class Differences(CheckedMap):
    r""":math:`\varepsilon^k = X^{k+1} - X^k`: the random walk.

    Examples
    --------
    >>> Differences().inverse([[1.0], [-3.0]], past=[[10.0]]).ravel()
    array([11.,  8.])
    """

    _lag = 1

    def _forward(self, series: Array) -> Array:
        return np.diff(series, axis=0)

    def _inverse(self, noise: Array, past: Array) -> Array:
        return past[-1] + np.cumsum(noise, axis=1)


@storable()
class LogReturns(CheckedMap):
    r""":math:`\varepsilon^k = \log(X^{k+1} / X^k)`: the geometric random walk."""

    _lag = 1
    _needs_positive = True

    def _forward(self, series: Array) -> Array:
        return np.log(series[1:] / series[:-1])

    def _inverse(self, noise: Array, past: Array) -> Array:
        paths = np.cumsum(noise, axis=1)
        np.exp(paths, out=paths)
        paths *= past[-1]
        return paths


@storable()
class SimpleReturns(CheckedMap):
    r""":math:`\varepsilon^k = X^{k+1} / X^k - 1`. A price that loses everything stays at 0."""

    _lag = 1
    _needs_positive = True

    def _forward(self, series: Array) -> Array:
        return series[1:] / series[:-1] - 1

    def _inverse(self, noise: Array, past: Array) -> Array:
        return past[-1] * np.cumprod(np.maximum(1 + noise, 0), axis=1)
