"""Conditional generators from format 1 files. They keep the law that they were fitted with."""

from typing import Any

import numpy as np

from kfin.rkhs.conditioning.generator import ConditionalGenerator
from kfin.rkhs.conditioning.laws import ResidualLaw
from kfin.rkhs.conditioning.trend import ConditionalMean, ConditionalScale, constant
from kfin.rkhs.scaling import Scaling
from kfin.storage import restore


def _mean(old: dict[str, Any]) -> ConditionalMean:
    flat, width = constant(old["level"]), len(old["columns"])
    everywhere, no_plane = (
        np.outer([-np.inf, np.inf], np.ones(width)),
        np.zeros((width, len(flat.level))),
    )
    return restore(ConditionalMean, **old, slopes=no_plane, box=everywhere) if width else flat


def _residual_law(old: dict[str, Any]) -> ResidualLaw:
    floors = np.split(old["smallest_scale"], len(old["scales"]))
    scales = [ConditionalScale(*pair) for pair in zip(old["scales"], floors, strict=True)]
    return restore(ResidualLaw, **old | {"scales": scales})


def _generator(old: dict[str, Any]) -> ConditionalGenerator:
    if "law_" not in old:
        return ConditionalGenerator(old["method"], latent=old["latent"], rng=old["rng"])
    x, y = (restore(Scaling, mean=old[f"{v}_mean_"], scale=old[f"{v}_scale_"]) for v in "xy")
    lowest = np.full(len(y.mean), -np.inf)
    added = {"x_scaling_": x, "y_scaling_": y, "lowest_": lowest, "levels_": {}}
    return restore(ConditionalGenerator, **old, **added)


UPGRADES = {
    "ConditionalMean": _mean,
    "ResidualLaw": _residual_law,
    "ConditionalGenerator": _generator,
}
