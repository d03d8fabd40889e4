"""From rows to a fit: factorise, search, refit, and measure how firm the choice is."""

from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.arrays import divide
from .._numerics.lapack import lower_inverse
from .._runtime.modes import Mode, mode, on_host, stop_gradient, xp
from .._runtime.programs import program
from .criteria import Criterion
from .front import Stretches
from .least_squares import Factor, refit, tolerance
from .moves import Rivals, Standing
from .result import RELATIONS_KEPT, Fit, RunnerUp
from .score import Rules, Score
from .search import AbstractSearch

# Columns further apart than this are never called dependent, however noisy. Set on dysts A to L.
_MOST_BLUR = 0.03


class Rows(NamedTuple):
    """A linear problem, targets ≈ coefficients @ columns, and what is known of its errors."""

    columns: Float[Array, "terms rows"]
    targets: Float[Array, "equations rows"]
    independent: ArrayLike
    """The number of independent rows."""
    floor: ArrayLike = 0.0
    """For each equation, the norm of the error that remains even in the true model."""
    column_noise: ArrayLike = 0.0
    """For each column, the share of its norm that is noise."""


RowsAt = Callable[[Float[Array, " parameters"]], Rows]
"""The rows at given values of the constants inside terms. On the host it must be a pytree."""


def as_pytree(rows_at: RowsAt) -> RowsAt:
    return jax.tree_util.Partial(rows_at) if isinstance(rows_at, FunctionType) else rows_at


class Selection(NamedTuple):
    """How to choose terms."""

    rules: Rules
    criterion: Criterion
    search: AbstractSearch
    by_evidence: Bool[Array, " equations"]
    thorough: Bool[ArrayLike, ""] = True
    """Whether coupled equations are searched afresh, and not only by moves from their terms."""

    @staticmethod
    def by_criterion(rules: Rules, criterion: Criterion, search: AbstractSearch) -> "Selection":
        return Selection(rules, criterion, search, xp.zeros(len(rules.allowed), bool))

    def padded(self, width: int) -> "Selection":
        rules = Rules(*(widened(each, width) for each in self.rules))
        return self._replace(rules=rules, thorough=True)


def widened(by_term: Array, width: int) -> Array:
    """With zeros for the terms that pad the library to `width`."""
    padding = xp.zeros((*by_term.shape[:-1], width - by_term.shape[-1]), by_term.dtype)
    return xp.concatenate([by_term, padding], axis=-1) if padding.size else by_term


class Reduced(NamedTuple):
    """All that the search needs of the rows. Its size does not depend on their number."""

    factor: Factor
    independent: Float[Array, ""]
    floor: Float[Array, " equations"]
    column_noise: Float[Array, " terms"]

    @staticmethod
    def of(rows: Rows, ridge: float = 1e-9, width: int = 0) -> "Reduced":
        factor = Factor.of(rows.columns, rows.targets, ridge, width)
        full = lambda value, like: jnp.full(len(like), value, rows.columns.dtype)
        noise = widened(full(rows.column_noise, rows.columns), len(factor.column_norms))
        count = jnp.asarray(rows.independent, noise.dtype)
        return stop_gradient(Reduced(factor, count, full(rows.floor, rows.targets), noise))

    def score(self, selection: Selection) -> Score:
        norms, width = self.factor.target_norms, len(self.column_noise)
        floor = (self.floor / norms) ** 2 + (3 * tolerance(norms)) ** 2
        return Score.of(
            jnp.full_like(norms, self.independent), floor, selection.by_evidence,
            selection.criterion, self.factor.terms, width,
        )  # fmt: skip


@program(static=("ridge", "width"))
def _reduce(
    rows_at: RowsAt, parameters: Array, ridge: float, width: int
) -> tuple[Reduced, Rows | None]:
    """The rows themselves are needed only for derivatives."""
    rows = rows_at(parameters)
    return Reduced.of(rows, ridge, width), rows if mode() is Mode.TRACED else None


def _relations(
    combinations: Float[Array, "terms terms"], remainder: Array, noise: Array
) -> Float[Array, "relations terms"]:
    """The first `combinations` whose `remainder` is within the columns' noise."""
    blur = xp.sqrt(combinations**2 @ noise**2)
    least = max(1e-5, 10 * tolerance(combinations))
    dependent = xp.abs(remainder) < xp.minimum(xp.maximum(2 * blur, least), _MOST_BLUR)
    first = dependent & (xp.cumsum(dependent) == 1 + np.arange(RELATIONS_KEPT)[:, None])
    return first.astype(combinations.dtype) @ combinations


@program
def run_search(reduced: Reduced, selection: Selection) -> tuple[Standing, Array, Array]:
    """Each equation's terms and path of scores, and the inverse of the library's factor.

    One program serves every length of record and, through padding, most libraries.
    """
    factor = reduced.factor
    best, path = selection.search.choose(factor, selection.rules, reduced.score(selection))
    return best, path, lower_inverse(factor.problems[0, :-1, :-1])


def regress(rows_at: RowsAt, parameters: Array, selection: Selection) -> Fit:
    """Choose and fit each equation's terms. Judging adequacy is left to the caller."""
    terms, search = selection.rules.allowed.shape[1], selection.search
    width = search.width_for(terms)
    reduced, rows = _reduce(as_pytree(rows_at), parameters, search.ridge, width)
    found = run_search(reduced, stop_gradient(selection.padded(width)))
    (factor, count, _, noise), ((subsets, _, rivals), path, inverse) = on_host((reduced, found))
    coefficients = subsets.undamped(Factor.damping(search.ridge, path)) * factor.units
    likeness = subsets.likeness[:, :terms, :terms] * selection.rules.allowed[:, None]
    # Each row expresses a column by the earlier ones, and leaves this much of it.
    remainder = factor.problems[0].diagonal()[:terms]
    combinations = remainder[:, None] * inverse[:terms, :terms]
    if rows is not None:
        coefficients = refit(rows.columns, rows.targets, factor, subsets)
    variance = divide(subsets.rss, xp.maximum(count - subsets.support.sum(axis=1), 1))
    by_term = lambda by_equation: by_equation[:, :terms].T
    return Fit(
        coefficients=by_term(xp.where(subsets.support, coefficients, 0)),
        standard_errors=by_term(xp.sqrt(variance[:, None] * subsets.variances) * factor.units),
        ok=xp.isfinite(factor.problems).all(),
        adequate=xp.ones(len(variance), bool),
        unexplained=xp.sqrt(subsets.rss),
        residual=xp.sqrt(subsets.rss) * factor.target_norms * (subsets.rss > 0),
        rows=count,
        path=path[:, : terms + 1].T,
        rivals=Rivals(*map(by_term, rivals)),
        runner_up=RunnerUp.none(by_term(coefficients)),
        lookalike=likeness.argmax(axis=2).astype(np.int32).T,
        likeness=likeness.max(axis=2).T,
        relations=_relations(combinations, remainder, noise[:terms]),
        parameters=parameters,
        parameter_errors=xp.zeros_like(parameters),
        twins=xp.full_like(parameters, np.nan),
        faults=xp.zeros(len(variance), np.int32),
        stretches=Stretches.blank(0, path.dtype),
    ).failing_unless(True)
