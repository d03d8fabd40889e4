"""Searches that prune coefficients by size. Their answers depend on the units of the data."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .least_squares import Factor, Subset, tolerance
from .moves import summarise
from .score import Rules, Score, Summary
from .search import AbstractSearch, Proposal


def _fit(
    factor: Factor, rules: Rules, supports: Bool[Array, "equations terms"]
) -> tuple[Array, Summary]:
    """The sizes of the raw coefficients on these supports, and a summary of each equation."""
    subsets = jax.vmap(Subset.of)(factor.problems, supports)
    return jnp.abs(subsets.coefficients * factor.units), jax.vmap(summarise)(subsets, rules)


def _only(support: Bool[Array, "equations terms"], scores: Float[Array, " equations"]) -> Proposal:
    sizes = jnp.arange(support.shape[1] + 1) == jnp.sum(support, axis=1, keepdims=True)
    return Proposal(support, jnp.where(sizes, scores[:, None], jnp.inf))


def _scored(
    factor: Factor, rules: Rules, score: Score, support: Bool[Array, "equations terms"]
) -> Proposal:
    return _only(
        support, jax.vmap(lambda s, model: s(model))(score, _fit(factor, rules, support)[1])
    )


class _Pruning(AbstractSearch):
    # These searches fit dependent columns together. A ridge near the root of the rounding unit
    # makes such columns share their coefficient, as they do under the pseudoinverse.
    ridge: ClassVar[float] = 1e-7


class ThresholdSweep(_Pruning):
    """Algorithm 1 of the SLIC paper.

    Each coefficient of the current model is tried as a threshold, the surviving terms are refitted,
    and the best scoring model becomes the current one, for up to `iterations` rounds. All equations
    share the threshold and one score. The empty model is a candidate too.
    """

    iterations: int = eqx.field(static=True, default=10)

    def propose(self, factor: Factor, rules: Rules, score: Score) -> Proposal:
        equations, terms = rules.allowed.shape
        weights = (factor.target_norms / jnp.max(factor.target_norms)) ** 2
        pooled = score.pooled(weights / jnp.sum(weights))

        def sweep(state: tuple) -> tuple:
            support, _, count, path = state
            sizes = _fit(factor, rules, support)[0]
            # An equation has one pruned model for each of its own coefficients, and the empty one.
            own = jnp.pad(sizes, ((0, 0), (0, 1)), constant_values=jnp.inf).T
            pruned = rules.enforce(support & (sizes >= own[..., None]))
            models = jax.lax.map(lambda s: _fit(factor, rules, s)[1], pruned, batch_size=32)
            # Under a shared threshold it takes the model of its smallest coefficient that survives.
            thresholds = own.reshape(-1, 1, 1)
            pick = jnp.argmin(jnp.where(own >= thresholds, own, jnp.inf), axis=1)
            pick = jnp.where(jnp.any((own >= thresholds) & (own < jnp.inf), axis=1), pick, terms)
            each = jax.tree.map(lambda field: field[pick, jnp.arange(equations)], models)
            scores = jax.vmap(pooled)(each)
            best = pruned[pick[jnp.argmin(scores)], jnp.arange(equations)]
            path = path.at[jnp.arange(equations), each.size].min(scores[:, None])
            return best, jnp.any(best != support), count + 1, path

        start = (rules.allowed, True, 0, jnp.full((equations, terms + 1), jnp.inf, weights.dtype))
        support, _, _, path = jax.lax.while_loop(
            lambda s: s[1] & (s[2] < self.iterations), sweep, start
        )
        return Proposal(support, path)


class STLSQ(_Pruning):
    """Sequentially thresholded least squares: drop what is below `threshold`, refit, repeat."""

    threshold: float

    def propose(self, factor: Factor, rules: Rules, score: Score) -> Proposal:
        def prune(state: tuple) -> tuple:
            kept = rules.enforce(state[0] & (_fit(factor, rules, state[0])[0] >= self.threshold))
            return kept, jnp.any(kept != state[0])

        support = jax.lax.while_loop(lambda state: state[1], prune, (rules.allowed, True))[0]
        return _scored(factor, rules, score, support)


class Lasso(_Pruning):
    """Keep the terms of the minimiser of ‖y − Θξ‖² / 2n + alpha · ‖ξ‖₁, and refit them.

    The refit by least squares removes the penalty's shrinkage. Coordinate descent stops after
    `iterations` passes if it has not converged by then.
    """

    alpha: float
    iterations: int = eqx.field(static=True, default=10_000)

    def propose(self, factor: Factor, rules: Rules, score: Score) -> Proposal:
        columns, targets = factor.problems[0, :-1], factor.problems[:, -1]
        rows = score.rows[:, None]
        penalty = self.alpha * rows / factor.target_norms[:, None] / factor.column_norms
        penalty = jnp.where(rules.required, 0, jnp.where(rules.allowed, penalty, jnp.inf))

        def update(residuals: Array, term: tuple) -> tuple[Array, Array]:
            column, old, shrinkage = term
            free = old + residuals @ column
            new = jnp.sign(free) * jnp.maximum(jnp.abs(free) - shrinkage, 0)
            return residuals + (old - new)[:, None] * column, new

        def sweep(state: tuple) -> tuple:
            residuals, old, _, count = state
            residuals, new = jax.lax.scan(update, residuals, (columns, old, penalty.T))
            return residuals, new, jnp.max(jnp.abs(new - old)) > 0.01 * tolerance(new), count + 1

        start = (targets, jnp.zeros_like(penalty.T), True, 0)
        solution = jax.lax.while_loop(lambda s: s[2] & (s[3] < self.iterations), sweep, start)[1]
        return _scored(factor, rules, score, rules.enforce(solution.T != 0))
