"""Whether a call is concrete or traced. An entry point settles it once, and all below ask here."""

import contextlib
import contextvars
import enum
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Tree = TypeVar("Tree")


class Mode(enum.Enum):
    HOST = enum.auto()
    """Concrete data, between programs: Python takes the branches."""
    COMPILING = enum.auto()
    """Inside a program for concrete data, which nobody can differentiate."""
    TRACED = enum.auto()
    """Under the caller's `jit`, `vmap` or `grad`."""


_MODE = contextvars.ContextVar("mode", default=Mode.TRACED)
mode = _MODE.get


@contextlib.contextmanager
def in_mode(value: Mode) -> Iterator[None]:
    token = _MODE.set(value)
    try:
        yield
    finally:
        _MODE.reset(token)


class _Namespace:
    def __getattr__(self, name: str) -> Any:
        return getattr(np if mode() is Mode.HOST else jnp, name)


if TYPE_CHECKING:
    xp = jnp
else:
    xp = _Namespace()
    """`jax.numpy`, or NumPy on the host. Bookkeeping written with it costs no compilation."""


def on_host(tree: Tree) -> Tree:
    """A program's results, made ready for `xp`."""
    return jax.tree.map(np.asarray, tree) if mode() is Mode.HOST else tree


def stop_gradient(tree: Tree) -> Tree:
    return jax.lax.stop_gradient(tree) if mode() is Mode.TRACED else tree
