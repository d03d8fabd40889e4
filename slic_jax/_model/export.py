"""Equations as SymPy, LaTeX and Markdown."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import sympy
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter, greek_letters_set
from sympy.utilities.lambdify import implemented_function

from .._runtime.precision import precision_for
from .._select.result import Fit
from .._terms.basis import Basis
from .._terms.expression import Algebra, interpret, symbols
from .._terms.scope import Term
from .._terms.signals import delays_among

_SPELLINGS = {"abs": "Abs", "arcsin": "asin", "arccos": "acos", "arctan": "atan"}
_LATEX_ESCAPES = {"\\": r"\backslash ", "^": r"\hat{}", "~": r"\sim ", " ": r"\ ", "\n": r"\ "} | {
    character: "\\" + character for character in "{}$&#%_"
}


@functools.lru_cache(maxsize=256)
def _implemented(name: str, function: Callable) -> Any:
    """Without its implementation, `lambdify` would take a name such as gamma for SciPy's own."""

    def numeric(*arguments: Any) -> np.ndarray:
        with precision_for():
            return np.asarray(jnp.vectorize(function)(*(np.asarray(a, float) for a in arguments)))[
                ()
            ]

    return implemented_function(name, numeric)


_SYMBOLIC = Algebra(
    number=lambda value: sympy.Integer(int(value)) if value == int(value) else sympy.Float(value),
    call=lambda name, argument: getattr(sympy, _SPELLINGS.get(name, name))(argument),
    user_call=lambda node, *arguments: _implemented(node.name, node.function)(*arguments),
)


def _derivative(value: sympy.Expr, along: str) -> sympy.Expr:
    return sympy.Derivative(value, *map(sympy.Symbol, along), evaluate=False) if along else value


def _term(term: Term, name: str, values: Mapping[str, sympy.Expr]) -> sympy.Expr:
    """Where fields are plain symbols, so are their own derivatives, such as u_xx."""
    value = interpret(
        term.product, {s: values.get(s, sympy.Symbol(s)) for s in symbols(term.product)}, _SYMBOLIC
    )
    if term.derivative and isinstance(value, sympy.Symbol) and not name.startswith("("):
        return sympy.Symbol(name)
    return _derivative(value, term.derivative)


def fields_as_functions(basis: Basis, equations: Sequence[str]) -> dict[str, sympy.Expr]:
    """A PDE's fields, their derivatives and its left sides, as functions of time and space."""
    scope = basis.scope
    axes = list(map(sympy.Symbol, scope.extras))
    fields: dict[str, Any] = {name: sympy.Function(name)(*axes) for name in scope.variables}  # pyright: ignore
    derived = (basis.symbols & scope.partials.keys()) | set(equations)
    parts = {name: name.rsplit("_", 1) for name in derived}
    return fields | {name: _derivative(fields[of], along) for name, (of, along) in parts.items()}


def to_sympy(
    fit: Fit,
    basis: Basis,
    equations: Sequence[str],
    meanings: Mapping[str, sympy.Expr] | None = None,
    digits: int = 17,
) -> list[sympy.Eq]:
    """Names without an entry in `meanings` become plain symbols."""
    values = dict(meanings or {}) | {
        p.name: sympy.Float(float(v), digits) for p, v in zip(basis.parameters, fit.parameters)
    }

    for name, (variable, lag) in delays_among(basis.scope.variables).items():
        earlier = sympy.Symbol("t") - (
            values[lag] if isinstance(lag, str) else _SYMBOLIC.number(lag)
        )
        values[name] = sympy.Function(variable)(earlier)  # pyright: ignore

    def equation(name: str, coefficients: np.ndarray) -> Any:
        parts = (
            sympy.Float(float(coefficients[i]), digits)
            * _term(basis.terms[i], basis.names[i], values)
            for i in np.flatnonzero(coefficients)
        )
        left = (meanings or {}).get(name, sympy.Symbol(name))
        return sympy.Eq(left, sympy.Add(*parts), evaluate=False)

    return list(map(equation, equations, np.asarray(fit.coefficients).T))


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
    return _upright(name)


def _upright(name: str) -> str:
    return rf"\mathrm{{{''.join(_LATEX_ESCAPES.get(c, c) for c in name)}}}"


class _EscapingPrinter(LatexPrinter):
    """SymPy copies names into LaTeX as they are, which would let a name act as a command."""

    def _print_Symbol(self, expr: sympy.Symbol, style: str = "plain") -> str:
        return _latex_name(expr.name)

    def _print_Function(self, expr: Any, exp: str | None = None) -> str:
        if not isinstance(expr, AppliedUndef):
            return super()._print_Function(expr, exp)
        name, arguments = _upright(expr.func.__name__), ", ".join(map(self._print, expr.args))
        return rf"{name}{f'^{{{exp}}}' if exp else ''}\left({arguments}\right)"

    def _print_Derivative(self, expr: sympy.Derivative) -> str:
        return rf"\left({self._print(expr.expr)}\right)_{{{''.join(map(str, expr.variables))}}}"


def to_latex(fit: Fit, basis: Basis, equations: Sequence[str], digits: int) -> str:
    show = _EscapingPrinter().doprint
    symbolic = to_sympy(fit, basis, equations, digits=digits)
    lines = (f"{show(equation.lhs)} &= {show(equation.rhs)}" for equation in symbolic)
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def to_markdown(latex: str, notes: Sequence[str]) -> str:
    items = ("- " + re.sub(r"([\\`*_$<>&\[\]])", r"\\\1", note) for note in notes)
    return "\n".join([f"$${latex}$$", "", *items])
