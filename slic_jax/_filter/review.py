"""What the fitted law says of the record: outliers, breaks, the inputs' joins, and adequacy."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._noise.adequacy import serially_unrelated, white_at_every_scale, within_noise
from .._numerics.arrays import divide, root, shifts, total
from .._numerics.kalman import Estimates, Gains
from .._runtime.programs import program
from .._select.least_squares import Factor, Subset
from .._select.result import Fault
from .._select.shortlist import Columns
from .noise import Kind, Learnt, Linearised

# Squared standard deviations. Gaussian noise passes this once in two million readings.
_OUTLYING = 25.0
# The χ² that another way of joining an input must save: odds of 150 to 1.
_REJOINING = 10.0
_FEATURES = 20
# Finer combinations of them would pick out the fitted path's own wiggles, which follow the noise.
_RIDGE = 3e-3
# Smooth functions of the variables explain most of a missing term, but of true process noise only
# what the filter's own linearisation leaves, under this share. Set on the stochastic suite.
_LINEARISATION = 0.005
# Innovations that stay correlated by this much over a stretch of so many samples, and that the
# variables do not account for, follow a state of their own.
_OWN_COURSE, _STRETCH = 0.15, 6


class Judgement(NamedTuple):
    outliers: Bool[Array, "states n"]
    linked: Bool[Array, " n"]
    joins: Int[Array, " inputs"]
    causal: Bool[Array, ""]
    """Whether noise drives the system."""


def _surprise(
    model: Linearised, levels: Array, gains: Gains, path: Array, found: Estimates
) -> Array:
    """Each reading's squared distance, in standard deviations, from what all the others predict."""
    space, readings = model.state_space(levels), model.readings
    by_reading, by_state = space.precisions()
    channels, seen = len(readings.values), space.seen
    shared = seen @ gains.forecast
    unknown = jnp.sum(shared * (seen - shared @ by_state), axis=-1)
    missed = (readings.values - path[:channels]).T - found.smoothed @ seen.T
    left_out = missed**2 / (jnp.maximum(unknown, 0) + space.measurement)
    surprise = jnp.where(model.measured, divide(found.multipliers**2, by_reading), left_out).T
    return surprise * (readings.weights > 0) * (readings.clipped == 0)


@program
def reviewed(
    before: Judgement,
    model: Linearised,
    levels: Array,
    whitened: tuple[Gains, Columns, Array],
    path: Array,
    estimates: Estimates,
    change: Array,
    dual: Array,
) -> tuple[Judgement, Float[Array, ""]]:
    """The judgement once the law has had this `change`, and the χ² that then remains."""
    (gains, columns, rejoined), readings = whitened, model.readings
    residual = columns.target[0] - change @ columns.white
    surprise = _surprise(model, levels, gains, path, estimates)
    # An outlier makes its neighbours look odd too, so only the worst of them goes at a time.
    rivals = jnp.max(surprise * ~before.outliers, axis=0)
    worst = surprise >= jnp.max(jnp.stack(shifts(rivals, range(-2, 3))), axis=0)
    outliers = (surprise > _OUTLYING) & (before.outliers | worst)

    # Past a gap that the law does not bridge, the forecast fails or the readings are refused.
    failed = jnp.max(residual.reshape(len(rivals), -1) ** 2, axis=1) > _OUTLYING
    refused = (readings.gaps > 0) & (failed | jnp.any(outliers, axis=0))[readings.landings]
    outliers &= ~shifts(refused & before.linked, range(-1, 0))[0]

    rejoined -= columns.explained(rejoined, dual) @ columns.white
    saved = (2 * rejoined @ residual - jnp.sum(rejoined**2, axis=1)).reshape(
        len(readings.inputs), -1
    )
    best = jnp.argmax(saved, axis=0).astype(before.joins.dtype)
    joins = jnp.where(jnp.max(saved, axis=0) > _REJOINING, best, before.joins)
    judgement = Judgement(outliers, before.linked & ~refused, joins, before.causal)
    return judgement, jnp.sum(model.exact.ravel() * residual**2)


