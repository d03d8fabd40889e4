"""Read a term from text. The text is matched against a whitelist of syntax and never run."""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .._checks import suggestion
from .expression import (
    FUNCTIONS,
    Algebra,
    Call,
    Expression,
    Number,
    Power,
    Product,
    Sum,
    Symbol,
    UserCall,
    interpret,
    product,
    symbols,
)
from .signals import with_standard_delays

LONGEST_TERM = 300
# Multiplying out a higher power of a product could overflow its numbers alone, as in (x/10)**400.
_HIGHEST_POWER_OF_PRODUCT = 50
_HIGHEST_POWER = 10**6
DOUBLES = Algebra(np.float64, lambda name, x: getattr(np, name)(x), lambda *_: np.float64("nan"))


def parse(text: str, names: Sequence[str] | None = None) -> Product:
    """The term that `text` spells, over the symbols in `names`, or over any if that is None."""
    if not isinstance(text, str):
        raise TypeError(f"A term must be text, such as 'x*y'; got {text!r}.")
    if len(text) > LONGEST_TERM:
        raise ValueError(f"A term may have {LONGEST_TERM} characters; one has {len(text)}.")
    # Names such as "prey count" or "lambda" are not Python's, so each gets a stand-in.
    stand_ins = {f"_name{i}_": name for i, name in enumerate(names or ())}
    source = text
    if names:
        source = with_standard_delays(text, names)
        choices = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
        source = re.sub(
            rf"(?<![\w.])(?:{choices})(?![\w(])", lambda m: f"_name{names.index(m[0])}_", source
        )

    def symbol(name: str) -> Expression:
        if name in stand_ins or (names is None and name != "pi"):
            return Symbol(stand_ins.get(name, name))
        if name == "pi":
            return Number(math.pi)
        raise ValueError(
            f"{name!r} is neither a variable nor a declared parameter. "
            f"{suggestion(name, names or ())}"
            f" If it is an unknown constant, give its bounds: parameters={{{name!r}: (low, high)}}."
        )

    return read_formula(text, source, symbol, {})


def read_formula(
    text: str,
    source: str,
    symbol: Callable[[str], Expression],
    own: Mapping[str, Callable[[tuple], UserCall]],
) -> Product:
    """The tree of `source`, which is `text` with stand-ins for its names.

    `symbol` resolves a name, and `own` makes the call of each user's function from its arguments.
    """

    def read(node: ast.expr) -> Expression:
        match node:
            case ast.Name(name):
                return symbol(name)
            case ast.Constant(int() | float() as value) if (
                type(value) is not bool and value < 1e308
            ):
                return Number(float(value))
            case ast.Call(ast.Name(function), given, []) if function in own and all(
                isinstance(argument, ast.Name) for argument in given
            ):
                return own[function](tuple(map(read, given)))
            case ast.Call(ast.Name(function), [argument], []):
                if function not in FUNCTIONS and f"{function}(t" in text:
                    raise ValueError(
                        f"{function!r} is not a known function. {suggestion(function, FUNCTIONS)} "
                        "A delay is a state or an input at t less a number or a constant, as in "
                        "x(t - 2), in a library for discover or discover_map."
                    )
                if function not in FUNCTIONS:
                    raise ValueError(
                        f"{function!r} is not a known function. {suggestion(function, FUNCTIONS)}"
                    )
                return Call(function, read(argument))
            case ast.UnaryOp(ast.USub(), operand):
                return Sum(((-1, read(operand)),))
            case ast.UnaryOp(ast.UAdd(), operand):
                return read(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                first = read(left)
                parts = first.parts if isinstance(first, Sum) else ((1, first),)
                return Sum((*parts, (1 if isinstance(sign, ast.Add) else -1, read(right))))
            case ast.BinOp(left, ast.Mult() | ast.Div() as operation, right):
                divisor = isinstance(operation, ast.Div)
                if (second := read(right)) == Number(0) and divisor:
                    raise ValueError("it divides by zero.")
                return product((read(left), 1), (second, -1 if divisor else 1))
            case ast.BinOp(left, ast.Pow(), right):
                return _power(read(left), read(right))
            case ast.BinOp(_, ast.BitXor(), _):
                raise ValueError("write powers with **, not ^.")
        raise ValueError(f"only numbers, names, + - * / ** and {', '.join(FUNCTIONS)} are allowed.")

    try:
        return _in_range(product((read(_syntax(source)), 1)))
    except ValueError as error:
        raise ValueError(f"Cannot read the term {text!r}: {error}") from None


def _syntax(source: str) -> ast.expr:
    try:
        return ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError("it is not a formula. Write products with *, as in 2*x.") from error


def _power(base: Expression, exponent: Expression) -> Expression:
    sign, size = (
        exponent.parts[0]
        if isinstance(exponent, Sum) and len(exponent.parts) == 1
        else (1, exponent)
    )
    highest = _HIGHEST_POWER_OF_PRODUCT if isinstance(base, Product) else _HIGHEST_POWER
    if isinstance(size, Number) and size.value.is_integer() and size.value <= highest:
        return product((base, sign * int(size.value)))
    return Power(base, exponent)


def _in_range(term: Product) -> Product:
    # NaN passes through arithmetic quietly, so only the parts that hold no symbol can raise.
    try:
        with np.errstate(all="raise", under="ignore"):
            interpret(term, dict.fromkeys(symbols(term), np.float64("nan")), DOUBLES)
    except (FloatingPointError, OverflowError):
        raise ValueError("a constant in it is too large, or is not a real number.") from None
    return term
