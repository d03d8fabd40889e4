"""Regression on a library whose terms hold bounded unknown constants."""

from collections.abc import Callable

from jaxtyping import Array, Float

from .criteria import Criterion
from .regression import Fit, Rows, regress
from .search import AbstractSearch, Rules


def regress_with_parameters(
    rows_at: Callable[[Float[Array, " parameters"]], Rows],
    bounds: Float[Array, "parameters 2"],
    rules: Rules,
    criterion: Criterion,
    search: AbstractSearch,
) -> Fit:
    """Choose the terms and the constants inside them together."""
    if len(bounds):
        raise NotImplementedError
    return regress(rows_at(bounds[:, 0]), rules, criterion, search)
