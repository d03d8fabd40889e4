"""Run one function on many replicates in bounded memory, on every device of every host."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .._model.model import Model
from .._runtime.precision import precision_for
from .._runtime.programs import carried_over, cores
from .result import Batch

Source = Callable[[np.ndarray], Any]
"""Makes the replicates with the given indices, as arrays or lists with those on a first axis."""
Fitter = Callable[[Any], Model]
Part = Model | ValueError
"""A stack of models in NumPy arrays, or the error that one replicate raised."""

# A generous bound on the working memory of a fit, as a multiple of its data.
_WORKING_SET = 1500
_HOST_MEMORY = 2**30
_LOOP_LENGTH = 25


def map_replicates(
    fit: Fitter,
    source: Source,
    shape: tuple[int, int],
    chunk_size: int | None = None,
    progress: bool = True,
    fit_stack: Fitter | None = None,
    stackable: bool = True,
) -> Batch:
    """Fit replicates. Each host takes an equal share, and all end with the whole batch.

    `shape` is the number of replicates, and of values in each.
    `fit_stack` is a quicker way for a CPU to fit several at once, which may fail where `fit` works.
    """
    from tqdm.auto import tqdm  # Slow to import.

    count, size = shape[0], 8 * shape[1]
    share = -(-count // jax.process_count())
    mine = np.minimum(share * jax.process_index() + np.arange(share), count - 1)
    if _worth_sharding() and stackable:
        work = _on_devices(fit, source, mine, size, chunk_size)
    else:
        work = _in_threads(fit, fit_stack, source, mine, size, chunk_size)
    # Given None, tqdm draws only in a terminal or a notebook, and so keeps out of logs.
    quiet = None if progress and jax.process_index() == 0 else True
    with precision_for() as precision, tqdm(total=share, unit="fit", delay=2, disable=quiet) as bar:
        parts = []
        for part in work:
            parts.append(part)
            bar.update(len(part.coefficients) if isinstance(part, Model) else 1)
        stacked = _joined(parts)
        if jax.process_count() > 1:
            from jax.experimental.multihost_utils import process_allgather

            stacked = process_allgather(stacked, tiled=True)
        return precision.hand_back(Batch(jax.device_put(_members(stacked, slice(count)))))


def _worth_sharding() -> bool:
    """Simulated CPU devices share the same cores, so only accelerators gain from it."""
    return jax.default_backend() != "cpu"


def _members(model: Model, index: slice | None) -> Model:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], model)


def _part(chunk: Any, index: Any) -> Any:
    return jax.tree.map(lambda stack: stack[index], chunk, is_leaf=_is_list)


def _length(chunk: Any) -> int:
    return len(jax.tree.leaves(chunk, is_leaf=_is_list)[0])


def _is_list(node: Any) -> bool:
    return isinstance(node, list)


def _alone(fit: Fitter, replicate: Any) -> Part:
    try:
        return _members(fit(replicate), None)
    except ValueError as error:
        return error.with_traceback(None)


def _together(fit: Fitter, fit_stack: Fitter, length: int, chunk: Any) -> list[Part]:
    """Fit a chunk, padded to the `length` that is compiled. Any that fails gets a call of its own.

    Only such a call can mend everything, and say what is wrong.
    """
    count = _length(chunk)
    try:
        stacked = _members(
            fit_stack(_part(chunk, np.minimum(np.arange(length), count - 1))), slice(count)
        )
    except ValueError:
        return [_alone(fit, _part(chunk, i)) for i in range(count)]
    parts, start = [], 0
    for failed in [*np.flatnonzero(~stacked.ok.reshape(count, -1).all(axis=1)), count]:
        if start < failed:
            parts.append(_members(stacked, slice(start, failed)))
        if failed < count:
            parts.append(_alone(fit, _part(chunk, failed)))
        start = failed + 1
    return parts


def _in_threads(
    fit: Fitter,
    fit_stack: Fitter | None,
    source: Source,
    indices: np.ndarray,
    size: int,
    chunk_size: int | None,
) -> Iterator[Part]:
    """One replicate at a time on each core.

    Unlike under `vmap`, each fit stays in cache and stops as soon as it has converged.
    """
    workers = max(min(4 * _HOST_MEMORY // (_WORKING_SET * size), cores()), 1)
    step = chunk_size or int(np.clip(_HOST_MEMORY // (8 * size), 1, 20 * _LOOP_LENGTH))
    if fit_stack is None:
        length, task = 1, carried_over(lambda chunk: [_alone(fit, _part(chunk, 0))])
    else:
        length = min(step, _LOOP_LENGTH)
        task = carried_over(functools.partial(_together, fit, fit_stack, length))
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(indices), step):
            held = source(indices[start : start + step])
            held = jax.tree.map(
                lambda x: x if _is_list(x) else np.asanyarray(x), held, is_leaf=_is_list
            )
            chunks = [_part(held, slice(i, i + length)) for i in range(0, _length(held), length)]
            if not start:
                # Threads that all began by compiling would each do the same work.
                yield from task(chunks.pop(0))
            for parts in pool.map(task, chunks):
                yield from parts


def _on_devices(
    fit: Fitter, source: Source, indices: np.ndarray, size: int, chunk_size: int | None
) -> Iterator[Part]:
    """`vmap` over equal chunks, each sharded across the local devices."""
    devices = jax.local_devices()
    memory = (devices[0].memory_stats() or {}).get("bytes_limit", 2 * _HOST_MEMORY // len(devices))
    fitting = max(memory // (2 * _WORKING_SET * size), 1)
    most = -(-chunk_size // len(devices)) if chunk_size else fitting
    rounds = -(-len(indices) // (most * len(devices)))
    step = len(devices) * -(-len(indices) // (rounds * len(devices)))
    mesh = Mesh(np.array(devices), ("replicates",), axis_types=(AxisType.Auto,))
    sharding = NamedSharding(mesh, PartitionSpec("replicates"))
    widened = lambda chunk: chunk.astype(complex if chunk.dtype.kind == "c" else float)
    fit_stack = lambda chunk: jax.vmap(fit)(jax.device_put(jax.tree.map(widened, chunk), sharding))
    for start in range(0, len(indices), step):
        yield from _together(fit, fit_stack, step, source(indices[start : start + step]))


def _joined(parts: Sequence[Part]) -> Model:
    """Concatenate the models, with a failed one in place of each error."""
    models = [part for part in parts if isinstance(part, Model)]
    if not models:
        assert isinstance(parts[0], ValueError)
        raise parts[0]
    first = models[0]
    if any(model.basis is not first.basis and model.basis != first.basis for model in models):
        raise ValueError("xs: the replicates must all have the same states.")
    blank = jax.tree.map(
        lambda leaf: np.full_like(leaf[:1], np.nan if leaf.dtype.kind == "f" else 0), first
    )
    leaves = zip(*(jax.tree.leaves(part if isinstance(part, Model) else blank) for part in parts))
    stacked = jax.tree.unflatten(jax.tree.structure(first), map(np.concatenate, leaves))
    return dataclasses.replace(
        stacked, remarks=tuple(dict.fromkeys(r for model in models for r in model.remarks))
    )
