"""A library tied to named variables: an ordered list of terms that can be evaluated."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .._checks import suggestion
from .expression import (
    Expression,
    Product,
    Symbol,
    UserCall,
    degree,
    interpret,
    spell,
    substituted,
    symbols,
    walk,
)
from .library import Library, Listed, check_size
from .scope import Parameter, Scope, Term
from .signals import delays_among

_MOST_MASKED = 16


def name_of(term: Term) -> str:
    """The term's spelling: `x*y`, `u_xx`, `(u**2)_x`."""
    text = spell(term.product)
    match term:
        case Term(_, ""):
            return text
        case Term(Product(((Symbol(), 1),))):
            return f"{text}_{term.derivative}"
    return f"({text})_{term.derivative}"


@jax.tree_util.register_static
@dataclass(frozen=True)
class Basis:
    """Distinct terms in a fixed order, with the names and the parameters that they use."""

    terms: tuple[Term, ...]
    scope: Scope
    parameters: tuple[Parameter, ...] = ()

    def __hash__(self) -> int:
        return hash(self.names)  # Hashing the trees would slow every call of a jitted function.

    def __reduce__(self) -> tuple:
        return Basis, (self.terms, self.scope, self.parameters)

    @functools.cached_property
    def anonymous(self) -> "Basis":
        """The same terms over numbered names, so that a change of names compiles nothing."""
        scope = self.scope._replace(
            variables=tuple(f"v{i}" for i in range(len(self.scope.variables)))
        )
        parameters = tuple(p._replace(name=f"p{i}") for i, p in enumerate(self.parameters))
        names = dict(zip(self.scope.names, scope.names))
        names |= {old.name: new.name for old, new in zip(self.parameters, parameters)}
        symbols = {old: Symbol(new) for old, new in names.items()}
        terms = (term._replace(product=_unnamed(term.product, symbols)) for term in self.terms)
        return _shared(Basis(tuple(terms), scope, parameters))

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name_of(term) for term in self.terms)

    @functools.cached_property
    def degrees(self) -> np.ndarray:
        """How elaborate each term is. Of two models that fit alike, the lower total is chosen."""
        return np.array(
            [degree(term.product) + len(term.derivative) / 2 for term in self.terms], float
        )

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        return tuple((parameter.low, parameter.high) for parameter in self.parameters)

    @functools.cached_property
    def symbols(self) -> frozenset[str]:
        """The variables and parameters that some term uses."""
        return frozenset().union(*(symbols(term.product) for term in self.terms))

    @functools.cached_property
    def holds(self) -> Bool[np.ndarray, "variables terms"]:
        """Whether each variable is in each term."""
        held = [symbols(term.product) for term in self.terms]
        return np.array([[name in each for each in held] for name in self.scope.variables])

    @functools.cached_property
    def user_calls(self) -> frozenset[UserCall]:
        parts = (part for term in self.terms for part in walk(term.product))
        return frozenset(part for part in parts if isinstance(part, UserCall))

    def in_use(self, coefficients: Float[ArrayLike, "terms equations"]) -> frozenset[str]:
        """The variables and parameters in the terms that have these concrete coefficients."""
        used = (term for term, row in zip(self.terms, np.asarray(coefficients)) if row.any())
        return frozenset().union(*(symbols(term.product) for term in used))

    @property
    def library(self) -> Library:
        return Listed(self.terms, self.names, self.parameters)

    def captured(self) -> list[Array]:
        """The arrays that users' functions close over, which may be traced."""
        found = []
        for call in self.user_calls:
            assert call.function is not None
            program = jax.make_jaxpr(call.function)(*[1.0] * len(call.arguments))
            if [out.shape for out in program.out_avals] != [()]:  # pyright: ignore
                raise ValueError(f"library: the function {call.name!r} must return one scalar.")
            found += program.consts
        return found

    def index(self, text: str, argument: str) -> int:
        """The position of the term that `text` spells, in any order of its factors."""
        if text not in self.names:
            with contextlib.suppress(ValueError):
                text = name_of(self.scope.read(text, self.parameters))
        if text not in self.names:
            raise ValueError(
                f"{argument}: {text!r} is not in the library. {suggestion(text, self.names)}"
            )
        return self.names.index(text)

    def evaluate(
        self,
        variables: Mapping[str, ArrayLike],
        parameters: Float[Array, " parameters"] | Sequence = (),
    ) -> Float[Array, "terms ..."]:
        """Each term's product, before any derivative, at the given values of the variables."""
        values = {**variables, **{p.name: parameters[i] for i, p in enumerate(self.parameters)}}
        like = jnp.broadcast_arrays(*variables.values())[0]
        factors, table = self._factor_table
        parts = [
            jnp.broadcast_to(interpret(f, values), like.shape).astype(like.dtype) for f in factors
        ]
        # Masks fuse into one pass, but it works out every factor again for each term.
        monomials = all(isinstance(part, Product | Symbol) for f in factors for part in walk(f))
        if monomials and len(factors) <= _MOST_MASKED:
            return _masked_products(parts, table)
        stacked = jnp.stack(parts)
        return functools.reduce(jnp.multiply, (stacked[column] for column in table.T))

    @functools.cached_property
    def _factor_table(self) -> tuple[list[Expression], np.ndarray]:
        places: dict[Expression, int] = {Product(): 0}
        rows = [
            [places.setdefault(Product((factor,)), len(places)) for factor in term.product.factors]
            for term in self.terms
        ]
        width = max(1, *map(len, rows))
        return list(places), np.array([row + [0] * (width - len(row)) for row in rows], np.int32)


