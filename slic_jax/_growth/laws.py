"""One equation's right side as data: monomials times factors, with the factors' constants."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._terms.expression import interpret
from .._terms.parsing import DOUBLES
from .families import Family, Span, span_of

Monomial = tuple[int, ...]
"""The index of each variable, as often as its power."""
Places = Float[np.ndarray, "*sets constants"]
"""A factor's constants, each as its `Span` describes it."""


class Factor(NamedTuple):
    """A family at given variables. Terms that hold the same factor share its constants."""

    family: Family
    variables: tuple[int, ...]
    copy: int = 0
    """Tells apart factors that differ only in their constants."""

    @property
    def form(self) -> tuple[str, tuple[int, ...]]:
        return self.family.text, self.variables


class Part(NamedTuple):
    """A term, without its coefficient."""

    monomial: Monomial
    factors: tuple[Factor, ...] = ()

    @property
    def grown(self) -> bool:
        return bool(self.factors) or len(self.monomial) > 3


class Form(NamedTuple):
    """Terms, with values for the constants inside them."""

    parts: tuple[Part, ...]
    places: Mapping[Factor, Places]

    @property
    def key(self) -> frozenset[Part]:
        return frozenset(self.parts)

    @property
    def grown(self) -> bool:
        return any(part.grown for part in self.parts)

    def without(self, *dropped: Part) -> "Form":
        parts = tuple(part for part in self.parts if part not in dropped)
        return Form(parts, {f: self.places[f] for part in parts for f in part.factors})

    def adding(self, part: Part, places: Mapping[Factor, Places]) -> "Form":
        part = part._replace(factors=tuple(sorted(part.factors, key=lambda f: f.variables)))
        return Form((*self.parts, part), {**places, **self.places})

    def fresh(self, factor: Factor) -> Factor:
        """`factor`, with constants of its own."""
        while factor.family.letters and factor in self.places:
            factor = factor._replace(copy=factor.copy + 1)
        return factor

    def exchanging(self, old: Factor, new: Factor, places: Places) -> "Form":
        new = self.fresh(new)
        swap = lambda factors: tuple(new if each == old else each for each in factors)
        parts = tuple(part._replace(factors=swap(part.factors)) for part in self.parts)
        return Form(parts, {**self.places, new: places}).without()


class Law(NamedTuple):
    """A form that has been fitted."""

    form: Form
    coefficients: Float[np.ndarray, " parts"]
    rss: float = np.inf
    charge: float = 0.0
    score: float = np.inf
    tangents: Float[np.ndarray, "constants rows"] = np.zeros((0, 0))
    """How the fit to the rows moves with each constant, for a change of one cell."""


@dataclass(frozen=True)
class Cloud:
    """The library's variables at some samples, in the user's units."""

    values: Float[np.ndarray, "variables n"]
    _spans: dict = field(default_factory=dict)
    _monomials: dict = field(default_factory=dict)

    def spans(self, factor: Factor) -> list[Span]:
        if factor not in self._spans:
            u, v = self.values[[factor.variables[0], factor.variables[-1]]]
            self._spans[factor] = [span_of(letter, u, v) for letter in factor.family.letters]
        return self._spans[factor]

    def monomial(self, monomial: Monomial) -> Float[np.ndarray, " n"]:
        if monomial not in self._monomials:
            self._monomials[monomial] = self.values[list(monomial)].prod(axis=0)
        return self._monomials[monomial]

    def factor(self, factor: Factor, places: Places) -> Float[np.ndarray, "*sets n"]:
        named = dict(zip("uv", (self.values[i] for i in factor.variables)))
        for i, (letter, span) in enumerate(zip(factor.family.letters, self.spans(factor))):
            named[letter] = span.value(places[..., i, None])
        return interpret(factor.family.tree, named, DOUBLES)

    def part(self, part: Part, places: Mapping[Factor, Places]) -> Float[np.ndarray, "*sets n"]:
        factors = (self.factor(factor, places[factor]) for factor in part.factors)
        return functools.reduce(np.multiply, factors, self.monomial(part.monomial))

    def terms(self, form: Form) -> Float[np.ndarray, "parts n"]:
        terms = [self.part(part, form.places) for part in form.parts]
        return np.nan_to_num(terms, posinf=0, neginf=0).reshape(len(terms), self.values.shape[1])

    def rates(self, law: Law) -> Float[np.ndarray, " n"]:
        return law.coefficients @ self.terms(law.form)

    def slopes(self, law: Law) -> Float[np.ndarray, "variables n"]:
        """The derivative of the rates by each variable. A jump has none."""
        steps = 1e-7 * np.abs(self.values).max(axis=1) + np.finfo(float).tiny
        at = lambda move: Cloud(self.values + move[:, None], self._spans).rates(law)
        here = self.rates(law)
        ahead, behind = (
            np.array([at(sign * move) - here for move in np.diag(steps)]) for sign in (1, -1)
        )
        return np.where(np.abs(ahead) < np.abs(behind), ahead, -behind) / steps[:, None]
