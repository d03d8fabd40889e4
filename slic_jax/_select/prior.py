"""Prior knowledge of the coefficients, and regression under it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
from jaxtyping import Array, ArrayLike, Bool, Float

from .._runtime.modes import xp
from .._terms.basis import Basis
from .criteria import Criterion
from .parameters import Estimates, regress_at, regress_with_parameters
from .regression import Rows, RowsAt, Selection, as_pytree
from .result import Fit
from .score import Rules
from .search import AbstractSearch, Chosen
from .survey import surveyed


class Prior(NamedTuple):
    """Which terms the search may and must use, which are fixed, and how elaborate each is."""

    allowed: Bool[ArrayLike, "equations terms"]
    required: Bool[ArrayLike, "equations terms"]
    fixed: Float[ArrayLike, "equations terms"]
    """Coefficients that are given. Their terms are not `allowed`."""
    degrees: Float[ArrayLike, " terms"]
    estimates: Estimates | None = None

    def rules(self) -> Rules:
        allowed = xp.asarray(self.allowed)
        degrees = xp.broadcast_to(self.degrees, allowed.shape)
        return Rules(allowed, xp.asarray(self.required), degrees)

    def regress(
        self, rows_at: RowsAt, bounds: Sequence[tuple[float, float]], selection: Selection
    ) -> Fit:
        """Fit what the fixed terms leave unexplained."""
        fixed = xp.asarray(self.fixed)
        remainder_at = jax.tree_util.Partial(_remainder, as_pytree(rows_at), fixed)
        limits = xp.array(bounds, fixed.dtype).reshape(-1, 2)
        if self.estimates is not None:
            fit = regress_at(remainder_at, self.estimates, selection)
        else:
            fit = regress_with_parameters(remainder_at, limits, selection)
            if len(bounds) and not isinstance(selection.search, Chosen):
                fit = surveyed(fit, remainder_at, limits)
        return fit.replace(coefficients=fit.coefficients + fixed.T)


def _remainder(rows_at: RowsAt, fixed: Array, parameters: Array) -> Rows:
    rows = rows_at(parameters)
    return rows._replace(targets=rows.targets - fixed @ rows.columns)


class Task(NamedTuple):
    """What to look for, and how to choose."""

    basis: Basis
    """The terms without the user's names, which must not reach a compiled program."""
    prior: Prior
    criterion: Criterion
    search: AbstractSearch

    def regress(self, rows_at: RowsAt, selection: Selection | None = None) -> Fit:
        """By default the criterion decides."""
        own = selection or Selection.by_criterion(self.prior.rules(), self.criterion, self.search)
        return self.prior.regress(rows_at, self.basis.bounds, own)

    def only_dropping(self, exact: Bool[ArrayLike, " equations"], fit: Fit) -> "Task":
        """Where `fit` is exact only numerical error is left to explain, so no term may be added."""
        allowed = self.prior.allowed & (fit.support | ~xp.asarray(exact)[:, None])
        return self._replace(prior=self.prior._replace(allowed=allowed))
