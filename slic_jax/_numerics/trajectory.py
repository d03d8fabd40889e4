"""The result of a simulation, with failure as a value."""

import enum

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int


class Status(enum.IntEnum):
    FINISHED = 0
    NOT_FINITE = 1
    STALLED = 2
    OUT_OF_STEPS = 3
    UNORDERED = 4


_REASONS = {
    Status.NOT_FINITE: "The states blew up, or reached values at which a term is not finite.",
    Status.STALLED: (
        "The solver's step shrank to nothing: the states blow up there, or a term jumps or is not "
        "finite."
    ),
    Status.OUT_OF_STEPS: (
        "The solver ran out of steps. Simulate a shorter span, and if you chose the solver, leave "
        "that to the default, which handles stiff equations and friction."
    ),
    Status.UNORDERED: (
        "The traced times do not increase. Large ones, such as Unix times, merge in float32: "
        "subtract the first before passing them to jit."
    ),
}


class Trajectory(eqx.Module):
    """The result of a simulation."""

    states: Float[Array, "time ..."]
    """One row for each time. Rows that the solver did not reach are NaN."""
    status: Int[Array, ""]

    @staticmethod
    def of(states: Float[Array, "time ..."], cause: ArrayLike = Status.NOT_FINITE) -> "Trajectory":
        """`cause` is what went wrong if any of the states is not finite."""
        finite = jnp.isfinite(states)
        status = jnp.where(jnp.all(finite), 0, jnp.asarray(cause, jnp.int32))
        return Trajectory(jnp.where(finite, states, jnp.nan), status)

    @property
    def ok(self) -> Bool[Array, ""]:
        """Whether the simulation reached its last time."""
        return self.status == 0

    @property
    def reason(self) -> str:
        """Why the simulation stopped early, or nothing if it finished. Needs concrete values."""
        return " ".join(
            text for s, text in _REASONS.items() if np.any(np.asarray(self.status) == s)
        )
