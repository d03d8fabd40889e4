"""The stages of an ODE's discovery, for one record or for a stack of replicates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.mending import Repairs, inspect, mend
from .._data.record import Record, Run, pack
from .._numerics.arrays import magnitude
from .._runtime.precision import namespace, program
from .._select.criteria import Criterion
from .._select.prior import Prior
from .._select.regression import Fit
from .._select.search import AbstractSearch
from .._terms.basis import Basis
from .clock import Clock
from .frame import Frame
from .joint import Start, refine
from .weak import WeakForm


class Task(NamedTuple):
    """What to look for, and how to choose."""

    basis: Basis
    prior: Prior
    criterion: Criterion
    search: AbstractSearch


class Finding(NamedTuple):
    fit: Fit
    scales: Float[Array, " variables"]
    repairs: Repairs


@program(static=("paper",))
def _weak_fit(
    record: Record, clock: Clock, task: Task, paper: bool
) -> tuple[Fit, Float[Array, " variables"], Start]:
    frame = Frame.of(record, clock, task.basis)
    form = WeakForm.of(frame, paper)
    scales = magnitude(frame.variables(form.smooth) * clock.valid) * frame.variable_units
    fit = form.fit(task.prior, task.criterion, task.search)
    return fit, scales[: clock.order * len(frame.states)], Start.of(form, fit)


def _stages(record: Record, task: Task, order: int, method: str) -> Finding:
    record, repairs = mend(record)
    clock = Clock.of(record.steps, order)
    fit, scales, start = _weak_fit(record, clock, task, method == "paper")
    if method == "auto":
        fit = refine(record, clock, task.basis, start, fit, task.prior, task.criterion)
    return Finding(fit, scales, repairs)


_all_stages = program(_stages, static=("order", "method"))


def fit_record(record: Record, task: Task, order: int, method: str) -> Finding:
    """On concrete data, only the stages that it needs are compiled."""
    traced = namespace(record, task, task.basis.captured()) is jnp
    return (_all_stages if traced else _stages)(record, task, order, method)


@program(static=("paper",))
def fit_replicates(
    stack: Float[Array, "replicates runs time states"],
    runs: list[Run],
    steps: Float[Array, " n"],
    clock: Clock,
    task: Task,
    paper: bool,
) -> Finding:
    """The weak fit of each replicate, as the states of `runs`, in one compiled loop.

    `clock` belongs to `steps`. A replicate that needs mending, or another clock, fails.
    """
    states = stack.shape[-1]

    def one(x: Array) -> Finding:
        own = [run._replace(values=run.values.at[:, :states].set(y)) for run, y in zip(runs, x)]
        record = pack(own, states)
        flawed, repairs = inspect(record)
        fit, scales, _ = _weak_fit(record, clock, task, paper)
        return Finding(
            fit.failing_unless(~flawed & jnp.all(record.steps == steps)), scales, repairs
        )

    return jax.lax.map(one, stack)
