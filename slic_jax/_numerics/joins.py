"""How a sampled input moves between its samples."""

import enum

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .arrays import shifts, total
from .stencils import Nodes, lagrange

_PLACES = np.linspace(0, 1, 6)
_TAPS = range(-11, 13)
# With 24 taps this Kaiser window keeps the error under 0.1% up to 0.4 of the sampling rate.
_KAISER = 7.0


class Join(enum.IntEnum):
    STRAIGHT = 0
    HELD = 1
    BAND_LIMITED = 2


def curves(
    values: Float[Array, "... n"], steps: Float[Array, " n"]
) -> Float[Array, "joins places ... n"]:
    """For each way of joining, the values at even places along the step after each sample."""
    places = jnp.asarray(_PLACES, values.dtype).reshape(-1, *[1] * values.ndim)
    straight = values + places * (shifts(values, range(1, 2))[0] - values)

    nodes = Nodes.around(steps, range(-2, 4))
    weights = lagrange(nodes.positions, nodes.present, places.reshape(-1, 1) * steps)
    local = jnp.einsum("pkn,k...n->p...n", weights, jnp.stack(shifts(values, nodes.offsets)))
    distances = _PLACES[:, None] - _TAPS
    taps = np.sinc(distances) * np.i0(_KAISER * np.sqrt(1 - (distances / _TAPS[-1]) ** 2))
    taps = jnp.asarray(taps / taps.sum(axis=1, keepdims=True), values.dtype)
    sinc = jnp.tensordot(taps, jnp.stack(shifts(values, _TAPS)), 1)
    even = jnp.all(jnp.abs(jnp.stack(shifts(steps, _TAPS[:-1])) - steps) < 0.01 * steps, axis=0)
    return jnp.stack([straight, values + 0 * places, jnp.where(even, sinc, local)])


def along_step(curve: Float[Array, "places ..."], share: ArrayLike) -> Float[Array, "..."]:
    """The curve's value at this share of the step."""
    places = jnp.asarray(_PLACES, curve.dtype)
    weights = lagrange(places, places >= 0, jnp.asarray(share, curve.dtype)[None])[0]
    return total(weight * value for weight, value in zip(weights, curve))
