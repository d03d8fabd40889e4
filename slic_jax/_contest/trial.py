"""Fit one law in full: by Gauss–Newton steps, while its equations go from loose to exact.

Loose equations make the fit nearly a regression of slopes, which has one minimum. Exact ones make
it a fit by simulation, which is the sharper test.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._filter.lineariser import Whitened, moved, whitened
from .._filter.noise import Kind, Learnt, Linearised
from .._filter.readings import Readings
from .._filter.review import Judgement
from .._filter.transition import transition
from .._fit.evidence import STEADY_SHARE
from .._noise.adequacy import NEGLIGIBLE
from .._numerics.arrays import epsilon, log, magnitude, root
from .._numerics.lapack import cholesky, lower_inverse
from .._runtime.loops import pick
from .._runtime.modes import xp
from .._runtime.programs import program
from .._select.least_squares import norms
from .._select.shortlist import Law
from .._terms.basis import Basis
from .._terms.expression import symbols
from .offer import Channels, Offer

# The share of the way from an entrant's own looseness to the least, in logarithms, at each step.
# The first step moves only the states, and the last few take the equations as exact.
_TIGHTENING, _LEAST_LOOSENESS, _EXACT_STEPS = np.array([0, 0, 0, 0.25, 0.5, 0.75, 1]), 0.003, 4
SHORT = 100
"""Fewer samples than this cannot fix a rich model of their noise."""
LOOSE = 100.0
"""A looseness at which the states follow the readings, whatever the law."""
# No step should change a rate by much more than this many times its size.
_REACH = 3.0
# That the states are equally noisy is worth this many readings of each.
_SHARED_READINGS = 6.0
# A term costs this share of its prior odds, and an Occam factor that grows with the information in
# these units, of which fewer readings than these pay a part. All five were set on the short records of the benchmark and on measured ones.
_ODDS_SHARE, _INFORMATION_SCALE, _FEW_READINGS = 0.6, 20.0, 20
_PROCESS_CHARGE, _CONSTANT_CHARGE = 8.0, 4.0
_SIDE_BY_SIDE = 1024


class Entrant(NamedTuple):
    """A law with the states and the noise that go with it."""

    values: Float[Array, " channels"]
    support: Bool[Array, " channels"]
    links: Bool[Array, " channels"]
    """The channels whose coefficients set the scales of the hidden states."""
    parameters: Float[Array, " parameters"]
    path: Float[Array, "size n"]
    units: Float[Array, " variables"]
    levels: Float[Array, "kinds states"]
    score: Float[Array, ""]
    substeps: Int[Array, ""]
    """How many its steps need."""
    looseness: Float[Array, ""]
    """The process noise, in units of the readings' variance for each radian."""
    information: Float[Array, ""]
    """The signal's variance over that of the forecasts' errors, times the samples."""


