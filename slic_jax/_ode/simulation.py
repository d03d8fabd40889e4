"""Integrate a discovered ODE, with its inputs."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data import arguments
from .._data.times import increasing_times
from .._numerics.integration import Trajectory, integrate
from .._runtime.precision import namespace, precision_for
from .._runtime.programs import program

if TYPE_CHECKING:
    from .model import ODEModel


class _Sampled(eqx.Module):
    times: Float[Array, " samples"]
    values: Float[Array, " samples"]

    def __call__(self, t: Array) -> Array:
        return jnp.interp(t, self.times, self.values)


def _driving(name: str, given: Any, t: Any) -> Any:
    """One input as a pytree: a number, or a function of time."""
    label = f"inputs[{name!r}]"
    if callable(given):
        return jax.tree_util.Partial(given.__call__ if isinstance(given, eqx.Module) else given)  # pyright: ignore
    times = t
    if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]):
        times, given = increasing_times(given[0], f"the times of {label}"), given[1]
    values = arguments.numbers(given, label)
    arguments.require_finite(values, label)
    if values.ndim == 0:
        return values
    if values.shape != times.shape:
        raise ValueError(
            f"{label} has shape {values.shape} for {len(times)} times. If it was sampled at other "
            "times, pass (times, values)."
        )
    if namespace(times, t) is np:
        margin = 1e-9 * (t[-1] - t[0])
        if times[0] > t[0] + margin or times[-1] < t[-1] - margin:
            raise ValueError(
                f"{label} covers [{times[0]:g}, {times[-1]:g}], not the whole span [{t[0]:g}, "
                f"{t[-1]:g}]."
            )
    return _Sampled(times, values)


def simulate(
    model: "ODEModel",
    x0: Any,
    t: Any,
    inputs: Mapping[str, Any] | None,
    solver: diffrax.AbstractSolver | None,
) -> Trajectory:
    start, t = model._checked_states(x0, "x0"), increasing_times(t)
    arguments.require_finite(start, "x0")
    driving = {name: _driving(name, given, t) for name, given in model._own_inputs(inputs).items()}
    closed_over = [
        jax.make_jaxpr(given)(0.0).consts for given in (inputs or {}).values() if callable(given)
    ]
    with precision_for(model, start, t, driving, closed_over, model.basis.captured()) as precision:
        return precision.hand_back(_simulate(*precision.cast((model, start, t, driving)), solver))


@program(static=("solver",))
def _simulate(
    model: "ODEModel",
    start: Array,
    t: Array,
    driving: dict[str, Any],
    solver: diffrax.AbstractSolver | None,
) -> Trajectory:
    samples = [signal.times for signal in driving.values() if isinstance(signal, _Sampled)]
    kinks = jnp.concatenate(samples) if samples else None

    def run(start: Array) -> Trajectory:
        scale = jnp.maximum(model.scales, jnp.abs(start))
        return integrate(lambda time, y: model(time, y, driving), start, t, scale, solver, kinks)

    return functools.reduce(lambda f, _: jax.vmap(f), range(start.ndim - 1), run)(start)
