"""Terms as small immutable trees, with one canonical form and one spelling."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp

FUNCTIONS = (
    "sin", "cos", "tan", "exp", "log", "sqrt", "abs", "sign",
    "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan",
)  # fmt: skip


@dataclass(frozen=True)
class Symbol:
    """A variable or an unknown parameter."""

    name: str


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Call:
    """One of `FUNCTIONS` applied to an expression."""

    function: str
    argument: "Expression"


@dataclass(frozen=True)
class UserCall:
    """A user's function applied to variables. Only its name survives saving."""

    name: str
    arguments: tuple[Symbol, ...]
    function: Callable | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Sum:
    """Parts, each with its sign."""

    parts: tuple[tuple[int, "Expression"], ...]


@dataclass(frozen=True)
class Product:
    """Distinct bases, each with a whole power. With none it is the constant 1."""

    factors: tuple[tuple["Expression", int], ...] = ()


@dataclass(frozen=True)
class Power:
    """A power that is not a whole number."""

    base: "Expression"
    exponent: "Expression"


Expression = Symbol | Number | Call | UserCall | Sum | Product | Power


def product(*factors: tuple[Expression, int]) -> Product:
    """Multiply out nested products and merge equal bases."""
    powers: dict[Expression, int] = {}
    for base, power in factors:
        for inner, times in base.factors if isinstance(base, Product) else ((base, 1),):
            powers[inner] = powers.get(inner, 0) + power * times
    return Product(tuple((b, p) for b, p in powers.items() if p and b != Number(1)))


def children(node: Expression) -> Sequence[Expression]:
    match node:
        case Call():
            return (node.argument,)
        case UserCall():
            return node.arguments
        case Sum():
            return [part for _, part in node.parts]
        case Product():
            return [base for base, _ in node.factors]
        case Power():
            return (node.base, node.exponent)
    return ()


def walk(node: Expression) -> Iterator[Expression]:
    yield node
    for child in children(node):
        yield from walk(child)


def symbols(node: Expression) -> set[str]:
    return {part.name for part in walk(node) if isinstance(part, Symbol)}


def substituted(
    node: Any, meanings: Mapping[str, Expression], renamed: Callable[[str], str] = str
) -> Any:
    """With each symbol that has a meaning replaced by it, and users' functions `renamed`."""
    match node:
        case Symbol():
            return meanings.get(node.name, node)
        case UserCall():
            return UserCall(
                renamed(node.name), substituted(node.arguments, meanings), node.function
            )
        case tuple():
            return tuple(substituted(part, meanings, renamed) for part in node)
        case _ if isinstance(node, Expression):
            return type(node)(*substituted(tuple(vars(node).values()), meanings, renamed))
    return node


def ordered(term: Product, variables: Sequence[str]) -> Product:
    """Put factors in their standard order: numbers and parameters, variables, then the rest."""

    def rank(factor: tuple[Expression, int]) -> tuple:
        base = factor[0]
        places = [variables.index(name) for name in symbols(base) if name in variables]
        return bool(places), not isinstance(base, Symbol | Number), sorted(places), spell(base)

    return Product(tuple(sorted(term.factors, key=rank)))


def degree(node: Expression) -> float:
    """How elaborate a term is: a monomial's degree, and about the same for other functions."""
    match node:
        case Symbol():
            return 1
        case Number():
            return 0 if abs(node.value) <= 1 else 0.25
        case Product():
            return sum(abs(power) * degree(base) for base, power in node.factors)
    return 0.25 + sum(degree(child) for child in children(node))


def spell(node: Expression) -> str:
    """The term as text: `1`, `x**2*y`, `sin(2*x)`, `x*y/(1 + a*x)`."""
    match node:
        case Symbol():
            return node.name
        case Number():
            return repr(node.value).removesuffix(".0")
        case Call():
            return f"{node.function}({spell(node.argument)})"
        case UserCall():
            return node.name
        case Sum():
            text = "".join(
                f" {'+' if s > 0 else '-'} {_grouped(part, Sum)}" for s, part in node.parts
            )
            return text[3:] if node.parts[0][0] > 0 else "-" + text[3:]
        case Power():
            return "**".join(_grouped(part, Sum, Product, Power) for part in children(node))
        case Product(((base, 1),)):
            return spell(base)
    above = [_raised(base, power) for base, power in node.factors if power > 0]
    below = [_raised(base, -power) for base, power in node.factors if power < 0]
    divisor = f"/({'*'.join(below)})" if len(below) > 1 else "".join(f"/{text}" for text in below)
    return ("*".join(above) or "1") + divisor


def _grouped(node: Expression, *loose: type) -> str:
    return f"({spell(node)})" if isinstance(node, loose) else spell(node)


def _raised(base: Expression, power: int) -> str:
    return _grouped(base, Sum) if power == 1 else f"{_grouped(base, Sum, Power)}**{power}"


@dataclass(frozen=True)
class Algebra:
    """The kind of value that a tree is turned into: arrays, or SymPy expressions."""

    number: Callable[[float], Any]
    call: Callable[[str, Any], Any]
    user_call: Callable[..., Any]


ARRAYS = Algebra(
    number=float,
    call=lambda name, argument: getattr(jnp, name)(argument),
    user_call=lambda node, *arguments: jnp.vectorize(node.function)(*arguments),
)


def interpret(node: Expression, values: Mapping[str, Any], algebra: Algebra = ARRAYS) -> Any:
    """The value of a tree, given the value of each symbol."""
    parts = [interpret(child, values, algebra) for child in children(node)]
    match node:
        case Symbol():
            return values[node.name]
        case Number():
            return algebra.number(node.value)
        case Call():
            return algebra.call(node.function, parts[0])
        case UserCall():
            return algebra.user_call(node, *parts)
        case Sum():
            return sum(sign * part for (sign, _), part in zip(node.parts, parts))
        case Power():
            return parts[0] ** parts[1]
    result = algebra.number(1)
    for (_, power), part in zip(node.factors, parts):
        result = result * part**power
    return result
