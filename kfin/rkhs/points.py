"""Random points: evenly spread ones, and independent ones."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from kfin.arrays import Array
from kfin.compiled import compiled

_COMPILED_DRAWS = 10_000  # for fewer, handing the generator to numba costs more than it saves


def uniform_points(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Evenly spread points of the unit cube: the start of a scrambled Sobol sequence."""
    return qmc.Sobol(dimension, rng=rng).random_base2((count - 1).bit_length())[:count]


def normal_points(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Evenly spread standard normal points."""
    uniform = uniform_points(count, dimension, rng)
    return ndtri(uniform + 2.0**-31)  # Sobol points are multiples of 2**-30, zero included


def standard_normals(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """``rng.standard_normal((count, dimension))``: the same numbers, three times as fast."""
    if count * dimension < _COMPILED_DRAWS:
        return rng.standard_normal((count, dimension))
    draws = np.empty((count, dimension))
    with rng.bit_generator.lock:
        _fill(rng, draws.ravel())
    return draws


@compiled
def _fill(rng: np.random.Generator, out: Array) -> None:
    for i in range(len(out)):
        out[i] = rng.standard_normal()
