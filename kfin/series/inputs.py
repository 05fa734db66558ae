"""Checks of the paths and per-asset values that the uses of a path model take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kfin.checks import Array, as_finite, match_columns


def as_paths(paths: Any, assets: Sequence[Any] | None) -> tuple[Array, list[Any]]:
    """Finite (n_paths, horizon + 1, D) prices from one spot, and the labels of their last axis."""
    values = as_finite(paths, "paths")
    if values.ndim != 3 or min(values.shape[:2]) < 2 or values.shape[2] == 0:
        raise ValueError(
            f"paths has shape {values.shape}; pass (n_paths, horizon + 1, D), as "
            "PathModel.sample gives, with at least two paths and one step."
        )
    if any(np.ptp(starts) > 1e-12 * abs(starts[0]) for starts in values[:, 0].T):
        raise ValueError("paths do not all start at the same prices; put the spot at step 0.")
    labels = list(range(values.shape[2]) if assets is None else assets)
    if len(labels) != values.shape[2] or len(set(labels)) != len(labels):
        raise ValueError(
            f"assets is {labels[:10]}; pass one distinct name for each of the "
            f"{values.shape[2]} assets of paths."
        )
    return values, labels


def per_asset(values: Any, assets: Sequence[Any], name: str) -> Array:
    """One number for each asset: in order, by name, or one for all. A dict may leave out zeros."""
    if isinstance(values, dict):
        values = pd.Series(dict.fromkeys(assets, 0.0) | values)
    numbers = as_finite(match_columns(values, assets, name), name)
    if numbers.shape not in ((), (len(assets),)):
        raise ValueError(f"{name} has shape {numbers.shape}; pass one per asset ({len(assets)}).")
    return np.broadcast_to(numbers, len(assets))


def as_weights(weights: Any, assets: Sequence[Any]) -> Array:
    """Fractions of wealth in each asset; None is the equally weighted portfolio."""
    fractions = per_asset(1 / len(assets) if weights is None else weights, assets, "weights")
    if not fractions.any():
        raise ValueError("weights are all zero; hold at least one asset.")
    return fractions
