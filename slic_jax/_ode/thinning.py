"""A long record cut down to a size at which thousands of terms can be tried."""

import numpy as np

from .._data.record import Record, Run, pack

_MOST_SAMPLES = 2000
# Samples are pooled up to this spacing, in radians of the fastest state: sixty to a period.
_WIDEST_SPACING = 0.1
_STRETCHES = 8


def _pooled(values: np.ndarray, size: int) -> np.ndarray:
    """The means of blocks, less the curvature that a mean picks up."""
    means = values[: len(values) // size * size].reshape(-1, size, *values.shape[1:]).mean(axis=1)
    if size == 1:
        return means
    return means[1:-1] - np.diff(means, 2, axis=0) * (1 - size**-2) / 24


def thinned(record: Record, fastest: float) -> Record | None:
    """A mended `record` with samples pooled, and then cut to stretches spread over all of it.

    None if it is short enough as it is. `fastest` is in radians a sample.
    """
    values, times, steps, _, weights = map(np.asarray, record)
    edges = np.flatnonzero(np.diff(steps > 0, prepend=False, append=False)).reshape(-1, 2)
    pieces, total = [slice(start, end + 1) for start, end in edges], np.sum(steps > 0)
    if total <= _MOST_SAMPLES:
        return None
    longest = max(piece.stop - piece.start for piece in pieces)
    size = int(
        max(min(-(-total // _MOST_SAMPLES), _WIDEST_SPACING / max(fastest, 1e-9), longest / 50), 1)
    )
    runs, length = [], _MOST_SAMPLES // _STRETCHES
    for piece in (each for each in pieces if each.stop - each.start >= 8 * size):
        elapsed = np.cumsum(steps[piece]) - steps[piece]
        own = [_pooled(x, size) for x in (values.T[piece], times[piece], elapsed, weights.T[piece])]
        count = 1 if total <= size * _MOST_SAMPLES else -(-len(own[0]) // length)
        for x, t, clock, weight in zip(*(np.array_split(each, count) for each in own)):
            runs.append(Run(x, t, np.diff(clock), np.diff(clock), np.abs(weight)))
    if not runs:
        return None
    wanted = max(int(len(runs) * _MOST_SAMPLES / sum(len(run.values) for run in runs)), 1)
    chosen = np.unique(np.linspace(0, len(runs) - 1, wanted).round().astype(int))
    return pack([runs[i] for i in chosen], len(weights))
