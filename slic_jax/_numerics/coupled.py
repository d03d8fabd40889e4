"""The choice of terms when whitening has coupled the equations into one regression."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .lapack import triangularise
from .least_squares import Subset
from .search import BestSubset, Rules, Summary, descend


class Evidence(eqx.Module):
    """−2 log evidence: the χ² of the whitened residual, plus the charges of the terms."""

    chi_squared_per_rss: Float[Array, ""]

    def __call__(self, model: Summary) -> Array:
        return self.chi_squared_per_rss * model.rss + model.cost


def choose_coupled(
    problem: Float[Array, "columns+1 columns+1"],
    support: Bool[Array, " columns"],
    rules: Rules,
    score: Evidence,
    shape: tuple[int, int],
) -> Bool[Array, " columns"]:
    """Improve `support`. The leading columns belong to (equations, terms) of the given `shape`.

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
