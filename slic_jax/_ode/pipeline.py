"""The stages of an ODE's discovery, for one record or for a stack of replicates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.mending import Repairs, inspect, mend
from .._data.record import Record, Run, pack
from .._runtime.modes import on_host
from .._runtime.programs import program, rehearsing, staged
from .._select.prior import Task
from .._select.result import Fit
from .clock import Clock
from .joint import refine
from .weak import WeakForm


class Discovery(NamedTuple):
    fit: Fit
    scales: Float[Array, " variables"]
    repairs: Repairs


@staged(static=("order", "paper"))
def prepare(
    record: Record, order: int, paper: bool, half_width: Array | None = None
) -> tuple[WeakForm, Repairs]:
    """All that does not depend on the terms."""
    record, repairs = mend(record)
    return WeakForm.of(record, Clock.of(on_host(record.steps), order), paper, half_width), repairs


@staged(static=("joint",))
def _fit(form: WeakForm, task: Task, joint: bool) -> Fit:
    fit = form.judge(form.fit(task), task.basis)
    return refine(form, task, fit) if joint else fit


@staged(static=("order", "paper"))
def _prepare_for(record: Record, task: Task, order: int, paper: bool) -> tuple[WeakForm, Repairs]:
    form, repairs = prepare(record, order, paper)
    if rehearsing():
        # The joint fit must wait to see the record, but the weak one can start compiling now.
        _fit(form, task, joint=False)
    return form, repairs


def fit_record(record: Record, task: Task, order: int, method: str) -> Discovery:
    form, repairs = _prepare_for(record, task, order, method == "paper")
    return Discovery(_fit(form, task, method == "auto"), form.scales, repairs)


@program(static=("paper",))
def fit_replicates(
    stack: Float[Array, "replicates runs time states"],
    runs: list[Run],
    steps: Float[Array, " n"],
    clock: Clock,
    task: Task,
    paper: bool,
) -> Discovery:
    """The weak fit of each replicate, as the states of `runs`, in one compiled loop.

    `clock` belongs to `steps`. A replicate that needs mending, or another clock, fails.
    """
    states = stack.shape[-1]

    def one(x: Array) -> Discovery:
        own = [run._replace(values=run.values.at[:, :states].set(y)) for run, y in zip(runs, x)]
        record = pack(own, states)
        flawed, repairs = inspect(record)
        form = WeakForm.of(record, clock, paper)
        fit = form.judge(form.fit(task), task.basis).failing_unless(
            ~flawed & jnp.all(record.steps == steps)
        )
        return Discovery(fit, form.scales, repairs)

    return jax.lax.map(one, stack)
