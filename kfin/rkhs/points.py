"""Evenly spread random points."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from kfin.checks import Array


def uniform_points(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Evenly spread points of the unit cube: the start of a scrambled Sobol sequence."""
    return qmc.Sobol(dimension, rng=rng).random_base2((count - 1).bit_length())[:count]


def normal_points(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Evenly spread standard normal points."""
    uniform = uniform_points(count, dimension, rng)
    return ndtri(uniform + 2.0**-31)  # Sobol points are multiples of 2**-30, zero included
