"""Compiled programs: small ones that the host calls in turn, or one under the caller's `jit`.

A concrete fit is split into programs by what each depends on (the length of the record, the terms,
or neither), so that an edit compiles only the few that it touches.
"""

import contextvars
import dataclasses
import functools
import inspect
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from . import cache
from .modes import Mode, in_mode, mode

# Each holds a few megabytes, and memory mappings, of which a process may have only so many.
_MOST_KEPT = 400
# A sum that is handed to a library cannot be part of a loop that is marked as one kernel.
_NO_LIBRARY_SUMS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_device() -> Any:
    chosen = jax.config.jax_default_device  # pyright: ignore
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def carried_over(function: Callable) -> Callable:
    """`function`, to be run on concrete data in another thread with this one's settings."""
    wide, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # pyright: ignore

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(wide), jax.default_device(device), in_mode(Mode.HOST):
            return function(*arguments)

    return call


@functools.cache
def _compiler_options(platform: str) -> dict[str, Any]:
    """Options that halve compile time on a CPU at no cost in speed, if this JAX has them."""
    options = {
        "xla_cpu_use_fusion_emitters": False,
        "xla_backend_optimization_level": 1,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": 2,
    }
    # Lowering a factorisation links LAPACK, which a program read from disk takes for granted.
    jax.jit(jax.lax.linalg.lu).lower(np.eye(2, dtype=np.float32))
    probe = jax.jit(lambda: ()).lower()

    def known(some: dict[str, Any]) -> bool:
        try:
            probe.compile(some)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if platform != "cpu":
        return {}
    return options if known(options) else {k: v for k, v in options.items() if known({k: v})}


class _Built(NamedTuple):
    executable: Future
    results: list[jax.ShapeDtypeStruct]
    structure: Any


@dataclasses.dataclass
class _Rehearsal:
    begun: bool = False


_REHEARSAL: contextvars.ContextVar[_Rehearsal | None] = contextvars.ContextVar("r", default=None)
_BUILT: dict[Any, _Built] = {}
_BUILDING = threading.RLock()
_compilers = functools.cache(lambda: ThreadPoolExecutor(min(cores(), 8)))


def rehearsing() -> bool:
    """Whether programs are returning zeros, only so that those after them can start compiling."""
    rehearsal = _REHEARSAL.get()
    return rehearsal is not None and rehearsal.begun


def _build(function: Callable, key: tuple, leaves: list) -> _Built:
    """Read the program from disk, or trace it here and compile it in another thread."""
    name, settings, structure, types, wide, _ = key
    device = default_device()
    options = _compiler_options(device.platform)
    entry = cache.entry_for((name, settings, structure, types, wide), device)
    if entry and (kept := cache.fetch(entry, device)):
        (ready := Future()).set_result(kept[0])
        return _Built(ready, *jax.tree.flatten(kept[1]))
    structures = []

    def flat(*leaves: Any) -> list:
        with in_mode(Mode.COMPILING), jax.default_matmul_precision("highest"):
            results, own = jax.tree.flatten(
                function(**structure.unflatten(leaves), **dict(settings))
            )
        structures.append(own)
        return results

    flat.__name__ = function.__name__
    lowered = jax.jit(flat).lower(*leaves)
    results = structures[0].unflatten(
        jax.ShapeDtypeStruct(x.shape, x.dtype) for x in lowered.out_info
    )

    def compiled() -> jax.stages.Compiled:
        whole = "xla_cpu_small_call" in lowered.as_text() if options else False
        executable = lowered.compile(options | _NO_LIBRARY_SUMS if whole else options)
        if entry:
            cache.store(entry, executable, results)
        return executable

    return _Built(_compilers().submit(carried_over(compiled)), *jax.tree.flatten(results))


def _run(function: Callable, name: str, settings: tuple, arguments: dict[str, Any]) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    types = tuple((x.shape, x.dtype) if hasattr(x, "dtype") else type(x) for x in leaves)
    config: Any = jax.config
    key = name, settings, structure, types, config.jax_enable_x64, config.jax_default_device
    if (built := _BUILT.get(key)) is None:
        with _BUILDING:
            built = _BUILT[key] = _BUILT.get(key) or _build(function, key, leaves)
            if len(_BUILT) > _MOST_KEPT:
                del _BUILT[next(iter(_BUILT))]
    if (rehearsal := _REHEARSAL.get()) and (rehearsal.begun or not built.executable.done()):
        rehearsal.begun = True
        return built.structure.unflatten(np.zeros(x.shape, x.dtype) for x in built.results)
    return built.structure.unflatten(built.executable.result()(*leaves))


def _by_mode(function: Callable, static: tuple[str, ...], on_host: Callable) -> Callable:
    @functools.wraps(function)
    def precise(*args: Any, **kwargs: Any) -> Any:
        # GPUs and TPUs do not default to full-precision products.
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    ways = {
        Mode.HOST: on_host,
        Mode.COMPILING: function,
        Mode.TRACED: jax.jit(precise, static_argnames=static),
    }
    return functools.wraps(function)(lambda *args, **kwargs: ways[mode()](*args, **kwargs))


def program(function: Callable | None = None, *, static: tuple[str, ...] = ()) -> Any:
    """Like `jax.jit`. For concrete data the result is also kept between processes."""
    if function is None:
        return functools.partial(program, static=static)
    name = f"{function.__module__}.{function.__qualname__}"
    parameters = tuple(inspect.signature(function).parameters)

    def on_host(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(parameters, args), **kwargs)
        settings = tuple((each, arguments.pop(each)) for each in static if each in arguments)
        return _run(function, name, settings, arguments)

    return _by_mode(function, static, on_host)


def staged(
    function: Callable | None = None, *, static: tuple[str, ...] = (), rehearsed: bool = True
) -> Any:
    """For a function that calls several programs. Traced, it is one `jit`.

    On the host, once a program turns out to need compiling, the rest of the function is rehearsed
    on zeros. So all of its programs compile side by side, while later ones are being traced. It
    must not be `rehearsed` if the data decides which programs it calls.
    """
    if function is None:
        return functools.partial(staged, static=static, rehearsed=rehearsed)

    def on_host(*args: Any, **kwargs: Any) -> Any:
        if rehearsed and _REHEARSAL.get() is None:
            token = _REHEARSAL.set(rehearsal := _Rehearsal())
            try:
                results = function(*args, **kwargs)
            finally:
                _REHEARSAL.reset(token)
            if not rehearsal.begun:
                return results
        return function(*args, **kwargs)

    return _by_mode(function, static, on_host)
