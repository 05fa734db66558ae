"""What every fitted generator of correlation matrices shares."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kfin.checks import check_choice, check_count, check_result_size
from kfin.correlation.regimes import Names, as_regimes
from kfin.results import Model, check_fitted

UNLABELLED = ""


class RegimeModel(Model):
    """A model of matrices of `size_` assets, which saw each regime in its share of `shares_`."""

    size_: int
    shares_: dict[str, float]

    def summary(self) -> pd.DataFrame:
        """One row for each regime that it learned."""
        check_fitted(self)
        table = pd.DataFrame({"share of training": self.shares_, "assets": self.size_})
        return table.rename(index={UNLABELLED: "all"}).rename_axis("regime")

    def _check_request(self, n: int) -> None:
        check_fitted(self)
        check_result_size(check_count(n, "n"), self.size_, self.size_)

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
