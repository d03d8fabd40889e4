"""Measure noise that is correlated from cell to cell, as after a blur or a moving average.

Its spectrum is taken to be a product of one smooth factor for each axis, over a white floor. A
field that obeys an equation fills only part of the space of frequencies, so the factors can be
fitted to the rest, and they then give the noise beneath the signal too.
"""

import functools

import numpy as np
from jaxtyping import Float

from .._noise.adequacy import within_noise
from .record import Run

# Frequencies are judged in bins of about this many, whose mean power is good to 20%.
_BIN = 50
_MOST_BINS = 24
_HARMONICS = 3
_ROUNDS = 40
# A spectrum is believed if this share of its power lies in bins where nothing else shows. Set on
# the sweep of the benchmark.
_LEAST_SEEN = 0.05


def generator(run: int) -> np.random.Generator:
    """A fixed stream for each run, apart from those that simulated data is likely to come from."""
    return np.random.default_rng([run, *b"replica"])


def with_coloured_noise(runs: list[Run]) -> list[Run] | None:
    """The runs with draws of such noise, if any channel shows it."""
    from scipy.fft import idctn

    found, any_colour = [], False
    for seed, run in enumerate(runs):
        spectra, seen = zip(*map(_spectrum, np.asarray(run.values, float)))
        # Milder colour passes the test of adequacy as white noise.
        any_colour |= any(ok and s.max() > 2 * s.min() for s, ok in zip(spectra, seen))
        spectra = np.stack([s if ok else 0 * s + s.min() for s, ok in zip(spectra, seen)])
        white = generator(seed).normal(size=spectra.shape)
        draw = idctn(np.sqrt(spectra) * white, axes=range(1, white.ndim), norm="ortho")
        found.append(run._replace(draw=draw))
    return found if any_colour else None


def _taper(n: int) -> Float[np.ndarray, " n"]:
    """Flat in the middle, and so smooth at the ends that they leak into no other frequency."""
    from scipy.special import erf

    place = (np.arange(n) + 0.5) / n
    width = min(max(0.05, 3 / n), 0.14)
    taper = (1 + erf(place / width - 3.5)) * (1 + erf((1 - place) / width - 3.5))
    return taper / np.sqrt(np.mean(taper**2))


def _spectrum(field: Float[np.ndarray, " *grid"]) -> tuple[Float[np.ndarray, " *grid"], bool]:
    """The noise's power at each cosine frequency, and whether the data bears that out."""
    from scipy.fft import dctn

    unit, tapers = np.std(field), list(map(_taper, field.shape))
    if not unit:
        return np.zeros(field.shape), False
    tapered = functools.reduce(np.multiply, np.ix_(*tapers), (field - field.mean()) / unit)
    squares = np.asarray(dctn(tapered, norm="ortho")) ** 2 + 1e-30
    dependence = np.prod([np.mean(taper**4) for taper in tapers])
    width = (_BIN * dependence) ** (1 / field.ndim)
    counts = [int(np.clip(n / width, 2, _MOST_BINS)) for n in field.shape]
    members = [np.arange(n) * k // n == np.arange(k)[:, None] for n, k in zip(field.shape, counts)]
    averages = [each / each.sum(axis=1, keepdims=True) for each in members]
    freedom = field.size / np.prod(counts) / dependence

    def binned(values: np.ndarray) -> np.ndarray:
        for matrix in averages:
            values = np.tensordot(values, matrix, (0, 1))
        return values.ravel()

    # A Gaussian blur makes the logarithm a parabola, and a short filter a few cosines.
    angles = [np.pi * np.arange(n) / n for n in field.shape]
    shapes = [np.stack([k**2, *(np.cos((j + 1) * k) for j in range(_HARMONICS))]) for k in angles]
    along = lambda axis, rows: [np.ix_(*[row] * field.ndim)[axis] for row in rows]
    fine = [np.ones(()), *(s for a, rows in enumerate(shapes) for s in along(a, rows))]
    coarse = [
        np.ones(()),
        *(s for a, rows in enumerate(shapes) for s in along(a, rows @ averages[a].T)),
    ]
    design = np.stack([np.broadcast_to(shape, counts).ravel() for shape in coarse], axis=1)
    # The cosines are held towards zero, by a prior of unit width, where the signal hides them.
    prior = np.diag([1e-6, *[1e-6, *[2 / freedom] * _HARMONICS] * field.ndim, 1e-2])

    levels = binned(np.log(squares)) + 1.27  # The mean logarithm of a χ² of one degree is −1.27.
    floor = levels.min()
    law = np.linalg.solve(design.T @ design + prior[:-1, :-1], design.T @ levels)
    power, clear = squares, np.ones(len(levels), bool)
    for step in range(_ROUNDS):
        coloured = np.exp(np.minimum(sum(c * shape for c, shape in zip(law, fine)), 50))
        power = coloured + np.exp(floor)
        excess, share = binned(squares / power), binned(coloured / power)
        clear = np.asarray(within_noise(excess, 1.0, freedom))
        # The fit sinks to the lower envelope. Bins above it lose their say, at first gently.
        residuals = np.log(excess) + 1 / freedom
        above = 0.0 if step >= _ROUNDS // 2 else 0.2 / np.maximum(residuals, 1) ** 2
        weights = np.where(clear, 1, above)
        slopes = np.column_stack([design * share[:, None], 1 - share])
        pull = slopes.T @ (weights * residuals) - prior @ np.append(law, 0)
        change = np.linalg.solve(slopes.T * weights @ slopes + prior, pull)
        change /= max(np.max(np.abs(slopes @ change)) / 3, 1)
        law, floor = law + change[:-1], floor + change[-1]
    return unit**2 * power, bool(binned(power) @ clear > _LEAST_SEEN * binned(power).sum())
