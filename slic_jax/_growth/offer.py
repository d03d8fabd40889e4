"""The screen's laws as a library for the full fit, and their close rivals in words."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from .._model.report import CLOSE, MOST_PER_EQUATION, listed
from .._terms.basis import name_of
from .._terms.expression import Expression, Number, Symbol, substituted, symbols
from .._terms.library import Listed
from .._terms.scope import Parameter, Scope, Term
from .families import Span
from .laws import Cloud, Factor, Law, Part
from .screen import Finalist

# Standard errors within which two equations' constants are one, and within which the bounds lie.
_SAME, _ROOM = 3.5, 4.0


class Constant(NamedTuple):
    parameter: Parameter
    value: float
    error: float


class Offer(NamedTuple):
    terms: list[tuple[Term, ...]]
    """Each equation's law."""
    grown: tuple[Term, ...]
    """Those of the terms that the cubic lacks."""
    constants: dict[str, Constant]

    def library(self) -> Listed:
        parameters = tuple(each.parameter for each in self.constants.values())
        return Listed(self.grown, tuple(map(name_of, self.grown)), parameters)

    def among(self, chosen: Sequence[Set[Term]]) -> "Offer":
        """Without the terms that each equation has not chosen, or their constants."""
        terms = [tuple(t for t in own if t in kept) for own, kept in zip(self.terms, chosen)]
        grown = tuple(term for term in self.grown if any(term in own for own in terms))
        held = set().union(*(symbols(term.product) for term in grown))
        return Offer(terms, grown, {k: each for k, each in self.constants.items() if k in held})


def _term(part: Part, scope: Scope, constants: Mapping[Factor, Sequence[Expression]]) -> Term:
    def tree(factor: Factor) -> Expression:
        variables = (Symbol(scope.variables[i]) for i in factor.variables)
        meanings = dict(zip("uv", variables)) | dict(zip(factor.family.letters, constants[factor]))
        return substituted(factor.family.tree, meanings)

    powers = (Symbol(scope.variables[i]) for i in part.monomial)
    return scope.canonical(Term.of(*powers, *map(tree, part.factors)))


def _constant(name: str, span: Span, place: float, error: float) -> Constant:
    """Its bounds lie on a coarse ladder, so that similar records share their compiled programs."""
    unit = math.log(2) if span.logarithmic else 1
    rung = unit * 2.0 ** math.ceil(
        math.log2(max(span.cell / 2, _ROOM * min(error, span.cell)) / unit)
    )
    low, high = span.value(rung * (round(place / rung) + np.array([-2, 2])))
    value = float(span.value(np.array(place)))
    bounds = (float(f"{bound:.6g}") for bound in (low, high))
    return Constant(Parameter(name, *bounds), value, error * (value if span.logarithmic else 1))


def offer_of(found: Sequence[Finalist], cloud: Cloud, scope: Scope, taken: Sequence[str]) -> Offer:
    """Equations share a factor's constants where those agree. Their names avoid `taken`."""
    constants: dict[str, Constant] = {}
    placed: list[tuple[Factor, np.ndarray, np.ndarray, list[Symbol]]] = []

    def named(factor: Factor, places: np.ndarray, errors: np.ndarray) -> list[Symbol]:
        for other, at, spread, letters in placed:
            near = other.form == factor.form and abs(at - places) <= _SAME * np.hypot(
                spread, errors
            )
            if np.all(near):
                return letters
        letters = []
        for letter, span, place, error in zip(
            factor.family.letters, cloud.spans(factor), places, errors
        ):
            names = (f"{letter}{i if i > 1 else ''}" for i in itertools.count(1))
            name = next(n for n in names if n not in {*constants, *scope.names, *taken})
            constants[name] = _constant(name, span, place, error)
            letters.append(Symbol(name))
        placed.append((factor, places, errors, letters))
        return letters

    def terms(own: Finalist) -> dict[Term, bool]:
        names = {f: named(f, places, own.errors[f]) for f, places in own.law.form.places.items()}
        return {_term(part, scope, names): part.grown for part in own.law.form.parts}

    laws = list(map(terms, found))
    grown = dict.fromkeys(term for law in laws for term in law if law[term])
    return Offer(list(map(tuple, laws)), tuple(grown), constants)


def _spelt(law: Law, other: Law, cloud: Cloud, scope: Scope) -> list[str]:
    """The terms that `other` lacks, with numbers for their constants."""
    numbers = {
        factor: [Number(float(f"{s.value(p):.3g}")) for s, p in zip(cloud.spans(factor), places)]
        for factor, places in law.form.places.items()
    }
    return [name_of(_term(p, scope, numbers)) for p in law.form.parts if p not in other.form.parts]


def rival_notes(own: Finalist, equation: str, cloud: Cloud, scope: Scope) -> Iterator[str]:
    """Other forms that fit as well. Those that are the same law, rearranged, are left out."""
    forms = lambda law: frozenset(factor.form for factor in law.form.places)
    moves, named, fits = [], {forms(own.law)}, [own.law.rss]
    for rival in itertools.takewhile(lambda law: law.score < own.law.score + CLOSE, own.rivals):
        added, dropped = _spelt(rival, own.law, cloud, scope), _spelt(own.law, rival, cloud, scope)
        if (
            added
            and dropped
            and forms(rival) not in named
            and not np.isclose(fits, rival.rss, 2e-4, 0).any()
        ):
            rise = max(rival.score - own.law.score, 0)
            moves.append(f"{listed(added)} in place of {listed(dropped)} ({rise:+.1f})")
            named.add(forms(rival))
            fits.append(rival.rss)
    if moves:
        closest = "; or ".join(moves[:MOST_PER_EQUATION])
        yield f"For {equation} the data does not rule out {closest}."
