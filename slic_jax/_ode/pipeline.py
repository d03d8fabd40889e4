"""The stages of an ODE's discovery, for one record or for a stack of replicates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data.mending import Repairs, inspect, mend
from .._data.record import Record, Run, pack
from .._filter.fitting import Finding, can_filter, refit
from .._filter.readings import Dynamics, Readings
from .._fit.loop import MOSTLY_NOISE
from .._noise.adequacy import NEGLIGIBLE
from .._noise.levels import Noise
from .._numerics.arrays import root
from .._numerics.joins import Join
from .._runtime.loops import only_if
from .._runtime.modes import on_host, stop_gradient, xp
from .._runtime.programs import program, staged
from .._select.prior import Task
from .._select.result import Fit
from .clock import Clock
from .joint import refine
from .weak import WeakForm


class Discovery(NamedTuple):
    finding: Finding
    scales: Float[Array, " variables"]


class _Start(NamedTuple):
    """A mended record, its weak form, and the criterion's fit to that."""

    record: Record
    repairs: Repairs
    form: WeakForm
    fit: Fit


@staged(static=("order", "paper"))
def prepare(
    record: Record, order: int, paper: bool, half_width: Array | None = None
) -> tuple[Record, Repairs, WeakForm]:
    """All that does not depend on the terms."""
    record, repairs = mend(record)
    clock = Clock.of(on_host(record.steps), order)
    return record, on_host(repairs), WeakForm.of(record, clock, paper, half_width)


@staged(static=("order", "paper"))
def _start(record: Record, task: Task, order: int, paper: bool) -> _Start:
    mended, repairs, form = prepare(record, order, paper)
    return _Start(mended, repairs, form, form.fit(task))


def _finding(form: WeakForm, fit: Fit, repairs: Repairs) -> Finding:
    """As the weak form and the joint fit read a record: with white noise in the readings alone."""
    variance, units = on_host((form.noise, form.frame.channel_units))
    measurement = stop_gradient(root(variance) * units[: len(variance)])
    joins = xp.full(len(form.frame.inputs), Join.STRAIGHT, np.int32)
    return Finding(fit, repairs, Noise(measurement, 0 * measurement), joins)


def _default(record: Record, start: _Start, task: Task, order: int) -> Finding:
    """The quick joint fit stands if the record is as that assumes. Otherwise the filter decides."""
    states, samples = record.weights.shape
    affordable, exact = can_filter(order * states, samples), start.fit.unexplained < NEGLIGIBLE
    fit, joint, firm = refine(start.form, task, start.fit, not affordable)
    # Without noise the residual is the error of a solver or a stencil, which does not average out.
    bias = start.fit.standard_errors * 2 * xp.sqrt(start.fit.rows) * exact * fit.support.T
    fit = fit.replace(standard_errors=xp.maximum(fit.standard_errors, stop_gradient(bias)))
    found = _finding(start.form, fit, start.repairs)
    if not affordable:
        return found
    inputs, linked = on_host((start.record.values[states:], record.spans[:-1] > 0))
    driven = ((inputs[:, 1:] != inputs[:, :-1]) & linked).any()
    plain = firm & ~driven & ~xp.stack(start.repairs).any()
    settled = plain | (exact.all() & (start.repairs.spikes == 0))
    stands = joint & ~driven & (start.repairs.clipped == 0) & (fit.unexplained < MOSTLY_NOISE).all()

    def filtered(found: Finding) -> Finding:
        path, unit = start.form.path, start.form.frame.clock.unit
        readings = Readings.of(Dynamics(order), record, start.record, path, unit)
        return refit(*readings, task, start.fit, found, stands)

    return only_if(fit.ok & ~settled, filtered, found)


@staged(static=("order", "method"), rehearsed=False)
def fit_record(record: Record, task: Task, order: int, method: str) -> Discovery:
    start = _start(record, task, order, method == "paper")
    if method != "auto":
        fit = start.form.judge(start.fit, task.basis)
        return Discovery(_finding(start.form, fit, start.repairs), start.form.scales)
    return Discovery(_default(record, start, task, order), start.form.scales)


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
        return Discovery(_finding(form, fit, repairs), form.scales)

    return jax.lax.map(one, stack)
