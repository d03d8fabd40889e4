"""Integrate a discovered ODE, with its inputs."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._data import arguments
from .._data.layouts import has_own_index
from .._data.times import from_origin, increasing_times
from .._numerics.arrays import divide, epsilon, magnitude
from .._numerics.integration import integrate, tolerance_for
from .._numerics.joins import Join, along_step, curves
from .._numerics.rosenbrock import Rodas
from .._numerics.trajectory import Status, Trajectory
from .._pointwise.model import StateModel
from .._runtime.loops import only_if, pick
from .._runtime.precision import namespace, precision_for
from .._runtime.programs import program
from .._terms.softening import softened_terms

# In tolerances. A narrower ramp would be lost in the error of a step.
_RAMP_WIDTH = 10
# An input is not known between its samples to anything like this accuracy.
_SAMPLED_TOLERANCE = 1e-6


class _Sampled(eqx.Module):
    times: Float[Array, " samples"]
    """Since the start."""
    values: Float[Array, " samples"]

    def joined(self, join: Array) -> "_Joined":
        steps = jnp.diff(self.times, append=self.times[-1])
        held = join == Join.HELD
        # A held value turns into the next over a sliver of the step, which a solver can follow.
        sliver = jnp.where(held, 10 * epsilon(steps) ** 0.4, 1)
        curve = curves(self.values, steps)[jnp.where(held, Join.STRAIGHT, join)]
        return _Joined(self.times + (1 - sliver) * steps, sliver * steps, self.times, curve)


class _Joined(eqx.Module):
    starts: Float[Array, " samples"]
    lengths: Float[Array, " samples"]
    """Of the stretch after each sample in which the input moves."""
    times: Float[Array, " samples"]
    curve: Float[Array, "places samples"]

    def at(self, elapsed: Array) -> Float[Array, ""]:
        after = jnp.searchsorted(self.times, elapsed, "right", method="scan_unrolled")
        k = jnp.clip(after - 1, 0, max(len(self.times) - 2, 0))
        share = jnp.clip(divide(elapsed - self.starts[k], self.lengths[k]), 0, 1)
        return along_step(self.curve[:, k], share)


class _Problem(NamedTuple):
    model: StateModel
    scales: Float[Array, " variables"]
    origin: Float[Array, ""]
    elapsed: Float[Array, " time"]
    driving: dict[str, Any]

    def joined(self) -> "_Problem":
        """With sampled inputs joined as the fit read them."""
        joins = dict(zip(self.model.inputs, self.model.joins))
        join = lambda name, s: s.joined(joins[name]) if isinstance(s, _Sampled) else s
        return self._replace(driving={name: join(name, s) for name, s in self.driving.items()})

    def inputs(self, elapsed: Array) -> dict[str, Array]:
        def value(signal: Any) -> Any:
            if isinstance(signal, _Joined):
                return signal.at(elapsed)
            return signal(self.origin + elapsed) if callable(signal) else signal

        return {name: jnp.asarray(value(s), elapsed.dtype) for name, s in self.driving.items()}

    def solve(self, highest: Callable[..., Array], start: Array, **options: Any) -> Trajectory:
        """`highest(elapsed, y, scale)` gives the left sides of the equations."""
        scale = jnp.maximum(self.scales, jnp.abs(start))
        scale = jax.lax.stop_gradient(jnp.where(scale > 0, scale, magnitude(scale)))

        def field(s: Array, y: Array) -> Any:
            velocities = y[len(self.model.names) :]
            drift = jnp.concatenate([velocities, highest(s, y, scale)])
            if "key" not in options:
                return drift
            return drift, jnp.concatenate([0 * velocities, self.model._diffusion(y)])

        joined = [each for each in self.driving.values() if isinstance(each, _Joined)]
        samples = [times for each in joined for times in (each.times, each.starts)]
        if samples:
            options |= {"kinks": jnp.concatenate(samples), "least_tolerance": _SAMPLED_TOLERANCE}
        return integrate(field, start, self.elapsed, scale, **options)


def _driving(name: str, given: Any, t: Any, times: Any) -> Any:
    """One input as a pytree: a number, samples or a function. `times` is `t` in numbers."""
    label = f"inputs[{name!r}]"
    if callable(given):
        return jax.tree_util.Partial(given.__call__ if isinstance(given, eqx.Module) else given)  # pyright: ignore
    own = times
    labelled = has_own_index(given) and given.index.is_unique and namespace(t) is np
    if labelled and (given.index.get_indexer(t) >= 0).all():
        given = given.reindex(t)
    elif isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]):
        own, given = increasing_times(given[0], f"the times of {label}", like=t), given[1]
    values = arguments.numbers(given, label)
    arguments.require_finite(values, label)
    if values.ndim == 0:
        return values
    if values.shape != own.shape:
        raise ValueError(
            f"{label} has shape {values.shape} for {len(own)} times. If it was sampled at other "
            "times, pass (times, values)."
        )
    if namespace(own, times) is np:
        margin = 1e-9 * (times[-1] - times[0])
        if own[0] > times[0] + margin or own[-1] < times[-1] - margin:
            raise ValueError(
                f"{label} covers [{own[0]:g}, {own[-1]:g}], not the whole span [{times[0]:g}, "
                f"{times[-1]:g}]."
            )
    return _Sampled(1.0 * (own - times[0]), values)


def simulate(
    model: StateModel,
    scales: Array,
    x0: Any,
    t: Any,
    inputs: Mapping[str, Any] | None,
    solver: diffrax.AbstractSolver | None,
    key: PRNGKeyArray | None,
) -> Trajectory:
    start, times = 1.0 * model._checked_states(x0, "x0"), increasing_times(t)
    arguments.require_finite(start, "x0")
    if not isinstance(solver, diffrax.AbstractSolver | None):
        raise TypeError(f"solver must be a diffrax solver, such as Dopri8(); got {solver!r}.")
    if arguments.random_key(key) is not None and solver is not None:
        raise ValueError("solver cannot be chosen with a key: random paths take Heun's method.")
    inputs = model._own_inputs(inputs)
    driving = {name: _driving(name, given, t, times) for name, given in inputs.items()}
    origin, elapsed = from_origin(times)
    problem = _Problem(model, scales, origin, elapsed, driving)
    closed_over = [
        jax.make_jaxpr(given)(0.0).consts for given in inputs.values() if callable(given)
    ]
    with precision_for(problem, start, key, closed_over, model.basis.captured()) as precision:
        problem, start = precision.cast((problem, start))
        if key is not None:
            return precision.hand_back(_at_random(problem, start, key))
        result = _as_given(problem, start, solver)
        if solver is None:
            stuck = (result.status == Status.STALLED) | (result.status == Status.OUT_OF_STEPS)
            retry = lambda first: _as_stiff(problem, start, first, stuck)
            result = only_if(jnp.any(stuck), retry, result)
        return precision.hand_back(result)


def _over_starts(function: Callable, start: Array) -> Callable:
    return functools.reduce(lambda f, _: jax.vmap(f), range(start.ndim - 1), function)


@program(static=("solver",))
def _as_given(problem: _Problem, start: Array, solver: diffrax.AbstractSolver | None) -> Trajectory:
    problem = problem.joined()
    highest = lambda s, y, _: problem.model._right_side(y, problem.origin + s, problem.inputs(s))
    options = {"solver": solver, "patient": solver is not None}
    return _over_starts(functools.partial(problem.solve, highest, **options), start)(start)


@program
def _at_random(problem: _Problem, start: Array, key: PRNGKeyArray) -> Trajectory:
    """Each start has noise of its own."""
    problem, keys = problem.joined(), jax.random.split(key, start.shape[:-1])
    highest = lambda s, y, _: problem.model._right_side(y, problem.origin + s, problem.inputs(s))
    solve = lambda start, key: problem.solve(highest, start, key=key)
    return _over_starts(solve, start)(start, keys)


@program
def _as_stiff(problem: _Problem, start: Array, first: Trajectory, stuck: Array) -> Trajectory:
    """Start again with an implicit solver wherever the `first` attempt got `stuck`."""
    problem, model = problem.joined(), problem.model
    constants = {p.name: model.fit.parameters[i] for i, p in enumerate(model.basis.parameters)}

    def highest(s: Array, y: Array, scale: Array) -> Array:
        named = lambda values: dict(zip(model.state_names, values))
        values = {"t": problem.origin + s} | constants | named(y) | problem.inputs(s)
        widths = named(_RAMP_WIDTH * tolerance_for(y) * scale)
        return model._combined(softened_terms(model.basis, values, widths))

    def retry(start: Array, first: Trajectory, stuck: Array) -> Trajectory:
        second = problem.solve(highest, start, solver=Rodas())
        reached = lambda each: jnp.sum(jnp.isfinite(each.states))
        return pick(stuck & (reached(second) > reached(first)), second, first)

    return _over_starts(retry, start)(start, first, stuck)
