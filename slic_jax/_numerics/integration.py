"""Initial value problems through diffrax, with failure as a value."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .arrays import epsilon

MOST_STEPS = 16**5
_MOST_DIFFERENTIATED_STEPS = 16**4


class Trajectory(eqx.Module):
    """The result of a simulation."""

    states: Float[Array, "time ..."]
    """One row for each time. Rows that the solver did not reach are NaN."""
    ok: Bool[Array, ""]
    """False if the solution blew up or the solver ran out of steps."""

    @staticmethod
    def of(states: Float[Array, "time ..."]) -> "Trajectory":
        finite = jnp.isfinite(states)
        return Trajectory(jnp.where(finite, states, jnp.nan), jnp.all(finite))


class _Controller(diffrax.PIDController):
    """Gives up only on a step that is both too short and rejected.

    A step that ends a rounding error before a stop is followed by a sliver, which is harmless.
    """

    def adapt_step_size(self, *args: Any, **kwargs: Any) -> Any:
        kept, *rest, result = super().adapt_step_size(*args, **kwargs)
        return kept, *rest, diffrax.RESULTS.where(kept, diffrax.RESULTS.successful, result)


def integrate(
    field: Callable[[Array, Array], Array],
    start: Float[Array, "..."],
    times: Float[Array, " time"],
    scale: ArrayLike,
    solver: diffrax.AbstractSolver | None = None,
    kinks: Float[Array, " kinks"] | None = None,
) -> Trajectory:
    """Solve dy/dt = field(t, y) from `start` at `times[0]`, differentiably in both modes.

    `scale` is each state's typical size, which sets the absolute tolerance. The solver steps
    exactly to each of `kinks`, so that it cannot miss a short pulse in a sampled input.
    """
    tolerance = max(1e-9, 10 * epsilon(start))
    scale = jax.lax.stop_gradient(jnp.asarray(scale, start.dtype))
    # States of size one and times from zero to one make the tolerances free of units.
    origin, span = times[0], jnp.where(len(times) > 1, times[-1] - times[0], 1)
    unit_field = lambda s, y: span * field(origin + span * s, scale * y) / scale
    captured, static = eqx.partition(
        eqx.filter_closure_convert(unit_field, origin, start), eqx.is_array
    )

    # Near a blow-up, a step of a few rounding units would be retried for ever at the same size.
    shortest = min(64 * epsilon(start), 1e-6)

    def solve(operands: Any, adjoint: diffrax.AbstractAdjoint, max_steps: int) -> Array:
        captured, y0, ts, stops = operands
        controller = _Controller(
            rtol=tolerance, atol=1e-3 * tolerance, dtmin=shortest, force_dtmin=False
        )
        if stops is not None:
            controller = diffrax.ClipStepSizeController(
                controller, step_ts=jax.lax.stop_gradient(stops)
            )
        term = diffrax.ODETerm(
            lambda s, y, args: eqx.combine(args, static)(jnp.asarray(s, y.dtype), y)
        )
        zero, one = jnp.zeros((), ts.dtype), jnp.ones((), ts.dtype)
        return diffrax.diffeqsolve(
            term, solver or diffrax.Tsit5(), zero, one, None, y0, captured,
            saveat=diffrax.SaveAt(ts=ts), stepsize_controller=controller,
            adjoint=adjoint, max_steps=max_steps, throw=False,
        ).ys  # fmt: skip # pyright: ignore

    # The plain loop is much quicker to compile and run. Only derivatives need the bounded one.
    run = jax.custom_jvp(lambda operands: solve(operands, diffrax.ForwardMode(), MOST_STEPS))
    bounded = lambda operands: solve(operands, diffrax.DirectAdjoint(), _MOST_DIFFERENTIATED_STEPS)
    run.defjvp(lambda primals, tangents: jax.jvp(bounded, primals, tangents))
    stops = None if kinks is None else (kinks - origin) / span
    elapsed = (times - origin) / span
    unit_times = elapsed + jax.lax.stop_gradient(jnp.clip(elapsed, 0, 1) - elapsed)
    return Trajectory.of(scale * run((captured, start / scale, unit_times, stops)))
