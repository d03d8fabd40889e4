"""Itô equations with a noise of its own for each component, as diffrax takes them."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax
from jaxtyping import Array, Float, PRNGKeyArray

from .arrays import root

Coefficients = Callable[[Array, Array], tuple[Array, Array]]
"""f and g in dy = f dt + g dW, at a time and a state."""

# At this turn a step, Heun's method has an oscillator's variance within 0.1%.
_RADIANS = 0.06


def terms(coefficients: Coefficients, key: PRNGKeyArray, like: Array) -> diffrax.MultiTerm:
    """In Stratonovich's form, to which Heun's method converges: f − ¼ ∂g²/∂y."""

    def drift(t: Any, y: Array, _: Any) -> Array:
        slopes = jax.jacfwd(lambda y: coefficients(t, y)[1] ** 2)(y)
        return coefficients(t, y)[0] - jnp.diagonal(slopes) / 4

    # No step is ever taken twice, so each may draw afresh from its start.
    def increment(t0: Any, t1: Any) -> Array:
        bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(t0), jnp.uint32).ravel()
        own = jax.random.fold_in(jax.random.fold_in(key, bits[0]), bits[-1])
        return root(t1 - t0) * jax.random.normal(own, like.shape, like.dtype)

    kicks = lambda t, y, _: lineax.DiagonalLinearOperator(coefficients(t, y)[1])
    return diffrax.MultiTerm(diffrax.ODETerm(drift), diffrax.ControlTerm(kicks, increment))


class Pacer(diffrax.AbstractStepSizeController):
    """Sets each step from the state before it, which keeps its noise unbiased.

    States are of size one.
    """

    stops: Float[Array, " stops"]
    """Increasing times that no step passes, the last of them the end."""
    coefficients: Coefficients = eqx.field(static=True)

    def wrap(self, direction: Any) -> "Pacer":
        return self

    def _end(self, t: Array, y: Array) -> Array:
        (f, g), slopes = (
            self.coefficients(t, y),
            jax.jacfwd(lambda y: self.coefficients(t, y)[0])(y),
        )
        rate = root(jnp.sum(jnp.abs(slopes * slopes.T))) + jnp.max(jnp.abs(f) + 4 * g**2)
        after = jnp.searchsorted(self.stops, t, "right", method="scan_unrolled")
        stop = self.stops.at[after].get(mode="clip")
        count = jnp.ceil((stop - t) * rate / _RADIANS)
        return jax.lax.stop_gradient(jnp.where(count > 1, t + (stop - t) / count, stop))

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, *_: Any) -> Any:  # pyright: ignore
        return self._end(t0, y0), None

    def adapt_step_size(self, t0: Any, t1: Any, y0: Any, y1: Any, *_: Any) -> Any:  # pyright: ignore
        results = diffrax.RESULTS
        moving = (t1 > t0) & jnp.all(jnp.isfinite(y1))
        result = results.where(moving, results.successful, results.dt_min_reached)
        return True, t1, self._end(t1, y1), False, None, result
