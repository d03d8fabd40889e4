"""The search for the best subset of terms, on the triangular factor."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import epsilon
from .._numerics.lapack import lower_inverse
from .least_squares import Factor, Subset


class Rules(eqx.Module):
    """What is known of each term before the search. Leading axes, if any, are equations."""

    allowed: Bool[Array, "*equations terms"]
    required: Bool[Array, "*equations terms"]
    cost: Float[Array, "*equations terms"]
    """A charge for each term. The score receives its sum over the model."""

    @staticmethod
    def none(equations: int, terms: int, dtype: jnp.dtype) -> "Rules":
        shape = (equations, terms)
        return Rules(jnp.ones(shape, bool), jnp.zeros(shape, bool), jnp.zeros(shape, dtype))

    def enforce(self, support: Bool[Array, "... terms"]) -> Bool[Array, "... terms"]:
        return (support & self.allowed) | self.required


class Summary(NamedTuple):
    """All that a score may use of a model. The fields broadcast against each other."""

    rss: Array
    size: Array
    cost: Array
    log_det: Array


Score = Callable[[Summary], Array]
"""A pytree that maps a model to its score; lower is better."""


class Choice(NamedTuple):
    support: Bool[Array, "*equations terms"]
    path: Float[Array, "*equations terms+1"]
    """The best score seen at each model size, infinite where none was."""


class AbstractSearch(eqx.Module):
    """A way to propose sets of terms and pick one."""

    ridge: ClassVar[float] = 1e-9

    @abc.abstractmethod
    def choose(self, factor: Factor, rules: Rules, score: Score) -> Choice:
        """Pick each equation's terms. `rules` and `score` have one entry for each equation."""


def summarise(subset: Subset, rules: Rules) -> Summary:
    cost = jnp.sum(rules.cost * subset.support)
    return Summary(subset.rss, jnp.sum(subset.support), cost, subset.log_det)


def neighbour_scores(subset: Subset, rules: Rules, score: Score) -> Float[Array, "terms+1 terms+1"]:
    """The score after dropping term i and adding term j; the last index stands for no term."""
    rss, log_det = subset.neighbours()
    droppable = jnp.append(subset.support & ~rules.required, True)
    addable = jnp.append(~subset.support & rules.allowed, True)
    change = lambda each: jnp.append(each, 0) - jnp.append(each, 0)[:, None]
    now = summarise(subset, rules)
    size = now.size + change(jnp.ones(len(subset.support), int))
    scores = score(Summary(rss, size, now.cost + change(rules.cost), log_det))
    return jnp.where(droppable[:, None] & addable, scores, jnp.inf)


def descend(
    problem: Float[Array, "terms+1 terms+1"],
    support: Bool[Array, " terms"],
    rules: Rules,
    score: Score,
) -> tuple[Bool[Array, " terms"], Float[Array, ""]]:
    """Add, drop or swap one term at a time until no move helps. Gives the terms and their score."""
    terms = len(support)

    def move(state: tuple) -> tuple:
        support, _, _, count = state
        scores = neighbour_scores(Subset.of(problem, support), rules, score)
        dropped, added = jnp.divmod(jnp.argmin(scores), terms + 1)
        now, best = scores[-1, -1], scores[dropped, added]
        # The margin stops rounding from trading equal models for ever.
        better = best + 16 * epsilon(best) * jnp.abs(best) < now
        changed = better & ((jnp.arange(terms) == dropped) | (jnp.arange(terms) == added))
        return support ^ changed, jnp.where(better, best, now), better, count + 1

    start = (support, jnp.zeros((), problem.dtype), True, 0)
    return jax.lax.while_loop(lambda s: s[2] & (s[3] < min(2 * terms, 40)), move, start)[:2]


def _products(vectors: Float[Array, "... m n"]) -> tuple[Array, Array]:
    """Each vector's squared length, and its inner product with the last."""
    return jnp.sum(vectors**2, axis=-1), jnp.matvec(vectors, vectors[..., -1, :])


def _deflate(vectors: Float[Array, "m n"], index: Int[Array, ""]) -> Float[Array, "m n"]:
    """One step of modified Gram–Schmidt: take the direction of one vector out of all of them."""
    overlaps = vectors @ vectors[index]
    return vectors - (overlaps / overlaps[index])[:, None] * vectors[index]


def eliminate(
    problem: Float[Array, "terms+1 terms+1"], rules: Rules, score: Score
) -> tuple[Bool[Array, "terms+1 terms"], Float[Array, " terms+1"]]:
    """Backward elimination: a model of each size, from none of the terms to all, and its score.

    Dropping terms adds to the RSS the target's projection on their rows of R⁻¹, so this is
    Gram–Schmidt on those rows.
    """
    terms = len(problem) - 1
    library, target = problem[:-1, :-1], problem[-1]
    dual = lower_inverse(library).T

    def drop(state: tuple, _: None) -> tuple:
        vectors, support, rss = state
        variance, coefficient = (each[:-1] for each in _products(vectors))
        rise = coefficient**2 / jnp.where(support, variance, 1)
        # Forbidden terms go first and required ones last. Ties go against the costlier term.
        key = jnp.where(rules.allowed, rise / rss - 1e-3 * rules.cost, -jnp.inf)
        key = jnp.where(rules.required, jnp.finfo(key.dtype).max, key)
        index = jnp.argmin(jnp.where(support, key, jnp.inf))
        support, rss = support & (jnp.arange(terms) != index), rss + rise[index]
        return (_deflate(vectors, index), support, rss), (support, rss, variance[index])

    full = jnp.ones(terms, bool), target[-1] ** 2
    start = (jnp.concatenate([dual, target[None, :-1]]), *full)
    *path, variances = jax.lax.scan(drop, start, length=terms, reverse=True)[1]
    supports, rss = (jnp.concatenate([rest, last[None]]) for rest, last in zip(path, full))
    # Each term multiplies the determinant by one over its variance in the model that it joins.
    log_det = jnp.append(0, -jnp.cumsum(jnp.log(variances)))
    summaries = Summary(rss, jnp.arange(terms + 1), supports @ rules.cost, log_det)
    lawful = jnp.all(supports == rules.enforce(supports), axis=1)
    return supports, jnp.where(lawful, score(summaries), jnp.inf)


