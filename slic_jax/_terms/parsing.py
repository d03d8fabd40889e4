"""Read a term from text. The text is matched against a whitelist of syntax and never run."""

import ast
import math
import re
from collections.abc import Sequence

from .._checks import suggestion
from .expression import FUNCTIONS, Call, Expression, Number, Power, Product, Sum, Symbol, product

LONGEST_TERM = 300
_HIGHEST_POWER = 50


def parse(text: str, names: Sequence[str] | None = None) -> Product:
    """The term that `text` spells, over the symbols in `names`, or over any if that is None."""
    if not isinstance(text, str):
        raise TypeError(f"A term must be text, such as 'x*y'; got {text!r}.")
    if len(text) > LONGEST_TERM:
        raise ValueError(f"A term may have {LONGEST_TERM} characters; one has {len(text)}.")
    # Names such as "prey count" or "lambda" are not Python's, so each gets a stand-in.
    stand_ins = {f"_name{i}_": name for i, name in enumerate(names or ())}
    source = text.strip()
    if names:
        choices = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
        source = re.sub(
            rf"(?<![\w.])(?:{choices})(?![\w(])", lambda m: f"_name{names.index(m[0])}_", source
        )

    def refuse(reason: str) -> ValueError:
        return ValueError(f"Cannot read the term {text!r}: {reason}")

    def symbol(name: str) -> Expression:
        if name in stand_ins or (names is None and name != "pi"):
            return Symbol(stand_ins.get(name, name))
        if name == "pi":
            return Number(math.pi)
        raise refuse(
            f"{name!r} is neither a variable nor a declared parameter. "
            f"{suggestion(name, names or ())}"
            f" If it is an unknown constant, give its bounds: parameters={{{name!r}: (low, high)}}."
        )

    def read(node: ast.expr) -> Expression:
        match node:
            case ast.Name(name):
                return symbol(name)
            case ast.Constant(int() | float() as value) if (
                type(value) is not bool and value < 1e308
            ):
                return Number(float(value))
            case ast.Call(ast.Name(function), [argument], []):
                if function not in FUNCTIONS:
                    raise refuse(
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
                    raise refuse("it divides by zero.")
                return product((read(left), 1), (second, -1 if divisor else 1))
            case ast.BinOp(left, ast.Pow(), right):
                return _power(read(left), read(right))
            case ast.BinOp(_, ast.BitXor(), _):
                raise refuse("write powers with **, not ^.")
        raise refuse(f"only numbers, names, + - * / ** and {', '.join(FUNCTIONS)} are allowed.")

    try:
        tree = ast.parse(source, mode="eval")
    except (SyntaxError, ValueError) as error:
        raise refuse("it is not a formula. Write products with *, as in 2*x.") from error
    return product((read(tree.body), 1))


def _power(base: Expression, exponent: Expression) -> Expression:
    sign, size = (
        exponent.parts[0]
        if isinstance(exponent, Sum) and len(exponent.parts) == 1
        else (1, exponent)
    )
    if isinstance(size, Number) and size.value.is_integer() and size.value <= _HIGHEST_POWER:
        return product((base, sign * int(size.value)))
    return Power(base, exponent)
