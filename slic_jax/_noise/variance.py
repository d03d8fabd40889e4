"""The one estimator of noise: a variance that is a sum of known shapes with unknown levels.

It is given the squares of values that hold noise alone: high differences of a series, the corner
of a field's spectrum, or the residuals of a fit.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._numerics.arrays import divide, magnitude, root

# One level settles in three rounds. Several compete for the same cells, and take many more.
_ROUNDS, _MIXED_ROUNDS = 3, 40
_DIFFERENCE_ORDER = 6


def fit_levels(
    squares: Float[Array, "... n"],
    counted: ArrayLike,
    shapes: Float[Array, "shapes n"],
    known: ArrayLike = 0.0,
    cushion: Callable[[Array], ArrayLike] = lambda levels: 0.0,
    outlying: float = 3.0,
) -> Float[Array, "... shapes"]:
    """The levels v in variance = known + Σ v · shape, by maximum likelihood. They stay positive.

    Values beyond `outlying` standard deviations count as if they were there, which does the job of
    a median without a sort. `cushion` is a variance, given the levels, that lowers a cell's say.
    """
    counted = jnp.broadcast_to(counted, squares.shape[-1:])
    over_cells = lambda values: jnp.sum(counted * values, axis=-1)
    # The share of a Gaussian's variance that the clip leaves.
    density = math.exp(-(outlying**2) / 2) * math.sqrt(2 / math.pi)
    kept = 1 + (outlying**2 - 1) * math.erfc(outlying / math.sqrt(2)) - outlying * density

    def update(_: int, levels: Array) -> Array:
        parts = levels[..., None] * shapes
        noise = known + jnp.sum(parts, axis=-2, keepdims=True)
        total = noise + cushion(levels) + jnp.finfo(noise.dtype).tiny ** 0.75
        seen = jnp.minimum(squares[..., None, :] / total, outlying**2) / kept
        # The fixed point solves Σ shape · (square − noise) / total² = 0.
        ratio = divide(
            over_cells(parts / total * seen), over_cells(parts / total * (noise / total))
        )
        return levels * jnp.clip(ratio, 1e-2, 1e2)

    sizes = divide(over_cells(root(squares))[..., None], over_cells(root(shapes)))
    rounds = _ROUNDS if len(shapes) == 1 else _MIXED_ROUNDS
    return jax.lax.fori_loop(0, rounds, update, math.pi / 2 * sizes**2)


def white_variance(
    squares: Float[Array, "... n"], counted: ArrayLike = 1.0, outlying: float | None = 3.0
) -> Float[Array, "..."]:
    """The variance of noise that is the same everywhere."""
    if outlying is None:  # With no clip the fixed point is the mean.
        counted = jnp.broadcast_to(counted, squares.shape[-1:])
        return divide(squares @ counted, jnp.sum(counted))
    return fit_levels(squares, counted, jnp.ones((1, 1), squares.dtype), outlying=outlying)[..., 0]


def estimate_noise(x: ArrayLike, axis: int = 0) -> Float[Array, "..."]:
    """The standard deviation of white noise in each series that runs along `axis`.

    Sixth differences remove a well-sampled signal and leave the noise. Noise that was filtered
    reads too low, and a signal with fewer than about eight samples per period reads as noise.
    """
    series = jnp.moveaxis(jnp.asarray(x) * 1.0, axis, -1)
    if series.shape[-1] <= _DIFFERENCE_ORDER:
        raise ValueError(f"x needs more than {_DIFFERENCE_ORDER} samples along axis {axis}.")
    unit = magnitude(series)
    squares = jnp.diff(series / unit[..., None], _DIFFERENCE_ORDER) ** 2
    gain = math.comb(2 * _DIFFERENCE_ORDER, _DIFFERENCE_ORDER)
    return unit * root(white_variance(squares) / gain)
