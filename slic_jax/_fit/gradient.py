"""The one gradient rule: choices carry no derivative, so the steps are replayed with them held.

The search is never differentiated, and neither is a challenger that lost.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from .._runtime.derivatives import with_derivative_of
from .._runtime.modes import Mode, mode
from .._select.prior import Task
from .._select.regression import Selection
from .._select.result import Fit
from .._select.search import Chosen
from .lineariser import AbstractLineariser

# Near a fixed point each step cuts the derivative's error about tenfold.
_STEPS_AT_FIXED_POINT = 6


class Choices(NamedTuple):
    """All that a step decided. On a tape, each array has a first axis for the steps."""

    levels: Any
    chosen: Chosen

    @staticmethod
    def of(levels: Any, fit: Fit, task: Task) -> "Choices":
        return Choices(levels, Chosen(fit.support & task.prior.allowed, fit.parameters))

    def tape(self, length: int) -> "Choices | None":
        """Only a traced fit can be differentiated, so no other needs a tape."""
        repeated = lambda leaf: jnp.broadcast_to(leaf, (length, *jnp.shape(leaf)))
        return jax.tree.map(repeated, self) if mode() is Mode.TRACED and length else None

    def written_on(self, tape: "Choices | None", place: Int[Array, ""]) -> "Choices | None":
        return tape and jax.tree.map(lambda steps, new: steps.at[place].set(new), tape, self)


def as_it_ran(
    fit: Fit, lineariser: AbstractLineariser, task: Task, start: Any, tape: Choices | None,
    steps: Int[Array, ""] | None = None,
) -> Fit:  # fmt: skip
    """`fit`, with the exact derivatives of the tape's first `steps` from the state `start`."""
    if tape is None:
        return fit
    law, rules = (fit.coefficients, fit.parameters), task.prior.rules()

    def held(carry: tuple, choices: Choices) -> tuple:
        rows, _ = lineariser.linearise(carry[0], choices.levels)
        own = Selection(rules, task.criterion, choices.chosen, jnp.ones_like(fit.adequate))
        state, report = lineariser.solve(carry[0], choices.levels, rows, own)
        return state, (report.fit.coefficients, report.fit.parameters)

    @jax.checkpoint  # pyright: ignore
    def maybe(carry: tuple, step: tuple) -> tuple[tuple, None]:
        if steps is None:
            return held(carry, step[1]), None
        return jax.lax.cond(step[0] < steps, held, lambda same, _: same, carry, step[1]), None

    places = jnp.arange(len(jax.tree.leaves(tape)[0]))
    replay = lambda: jax.lax.scan(maybe, (start, law), (places, tape))[0][1]
    coefficients, parameters = with_derivative_of(replay, law)
    return fit.replace(coefficients=coefficients, parameters=parameters)


def at_fixed_point(
    fit: Fit, lineariser: AbstractLineariser, task: Task, state: Any, levels: Any
) -> Fit:
    """`fit`, with the derivatives of the fixed point that `state` has reached."""
    tape = Choices.of(levels, fit, task).tape(_STEPS_AT_FIXED_POINT)
    return as_it_ran(fit, lineariser, task, state, tape)
