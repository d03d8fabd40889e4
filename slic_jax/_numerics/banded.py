"""Whitening by a block-tridiagonal covariance, in time and memory linear in its size."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .lapack import cholesky, lower_inverse


class BandedRoot(eqx.Module):
    """The block-bidiagonal Cholesky factor L of a covariance C = L Lᵀ."""

    inverses: Float[Array, "blocks size size"]
    """The inverses of the diagonal blocks."""
    below: Float[Array, "blocks size size"]

    def solve_transposed(
        self, vectors: Float[Array, "blocks k size"]
    ) -> Float[Array, "blocks k size"]:
        """L⁻ᵀ v for each vector. Applied to whitened vectors it completes C⁻¹."""

        def step(later: Array, block: tuple) -> tuple[Array, Array]:
            inverse, below, own = block
            solved = (own - later @ below) @ inverse
            return solved, solved

        blocks = (self.inverses, self.below, vectors)
        return jax.lax.scan(step, jnp.zeros_like(vectors[0]), blocks, reverse=True)[1]


def whiten(
    diagonal: Float[Array, "blocks size size"],
    below: Float[Array, "blocks size size"],
    vectors: Float[Array, "blocks k size"],
) -> tuple[BandedRoot, Float[Array, "blocks k size"]]:
    """Factorise C from its diagonal blocks and those below them; give L⁻¹ v for each vector."""
    size = diagonal.shape[-1]

    def step(carried: Array, block: tuple) -> tuple[Array, tuple]:
        diagonal, below, own = block
        inverse = lower_inverse(cholesky(diagonal - carried[:size]))
        link, white = below @ inverse.T, (own - carried[size:]) @ inverse.T
        return jnp.concatenate([link, white]) @ link.T, (inverse, link, white)

    start = jnp.zeros((size + vectors.shape[1], size), vectors.dtype)
    inverses, links, white = jax.lax.scan(step, start, (diagonal, below, vectors))[1]
    return BandedRoot(inverses, links), white
