"""The schedule that steers the joint fit.

The equations start as soft constraints on the states, and are tightened for as long as the data
bears it. Once the fit has settled, a model with weakly supported terms is challenged by a sparser
one. An equation that does not bear tight constraints falls back on the weak form's terms.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import log, quantised
from .._runtime.loops import iterate, select
from .._select.search import Rules
from .joint_step import Estimate, JointProblem, Verdict

# Slack is an equation's own error. At one it matches the noise at the signal's frequency.

_LEAST_SLACK = 2.0**-14
_TIGHTENING = 2.0**7
_CHALLENGE_SLACK = 2.0**-5
_ADEQUATE_SLACK = 0.1
# The noise in the signal's band, over the noise that differences show. White noise gives one.
_WHITE, _UNMODELLED = 5.0, 16.0
# A term is weakly supported if it saves less than this many times its charge.
_WEAK_SUPPORT = 40.0
# Fewer samples cannot test the noise model, so the weak form's terms stand.
_SHORT_RECORD = 50
_CHALLENGES = 2
_PRESSED_STEPS = 2
_STEPS_TO_SETTLE = 7
_MOST_STEPS = 30
# Until the states have settled, their bias is a share of the χ² and so grows with the record. Past
# this many samples the charges start higher in proportion, or that bias would pass for terms.
_LONG_RECORD = 4000

# The size of a step, in standard errors, when the fit has settled and when it has failed to.
_SETTLED, _STILL_MOVING = 2.0, 10.0


class Outcome(NamedTuple):
    estimate: Estimate
    verdict: Verdict


class _Levels(NamedTuple):
    noise: Float[Array, " states"]
    slack: Float[Array, " states"]
    pinned: Bool[Array, " states"]
    """The data has refused tighter constraints on the equation's current terms."""

    def adapted(self, verdict: Verdict, changed: Bool[Array, " states"]) -> "_Levels":
        """Rescale the noise to what was found, and tighten each equation that shows no strain."""
        excess = log(verdict.slack_ratio / verdict.noise_ratio)
        strained = excess > 3 * jnp.sqrt(2 / verdict.slack_freedom)
        pinned = (self.pinned | strained) & ~changed
        tighter = jnp.where(pinned, self.slack, jnp.maximum(self.slack / _TIGHTENING, _LEAST_SLACK))
        slack = jnp.where(strained, quantised(self.slack * jnp.exp(excess), 1), tighter)
        return _Levels(self.noise * quantised(verdict.noise_ratio, 8), slack, pinned)

    @property
    def unmodelled(self) -> Bool[Array, " states"]:
        """Where the residual is too far from white noise for a χ² to weigh terms."""
        return (self.slack > _ADEQUATE_SLACK * jnp.maximum(self.noise, 1)) | (
            self.noise > _UNMODELLED
        )


class _Progress(NamedTuple):
    latest: Estimate
    champion: Outcome
    """The settled model, which is kept while a challenger is tried."""
    levels: _Levels
    inadequate: Bool[Array, " states"]
    held: Bool[Array, " states"]
    """The equation keeps the weak form's terms."""
    caution: Float[Array, ""]
    """The factor on all charges."""
    challenging: Bool[Array, ""]
    challenges: Int[Array, ""]
    age: Int[Array, ""]
    """Steps since the fit last settled."""
    done: Bool[Array, ""]


