"""The joint fit of states and coefficients: set it up from the weak form's fit, and report it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._data.record import Record
from .._numerics.arrays import log, magnitude, quantised
from .._runtime.loops import only_if, select
from .._runtime.precision import namespace, program
from .._select.criteria import Criterion, charge_for_term
from .._select.prior import Prior
from .._select.regression import NEGLIGIBLE, Fit, Rivals
from .._select.search import Rules
from .._terms.basis import Basis
from .clock import Clock
from .constraints import Splines
from .frame import Frame
from .joint_step import Estimate, JointProblem
from .noise import noise_profile, unresolved_factor
from .schedule import Outcome, Schedule
from .weak import WeakForm, frequencies

_MOST_COLUMNS = 160
# The variance given to states between samples, over that of a measured one.
_UNMEASURED = 100.0


def _shortlist(fit: Fit, rules: Rules) -> Int[Array, "states shortlist"]:
    """Each equation's candidates: all terms, or in a large library the most promising."""
    terms, states = fit.coefficients.shape
    size = max(_MOST_COLUMNS // states, 12)
    if terms <= size:
        return jnp.broadcast_to(jnp.arange(terms, dtype=jnp.int32), (states, terms))
    rivals = fit.rivals
    rise = jax.vmap(lambda added, at, swapped: added.at[at].min(swapped), 1)(
        rivals.toggle, rivals.substitute, rivals.swap
    )
    promise = jnp.where(rules.allowed, jnp.where(fit.coefficients.T != 0, jnp.inf, -rise), -jnp.inf)
    return jnp.sort(jax.lax.top_k(promise, size)[1], axis=1)


def _evidence_charges(rules: Rules, information: Float[Array, ""]) -> Float[Array, "states terms"]:
    """The χ² that a term must save: −2 log of its prior odds and of its Occam factor.

    The odds fall as the power 3.5 of the number of candidates that are no more elaborate than the
    term. The Occam factor is the share of a coefficient's natural range that the data leaves open,
    which goes as one over the root of the `information`, the samples times signal over noise. The
    power and the scale of the information were set on the dysts systems named A to L, and Lorenz.
    """
    degrees = jnp.maximum(rules.cost, 1)
    rank = jnp.sum(rules.allowed[:, None] & (degrees[:, None] <= degrees[..., None]), axis=-1)
    odds = 7 * jnp.log(jnp.maximum(rank, 4).astype(degrees.dtype))
    return odds + log(quantised(1 + information / 2000)) + 1e-3 * rules.cost


@program(static=("stride",))
def _refine(
    record: Record,
    clock: Clock,
    basis: Basis,
    states: Float[Array, "states n"],
    prior: Prior,
    criterion: Criterion,
    stride: int,
    fit: Fit,
) -> Fit:
    fixed = jnp.asarray(prior.fixed)
    frame, measured = Frame.of(record, clock, basis), jnp.ones_like(clock.steps, bool)
    noise, typical_noise = noise_profile(frame)
    unresolved = unresolved_factor(frame, typical_noise)
    samples, frequency = jnp.sum(clock.valid), frequencies(frame, states)[0]
    information = samples * jnp.mean(clock.spread(states) / typical_noise)
    if stride == 1:
        # A coarse record gets an unmeasured state between each two samples, which the equations
        # fill in. That cuts the quadrature error 64-fold.
        between = lambda at_samples, value: jnp.stack(
            jnp.broadcast_arrays(at_samples, value), -1
        ).reshape(*at_samples.shape[:-1], -1)
        noise, measured = between(noise, _UNMEASURED * noise), between(measured, False)
        frame, states, frequency = frame.halved(), clock.with_midpoints(states), frequency / 2
        clock = frame.clock

    term_units = magnitude(frame.library(frame.variables(states), fit.parameters))
    units = frame.rate_units[:, None] / term_units
    problem = JointProblem(
        frame=frame,
        splines=Splines(stride, clock.order, len(states)),
        measured=measured,
        noise=noise,
        slack=(typical_noise * frequency ** (2 * clock.order))[:, None] * clock.valid * clock.steps,
        shortlist=_shortlist(fit, prior.rules()),
        term_units=term_units,
        fixed=fixed / units,
        free_parameters=jnp.isfinite(fit.parameter_errors),
    )
    listed = lambda by_term: jnp.take_along_axis(by_term, problem.shortlist, axis=1)
    rules = prior.rules()
    rules = Rules(
        listed(rules.allowed), listed(rules.required), listed(_evidence_charges(rules, information))
    )
    weak = listed((fit.coefficients.T - fixed) / units)
    # In noise-free data only numerical error is left to explain, so terms may only be dropped.
    exact = fit.unexplained < NEGLIGIBLE
    rules = Rules(rules.allowed & ((weak != 0) | ~exact[:, None]), rules.required, rules.cost)
    size = jnp.clip(jnp.sum(weak != 0, axis=1, keepdims=True), 1, 3).astype(weak.dtype)
    charge = charge_for_term(criterion, size, samples / stride)
    # Where the weak form fits closely its states need no gentle start.
    first_slack = jnp.where(jnp.max(fit.unexplained) < 0.05, 2.0**-7, 1).astype(states.dtype)
    start = Estimate(states, weak, weak != 0, fit.parameters)
    outcome, adequate, held = Schedule(
        problem, rules, charge, start, first_slack, unresolved, samples
    ).run()

    joint = _reported(fit, problem, outcome).in_units(units.T)
    # Strain spreads from a faulty equation to its neighbours; the weak form shows where it began.
    adequate |= fit.adequate & ~jnp.all(fit.adequate)
    joint = joint.replace(
        rivals=select(held, fit.rivals, joint.rivals),
        coefficients=joint.coefficients + fixed.T,
        adequate=adequate | exact,
    )
    overflowed = jnp.sum(fit.coefficients != 0, axis=0) > weak.shape[1]
    return select(jnp.all(jnp.isfinite(joint.coefficients)) & ~jnp.any(overflowed), joint, fit)


def _reported(fit: Fit, problem: JointProblem, outcome: Outcome) -> Fit:
    """`fit` with the joint fit's findings, spread from the shortlists over all terms."""
    (estimate, verdict), shortlist = outcome, problem.shortlist

    def by_term(listed: Array, elsewhere: float = 0) -> Array:
        place = lambda at, own: (
            jnp.full(len(fit.coefficients), elsewhere, own.dtype).at[at].set(own)
        )
        return jax.vmap(place, out_axes=1)(shortlist, listed)

    toggle, swap, substitute = (
        verdict.rivals.toggle.T,
        verdict.rivals.swap.T,
        verdict.rivals.substitute.T,
    )
    return fit.replace(
        coefficients=by_term(estimate.coefficients),
        standard_errors=by_term(verdict.errors),
        rivals=Rivals(
            by_term(toggle, jnp.inf),
            by_term(swap, jnp.inf),
            by_term(jnp.take_along_axis(shortlist, substitute, 1)),
        ),
        parameters=estimate.parameters,
        parameter_errors=jnp.where(problem.free_parameters, verdict.parameter_errors, jnp.inf),
    )


def _strides(samples: int) -> dict[int, float]:
    """The spacings of test functions that suit this length, with the highest frequency for each."""
    fine = {1: jnp.inf} if samples < 2**16 else {}
    wider = {3: (400, 0.3), 6: (2000, 0.13), 24: (8000, 0.02), 96: (50_000, 0.005)}
    strides = fine | {
        stride: highest for stride, (least, highest) in wider.items() if samples > least
    }
    return strides | {min(strides): jnp.inf}


class Start(NamedTuple):
    """What the joint fit takes from the weak form, besides its fit."""

    states: Float[Array, "states n"]
    strides: Bool[Array, " strides"]
    """A flag for each possible stride, true for the widest that resolves the signal."""

    @staticmethod
    def of(form: WeakForm, fit: Fit) -> "Start":
        fastest = frequencies(form.frame, form.smooth)[1]
        resolves = fastest <= jnp.array([*_strides(form.smooth.shape[1]).values()], fastest.dtype)
        return Start(form.smooth, fit.ok & resolves & ~jnp.append(resolves[1:], False))


def refine(
    record: Record,
    clock: Clock,
    basis: Basis,
    start: Start,
    fit: Fit,
    prior: Prior,
    criterion: Criterion,
) -> Fit:
    """Improve the weak form's `fit` by fitting states and coefficients together."""
    stage = functools.partial(_refine, record, clock, basis, start.states, prior, criterion)
    flags = namespace(start.strides).asarray(start.strides)
    for stride, wanted in zip(_strides(len(record.steps)), flags):
        fit = only_if(wanted, functools.partial(stage, stride), fit)
    return fit
