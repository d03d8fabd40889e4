"""The law's step from each sample to the next, linearised about a path of states."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import divide, root, shifts, total
from .._numerics.joins import along_step
from .._numerics.kalman import product
from .._runtime.loops import iterate
from .._runtime.programs import program
from .._terms.basis import Basis
from .._terms.right_side import Path, right_side
from .readings import Readings

MOST_SUBSTEPS = 32
# The classical Runge–Kutta method. At a quarter of a radian a step its rates are good to 3e-5, and
# it is stable up to 2.8 radians.
_PLACES, _WEIGHTS = np.array([0, 0.5, 0.5, 1]), np.array([1, 2, 2, 1]) / 6
_USUAL_RADIANS, _MOST_RADIANS = 0.25, 1.0
# States are of order one, and a wrong law must not carry them to infinity.
_FURTHEST = 3.0


class Columned(Protocol):
    def pushes(
        self, terms: Float[Array, "terms n"]
    ) -> tuple[Float[Array, "#states own n"], Float[Array, "states shared n"]]:
        """What each coefficient adds to the rates: first those of one equation, then of several."""
        ...


class Transition(NamedTuple):
    """Each array's last axis is the sample at which the step arrives."""

    linked: Bool[Array, " n"]
    miss: Float[Array, "size n"]
    """Where the step lands, less the path's state there."""
    jacobian: Float[Array, "size size n"]
    effects: Float[Array, "size columns n"]
    """Of each coefficient, each constant, and each other way of joining each input."""
    diffusion: Float[Array, "size size states n"]
    """The covariance that unit process noise in each equation leaves."""
    substeps: Int[Array, ""]
    """How many the next step should take."""
    joins: Int[Array, " inputs"]


class _Stage(NamedTuple):
    rates: Float[Array, "size n"]
    jacobian: Float[Array, "size size n"]
    terms: Float[Array, "#states shortlist n"]
    others: Float[Array, "states others n"]


def _flow(stage_at: Callable, start: Array, steps: Array, substeps: Array, blank: tuple) -> tuple:
    """The end of each step, its derivatives, and the law's fastest rate on the way."""
    h, identity = steps / substeps, blank[0]
    places, weights = (jnp.asarray(each, h.dtype) for each in (_PLACES, _WEIGHTS))

    def substep(carry: tuple) -> tuple:
        done, state, jacobian, effects, diffusion, pace = carry

        def stage(slopes: tuple, place: Array) -> tuple[tuple, tuple]:
            at = stage_at(state + place * h * slopes[0], (done + place) / substeps)
            turn = product(at.jacobian, identity + place * h * slopes[1])
            return (at.rates, turn), (at, turn)

        at, turns = jax.lax.scan(stage, (0 * state, 0 * identity), places)[1]
        summed = lambda by_stage: h * total(w * each for w, each in zip(weights, by_stage))
        whole = identity + summed(turns)
        middle, end = at.jacobian[2:]
        half = identity + h / 4 * (middle + end) + h**2 / 8 * product(middle, middle)
        # How a push on each equation, at each stage, shows at the end of the substep.
        reach = [each[:, -at.others.shape[1] :] for each in (whole, half, half, identity)]
        turned = lambda covariance: product(whole[:, :, None], covariance).swapaxes(0, 1)
        coupling = at.jacobian[1] * at.jacobian[1].swapaxes(0, 1)
        return (
            done + 1,
            state + summed(at.rates),
            product(whole, jacobian),
            product(whole, effects) + summed(map(_effects, reach, at.terms, at.others)),
            turned(turned(diffusion)) + summed(each[:, None] * each for each in reach),
            jnp.maximum(pace, root(total(total(jnp.abs(coupling))))),
        )

    first = (0 * substeps, start, *blank, 0 * steps)
    unfinished = lambda carry: carry[0][0] < carry[1]
    advance = lambda carry: (substep(carry[0]), carry[1])
    return iterate(advance, unfinished, (first, substeps), MOST_SUBSTEPS)[0][1:]


