"""Angles that were recorded within one turn."""

import math

import numpy as np

from .._data.reading import Measurements
from .._runtime.precision import namespace

_TURNS = {"radians": 2 * math.pi, "degrees": 360.0}
# Shares of a turn. Noise may take an angle a little past its cut, and a step that is neither small
# nor nearly a whole turn shows that the signal merely moves fast.
_OVERSHOOT, _LONGEST_STEP = 0.15, 0.25


def _wraps(columns: list[np.ndarray], turn: float) -> bool:
    values = np.concatenate(columns)
    if not len(values) or not (1 - _LONGEST_STEP) * turn < np.ptp(values) < (1 + _OVERSHOOT) * turn:
        return False
    steps = np.abs(np.concatenate([np.diff(column) for column in columns])) / turn
    cuts = steps > 1 - _LONGEST_STEP
    return bool(cuts.any() and np.all(cuts | (steps < _LONGEST_STEP)))


def unwrapped(data: Measurements) -> tuple[Measurements, dict[str, str]]:
    """With whole turns added to each state that jumps by one, and the unit of each of those."""
    if namespace(data.runs) is not np:
        return data, {}
    units = {}
    for i, name in enumerate(data.names):
        present = [~np.isnan(run.values[:, i]) for run in data.runs]
        columns = [run.values[:, i][known] for run, known in zip(data.runs, present)]
        for unit, turn in _TURNS.items():
            if _wraps(columns, turn):
                runs = [run._replace(values=np.array(run.values)) for run in data.runs]
                for run, known, column in zip(runs, present, columns):
                    run.values[known, i] = np.unwrap(column, period=turn)
                note = f"{name} jumps by whole turns, so it was unwrapped as an angle in {unit}."
                data = data._replace(runs=runs, remarks=(*data.remarks, note))
                units[name] = unit
    return data, units
