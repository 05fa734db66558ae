"""Models that were saved in format 1."""

from typing import Any

import numpy as np

from kfin.pricing.learning.design import Shape
from kfin.pricing.learning.region import Region
from kfin.pricing.record import PaidCalls
from kfin.pricing.reverse.model import CHECKS, ReverseStress
from kfin.pricing.reverse.space import ScenarioSpace
from kfin.pricing.surrogate import Surrogate
from kfin.storage import restore


def _surrogate(old: dict[str, Any]) -> Surrogate:
    """It kept no prices, and measured neither its pricer's noise nor the share it may get wrong."""
    new: dict[str, object] = {"checks": None}
    if "model_" in old:
        new |= {
            "calls_": PaidCalls(len(old["steps_"])),
            "spreads_": old["steps_"] / 2e-3,  # its bumps were this share of a standard deviation
            "noise_": 0 * old["error_"],
            "wrong_share_": None,
            "direct_": False,
        }
    return restore(Surrogate, **old, **new)


def _space(old: dict[str, Any]) -> ScenarioSpace:
    """It keeps its plausibility in levels."""
    return restore(ScenarioSpace, **old, logs=np.zeros(len(old["scale"]), bool), choices={})


def _stress(old: dict[str, Any]) -> ReverseStress:
    new = {"kinds": None, "checks": CHECKS}
    if "tolerance_" not in old:
        settings = {name: value for name, value in old.items() if not name.endswith("_")}
        return restore(ReverseStress, **settings, **new)
    calls = None
    if not old["from_table_"]:
        calls, prices = PaidCalls(len(old["origin_"])), old["known_prices_"]
        calls.keep(
            old["space_"].scenarios(old["known_"]), prices[:, 0] if old["is_scalar_"] else prices
        )
    return restore(ReverseStress, **old, **new, calls_=calls, in_ticks_=False, seed_=0)


UPGRADES = {
    "ScenarioSpace": _space,
    "ReverseStress": _stress,
    "Shape": lambda old: restore(Shape, **old, levels={}),
    "Region": lambda old: restore(Region, **old, slope_misses=old["misses"]),
    "Surrogate": _surrogate,
}
