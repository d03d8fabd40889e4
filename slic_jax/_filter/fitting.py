"""Refit a law on the record as it was measured, learning its noise as well."""

import dataclasses
import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._data.mending import Repairs
from .._fit.evidence import STEADY_SHARE
from .._fit.gradient import at_fixed_point
from .._fit.loop import MOSTLY_NOISE, Start, settle
from .._noise.adequacy import NEGLIGIBLE, judged
from .._noise.levels import Noise, products
from .._numerics.arrays import divide, root, shifts
from .._numerics.joins import Join
from .._runtime.derivatives import without_derivative
from .._runtime.loops import pick, repeat
from .._runtime.modes import Mode, mode, on_host, stop_gradient, xp
from .._runtime.programs import program, staged
from .._select.prior import Task
from .._select.result import Fault, Fit
from .._select.shortlist import Candidates
from .lineariser import FilterLineariser, FilterState
from .noise import Kind, Learnt
from .readings import Readings
from .review import Judgement

# Bounds on samples × size² and on samples × size⁴, which keep a step to a few seconds.
_MOST_NUMBERS, _MOST_WORK = 1.3e6, 4e8
# Bounds on samples × size⁴ for a second start, and for coloured noise, which doubles the size.
_MOST_WORK_AFRESH, _MOST_WORK_COLOURED = 1e6, 3e6
# A gap is tried if the signal turns through no more than this many radians in it.
_LONGEST_BRIDGE = 4.0
# The factor on the charges while a doubtful start is left. Set on the stochastic suite.
_GENEROSITY = 0.2
# A state's memory can pass for its sensor's, so coloured noise must save more than three terms
# would, and may not be most of the signal.
_COLOUR_CHARGE, _MOST_COLOURED = 50.0, 0.3
# −2 log of the share of readings that may be outliers.
OUTLIER_CHARGE = 10.0


class Finding(NamedTuple):
    """A law for states, with how their record was read."""

    fit: Fit
    repairs: Repairs
    noise: Noise
    joins: Int[Array, " inputs"]


class _Try(enum.IntEnum):
    GIVEN = 0
    """From the law that was given."""
    EMPTY = 1
    """From no law and the readings themselves, in case that was a trap, or what looked like
    spikes are the system's own pulses.
    """
    COLOURED = 2
    """From the best so far, with noise in the readings that has a memory."""
    STEADY = 3
    """A misfit that is not noise remains. Terms are fitted to long forecasts, and pay more."""


class _Attempt(NamedTuple):
    fit: Fit
    state: FilterState
    judgement: Judgement
    score: Float[Array, ""]
    """The deviance, with the charges for the noise model but not for the terms."""
    firm: Bool[Array, ""]
    strained: Bool[Array, ""]


def can_filter(size: int, samples: int) -> bool:
    """Whether the filter is affordable for a state of this `size`."""
    return samples * size**2 <= _MOST_NUMBERS and samples * size**4 <= _MOST_WORK


@program
def first_guesses(readings: Readings, path: Array, spikes: Array) -> tuple[Array, Judgement]:
    states, inputs = len(readings.values), readings.inputs[Join.STRAIGHT]
    linked = (readings.steps > 0) & (readings.gaps * readings.frequency <= _LONGEST_BRIDGE)
    used = (readings.weights > 0) & ~spikes
    scatter = divide(
        jnp.sum(used * (readings.values - path[:states]) ** 2, axis=1), used.sum(axis=1)
    )
    white = jnp.maximum(scatter, 1e-3 * readings.spread)
    # Loose at first, since levels fall more safely than they rise.
    process = 0.1 * readings.spread * readings.frequency ** (2 * readings.dynamics.order - 1)
    levels = jnp.stack([white, 1e-4 * white, 1e-4 * white, process, 10 * white, 0 * white + 5])
    resting = jnp.sum(linked & (inputs[0] == inputs[-1]), axis=1) > jnp.sum(linked) / 3
    joins = jnp.where(resting, Join.HELD, Join.STRAIGHT).astype(jnp.int32)
    return jax.lax.stop_gradient(levels), Judgement(spikes, linked, joins, jnp.array(False))


