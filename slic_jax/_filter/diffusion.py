"""How the noise that drives each equation varies with the state: a sparse law for g²."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._fit.evidence import prior_odds
from .._noise.levels import pairs
from .._numerics.arrays import divide
from .._runtime.modes import on_host, xp
from .._runtime.programs import program
from .._select.coupled import solve_coupled
from .._select.regression import Reduced, Rows, Selection
from .._select.score import Rules
from .noise import Kind, Learnt, Linearised, Shapes

# A change of this many standard errors is not worth another step.
_SETTLED = 1.0
# Noise that accounts for a smaller share of the innovations may be only the law's own error.
_LEAST_SHARE = 0.1


@program
def _rows(
    model: Linearised, levels: Array, shapes: Shapes, blurred: Bool[Array, " states"]
) -> tuple[Reduced, Float[Array, " products"]]:
    """Fisher scoring as a regression, and each term's mean.

    The readings' noise competes for the same variance, so it is refitted where it is `blurred`.
    """
    model, shapes, levels = jax.lax.stop_gradient((model, shapes, levels))

    def at(point: Array) -> tuple[Array, Array]:
        own, change = jnp.split(point, [shapes.size])
        moved = levels.at[Kind.WHITE].multiply(1 + blurred * change)
        return model._replace(forcing=own.reshape(shapes.shape)).innovations(moved)

    columns, target = model.scoring(at, jnp.append(shapes, 0 * levels[0]))
    means = jnp.mean(model.products, axis=1, where=model.step.linked)
    return Reduced.of(Rows(columns, target[None], 2 * jnp.sum(model.exact))), means


def driven(noise: Learnt, rows: Float[Array, ""]) -> Bool[Array, " states"]:
    """Where process noise is plain enough for its shape to show."""
    return noise.evident[Kind.PROCESS] & (noise.freedom[Kind.PROCESS] > _LEAST_SHARE * rows)


def reshaped(model: Linearised, noise: Learnt, wanted: Array, selection: Selection) -> Learnt:
    """One step towards the law with the best evidence. Each shape keeps a mean of one."""
    shapes, evident = noise.shapes, noise.evident
    reduced, means = on_host(_rows(model, noise.levels, shapes, evident[Kind.WHITE]))
    degrees = (pairs(len(model.step.miss)) > 0).sum(axis=0)
    allowed = wanted[:, None] | (degrees == 0)
    rules = Rules(allowed, allowed & False, xp.broadcast_to(degrees, shapes.shape) + 0 * shapes)
    # The constant is the default, and any other term must do better than it would.
    odds = prior_odds(rules)
    own = selection._replace(rules=rules._replace(cost=xp.where(degrees == 0, odds / 2, odds)))
    current = xp.concatenate([shapes.ravel(), 0 * shapes[:, 0]])
    free = xp.ones(len(shapes), bool)
    found = solve_coupled(reduced, None, current, shapes != 0, free, own._replace(thorough=True))
    after = found.coefficients[: shapes.size].reshape(shapes.shape)
    sizes = after @ means
    sound = wanted & (sizes > 0.25)
    after = xp.where(sound[:, None], divide(after, sizes[:, None]), degrees == 0)
    moves = divide(xp.abs(after - shapes), found.errors[: shapes.size].reshape(shapes.shape))
    moving = (moves > _SETTLED) | ((after != 0) != (shapes != 0))
    varying = sound & (after[:, 1:] != 0).any(axis=1)
    factors = xp.where(
        (np.arange(len(noise.levels))[:, None] == Kind.PROCESS) & varying, sizes, 1
    ).astype(shapes.dtype)
    return noise._replace(
        levels=noise.levels * factors,
        shapes=after.astype(shapes.dtype),
        gain=xp.where(moving.any(), np.inf, noise.gain).astype(shapes.dtype),
    )
