"""Measured concentrations: checked on the host, then padded into one array and scaled."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._data import arguments
from .._data.layouts import depth
from .._data.runs import Runs
from .._data.times import stamps_and_steps
from .._runtime.precision import is_traced, namespace

LEAST_FRAMES, LEAST_SIZES = 3, 3
MOST_SIZES = 128
MOST_CELLS = 200_000
# Background noise makes empty bins a little negative, but not by this share of the largest value.
_MOST_NEGATIVE = 0.2


class Record(NamedTuple):
    """Runs of equal length. Shorter ones repeat their last frame, uncounted and with no step."""

    n: Float[Array, "runs frames sizes"]
    steps: Float[Array, "runs frames-1"]
    counted: Bool[Array, "runs frames 1"]

    @property
    def usable(self) -> Bool[Array, ""]:
        """Whether traced data would have passed the checks that concrete data gets."""
        ordered = jnp.all(jnp.where(self.counted[:, 1:, 0], self.steps > 0, True))
        peaks = jnp.max(self.n, axis=(1, 2))
        positive = (peaks > 0) & (jnp.min(self.n, axis=(1, 2)) >= -_MOST_NEGATIVE * peaks)
        finite = jnp.all(jnp.isfinite(self.n)) & jnp.all(jnp.isfinite(self.steps))
        return finite & ordered & jnp.all(positive)

    @property
    def peaks(self) -> Float[Array, "runs 1 1"]:
        return jnp.max(self.n, axis=(1, 2), keepdims=True)

    def scaled(self) -> tuple["Record", Float[Array, ""]]:
        """The record with a peak and a longest run of one, and the unit that a kernel then has."""
        peak, span = jnp.max(self.n), jnp.max(jnp.sum(self.steps, axis=1))
        return Record(self.n / peak, self.steps / span, self.counted), 1 / peak / span


def _checked_run(run: Any, label: str) -> Any:
    n = arguments.numbers(run, label)
    if n.ndim != 2:
        raise ValueError(f"{label} must have shape (time, sizes); it has shape {n.shape}.")
    for count, least, what in zip(n.shape, (LEAST_FRAMES, LEAST_SIZES), ("frames", "sizes")):
        if count < least:
            raise ValueError(f"{label} has too few {what}: it has {count} and needs {least}.")
    arguments.require_finite(n, label)
    if not is_traced(n):
        if (negative := n < -_MOST_NEGATIVE * max(n.max(), 0)).any():
            raise ValueError(
                f"{label}[{arguments.first_index(negative)}] is {n[negative][0]:g}, but a "
                "concentration cannot be negative by more than its noise."
            )
        if not n.any():
            raise ValueError(f"{label} is zero throughout.")
    return n


def read(n: Any, t: Any) -> tuple[Record, tuple[str, ...]]:
    """The record, and remarks on anything that was left out of it."""
    several = depth(n) == 3
    given = Runs.of(n if several else [n], several, "n", _checked_run)
    runs = given.arrays
    frames, sizes = max(map(len, runs)), given.require_equal([r.shape[1] for r in runs], "sizes")
    if (cells := len(runs) * frames * min(sizes, MOST_SIZES)) > MOST_CELLS:
        raise ValueError(
            f"n has {cells:,} values, and the limit is {MOST_CELLS:,}. Keep fewer frames."
        )
    steps = [steps for _, steps in given.clocks(t, stamps_and_steps)]
    xp, frame = namespace(runs, steps), np.arange(frames)
    record = Record(
        xp.stack([run[np.minimum(frame, len(run) - 1), :MOST_SIZES] for run in runs]),
        xp.stack([xp.pad(each, (0, frames - 1 - len(each))) for each in steps]),
        xp.stack([frame < len(run) for run in runs])[..., None],
    )
    cropped = f"Only the first {MOST_SIZES} of the {sizes} sizes were fitted."
    return record, (cropped,) * (sizes > MOST_SIZES)
