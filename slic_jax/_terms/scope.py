"""The names that terms may use, and a term's one form among them."""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .._checks import suggestion
from .expression import Expression, Product, Symbol, ordered, product
from .parsing import parse

HIGHEST_DERIVATIVE = 8


class Term(NamedTuple):
    """A product of factors, differentiated along the axes in `derivative`, such as "xy"."""

    product: Product
    derivative: str = ""

    @staticmethod
    def of(*factors: Expression) -> "Term":
        return Term(product(*((factor, 1) for factor in factors)))


class Parameter(NamedTuple):
    """An unknown constant inside terms, and its bounds."""

    name: str
    low: float
    high: float


def bounded(name: str, bounds: Sequence[float], argument: str = "parameters") -> Parameter:
    """A parameter with checked bounds."""
    try:
        low, high = (float(bound) for bound in bounds)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{argument}: the bounds of {name!r} must be two numbers, (low, high); got {bounds!r}."
        ) from error
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise ValueError(
            f"{argument}: the bounds of {name!r} must be finite and in the order (low, high); "
            f"got {bounds!r}."
        )
    return Parameter(name, low, high)


class Scope(NamedTuple):
    """The names that terms may use."""

    variables: tuple[str, ...]
    """What `Polynomial` and `Fourier` range over by default: states, velocities, inputs."""
    extras: tuple[str, ...] = ()
    """What enters only when asked for by name, such as `t`."""
    axes: str = ""
    """For a PDE, the axes along which terms may be differentiated; "t" in a second-order one."""

    @staticmethod
    def of_states(names: tuple[str, ...], inputs: tuple[str, ...], order: int) -> "Scope":
        """The states, their velocities for order 2, and the inputs."""
        variables = names + tuple(f"{name}_t" for name in names) * (order - 1) + inputs
        return Scope(variables, () if "t" in variables else ("t",))

    @property
    def names(self) -> tuple[str, ...]:
        return self.variables + self.extras + tuple(self.partials)

    @property
    def partials(self) -> Mapping[str, tuple[str, str]]:
        """The variables' derivatives, which may be factors: "v_xy" stands for ("v", "xy")."""
        return _partials(self.variables, self.axes)

    def canonical(self, term: Term) -> Term:
        """The one form of a term. A lone derivative such as u_x is u, differentiated along x."""
        factors, derivative = ordered(term.product, self.names), term.derivative
        match factors:
            case Product(((Symbol(name), 1),)) if name in self.partials:
                variable, inner = self.partials[name]
                factors, derivative = Term.of(Symbol(variable)).product, inner + derivative
        return Term(factors, "".join(sorted(derivative)))

    def read(self, text: str, parameters: Iterable[Parameter] = ()) -> Term:
        """The term that `text` spells. In a PDE it may be a derivative, as in `(u**2)_x`."""
        names = self.names + tuple(parameter.name for parameter in parameters)
        outer = self.axes and re.fullmatch(r"\s*\((.*)\)_([a-z]+)\s*", text)
        if not outer:
            return self.canonical(Term(parse(text, names)))
        if not set(outer[2]) <= set(self.axes):
            raise ValueError(
                f"Cannot read the term {text!r}: derivatives may be along {', '.join(self.axes)}."
            )
        return self.canonical(Term(parse(outer[1], names), outer[2]))

    def select(self, of: tuple[str, ...] | None) -> list[Symbol]:
        for name in of or ():
            if name not in self.names:
                raise ValueError(
                    f"library: of= names {name!r}, which is not a variable. "
                    f"{suggestion(name, self.names)}"
                )
        return [
            Symbol(name)
            for name in (self.variables if of is None else self.names)
            if of is None or name in of
        ]


def derivatives_up_to(order: int, axes: str) -> list[str]:
    """Every derivative along `axes` from the first to the given order: x, y, xx, xy, yy, …"""
    orders = (itertools.combinations_with_replacement(axes, n + 1) for n in range(order))
    return ["".join(letters) for letters in itertools.chain(*orders)]


@functools.lru_cache(maxsize=64)
def _partials(variables: tuple[str, ...], axes: str) -> dict[str, tuple[str, str]]:
    derivatives = (d for d in derivatives_up_to(HIGHEST_DERIVATIVE, axes) if d.count("t") < 2)
    return {f"{name}_{d}": (name, d) for d in derivatives for name in variables}
