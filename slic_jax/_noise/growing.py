"""The noise in values that span many decades, learnt from residuals."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.arrays import root
from .adequacy import dependence
from .variance import fit_levels

# Values below this share of the peak fade out, since solvers and instruments both lose them.
FAINT = 1e-8
# Residuals beyond this many standard deviations lose their weight.
_OUTLYING = 5.0
# Even a residual that is all misfit has about this many separate features.
_FEWEST_ROWS = 30


class Scatter(NamedTuple):
    """The noise of each cell. Cells that are not counted have no weight."""

    weights: Float[Array, "*cells"]
    """One over the standard deviation, and less for an outlier."""
    deviations: Float[Array, "*cells"]
    shares: Float[Array, "*cells"]
    """How much of a row each cell is worth: nothing where the value is too faint to scatter."""
    floor: Float[Array, ""]
    """The norm of the weighted error that remains in noise-free data."""

    @property
    def rows(self) -> Float[Array, ""]:
        return jnp.sum(self.shares)


def scatter(
    residuals: Float[Array, "*cells"],
    means: Float[Array, "*cells"],
    counted: Bool[Array, "*cells"],
    peak: ArrayLike,
    accuracy: ArrayLike,
) -> Scatter:
    """Fit the variance v₀ + v₁ μ + v₂ μ², for background, counting and proportional noise.

    `means` are at most of order one, and are known to the relative `accuracy` at best.
    """
    means = jnp.maximum(means, 0)
    powers = jnp.stack([jnp.ones_like(means), means, means**2])
    inexact = (accuracy * means) ** 2
    # v₁ is one count. A bin that expects far less is too skewed for least squares.
    faint = lambda levels: (0.3 * levels[1]) ** 2 + (levels[2] + accuracy**2) * (FAINT * peak) ** 2
    flat = lambda cells: jnp.broadcast_to(cells, means.shape).ravel()
    levels = fit_levels(
        flat(residuals**2), flat(counted), powers.reshape(3, -1), flat(inexact),
        lambda levels: flat(faint(levels)), _OUTLYING,
    )  # fmt: skip
    noise = jnp.tensordot(levels, powers, 1) + inexact
    total = noise + faint(levels) + jnp.finfo(noise.dtype).tiny ** 0.75
    deviations = root(total)
    excess = jnp.minimum(jnp.abs(residuals) / (_OUTLYING * deviations), 1e4)
    weights = counted / deviations / (1 + excess**4) ** 0.25
    floor = root(jnp.sum(counted * (inexact + (accuracy * FAINT * peak) ** 2) / total))
    return Scatter(weights, deviations, counted * noise / total, floor)


def independence(residuals: Array, noise: Scatter) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The number of independent rows, and whether the residuals are white or negligible."""
    r = jax.lax.stop_gradient(noise.weights * residuals)
    negligible = jnp.sum(r**2) <= 2 * noise.floor**2
    # Clipping keeps a few outliers from hiding a trend.
    r = jnp.clip(r, -3, 3)[None]
    pairs = (r[..., 1:], r[..., :-1]), (r[..., 1:, :], r[..., :-1, :])
    cells_per_row = jnp.where(negligible, 1, dependence(pairs)[0])
    rows = jnp.maximum(noise.rows / cells_per_row, jnp.minimum(noise.rows, _FEWEST_ROWS))
    return rows, cells_per_row == 1
