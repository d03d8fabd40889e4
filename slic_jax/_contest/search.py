"""Best first: take the most promising law, and give its neighbours a trial each."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._runtime.loops import each, only_if, pick, repeat
from .._runtime.modes import on_host, xp
from .._runtime.programs import rehearsing
from .._select.moves import Rivals
from .._select.result import RunnerUp
from .problem import Entrant, Problem
from .proposals import fingerprints, linear_problem, proposed
from .starts import nearest, starts
from .trial import refitted

# A law that scores this much worse than the best is not built upon.
_MARGIN = 20.0
# The most rounds after the starts have had theirs, and the most in a row that gain nothing.
_ROUNDS, _PATIENCE = 12, 3
_FIRST_SUBSTEPS, _FAVOURITES = 4, 2
# The looseness at which a law from a regression starts.
_REGRESSED = 1.0
# Starts were fitted loosely, and rank after all other laws.
_LAST = 1e6


Regress = Callable[[Float[Array, "states n"]], Float[Array, "states terms"]]
"""A quick law for states that are all given, in the user's units."""


class Heat(NamedTuple):
    """The entrants of one round."""

    entrants: Entrant
    real: Bool[Array, " entrants"]
    substeps: Int[Array, ""]
    spent: Bool[Array, " pool"]


class Pool(NamedTuple):
    entrants: Entrant
    """All that have had a trial, the best first."""
    urgent: Bool[Array, " pool"]
    """A start, which is built upon however badly it scores."""
    spent: Bool[Array, " pool"]
    round: Int[Array, ""]
    idle: Int[Array, ""]

    @property
    def best(self) -> Entrant:
        return jax.tree.map(lambda leaf: leaf[0], self.entrants)

    @property
    def waiting(self) -> Bool[Array, " pool"]:
        scores = self.entrants.score
        close = (scores < scores[0] + _MARGIN) & (self.idle < _PATIENCE) & ~self.urgent
        urgent = self.urgent & ~self.spent & (scores < np.inf)
        return xp.where(urgent.any(), urgent, close & ~self.spent)

    def joined(self, new: Entrant, real: Array, urgent: Array) -> "Pool":
        new = new._replace(score=xp.where(real & xp.isfinite(new.score), new.score, np.inf))
        ours = self.entrants, self.urgent, self.spent
        both = jax.tree.map(lambda *pair: xp.concatenate(pair), ours, (new, real & urgent, ~real))
        order = xp.argsort(xp.where(both[1], _LAST + both[0].score, both[0].score), stable=True)[
            : len(self.spent)
        ]
        gained = (new.score.min() < self.entrants.score[0] - 0.1) | self.urgent[0]
        gained |= urgent | self.waiting_urgently
        idle = xp.where(gained, 0, self.idle + 1).astype(np.int32)
        entrants, urgent, spent = jax.tree.map(lambda leaf: leaf[order], both)
        return Pool(entrants, urgent, spent, self.round + 1, idle)

    @property
    def waiting_urgently(self) -> Bool[Array, ""]:
        return (self.urgent & ~self.spent & (self.entrants.score < np.inf)).any()

    def rivals(self, problem: Problem) -> tuple[Rivals, RunnerUp]:
        """Of the best law, from the trials that were made."""
        (directions, terms), fixed = problem.offer.channels, problem.offer.fixed
        index, scores = xp.arange(fixed.shape[1]), self.entrants.score
        rises = xp.where(self.urgent, np.inf, scores - scores[0])
        moved = (self.entrants.support[:, None] & (directions.T != 0)).astype(fixed.dtype)
        tables = (moved @ (terms[:, None] == index).astype(fixed.dtype) > 0) | (fixed != 0)
        dropped, added = tables[0] & ~tables, tables & ~tables[0]
        support = self.entrants.support
        changes = support[0] & ~support, support & ~support[0]
        fewer, more = (each.sum(axis=1)[:, None, None] for each in changes)
        # A swap is within an equation. Any other change of two or more channels is distant.
        toggled = (dropped | added) & (fewer + more == 1)
        swapped = dropped & (fewer == 1) & (more == 1) & added.any(axis=2, keepdims=True)
        toggles, swaps = (
            xp.where(each, rises[:, None, None], np.inf) for each in (toggled, swapped)
        )
        substitutes = xp.take_along_axis(added.argmax(axis=2).T, swaps.argmin(axis=0), axis=1)
        near = (toggled | swapped).any(axis=(1, 2)) | ~(dropped | added).any(axis=(1, 2))
        distant = xp.where(near, np.inf, rises)
        rivals = Rivals(toggles.min(axis=0).T, swaps.min(axis=0).T, substitutes.astype(np.int32).T)
        return rivals, RunnerUp(tables[distant.argmin()].T, distant.min())


