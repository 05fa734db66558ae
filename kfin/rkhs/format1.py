"""Today's models from the attributes that format 1 saved."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from kfin.rkhs.conditioning import format1 as conditioning
from kfin.rkhs.encoder import Space
from kfin.rkhs.generation.generator import KernelGenerator
from kfin.rkhs.regression.expansion import Expansion
from kfin.rkhs.regression.samples import Trend
from kfin.rkhs.scaling import Scaling
from kfin.storage import restore

Old: TypeAlias = dict[str, Any]


def _inputs(old: Old) -> tuple[Scaling, Trend]:
    inverse = old["inverse_scale"]
    scaling = restore(Scaling, mean=old["mean"], scale=1 / np.where(inverse, inverse, np.inf))
    return scaling, restore(Trend, **old)


def _expansion(old: Old) -> Expansion:
    scaling, trend = old["inputs"]
    return restore(Expansion, **old, scaling=scaling, trend=trend, shortcuts={})


def _generator(old: Old) -> KernelGenerator:
    if "mean_" in old:
        old["scaling_"] = restore(Scaling, mean=old["mean_"], scale=old["scale_"])
        old["levels_"] = {}
    return restore(KernelGenerator, **old)


UPGRADES: dict[str, Callable[[Old], object]] = {
    **conditioning.UPGRADES,
    "Inputs": _inputs,
    "Expansion": _expansion,
    "KernelGenerator": _generator,
    "_Side": lambda old: restore(Space, **old, scaling=restore(Scaling, **old)),
}
