"""Whitening by a block-tridiagonal covariance, in time and memory linear in its size."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.lax.linalg import cholesky, triangular_solve
from jaxtyping import Array, Float


class BandedRoot(eqx.Module):
    """The block-bidiagonal Cholesky factor L of a covariance C = L Lᵀ."""

    diagonal: Float[Array, "blocks size size"]
    below: Float[Array, "blocks size size"]

    def solve_transposed(
        self, vectors: Float[Array, "blocks k size"]
    ) -> Float[Array, "blocks k size"]:
        """L⁻ᵀ v for each vector. Applied to whitened vectors it completes C⁻¹."""

        def step(later: Array, block: tuple) -> tuple[Array, Array]:
            diagonal, below, own = block
            solved = triangular_solve(diagonal, own - later @ below, lower=True)
            return solved, solved

        blocks = (self.diagonal, self.below, vectors)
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
        root = cholesky(diagonal - carried[:size], symmetrize_input=False)
        stacked = jnp.concatenate([below, own - carried[size:]])
        solved = triangular_solve(root, stacked, lower=True, transpose_a=True)
        return solved @ solved[:size].T, (root, solved)

    start = jnp.zeros((size + vectors.shape[1], size), vectors.dtype)
    roots, solved = jax.lax.scan(step, start, (diagonal, below, vectors))[1]
    return BandedRoot(roots, solved[:, :size]), solved[:, size:]
