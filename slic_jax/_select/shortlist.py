"""The law of a system whose equations are fitted together, and one Gauss–Newton step on it."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import divide, inner_products
from .._runtime.modes import Mode, mode, on_host, stop_gradient, xp
from .._terms.basis import Basis
from .coupled import next_best, solve_coupled
from .moves import Rivals
from .prior import Task
from .regression import Reduced, Rows, Selection
from .result import Fit
from .score import Rules
from .search import BestSubset, Chosen

# The most columns in all, and the fewest for an equation. They bound the cost of a step.
_MOST_COLUMNS, _LEAST_SHORTLIST = 160, 12


class Shortlist(NamedTuple):
    """Each equation's candidates: all terms, or in a large library the most promising."""

    terms: Int[Array, "states shortlist"]
    places: Int[Array, "states terms"]
    """Where each term is in the shortlist. One that is not has the place after the last."""

    @staticmethod
    def of(fit: Fit, allowed: Array, size: int) -> "Shortlist":
        index = xp.arange(allowed.shape[1], dtype=np.int32)
        if len(index) <= size:
            return Shortlist(*[xp.broadcast_to(index, allowed.shape)] * 2)
        toggle, swap, substitute = (each.T for each in fit.rivals)
        swapped = xp.where(substitute[..., None] == index, swap[..., None], np.inf).min(axis=1)
        rise = xp.where(fit.support, -np.inf, xp.minimum(toggle, swapped))
        order = xp.argsort(stop_gradient(xp.where(allowed, rise, np.inf)), axis=1, stable=True)
        terms = xp.sort(order[:, :size], axis=1).astype(np.int32)
        found = terms[:, None] == index[:, None]
        return Shortlist(terms, xp.where(found.any(axis=2), found.argmax(axis=2), size))

    def listed(self, by_term: Array) -> Array:
        return by_term[np.arange(len(by_term))[:, None], self.terms]

    def spread(self, listed: Array, elsewhere: float = 0) -> Array:
        filler = xp.full((len(listed), 1), elsewhere, listed.dtype)
        return xp.concatenate([listed, filler], axis=1)[
            np.arange(len(listed))[:, None], self.places
        ]

    def pushes(self, terms: Float[Array, "terms n"]) -> tuple[Array, Array]:
        """Each equation's own terms. No coefficient is shared."""
        own = terms[self.terms] if self.terms.shape[1] < len(terms) else terms[None]
        return own, xp.zeros((len(self.terms), 0, terms.shape[1]), terms.dtype)


class Law(NamedTuple):
    coefficients: Float[Array, "states shortlist"]
    """In units of the rates, and without those that are fixed."""
    parameters: Float[Array, " parameters"]


class Columns(NamedTuple):
    """White rows: each equation's shortlist in turn and then the constants, and the residual."""

    white: Float[Array, "columns rows"]
    target: Float[Array, "1 rows"]
    reduced: Reduced

    def explained(self, vectors: Float[Array, "k rows"], dual: Array) -> Float[Array, "k columns"]:
        """The vectors' coefficients on the chosen columns, whose `dual` is that of a `Step`."""
        dual = dual[: len(self.white)] / self.reduced.factor.column_norms[: len(self.white), None]
        return stop_gradient(inner_products(vectors, self.white) @ dual @ dual.T)


class Step(NamedTuple):
    law: Law
    fit: Fit
    change: Float[Array, " columns"]
    movement: Float[Array, ""]
    """The largest change, in standard errors."""
    dual: Float[Array, "width width"]


