"""Tell runs, tables and signals apart in the shapes that people hold them."""

from typing import Any

import numpy as np

from .._runtime.precision import namespace
from . import arguments

LEAST_SAMPLES = 10


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple)


def depth(value: Any) -> int:
    """The number of axes, of an array or of nested lists that may be ragged."""
    return (1 + (depth(value[0]) if value else 0)) if _is_sequence(value) else np.ndim(value)


def split_runs(x: Any) -> tuple[list[Any], bool]:
    """The runs in `x`, and whether it was given as several."""
    if _is_sequence(x) and depth(x) == 2:
        # A list of vectors is a table's rows if they are short, and runs of one state if long.
        several = len(x[0]) > len(x) or (
            len(x[0]) >= LEAST_SAMPLES and len({np.size(v) for v in x}) > 1
        )
    else:
        several = depth(x) == 3
    return (list(x), True) if several else ([x], False)


def per_run(
    value: Any, lengths: list[int], several: bool, argument: str, rank: int = 1
) -> list[Any]:
    """One entry for each run, from either that or one entry that all runs share.

    `rank` is the number of axes of a full entry.
    """
    if not several or depth(value) == 0:
        return [value] * len(lengths)
    nested = depth(value) > rank or (_is_sequence(value) and any(map(depth, value)) and rank == 1)
    if len(value) == len(lengths) and (nested or len(value) != lengths[0]):
        return list(value)
    if nested:
        raise ValueError(f"{argument} has {len(value)} entries for {len(lengths)} runs.")
    return [value] * len(lengths)


def table(run: Any, label: str) -> Any:
    """A run as a (samples, columns) array."""
    values = arguments.numbers(run, label)
    if values.ndim not in (1, 2):
        raise ValueError(
            f"{label} must have shape (time,), (time, states) or (runs, time, states); it has "
            f"shape {values.shape}."
        )
    if not values.size:
        raise ValueError(f"{label} is empty: it has shape {values.shape}.")
    arguments.require_finite(values, label, holes_allowed=True)
    return values.reshape(len(values), -1)


def signal(value: Any, length: int, label: str) -> Any:
    """A constant or a sampled signal as a column."""
    values = arguments.numbers(value, label)
    if values.shape not in ((), (length,), (length, 1)):
        raise ValueError(
            f"{label} must be a number or have one value for each of {length} samples; it has "
            f"shape {values.shape}."
        )
    arguments.require_finite(values, label, holes_allowed=True)
    return namespace(values).broadcast_to(values.reshape(-1, 1), (length, 1))


def column_names(runs: list[Any], label: str) -> tuple[list[Any], tuple[str, ...] | None]:
    """The runs with their columns in one order, and those columns' names if they have any."""
    first = runs[0]
    if not arguments.is_table(first):
        return runs, None
    columns = list(first.columns) if first.ndim == 2 else [first.name]
    for i, run in enumerate(runs):
        if arguments.is_table(run) and run.ndim == 2 and list(run.columns) != columns:
            if set(run.columns) != set(columns):
                raise ValueError(
                    f"{label}[{i}] has the columns {list(run.columns)}, but {label}[0] has "
                    f"{columns}."
                )
            runs = [*runs[:i], run[columns], *runs[i + 1 :]]
    return runs, tuple(columns) if all(isinstance(name, str) for name in columns) else None
