"""The joint fit of states and coefficients, set up from the weak form's fit."""

import functools

import numpy as np

from .._fit.loop import Start, run_loop
from .._noise.adequacy import NEGLIGIBLE, judged
from .._runtime.loops import only_if, pick
from .._runtime.modes import on_host, xp
from .._select.moves import Rivals
from .._select.prior import Task
from .._select.result import Fit
from .._select.search import BestSubset
from .banded import BandedLineariser, JointState, Shortlist
from .levels import Levels
from .samples import samples_of
from .weak import WeakForm

# The most columns in all, and the fewest for an equation. They bound the cost of a step.
_MOST_COLUMNS, _LEAST_SHORTLIST = 160, 12
# For each spacing of the test functions, the fewest samples that it needs and the highest frequency
# that it resolves, in radians a sample. Fitted on the dysts systems named A to L.
_STRIDES = {3: (400, 0.3), 6: (2000, 0.13), 24: (8000, 0.02), 96: (50_000, 0.005)}
# Fewer samples cannot test the noise model, so the weak form's terms stand.
_SHORT_RECORD = 50
# The bias of unsettled states is a share of the χ², and so grows with the record. Past this many
# samples the charges start higher in proportion. Fitted on long Lorenz and noisy Rössler records.
_LONG_RECORD = 4000


def _refine(form: WeakForm, task: Task, stride: int, weak: Fit) -> Fit:
    samples, path, amounts, units = samples_of(form, stride)
    amounts, units = on_host((amounts, units))
    prior, states = task.prior, len(units)
    size = max(_MOST_COLUMNS // states, _LEAST_SHORTLIST)
    shortlist = Shortlist.of(weak, xp.asarray(prior.allowed), size)
    width = min(BestSubset().width_for(len(task.basis.terms)), size)
    lineariser = BandedLineariser(
        samples, amounts, task.basis, shortlist, xp.asarray(prior.fixed), units[:, None], weak,
        states * width + len(weak.parameters),
    )  # fmt: skip
    # In noise-free data only numerical error is left to explain, so terms may only be dropped.
    exact, chosen = weak.unexplained < NEGLIGIBLE, weak.support & prior.allowed
    task = task._replace(prior=prior._replace(allowed=prior.allowed & (chosen | ~exact[:, None])))
    ones = xp.ones_like(units)
    # Where the weak form fits closely its states need no gentle start.
    process = xp.where(weak.unexplained.max() < 0.05, 2.0**-7 * ones, ones)
    coefficients = shortlist.listed((weak.coefficients.T - prior.fixed) / units[:, None])
    start = Start(
        state=JointState(path, coefficients, weak.parameters),
        fit=weak,
        levels=Levels(measurement=ones, process=process, pinned=ones < 0),
        fallback=chosen,
        held=amounts.samples < _SHORT_RECORD,
        caution=xp.maximum(amounts.samples / _LONG_RECORD, 1),
    )
    joint, _, held, _ = run_loop(lineariser, task, start)
    # A misfit spreads from a faulty equation to its neighbours; the weak form shows where it began.
    explained = joint.adequate | (weak.adequate & ~weak.adequate.all())
    rivals = Rivals(*(xp.where(held, *pair) for pair in zip(weak.rivals, joint.rivals)))
    joint = judged(joint.replace(rivals=rivals), explained)
    overflowed = (chosen.sum(axis=1) > size).any()
    return pick(xp.isfinite(joint.coefficients).all() & ~overflowed, joint, weak)


def _strides(samples: int) -> dict[int, float]:
    """The spacings of test functions that suit this length, with the highest frequency for each."""
    fine = {1: np.inf} if samples < 2**16 else {}
    strides = fine | {s: highest for s, (least, highest) in _STRIDES.items() if samples > least}
    return strides | {min(strides): np.inf}


def refine(form: WeakForm, task: Task, fit: Fit) -> Fit:
    """Improve the weak form's `fit`, with the widest spacing that resolves the signal."""
    strides, fastest = _strides(len(form.frame.times)), on_host(form.fastest)
    for (stride, highest), lowest in zip(strides.items(), [*strides.values(), -1][1:]):
        wanted = fit.ok & (lowest < fastest) & (fastest <= highest)
        fit = only_if(wanted, functools.partial(_refine, form, task, stride), fit)
    return fit
