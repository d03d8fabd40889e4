"""Make concrete runs whole: cut around wide holes, and fill in for missing cells and outliers.

Filling changes the noise, so a mended run comes with a simulated draw that was filled likewise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._data.arguments import first_index
from .._runtime.precision import is_traced
from .colour import generator
from .holes import boxes, fill, wide_holes
from .record import Run

# Beyond this, most cells have no measured neighbour along some axis.
_MOST_MISSING = 0.6
# Standard deviations. Gaussian noise goes this far once in 500 million cells.
_OUTLYING = 6.0
# Removing an outlier uncovers those beside it.
_ROUNDS = 3
# A local size of the noise is a mean over about this many cells, which makes it good to 10%.
_NEIGHBOURS = 300


class Mended(NamedTuple):
    runs: list[Run]
    remarks: tuple[str, ...]


def mend(runs: Sequence[Run], labels: Sequence[str], least: Sequence[int]) -> Mended:
    """`least` is the fewest points along each axis that a part of a run may have."""
    whole, remarks, filled, outliers = [], [], 0, 0
    for run, label in zip(runs, labels):
        if is_traced(run.values):
            whole.append(run)
            continue
        parts = _clear_of_holes(run, label, least)
        if parts[0] is not run:
            used = sum(np.isfinite(part.values).sum() for part in parts)
            remarks.append(
                f"{label} has masked regions. The {len(parts)} box{'es' * (len(parts) > 1)} fitted "
                f"beside them hold{'s' * (len(parts) == 1)} "
                f"{used / np.isfinite(run.values).sum():.0%} of its values."
            )
        for part in parts:
            mended, missing, spikes = _filled(part, label, generator(len(whole)))
            whole.append(mended)
            filled, outliers = filled + missing, outliers + spikes
    remarks += [f"{filled:,} missing cells were filled from their neighbours."] * bool(filled)
    return Mended(whole, (*remarks, *remark_on_outliers(outliers)))


def remark_on_outliers(count: int) -> list[str]:
    return [f"Outliers, each far from all its neighbours, left out: {count:,}."] * bool(count)


def _clear_of_holes(run: Run, label: str, least: Sequence[int]) -> list[Run]:
    missing = np.isnan(run.values)
    if not missing.any() or not (blocked := np.any([*map(wide_holes, missing)], axis=0)).any():
        return [run]
    if not (found := boxes(blocked, least)):
        raise ValueError(
            f"{label}[{first_index(blocked)}] lies in a hole too wide to fill, and no box of "
            f"{' × '.join(map(str, least))} points fits between such holes."
        )
    return [run.cut(box) for box in found]


def _filled(run: Run, label: str, random: np.random.Generator) -> tuple[Run, int, int]:
    """The run, and the numbers of its missing cells and of its outliers."""
    missing = np.isnan(run.values)
    if not missing.any() and not any(map(_has_jumps, run.values)):
        return run, 0, 0
    if (share := max(map(np.mean, missing))) > _MOST_MISSING:
        raise ValueError(
            f"{label}: {share:.0%} of the cells are missing, and at most {_MOST_MISSING:.0%} can "
            "be filled."
        )
    values = np.asarray(run.values, float)
    spikes = np.stack([outliers_in(channel) for channel in values])
    if not (missing | spikes).any():
        return run, 0, 0
    pairs = [fill(c, random.normal(size=c.shape)) for c in np.where(spikes, np.nan, values)]
    draws = [draw * np.sqrt(_roughness(field) / _roughness(draw)) for field, draw in pairs]
    mended = Run(np.stack([field for field, _ in pairs]), run.axes, np.stack(draws))
    return mended, int(missing.sum()), int(spikes.sum())


def _local_mean(values: np.ndarray) -> np.ndarray:
    from scipy.ndimage import uniform_filter

    width = 2 * round(_NEIGHBOURS ** (1 / values.ndim) / 2) + 1
    return np.maximum(uniform_filter(values, width), 0)


def _roughness(field: Float[np.ndarray, " *grid"]) -> Float[np.ndarray, " *grid"]:
    """The local power of second differences along all axes at once, which leave only noise."""
    for axis in range(field.ndim):
        field = np.diff(field, 2, axis)
    return np.pad(_local_mean(field**2), 1, mode="edge")


def _has_jumps(field: Float[np.ndarray, " *grid"]) -> bool:
    """A quick test that spares most records the search for outliers."""
    steps = np.diff(field, 2, axis=0)
    np.abs(steps, out=steps)
    return bool(steps.size) and steps.max() > _OUTLYING * math.sqrt(math.pi / 2) * steps.mean()


def outliers_in(field: Float[np.ndarray, " *grid"]) -> Bool[np.ndarray, " *grid"]:
    """Cells that stand out from their neighbours along every axis at once.

    A front, a ridge or a pulse in time is smooth along some direction, or lies between the values
    on either side. A peak that is resolved has a small fourth difference.
    """
    found = np.zeros(field.shape, bool)
    # In counts, a lone one among zeros is no outlier.
    steps = np.abs(np.diff(field, axis=0))
    quantum = np.min(steps, where=steps > 0, initial=np.inf)
    quantum = max(quantum, 1e-3 * np.nanstd(field))
    for _ in range(_ROUNDS):
        kept = np.where(found, np.nan, field)
        if min(field.shape) < 5 or np.isnan(kept).all():
            break
        gaps = [_gap(kept, axis) for axis in range(field.ndim)]
        standing, bends = (np.stack(each) for each in zip(*gaps))
        seen = np.isfinite(bends).any(axis=0)
        least = np.where(seen, np.fmin.reduce(np.abs(bends)), 0)
        typical = np.where(seen, np.fmax.reduce(np.abs(bends)), 0)
        counted, size = _local_mean(np.asarray(seen, float)) + 1e-9, np.inf
        for _ in range(_ROUNDS):  # Clipped, so that the outliers do not hide each other.
            size = _local_mean(np.minimum(typical, 3 * size)) / counted
        limit = _OUTLYING * np.maximum(size, quantum)
        new = (least > limit) & (np.fmin.reduce(standing) > limit / 2)
        if not new.any():
            break
        found |= new
    return found


def _gap(field: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """How far each cell lies outside its two neighbours, and from the line or cubic through them.

    Missing neighbours are passed over.
    """
    field = np.moveaxis(field, axis, 0)
    index = np.arange(len(field)).reshape(-1, *[1] * (field.ndim - 1))
    padded = np.concatenate([field, np.full_like(field[:1], np.nan)])
    known, last = np.isfinite(field), len(field)
    before = np.maximum.accumulate(np.where(known, index, -1))
    after = np.minimum.accumulate(np.where(known, index, last)[::-1])[::-1]
    before = np.concatenate([np.full_like(before[:1], -1), before[:-1]])
    after = np.concatenate([after[1:], np.full_like(after[:1], last)])
    left, right = (np.take_along_axis(padded, each, 0) for each in (before, after))
    standing = np.fmax(field - np.fmax(left, right), np.fmin(left, right) - field)
    line = left + (right - left) * (index - before) / (after - before)
    cubic = np.full_like(field, np.nan)
    cubic[2:-2] = np.diff(field, 4, axis=0) / 6
    bend = np.where(np.isnan(cubic), field - line, cubic)
    return np.moveaxis(standing, 0, axis), np.moveaxis(bend, 0, axis)
