"""Tell runs, tables and signals apart in the shapes that people hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._runtime.precision import namespace
from . import arguments

LEAST_SAMPLES = 10


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple)


def depth(value: Any) -> int:
    """The number of axes, of an array or of nested lists that may be ragged."""
    return (1 + (depth(value[0]) if value else 0)) if is_sequence(value) else np.ndim(value)


def split_runs(x: Any) -> tuple[list[Any], bool]:
    """The runs in `x`, and whether it was given as several."""
    if is_sequence(x) and depth(x) == 2:
        # A list of vectors is a table's rows if they are short, and runs of one state if long.
        several = len(x[0]) > len(x) or (
            len(x[0]) >= LEAST_SAMPLES and len({np.size(v) for v in x}) > 1
        )
    else:
        several = depth(x) == 3
    return (list(x), True) if several else ([x], False)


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


def _numbers_rows(index: Any) -> bool:
    """Dropping or picking rows leaves their numbers behind as an unnamed index of integers."""
    return index.dtype.kind in "iu" and index.name is None


def has_own_index(value: Any) -> bool:
    """Whether this is a table whose index is more than row numbers."""
    return arguments.is_table(value) and not _numbers_rows(value.index)


def aligned(value: Any, indexes: Sequence[Any], label: str) -> Any:
    """A table's rows in the order of one of `indexes`, each of which labels the same samples.

    A label that the table lacks gives a missing cell. Anything else goes by position.
    """
    if not indexes or not arguments.is_table(value) or any(map(value.index.equals, indexes)):
        return value
    own = value.index
    alike = [index for index in indexes if _numbers_rows(index) == _numbers_rows(own)]
    # Row numbers say nothing about times, unless they are those times, as years may be.
    if not alike and not (len(own) and own[0] != 0 and indexes[-1].isin(own).all()):
        return value
    for index in alike or indexes[-1:]:
        if own.is_unique and index.isin(own).mean() > 0.5:
            return value.reindex(index)
    raise ValueError(
        f"{label} cannot be aligned with x: its index repeats labels or lacks most of those of x. "
        "To match the rows by position, pass its .to_numpy()."
    )
