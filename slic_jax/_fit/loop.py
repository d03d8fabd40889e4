"""The one fitting loop: linearise, choose terms by their evidence, and learn the noise."""

import enum
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._runtime.derivatives import without_derivative
from .._runtime.loops import only_if, pick, repeat
from .._runtime.modes import xp
from .._runtime.programs import rehearsing
from .._select.prior import Task
from .._select.regression import Selection
from .._select.result import Fit, RunnerUp
from .._select.score import Rules
from .evidence import charges, prior_odds
from .gradient import Choices, as_it_ran, at_fixed_point
from .lineariser import AbstractLineariser, Report

# All four were fitted on the dysts systems named A to L. A term is weakly supported if it saves
# less than this many times its charge.
_WEAK_SUPPORT = 40.0
_CHALLENGES = 2
_PRESSED_STEPS = 2
_PRESSURE = 4.0
# SLIC asks a first term to halve the squared residual. Where it leaves more than that, it was
# weighing noise and not a misfit, and is no fit to fall back on.
MOSTLY_NOISE = 0.5**0.5


class Phase(enum.IntEnum):
    APPROACH = 0
    """Charges are raised if a state that has not settled has a bias that passes for terms, or
    briefly lowered if noise that was learnt without the terms would hide them.
    """
    SETTLE = 1
    """Steps are taken until the terms, the coefficients and the noise stop changing."""
    CHALLENGE = 2
    """A linearised χ² exaggerates the misfit of distant models, above all of stiffer ones. So the
    charges are raised until a sparser model wins, which is kept if it scores better once settled.
    """
    FALL_BACK = 3
    """Evidence would pile up terms to imitate a systematic residual, so the criterion decides."""
    DONE = 4

    @property
    def code(self) -> Array:
        return xp.int32(self.value)


class Start(NamedTuple):
    state: Any
    fit: Fit
    levels: Any = None
    fallback: Bool[Array, "equations terms"] | None = None
    """The criterion's terms, if it chose them on better rows than the lineariser's."""
    held: ArrayLike = False
    """Whether the criterion decides from the start."""
    falls_back: ArrayLike = True
    """Whether a systematic misfit is refitted on the criterion's terms."""
    caution: ArrayLike = 1.0
    """The factor on all charges during the approach."""


class _Point(NamedTuple):
    state: Any
    report: Report
    levels: Any
    """Those that the step used."""
    charges: Float[Array, "equations terms"]
    depth: Int[Array, ""]
    """The number of steps that lead here from the start."""

    def support_in_charges(self) -> Float[Array, " equations"]:
        """The least χ² that any of an equation's terms saves."""
        fit = self.report.fit
        return xp.where(fit.support, 1 + fit.rivals.toggle.T / self.charges, np.inf).min(axis=1)


class _Progress(NamedTuple):
    phase: Int[Array, ""]
    age: Int[Array, ""]
    """Steps taken in this phase."""
    moved: Bool[Array, ""]
    """Whether the last step changed the terms."""
    wavered: Int[Array, ""]
    """How often this phase has changed them after its first steps."""
    latest: _Point
    champion: _Point
    """The settled model, which is kept while a challenger is tried."""
    loser: tuple[Bool[Array, "equations terms"], Float[Array, ""]]
    """The terms that lost the closest challenge, and by how much."""
    levels: Any
    challenges: Int[Array, ""]
    inadequate: Bool[Array, " equations"]
    held: Bool[Array, " equations"]
    """Where the criterion decides."""
    tape: Choices | None


