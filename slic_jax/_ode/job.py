"""Fit one library to a flow's record, by whichever route suits the call."""

from typing import NamedTuple

import numpy as np

from .._data.failure import require_success
from .._data.reading import Measurements
from .._data.record import pack
from .._pointwise.fitting import fit_points
from .._pointwise.points import Points
from .._runtime.modes import on_host
from .._runtime.precision import precision_for
from .._select.criteria import Criterion
from .._select.prior import Prior, Task
from .._select.search import AbstractSearch
from .._terms.basis import Basis
from .clock import Clock
from .knowledge import Knowledge
from .model import ODEModel
from .pipeline import fit_record, fit_replicates, fit_with_knowledge

_MOST_GIGABYTES = 16


def _require_room(data: Measurements, terms: int, joint: bool) -> None:
    samples, states = sum(len(run.values) for run in data.runs), len(data.names)
    gigabytes = 8e-9 * (samples * (12 * terms + 90 * states**2 * joint) + 12 * states * terms**2)
    if gigabytes > _MOST_GIGABYTES:
        advice = "Use fewer samples or terms" + (', or method="weak".' if joint else ".")
        raise ValueError(
            f"x is too large: {samples:,} samples of {states} states with {terms} terms need about "
            f"{gigabytes:.0f} GB, and the limit is {_MOST_GIGABYTES}. {advice}"
        )


class Job(NamedTuple):
    order: int
    criterion: Criterion
    search: AbstractSearch
    knowledge: Knowledge
    inputs: tuple[str, ...]
    """Those that the user gave. Delays and mass matrices add others."""
    points: Points | None
    """Measured derivatives."""
    stack: np.ndarray | None
    """Replicates of the states."""

    def fitted(self, basis: Basis, prior: Prior, data: Measurements, method: str) -> ODEModel:
        order, criterion, search, knowledge, inputs, points, stack = self
        default, states = method == "auto" and points is None, len(data.names)
        _require_room(data, len(basis.terms), joint=default)
        if knowledge.given and data.inputs != inputs:
            raise ValueError("Delays and mass matrices cannot have hidden states or constraints.")
        contested = default and data.inputs == inputs
        offer = knowledge.offer(data, basis, prior, order) if contested else None
        if stack is not None and offer is not None:
            raise ValueError("Replicates that need a contest are fitted one by one.")
        data = data._replace(remarks=(*data.remarks, *knowledge.scales(data, offer)))
        given = data.runs, knowledge.initial, points, criterion, search, basis.captured()
        with precision_for(given) as precision:
            task = Task(basis.anonymous, precision.cast(prior), criterion, search)
            if points is not None:
                found, scales = fit_points(precision.cast(points), task, len(data.inputs))
                scales = on_host(scales)[:states]
            elif offer is not None:
                found, scales = fit_with_knowledge(data, knowledge, task, offer, order, precision)
            elif stack is None:
                record = precision.cast(pack(data.runs, states))
                found, scales = fit_record(record, task, order, method)
            else:
                stack = stack.reshape(len(stack), data.given, -1, states)[:, data.kept]
                stack, runs = precision.cast((stack, data.runs))
                steps = pack(runs, states).steps
                clock = Clock.of(steps, order)
                found, scales = fit_replicates(stack, runs, steps, clock, task, method)
            if stack is None:
                require_success(found.fit, basis, data)
            equations = tuple(f"{name}_{'t' * order}" for name in data.names)
            model = ODEModel.of(found, basis, equations, data, order, scales, knowledge.hidden)
            return precision.hand_back(model)
