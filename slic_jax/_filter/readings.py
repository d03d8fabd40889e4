"""A record as it was measured, in units of order one."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._data.mending import clipping
from .._data.record import Record
from .._numerics.arrays import divide, epsilon, shifts
from .._numerics.joins import curves
from .._runtime.programs import program
from .._terms.right_side import Path

# That of a wave of size one, or thereabouts.
_HIDDEN_SPREAD = 0.25


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Dynamics:
    order: int
    discrete: bool = False


def _frequency(values: Float[Array, "states n"], steps: Array, spread: Array) -> Float[Array, ""]:
    """One over the time in which the quickest state loses half of its correlation."""
    index, elapsed = jnp.arange(len(steps)), jnp.cumsum(steps) - steps
    run = jnp.cumsum(steps == 0) - (steps == 0)

    def at(lag: Array) -> tuple[Array, Array]:
        later = jnp.minimum(index + lag, index[-1])
        paired = (run[later] == run) & (steps > 0)
        mean = lambda x: divide(jnp.sum(paired * x, axis=-1), jnp.sum(paired))
        return mean((values[:, later] - values) ** 2), mean(elapsed[later] - elapsed)

    squares, spans = jax.lax.map(at, 2 ** jnp.arange(len(steps).bit_length() - 1))
    # The first lag holds the measurement noise. A state that is mostly that has no say.
    room = 2 * spread - squares[0]
    lost = jnp.any((squares - squares[0] > room / 2) & (room > spread / 2), axis=1)
    return 1 / jnp.min(jnp.where(lost & (spans > 0), spans, jnp.max(spans)))


class Readings(NamedTuple):
    """A link is the step after a sample."""

    dynamics: Dynamics
    values: Float[Array, "states n"]
    weights: Float[Array, "states n"]
    """Zero for a missing cell."""
    clipped: Int[Array, "states n"]
    steps: Float[Array, " n"]
    gaps: Float[Array, " n"]
    """For each link in a stretch without readings, the length of that stretch."""
    landings: Int[Array, " n"]
    """The sample at which that stretch ends."""
    inputs: Float[Array, "joins places inputs n"]
    spread: Float[Array, " states"]
    """Each state's variance."""
    frequency: Float[Array, ""]
    """In radians for each unit of `steps`."""
    times: Float[Array, " n"]
    time_unit: Float[Array, ""]
    units: Float[Array, " variables"]
    pinned: Bool[Array, "size n"]
    """Where a run is known to start from `initial`, which is in the user's units."""
    initial: Float[Array, "size n"]

    @property
    def hidden(self) -> Bool[Array, " states"]:
        return ~(self.weights > 0).any(axis=1)

    @staticmethod
    @program
    def of(
        dynamics: Dynamics, record: Record, mended: Record, path: Path, time_unit: Array
    ) -> tuple["Readings", Float[Array, "size n"], Bool[Array, "states n"]]:
        """In the units of `path`. Also gives its states, and the cells that look like spikes."""
        states, index = len(record.weights), jnp.arange(len(record.steps), dtype=jnp.int32)
        values = record.values[:states] / path.units[:states, None]
        weights = jnp.where(jnp.isnan(values), 0, record.weights / jnp.max(record.weights))
        values, clipped = jnp.where(weights > 0, values, 0), clipping(record)
        doubted = (record.spans > 0) & (mended.steps == 0)
        unknown = jnp.any(jnp.isnan(record.values[states:]), axis=0)
        undriven = doubted & (unknown | shifts(unknown, range(1, 2))[0])
        steps = jnp.where(undriven, 0, record.spans / time_unit)
        spikes = (record.values != mended.values)[:states] & (weights > 0) & (clipped == 0)
        # Behind a spike or a clipped sensor the signal went on, so those make no gap.
        doubted &= ~jnp.any(jnp.stack(shifts(spikes | (clipped != 0), range(2))), axis=(0, 1))
        landings = jax.lax.cummin(jnp.where(doubted, index[-1], index), reverse=True)
        lengths = jax.ops.segment_sum(steps * doubted, landings, len(index))
        mean = lambda x: divide(jnp.sum(x * (weights > 0), axis=1), jnp.sum(weights > 0, axis=1))
        spread = mean((values - mean(values)[:, None]) ** 2) + epsilon(values)
        spread = jnp.where(jnp.any(weights > 0, axis=1), spread, _HIDDEN_SPREAD)
        frequency = _frequency(
            *jax.lax.stop_gradient(
                (mended.values[:states] / path.units[:states, None], steps, spread)
            )
        )
        start = path.variables[: dynamics.order * states]
        readings = Readings(
            dynamics=dynamics,
            values=values,
            weights=weights,
            clipped=clipped,
            steps=steps,
            gaps=doubted * lengths[landings],
            landings=landings,
            inputs=curves(path.variables[dynamics.order * states :], steps),
            spread=jax.lax.stop_gradient(spread),
            frequency=jnp.ones_like(time_unit) if dynamics.discrete else frequency,
            times=path.times,
            time_unit=time_unit,
            units=path.units,
            pinned=jnp.zeros(start.shape, bool),
            initial=jnp.zeros_like(start),
        )
        return readings, start, spikes
