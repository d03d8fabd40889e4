"""Read the boundaries from the data near the edges.

Each kind of boundary makes some linear function of the cells near the ends vanish: the change of
the value, the slope, or the mismatch of both across the seam of a ring. Polynomials of several
widths estimate it, and the kind is ruled out if any leaves more than noise and truncation explain.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .._noise.adequacy import within_noise
from .._numerics.arrays import divide
from .boundary import FIXED, NO_FLUX, OFFSETS, OPEN, PERIODIC, Boundary, Ends, Side
from .record import Run

# Degrees and widths. The first shows the noise, and the later ones see further through it.
_FITS = ((4, 7), (4, 13), (4, 25), (2, 7), (2, 13), (2, 25))
_NARROWEST = _FITS[0][1]
# Averages over blocks of time and of the other axes see through noise, and single cells see waves.
_BLOCKS = 12
# A mismatch of this share of the field's spread would not show in a forecast.
_TOLERANCE = 0.01
# The factor to which the variance of a mismatch is known. Set on the sweep of the benchmark.
_LEEWAY = 2.0
# Each candidate, as a side and an end. A ring's is listed under its low end.
_CANDIDATES = [
    (Side(kind, offset), end)
    for kind, ends in ((PERIODIC, (0,)), (NO_FLUX, (0, 1)), (FIXED, (0, 1)))
    for offset in OFFSETS[kind]
    for end in ends
]


class _Tests(NamedTuple):
    """Weights on the cells near the low end and then the high end, each counted from its edge."""

    mismatches: Float[np.ndarray, "fits candidates 2 cells"]
    truncations: Float[np.ndarray, "2 fits candidates 2 cells"]
    """What one degree less, and one more, would change."""
    scatters: Float[np.ndarray, "fits candidates cells*cells"]
    """Quadratic forms for the variance about the polynomials."""


@functools.lru_cache(maxsize=16)
def _tests(n: int) -> _Tests:
    fits = [(degree, w) for degree, w in _FITS if w <= max(n // 2, _NARROWEST)]

    def fit(degree: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        powers = np.vander(np.arange(width), degree + 1, increasing=True).astype(float)
        solve, spare = np.linalg.pinv(powers), fits[-1][1] - width
        scatter = (np.eye(width) - powers @ solve) / (width - degree - 1)
        return np.pad(solve, ((0, 0), (0, spare))), np.pad(scatter, (0, spare))

    def mismatch(side: Side, end: int, solve: np.ndarray) -> np.ndarray:
        at = lambda coefficients: np.polynomial.polynomial.polyval(-side.offset, coefficients)
        # A slope counts by what it does over a tenth of the axis.
        value, slope = at(solve), n / 10 * at(np.polynomial.polynomial.polyder(solve))
        if side.kind == PERIODIC:
            return np.stack([np.kron([1, -1], value), np.kron([1, 1], slope)])
        return np.stack([np.kron(np.eye(2)[end], value if side.kind == FIXED else slope)] * 2)

    def table(extra: int) -> np.ndarray:
        solves = [fit(degree + extra, width)[0] for degree, width in fits]
        return np.array([[mismatch(*each, solve) for each in _CANDIDATES] for solve in solves])

    shares = [
        np.eye(2) / 2 if s.kind == PERIODIC else np.diag(np.eye(2)[e]) for s, e in _CANDIDATES
    ]
    scatters = [[np.kron(share, fit(*each)[1]).ravel() for share in shares] for each in fits]
    return _Tests(
        table(0), np.stack([table(extra) - table(0) for extra in (-1, 1)]), np.array(scatters)
    )


@functools.lru_cache(maxsize=16)
def _averages(n: int) -> Float[np.ndarray, "n blocks"]:
    members = (np.arange(n) * min(_BLOCKS, n) // n)[:, None] == np.arange(min(_BLOCKS, n))
    return members / members.sum(axis=0)


def _moments(fields: Sequence[np.ndarray], axis: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Mean products of the cells near the ends, and the numbers of values behind them.

    The first axis is for single cells and blocks, and the second for values and their changes.
    """
    moments, counts = np.zeros((2, 2, 2 * width, 2 * width)), np.zeros(2)
    for field in fields:
        strips = np.moveaxis(field, axis, 0)
        strips = blocks = np.concatenate([strips[:width], strips[: -width - 1 : -1]], dtype=float)
        strips -= strips.mean()
        for n in strips.shape[1:]:
            blocks = np.tensordot(blocks, _averages(n), (1, 0))
        for level, cells in enumerate((strips, blocks)):
            flat, mean = (each.reshape(2 * width, -1) for each in (cells, cells.mean(axis=1)))
            products = flat @ flat.T
            moments[level] += products, products - cells.shape[1] * mean @ mean.T
            counts[level] += flat.shape[1]
    return moments / counts[:, None, None, None], counts


