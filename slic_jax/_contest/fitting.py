"""From a record to a finding, by contest."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data.mending import Repairs, mend
from .._data.record import Record
from .._filter.fitting import OUTLIER_CHARGE, Finding, first_guesses, repairs_of, reported
from .._filter.noise import Kind
from .._filter.readings import Dynamics, Readings
from .._fit.gradient import at_fixed_point
from .._fit.loop import Outcome
from .._numerics.arrays import divide, magnitude
from .._runtime.derivatives import without_derivative
from .._runtime.loops import retried
from .._runtime.modes import on_host, stop_gradient, xp
from .._runtime.programs import program, staged
from .._select.prior import Task
from .._select.result import Fault, Fit
from .._terms.right_side import Path
from .finish import filter_for, polished
from .offer import Offer
from .problem import SHORT, Entrant, Problem
from .search import Regress, contest

# In fewer samples than this a spike cannot be told from a quick start.
_FEWEST_FOR_SPIKES = 30
# No step longer than this many radians is taken.
_LONGEST_STEP = 8.0
# A simulation that misses more than this share of the variance is no account of the record.
_MOST_MISSED = 0.2


@program
def _readings(
    dynamics: Dynamics, record: Record, mended: Record, initial: Array, offer: Offer
) -> tuple:
    states, order, hidden = len(record.weights), dynamics.order, np.array(offer.plan.hidden, int)
    units = magnitude(mended.values)
    # A hidden state starts with the largest unit of those that are measured.
    units = units.at[hidden].set(jnp.max(units[:states].at[hidden].set(0)))
    time_unit = divide(jnp.sum(record.spans), jnp.sum(record.spans > 0))
    values, own = mended.values / units[:, None], units[:states]
    velocities = [jnp.zeros_like(values[:states])] * (order - 1)
    path = Path(
        jnp.concatenate([values[:states], *velocities, values[states:]]),
        jnp.concatenate([*(own / time_unit**k for k in range(order)), units[states:]]),
        record.times,
    )
    readings, path, spikes = Readings.of(dynamics, record, mended, path, time_unit)
    judgement = first_guesses(readings, path, spikes)[1]
    linked = (readings.steps > 0) & (readings.steps * readings.frequency <= _LONGEST_STEP)
    pinned = (record.spans > 0) & (jnp.roll(record.spans, 1) == 0) & ~jnp.isnan(initial)
    readings = readings._replace(
        initial=jnp.where(pinned, initial, 0), pinned=pinned, gaps=0 * readings.gaps
    )
    return readings, path, judgement._replace(linked=linked)


def problem_of(
    dynamics: Dynamics, record: Record, initial: Array, task: Task, offer: Offer, samples: int
) -> tuple[Problem, Float[Array, "size n"], Repairs]:
    """With the readings as a first path. `initial` is NaN for a state that is not known."""
    hidden = np.isin(np.arange(len(record.values)), offer.plan.hidden)[:, None]
    seen = record._replace(values=xp.where(hidden, 0, record.values))
    mended, repairs = mend(seen, samples >= _FEWEST_FOR_SPIKES)
    readings, path, judgement = _readings(dynamics, record, mended, initial, offer)
    bounds = xp.array(task.basis.bounds, record.steps.dtype).reshape(-1, 2)
    return (
        Problem(readings, judgement, task.basis, offer, bounds, xp.asarray(False)),
        path,
        on_host(repairs),
    )


@staged(static=("samples",))
def fit_by_contest(
    dynamics: Dynamics,
    record: Record,
    initial: Float[Array, "size n"],
    task: Task,
    offer: Offer,
    samples: int,
    earlier: Finding | None = None,
    regress: Regress | None = None,
) -> tuple[Finding, Float[Array, " size"]]:
    """The finding, and the size of each state. An `earlier` one knew nothing of the constraints."""
    problem, path, repairs = problem_of(dynamics, record, initial, task, offer, samples)
    law, (states, terms) = None, offer.fixed.shape
    if earlier is not None:
        law, driven = (earlier.fit.coefficients.T, earlier.fit.parameters), earlier.noise.process
        judgement = problem.judgement._replace(joins=earlier.joins, causal=(driven > 0).any())
        problem = problem._replace(judgement=judgement)

    blank = Fit.blank(terms, states, problem.bounds[:, 0]).with_room_for_stretches()
    unknown = {name: getattr(blank, name) + np.nan for name in ("path", "unexplained", "residual")}
    blank = blank.replace(ok=~blank.ok, rows=on_host(problem).counts.sum(), **unknown)

    short, spikes = samples < SHORT, on_host(problem.judgement.outliers)

    def played(again: Array) -> tuple[Entrant, Outcome]:
        """A short record's spikes may be real. In a long one, forecasts of one step say little of
        a hidden state if the law is not right.
        """
        judgement = problem.judgement._replace(outliers=spikes & ~(again & short))
        own = problem._replace(judgement=judgement, steady=again & (not short))
        pool = contest(own, path, law, regress)
        rivals, runner_up = pool.rivals(on_host(own))
        start = blank.replace(rivals=rivals, runner_up=runner_up)
        return pool.best, polished(own, pool.best, task, start, ~again & (not short))

    def doubtful(first: tuple[Entrant, Outcome]) -> Array:
        if short:
            return on_host(first[1].levels.outliers).any()
        return bool(offer.plan.hidden) & ~first[1].fit.adequate.all() & (first[0].looseness > 0)

    def better(first: tuple[Entrant, Outcome], second: tuple[Entrant, Outcome]) -> Array:
        if short:
            return second[0].score < first[0].score + OUTLIER_CHARGE * spikes.sum()
        missed = second[0].levels[Kind.WHITE] / on_host(problem.readings.spread)
        return second[1].fit.ok & (missed < _MOST_MISSED).all()

    best, end = without_derivative(lambda: retried(played, doubtful, better))
    lineariser, _ = filter_for(problem, best, end.fit)
    fit = at_fixed_point(end.fit, lineariser, task, end.state, end.levels)
    forced, noise = short & (best.looseness > 0), end.state.noise
    process = np.arange(Kind.COLOURED)[:, None] == Kind.PROCESS
    noise = noise._replace(significance=noise.significance + xp.where(forced & process, np.inf, 0))
    faults = xp.where(forced, np.int32(Fault.FORCED), fit.faults)
    fit = fit.replace(adequate=fit.adequate & ~forced, faults=faults)
    readings, linked = lineariser.readings, on_host(end.levels.linked)
    repairs = on_host(repairs_of(readings, end.levels, repairs._replace(filled=0 * repairs.filled)))
    found = Finding(
        fit.replace(rows=blank.rows), repairs,
        reported(noise, readings), on_host(end.levels.joins),
    )  # fmt: skip
    sizes = xp.abs(on_host(end.state.path) * linked).max(axis=1)
    return found, stop_gradient(sizes * best.units[: len(sizes)])
