"""Kernel terms: formulas in the sizes i and j, the radii a and b, and the named mechanisms."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._data import arguments
from .._terms.basis import Basis, bind
from .._terms.expression import ARRAYS, Algebra, interpret
from .._terms.library import Library, Terms
from .._terms.parsing import parse
from .._terms.scope import Scope, bounded

MECHANISMS = {
    "constant": "1",
    "brownian": "2 + a/b + b/a",
    "shear": "(a + b)**3",
    "sedimentation": "(a + b)**3*abs(a - b)",
}
RADII = {"a": "i**(1/df)", "b": "j**(1/df)"}
# The SLIC paper's 14 components. A symmetric kernel gives each the same coefficient as its mirror
# image, so those six pairs are joined.
_COMPONENTS = (
    "constant", "abs(a - b)", "a + b", "a/b + b/a", "a**3 + b**3", "a**2*b + a*b**2",
    "abs(a - b)*(a**3 + b**3)", "abs(a - b)*(a**2*b + a*b**2)",
)  # fmt: skip
LIBRARIES = {
    "all": Terms(*MECHANISMS, *_COMPONENTS),
    "mechanisms": Terms(*MECHANISMS),
    "components": Terms(*_COMPONENTS),
}
MOST_KERNEL_TERMS = 40
_LEAST_DIMENSION = 0.5
_DEFINITIONS = {name: parse(text) for name, text in (RADII | MECHANISMS).items()}


def kernel_basis(library: str | Library, fractal_dimension: Sequence[float]) -> Basis:
    """The library's terms, with the fractal dimension as their one parameter."""
    df = bounded("df", fractal_dimension, "fractal_dimension")
    if df.low < _LEAST_DIMENSION:
        raise ValueError(
            f"fractal_dimension: the lower bound must be at least {_LEAST_DIMENSION}; got {df.low}."
        )
    if isinstance(library, str):
        library = LIBRARIES[arguments.one_of(library, LIBRARIES, "library")]
    if isinstance(library, Library) and library.unknowns():
        raise ValueError(
            f"library declares the parameter {library.unknowns()[0].name!r}, but a kernel's only "
            "unknown constant is df, whose bounds are given by fractal_dimension."
        )
    basis = bind(library, Scope(("i", "j"), (*_DEFINITIONS, "df")))
    if len(basis.terms) > MOST_KERNEL_TERMS:
        raise ValueError(
            f"library has {len(basis.terms)} terms, and a kernel's limit is {MOST_KERNEL_TERMS}."
        )
    return _with_dimension(basis, df)


@functools.lru_cache(maxsize=64)
def _with_dimension(basis: Basis, df: Any) -> Basis:
    return dataclasses.replace(basis, scope=Scope(("i", "j"), (*_DEFINITIONS,)), parameters=(df,))


def named_values(i: Any, j: Any, df: Any, algebra: Algebra = ARRAYS) -> dict[str, Any]:
    """Everything that a term may name."""
    values = {"i": i, "j": j, "df": df}
    for name, definition in _DEFINITIONS.items():
        values[name] = interpret(definition, values, algebra)
    return values


def term_values(basis: Basis, i: Array, j: Array, df: ArrayLike) -> Float[Array, "terms ..."]:
    """Each term averaged with its mirror image, so that any sum of them is symmetric."""
    i, j = jnp.broadcast_arrays(i, j)
    values = named_values(jnp.stack([i, j]), jnp.stack([j, i]), df)
    return jnp.mean(basis.evaluate(values, [df]), axis=1)


def term_tables(basis: Basis, sizes: int, df: Array) -> Float[Array, "terms sizes sizes"]:
    """Each term at all pairs of sizes."""
    size = jnp.arange(1, sizes + 1, dtype=df.dtype)
    return term_values(basis, size[:, None], size, df)
