"""Choose a kernel's terms and fractal dimension from rows that are linear in the kernel."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._fit.loop import Start
from .._numerics.arrays import divide, log, magnitude
from .._runtime.derivatives import with_derivative_of, without_derivative
from .._select.criteria import Fixed
from .._select.least_squares import tolerance
from .._select.parameters import regress_with_parameters
from .._select.prior import Task
from .._select.regression import RowsAt, Selection
from .._select.result import Fit
from .._select.score import TIE_BREAK, Rules
from .._select.search import AbstractSearch, Chosen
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

    task: Task
    sizes: int = eqx.field(static=True)
    by_evidence: bool = eqx.field(static=True)

    @property
    def basis(self) -> Basis:
        return self.task.basis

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

    def start(self, state: Any, dtype: jnp.dtype) -> Start:
        blank = Fit.blank(len(self.basis.terms), 1, jnp.ones(1, dtype))
        return Start(state, blank, held=not self.by_evidence)

    def choose(self, rows_at: RowsAt, selection: Selection) -> Fit:
        """The best kernel that is nowhere negative, with coefficients for `tables`."""
        rules, dtype = selection.rules, selection.rules.cost.dtype
        rows = jax.lax.stop_gradient(rows_at(jnp.asarray(self.nodes[:1], dtype)).independent)
        unnamed = np.array([name not in MECHANISMS for name in self.basis.names])
        unnamed &= np.sum(~unnamed) > 1  # The constant alone is no menu of mechanisms.
        surcharge = jnp.asarray(_UNNAMED * unnamed, dtype)
        cost = jnp.where(
            selection.by_evidence, rules.cost + surcharge, surcharge / TIE_BREAK / rows
        )
        # No aggregation at all shows as a coefficient within its error of zero.
        criterion = Fixed(lambda c, own=selection.criterion: jnp.where(c.k > 1, own(c), jnp.inf))
        bounds = jnp.array(self.basis.bounds, dtype)

        def fitted(allowed: Array, search: AbstractSearch = selection.search) -> Fit:
            own = Selection(
                Rules(allowed[None], rules.required, cost), criterion, search, selection.by_evidence
            )
            fit = regress_with_parameters(rows_at, bounds, own, _DIMENSION)
            # The mechanisms are sums of the components by design, which is not worth a note.
            return fit.replace(relations=jnp.zeros_like(fit.relations))

        if isinstance(selection.search, Chosen):
            return fitted(rules.allowed[0])
        fit = without_derivative(lambda: self._until_nonnegative(fitted, dtype))
        law = lambda fit: (fit.coefficients, fit.parameters)
        held = lambda: law(fitted(rules.allowed[0], Chosen(fit.support, fit.parameters)))
        coefficients, parameters = with_derivative_of(held, law(fit))
        return fit.replace(coefficients=coefficients, parameters=parameters)

    def _until_nonnegative(self, fitted: Callable[[Array], Fit], dtype: jnp.dtype) -> Fit:
        """Bar the term most to blame for a negative rate and fit again, until there is none."""

        def attempt(state: tuple) -> tuple:
            allowed = state[1]
            fit = fitted(allowed)
            parts = fit.coefficients * self.tables(fit.parameters[0]).reshape(len(allowed), -1)
            depth = divide(jnp.sum(parts, axis=0), jnp.sum(jnp.abs(parts), axis=0))
            culprit = jnp.argmin(parts[:, jnp.argmin(depth)])
            negative = allowed[culprit] & (jnp.min(depth) < -tolerance(depth))
            return fit, allowed.at[culprit].set(False), negative

        everything = jnp.ones(len(self.basis.terms), bool)
        start = self.start(None, dtype).fit, everything, jnp.array(True)
        return jax.lax.while_loop(lambda state: state[-1], attempt, start)[0]

    def contrasts(self, rows_at: RowsAt, fit: Fit) -> Float[Array, " terms"]:
        def alone(df: Array) -> Array:
            rows = rows_at(df[None])
            target = rows.targets[0]
            scale = divide(jnp.maximum(rows.columns @ target, 0), jnp.sum(rows.columns**2, axis=1))
            rss = jnp.sum((target - scale[:, None] * rows.columns) ** 2, axis=1)
            level = lambda squares: log(jnp.maximum(squares, jnp.square(rows.floor)))
            return jnp.multiply(rows.independent, level(rss) - level(fit.residual**2))

        grid = jnp.linspace(*self.basis.bounds[0], _PROFILE_POINTS, dtype=fit.residual.dtype)
        return jax.lax.stop_gradient(jnp.min(jax.lax.map(alone, grid), axis=0))
