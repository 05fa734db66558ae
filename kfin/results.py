"""What models and results share: they print their settings, show as a table and carry labels."""

import importlib
import inspect
import re
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Labels

_SHOWN_ROWS, _SHOWN_COLUMNS = 60, 24
_SETTING_WIDTH = 80  # characters; a longer setting prints as its type and size


def number(value: float) -> str:
    """Four significant digits, or whole units from a thousand up, as money is written."""
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def as_text(table: pd.DataFrame) -> str:
    """A table for a terminal."""
    with pd.option_context("display.max_colwidth", None):
        return table.to_string(float_format=number, max_rows=_SHOWN_ROWS, max_cols=_SHOWN_COLUMNS)


def as_html(table: pd.DataFrame) -> str:
    """A table for a notebook, in which labels stay text and are never typeset as maths."""
    with pd.option_context("display.max_colwidth", None):
        page = table.to_html(
            float_format=number, max_rows=_SHOWN_ROWS, max_cols=_SHOWN_COLUMNS, border=0
        )
    return f'<div class="mathjax_ignore tex2jax_ignore" style="overflow-x:auto">{page}</div>'


class Model:
    """Mixin for models, which keep each argument of their constructor under its name."""

    def settings(self) -> dict[str, object]:
        """The constructor's arguments."""
        names = inspect.signature(type(self)).parameters
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def summary(self) -> pd.DataFrame:
        """The model as one table."""
        shown = {name: _setting(value) for name, value in self.settings().items()}
        return pd.Series(shown, dtype=object).to_frame(type(self).__name__)

    def __repr__(self) -> str:
        shown = (f"{name}={_setting(value)}" for name, value in self.settings().items())
        return f"{type(self).__name__}({', '.join(shown)})"


def _setting(value: object) -> str:
    if inspect.isroutine(value):
        return value.__name__
    text = re.sub(r"( object)? at 0x[0-9A-Fa-f]+", "", repr(value))
    are_models = isinstance(value, list | tuple) and all(isinstance(v, Model) for v in value)
    if are_models or isinstance(value, Model) or (len(text) <= _SETTING_WIDTH and "\n" not in text):
        return text
    return f"<{type(value).__name__}{f' of {len(value):,}' if hasattr(value, '__len__') else ''}>"


class ShownAsTable:
    """Mixin for ``@dataclass(frozen=True, repr=False)`` results that define `summary`."""

    def summary(self) -> pd.DataFrame:
        """The result as one table."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.summary())

    def _repr_html_(self) -> str:
        return as_html(self.summary())


def draw(figure: str, *results: object, **options: object) -> Any:
    """The Axes that ``"module.function"`` of `kfin.plots` draws.

    A result's ``plot`` goes through here, so that matplotlib loads only when a picture is wanted.
    """
    module, _, function = figure.rpartition(".")
    return getattr(importlib.import_module(f"kfin.plots.{module}"), function)(*results, **options)


def labelled(values: np.ndarray, *axes: Labels | None) -> pd.Series | pd.DataFrame:
    """`values` with one set of labels per axis (None numbers it).

    The last axis becomes the columns; with more than two, the others share a row MultiIndex.
    """
    indexes = [
        pd.RangeIndex(size) if labels is None else pd.Index(labels, tupleize_cols=False)
        for labels, size in zip(axes, values.shape, strict=True)
    ]
    if values.ndim == 1:
        return pd.Series(values, index=axes[0], copy=False)
    rows = axes[0] if values.ndim == 2 else pd.MultiIndex.from_product(indexes[:-1])
    return pd.DataFrame(values.reshape(-1, values.shape[-1]), rows, indexes[-1], copy=False)