# Equal bases become one object, which is much quicker to compare.
_shared = functools.lru_cache(maxsize=256)(lambda basis: basis)


def _unnamed(term: Product, symbols: Mapping[str, Symbol]) -> Product:
    return substituted(term, symbols, lambda _: "f")


def _masked_products(factors: list[Array], table: np.ndarray) -> Float[Array, "terms ..."]:
    """The product of the factors that each row of `table` lists. Factor zero is one."""
    shape = (len(table), *[1] * factors[0].ndim)
    layers = [
        (np.zeros(shape, bool), jnp.broadcast_to(factors[0], (len(table), *factors[0].shape)))
    ]
    for index, factor in enumerate(factors[1:], start=1):
        uses = (table == index).any(axis=1).reshape(shape)
        # Factors that never meet in a term, such as x and x², share a layer.
        free = (i for i, (taken, _) in enumerate(layers) if not (taken & uses).any())
        place = next(free, None)
        taken, layer = (False, 1) if place is None else layers.pop(place)
        layers.append((taken | uses, jnp.where(uses, factor, layer)))
    return functools.reduce(jnp.multiply, (layer for _, layer in layers))


def bind_signals(basis: Basis, signals: tuple[str, ...]) -> Basis:
    """With `signals`, which were among the scope's extras, as its last variables."""
    variables, extras, _ = basis.scope
    scope = Scope(variables + signals, tuple(name for name in extras if name not in signals))
    return Basis(tuple(map(scope.canonical, basis.terms)), scope, basis.parameters)


def bind(library: Library, scope: Scope) -> Basis:
    """The library's terms over the variables in `scope`."""
    if not isinstance(library, Library):
        raise TypeError(
            "library must be a library such as Polynomial(3) or Terms('x', 'x*y'); "
            f"got {library!r}."
        )
    return _bind(library, scope)


@functools.lru_cache(maxsize=256)
def _bind(library: Library, scope: Scope) -> Basis:
    terms = map(scope.canonical, library.expand(scope))
    basis = Basis(tuple(dict.fromkeys(terms)), scope, tuple(dict.fromkeys(library.unknowns())))
    check_size(len(basis.terms))
    if not basis.terms:
        raise ValueError("library has no terms.")
    for name in basis.names:
        if basis.names.count(name) > 1:
            raise ValueError(f"library has two different terms that are both spelt {name!r}.")
    declared = [parameter.name for parameter in basis.parameters]
    lags = {delay.lag for delay in delays_among(scope.names).values()}
    for name in declared:
        if declared.count(name) > 1:
            raise ValueError(f"library gives the parameter {name!r} two different bounds.")
        if name in scope.names:
            raise ValueError(f"library: the parameter {name!r} has the name of a variable.")
        if name not in basis.symbols | lags:
            raise ValueError(f"library declares the parameter {name!r}, but no term uses it.")
    return basis
