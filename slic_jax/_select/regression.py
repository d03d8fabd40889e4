"""From rows to a fit: factorise, search, refit, and measure how firm the choice is."""

from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.arrays import divide, root
from .._numerics.lapack import lower_inverse
from .._runtime.modes import Mode, mode, on_host, stop_gradient, xp
from .._runtime.programs import program
from .criteria import Criterion
from .least_squares import Factor, refit, tolerance
from .moves import Rivals
from .result import RELATIONS_KEPT, Fit
from .score import Rules, Score
from .search import AbstractSearch


class Rows(NamedTuple):
    """A linear problem, targets ≈ coefficients @ columns, and what is known of its errors."""

    columns: Float[Array, "terms rows"]
    targets: Float[Array, "equations rows"]
    count: ArrayLike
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

    @staticmethod
    def by_criterion(rules: Rules, criterion: Criterion, search: AbstractSearch) -> "Selection":
        return Selection(rules, criterion, search, xp.zeros(len(rules.allowed), bool))

    def padded(self, width: int) -> "Selection":
        return self._replace(rules=Rules(*(widened(each, width) for each in self.rules)))


def widened(by_term: Array, width: int) -> Array:
    """With zeros for the terms that pad the library to `width`."""
    padding = xp.zeros((*by_term.shape[:-1], width - by_term.shape[-1]), by_term.dtype)
    return xp.concatenate([by_term, padding], axis=-1) if padding.size else by_term


class Reduced(NamedTuple):
    """All that the search needs of the rows. Its size does not depend on their number."""

    factor: Factor
    count: Float[Array, ""]
    floor: Float[Array, " equations"]
    column_noise: Float[Array, " terms"]

    @staticmethod
    def of(rows: Rows, ridge: float = 1e-9, width: int = 0) -> "Reduced":
        factor = Factor.of(rows.columns, rows.targets, ridge, width)
        full = lambda value, like: jnp.full(len(like), value, rows.columns.dtype)
        noise = widened(full(rows.column_noise, rows.columns), len(factor.column_norms))
        count = jnp.asarray(rows.count, noise.dtype)
        return stop_gradient(Reduced(factor, count, full(rows.floor, rows.targets), noise))

    def score(self, selection: Selection) -> Score:
        norms, width = self.factor.target_norms, len(self.column_noise)
        floor = (self.floor / norms) ** 2 + (3 * tolerance(norms)) ** 2
        return Score.of(
            jnp.full_like(norms, self.count), floor, selection.by_evidence, selection.criterion,
            self.factor.terms, width,
        )  # fmt: skip


@program(static=("ridge", "width"))
def _reduce(
    rows_at: RowsAt, parameters: Array, ridge: float, width: int
) -> tuple[Reduced, Rows | None]:
    """The rows themselves are needed only for derivatives."""
    rows = rows_at(parameters)
    return Reduced.of(rows, ridge, width), rows if mode() is Mode.TRACED else None


def _relations(
    library: Float[Array, "terms terms"], noise: ArrayLike
) -> Float[Array, "relations terms"]:
    """Express the first columns that earlier ones explain to within noise by those earlier ones."""
    remainder = jnp.diagonal(library)
    combinations = remainder[:, None] * lower_inverse(library)
    blur = root(jnp.sum((combinations * noise) ** 2, axis=1))
    dependent = jnp.abs(remainder) < jnp.clip(2 * blur, max(1e-5, 10 * tolerance(library)), 0.03)
    first = dependent & (jnp.cumsum(dependent) == 1 + jnp.arange(RELATIONS_KEPT)[:, None])
    return first.astype(library.dtype) @ combinations


class Searched(NamedTuple):
    """What a search finds, in the units of the factor. The first axis runs over equations."""

    support: Array
    coefficients: Array
    rss: Array
    dual: Array
    variances: Array
    rivals: Rivals
    path: Array
    lookalike: Array
    likeness: Array
    relations: Float[Array, "relations terms"]


@program
def run_search(reduced: Reduced, selection: Selection) -> Searched:
    """One program serves every length of record and, through padding, most libraries."""
    factor, rules = reduced.factor, selection.rules
    (subsets, _, rivals), path = selection.search.choose(factor, rules, reduced.score(selection))
    likeness = jax.vmap(lambda subset: subset.likeness)(subsets) * rules.allowed[:, None]
    ridge = Factor.damping(selection.search.ridge, path)
    return Searched(
        support=subsets.support,
        coefficients=jax.vmap(lambda subset: subset.undamped(ridge))(subsets),
        rss=subsets.rss,
        dual=subsets.dual,
        variances=jnp.sum(subsets.dual**2, axis=-1),
        rivals=rivals,
        path=path,
        lookalike=jnp.argmax(likeness, axis=2).astype(jnp.int32),
        likeness=jnp.max(likeness, axis=2),
        relations=_relations(factor.problems[0, :-1, :-1], reduced.column_noise),
    )


def regress(rows_at: RowsAt, parameters: Array, selection: Selection) -> Fit:
    """Choose and fit each equation's terms. Judging adequacy is left to the caller."""
    terms, search = selection.rules.allowed.shape[1], selection.search
    width = search.width_for(terms)
    reduced, rows = _reduce(as_pytree(rows_at), parameters, search.ridge, width)
    found = on_host(run_search(reduced, stop_gradient(selection.padded(width))))
    factor, count = on_host((reduced.factor, reduced.count))
    coefficients = found.coefficients * factor.units
    if rows is not None:
        coefficients = refit(rows.columns, rows.targets, factor, found)
    variance = divide(found.rss, xp.maximum(count - found.support.sum(axis=1), 1))
    by_term = lambda by_equation: by_equation[:, :terms].T
    return Fit(
        coefficients=by_term(xp.where(found.support, coefficients, 0)),
        standard_errors=by_term(xp.sqrt(variance[:, None] * found.variances) * factor.units),
        ok=xp.isfinite(factor.problems).all(),
        adequate=xp.ones(len(variance), bool),
        unexplained=xp.sqrt(found.rss),
        residual=xp.sqrt(found.rss) * factor.target_norms * (found.rss > 0),
        rows=count,
        path=found.path[:, : terms + 1].T,
        rivals=Rivals(*map(by_term, found.rivals)),
        lookalike=by_term(found.lookalike),
        likeness=by_term(found.likeness),
        relations=found.relations[:, :terms],
        parameters=parameters,
        parameter_errors=xp.zeros_like(parameters),
    ).failing_unless(True)
