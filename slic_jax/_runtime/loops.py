"""Control flow that does no more work than the data needs, traced or not."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from .derivatives import opened, precise_rule
from .modes import Mode, mode
from .programs import default_device, rehearsing

State = TypeVar("State")
_CACHED_NUMBERS = 2**18


def repeat(
    step: Callable[[State], State],
    unfinished: Callable[[State], Bool[ArrayLike, ""]],
    state: State,
    limit: int,
) -> State:
    """Apply `step` while `unfinished(state)`, at most `limit` times. It has no reverse mode."""
    if mode() is not Mode.HOST:
        return jax.lax.while_loop(
            lambda carry: jnp.logical_and(carry[0] < limit, unfinished(carry[1])),
            lambda carry: (carry[0] + 1, step(carry[1])),
            (0, state),
        )[1]
    for _ in range(limit):
        if not (rehearsing() or unfinished(state)):
            break
        state = step(state)
        if rehearsing():
            break
    return state


def iterate(
    step: Callable[[State], State],
    unfinished: Callable[[State], Bool[Array, ""]],
    state: State,
    limit: int,
) -> State:
    """`repeat`, differentiably.

    The value comes from a `while_loop`, which a batch leaves as soon as its last member is done.
    Derivatives come from the same steps in a bounded `scan`, so they are exact for the iteration
    as it ran, converged or not. `unfinished` may read nothing but the state.
    """
    if mode() is not Mode.TRACED:
        return repeat(step, unfinished, state, limit)
    advance, captured = opened(step, state)

    def bounded(state: State, captured: Any) -> State:
        def maybe(state: State, _: None) -> tuple[State, None]:
            return jax.lax.cond(unfinished(state), advance, lambda _, s: s, captured, state), None

        # Recomputing a single step would save no memory, and would compile it once more.
        body = jax.checkpoint(maybe) if limit > 1 else maybe  # pyright: ignore
        return jax.lax.scan(body, state, length=limit)[0]

    @jax.custom_jvp
    def run(state: State, captured: Any) -> State:
        return repeat(lambda state: advance(captured, state), unfinished, state, limit)

    run.defjvp(precise_rule(lambda primals, tangents: jax.jvp(bounded, primals, tangents)))
    return run(state, captured)


def only_if(needed: Bool[ArrayLike, ""], step: Callable[[State], State], state: State) -> State:
    """Apply `step` if `needed`. On the host a step that is not needed is never compiled."""
    if mode() is Mode.HOST:
        return step(state) if needed else state
    # Under `vmap` a `cond` would always run the step; a loop runs it only if a member needs it.
    once = lambda carry: (jnp.zeros_like(needed), step(carry[1]))
    return iterate(once, lambda carry: carry[0], (jnp.asarray(needed), state), 1)[1]


def as_one_kernel(loop: Callable[[], State]) -> State:
    """Run a long loop of small steps, which may hold only arithmetic, slices and other loops.

    Anything else, such as a branch, a scatter or LAPACK, can abort the compiler.

    On a CPU, JAX 0.10.2 launches each operation of a step by itself, which takes ten times as long
    as the arithmetic. This mark has it compile the whole loop, as later versions do unasked.
    """
    if (
        mode() is Mode.COMPILING
        and (0, 10, 2) <= jax.__version_info__ < (0, 11)
        and default_device().platform == "cpu"
    ):
        from jax.experimental.scheduling_groups import xla_metadata_call

        marked: Any = xla_metadata_call(loop, xla_cpu_small_call="true", inlineable="false")
        return marked()
    return loop()


def pick(condition: Bool[ArrayLike, ""], chosen: State, otherwise: State) -> State:
    """One of two pytrees."""
    if mode() is Mode.HOST:
        return chosen if condition else otherwise
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), chosen, otherwise)


def retried(
    attempt: Callable[[Bool[Array, ""]], State],
    wanted: Callable[[State], Bool[Array, ""]],
    better: Callable[[State, State], Bool[Array, ""]],
) -> State:
    """`attempt(False)`, or `attempt(True)` if that is `wanted` after the first, and is `better`.

    Traced, the attempt is compiled only once. It has no reverse mode.
    """
    if mode() is Mode.HOST:
        first = attempt(np.asarray(False))  # pyright: ignore
        second = attempt(np.asarray(True)) if wanted(first) else first  # pyright: ignore
        return second if better(first, second) else first
    attempt, no = jax.jit(attempt), jnp.array(False)

    def step(carry: tuple) -> tuple:
        found = attempt(carry[0])
        return (
            ~carry[0],
            ~carry[0] & wanted(found),
            pick(~carry[0] | better(carry[2], found), found, carry[2]),
        )

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, no))
    return jax.lax.while_loop(lambda carry: carry[1], step, (no, ~no, blank))[2]


def each(function: Callable[[Any], State], stack: Any) -> State:
    """`lax.map`, or on the host a plain loop."""
    if mode() is not Mode.HOST:
        return jax.lax.map(function, stack)
    members = range(len(jax.tree.leaves(stack)[0]))
    found = [function(jax.tree.map(operator.itemgetter(i), stack)) for i in members]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *found)


def map_in_cache(function: Callable[..., Array], stacks: Sequence[Array], numbers: int) -> Array:
    """`vmap`, a few members at a time if the `numbers` that each works on would not stay cached."""
    count, group = len(stacks[0]), max(_CACHED_NUMBERS // numbers, 1)
    if count <= 8 * group:
        return jax.vmap(function)(*stacks)
    # Whole groups spare `lax.map` a second program for the remainder.
    padded = [jnp.pad(x, [(0, -count % group)] + [(0, 0)] * (x.ndim - 1)) for x in stacks]
    return jax.lax.map(lambda each: function(*each), padded, batch_size=group)[:count]