class Schedule(eqx.Module):
    problem: JointProblem
    rules: Rules
    """The cost of each term is the χ² that its evidence must reach."""
    criterion_charge: Float[Array, "states 1"]
    start: Estimate
    first_slack: Float[Array, ""]
    unresolved: Float[Array, " states"]
    """How far the assumed noise is known to overstate the true."""
    samples: Float[Array, ""]

    def run(self) -> tuple[Outcome, Bool[Array, " states"], Bool[Array, " states"]]:
        """The outcome, which equations are adequate, and which kept the weak form's terms."""
        ones = jnp.ones(len(self.start.states), self.start.states.dtype)
        no, zero = ones < 0, jnp.zeros((), jnp.int32)
        champion = Outcome(self.start, Verdict.blank(self.start))
        levels = _Levels(ones, self.first_slack * ones, no)
        held, caution = (
            no | (self.samples < _SHORT_RECORD),
            jnp.maximum(self.samples / _LONG_RECORD, 1),
        )
        progress = _Progress(
            self.start, champion, levels, no, held, caution, no[0], zero, zero, no[0]
        )
        end = iterate(self._step, lambda progress: ~progress.done, progress, _MOST_STEPS)
        white = end.levels.noise * self.unresolved < _WHITE
        converged = end.champion.verdict.movement < _STILL_MOVING
        return end.champion, converged & ~end.inadequate & white, end.held

    def _cost(self, levels: _Levels) -> Float[Array, "states shortlist"]:
        # Where differences overstate the noise, what remains is mostly error of the discretisation,
        # and where they understate it, the noise is correlated. Neither is what a χ² assumes, so
        # the charge moves towards the criterion's.
        octaves = jnp.log2(levels.noise)[:, None]
        lowest = jnp.min(octaves) if self.problem.splines.stride == 1 else octaves
        doubt = jnp.clip(jnp.maximum(-lowest - 1, 0.1 * (octaves - 1.5)) / 2, 0, 1)
        return jnp.minimum(self.rules.cost, self.criterion_charge) + doubt * self.criterion_charge

    def _least_support(self, outcome: Outcome) -> Float[Array, " states"]:
        """For each equation, the least χ² that any of its terms saves, in charges."""
        savings = 1 + outcome.verdict.rivals.toggle.T / self.rules.cost
        return jnp.min(jnp.where(outcome.estimate.support, savings, jnp.inf), axis=1)

    def _step(self, p: _Progress) -> _Progress:
        # The linearised χ² exaggerates the misfit of distant models, above all of stiffer ones. A
        # challenge raises the charges until another model wins, and then lets that settle.
        pressed = p.challenging & (p.age < _PRESSED_STEPS)
        least = self._least_support(p.champion)
        pressure = jnp.maximum(4.0, 1.5 * least) * 4.0 ** (p.challenges - 1)
        cost = (
            p.caution
            * self._cost(p.levels)
            * jnp.where(pressed & (least < _WEAK_SUPPORT), pressure, 1)[:, None]
        )
        held, weak = p.held[:, None], self.start.support
        rules = Rules(*select(held, (weak, weak), (self.rules.allowed, self.rules.required)), cost)
        slack = jnp.maximum(p.levels.slack, pressed * _CHALLENGE_SLACK)
        estimate, verdict = outcome = Outcome(
            *self.problem.step(p.latest, rules, p.levels.noise, slack)
        )

        changed = jnp.any(estimate.support != p.latest.support, axis=1)
        # The levels stand still during a challenge, so that the two χ² can be compared.
        levels = select(p.challenging, p.levels, p.levels.adapted(verdict, changed))
        steady = (levels.slack == p.levels.slack) & (
            jnp.abs(jnp.log2(levels.noise / p.levels.noise)) < 1
        )
        settled = ~pressed & jnp.all(steady & ~changed) & (verdict.movement < _SETTLED)
        returned = p.challenging & jnp.all(estimate.support == p.champion.estimate.support)
        after = p._replace(latest=estimate, levels=levels, age=p.age + 1)
        stuck = (after.age >= _STEPS_TO_SETTLE) | ~jnp.isfinite(verdict.chi_squared)
        # Caution ends when the fit settles, or at once if strain shows that terms are missing.
        ended = settled | returned | stuck | ((p.caution > 1) & jnp.any(levels.pinned))
        relaxed = after._replace(caution=jnp.ones_like(p.caution), age=jnp.zeros_like(p.age))
        following = select(p.caution > 1, relaxed, self._concluded(after, outcome, returned))
        return select(ended, following, after)

    def _concluded(self, p: _Progress, outcome: Outcome, returned: Bool[Array, ""]) -> _Progress:
        """Keep the better of the two models, and decide what follows."""
        total = lambda o: o.verdict.chi_squared + jnp.sum(o.estimate.support * self._cost(p.levels))
        won = p.challenging & ~returned & (total(outcome) < total(p.champion))
        champion = select(won | ~p.challenging, outcome, p.champion)
        doubtful = (self._least_support(champion) < _WEAK_SUPPORT) & (p.levels.noise <= _UNMODELLED)
        challenge = ~won & (p.challenges < _CHALLENGES) & jnp.any(doubtful)
        inadequate = p.inadequate | (~won & ~challenge & p.levels.unmodelled)
        # Evidence would pile up terms to imitate what is missing, there and in the equations that
        # read those states. So only a model clearly sparser than the weak form's stands.
        tainted = inadequate | jnp.any(inadequate[:, None] & champion.verdict.reads, axis=0)
        found, weak = champion.estimate.support, self.start.support
        held = p.held | (tainted & (jnp.sum(found, axis=1) >= jnp.sum(weak, axis=1) - 1))
        refit = jnp.any((held & ~p.held)[:, None] & (found != weak))
        return p._replace(
            latest=champion.estimate,
            champion=champion,
            inadequate=inadequate,
            held=held,
            challenging=challenge,
            challenges=p.challenges + challenge,
            age=jnp.zeros_like(p.age),
            done=~(won | challenge | refit),
        )
