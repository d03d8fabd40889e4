"""Separate a field from its noise, and find where in its spectrum the signal lies."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._noise.variance import white_variance
from .._numerics.arrays import divide, epsilon, magnitude, root
from .._numerics.projection import project_grid
from .tables import Tables

# The power at a frequency is a mean over about this many neighbours, which makes it good to 20%.
_NEIGHBOURS = 50
# So power counts as signal only beyond this multiple of the noise: three standard deviations.
_SIGNIFICANT = 1 + 3 * math.sqrt(2 / _NEIGHBOURS)
# Clean data is ranked as if it had noise of this share of its variance.
_CLEAN = 1e-6


class Colour(NamedTuple):
    """The noise's power at each cosine frequency over its mean, as a product of these factors."""

    axes: tuple[Float[Array, "... _n"], ...]
    rest: Float[Array, "..."]


class Denoised(NamedTuple):
    noise: Float[Array, " *grid"]
    """What the filter removes."""
    stretch: Float[Array, ""]
    """The filter leaves some noise behind. This factor gives `noise` the full variance, σ²."""
    ratios: Float[Array, " *grid"]
    """The signal's power over the noise's at each cosine frequency."""
    colour: Colour | None
    """None for white noise."""


def denoise(
    field: Float[Array, " *grid"], draw: Float[Array, " *grid"] | None, tables: Sequence[Tables]
) -> Denoised:
    """Find a field's noise, which has the spectrum of `draw`, or else is white.

    This is Wiener's filter with the spectrum measured from the field, so it fits each axis, and
    each direction of travel, with its own band.
    """
    cosines = [table.cosines for table in tables]
    centred = field - jnp.mean(field)
    unit = magnitude(centred.ravel())
    spectrum = project_grid(centred / unit, cosines)
    squares = spectrum**2
    if draw is None:
        # A signal that is rough along some axes still leaves the corner of high frequencies.
        corner = squares[tuple(slice(n // 2, None) for n in field.shape)].ravel()
        power = white_variance(corner) + epsilon(field) ** 2
        colour = None
    else:
        power, colour = _colour(project_grid(draw / unit, cosines) ** 2 + epsilon(field) ** 2)
    variance = jnp.mean(power)
    signal = jnp.maximum(_local_mean(squares) - _SIGNIFICANT * power, 0)
    noise = project_grid(spectrum * power / (signal + power), [table.waves for table in tables])
    expected = _roughness(noise) if draw is None else _local_mean((draw / unit) ** 2)
    # A rare sharp feature is too faint in the spectrum to be kept, and nonlinear terms depend on it
    # most. Around it more is removed than the noise there can account for, and that is put back.
    excess = _local_mean(noise**2) / jnp.maximum(expected, variance)
    noise /= jnp.maximum(excess / _SIGNIFICANT, 1)
    return Denoised(
        unit * noise,
        jnp.minimum(root(divide(variance, jnp.mean(noise**2))), 2),
        signal / (power + _CLEAN * jnp.mean(squares)),
        colour,
    )


def _colour(squares: Float[Array, " *grid"]) -> tuple[Float[Array, " *grid"], Colour]:
    """The smooth spectrum behind the squares of one draw, and its factors."""
    variance, every = jnp.mean(squares), range(squares.ndim)
    margins = (jnp.mean(squares, [a for a in every if a != axis]) / variance for axis in every)
    axes = tuple(_local_mean(margin, _NEIGHBOURS**0.5) for margin in margins)
    product = variance * functools.reduce(jnp.multiply, jnp.ix_(*axes))
    rest = _local_mean(_local_mean(squares / product))
    return product * rest, Colour(axes, rest)


def _roughness(values: Float[Array, " *grid"]) -> Float[Array, " *grid"]:
    """The variance of white noise at each place, by second differences along all axes at once."""
    for axis in range(values.ndim):
        values = jnp.diff(values, 2, axis) / math.sqrt(6)
    return _local_mean(jnp.pad(values, 1, mode="edge") ** 2)


def _local_mean(values: Array, neighbours: float = _NEIGHBOURS) -> Array:
    reach = max(round((neighbours ** (1 / values.ndim) - 1) / 2), 1)
    padded = jnp.pad(values, reach, mode="symmetric")
    for axis, n in enumerate(values.shape):
        shifted = (padded[(slice(None),) * axis + (slice(i, i + n),)] for i in range(2 * reach + 1))
        padded = functools.reduce(jnp.add, shifted) / (2 * reach + 1)
    return padded


def replica(noise: Float[Array, "channels *grid"]) -> Float[Array, "channels *grid"]:
    """White noise times a chequerboard of ±1, which swaps its high and low frequencies.

    At the low frequencies that the rows see, this is a second, independent draw of the same noise,
    with the same size at every place. Rows made from it show what noise does to the real ones.
    """
    parity = sum(jnp.indices(noise.shape[1:], sparse=True)) % 2
    return jnp.where(parity == 0, noise, -noise)
