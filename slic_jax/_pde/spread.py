"""The variance that noise gives to any sum of rows.

Rows share their noise: it may grow with the field, a nonlinear term passes it on where the field is
large, and a window's derivative gathers it near the ends. To first order the sum Σ a·r of a
residual's rows is Σ ψ·noise over the cells, where ψ is the weak form's adjoint applied to a. Its
variance Σ ψ²σ² is an integral of a smooth function, for which a coarse grid is enough.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import pad_to, root
from .._numerics.projection import along, project_grid
from .._terms.basis import Basis
from .._terms.expression import Product
from .._terms.scope import Term
from .record import Stack, axis_names, sources_of
from .weak import PieceForm
from .windows import MODES_PER_AXIS

# By the number of space axes. Nearly one point for each mode.
_POINTS_PER_AXIS = {1: 64, 2: 32, 3: 14}


class Slope(NamedTuple):
    """A product's derivative by one of its factors, differentiated so often along each axis."""

    product: Product
    factor: str
    orders: tuple[int, ...]


class Link(NamedTuple):
    """One way in which a channel's noise reaches a column: through a slope and a test function."""

    column: int
    channel: int
    slope: Slope
    orders: tuple[int, ...]
    """The derivative of the test function."""
    inner: tuple[int, ...]
    """The derivative that the factor is."""


def links_of(terms: Sequence[Term], basis: Basis) -> Iterator[Link]:
    """A factor's derivative moves off the noise by parts, and Leibniz's rule splits it."""
    counts = lambda derivative: np.array([derivative.count(a) for a in axis_names(basis)])
    for column, term in enumerate(terms):
        for factor, (variable, derivative) in sources_of(term.product, basis).items():
            inner, channel = counts(derivative), basis.scope.variables.index(variable)
            for own in itertools.product(*(range(order + 1) for order in inner)):
                orders = tuple(counts(term.derivative) + inner - own)
                yield Link(column, channel, Slope(term.product, factor, own), orders, tuple(inner))


class Probe(NamedTuple):
    """Pieces on the coarse grid, which is padded to one shape. In a `Spread` they are stacked."""

    tests: tuple[Float[Array, "... orders modes points"], ...]
    slopes: Float[Array, "..."]
    """Each slope, times the root of the noise's variance summed over the cells around a point."""
    scales: Float[Array, "... links"]

    @staticmethod
    def of(
        form: PieceForm, stack: Stack, links: Sequence[Link], basis: Basis,
        parameters: Mapping[str, Array],
    ) -> "Probe":  # fmt: skip
        shape, dtype = form.noise.shape[1:], form.noise.dtype
        count, modes = _POINTS_PER_AXIS[len(shape) - 1], MODES_PER_AXIS[len(shape) - 1]
        cells = [np.arange(n) * min(count, n) // n == np.arange(count)[:, None] for n in shape]
        points = [each @ np.arange(each.shape[1]) // np.maximum(each.sum(1), 1) for each in cells]
        noise = root(project_grid(form.replicas**2, [each.astype(dtype) for each in cells]))

        def sampled(slope: Slope, channel: int) -> Array:
            values = form.slope(slope.product, slope.factor, basis, stack, parameters)
            for axis, (order, table) in enumerate(zip(slope.orders, stack.tables)):
                if order:
                    values = along(values, jnp.asarray(table.differences)[order - 1], axis)
            return values[np.ix_(*points)] * noise[channel]

        def scale(link: Link) -> Array:
            ways = math.prod(map(math.comb, link.inner, link.slope.orders))
            steps = jnp.prod(form.piece.steps ** np.array(link.inner))
            return (-1) ** sum(link.slope.orders) * ways / steps

        padded = lambda tests: jnp.swapaxes(pad_to(jnp.swapaxes(tests, 1, 2), modes), 1, 2)
        return Probe(
            tuple(padded(tests[..., own]) for tests, own in zip(form.windows.filtered, points)),
            jnp.stack([sampled(*each) for each in {x.slope: x.channel for x in links}.items()]),
            jnp.stack([scale(link) if any(link.inner) else jnp.ones((), dtype) for link in links]),
        )


class Spread(NamedTuple):
    """All that `variance` needs. The links are arrays, so that the library is not compiled in."""

    probes: Probe
    places: Int[Array, " rows"]
    """Where each row lies among the products of every piece's modes."""
    colour: Float[Array, " rows"]
    columns: Int[Array, " links"]
    channels: Bool[Array, "links channels"]
    slopes: Int[Array, " links"]
    orders: Int[Array, "links axes"]

    @staticmethod
    def of(probes: Probe, places: Array, colour: Array, links: Sequence[Link]) -> "Spread":
        slopes = list(dict.fromkeys(link.slope for link in links))
        channels = np.array([link.channel for link in links])
        return Spread(
            probes, places, colour,
            columns=jnp.array([link.column for link in links]),
            channels=jnp.array(channels[:, None] == np.arange(channels.max() + 1)),
            slopes=jnp.array([slopes.index(link.slope) for link in links]),
            orders=jnp.array([link.orders for link in links]),
        )  # fmt: skip

    def variance(
        self, direction: Float[Array, " rows"], combination: Float[Array, " columns"]
    ) -> Float[Array, ""]:
        """Of `direction @ (combination @ columns)`."""
        tests, slopes, scales = self.probes
        box = (len(slopes), *(each.shape[2] for each in tests))
        spectrum = jnp.zeros(math.prod(box), direction.dtype)
        spectrum = spectrum.at[self.places].set(direction * root(self.colour)).reshape(box)

        def add(link: Array, total: Array) -> Array:
            matrices = [each[:, self.orders[link, a]].mT for a, each in enumerate(tests)]
            part = jax.vmap(project_grid)(spectrum, matrices) * slopes[:, self.slopes[link]]
            weights = combination[self.columns[link]] * scales[:, link, None]
            return total + jnp.outer(self.channels[link], weights * part.reshape(len(part), -1))

        empty = jnp.zeros((self.channels.shape[1], slopes[:, 0].size), direction.dtype)
        return jnp.sum(for_each(combination[self.columns] != 0, add, empty) ** 2)


def for_each(flags: Bool[Array, " n"], step: Callable[[Array, Any], Any], state: Any) -> Any:
    """Apply `step` at the index of each flag that is set. The others cost nothing."""
    ranks = jnp.cumsum(flags)
    at = lambda rank, state: step(jnp.argmax(ranks > rank), state)
    return jax.lax.fori_loop(0 * ranks[-1], ranks[-1], at, state)
