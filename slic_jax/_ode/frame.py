"""A record in units of order one, with the operators that every method applies to it."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.record import Record
from .._numerics.arrays import magnitude
from .._numerics.smoothing import robust_variance
from .._terms.basis import Basis
from .clock import Clock


class Frame(eqx.Module):
    """Time is counted in mean steps, and each channel in units of its largest size."""

    states: Float[Array, "states n"]
    inputs: Float[Array, "inputs n"]
    times: Float[Array, " n"]
    weights: Float[Array, "states n"]
    channel_units: Float[Array, " channels"]
    clock: Clock
    basis: Basis = eqx.field(static=True)

    @staticmethod
    def of(record: Record, clock: Clock, basis: Basis) -> "Frame":
        units, states = magnitude(record.values), len(record.weights)
        values, weights = record.values / units[:, None], record.weights / jnp.max(record.weights)
        return Frame(values[:states], values[states:], record.times, weights, units, clock, basis)

    def input_variance(
        self, jacobian: Float[Array, "variables states n"]
    ) -> Float[Array, "states n"]:
        """The variance that noise in the inputs puts into each identity."""
        by_input = jacobian[len(jacobian) - len(self.inputs) :] * self.clock.steps
        squares = self.clock.roughness.apply(self.inputs) ** 2
        return jnp.tensordot(robust_variance(squares, self.clock.rough_samples), by_input**2, 1)

    def variables(self, states: Float[Array, "states n"]) -> Float[Array, "variables n"]:
        """The states, their velocities in a second-order equation, and the inputs."""
        if self.clock.slope is None:
            return jnp.concatenate([states, self.inputs])
        # Padding has no velocity, and zero might be where a term is singular.
        moving = jnp.any(self.clock.slope.weights != 0, axis=0)
        return jnp.concatenate(
            [states, jnp.where(moving, self.clock.slope.apply(states), 1), self.inputs]
        )

    @property
    def variable_units(self) -> Float[Array, " variables"]:
        positions, inputs = jnp.split(self.channel_units, [len(self.states)])
        return jnp.concatenate(
            [positions, *[positions / self.clock.unit] * (self.clock.order - 1), inputs]
        )

    def library(
        self, variables: Float[Array, "variables n"], parameters: Array
    ) -> Float[Array, "terms n"]:
        """The terms, in the user's units."""
        named = dict(zip(self.basis.scope.variables, variables * self.variable_units[:, None]))
        return self.basis.evaluate({"t": self.times} | named, parameters)

    @property
    def rate_units(self) -> Float[Array, " states"]:
        """The unit of each equation's left side."""
        return self.channel_units[: len(self.states)] / self.clock.unit**self.clock.order

    def jacobian(
        self,
        variables: Float[Array, "variables n"],
        parameters: Array,
        coefficients: Float[Array, "terms states"],
        every: int = 1,
    ) -> Float[Array, "variables states n"]:
        """The derivative of the right side, given the user's coefficients, by each variable.

        It is evaluated at one sample in `every`, and held in between.
        """
        thinned = dataclasses.replace(self, times=self.times[::every])
        variables = variables[:, ::every]
        scaled = (coefficients / self.rate_units).T
        rates = lambda variables: scaled @ thinned.library(variables, parameters)
        slope = lambda along: jax.jvp(
            rates, (variables,), (jnp.broadcast_to(along, variables.shape),)
        )[1]
        slopes = jax.lax.map(slope, jnp.eye(len(variables), dtype=variables.dtype)[..., None])
        # A term such as sqrt(x) has no slope at zero.
        slopes = jnp.nan_to_num(slopes, posinf=0, neginf=0)
        return jnp.repeat(slopes, every, axis=-1)[..., : len(self.times)]

    def halved(self) -> "Frame":
        """The frame with a sample inserted halfway along every step."""
        clock = self.clock
        steps = clock.steps * clock.unit / 2
        return Frame(
            clock.with_midpoints(self.states),
            clock.with_midpoints(self.inputs),
            jnp.stack([self.times, self.times + steps], axis=-1).ravel(),
            jnp.repeat(self.weights, 2, axis=1),
            self.channel_units,
            Clock.of(jnp.repeat(steps, 2), clock.order),
            self.basis,
        )
