"""Read runs, times, inputs and weights in the shapes that people hold them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._checks import in_order
from .._runtime.precision import namespace
from .._terms.scope import Scope
from . import arguments
from .labelled import as_tables
from .layouts import LEAST_SAMPLES, column_names, depth, has_own_index, signal, split_runs, table
from .record import Run
from .runs import Runs
from .times import break_at_gaps, stamps_and_steps

MOST_STATES = 64
_FEWEST = 3


class Measurements(NamedTuple):
    runs: list[Run]
    names: tuple[str, ...]
    inputs: tuple[str, ...]
    remarks: tuple[str, ...]
    kept: tuple[int, ...]
    """The place of each run among those given; runs of zero weight are left out."""
    given: int
    indexes: Sequence[Sequence[Any]]
    """For each run given, the labels of its rows, to which other tables are aligned."""

    @property
    def samples(self) -> int:
        return sum(len(run.values) for run in self.runs)

    def scope(self, order: int = 1) -> Scope:
        """The variables of the library: states, velocities for order 2, and inputs."""
        scope = Scope.of_states(self.names, self.inputs, order)
        arguments.require_distinct(scope.variables)
        return scope


def _weights(value: Any, shape: tuple[int, int]) -> Any:
    if value is None:
        return np.ones(())
    weights = arguments.numbers(value, "weights")
    if weights.shape != shape:
        weights = signal(weights, shape[0], "weights") if weights.ndim else weights
    arguments.require_finite(weights, "weights")
    if namespace(weights) is np and (weights < 0).any():
        raise ValueError(
            f"weights must not be negative; weights[{arguments.first_index(weights < 0)}] is."
        )
    return weights


def _check_orientation(shape: tuple[int, int], t: Any, label: str) -> None:
    samples, states = shape
    stamps = len(t) if depth(t) == 1 else None
    if states > samples and stamps != samples and (stamps == states or states >= LEAST_SAMPLES):
        raise ValueError(
            f"{label} looks transposed: its shape {shape} means {samples} samples of {states} "
            "states. "
            "Put time on the first axis."
        )


def _with_times(given: list[Any], t: Any, several: bool) -> tuple[list[Any], Any]:
    """The runs and their times, which for tables may be a named column or the index."""
    if t is None and not all(map(has_own_index, given)):
        advice = (
            " An unnamed index of integers is taken for row numbers. If it holds the times, pass "
            "t=x.index."
        )
        raise TypeError(
            "t is missing: pass the time step, the sample times, or a column's name."
            + advice * arguments.is_table(given[0])
        )
    if isinstance(t, str):
        if not all(t in getattr(run, "columns", ()) for run in given):
            raise TypeError(f"t must hold numbers or name a column of x; got {t!r}.")
        given = [run.set_index(t) for run in given]
    elif t is not None:
        return given, t
    return given, [run.index for run in given] if several else given[0].index


def _clock(t: Any, length: int, label: str) -> tuple[Any, Any, Any]:
    stamps, steps = stamps_and_steps(t, length, label)
    return stamps, break_at_gaps(steps), steps


def _state_names(
    names: Any, columns: tuple[str, ...] | None, runs: int, states: int
) -> tuple[str, ...]:
    if names is None:
        names = columns or arguments.default_names("xyz", states)
    names = in_order(names, "names")
    if states == 1 and len(names) == runs > 1:
        raise ValueError(
            "x looks transposed: it has one vector for each name. Stack them as columns."
        )
    return arguments.distinct_names(names, states, "states")


def read(
    x: Any,
    t: Any,
    names: Iterable[str] | None,
    inputs: Mapping[str, Any] | None,
    weights: Any,
    may_hide: bool = False,
) -> Measurements:
    """Check everything that describes the runs. If it `may_hide`, a column can be all NaN."""
    x, t = as_tables(x, t)
    plain, several = split_runs(x)
    timed, t = _with_times(plain, t, several)
    timed, columns = column_names(timed, "x")
    indexes = [(a.index, b.index) if arguments.is_table(a) else () for a, b in zip(plain, timed)]
    given = Runs.of(timed, several, "x", table, indexes)
    shapes = [values.shape for values in given.arrays]
    if any(width > length for length, width in shapes):
        for shape, own, label in zip(shapes, given.each(t, "t"), given.labels):
            _check_orientation(shape, own, label)
    states = given.require_equal([shape[1] for shape in shapes], "states")
    input_names, signals = given.inputs(inputs)
    for_every_cell = getattr(weights, "shape", None) == shapes[0]
    weights = given.each(weights, "weights", rank=1 + for_every_cell)

    runs, kept, remarks = [], [], []
    for i, (stamps, steps, spans) in enumerate(given.clocks(t, _clock)):
        values, label = given.arrays[i], given.labels[i]
        driving = [signal(each, len(values), name) for name, each in signals[i].items()]
        weight = _weights(weights[i], values.shape)
        if isinstance(weight, np.ndarray) and not weight.any():
            remarks.append(f"{label} has zero weight and was left out.")
            continue
        if driving:
            values = namespace(values, driving).concatenate([values, *driving], axis=1)
        runs.append(Run(values, stamps, steps, spans, weight))
        kept.append(i)
    count = len(shapes)
    if names is None and count > 1 and depth(x) == 2 and len(set(shapes)) == 1:
        remarks.append(f"x was read as {count} runs of one state, not as {count} states.")
    _check_amount(runs, states, signals[0], may_hide)
    names = _state_names(names, columns, count, states)
    return Measurements(runs, names, input_names, tuple(remarks), tuple(kept), count, indexes)


def _check_amount(runs: list[Run], states: int, inputs: Iterable[str], may_hide: bool) -> None:
    if not runs:
        raise ValueError("weights are all zero, so no data is left.")
    if states > MOST_STATES:
        raise ValueError(f"x has {states} states, and the limit is {MOST_STATES}.")
    total = sum(len(run.values) for run in runs)
    if total < _FEWEST or max(len(run.values) for run in runs) < 2:
        raise ValueError(
            f"x is too short: it has {total} samples, and the least length is {_FEWEST}, with at "
            "least 2 in one run."
        )
    if namespace(runs) is np and any(np.isnan(run.values).any() for run in runs):
        present = np.sum([np.sum(~np.isnan(run.values), axis=0) for run in runs], axis=0)
        labels = [f"column {i} of x" for i in range(states)] + list(inputs)
        hidden = (
            (present == 0) & (np.arange(len(labels)) < states) & present[:states].any() & may_hide
        )
        for label, count in zip(np.array(labels)[~hidden], present[~hidden]):
            if count < 2:
                raise ValueError(f"{label} has only {count} values that are not NaN.")
