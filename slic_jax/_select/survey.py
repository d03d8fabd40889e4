"""What slopes cannot show of a constant: the place of a jump, and a second value that fits."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics.arrays import log
from .._runtime.modes import on_host, stop_gradient, xp
from .._runtime.programs import program
from .least_squares import Factor, Subset
from .regression import RowsAt
from .result import Fit

_POINTS, _ZOOMS = 17, 7
# Two standard deviations, on the scale of −2 log likelihood.
_INTERVAL = 4.0
# Noise enters two equivalent forms differently, so their residuals may differ by this factor, and
# residuals under the second figure are all alike.
_TIED, _LEAST_RSS = 1.25, 1e-8


@program
def _survey(rows_at: RowsAt, bounds: Array, support: Array, best: Array, flat: Array) -> tuple:
    """For each constant: its value and error by a scan, and the value at another minimum."""
    count, grid = rows_at(best).independent, jnp.linspace(0, 1, _POINTS, dtype=best.dtype)

    def misfit(point: Array) -> Array:
        rows = rows_at(point)
        factor = Factor.of(rows.columns, rows.targets)
        rss = jax.vmap(Subset.of)(factor.problems, support).rss + _LEAST_RSS
        return jnp.nan_to_num(jnp.sum(log(rss) + 2 * log(factor.target_norms)), nan=jnp.inf)

    def along(axis: Array) -> tuple[Array, ...]:
        (low, high), own, jumping = bounds[axis], best[axis], flat[axis]

        def zoom(carry: tuple) -> tuple:
            """The first scan takes in the whole range, and picks the basin for the others."""
            turn, start, end = carry[:3]
            values = jnp.append(start + (end - start) * grid, own)
            found = jax.lax.map(lambda value: misfit(best.at[axis].set(value)), values)
            (values, _), (found, reference) = ((each[:-1], each[-1]) for each in (values, found))
            cell, edged = values[1] - values[0], jnp.pad(found, 1, constant_values=jnp.inf)
            elsewhere = (found < edged[:-2]) & (found < edged[2:]) & (jnp.abs(values - own) > cell)
            ranked = jnp.where((turn > 0) | jumping | elsewhere, found, jnp.inf)
            centre, least = values[jnp.argmin(ranked)], jnp.min(ranked)
            close = jnp.where(jumping, count * (found - least) < _INTERVAL, values == centre)
            start = jnp.maximum(jnp.min(values, where=close, initial=high) - cell, low)
            end = jnp.minimum(jnp.max(values, where=close, initial=low) + cell, high)
            turn = jnp.where(jnp.isfinite(least), turn + 1, _ZOOMS)
            return turn, start, end, centre, least - reference

        first = 0, low, high, own, 0 * own
        _, start, end, centre, rise = jax.lax.while_loop(lambda c: c[0] < _ZOOMS, zoom, first)
        twin = (rise < jnp.log(_TIED)) & (jnp.abs(centre - own) > (high - low) / _POINTS)
        error = jnp.where(end - start < (high - low) / 2, (end - start) / 4, jnp.inf)
        return (start + end) / 2, error, jnp.where(twin & ~jumping, centre, jnp.nan)

    return jax.lax.map(along, jnp.arange(len(best)))


def surveyed(fit: Fit, rows_at: RowsAt, bounds: Float[Array, "parameters 2"]) -> Fit:
    """`fit`, with errors for the constants that have no slope, and the twins of the others."""
    flat = xp.isinf(fit.parameter_errors)
    given = stop_gradient((rows_at, bounds, fit.support, fit.parameters, flat))
    values, errors, twins = on_host(_survey(*given))
    return fit.replace(
        parameters=xp.where(flat & xp.isfinite(errors), values, fit.parameters),
        parameter_errors=xp.where(flat, errors, fit.parameter_errors),
        twins=twins,
    )