def contest(
    problem: Problem,
    path: Array,
    law: tuple[Array, Array] | None = None,
    regress: Regress | None = None,
) -> Pool:
    """`path` holds the readings, and `law` is a table of coefficients with its constants."""
    links, length, choices = len(problem.offer.links), path.shape[1], len(problem.offer.odds) > 1
    count = 32 if length <= 64 else 16 if length <= 256 else 4
    distinct = max(links + (law is not None), max(count, 8) if problem.bounds.size else 1)
    heats = -(-distinct // count)
    first = on_host(starts(problem, path, law, heats * count))
    openings, substeps = (
        heats * (1 if regress is None else 2),
        _FIRST_SUBSTEPS if length <= 256 else 1,
    )
    rounds = openings + choices * (links + _ROUNDS)

    def regressed(pool: Pool, heat: Heat) -> Heat:
        """A link alone gives its hidden state a path, which then counts as measured."""
        places = xp.argsort(~pool.urgent, stable=True)[
            (pool.round - heats) * count + xp.arange(count)
        ]

        def one(entrant: Entrant) -> Entrant:
            assert regress is not None
            states = len(problem.offer.fixed)
            table = regress(entrant.path[:states] * entrant.units[:states, None])
            found = on_host(nearest(problem, entrant, table, entrant.parameters))
            found = pick(problem.steady, entrant, found)
            return found._replace(looseness=0 * found.looseness + _REGRESSED)

        own = jax.tree.map(lambda leaf: leaf[places], pool.entrants)
        needed = xp.where(pool.urgent[places], own.substeps, 1).min() + 1
        # Only the best few starts are worth a round of their own as well.
        spent = pool.spent | (pool.urgent & (xp.cumsum(pool.urgent) > _FAVOURITES))
        return Heat(each(one, own), pool.urgent[places], needed, spent)

    def bred(pool: Pool, _: Heat) -> Heat:
        place, prints = pool.waiting.argmax(), fingerprints(pool.entrants)
        parent = jax.tree.map(lambda leaf: leaf[place], pool.entrants)
        tried = xp.where((pool.entrants.score < np.inf) & ~pool.urgent, prints, -1)
        children, new = on_host(
            proposed(problem, parent, linear_problem(problem, parent), tried, count)
        )
        alike = (prints == prints[place]) & (pool.urgent == pool.urgent[place])
        return Heat(children, new, parent.substeps, pool.spent | alike)

    def play(pool: Pool) -> Pool:
        raw = (pool.round < heats) & choices
        places = xp.minimum(pool.round, heats - 1) * count + xp.arange(count)
        own, real = jax.tree.map(lambda leaf: leaf[places], first), places < distinct
        heat = Heat(
            own,
            real | (places == heats * count - 1) & (law is not None),
            xp.int32(substeps),
            pool.spent,
        )
        if regress is not None:
            wanted = (heats <= pool.round) & (pool.round < openings)
            heat = only_if(wanted | rehearsing(), functools.partial(regressed, pool), heat)
        if choices:
            wanted = pool.round >= openings
            heat = only_if(wanted | rehearsing(), functools.partial(bred, pool), heat)
        trial = lambda entrants: on_host(refitted(problem, entrants, heat.substeps, raw))
        entrants = only_if(heat.real.any() | rehearsing(), trial, heat.entrants)
        return pool._replace(spent=heat.spent).joined(entrants, heat.real, raw)

    slots = np.zeros(rounds * count, int)
    blank = jax.tree.map(lambda leaf: leaf[slots], first)
    no = xp.zeros(len(slots), bool)
    pool = Pool(blank._replace(score=blank.score + np.inf), no, ~no, xp.int32(0), xp.int32(0))
    return repeat(play, lambda pool: (pool.round < openings) | pool.waiting.any(), pool, rounds)
