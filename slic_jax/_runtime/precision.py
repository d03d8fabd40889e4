"""Run in float64 when the input is concrete, and in the input's own dtype when it is traced."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from threadpoolctl import ThreadpoolController

Tree = TypeVar("Tree")


_ARRAYS = np.ndarray | jax.Array
_CONCRETE = contextvars.ContextVar("concrete", default=False)


@contextlib.contextmanager
def _concrete(value: bool) -> Iterator[None]:
    token = _CONCRETE.set(value)
    try:
        yield
    finally:
        _CONCRETE.reset(token)


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _quick_compilation() -> dict[str, Any]:
    """Options that halve compile time on CPU at no cost in speed, if this JAX has them."""
    options = {
        "xla_cpu_use_fusion_emitters": False,
        "xla_backend_optimization_level": 1,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": 2 * cores(),
    }

    def known(some: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda: (), compiler_options=some).lower().compile()
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if jax.default_backend() != "cpu":
        return {}
    return options if known(options) else {k: v for k, v in options.items() if known({k: v})}


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 # JAX's LAPACK is SciPy's, and must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def namespace(*trees: Any) -> Any:
    """NumPy, which is quicker for small host work, unless something here is traced."""
    kinds = set(map(type, jax.tree_util.tree_leaves(trees)))
    return jnp if any(issubclass(kind, jax.core.Tracer) for kind in kinds) else np


def program(function: Callable | None = None, *, static: tuple[str, ...] = ()) -> Any:
    """`jax.jit` with full-precision matrix products, which GPUs and TPUs do not default to."""
    if function is None:
        return functools.partial(program, static=static)

    @functools.wraps(function)
    def precise(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"), _concrete(False):
            return function(*args, **kwargs)

    portable = jax.jit(precise, static_argnames=static)
    quick = functools.cache(
        lambda: jax.jit(precise, static_argnames=static, compiler_options=_quick_compilation())
    )

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Only an outermost `jit` may set compiler options.
        outermost = _CONCRETE.get() and namespace(args, kwargs) is np
        return (quick() if outermost else portable)(*args, **kwargs)

    return call


_is_float_dtype = functools.cache(lambda dtype: jnp.issubdtype(dtype, jnp.floating))


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, _ARRAYS) and _is_float_dtype(leaf.dtype)


@jax.jit
def _narrow(leaves: list[Array]) -> tuple[list[Array], Array]:
    """The leaves in float32, and whether every value lies within its range."""
    sizes = jnp.abs(jnp.concatenate([leaf.ravel() for leaf in leaves]))
    limits = jnp.finfo(jnp.float32)
    lost = ((sizes > 0) & (sizes < float(limits.tiny))) | (
        jnp.isfinite(sizes) & (sizes > float(limits.max))
    )
    return [leaf.astype(jnp.float32) for leaf in leaves], ~jnp.any(lost)


class Precision(NamedTuple):
    """The dtype to compute in, and whether the caller's JAX has only float32."""

    dtype: np.dtype
    narrow: bool

    def cast(self, tree: Tree) -> Tree:
        """Bring every floating array to the working dtype."""
        convert = lambda x: (x if is_traced(x) else np.asarray(x)).astype(self.dtype, copy=False)
        return jax.tree.map(lambda x: convert(x) if _is_float(x) else x, tree)

    def hand_back(self, tree: Tree) -> Tree:
        """Bring results to the caller's default dtype.

        A float64 JAX array would warn on every later use. If float32 cannot hold the values, as
        happens in SI units, they are returned as NumPy float64 instead.
        """
        if not self.narrow:
            return tree
        leaves, structure = jax.tree.flatten(tree)
        wide = [leaf for leaf in leaves if _is_float(leaf)]
        narrowed, fits = _narrow(wide)
        replacements = iter(narrowed if fits else map(np.asarray, wide))
        return structure.unflatten(
            next(replacements) if _is_float(leaf) else leaf for leaf in leaves
        )


@contextlib.contextmanager
def precision_for(*inputs: Any) -> Iterator[Precision]:
    """The context in which to compute on these pytrees."""
    if namespace(inputs) is jnp:
        traced = (leaf.dtype for leaf in jax.tree.leaves(inputs) if is_traced(leaf))
        floats = list(filter(_is_float_dtype, traced)) or [jnp.result_type(float)]
        with _concrete(False):
            yield Precision(np.dtype(jnp.result_type(jnp.float32, *floats)), narrow=False)
        return
    wide = jax.default_backend() != "tpu"
    narrow = wide and not jax.config.jax_enable_x64  # pyright: ignore
    # The factorisations are small, and BLAS threads that fight XLA's make them twice as slow.
    one_thread = contextlib.nullcontext() if _CONCRETE.get() else _blas().limit(limits=1)
    # Leaving any enclosing trace first makes it safe to switch float64 on inside a 32-bit `jit`.
    with one_thread, jax.core.eval_context(), jax.enable_x64(wide), _concrete(True):
        yield Precision(np.dtype(np.float64 if wide else np.float32), narrow)


def carried_over(function: Callable[[Any], Tree]) -> Callable[[Any], Tree]:
    """`function`, to be run in another thread from within `precision_for`."""
    wide, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # pyright: ignore

    def call(argument: Any) -> Tree:
        with jax.enable_x64(wide), jax.default_device(device), _concrete(True):
            return function(argument)

    return call
