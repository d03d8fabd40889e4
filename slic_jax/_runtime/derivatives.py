"""Give a value the derivative of another computation, or none."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax

from .modes import Mode, in_mode, mode

Tree = TypeVar("Tree")


def precise_rule(rule: Callable) -> Callable:
    """JAX traces a derivative's rule after the contexts around its function have ended."""

    def precise(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"), in_mode(Mode.TRACED):
            return rule(*arguments)

    return precise


def opened(function: Callable, *arguments: Any) -> tuple[Callable, Any]:
    """`function` with a first argument for the arrays that it closes over, and those arrays."""
    captured, static = eqx.partition(eqx.filter_closure_convert(function, *arguments), eqx.is_array)
    return lambda captured, *given: eqx.combine(captured, static)(*given), captured


def without_derivative(function: Callable[[], Tree]) -> Tree:
    """`function()`, which JAX will never try to differentiate."""
    if mode() is not Mode.TRACED:
        return function()
    run, captured = opened(function)
    return run(jax.lax.stop_gradient(captured))


def with_derivative_of(function: Callable[[], Tree], value: Tree) -> Tree:
    """`value`, with the derivative of `function()`. That runs only if someone differentiates."""
    if mode() is not Mode.TRACED:
        return value
    run, captured = opened(function)
    same = jax.custom_jvp(lambda value, _: value)
    rule = lambda at, change: (at[0], jax.jvp(run, at[1:], change[1:])[1])
    same.defjvp(precise_rule(rule))
    return same(jax.lax.stop_gradient(value), captured)
