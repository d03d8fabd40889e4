"""Solve the Smoluchowski equation for a given kernel."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._data import arguments
from .._data.times import from_origin, seconds, stamps_and_steps
from .._numerics.arrays import magnitude
from .._numerics.trajectory import Trajectory
from .._runtime.modes import Mode, mode
from .._runtime.precision import is_traced, namespace, precision_for
from .._runtime.programs import program
from .collisions import Collisions

MOST_SIMULATED_SIZES = 2000
# Explicit steps are held to about the shortest lifetime of a cluster. Past this many lifetimes the
# implicit solver is the quicker, as measured on sedimentation over 200 and 400 sizes.
_STIFF = 2e4


@program(static=("closed", "stiff"))
def _solve(
    table: Float[Array, "sizes sizes"],
    n0: Float[Array, " sizes"],
    t: Array,
    closed: bool,
    stiff: bool,
) -> Trajectory:
    from .._numerics.integration import integrate
    from .._numerics.rosenbrock import Rodas

    collisions = Collisions.of((table + table.T) / 2, 0 if closed else 1)
    # In units of the largest concentration, products of two stay within the range of float32.
    unit = magnitude(n0)
    field = lambda _, n: unit * Collisions(*(unit * c for c in collisions)).rates(n / unit)

    def linearised(t: Array, n: Array) -> Array:
        """The same, but with the Jacobian written out, which is far quicker than deriving it."""
        at = jax.lax.stop_gradient(n)
        return field(t, at) + collisions.jacobian(at) @ (n - at)

    return integrate(linearised, n0, t, unit, Rodas()) if stiff else integrate(field, n0, t, unit)


def _checked_table(values: Any, sizes: int) -> Any:
    table = arguments.numbers(values, "kernel")
    if table.shape not in ((), (sizes, sizes)):
        raise ValueError(
            f"kernel must be a number or have shape {(sizes, sizes)}, for the {sizes} sizes of n0; "
            f"it has shape {table.shape}."
        )
    table = namespace(table).broadcast_to(table, (sizes, sizes))
    arguments.require_finite(table, "kernel")
    if not is_traced(table):
        if (table < 0).any():
            raise ValueError(f"kernel[{arguments.first_index(table < 0)}] is negative.")
        if (uneven := ~np.isclose(table, table.T, rtol=1e-4, atol=1e-6 * table.max())).any():
            raise ValueError(f"kernel is not symmetric at [{arguments.first_index(uneven)}].")
    return table


def smoluchowski(
    kernel: ArrayLike | Callable[[Any, Any], ArrayLike], n0: Any, t: Any, *, closed: bool = True
) -> Trajectory:
    """Simulate aggregation, differentiably in the kernel, `n0` and `t`.

    Args:
        kernel: A number, a symmetric table whose element `[i - 1, j - 1]` is K_ij, or a function of
            two arrays of sizes.
        n0: The concentrations of 1-mers, 2-mers and so on at `t[0]`. Its length sets the largest
            size, so pad it with zeros to leave room for growth.
        t: The increasing times at which to report.
        closed: If true, pairs that would exceed the largest size do not merge, and mass is
            conserved. If false they merge and leave.

    Returns:
        A trajectory whose `states` have shape `(time, sizes)`.
    """
    n0, t = arguments.numbers(n0, "n0"), seconds(t)
    if n0.ndim != 1 or not 0 < len(n0) <= MOST_SIMULATED_SIZES:
        raise ValueError(
            f"n0 must be a vector of 1 to {MOST_SIMULATED_SIZES} concentrations; "
            f"it has shape {n0.shape}."
        )
    arguments.require_finite(n0, "n0")
    if not is_traced(n0) and (n0 < 0).any():
        raise ValueError(f"n0[{arguments.first_index(n0 < 0)}] is negative.")
    if t.ndim != 1 or not len(t):
        raise ValueError(f"t must be a vector of times; it has shape {t.shape}.")
    _, t = from_origin(stamps_and_steps(t, len(t))[0])
    if callable(kernel):
        kernel = kernel(*np.indices((len(n0), len(n0)), float) + 1)
    table = _checked_table(kernel, len(n0))
    with precision_for(table, n0, t) as precision:
        stiff = mode() is Mode.HOST and bool(np.max(np.asarray(table) @ n0) * t[-1] > _STIFF)
        return precision.hand_back(_solve(*precision.cast((table, n0, t)), bool(closed), stiff))
