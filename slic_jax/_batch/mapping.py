"""Run one function on many replicates in bounded memory, on every device of every host."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from tqdm.auto import tqdm

from .._edge.precision import precision_for
from .._model.model import Model
from .result import Batch

Source = Callable[[np.ndarray], Any]
"""Makes the replicates with the given indices, stacked on a first axis."""

# A generous bound on the working memory of a fit, as a multiple of its data.
_WORKING_SET = 1500
_HOST_MEMORY = 2**30


def map_replicates(
    fit: Callable[[Any], Model],
    source: Source,
    count: int,
    chunk_size: int | None = None,
    progress: bool = True,
) -> Batch:
    """Fit `count` replicates. Each host takes an equal share, and all end with the whole batch."""
    share = -(-count // jax.process_count())
    mine = np.minimum(share * jax.process_index() + np.arange(share), count - 1)
    sample = source(mine[:1])
    size = sum(8 * np.size(leaf) for leaf in jax.tree.leaves(sample))
    chunks = _on_devices if _worth_sharding() and not isinstance(sample, list) else _in_threads
    with (
        precision_for() as precision,
        tqdm(
            total=share, unit="fit", delay=2, disable=not progress or jax.process_index() > 0
        ) as bar,
    ):
        parts = []
        for part in chunks(fit, source, mine, size, chunk_size):
            parts.append(part)
            bar.update(len(part.coefficients) if isinstance(part, Model) else 1)
        stacked = _joined(parts)
        if jax.process_count() > 1:
            from jax.experimental.multihost_utils import process_allgather

            stacked = process_allgather(stacked, tiled=True)
        return precision.hand_back(
            Batch(jax.device_put(jax.tree.map(lambda leaf: leaf[:count], stacked)))
        )


def _worth_sharding() -> bool:
    """Simulated CPU devices share the same cores, so only accelerators gain from it."""
    return jax.default_backend() != "cpu"


def _in_threads(
    fit: Callable[[Any], Model],
    source: Source,
    indices: np.ndarray,
    size: int,
    chunk_size: int | None,
) -> Iterator[Model | ValueError]:
    """One concrete call for each replicate, a few at a time.

    Unlike under `vmap`, each fit stays in cache, stops as soon as it has converged, and reuses the
    program that a single call compiled.
    """
    wide = jax.config.jax_enable_x64  # pyright: ignore

    def one(replicate: Any) -> Model | ValueError:
        try:
            with jax.enable_x64(wide):
                return jax.tree.map(lambda leaf: np.asarray(leaf)[None], fit(replicate))
        except ValueError as error:
            return error.with_traceback(None)

    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    # JAX's batched LAPACK calls block a thread of XLA's pool while they wait for others in it. With
    # a fit for every core they can all block at once and never return, so most must stay free.
    workers = max(min(4 * _HOST_MEMORY // (_WORKING_SET * size), cores // 3), 1)
    step = chunk_size or int(np.clip(_HOST_MEMORY // (8 * size), 1, 512))
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(indices), step):
            chunk = source(indices[start : start + step])
            yield from pool.map(one, chunk if isinstance(chunk, list) else np.asanyarray(chunk))


def _on_devices(
    fit: Callable[[Any], Model],
    source: Source,
    indices: np.ndarray,
    size: int,
    chunk_size: int | None,
) -> Iterator[Model]:
    """`vmap` over equal chunks, each sharded across the local devices."""
    devices = jax.local_devices()
    memory = (devices[0].memory_stats() or {}).get(
        "bytes_limit", 2 * _HOST_MEMORY // len(devices)
    ) // 2
    most = -(-chunk_size // len(devices)) if chunk_size else max(memory // (_WORKING_SET * size), 1)
    rounds = -(-len(indices) // (most * len(devices)))
    step = len(devices) * -(-len(indices) // (rounds * len(devices)))
    mesh = Mesh(np.array(devices), ("replicates",), axis_types=(AxisType.Auto,))
    for start in range(0, len(indices), step):
        wanted = indices[start : start + step]
        chunk = source(np.pad(wanted, (0, step - len(wanted)), "edge"))
        chunk = jax.device_put(
            chunk.astype(float), NamedSharding(mesh, PartitionSpec("replicates"))
        )
        yield jax.tree.map(lambda leaf, n=len(wanted): np.asarray(leaf)[:n], jax.vmap(fit)(chunk))


def _joined(parts: Sequence[Model | ValueError]) -> Model:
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