def _features(model: Linearised, path: Array) -> Float[Array, "features n"]:
    """Smooth functions of the states and inputs, at the start of each step, times its length."""
    readings, linked = model.readings, model.step.linked
    variables = shifts(jnp.concatenate([path, readings.inputs[0, 0]]), range(-1, 0))[0]
    mean = lambda x: divide(jnp.sum(x * linked, axis=1, keepdims=True), jnp.sum(linked))
    variables -= mean(variables)
    variables = divide(variables, root(mean(variables**2) * len(variables)))
    rng, scales = np.random.default_rng(0), np.geomspace(0.7, 3, _FEATURES)[:, None]
    waves = jnp.asarray(scales * rng.standard_normal((_FEATURES, len(variables))), path.dtype)
    phases = jnp.asarray(rng.uniform(0, 2 * np.pi, (_FEATURES, 1)), path.dtype)
    return jnp.cos(waves @ variables + phases) * linked * shifts(readings.steps, range(-1, 0))[0]


@program
def explained_by_noise(
    model: Linearised,
    noise: Learnt,
    whitened: tuple[Gains, Columns],
    path: Array,
    support: Bool[Array, " columns"],
) -> tuple[Bool[Array, " states"], Int[Array, " states"], Bool[Array, ""]]:
    """Whether each equation's innovations are unrelated to the states and to each other, and the
    `Fault` if they are not.

    A missing term can look like noise in time, but unlike noise it is a function of the states.
    Also gives whether a richer model of the noise could have nothing to gain.
    """
    (gains, columns), states = whitened, len(model.readings.values)
    pushed = jnp.eye(len(path), dtype=path.dtype)[:, -states:, None]
    forcing = (pushed * _features(model, path).T[:, None, None]).reshape(
        path.shape[1], len(path), -1
    )
    errors = model.state_space(noise.levels).innovations(
        gains, 0 * model.residuals[..., None], forcing
    )
    features = (errors * jax.lax.rsqrt(gains.variances)[..., None]).reshape(-1, forcing.shape[-1]).T
    factor = Factor.of(jnp.concatenate([columns.white, features]), columns.target, ridge=_RIDGE)
    owners = jnp.arange(len(features)) // _FEATURES
    left = lambda owner: Subset.of(factor.problems[0], jnp.append(support, owners == owner)).rss
    rss = factor.target_norms**2 * jax.lax.map(left, jnp.arange(-1, states))
    freedom = total(noise.freedom[Kind.PROCESS : Kind.MEMORY])
    leeway = 1 + _LINEARISATION * freedom / _FEATURES
    no_function = within_noise((rss[0] - rss[1:]) / _FEATURES, leeway, _FEATURES)
    white = (model.exact * columns.target.reshape(-1, states)).T
    # The levels have a floor, and a residual far below that is only a solver's error.
    negligible = jnp.sum(white**2, axis=1) < jnp.sum(model.exact, axis=0) / 4
    plain = (negligible | white_at_every_scale(white)).all()
    complete, unrelated = negligible | no_function, negligible | serially_unrelated(white)
    power = jnp.sum(white**2, axis=1)
    by_past = divide(jnp.sum(sum(shifts(white, range(_STRETCH))) ** 2, axis=1), _STRETCH * power)
    by_past, by_variables = (by_past - 1) / (_STRETCH - 1), divide(rss[0] - rss[1:], power)
    alive = ~unrelated & (by_past > jnp.maximum(_OWN_COURSE, 2 * by_variables))
    faults = [Fault.HIDDEN_STATE, Fault.MISSING_TERM, Fault.CORRELATED]
    fault = jnp.select([alive, ~complete, ~unrelated], faults, Fault.UNSETTLED)
    return complete & unrelated, fault.astype(jnp.int32), plain
