"""Parameters inside a fixed set of terms, with the coefficients solved for at each value.

Parameters are shares of their ranges here, so all lie between zero and one.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._numerics.arrays import epsilon, magnitude, root
from .._numerics.lapack import inverse
from .least_squares import Factor, Subset, refit, tolerance
from .regression import RowsAt

_MOST_STEPS = 30
# Curvature that keeps a flat direction from being singular: a standard error of 100 ranges.
_DAMPING = 1e-4


class Linearisation(NamedTuple):
    """A profile near one point. The slope and information are those of half the deviance."""

    deviance: Float[Array, ""]
    slope: Float[Array, " parameters"]
    information: Float[Array, "parameters parameters"]
    drift: Float[Array, "equations terms parameters"]
    """The derivatives of the coefficients."""

    @property
    def covariance(self) -> Float[Array, "parameters parameters"]:
        """The inverse of the information, in which no variance exceeds the square of the range."""
        return inverse(_damped(self.information, 1))

    @property
    def carried_errors(self) -> Float[Array, "equations terms"]:
        """The standard errors that the parameters' uncertainty passes on to the coefficients."""
        unit = magnitude(self.drift)
        drift = self.drift / unit[..., None]
        return unit * root(jnp.sum((drift @ self.covariance) * drift, axis=-1))


class Profile(NamedTuple):
    """The best fit of the terms in `support`, as a function of the parameters."""

    rows_at: RowsAt
    support: Bool[Array, "equations terms"]

    def _solve(self, point: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """Residuals in units of their noise, coefficients, the deviance and that noise's share."""
        rows = self.rows_at(point)
        factor = Factor.of(rows.columns, rows.targets)
        subsets = jax.vmap(Subset.of)(factor.problems, self.support)
        coefficients = refit(rows.columns, rows.targets, factor, subsets)
        residuals = (rows.targets - coefficients @ rows.columns) / factor.target_norms[:, None]
        rss = jnp.sum(residuals**2, axis=1) + tolerance(residuals) ** 2
        spare = jnp.maximum(rows.independent - jnp.sum(self.support, axis=1), 1).astype(rss.dtype)
        deviance = spare @ (jnp.log(rss) + 2 * jnp.log(factor.target_norms))
        return (residuals, coefficients), (deviance, spare / rss)

    def deviance(self, point: Array) -> Float[Array, ""]:
        """−2 log likelihood, with each equation's noise level unknown."""
        return self._solve(point)[1][0]

    def linearised(self, point: Array) -> Linearisation:
        def solve(point: Array) -> tuple:
            (residuals, coefficients), rest = self._solve(point)
            return (residuals, coefficients), (residuals, *rest)

        (jacobian, drift), (residuals, deviance, weights) = jax.jacfwd(solve, has_aux=True)(point)
        weighted = weights[:, None, None] * jacobian
        return Linearisation(
            deviance,
            jnp.einsum("erp,er->p", weighted, residuals),
            jnp.einsum("erp,erq->pq", weighted, jacobian),
            drift,
        )

    def polish(self, start: Float[Array, " parameters"]) -> tuple[Array, Linearisation]:
        """The nearby minimum within the bounds, by Gauss–Newton steps under a line search."""
        import optax  # Slow to import, and only libraries with parameters need it.

        rounding = epsilon(start)
        inside = lambda point: optax.projections.projection_box(point, 0, 1)
        # The tolerance lets the last steps through, whose gain is lost in rounding.
        line_search = optax.scale_by_backtracking_linesearch(
            12, decrease_factor=0.3, increase_factor=jnp.inf, atol=rounding**0.5
        )

        def step(state: tuple) -> tuple:
            point, _, _, count = state
            here = self.linearised(point)
            pinned = ((point <= 0) & (here.slope > 0)) | ((point >= 1) & (here.slope < 0))
            direction = -jnp.nan_to_num(_solve_among(~pinned, here.information, here.slope))
            update: Any = line_search.update(
                direction, line_search.init(point), point, value=here.deviance,
                grad=jnp.zeros_like(point), value_fn=lambda p: self.deviance(inside(p)),
            )[0]  # fmt: skip
            moved: Any = inside(point + update)
            change = moved - point
            significant = change @ here.information @ change > rounding
            return moved, here, significant & (jnp.max(jnp.abs(change)) > 4 * rounding), count + 1

        shapes = jax.eval_shape(self.linearised, start)
        blank = jax.tree.map(jnp.zeros_like, shapes)
        unfinished = lambda state: state[2] & (state[3] < _MOST_STEPS)
        return jax.lax.while_loop(unfinished, step, (start, blank, True, 0))[:2]

    def following(self, minimum: Float[Array, " parameters"]) -> Float[Array, " parameters"]:
        """`minimum`, with the derivatives that keep it a minimum as the data moves."""
        free = (minimum > 0) & (minimum < 1)
        return jax.lax.custom_root(
            jax.grad(self.deviance),
            minimum,
            lambda _, solved: solved,
            lambda hessian, v: _solve_among(free, jax.jacfwd(hessian)(minimum), v),
        )


def _damped(matrix: Float[Array, "n n"], damping: float) -> Float[Array, "n n"]:
    """Add to the diagonal, by no less than rounding would lose."""
    return matrix + jnp.diag(damping + 10 * epsilon(matrix) * jnp.abs(jnp.diagonal(matrix)))


def _solve_among(free: Bool[Array, " n"], matrix: Array, vector: Array) -> Float[Array, " n"]:
    """Solve the damped system in the free coordinates, and give zero in the others."""
    identity = jnp.eye(len(free), dtype=matrix.dtype)
    kept = jnp.where(free & free[:, None], _damped(matrix, _DAMPING), identity)
    return inverse(kept) @ (free * vector)
