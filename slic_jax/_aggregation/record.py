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
from .gaps import estimated, membership

LEAST_FRAMES, LEAST_SIZES = 3, 3
MOST_SIZES = 128
MOST_CELLS = 200_000
# Background noise makes empty bins a little negative, but not by this share of the largest value.
_MOST_NEGATIVE = 0.2


class Record(NamedTuple):
    """Runs of equal length. Shorter ones repeat their last frame, uncounted and with no step."""

    n: Float[Array, "runs frames sizes"]
    """Every size, estimated where it was not measured on its own."""
    steps: Float[Array, "runs frames-1"]
    counted: Bool[Array, "runs frames 1"]
    bins: Float[Array, "sizes sizes"]
    """The sizes that each reading sums. Rows of zeros pad it, so that all records compile alike."""
    seen: Bool[Array, "runs frames sizes"]
    """Which readings were made."""

    def binned(self, n: Float[Array, "... sizes"]) -> Float[Array, "... sizes"]:
        return n @ self.bins.T

    @property
    def readings(self) -> Float[Array, "runs frames sizes"]:
        return self.binned(self.n)

    @property
    def resolved(self) -> Bool[Array, "runs sizes"]:
        """The sizes that the first frame measures on their own."""
        alone = self.seen[:, 0] & (jnp.sum(self.bins, axis=1) == 1)
        return jnp.any(alone[..., None] & (self.bins > 0), axis=1)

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
        return self._replace(n=self.n / peak, steps=self.steps / span), 1 / peak / span


def _checked_run(run: Any, label: str) -> Any:
    n = arguments.numbers(run, label)
    if n.ndim != 2:
        raise ValueError(f"{label} must have shape (time, sizes); it has shape {n.shape}.")
    for count, least, what in zip(n.shape, (LEAST_FRAMES, LEAST_SIZES), ("frames", "sizes")):
        if count < least:
            raise ValueError(f"{label} has too few {what}: it has {count} and needs {least}.")
    arguments.require_finite(n, label, holes_allowed=True)
    if not is_traced(n):
        if (count := np.isfinite(n).any(axis=1).sum()) < LEAST_FRAMES:
            raise ValueError(
                f"{label} has {count} frames that are not all NaN, and needs {LEAST_FRAMES}."
            )
        if (negative := n < -_MOST_NEGATIVE * max(np.nanmax(n), 0)).any():
            raise ValueError(
                f"{label}[{arguments.first_index(negative)}] is {n[negative][0]:g}, but a "
                "concentration cannot be negative by more than its noise."
            )
        if not np.nan_to_num(n).any():
            raise ValueError(f"{label} is zero throughout.")
    return n


def _columns(edges: Any, runs: list[Any]) -> tuple[np.ndarray, np.ndarray, int]:
    """The columns that are fitted, the sizes in each, and the number of sizes in all."""
    count = runs[0].shape[1]
    if edges is None:
        return np.arange(min(count, MOST_SIZES)), np.eye(min(count, MOST_SIZES), dtype=bool), count
    if namespace(runs) is not np:
        raise TypeError("bins needs concrete data, not that of jit, vmap or grad.")
    members = membership(edges, count)
    kept = np.flatnonzero(members.any(axis=1) & ~members[:, MOST_SIZES:].any(axis=1))
    if len(kept) < LEAST_SIZES:
        raise ValueError(
            f"bins must have at least {LEAST_SIZES} that hold whole sizes, up to {MOST_SIZES}."
        )
    for column in np.flatnonzero(~members[: kept[-1]].any(axis=1)):
        if any(np.nan_to_num(run[:, column]).any() for run in runs):
            raise ValueError(f"bins: bin {column} holds no whole size, but n has clusters in it.")
    return kept, members[kept, : members[kept].sum()], members.shape[1]


def _completed(run: Any, steps: Any, members: np.ndarray) -> tuple[Any, Any, np.ndarray]:
    """Every size, the steps and the readings that were made, from the first frame that has any."""
    if is_traced(run) or (np.isfinite(run).all() and len(members) == members.shape[1]):
        return run, steps, np.ones(run.shape, bool)
    seen = np.isfinite(run)
    first = int(np.argmax(seen.any(axis=1)))
    spacing = np.ones(len(steps)) if is_traced(steps) else steps
    padded = np.pad(seen[first:], ((0, 0), (0, members.shape[1] - len(members))))
    return estimated(run[first:], spacing[first:], members), steps[first:], padded


def read(n: Any, t: Any, bins: Any = None) -> tuple[Record, tuple[str, ...]]:
    """The record, and remarks on anything that was left out of it."""
    several = depth(n) == 3
    given = Runs.of(n if several else [n], several, "n", _checked_run)
    given.require_equal([run.shape[1] for run in given.arrays], "sizes")
    columns, members, sizes = _columns(bins, given.arrays)
    frames, fitted = max(map(len, given.arrays)), members.shape[1]
    if (cells := len(given.arrays) * frames * fitted) > MOST_CELLS:
        raise ValueError(
            f"n has {cells:,} values, and the limit is {MOST_CELLS:,}. Keep fewer frames."
        )
    each = zip(given.arrays, given.clocks(t, stamps_and_steps))
    runs, steps, seen = zip(*(_completed(run[:, columns], own, members) for run, (_, own) in each))
    xp, frame = namespace(runs, steps), np.arange(frames)
    record = Record(
        n=xp.stack([run[np.minimum(frame, len(run) - 1)] for run in runs]),
        steps=xp.stack([xp.pad(each, (0, frames - 1 - len(each))) for each in steps]),
        counted=xp.stack([frame < len(run) for run in runs])[..., None],
        bins=xp.pad(1.0 * members, ((0, fitted - len(members)), (0, 0))),
        seen=xp.stack([np.pad(each, ((0, frames - len(each)), (0, 0))) for each in seen]),
    )
    missing = sum(len(run) for run in given.arrays) * len(columns) - sum(
        each.sum() for each in seen
    )
    remarks = [f"Only the first {fitted} of the {sizes} sizes were fitted."] * (sizes > fitted)
    return record, (*remarks, *[f"Missing values: {missing:,}."] * bool(missing))
