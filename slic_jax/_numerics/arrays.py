"""Small array helpers whose values and gradients stay finite at zero."""

import functools
import math
import operator
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._runtime.modes import stop_gradient, xp


def epsilon(x: Array) -> float:
    """The rounding unit of `x`'s dtype."""
    return float(xp.finfo(x.dtype).eps)


def divide(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """The quotient, or zero where the denominator is zero."""
    nonzero = xp.not_equal(denominator, 0)
    return xp.where(nonzero, xp.divide(numerator, xp.where(nonzero, denominator, 1)), 0)


def root(x: Array) -> Array:
    """The square root, with zero value and slope at and below zero."""
    return xp.where(x > 0, xp.sqrt(xp.where(x > 0, x, 1)), 0)


def log(x: Array) -> Array:
    """The logarithm, held finite at and below zero."""
    return xp.log(xp.maximum(x, xp.finfo(x.dtype).tiny))


def magnitude(x: Array, axis: int = -1) -> Array:
    """A unit for `x`: its largest size along `axis`, or one if that is zero.

    Dividing by it keeps squares within the range of float32 whatever the user's units. Results do
    not depend on the unit, so no gradient flows through it.
    """
    size = jnp.max(jnp.abs(jax.lax.stop_gradient(x)), axis=axis)
    return jnp.where(size > 0, size, 1)


def explained_share(residuals: Float[Array, "... n"], targets: Float[Array, "... n"]) -> Array:
    """One minus the ratio of their sums of squares; one if the targets are all zero."""
    unit = magnitude(targets)[..., None]
    return 1 - divide(
        jnp.sum((residuals / unit) ** 2, axis=-1), jnp.sum((targets / unit) ** 2, axis=-1)
    )


def total(parts: Iterable[Array]) -> Array:
    """The sum of a few arrays, written out. It fuses with its neighbours, as `jnp.sum` does not."""
    return functools.reduce(operator.add, parts)


def inner_products(few: Float[Array, "k n"], many: Float[Array, "m n"]) -> Float[Array, "k m"]:
    """`few @ many.T`, without the transposed copy of `many` that a CPU would make for it."""
    return jax.lax.dot_general(many, few, (((1,), (1,)), ((), ()))).T


def shifts(x: Float[Array, "... n"], offsets: range) -> list[Float[Array, "... n"]]:
    """For each offset, the array whose element i is `x[..., i + offset]`, zero beyond the ends."""
    reach, length = max(-offsets[0], offsets[-1], 0), x.shape[-1]
    edges = [(0, 0, 0)] * (x.ndim - 1) + [(reach, reach, 0)]
    padded = jax.lax.pad(x, jnp.zeros((), x.dtype), edges)
    return [jax.lax.slice_in_dim(padded, reach + o, reach + o + length, axis=-1) for o in offsets]


def pad_to(x: Array, length: int, before: int = 0) -> Array:
    """Put `before` zeros ahead of the last axis, then pad or cut it to `length`."""
    edges = [(0, 0, 0)] * (x.ndim - 1) + [(before, length - before - x.shape[-1], 0)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), edges)


def quantised(x: Array, steps_per_octave: int = 4) -> Array:
    """Round a positive setting to a geometric ladder, which makes it locally constant."""
    octaves = xp.round(steps_per_octave * log(stop_gradient(x)) / math.log(2))
    return xp.exp2(octaves / steps_per_octave)


def fixed_signs(count: int, length: int) -> Float[Array, "count length"]:
    """Signs that stand in for independent draws of white noise, and are the same in every call."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (count, 4099))
    return jnp.tile(signs, -(-length // signs.shape[1]))[:, :length]
