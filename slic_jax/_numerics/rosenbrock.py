"""A diffrax solver for stiff equations that needs no Newton iteration.

Diffrax's implicit solvers fail to converge on a steep ramp that moves, as in friction on a belt.
"""

from typing import Any, ClassVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .arrays import epsilon
from .lapack import inverse

# Hairer and Wanner's RODAS, in the form whose stages are changes of the state.
_GAMMA = 0.25
_TIMES = (0, 0.386, 0.21, 0.63, 1, 1)
_DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0, 0)
_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_STATES = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _FIFTH,
    (*_FIFTH, 1),
)
_COUPLINGS = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795922521, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054),
)  # fmt: skip
_STEP_AND_BENDS = (
    (*_FIFTH, 1, 1),
    (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823,
     1.025137723295662),
    (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386,
     -6.594389125716872),
)  # fmt: skip


class _Cubic(diffrax.AbstractLocalInterpolation):
    t0: Any
    t1: Any
    y0: Float[Array, " states"]
    shape: Float[Array, "3 states"]
    """The step, and two bends."""

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Array:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        s = (t0 - self.t0) / jnp.where(self.t1 > self.t0, self.t1 - self.t0, 1)
        return self.y0 + s * (self.shape[0] + (1 - s) * (self.shape[1] + s * self.shape[2]))


class Rodas(diffrax.AbstractAdaptiveSolver):
    """A fourth-order, L-stable Rosenbrock method for a vector of states."""

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = _Cubic

    def order(self, terms: Any) -> int:
        return 4

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        h = jnp.asarray(t1 - t0, y0.dtype)
        constant = lambda values: jnp.asarray(values, y0.dtype)
        table = lambda rows: constant([np.pad(row, (0, len(_TIMES) - len(row))) for row in rows])

        def linearised(t: Array, y: Array) -> tuple[Array, Array]:
            slopes = jax.jacfwd(lambda t, y: terms.vf(t, y, args), (0, 1))(constant(t), y)
            # A slope that is not finite, as that of √x at zero, is left to the step control.
            drift, jacobian = (jnp.where(jnp.isfinite(x), x, 0) for x in slopes)
            return drift, inverse(jnp.eye(len(y), dtype=y.dtype) / _GAMMA - h * jacobian)

        # At a kink of an input, the slope that counts is the one after it.
        drift, undo = linearised(t0 * (1 + 4 * epsilon(y0)), y0)

        def stage(changes: Array, row: tuple) -> tuple[Array, Array]:
            index, time, lean, state, coupling = row
            rate = terms.vf(t0 + time * h, y0 + state @ changes, args) + lean * h * drift
            residual = h * rate + coupling @ changes
            return changes.at[index].set(undo @ residual), residual

        rows = constant(_TIMES), constant(_DRIFTS), table(_STATES), table(_COUPLINGS)
        empty = jnp.zeros((len(_TIMES), len(y0)), y0.dtype)
        changes, residuals = jax.lax.scan(stage, empty, (jnp.arange(len(_TIMES)), *rows))
        shape = table(_STEP_AND_BENDS) @ changes
        y1 = y0 + shape[0]
        # Stiffness damps the estimate. If it ends within the step, as when a stuck body breaks
        # free, only the slopes at the end show the error.
        at_end = linearised(t1, y1)[1] @ residuals[-1]
        error = jax.lax.stop_gradient(jnp.maximum(jnp.abs(changes[-1]), jnp.abs(at_end)))
        return y1, error, {"y0": y0, "shape": shape}, None, diffrax.RESULTS.successful
