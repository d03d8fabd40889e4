"""Boundaries as matrices: cells beyond the ends for differences, and modes for implicit steps."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.projection import along
from .boundary import FIXED, PERIODIC, Ends, Side

# Room for one central difference inside another, as in (k·u_x)_x.
GHOSTS = 8


@functools.lru_cache(maxsize=32)
def _ghosts(
    n: int, ends: Ends
) -> tuple[Float[np.ndarray, "padded n"], Float[np.ndarray, "padded 2"]]:
    """The padded axis in terms of its cells, and of the values that fixed walls hold.

    No flux mirrors the field. A fixed wall mirrors its departure from the wall's value, negated.
    """
    rows = np.zeros((n + 2 * GHOSTS, n + 2))
    walls = -ends[0].offset, n - 1 + ends[1].offset
    for row, place in zip(rows, range(-GHOSTS, n + GHOSTS)):
        sign, place = 1, place % n if ends[0].kind == PERIODIC else place
        while not 0 <= place < n and place not in walls:
            end = int(place > 0)
            place = round(2 * walls[end] - place)
            if ends[end].kind == FIXED:
                row[n + end], sign = row[n + end] + 2 * sign, -sign
        row[place if 0 <= place < n else n + (place > 0)] += sign
    return rows[:, :n], rows[:, n:]


def _wall_value(n: int, side: Side) -> Float[np.ndarray, " n"]:
    """Weights for the value at a low wall: the first cell's, or that of a cubic through six."""
    if not side.offset:
        return np.eye(n)[0]
    powers = np.vander(np.arange(min(n, 6)) + side.offset, 4, increasing=True)
    return np.pad(np.linalg.pinv(powers)[0], (0, n - len(powers)))


def padded(field: Array, start: Array, axes: Sequence[Ends]) -> Array:
    """With ghost cells. Fixed walls hold the values that `start` has there."""
    both = jnp.stack([field, start])
    for axis, (ends, n) in enumerate(zip(axes, field.shape), start=1):
        cells, walls = _ghosts(n, ends)
        held = walls @ np.stack([_wall_value(n, ends[0]), _wall_value(n, ends[1])[::-1]])
        apply = lambda values, matrix, axis=axis: along(values, matrix.astype(field.dtype), axis)
        both = apply(both, cells) + (apply(both[1:], held) if held.any() else 0)
    return both[0]


def continued(given: Array, axes: Sequence[Ends]) -> Array:
    """An input with ghost cells. It obeys no condition, so it keeps its slope at a wall."""
    for axis, (low, _) in enumerate(axes):
        widths = [(GHOSTS * (a == axis),) * 2 for a in range(given.ndim)]
        ring = low.kind == PERIODIC
        given = (
            jnp.pad(given, widths, "wrap")
            if ring
            else jnp.pad(given, widths, "reflect", reflect_type="odd")
        )
    return given


def _free(n: int, ends: Ends) -> Float[np.ndarray, " n"]:
    free = np.ones(n)
    free[[0, -1]] = [side != (FIXED, 0) for side in ends]
    return free


def free_cells(shape: Sequence[int], axes: Sequence[Ends]) -> Float[np.ndarray, " *space"]:
    """Zero for the cells that lie on a fixed wall."""
    return functools.reduce(np.multiply, np.ix_(*map(_free, shape, axes)))


@functools.lru_cache(maxsize=32)
def _modes(n: int, ends: Ends) -> Float[np.ndarray, "3 n n"]:
    """The transform to the eigenvectors of the second difference, its inverse, and the cosines of
    their wavenumbers about the middle cell."""
    bends = np.diff(_ghosts(n, ends)[0], 2, axis=0)[GHOSTS - 1 : 1 - GHOSTS]
    values, vectors = (np.real(each) for each in np.linalg.eig(_free(n, ends)[:, None] * bends))
    wavenumbers = np.arccos(np.clip(1 + values / 2, -1, 1))
    cosines = np.cos(np.outer(wavenumbers, np.arange(n) - n // 2))
    return np.stack([np.linalg.inv(vectors), vectors, cosines])


@jax.tree_util.register_static
@dataclass(frozen=True)
class Waves:
    """The modes in which even derivatives are diagonal, for states (states, *space)."""

    shape: tuple[int, ...]
    sides: tuple[tuple[Ends, ...], ...]
    """For each state, the ends of each axis."""

    @property
    def rings(self) -> tuple[int, ...]:
        """The periodic axes, counted from the last."""
        each = enumerate(self.sides[0], -len(self.shape))
        return tuple(axis for axis, (low, _) in each if low.kind == PERIODIC)

    @property
    def middle(self) -> tuple[int, ...]:
        """The cell about which `symbol` measures a response."""
        each = enumerate(self.shape, -len(self.shape))
        return tuple(0 if axis in self.rings else n // 2 for axis, n in each)

    def _between_walls(self, states: Array, which: int) -> Array:
        for axis, n in enumerate(self.shape, -len(self.shape)):
            if axis not in self.rings:
                matrices = [_modes(n, own[axis])[which].astype(states.dtype) for own in self.sides]
                states = jax.vmap(functools.partial(along, axis=axis))(states, np.stack(matrices))
        return states

    def _around_rings(self, states: Array) -> Array:
        return jnp.fft.rfftn(states, axes=self.rings) if self.rings else states

    def forward(self, states: Array) -> Array:
        return self._around_rings(self._between_walls(states, 0))

    def back(self, spectra: Array) -> Array:
        if self.rings:
            spectra = jnp.fft.irfftn(spectra, [self.shape[a] for a in self.rings], self.rings)
        return self._between_walls(spectra, 1)

    def symbol(self, responses: Array) -> Array:
        """What an operator does to each mode, from its responses to an impulse at the `middle`."""
        return self._around_rings(self._between_walls(responses, 2))


def real_modes(n: int, ends: Ends) -> Float[np.ndarray, "n modes"]:
    """Smooth shapes of unit length that keep to the boundaries. On a ring they are Hartley's."""
    if ends[0].kind != PERIODIC:
        return _modes(n, ends)[1]
    angles = 2 * np.pi / n * np.outer(np.arange(n), np.arange(n))
    return (np.cos(angles) + np.sin(angles)) / np.sqrt(n)
