"""The joint fit of states and coefficients, and the schedule that steers it.

The equations start as soft constraints on the states and are tightened for as long as the data
bears it. An equation that bears tight constraints is adequate, and its terms are chosen by their
evidence. One that does not keeps the terms that the criterion chose in the weak form.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._edge.precision import kernel
from .._numerics.arrays import divide, log, magnitude, quantised
from .._numerics.criteria import Candidate, Criterion
from .._numerics.loops import iterate, only_if
from .._numerics.prior import Prior
from .._numerics.regression import NEGLIGIBLE, Fit, Rivals
from .._numerics.search import Rules
from .constraints import Splines
from .joint_step import Estimate, JointProblem, Verdict
from .noise import noise_profile
from .weak import K, WeakForm, frequency

Tree = TypeVar("Tree")

# Slack is the equation's own error, in units where 1 matches the noise at the signal's frequency.
_TIGHT = 2.0 ** K("HARD", -10)
_TIGHTENING = 32.0
_ADEQUATE_SLACK = K("ADEQ", 0.1)
_MOST_COLUMNS = 160
_MOST_STEPS = 28
_MOST_STEPS_TO_SETTLE = K("AGE", 7)
_CHALLENGES = K("ROUNDS", 2)


class _Progress(NamedTuple):
    estimate: Estimate
    verdict: Verdict
    noise_level: Float[Array, " states"]
    slack_level: Float[Array, " states"]
    pinned: Bool[Array, " states"]
    """The data refused tighter constraints on the current terms."""
    inadequate: Bool[Array, " states"]
    champion: tuple[Estimate, Verdict]
    """The settled model, kept while a sparser one is tried."""
    challenging: Bool[Array, ""]
    challenges: Int[Array, ""]
    age: Int[Array, ""]
    done: Bool[Array, ""]
    count: Array


def _select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def _shortlist(fit: Fit, rules: Rules) -> Int[Array, "states shortlist"]:
    """Each equation's candidates: all terms, or in a large library the weak form's most promising."""
    terms, states = fit.coefficients.shape
    size = max(_MOST_COLUMNS // states, 12)
    if terms <= size:
        return jnp.broadcast_to(jnp.arange(terms), (states, terms))
    substitutes = jax.vmap(lambda rise, at, by: rise.at[at].min(by), 1)(
        fit.rivals.toggle, fit.rivals.substitute, fit.rivals.swap
    )
    promise = jnp.where(
        rules.allowed, jnp.where(fit.coefficients.T != 0, jnp.inf, -substitutes), -jnp.inf
    )
    return jnp.sort(jax.lax.top_k(promise, size)[1], axis=1)


def _charges(form: WeakForm, noise: Array, rules: Rules) -> Float[Array, "states terms"]:
    """The χ² that a term must save to be worth including: −2 log of its prior odds and Occam factor.

    The odds fall with the number of candidates that are no more elaborate than the term. The Occam
    factor is the share of a coefficient's natural range that the data leaves open.
    """
    frame = form.frame
    degrees = jnp.maximum(rules.cost, 1)
    rank = jnp.sum(rules.allowed[:, None] & (degrees[:, None] <= degrees[..., None]), axis=-1)
    information = jnp.sum(frame.valid) * jnp.mean(frame.spread(form.smooth) / noise)
    occam = log(quantised(1 + information))
    return (
        K("C0", 0.0)
        + K("C1", 4.0) * jnp.log(jnp.maximum(rank, 2).astype(noise.dtype))
        + K("OCC", 1.0) * occam
        + 1e-3 * rules.cost
    )


def _criterion_charge(criterion: Criterion, rows: Array, size: Array) -> Float[Array, " states"]:
    """What the criterion would charge each equation for its last term."""
    k = jnp.clip(size, 1, 3).astype(rows.dtype)
    at = lambda k: criterion(Candidate(jnp.ones_like(k), k, rows, (k - 1) * jnp.log(rows)))
    return at(k + 1) - at(k)


def _adapted(p: _Progress, verdict: Verdict, changed: Bool[Array, " states"]) -> _Progress:
    """Rescale the noise to what was found, and tighten each equation unless it is under strain."""
    excess = log(verdict.slack_ratio / verdict.noise_ratio)
    strained = excess > K("SIG", 3.0) * jnp.sqrt(2 / verdict.slack_freedom)
    pinned = (p.pinned | strained) & ~changed
    tighter = jnp.where(pinned, p.slack_level, jnp.maximum(p.slack_level / _TIGHTENING, _TIGHT))
    return p._replace(
        noise_level=p.noise_level * quantised(verdict.noise_ratio, 8),
        slack_level=jnp.where(strained, quantised(p.slack_level * jnp.exp(excess), 1), tighter),
        pinned=pinned,
    )


@kernel(static=("criterion", "stride"))
def _refine(
    form: WeakForm, fit: Fit, prior: Prior, wanted: Array, criterion: Criterion, stride: int
) -> Fit:
    frame = form.frame
    states = len(frame.states)
    noise, typical_noise = noise_profile(frame)
    term_units = magnitude(frame.library(frame.variables(form.smooth), fit.parameters))
    units = frame.rate_units[:, None] / term_units
    shortlist = _shortlist(fit, prior.rules())
    listed = lambda each: jnp.take_along_axis(each, shortlist, axis=1)
    problem = JointProblem(
        frame, Splines(stride, frame.order, states), noise,
        (typical_noise * frequency(frame, form.smooth) ** (2 * frame.order))[:, None] * frame.valid * frame.steps,
        shortlist, term_units, prior.fixed / units, jnp.isfinite(fit.parameter_errors),
    )  # fmt: skip
    rules = jax.tree.map(listed, prior.rules())
    charges = listed(_charges(form, typical_noise, prior.rules()))
    weak = listed((fit.coefficients.T - prior.fixed) / units)
    rows = jnp.sum(frame.valid) / stride

    def weakest(estimate: Estimate, verdict: Verdict) -> Array:
        """For each equation, the least evidence for any of its terms, in charges."""
        return jnp.min(
            jnp.where(estimate.support, 1 + verdict.rivals.toggle.T / charges, jnp.inf), axis=1
        )

    def step(p: _Progress) -> _Progress:
        cap = _criterion_charge(criterion, rows, jnp.sum(weak != 0, axis=1))[:, None]
        # If differences overstate the noise, what is left is mostly error of the discretisation,
        # which is not random. Evidence then overstates too, and the criterion's charge applies.
        doubt = jnp.clip(-jnp.min(jnp.log2(p.noise_level)) - 1, 0, 2) / 2
        cost = jnp.minimum(charges, cap) + doubt * cap
        # The linearised χ² exaggerates the misfit of distant models, above all of stiffer ones.
        # A challenge raises the charges until another model wins, and lets that settle in turn.
        pressed = p.challenging & (p.age < K("HOLD", 2))
        least = weakest(*p.champion)
        pressure = jnp.maximum(K("GAM", 4.0), 1.5 * least) * K("GAM2", 3.0) ** (p.challenges - 1)
        cost *= jnp.where(pressed & (least < K("TRIG", 10.0)), pressure, 1)[:, None]
        held = p.inadequate[:, None]
        now = Rules(
            jnp.where(held, weak != 0, rules.allowed),
            jnp.where(held, weak != 0, rules.required),
            cost,
        )
        slack = jnp.where(pressed, jnp.maximum(p.slack_level, K("SOFT", 1 / 32)), p.slack_level)
        estimate, verdict = problem.step(p.estimate, now, p.noise_level, slack)

        changed = jnp.any(estimate.support != p.estimate.support, axis=1)
        after = _select(p.challenging, p, _adapted(p, verdict, changed))
        after = after._replace(estimate=estimate, verdict=verdict, age=p.age + 1, count=p.count + 1)
        steady = jnp.all(after.slack_level == p.slack_level) & jnp.all(
            jnp.abs(jnp.log2(verdict.noise_ratio)) < 1
        )
        settled = ~pressed & steady & ~jnp.any(changed) & (verdict.movement < K("MOVE", 2.0))
        returned = p.challenging & jnp.all(estimate.support == p.champion[0].support)
        finished = (
            settled
            | returned
            | (after.age >= _MOST_STEPS_TO_SETTLE)
            | ~jnp.isfinite(verdict.chi_squared)
        )
        if K("DEBUG", 0):
            jax.debug.print(
                "{} ch={} k={} chi={:.1f} lvl={} strain={} nu={} scale={} moved={:.2f} least={} inad={}",
                p.count,
                p.challenging * p.challenges,
                estimate.support.sum(1),
                verdict.chi_squared,
                jnp.log10(slack).round(1),
                verdict.slack_ratio.round(1),
                verdict.slack_freedom.round(),
                p.noise_level.round(2),
                verdict.movement,
                weakest(estimate, verdict).round(1),
                p.inadequate * 1,
            )

        total = lambda e, v: (
            v.chi_squared + jnp.sum(e.support * (jnp.minimum(charges, cap) + doubt * cap))
        )
        won = p.challenging & ~returned & (total(estimate, verdict) < total(*p.champion))
        champion = _select(won | ~p.challenging, (estimate, verdict), p.champion)
        challenge = (
            ~won & (p.challenges < _CHALLENGES) & (jnp.min(weakest(*champion)) < K("TRIG", 10.0))
        )
        inadequate = p.inadequate | (
            ~won & ~challenge & (after.slack_level > _ADEQUATE_SLACK * after.noise_level)
        )
        fall_back = jnp.any(inadequate[:, None] & (champion[0].support != (weak != 0))) & jnp.any(
            inadequate != p.inadequate
        )
        onward = after._replace(
            estimate=champion[0], verdict=champion[1], champion=champion, inadequate=inadequate,
            challenging=challenge, challenges=p.challenges + challenge, age=jnp.zeros_like(p.age),
            done=~(won | challenge | fall_back),
        )  # fmt: skip
        return _select(finished, onward, after)

    ones, no, zero = jnp.ones_like(typical_noise), jnp.zeros(states, bool), jnp.zeros((), jnp.int32)
    first = Estimate(form.smooth, weak, weak != 0, fit.parameters)
    blank = Verdict(
        0 * weak, 0 * fit.parameters, Rivals(0 * weak.T, 0 * weak.T, jnp.zeros(weak.T.shape, jnp.int32)),
        ones[0], ones[0], ones, ones, ones,
    )  # fmt: skip
    start = _Progress(
        first,
        blank,
        ones,
        K("START", 1.0) * ones,
        no,
        no,
        (first, blank),
        no[0],
        zero,
        zero,
        ~wanted,
        zero,
    )
    end = iterate(step, lambda p: ~p.done, start, _MOST_STEPS)

    estimate, verdict = end.champion

    def by_term(values: Array, rest: Array) -> Array:
        return jax.vmap(lambda full, at, own: full.at[at].set(own))(rest, shortlist, values).T

    unseen = jnp.full(units.shape, jnp.inf, units.dtype)
    joint = fit.replace(
        coefficients=by_term(estimate.coefficients, 0 * units) * units.T + prior.fixed.T,
        standard_errors=by_term(verdict.errors, 0 * units) * units.T,
        adequate=~end.inadequate | (fit.unexplained < NEGLIGIBLE),
        rivals=Rivals(
            by_term(verdict.rivals.toggle.T, unseen),
            by_term(verdict.rivals.swap.T, unseen),
            by_term(
                jnp.take_along_axis(shortlist, verdict.rivals.substitute.T, axis=1).astype(
                    jnp.int32
                ),
                jnp.zeros(units.shape, jnp.int32),
            ),
        ),
        parameters=estimate.parameters,
        parameter_errors=jnp.where(problem.free_parameters, verdict.parameter_errors, jnp.inf),
        rows=end.count * ones[0] if K("ITS", 0) else fit.rows,
    )
    return _select(wanted & jnp.all(jnp.isfinite(joint.coefficients)), joint, fit)


def _strides(samples: int) -> tuple[int, ...]:
    """The spacings of test functions that leave a record this long enough rows, and not too many."""
    mid = K("STRIDE", 4)
    return (
        (1,) * (samples < 2**17)
        + (mid,) * (samples > 400)
        + (16,) * (samples > 4000)
        + (64,) * (samples > 25_000)
    )


@kernel
def _wanted_strides(form: WeakForm, fit: Fit) -> list[Bool[Array, ""]]:
    """A flag for each possible stride, true for the widest that resolves the signal."""
    strides = jnp.array(_strides(len(form.frame.steps)))
    widest = jnp.max(
        jnp.where(
            strides * frequency(form.frame, form.smooth)
            <= jnp.where(strides <= 4, K("RES", 1.0), 0.3),
            strides,
            strides[0],
        )
    )
    return list(fit.ok & (strides == widest))


def refine(form: WeakForm, fit: Fit, prior: Prior, criterion: Criterion) -> Fit:
    """Improve the weak form's `fit` by fitting states and coefficients together."""
    for stride, wanted in zip(_strides(len(form.frame.steps)), _wanted_strides(form, fit)):
        fit = only_if(
            wanted, lambda fit, s=stride, w=wanted: _refine(form, fit, prior, w, criterion, s), fit
        )
    return fit
