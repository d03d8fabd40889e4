"""The stages of an ODE's discovery, for one record or for a stack of replicates."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._contest.fitting import fit_by_contest
from .._contest.offer import Offer
from .._data.hidden import packed_with
from .._data.mending import Repairs, inspect, mend
from .._data.reading import Measurements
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
from .._runtime.precision import Precision
from .._runtime.programs import program, rehearsing, staged
from .._select.prior import Task
from .._select.result import Fit
from .clock import Clock
from .joint import Refined, refine
from .knowledge import Knowledge, is_short
from .weak import WeakForm

# Filled cells count as if measured, which makes errors too small by about their share.
_FEW = 0.01


class Discovery(NamedTuple):
    finding: Finding
    scales: Float[Array, " variables"]


class Prepared(NamedTuple):
    """All that does not depend on the terms."""

    mended: Record
    repairs: Repairs
    form: WeakForm


@staged(static=("order", "paper"))
def prepare(
    record: Record,
    order: int,
    paper: bool,
    half_width: Array | None = None,
    task: Task | None = None,
) -> Prepared:
    """The programs for a `task` that is given start compiling alongside."""
    record, repairs = mend(record)
    form = WeakForm.of(record, Clock.of(on_host(record.steps), order), paper, half_width)
    if task is not None and rehearsing():
        form.fit(task)
    return Prepared(record, on_host(repairs), form)


def _finding(form: WeakForm, fit: Fit, repairs: Repairs) -> Finding:
    """As the weak form and the joint fit read a record: with white noise in the readings alone."""
    variance, units = on_host((form.noise, form.frame.channel_units))
    measurement = stop_gradient(root(variance) * units[: len(variance)])
    joins = xp.full(len(form.frame.inputs), Join.STRAIGHT, np.int32)
    return Finding(fit, repairs, Noise.in_readings(measurement, len(form.scales)), joins)


@staged
def _weak(form: WeakForm, task: Task) -> Fit:
    return form.judge(form.fit(task), task.basis)


@staged(static=("last_resort",))
def _joint(form: WeakForm, task: Task, last_resort: bool) -> tuple[Fit, Refined]:
    weak = form.fit(task).with_room_for_stretches()
    return weak, refine(form, task, weak, last_resort)


class _Quick(NamedTuple):
    found: Finding
    weak: Fit
    settled: Bool[Array, ""]
    """Whether the record is as the joint fit assumes, so that the filter has nothing to add."""
    stands: Bool[Array, ""]
    """Whether it is the better fit even so, should no law prove adequate."""


def _quick(record: Record, prepared: Prepared, task: Task) -> _Quick:
    (mended, repairs, form), (states, samples) = prepared, record.weights.shape
    affordable = can_filter(len(form.scales), samples)
    weak, (fit, joint, firm) = _joint(form, task, not affordable)
    exact = weak.unexplained < NEGLIGIBLE
    # Without noise the residual is the error of a solver or a stencil, which does not average out.
    bias = 2 * weak.standard_errors * xp.sqrt(weak.rows) + NEGLIGIBLE * xp.abs(fit.coefficients)
    bias = stop_gradient(bias * exact * fit.support.T)
    found = _finding(
        form, fit.replace(standard_errors=xp.maximum(fit.standard_errors, bias)), repairs
    )
    inputs, linked, steps = on_host(
        (mended.values[states:], record.spans[:-1] > 0, form.frame.clock.steps)
    )
    driven = ((inputs[:, 1:] != inputs[:, :-1]) & linked).any()
    filled = repairs.filled > _FEW * record.weights.size
    broken = (repairs.gaps > 0) | ((repairs.dropped > 0) & ~fit.support.any(axis=1).all())
    plain = firm & ~driven & ~filled & ~broken & (repairs.spikes + repairs.clipped == 0)
    # Stencils across uneven steps or mended cells err by more than their residual shows.
    regular = (xp.abs(steps - 1) * (steps > 0) < 0.01).all() & (sum(repairs) == 0)
    settled = xp.where(exact.all(), regular, plain) | (not affordable)
    stands = joint & ~driven & (repairs.clipped == 0) & (fit.unexplained < MOSTLY_NOISE).all()
    return _Quick(found, weak, settled, stands)


def _default(record: Record, prepared: Prepared, task: Task, order: int) -> Finding:
    (found, weak, settled, stands), (mended, _, form) = _quick(record, prepared, task), prepared
    if not can_filter(len(form.scales), len(record.steps)):
        return found

    def filtered(found: Finding) -> Finding:
        readings = Readings.of(Dynamics(order), record, mended, form.path, form.frame.clock.unit)
        return refit(*readings, task, weak, found, stands)

    return only_if(found.fit.ok & ~settled, filtered, found)


@staged(static=("order", "method"), rehearsed=False)
def fit_record(record: Record, task: Task, order: int, method: str) -> Discovery:
    _, repairs, form = prepared = prepare(record, order, method == "paper", None, task)
    if method == "auto":
        return Discovery(_default(record, prepared, task, order), form.scales)
    return Discovery(_finding(form, _weak(form, task), repairs), form.scales)


def _weak_law(
    order: int, record: Record, task: Task, states: Array
) -> Float[Array, "states terms"]:
    # Padding repeats the nearest sample, as it does in any record.
    inside, index = record.spans > 0, xp.arange(len(record.spans))
    inside |= xp.roll(inside, 1)
    nearest = xp.maximum(xp.maximum.accumulate(index * inside), inside.argmax())
    values = xp.concatenate([states[:, nearest], record.values[len(states) :]])
    whole = record._replace(values=values, weights=inside + 0 * record.weights)
    return prepare(whole, order, False).form.fit(task).coefficients.T


_WEAK_LAWS = {order: functools.partial(_weak_law, order) for order in (1, 2)}


def fit_with_knowledge(
    data: Measurements,
    knowledge: Knowledge,
    task: Task,
    offer: Offer,
    order: int,
    precision: Precision,
) -> Discovery:
    """By contest. A long record of all states is first fitted freely, which may be enough."""
    states, offer = len(data.names), precision.cast(offer)
    record, initial = precision.cast(
        packed_with(data.runs, knowledge.initial, states, is_short(data))
    )
    fit = functools.partial(
        fit_by_contest, Dynamics(order), record, initial, task, offer, data.samples
    )
    if is_short(data) or (knowledge.hidden and task.basis.parameters):
        return Discovery(*fit())
    if knowledge.hidden:
        regress = jax.tree_util.Partial(_WEAK_LAWS[order], record, task)
        return Discovery(*fit(None, regress if (offer.links >= 0).all() else None))
    free = fit_record(precision.cast(pack(data.runs, states)), task, order, "auto")
    broken = knowledge.binding | ~offer.admits(free.finding.fit.coefficients.T)
    return only_if(broken, lambda free: Discovery(*fit(free.finding)), free)


@program(static=("method",))
def fit_replicates(
    stack: Float[Array, "replicates runs time states"],
    runs: list[Run],
    steps: Float[Array, " n"],
    clock: Clock,
    task: Task,
    method: str,
) -> Discovery:
    """The fit of each replicate, as the states of `runs`, in one compiled loop.

    `clock` belongs to `steps`. A replicate that needs mending, another clock or the filter fails.
    """
    states = stack.shape[-1]

    def one(x: Array) -> Discovery:
        own = [run._replace(values=run.values.at[:, :states].set(y)) for run, y in zip(runs, x)]
        record = pack(own, states)
        flawed, repairs = inspect(record)
        form = WeakForm.of(record, clock, method == "paper")
        if method == "auto":
            found, _, settled, _ = _quick(record, Prepared(record, repairs, form), task)
        else:
            found, settled = _finding(form, _weak(form, task), repairs), True
        fit = found.fit.failing_unless(settled & ~flawed & jnp.all(record.steps == steps))
        return Discovery(found._replace(fit=fit), form.scales)

    return jax.lax.map(one, stack)
