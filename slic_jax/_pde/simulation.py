"""Integrate a PDE on a periodic grid."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics.arrays import magnitude
from .._numerics.integration import integrate
from .._numerics.trajectory import Trajectory
from .._runtime.programs import program
from .right_side import Equations, spectral
from .stepping import FourierIMEX


@program
def evolve(
    equations: Equations,
    start: Float[Array, "states *space"],
    times: Float[Array, " time"],
    inputs: dict[str, Any],
    origin: Float[Array, ""] | float = 0.0,
) -> Trajectory:
    """The states (fields, time, *space) at `times` since `origin`.

    In a second-order equation `start` also holds the fields' rates.
    """
    fields = jnp.shape(equations.coefficients)[1]
    names = equations.basis.scope.variables[:fields]
    differentiate = spectral(start.shape[1:], list(equations.steps))

    def sampled(signal: Any, t: Array) -> Array:
        if callable(signal):
            value = jnp.asarray(signal(origin + t, *jnp.ix_(*equations.grid)), start.dtype)
            return jnp.broadcast_to(value, start.shape[1:])
        place = jnp.interp(t, times, jnp.arange(len(times), dtype=times.dtype))
        before = jnp.clip(place.astype(jnp.int32), 0, max(len(times) - 2, 0))
        return signal[before] + (place - before) * (signal[before + 1] - signal[before])

    def field(t: Array, y: Array) -> Array:
        values = dict(zip([*names, *(f"{name}_t" for name in names)], y))
        values |= {name: sampled(signal, t) for name, signal in inputs.items()}
        return jnp.concatenate([y[fields:], equations(values | {"t": origin + t}, differentiate)])

    # A state that starts at zero takes its size from how fast it moves, or from the others.
    sizes = lambda y: jnp.max(jnp.abs(y).reshape(len(y), -1), axis=1)
    interval = (times[-1] - times[0]) / max(len(times) - 1, 1)
    size = jnp.where(sizes(start) > 0, sizes(start), interval * sizes(field(times[0], start)))
    size = jnp.where(size > 0, size, magnitude(size))
    scale = size.reshape(-1, *[1] * (start.ndim - 1))
    result = integrate(field, start, times, scale, FourierIMEX(), kinks=times)
    return Trajectory(jnp.moveaxis(result.states[:, :fields], 1, 0), result.status)