@program
def repairs_of(readings: Readings, judgement: Judgement, start: Repairs) -> Repairs:
    cut = (readings.steps > 0) & ~judgement.linked
    alone = cut & shifts(cut, range(-1, 0))[0]
    gaps = cut & ~alone & ~shifts(cut, range(1, 2))[0]
    found = Repairs.of(spikes=judgement.outliers, dropped=alone, gaps=gaps)
    return found._replace(filled=start.filled, clipped=start.clipped)


@dataclasses.dataclass(frozen=True)
class _Search:
    readings: Readings
    candidates: Candidates
    task: Task
    may_steady: Bool[Array, ""]
    path: Float[Array, "size n"]
    levels: Float[Array, "kinds states"]
    judgement: Judgement

    def state(self, fit: Fit, path: Array, kind: Array) -> FilterState:
        # The two can mimic each other, so the one that is on trial starts with all of the noise.
        coloured, driven = kind == _Try.COLOURED, kind < _Try.COLOURED
        rows = np.arange(len(Kind))[:, None]
        unused = ((rows == Kind.PROCESS) & ~driven) | ((rows == Kind.COLOURED) & ~coloured)
        levels = xp.where(unused, 1e-9 * self.levels, self.levels)
        levels = levels[: Kind.COLOURED] if mode() is Mode.HOST and not coloured else levels
        noise, law = Learnt.guessed(levels, len(path)), self.candidates.law_of(fit)
        return FilterState(path, 0 * path, law, noise, xp.int32(4), (path, law), fit, noise.gain)

    def start(self, kind: Array, best: _Attempt) -> Start:
        given, (values, weights) = self.candidates.start, on_host(self.readings[1:3])
        taken = xp.where(weights > 0, values, self.path[: len(values)])
        starts = (
            (given, self.path, self.judgement),
            (
                given.replace(
                    coefficients=self.candidates.fixed.T, adequate=given.adequate & False
                ),
                xp.concatenate([taken, self.path[len(values) :]]),
                self.judgement._replace(
                    outliers=self.judgement.outliers & False, causal=~self.judgement.causal
                ),
            ),
            (
                pick(kind == _Try.STEADY, given, best.fit),
                on_host(best.state.path),
                best.judgement._replace(causal=self.judgement.causal),
            ),
        )
        fit, path, judgement = pick(
            kind == _Try.GIVEN, starts[0], pick(kind == _Try.EMPTY, *starts[1:])
        )
        trusted = fit.adequate.all() & fit.support.any(axis=1).all()
        caution = xp.where(trusted | (kind == _Try.STEADY), 1, _GENEROSITY)
        return Start(self.state(fit, path, kind), fit, judgement, falls_back=False, caution=caution)

    def attempt(self, carry: tuple[_Attempt, Array]) -> tuple[_Attempt, Array]:
        best, kind = carry
        start, coloured = self.start(kind, best), kind == _Try.COLOURED
        steady, kinds = kind == _Try.STEADY, xp.arange(len(start.state.noise.levels))
        learnt = xp.where(steady, kinds == Kind.WHITE, (kinds < Kind.COLOURED) | coloured)
        lineariser = FilterLineariser(self.readings, self.candidates, learnt, steady * STEADY_SHARE)
        end = settle(lineariser, self.task, start)
        on_trial = (kinds == Kind.COLOURED) | ((kinds == Kind.WHITE) & steady)
        colour = on_trial @ end.state.noise.levels / on_host(self.readings.spread)
        # A reading that is left out is charged as if it were anywhere in a range of order one.
        score = (
            end.deviance + coloured * _COLOUR_CHARGE + OUTLIER_CHARGE * end.levels.outliers.sum()
        )
        score = xp.where((colour < _MOST_COLOURED).all() & xp.isfinite(score), score, np.inf)
        found = _Attempt(
            end.fit, end.state, end.levels,
            score.astype(end.deviance.dtype), end.firm & end.fit.adequate.all(), end.strained,
        )  # fmt: skip
        charged = lambda each: each.score + (each.fit.support * end.charges).sum()
        # The steady fit is no rival, and says nothing new of the noise or of what is lacking.
        verdict = found.fit.replace(adequate=best.fit.adequate, faults=best.fit.faults)
        steadied = best._replace(fit=verdict, state=found.state, judgement=found.judgement)
        pair = pick(charged(found) < charged(best), (found, best), (best, found))
        rivalled = pair[0].fit.rivalled(pair[1].fit.support, charged(pair[1]) - charged(pair[0]))
        best = pick(
            steady, pick(xp.isfinite(score), steadied, best), pair[0]._replace(fit=rivalled)
        )
        afresh = ~best.firm & self.candidates.start.support.any() & (kind < _Try.EMPTY)
        work = self.path.size * len(self.path) ** 3
        afresh &= work <= _MOST_WORK_AFRESH
        lacking = (~best.fit.adequate & (best.fit.faults == Fault.MISSING_TERM)).any()
        tinted = best.strained & ~lacking & (kind < _Try.COLOURED) & (work <= _MOST_WORK_COLOURED)
        misfit = ~best.fit.adequate.all() & self.may_steady
        wanted = [afresh, tinted, misfit & ~steady]
        return best, xp.select(wanted, list(_Try)[1:], len(_Try)).astype(np.int32)

    def best(self) -> _Attempt:
        given, no = self.candidates.start, self.judgement.causal
        state = self.state(given, self.path, xp.int32(_Try.GIVEN))
        first = _Attempt(given, state, self.judgement, state.ceiling, no, no), xp.int32(_Try.GIVEN)
        return repeat(self.attempt, lambda carry: carry[1] < len(_Try), first, len(_Try))[0]


