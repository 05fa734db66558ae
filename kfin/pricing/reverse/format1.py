"""Reverse stress tests that were saved in format 1. They keep their plausibility in levels."""

from typing import Any

import numpy as np

from kfin.pricing.paid import PaidCalls
from kfin.pricing.reverse.model import CHECKS, ReverseStress
from kfin.pricing.reverse.space import ScenarioSpace
from kfin.storage import restore


def _space(old: dict[str, Any]) -> ScenarioSpace:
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


UPGRADES = {"ScenarioSpace": _space, "ReverseStress": _stress}
