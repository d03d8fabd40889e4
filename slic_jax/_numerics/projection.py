"""The weak projection: sums against a test function that slides along one axis."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .arrays import pad_to, root


def bump(
    half_width: ArrayLike, reach: int, power: int, derivative: int = 0
) -> Float[Array, " taps"]:
    """The test function (1 − s²) ** power at offsets −reach … reach, s = offset / half_width.

    The number of taps is fixed by `reach`, so the width can be a traced value. A `derivative`,
    of an order below `power`, is by the offset.
    """
    half_width = jnp.asarray(half_width)
    offsets = jnp.arange(-reach, reach + 1, dtype=half_width.dtype)
    s = offsets / half_width
    # Each derivative of (1 − s²) ** p · f(s) has the same form, with p lower by one.
    factor, line = np.polynomial.Polynomial([1.0]), np.polynomial.Polynomial([0.0, 1.0])
    for p in range(power, power - derivative, -1):
        factor = (1 - line**2) * factor.deriv() - 2 * p * line * factor
    envelope = jnp.maximum(1 - s**2, 0) ** (power - derivative)
    if not derivative:
        return envelope
    return (
        envelope * jnp.polyval(jnp.asarray(factor.coef[::-1], s.dtype), s) / half_width**derivative
    )


def project(
    values: Float[Array, "... n"],
    taps: Float[Array, " taps"],
    stride: int,
    weights: Float[Array, " n"] | None = None,
) -> Float[Array, "... rows"]:
    """Row k is Σ_j taps[j] · (weights · values)[k · stride + j − reach], zero beyond the ends.

    There are 2 · reach + 1 `taps`, and ⌈n / stride⌉ rows. The work is one matrix
    product over blocks of samples, which on CPU is far faster than a convolution.
    """
    length, reach = values.shape[-1], len(taps) // 2
    weights = jnp.ones(length, values.dtype) if weights is None else weights
    rows = -(-length // stride)
    per_block = max(-(-reach // stride), 8)
    if rows <= 3 * per_block:
        return (weights * values) @ sliding(taps, length, stride * jnp.arange(rows))
    size, blocks = per_block * stride, -(-rows // per_block)
    # With a product between its two reshapes, XLA vectorises the loop that makes `values`.
    in_blocks = lambda x: pad_to(x, blocks * size).reshape(*x.shape[:-1], blocks, size)
    framed = in_blocks(values) * in_blocks(weights)
    # A block of samples reaches the rows of the block before it, its own and the one after.
    centres = stride * jnp.arange(-per_block, 2 * per_block)
    parts = framed @ sliding(taps, size, centres)
    parts = jnp.pad(parts, [(0, 0)] * (values.ndim - 1) + [(1, 1), (0, 0)])
    before, own, after = jnp.split(parts, 3, axis=-1)
    summed = before[..., 2:, :] + own[..., 1:-1, :] + after[..., :-2, :]
    return summed.reshape(*values.shape[:-1], -1)[..., :rows]


def sliding(taps: Array, length: int, centres: Array) -> Float[Array, "length centres"]:
    """The matrix whose columns hold `taps`, centred on each of the samples in `centres`."""
    tap = jnp.arange(length)[:, None] - centres + len(taps) // 2
    return jnp.where((tap >= 0) & (tap < len(taps)), taps[jnp.clip(tap, 0, len(taps) - 1)], 0)


def project_grid(
    values: Float[Array, "..."], tests: Sequence[Float[ArrayLike, "_rows _n"]]
) -> Array:
    """Sums against every product of one test function from each of the last axes.

    Taking one axis at a time makes the cost grow with the sum of their sizes, not the product.
    """
    for axis, matrix in enumerate(tests, start=values.ndim - len(tests)):
        values = along(values, matrix, axis)
    return values


def along(values: Array, matrix: Float[ArrayLike, "rows n"], axis: int) -> Array:
    """Apply `matrix` along one axis of `values`, without transposing the data."""
    matrix = jnp.asarray(matrix)
    if axis in (-1, values.ndim - 1):
        return values @ matrix.T
    before, after = values.shape[:axis], values.shape[axis:][1:]
    blocks = values.reshape(-1, matrix.shape[1], math.prod(after))
    repeated = jnp.broadcast_to(matrix, (len(blocks), *matrix.shape))
    return (repeated @ blocks).reshape(*before, len(matrix), *after)


def independent_share(taps: Float[Array, " taps"], stride: int) -> Float[Array, ""]:
    """Independent rows per row: the stride over the window's equivalent width, (Σφ)² / Σφ²."""
    return jnp.minimum(stride * jnp.sum(taps**2) / jnp.sum(taps) ** 2, 1)


def similarity(a: Array, b: Array, counted: Array) -> Float[Array, ""]:
    """The structural similarity (SSIM) of two signals over their counted samples."""
    mean = lambda x: jnp.sum(counted * x) / jnp.sum(counted * jnp.ones_like(x))
    mean_a, mean_b = mean(a), mean(b)
    spread_a, spread_b = mean((a - mean_a) ** 2), mean((b - mean_b) ** 2)
    covariance = mean((a - mean_a) * (b - mean_b))
    # The usual stabilisers, 1% and 3% of the range, which is about four standard deviations.
    extent = 4 * root(spread_a) + jnp.finfo(a.dtype).eps
    level, contrast = (0.01 * extent) ** 2, (0.03 * extent) ** 2
    return ((2 * mean_a * mean_b + level) / (mean_a**2 + mean_b**2 + level)) * (
        (2 * covariance + contrast) / (spread_a + spread_b + contrast)
    )


def widest_similar(half_widths: Float[Array, " w"], scores: Float[Array, " w"]) -> Float[Array, ""]:
    """The paper's window rule: the widest whose SSIM is within 0.05 of the best."""
    return jnp.max(jnp.where(scores >= jnp.nanmax(scores) - 0.05, half_widths, half_widths[0]))
