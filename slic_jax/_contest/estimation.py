"""The states behind a record, under a law that is given."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data.hidden import packed_with
from .._data.record import Record, Run
from .._filter.fitting import can_filter
from .._filter.noise import Kind, Linearised
from .._filter.readings import Dynamics
from .._noise.levels import Noise
from .._numerics.arrays import root
from .._numerics.lapack import lower_inverse, triangularise
from .._runtime.derivatives import without_derivative
from .._runtime.modes import on_host, xp
from .._runtime.precision import Precision
from .._runtime.programs import program, staged
from .._select.criteria import CRITERIA, Fixed
from .._select.prior import Prior, Task
from .._select.result import Fit
from .._select.search import BestSubset
from .._terms.basis import Basis
from .finish import filter_for, polished
from .fitting import problem_of
from .offer import Channels, Offer, Plan, most_terms
from .problem import LOOSE, SHORT, Entrant, Problem
from .trial import refitted

# Where a hidden state starts, in its size in the record that the law was fitted to.
_GUESSES = np.array([0.5, -0.5])


class Estimate(NamedTuple):
    """Laid out as `simulate` takes them: the model's `names`, and then any velocities."""

    states: Float[Array, "time variables"]
    errors: Float[Array, "time variables"]
    """One standard deviation. It allows for the errors of the law's coefficients."""
    residuals: Float[Array, "time names"]
    """Each reading less its forecast from earlier ones, in standard deviations. NaN for none."""


@program
def _guesses(problem: Problem, path: Array, parameters: Array, scales: Array) -> Entrant:
    readings, states = problem.readings, len(problem.readings.values)
    hidden = readings.hidden & (scales[:states] > 0)
    factors = jnp.where(hidden, scales[:states] / readings.units[:states], 1)
    units = readings.units.at[: len(path)].multiply(jnp.tile(factors, readings.dynamics.order))
    none, levels = jnp.zeros(1, bool), jnp.tile(1e-3 * readings.spread, (Kind.COLOURED, 1))

    def one(guess: Array) -> Entrant:
        own = path.at[:states].set(jnp.where(readings.hidden[:, None], guess, path[:states]))
        return Entrant(
            0 * guess[None],
            none,
            none,
            parameters,
            own,
            units,
            levels,
            guess,
            jnp.int32(1),
            LOOSE + 0 * guess,
            0 * guess,
        )

    return jax.vmap(one)(jnp.asarray(_GUESSES[: 1 + bool(problem.offer.plan.hidden)], path.dtype))


@program
def _smoothed(model: Linearised, levels: Array, path: Array) -> Estimate:
    space, size = model.state_space(levels), len(path)
    gains, units = space.gains(), model.readings.units[:size]
    states = path.T + space.estimates(gains, model.residuals, model.step.miss.T).smoothed[:, :size]
    covariances = gains.forecast - gains.forecast @ space.precisions()[1] @ gains.forecast
    errors, logs = model.innovations(levels)
    return Estimate(
        states * units,
        jax.lax.stop_gradient(root(jnp.diagonal(covariances, axis1=1, axis2=2)[:, :size]) * units),
        jnp.where(model.exact & model.step.linked[:, None], errors * jnp.exp(-logs / 2), jnp.nan),
    )


@program
def _through_the_law(
    problem: Problem, entrant: Entrant, errors: Float[Array, "states terms"], constants: Array
) -> Float[Array, "n size"]:
    """The states' errors that come from the law's. This record shows how those are correlated."""
    problem, entrant, errors, constants = jax.lax.stop_gradient(
        (problem, entrant, errors, constants)
    )
    taken = jnp.argsort(~(errors.ravel() > 0))[: most_terms(len(errors))]
    states, terms = jnp.divmod(taken, errors.shape[1])
    channels = Channels(jnp.eye(len(errors), dtype=errors.dtype)[states], terms)
    problem = problem._replace(offer=problem.offer._replace(channels=channels))
    entrant = entrant._replace(values=jnp.zeros(len(taken), errors.dtype))
    model, white = problem.whitened(entrant, jnp.arange(len(taken)), entrant.substeps)
    sizes = jnp.nan_to_num(jnp.append(errors.ravel()[taken], constants), posinf=0)
    columns, space = sizes[:, None] * white.columns.white, model.state_space(entrant.levels)
    response = lambda push: space.estimates(white.gains, 0 * model.residuals, push.T).smoothed
    responses = jax.vmap(response, 1)(model.step.effects[:, : len(sizes)] * sizes[:, None])
    stacked = jnp.concatenate([columns, jnp.eye(len(sizes), dtype=sizes.dtype)], axis=1)
    moves = jnp.tensordot(lower_inverse(triangularise(stacked)), responses, 1)
    return root(jnp.sum(moves**2, axis=0)) * entrant.units[: len(entrant.path)]


