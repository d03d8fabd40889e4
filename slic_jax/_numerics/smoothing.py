"""Noise estimates, Whittaker–Henderson smoothing and finite differences on a uniform grid."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.scipy.fft import dctn, idctn
from jaxtyping import Array, ArrayLike, Float

from .arrays import divide, magnitude, root
from .stencils import Nodes

DIFFERENCE_ORDER = 6
_SPECTRUM_BINS = 96
_STRENGTHS = 40


def robust_variance(
    squares: Float[Array, "... n"], counted: Float[Array, "... n"]
) -> Float[Array, "..."]:
    """The variance of mostly Gaussian values, from their squares, ignoring a heavy tail.

    Squares are clipped at nine times the running estimate, three times over, which does the job
    of a median without a sort. The clip costs a Gaussian 0.5% of its variance.
    """
    total = jnp.sum(counted, axis=-1)
    variance = jnp.pi / 2 * divide(jnp.sum(counted * root(squares), axis=-1), total) ** 2
    for _ in range(3):
        clipped = jnp.minimum(squares, 9 * variance[..., None])
        variance = divide(jnp.sum(counted * clipped, axis=-1), 0.995 * total)
    return variance


def estimate_noise(x: ArrayLike, axis: int = 0) -> Float[Array, "..."]:
    """The standard deviation of white noise in each series that runs along `axis`.

    Sixth differences remove a well-sampled signal and leave the noise. Noise that was filtered
    reads too low, and a signal with fewer than about eight samples per period reads as noise.
    """
    series = jnp.moveaxis(jnp.asarray(x) * 1.0, axis, -1)
    if series.shape[-1] <= DIFFERENCE_ORDER:
        raise ValueError(f"x needs more than {DIFFERENCE_ORDER} samples along axis {axis}.")
    unit = magnitude(series)
    squares = jnp.diff(series / unit[..., None], DIFFERENCE_ORDER) ** 2
    gain = math.comb(2 * DIFFERENCE_ORDER, DIFFERENCE_ORDER)
    return unit * root(robust_variance(squares, jnp.ones_like(squares)) / gain)


def _roughness(shape: Sequence[int], dtype: jnp.dtype) -> Float[Array, "*grid"]:
    """Eigenvalues of minus the discrete Laplacian with reflecting ends: Σ 4 sin²(πk / 2n)."""
    axes = [4 * jnp.sin(jnp.pi * jnp.arange(n, dtype=dtype) / (2 * n)) ** 2 for n in shape]
    return sum(jnp.meshgrid(*axes, indexing="ij", sparse=True), jnp.zeros((), dtype))


def _cross_validated_cutoff(
    power: Float[Array, "channels n"], roughness: Float[Array, " n"], lowest: float, order: int
) -> Float[Array, " channels"]:
    """The roughness at which the gain is a half, by generalised cross-validation."""
    # Binning the spectrum first makes trying many strengths cost no more than trying one.
    low, high = math.log(lowest), math.log(16.0)
    position = (jnp.log(jnp.maximum(roughness, lowest)) - low) / (high - low)
    bins = jnp.minimum(position * _SPECTRUM_BINS, _SPECTRUM_BINS - 1).astype(jnp.int32)
    table = jnp.stack([jnp.ones_like(roughness), roughness, *power], axis=1)
    sums = jax.ops.segment_sum(table, bins, _SPECTRUM_BINS)
    count, centre = sums[:, 0], divide(sums[:, 1], sums[:, 0])
    # Far above the highest roughness the smoother changes nothing, as clean data needs.
    cutoffs = jnp.exp(jnp.linspace(low, math.log(256.0), _STRENGTHS, dtype=power.dtype))
    removed = 1 - 1 / (1 + (centre / cutoffs[:, None]) ** order)
    removed = divide(removed, (removed @ count)[:, None])
    return cutoffs[jnp.argmin(removed**2 @ sums[:, 2:], axis=0)]


def _cosine_spectrum(x: Float[Array, "channels *grid"]) -> tuple[Array, Callable[[Array], Array]]:
    """The DCT of each channel, up to a phase and a common scale, and the inverse transform."""
    if x.ndim > 2:
        axes = range(1, x.ndim)
        return dctn(x, axes=axes, norm="ortho"), functools.partial(idctn, axes=axes, norm="ortho")
    # A filter has no use for the phases, which take most of the time. Mirroring doubles the size
    # for each axis, so it pays only along one.
    n = x.shape[1]
    spectrum = jnp.fft.rfft(jnp.concatenate([x, x[:, ::-1]], axis=1))[:, :n]
    return spectrum, lambda filtered: jnp.fft.irfft(filtered, 2 * n)[:, :n]


def smooth_channels(
    x: Float[Array, "channels *grid"], order: int, cutoff: Array | None = None
) -> Float[Array, "channels *grid"]:
    """Smooth each channel over all of its grid, with gain 1 / (1 + (Λ / cutoff) ** order)."""
    grid = x.shape[1:]
    spectrum, inverse = _cosine_spectrum(x)
    roughness = _roughness(grid, x.dtype)
    if cutoff is None:
        flat = jnp.abs(jax.lax.stop_gradient(spectrum)).reshape(len(x), -1)
        power = (flat / magnitude(flat)[:, None]) ** 2
        cutoff = _cross_validated_cutoff(power, roughness.ravel(), (2 / max(grid)) ** 2, order)
    gain = 1 / (1 + (roughness / cutoff.reshape(-1, *[1] * len(grid))) ** order)
    return inverse(spectrum * gain)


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
