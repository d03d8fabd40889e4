"""Single moves from a set of terms: add one, drop one, or swap one for another."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import epsilon
from .least_squares import Subset
from .score import Rules, Score, Summary


class Rivals(NamedTuple):
    """How much worse the models one move away score, on the scale of −2 log likelihood."""

    toggle: Float[Array, "terms *equations"]
    """The rise on dropping a chosen term, or adding an absent one."""
    swap: Float[Array, "terms *equations"]
    """The rise on replacing a chosen term by its best substitute."""
    substitute: Int[Array, "terms *equations"]


class Standing(NamedTuple):
    """A set of terms with its fit, its score and its rivals."""

    subset: Subset
    score: Float[Array, ""]
    rivals: Rivals


def summarise(subset: Subset, rules: Rules) -> Summary:
    cost = jnp.sum(rules.cost * subset.support)
    return Summary(subset.rss, jnp.sum(subset.support), cost, subset.log_det)


def _standing(subset: Subset, rules: Rules, score: Score, owners: Array | None) -> Standing:
    support, terms = subset.support, len(subset.support)
    rss, volume = subset.neighbours()
    addable, droppable = ~support & rules.allowed, support & ~rules.required
    # All swaps of one term leave the same size, so the best is found before any is scored.
    open_to = addable & (True if owners is None else owners[:, None] == owners)
    priced = jnp.where(open_to, score.priced(rss[:-1, :-1], rules.cost), jnp.inf)
    substitute = jnp.argmin(priced, axis=1).astype(jnp.int32)

    # The toggles, the swaps, and last the model itself. Index `terms` stands for no term.
    index, none = jnp.arange(terms, dtype=jnp.int32), jnp.full(1, terms, jnp.int32)
    dropped = jnp.concatenate([jnp.where(support, index, terms), index, none])
    added = jnp.concatenate([jnp.where(support, terms, index), substitute, none])
    now, cost = summarise(subset, rules), jnp.append(rules.cost, 0)
    scores = score(
        Summary(
            rss[dropped, added],
            now.size + (added < terms) - (dropped < terms),
            now.cost + cost[added] - cost[dropped],
            now.log_det + jnp.log(volume[dropped, added]),
        )
    )
    possible = jnp.append(addable | droppable, droppable & jnp.any(open_to, axis=-1))
    rise = jnp.where(possible & (scores[:-1] < jnp.inf), scores[:-1] - scores[-1], jnp.inf)
    return Standing(subset, scores[-1], Rivals(rise[:terms], rise[terms:], substitute))


def descend(
    problem: Float[Array, "terms+1 terms+1"],
    support: Bool[Array, " terms"],
    rules: Rules,
    score: Score,
    most_moves: int,
    owners: Int[Array, " terms"] | None = None,
) -> Standing:
    """Make the best move until none helps. A swap keeps to terms with the same owner."""
    if not most_moves:
        return _standing(Subset.of(problem, support), rules, score, owners)
    index = jnp.arange(len(support))

    def move(state: tuple) -> tuple:
        support, _, _, count = state
        now = _standing(Subset.of(problem, support), rules, score, owners)
        toggle, swap, substitute = now.rivals
        term = jnp.argmin(jnp.minimum(toggle, swap))
        changed = (index == term) | ((swap[term] < toggle[term]) & (index == substitute[term]))
        # The margin stops rounding from trading equal models for ever.
        margin = 16 * epsilon(problem) * (jnp.minimum(jnp.abs(now.score), 1e30) + score.rows)
        return support ^ changed, now, jnp.minimum(toggle, swap)[term] < -margin, count + 1

    vector, number = jnp.zeros_like(problem[0, 1:]), jnp.zeros_like(problem[0, 0])
    square = jnp.zeros_like(problem[1:, 1:])
    subset = Subset(support, vector, number, number, square, square, jnp.zeros_like(problem))
    blank = Standing(subset, number, Rivals(vector, vector, vector.astype(jnp.int32)))
    start = support, blank, True, 0
    return jax.lax.while_loop(lambda s: s[2] & (s[3] <= most_moves), move, start)[1]
