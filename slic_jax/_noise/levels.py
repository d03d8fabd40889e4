"""The noise that a model reports."""

from typing import NamedTuple

from jaxtyping import Array, Float


class Noise(NamedTuple):
    """Typical sizes for each state, in the user's units. Zero where the data shows none."""

    measurement: Float[Array, " states"]
    """The standard deviation of a reading's error."""
    process: Float[Array, " states"]
    """g in dx = f dt + g dW, or in x[k+1] = f + g·w."""
