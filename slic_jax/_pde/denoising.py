"""Separate a field from its white noise, and find where in its spectrum the signal lies."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._noise.variance import white_variance
from .._numerics.arrays import divide, epsilon, magnitude, root
from .._numerics.projection import project_grid

# The power at a frequency is a mean over about this many neighbours, which makes it good to 20%.
_NEIGHBOURS = 50
# So power counts as signal only beyond this multiple of the noise: three standard deviations.
_SIGNIFICANT = 1 + 3 * math.sqrt(2 / _NEIGHBOURS)
# Clean data is ranked as if it had noise of this share of its variance.
_CLEAN = 1e-6


class Denoised(NamedTuple):
    noise: Float[Array, " *grid"]
    """What the filter removes."""
    stretch: Float[Array, ""]
    """The filter leaves some noise behind. This factor gives `noise` the full variance, σ²."""
    ratios: Float[Array, " *grid"]
    """The signal's power over the noise's at each cosine frequency."""


def denoise(field: Float[Array, " *grid"], cosines: Sequence[Array]) -> Denoised:
    """Find a field's noise.

    This is Wiener's filter with the spectrum measured from the field, so it fits each axis, and
    each direction of travel, with its own band.
    """
    centred = field - jnp.mean(field)
    unit = magnitude(centred.ravel())
    spectrum = project_grid(centred / unit, cosines)
    squares = spectrum**2
    # A signal that is rough along some axes still leaves the corner where all frequencies are high.
    corner = squares[tuple(slice(n // 2, None) for n in field.shape)].ravel()
    variance = white_variance(corner) + epsilon(field) ** 2
    signal = jnp.maximum(_local_mean(squares) - _SIGNIFICANT * variance, 0)
    removed = spectrum * variance / (signal + variance)
    noise = project_grid(removed, [matrix.T for matrix in cosines])
    noise *= _spare_peaks(noise, variance)
    return Denoised(
        unit * noise,
        jnp.minimum(root(divide(variance, jnp.mean(noise**2))), 2),
        signal / (variance + _CLEAN * jnp.mean(squares)),
    )


def _spare_peaks(removed: Float[Array, " *grid"], variance: Array) -> Float[Array, " *grid"]:
    """The share of what the filter removed that may count as noise at each place.

    A rare sharp feature is too faint in the spectrum to be kept, and nonlinear terms depend on it
    most. Around it more is removed than the noise, as measured there by second differences along
    all axes at once, can account for.
    """
    rough = removed
    for axis in range(removed.ndim):
        rough = jnp.diff(rough, 2, axis) / math.sqrt(6)
    local = jnp.maximum(_local_mean(jnp.pad(rough, 1, mode="edge") ** 2), variance)
    excess = _local_mean(removed**2) / local
    return 1 / jnp.maximum(excess / _SIGNIFICANT, 1)


def _local_mean(values: Array) -> Array:
    reach = max(round((_NEIGHBOURS ** (1 / values.ndim) - 1) / 2), 1)
    padded = jnp.pad(values, reach, mode="symmetric")
    for axis, n in enumerate(values.shape):
        shifted = (padded[(slice(None),) * axis + (slice(i, i + n),)] for i in range(2 * reach + 1))
        padded = functools.reduce(jnp.add, shifted) / (2 * reach + 1)
    return padded


def replica(noise: Float[Array, " *grid"]) -> Float[Array, " *grid"]:
    """The noise times a chequerboard of ±1, which swaps its high and low frequencies.

    At the low frequencies that the rows see, this is a second, independent draw of the same noise,
    with the same size at every place. Rows made from it show what noise does to the real ones.
    """
    parity = sum(jnp.indices(noise.shape, sparse=True)) % 2
    return jnp.where(parity == 0, noise, -noise)
