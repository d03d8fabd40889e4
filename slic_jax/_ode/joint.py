"""The joint fit of states and coefficients, set up from the weak form's fit."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool

from .._fit.loop import Start, run_loop
from .._noise.adequacy import NEGLIGIBLE, judged
from .._runtime.loops import only_if, pick
from .._runtime.modes import on_host, xp
from .._runtime.programs import rehearsing
from .._select.moves import Rivals
from .._select.prior import Task
from .._select.result import Fit
from .._select.shortlist import Candidates
from .banded import BandedLineariser, JointState
from .levels import Levels
from .samples import samples_of
from .weak import WeakForm

# For each spacing of the test functions, the fewest samples that it needs and the highest frequency
# that it resolves, in radians a sample. Fitted on the dysts systems named A to L.
_STRIDES = {3: (400, 0.3), 6: (2000, 0.13), 24: (8000, 0.02), 96: (50_000, 0.005)}
# The bias of unsettled states is a share of the χ², and so grows with the record. Past this many
# samples the charges start higher in proportion. Fitted on long Lorenz and noisy Rössler records.
_LONG_RECORD = 4000
# The joint fit's coefficients may leave this many times the weak residual that the least does.
_RUNAWAY = 2.0


class Refined(NamedTuple):
    fit: Fit
    joint: Bool[Array, ""]
    """False if `fit` is still the weak form's."""
    firm: Bool[Array, ""]
    """Whether the record bore out all that the joint fit assumes."""


def _refine(form: WeakForm, task: Task, stride: int, before: Refined) -> Refined:
    samples, amounts = samples_of(form, stride)
    weak, (amounts, units) = before.fit, on_host((amounts, form.rate_units))
    candidates = Candidates.of(task, weak, units)
    chosen, ones = weak.support & task.prior.allowed, xp.ones_like(units)
    # Where the weak form fits closely its states need no gentle start.
    process = xp.where(weak.unexplained.max() < 0.05, 2.0**-7 * ones, ones)
    start = Start(
        state=JointState(form.path, candidates.law_of(weak)),
        fit=weak,
        levels=Levels(measurement=ones, process=process, pinned=ones < 0),
        fallback=chosen,
        caution=xp.maximum(amounts.samples / _LONG_RECORD, 1),
    )
    task = task.only_dropping(weak.unexplained < NEGLIGIBLE, weak)
    end = run_loop(BandedLineariser(samples, amounts, candidates), task, start)
    rivals = Rivals(*(xp.where(end.held, *pair) for pair in zip(weak.rivals, end.fit.rivals)))
    joint = form.judge(end.fit.replace(rivals=rivals), task.basis)
    # A misfit spreads from a faulty equation to its neighbours; the weak form shows where it began.
    joint = judged(joint, joint.adequate & (end.fit.adequate | ~joint.adequate.all()))
    overflowed = (chosen.sum(axis=1) > candidates.shortlist.terms.shape[1]).any()
    near = (joint.residual <= _RUNAWAY * weak.residual) | (joint.unexplained < NEGLIGIBLE)
    firm = joint.adequate.all() & end.firm & ~end.strained
    return pick(joint.ok & near.all() & ~overflowed, Refined(joint, joint.ok, firm), before)


def refine(form: WeakForm, task: Task, weak: Fit, last_resort: bool) -> Refined:
    """Improve the `weak` fit, with the widest spacing that resolves the signal.

    If none does, the fit is left in doubt, unless this is its `last_resort`.
    """
    samples, fastest = len(form.frame.times), on_host(form.fastest)
    strides = {s: highest for s, (least, highest) in _STRIDES.items() if samples > least}
    if last_resort:
        strides = {min(_STRIDES): np.inf} | {s: f for s, f in strides.items() if s > min(_STRIDES)}
    refined = Refined(judged(weak, xp.zeros_like(weak.adequate)), *xp.zeros(2, bool))
    for (stride, highest), lowest in zip(strides.items(), [*strides.values(), -1][1:]):
        wanted = (weak.ok | rehearsing()) & (lowest < fastest) & (fastest <= highest)
        refined = only_if(wanted, functools.partial(_refine, form, task, stride), refined)
    return refined
