"""Checked runs, cut into pieces of bounded length and stacked for the compiled code."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from .._runtime.precision import namespace
from .._terms.basis import Basis
from .tables import Positions, Tables, least_length, tables

# An axis's tables grow with the square of its length.
_LONGEST_PIECE = 1024


class Axis(NamedTuple):
    """The coordinates along time or one direction of space."""

    coordinates: Any
    step: Any
    """The mean step."""
    even: bool

    @property
    def positions(self) -> Positions:
        if self.even:
            return len(self.coordinates)
        return tuple(((self.coordinates - self.coordinates[0]) / self.step).tolist())

    def cut(self, part: slice) -> "Axis":
        coordinates = self.coordinates[part]
        step = self.step if self.even else np.mean(np.diff(coordinates))
        return Axis(coordinates, step, self.even)


class Run(NamedTuple):
    """The fields and then the inputs on one grid, whose first axis is time."""

    values: Float[Any, "channels *grid"]
    axes: tuple[Axis, ...]


class Piece(NamedTuple):
    """A run, or a part of a long one. In a `Stack` every array has a leading axis of pieces."""

    values: Float[Array, "..."]
    coordinates: tuple[Float[Array, "..."], ...]
    steps: Float[Array, "... axes"]


class Stack(NamedTuple):
    """Pieces that are sampled alike, and so share their tables and their compiled code."""

    pieces: Piece
    tables: tuple[Tables, ...]


def axis_names(basis: Basis) -> str:
    """The letters of time and of each space axis."""
    return "t" + basis.scope.axes.replace("t", "")


def stack(runs: Sequence[Run], basis: Basis, order: int) -> list[Stack]:
    """Group the runs for a search of `basis` in an equation of the given `order` in time."""
    letters, partials = axis_names(basis), basis.scope.partials
    highest = lambda derivatives: [max(d.count(a) for d in ["", *derivatives]) for a in letters]
    weak = highest(["t" * order, *(term.derivative for term in basis.terms)])
    pointwise = highest([partials[name][1] for name in basis.symbols if name in partials])
    groups: dict[tuple[Positions, ...], list[Piece]] = {}
    for run in runs:
        for letter, axis, needed in zip(letters, run.axes, map(max, weak, pointwise)):
            if len(axis.coordinates) < least_length(needed):
                raise ValueError(
                    f"The grid is too small: u has {len(axis.coordinates)} points along {letter}, "
                    f"and derivatives of order {needed} need at least {least_length(needed)}."
                )
        for values, axes in _pieces(run):
            steps = [axis.step for axis in axes]
            piece = Piece(values, tuple(a.coordinates for a in axes), namespace(steps).stack(steps))
            groups.setdefault(tuple(axis.positions for axis in axes), []).append(piece)
    return [
        Stack(
            Piece(
                _stacked([piece.values for piece in pieces]),
                tuple(map(_stacked, zip(*(piece.coordinates for piece in pieces)))),
                _stacked([piece.steps for piece in pieces]),
            ),
            tuple(map(tables, positions, weak, pointwise)),
        )
        for positions, pieces in groups.items()
    ]


def _stacked(arrays: Sequence[Any]) -> Any:
    return arrays[0][None] if len(arrays) == 1 else namespace(arrays).stack(arrays)


def _pieces(run: Run) -> Iterator[Run]:
    """Equal parts that cover the run. Neighbours share a sample if the length does not divide."""

    def parts(n: int) -> list[slice]:
        count = math.ceil(n / _LONGEST_PIECE)
        length = math.ceil(n / count)
        return [slice(a, a + length) for a in np.linspace(0, n - length, count).astype(int)]

    for box in itertools.product(*map(parts, run.values.shape[1:])):
        yield Run(run.values[:, *box], tuple(map(Axis.cut, run.axes, box)))
