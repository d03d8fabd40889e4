"""Integrate a PDE on an even grid, between its boundaries."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._numerics.arrays import magnitude
from .._numerics.integration import integrate
from .._numerics.trajectory import Trajectory
from .._runtime.programs import program
from .boundary import PERIODIC, Boundary
from .right_side import Equations, finite, spectral
from .stepping import WaveIMEX
from .walls import GHOSTS, Waves, continued, free_cells, padded

Dynamics = Callable[[Array, Mapping[str, Array], Array], Array]
"""From the states (states, *space), the inputs and the time to the states' rates."""


def dynamics(equations: Equations, start: Array, boundary: Boundary) -> tuple[Dynamics, Waves]:
    """Derivatives are by the Fourier transform on a ring, and by differences if there is a wall."""
    fields, shape, steps = len(boundary), start.shape[1:], list(equations.steps)
    names = equations.basis.scope.variables[:fields]
    names = [*names, *(f"{name}_t" for name in names)]
    waves = Waves(shape, boundary * (len(start) // fields))
    if len(waves.rings) == len(shape):

        def on_ring(y: Array, inputs: Mapping[str, Array], t: Array) -> Array:
            values = dict(zip(names, y)) | dict(inputs) | {"t": t}
            return jnp.concatenate([y[fields:], equations(values, spectral(shape, steps))])

        return on_ring, waves

    beyond = lambda x, step: x[0] + step * jnp.arange(-GHOSTS, len(x) + GHOSTS, dtype=step.dtype)
    wider = dataclasses.replace(equations, grid=tuple(map(beyond, equations.grid, steps)))
    differentiate = finite([n + 2 * GHOSTS for n in shape], steps)
    free = jnp.array([free_cells(shape, axes) for axes in waves.sides], start.dtype)
    held = start.at[fields:].set(0)

    def between_walls(y: Array, inputs: Mapping[str, Array], t: Array) -> Array:
        values = dict(zip(names, map(padded, y, held, waves.sides))) | {"t": t}
        values |= {name: continued(given, boundary[0]) for name, given in inputs.items()}
        sides = wider(values, differentiate)[:, *[slice(GHOSTS, -GHOSTS)] * len(shape)]
        return free * jnp.concatenate([y[fields:], sides])

    return between_walls, waves


def distinct_cells(boundary: Boundary) -> tuple[slice, ...]:
    """All but the last cell of a ring, if that repeats the first."""
    return tuple(slice(-1 if low == (PERIODIC, 0) else None) for low, _ in boundary[0])


@program(static=("boundary",))
def evolve(
    equations: Equations,
    start: Float[Array, "states *space"],
    times: Float[Array, " time"],
    inputs: dict[str, Any],
    origin: Float[Array, ""],
    boundary: Boundary,
) -> Trajectory:
    """The states (fields, time, *space) at `times` since `origin`.

    In a second-order equation `start` also holds the fields' rates.
    """
    shape, cells = start.shape[1:], distinct_cells(boundary)
    grid = tuple(jnp.asarray(x)[part] for x, part in zip(equations.grid, cells))
    equations, start = dataclasses.replace(equations, grid=grid), start[:, *cells]
    rates, waves = dynamics(equations, start, boundary)

    def sampled(signal: Any, t: Array) -> Array:
        if callable(signal):
            value = jnp.asarray(signal(origin + t, *jnp.ix_(*equations.grid)), start.dtype)
            return jnp.broadcast_to(value, start.shape[1:])
        place = jnp.interp(t, times, jnp.arange(len(times), dtype=times.dtype))
        before = jnp.clip(place.astype(jnp.int32), 0, max(len(times) - 2, 0))
        return (signal[before] + (place - before) * (signal[before + 1] - signal[before]))[cells]

    def field(t: Array, y: Array) -> Array:
        return rates(y, {name: sampled(each, t) for name, each in inputs.items()}, origin + t)

    # A state that starts at zero takes its size from how fast it moves, or from the others.
    sizes = lambda y: jnp.max(jnp.abs(y).reshape(len(y), -1), axis=1)
    interval = (times[-1] - times[0]) / max(len(times) - 1, 1)
    size = jnp.where(sizes(start) > 0, sizes(start), interval * sizes(field(times[0], start)))
    size = jnp.where(size > 0, size, magnitude(size))
    scale = size.reshape(-1, *[1] * (start.ndim - 1))
    result = integrate(field, start, times, scale, WaveIMEX(waves), kinks=times)
    states = jnp.moveaxis(result.states[:, : len(boundary)], 1, 0)
    repeats = [(0, 0), (0, 0), *((0, n - m) for n, m in zip(shape, start.shape[1:]))]
    return Trajectory(jnp.pad(states, repeats, "wrap"), result.status)
