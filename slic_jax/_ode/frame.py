"""A record in units of order one, with the operators that every method applies to it."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics.arrays import divide, magnitude, shifts
from .._numerics.smoothing import robust_variance, smooth_channels
from .._numerics.stencils import Nodes, Stencil, identities
from .._terms.basis import Basis
from .record import Record

# The difference between quadratures on five and six points, per unit-gain sixth difference.
QUADRATURE_ERROR = 0.23


class Frame(eqx.Module):
    """Time is counted in mean steps, and each channel in units of its largest size."""

    states: Float[Array, "states n"]
    inputs: Float[Array, "inputs n"]
    times: Float[Array, " n"]
    steps: Float[Array, " n"]
    weights: Float[Array, "states n"]
    channel_units: Float[Array, " channels"]
    time_unit: Float[Array, ""]
    difference: Stencil
    """D in the identities D x = A f."""
    integral: Stencil
    """A in the identities D x = A f."""
    slope: Stencil | None
    """What turns positions into velocities, in a second-order equation."""
    roughness: Stencil
    """Sixth differences, at unit gain for white noise."""
    basis: Basis = eqx.field(static=True)
    order: int = eqx.field(static=True)

    @staticmethod
    def of(record: Record, basis: Basis, order: int, units: Array | None = None) -> "Frame":
        time_unit = divide(jnp.sum(record.steps), jnp.sum(record.steps > 0))
        steps = divide(record.steps, time_unit)
        units = magnitude(record.values) if units is None else units
        values, states = record.values / units[:, None], len(record.weights)
        nodes = Nodes.around(steps, range(-3, 4))
        return Frame(
            values[:states], values[states:], record.times, steps,
            record.weights / jnp.max(record.weights), units, time_unit,
            *identities(steps, order), nodes.slope() if order == 2 else None,
            nodes.highest_difference(), basis, order,
        )  # fmt: skip

    @property
    def valid(self) -> Float[Array, " n"]:
        """One at each sample whose identity holds, and zero at breaks."""
        return (self.difference.weights[-1] != 0).astype(self.steps.dtype)

    @property
    def rough_samples(self) -> Float[Array, " n"]:
        """One at each sample that has a sixth difference."""
        return jnp.any(self.roughness.weights != 0, axis=0).astype(self.steps.dtype)

    def mean(self, signals: Float[Array, "k n"]) -> Float[Array, " k"]:
        return divide(jnp.sum(signals * self.valid, axis=1), jnp.sum(self.valid))

    def spread(self, signals: Float[Array, "k n"]) -> Float[Array, " k"]:
        """Each signal's variance over the record."""
        return self.mean((signals - self.mean(signals)[:, None]) ** 2)

    def input_variance(
        self, jacobian: Float[Array, "variables states n"]
    ) -> Float[Array, "states n"]:
        """The variance that noise in the inputs puts into each identity."""
        by_input = jacobian[len(jacobian) - len(self.inputs) :] * self.steps
        squares = self.roughness.apply(self.inputs) ** 2
        return jnp.tensordot(robust_variance(squares, self.rough_samples), by_input**2, 1)

    def variables(self, states: Float[Array, "states n"]) -> Float[Array, "variables n"]:
        """The states, their velocities in a second-order equation, and the inputs."""
        if self.slope is None:
            return jnp.concatenate([states, self.inputs])
        # Padding has no velocity, and zero might be where a term is singular.
        moving = jnp.any(self.slope.weights != 0, axis=0)
        return jnp.concatenate(
            [states, jnp.where(moving, self.slope.apply(states), 1), self.inputs]
        )

    @property
    def variable_units(self) -> Float[Array, " variables"]:
        positions, inputs = jnp.split(self.channel_units, [len(self.states)])
        return jnp.concatenate(
            [positions, *[positions / self.time_unit] * (self.order - 1), inputs]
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
        return self.channel_units[: len(self.states)] / self.time_unit**self.order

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
        library = jax.linearize(lambda v: thinned.library(v, parameters), variables)[1]
        directions = jnp.eye(len(variables), dtype=variables.dtype)[..., None]
        scaled = (coefficients / self.rate_units).T
        slopes = jax.lax.map(
            lambda along: scaled @ library(jnp.broadcast_to(along, variables.shape)), directions
        )
        # A term such as sqrt(x) has no slope at zero.
        slopes = jnp.nan_to_num(slopes, posinf=0, neginf=0)
        return jnp.repeat(slopes, every, axis=-1)[..., : len(self.times)]

    def smoothed(self, signals: Float[Array, "k n"], order: int) -> Float[Array, "k n"]:
        """Smooth across the whole record, after shifting the runs to join without jumps."""
        before = lambda x: shifts(x, range(-1, 0))[0]
        jumps = jnp.cumsum(jnp.where(before(self.steps) > 0, 0, signals - before(signals)), axis=1)
        return jumps + smooth_channels(signals - jumps, order)

    def mean_square_roughness(
        self, signals: Float[Array, "k n"], weights: Array | float = 1.0
    ) -> Float[Array, " k"]:
        """The variance of the white noise that would make the signals this rough."""
        return divide(
            jnp.sum(weights * self.roughness.apply(signals) ** 2, axis=1),
            jnp.sum(self.rough_samples),
        )

    def with_midpoints(self, signals: Float[Array, "k n"]) -> Float[Array, "k 2*n"]:
        """The signals with an interpolated value after each sample."""
        nodes = Nodes.around(self.steps, range(-2, 4), thinned=True)
        halfway = nodes.integral(self.steps[None] / 2, jnp.ones_like(self.steps[None])).apply(
            signals
        )
        return jnp.stack([signals, halfway], axis=-1).reshape(len(signals), 2 * len(self.steps))

    def halved(self) -> "Frame":
        """The frame with a sample inserted halfway along every step."""
        steps = self.steps * self.time_unit / 2
        record = Record(
            self.with_midpoints(jnp.concatenate([self.states, self.inputs]))
            * self.channel_units[:, None],
            jnp.stack([self.times, self.times + steps], axis=-1).ravel(),
            jnp.repeat(steps, 2),
            jnp.repeat(self.weights, 2, axis=1),
        )
        return Frame.of(record, self.basis, self.order, self.channel_units)

    def distance_to_break(self) -> Float[Array, " n"]:
        """How many identities lie between each one and the nearest break, itself included."""
        index, broken = jnp.arange(len(self.steps), dtype=jnp.int32), self.valid == 0
        behind = jax.lax.cummax(jnp.where(broken, index, -1))
        ahead = jax.lax.cummin(jnp.where(broken, index, len(index)), reverse=True)
        return jnp.minimum(index - behind, ahead - index).astype(self.steps.dtype)
