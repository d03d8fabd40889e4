"""The search for the best subset of terms, on the triangular factor."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import epsilon
from .._numerics.lapack import lower_inverse
from .._runtime.modes import Mode, mode
from .least_squares import Factor
from .moves import Standing, descend
from .score import Rules, Score, Summary

# Libraries up to this size share one compiled search. It holds the cubic in four variables, the
# quartic in three and the quadratic in seven, at little cost to smaller ones.
_SHARED_WIDTH = 36
# A bound on the beam's work. Larger models are left to elimination and single moves.
_LARGEST_GROWN = 16
_MOST_AT_ONCE = 2**18


def _by_equation(function: Callable, problems: Array, *rest: Any) -> Any:
    """`vmap`, but one at a time for a large library, whose beam takes tens of megabytes."""
    if problems.size <= _MOST_AT_ONCE:
        return jax.vmap(function)(problems, *rest)
    return jax.lax.map(lambda each: function(*each), (problems, *rest))


class Proposal(NamedTuple):
    support: Bool[Array, "*equations terms"]
    path: Float[Array, "*equations terms+1"]
    """The best score seen at each model size, infinite where none was."""


class AbstractSearch(eqx.Module):
    """A way to propose sets of terms and pick one."""

    ridge: ClassVar[float] = 1e-9
    most_moves: ClassVar[int] = 0
    """How many single moves may improve on the proposal."""

    @abc.abstractmethod
    def propose(self, factor: Factor, rules: Rules, score: Score) -> Proposal:
        """Pick each equation's terms. `rules` and `score` have one entry for each equation."""

    def choose(
        self, factor: Factor, rules: Rules, score: Score
    ) -> tuple[Standing, Float[Array, "equations terms+1"]]:
        """Each equation's terms with their rivals, and the best score seen at each size."""
        support, path = self.propose(factor, rules, score)
        best = _by_equation(
            functools.partial(descend, most_moves=self.most_moves),
            factor.problems,
            support,
            rules,
            score,
        )
        if not self.most_moves:
            return best, path
        size = jnp.sum(best.subset.support, axis=1, keepdims=True)
        return best, jnp.where(jnp.arange(path.shape[1]) == size, best.score[:, None], path)

    def width_for(self, terms: int) -> int:
        """The size to which a library is padded."""
        return terms


class Chosen(AbstractSearch):
    """Terms, and constants inside them, that have already been chosen."""

    support: Bool[Array, "equations terms"]
    parameters: Float[Array, " parameters"]

    def propose(self, factor: Factor, rules: Rules, score: Score) -> Proposal:
        return Proposal(self.support, jnp.zeros_like(factor.problems[:, 0]))


def _products(vectors: Float[Array, "... m n"]) -> tuple[Array, Array]:
    """Each vector's squared length, and its inner product with the last."""
    return jnp.sum(vectors**2, axis=-1), jnp.matvec(vectors, vectors[..., -1, :])


def _deflate(vectors: Float[Array, "m n"], index: Int[Array, ""]) -> Float[Array, "m n"]:
    """One step of modified Gram–Schmidt: take the direction of one vector out of all of them."""
    overlaps = vectors @ vectors[index]
    return vectors - (overlaps / overlaps[index])[:, None] * vectors[index]


def eliminate(
    problem: Float[Array, "terms+1 terms+1"], rules: Rules, score: Score, real: Int[Array, ""]
) -> tuple[Bool[Array, "terms+1 terms"], Float[Array, " terms+1"]]:
    """Backward elimination: a model of each size, from none of the terms to all, and its score.

    Dropping terms adds to the RSS the target's projection on their rows of R⁻¹, so this is
    Gram–Schmidt on those rows. Only the first `real` terms take part.
    """
    terms = len(problem) - 1
    library, target = problem[:-1, :-1], problem[-1]
    dual = lower_inverse(library).T

    sizes = jnp.arange(terms + 1, dtype=real.dtype)

    def drop(step: Array, state: tuple) -> tuple:
        vectors, joins, rss, variances = state
        size, support = real - step, joins == 0
        variance, coefficient = (each[:-1] for each in _products(vectors))
        rise = coefficient**2 / jnp.where(support, variance, 1)
        # Forbidden terms go first and required ones last. Ties go against the costlier term.
        key = jnp.where(rules.allowed, rise / rss[size] - score.tilt * rules.cost, -jnp.inf)
        key = jnp.where(rules.required, jnp.finfo(key.dtype).max, key)
        index = jnp.argmin(jnp.where(support, key, jnp.inf))
        return (
            _deflate(vectors, index),
            jnp.where(sizes[:-1] == index, size, joins),
            rss + (sizes < size) * rise[index],
            jnp.where(sizes == size, variance[index], variances),
        )

    # `joins` is the size of the smallest model that holds each term, once that is known.
    joins = jnp.where(sizes[:-1] < real, 0, terms + 1).astype(real.dtype)
    start = (
        jnp.concatenate([dual, target[None, :-1]]),
        joins,
        0 * target + target[-1] ** 2,
        0 * target + 1,
    )
    _, joins, rss, variances = jax.lax.fori_loop(0 * real, real, drop, start)
    supports = joins <= sizes[:, None]
    # Each term multiplies the determinant by one over its variance in the model that it joins.
    log_det = -((sizes <= sizes[:, None]).astype(rss.dtype) @ jnp.log(variances))
    summaries = Summary(rss, sizes, supports @ rules.cost, log_det)
    lawful = jnp.all(supports == rules.enforce(supports), axis=1) & (sizes <= real)
    return supports, jnp.where(lawful, score(summaries), jnp.inf)


