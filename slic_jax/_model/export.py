"""Models as SymPy, LaTeX and Markdown."""

import re

import numpy as np
import sympy
from sympy.printing.latex import LatexPrinter, accepted_latex_functions, greek_letters_set

from .._terms.expression import Algebra, UserCall, interpret, symbols
from .._terms.scope import Term
from .model import Model

_SPELLINGS = {"abs": "Abs", "arcsin": "asin", "arccos": "acos", "arctan": "atan"}
_LATEX_ESCAPES = {"\\": r"\backslash ", "^": r"\hat{}", "~": r"\sim ", " ": r"\ ", "\n": r"\ "} | {
    character: "\\" + character for character in "{}$&#%_"
}


def _user_call(node: UserCall, *arguments: sympy.Expr) -> sympy.Expr:
    return sympy.Function(node.name)(*arguments)  # pyright: ignore


_SYMBOLIC = Algebra(
    number=lambda value: sympy.Integer(int(value)) if value == int(value) else sympy.Float(value),
    call=lambda name, argument: getattr(sympy, _SPELLINGS.get(name, name))(argument),
    user_call=_user_call,
)


def _term(term: Term, name: str, values: dict) -> sympy.Expr:
    """The term over plain symbols. A field's own derivative is a symbol too, such as u_xx."""
    value = interpret(
        term.product, {s: values.get(s, sympy.Symbol(s)) for s in symbols(term.product)}, _SYMBOLIC
    )
    if not term.derivative:
        return value
    if isinstance(value, sympy.Symbol):
        return sympy.Symbol(name)
    return sympy.Derivative(value, *map(sympy.Symbol, term.derivative), evaluate=False)


def to_sympy(model: Model, digits: int = 17) -> list[sympy.Eq]:
    fit, basis = model._concrete_fit(), model.basis
    values = {
        p.name: sympy.Float(float(v), digits) for p, v in zip(basis.parameters, fit.parameters)
    }

    def right_side(coefficients: np.ndarray) -> sympy.Expr:
        parts = (
            sympy.Float(float(coefficients[i]), digits)
            * _term(basis.terms[i], basis.names[i], values)
            for i in np.flatnonzero(coefficients)
        )
        return sympy.Add(*parts)

    return [
        sympy.Eq(sympy.Symbol(name), right_side(np.asarray(column)), evaluate=False)  # pyright: ignore
        for name, column in zip(model.equations, fit.coefficients.T)
    ]


def _latex_name(name: str) -> str:
    """A name as mathematics: x_t and x0 get subscripts, Greek names their letters."""
    if match := re.fullmatch(
        r"(.+)_([txyz]+)|([A-Za-z]+)_?([0-9]+|(?<=_)[A-Za-z0-9]+)", name, re.DOTALL
    ):
        stem, subscript = (group for group in match.groups() if group is not None)
        return (
            f"{{{_latex_name(stem)}}}_{{{subscript}}}"
            if len(stem) > 1
            else f"{stem}_{{{subscript}}}"
        )
    if re.fullmatch("[A-Za-z]", name):
        return name
    if name in greek_letters_set and name != "omicron":
        return f"\\{name} "
    return rf"\mathrm{{{''.join(_LATEX_ESCAPES.get(c, c) for c in name)}}}"


class _EscapingPrinter(LatexPrinter):
    """SymPy copies names into LaTeX as they are, which would let a name act as a command."""

    def _print_Symbol(self, expr: sympy.Symbol, style: str = "plain") -> str:
        return _latex_name(expr.name)

    def _hprint_Function(self, func: str) -> str:
        return rf"\{func}" if func in accepted_latex_functions else _latex_name(func)

    def _print_Derivative(self, expr: sympy.Derivative) -> str:
        return rf"\left({self._print(expr.expr)}\right)_{{{''.join(map(str, expr.variables))}}}"


def to_latex(model: Model, digits: int) -> str:
    show = _EscapingPrinter().doprint
    lines = (
        f"{show(equation.lhs)} &= {show(equation.rhs)}" for equation in to_sympy(model, digits)
    )
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def to_markdown(model: Model) -> str:
    notes = ("- " + re.sub(r"([\\`*_$<>&\[\]])", r"\\\1", note) for note in model.notes)
    return "\n".join([f"$${model.to_latex()}$$", "", *notes])
