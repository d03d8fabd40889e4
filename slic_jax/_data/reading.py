"""Read runs, times, inputs and weights in the shapes that people hold them."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._runtime.precision import namespace
from .._terms.scope import Scope
from . import arguments
from .layouts import LEAST_SAMPLES, column_names, depth, per_run, signal, split_runs, table
from .record import Run
from .times import break_at_gaps, stamps_and_steps

MOST_STATES = 64


class Measurements(NamedTuple):
    runs: list[Run]
    names: tuple[str, ...]
    inputs: tuple[str, ...]
    remarks: tuple[str, ...]
    kept: tuple[int, ...]
    """The place of each run among those given; runs of zero weight are left out."""
    given: int

    def scope(self, order: int = 1) -> Scope:
        """The variables of the library: states, velocities for order 2, and inputs."""
        variables = (
            self.names + tuple(f"{name}_t" for name in self.names) * (order - 1) + self.inputs
        )
        arguments.require_distinct(variables)
        return Scope(variables, () if "t" in variables else ("t",))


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


def _has_own_index(run: Any) -> bool:
    """Whether this is a table whose index is more than the row numbers that pandas gives it."""
    if not arguments.is_table(run):
        return False
    return type(run.index).__name__ != "RangeIndex" or run.index.name is not None


def _with_times(given: list[Any], t: Any, several: bool) -> tuple[list[Any], Any]:
    """The runs and their times, which for tables may be a named column or the index."""
    if t is None and not all(map(_has_own_index, given)):
        raise TypeError("t is missing: pass the time step, the sample times, or a column's name.")
    if isinstance(t, str):
        if not all(t in getattr(run, "columns", ()) for run in given):
            raise TypeError(f"t must hold numbers or name a column of x; got {t!r}.")
        given = [run.set_index(t) for run in given]
    elif t is not None:
        return given, t
    return given, [run.index for run in given] if several else given[0].index


def _signals(inputs: Any, lengths: list[int], several: bool) -> dict[str, list[Any]]:
    """Each input's value for each run."""
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping) and not hasattr(inputs, "columns"):
        raise TypeError("inputs must be a dict from each input's name to its signal.")
    return {
        name: per_run(each, lengths, several, f"inputs[{name!r}]") for name, each in inputs.items()
    }


def _state_names(
    names: Any, columns: tuple[str, ...] | None, runs: int, states: int
) -> tuple[str, ...]:
    if names is None:
        names = columns or arguments.default_names("xyz", states)
    names = (names,) if isinstance(names, str) else tuple(names)
    if states == 1 and len(names) == runs > 1:
        raise ValueError(
            "x looks transposed: it has one vector for each name. Stack them as columns."
        )
    return arguments.distinct_names(names, states, "states")


def read(
    x: Any, t: Any, names: Iterable[str] | None, inputs: Mapping[str, Any] | None, weights: Any
) -> Measurements:
    """Check everything that describes the runs."""
    given, several = split_runs(x)
    if not given:
        raise ValueError("x is empty: it has no runs.")
    given, t = _with_times(given, t, several)
    given, columns = column_names(given, "x")
    labels = [f"x[{i}]" for i in range(len(given))] if several else ["x"]
    tables = [table(run, label) for run, label in zip(given, labels)]
    lengths, states = [len(values) for values in tables], tables[0].shape[1]
    times, signals = per_run(t, lengths, several, "t"), _signals(inputs, lengths, several)
    for_every_cell = getattr(weights, "shape", None) == tables[0].shape
    weights = per_run(weights, lengths, several, "weights", rank=1 + for_every_cell)

    @functools.cache
    def timing(length: int, own: int | None) -> tuple[Any, Any, int]:
        """Runs that share `t` and a length are timed once."""
        given, label = (t, "t") if own is None else (times[own], f"t[{own}]")
        stamps, steps = stamps_and_steps(given, length, label)
        return stamps, *break_at_gaps(steps)

    runs, kept, remarks, gaps = [], [], [], 0
    for i, (values, label) in enumerate(zip(tables, labels)):
        _check_orientation(values.shape, times[i], label)
        if values.shape[1] != states:
            raise ValueError(f"{label} has {values.shape[1]} states, but x[0] has {states}.")
        stamps, steps, found = timing(len(values), None if times[i] is t else i)
        driving = [
            signal(each[i], len(values), f"inputs[{name!r}]") for name, each in signals.items()
        ]
        weight = _weights(weights[i], values.shape)
        if isinstance(weight, np.ndarray) and not weight.any():
            remarks.append(f"{label} has zero weight and was left out.")
            continue
        if driving:
            values = namespace(values, driving).concatenate([values, *driving], axis=1)
        runs.append(Run(values, stamps, steps, weight))
        kept.append(i)
        gaps += found
    if gaps:
        remarks.append(f"Long gaps in the times, with nothing bridged across: {gaps}.")
    if names is None and len(given) > 1 and depth(x) == 2 and len(set(lengths)) == 1:
        remarks.append(f"x was read as {len(given)} runs of one state, not as {len(given)} states.")
    _check_amount(runs, states, signals)
    names = _state_names(names, columns, len(given), states)
    input_names = arguments.distinct_names(signals, len(signals), "inputs")
    return Measurements(runs, names, input_names, tuple(remarks), tuple(kept), len(given))


def _check_amount(runs: list[Run], states: int, inputs: Iterable[str]) -> None:
    if not runs:
        raise ValueError("weights are all zero, so no data is left.")
    if states > MOST_STATES:
        raise ValueError(f"x has {states} states, and the limit is {MOST_STATES}.")
    total = sum(len(run.values) for run in runs)
    if total < LEAST_SAMPLES or max(len(run.values) for run in runs) < 3:
        raise ValueError(
            f"x is too short: it has {total} samples, and the least length is {LEAST_SAMPLES}, "
            "with at least 3 in one run."
        )
    if namespace(runs) is np and any(np.isnan(run.values).any() for run in runs):
        present = sum(np.sum(~np.isnan(run.values), axis=0) for run in runs)
        labels = [f"column {i} of x" for i in range(states)] + [
            f"inputs[{name!r}]" for name in inputs
        ]
        for label, count in zip(labels, np.asarray(present)):
            if count < LEAST_SAMPLES:
                raise ValueError(
                    f"{label} has only {count} values that are not NaN, and the least is "
                    f"{LEAST_SAMPLES}."
                )
