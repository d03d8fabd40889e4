"""The coefficients that may be fitted, once the constraints are built in."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._fit.evidence import prior_odds
from .._runtime.modes import Mode, in_mode
from .._select.prior import Prior
from .._terms.basis import Basis
from .._terms.expression import Symbol
from .constraints import at_zero, balanced, transfers

_MOST_LINKS, _MOST_PADDED = 8, 96


def most_terms(states: int) -> int:
    return 4 * states + 6


class Channels(NamedTuple):
    """A channel is a term with the direction in which it moves the states."""

    directions: Float[Array, "channels states"]
    terms: Int[Array, " channels"]

    def pushes(self, terms: Float[Array, "terms n"]) -> tuple[Array, Array]:
        """As `Shortlist.pushes`."""
        return terms[None, :0], self.directions.T[..., None] * terms[self.terms]

    def table(self, values: Float[Array, " channels"], terms: int) -> Float[Array, "states terms"]:
        return (self.directions.T * values) @ (self.terms[:, None] == np.arange(terms))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    most: int
    """How many channels one law may use."""
    hidden: tuple[int, ...]
    alike: bool
    """Whether the user has shown that the states may share a unit."""


class Offer(NamedTuple):
    plan: Plan
    channels: Channels
    low: Float[Array, " channels"]
    high: Float[Array, " channels"]
    required: Bool[Array, " channels"]
    odds: Float[Array, " channels"]
    fixed: Float[Array, "states terms"]
    links: Int[Array, "choices hidden"]
    """The ways to give each hidden state a scale: a channel through which it acts with the
    coefficient one, or −1 if it needs none.
    """

    def moved_by(self, chosen: Bool[Array, " channels"]) -> Bool[Array, " states"]:
        return (chosen[:, None] & (self.channels.directions != 0)).any(axis=0)

    def admits(self, table: Float[Array, "states terms"]) -> Bool[Array, ""]:
        """Whether these coefficients have lawful signs, where no channel is shared."""
        within = lambda limits: self.channels.table(1.0 * (limits != 0), table.shape[1]) != 0
        extra = table - self.fixed
        return (((extra >= 0) | within(self.low)) & ((extra <= 0) | within(self.high))).all()

    @staticmethod
    def of(
        basis: Basis,
        prior: Prior,
        hidden: Sequence[int] = (),
        laws: Float[np.ndarray, "laws states"] | None = None,
        signed: Iterable[str] | None = None,
    ) -> "Offer":
        """With `signed`, the states are amounts, and so are all inputs that it does not name."""
        allowed, required, fixed = (np.asarray(each) for each in prior[:3])
        states, names = len(fixed), basis.scope.variables
        laws = np.zeros((0, states)) if laws is None else laws
        probes = np.zeros((*fixed.shape, 1)) if signed is None else at_zero(basis, states, signed)
        for name, rates in zip(names, np.einsum("st,stk->sk", fixed, probes)):
            if rates.max() < 0:
                raise ValueError(
                    f"nonnegative contradicts what is known: {name} would fall where it is zero."
                )
        from_formulas = fixed.any(axis=0) & ~allowed.any(axis=0)
        open_to = allowed | (allowed.any(axis=1, keepdims=True) & from_formulas & (fixed == 0))
        fixed = balanced(fixed, laws, open_to, probes, basis.names)

        ways = transfers(laws)
        usable = ~((ways != 0) @ ~open_to) & (allowed.any(axis=0) | from_formulas & laws.any())
        usable &= ~from_formulas | ((ways != 0).sum(axis=1, keepdims=True) > 1)
        pushes = np.sign(ways)[..., None, None] * np.sign(probes)
        low = np.where((pushes > 0).any(axis=(1, 3)), 0, -np.inf)
        high = np.where((pushes < 0).any(axis=(1, 3)), 0, np.inf)
        usable &= low < high
        needed = np.zeros_like(usable)
        for state, term in np.argwhere(required):
            if not (serving := usable[:, term] & (ways[:, state] != 0)).any():
                raise ValueError(
                    f"require: the constraints rule {basis.names[term]!r} out of the equation of "
                    f"{names[state]!r}."
                )
            both = serving * (1.0 + (ways != 0) @ required[:, term])
            needed[both.argmax(), term] |= not (needed[:, term] & serving).any()
        with in_mode(Mode.HOST):
            odds = prior_odds(Prior(usable, needed, fixed, basis.degrees).rules())
        way, term = np.nonzero(usable)
        # Idle channels fill the places of any that are ruled out, so that those compile nothing.
        idle = 1 + (usable.size - len(way)) * (len(way) > 0 and usable.size <= _MOST_PADDED)
        listed: Any = lambda values: np.pad(values, [(0, idle)] + [(0, 0)] * (values.ndim - 1))
        channels = Channels(listed(ways[way]), listed(term.astype(np.int32)))
        most = min(len(way) + idle, max(most_terms(states), needed.sum() + states))
        alike = signed is not None or laws.any() or (basis.parameters and from_formulas.any())
        plan, links = (
            Plan(int(most), tuple(hidden), bool(alike)),
            _links(basis, channels, fixed, hidden),
        )
        fields: Any = *(listed(each[usable]) for each in (low, high, needed, odds)), fixed, links
        return Offer(plan, channels, *fields)


def _links(
    basis: Basis, channels: Channels, fixed: np.ndarray, hidden: Sequence[int]
) -> np.ndarray:
    """Each hidden state enters an equation that is already tied to the data."""
    seen = np.ones(len(fixed), bool)
    seen[list(hidden)] = False
    moved, options = channels.directions != 0, []
    for state in hidden:
        others = [each for each in hidden if each != state]
        holding = basis.holds[state] & ~basis.holds[others].any(axis=0)
        symbol = Symbol(basis.scope.variables[state])
        linear = np.array([(symbol, 1) in term.product.factors for term in basis.terms])
        acting = holding[channels.terms] & (moved & seen).any(axis=1)
        plain = acting & (linear & (basis.degrees <= 3))[channels.terms]
        found = np.flatnonzero(plain if plain.any() else acting)
        if fixed[seen][:, basis.holds[state]].any():
            found = np.array([-1])
        elif not len(found):
            raise ValueError(
                f"hidden: no term on offer lets {symbol.name!r} act on a measured state."
            )
        options.append(found)
        seen[state] = True
    choices = np.array(list(itertools.product(*options)), np.int32)
    # Two that entered one equation alike could not be told apart.
    distinct = (moved[choices] * (choices >= 0)[..., None]).sum(axis=1).max(axis=1) <= 1
    choices = choices[distinct] if distinct.any() else choices
    degrees = basis.degrees[channels.terms[choices]].sum(axis=1)
    return choices[np.argsort(degrees, kind="stable")[:_MOST_LINKS]]
