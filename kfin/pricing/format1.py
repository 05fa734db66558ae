"""Models that were saved in format 1."""

from typing import Any

from kfin.pricing.format2 import upgrade_surrogate
from kfin.pricing.learning.region import Region
from kfin.pricing.learning.shape import Shape
from kfin.pricing.reverse.migrations import space_of_format1, stress_of_format1
from kfin.pricing.store.valuations import Valuations
from kfin.pricing.surrogate import Surrogate
from kfin.storage import restore


def _surrogate(old: dict[str, Any]) -> Surrogate:
    """It kept no prices, and measured neither its pricer's noise nor the share it may get wrong."""
    new: dict[str, object] = {"checks": None}
    if "model_" in old:
        new |= {
            "calls_": Valuations(len(old["steps_"])),
            "deviations_": old["steps_"] / 2e-3,  # its bumps were this share of them
            "noise_": 0 * old["error_"],
            "wrong_share_": None,
            "direct_": False,
        }
    return upgrade_surrogate(old | new)


UPGRADES = {
    "ScenarioSpace": space_of_format1,
    "ReverseStress": stress_of_format1,
    "Shape": lambda old: restore(Shape, **old, levels={}),
    "Region": lambda old: restore(Region, **old, gradient_misses=old["misses"]),
    "Surrogate": _surrogate,
}
