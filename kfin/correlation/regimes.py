"""The three market regimes, how calls name them, and what the generators fitted on them share."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from kfin.arrays import Array
from kfin.checks import check_choice, check_count, check_result_size
from kfin.results import Model, check_fitted, once_fitted
from kfin.seeds import Seed, as_stream

Names: TypeAlias = NDArray[np.str_]

REGIMES = ("stressed", "normal", "rally")
UNLABELLED = ""
SHARPE_EDGES = np.array([-np.inf, -0.5, 2.0, np.inf])  # of the equal-weight portfolio, annualised


def regime_of(sharpe: Array) -> Names:
    """The regime that each annualised Sharpe ratio stands for."""
    return np.array(REGIMES)[np.digitize(sharpe, SHARPE_EDGES[1:-1])]


def as_regimes(regimes: ArrayLike, count: int) -> Names:
    """One known regime for each of `count` matrices. A single name stands for all of them."""
    labels = np.asarray(regimes)
    if labels.shape not in ((), (count,)):
        raise ValueError(
            f"regimes has shape {labels.shape}; pass one for each of {count} matrices."
        )
    for label in set(labels.ravel().tolist()):
        check_choice(label, "regime", REGIMES)
    return np.broadcast_to(labels, count).astype(str)


class RegimeModel(Model):
    """A model of matrices of `size_` assets, which saw each regime in its share of `shares_`."""

    size_: int
    shares_: dict[str, float]

    @once_fitted
    def summary(self) -> pd.DataFrame:
        """One row for each regime that it learned."""
        table = pd.DataFrame({"share of training": self.shares_, "assets": self.size_})
        return table.rename(index={UNLABELLED: "all"}).rename_axis("regime")

    def _request(
        self, n: int, regime: ArrayLike | None, rng: Seed
    ) -> tuple[Names, np.random.Generator]:
        """For `n` samples that fit in memory: each one's regime, and the stream to draw from."""
        check_fitted(self)
        check_result_size(check_count(n, "n"), self.size_, self.size_)
        stream = as_stream(rng, getattr(self, "stream_", None))
        return self._regimes(regime, n, stream), stream

    def _regimes(self, regime: ArrayLike | None, n: int, rng: np.random.Generator) -> Names:
        """The regime of each of `n` samples. None mixes them as they were in training."""
        seen = list(self.shares_)
        if regime is None:
            return rng.choice(seen, n, p=list(self.shares_.values()))
        if seen == [UNLABELLED]:
            raise ValueError("regime is given, but this model was fitted without regimes; omit it.")
        names = as_regimes(regime, n)
        for name in np.unique(names).tolist():
            check_choice(name, "regime", seen)
        return names


def training_regimes(regimes: ArrayLike | None, count: int) -> tuple[Names, dict[str, float]]:
    """The regime of each of `count` matrices, and each regime's share of them."""
    names = np.full(count, UNLABELLED) if regimes is None else as_regimes(regimes, count)
    return names, {name: float(np.mean(names == name)) for name in np.unique(names).tolist()}