class Problem(NamedTuple):
    readings: Readings
    judgement: Judgement
    basis: Basis
    offer: Offer
    bounds: Float[Array, "parameters 2"]
    steady: Bool[Array, ""]
    """Whether no law is right, so that each is judged by its simulation, and pays more for its terms."""

    @property
    def counts(self) -> Float[Array, " states"]:
        """How many readings of each state do more than fix where a run starts."""
        readings, judgement = self.readings, self.judgement
        foreseen = xp.roll(judgement.linked, 1) | readings.pinned[: len(readings.values)]
        exact = (readings.weights > 0) & ~judgement.outliers & (readings.clipped == 0)
        return xp.sum(exact & foreseen, axis=1, dtype=readings.values.dtype)

    def odds(self, entrant: Entrant, dispersion: ArrayLike = 1) -> Float[Array, " channels"]:
        occam = jnp.log1p(entrant.information / _INFORMATION_SCALE)
        paid = jnp.minimum(jnp.sum(self.counts) / _FEW_READINGS, 1)
        return _ODDS_SHARE * dispersion * self.offer.odds + paid * occam

    def rate_units(self, units: Array) -> Float[Array, " states"]:
        readings = self.readings
        return units[: len(readings.values)] / readings.time_unit**readings.dynamics.order

    def table(self, entrant: Entrant) -> Float[Array, "states terms"]:
        fixed = self.offer.fixed
        return fixed + self.offer.channels.table(entrant.values, fixed.shape[1])

    def unknowns(self, entrant: Entrant) -> tuple[Array, Bool[Array, " parameters"]]:
        """How many numbers are fitted beside the measured starts, and the constants among them."""
        readings, (low, high) = self.readings, self.bounds.T
        held = [symbols(term.product) for term in self.basis.terms]
        uses = np.array([[p.name in each for each in held] for p in self.basis.parameters], bool)
        uses = uses.reshape(len(low), len(held))
        present = jnp.any(self.table(entrant) != 0, axis=0)
        used = jnp.any(uses & present, axis=1) & (low < high)
        starts = self.judgement.linked & ~jnp.roll(self.judgement.linked, 1)
        unread = jnp.pad(~readings.hidden, (0, len(entrant.path) - len(readings.values)))
        starts = starts & ~readings.pinned & ~unread[:, None]
        return jnp.sum(entrant.support & ~entrant.links) + jnp.sum(used) + jnp.sum(starts), used

    def charge(self, entrant: Entrant) -> Float[Array, ""]:
        """Variances that are fitted to few readings exaggerate what each term saves."""
        (unknowns, used), count = self.unknowns(entrant), jnp.sum(self.counts)
        dispersion = count / jnp.maximum(count - unknowns, 1e-3)
        constants = _CONSTANT_CHARGE * jnp.sum(used)
        criterions = self.steady * count * jnp.log1p(unknowns.astype(count.dtype)) * STEADY_SHARE
        return (
            self.odds(entrant, dispersion) @ entrant.support + dispersion * constants + criterions
        )

    def whitened(
        self, entrant: Entrant, taken: Int[Array, " k"], substeps: Array
    ) -> tuple[Linearised, Whitened]:
        """With columns for the `taken` channels and then the constants."""
        readings, units = (
            self.readings._replace(units=entrant.units),
            self.rate_units(entrant.units),
        )
        path, still, judgement = entrant.path, jnp.zeros_like(entrant.path), self.judgement
        directions, terms = (each[taken] for each in self.offer.channels)
        step = transition(
            readings, path, still, self.basis, Channels(directions / units, terms),
            (self.table(entrant) / units[:, None], entrant.parameters), judgement.linked,
            judgement.joins, substeps,
        )  # fmt: skip
        noise = Learnt.guessed(entrant.levels, len(path))
        model = Linearised.of(readings, step, path, still, judgement.outliers, noise)
        law = Law(entrant.values[taken][None], entrant.parameters)
        return model, whitened(model, entrant.levels, law, 0)

    def taken(self, entrant: Entrant) -> Int[Array, " most"]:
        return jnp.argsort(~entrant.support, stable=True)[: self.offer.plan.most]

    def limits(self, entrant: Entrant, taken: Array) -> Float[Array, "2 unknowns"]:
        """Of the `taken` channels and the constants. They meet for one that may not move."""
        free, values = (entrant.support & ~entrant.links)[taken], entrant.values[taken]
        own = jnp.where(free, jnp.stack([self.offer.low, self.offer.high])[:, taken], values)
        return jnp.concatenate([own, self.bounds.T], axis=1)


def restraint(model: Linearised, count: int) -> Float[Array, " count"]:
    """One over the change of each unknown that would alter the rates out of recognition."""
    readings, effects = model.readings, model.step.effects[:, :count]
    orders = range(readings.dynamics.order)
    sizes = jnp.concatenate([root(readings.spread) * readings.frequency**k for k in orders])
    relative = (effects / sizes[:, None, None]).swapaxes(0, 1).reshape(count, -1)
    usual = _REACH * readings.frequency * jnp.linalg.norm(readings.steps)
    return jax.lax.stop_gradient(jnp.any(relative != 0, axis=1) * norms(relative) / usual)


@program
def gauss_newton(
    white: Float[Array, "unknowns rows"], target: Array, values: Array, limits: Array, held: Array
) -> tuple[Float[Array, " unknowns"], Float[Array, "unknowns unknowns"], Float[Array, " unknowns"]]:
    """The values after a step within the `limits`, with the dual and the norms of the columns.

    `held` is the `restraint`. An unknown that presses on its limit stays there.
    """
    lengths, (low, high) = norms(white), limits
    columns = white / lengths[:, None]
    gram, slope = columns @ columns.T, columns @ target
    free = (low < high) & ~((values <= low) & (slope < 0)) & ~((values >= high) & (slope > 0))
    damping = jnp.where(free, (held / lengths) ** 2 + 100 * epsilon(gram), 1)
    dual = lower_inverse(cholesky(gram * (free[:, None] & free) + jnp.diag(damping))).T
    dual *= free[:, None]
    after = values + dual @ (slope @ dual) / lengths
    # A value that would pass its limit goes most of the way, so that it can still come back.
    inside = jnp.clip(after, low, high)
    return jnp.where(after == inside, after, inside + (values - inside) / 10), dual, lengths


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
    if count > 1 and count * length <= 2 * _SIDE_BY_SIDE:
        return jax.vmap(one)(entrants)
    return jax.lax.map(one, entrants)
