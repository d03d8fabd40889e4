"""Find a term that differs from a chosen one only by its noise."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .._select.least_squares import norms
from .._select.result import Fit
from .weak import Columns

# Twins must also be this alike, as a squared cosine, or any column of pure noise would be one.
_ALIKE = 0.9
# The excess of their squared difference over that of their replicas that chance accounts for.
_CHANCE = 3.0


def with_twins(fit: Fit, fitted: Columns, smoothest: Columns, degrees: ArrayLike) -> Fit:
    """Add the simplest such pair to the fit's relations, in the last place.

    The regression finds dependences up to a few percent of noise. A high derivative has more than
    that, and loses to its twin for no other reason: u_xx loses to u on a single sine wave. The
    columns come weighted in two ways: as they were `fitted`, and towards the `smoothest` rows.
    """
    terms = len(fit.coefficients)
    cosines, within_noise = _compare(smoothest, terms)
    twins = (cosines**2 > _ALIKE) & within_noise & _compare(fitted, terms)[1]
    weights = jnp.abs(fit.relations)
    members = (weights > 0.01 * jnp.max(weights, axis=1, keepdims=True)).astype(weights.dtype)
    pairs = members * (jnp.sum(members, axis=1, keepdims=True) == 2)
    index = jnp.arange(terms)
    twins &= jnp.any(fit.coefficients != 0, axis=1)[:, None] & (index != index[:, None])
    twins &= pairs.T @ pairs == 0
    a, b = jnp.divmod(jnp.argmin(jnp.where(twins, jnp.asarray(degrees), jnp.inf)), terms)
    relation = (index == b) - cosines[a, b] * (index == a)
    last = jnp.where(jnp.any(twins), relation, fit.relations[-1])
    return fit.replace(relations=fit.relations.at[-1].set(last))


def _compare(
    columns: Columns, terms: int
) -> tuple[Float[Array, "terms terms"], Bool[Array, "terms terms"]]:
    """The cosine between columns a and b, and whether b less its projection on a is only noise."""
    real, replica = (jax.lax.stop_gradient(part[:terms]) for part in columns)
    real, replica = real / norms(real)[:, None], replica / norms(real)[:, None]
    cosines, noise = real @ real.T, replica @ replica.T
    own = jnp.diagonal(noise)
    expected = own - 2 * cosines * noise + cosines**2 * own[:, None]
    return cosines, 1 - cosines**2 < _CHANCE * expected
