"""Undo what noise in the columns does to least squares.

The same noise is in the columns Θ and in the residual r, so Θᵀr is not zero on average even for the
true model. That shrinks coefficients, and favours terms that cancel noise. The replica rows measure
this mean as Θ̃ᵀr̃, so the corrected coefficients solve Θᵀr = Θ̃ᵀr̃.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._numerics.arrays import divide, epsilon, root
from .._numerics.lapack import inverse
from .._select.least_squares import norms
from .weak import Columns

# Terms of the series for (ΘᵀΘ − Θ̃ᵀΘ̃)⁻¹. Cutting it short keeps a column of pure noise in bounds.
_STEPS = 8
# The most by which chance makes the replica's squared residual exceed the real one.
_REPLICA_EXCESS = 1.5


class Correction(NamedTuple):
    coefficients: Float[Array, "equations terms"]
    inflation: Float[Array, "equations terms"]
    """The corrected coefficients' standard errors over those of plain least squares."""
    shift: Float[Array, "equations rows"]
    """The least change of the targets after which plain least squares needs no correction."""


def residuals(
    columns: Float[Array, "columns rows"], coefficients: Float[Array, "*equations terms"]
) -> Float[Array, "equations rows"]:
    """The targets, which follow the library's columns, less the model."""
    terms = coefficients.shape[-1]
    return columns[terms:] - coefficients @ columns[:terms]


def correct(
    columns: Columns,
    coefficients: Float[Array, "equations terms"],
    free: Bool[Array, "equations terms"],
) -> Correction:
    """Refit the `free` terms, starting from `coefficients`."""
    terms, lengths = coefficients.shape[1], norms(columns.real)
    real, replica = (part / lengths[:, None] for part in columns)
    units = lengths[terms:, None] / lengths[:terms]
    coefficients = coefficients / units
    # A field that is barely resolved puts signal into the replicas, which then overstate the noise.
    square = lambda rows: jnp.sum(residuals(rows, coefficients) ** 2, axis=1)
    trust = jnp.minimum(divide(_REPLICA_EXCESS * square(real), square(replica)), 1)
    gram, replica_gram = real @ real[:terms].T, replica @ replica[:terms].T
    identity = jnp.eye(terms, dtype=real.dtype)
    ridged = gram[:terms] + epsilon(real) ** 0.5 * identity

    def refit(start: Array, free: Array, trust: Array, gradient: Array) -> tuple[Array, Array]:
        both = free & free[:, None]
        plain = both * inverse(jnp.where(both, ridged, identity))
        noise = trust * replica_gram[:terms]
        series = jax.lax.fori_loop(1, _STEPS, lambda _, sum_: plain + plain @ noise @ sum_, plain)
        variances = jnp.sum((series @ (ridged + noise)) * series, axis=1)
        return start + series @ gradient, root(divide(variances, jnp.diagonal(plain)))

    # Forming the residual before any product keeps the digits that a Gram matrix would lose.
    bias = lambda c: trust[:, None] * residuals(replica_gram, c)
    gradients = residuals(real, coefficients) @ real[:terms].T - bias(coefficients)
    coefficients, inflation = jax.vmap(refit)(coefficients, free, trust, gradients)
    shift = bias(coefficients) @ inverse(ridged) @ real[:terms]
    return Correction(coefficients * units, inflation, lengths[terms:, None] * shift)
