"""The regression that remains when whitening has coupled the equations into one.

Its columns are each equation's terms in turn, then the constants, then padding.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.lapack import lower_inverse, triangularise
from .._runtime.loops import only_if, pick, repeat
from .._runtime.modes import on_host, stop_gradient, xp
from .._runtime.programs import program
from .least_squares import Factor, Subset, refit
from .moves import Rivals, Standing, descend
from .regression import Reduced, Rows, Selection, run_search, widened
from .score import Rules
from .search import BestSubset, Chosen

# The assumed variances count for as much as this many rows of residual.
_PRIOR_ROWS = 10


class Solution(NamedTuple):
    """The arrays over columns end before the padding, except for `dual`."""

    support: Bool[Array, " columns"]
    coefficients: Float[Array, " columns"]
    errors: Float[Array, " columns"]
    rivals: Rivals
    dual: Float[Array, "width width"]
    """Rows whose inner products give (ΘᵀΘ)⁻¹ for columns of unit length."""


@program
def _descend(
    reduced: Reduced, current: Array, support: Array, selection: Selection, terms: Int[Array, ""]
) -> Standing:
    # A residual keeps its digits. Adding the current model back on the small factor lets the search
    # drop terms as well as add them.
    problem = reduced.factor.problems[0]
    problem = problem.at[-1].add((current / reduced.factor.units[0]) @ problem[:-1])
    score = jax.tree.map(lambda leaf: leaf[0], reduced.score(selection))
    owners = jnp.arange(len(support)) // terms
    return descend(problem, support, selection.rules, score, selection.search.most_moves, owners)


@program(static=("equations", "width"))
def _apart(
    subset: Subset, count: Array, terms: Int[Array, ""], equations: int, width: int
) -> Reduced:
    """Each equation's own problem, when the others keep their terms and are refitted.

    A column then keeps its part outside the whole model, and its part along the duals of the
    equation's own terms.
    """
    place, identity = jnp.arange(width), jnp.eye(width, dtype=count.dtype)
    real = place < terms

    def alone(equation: Array) -> Array:
        own = jnp.where(real, equation * terms + place, 0)
        chosen = subset.support[own] & real
        duals = jnp.concatenate([subset.dual[own] * chosen[:, None], identity * ~chosen], axis=1)
        fitted = jnp.column_stack([subset.regressions[own][:, own], subset.coefficients[own]])
        along = (lower_inverse(triangularise(duals)) @ (fitted * chosen[:, None])).T
        vectors = jnp.concatenate([subset.outside[jnp.append(own, -1)], along], axis=1)
        vectors *= jnp.append(real, True)[:, None]
        # Padding has no part in the last block, so it gets its unit length there.
        padding = jnp.pad(identity * ~real, ((0, 1), (len(subset.outside), 0)))
        return triangularise(vectors + padding)

    ones, zeros = jnp.ones(equations, count.dtype), jnp.zeros(width, count.dtype)
    problems = jax.vmap(alone)(jnp.arange(equations))
    factor = Factor(problems, zeros + 1, ones, terms)
    return Reduced(factor, count, 0 * ones, zeros)


def _together(selection: Selection, free: Array, width: int) -> Selection:
    """The selection for the one regression."""
    lasts = free, free, xp.zeros(len(free), selection.rules.cost.dtype)
    flat = lambda by_term, last: widened(xp.concatenate([by_term.ravel(), last]), width)
    rules = Rules(*map(flat, selection.rules, lasts))
    return selection._replace(rules=rules, by_evidence=xp.ones(1, bool), thorough=True)


def next_best(
    reduced: Reduced, current: Array, support: Array, free: Array, selection: Selection
) -> tuple[Bool[Array, "equations terms"], Float[Array, ""]]:
    """The best law that lacks one of the terms in `support`, and how much worse it scores."""
    width, terms = len(reduced.column_noise), xp.int32(support.shape[1])
    together = _together(selection._replace(search=BestSubset()), free, width)
    rules, start = together.rules, widened(current, width)
    chosen, index = widened(support.ravel(), width) | rules.required, xp.arange(width)

    def without(carry: tuple) -> tuple:
        """The first round bars nothing, and so scores the chosen law."""
        first, waiting, reference, closest = carry
        barred = (index == waiting.argmax()) & ~first
        own = together._replace(rules=rules._replace(allowed=rules.allowed & ~barred))
        found = _descend(reduced, start, chosen & ~barred, own, terms)
        kept, score = on_host((found.subset.support, found.score))
        closest = pick(
            ~first & (score - reference < closest[1]), (kept, score - reference), closest
        )
        return first & False, waiting & ~barred, xp.where(first, score, reference), closest

    far = xp.full((), np.inf, current.dtype)
    carry = xp.asarray(True), chosen & ~rules.required, far, (chosen, far)
    kept, rise = repeat(without, lambda carry: carry[1].any(), carry, width + 1)[3]
    return kept[: support.size].reshape(support.shape), rise


def solve_coupled(
    reduced: Reduced,
    rows: Rows | None,
    current: Float[Array, " columns"],
    support: Bool[Array, "equations terms"],
    free: Bool[Array, " parameters"],
    selection: Selection,
) -> Solution:
    """Choose and fit terms, given white rows whose one target is the `current` model's residual.

    Single moves cannot leave a wrong model that differs from the right one in several terms. So
    each equation is also searched afresh with the others held, and the better outcome is kept.
    """
    (equations, terms), width = support.shape, len(reduced.column_noise)
    held = isinstance(selection.search, Chosen)
    selection = stop_gradient(selection._replace(search=selection.search if held else BestSubset()))
    rules, own_width, own = selection.rules, (width - len(free)) // equations, xp.int32(terms)
    flat = lambda by_term, last: widened(xp.concatenate([by_term.ravel(), last]), width)
    together = _together(selection, free, width)
    start = widened(stop_gradient(current), width)
    from_support = lambda support: _descend(
        reduced, start, flat(rules.enforce(support), free), together, own
    )
    best = from_support(
        selection.search.support if isinstance(selection.search, Chosen) else support
    )

    def searched_afresh(best: Standing) -> Standing:
        apart = _apart(best.subset, reduced.independent, own, equations, own_width)
        each = selection._replace(by_evidence=xp.ones(equations, bool)).padded(own_width)
        fresh, found = on_host((run_search(apart, each)[0].subset.support, best.subset.support))
        fresh = fresh[:, :terms]

        def contest(best: Standing) -> Standing:
            other = from_support(fresh)
            return pick(xp.less(other.score, best.score), other, best)

        return only_if(xp.any(fresh.ravel() != found[: fresh.size]), contest, best)

    if not held:
        best = only_if(selection.thorough, searched_afresh, best)
    (subset, _, rivals), factor, count = on_host((best, reduced.factor, reduced.independent))
    coefficients = subset.coefficients * factor.units[0]
    if rows is not None:
        subsets = jax.tree.map(lambda leaf: leaf[None], subset)
        coefficients = refit(rows.columns, rows.targets + current @ rows.columns, factor, subsets)[
            0
        ]
    # The residual checks the assumed variances, as far as it has rows to spare.
    spare = xp.maximum(count - subset.support.sum(), 0)
    dispersion = (factor.target_norms[0] ** 2 * subset.rss + _PRIOR_ROWS) / (spare + _PRIOR_ROWS)
    errors = xp.sqrt(subset.variances * dispersion) / factor.column_norms
    cut = lambda each: each[: len(current)]
    return Solution(
        cut(subset.support), cut(xp.where(subset.support, coefficients, 0)), cut(errors),
        Rivals(*map(cut, rivals)), subset.dual,
    )  # fmt: skip
