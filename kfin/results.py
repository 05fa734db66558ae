"""What results share: they carry labels and show as a table."""

from typing import Any

import numpy as np
import pandas as pd


class ShownAsTable:
    """Mixin for ``@dataclass(frozen=True, repr=False)`` results that define `summary`."""

    def summary(self) -> pd.DataFrame:
        """The result as one table."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().to_string(float_format="{:.4g}".format, max_rows=40)

    def _repr_html_(self) -> str:
        return self.summary().to_html(float_format="{:.4g}".format, max_rows=40, border=0)


def labelled(values: np.ndarray, *axes: Any) -> pd.Series | pd.DataFrame:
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
