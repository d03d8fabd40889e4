"""Bounded simulated annealing on the unit cube, from fixed seeds, so that it is repeatable."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

CHAINS = 3
_STEPS_PER_AXIS = 16
# Temperatures, on the scale of −2 log likelihood.
_HOT, _COLD = 10.0, 0.1


class _Chains(NamedTuple):
    points: Float[Array, "chains axes"]
    scores: Float[Array, " chains"]

    def taking(self, other: "_Chains", taken: Array) -> "_Chains":
        return _Chains(
            jnp.where(taken[:, None], other.points, self.points),
            jnp.where(taken, other.scores, self.scores),
        )


def anneal(
    score: Callable[[Float[Array, " axes"]], Float[Array, ""]],
    resolution: Int[ArrayLike, " axes"],
    dtype: jnp.dtype,
) -> Float[Array, "chains axes"]:
    """The lowest point that each of several chains finds, the best first.

    A random walk rarely falls into a narrow basin, so the first chain starts from the best point of
    a survey along each axis in turn, at `resolution` points. The others start spread over the cube.
    """
    resolution = jnp.asarray(resolution)
    axes, chain = len(resolution), jnp.arange(CHAINS)
    # With several axes, a second pass sees each one with the others already near their best.
    order = jnp.tile(jnp.arange(axes), min(axes, 2))
    batches = -(-resolution[order] // CHAINS)
    ends = jnp.cumsum(batches)

    steps, random = _STEPS_PER_AXIS * axes, np.random.default_rng(0)
    strata = random.permuted(np.tile(np.arange(CHAINS), (axes, 1)), axis=1).T
    starts = jnp.asarray((strata + 0.5) / CHAINS, dtype)
    # Each step moves along one axis. The Cauchy tail keeps long jumps possible as steps shrink.
    jumps = random.standard_cauchy((steps, CHAINS, 1)) * np.eye(axes)[np.arange(steps) % axes, None]
    jumps = jnp.asarray(jumps * np.geomspace(4, 0.1, steps)[:, None, None], dtype) / resolution
    # Metropolis's rule accepts a rise below an exponential draw times the temperature.
    slack = random.exponential(size=(steps, CHAINS)) * np.geomspace(_HOT, _COLD, steps)[:, None]
    slack = jnp.asarray(slack, dtype)

    def surveyed(step: Array, point: Array) -> Array:
        sweep = jnp.argmax(step < ends)
        places = (ends[sweep] - 1 - step) * CHAINS + chain
        along = places.astype(dtype) / (batches[sweep] * CHAINS - 1)
        return jnp.where(jnp.arange(axes) == order[sweep], along[:, None], point)

    # Both phases share one loop, so that the score is compiled once.
    def advance(step: Array, state: tuple[_Chains, _Chains]) -> tuple[_Chains, _Chains]:
        now, best = state
        surveying, walked = step < ends[-1], jnp.maximum(step - ends[-1], 0)
        reflected = jnp.abs((now.points + jumps[walked] + 1) % 2 - 1)
        points = jnp.where(surveying, surveyed(step, best.points[0]), reflected)
        scores = jnp.nan_to_num(jax.vmap(score)(points), nan=jnp.inf, posinf=jnp.inf)
        source = jnp.where(surveying, jnp.argmin(scores), chain)
        trial, moving = _Chains(points[source], scores[source]), ~surveying | (chain == 0)
        allowed = now.scores + jnp.where(surveying, 0, slack[walked])
        return (
            now.taking(trial, moving & (trial.scores < allowed)),
            best.taking(trial, moving & (trial.scores < best.scores)),
        )

    start = _Chains(starts, jnp.full(CHAINS, jnp.inf, dtype))
    best = jax.lax.fori_loop(0, ends[-1] + steps, advance, (start, start))[1]
    return best.points[jnp.argsort(best.scores)]
