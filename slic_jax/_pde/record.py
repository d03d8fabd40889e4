"""Checked runs, cut into pieces of bounded length and stacked for the compiled code."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from .._runtime.precision import namespace
from .._terms.basis import Basis
from .._terms.expression import Product, symbols
from .._terms.scope import Term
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
    draw: Float[Any, "channels *grid"] | None = None
    """A simulated draw of the noise in `values`, unless that is white."""

    def cut(self, box: Sequence[slice]) -> "Run":
        draw = None if self.draw is None else self.draw[:, *box]
        return Run(self.values[:, *box], tuple(map(Axis.cut, self.axes, box)), draw)


class Piece(NamedTuple):
    """A run, or a part of a long one. In a `Stack` every array has a leading axis of pieces."""

    values: Float[Array, "..."]
    coordinates: tuple[Float[Array, "..."], ...]
    steps: Float[Array, "... axes"]
    draw: Float[Array, "..."] | None


class Stack(NamedTuple):
    """Pieces that are sampled alike, and so share their tables and their compiled code."""

    pieces: Piece
    tables: tuple[Tables, ...]


def axis_names(basis: Basis) -> str:
    """The letters of time and of each space axis."""
    return "t" + basis.scope.axes.replace("t", "")


def sources_of(product: Product, basis: Basis) -> dict[str, tuple[str, str]]:
    """The measured factors of a product, each as a variable and a derivative of it."""
    scope = basis.scope
    held = (
        name
        for name in sorted(symbols(product))
        if name in scope.variables or name in scope.partials
    )
    return {name: scope.partials.get(name, (name, "")) for name in held}


def noise_orders(term: Term, basis: Basis) -> list[int]:
    """Along each axis, the highest derivative of the noise that a term holds."""
    inner = ["", *(derivative for _, derivative in sources_of(term.product, basis).values())]
    return [term.derivative.count(a) + max(d.count(a) for d in inner) for a in axis_names(basis)]


@functools.lru_cache(maxsize=16)
def highest_orders(basis: Basis, order: int) -> tuple[list[int], list[int]]:
    """Along each axis, the highest derivative in all, and the highest that is a factor."""
    letters, partials = axis_names(basis), basis.scope.partials
    left = [order, *[0] * len(letters[1:])]
    factors = ["", *(partials[name][1] for name in basis.symbols if name in partials)]
    overall = np.max([left, *(noise_orders(term, basis) for term in basis.terms)], axis=0)
    return overall.tolist(), [max(d.count(a) for d in factors) for a in letters]


def require_room(runs: Sequence[Run], basis: Basis, order: int, timed: bool = True) -> None:
    each = list(zip(axis_names(basis), highest_orders(basis, order)[0]))
    for run in runs:
        for (letter, needed), axis in list(zip(each, run.axes))[not timed :]:
            if len(axis.coordinates) < least_length(needed):
                raise ValueError(
                    f"The grid is too small: u has {len(axis.coordinates)} points along {letter}, "
                    f"and derivatives of order {needed} need at least {least_length(needed)}."
                )


def stack(runs: Sequence[Run], basis: Basis, order: int) -> list[Stack]:
    """Group the runs for a search of `basis` in an equation of the given `order` in time."""
    weak, pointwise = highest_orders(basis, order)
    groups: dict[tuple[tuple[Positions, ...], bool], list[Piece]] = {}
    for run in runs:
        for values, axes, draw in _pieces(run):
            steps = namespace(axes).stack([axis.step for axis in axes])
            key = tuple(axis.positions for axis in axes), draw is None
            piece = Piece(values, tuple(axis.coordinates for axis in axes), steps, draw)
            groups.setdefault(key, []).append(piece)
    return [
        Stack(
            jax.tree.map(lambda *arrays: _stacked(arrays), *pieces),
            tuple(map(tables, positions, weak, pointwise)),
        )
        for (positions, _), pieces in groups.items()
    ]


def _stacked(arrays: Sequence[Any]) -> Any:
    return arrays[0][None] if len(arrays) == 1 else namespace(arrays).stack(arrays)


def _pieces(run: Run) -> Iterator[Run]:
    """Equal parts that cover the run. Neighbours share a sample if the length does not divide."""

    def parts(n: int) -> list[slice]:
        count = math.ceil(n / _LONGEST_PIECE)
        length = math.ceil(n / count)
        return [slice(a, a + length) for a in np.linspace(0, n - length, count).astype(int)]

    return map(run.cut, itertools.product(*map(parts, run.values.shape[1:])))