class _Beam(NamedTuple):
    vectors: Float[Array, "width terms+1 terms+1"]
    supports: Bool[Array, "width terms"]
    log_det: Float[Array, " width"]
    alive: Bool[Array, " width"]


def _grow(
    beam: _Beam, size: Array, rules: Rules, score: Score
) -> tuple[_Beam, Float[Array, " width"]]:
    """Extend every model of `size` terms by every term, and keep the best distinct ones."""
    width, terms = beam.supports.shape
    members = beam.supports.astype(beam.vectors.dtype)
    squares, alignment = _products(beam.vectors)
    novelty, rss = jnp.where(beam.supports, 1, squares[:, :-1]), squares[:, -1:]
    rss = jnp.maximum(rss - alignment[:, :-1] ** 2 / novelty, epsilon(rss) * rss)
    log_det = beam.log_det[:, None] + jnp.log(novelty)
    scores = score(Summary(rss, size + 1, (members @ rules.cost)[:, None] + rules.cost, log_det))

    # Two models that differ in one term share a child, which the earlier of them keeps.
    siblings = jnp.tril(members @ members.T == size - 1, -1) & beam.alive
    repeated = siblings.astype(members.dtype) @ members > 0
    pending = rules.required & ~beam.supports
    wanted = jnp.where(jnp.any(pending, axis=1, keepdims=True), pending, rules.allowed)
    valid = beam.alive[:, None] & wanted & ~beam.supports & ~repeated
    scores = jnp.where(valid, scores, jnp.inf).ravel()

    # Only float32 has a fast top-k on CPU. Measured from the best, it keeps enough digits.
    best = jax.lax.top_k((jnp.min(scores) - scores).astype(jnp.float32), width)[1]
    parent, term = jnp.divmod(best, terms)
    supports = beam.supports[parent] | (jnp.arange(terms) == term[:, None])
    vectors = jax.vmap(_deflate)(beam.vectors[parent], term)
    return _Beam(vectors, supports, log_det.ravel()[best], jnp.isfinite(scores[best])), scores[best]


class BestSubset(AbstractSearch):
    """Find the best set of terms of each size, one equation at a time, and keep the best scoring.

    Backward elimination, a forward beam of the given `width` and single swaps each cover the
    others' blind spots. The beam stops once even a perfect larger model could not win. The answer
    does not depend on the units of the columns.
    """

    width: int = eqx.field(static=True, default=12)

    def choose(self, factor: Factor, rules: Rules, score: Score) -> Choice:
        return jax.vmap(self.choose_one)(factor.problems, rules, score)

    def choose_one(
        self, problem: Float[Array, "terms+1 terms+1"], rules: Rules, score: Score
    ) -> Choice:
        """Pick the terms of a single equation."""
        terms = len(problem) - 1
        supports, path = eliminate(problem, rules, score)
        least_rss, least_cost = problem[-1, -1] ** 2, jnp.min(rules.cost)

        def promising(size: Array, path: Array) -> Array:
            bound = score(
                Summary(least_rss, size + 1, (size + 1) * least_cost, jnp.zeros_like(least_rss))
            )
            return (size < min(terms, 16)) & (bound < jnp.min(path))

        def grow(state: tuple) -> tuple:
            size, beam, supports, path, _ = state
            beam, scores = _grow(beam, size, rules, score)
            lawful = jnp.all(beam.supports[0] >= rules.required)
            better = lawful & (scores[0] < path) & (jnp.arange(terms + 1) == size + 1)
            supports = jnp.where(better[:, None], beam.supports[0], supports)
            path = jnp.where(better, scores[0], path)
            return size + 1, beam, supports, path, promising(size + 1, path)

        beam = _Beam(
            jnp.broadcast_to(problem, (self.width, *problem.shape)),
            jnp.zeros((self.width, terms), bool),
            jnp.zeros(self.width, problem.dtype),
            jnp.arange(self.width) == 0,
        )
        # The test is carried in the state: under vmap a loop's condition is compiled twice, and if
        # the copies round a tie differently the loop never ends.
        start = (jnp.array(0), beam, supports, path, promising(jnp.array(0), path))
        _, _, supports, path, _ = jax.lax.while_loop(lambda state: state[-1], grow, start)
        support, best = descend(problem, rules.enforce(supports[jnp.argmin(path)]), rules, score)
        return Choice(support, path.at[jnp.sum(support)].set(best))
