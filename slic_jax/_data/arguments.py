"""Turn what users hold into plain arrays and checked options, or say what is wrong with it."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from .._checks import in_order, suggestion
from .._runtime.precision import is_traced, namespace
from .._select.criteria import CRITERIA, Criterion, Fixed, OneOf
from .._select.search import AbstractSearch, BestSubset
from .._select.thresholding import ThresholdSweep

METHODS = ("auto", "weak", "paper")
_BEST_SUBSET = BestSubset()


def is_table(value: Any) -> bool:
    """Whether this is a pandas DataFrame or Series, found without importing pandas."""
    return hasattr(value, "to_numpy") and hasattr(value, "iloc")


def numbers(value: Any, argument: str, complex_allowed: bool = False) -> Any:
    """A floating array with NaN for masked or absent cells. Traced values pass through."""
    if is_traced(value):
        array = value
    elif isinstance(value, list | tuple) and namespace(value) is not np:
        array = namespace(value).asarray(value)
    else:
        array = _concrete_numbers(value, argument)
    if array.dtype.kind == "c" and not complex_allowed:
        raise TypeError(f"{argument} is complex. Pass its real and imaginary parts as two columns.")
    return array


def _concrete_numbers(value: Any, argument: str) -> np.ndarray:
    if (type(value), getattr(value, "dtype", None)) == (np.ndarray, float):
        return value
    if value is None:
        raise TypeError(f"{argument} must hold numbers; got None.")
    if is_table(value):
        for name, dtype in value.dtypes.items() if value.ndim == 2 else [(value.name, value.dtype)]:
            if dtype.kind in "Mm":
                raise TypeError(
                    f"{argument}: the column {name!r} holds times. Make it the index, or pass it "
                    "as t."
                )
        value = (
            value.astype(object).where(value.notna(), np.nan).infer_objects()
            if value.isna().any(axis=None)
            else value
        )
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{argument} has rows of different lengths.") from error
    if array.dtype.kind == "O":
        for cell in array.flat:
            if (
                cell is not None
                and not np.issubdtype(np.asarray(cell).dtype, np.number)
                and not hasattr(cell, "as_integer_ratio")
            ):
                raise TypeError(f"{argument} must hold numbers; it holds {cell!r}.")
    elif array.dtype.kind not in "biufcV":
        raise TypeError(f"{argument} must hold numbers; it holds {array.dtype.name} values.")
    array = array.astype(complex if array.dtype.kind == "c" else float, copy=False)
    return np.asarray(np.ma.filled(array, np.nan))


def first_index(flags: np.ndarray) -> str:
    """The position of the first true flag, as it would be written in brackets."""
    return ", ".join(str(i) for i in np.unravel_index(np.argmax(flags), flags.shape))


def require_finite(array: Any, argument: str, holes_allowed: bool = False) -> None:
    if is_traced(array):
        return
    bad = np.isinf(array) if holes_allowed else ~np.isfinite(array)
    if bad.any():
        advice = " Mark a missing value with NaN." if holes_allowed else ""
        raise ValueError(
            f"{argument}[{first_index(bad)}] is {array[bad][0]}, which is not finite.{advice}"
        )


def distinct_names(names: str | Iterable[str], count: int, what: str) -> tuple[str, ...]:
    """Check `names` for `count` things, such as states or fields."""
    names = in_order(names, "names")
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise TypeError(f"names must be non-empty strings; got {names!r}.")
    if len(names) != count:
        raise ValueError(f"names has {len(names)} entries, but the number of {what} is {count}.")
    require_distinct(names)
    return tuple(map(str, names))


def require_distinct(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"names: {name!r} is used for two variables.")


def default_names(letters: str, count: int) -> tuple[str, ...]:
    """One letter each, or the first letter numbered when there are too few."""
    return (
        tuple(letters[:count])
        if count <= len(letters)
        else tuple(f"{letters[0]}{i}" for i in range(count))
    )


def one_of(value: Any, choices: Iterable[str], argument: str) -> str:
    choices = tuple(choices)
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{argument} cannot be {value!r}. {suggestion(str(value), choices)}")
    return value.lower()


def selection(
    criterion: str | Criterion, search: Any, method: str = "auto"
) -> tuple[Criterion, AbstractSearch]:
    """The criterion and the search, both as pytrees. `method` sets the default search."""
    if search is None:
        search = ThresholdSweep() if method == "paper" else _BEST_SUBSET
    if not isinstance(search, AbstractSearch):
        raise TypeError(
            "search must be BestSubset(), ThresholdSweep(), STLSQ(threshold) or Lasso(alpha); got "
            f"{search!r}."
        )
    if isinstance(criterion, OneOf):
        return criterion, search
    return Fixed(criterion_from(criterion)), search


def criterion_from(criterion: str | Criterion) -> Criterion:
    return criterion if callable(criterion) else CRITERIA[one_of(criterion, CRITERIA, "criterion")]


def derivative_order(order: Any) -> int:
    if isinstance(order, bool) or order not in (1, 2):
        raise ValueError(f"order must be 1 or 2; got {order!r}.")
    return int(order)


def random_key(key: Any) -> Any:
    """One JAX key, of either style, or None."""
    try:
        if key is None or jax.random.key_data(key).ndim == 1:
            return key
    except TypeError:
        pass
    raise TypeError(f"key must be one JAX key, such as jax.random.key(0); got {key!r}.")
