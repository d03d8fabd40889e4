"""Terms with each jump replaced by a steep ramp, on which an implicit solver can come to rest.

As the ramp narrows, the solution tends to Filippov's, which slides along the jump: dry friction
then takes whatever value holds the body still.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .basis import Basis
from .expression import ARRAYS, Algebra, UserCall, interpret


def softened_terms(
    basis: Basis, values: Mapping[str, Any], widths: Mapping[str, Array]
) -> Float[Array, " terms"]:
    """The terms at one point, with ramps that are `widths` wide in the variables named there."""
    # Each value comes with its value after a move of each variable, which shows how wide the ramp
    # of any expression must be.
    moves = jnp.eye(len(widths) + 1, dtype=next(iter(widths.values())).dtype)[1:]
    moved = {
        name: values[name] + width * move for (name, width), move in zip(widths.items(), moves)
    }

    def call(name: str, x: Any) -> Array:
        if name not in ("abs", "sign") or not jnp.ndim(x):
            return ARRAYS.call(name, x)
        size = jnp.maximum(jnp.abs(x), jax.lax.stop_gradient(jnp.sum(jnp.abs(x - x[0]))))
        return size if name == "abs" else x / jnp.where(size > 0, size, 1)

    def user_call(node: UserCall, *arguments: Any) -> Array:
        spacings = [widths.get(symbol.name) for symbol in node.arguments]
        return _interpolated(lambda *at: ARRAYS.user_call(node, *at), arguments, spacings)

    algebra = Algebra(float, call, user_call)
    terms = (interpret(term.product, {**values, **moved}, algebra) for term in basis.terms)
    return jnp.stack([jnp.ravel(term)[0].astype(moves.dtype) for term in terms])


def _interpolated(
    function: Callable[..., Array], arguments: Sequence[Any], spacings: Sequence[Array | None]
) -> Array:
    """The function, joined by straight lines between its values on a fine lattice."""
    for i, (x, spacing) in enumerate(zip(arguments, spacings)):
        if spacing is not None:
            below = jnp.floor(x / spacing)
            # Both neighbours go on a new axis, so that the function is traced only once.
            spread = [jnp.asarray(each)[..., None] for each in arguments]
            spread[i] = spacing * jnp.stack([below, below + 1], axis=-1)
            ends = _interpolated(function, spread, [None] * (i + 1) + list(spacings[i + 1 :]))
            share = x / spacing - below
            return (1 - share) * ends[..., 0] + share * ends[..., 1]
    return function(*arguments)
