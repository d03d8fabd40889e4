"""How the noise varies along a record."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics.arrays import divide
from .._numerics.projection import bump, project
from .._select.least_squares import tolerance

# About 60 independent differences under a window fix a variance to 20%.
_HALF_WIDTH = 160
_STRIDE = 32
# Neighbouring sixth differences are correlated: this many count as one.
_DEPENDENCE = 3.2


def noise_profile(
    squares: Float[Array, "states n"], counted: Float[Array, " n"], overall: Float[Array, " states"]
) -> tuple[Float[Array, "states n"], Float[Array, " states"]]:
    """The variance at each sample and each state's typical one, from squared sixth differences.

    Local estimates are shrunk towards the typical value by as much as chance explains their
    scatter, so uniform noise gets a flat profile, and runs with different noise get their own.
    """
    taps = bump(jnp.asarray(_HALF_WIDTH, squares.dtype), _HALF_WIDTH, 2)
    sums = project(jnp.concatenate([counted[None], squares]), taps, _STRIDE)
    count, rounding = sums[0], (10 * tolerance(squares)) ** 2
    # Ten samples' worth of the overall level steadies stretches that have few of their own.
    local = jnp.log((sums[1:] + 10 * overall[:, None]) / (count + 10) + rounding)
    mean = lambda values: divide(jnp.sum(count * values, axis=1, keepdims=True), jnp.sum(count))
    typical = mean(local)
    by_chance = 3 * _DEPENDENCE * jnp.sum(taps**2) / jnp.sum(taps) ** 2
    trust = 1 - by_chance / jnp.maximum(mean((local - typical) ** 2), by_chance)
    profile = jnp.exp(typical + trust * (local - typical))
    nearest = jnp.minimum((jnp.arange(squares.shape[1]) + _STRIDE // 2) // _STRIDE, len(count) - 1)
    return profile[:, nearest], jnp.exp(typical[:, 0])


def unresolved_factor(
    squares: Float[Array, "states n"], counted: Float[Array, " n"], typical: Float[Array, " states"]
) -> Float[Array, " states"]:
    """How far, at least, `typical` overstates the noise because the sampling misses the signal.

    Noise is as rough everywhere as on average, but a signal seen through gaps is rough in places.
    """
    # The geometric mean of a χ² of one degree is 0.28, and it hardly notices a few large values.
    logs = jnp.sum(counted * jnp.log(squares + 1e-4 * typical[:, None]), axis=1)
    usual = jnp.exp(divide(logs, jnp.sum(counted))) / 0.28
    return jnp.maximum(typical / usual / 4, 1)
