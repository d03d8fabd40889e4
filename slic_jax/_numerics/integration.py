"""Initial value problems through diffrax, with failure as a value."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._runtime.derivatives import precise_rule
from . import stochastic
from .arrays import epsilon
from .trajectory import Status, Trajectory

MOST_STEPS = 16**5
_MOST_DIFFERENTIATED_STEPS = 16**4
_FIXED_STEPS = _MOST_DIFFERENTIATED_STEPS // 2
# Enough for a sharp transient, and spent in about 0.1 s if the equations turn out to be stiff.
_BURST = 16**4 // 4


def tolerance_for(states: Array) -> float:
    """The relative error allowed in a step."""
    return max(1e-9, 10 * epsilon(states))


class _Controller(diffrax.PIDController):
    """Gives up on a step that is both too short and rejected, or on a pace that cannot finish.

    A step that ends a rounding error before a stop is followed by a sliver, which is harmless.
    """

    pace: int = eqx.field(static=True, default=MOST_STEPS)
    """Steps are earned at this rate per unit of time, and up to `burst` of them can be saved."""
    burst: int = eqx.field(static=True, default=MOST_STEPS)

    def init(self, *args: Any, **kwargs: Any) -> Any:
        end, state = super().init(*args, **kwargs)
        return end, (state, jnp.full_like(end, self.burst))

    def adapt_step_size(self, t0: Any, t1: Any, *rest: Any) -> Any:  # pyright: ignore
        y0, y1, args, error, order, (state, saved) = rest
        length = jax.lax.stop_gradient(t1 - t0)
        # Near a blow-up, a step of a few rounding units would be retried for ever at the same size.
        shortest = min(64 * epsilon(length), 1e-6) * t0 + 1e-30
        # In float32 no step is short enough to cross a jump within the absolute tolerance.
        error = jnp.where((length < 8 * shortest) & (jnp.abs(error) < 10 * self.rtol), 0, error)
        kept, *step, state, result = super().adapt_step_size(
            t0, t1, y0, y1, args, error, order, state
        )
        saved = jnp.minimum(saved + jnp.where(kept, length * self.pace, 0), self.burst) - 1
        results = diffrax.RESULTS
        result = results.where(kept | (length > shortest), result, results.dt_min_reached)
        result = results.where(saved >= 0, result, results.max_steps_reached)
        return kept, *step, (state, saved), result


class _Adjoint(diffrax.AbstractAdjoint):
    """Saves at the times as they were given: diffrax's check of them is a call back to the host."""

    inner: diffrax.AbstractAdjoint
    saveat: diffrax.SaveAt

    def loop(self, *, saveat: Any, **rest: Any) -> Any:  # pyright: ignore
        return self.inner.loop(saveat=self.saveat, **rest)


def integrate(
    field: Callable[[Array, Array], Any],
    start: Float[Array, "..."],
    times: Float[Array, " time"],
    scale: ArrayLike,
    solver: diffrax.AbstractSolver | None = None,
    kinks: Float[Array, " kinks"] | None = None,
    patient: bool = True,
    key: PRNGKeyArray | None = None,
    least_tolerance: float = 0,
) -> Trajectory:
    """Solve dy/dt = field(t, y) from `start` at `times[0]`, differentiably in both modes.

    `scale` is each state's typical size, which sets the absolute tolerance. The solver steps
    exactly to each of `kinks`, so that it cannot miss a short pulse in a sampled input. Unless it
    is `patient`, it stops as soon as its steps are too short to finish with.

    With a `key`, `field` gives f and g, and the equation is Itô's dy = f dt + g dW.
    """
    tolerance = max(tolerance_for(start), least_tolerance)
    solver = solver or (diffrax.Tsit5() if key is None else diffrax.Heun())
    scale = jax.lax.stop_gradient(jnp.asarray(scale, start.dtype))
    # States of size one and times from zero to one make the tolerances free of units.
    origin, span = times[0], jnp.where(len(times) > 1, times[-1] - times[0], 1)

    def unit_field(s: Array, y: Array) -> Any:
        value = field(origin + span * s, scale * y)
        if key is None:
            return span * value / scale
        return span * value[0] / scale, jnp.sqrt(span) * value[1] / scale

    captured, static = eqx.partition(
        eqx.filter_closure_convert(unit_field, origin, start), eqx.is_array
    )

    def solve(operands: Any, adjoint: diffrax.AbstractAdjoint, max_steps: int) -> tuple:
        captured, y0, ts, stops, key = operands
        zero, one = jnp.zeros((), ts.dtype), jnp.ones((), ts.dtype)
        at = lambda s, y, args=captured: eqx.combine(args, static)(jnp.asarray(s, y.dtype), y)
        term, first = diffrax.ODETerm(at), None
        if key is not None:
            stops = jnp.sort(ts if stops is None else jnp.append(ts, jnp.minimum(stops, 1)))
            term, controller = stochastic.terms(at, key, y0), stochastic.Pacer(stops, at)
        elif isinstance(solver, diffrax.AbstractAdaptiveSolver):
            burst = max_steps if patient else _BURST
            controller = _Controller(tolerance, 1e-3 * tolerance, pace=max_steps, burst=burst)
            if stops is not None:
                stops = jax.lax.stop_gradient(stops)
                controller = diffrax.ClipStepSizeController(controller, step_ts=stops)
        else:
            first, controller = one / _FIXED_STEPS, diffrax.ConstantStepSize()
        saveat = diffrax.SaveAt(ts=ts)
        own = _Adjoint(adjoint, saveat)
        solution = diffrax.diffeqsolve(
            term, solver, zero, one, first, y0, captured, saveat=saveat,
            stepsize_controller=controller, adjoint=own, max_steps=max_steps, throw=False,
        )  # fmt: skip
        results = diffrax.RESULTS
        endings = [
            solution.result == results.successful,
            solution.result == results.max_steps_reached,
        ]
        cause = jnp.select(endings, [Status.NOT_FINITE, Status.OUT_OF_STEPS], Status.STALLED)
        return solution.ys, cause

    # The plain loop is much quicker to compile and run. Only derivatives need the bounded one.
    most = MOST_STEPS * (1 if key is None else 64)
    run = jax.custom_jvp(lambda operands: solve(operands, diffrax.ForwardMode(), most))
    bounded = lambda operands: solve(operands, diffrax.DirectAdjoint(), _MOST_DIFFERENTIATED_STEPS)
    run.defjvp(precise_rule(lambda primals, tangents: jax.jvp(bounded, primals, tangents)))
    stops = None if kinks is None else (kinks - origin) / span
    ordered = jnp.all(jnp.diff(times) > 0)
    elapsed = jnp.where(ordered, (times - origin) / span, 0)
    unit_times = elapsed + jax.lax.stop_gradient(jnp.clip(elapsed, 0, 1) - elapsed)
    states, cause = run((captured, start / scale, unit_times, stops, key))
    return Trajectory.of(
        jnp.where(ordered, scale * states, jnp.nan), jnp.where(ordered, cause, Status.UNORDERED)
    )
