"""The least-squares core: reduce the tall problem once, then solve any subset on the small factor.

Vectors lie along the last axis throughout: `columns[j]` is the library's column j.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import divide, epsilon, inner_products, log, magnitude, pad_to, root
from .._numerics.lapack import lower_inverse, triangularise
from .._runtime.modes import xp


def tolerance(x: Array) -> float:
    """The relative size below which rounding hides the difference between unit columns."""
    return max(1e-7, 100 * epsilon(x))


def norms(vectors: Float[Array, "... n"]) -> Float[Array, "..."]:
    """Euclidean norms without overflow or gradient; one for a zero vector."""
    unit = magnitude(vectors)
    length = root(jnp.sum((jax.lax.stop_gradient(vectors) / unit[..., None]) ** 2, axis=-1))
    return jnp.where(length > 0, unit * length, 1)


class Factor(NamedTuple):
    """The triangular factor of [Θ | Y], with every column scaled to unit length.

    A tiny ridge is part of it, so every subset has full rank. It carries no gradient.
    """

    problems: Float[Array, "equations terms+1 terms+1"]
    """For each equation, the library's columns and then its target."""
    column_norms: Float[Array, " terms"]
    target_norms: Float[Array, " equations"]
    terms: Int[Array, ""]
    """How many of the columns are real. The rest are padding, orthogonal to everything."""

    @staticmethod
    def damping(ridge: float, like: Array) -> float:
        return max(ridge, 100 * epsilon(like))

    @staticmethod
    def of(
        columns: Float[Array, "terms rows"],
        targets: Float[Array, "equations rows"],
        ridge: float = 1e-9,
        width: int = 0,
    ) -> "Factor":
        """The factor, with the library padded to at least `width`."""
        terms, extra = len(columns), max(width - len(columns), 0)
        vectors = jax.lax.stop_gradient(jnp.concatenate([columns, targets]))
        lengths = norms(vectors)
        damping = Factor.damping(ridge, vectors) * jnp.eye(len(vectors), dtype=vectors.dtype)
        short = triangularise(jnp.concatenate([vectors / lengths[:, None], damping], axis=1))
        unexplained = jnp.linalg.norm(short[terms:, terms:], axis=1, keepdims=True)
        reduced = jnp.concatenate([pad_to(short[terms:, :terms], terms + extra), unexplained], 1)
        library = jnp.pad(short[:terms, :terms], ((0, extra), (0, extra + 1)))
        library += (
            jnp.eye(*library.shape, dtype=short.dtype)
            * (jnp.arange(len(library)) >= terms)[:, None]
        )
        library = jnp.broadcast_to(library, (len(targets), *library.shape))
        return Factor(
            jnp.concatenate([library, reduced[:, None]], axis=1),
            jnp.pad(lengths[:terms], (0, extra), constant_values=1),
            lengths[terms:],
            jnp.int32(terms),
        )

    @property
    def units(self) -> Float[Array, "equations terms"]:
        """What turns a coefficient of the scaled problem into one of the original."""
        return self.target_norms[:, None] / self.column_norms


