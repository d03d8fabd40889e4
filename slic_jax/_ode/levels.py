"""The joint fit's two kinds of noise, and how they are learnt.

The equations start as soft constraints on the states, with a process variance that matches the
measurement noise at the signal's frequency. They are tightened for as long as the data bears it.
"""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float

from .._noise.adequacy import within_noise
from .._numerics.arrays import divide, quantised
from .._runtime.modes import xp

# These were fitted on the dysts systems named A to L.
_LEAST_PROCESS = 2.0**-14
_TIGHTENING = 2.0**7
_LOOSE_PROCESS = 2.0**-5
_SYSTEMATIC_PROCESS = 0.1
_SYSTEMATIC_MEASUREMENT = 16.0
# The prior on a ratio of variances is worth this many degrees of freedom.
_PRIOR_FREEDOM = 2


class Usage(NamedTuple):
    """The χ² that each kind of noise absorbed, of the residual and on average of pure noise."""

    measurement: Float[Array, "2 states"]
    process: Float[Array, "2 states"]


class Levels(NamedTuple):
    """Factors on the variances that were assumed at the start."""

    measurement: Float[Array, " states"]
    process: Float[Array, " states"]
    pinned: Bool[Array, " states"]
    """The data has refused tighter constraints on the equation's current terms."""

    def adapted(self, usage: Usage, changed: Bool[Array, " states"]) -> "Levels":
        """Rescale the measurement noise, and tighten each equation that has no excess."""
        found, expected = usage.measurement + _PRIOR_FREEDOM
        excess = divide(*usage.process) * expected / found
        strained = ~within_noise(excess, 1, _PRIOR_FREEDOM + 2 * usage.process[1])
        pinned = (self.pinned | strained) & ~changed
        tighter = xp.maximum(self.process / _TIGHTENING, _LEAST_PROCESS)
        process = xp.where(pinned, self.process, tighter)
        process = xp.where(strained, quantised(self.process * excess, 1), process)
        return Levels(self.measurement * quantised(found / expected, 8), process, pinned)

    def loosened(self) -> "Levels":
        return self._replace(process=xp.maximum(self.process, _LOOSE_PROCESS))

    def close_to(self, other: "Levels") -> Bool[Array, ""]:
        octaves = xp.abs(xp.log2(self.measurement / other.measurement))
        return ((self.process == other.process) & (octaves < 1)).all()

    @property
    def plausible(self) -> Bool[Array, " states"]:
        """Where the measurement noise is not wildly more than differences show."""
        return self.measurement <= _SYSTEMATIC_MEASUREMENT

    @property
    def systematic(self) -> Bool[Array, " states"]:
        loose = self.process > _SYSTEMATIC_PROCESS * xp.maximum(self.measurement, 1)
        return loose | ~self.plausible

    @property
    def systematic_share(self) -> Float[Array, " states"]:
        """Where differences overstate the noise, what remains is mostly the discretisation's error.
        Where they understate it, the noise is correlated.
        """
        octaves = xp.log2(self.measurement)
        return xp.clip(xp.maximum(-octaves - 1, 0.1 * (octaves - 1.5)) / 2, 0, 1)
