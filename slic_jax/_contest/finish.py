"""Hand a law whose terms are settled to the filter, for its noise, errors, verdict and gradient."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .._filter.lineariser import FilterLineariser, FilterState
from .._filter.noise import Kind, Learnt
from .._fit.loop import Outcome, Start, settle
from .._numerics.arrays import divide, root
from .._runtime.modes import on_host, stop_gradient, xp
from .._runtime.programs import program
from .._select.parameters import UNINFORMED
from .._select.prior import Task
from .._select.result import Fit
from .._select.shortlist import Columns, Law, Step
from .._terms.basis import Basis
from .offer import Channels
from .problem import Entrant, Problem
from .step import gauss_newton, restraint


@dataclasses.dataclass(frozen=True)
class Settled:
    """Stands in for `Candidates` where there is nothing left to choose."""

    basis: Basis
    shortlist: Channels
    """In units of the rates."""
    directions: Float[Array, "channels states"]
    """The same in the user's units."""
    fixed: Float[Array, "states terms"]
    rate_units: Float[Array, "states 1"]
    limits: Float[Array, "2 unknowns"]
    held: Float[Array, " unknowns"]
    freedom: Float[Array, ""]
    start: Fit
    width = 0

    def whole(self, law: Law) -> tuple[Array, Array]:
        table = self.shortlist.table(law.coefficients[0], self.fixed.shape[1])
        return table + self.fixed / self.rate_units, law.parameters

    def fit_of(self, law: Law, rest: Fit) -> Fit:
        user = self.shortlist._replace(directions=self.directions)
        table = self.fixed + user.table(law.coefficients[0], self.fixed.shape[1])
        return rest.replace(coefficients=table.T, parameters=law.parameters)

    def step(self, law: Law, columns: Columns, _: Any) -> Step:
        values, count = xp.append(law.coefficients, law.parameters), law.coefficients.size
        white, (target,) = on_host(columns[:2])
        after, dual, lengths = on_host(gauss_newton(white, target, values, self.limits, self.held))
        squares = xp.sum((target - (after - values) @ white) ** 2)
        # The factor has one more row, for noise that is below its floor.
        squares += on_host(columns.reduced.factor.target_norms)[0] ** 2 - xp.sum(target**2)
        # Student's t widens a 95% interval by about this factor.
        widening = 1 + 1.2 / self.freedom + 2 / self.freedom**2
        roots = dual / lengths[:, None]
        movement = divide(xp.abs(after - values), root(xp.sum(roots**2, axis=1))).max()
        roots = stop_gradient(roots * widening * root(squares / self.freedom))
        holds = self.shortlist.terms[:, None] == np.arange(self.fixed.shape[1])
        by_entry = xp.einsum("cs,ct,ck->tsk", self.directions, holds, roots[:count])
        errors, (low, high) = root(xp.sum(roots[count:] ** 2, axis=1)), self.limits[:, count:]
        determined = (self.held[count:] > 0) & (errors < UNINFORMED * (high - low))
        law = Law(after[None, :count], after[count:])
        fit = self.fit_of(law, self.start).replace(
            standard_errors=root(xp.sum(by_entry**2, axis=2)),
            parameter_errors=xp.where(determined, errors, np.inf),
        )
        return Step(law, fit, after - values, movement, dual)

    def rivalled(self, fit: Fit, *_: Any) -> Fit:
        return fit

    stretched = rivalled

    def reads(self, support: Bool[Array, "states terms"], order: int) -> Array:
        return xp.zeros((len(support),) * 2, bool)


@program
def _setting(problem: Problem, entrant: Entrant) -> tuple:
    taken = problem.taken(entrant)
    model, _ = problem.whitened(entrant, taken, entrant.substeps)
    limits = problem.limits(entrant, taken)
    freedom = jnp.maximum(jnp.sum(problem.counts) - problem.unknowns(entrant)[0], 1)
    return jax.lax.stop_gradient((taken, limits, restraint(model, limits.shape[1]), freedom))


def filter_for(problem: Problem, entrant: Entrant, start: Fit) -> tuple[FilterLineariser, Law]:
    taken, limits, held, freedom = on_host(_setting(problem, entrant))
    readings, offer = problem.readings._replace(units=entrant.units), problem.offer
    units = on_host(problem).rate_units(entrant.units)
    directions, terms = (each[taken] for each in offer.channels)
    settled: Any = Settled(
        problem.basis, Channels(directions / units, terms), directions, offer.fixed, units[:, None],
        limits, held, freedom, start,
    )  # fmt: skip
    return FilterLineariser(readings, settled, None), Law(
        entrant.values[taken][None], entrant.parameters
    )


def polished(
    problem: Problem, entrant: Entrant, task: Task, start: Fit, learns: ArrayLike
) -> Outcome:
    """Unless it `learns` the noise anew, that of the `entrant` stands. It has no derivatives."""
    (frozen, law), path = filter_for(problem, entrant, start), entrant.path
    fit, noise = frozen.candidates.fit_of(law, start), Learnt.guessed(entrant.levels, len(path))
    state = FilterState(path, 0 * path, law, noise, entrant.substeps, (path, law), fit, noise.gain)
    lineariser = dataclasses.replace(frozen, learnt=xp.full(Kind.COLOURED, learns))
    end = settle(lineariser, task, Start(state, fit, problem.judgement, falls_back=False))
    return end._replace(fit=end.fit.failing_unless(xp.isfinite(entrant.score)))
