"""States that were not measured, and values that are known at the start."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._checks import in_order, suggestion, whole_number
from .._runtime.precision import namespace
from . import arguments
from .reading import Measurements
from .record import Record, Run, pack

MOST_HIDDEN = 3


def widened(data: Measurements, names: Sequence[str]) -> Measurements:
    """With these states in this order. One that the data lacks is NaN throughout."""
    states, width = len(data.names), len(data.names) + len(data.inputs)
    places = np.array([data.names.index(name) if name in data.names else width for name in names])

    def own(run: Run) -> Run:
        xp, weights = namespace(run.values), run.weights
        values = xp.concatenate(
            [run.values, np.full((len(run.values), 1), np.nan, run.values.dtype)], axis=1
        )
        if weights.shape[1:] == (states,) and states > 1:
            weights = weights[:, np.minimum(places, states - 1)]
        return run._replace(
            values=values[:, np.append(places, np.arange(states, width))], weights=weights
        )

    return data._replace(runs=list(map(own, data.runs)), names=tuple(names))


def empty_columns(data: Measurements) -> tuple[str, ...]:
    if namespace(data.runs) is not np:
        return ()
    empty = np.all([np.isnan(run.values).all(axis=0) for run in data.runs], axis=0)
    return tuple(name for name, flag in zip(data.names, empty) if flag)


def with_hidden(
    data: Measurements, hidden: int | Iterable[str] | None
) -> tuple[Measurements, tuple[str, ...]]:
    """The data with a column for each hidden state, and the names of all such states."""
    empty = empty_columns(data)
    if hidden is None or isinstance(hidden, Iterable):
        asked = tuple(name for name in in_order(hidden or (), "hidden") if name not in empty)
        asked = arguments.distinct_names(asked, len(asked), "hidden states")
    else:
        count = min(max(whole_number(hidden, "hidden", 0) - len(empty), 0), MOST_HIDDEN + 1)
        free = ["h"] * (count == 1) + [f"h{i}" for i in range(1, len(data.names) + 99)]
        asked = tuple(name for name in free if name not in data.names + data.inputs)[:count]
    for name in set(asked) & set(data.names):
        raise ValueError(
            f"hidden: {name!r} is measured. Leave its column out of x, or make it NaN."
        )
    if len(empty + asked) > MOST_HIDDEN:
        raise ValueError(f"hidden: at most {MOST_HIDDEN} states can be hidden or all NaN.")
    return widened(data, data.names + asked) if asked else data, empty + asked


def initial_values(
    initial: Mapping[str, Any] | None, data: Measurements, variables: Sequence[str]
) -> list[Any]:
    """For each run, the value of each variable at its first time, or NaN."""
    if not isinstance(initial, Mapping | None):
        raise TypeError(
            f"initial must be a dict from a state's name to its value; got {initial!r}."
        )
    columns = dict.fromkeys(variables, np.full(data.given, np.nan))
    for name, given in (initial or {}).items():
        label = f"initial[{name!r}]"
        if name not in variables:
            raise ValueError(
                f"initial: {name!r} is not a state. {suggestion(str(name), variables)}"
            )
        values = arguments.numbers(given, label)
        arguments.require_finite(values, label, holes_allowed=True)
        if values.shape not in ((), (data.given,)):
            raise ValueError(f"{label} must be a number, or one for each of {data.given} runs.")
        columns[name] = values + np.zeros(data.given, np.int8)
    table = namespace(columns).stack(list(columns.values()), axis=1)
    return [table[run] for run in data.kept]


def packed_with(
    runs: Sequence[Run], starts: Sequence[Any], states: int, tight: bool
) -> tuple[Record, Any]:
    """The record, and each run's `starts` repeated along it."""
    xp, channels = namespace(runs, starts), runs[0].values.shape[1]
    beside = lambda run, own: xp.concatenate(
        [run.values, xp.tile(own, (len(run.values), 1))], axis=1
    )
    record = pack(
        [run._replace(values=beside(run, own)) for run, own in zip(runs, starts)], states, tight
    )
    return record._replace(values=record.values[:channels]), record.values[channels:]
