"""A linear state-space model: whitening by the Kalman filter, and smoothing by its adjoint.

    state[k] = transition[k] · state[k − 1] + forcing[k] + w[k]
    reading[k] = the measured part of state[k] + e[k]

The first `channels` components are measured. Readings are taken in one at a time, so nothing is
inverted. The matrices are tiny, and sums of products beat matrix products on them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .arrays import total


def product(a: Float[Array, "i j ..."], b: Float[Array, "j k ..."]) -> Float[Array, "i k ..."]:
    """The matrix product over the first two axes."""
    return total(a[:, j, None] * b[j] for j in range(len(b)))


class Gains(NamedTuple):
    gains: Float[Array, "n channels size"]
    variances: Float[Array, "n channels"]
    """Of each innovation."""
    forecast: Float[Array, "n size size"]
    """The state's covariance, given the earlier readings."""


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

    def _seen(self, by_component: Array, channel: int) -> Array:
        own = by_component[channel]
        return own + by_component[channel - self.measured.shape[1]] if self.coloured else own

    def gains(self) -> Gains:
        def step(covariance: Array, given: tuple) -> tuple[Array, Gains]:
            transition, process, measurement, measured = given
            covariance = product(transition, product(transition, covariance).T) + process
            forecast = covariance = (covariance + covariance.T) / 2
            gains, variances = [], []
            for channel in range(len(measured)):
                shared = self._seen(covariance, channel)
                variances.append(jnp.maximum(self._seen(shared, channel), 0) + measurement[channel])
                gains.append(measured[channel] * shared / variances[-1])
                covariance -= gains[-1][:, None] * shared
            return covariance, Gains(jnp.stack(gains), jnp.stack(variances), forecast)

        return jax.lax.scan(step, jnp.zeros_like(self.process[0]), self[:4])[1]

    def _run(self, gains: Gains, readings: Array, forcing: Array) -> tuple[Array, tuple]:
        extra = ((0, self.process.shape[1] - forcing.shape[1]), (0, 0))

        def step(state: Array, given: tuple) -> tuple[Array, tuple]:
            transition, gains, readings, forcing = given
            forecast = state = product(transition, state) + jnp.pad(forcing, extra)
            innovations = []
            for channel, (gain, reading) in enumerate(zip(gains, readings)):
                innovations.append(reading - self._seen(state, channel))
                state += gain[:, None] * innovations[-1]
            return state, (jnp.stack(innovations), (forecast, state))

        given = self.transition, gains.gains, readings, forcing
        return jax.lax.scan(step, 0 * jnp.pad(forcing[0], extra), given)[1]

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
