"""A fit in words: its equations, its runners-up and its notes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._select.result import Fault, Fit
from .._terms.basis import Basis
from .._terms.expression import Product, Sum, symbols

# A rise of 6 in −2 log likelihood is odds of 20 to 1.
CLOSE = 6.0
MOST_PER_EQUATION = 3
_ALIKE = 0.5
# Under a misfit that is not noise, a change of the RSS by this factor (in logarithms) means little.
_MISFIT_SLACK = 0.25
# An equation with this many terms, and this share of those on offer, is an approximation.
_MANY_TERMS, _DENSE = 6, 0.6
_FAULTS: dict[int, str] = {
    Fault.MISSING_TERM: (
        "its residual is a function of the variables, so a term is missing. Offer other terms."
    ),
    Fault.CORRELATED: (
        "its residual is correlated in time, but is no function of the variables. Measure what "
        "else acts on the system, or pass data that was not filtered."
    ),
    Fault.UNSETTLED: "the fit did not settle. More samples, or fewer terms, would steady it.",
    Fault.HIDDEN_STATE: (
        "its residual follows a course of its own, as a state that was not measured would. Add "
        "one to hidden, as in hidden=1."
    ),
    Fault.FORCED: (
        "it fits only with random forcing, which so short a record cannot tell from a missing term."
    ),
}


class Alternative(NamedTuple):
    """A model that the data does not rule out."""

    equation: str
    terms: tuple[str, ...]
    """All of that equation's terms in the alternative."""
    dropped: str | None
    added: str | None
    """Both are None if it is more than one move from the chosen model."""
    score: float
    """How much worse it scores than the chosen model, on the scale of −2 log likelihood."""


def listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def number(value: float) -> str:
    return f"{value:#.4g}".removesuffix(".")


def equation_lines(fit: Fit, basis: Basis, equations: Sequence[str]) -> list[str]:
    constants = {parameter.name for parameter in basis.parameters}

    def factor(index: int) -> str:
        match basis.terms[index]:
            case _ if basis.names[index] == "1":
                return ""
            case (Product(((Sum(), 1),)), ""):
                return f" ({basis.names[index]})"
        return f" {basis.names[index]}"

    def part(coefficient: float, error: float, index: int) -> str:
        # A known formula's term holds its own constant.
        bare = (
            abs(coefficient) == 1 and not error and symbols(basis.terms[index].product) & constants
        )
        size = factor(index)[1:] if bare else number(abs(coefficient)) + factor(index)
        return f" {'-' if coefficient < 0 else '+'} {size}"

    def right_side(coefficients: np.ndarray, errors: np.ndarray) -> str:
        text = "".join(
            part(coefficients[i], errors[i], int(i)) for i in np.flatnonzero(coefficients)
        )
        return "0" if not text else text[3:] if text[1] == "+" else f"-{text[3:]}"

    if not fit.ok:
        return [f"{name} = nan" for name in equations]
    sides = map(right_side, np.transpose(fit.coefficients), np.transpose(fit.standard_errors))
    lines = [f"{name} = {side}" for name, side in zip(equations, sides)]
    for parameter, value, error in zip(basis.parameters, fit.parameters, fit.parameter_errors):
        if np.isfinite(error):
            lines.append(f"{parameter.name} = {number(float(value))} ± {error:.2g}")
    return lines


def _is_distant(fit: Fit) -> bool:
    """Whether the runner-up is more than one move within one equation away."""
    chosen, other = fit.coefficients != 0, fit.runner_up.support
    changes = np.sum(other & ~chosen), np.sum(chosen & ~other)
    return bool(max(changes) > 1 or (chosen != other).any(axis=0).sum() > 1)


def alternatives(
    fit: Fit, terms: Sequence[str], equations: Sequence[str]
) -> tuple[Alternative, ...]:
    found = []
    for e, equation in enumerate(equations if fit.ok else ()):
        chosen = np.asarray(fit.coefficients[:, e] != 0)
        toggle, swap = np.asarray(fit.rivals.toggle[:, e]), np.asarray(fit.rivals.swap[:, e])
        # A residual that is not noise makes scores overconfident. A substitute that does most of a
        # term's work then counts as close, however large the gap.
        slack = (
            0
            if fit.adequate[e]
            else np.minimum(_MISFIT_SLACK * fit.rows, np.where(np.isfinite(toggle), toggle, 0))
        )
        moves = [
            (swap[i], i, int(fit.rivals.substitute[i, e]))
            for i in np.flatnonzero(swap < CLOSE + slack)
        ]
        moves += [
            (toggle[i], *((i, None) if chosen[i] else (None, i)))
            for i in np.flatnonzero(toggle < CLOSE)
        ]
        other = fit.runner_up.support[:, e]
        if fit.runner_up.rise < CLOSE and (other != chosen).any() and _is_distant(fit):
            kept = tuple(name for name, held in zip(terms, other) if held)
            found.append(Alternative(equation, kept, None, None, float(fit.runner_up.rise)))
        for score, dropped, added in sorted(moves, key=lambda move: move[0])[:MOST_PER_EQUATION]:
            kept = tuple(
                name for i, name in enumerate(terms) if (chosen[i] and i != dropped) or i == added
            )
            dropped, added = (None if i is None else terms[int(i)] for i in (dropped, added))
            found.append(Alternative(equation, kept, dropped, added, float(score)))
    return tuple(sorted(found, key=lambda alternative: alternative.score))


