"""The targets or losses that a user asks for, checked."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from kfin.arrays import Array, Table, as_finite, match_columns
from kfin.checks import check_limit

MAX_STRESS_TARGETS = 100_000  # targets in one reverse stress test


def row_labels(asked: Table, count: int) -> pd.Index | None:
    """The labels of the `count` answers, if what was asked has any."""
    named = isinstance(asked, pd.DataFrame | pd.Series) and len(asked) == count
    return pd.DataFrame(asked).index if named else None


def targets_or_losses(targets: Table | None, losses: Table | None) -> tuple[str, Table]:
    """The name and the values of whichever was given, with the checks that need no price."""
    name = "targets" if losses is None else "losses"
    asked = targets if losses is None else losses
    if asked is None or (targets is not None and losses is not None):
        raise ValueError("Pass either targets or losses.")
    values = np.atleast_1d(as_finite(asked, name))
    check_limit(len(values), "The number of targets", MAX_STRESS_TARGETS, "pass them in batches")
    if losses is not None and (values < 0).any():
        raise ValueError(f"losses holds {values.min():g}; pass amounts lost, which are positive.")
    return name, asked


def read_targets(targets: Table, count: int, labels: list[Hashable] | None, name: str) -> Array:
    """(T, P) targets for `count` instruments. The name "target" admits one row alone."""
    if isinstance(targets, pd.DataFrame) or (isinstance(targets, pd.Series) and count > 1):
        targets = match_columns(targets, labels, name)
    values = as_finite(targets, name)
    single = name == "target"
    rows = values.reshape(-1, 1) if count == 1 and values.ndim < 2 else np.atleast_2d(values)
    if rows.shape[1:] != (count,) or not len(rows) or (single and len(rows) > 1):
        raise ValueError(
            f"{name} has shape {values.shape}; pass {count} value(s), one per instrument"
            + ("." if single else ", for each of one or more targets.")
        )
    return rows
