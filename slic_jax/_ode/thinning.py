"""A long record cut down to a size at which thousands of terms can be tried."""

import numpy as np

from .._data.record import Record, Run, pack

# Samples are pooled up to this spacing, in radians of the fastest state: sixty to a period.
_WIDEST_SPACING = 0.1
_STRETCHES = 8


def _pooled(values: np.ndarray, size: int) -> np.ndarray:
    """The means of blocks, less the curvature that a mean picks up."""
    means = values[: len(values) // size * size].reshape(-1, size, *values.shape[1:]).mean(axis=1)
    if size == 1:
        return means
    return means[1:-1] - np.diff(means, 2, axis=0) * (1 - size**-2) / 24


def thinned(record: Record, fastest: float, most: int) -> Record | None:
    """A mended `record` with samples pooled, and then cut to stretches spread over all of it.

    None if it already has no more than `most` samples. `fastest` is in radians a sample.
    """
    values, times, steps, _, weights = map(np.asarray, record)
    edges = np.flatnonzero(np.diff(steps > 0, prepend=False, append=False)).reshape(-1, 2)
    pieces, total = [slice(start, end + 1) for start, end in edges], np.count_nonzero(steps)
    if total <= most:
        return None
    # The longest piece keeps at least fifty samples.
    limits = -(-total // most), _WIDEST_SPACING / max(fastest, 1e-9), np.diff(edges).max() / 50
    size, runs = int(max(min(limits), 1)), []
    for piece in (each for each in pieces if each.stop - each.start >= 8 * size):
        elapsed = np.cumsum(steps[piece]) - steps[piece]
        own = [_pooled(x, size) for x in (values.T[piece], times[piece], elapsed, weights.T[piece])]
        count = 1 if total <= size * most else -(-len(own[0]) * _STRETCHES // most)
        for x, t, clock, weight in zip(*(np.array_split(each, count) for each in own)):
            runs.append(Run(x, t, np.diff(clock), np.diff(clock), np.abs(weight)))
    runs = runs or [
        Run(values.T[p], times[p], steps[p][:-1], steps[p][:-1], weights.T[p]) for p in pieces
    ]
    wanted = max(int(len(runs) * most / sum(len(run.values) for run in runs)), 1)
    chosen = np.unique(np.linspace(0, len(runs) - 1, wanted).round().astype(int))
    return pack([runs[i] for i in chosen], len(weights))