def notes(fit: Fit, basis: Basis, equations: Sequence[str]) -> tuple[str, ...]:
    if not fit.ok:
        return (
            "No model was found: the data, or a term evaluated on it, is not finite, or too "
            "little of it is usable.",
        )
    sentences = [*_dependence_notes(fit, basis)]
    close = alternatives(fit, basis.names, equations)
    for e, equation in enumerate(equations):
        own = [each for each in close if each.equation == equation]
        optional = np.isfinite(fit.rivals.toggle[:, e])
        dense = max(_MANY_TERMS, _DENSE * optional.sum())
        if not fit.adequate[e]:
            sentences.append(f"{equation} is not adequate: {_fault(fit, e)}")
            sentences += _lookalike_notes(fit, basis.names, e, own)
        elif (size := np.sum(optional & (fit.coefficients[:, e] != 0))) >= dense:
            sentences.append(
                f"No sparse law was found for {equation}: it takes {size} terms, which may stand "
                "in for one that the library lacks. Offer terms of another form."
            )
        elif own:
            moves = "; or ".join(f"{_move(each)} ({each.score:+.1f})" for each in own)
            sentences.append(f"For {equation} the data does not rule out {moves}.")
    return (*sentences, *_parameter_notes(fit, basis))


def _fault(fit: Fit, equation: int) -> str:
    percent = float(f"{100 * fit.unexplained[equation]:.2g}")
    unknown = f"it leaves {percent:g}% unexplained, which is more than the noise accounts for."
    return _FAULTS.get(int(fit.faults[equation]), unknown)


def _parameter_notes(fit: Fit, basis: Basis) -> Iterator[str]:
    for (name, low, high), value, error, twin in zip(
        basis.parameters, fit.parameters, fit.parameter_errors, fit.twins
    ):
        if not np.isfinite(error):
            yield f"{name} is undetermined: the chosen terms and the data do not fix its value."
        elif np.isfinite(twin):
            yield (
                f"{name} = {number(float(twin))} fits as well, with other coefficients. Narrow its "
                "bounds to choose."
            )
        elif min(value - low, high - value) < 1e-5 * (high - low):
            yield f"{name} lies at one of its bounds, so its best value may be outside them."


def _lookalike_notes(
    fit: Fit, terms: Sequence[str], equation: int, close: Sequence[Alternative]
) -> Iterator[str]:
    """A misfit that is not noise can move a coefficient onto a term of much the same shape."""
    dispensable = fit.rivals.toggle[:, equation] < CLOSE + _MISFIT_SLACK * fit.rows
    alike = np.flatnonzero(
        (fit.coefficients[:, equation] != 0) & (dispensable | (fit.likeness[:, equation] > _ALIKE))
    )
    swaps = [(terms.index(a.dropped), terms.index(a.added)) for a in close if a.dropped and a.added]
    pairs = [*swaps, *((int(i), int(fit.lookalike[i, equation])) for i in alike)]
    if pairs := list(dict.fromkeys(tuple(sorted(pair)) for pair in pairs))[:MOST_PER_EQUATION]:
        named = "; ".join(f"{terms[i]} and {terms[j]}" for i, j in pairs)
        yield f"With that misfit, these terms are hard to tell apart: {named}."


def _move(alternative: Alternative) -> str:
    if not (alternative.dropped or alternative.added):
        return f"a law of {listed(alternative.terms)} alone" if alternative.terms else "no terms"
    if alternative.dropped and alternative.added:
        return f"{alternative.added} in place of {alternative.dropped}"
    return (
        f"dropping {alternative.dropped}" if alternative.dropped else f"adding {alternative.added}"
    )


def _dependence_notes(fit: Fit, basis: Basis) -> Iterator[str]:
    crowded = fit.rows < len(basis.terms)
    if crowded:
        yield (
            f"Too few rows: the data gives about {fit.rows:.0f} independent rows for "
            f"{len(basis.terms)} "
            "terms, so other sparse models may fit as well."
        )
    weights = np.abs(np.asarray(fit.relations))
    groups = [np.flatnonzero(row > 0.01 * row.max()) for row in weights if row.any()]
    # Multiples of a relation are relations too, so only those of the lowest degree are worth a
    # note.
    lowest = max(1, min((basis.degrees[group].max() for group in groups), default=0))
    in_use = np.any(fit.coefficients != 0, axis=1)
    for group in groups:
        names = [basis.names[i] for i in group]
        # Many nonlinear terms can nearly cancel on any attractor, and so can the powers of one
        # variable that stays far from zero. Neither reveals anything.
        single = basis.holds[:, group].any(axis=1).sum() <= 1
        longest = 2 if crowded or single else 12 if lowest == 1 else 4
        if basis.degrees[group].max() > lowest or len(group) > longest:
            continue
        if len(group) == 1:
            yield f"{names[0]} is zero throughout the data."
        elif len(group) == 2:
            yield (
                f"{listed(names)} are twins: the data cannot tell them apart, so either can stand "
                "for the other."
            )
        elif in_use[group].any() or basis.degrees[group].max() <= 2:
            yield (
                f"{listed(names)} are linearly dependent on this data, as with a conserved "
                "quantity. "
                "Of the models that tie, the sparsest and lowest in degree is shown."
            )
