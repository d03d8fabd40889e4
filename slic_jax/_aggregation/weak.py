"""The weak form of the Smoluchowski equation: mass balances over bands of sizes and spans of time.

Large clusters are made and used up far faster than their number changes, so the balance of one size
is a small difference of noisy rates. Within a band those rates cancel exactly.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._noise.adequacy import judged, within_noise
from .._noise.growing import FAINT, scatter
from .._numerics.arrays import divide, root
from .._numerics.projection import bump, independent_share, project
from .._numerics.stencils import Nodes, Stencil, identities
from .._select.regression import Rows, Selection
from .collisions import Collisions, mass
from .record import Record
from .selection import Finding, Selector

_BANDS_PER_OCTAVE = 2
_LEAST_ERROR = 0.01
# The scales tried for each term, around the one that matches the sizes of the two sides.
_SCALES = np.geomspace(1 / 4, 64, 25)
# The errors of the balances are known to about this factor.
_LEEWAY = 3.0


def _bands(sizes: int) -> np.ndarray:
    """Hat functions that sum to one, evenly spaced in the logarithm of the size."""
    centres = np.unique(
        np.geomspace(1, sizes, 1 + _BANDS_PER_OCTAVE * math.ceil(math.log2(sizes))).round()
    )
    return np.stack(
        [np.interp(np.arange(1, sizes + 1), centres, row) for row in np.eye(len(centres))]
    )


class Balances(NamedTuple):
    """Rows for each kernel, in a closed system and then in an open one."""

    targets: Float[Array, " rows"]
    variances: Float[Array, " rows"]
    """The targets' variances."""
    columns: Float[Array, "2 kernels rows"]
    blur: Float[Array, "2 kernels rows"]
    """The columns' standard errors."""
    counted: Float[Array, " rows"]
    independent_share: Float[Array, ""]
    escaped: Float[Array, ""]
    deviations: Float[Array, "runs frames sizes"]
    """The noise of the concentrations, as their roughness in time shows it."""

    @staticmethod
    def of(record: Record, kernels: Float[Array, "kernels sizes sizes"]) -> "Balances":
        _, frames, sizes = record.n.shape
        dtype = record.n.dtype
        # Runs lie end to end on the last axis, with a zero step at each join.
        flat = lambda x: jnp.broadcast_to(x, record.n.shape).reshape(-1, sizes).T
        n, steps = flat(record.n), jnp.pad(record.steps, ((0, 0), (0, 1))).ravel()
        difference, integral = identities(steps, 1)
        stride = max(frames // 28, 1)
        half_width = max(frames // 8, 1)
        window = bump(jnp.asarray(half_width, dtype), half_width, 2)
        summed = lambda x, taps=window: project(x, taps, stride)

        bend = Nodes.around(steps, range(-1, 2)).highest_difference()
        inner = flat(record.counted) & jnp.any(bend.weights != 0, axis=0)
        level = jnp.abs(Stencil(jnp.abs(bend.weights), bend.offsets).apply(n)) / 1.6
        noise = scatter(
            bend.apply(n), jnp.where(inner, level, n), inner, flat(record.peaks), _LEAST_ERROR
        )

        size, bands = jnp.arange(1, sizes + 1, dtype=dtype), jnp.asarray(_bands(sizes), dtype)
        held = (bands * size) @ n
        spread = (bands * size) ** 2 @ noise.deviations**2
        linked = (steps > 0).astype(dtype)
        edges = jnp.diff(jnp.pad(window, (1, 0)))
        ends = jnp.abs(linked - jnp.roll(linked, 1))
        variances = summed(spread, edges**2) + summed(ends * spread, window**2)
        # Mass that has left may still sweep up small clusters, which these rows know nothing of.
        masses = mass(record.n)
        lost = jnp.maximum(1 - divide(masses, jnp.mean(masses[:, :2], axis=1, keepdims=True)), 0)
        relative = root(divide(spread, spread + held**2) + lost.ravel() ** 2)

        def sides(openness: Array) -> tuple[Array, Array]:
            rates = jax.vmap(Collisions.of(kernels, openness).rates, 1, 2)(n)
            # The flux of mass past each size is a sum of positive parts, so its noise is relative.
            flux = jnp.abs(jnp.cumsum(size[:, None] * rates, axis=1))
            through = jnp.abs(jnp.diff(bands, axis=1, append=0)) @ flux
            exact = integral.apply((bands * size) @ rates)
            trapezoid = steps * (through + jnp.roll(through, -1, axis=-1)) / 2
            # Where two quadratures disagree, the frames are too far apart to trust either.
            doubt = integral.apply(through) - trapezoid
            blur = root(summed((relative * trapezoid) ** 2 + doubt**2, window**2))
            return summed(exact).reshape(len(kernels), -1), blur.reshape(len(kernels), -1)

        present = summed(linked * held) > 100 * FAINT * summed(flat(record.peaks)[0])
        columns, blur = jax.lax.map(sides, jnp.arange(2, dtype=dtype))
        return Balances(
            summed(difference.apply(held)).ravel(),
            jnp.where(present, variances, 1).ravel(),
            columns,
            blur,
            present.ravel().astype(dtype),
            independent_share(window, stride),
            jnp.max(lost[:, -1]),
            noise.deviations.T.reshape(record.n.shape),
        )

    def best_single(self) -> tuple[Array, Array, Float[Array, ""]]:
        """The openness, the kernel's index and the scale at which one kernel fits best.

        Both sides are noisy, so the likelihood counts the error of each. Its tails are heavy.
        """
        weights = self.counted / root(self.variances)
        matched = divide(weights @ jnp.abs(self.targets), jnp.abs(self.columns) @ weights)

        def misfit(factor: Array) -> Array:
            scale = factor * matched[..., None]
            variances = self.variances + (scale * self.blur) ** 2
            squares = (self.targets - scale * self.columns) ** 2 / variances
            return (jnp.log(variances / self.variances) + 5 * jnp.log1p(squares / 4)) @ self.counted

        factors = jnp.asarray(_SCALES, matched.dtype)
        misfits = jnp.nan_to_num(jax.lax.map(misfit, factors), nan=jnp.inf)
        factor, openness, index = jnp.unravel_index(jnp.argmin(misfits), misfits.shape)
        return openness, index, factors[factor] * matched[openness, index]


def fit_weak(record: Record, selector: Selector) -> Finding:
    """Regress the balances on the terms, weighted by the errors under the best single term."""
    dtype = record.n.dtype
    balances = Balances.of(record, selector.node_tables(dtype))
    openness, index, scale = balances.best_single()
    variances = balances.variances + (scale * balances.blur[openness, index]) ** 2
    weights = balances.counted / root(variances)
    columns, targets = weights * balances.columns[openness], weights * balances.targets[None]
    rows = jnp.sum(balances.counted)
    # Nothing fits better than the noise that is known to be there.
    rows_at = lambda df: Rows(
        selector.interpolate(columns, df[0]), targets, rows * balances.independent_share,
        root(rows / _LEEWAY),
    )  # fmt: skip
    task = selector.task
    fit = selector.choose(
        rows_at, Selection.by_criterion(task.prior.rules(), task.criterion, task.search)
    )
    fit = judged(fit, within_noise(fit.residual**2 / rows, _LEEWAY))
    return Finding(fit, selector.contrasts(rows_at, fit), openness * balances.escaped)
