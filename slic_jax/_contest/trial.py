"""Fit one law in full: by Gauss–Newton steps, while its equations go from loose to exact.

Loose equations make the fit nearly a regression of slopes, which has one minimum. Exact ones make
it a fit by simulation, which is the sharper test.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from .._filter.lineariser import moved
from .._filter.noise import Kind
from .._noise.adequacy import NEGLIGIBLE
from .._numerics.arrays import epsilon, log, magnitude, root
from .._runtime.loops import pick
from .._runtime.programs import program
from .problem import SHORT, Entrant, Problem
from .step import gauss_newton, restraint

# The share of the way from an entrant's own looseness to the least, in logarithms, at each step.
# The first step moves only the states, and the last few take the equations as exact.
_TIGHTENING, _LEAST_LOOSENESS, _EXACT_STEPS = np.array([0, 0, 0, 0.25, 0.5, 0.75, 1]), 0.003, 4
# That the states are equally noisy is worth this many readings of each.
_SHARED_READINGS = 6.0
# Set on the short measured records.
_PROCESS_CHARGE = 8.0
# Up to this many samples in all, entrants are quicker side by side than one by one.
_SIDE_BY_SIDE = 2048


def _variances(problem: Problem, before: Array, squares: Array) -> tuple[Array, Array]:
    """Each state's variance, given its χ² under the one `before`, and the charge for their spread.

    They are drawn towards one share of the states' own variances, or are equal if that fits better.
    """
    counts, spread = problem.counts, problem.readings.spread
    seen, sums = counts > 0, before * squares / spread
    least, weight = max(NEGLIGIBLE**2, 100 * epsilon(sums)), _SHARED_READINGS
    shares = shared = jnp.maximum(jnp.sum(sums) / jnp.sum(counts), least)
    for _ in range(3):
        shares = jnp.maximum((sums + weight * shared) / (counts + weight), least)
        shared = jnp.sum(seen) / jnp.sum(seen / shares)
    charge = weight * jnp.sum(seen * jnp.log(shares / shared))
    if problem.offer.plan.alike:
        sizes = spread * problem.readings.units[: len(spread)] ** 2
        sizes /= jnp.max(seen * sizes)
        equal = jnp.maximum(sums @ sizes / jnp.sum(counts) / sizes, least)
        deviance = lambda shares: jnp.sum(counts * jnp.log(shares) + sums / shares)
        occam = jnp.sum(jnp.log1p(counts / weight))
        better = deviance(equal) < deviance(shares) + charge + occam
        shares, charge = jnp.where(better & seen, equal, shares), jnp.where(better, -occam, charge)
    return shares * spread, charge


def _loosened(problem: Problem, entrant: Entrant, variances: Array, looseness: Array) -> Entrant:
    readings = problem.readings
    # A hidden state is whatever makes the equation of its link exact.
    linked = problem.offer.moved_by(entrant.links)
    share = jnp.maximum(looseness * ~linked / readings.frequency, 2.0**-14)
    process = share * variances * readings.frequency ** (2 * readings.dynamics.order)
    levels = jnp.stack([variances, *[1e-9 * variances] * 2, process])
    return entrant._replace(levels=levels, looseness=jnp.maximum(looseness, 0))


def _rescaled(problem: Problem, entrant: Entrant) -> Entrant:
    """With units in which the hidden states are of size one."""
    if not problem.offer.plan.hidden:
        return entrant
    readings, states = problem.readings, len(problem.readings.values)
    sizes = jnp.clip(magnitude(entrant.path[:states] * problem.judgement.linked), 0.25, 16)
    factors = jnp.tile(jnp.where(readings.hidden, sizes, 1), readings.dynamics.order)
    units = entrant.units.at[: len(factors)].multiply(factors)
    return entrant._replace(path=entrant.path / factors[:, None], units=units)


def _trial(problem: Problem, entrant: Entrant, substeps: Array, loose: Array) -> Entrant:
    taken, counts = problem.taken(entrant), problem.counts
    support = jnp.zeros_like(entrant.support).at[taken].set(entrant.support[taken])
    entrant = entrant._replace(support=support, values=support * entrant.values)
    limits, count = problem.limits(entrant, taken), jnp.sum(counts)

    # A short record cannot tell a hidden state from noise that drives the others.
    exact = problem.steady | (bool(problem.offer.plan.hidden) & (count < SHORT))

    def step(carry: tuple, given: tuple) -> tuple[tuple, None]:
        (now, best, spread_charge), (looseness, first) = carry, given
        now = _loosened(problem, now, now.levels[Kind.WHITE], looseness)
        model, white = problem.whitened(now, taken, substeps)
        columns, (target,), _ = white.columns
        least = jnp.max(
            (counts > 0) * model.floors(now.levels)[Kind.WHITE] / now.levels[Kind.WHITE]
        )
        scale = jnp.maximum(white.chi_squared / count, least)
        score = white.log_det + count * log(scale) + white.chi_squared / scale + spread_charge
        information = white.weighing.information / scale * len(counts) / jnp.sum(counts > 0)
        now = now._replace(information=information)
        score += problem.charge(now) + _PROCESS_CHARGE * (looseness > 0)
        scored = now._replace(levels=scale * now.levels, score=score, substeps=model.step.substeps)
        # Only a path that has stopped moving shows how well an exact law fits.
        counted = ~first & jnp.where(
            loose, looseness > 0, (looseness == 0) | (looseness > 0) & ~exact
        )
        best = pick(counted & (score < best.score), scored, best)

        values = jnp.append(now.values[taken], now.parameters)
        held = restraint(model, len(values)) * root(scale)
        after = jnp.where(first, values, gauss_newton(columns, target, values, limits, held)[0])
        path = moved(
            model, now.levels, white.gains, now.path, after - values, problem.judgement.causal
        )[0]
        left = (target - (after - values) @ columns).reshape(model.exact.shape)
        variances, spread_charge = _variances(
            problem, now.levels[Kind.WHITE], jnp.sum(model.exact * left**2, axis=0)
        )
        now = now._replace(
            values=now.values.at[taken].set(after[: len(taken)]), parameters=after[len(taken) :],
            path=path, levels=now.levels.at[Kind.WHITE].set(variances),
        )  # fmt: skip
        return (_rescaled(problem, now), best, spread_charge), None

    shares = jnp.asarray(_TIGHTENING, count.dtype)
    looseness = entrant.looseness ** (1 - shares) * _LEAST_LOOSENESS**shares
    looseness = jnp.append(looseness, jnp.zeros(_EXACT_STEPS, count.dtype).at[0].set(-1))
    first = entrant, entrant._replace(score=jnp.full_like(count, jnp.inf)), 0 * count
    return jax.lax.scan(step, first, (looseness, jnp.arange(len(looseness)) == 0))[0][1]


@program
def refitted(
    problem: Problem, entrants: Entrant, substeps: Int[Array, ""], loose: Bool[Array, ""]
) -> Entrant:
    """Each of a stack of entrants, at the looseness that suits it best.

    Those that are kept `loose` have paths near the readings, however poor their laws.
    """
    count, length = len(entrants.score), entrants.path.shape[-1]
    one = lambda entrant: _trial(problem, entrant, substeps, loose)
    if count > 1 and count * length <= _SIDE_BY_SIDE:
        return jax.vmap(one)(entrants)
    return jax.lax.map(one, entrants)
