"""Best first: take the most promising law, and give its neighbours a trial each."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._runtime.loops import each, only_if, repeat
from .._runtime.modes import on_host, xp
from .._runtime.programs import rehearsing
from .._select.moves import Rivals
from .._select.result import RunnerUp
from .proposals import fingerprints, linear_problem, proposed
from .starts import nearest, starts
from .trial import Entrant, Problem, refitted

# A law that scores this much worse than the best is not built upon.
_MARGIN = 20.0
# The most rounds after the starts have had theirs, and the most in a row that gain nothing.
_ROUNDS, _PATIENCE = 12, 3
_FIRST_SUBSTEPS = 4
# The looseness at which a law from a regression starts.
_REGRESSED = 1.0


Regress = Callable[[Float[Array, "states n"]], Float[Array, "states terms"]]
"""A quick law for states that are all given, in the user's units."""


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
        close = (scores < scores[0] + _MARGIN) & (self.idle < _PATIENCE)
        urgent = self.urgent & ~self.spent & (scores < np.inf)
        return xp.where(urgent.any(), urgent, close & ~self.spent)

    def joined(self, new: Entrant, real: Array, urgent: Array) -> "Pool":
        new = new._replace(score=xp.where(real & xp.isfinite(new.score), new.score, np.inf))
        ours = self.entrants, self.urgent, self.spent
        both = jax.tree.map(lambda *pair: xp.concatenate(pair), ours, (new, real & urgent, ~real))
        order = xp.argsort(both[0].score, stable=True)[: len(self.spent)]
        gained = (new.score.min() < self.entrants.score[0] - 0.1) | urgent | self.waiting_urgently
        idle = xp.where(gained, 0, self.idle + 1).astype(np.int32)
        return Pool(*jax.tree.map(lambda leaf: leaf[order], both), self.round + 1, idle)

    @property
    def waiting_urgently(self) -> Bool[Array, ""]:
        return (self.urgent & ~self.spent & (self.entrants.score < np.inf)).any()

    def rivals(self, problem: Problem) -> tuple[Rivals, RunnerUp]:
        """Of the best law, from the trials that were made."""
        (directions, terms), fixed = problem.offer.channels, problem.offer.fixed
        index, rises = xp.arange(fixed.shape[1]), self.entrants.score - self.entrants.score[0]
        moved = (self.entrants.support[:, None] & (directions.T != 0)).astype(fixed.dtype)
        tables = (moved @ (terms[:, None] == index).astype(fixed.dtype) > 0) | (fixed != 0)
        dropped, added = tables[0] & ~tables, tables & ~tables[0]
        fewer, more = (each.sum(axis=2, keepdims=True) for each in (dropped, added))
        where = lambda flags: xp.where(flags, rises[:, None, None], np.inf)
        toggles = where((dropped | added) & (fewer + more == 1))
        swaps = where(dropped & (fewer == 1) & (more == 1))
        substitutes = xp.take_along_axis(added.argmax(axis=2).T, swaps.argmin(axis=0), axis=1)
        distant = xp.where((xp.maximum(fewer, more) > 1).any(axis=(1, 2)), rises, np.inf)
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
    draws = (8 if length > 256 else count) if (problem.bounds.size > 0) else 1
    heats = -(-max(links + (law is not None), draws) // count)
    first = on_host(starts(problem, path, law, heats * count))
    rounds, raw = heats + choices * (links * (regress is None) + _ROUNDS), regress is None
    substeps = xp.int32(_FIRST_SUBSTEPS if length <= 256 else 1)

    def regressed(heat: Array) -> Entrant:
        """A link alone gives its hidden state a path, which then counts as measured."""
        own = jax.tree.map(lambda leaf: leaf[heat], first)
        own = on_host(refitted(problem, own, substeps, xp.asarray(True)))

        def one(entrant: Entrant) -> Entrant:
            assert regress is not None
            states = len(problem.offer.fixed)
            table = regress(entrant.path[:states] * entrant.units[:states, None])
            found = on_host(nearest(problem, entrant, table, entrant.parameters))
            return found._replace(looseness=0 * found.looseness + _REGRESSED)

        return each(one, own)

    if not raw:
        stacked = each(regressed, np.arange(heats * count).reshape(heats, count))
        first = jax.tree.map(lambda leaf: leaf.reshape(heats * count, *leaf.shape[2:]), stacked)

    def bred(pool: Pool, given: tuple) -> tuple:
        place, prints = pool.waiting.argmax(), fingerprints(pool.entrants)
        parent = jax.tree.map(lambda leaf: leaf[place], pool.entrants)
        tried = xp.where((pool.entrants.score < np.inf) & ~pool.urgent, prints, -1)
        children, new = on_host(
            proposed(problem, parent, linear_problem(problem, parent), tried, count)
        )
        return (
            children,
            new,
            parent.substeps,
            pool.spent | ((prints == prints[place]) & (pool.urgent == pool.urgent[place])),
        )

    def play(pool: Pool) -> Pool:
        opening = pool.round < heats
        heat = xp.minimum(pool.round, heats - 1) * count + xp.arange(count)
        given = (
            jax.tree.map(lambda leaf: leaf[heat], first),
            heat >= 0,
            substeps,
            pool.spent,
        )
        if choices:
            given = only_if(~opening | rehearsing(), lambda given: bred(pool, given), given)
        entrants, real, needed, spent = given
        trial = lambda entrants: on_host(
            refitted(problem, entrants, needed, opening & choices & raw)
        )
        entrants = only_if(real.any() | rehearsing(), trial, entrants)
        return pool._replace(spent=spent).joined(entrants, real, opening & raw)

    slots = np.zeros(rounds * count, int)
    blank = jax.tree.map(lambda leaf: leaf[slots], first)
    no = xp.zeros(len(slots), bool)
    pool = Pool(blank._replace(score=blank.score + np.inf), no, ~no, xp.int32(0), xp.int32(0))
    return repeat(play, lambda pool: (pool.round < heats) | pool.waiting.any(), pool, rounds)