def reported(noise: Learnt, readings: Readings) -> Noise:
    """The kinds that are evident. Scatter that no process noise accounts for is in the readings."""
    (units, time_unit), order = (
        on_host((readings.units, readings.time_unit)),
        readings.dynamics.order,
    )
    states = len(readings.values)
    in_readings = np.arange(len(noise.levels))[:, None] < Kind.PROCESS
    shown = noise.levels * (noise.evident | (in_readings & ~noise.evident[Kind.PROCESS]))
    variance = shown[: Kind.PROCESS].sum(axis=0) + shown[Kind.COLOURED : Kind.MEMORY].sum(axis=0)
    measurement = root(variance) * units[:states] * ~on_host(readings).hidden
    process = root(shown[Kind.PROCESS] * time_unit) * units[:states] / time_unit**order
    varying = (noise.shapes[:, 1:] != 0).any(axis=1)
    squared = varying * (process / products(units[: order * states])[:, None]) * process
    return stop_gradient(Noise(measurement, process, squared * noise.shapes.T))


@staged
def refit(
    readings: Readings,
    path: Array,
    spikes: Array,
    task: Task,
    criterions: Fit,
    start: Finding,
    stands: Bool[Array, ""],
) -> Finding:
    """Improve on `start`. `criterions` is the regression that came first.

    A start that `stands` is kept if a misfit remains.
    Forecasts of one step say little of a slow one.
    """
    states, order = len(readings.values), readings.dynamics.order
    units, time_unit = on_host((readings.units, readings.time_unit))
    candidates = Candidates.of(task, start.fit, units[:states] / time_unit**order)
    task = task.only_dropping(criterions.unexplained < NEGLIGIBLE, criterions)
    may_steady = ~stands & (criterions.unexplained < MOSTLY_NOISE).all()
    guesses = on_host((path, *first_guesses(readings, path, spikes)))
    best = without_derivative(_Search(readings, candidates, task, may_steady, *guesses).best)
    frozen = FilterLineariser(readings, candidates, None)
    fit = at_fixed_point(best.fit, frozen, task, best.state, best.judgement)
    found = Finding(
        judged(fit, fit.adequate),
        on_host(repairs_of(readings, best.judgement, start.repairs)),
        reported(best.state.noise, readings),
        best.judgement.joins,
    )
    sound = xp.isfinite(best.score) & xp.isfinite(fit.coefficients).all()
    same = (start.fit.support == fit.support).all(axis=1)
    kept = judged(
        start.fit.replace(faults=fit.faults * (sound & ~fit.adequate)), sound & same & fit.adequate
    )
    return pick(sound & (fit.adequate.all() | ~stands), found, start._replace(fit=kept))
