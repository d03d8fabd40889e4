"""How the noise varies along a record."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics.arrays import divide
from .._numerics.projection import bump, project
from .._select.least_squares import tolerance
from .frame import Frame

_HALF_WIDTH = 160
_STRIDE = 32
# Neighbouring sixth differences are correlated: this many count as one.
_DEPENDENCE = 3.2


def noise_profile(frame: Frame) -> tuple[Float[Array, "states n"], Float[Array, " states"]]:
    """The variance of each sample, and each state's typical variance.

    Local estimates are shrunk towards the typical value by as much as chance explains their
    scatter, so uniform noise gets a flat profile, and runs with different noise get their own.
    """
    squares = frame.weights * frame.clock.roughness.apply(frame.states) ** 2
    kernel = bump(jnp.asarray(_HALF_WIDTH, squares.dtype), _HALF_WIDTH, 2)
    sums = project(jnp.concatenate([frame.clock.rough_samples[None], squares]), kernel, _STRIDE)
    count, rounding = sums[0], (10 * tolerance(squares)) ** 2
    overall = frame.clock.mean_square_roughness(frame.states, frame.weights)[:, None]
    # Ten samples' worth of the overall level steadies stretches that have few of their own.
    local = jnp.log((sums[1:] + 10 * overall) / (count + 10) + rounding)
    mean = lambda values: divide(jnp.sum(count * values, axis=1, keepdims=True), jnp.sum(count))
    typical = mean(local)
    by_chance = 3 * _DEPENDENCE * jnp.sum(kernel**2) / jnp.sum(kernel) ** 2
    trust = 1 - by_chance / jnp.maximum(mean((local - typical) ** 2), by_chance)
    profile = jnp.exp(typical + trust * (local - typical))
    nearest = jnp.minimum((jnp.arange(squares.shape[1]) + _STRIDE // 2) // _STRIDE, len(count) - 1)
    return divide(profile[:, nearest], frame.weights), jnp.exp(typical[:, 0])


def unresolved_factor(frame: Frame, typical: Float[Array, " states"]) -> Float[Array, " states"]:
    """How far, at least, `typical` overstates the noise because the sampling misses the signal.

    Noise is as rough everywhere as on average, but a signal seen through gaps is rough in places.
    """
    squares = frame.weights * frame.clock.roughness.apply(frame.states) ** 2
    # The geometric mean of a χ² of one degree is 0.28, and it hardly notices a few large values.
    logs = jnp.sum(frame.clock.rough_samples * jnp.log(squares + 1e-4 * typical[:, None]), axis=1)
    usual = jnp.exp(divide(logs, jnp.sum(frame.clock.rough_samples))) / 0.28
    return jnp.maximum(typical / usual / 4, 1)
