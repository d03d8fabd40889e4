"""The weak form of a PDE: each term's rows, and the rows that noise alone gives it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._numerics.arrays import epsilon
from .._numerics.projection import along
from .._numerics.smoothing import smooth_channels
from .._terms.basis import Basis
from .._terms.expression import Product, interpret
from .._terms.scope import Term
from .denoising import denoise, replica
from .record import Piece, Stack, axis_names, sources_of
from .windows import Windows, fitted_windows, paper_windows

_ROWS = 2048
_PAPER_ROWS = 2**16
_LEAST_ROWS_PER_PIECE = 64
_ONE = Term.of()


class Columns(NamedTuple):
    real: Float[Array, "terms rows"]
    replica: Float[Array, "terms rows"]
    """An independent draw of the noise in `real`."""


def derivative_counts(terms: Sequence[Term], letters: str) -> Int[np.ndarray, "terms axes"]:
    return np.array([[term.derivative.count(letter) for letter in letters] for term in terms])


class PieceForm(eqx.Module):
    """One piece, split into a smooth part and noise, with its test functions."""

    piece: Piece
    noise: Float[Array, "channels *grid"]
    stretch: Float[Array, " channels"]
    windows: Windows
    paper: bool = eqx.field(static=True)

    @staticmethod
    def of(piece: Piece, stack: Stack, fields: int, pieces: int, paper: bool) -> "PieceForm":
        """The form of one piece of `stack`, when so many `pieces` share the rows."""
        rows = max((_PAPER_ROWS if paper else _ROWS) // pieces, _LEAST_ROWS_PER_PIECE)
        if paper:
            smooth = smooth_channels(piece.values, order=2)
            windows = paper_windows(smooth[:fields], stack.tables, rows)
            stretch = jnp.ones_like(smooth, shape=len(smooth))
            return PieceForm(piece, piece.values - smooth, stretch, windows, paper)
        noise, stretch, ratios, colours = jax.lax.map(
            lambda channel: denoise(channel[0], channel[1], stack.tables),
            (piece.values, piece.draw),
        )
        colour = jax.tree.map(lambda each: jnp.mean(each[:fields], axis=0), colours)
        windows = fitted_windows(ratios[:fields], colour, stack.tables, rows)
        return PieceForm(piece, noise, stretch, windows, paper)

    @property
    def replicas(self) -> Float[Array, "channels *grid"]:
        """A second draw of each channel's noise."""
        return replica(self.noise) if self.piece.draw is None else self.piece.draw

    def columns(
        self, terms: Sequence[Term], basis: Basis, stack: Stack, parameters: Mapping[str, Array]
    ) -> Columns:
        """The rows of `terms`, with derivatives per step.

        One product is on the grid at a time, so memory does not grow with the library.
        """
        products = list(dict.fromkeys(term.product for term in terms))
        derivatives, which = np.unique(
            derivative_counts(terms, axis_names(basis)), axis=0, return_inverse=True
        )
        places = np.full((len(products), len(derivatives)), len(terms))
        places[[products.index(term.product) for term in terms], which] = range(len(terms))
        branches = [lambda p=p: self._expanded(p, basis, stack, parameters) for p in products]
        gains = jnp.sqrt(self.windows.gains(derivatives))

        def add(found: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            values = jax.lax.switch(step[0], branches)
            rows = self.windows(values, derivatives)
            # What rounding leaves of a constant's derivative must not pass for a column.
            rounding = (
                2 * epsilon(rows) * values[0].size ** 0.5 * jnp.max(jnp.abs(values[0])) * gains
            )
            vanishes = jnp.all(jnp.abs(rows[:, 0]) < rounding, axis=1)
            return found.at[step[1]].set(
                jnp.where(vanishes[:, None, None], 0, rows), mode="drop"
            ), None

        found = jnp.zeros((len(terms), 2, len(self.windows.worth)), self.noise.dtype)
        steps = np.arange(len(products))
        if _ONE in terms:  # Its sums need no grid.
            each = zip(self.windows.tests, self.windows.picks)
            ones = math.prod(jnp.sum(tests[0], axis=1)[picks] for tests, picks in each)
            found = found.at[terms.index(_ONE), 0].set(ones)
            steps = np.delete(steps, products.index(_ONE.product))
        found = jax.lax.scan(jax.checkpoint(add), found, (steps, places[steps]))[0]  # pyright: ignore
        return Columns(found[:, 0], found[:, 1])

    def _expanded(
        self, product: Product, basis: Basis, stack: Stack, parameters: Mapping[str, Array]
    ) -> Float[Array, "2 *grid"]:
        """A product f, as f(z) + f′(z) · noise about the smooth fields z, and its replica.

        Noise enters f(u) with a bias, σ² f″ / 2. The expansion's bias is (σ² − ⟨noise²⟩) f″ / 2,
        which stretching the noise to its full variance removes. It also puts back, to first order,
        what smoothing took from the signal.
        """
        evaluate, factors_of = self._parts(product, basis, stack, parameters)
        value, slope = jax.linearize(evaluate, factors_of(self._smooth))
        # A term such as sqrt(u) has no slope at zero.
        change = lambda noise: jnp.nan_to_num(slope(factors_of(noise)), posinf=0, neginf=0)
        real = value if self.paper else value + change(self._stretched)
        return jnp.stack([real, change(self.replicas)])

    def slope(
        self, product: Product, factor: str, basis: Basis, stack: Stack,
        parameters: Mapping[str, Array],
    ) -> Float[Array, " *grid"]:  # fmt: skip
        """The derivative of a product by one of its factors, at the smooth fields."""
        evaluate, factors_of = self._parts(product, basis, stack, parameters)
        factors = factors_of(self._smooth)
        moved = lambda value: evaluate(factors | {factor: value})
        slope = jax.jvp(moved, (factors[factor],), (jnp.ones_like(factors[factor]),))[1]
        return jnp.nan_to_num(slope, posinf=0, neginf=0)

    @property
    def _stretched(self) -> Float[Array, "channels *grid"]:
        return self.stretch.reshape(-1, *[1] * (self.noise.ndim - 1)) * self.noise

    @property
    def _smooth(self) -> Float[Array, "channels *grid"]:
        return self.piece.values - self._stretched

    def _parts(
        self, product: Product, basis: Basis, stack: Stack, parameters: Mapping[str, Array]
    ) -> tuple[Callable[[dict[str, Array]], Array], Callable[[Array], dict[str, Array]]]:
        """A product as a function of its measured factors, and those as one of the channels."""
        letters, variables = axis_names(basis), basis.scope.variables
        known = dict(zip(letters, jnp.ix_(*self.piece.coordinates))) | dict(parameters)

        def differentiated(field: Array, derivative: str) -> Array:
            for axis, (letter, table) in enumerate(zip(letters, stack.tables)):
                if order := derivative.count(letter):
                    matrix = jnp.asarray(table.differences)[order - 1]
                    field = along(field, matrix, axis) / self.piece.steps[axis] ** order
            return field

        def evaluate(factors: dict[str, Array]) -> Array:
            value = jnp.asarray(interpret(product, known | factors), self.noise.dtype)
            return jnp.broadcast_to(value, self.noise.shape[1:])

        return evaluate, lambda channels: {
            name: differentiated(channels[variables.index(variable)], derivative)
            for name, (variable, derivative) in sources_of(product, basis).items()
        }