@staged(static=("samples",))
def _estimated(
    dynamics: Dynamics, record: Record, initial: Array, task: Task, offer: Offer, samples: int,
    given: tuple[Fit, Noise, Array, Array],
) -> Estimate:  # fmt: skip
    fit, noise, joins, scales = given
    parameters = fit.parameters
    problem, path, _ = problem_of(dynamics, record, initial, task, offer, samples)
    judgement = problem.judgement._replace(joins=joins, causal=(noise.process > 0).any())
    problem = problem._replace(judgement=judgement, bounds=xp.stack([parameters] * 2, axis=1))

    def tried() -> Entrant:
        guesses = _guesses(problem, path, parameters, scales)
        found = on_host(refitted(problem, guesses, xp.int32(8), xp.asarray(False)))
        return jax.tree.map(lambda leaf: leaf[found.score.argmin()], found)

    best, (states, terms) = without_derivative(tried), offer.fixed.shape
    if samples < SHORT:
        # So few readings say less of the noise than the record that the law was fitted to.
        own = on_host(problem)
        white = (noise.measurement / best.units[:states]) ** 2
        process = (noise.process / own.rate_units(best.units)) ** 2 / own.readings.time_unit
        white = xp.where(white > 0, white, best.levels[Kind.WHITE])
        slack = white * best.levels[Kind.PROCESS] / best.levels[Kind.WHITE]
        levels = xp.stack([white, 1e-9 * white, 1e-9 * white, xp.maximum(process, slack)])
        best = best._replace(levels=xp.where(xp.isfinite(levels), levels, best.levels))
    start = Fit.blank(terms, states, parameters)
    end = without_derivative(
        lambda: polished(problem, best, task, start.replace(ok=~start.ok), samples >= SHORT)
    )
    lineariser, _ = filter_for(problem, best, start)
    (model, learnt, _), _ = lineariser.linearise(end.state, end.levels)
    found = on_host(_smoothed(model, learnt.levels, end.state.path))
    last = best._replace(path=end.state.path, levels=learnt.levels)
    own = problem._replace(judgement=end.levels)
    carried = on_host(_through_the_law(own, last, fit.standard_errors.T, fit.parameter_errors))
    found = found._replace(errors=xp.hypot(found.errors, carried))
    return jax.tree.map(lambda each: xp.where(end.fit.ok, each, np.nan)[1 : samples + 1], found)


def estimated(
    dynamics: Dynamics,
    run: Run,
    hidden: tuple[int, ...],
    basis: Basis,
    given: tuple[Any, ...],
    precision: Precision,
) -> Estimate:
    """`given` holds the fit, the noise, the joins and the size of each state."""
    table = given[0].coefficients.T
    if not can_filter(dynamics.order * len(table), len(run.values)):
        raise ValueError(
            f"x is too large to estimate: {len(run.values):,} samples of {len(table)} states. Pass "
            "it in pieces."
        )
    none, states = np.zeros(table.shape, bool), len(table)
    prior = Prior(none, none, np.zeros(table.shape), basis.degrees)
    offer = Offer.of(basis, prior)
    offer = offer._replace(plan=Plan(1, hidden, False), fixed=table)
    task = Task(basis.anonymous, prior, Fixed(CRITERIA["slic"]), BestSubset())
    packed = packed_with([run], [np.full(dynamics.order * states, np.nan)], states, tight=True)
    record, initial, prior, offer, given = precision.cast((*packed, prior, offer, given))
    task = task._replace(prior=prior)
    return _estimated(dynamics, record, initial, task, offer, len(run.values), given)
