"""A linear state-space model: whitening by the Kalman filter, and smoothing by its adjoint.

    state[k] = transition[k] · state[k − 1] + forcing[k] + w[k]
    reading[k] = the measured part of state[k] + e[k]

The first `channels` components are measured. Readings are taken in one at a time, so nothing is
inverted.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._runtime.loops import as_one_kernel
from .arrays import total


def product(a: Float[Array, "i j ..."], b: Float[Array, "j k ..."]) -> Float[Array, "i k ..."]:
    """The matrix product over the first two axes."""
    return total(a[:, j, None] * b[j] for j in range(len(b)))


def _times(a: Float[Array, "i j"], b: Float[Array, "j k"]) -> Float[Array, "i k"]:
    """Inside a scan this is quicker than `@`, and unlike `product` it is not worked out twice."""
    return jnp.sum(a[..., None] * b, axis=1)


class Gains(NamedTuple):
    gains: Float[Array, "n channels size"]
    variances: Float[Array, "n channels"]
    """Of each innovation."""
    forecast: Float[Array, "n size size"]
    """The state's covariance, given the earlier readings."""

    @property
    def unknown(self) -> Float[Array, "n size"]:
        """The state's variances, given the readings so far."""
        learnt = jnp.sum(self.gains**2 * self.variances[..., None], axis=1)
        return jnp.diagonal(self.forecast, axis1=1, axis2=2) - learnt


class Estimates(NamedTuple):
    filtered: Float[Array, "n size"]
    smoothed: Float[Array, "n size"]
    multipliers: Float[Array, "n channels"]
    """The readings' inverse covariance times their residuals."""
    pull: Float[Array, "n size"]
    """The same for the forcing."""


class StateSpace(NamedTuple):
    transition: Float[Array, "n size size"]
    process: Float[Array, "n size size"]
    measurement: Float[Array, "n channels"]
    measured: Bool[Array, "n channels"]
    coloured: bool
    """Whether the last components, one for each channel, are noise in the readings."""

    @property
    def seen(self) -> Float[Array, "channels size"]:
        """What each reading measures of the state."""
        channels, size, dtype = self.measured.shape[1], self.process.shape[1], self.process.dtype
        noise = self.coloured * np.eye(channels, size, size - channels)
        return jnp.asarray(np.eye(channels, size) + noise, dtype)

    def gains(self) -> Gains:
        def read(covariance: Array, given: tuple) -> tuple[Array, tuple]:
            seen, measurement, measured = given
            shared = jnp.sum(covariance * seen, axis=1)
            variance = jnp.maximum(jnp.sum(shared * seen), 0) + measurement
            gain = measured * shared / variance
            return covariance - gain[:, None] * shared, (gain, variance)

        def step(covariance: Array, given: tuple) -> tuple[Array, Gains]:
            transition, process, *readings = given
            covariance = _times(_times(transition, covariance), transition.T) + process
            forecast = (covariance + covariance.T) / 2
            covariance, (gains, variances) = jax.lax.scan(read, forecast, (self.seen, *readings))
            return covariance, Gains(gains, variances, forecast)

        first = jnp.zeros_like(self.process[0])
        return as_one_kernel(lambda: jax.lax.scan(step, first, self[:4])[1])

    def _run(self, gains: Gains, readings: Array, forcing: Array) -> tuple[Array, tuple]:
        extra = ((0, self.process.shape[1] - forcing.shape[1]), (0, 0))

        def read(state: Array, given: tuple) -> tuple[Array, Array]:
            seen, gain, reading = given
            innovation = reading - jnp.sum(seen[:, None] * state, axis=0)
            return state + gain[:, None] * innovation, innovation

        def step(state: Array, given: tuple) -> tuple[Array, tuple]:
            transition, forcing, *readings = given
            forecast = product(transition, state) + jnp.pad(forcing, extra)
            state, innovations = jax.lax.scan(read, forecast, (self.seen, *readings))
            return state, (innovations, (forecast, state))

        given = self.transition, forcing, gains.gains, readings
        return as_one_kernel(lambda: jax.lax.scan(step, 0 * jnp.pad(forcing[0], extra), given)[1])

    def innovations(
        self, gains: Gains, readings: Float[Array, "n channels #k"], forcing: Float[Array, "n _ k"]
    ) -> Float[Array, "n channels k"]:
        """Each reading less its forecast, for k records at once. Zero where there is none."""
        return self._run(gains, readings, forcing)[0] * self.measured[..., None]

    def estimates(
        self, gains: Gains, readings: Float[Array, "n channels"], forcing: Float[Array, "n _"]
    ) -> Estimates:
        forcing = jnp.pad(forcing, ((0, 0), (0, self.process.shape[1] - forcing.shape[1])))

        def misfit(readings: Array, shift: Array) -> tuple[Array, tuple]:
            errors, states = self._run(gains, readings[..., None], shift[..., None])
            return jnp.sum(self.measured * errors[..., 0] ** 2 / gains.variances) / 2, states

        slopes, states = jax.grad(misfit, (0, 1), has_aux=True)(readings, forcing)
        forecast, filtered = (each[..., 0] for each in states)
        smoothed = forecast - jnp.sum(gains.forecast * slopes[1][:, None], axis=-1)
        return Estimates(filtered, smoothed, slopes[0], -slopes[1])

    def precisions(self) -> tuple[Float[Array, "n channels"], Float[Array, "n size size"]]:
        """The variances of the `multipliers`, and the covariances of the `pull`."""

        def log_det(measurement: Array, process: Array) -> Array:
            variances = self._replace(measurement=measurement, process=process).gains().variances
            return jnp.sum(self.measured * jnp.log(variances))

        return jax.grad(log_det, (0, 1))(self.measurement, self.process)