def _effects(reach: Array, terms: Array, others: Array) -> Float[Array, "size columns n"]:
    by_term = jax.lax.collapse(reach[:, :, None] * terms, 1, 3)
    return jnp.concatenate([by_term, product(reach, others)], axis=1)


@program
def transition(
    readings: Readings,
    path: Float[Array, "size n"],
    blur: Float[Array, "size n"],
    basis: Basis,
    shortlist: Columned,
    law: tuple[Float[Array, "states terms"], Float[Array, " parameters"]],
    linked: Bool[Array, " n"],
    joins: Int[Array, " inputs"],
    substeps: Int[Array, ""],
) -> Transition:
    """`linked` marks the steps that are taken, by the sample that they leave.

    The step is the mean of those from `path ± blur`, which allows for the law's curvature.
    """
    size, states, steps = len(path), len(readings.values), readings.steps * linked
    identity = jnp.eye(size, dtype=path.dtype)[..., None] + 0 * steps

    def stage_at(state: Array, share: Array) -> _Stage:
        options = along_step(readings.inputs.swapaxes(0, 1), share)
        inputs = jnp.take_along_axis(options, joins[None, :, None], axis=0)[0]
        state = jnp.clip(state, -_FURTHEST, _FURTHEST)
        times = readings.times + share * steps * readings.time_unit
        side = right_side(
            Path(jnp.concatenate([state, inputs]), readings.units, times), basis, *law
        )
        by_join = (options - inputs)[:, :, None] * side.jacobian[size:]
        own, shared = shortlist.pushes(side.terms)
        others = jnp.concatenate(
            [shared.swapaxes(0, 1), side.by_parameter, by_join.reshape(-1, *side.rates.shape)]
        )
        return _Stage(
            jnp.concatenate([state[states:], side.rates]),
            jnp.concatenate([identity[states:], side.jacobian[:size].swapaxes(0, 1)]),
            own,
            others.swapaxes(0, 1),
        )

    def from_start(start: Array) -> tuple:
        if readings.dynamics.discrete:
            at = stage_at(start, jnp.zeros((), path.dtype))
            effects = _effects(identity, at.terms, at.others)
            return at.rates, at.jacobian, effects, identity[:, None] * identity, 0 * steps
        own, shared = jax.eval_shape(shortlist.pushes, law[0].T)
        columns = states * own.shape[1] + shared.shape[1] + len(law[1])
        columns += len(readings.inputs) * len(joins)
        zeros = lambda *shape: jnp.zeros((size, *shape, len(steps)), path.dtype)
        return _flow(
            stage_at, start, steps, substeps, (identity, zeros(columns), zeros(size, states))
        )

    def maybe(last: tuple, given: tuple) -> tuple[tuple, tuple]:
        found = jax.lax.cond(given[1], from_start, lambda _: last, given[0])
        return found, found

    from_start = jax.jit(from_start)  # Traced once, for its shapes and for the loop.
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(from_start, path))
    needed = jnp.append(True, jnp.any(blur != 0))
    both = jax.lax.scan(maybe, blank, (jnp.stack([path + blur, path - blur]), needed))[1]
    end, jacobian, effects, diffusion, pace = ((each[0] + each[1]) / 2 for each in both)
    radians = jax.lax.stop_gradient(steps * jnp.maximum(pace, readings.frequency))
    usual = divide(jnp.sum(radians**5), jnp.sum(radians)) ** 0.25
    wanted = jnp.maximum(usual / _USUAL_RADIANS, jnp.max(radians) / _MOST_RADIANS)
    substeps = jnp.ceil(jnp.clip(wanted, 1 + bool(len(joins)), MOST_SUBSTEPS)).astype(jnp.int32)
    arriving = lambda x: shifts(jnp.where(linked, x, 0), range(-1, 0))[0]
    linked_in = shifts(linked, range(-1, 0))[0]
    known = readings.pinned * (readings.initial / readings.units[:size, None] - path)
    return Transition(
        linked_in, arriving(end) - linked_in * path + known, arriving(jacobian), arriving(effects),
        arriving(diffusion), substeps, joins,
    )  # fmt: skip
