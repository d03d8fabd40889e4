"""The regression that remains when whitening has coupled the equations into one."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._numerics.arrays import inner_products, root
from .._numerics.lapack import triangularise
from .least_squares import Factor, Subset, refit
from .regression import Rivals, Rows
from .search import BestSubset, Rules, Summary, descend, neighbour_scores

# Fixed signs that stand in for white noise, to measure what pure noise would look like.
_PROBES = np.random.default_rng(0).choice([-1.0, 1.0], (4, 4099))


class Solution(NamedTuple):
    support: Bool[Array, " columns"]
    change: Float[Array, " columns"]
    errors: Float[Array, " columns"]
    rivals: Rivals
    residual: Float[Array, " rows"]
    noise_residuals: Float[Array, "probes rows"]
    """What the same terms leave of pure noise."""


class _Evidence(eqx.Module):
    """−2 log evidence: the χ² of the whitened residual, plus the charges of the terms."""

    chi_squared_per_rss: Float[Array, ""]

    def __call__(self, model: Summary) -> Array:
        return self.chi_squared_per_rss * model.rss + model.cost


def _choose(
    problem: Float[Array, "columns+1 columns+1"],
    support: Bool[Array, " columns"],
    rules: Rules,
    score: _Evidence,
    shape: tuple[int, ...],
) -> Bool[Array, " columns"]:
    """Improve `support`.

    Single moves cannot leave a wrong model that differs from the right one in several terms. So
    each equation is also searched afresh with the others held, and the better outcome is kept.
    """
    equations, terms = shape
    owner = jnp.arange(len(support)) // terms

    def afresh(equation: Array) -> Array:
        own = lambda columns: jax.lax.dynamic_slice_in_dim(columns, equation * terms, terms)
        outside = Subset.of(problem, support & (owner != equation)).outside
        alone = triangularise(jnp.concatenate([own(outside), outside[-1:]]))
        return BestSubset().choose_one(alone, jax.tree.map(own, rules), score).support

    fresh = jax.vmap(afresh)(jnp.arange(equations)).ravel()
    starts = jnp.stack([support, jnp.concatenate([fresh, support[len(fresh) :]])])
    found, scores = jax.lax.map(lambda start: descend(problem, start, rules, score), starts)
    return found[jnp.argmin(scores)]


def solve_coupled(
    rows: Rows,
    current: Float[Array, " columns"],
    support: Bool[Array, " columns"],
    rules: Rules,
    shape: tuple[int, ...],
) -> Solution:
    """Choose and fit terms, given white `rows` whose one target is the `current` model's residual.

    The leading columns belong to (equations, terms) of the given `shape`.
    """
    columns, target, factor = rows.columns, rows.targets[0], Factor.of(rows.columns, rows.targets)
    # A residual keeps its digits. Adding the current model back on the small factor lets the search
    # drop terms as well as add them.
    problem = factor.problems[0]
    problem = problem.at[-1].add(jax.lax.stop_gradient(current / factor.units[0]) @ problem[:-1])
    # The fullest model's residual checks the assumed variances, as far as it has rows to spare.
    spare, total = jnp.maximum(rows.count - jnp.sum(rules.allowed), 0), factor.target_norms[0] ** 2
    dispersion = (total * problem[-1, -1] ** 2 + 10) / (spare + 10)
    score = _Evidence(jax.lax.stop_gradient(total / dispersion))
    subset = Subset.of(problem, _choose(problem, rules.enforce(support), rules, score, shape))
    subsets = jax.tree.map(lambda leaf: leaf[None], subset)
    change = refit(columns, rows.targets + current @ columns, factor, subsets)[0] - current

    own = np.pad(np.arange(np.prod(shape)).reshape(shape), ((0, 0), (0, 1)), constant_values=-1)
    probes = jnp.tile(jnp.asarray(_PROBES, target.dtype), -(-len(target) // _PROBES.shape[1]))
    probes, unit_columns = probes[:, : len(target)], columns / factor.column_norms[:, None]
    absorbed = inner_products(probes, unit_columns) @ subset.dual @ subset.dual.T @ unit_columns
    return Solution(
        support=subset.support,
        change=change,
        errors=root(subset.variances * dispersion) / factor.column_norms,
        rivals=Rivals.of(neighbour_scores(subset, rules, score)[own[:, :, None], own[:, None, :]]),
        residual=target - change @ columns,
        noise_residuals=probes - jax.lax.stop_gradient(absorbed),
    )
