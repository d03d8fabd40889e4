"""Refit a law on the record as it was measured, learning its noise as well."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._data.mending import Repairs
from .._fit.gradient import at_fixed_point
from .._fit.loop import Start, settle
from .._noise.adequacy import NEGLIGIBLE, judged
from .._noise.levels import Noise
from .._numerics.arrays import divide, root, shifts
from .._numerics.joins import Join
from .._runtime.derivatives import without_derivative
from .._runtime.loops import pick, repeat
from .._runtime.modes import Mode, mode, on_host, xp
from .._runtime.programs import program, staged
from .._select.moves import Rivals
from .._select.prior import Task
from .._select.result import Fit
from .._select.shortlist import Candidates
from .lineariser import FilterLineariser, FilterState
from .noise import Kind, Learnt
from .readings import Readings
from .review import Judgement

# Bounds on samples × size² and on samples × size⁴, which keep a step to a few seconds.
_MOST_NUMBERS, _MOST_WORK = 1.3e6, 4e8
# A gap is tried if the signal turns through no more than this many radians in it.
_LONGEST_BRIDGE = 4.0
# The factor on the charges while a doubtful start is left. Set on the stochastic suite.
_GENEROSITY = 0.2
# A state's memory can pass for its sensor's, so coloured noise must save more than three terms
# would, and may not be most of the signal.
_COLOUR_CHARGE, _MOST_COLOURED, _FEWEST_FOR_COLOUR = 50.0, 0.3, 100


class Finding(NamedTuple):
    """A law for states, with how their record was read."""

    fit: Fit
    repairs: Repairs
    noise: Noise
    joins: Int[Array, " inputs"]


class _Attempt(NamedTuple):
    fit: Fit
    state: FilterState
    judgement: Judgement
    score: Float[Array, ""]
    strained: Bool[Array, ""]


def can_filter(size: int, samples: int) -> bool:
    """Whether the filter is affordable for a state of this `size`."""
    return samples * size**2 <= _MOST_NUMBERS and samples * size**4 <= _MOST_WORK


@program
def _first_guesses(readings: Readings, path: Array, spikes: Array) -> tuple[Array, Judgement]:
    states, inputs = len(readings.values), readings.inputs[Join.STRAIGHT]
    linked = (readings.steps > 0) & (readings.gaps * readings.frequency <= _LONGEST_BRIDGE)
    used = (readings.weights > 0) & ~spikes
    scatter = divide(
        jnp.sum(used * (readings.values - path[:states]) ** 2, axis=1), used.sum(axis=1)
    )
    white = jnp.maximum(scatter, 1e-3 * readings.spread)
    process = white * readings.frequency ** (2 * readings.dynamics.order)
    levels = jnp.stack([white, 1e-4 * white, 1e-4 * white, process, white, 0 * white + 3])
    resting = jnp.sum(linked & (inputs[0] == inputs[-1]), axis=1) > jnp.sum(linked) / 3
    joins = jnp.where(resting, Join.HELD, Join.STRAIGHT).astype(jnp.int32)
    return jax.lax.stop_gradient(levels), Judgement(spikes, linked, joins, jnp.array(False))


@program
def _repairs(readings: Readings, judgement: Judgement, start: Repairs) -> Repairs:
    cut = (readings.steps > 0) & ~judgement.linked
    alone = cut & shifts(cut, range(-1, 0))[0]
    gaps = cut & ~alone & ~shifts(cut, range(1, 2))[0]
    found = Repairs.of(spikes=judgement.outliers, dropped=alone, gaps=gaps)
    return found._replace(clipped=start.clipped)


@staged
def refit(
    readings: Readings, path: Array, spikes: Array, task: Task, criterions: Fit, start: Finding
) -> Finding:
    """Improve on `start`. `criterions` is the fit to fall back on for a systematic misfit."""
    (states, _), order = readings.values.shape, readings.dynamics.order
    units, time_unit, spread = on_host(
        (readings.units[:states], readings.time_unit, readings.spread)
    )
    rate_units = units / time_unit**order
    candidates = Candidates.of(task, start.fit, rate_units)
    task = task.only_dropping(criterions.unexplained < NEGLIGIBLE, criterions)
    fallback = criterions.support & task.prior.allowed
    levels, judgement = on_host(_first_guesses(readings, path, spikes))
    caution = xp.where(
        start.fit.adequate.all() & start.fit.support.any(axis=1).all(), 1, _GENEROSITY
    )
    kinds = np.arange(len(Kind))

    def first_state(coloured: Array) -> FilterState:
        own = xp.where((kinds[:, None] == Kind.COLOURED) & ~coloured, 1e-12 * levels, levels)
        own = own[: Kind.COLOURED] if mode() is Mode.HOST and not coloured else own
        noise = Learnt.guessed(own, spikes.size)
        law, blur = candidates.law_of(start.fit), xp.zeros(path.shape, path.dtype)
        return FilterState(path, blur, law, noise, xp.int32(4), (path, law), start.fit, noise.gain)

    def attempt(carry: tuple[_Attempt, Array]) -> tuple[_Attempt, Array]:
        best, coloured = carry[0], carry[1] > 0
        state = first_state(coloured)
        learnt = ((kinds < Kind.COLOURED) | coloured)[: len(state.noise.levels)]
        lineariser = FilterLineariser(readings, candidates, learnt)
        end = settle(
            lineariser, task, Start(state, start.fit, judgement, fallback, caution=caution)
        )
        kept = end.held & (end.fit.support == criterions.support).all(axis=1)
        rivals = Rivals(*(xp.where(kept, *pair) for pair in zip(criterions.rivals, end.fit.rivals)))
        found = _Attempt(
            end.fit.replace(rivals=rivals), end.state, end.levels, end.score, end.strained
        )
        modest = (
            end.state.noise.levels[Kind.COLOURED : Kind.MEMORY] < _MOST_COLOURED * spread
        ).all()
        better = ~coloured | (modest & (found.score + _COLOUR_CHARGE < best.score))
        return pick(better & xp.isfinite(found.score), found, best), carry[1] + 1

    def unfinished(carry: tuple[_Attempt, Array]) -> Array:
        best, count = carry
        return (count == 0) | (best.strained & (judgement.linked.sum() >= _FEWEST_FOR_COLOUR))

    blank = _Attempt(
        start.fit,
        first_state(xp.asarray(False)),
        judgement,
        np.inf + 0 * spread[0],
        judgement.causal,
    )
    best = without_derivative(lambda: repeat(attempt, unfinished, (blank, xp.int32(0)), 2)[0])
    frozen = FilterLineariser(readings, candidates, None)
    fit = at_fixed_point(best.fit, frozen, task, best.state, best.judgement)

    evident = best.state.noise.evident
    # Whatever scatter no process noise accounts for is in the readings, however few they are.
    shown = best.state.noise.levels * (
        evident | ((kinds[: len(evident), None] < Kind.PROCESS) & ~evident[Kind.PROCESS])
    )
    measurement = shown[: Kind.PROCESS].sum(axis=0) + shown[Kind.COLOURED : Kind.MEMORY].sum(axis=0)
    process = root(shown[Kind.PROCESS] * time_unit) * rate_units
    found = Finding(
        judged(fit, fit.adequate),
        on_host(_repairs(readings, best.judgement, start.repairs)),
        Noise(root(measurement) * units, process),
        best.judgement.joins,
    )
    failed = start._replace(fit=judged(start.fit, xp.zeros(states, bool)))
    return pick(xp.isfinite(best.score) & xp.isfinite(fit.coefficients).all(), found, failed)
