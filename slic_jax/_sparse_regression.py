"""Sparse regression on a matrix that the user built."""

from collections.abc import Iterable
from typing import Any

import jax
from jaxtyping import Array, Float

from ._data import arguments
from ._model.model import Model
from ._runtime.modes import xp
from ._runtime.precision import precision_for
from ._runtime.programs import staged
from ._select.criteria import Criterion
from ._select.regression import Rows, Selection, regress
from ._select.result import Fit
from ._select.score import Rules
from ._select.search import AbstractSearch, BestSubset
from ._terms.basis import bind
from ._terms.library import Polynomial
from ._terms.scope import Scope


def _rows(theta: Array, y: Array, _: Array) -> Rows:
    return Rows(theta.T, y.T, len(y))


@staged
def _regress(
    theta: Float[Array, "rows terms"],
    y: Float[Array, "rows equations"],
    criterion: Criterion,
    search: AbstractSearch,
) -> Fit:
    zeros = xp.zeros((y.shape[1], theta.shape[1]), theta.dtype)
    selection = Selection.by_criterion(Rules(zeros == 0, zeros != 0, zeros), criterion, search)
    return regress(jax.tree_util.Partial(_rows, theta, y), zeros[0, :0], selection)


def sparse_regression(
    theta: Any,
    y: Any,
    *,
    criterion: str | Criterion = "slic",
    search: AbstractSearch = BestSubset(),
    terms: Iterable[str] | None = None,
) -> Model:
    """Find the few columns of `theta` that explain each column of `y`.

    Args:
        theta: The library, of shape `(rows, terms)`. It may be rank deficient.
        y: The targets, of shape `(rows,)` or `(rows, equations)`.
        criterion: `"slic"`, `"aic"`, `"aicc"`, `"hqic"`, `"bic"`, `"kic"`, `"bc"`, or a function
            of a `Candidate` that returns its score.
        search: `BestSubset()`, `ThresholdSweep()`, `STLSQ(threshold)` or `Lasso(alpha)`.
        terms: A name for each column of `theta`.

    Returns:
        A model with coefficients of shape `(terms, equations)`. Nothing is known here about the
        noise, so adequacy is not judged.
    """
    if terms is None and arguments.is_table(theta):
        terms = map(str, theta.columns)
    theta, y = arguments.numbers(theta, "theta"), arguments.numbers(y, "y")
    if theta.ndim != 2 or 0 in theta.shape:
        raise ValueError(
            f"theta must have shape (rows, terms) and not be empty; it has shape {theta.shape}."
        )
    if y.ndim not in (1, 2) or len(y) != len(theta) or not y.size:
        hint = " One of them may be transposed." if set(y.shape) & set(theta.shape) else ""
        raise ValueError(
            f"y must have the {len(theta)} rows of theta; it has shape {y.shape}.{hint}"
        )
    if len(y) < 3:
        raise ValueError(f"theta is too short: it needs at least 3 rows and has {len(y)}.")
    arguments.require_finite(theta, "theta")
    arguments.require_finite(y, "y")
    y = y.reshape(len(y), -1)
    columns = (f"theta{i}" for i in range(theta.shape[1])) if terms is None else terms
    scope = Scope(arguments.distinct_names(columns, theta.shape[1], "columns of theta"))
    basis = bind(Polynomial(1, constant=False), scope)
    options = arguments.selection(criterion, search)
    with precision_for(theta, y, search) as precision:
        fit = precision.hand_back(_regress(*precision.cast((theta, y)), *options))
    return Model(fit, basis, arguments.default_names("y", y.shape[1]), ())
