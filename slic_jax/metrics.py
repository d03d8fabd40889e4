"""How close found coefficients are to the true ones.

Each metric reduces the last two axes, (terms, equations), so a batch gives one value a replicate.
"""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

_MODEL = (-2, -1)


def coefficient_matrix(
    equations: Sequence[Mapping[str, float]], terms: Sequence[str]
) -> np.ndarray:
    """Equations given as {term: coefficient}, as an array of shape (terms, equations)."""
    for equation in equations:
        if absent := equation.keys() - set(terms):
            raise ValueError(f"terms lacks {', '.join(sorted(absent))}.")
    return np.array([[equation.get(term, 0.0) for equation in equations] for term in terms])


def _agreement(found: ArrayLike, true: ArrayLike) -> Bool[Array, "... terms equations"]:
    return (jnp.not_equal(found, 0) == jnp.not_equal(true, 0)) & jnp.isfinite(found)


def exact_recovery(found: ArrayLike, true: ArrayLike) -> Bool[Array, "..."]:
    """Whether every term of every equation is right."""
    return jnp.all(_agreement(found, true), axis=_MODEL)


def accuracy(found: ArrayLike, true: ArrayLike) -> Float[Array, "..."]:
    """The share of candidate terms rightly included or rightly left out."""
    return jnp.mean(_agreement(found, true), axis=_MODEL)


def false_positive_rate(found: ArrayLike, true: ArrayLike) -> Float[Array, "..."]:
    """The share of the truly absent terms that were included."""
    absent = jnp.equal(true, 0)
    wrong = jnp.sum(jnp.not_equal(found, 0) & absent, axis=_MODEL)
    return wrong / jnp.maximum(jnp.sum(absent, axis=_MODEL), 1)


def smae(found: ArrayLike, true: ArrayLike) -> Float[Array, "..."]:
    """The scaled mean absolute error, ‖found − true‖₁ / ‖true‖₁."""
    return jnp.sum(jnp.abs(jnp.subtract(found, true)), axis=_MODEL) / jnp.sum(
        jnp.abs(true), axis=_MODEL
    )
