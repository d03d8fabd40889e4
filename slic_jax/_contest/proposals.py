"""The laws that are most worth a trial, by the linearised problem at one that has had its own."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._fit.evidence import STEADY_SHARE
from .._numerics.arrays import log, pad_to
from .._numerics.lapack import triangularise
from .._runtime.programs import program
from .._select.criteria import CRITERIA
from .._select.least_squares import Factor, Subset, tolerance
from .._select.moves import descend
from .._select.score import Rules, Score
from .._select.search import eliminate
from .problem import LOOSE, Entrant, Problem
from .step import restraint

# Past this many channels only the most promising are searched.
_WIDEST = 96
# A linearised χ² misjudges distant laws, so the search is run under several factors on the charges.
_FACTORS = np.array([1, 0.4, 0.15, 3])
_MOST_MOVES, _MOST_BANS = 40, 4
_MANY = 300


def fingerprints(entrants: Entrant) -> Int[Array, "..."]:
    """Equal for equal terms and links."""
    keys = np.random.default_rng(0).integers(2**20, size=entrants.support.shape[-1], dtype=np.int32)
    return (keys * entrants.support + keys[::-1] * entrants.links).sum(axis=-1, dtype=np.int32)


@program
def linear_problem(problem: Problem, parent: Entrant) -> Factor:
    """Its columns are the channels and the constants. Its target is for all but the links."""
    index = jnp.arange(len(parent.values))
    model, white = problem.whitened(parent, index, parent.substeps)
    columns = jnp.concatenate(
        [white.columns.white, jnp.diag(restraint(model, len(index) + len(parent.parameters)))],
        axis=1,
    )
    current = jnp.pad(parent.values * ~parent.links, (0, len(parent.parameters)))
    return Factor.of(
        columns, pad_to(white.columns.target, columns.shape[1]) + current @ columns, ridge=1e-7
    )


def _settled_by_links(problem: Problem, parent: Entrant) -> Bool[Array, " channels"]:
    """A link defines its hidden state, which therefore needs no other term in that equation."""
    (directions, terms), hidden = problem.offer.channels, list(problem.offer.plan.hidden)
    holding = jnp.asarray(problem.basis.holds[hidden])[:, terms, None] & (directions != 0)
    defining = jnp.any(holding & parent.links[:, None], axis=1, keepdims=True)
    return jnp.any(holding & defining, axis=(0, 2))


def _prices(subset: Subset, rules: Rules, rows: Array) -> Float[Array, "terms+1 terms+1"]:
    """The score after dropping term i and adding term j. The last index stands for no term."""
    cost, either = jnp.append(rules.cost, 0), lambda flags: jnp.append(flags, True)
    possible = either(subset.support & ~rules.required)[:, None] & either(
        rules.allowed & ~subset.support
    )
    return jnp.where(possible, rows * log(subset.neighbours()[0]) + cost - cost[:, None], jnp.inf)


@program(static=("count",))
def proposed(
    problem: Problem, parent: Entrant, factor: Factor, tried: Int[Array, " pool"], count: int
) -> tuple[Entrant, Bool[Array, " count"]]:
    """The best `count` laws, and whether each is new."""
    offer, rows, channels = problem.offer, jnp.sum(problem.counts), len(parent.values)
    whole = lambda own, last: jnp.pad(own, (0, len(parent.parameters)), constant_values=last)
    allowed = whole((offer.low < offer.high) & ~_settled_by_links(problem, parent), True)
    rules = Rules(
        allowed,
        whole(offer.required & ~parent.links, True),
        whole(
            problem.odds(parent)
            + problem.steady * STEADY_SHARE * rows / (1 + jnp.sum(parent.support)),
            0,
        ),
    )
    support, linear = rules.enforce(whole(parent.support, True)), factor.problems[0]
    low, high = whole(offer.low, -jnp.inf), whole(offer.high, jnp.inf)
    kept = jnp.arange(len(support))
    if len(kept) > _WIDEST:
        promise = jnp.min(_prices(Subset.of(linear, support), rules, rows), axis=0)[:-1]
        kept = jnp.argsort(jnp.where(support, -jnp.inf, promise))[:_WIDEST]
        linear = triangularise(linear[jnp.append(kept, -1)])
        rules, support, low, high = jax.tree.map(lambda x: x[kept], (rules, support, low, high))
    index, floor = jnp.arange(len(kept)), (3 * tolerance(rows)) ** 2 + 0 * rows
    score = Score(
        rows, floor, jnp.zeros(len(kept) + 1, rows.dtype), jnp.array(True), CRITERIA["slic"]
    )
    lawless = lambda found: (
        found.support & ((found.coefficients < low) | (found.coefficients > high))
    )

    def searched(given: tuple) -> Array:
        """A term of the wrong sign is banned, and the search goes on without it."""
        start, banned, pressure = given

        def attempt(carry: tuple) -> tuple:
            start, banned, _, turn = carry
            own = Rules(rules.allowed & ~banned, rules.required, pressure * rules.cost)
            found = descend(linear, own.enforce(start), own, score, _MOST_MOVES).subset
            wrong = lawless(found) & ~rules.required
            return found.support & ~wrong, banned | wrong, jnp.any(wrong), turn + 1

        unfinished = lambda carry: carry[2] & (carry[3] < _MOST_BANS)
        return jax.lax.while_loop(unfinished, attempt, (start, banned, True, 0))[0]

    # Searches from the parent, from all terms, and from the parent with each term banned in turn.
    nested, scores = eliminate(linear, rules, score, jnp.int32(len(kept)))
    ranks = jnp.cumsum(support & ~rules.required) * (support & ~rules.required)
    bans = ranks == 1 + jnp.arange(offer.plan.most)[:, None]
    starts = jnp.concatenate([
        jnp.tile(support, (len(_FACTORS), 1)), nested[jnp.argmin(scores)][None], support & ~bans
    ])  # fmt: skip
    bans = jnp.pad(bans, ((len(_FACTORS) + 1, 0), (0, 0)))
    pressures = jnp.ones(len(bans), rows.dtype).at[: len(_FACTORS)].set(_FACTORS.astype(rows.dtype))
    far = jax.lax.map(searched, (starts, bans, pressures))
    prices = _prices(Subset.of(linear, support), rules, rows).ravel()
    moves = jnp.argsort(prices)[np.minimum(np.arange(2 * count), len(prices) - 1)]
    dropped, added = jnp.divmod(
        jnp.where(prices[moves] < jnp.inf, moves, len(prices) - 1), len(kept) + 1
    )
    near = (support & (index != dropped[:, None])) | (index == added[:, None])

    def child(own: Array) -> Entrant:
        found = Subset.of(linear, own)
        spread = lambda values: jnp.zeros(len(allowed), values.dtype).at[kept].set(values)
        values = spread(jnp.clip(found.coefficients, low, high)) * factor.units[0]
        entrant = parent._replace(
            values=jnp.where(parent.links, parent.values, values[:channels]),
            # A long record's path is a good start, which a loose fit would only throw away.
            looseness=jnp.where(rows < _MANY, LOOSE, jnp.clip(10 * parent.looseness, 0.1, LOOSE)),
            support=spread(own)[:channels] | parent.links,
            parameters=jnp.clip(parent.parameters + values[channels:], *problem.bounds.T),
        )
        price = rows * log(found.rss) + problem.charge(entrant)
        unfit = jnp.any(lawless(found)) | (jnp.sum(entrant.support) > offer.plan.most)
        return entrant._replace(score=jnp.where(unfit, jnp.inf, price))

    children = jax.lax.map(child, jnp.concatenate([far, near]))
    prints = fingerprints(children)
    stale = jnp.any(prints[:, None] == tried, axis=1) | jnp.tril(prints[:, None] == prints, -1).any(
        1
    )
    prices = jnp.where(stale, jnp.inf, jnp.nan_to_num(children.score, nan=jnp.inf, posinf=jnp.inf))
    # The searches' own outcomes go first, as far as half of the places.
    fresh = (jnp.arange(len(prices)) < len(far)) & (prices < jnp.inf)
    favoured = jnp.argsort(jnp.argsort(jnp.where(fresh, prices, jnp.inf))) < count // 2
    best = jnp.lexsort((prices, ~(fresh & favoured)))[:count]
    return jax.tree.map(lambda leaf: leaf[best], children), prices[best] < jnp.inf
