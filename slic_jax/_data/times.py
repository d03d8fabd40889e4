"""Sample times: a step or stamps, as numbers or dates."""

import datetime
from typing import Any

import numpy as np

from .._runtime.precision import is_traced, namespace
from .arguments import numbers, require_finite

_GAP_RATIO = 8
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def _stamps(t: Any) -> np.ndarray | None:
    """Dates, in UTC, or durations as a NumPy array of their own resolution. None for the rest."""
    kind = getattr(getattr(t, "dtype", None), "kind", "O")
    if kind in "Mm":
        return np.asarray(t, t.dtype.base)
    if kind != "O" or namespace(t) is not np or not np.size(t):
        return None
    cells = np.asarray(t)
    if not isinstance(cells.flat[0], _TIMES):
        return None
    return np.array([_stamp(cell) for cell in cells.flat]).reshape(cells.shape)


def _stamp(cell: Any) -> Any:
    if hasattr(cell, "to_numpy"):  # NumPy would read pandas' scalars only to the microsecond.
        return cell.to_numpy()
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return np.timedelta64(cell)
    if getattr(cell, "tzinfo", None):
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(cell)


def _whole_and_fraction(stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In seconds. A difference of the stamps themselves would overflow past 292 years."""
    whole = stamps.astype(f"{stamps.dtype.kind}8[s]")
    return whole.astype(np.int64), (stamps - whole) / np.timedelta64(1, "s")


def seconds(t: Any, argument: str = "t", like: Any = None) -> Any:
    """Numbers as they are; durations in seconds; dates in seconds since the first.

    If `like` holds dates too, they count from its first.
    """
    stamps = _stamps(t)
    if stamps is None or not stamps.size:
        return numbers(t if stamps is None else np.zeros(stamps.shape), argument)
    if stamps.dtype.kind == "m" and np.datetime_data(stamps.dtype)[0] in ("Y", "M"):
        raise ValueError(f"{argument} is in months or years, whose lengths vary. Pass numbers.")
    whole, fraction = _whole_and_fraction(stamps)
    if stamps.dtype.kind == "M":
        other = _stamps(like)
        first = (other if other is not None and other.dtype.kind == "M" else stamps).ravel()[0]
        start, offset = _whole_and_fraction(first)
        whole, fraction = whole - start, fraction - offset
    return np.asarray(whole + fraction)


def stamps_and_steps(t: Any, length: int, argument: str = "t") -> tuple[Any, Any]:
    """The `length` sample times that `t` describes, and the intervals between them."""
    resolution = (
        np.finfo(t.dtype).eps if getattr(t, "dtype", None) == np.float32 else np.finfo(float).eps
    )
    t = seconds(t, argument)
    xp = namespace(t)
    if t.ndim == 0:
        if xp is np and not (np.isfinite(t) and t > 0):
            raise ValueError(f"{argument} is a step, so it must be positive and finite; got {t}.")
        return t * xp.arange(length, dtype=t.dtype), xp.full(length - 1, t)
    if t.ndim == 2 and 1 in t.shape:
        t = t.ravel()
    if t.ndim != 1:
        raise ValueError(f"{argument} must be a step or a vector of times; it has shape {t.shape}.")
    if len(t) != length:
        raise ValueError(
            f"{argument} has {len(t)} times for {length} samples: index {min(len(t), length)} has "
            "no match."
        )
    steps = xp.diff(increasing_times(t, argument))
    return _unrounded(t, steps, float(resolution)) if xp is np else (t, steps)


def increasing_times(t: Any, argument: str = "t", like: Any = None) -> Any:
    """A vector of times, checked to be finite and increasing if it is concrete."""
    t = seconds(t, argument, like)
    if t.ndim != 1 or not len(t):
        raise ValueError(f"{argument} must be a vector of times; it has shape {t.shape}.")
    require_finite(t, argument)
    if not is_traced(t) and (stalled := np.diff(t) <= 0).any():
        bad = int(np.argmax(stalled)) + 1
        fault = (
            "repeats the time before it"
            if t[bad] == t[bad - 1]
            else "is earlier than the time before it"
        )
        raise ValueError(
            f"{argument} must increase, but {argument}[{bad}] = {t[bad]:g} (index {bad}) {fault}."
        )
    return t


def from_origin(times: Any) -> tuple[Any, Any]:
    """The first time and the times since, which float32 can tell apart even for Unix times."""
    return namespace(times).asarray(1.0 * times[0]), 1.0 * (times - times[0])


def break_at_gaps(steps: Any) -> Any:
    """Zero each interval far longer than those around it, which no stencil may cross."""
    xp = namespace(steps)
    if xp is np and (len(steps) < 3 or steps.max() < _GAP_RATIO * steps.min()):
        return steps
    logs, around = xp.log(steps), np.array([1.0] * 4 + [0.0] + [1.0] * 4)
    local = lambda values: xp.convolve(values, around)[4:-4]
    excess = logs - local(logs) / np.maximum(np.convolve(np.ones(len(steps)), around)[4:-4], 1)
    # Times that are irregular throughout have long intervals by chance, which are no gaps.
    gap = excess > np.log(_GAP_RATIO) + xp.median(xp.abs(excess))
    gap &= len(steps) > 2
    # Traced times cannot raise an error, so a step that is not positive becomes a failure.
    return xp.where(steps > 0, xp.where(gap, 0, steps), np.nan)


def _unrounded(
    t: np.ndarray, steps: np.ndarray, resolution: float
) -> tuple[np.ndarray, np.ndarray]:
    """Restore a regular clock whose stamps were rounded, even if it dropped some frames.

    Stamps are moved only if all lie on a decimal (or floating-point) grid much finer than the step,
    and within half of that grid's spacing of one regular clock.
    """
    if len(t) < 8 or np.ptp(steps) < 1e-10 * steps[0]:
        return t, steps
    typical = np.mean(steps[steps < 1.5 * np.quantile(steps, 0.1)])
    ticks = np.append(0, np.cumsum(np.maximum(np.round(steps / typical), 1)))
    step, offset = np.polyfit(ticks, t - t[0], 1)
    float_grid = 2 * resolution * np.abs(t).max()
    decimals = 10.0 ** (np.floor(np.log10(step / 3)) - np.arange(8))
    on_grid = (
        q
        for q in decimals
        if np.abs(steps / q - np.round(steps / q)).max() * q <= float_grid + 1e-6 * q
    )
    quantum = next(on_grid, 0.0) + float_grid
    regular = offset + step * ticks
    if np.abs(t - t[0] - regular).max() > 0.6 * quantum:
        return t, steps
    return t[0] + regular, step * np.diff(ticks)
