"""The library of a PDE."""

from collections.abc import Iterable
from dataclasses import dataclass

from .._checks import whole_number
from .expression import Symbol, product, symbols
from .library import Library
from .scope import HIGHEST_DERIVATIVE, Parameter, Scope, Term, derivatives_up_to


@dataclass(frozen=True, init=False)
class Derivatives(Library):
    """The terms of `library` and their space derivatives up to `order`, mixed ones included.

    `Derivatives(Polynomial(2), order=1)` holds 1, u, u**2, u_x and (u**2)_x. In an equation of
    second order in time it also holds each variable's rate, u_t. The weak form moves all of these
    derivatives off the data. For a term such as u*v_x, which is no derivative of a product, add
    `Terms("u*v_x")` or multiply: `Polynomial(1) * Derivatives(Polynomial(1), order=1)`.
    """

    library: Library
    order: int

    def __init__(self, library: Library, order: int):
        if not isinstance(library, Library):
            raise TypeError(
                f"Derivatives takes a library first, such as Polynomial(3); got {library!r}."
            )
        if whole_number(order, "order", 0) > HIGHEST_DERIVATIVE:
            raise ValueError(f"order must be at most {HIGHEST_DERIVATIVE}; got {order}.")
        self._set(library=library, order=int(order))

    def expand(self, scope: Scope) -> Iterable[Term]:
        if not scope.axes:
            raise ValueError("library: Derivatives needs space axes. Use it with discover_pde.")
        terms = list(self.library.expand(scope))
        yield from terms
        if "t" in scope.axes:
            yield from (Term(product((Symbol(name), 1)), "t") for name in scope.variables)
        varying = {*scope.variables, *scope.partials}
        terms = [term for term in terms if symbols(term.product) & varying]
        for derivative in derivatives_up_to(self.order, scope.axes.replace("t", "")):
            for term in terms:
                yield Term(term.product, "".join(sorted(term.derivative + derivative)))

    def unknowns(self) -> tuple[Parameter, ...]:
        return self.library.unknowns()
