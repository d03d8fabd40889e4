"""Choose a kernel's terms and fractal dimension from rows that are linear in the kernel."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.arrays import divide, log, magnitude
from .._select.chart import RowsAt
from .._select.criteria import Candidate, Criterion, slic
from .._select.least_squares import tolerance
from .._select.parameters import Chosen, regress_with_parameters
from .._select.regression import Fit, Rows, regress
from .._select.search import AbstractSearch, Choice, Rules
from .._terms.basis import Basis
from .terms import MECHANISMS, term_tables

# On the scale of −2 log likelihood: a named mechanism is favoured over a bare formula by 100 to 1.
_UNNAMED = 2 * math.log(100)
# Clusters do have a fractal dimension, so a kernel that depends on it pays only for two sigma.
_DIMENSION = 4.0
_PROFILE_POINTS = 64


class Finding(NamedTuple):
    """A fit, with what the notes on a kernel need."""

    fit: Fit
    contrasts: Float[Array, " terms"]
    """The rise in −2 log likelihood if a term alone, at its best df, replaces the fit."""
    escaped: Float[Array, ""]
    """The largest share of a run's mass that grew out of the sizes observed."""


class Selector(eqx.Module):
    """The candidate terms over the observed sizes, and the way to choose among them.

    Rows that are costly to make are made once, for each term at a few fractal dimensions (the
    nodes), and interpolated from there.
    """

    search: AbstractSearch
    basis: Basis = eqx.field(static=True)
    criterion: Criterion = eqx.field(static=True)
    sizes: int = eqx.field(static=True)

    @property
    def nodes(self) -> np.ndarray:
        """Chebyshev points in 1/df, enough to interpolate size ** (4/df) to five digits."""
        low, high = self.basis.bounds[0]
        count = math.ceil(6 + 3 * math.log(self.sizes) * (1 / low - 1 / high))
        return 1 / np.interp(np.polynomial.chebyshev.chebpts1(count), (-1, 1), (1 / high, 1 / low))

    def tables(self, df: Array) -> Float[Array, "terms sizes sizes"]:
        """The terms, each divided by its `units` so that all are of order one."""
        return term_tables(self.basis, self.sizes, df) / self.units(df.dtype)[:, None, None]

    def units(self, dtype: jnp.dtype) -> Float[Array, " terms"]:
        middle = jnp.asarray(np.median(self.nodes), dtype)
        return magnitude(term_tables(self.basis, self.sizes, middle).reshape(-1, self.sizes**2))

    def node_tables(self, dtype: jnp.dtype) -> Float[Array, "nodes*terms sizes sizes"]:
        tables = jax.vmap(self.tables)(jnp.asarray(self.nodes, dtype))
        return tables.reshape(-1, self.sizes, self.sizes)

    def interpolate(self, values: Float[Array, "nodes*terms n"], df: Array) -> Array:
        """From values for each of `node_tables` to those of each term at `df`."""
        x = 1 / self.nodes
        others = ~np.eye(len(x), dtype=bool)
        gaps = np.where(others, x[:, None] - x, 1).astype(df.dtype)
        weights = jnp.prod(jnp.where(others, (1 / df - x.astype(df.dtype)) / gaps, 1), axis=1)
        return jnp.tensordot(weights, values.reshape(len(x), len(self.basis.terms), -1), 1)

    def kernel(self, fit: Fit) -> Float[Array, "sizes sizes"]:
        return jnp.tensordot(fit.coefficients[:, 0], self.tables(fit.parameters[0]), 1)

    def blank(self, dtype: jnp.dtype) -> Finding:
        """A failed finding, from which a loop can start without compiling its body twice."""
        terms = len(self.basis.terms)
        rows = Rows(jnp.zeros((terms, 1), dtype), jnp.zeros((1, 1), dtype), jnp.ones((), dtype))
        choice = Choice(jnp.zeros((1, terms), bool), jnp.zeros((1, terms + 1), dtype))
        shapes = jax.eval_shape(
            lambda: regress(rows, Rules.none(1, terms, dtype), slic, Chosen(choice))
        )
        one = jnp.ones(1, dtype)
        fit = jax.tree.map(jnp.zeros_like, shapes).replace(parameters=one, parameter_errors=one)
        return Finding(fit, jnp.zeros(terms, dtype), jnp.zeros((), dtype))

    def choose(self, rows_at: RowsAt, dtype: jnp.dtype) -> Fit:
        """The best kernel that is nowhere negative, with coefficients for `tables`."""
        rows = rows_at(jnp.asarray(self.nodes[:1], dtype)).count
        unnamed = np.array([name not in MECHANISMS for name in self.basis.names])
        unnamed &= np.sum(~unnamed) > 1  # The constant alone is no menu of mechanisms.
        # The score multiplies the error by exp(cost / 1000).
        cost = jnp.asarray(1e3 * _UNNAMED * unnamed, dtype) / jax.lax.stop_gradient(rows)
        # No aggregation at all shows as a coefficient within its error of zero.
        criterion = lambda c: jnp.where(c.k > 1, self.criterion(c), jnp.inf)

        def fitted(allowed: Array) -> Fit:
            rules = Rules(allowed[None], jnp.zeros((1, len(allowed)), bool), cost[None])
            bounds = jnp.array(self.basis.bounds, dtype)
            fit = regress_with_parameters(
                rows_at, bounds, rules, criterion, self.search, _DIMENSION
            )
            # The mechanisms are sums of the components by design, which is not worth a note.
            return fit.replace(relations=jnp.zeros_like(fit.relations))

        everything = jnp.ones(len(unnamed), bool)
        captured, static = eqx.partition(
            eqx.filter_closure_convert(fitted, everything), eqx.is_array
        )
        last = lambda captured: self._until_nonnegative(eqx.combine(captured, static), dtype)
        # Derivatives are those of the last attempt alone.
        run = jax.custom_jvp(lambda captured: last(captured)[0])

        @run.defjvp
        def _(primals: tuple, tangents: tuple) -> tuple[Fit, Fit]:
            allowed = last(*primals)[1]
            return jax.jvp(lambda c: eqx.combine(c, static)(allowed), primals, tangents)

        return run(captured)

    def _until_nonnegative(
        self, fitted: Callable[[Array], Fit], dtype: jnp.dtype
    ) -> tuple[Fit, Array]:
        """Bar the term most to blame for a negative rate and fit again, until there is none."""

        def attempt(state: tuple) -> tuple:
            allowed = state[2]
            fit = fitted(allowed)
            parts = fit.coefficients * self.tables(fit.parameters[0]).reshape(len(allowed), -1)
            depth = divide(jnp.sum(parts, axis=0), jnp.sum(jnp.abs(parts), axis=0))
            culprit = jnp.argmin(parts[:, jnp.argmin(depth)])
            negative = allowed[culprit] & (jnp.min(depth) < -tolerance(depth))
            return fit, allowed, allowed.at[culprit].set(False), negative

        everything = jnp.ones(len(self.basis.terms), bool)
        start = self.blank(dtype).fit, everything, everything, jnp.array(True)
        return jax.lax.while_loop(lambda state: state[-1], attempt, start)[:2]

    def contrasts(self, rows_at: RowsAt, fit: Fit) -> Float[Array, " terms"]:
        def alone(df: Array) -> Array:
            rows = rows_at(df[None])
            target = rows.targets[0]
            scale = divide(jnp.maximum(rows.columns @ target, 0), jnp.sum(rows.columns**2, axis=1))
            rss = jnp.sum((target - scale[:, None] * rows.columns) ** 2, axis=1)
            level = lambda squares: log(jnp.maximum(squares, jnp.square(rows.floor)))
            return jnp.multiply(rows.count, level(rss) - level(fit.residual**2))

        grid = jnp.linspace(*self.basis.bounds[0], _PROFILE_POINTS, dtype=fit.residual.dtype)
        return jax.lax.stop_gradient(jnp.min(jax.lax.map(alone, grid), axis=0))


def capped_slic(c: Candidate) -> Array:
    """SLIC, but charging at most 2 log n for a term.

    SLIC asks each term to remove a fixed share of the residual. That guards against misfit, which
    leaves few independent rows, but with a thousand it would drop a mechanism that is plain to see.
    """
    capped = c.n * jnp.log(c.mse) + 2 * jnp.log(jnp.maximum(c.n, 100)) * c.k
    return jnp.minimum(slic(c), capped)
