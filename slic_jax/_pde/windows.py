"""The test functions of one piece: products of one function along each axis."""

import functools
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._numerics.arrays import divide, root
from .._numerics.projection import (
    bump,
    independent_share,
    project_grid,
    similarity,
    sliding,
    widest_similar,
)
from .denoising import Colour
from .tables import Tables

# By the number of space axes. Their powers, the products that are formed, stay near 10⁴ or 10⁵.
MODES_PER_AXIS = {1: 80, 2: 40, 3: 16}
# A row counts for half where the signal's power is this multiple of the noise's.
_HALF_WEIGHT = 3.0
_PAPER_POWER = 8
_PAPER_HALF_WIDTHS = range(12, 28, 3)


class Windows(eqx.Module):
    tests: tuple[Float[Array, "_orders _functions _n"], ...]
    """For each axis, weights that give the integral of each function times each derivative."""
    picks: Int[Array, "axes rows"]
    """Which function of each axis makes each row."""
    worth: Float[Array, " rows"]
    """From zero for a row that holds only noise to one for a row that is mostly signal."""
    share: Float[Array, " rows"]
    """Independent rows per row."""
    rolloff: Float[Array, " rows"]
    """How much more noise each row is likely to hold than the smoothest, whatever the equation."""
    filtered: tuple[Float[Array, "_orders _functions _n"], ...]
    """What the tests are to the white noise from which the noise was filtered along each axis."""
    colour: Float[Array, " rows"]
    """The factor on the noise's power at each row's frequency that those filters leave out."""

    def __call__(
        self, values: Float[Array, "k *grid"], derivatives: Int[np.ndarray, "d axes"]
    ) -> Float[Array, "d k rows"]:
        """The weak form of each of the `derivatives` of `values`."""
        matrices, places = [], []
        for tests, picks, wanted in zip(self.tests, self.picks, derivatives.T):
            orders, place = np.unique(wanted, return_inverse=True)
            matrices.append(tests[orders].reshape(-1, tests.shape[-1]))
            places.append(place[:, None] * tests.shape[1] + picks)
        return jnp.moveaxis(project_grid(values, matrices)[:, *places], 0, 1)

    def gains(self, derivatives: Int[np.ndarray, "d axes"]) -> Float[Array, "d rows"]:
        """The variance of each of those rows under noise of unit variance."""
        each = zip(self.filtered, derivatives.T, self.picks)
        return self.colour * math.prod(
            jnp.sum(t**2, axis=-1)[d[:, None], picks] for t, d, picks in each
        )  # pyright: ignore


def fitted_windows(
    ratios: Float[Array, "channels *grid"],
    colour: Colour | None,
    tables: Sequence[Tables],
    rows: int,
) -> Windows:
    """The `rows` products of modes that hold the most signal, given its `ratios` to the noise."""
    for axis, table in enumerate(tables, start=1):
        ratios = jnp.take(ratios, jnp.asarray(table.frequencies), axis, mode="clip")
    information = jnp.sum(jnp.log1p(ratios), axis=0)
    # Among modes that hold nothing, the lowest come first.
    ranking = information - 1e-4 * sum(jnp.indices(information.shape, sparse=True))
    axes = range(len(tables))
    kept = [
        _largest(jnp.sum(ranking, [a for a in axes if a != axis]), MODES_PER_AXIS[len(axes) - 1])
        for axis in axes
    ]
    box = jnp.ix_(*kept)
    best = _largest(ranking[box].ravel(), rows)
    picks = jnp.stack(jnp.unravel_index(best, tuple(map(len, kept))))
    ratio = jnp.expm1(information[box].ravel()[best] / len(ratios))
    worth = (ratio + 1e-3) / (ratio + _HALF_WEIGHT)

    # An equation's terms balance near the signal's own frequencies, and beyond them the noise in
    # its derivatives takes over. A first derivative in time and a second in space are typical.
    rolloff = jnp.ones_like(worth)
    for axis, table, modes, pick in zip(axes, tables, kept, picks):
        squares = jnp.asarray(table.frequencies, worth.dtype)[modes[pick]] ** 2
        typical = jnp.sum(squares * (ratio + 1e-3)) / jnp.sum(ratio + 1e-3)
        rolloff += (squares / typical) ** (2 if axis else 1)
    tests = tuple(jnp.asarray(table.modes)[:, modes] for table, modes in zip(tables, kept))
    ones = jnp.ones_like(worth)
    if colour is None:
        return Windows(tests, picks, worth, ones, rolloff, tests, ones)
    filtered = tuple(
        (own @ table.waves * root(power)) @ table.cosines
        for own, table, power in zip(tests, tables, colour.axes)
    )
    at = (jnp.asarray(t.frequencies)[modes[p]] for t, modes, p in zip(tables, kept, picks))
    return Windows(tests, picks, worth, ones, rolloff, filtered, colour.rest[*at])