class _Beam(NamedTuple):
    """Models of one size, the best first."""

    vectors: Float[Array, "width terms+1 terms+1"]
    supports: Bool[Array, "width terms"]
    log_det: Float[Array, " width"]
    alive: Bool[Array, " width"]


def _grow(beam: _Beam, size: Array, rules: Rules, score: Score) -> tuple[_Beam, Float[Array, ""]]:
    """Extend every model of `size` terms by every term, and keep the best distinct ones.

    Also gives the RSS of the very best.
    """
    width, terms = beam.supports.shape
    members = beam.supports.astype(beam.vectors.dtype)
    squares, alignment = _products(beam.vectors)
    novelty, rss = jnp.where(beam.supports, 1, squares[:, :-1]), squares[:, -1:]
    rss = jnp.maximum(rss - alignment[:, :-1] ** 2 / novelty, epsilon(rss) * rss)

    # Two models that differ in one term share a child, which the earlier of them keeps.
    siblings = jnp.tril(members @ members.T == size - 1, -1) & beam.alive
    repeated = siblings.astype(members.dtype) @ members > 0
    pending = rules.required & ~beam.supports
    wanted = jnp.where(jnp.any(pending, axis=1, keepdims=True), pending, rules.allowed)
    valid = beam.alive[:, None] & wanted & ~beam.supports & ~repeated
    priced = score.priced(rss, (members @ rules.cost)[:, None] + rules.cost)

    # Only float32 has a fast top-k on CPU.
    merit, best = jax.lax.top_k(
        jnp.where(valid, -priced, -jnp.inf).astype(jnp.float32).ravel(), width
    )
    parent, term = jnp.divmod(best, terms)
    grown = _Beam(
        vectors=jax.vmap(_deflate)(beam.vectors[parent], term),
        supports=beam.supports[parent] | (jnp.arange(terms) == term[:, None]),
        log_det=(beam.log_det[:, None] + jnp.log(novelty)).ravel()[best],
        alive=merit > -jnp.inf,
    )
    return grown, rss.ravel()[best[0]]


class BestSubset(AbstractSearch):
    """Find the best set of terms of each size, one equation at a time, and keep the best scoring.

    Backward elimination, a forward beam of the given `width` and single swaps each cover the
    others' blind spots. The beam stops once even a perfect larger model could not win. The answer
    does not depend on the units of the columns.
    """

    width: int = eqx.field(static=True, default=12)

    most_moves: ClassVar[int] = 40

    def width_for(self, terms: int) -> int:
        return max(terms, _SHARED_WIDTH) if mode() is Mode.HOST else terms

    def propose(self, factor: Factor, rules: Rules, score: Score) -> Proposal:
        one = functools.partial(self._propose_one, real=factor.terms)
        return _by_equation(one, factor.problems, rules, score)

    def _propose_one(
        self, problem: Float[Array, "terms+1 terms+1"], rules: Rules, score: Score, real: Array
    ) -> Proposal:
        terms = len(problem) - 1
        supports, path = eliminate(problem, rules, score, real)
        least_rss, least_cost = (
            problem[-1, -1] ** 2,
            jnp.min(rules.cost, where=jnp.arange(terms) < real, initial=jnp.inf),
        )

        def grow(state: tuple) -> tuple:
            size, beam, support, path, _ = state
            beam, rss = _grow(beam, size, rules, score)
            # The best model of this size, and a perfect one of the next.
            found, bound = score(
                Summary(
                    jnp.stack([rss, least_rss]),
                    size + jnp.arange(1, 3),
                    jnp.stack([beam.supports[0] @ rules.cost, (size + 2) * least_cost]),
                    beam.log_det[0] * jnp.array([1, 0], rss.dtype),
                )
            )
            lawful = beam.alive[0] & jnp.all(beam.supports[0] >= rules.required)
            found, best = jnp.where(lawful, found, jnp.inf), jnp.min(path)
            promising = (size + 1 < jnp.minimum(real, _LARGEST_GROWN)) & (
                bound < jnp.minimum(best, found)
            )
            support = jnp.where(found < best, beam.supports[0], support)
            path = jnp.where(jnp.arange(terms + 1) == size + 1, jnp.minimum(found, path), path)
            return size + 1, beam, support, path, promising

        beam = _Beam(
            jnp.broadcast_to(problem, (self.width, *problem.shape)),
            jnp.zeros((self.width, terms), bool),
            jnp.zeros(self.width, problem.dtype),
            jnp.arange(self.width) == 0,
        )
        # The test is carried in the state: under vmap a loop's condition is compiled twice, and if
        # the copies round a tie differently the loop never ends.
        start = jnp.array(0), beam, supports[jnp.argmin(path)], path, jnp.array(True)
        _, _, support, path, _ = jax.lax.while_loop(lambda state: state[-1], grow, start)
        return Proposal(rules.enforce(support), path)
