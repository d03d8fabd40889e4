"""The laws from which a contest begins."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.arrays import divide, magnitude, root
from .._runtime.programs import program
from .._terms.right_side import Path
from .problem import LOOSE, Entrant, Problem

# A guess at the readings' variance as a share of the signal's. The first step corrects it.
_NOISE = 1e-3
# Rates are often bounded by zero and a number that is far too large.
_DECADES = 6


def _shares(count: int, constants: int) -> Float[np.ndarray, "count constants"]:
    """Places between the bounds: a Latin hypercube, with every other point near the low ends."""
    rng = np.random.default_rng(0)
    places = (rng.random((count, constants)).argsort(axis=0) + 0.5) / count
    places[0] = 0.5
    places[1::2] = 10 ** (-_DECADES * rng.permutation(np.linspace(0.1, 1, count // 2)))[:, None]
    return places


@program(static=("count",))
def starts(problem: Problem, path: Array, law: tuple[Array, Array] | None, count: int) -> Entrant:
    """Laws with no terms but the links, at spread values of the constants.

    The last is the nearest to `law`, if there is one.
    """
    readings, offer, (low, high) = problem.readings, problem.offer, problem.bounds.T
    hidden, order, states = (
        np.array(offer.plan.hidden, int),
        readings.dynamics.order,
        len(offer.fixed),
    )
    rows = (states * np.arange(order)[:, None] + hidden).ravel()
    # A hidden state that is to be read off a slope must be free to move as quickly as that.
    path, looseness = path.at[hidden].set(0.5), LOOSE * (100 if len(hidden) else 1)
    given = jnp.max(jnp.abs(readings.initial[hidden]), axis=1)
    rates = 2 * root(readings.spread) * readings.frequency**order

    def one(choice: Array, share: Array) -> Entrant:
        parameters, units = low + share * (high - low), readings.units
        values, support = jnp.zeros_like(offer.odds), offer.required
        links = jnp.zeros_like(support)
        for k, state in enumerate(offer.plan.hidden):
            # The unit in which the link, at a coefficient of one, has the size of its rate.
            own, channel = rows.reshape(order, -1)[:, k], choice[k]
            variables = jnp.concatenate([path.at[state].set(1), readings.inputs[0, 0]])
            terms = Path(variables, units, readings.times).terms(problem.basis, parameters)
            push = jnp.abs(offer.channels.directions[channel]) * ~(np.arange(states) == state)
            push *= magnitude(terms[offer.channels.terms[channel]])
            factor = divide(1, jnp.max(push / (rates * problem.rate_units(units))))
            linked, pinned = (channel >= 0) & (factor > 0), given[k] > 0
            own_factor = jnp.where(
                pinned, 2 * given[k] / units[state], jnp.where(linked, factor, 1)
            )
            units = units.at[own].multiply(own_factor)
            values = values.at[channel].add(linked * factor / own_factor)
            support = support.at[channel].max(linked)
            links = links.at[channel].max(linked & ~pinned)
        # Where no law is right, the linear one is the surest to simulate.
        linear = jnp.asarray(problem.basis.degrees <= 1)[offer.channels.terms] & (
            offer.low < offer.high
        )
        support |= (
            problem.steady
            & linear
            & ~jnp.any(offer.moved_by(links) & (offer.channels.directions != 0), axis=1)
        )
        variances = _NOISE * readings.spread
        signs = jnp.where(offer.high > 0, 1, -1)
        return Entrant(
            signs * values, support, links, parameters, path, units, jnp.tile(variances, (4, 1)),
            jnp.zeros((), path.dtype), jnp.int32(1), jnp.full((), looseness, path.dtype),
            jnp.zeros((), path.dtype),
        )  # fmt: skip

    choices = offer.links[np.arange(count) % len(offer.links)]
    found = jax.vmap(one)(choices, jnp.asarray(_shares(count, len(low)), path.dtype))
    if law is None:
        return found
    last = nearest(problem, jax.tree.map(lambda leaf: leaf[-1], found), *law)
    return jax.tree.map(lambda leaf, own: leaf.at[-1].set(own), found, last)


@program
def nearest(problem: Problem, entrant: Entrant, table: Array, parameters: Array) -> Entrant:
    """With as much of this law as the constraints allow. An equation with a link keeps to it."""
    offer, (directions, terms) = problem.offer, problem.offer.channels
    own = jnp.nan_to_num(table - offer.fixed).T[terms]
    linked = offer.moved_by(entrant.links)
    values = divide(jnp.sum(own * directions, axis=1), jnp.sum(directions**2, axis=1))
    whole = jnp.all(((own != 0) & ~linked) | (directions == 0), axis=1)
    values = jnp.where(
        entrant.links, entrant.values, whole * jnp.clip(values, offer.low, offer.high)
    )
    return entrant._replace(
        values=values,
        support=entrant.support | (values != 0),
        parameters=jnp.nan_to_num(parameters),
    )
