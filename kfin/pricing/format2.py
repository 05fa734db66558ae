"""Models that were saved in format 2, which knew no versions and no `kinds`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from kfin.pricing.approximation import Fallback, Fit
from kfin.pricing.book import BookSurrogate
from kfin.pricing.learning.error_model import SAFETY
from kfin.pricing.learning.group import relative_errors
from kfin.pricing.learning.region import large_misses
from kfin.pricing.reverse.migrations import stress_of_format2
from kfin.pricing.store.source import is_blank
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.surrogate import Surrogate
from kfin.storage import restore

Old: TypeAlias = dict[str, Any]

_RANGE = 8  # standard deviations that a factor's region spanned, as its bumps assumed


def _fit(number: int, position: Old) -> Fit:
    region = position["region"]
    parts = [] if position["noise"] else [relative_errors(position["model"], position["logged"])]
    return restore(
        Fit,
        outputs=np.array([number]),
        factors=position["inputs"][position["reads"]],
        logged=position["logged"],
        deviations=(region.high - region.low) / _RANGE,
        model=position["model"],
        region=replace(region, gradient_misses=large_misses(parts, gradients=True)),
        learned_on="",
    )


def _book(old: Old) -> BookSurrogate:
    """It had one record for each trade, with its fit and its prices."""
    new: Old = {"tolerance": None, "kinds": None}
    if "positions_" in old:
        positions = list(old["positions_"].values())
        errors = np.array([one["errors"][0] for one in positions])
        new |= {
            "names_": list(old["positions_"]),
            "desks_": [None if is_blank(one["desk"]) else one["desk"] for one in positions],
            "fits_": [_fit(number, one) for number, one in enumerate(positions)],
            "fallbacks_": [
                Fallback(one["calls"], one["inputs"], np.array([number]), exact=not one["noise"])
                for number, one in enumerate(positions)
            ],
            "trade_errors_": errors,
            "trade_noises_": np.array([one["noise"] for one in positions], float),
            "trade_failures_": np.array([one["n_failed"] for one in positions]),
            "failed_": np.empty((0, old["width_"])),
            "error_": SAFETY * float(np.linalg.norm(errors)),
            "tolerance_": np.inf,
        }
        for number in np.flatnonzero(new["trade_failures_"]):  # nobody noted where it failed
            fit = new["fits_"][number]
            new["fits_"][number] = replace(fit, region=replace(fit.region, radius=-1.0))
    return restore(BookSurrogate, **old, **new)


def upgrade_surrogate(old: Old) -> Surrogate:
    return restore(Surrogate, **old, kinds=None)


UPGRADES: dict[str, Callable[[Old], object]] = {
    "PaidCalls": lambda old: restore(Valuations, **old, identity=""),
    "Position": lambda old: old,
    "BookSurrogate": _book,
    "ReverseStress": stress_of_format2,
    "Surrogate": upgrade_surrogate,
}
