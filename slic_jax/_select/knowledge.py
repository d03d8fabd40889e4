"""What the user already knows, given by the names of equations and terms."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._checks import suggestion
from .._terms.basis import Basis, bind
from .._terms.expression import Number, Product, Sum, product, spell
from .._terms.library import Library, Terms
from .._terms.parsing import parse
from .._terms.scope import Scope
from .prior import Prior

Libraries = Library | Mapping[str, Library]
TermNames = Iterable[str] | Mapping[str, Iterable[str]] | None
TermValues = Mapping[str, str | Mapping[str, float]] | None


def basis_and_prior(
    library: Libraries,
    scope: Scope,
    equations: Sequence[tuple[str, ...]],
    require: TermNames = None,
    forbid: TermNames = None,
    fix: TermValues = None,
    known: TermValues = None,
    parameters: Mapping[str, Sequence[float]] | None = None,
) -> tuple[Basis, Prior]:
    """The terms of all equations, and each equation's rules.

    `equations` holds the names that each answers to, such as ("x", "x_t").
    """

    def by_equation(given: Any, argument: str) -> Iterator[tuple[int, Any]]:
        if given is None:
            return
        if not isinstance(given, Mapping):
            raise TypeError(
                f"{argument} must be a dict with an equation's name as each key; got {given!r}."
            )
        index = {name: i for i, names in enumerate(equations) for name in names}
        for name, value in given.items():
            if name not in index:
                raise ValueError(
                    f"{argument}: there is no equation for {name!r}. {suggestion(str(name), index)}"
                )
            yield index[name], value

    if isinstance(library, Mapping):
        own = {i: bind(each, scope) for i, each in by_equation(library, "library")}
        covered = own.keys() | {i for i, _ in by_equation(known, "known")}
        for i, names in enumerate(equations):
            if i not in covered or not own:
                raise ValueError(f"library has no entry for the equation of {names[0]!r}.")
        first, *others = library.values()
        library = sum(others, first)
        basis = bind(library, scope)
        allowed = np.array(
            [np.isin(basis.names, own[i].names if i in own else ()) for i in range(len(equations))]
        )
    else:
        basis = bind(library, scope)
        allowed = np.ones((len(equations), len(basis.terms)), bool)

    # The terms of known equations join those on offer, but no other equation may use them.
    declared = (*basis.scope.names, *(p.name for p in basis.parameters), *(parameters or ()))
    formulas = dict(by_equation(known, "known"))
    texts = [
        text
        for given in formulas.values()
        for text in (given if isinstance(given, Mapping) else summands(given, declared))
    ]
    if texts or parameters:
        bounds = {p.name: p[1:] for p in basis.parameters}
        if twice := bounds.keys() & set(parameters or ()):
            raise ValueError(f"parameters: the library already declares {twice.pop()!r}.")
        if parameters and len(formulas) == len(equations):
            allowed, library = allowed[:, :0], Terms(*texts, parameters=bounds | dict(parameters))
        else:
            library += Terms(*texts, parameters=bounds | dict(parameters or {}))
        basis = bind(library, scope)
        allowed = np.pad(allowed, ((0, 0), (0, len(basis.terms) - allowed.shape[1])))

    def flags(given: TermNames, argument: str) -> np.ndarray:
        marked = np.zeros_like(allowed)
        everywhere = given is not None and not isinstance(given, Mapping)
        for i, texts in [(slice(None), given)] if everywhere else by_equation(given, argument):
            for text in [texts] if isinstance(texts, str) else texts or ():
                marked[i, basis.index(text, argument)] = True
        return marked

    required, forbidden = flags(require, "require"), flags(forbid, "forbid")
    fixed, held = np.zeros(allowed.shape), np.zeros_like(allowed)
    for argument, given in (("fix", fix), ("known", known)):
        for i, values in by_equation(given, argument):
            held[i] |= argument == "known"
            for text, value in _coefficients(values, basis, argument):
                j = basis.index(text, argument)
                fixed[i, j], held[i, j] = value, True
    for i, j in zip(*np.nonzero(forbidden & (required | (fixed != 0)))):
        raise ValueError(
            f"forbid: {basis.names[j]!r} is also required or fixed in the equation of "
            f"{equations[i][0]!r}."
        )
    required &= ~held
    return basis, Prior((allowed & ~forbidden & ~held) | required, required, fixed, basis.degrees)


def _coefficients(values: Any, basis: Basis, argument: str) -> Iterator[tuple[str, float]]:
    """Pairs of term and coefficient, from a dict of them or from text such as "-400*x - 0.02*v"."""
    if isinstance(values, Mapping):
        for text, value in values.items():
            if (
                np.ndim(value)
                or np.asarray(value).dtype.kind not in "iuf"
                or not np.isfinite(value)
            ):
                raise ValueError(
                    f"{argument}: the coefficient of {text!r} must be a finite number; got "
                    f"{value!r}."
                )
            yield text, float(value)
        return
    yield from summands(values, basis.scope.names + tuple(p.name for p in basis.parameters)).items()


def summands(formula: str, names: Sequence[str]) -> dict[str, float]:
    """The coefficient of each term of a formula, once it is multiplied out."""
    totals: dict[str, float] = {}
    for value, term in _expand(parse(formula, names)):
        totals[spell(term)] = totals.get(spell(term), 0) + value
    return {text: value for text, value in totals.items() if value}


def _expand(term: Product) -> list[tuple[float, Product]]:
    """Multiply out sums, and split each part into its number and the rest."""
    parts = [(1.0, Product())]
    for base, power in term.factors:
        if isinstance(base, Number):
            options = [(base.value**power, Product())]
        elif isinstance(base, Sum) and power == 1:
            options = [
                (sign * v, rest)
                for sign, part in base.parts
                for v, rest in _expand(product((part, 1)))
            ]
        else:
            options = [(1.0, product((base, power)))]
        parts = [(a * b, product((p, 1), (q, 1))) for a, p in parts for b, q in options]
    return parts
