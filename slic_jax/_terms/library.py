"""Libraries of candidate terms. They describe terms; `Basis` ties them to named variables."""

import abc
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import jax

from .._checks import in_order, whole_number
from .expression import Call, Expression, Number, Product, Symbol, UserCall, product, spell, symbols
from .scope import Parameter, Scope, Term, bounded

MOST_TERMS = 1000


def check_size(count: int) -> None:
    if count > MOST_TERMS:
        raise ValueError(
            f"library has {count:,} terms, and the limit is {MOST_TERMS:,}. "
            "Lower its degree, or restrict it to some variables with of=."
        )


def _name_tuple(of: str | Iterable[str] | None) -> tuple[str, ...] | None:
    return None if of is None else (of,) if isinstance(of, str) else tuple(of)


class Library(abc.ABC):
    """A set of candidate terms. `a + b` has the terms of both, and `a * b` all their products.

    Libraries are immutable and hashable, and pass through `jit` as static values.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def _set(self, **fields: object) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @abc.abstractmethod
    def expand(self, scope: Scope) -> Iterable[Term]:
        """The terms over the variables in `scope`. Repeats are removed later."""

    def unknowns(self) -> tuple[Parameter, ...]:
        """The unknown constants inside the terms."""
        return ()

    def spellings(self) -> tuple[str, ...]:
        """Text that mentions every variable which is asked for by name."""
        return getattr(self, "of", None) or ()

    def __add__(self, other: "Library") -> "Library":
        return (
            _Joined(self, other, multiplied=False) if isinstance(other, Library) else NotImplemented
        )

    def __mul__(self, other: "Library") -> "Library":
        return (
            _Joined(self, other, multiplied=True) if isinstance(other, Library) else NotImplemented
        )


@dataclass(frozen=True, init=False)
class Polynomial(Library):
    """All monomials up to `degree` in the variables listed in `of`, or in all of them."""

    degree: int
    constant: bool
    of: tuple[str, ...] | None

    def __init__(self, degree: int, constant: bool = True, of: Iterable[str] | None = None):
        self._set(
            degree=whole_number(degree, "degree", 0), constant=bool(constant), of=_name_tuple(of)
        )

    def expand(self, scope: Scope) -> Iterable[Term]:
        variables = scope.select(self.of)
        check_size(math.comb(len(variables) + self.degree, self.degree))
        for degree in range(0 if self.constant else 1, self.degree + 1):
            for factors in itertools.combinations_with_replacement(variables, degree):
                yield Term.of(*factors)


@dataclass(frozen=True, init=False)
class Fourier(Library):
    """sin(k·v) and cos(k·v) for k up to `harmonics`, for each variable v in `of`, or all."""

    harmonics: int
    of: tuple[str, ...] | None

    def __init__(self, harmonics: int, of: Iterable[str] | None = None):
        self._set(harmonics=whole_number(harmonics, "harmonics", 1), of=_name_tuple(of))

    def expand(self, scope: Scope) -> Iterable[Term]:
        variables = scope.select(self.of)
        check_size(2 * len(variables) * self.harmonics)
        for k, variable in itertools.product(range(1, self.harmonics + 1), variables):
            angle = variable if k == 1 else product((Number(float(k)), 1), (variable, 1))
            yield from (Term.of(Call("sin", angle)), Term.of(Call("cos", angle)))


@dataclass(frozen=True, init=False)
class Terms(Library):
    """Terms written as text, such as `"1/r**2"`, `"cos(3*t)"` or `"x*y/(1 + a*x)"`.

    Text may hold numbers, `pi`, variables, `t`, `+ - * / **` and the functions sin, cos, tan, exp,
    log, sqrt, abs, sign, sinh, cosh, tanh, arcsin, arccos and arctan. It is parsed, never run.
    `parameters` maps each unknown constant to its bounds; it is fitted with the choice of terms.

    A state or an input may be delayed, by a number or by an unknown constant: `"x(t - 1.5)"`,
    `"u(t - s)"`. With `order=2` another state's second derivative may be a factor: `"y_tt*cos(x)"`.
    A PDE's terms may also use the coordinates and derivatives: `"u_xx"`, `"u*v_x"`, `"(u**2)_x"`.
    """

    texts: tuple[str, ...]
    parameters: tuple[Parameter, ...]

    def __init__(self, *texts: str, parameters: Mapping[str, Sequence[float]] | None = None):
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(
                    f"Terms takes each term as text, as in Terms('x', 'x*y'); got {text!r}."
                )
        self._set(
            texts=texts, parameters=tuple(bounded(*item) for item in (parameters or {}).items())
        )

    def expand(self, scope: Scope) -> Iterable[Term]:
        check_size(len(self.texts))
        return (scope.read(text, self.parameters) for text in self.texts)

    def unknowns(self) -> tuple[Parameter, ...]:
        return self.parameters

    def spellings(self) -> tuple[str, ...]:
        return self.texts


@dataclass(frozen=True)
class Listed(Library):
    """Terms that are already trees, such as those of a model."""

    terms: tuple[Term, ...]
    names: tuple[str, ...]
    parameters: tuple[Parameter, ...]

    def expand(self, scope: Scope) -> Iterable[Term]:
        used = set().union(*(symbols(term.product) for term in self.terms))
        for name in sorted(used - {*scope.names, *(p.name for p in self.parameters)}):
            raise ValueError(
                f"library has terms in {name!r}, which is not a variable here. Give the names, "
                "inputs and order of the model that it came from."
            )
        return self.terms

    def unknowns(self) -> tuple[Parameter, ...]:
        return self.parameters

    def spellings(self) -> tuple[str, ...]:
        return self.names

    def __repr__(self) -> str:
        bounds = {name: (low, high) for name, low, high in self.parameters}
        return f"Terms({', '.join(map(repr, self.names))}{f', parameters={bounds}' * bool(bounds)})"


@dataclass(frozen=True, init=False)
class Function(Library):
    """One term computed by your own JAX `function` of scalars, and printed as `name`.

    Its arguments are the variables listed in `of`. By default they are the variables that its own
    arguments are named after: `Function("drag", lambda v: v * jnp.abs(v))` takes `v`.
    """

    name: str
    function: Callable
    of: tuple[str, ...]

    def __init__(self, name: str, function: Callable, of: Iterable[str] | None = None):
        if not isinstance(name, str) or not callable(function):
            raise TypeError("Function takes a name and then a function, as in Function('drag', f).")
        if of is None:
            arguments = inspect.signature(function).parameters.values()
            of = [argument.name for argument in arguments if argument.default is argument.empty]
        self._set(name=name, function=function, of=in_order(of, "of"))

    def expand(self, scope: Scope) -> Iterable[Term]:
        scope.select(self.of)
        yield Term.of(UserCall(self.name, tuple(Symbol(name) for name in self.of), self.function))


@dataclass(frozen=True)
class _Joined(Library):
    left: Library
    right: Library
    multiplied: bool

    def expand(self, scope: Scope) -> Iterable[Term]:
        left, right = list(self.left.expand(scope)), list(self.right.expand(scope))
        if not self.multiplied:
            return left + right
        check_size(len(left) * len(right) // 20)  # Repeats are dropped later; refuse the hopeless.
        return (multiply(a, b) for a, b in itertools.product(left, right))

    def unknowns(self) -> tuple[Parameter, ...]:
        return self.left.unknowns() + self.right.unknowns()

    def spellings(self) -> tuple[str, ...]:
        return self.left.spellings() + self.right.spellings()

    def __repr__(self) -> str:
        return f"({self.left!r} {'*' if self.multiplied else '+'} {self.right!r})"


def multiply(a: Term, b: Term) -> Term:
    if Term(Product()) in (a, b):
        return b if a == Term(Product()) else a
    return Term.of(_as_factor(a), _as_factor(b))


def _as_factor(term: Term) -> Expression:
    match term:
        case Term(factors, ""):
            return factors
        case Term(Product(((Symbol(name), 1),))):
            return Symbol(f"{name}_{term.derivative}")
    raise ValueError(
        f"library: ({spell(term.product)})_{term.derivative} cannot be a factor of another term. "
        "Multiply by derivatives of single fields, as in "
        "Polynomial(2) * Derivatives(Polynomial(1), order=2)."
    )
