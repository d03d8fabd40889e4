"""Whittaker–Henderson smoothing and finite differences on a uniform grid."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.fft import dctn, idctn
from jaxtyping import Array, ArrayLike, Float

from .arrays import magnitude, total
from .stencils import Nodes

_SPECTRUM_BINS = 96
_STRENGTHS = 40


def _roughness(grid: Sequence[int], periodic: bool) -> list[np.ndarray]:
    """Each axis's part of the eigenvalues of minus the discrete Laplacian, 4 sin²(angle)."""
    angles = [np.fft.rfftfreq(n) if periodic else np.arange(n) / (2 * n) for n in grid]
    return [4 * np.sin(np.pi * each) ** 2 for each in np.ix_(*angles)]


def _cross_validated_cutoff(
    power: Float[Array, "channels n"], roughness: Float[np.ndarray, " n"], lowest: float, order: int
) -> Float[Array, " channels"]:
    """The roughness at which the gain is a half, by generalised cross-validation."""
    # Binning the spectrum first makes trying many strengths cost no more than trying one.
    edges = np.geomspace(lowest, 16, _SPECTRUM_BINS + 1)[1:-1]
    bins = np.digitize(roughness, edges).astype(np.int8)
    count, sums = (np.bincount(bins, each, _SPECTRUM_BINS) for each in (None, roughness))
    # Far above the highest roughness the smoother changes nothing, as clean data needs.
    cutoffs = np.geomspace(lowest, 256, _STRENGTHS)
    ratios = (sums / np.maximum(count, 1) / cutoffs[:, None]) ** order
    removed = ratios / (1 + ratios)
    losses = jnp.asarray((removed / (removed @ count)[:, None]) ** 2, power.dtype)
    best = jnp.argmin(losses @ jax.ops.segment_sum(power.T, bins, _SPECTRUM_BINS), axis=0)
    return jnp.asarray(cutoffs, power.dtype)[best]


def smooth_channels(
    x: Float[Array, "channels *grid"],
    order: int,
    cutoff: Array | None = None,
    periodic: bool = False,
) -> Float[Array, "channels *grid"]:
    """Smooth each channel over all of its grid, with gain 1 / (1 + (Λ / cutoff) ** order).

    The ends reflect, unless the grid is one `periodic` axis, which is several times quicker.
    """
    grid, axes = x.shape[1:], range(1, x.ndim)
    spectrum = jnp.fft.rfft(x) if periodic else dctn(x, axes=axes, norm="ortho")
    parts = _roughness(grid, periodic)
    if cutoff is None:
        flat = jax.lax.stop_gradient(spectrum).reshape(len(x), -1)
        flat /= magnitude(x.reshape(len(x), -1))[:, None]
        power = flat.real**2 + flat.imag**2
        cutoff = _cross_validated_cutoff(power, np.ravel(sum(parts)), (2 / max(grid)) ** 2, order)
    roughness = total(jnp.asarray(part, x.dtype) for part in parts)
    spectrum *= 1 / (1 + (roughness / cutoff.reshape(-1, *[1] * len(grid))) ** order)
    return (
        jnp.fft.irfft(spectrum, grid[0]) if periodic else idctn(spectrum, axes=axes, norm="ortho")
    )


def smooth(
    x: ArrayLike,
    axes: int | Sequence[int] = 0,
    *,
    order: int = 2,
    strength: ArrayLike | None = None,
) -> Float[Array, "..."]:
    """Whittaker–Henderson smoothing over `axes`, by the discrete cosine transform.

    Minimises ‖x − z‖² + strength · ‖Dz‖², where D takes differences of the given `order`. Without
    a `strength`, generalised cross-validation picks one for each channel, that is, for each index
    of the other axes. The transform reflects the record, which flattens the slope at its ends.
    """
    x = jnp.asarray(x) * 1.0
    axes = (axes,) if isinstance(axes, int) else tuple(axes)
    last = tuple(range(-len(axes), 0))
    moved = jnp.moveaxis(x, axes, last)
    channels = moved.reshape(-1, *moved.shape[-len(axes) :])
    cutoff = None if strength is None else jnp.asarray(strength, x.dtype) ** (-1 / order)
    return jnp.moveaxis(smooth_channels(channels, order, cutoff).reshape(moved.shape), last, axes)


def differentiate(x: ArrayLike, t: ArrayLike, axis: int = 0) -> Float[Array, "..."]:
    """The first derivative along `axis` by fourth-order differences; `t` is a step or the times.

    The two samples at each end have fewer neighbours, and get second and third order.
    """
    series = jnp.moveaxis(jnp.asarray(x) * 1.0, axis, -1)
    t = jnp.asarray(t, series.dtype)
    steps = jnp.diff(t) if t.ndim else jnp.full(series.shape[-1] - 1, t)
    unit = jnp.mean(steps)
    nodes = Nodes.around(jnp.append(steps / unit, 0), range(-2, 3))
    return jnp.moveaxis(nodes.slope().apply(series) / unit, -1, axis)
