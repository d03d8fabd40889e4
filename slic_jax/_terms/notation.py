"""Terms as text that reads back to the same tree, for saved files.

A term's printed name is shorter, but it hides a function's arguments and leaves odd names bare.
"""

import functools
import keyword
import math
import re
from collections.abc import Callable, Collection

from .expression import Call, Expression, Number, Power, Product, Sum, Symbol, UserCall, spell
from .parsing import read_formula
from .scope import Scope, Term

_QUOTED_OR_PLAIN = re.compile(r"`((?:[^`]|``)*)`|(?<![\w.])([^\W\d]\w*)(?![\w(])")


def write_term(term: Term, scope: Scope) -> str:
    match term:
        case Term(Product(((Symbol(name), 1),)), along) if along and name in scope.variables:
            text = _name(f"{name}_{along}")
            return text if f"{name}_{along}" in scope.partials else f"({_name(name)})_{along}"
        case Term(Product(((base, 1),))):
            text = _text(base)
        case _:
            text = _text(term.product) if term.product.factors else "1"
    return f"({text})_{term.derivative}" if term.derivative else text


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _name(name: str) -> str:
    plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if plain else _quoted(name)


def _text(node: Expression) -> str:
    match node:
        case Symbol():
            return _name(node.name)
        case Number():
            return spell(node)
        case Call():
            return f"{node.function}({_text(node.argument)})"
        case UserCall():
            return f"{_quoted(node.name)}({', '.join(map(_text, node.arguments))})"
        case Power():
            return f"{_operand(node.base)}**{_operand(node.exponent)}"
        case Sum():
            (sign, first), *rest = node.parts
            return (_operand(first, Sum) if sign > 0 else f"-{_operand(first)}") + "".join(
                f" {'+' if s > 0 else '-'} {_operand(part, Sum)}" for s, part in rest
            )
        case Product(()):
            return "1*1"
        case Product(((base, 1),)):
            return f"1*{_operand(base)}"
    factors = (
        f"{'*' if power > 0 else '/'}{_operand(base)}{f'**{abs(power)}' * (abs(power) > 1)}"
        for base, power in node.factors
    )
    return "".join(["1", *factors]).removeprefix("1*")


def _operand(node: Expression, loose: type | tuple[type, ...] = (Sum, Product, Power)) -> str:
    return f"({_text(node)})" if isinstance(node, loose) else _text(node)


def read_term(
    text: str, scope: Scope, constants: Collection[str], function: Callable[[str], Callable]
) -> Term:
    """Undo `write_term`. `function` gives the user's function that has a name."""
    outer = scope.axes and re.fullmatch(rf"\((.*)\)_([{scope.axes}]+)", text, re.DOTALL)
    names: dict[str, str] = {}

    def stand_in(match: re.Match) -> str:
        names[key := f"_name{len(names)}_"] = match[2] or match[1].replace("``", "`")
        return key

    def symbol(key: str) -> Expression:
        name = names.get(key, key)
        if name in constants or name in scope.names:
            return Symbol(name)
        if name == "pi":
            return Number(math.pi)
        raise ValueError(f"{name!r} is neither a variable nor a constant.")

    source = _QUOTED_OR_PLAIN.sub(stand_in, outer[1] if outer else text)
    call = lambda name, arguments: UserCall(name, arguments, function(name))
    own = {key: functools.partial(call, name) for key, name in names.items()}
    term = Term(read_formula(text, source, symbol, own), outer[2] if outer else "")
    return scope.canonical(term) if len(term.product.factors) == 1 else term