class Subset(NamedTuple):
    """The least-squares fit of one set of terms, and all that is needed to score its neighbours.

    Only `of` and `neighbours` need a single set. The rest also takes one for each equation.
    """

    support: Bool[Array, " terms"]
    coefficients: Float[Array, " terms"]
    rss: Float[Array, ""]
    log_det: Float[Array, ""]
    """log det ΘᵀΘ over the support."""
    dual: Float[Array, "terms terms"]
    """Rows whose inner products give (ΘᵀΘ)⁻¹ over the support; zero outside it."""
    regressions: Float[Array, "terms terms"]
    """Element [i, j] is the coefficient of chosen term i when column j is fitted."""
    outside: Float[Array, "terms+1 terms+1"]
    """The part of each column, and of the target, that the support cannot explain."""

    @staticmethod
    def of(problem: Float[Array, "terms+1 terms+1"], support: Bool[Array, " terms"]) -> "Subset":
        terms, size = len(support), jnp.sum(support)
        # With the chosen columns first, the factor's leading block is their own.
        rank = jnp.where(support, jnp.cumsum(support), size + jnp.cumsum(~support)) - 1
        rank = jnp.append(rank, terms)
        order = jnp.argmax(rank == jnp.arange(terms + 1)[:, None], axis=1)
        short = triangularise(problem[order])
        chosen = jnp.arange(terms) < size
        identity = jnp.eye(terms, dtype=problem.dtype)
        leading = jnp.where(chosen[:, None], short[:terms, :terms], identity)
        dual = (lower_inverse(leading) * chosen).T[rank[:-1]]
        short = short[rank]
        fitted = dual @ short[:, :terms].T
        outside = short * jnp.append(~chosen, True)
        return Subset(
            support=support,
            coefficients=fitted[:, -1],
            rss=jnp.sum(outside[-1] ** 2),
            log_det=jnp.sum(log(jnp.diagonal(leading) ** 2)),
            dual=dual,
            regressions=fitted[:, :-1],
            outside=outside,
        )

    @property
    def variances(self) -> Float[Array, " terms"]:
        """The coefficients' variances under unit noise on each row."""
        return (self.dual**2).sum(axis=-1)

    def undamped(self, ridge: float) -> Float[Array, " terms"]:
        """The coefficients after one step of refinement, which removes the ridge's bias."""
        along = self.coefficients[..., None, :] @ self.dual
        return self.coefficients + ridge**2 * (self.dual * along).sum(axis=-1)

    @property
    def likeness(self) -> Float[Array, "terms terms"]:
        """The squared correlation of chosen term i with term j, given the other chosen terms."""
        variance, chosen = self.variances[..., None], self.support[..., None, :]
        novelty = (self.outside[..., None, :-1, :] ** 2).sum(axis=-1)
        shared = xp.where(chosen, self.dual @ self.dual.mT, self.regressions) ** 2
        whole = xp.where(chosen, variance * variance.mT, variance * novelty + shared)
        return divide(shared, whole) * (1 - xp.eye(chosen.shape[-1], dtype=shared.dtype))

    def neighbours(self) -> tuple[Float[Array, "terms+1 terms+1"], Float[Array, "terms+1 terms+1"]]:
        """The RSS, and the factor on det ΘᵀΘ, after dropping term i and adding term j.

        The last index stands for no term. Entries for impossible moves are meaningless.
        """
        variance = jnp.append(jnp.where(self.support, self.variances, 1), 1)[:, None]
        novelty = jnp.append(jnp.where(self.support, 1, jnp.sum(self.outside[:-1] ** 2, axis=1)), 1)
        alignment = jnp.append(self.outside[:-1] @ self.outside[-1], 0)
        coefficient = jnp.append(self.coefficients, 0)[:, None]
        regression = jnp.pad(self.regressions, (0, 1))
        # Add j, then drop i from the larger model: neither step subtracts large numbers.
        added = alignment / novelty
        variance = variance + regression**2 / novelty
        rss = self.rss - added * alignment + (coefficient - regression * added) ** 2 / variance
        return jnp.maximum(rss, 0), novelty * variance


def refit(
    columns: Float[Array, "terms rows"],
    targets: Float[Array, "equations rows"],
    factor: Factor,
    subsets: Subset,
) -> Float[Array, "equations terms"]:
    """The coefficients of each equation's subset, differentiable in `columns` and `targets`.

    One step of iterative refinement on the tall problem removes the ridge's bias. Written as a
    linear solve, the same step gives exact derivatives without differentiating a factorisation.
    """
    columns = columns / factor.column_norms[:, None]
    residuals = targets / factor.target_norms[:, None] - subsets.coefficients @ columns

    def normal(v: Array) -> Array:
        return subsets.support * ((v * subsets.support) @ columns @ columns.T)

    def solve(_: object, v: Array) -> Array:
        return jnp.einsum("eik,ek->ei", subsets.dual, jnp.einsum("eik,ei->ek", subsets.dual, v))

    gradient = subsets.support * inner_products(residuals, columns)
    step = jax.lax.custom_linear_solve(normal, gradient, solve, symmetric=True)
    return jnp.where(subsets.support, (subsets.coefficients + step) * factor.units, 0)