@dataclasses.dataclass(frozen=True)
class Candidates:
    """What may enter each equation, and the way between a `Law` and a `Fit`."""

    basis: Basis
    shortlist: Shortlist
    fixed: Float[Array, "states terms"]
    rate_units: Float[Array, "states 1"]
    start: Fit
    """The fit that is being improved, whose other findings stand."""

    @staticmethod
    def of(task: Task, start: Fit, rate_units: Float[Array, " states"]) -> "Candidates":
        size = max(_MOST_COLUMNS // len(rate_units), _LEAST_SHORTLIST)
        shortlist = Shortlist.of(start, xp.asarray(task.prior.allowed), size)
        fixed = xp.asarray(task.prior.fixed)
        return Candidates(task.basis, shortlist, fixed, rate_units[:, None], start)

    @property
    def width(self) -> int:
        """The number of columns once they are padded."""
        states, terms = self.fixed.shape
        size = max(_MOST_COLUMNS // states, _LEAST_SHORTLIST)
        return states * min(BestSubset().width_for(terms), size) + len(self.start.parameters)

    def law_of(self, fit: Fit) -> Law:
        own = (fit.coefficients.T - self.fixed) / self.rate_units
        return Law(self.shortlist.listed(own), fit.parameters)

    def fit_of(self, law: Law, rest: Fit) -> Fit:
        coefficients = self.shortlist.spread(law.coefficients) * self.rate_units + self.fixed
        return rest.replace(coefficients=coefficients.T, parameters=law.parameters)

    def whole(self, law: Law) -> tuple[Float[Array, "states terms"], Float[Array, " parameters"]]:
        """Every term's coefficient, in units of the rates, and the constants."""
        fixed = self.fixed / self.rate_units
        return self.shortlist.spread(law.coefficients) + fixed, law.parameters

    def step(self, law: Law, columns: Columns, selection: Selection) -> Step:
        shortlist, support = self.shortlist, law.coefficients != 0
        listed = lambda by_term: shortlist.listed(by_term) if by_term.ndim == 2 else by_term
        free = xp.isfinite(self.start.parameter_errors)
        current = xp.concatenate([law.coefficients.ravel(), 0 * law.parameters])
        tall = Rows(columns.white, columns.target, 0) if mode() is Mode.TRACED else None
        selection = selection._replace(rules=Rules(*map(listed, selection.rules)))
        if isinstance(selection.search, Chosen):
            selection = selection._replace(search=jax.tree.map(listed, selection.search))
        solution = solve_coupled(columns.reduced, tall, current, support, free, selection)

        own = lambda flat: flat[: support.size].reshape(support.shape)
        by_term = lambda flat, elsewhere=0.0: shortlist.spread(own(flat), elsewhere)
        change, (toggle, swap, substitute) = solution.coefficients - current, solution.rivals
        low, high = xp.array(self.basis.bounds, change.dtype).reshape(-1, 2).T
        parameters = xp.clip(law.parameters + change[support.size :], low, high)
        substitute = shortlist.terms.ravel()[xp.minimum(substitute, support.size - 1)]
        errors = solution.errors[support.size :]
        law = Law(own(solution.coefficients), parameters)
        fit = self.fit_of(law, self.start).replace(
            standard_errors=(by_term(solution.errors) * self.rate_units).T,
            rivals=Rivals(
                by_term(toggle, np.inf).T, by_term(swap, np.inf).T, by_term(substitute).T
            ),
            # A constant that has no slope, as at a jump, keeps the error that a scan gave it.
            parameter_errors=xp.where(
                free & (errors < high - low), errors, self.start.parameter_errors
            ),
        )
        movement = divide(xp.abs(change), solution.errors).max()
        return Step(law, fit, change, movement, solution.dual)

    def rivalled(self, fit: Fit, law: Law, columns: Columns, selection: Selection) -> Fit:
        """`fit` with its runner-up on columns that were made at `law`."""
        rules = Rules(*map(self.shortlist.listed, selection.rules))
        current = xp.concatenate([law.coefficients.ravel(), 0 * law.parameters])
        support = self.shortlist.listed(fit.support) & rules.allowed
        free = xp.isfinite(self.start.parameter_errors)
        other, rise = next_best(
            columns.reduced, current, support, free, selection._replace(rules=rules)
        )
        return fit.rivalled(self.shortlist.spread(other) | (self.fixed != 0), rise)

    def stretched(self, fit: Fit, law: Law, columns: Columns) -> Fit:
        """`fit` with its stretches, from columns that were made at `law`."""
        listed, size = self.shortlist.listed, law.coefficients.size
        toggle = listed(fit.rivals.toggle.T)
        # The chosen terms come first, from the weakest, and then the others from the best.
        ranks = xp.where(listed(fit.support), -1 / (1 + xp.abs(toggle)), xp.abs(toggle))
        places = listed(xp.arange(self.fixed.size).reshape(self.fixed.shape))
        ranks = xp.where(listed(self.fixed) == 0, ranks, np.inf)
        white, target = on_host(columns[:2])
        by_column = law.coefficients, ranks, places, xp.broadcast_to(self.rate_units, ranks.shape)
        return fit.replace(
            stretches=fit.stretches.refilled(white[:size], target[0], *map(xp.ravel, by_column))
        )

    def reads(self, support: Bool[Array, "states terms"], order: int) -> Array:
        """Element [i, j] is whether state i is in equation j."""
        states = len(support)
        holds = xp.any(self.basis.holds[: order * states].reshape(order, states, -1), axis=0)
        return (holds[:, None] & support).any(axis=2)
