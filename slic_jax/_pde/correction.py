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

# A combination of columns with less signal than this share of its square is hardly corrected, which
# keeps one of pure noise in bounds. One replica measures the share no better.
_LEAST_SIGNAL = 0.05
# The most by which chance makes the replica's squared residual exceed the real one.
_REPLICA_EXCESS = 1.5


class Correction(NamedTuple):
    coefficients: Float[Array, "equations terms"]
    inflation: Float[Array, "equations terms"]
    """The corrected coefficients' standard errors over those of plain least squares."""
    shift: Float[Array, "equations rows"]
    """A change of the targets, after which least squares judges each term as if it were absent.

    With the whole correction, a column of pure noise would keep whatever coefficient it had.
    """
    novelties: Float[Array, "equations terms terms"]
    """For each term, the combination of columns that gives its part outside the other terms."""
    noisiness: Float[Array, "equations terms"]
    """The share of that part's square that is noise."""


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

    def refit(start: Array, free: Array, trust: Array, gradient: Array) -> tuple[Array, ...]:
        both = free & free[:, None]
        plain = both * inverse(jnp.where(both, ridged, identity))
        noise = trust * replica_gram[:terms]
        # (ΘᵀΘ − Θ̃ᵀΘ̃)⁻¹, with 1/s for each share s of signal replaced by (s + ε²) / (s² + ε²).
        signal, damping = identity - plain @ (both * noise), _LEAST_SIGNAL**2 * identity
        undo = inverse(signal @ signal + damping) @ (signal + damping) @ plain
        variances = jnp.sum((undo @ (ridged + noise)) * undo, axis=1)
        own = jnp.diagonal(plain)
        noisiness = jnp.minimum(divide(jnp.sum((plain @ noise) * plain, axis=1), own), 1)
        novelties = divide(plain, root(own)[:, None])
        return start + undo @ gradient, root(divide(variances, own)), novelties, noisiness

    # Forming the residual before any product keeps the digits that a Gram matrix would lose.
    bias = lambda c: trust[:, None] * residuals(replica_gram, c)
    gradients = residuals(real, coefficients) @ real[:terms].T - bias(coefficients)
    coefficients, inflation, novelties, noisiness = jax.vmap(refit)(
        coefficients, free, trust, gradients
    )
    shift = (bias(coefficients) @ inverse(ridged) + noisiness * coefficients) @ real[:terms]
    return Correction(
        coefficients * units, inflation, lengths[terms:, None] * shift,
        novelties / lengths[:terms], noisiness,
    )  # fmt: skip
