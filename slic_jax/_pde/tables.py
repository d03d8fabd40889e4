"""The matrices that act along one axis. They are made on the host, once for each length.

Positions and derivatives are counted in mean steps, so the tables hold for any units.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

Positions = int | tuple[float, ...]
"""The number of evenly spaced samples, or the positions of uneven ones."""

# Modes stop at this share of the Nyquist frequency, so that their products with a resolved
# signal still sum to their integrals.
_BAND = 0.6


class Tables(NamedTuple):
    cosines: Float[ArrayLike, "n n"]
    """The orthonormal discrete cosine transform."""
    waves: Float[ArrayLike, "n n"]
    """Its inverse, laid out anew: to transpose it in each call is slow."""
    modes: Float[ArrayLike, "orders modes n"]
    """Weights whose sum against f is the integral of a test function times a derivative of f."""
    frequencies: Int[ArrayLike, " modes"]
    """The cosine that each mode resembles."""
    differences: Float[ArrayLike, "factor_orders n n"]
    """Finite differences of order 1, 2, …, for derivatives that are factors of a term."""
    regridding: Float[ArrayLike, "n n"] | None
    """Interpolation to even steps, if the samples are uneven."""


def least_length(order: int) -> int:
    """The fewest samples that leave three modes for derivatives up to `order`."""
    return math.ceil((order + 5) / _BAND)


@functools.lru_cache(maxsize=16)
def tables(positions: Positions, order: int, factor_order: int) -> Tables:
    """For weak derivatives up to `order`, and pointwise ones up to `factor_order`."""
    samples = _samples(positions)
    n, index = len(samples), np.arange(len(samples))
    cosines = np.sqrt((2 - (index[:, None] == 0)) / n) * np.cos(
        np.pi / n * np.outer(index, index + 0.5)
    )
    power = int(np.clip(n // 4, order + 2, order + 4))
    count = max(int(_BAND * n / np.diff(samples).max()) - power, 3)
    modes = _modes(n, count, power, order)
    regridding = None if isinstance(positions, int) else _local_fit(samples, index, 0, 5, spare=2)
    mode = np.arange(count)
    return Tables(
        cosines,
        np.ascontiguousarray(cosines.T),
        modes if regridding is None else modes @ regridding,
        np.sqrt(mode**2 + 2 * mode * power + power).astype(np.int32),
        np.array([differences(positions, d + 1) for d in range(factor_order)]).reshape(-1, n, n),
        regridding,
    )


@functools.lru_cache(maxsize=32)
def differences(positions: Positions, order: int) -> Float[np.ndarray, "n n"]:
    """Finite differences, of eighth order inside and one-sided near the ends."""
    samples, spare = _samples(positions), 0 if isinstance(positions, int) else 2
    return _local_fit(samples, samples, order, 6 - spare + 2 * ((order + 1) // 2), spare)


def _samples(positions: Positions) -> np.ndarray:
    return np.arange(float(positions)) if isinstance(positions, int) else np.array(positions)


def _local_fit(
    samples: np.ndarray, points: np.ndarray, order: int, degree: int, spare: int
) -> Float[np.ndarray, "points samples"]:
    """A derivative, at each point, of the polynomial fitted to the nearest samples.

    With `spare` more samples than coefficients, two that nearly coincide do not magnify noise.
    """
    width = min(degree + 1 + spare, len(samples))
    first = np.clip(np.searchsorted(samples, points) - width // 2, 0, len(samples) - width)
    nearest = first[:, None] + np.arange(width)
    reach = width / 2
    offsets = (samples[nearest] - points[:, None]) / reach
    inverse = np.linalg.pinv(offsets[..., None] ** np.arange(min(degree + 1, width)))
    matrix = np.zeros((len(points), len(samples)))
    np.put_along_axis(matrix, nearest, inverse[:, order] * math.factorial(order) / reach**order, 1)
    return matrix


def _modes(n: int, count: int, power: int, order: int) -> Float[np.ndarray, "orders count n"]:
    """The functions φ_j = sinᵖθ · C_j(cos θ) on 0 < θ < π, and (−1)ᵈ times their derivatives.

    C_j is the Gegenbauer polynomial that makes them orthonormal, so white noise gives independent
    rows. φ_0 is one broad bump. Each later one has one more zero and reaches nearer to the ends,
    where all vanish to order p, and none holds a frequency above j + p.
    """
    step = np.pi / (n + 1)
    angle, orders = step * np.arange(1, n + 1), np.arange(order + 1)
    binomials = np.array([[math.comb(d, k) for k in orders] for d in orders])
    gaps = (orders[:, None] - orders)[..., None]

    def times_cosine(phase: float):
        """Leibniz's rule: from a function's derivatives to those of cos(θ + phase) times it."""
        rule = binomials[..., None] * step**gaps * np.cos(angle + phase + gaps * np.pi / 2)
        return lambda derivatives: np.einsum("dkn,kn->dn", rule, derivatives)

    times_cos, times_sin = times_cosine(0), times_cosine(-np.pi / 2)
    first = np.outer(orders == 0, np.ones(n))
    for _ in range(power):
        first = times_sin(first)
    j = np.arange(count)
    coupling = np.sqrt(j * (j + 2 * power - 1) / (4 * (j + power) * (j + power - 1)))
    modes = [np.zeros_like(first), first / np.linalg.norm(first[0])]
    for below, above in zip(coupling, coupling[1:]):
        modes.append((times_cos(modes[-1]) - below * modes[-2]) / above)
    table = np.stack(modes[1:], axis=1) * (-1.0) ** orders[:, None, None]
    # A constant must have no derivative, or a field's offset would leak into every column.
    table[1:] -= table[1:].mean(axis=-1, keepdims=True)
    return table
