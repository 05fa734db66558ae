"""Prices to noise, new noise, and back to prices."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from kfin.checks import (
    Array,
    Seed,
    as_finite,
    as_matrix,
    check_choice,
    check_count,
    check_fitted,
    check_result_size,
)
from kfin.compiled import over_row_blocks
from kfin.parallel import progress
from kfin.series.maps import Map, as_history, check_varies
from kfin.series.noise import NOISE_SOURCES, noise_source
from kfin.storage import storable

MIN_PRICES = 20
_BLOCK_VALUES = 2**19  # paths are made in blocks, so that memory stays near the result's size
_KERNEL_PAIRS_PER_VALUE = 16  # the work of one value, in the unit that decides on threads


@storable()
class PathModel:
    r"""New paths :math:`\tilde X = F^{-1}(\tilde\varepsilon)` from an invertible map :math:`F`.

    The maps take the history to noise, one asset at a time. One generator learns the joint law of
    that noise, and with it the dependence between assets.

    Parameters
    ----------
    maps : sequence of maps
        Applied in order, such as ``[LogReturns(), Garch(1, 1)]``. Any object with
        ``forward(series)`` and ``inverse(noise, past)`` will do; ``fit(series)`` is optional.
    noise : {"kernel", "gaussian", "student", "bootstrap"} or generator
        The source of new noise. A generator has ``fit(rows)`` and ``sample(n, rng=)``.
    rng : seed or numpy.random.Generator
        For the fit, and for the calls that are given none.

    Attributes
    ----------
    prices_ : (T, D) DataFrame
        The history. Its columns label the last axis of all paths.
    maps_ : list
        Fitted copies of `maps`.
    noise_ : (T - lag, D) DataFrame
        The historical noise.

    Examples
    --------
    >>> from kfin.series import Garch, LogReturns
    >>> returns = 0.01 * np.random.default_rng(0).standard_t(5, (300, 2))
    >>> prices = 100 * np.exp(returns.cumsum(axis=0))
    >>> model = PathModel([LogReturns(), Garch(1, 1)], rng=0).fit(prices)
    >>> model.sample(1000, horizon=10).shape
    (1000, 11, 2)
    >>> np.allclose(model.replay(model.noise_), prices, rtol=1e-10)
    True
    """

    def __init__(self, maps: Sequence[Map], noise: Any = "kernel", *, rng: Seed = None) -> None:
        if not isinstance(maps, Sequence) or not all(_has(m, "forward", "inverse") for m in maps):
            raise ValueError(
                f"maps is {maps!r}; pass a list of objects with forward and inverse methods, "
                "such as [LogReturns(), Garch(1, 1)]."
            )
        self.maps, self.noise = list(maps), _checked_source(noise)
        self.rng = np.random.default_rng(rng)

    def fit(self, prices: Any) -> Self:
        """Fit the maps, then the noise source, to (T, D) prices with the oldest date first."""
        history = as_history(prices, "prices", MIN_PRICES)
        check_varies(history, "prices")
        maps, series = [copy.deepcopy(step) for step in self.maps], history
        for step in maps:
            if hasattr(step, "fit"):
                step.fit(series)
            series = _checked_image(step, series)
        check_varies(series, "The noise left by the maps")
        self.generator_ = self._fitted_source(series)
        self.prices_, self.maps_, self.noise_ = history, maps, series
        return self

    def with_noise(self, noise: Any) -> Self:
        """A model with the same fitted maps and another noise source."""
        check_fitted(self, "noise_")
        other = copy.copy(self)
        other.noise, other.rng = _checked_source(noise), copy.deepcopy(self.rng)
        other.generator_ = other._fitted_source(self.noise_)
        return other

    def sample(self, n_paths: int, horizon: int, *, rng: Seed = None) -> Array:
        """Forecast paths, from the last close and the state (such as the variance) it leaves.

        Returns
        -------
        (n_paths, horizon + 1, D) array
            Prices; step 0 is the last close.
        """
        check_fitted(self, "noise_")
        return self._simulate(n_paths, check_count(horizon, "horizon"), 0, 1, rng)

    def resample(self, n_paths: int, *, rng: Seed = None) -> Array:
        """Other histories on the same dates, from the same first prices: (n_paths, T, D)."""
        check_fitted(self, "noise_")
        steps = len(self.noise_)
        return self._simulate(n_paths, steps, steps, len(self.prices_) - steps, rng)

    def replay(self, noise: Any) -> pd.DataFrame:
        """The history that noise shaped like `noise_` would have given: :math:`F^{-1}`."""
        check_fitted(self, "noise_")
        rows = as_matrix(noise, "noise", columns=list(self.noise_), width=self.noise_.shape[1])
        if len(rows) != len(self.noise_):
            raise ValueError(f"noise has {len(rows)} rows; pass {len(self.noise_)}, like noise_.")
        history = np.array(self.prices_)
        pasts = [stage[: -len(rows)] for stage in _stages(self.maps_, history)]
        history[-len(rows) :] = _invert(self.maps_, rows[None], pasts)[0]
        return pd.DataFrame(history, self.prices_.index, self.prices_.columns)

    def _simulate(self, n_paths: int, steps: int, rewind: int, n_known: int, rng: Seed) -> Array:
        """Paths that start `rewind` dates before the last, led by `n_known` historical prices."""
        n_paths, n_assets = check_count(n_paths, "n_paths"), self.prices_.shape[1]
        check_result_size(n_paths, n_known + steps, n_assets)
        rng = self.rng if rng is None else np.random.default_rng(rng)
        history = np.array(self.prices_)
        pasts = [stage[: len(stage) - rewind] for stage in _stages(self.maps_, history)]
        paths = np.empty((n_paths, n_known + steps, n_assets))
        paths[:, :n_known] = pasts[0][-n_known:]
        block = max(1, max(_BLOCK_VALUES, 2 * history.size) // (steps * n_assets))
        seeds = rng.integers(2**63, size=-(-n_paths // block))  # threads share no stream

        def fill(rows: slice) -> None:
            target, stream = (
                paths[rows, n_known:],
                np.random.default_rng(seeds[rows.start // block]),
            )
            noise = np.asarray(self.generator_.sample(len(target) * steps, rng=stream))
            target[:] = _invert(self.maps_, noise.reshape(target.shape), pasts)
            bar.update()

        with progress(seeds, "paths") as bar:
            over_row_blocks(fill, n_paths, _KERNEL_PAIRS_PER_VALUE * steps * n_assets, block)
        return paths

    def _fitted_source(self, noise: pd.DataFrame) -> Any:
        named = isinstance(self.noise, str)
        source = noise_source(self.noise, self.rng) if named else copy.deepcopy(self.noise)
        source.fit(np.array(noise, order="C"))
        return source


def _stages(maps: Sequence[Map], prices: Array) -> list[Array]:
    """The series that enters each map, then the noise."""
    series = [prices]
    for step in maps:
        series.append(np.asarray(step.forward(series[-1])))
    return series


def _invert(maps: Sequence[Map], noise: Array, pasts: Sequence[Array]) -> Array:
    """Take (n_paths, steps, D) noise back through the maps, each continuing its own past."""
    for index in reversed(range(len(maps))):
        noise = maps[index].inverse(noise, pasts[index])
    return noise


def _has(candidate: Any, *methods: str) -> bool:
    is_instance = not isinstance(candidate, type)
    return is_instance and all(callable(getattr(candidate, name, None)) for name in methods)


def _checked_source(noise: Any) -> Any:
    return noise if _has(noise, "fit", "sample") else check_choice(noise, "noise", NOISE_SOURCES)


def _checked_image(step: Map, series: pd.DataFrame) -> pd.DataFrame:
    """``step.forward(series)`` with its labels, once the inverse has been seen to undo it."""
    name, values = type(step).__name__, np.array(series, order="C")
    image = np.asarray(step.forward(values.copy()), dtype=float)
    if image.shape[1:] != values.shape[1:] or not 2 <= len(image) <= len(values):
        raise ValueError(
            f"{name}.forward took shape {values.shape} to {image.shape}; "
            "it must keep the columns, and may drop only leading rows."
        )
    lag = len(values) - len(image)
    table = pd.DataFrame(image, series.index[lag:], series.columns, copy=True)
    as_finite(table, f"The result of {name}.forward")
    error = np.abs(step.inverse(image[None], values[:lag])[0] - values[lag:]).max(axis=0)
    wrong = ~(error <= 1e-6 * np.abs(values).max(axis=0))
    if wrong.any():
        raise ValueError(
            f"{name}.inverse does not undo its forward for the assets "
            f"{list(series.columns[wrong][:10])}: it is off by {error.max():.3g}. Correct the map."
        )
    return table
