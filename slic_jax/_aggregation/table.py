"""Choose a kernel's terms from a table of its values."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.arrays import divide, root
from .._select.least_squares import tolerance
from .._select.regression import NEGLIGIBLE, Rows
from .noise import Scatter, independence, scatter
from .selection import Finding, Selector

_ROUNDS = 4
_RESOLVED = 0.01


def fit_table(
    table: Float[Array, "sizes sizes"],
    weights: Float[Array, "sizes sizes"] | None,
    selector: Selector,
) -> Finding:
    """Fit rates of order one at most. NaN marks one that is unknown.

    Each round takes the noise, unless `weights` give it, and the number of independent rows
    from the round before.
    """
    precisions = jnp.where(
        jnp.isnan(table), 0, 1 if weights is None else weights / jnp.max(weights)
    )
    totals = precisions * jnp.nan_to_num(table)
    precisions = (precisions + precisions.T).astype(table.dtype)
    table = divide(totals + totals.T, precisions)
    counted, pairs = jnp.triu(precisions > 0), np.triu_indices(len(table))
    accuracy = max(NEGLIGIBLE, 10 * tolerance(table))

    def noise_of(residuals: Array, means: Array) -> Scatter:
        if weights is None:
            return scatter(residuals, means, counted, 1.0, accuracy)
        scale = counted * root(precisions)
        # A few rates that carry nearly all of the weight are only a few rows.
        sizes = scale * jnp.abs(table)
        shares = jnp.minimum(divide(sizes, _RESOLVED * jnp.max(sizes)), 1)
        return Scatter(scale, divide(1, scale), shares, accuracy * root(jnp.sum(sizes**2)))

    def refit(state: tuple, _: None = None) -> tuple:
        _, noise, rows = state
        scale = noise.weights[pairs]
        rows_at = lambda df: Rows(
            scale * selector.tables(df[0])[:, *pairs], scale * table[pairs][None], rows, noise.floor
        )
        fit = selector.choose(rows_at, table.dtype)
        fitted = selector.kernel(fit)
        noise = noise_of(table - fitted, fitted)
        count, white = independence(table - fitted, noise)
        fit = fit.replace(adequate=white[None])
        return (
            Finding(fit, selector.contrasts(rows_at, fit), jnp.zeros((), table.dtype)),
            noise,
            count,
        ), None

    # The first round takes errors to be in proportion to the rates, or to a typical small one.
    typical = jnp.exp(jnp.mean(jnp.log(jnp.abs(table) + accuracy), where=counted))
    guess = jnp.abs(table) + typical
    noise = noise_of(0.1 * guess, guess)
    start = noise, noise.rows
    return jax.lax.scan(refit, (selector.blank(table.dtype), *start), length=_ROUNDS)[0][0]