def _largest(values: Float[Array, " n"], count: int) -> Int[Array, " count"]:
    # Only float32 has a fast top-k on CPU.
    narrow = jax.lax.stop_gradient(values).astype(jnp.float32)
    return jax.lax.top_k(narrow, min(count, len(values)))[1]


def paper_windows(
    smooth: Float[Array, "fields *grid"], tables: Sequence[Tables], rows: int
) -> Windows:
    """The paper's test functions: one bump, its width by SSIM, at every place where it fits.

    The places are thinned evenly if there would be more than about `rows` of them.
    """
    shape, reach = smooth.shape[1:], _PAPER_HALF_WIDTHS[-1]
    stride = math.ceil((math.prod(shape) / rows) ** (1 / len(shape)))
    centres = [np.arange(stride // 2, n, stride) for n in shape]
    highest = [len(table.modes) - 1 for table in tables]  # pyright: ignore
    power = max(_PAPER_POWER, max(highest) + 2)

    def window(half_width: Array, n: int, derivative: int = 0) -> Array:
        width = jnp.minimum(half_width, n // 3)
        taps = (-1) ** derivative * bump(width, reach, power, derivative)
        return taps / jnp.sum(bump(width, reach, power))

    def tests(half_width: Array, axis: int, derivative: int) -> Array:
        n, regridding = shape[axis], tables[axis].regridding
        matrix = sliding(window(half_width, n, derivative), n, jnp.asarray(centres[axis])).T
        return matrix if regridding is None else matrix @ regridding

    def inside(half_width: Array) -> Array:
        margins = jnp.ix_(*(jnp.minimum(c, n - 1 - c) for c, n in zip(centres, shape)))
        fits = (margin >= jnp.minimum(half_width, n // 3) for margin, n in zip(margins, shape))
        return functools.reduce(jnp.logical_and, fits).astype(smooth.dtype)

    def resemblance(half_width: Array) -> Array:
        blurred = project_grid(fields, [tests(half_width, a, 0) for a in range(len(shape))])
        sampled = fields[:, *np.ix_(*centres)]
        return jnp.mean(jax.vmap(similarity, (0, 0, None))(sampled, blurred, inside(half_width)))

    fields = jax.lax.stop_gradient(smooth)
    fields = divide(fields, jnp.max(jnp.abs(fields), range(1, fields.ndim), keepdims=True))
    half_widths = jnp.array(_PAPER_HALF_WIDTHS, smooth.dtype)
    half_width = widest_similar(half_widths, jax.lax.map(resemblance, half_widths))
    worth = inside(half_width).ravel()
    bumps = tuple(
        jnp.stack([tests(half_width, axis, d) for d in range(order + 1)])
        for axis, order in enumerate(highest)
    )
    return Windows(
        bumps,
        jnp.indices(tuple(map(len, centres))).reshape(len(shape), -1),
        worth,
        worth * math.prod(independent_share(window(half_width, n), stride) for n in shape),
        jnp.ones_like(worth),
        bumps,
        jnp.ones_like(worth),
    )
