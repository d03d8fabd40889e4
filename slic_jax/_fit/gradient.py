"""The one gradient rule: choices carry no derivative, so the steps are replayed with them held.

The search is never differentiated, and neither is a challenger that lost. The derivative is exact
for the iteration as it ran, whether or not that converged.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from .._runtime.derivatives import with_derivative_of
from .._runtime.modes import Mode, mode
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

    def blank_tape(self, length: int) -> "Choices | None":
        """Only a traced fit can be differentiated, so no other needs a tape."""
        repeated = lambda leaf: jnp.broadcast_to(leaf, (length, *jnp.shape(leaf)))
        return jax.tree.map(repeated, self) if mode() is Mode.TRACED else None

    def written_on(self, tape: "Choices | None", place: Int[Array, ""]) -> "Choices | None":
        return tape and jax.tree.map(lambda steps, new: steps.at[place].set(new), tape, self)


def differentiable(
    fit: Fit,
    lineariser: AbstractLineariser,
    ends: tuple[Any, Any],
    selection: Selection,
    tape: Choices | None,
    steps: Int[Array, ""],
) -> Fit:
    """`fit`, with the derivatives of the tape's first `steps`, which lead between the `ends`."""
    if tape is None:
        return fit
    start = ends[0]
    if lineariser.converges:
        last = jax.tree.map(lambda leaf: leaf[steps - 1], tape)
        start, tape = ends[1], last.blank_tape(_STEPS_AT_FIXED_POINT)
        steps = jnp.asarray(_STEPS_AT_FIXED_POINT)
    law = fit.coefficients, fit.parameters

    def held(carry: tuple, choices: Choices) -> tuple:
        rows, _ = lineariser.linearise(carry[0], choices.levels)
        own = selection._replace(search=choices.chosen)
        state, report = lineariser.solve(carry[0], choices.levels, rows, own)
        return state, (report.fit.coefficients, report.fit.parameters)

    @jax.checkpoint  # pyright: ignore
    def maybe(carry: tuple, step: tuple) -> tuple[tuple, None]:
        return jax.lax.cond(step[0] < steps, held, lambda same, _: same, carry, step[1]), None

    places = jnp.arange(len(jax.tree.leaves(tape)[0]))
    replay = lambda: jax.lax.scan(maybe, (start, law), (places, tape))[0][1]
    coefficients, parameters = with_derivative_of(replay, law)
    return fit.replace(coefficients=coefficients, parameters=parameters)
