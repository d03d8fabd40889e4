"""All that follows from a record's sample times alone."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.arrays import divide, shifts
from .._numerics.smoothing import smooth_channels
from .._numerics.stencils import Nodes, Stencil, identities
from .._runtime.modes import Mode, mode
from .._runtime.programs import program, rehearsing

# The difference between quadratures on five and six points, per unit-gain sixth difference.
QUADRATURE_ERROR = 0.23
# A clock takes about 150 bytes a sample, so only short ones are kept between calls.
_LONGEST_KEPT = 2**16


class Clock(NamedTuple):
    """The stencils of one record. Time is counted in mean steps."""

    steps: Float[Array, " n"]
    unit: Float[Array, ""]
    difference: Stencil
    """D in the identities D x = A f."""
    integral: Stencil
    """A in the identities D x = A f."""
    slope: Stencil | None
    """What turns positions into velocities, in a second-order equation."""
    roughness: Stencil
    """Sixth differences, at unit gain for white noise."""
    rough_samples: Float[Array, " n"]
    """One at each sample that has a sixth difference."""
    distance_to_break: Float[Array, " n"]
    """How many identities lie between each one and the nearest break, itself included."""

    @staticmethod
    def of(steps: Float[Array | np.ndarray, " n"], order: int) -> "Clock":
        """Replicates, and other records with the same concrete times, share one clock."""
        if mode() is not Mode.HOST or len(steps) > _LONGEST_KEPT:
            return _clock(steps, order)
        slot = _slot(steps.tobytes(), steps.dtype, order, jax.config.jax_default_device)  # pyright: ignore
        clock = slot[0] if slot else _clock(steps, order)
        if not rehearsing():
            slot[:] = [clock]
        return clock

    @property
    def order(self) -> int:
        return 1 if self.slope is None else 2

    @property
    def valid(self) -> Float[Array, " n"]:
        """One at each sample whose identity holds, and zero at breaks."""
        return jnp.minimum(self.distance_to_break, 1)

    def mean(self, signals: Float[Array, "k n"]) -> Float[Array, " k"]:
        return divide(signals @ self.valid, jnp.sum(self.valid))

    def spread(self, signals: Float[Array, "k n"]) -> Float[Array, " k"]:
        """Each signal's variance over the record."""
        return self.mean((signals - self.mean(signals)[:, None]) ** 2)

    def smoothed(self, signals: Float[Array, "k n"], order: int) -> Float[Array, "k n"]:
        """Smooth the whole record as one loop, with the runs shifted to join without jumps."""
        before = lambda x: shifts(x, range(-1, 0))[0]
        jumps = jnp.cumsum(jnp.where(before(self.steps) > 0, 0, signals - before(signals)), axis=1)
        # The record starts and ends with flat padding, so taking out a line closes the loop.
        along = jnp.linspace(0, 1, len(self.steps), endpoint=False, dtype=signals.dtype)
        trend = jumps + (signals - jumps)[:, -1:] * along
        return trend + smooth_channels(signals - trend, order, periodic=True)


@functools.lru_cache(maxsize=4)
def _slot(*_: object) -> list[Clock]:
    return []


@program(static=("order",))
def _clock(intervals: Float[Array, " n"], order: int) -> Clock:
    unit = divide(jnp.sum(intervals), jnp.sum(intervals > 0))
    steps = divide(intervals, unit)
    difference, integral = identities(steps, order)
    nodes = Nodes.around(steps, range(-3, 4))
    roughness = nodes.highest_difference()
    index, broken = jnp.arange(len(steps), dtype=jnp.int32), difference.weights[-1] == 0
    behind = jax.lax.cummax(jnp.where(broken, index, -1))
    ahead = jax.lax.cummin(jnp.where(broken, index, len(index)), reverse=True)
    return Clock(
        steps=steps,
        unit=unit,
        difference=difference,
        integral=integral,
        slope=nodes.slope() if order == 2 else None,
        roughness=roughness,
        rough_samples=jnp.any(roughness.weights != 0, axis=0).astype(steps.dtype),
        distance_to_break=jnp.minimum(index - behind, ahead - index).astype(steps.dtype),
    )
