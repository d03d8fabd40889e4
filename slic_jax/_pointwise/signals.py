"""What laws share whose variables are worked out from the record, and fitted as inputs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from .._data.reading import Measurements
from .._data.record import Run
from .._runtime.precision import namespace
from .._select.knowledge import Libraries
from .._terms.library import Library
from .._terms.signals import delays_among
from .model import StateModel, own_inputs

_SHORTEST_RUN = 3


def spellings(library: Libraries | None) -> list[str]:
    """Anything that is no library has none, and is refused when it is bound."""
    each = library.values() if isinstance(library, Mapping) else [library]
    return [text for own in each if isinstance(own, Library) for text in own.spellings()]


def part_of(run: Run, rows: slice) -> Run:
    links = slice(rows.start, rows.start + len(run.values[rows]) - 1)
    weights = run.weights[rows] if np.ndim(run.weights) else run.weights
    return Run(run.values[rows], run.times[rows], run.steps[links], run.spans[links], weights)


def with_signals(
    data: Measurements, signals: Sequence[Mapping[str, Any]], kept: Sequence[slice]
) -> Measurements:
    """With each run's `signals` as further inputs, and only its `kept` samples."""

    def extended(run: Run, own: Mapping[str, Any], rows: slice) -> Run:
        values = namespace(run, own).column_stack([run.values, *own.values()])
        return part_of(run._replace(values=values), rows)

    runs = [
        run for run in map(extended, data.runs, signals, kept) if len(run.values) >= _SHORTEST_RUN
    ]
    return data._replace(runs=runs, inputs=data.inputs + tuple(signals[0]))


class SignalModel(StateModel):
    @classmethod
    def like(cls, model: StateModel, **changes: Any) -> Self:
        fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
        return cls(**fields | changes)

    def _estimate(self, dynamics: Any, hidden: Any, scales: Any, x: Any, *rest: Any) -> Any:
        raise ValueError("States cannot be estimated under delays, lags or a mass matrix.")

    def _measured_inputs(self, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        delayed = delays_among(self.basis.scope.variables)
        return own_inputs(inputs, [name for name in self.inputs if name not in delayed])
