"""A record in units of order one, with the operators that every method applies to it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.record import Record
from .._noise.variance import white_variance
from .._numerics.arrays import magnitude
from .._terms.right_side import Path
from .clock import Clock


class Frame(NamedTuple):
    """Time is counted in mean steps, and each channel in units of its largest size."""

    states: Float[Array, "states n"]
    inputs: Float[Array, "inputs n"]
    times: Float[Array, " n"]
    weights: Float[Array, "states n"]
    channel_units: Float[Array, " channels"]
    clock: Clock

    @staticmethod
    def of(record: Record, clock: Clock) -> "Frame":
        units, states = magnitude(record.values), len(record.weights)
        values, weights = record.values / units[:, None], record.weights / jnp.max(record.weights)
        return Frame(values[:states], values[states:], record.times, weights, units, clock)

    def input_variance(
        self, jacobian: Float[Array, "variables states n"]
    ) -> Float[Array, "states n"]:
        """The variance that noise in the inputs puts into each identity."""
        by_input = jacobian[len(jacobian) - len(self.inputs) :] * self.clock.steps
        squares = self.clock.roughness.apply(self.inputs) ** 2
        return jnp.tensordot(white_variance(squares, self.clock.rough_samples), by_input**2, 1)

    def path(self, states: Float[Array, "states n"]) -> Path:
        """The states, their velocities in a second-order equation, and the inputs."""
        units, inputs = jnp.split(self.channel_units, [len(states)])
        if (slope := self.clock.slope) is not None:
            # Padding has no velocity, and zero might be where a term is singular.
            moving = jnp.any(slope.weights != 0, axis=0)
            states = jnp.concatenate([states, jnp.where(moving, slope.apply(states), 1)])
            units = jnp.append(units, units / self.clock.unit)
        return Path(jnp.concatenate([states, self.inputs]), jnp.append(units, inputs), self.times)

    @property
    def rate_units(self) -> Float[Array, " states"]:
        """The unit of each equation's left side."""
        return self.channel_units[: len(self.states)] / self.clock.unit**self.clock.order
