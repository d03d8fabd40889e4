"""Run in float64 when the input is concrete, and in the input's own dtype when it is traced."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from threadpoolctl import ThreadpoolController

from .modes import Mode, in_mode, mode
from .programs import program

Tree = TypeVar("Tree")

_ARRAYS = np.ndarray | np.generic | jax.Array
_FLOAT32 = np.finfo(np.float32)


class _OneBlasThread:
    """The factorisations are small, and BLAS threads that fight XLA's make them twice as slow.

    The limit is the process's, so the first fit to start sets it and the last to end lifts it.
    """

    lock, fits = threading.Lock(), 0

    @functools.cached_property
    def blas(self) -> ThreadpoolController:
        import scipy.linalg  # noqa: F401 # JAX's LAPACK is SciPy's, and must be loaded to be found.

        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self.lock:
            if not self.fits:
                self.limit = self.blas.limit(limits=1)
            self.fits += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.fits -= 1
            if not self.fits:
                self.limit.restore_original_limits()


_ONE_BLAS_THREAD = _OneBlasThread()


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def namespace(*trees: Any) -> Any:
    """For reading arguments, before the mode is settled: NumPy unless something here is traced."""
    kinds = set(map(type, jax.tree_util.tree_leaves(trees)))
    return jnp if any(issubclass(kind, jax.core.Tracer) for kind in kinds) else np


_is_float_dtype = functools.cache(lambda dtype: jnp.issubdtype(dtype, jnp.floating))


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, _ARRAYS) and _is_float_dtype(leaf.dtype)


@program
def _to_device(leaves: list) -> list:
    """Many times quicker than `jax.device_put` for a score of small arrays."""
    return leaves


class Precision(NamedTuple):
    """The dtype to compute in, and whether the caller's JAX has only float32."""

    dtype: np.dtype
    narrow: bool

    def cast(self, tree: Tree) -> Tree:
        """Bring every floating array to the working dtype."""
        convert = lambda x: (x if is_traced(x) else np.asarray(x)).astype(self.dtype, copy=False)
        return jax.tree.map(lambda x: convert(x) if _is_float(x) else x, tree)

    def hand_back(self, tree: Tree) -> Tree:
        """Bring results to JAX arrays of the caller's default dtype.

        A float64 JAX array would warn on every later use. If float32 cannot hold the values, as
        happens in SI units, they are returned as NumPy float64 instead.
        """
        if mode() is not Mode.HOST:
            return tree
        leaves, structure = jax.tree.flatten(tree)
        if self.narrow:
            leaves = [np.asarray(leaf) for leaf in leaves]
            sizes = np.abs(np.concatenate([x.ravel() for x in leaves if _is_float(x)]))
            sizes = sizes[(sizes > 0) & (sizes < np.inf)]
            if sizes.min(initial=1) < _FLOAT32.tiny or sizes.max(initial=1) > _FLOAT32.max:
                return structure.unflatten(leaves)
            leaves = [x.astype(np.float32) if _is_float(x) else x for x in leaves]
        return structure.unflatten(_to_device(leaves))


@contextlib.contextmanager
def precision_for(*inputs: Any) -> Iterator[Precision]:
    """The context in which to compute on these pytrees. It settles the mode."""
    if namespace(inputs) is jnp:
        traced = (leaf.dtype for leaf in jax.tree.leaves(inputs) if is_traced(leaf))
        floats = list(filter(_is_float_dtype, traced)) or [jnp.result_type(float)]
        with in_mode(Mode.TRACED):
            yield Precision(np.dtype(jnp.result_type(jnp.float32, *floats)), narrow=False)
        return
    wide = jax.default_backend() != "tpu"
    narrow = wide and not jax.config.jax_enable_x64  # pyright: ignore
    # Leaving any enclosing trace first makes it safe to switch float64 on inside a 32-bit `jit`.
    with (
        _ONE_BLAS_THREAD, jax.core.eval_context(), jax.enable_x64(wide),
        in_mode(Mode.HOST), np.errstate(all="ignore"),
    ):  # fmt: skip
        yield Precision(np.dtype(np.float64 if wide else np.float32), narrow)
