"""How every generator of correlation matrices reads its regime arguments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kfin.checks import check_choice, check_fitted
from kfin.correlation.corpus import as_regimes

UNLABELLED = ""


def training_regimes(regimes: Any, count: int) -> tuple[NDArray[np.str_], dict[str, float]]:
    """The regime of each of `count` matrices, and each regime's share of them."""
    names = np.full(count, UNLABELLED) if regimes is None else as_regimes(regimes, count)
    return names, {name: float(np.mean(names == name)) for name in np.unique(names).tolist()}


def draw_regimes(regime: Any, n: int, model: Any, rng: np.random.Generator) -> NDArray[np.str_]:
    """The regime of each of `n` samples. None mixes those in the fitted `model`'s `shares_`."""
    check_fitted(model, "shares_")
    seen = list(model.shares_)
    if regime is None:
        return rng.choice(seen, n, p=list(model.shares_.values()))
    if seen == [UNLABELLED]:
        raise ValueError("regime is given, but this model was fitted without regimes; omit it.")
    names = as_regimes(regime, n)
    for name in np.unique(names).tolist():
        check_choice(name, "regime", seen)
    return names
