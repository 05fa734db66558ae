"""Reverse stress tests that were saved in formats 1 and 2."""

from typing import Any

import numpy as np

from kfin.pricing.reverse.frequency import THOROUGH_CHECKS
from kfin.pricing.reverse.model import ReverseStress
from kfin.pricing.reverse.space import ScenarioSpace
from kfin.pricing.store.valuations import Valuations
from kfin.storage import restore


def space_of_format1(old: dict[str, Any]) -> ScenarioSpace:
    """It keeps its plausibility in levels."""
    return restore(ScenarioSpace, **old, logs=np.zeros(len(old["scale"]), bool), choices={})


def stress_of_format1(old: dict[str, Any]) -> ReverseStress:
    """Its paid calls were those of its design."""
    old = old | {"kinds": None, "checks": THOROUGH_CHECKS}
    if "tolerance_" not in old:
        return restore(ReverseStress, **{k: v for k, v in old.items() if not k.endswith("_")})
    prices = old["known_prices_"][:, 0] if old["is_scalar_"] else old["known_prices_"]
    calls = Valuations.of(old["space_"].scenarios(old["known_"]), prices)
    new = {"calls_": None if old["from_table_"] else calls, "in_ticks_": False, "seed_": 0}
    return stress_of_format2(old | new)


def stress_of_format2(old: dict[str, Any]) -> ReverseStress:
    """Its scenarios are put in the order of its checks, which may have been paid for."""
    if "calls_" not in old:
        return restore(ReverseStress, **old)
    calls = old["calls_"]
    order = np.random.default_rng(old["seed_"]).permutation(len(old["scenarios_"]))
    new = {
        "design_": old["known_"],
        "design_prices_": old["known_prices_"],
        "scale_": old["spread_"],
        "scenarios_": old["scenarios_"][order],
        "prices_": old["prices_"][order] if calls is None and old["surrogate_"] else None,
        "checks_": 0 if calls is None else old["checks"],
    }
    return restore(ReverseStress, **old | new)
