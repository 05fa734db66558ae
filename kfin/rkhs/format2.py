"""Today's models from the state that format 2 saved."""

from collections.abc import Callable
from typing import Any, TypeAlias

from kfin.rkhs.conditioning.distributions import LocalDistribution, ResidualDistribution
from kfin.rkhs.conditioning.generator import ConditionalGenerator
from kfin.rkhs.generation.generator import KernelGenerator
from kfin.storage import restore

Old: TypeAlias = dict[str, Any]


UPGRADES: dict[str, Callable[[Old], Any]] = {
    "ConditionalGenerator": lambda old: restore(ConditionalGenerator, **old, kinds=None),
    "KernelGenerator": lambda old: restore(KernelGenerator, **old, kinds=None),
    "LocalLaw": lambda old: restore(LocalDistribution, **old),
    "ResidualLaw": lambda old: restore(ResidualDistribution, **old),
}
