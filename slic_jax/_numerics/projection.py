"""The weak projection: sums against a test function that slides along one axis."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .arrays import pad_to, root


def bump(half_width: ArrayLike, reach: int, power: int) -> Float[Array, " taps"]:
    """The test function (1 − s²) ** power at offsets −reach … reach, s = offset / half_width.

    The number of taps is fixed by `reach`, so the width can be a traced value.
    """
    half_width = jnp.asarray(half_width)
    offsets = jnp.arange(-reach, reach + 1, dtype=half_width.dtype)
    return jnp.maximum(1 - (offsets / half_width) ** 2, 0) ** power


def project(
    values: Float[Array, "... n"], kernel: Float[Array, " taps"], stride: int
) -> Float[Array, "... rows"]:
    """Row k is Σ_j kernel[j] · values[k · stride + j − reach], with zeros beyond the ends.

    `kernel` has 2 · reach + 1 taps, and there are ⌈n / stride⌉ rows. The work is one matrix
    product over blocks of samples, which on CPU is far faster than a convolution.
    """
    length, reach = values.shape[-1], len(kernel) // 2
    rows = -(-length // stride)
    per_block = max(-(-reach // stride), 8)
    if rows <= 3 * per_block:
        return values @ _toeplitz(kernel, length, stride * jnp.arange(rows))
    size, blocks = per_block * stride, -(-rows // per_block)
    framed = pad_to(values, (blocks + 2) * size, before=size)
    # A block of samples reaches the rows of the block before it, its own and the one after.
    centres = stride * jnp.arange(-per_block, 2 * per_block)
    parts = framed.reshape(*values.shape[:-1], blocks + 2, size) @ _toeplitz(kernel, size, centres)
    before, own, after = jnp.split(parts, 3, axis=-1)
    summed = before[..., 2:, :] + own[..., 1:-1, :] + after[..., :-2, :]
    return summed.reshape(*values.shape[:-1], -1)[..., :rows]


def _toeplitz(kernel: Array, length: int, centres: Array) -> Float[Array, "length centres"]:
    tap = jnp.arange(length)[:, None] - centres + len(kernel) // 2
    return jnp.where((tap >= 0) & (tap < len(kernel)), kernel[jnp.clip(tap, 0, len(kernel) - 1)], 0)


def independent_share(kernel: Float[Array, " taps"], stride: int) -> Float[Array, ""]:
    """Independent rows per row: the stride over the window's equivalent width, (Σφ)² / Σφ²."""
    return jnp.minimum(stride * jnp.sum(kernel**2) / jnp.sum(kernel) ** 2, 1)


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
