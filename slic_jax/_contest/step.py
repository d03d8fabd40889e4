"""One Gauss–Newton step within limits."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._filter.noise import Linearised
from .._numerics.arrays import epsilon, root
from .._numerics.lapack import cholesky, lower_inverse
from .._runtime.programs import program
from .._select.least_squares import norms

# No step should change a rate by much more than this many times its size.
_REACH = 3.0


def restraint(model: Linearised, count: int) -> Float[Array, " count"]:
    """One over the change of each unknown that would alter the rates out of recognition."""
    readings, effects = model.readings, model.step.effects[:, :count]
    orders = range(readings.dynamics.order)
    sizes = jnp.concatenate([root(readings.spread) * readings.frequency**k for k in orders])
    relative = (effects / sizes[:, None, None]).swapaxes(0, 1).reshape(count, -1)
    usual = _REACH * readings.frequency * jnp.linalg.norm(readings.steps)
    return jax.lax.stop_gradient(jnp.any(relative != 0, axis=1) * norms(relative) / usual)


@program
def gauss_newton(
    white: Float[Array, "unknowns rows"], target: Array, values: Array, limits: Array, held: Array
) -> tuple[Float[Array, " unknowns"], Float[Array, "unknowns unknowns"], Float[Array, " unknowns"]]:
    """The values after a step within the `limits`, with the dual and the norms of the columns.

    `held` is the `restraint`. An unknown that presses on its limit stays there.
    """
    lengths, (low, high) = norms(white), limits
    columns = white / lengths[:, None]
    gram, slope = columns @ columns.T, columns @ target
    free = (low < high) & ~((values <= low) & (slope < 0)) & ~((values >= high) & (slope > 0))
    damping = jnp.where(free, (held / lengths) ** 2 + 100 * epsilon(gram), 1)
    dual = lower_inverse(cholesky(gram * (free[:, None] & free) + jnp.diag(damping))).T
    dual *= free[:, None]
    after = values + dual @ (slope @ dual) / lengths
    # A value that would pass its limit goes most of the way, so that it can still come back.
    inside = jnp.clip(after, low, high)
    return jnp.where(after == inside, after, inside + (values - inside) / 10), dual, lengths
