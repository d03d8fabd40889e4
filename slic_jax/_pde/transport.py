"""The default library, which also offers given fields as velocities and diffusivities."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .._terms.derivatives import Derivatives
from .._terms.expression import Symbol
from .._terms.library import Library, Polynomial
from .._terms.scope import Scope, Term


@dataclass(frozen=True)
class _Transport(Library):
    """k·u_x, k·u_xx and (k·u_x)_x, none of which is a derivative of a monomial."""

    fields: tuple[str, ...]
    inputs: tuple[tuple[str, str], ...]
    """Each input k, with the axes along which it varies."""

    def expand(self, scope: Scope) -> Iterable[Term]:
        for given, axes in self.inputs:
            for field in self.fields:
                for a in axes:
                    slope, bend = (
                        Term.of(Symbol(given), Symbol(f"{field}_{d}")) for d in (a, 2 * a)
                    )
                    yield from (slope, bend, Term(slope.product, a))


def default_library(fields: tuple[str, ...], inputs: Mapping[str, str]) -> Library:
    return Derivatives(Polynomial(3), order=4) + _Transport(fields, tuple(inputs.items()))
