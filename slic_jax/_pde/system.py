"""The rows of all runs together, as one linear problem in numbers of order one."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import divide, magnitude
from .._terms.basis import Basis
from .._terms.expression import Symbol, product, symbols
from .._terms.scope import Term
from .record import Stack, axis_names, noise_orders
from .spread import Probe, Spread, links_of
from .weak import Columns, PieceForm, derivative_counts

Tree = TypeVar("Tree")


class Projector(eqx.Module):
    """Makes columns over every piece's rows: the library's terms, and then the left sides."""

    stacks: Sequence[Stack]
    forms: Sequence[PieceForm]
    basis: Basis = eqx.field(static=True)
    terms: tuple[Term, ...] = eqx.field(static=True)

    @staticmethod
    def of(
        stacks: Sequence[Stack], basis: Basis, fields: int, order: int, paper: bool
    ) -> "Projector":
        pieces = sum(len(stack.pieces.values) for stack in stacks)
        forms = [
            _each(
                lambda piece, s=stack: PieceForm.of(piece, s, fields, pieces, paper), stack.pieces
            )
            for stack in stacks
        ]
        names = basis.scope.variables[:fields]
        left_sides = tuple(Term(product((Symbol(name), 1)), "t" * order) for name in names)
        return Projector(stacks, forms, basis, basis.terms + left_sides)

    @property
    def derivatives(self) -> Int[np.ndarray, "columns axes"]:
        return derivative_counts(self.terms, axis_names(self.basis))

    @property
    def steps(self) -> Float[Array, " axes"]:
        """The unit of each axis. It cancels from the results, so it carries no gradient."""
        return jax.lax.stop_gradient(self.stacks[0].pieces.steps[0])

    def gather(self, rows_of: Callable[[PieceForm, Stack], Tree]) -> Tree:
        """Join what `rows_of` gives for each piece along the last axis."""
        parts = [
            _each(lambda form, s=stack: rows_of(form, s), forms)
            for forms, stack in zip(self.forms, self.stacks)
        ]
        flat = lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)
        return jax.tree.map(lambda *xs: jnp.concatenate([flat(x) for x in xs], axis=-1), *parts)

    def __call__(self, chosen: Int[np.ndarray, " k"], parameters: Array) -> Columns:
        named = {p.name: value for p, value in zip(self.basis.parameters, parameters)}
        terms = [self.terms[i] for i in chosen]

        def rows_of(form: PieceForm, stack: Stack) -> Columns:
            factor = jnp.prod((self.steps / form.piece.steps) ** self.derivatives[chosen], axis=1)
            real, replica = form.columns(terms, self.basis, stack, named)
            return Columns(real * factor[:, None], replica * factor[:, None])

        return self.gather(rows_of)

    def spread(self, parameters: Array) -> Spread:
        """How noise reaches the columns. It only sizes errors, so it carries no gradient."""
        still, parameters = jax.lax.stop_gradient((self, parameters))
        named = {p.name: value for p, value in zip(self.basis.parameters, parameters)}
        links = list(links_of(self.terms, self.basis))
        outer = self.derivatives[[link.column for link in links]]

        def probe(form: PieceForm, stack: Stack) -> Probe:
            own = Probe.of(form, stack, links, self.basis, named)
            factor = jnp.prod((self.steps / form.piece.steps) ** outer, axis=1)
            return own._replace(scales=own.scales * factor)

        parts = [
            _each(lambda form, s=stack: probe(form, s), forms)
            for forms, stack in zip(still.forms, still.stacks)
        ]
        probes = jax.tree.map(lambda *xs: jnp.concatenate(xs), *parts)
        box = [len(probes.scales), *(tests.shape[2] for tests in probes.tests)]
        picks, colour = still.gather(lambda form, _: (form.windows.picks, form.windows.colour))
        rows = [n for pieces, n in self.layout for _ in range(pieces)]
        places = jnp.ravel_multi_index((np.repeat(range(box[0]), rows), *picks), box, mode="clip")
        return Spread.of(probes, places, colour, links)

    @property
    def layout(self) -> tuple[tuple[int, ...], ...]:
        return tuple(forms.windows.worth.shape for forms in self.forms)


class System(eqx.Module):
    """All that the fit needs. Its shapes are the same for most grids, so the fit compiles once."""

    columns: Columns
    sizes: Float[Array, " columns"]
    """What each column was divided by."""
    units: Float[Array, "terms equations"]
    """What turns a coefficient of these columns into the user's."""
    gains: Float[Array, "columns rows"]
    worth: Float[Array, " rows"]
    rolloff: Float[Array, " rows"]
    """These three are as in `Windows`."""
    colour: Float[Array, " rows"]
    """The relative variance of the noise in a row of the field itself."""
    count: Float[Array, ""]
    """The number of independent rows."""
    simulated: Bool[Array, ""]
    """Whether some replicas are draws from a model of the noise, and not the noise itself."""
    finite: Bool[Array, ""]
    spread: Spread | None
    """None for the published pipeline, and if it must be made for each value of the parameters."""
    projector: Projector | None
    """Kept only if some terms hold parameters."""
    layout: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    """For each stack, its number of pieces and of rows in each."""

    @staticmethod
    def of(projector: Projector) -> "System":
        basis, derivatives = projector.basis, projector.derivatives
        middle = jnp.array(basis.bounds, projector.steps.dtype).reshape(-1, 2).mean(axis=1)
        # Terms with a time derivative go apart, since few share their other derivatives.
        timed = derivatives[:, 0] > 0
        groups = [np.flatnonzero(flags) for flags in (~timed, timed) if flags.any()]
        place = np.argsort(np.concatenate(groups))
        parts = [projector(group, middle) for group in groups]
        real, replica = jax.tree.map(lambda *xs: jnp.concatenate(xs)[place], *parts)
        sizes = magnitude(jnp.where(jnp.isfinite(real), real, 0))
        scales = sizes / jnp.prod(projector.steps**derivatives, axis=1)
        orders = np.array([noise_orders(term, basis) for term in projector.terms])
        describe = lambda w: (w.gains(orders), w.worth, w.share, w.rolloff, w.gains(0 * orders[:1]))
        gains, worth, share, rolloff, colour = projector.gather(
            lambda form, _: describe(form.windows)
        )
        return System(
            Columns(real / sizes[:, None], replica / sizes[:, None]),
            sizes,
            scales[len(basis.terms) :] / scales[: len(basis.terms), None],
            gains,
            worth,
            rolloff,
            colour[0] / jnp.max(colour),
            jnp.sum(worth * share) * jnp.sum(worth) / jnp.sum(worth**2),
            jnp.array(any(each.pieces.draw is not None for each in projector.stacks)),
            jnp.stack([jnp.isfinite(each.pieces.values).all() for each in projector.stacks]).all(),
            None if basis.parameters or projector.forms[0].paper else projector.spread(middle),
            projector if basis.parameters else None,
            projector.layout,
        )

    def columns_at(self, parameters: Float[Array, " parameters"]) -> Columns:
        """Only the terms that hold a parameter are projected again."""
        if self.projector is None:
            return self.columns
        unknowns = {parameter.name for parameter in self.projector.basis.parameters}
        held = [bool(symbols(term.product) & unknowns) for term in self.projector.terms]
        chosen = np.flatnonzero(held)
        replace = lambda old, new: old.at[chosen].set(new / self.sizes[chosen, None])
        return jax.tree.map(replace, self.columns, self.projector(chosen, parameters))

    def spread_at(self, parameters: Float[Array, " parameters"]) -> Spread:
        return self.spread or self.projector.spread(parameters)  # pyright: ignore

    def variances(self, replicas: Float[Array, "columns rows"]) -> Float[Array, "columns rows"]:
        """Of each column's noise: the shape is from the windows, and the size from replicas."""
        ends = np.cumsum([pieces * rows for pieces, rows in self.layout])[:-1]
        blocks = jnp.split(divide(replicas**2, self.gains), ends, axis=1)
        levels = [
            jnp.repeat(jnp.mean(block.reshape(-1, *shape), axis=2), shape[1], axis=1)
            for block, shape in zip(blocks, self.layout)
        ]
        return jnp.concatenate(levels, axis=1) * self.gains


def _each(function: Callable, stacked: Any) -> Any:
    """Map over the pieces of a stack, one at a time. A single piece needs no loop."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.lax.map(function, stacked)
    return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], stacked)))
