"""Sample times: a step or stamps, as numbers or dates."""

import datetime
from typing import Any

import numpy as np

from .._runtime.precision import is_traced, namespace
from .arguments import numbers, require_finite

_GAP_RATIO = 8
_DATES = (datetime.date, np.datetime64)
_SPANS = (datetime.timedelta, np.timedelta64)


def seconds(t: Any, argument: str = "t") -> Any:
    """Numbers as they are; durations in seconds; dates in seconds since the first."""
    if not is_traced(t) and namespace(t) is np and np.size(t):
        stamps = np.asarray(t)
        first = stamps.flat[0]
        if isinstance(first, _DATES):
            stamps, first = (
                stamps - stamps.ravel()[:1].reshape([1] * stamps.ndim),
                datetime.timedelta(),
            )
        if isinstance(first, _SPANS):
            return stamps.astype("timedelta64[ns]") / np.timedelta64(1, "s")
    return numbers(t, argument)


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


def increasing_times(t: Any, argument: str = "t") -> Any:
    """A vector of times, checked to be finite and increasing if it is concrete."""
    t = seconds(t, argument)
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


def break_at_gaps(steps: Any) -> tuple[Any, int]:
    """Zero each interval far longer than those around it; count them if they are concrete."""
    xp = namespace(steps)
    if xp is np and (len(steps) < 3 or steps.max() < _GAP_RATIO * steps.min()):
        return steps, 0
    logs, around = xp.log(steps), np.array([1.0] * 4 + [0.0] + [1.0] * 4)
    local = lambda values: xp.convolve(values, around)[4:-4]
    excess = logs - local(logs) / np.maximum(np.convolve(np.ones(len(steps)), around)[4:-4], 1)
    # Times that are irregular throughout have long intervals by chance, which are no gaps.
    gap = excess > np.log(_GAP_RATIO) + xp.median(xp.abs(excess))
    gap &= len(steps) > 2
    # Traced times cannot raise an error, so a step that is not positive becomes a failure.
    broken = xp.where(steps > 0, xp.where(gap, 0, steps), np.nan)
    return broken, int(gap.sum()) if xp is np else 0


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
