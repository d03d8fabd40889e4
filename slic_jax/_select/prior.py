"""Prior knowledge of the coefficients, and regression under it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .criteria import Criterion
from .parameters import regress_with_parameters
from .regression import Fit, Rows
from .search import AbstractSearch, Rules


class Prior(NamedTuple):
    """Which terms the search may and must use, which are fixed, and how elaborate each is."""

    allowed: Bool[ArrayLike, "equations terms"]
    required: Bool[ArrayLike, "equations terms"]
    fixed: Float[ArrayLike, "equations terms"]
    """Coefficients that are given. Their terms are not `allowed`."""
    degrees: Float[ArrayLike, " terms"]

    def rules(self) -> Rules:
        allowed = jnp.asarray(self.allowed)
        return Rules(
            allowed, jnp.asarray(self.required), jnp.broadcast_to(self.degrees, allowed.shape)
        )

    def regress(
        self,
        rows_at: Callable[[Float[Array, " parameters"]], Rows],
        bounds: Sequence[tuple[float, float]],
        criterion: Criterion,
        search: AbstractSearch,
    ) -> Fit:
        """Fit what the fixed terms leave unexplained."""
        fixed = jnp.asarray(self.fixed)

        def remainder_at(parameters: Array) -> Rows:
            rows = rows_at(parameters)
            return eqx.tree_at(lambda r: r.targets, rows, rows.targets - fixed @ rows.columns)

        limits = jnp.array(bounds, fixed.dtype).reshape(-1, 2)
        fit = regress_with_parameters(remainder_at, limits, self.rules(), criterion, search)
        return fit.replace(coefficients=fit.coefficients + fixed.T)