def _misfits(runs: Sequence[Run], channel: int, axis: int) -> Float[np.ndarray, " candidates"]:
    """Each candidate's mismatch over what chance gives, or infinity if that rules it out."""
    fields = [run.values[channel] for run in runs]
    tests = _tests(fields[0].shape[axis])
    width = tests.mismatches.shape[-1] // 2
    changes = np.array([side.kind == FIXED for side, _ in _CANDIDATES])[:, None]

    def power(weights: np.ndarray, moments: np.ndarray) -> np.ndarray:
        flat = weights.reshape(-1, 2 * width)
        both = np.einsum("lcfi,fi->lcf", flat @ moments, flat).reshape(2, 2, *weights.shape[:-1])
        return np.where(changes, both[:, 1], both[:, 0])

    moments, counts = _moments(fields, axis, width)
    scatter = np.moveaxis(tests.scatters @ moments[:, 0].reshape(2, -1).T, -1, 0)[..., None]
    white = lambda weights: scatter * np.sum(weights**2, axis=-1)
    noise = white(tests.mismatches)
    if draws := [run.draw[channel] for run in runs if run.draw is not None]:
        noise = np.maximum(noise, power(tests.mismatches, _moments(draws, axis, width)[0]))
    truncation = sum(
        np.maximum(power(each, moments) - white(each), 0) for each in tests.truncations
    )
    spread = np.var(fields[0][:: max(len(fields[0]) // _BLOCKS, 1)])
    # A polynomial says nothing if it is too wide to follow the field.
    follows = within_noise(divide(scatter, scatter[:, :1]), 1.0, counts[:, None, None, None])
    mismatches = follows * power(tests.mismatches, moments)
    ratios = divide(mismatches, noise + truncation + _TOLERANCE**2 * spread)
    possible = np.all(within_noise(ratios, _LEEWAY, counts[:, None, None, None]), (0, 1, 3))
    return np.where(possible, np.max(divide(mismatches, noise + truncation), (0, 1, 3)), np.inf)


def _likeliest(misfits: np.ndarray, wanted: Sequence[int]) -> tuple[Side, float]:
    """The first of the `wanted` candidates that fits about as well as any, and the least misfit."""
    least = max(misfits[list(wanted)].min(), 1)
    best = next(i for i in wanted if misfits[i] <= _LEEWAY * least)
    return _CANDIDATES[best][0] if np.isfinite(least) else Side.usual(OPEN), least


def _readings(runs: Sequence[Run], fields: int, axis: int, directed: bool) -> list[list[Ends]]:
    """Each field's ends along one axis: the likeliest reading, and then others that may hold."""
    misfits = np.array([_misfits(runs, channel, axis) for channel in range(fields)])
    kinds = np.array([side.kind for side, _ in _CANDIDATES])
    ring, ring_misfit = _likeliest(misfits.max(axis=0), np.flatnonzero(kinds == PERIODIC).tolist())
    # Coordinates at odd multiples of half a step are the centres of cells.
    coordinates, step, _ = runs[0].axes[axis]
    centred = abs(coordinates[0] / step % 1 - 0.5) < 0.01
    order = lambda i: (kinds[i] == FIXED, centred and _CANDIDATES[i][0].offset != 0.5)
    at = lambda end: [i for i, (s, e) in enumerate(_CANDIDATES) if s.kind != PERIODIC and e == end]
    found = [[_likeliest(own, sorted(at(end), key=order)) for end in (0, 1)] for own in misfits]
    walls = [(low, high) for (low, _), (high, _) in found]
    # Half a step makes little difference to a slope, so the edges seldom show where it vanishes.
    moved = lambda side: side._replace(offset=0.5 - side.offset) if side.kind == NO_FLUX else side
    readings = [walls, [(moved(low), moved(high)) for low, high in walls]]
    if ring.kind == PERIODIC:
        quiet = np.isfinite(misfits[:, kinds != PERIODIC]).all()
        worse = max(misfit for ends in found for _, misfit in ends) > _LEEWAY * ring_misfit
        readings.insert(0 if directed or worse or not quiet else 1, [(ring, ring)] * fields)
    return readings


def possible_boundaries(
    runs: Sequence[Run], shape: tuple[int, ...], fields: int, directed: Sequence[bool]
) -> list[Boundary]:
    """For the runs whose space has this `shape`: the likeliest, then its variants on one axis.

    A field that is flat and still at both ends fits a ring and walls alike. It gets a ring only
    along a `directed` axis: where the equations hold an odd derivative, which no mirror respects.
    """
    runs = [run for run in runs if run.values.shape[2:] == shape]
    unknown = [[(Side.usual(OPEN),) * 2] * fields]
    axes = [
        _readings(runs, fields, 1 + a, directed[a]) if runs and n >= _NARROWEST else unknown
        for a, n in enumerate(shape)
    ]
    best = [readings[0] for readings in axes]
    others = ([*best[:a], each, *best[a + 1 :]] for a, own in enumerate(axes) for each in own[1:])
    return [tuple(zip(*reading)) for reading in (best, *others)]


def rings_in(frame: Float[np.ndarray, "fields *space"]) -> Boundary:
    """Periodic along each axis where one frame shows no jump at the seam, and open elsewhere."""
    ends = []
    for axis in range(1, frame.ndim):
        steps = np.abs(
            np.diff(np.moveaxis(frame, axis, 1), axis=1, append=np.moveaxis(frame, axis, 1)[:, :1])
        )
        sizes = steps.reshape(*steps.shape[:2], -1).max(axis=2)
        joined = np.all(sizes[:, -1] <= 2 * sizes[:, :-1].max(axis=1))
        ends.append((Side.usual(PERIODIC if joined else OPEN),) * 2)
    return (tuple(ends),) * len(frame)
