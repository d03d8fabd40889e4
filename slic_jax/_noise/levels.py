"""The noise that a model reports."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from .._runtime.modes import xp

# Past this many variables the products of two different ones would outnumber all other terms.
_MOST_CROSSED = 3


def pairs(variables: int) -> Int[np.ndarray, "2 products"]:
    """The terms of a diffusion, as pairs of factors. Factor zero is one, and the rest variables."""
    first, second = np.triu_indices(variables + 1)
    kept = (variables <= _MOST_CROSSED) | (first == 0) | (first == second)
    return np.stack([first[kept], second[kept]])


def products(variables: Float[Array, "variables ..."]) -> Float[Array, "products ..."]:
    factors = xp.concatenate([xp.ones_like(variables[:1]), variables])
    first, second = pairs(len(variables))
    return factors[first] * factors[second]


class Noise(NamedTuple):
    """Typical sizes for each state, in the user's units. Zero where the data shows none."""

    measurement: Float[Array, " states"]
    """The standard deviation of a reading's error."""
    process: Float[Array, " states"]
    """g in dx = f dt + g dW, or in x[k+1] = f + g·w."""
    squared: Float[Array, "products states"]
    """g², as a sum of `products`. All zero for a g that does not vary with the state."""

    @staticmethod
    def in_readings(measurement: Float[Array, " states"], variables: int) -> "Noise":
        none = xp.zeros((pairs(variables).shape[1], len(measurement)), measurement.dtype)
        return Noise(measurement, none[0], none)
