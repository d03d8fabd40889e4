"""A stiff solver that carries many sensitivities at the cost of one linear solve a step.

Fitting needs some two hundred derivatives of a trajectory whose rates span four decades. Automatic
differentiation of an implicit solver repeats every stage for each of them, which is far slower.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.arrays import epsilon
from .._numerics.lapack import inverse
from .._runtime.loops import iterate

_MOST_STEPS = 300

# Hairer and Wanner's RODAS, an L-stable Rosenbrock method of order four. Stage s solves
# (1/γh − J) k_s = f(y + Σ A_sr k_r) + Σ C_sr k_r / h. The last stage is also the error estimate.
_GAMMA = 0.25
_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
_A = (
    (), (1.544,), (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817), _FIFTH, (*_FIFTH, 1),
)  # fmt: skip
_C = (
    (), (-5.6688,), (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054),
)  # fmt: skip
_TABLEAU = np.array([[(*row, *[0] * (6 - len(row))) for row in rows] for rows in (_A, _C)])


class Flow(NamedTuple):
    """An autonomous ODE, as functions of its state."""

    rates: Callable[[Array], Float[Array, " states"]]
    jacobian: Callable[[Array], Float[Array, "states states"]]
    forcing: Callable[[Array], Float[Array, "directions states"]]
    """The derivative of the rates along each direction in which the ODE may be changed."""


class Progress(NamedTuple):
    state: Float[Array, " states"]
    tangents: Float[Array, "directions states"]
    step: Float[Array, ""]
    """The length of the next step to try."""


def tolerance(x: Array) -> float:
    """The relative error allowed in one step."""
    return max(3e-5, 1000 * epsilon(x))


def _rosenbrock(flow: Flow, state: Array, step: Array) -> tuple[Array, Array]:
    """The state one step later, and its error."""
    identity = jnp.eye(len(state), dtype=state.dtype)
    solver = inverse(identity - _GAMMA * step * flow.jacobian(state))
    a, c = jnp.asarray(_TABLEAU, state.dtype)

    def stage(s: Array, k: Array) -> Array:
        right = step * flow.rates(state + a[s] @ k) + c[s] @ k
        return k.at[s].set(_GAMMA * (solver @ right))

    k = jax.lax.fori_loop(0, 6, stage, jnp.zeros((6, len(state)), state.dtype))
    return state + a[-1] @ k + k[-1], k[-1]


def advance(flow: Flow, start: Progress, duration: Array, faint: Array) -> Progress:
    """Integrate for `duration`, to relative accuracy above `faint`. The state is NaN on failure.

    The tangents follow by the trapezoid rule on the same steps. They only steer the fit and size
    its errors, so second order is enough.
    """
    identity = jnp.eye(len(start.state), dtype=start.state.dtype)

    def attempt(carry: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
        now, slopes, remaining = carry
        # Equal steps to the end leave no sliver, and are locally constant in the data.
        pieces = jnp.maximum(jnp.ceil(jax.lax.stop_gradient(remaining) / now.step), 1)
        step = remaining / pieces
        state, error = _rosenbrock(flow, now.state, step)
        size = jnp.maximum(jnp.abs(state), jnp.abs(now.state)) + faint
        excess = jnp.nan_to_num(jnp.max(jnp.abs(error) / size) / tolerance(state), nan=jnp.inf)
        proposal = jax.lax.stop_gradient(step * jnp.clip(0.8 * excess**-0.25, 0.1, 4))

        def accept() -> tuple[Progress, Array, Array]:
            jacobian, forcing = flow.jacobian(state), flow.forcing(state)
            solver = inverse(identity - step / 2 * jacobian)
            halfway = now.tangents + step / 2 * slopes
            ends = (halfway @ jacobian.T + forcing) @ solver.T
            return Progress(state, halfway + step / 2 * ends, proposal), ends, remaining - step

        reject = lambda: (now._replace(step=proposal), slopes, remaining)
        return jax.lax.cond(excess <= 1, accept, reject)

    slopes = start.tangents @ flow.jacobian(start.state).T + flow.forcing(start.state)
    unfinished = lambda carry: (carry[2] > 0) & jnp.isfinite(carry[0].state[0])
    end, _, remaining = iterate(attempt, unfinished, (start, slopes, duration), _MOST_STEPS)
    return end._replace(state=jnp.where(remaining > 0, jnp.nan, end.state))
