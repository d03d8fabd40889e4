"""Whitening by a block-tridiagonal covariance, in time and memory linear in its size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .lapack import cholesky, lower_inverse


class BandedRoot(NamedTuple):
    """The block-bidiagonal Cholesky factor L of a covariance C = L Lᵀ."""

    inverses: Float[Array, "blocks size size"]
    """The inverses of the diagonal blocks."""
    below: Float[Array, "blocks size size"]

    @staticmethod
    def of(
        diagonal: Float[Array, "blocks size size"], below: Float[Array, "blocks size size"]
    ) -> "BandedRoot":
        """Factorise C from its diagonal blocks and those below them."""

        def step(link: Array, block: tuple) -> tuple[Array, tuple]:
            inverse = lower_inverse(cholesky(block[0] - link @ link.T))
            link = block[1] @ inverse.T
            return link, (inverse, link)

        return BandedRoot(*jax.lax.scan(step, jnp.zeros_like(below[0]), (diagonal, below))[1])

    def whiten(self, vectors: Float[Array, "blocks k size"]) -> Float[Array, "blocks k size"]:
        """L⁻¹ v for each vector."""

        def step(carried: Array, block: tuple) -> tuple[Array, Array]:
            inverse, below, own = block
            white = (own - carried) @ inverse.T
            return white @ below.T, white

        return jax.lax.scan(step, jnp.zeros_like(vectors[0]), (*self, vectors))[1]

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
