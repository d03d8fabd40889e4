"""The package's dense factorisations, made safe to batch on a CPU.

A batched LAPACK call blocks one of XLA's threads while it waits for others in the same pool. Once
every thread waits in this way, as two fits on two cores can, the process hangs. So on a CPU `vmap`
takes the matrices here one at a time. Derivatives are by formula, and need only products.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from .._runtime.derivatives import precise_rule
from .arrays import pad_to

Square = Float[Array, "n n"]
_CACHED_NUMBERS = 2**16


def _looped_on_cpu(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Extend a function of one matrix to any number of leading axes."""

    def apply(stack: Array) -> Array:
        if stack.ndim == 2:
            return function(stack)
        flat = stack.reshape(-1, *stack.shape[-2:])
        done = jax.lax.platform_dependent(
            flat, cpu=lambda each: jax.lax.map(function, each), default=jax.vmap(function)
        )
        return done.reshape(*stack.shape[:-2], *done.shape[1:])

    looped = custom_vmap(apply)
    looped.def_vmap(lambda _size, _batched, stack: (looped(stack), True))
    return looped


def _with_derivative(
    function: Callable[[Array], Array], change: Callable[[Array, Array, Array], Array]
) -> Callable[[Array], Array]:
    """`change` takes the matrix, the function's value there, and the change of the matrix."""
    run = jax.custom_jvp(lambda matrix: function(matrix))
    run.defjvps(precise_rule(lambda tangent, value, matrix: change(matrix, value, tangent)))
    return jax.jit(run)


def _inverse_change(_: Square, inverse: Square, change: Square) -> Square:
    return -inverse @ change @ inverse


def _root_change(root: Square, whitened: Square) -> Square:
    """The change of L in C = L Lᵀ, given L⁻¹ dC L⁻ᵀ."""
    return root @ (jnp.tril(whitened) - jnp.diag(jnp.diagonal(whitened)) / 2)


def _cholesky_change(_: Square, root: Square, change: Square) -> Square:
    undo = lower_inverse(root)
    return _root_change(root, undo @ change @ undo.T)


def _triangle_change(vectors: Array, root: Square, change: Array) -> Square:
    undo = lower_inverse(root)
    half = (undo @ change) @ (undo @ vectors).T
    return _root_change(root, half + half.T)


# LAPACK reads matrices column by column, so the transposes here save copies.
def _lower_inverse(lower: Square) -> Square:
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    return jax.lax.linalg.triangular_solve(lower.T, identity, left_side=True).T


def _cholesky(symmetric: Square) -> Square:
    return jax.lax.linalg.cholesky(symmetric.T, symmetrize_input=False)


inverse = _with_derivative(_looped_on_cpu(jnp.linalg.inv), _inverse_change)
"""The inverse of a square matrix."""

lower_inverse = _with_derivative(_looped_on_cpu(_lower_inverse), _inverse_change)
"""The inverse of a lower triangular matrix."""

cholesky = _with_derivative(_looped_on_cpu(_cholesky), _cholesky_change)
"""The lower triangular L with L Lᵀ equal to the given matrix."""

_triangle = _looped_on_cpu(lambda vectors: jnp.linalg.qr(vectors.T, mode="r").T)


def _triangle_in_pieces(vectors: Float[Array, "m n"]) -> Float[Array, "m m"]:
    """A factorisation reads its matrix once for each vector, so a long one goes piece by piece."""
    count, length = vectors.shape
    size = max(_CACHED_NUMBERS // count, 8 * count)
    if length <= 4 * size:
        return _triangle(vectors)
    parts = pad_to(vectors, -(-length // size) * size).reshape(count, -1, size).swapaxes(0, 1)
    return _triangle_in_pieces(_triangle(parts).swapaxes(0, 1).reshape(count, -1))


triangularise = _with_derivative(_triangle_in_pieces, _triangle_change)
"""Short vectors with the same inner products as the rows; vector j is zero past its element j."""