class _Loop(NamedTuple):
    lineariser: AbstractLineariser
    task: Task
    start: Start
    rules: Rules
    odds: Float[Array, "equations terms"]

    def selection(self, cost: Array, held: Array) -> Selection:
        rules, fallback, each = self.rules, self.start.fallback, held[:, None]
        if fallback is None:
            rules = rules._replace(cost=xp.where(each, rules.cost, cost))
        else:
            allowed, required = (xp.where(each, fallback, flags) for flags in rules[:2])
            rules = Rules(allowed, required, cost)
        return Selection(rules, self.task.criterion, self.task.search, ~held)

    def factor_on_charges(self, p: _Progress, pressed: Array) -> Float[Array, "equations terms"]:
        least = p.champion.support_in_charges()
        pressure = xp.maximum(_PRESSURE, 1.5 * least) * _PRESSURE ** (p.challenges - 1.0)
        caution = xp.where(p.phase == Phase.APPROACH, self.start.caution, 1)
        factor = xp.where(pressed & (least < _WEAK_SUPPORT), pressure, caution)
        # A term that comes and goes is kept, and left for a challenge to judge.
        kept = p.latest.report.fit.support & (p.wavered >= 2) & (p.phase == Phase.SETTLE)
        kept &= p.latest.report.contestable[:, None]
        return (factor[:, None] * xp.where(kept, 0.5, 1)).astype(least.dtype)

    def step(self, p: _Progress) -> _Progress:
        lineariser, challenging = self.lineariser, p.phase == Phase.CHALLENGE
        pressed = challenging & (p.age < _PRESSED_STEPS)
        levels = pick(pressed, lineariser.loosened(p.levels), p.levels)
        rows, weighing = lineariser.linearise(p.latest.state, levels)
        own = charges(self.odds, weighing, self.task.criterion, self.start.fit.support)
        selection = self.selection(own * self.factor_on_charges(p, pressed), p.held)
        state, report = lineariser.solve(
            p.latest.state, levels, rows, selection._replace(thorough=(p.age != 1) | p.moved)
        )

        support = report.fit.support
        moved = (support != p.latest.report.fit.support).any()
        settled = ~pressed & report.steady & ~moved
        returned = challenging & (support == p.champion.report.fit.support).all()
        stuck = (p.age + 1 >= lineariser.patience) | ~xp.isfinite(report.deviance) | ~report.fit.ok
        approaching = p.phase == Phase.APPROACH
        brief = xp.less(self.start.caution, 1) & (p.age + 1 >= _PRESSED_STEPS)
        ended = settled | returned | stuck | (approaching & (report.strained | brief))
        if type(lineariser).examined is not AbstractLineariser.examined:
            examine = functools.partial(lineariser.examined, state, rows, selection)
            report = only_if((ended & ~returned & ~approaching) | rehearsing(), examine, report)
        p = p._replace(
            age=p.age + 1,
            moved=moved,
            wavered=(p.wavered + (moved & (p.age >= _PRESSED_STEPS))) * (p.age > 0),
            latest=_Point(state, report, levels, own, p.latest.depth + 1),
            # The levels stand still during a challenge, so that two deviances can be compared.
            levels=pick(challenging, p.levels, report.levels),
            tape=Choices.of(levels, report.fit, self.task).written_on(p.tape, p.latest.depth),
        )
        relaxed = p._replace(phase=Phase.SETTLE.code, age=0 * p.age)
        return pick(ended, pick(approaching, relaxed, self.concluded(p, returned)), p)

    def concluded(self, p: _Progress, returned: Bool[Array, ""]) -> _Progress:
        """Keep the better of the two models, and decide what follows."""
        total = lambda point: (
            point.report.deviance + (point.report.fit.support * p.latest.charges).sum()
        )
        challenging = p.phase == Phase.CHALLENGE
        won = challenging & ~returned & (total(p.latest) < total(p.champion))
        champion = pick(won | ~challenging, p.latest, p.champion)
        report, margin = champion.report, xp.abs(total(p.latest) - total(p.champion))
        loser = xp.where(won, p.champion.report.fit.support, p.latest.report.fit.support), margin
        weakly_supported = (champion.support_in_charges() < _WEAK_SUPPORT) & report.contestable
        challenge = ~won & (p.challenges < _CHALLENGES) & weakly_supported.any()
        inadequate = p.inadequate | (~won & ~challenge & report.systematic)
        held = inadequate | (inadequate[:, None] & report.reads).any(axis=0)
        held &= (self.start.fit.unexplained < MOSTLY_NOISE) & self.start.falls_back
        differs = held
        if (fallback := self.start.fallback) is not None:
            # Only a model clearly sparser than the criterion's stands.
            held &= report.fit.support.sum(axis=1) >= fallback.sum(axis=1) - 1
            differs = (report.fit.support != fallback).any(axis=1)
        phase = xp.where((held & ~p.held & differs).any(), Phase.FALL_BACK.code, Phase.DONE.code)
        return p._replace(
            phase=xp.where(
                challenge, Phase.CHALLENGE.code, xp.where(won, Phase.SETTLE.code, phase)
            ),
            age=0 * p.age,
            latest=champion,
            champion=champion,
            loser=pick(challenging & ~returned & (margin < p.loser[1]), loser, p.loser),
            challenges=p.challenges + challenge,
            inadequate=inadequate,
            held=p.held | held,
        )

    def run(self) -> _Progress:
        start, zero, no = self.start, xp.int32(0), xp.zeros(len(self.odds), bool)
        report = Report.of(start.fit, False, start.levels)
        point = _Point(start.state, report, start.levels, self.odds, zero)
        # The approach, the settling and two challenges, or as many steps in other phases.
        most_steps = 4 * self.lineariser.patience + 2
        taped = 0 if self.lineariser.converges else most_steps
        first = _Progress(
            phase=xp.where(xp.not_equal(start.caution, 1), Phase.APPROACH.code, Phase.SETTLE.code),
            age=zero, moved=no[0], wavered=zero, latest=point, champion=point,
            levels=start.levels, loser=(start.fit.support, RunnerUp.none(self.odds).rise),
            challenges=zero, inadequate=no, held=no | start.held,
            tape=Choices.of(start.levels, start.fit, self.task).tape(taped),
        )  # fmt: skip
        return repeat(self.step, lambda p: p.phase != Phase.DONE, first, most_steps)


class Outcome(NamedTuple):
    fit: Fit
    state: Any
    """It carries no derivative."""
    held: Bool[Array, " equations"]
    """Where the criterion decided."""
    charges: Float[Array, "equations terms"]
    levels: Any
    deviance: Float[Array, ""]
    strained: Bool[Array, ""]
    firm: Bool[Array, ""]
    """Whether the fit settled, with no term near its charge."""
    tape: tuple[Choices | None, Int[Array, ""]]


def settle(lineariser: AbstractLineariser, task: Task, start: Start) -> Outcome:
    """The law with the best evidence, without derivatives."""
    rules = task.prior.rules()
    end = without_derivative(_Loop(lineariser, task, start, rules, prior_odds(rules)).run)
    state, report, levels, own, depth = end.champion
    fit = report.fit.replace(adequate=report.fit.adequate & ~end.inadequate).rivalled(*end.loser)
    firm = report.steady & (end.champion.support_in_charges() > _PRESSURE).all()
    tape = end.tape, depth
    return Outcome(fit, state, end.held, own, levels, report.deviance, report.strained, firm, tape)


def run_loop(lineariser: AbstractLineariser, task: Task, start: Start) -> Outcome:
    """`settle`, with derivatives for the coefficients and the constants."""
    end = settle(lineariser, task, start)
    if lineariser.converges:
        return end._replace(fit=at_fixed_point(end.fit, lineariser, task, end.state, end.levels))
    return end._replace(fit=as_it_ran(end.fit, lineariser, task, start.state, *end.tape))
