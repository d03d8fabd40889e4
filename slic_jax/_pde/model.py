"""A discovered PDE, and what can be done with it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._data import arguments
from .._data.labelled import as_arrays, is_labelled
from .._data.times import from_origin, increasing_times, seconds
from .._model.model import Model
from .._numerics.trajectory import Trajectory
from .._runtime.precision import is_traced, namespace, precision_for
from .._runtime.programs import program
from .._terms.basis import Basis
from .boundary import PERIODIC, Boundary, everywhere, in_words, overridden, require_known
from .edges import rings_in
from .reading import SPACE, channels_of, on_grid
from .right_side import Equations, finite, spectral
from .tables import Positions

if TYPE_CHECKING:
    import sympy


class PDEModel(Model):
    """Equations for fields, with the grid on which they were found."""

    kind = "pde"

    names: tuple[str, ...] = eqx.field(static=True)
    """The real fields. A complex field counts as two."""
    order: int = eqx.field(static=True)
    grid: tuple[Float[Array, " _n"], ...]
    """The coordinates of the first run."""
    steps: Float[Array, " axes"]
    """The mean step along each of them."""
    positions: tuple[Positions, ...] = eqx.field(static=True)
    """For each axis, its length, or if it is uneven its coordinates in mean steps."""
    sides: Boundary | None = eqx.field(static=True, default=None)
    """The boundaries, unless they were not read: traced data cannot show them."""

    @property
    def boundary(self) -> dict[str, dict[str, tuple[str, str]]] | None:
        """For each field and axis, the kinds of its low and high end, if they were read."""
        return self.sides and {
            name: {a: (low.kind, high.kind) for a, (low, high) in zip(SPACE, axes)}
            for name, axes in zip(self.names, self.sides)
        }  # pyright: ignore

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the given fields."""
        return self.basis.scope.variables[len(self.names) :]

    def predict(
        self,
        u: ArrayLike,
        t: ArrayLike | None = None,
        *,
        rate: ArrayLike | None = None,
        inputs: Mapping[str, ArrayLike] | None = None,
        periodic: bool = False,
    ) -> Array:
        """The right side on a smooth field, in the shape of `u`. Derivatives magnify any noise.

        Args:
            u: One frame, (*space) or (*space, fields), or frames along a leading axis of time.
            t: The time of each frame, if a chosen term holds t.
            rate: u_t, in the shape of `u`, if a chosen term holds it.
            inputs: The given fields that the chosen terms hold.
            periodic: Take derivatives by the Fourier transform, not by finite differences.
        """
        u, rate = self._plain(u), self._plain(rate)
        field = arguments.numbers(u, "u", complex_allowed=True)
        timed = field.ndim > len(self.grid) + (len(self.names) > 1 + (field.dtype.kind == "c"))
        timed &= field.shape != (*self._shape, 1)
        frames = lambda x, argument: self._channels(x, argument, timed).reshape(
            len(self.names), -1, *self._shape
        )
        values = dict(zip(self.names, frames(field, "u")))
        shape = values[self.names[0]].shape
        if rate is not None:
            values |= {f"{name}_t": each for name, each in zip(self.names, frames(rate, "rate"))}
        if t is not None:
            values["t"] = on_grid(seconds(t).reshape(-1, *[1] * len(self.grid)), shape, "t")
        for name, given in self._checked(inputs).items():
            values[name] = on_grid(given, shape, f"inputs[{name!r}]")
        if periodic:
            self._require_even("periodic=True")
        equations = self._equations(values.keys())
        with precision_for(equations, values, self.basis.captured()) as precision:
            sides = _predict(*precision.cast((equations, values)), self.positions, periodic)
            return _laid_out_like(field, precision.hand_back(sides), field.shape)

    def simulate(
        self,
        u0: ArrayLike,
        t: ArrayLike,
        *,
        rate: ArrayLike | None = None,
        inputs: Mapping[str, ArrayLike | Callable[..., ArrayLike]] | None = None,
        boundary: Any = None,
    ) -> Trajectory:
        """Solve the equations, stiff or not, on the model's grid and between its boundaries.

        The states have the shape of `u0` after a leading axis of time.

        Args:
            u0: The fields at `t[0]`, of shape (*space) or (*space, fields).
            t: The times at which to report.
            rate: For an equation of second order, u_t at `t[0]`. By default the fields are at rest.
            inputs: Each given field as a JAX function of (t, x, …), or as an array that is constant
                in time or sampled at `t`. Samples are joined by straight lines.
            boundary: In place of those read from the data: "periodic", "fixed" or "no flux", a pair
                for the low and high end, or a dict of those by axis or by field. A fixed end keeps
                the value that `u0` has there.
        """
        from .simulation import evolve

        self._require_even("simulate")
        u0, rate = self._plain(u0), self._plain(rate)
        field = arguments.numbers(u0, "u0", complex_allowed=True)
        start = self._channels(field, "u0", timed=False)
        sides = self._sides(boundary, start)
        if self.order == 2:
            rates = 0 * start if rate is None else self._channels(rate, "rate", timed=False)
            start = namespace(start, rates).concatenate([start, rates])
        elif rate is not None:
            raise ValueError("rate is only for an equation of second order in time.")
        times = increasing_times(t)
        given = {
            name: jax.tree_util.Partial(signal)
            if callable(signal)
            else on_grid(signal, (len(times), *self._shape), f"inputs[{name!r}]")
            for name, signal in self._checked(inputs).items()
        }
        equations = self._equations({"t", *self.names, *given, *(f"{n}_t" for n in self.names)})
        origin, elapsed = from_origin(times)
        with precision_for(equations, start, times, given, self.basis.captured()) as precision:
            operands = precision.cast((equations, start, elapsed, given, origin))
            result = precision.hand_back(evolve(*operands, sides))
        shape = (len(times), *field.shape)
        return Trajectory(_laid_out_like(field, result.states, shape), result.status)

    def to_sympy(self) -> "list[sympy.Eq]":
        """One SymPy equation for each field. Fields and inputs are functions, such as u(t, x)."""
        from .._model.export import fields_as_functions, to_sympy

        meanings = fields_as_functions(self.basis, self.equations)
        return to_sympy(self._concrete_fit(), self.basis, self.equations, meanings)

    def _data_notes(self) -> tuple[str, ...]:
        return (*self.remarks, *in_words(self.sides or (), self.names, SPACE))

    def _sides(self, given: Any, start: Any) -> Boundary:
        """Boundaries that were never read are taken as periodic, if the start allows that."""
        letters = SPACE[: len(self.grid)]
        sides = self.sides or everywhere(PERIODIC, len(self.names), len(letters))
        if self.sides is None and not is_traced(start):
            sides = rings_in(np.asarray(start))
        return require_known(overridden(sides, given, self.names, letters), letters)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(coordinates.shape[-1] for coordinates in self.grid)

    def _plain(self, given: Any) -> Any:
        if is_labelled(given) and set(self.names) <= set(getattr(given, "data_vars", ())):
            given = given[list(self.names)]
        return as_arrays(given, len(self.grid))

    def _channels(self, given: Any, argument: str, timed: bool) -> Any:
        field = arguments.numbers(given, argument, complex_allowed=True)
        channels = channels_of(field, self._shape, argument, timed)
        arguments.require_finite(field, argument)
        if len(channels) != len(self.names):
            raise ValueError(
                f"{argument} holds {len(channels)} real fields, and the model has "
                f"{len(self.names)}: {', '.join(self.names)}."
            )
        return channels

    def _checked(self, inputs: Mapping[str, Any] | None) -> Mapping[str, Any]:
        for name in inputs or {}:
            if name not in self.inputs:
                raise ValueError(f"inputs: the model has no input named {name!r}.")
        return {name: self._plain(given) for name, given in (inputs or {}).items()}

    def _require_even(self, purpose: str) -> None:
        for letter, positions in zip(SPACE, self.positions):
            if not isinstance(positions, int):
                raise ValueError(f"{purpose} needs even steps, and those along {letter} are not.")

    def _equations(self, available: Any) -> Equations:
        """The equations, without their absent terms if it is known which those are."""
        basis, coefficients = self.basis, self.coefficients
        if coefficients.ndim > 2:
            self._concrete_fit()
        if not is_traced(coefficients):
            present = np.any(np.asarray(coefficients) != 0, axis=1)
            present[0] |= not present.any()
            terms = tuple(term for term, chosen in zip(basis.terms, present) if chosen)
            basis = Basis(terms, basis.scope, basis.parameters)
            coefficients = np.asarray(coefficients)[present]
        equations = Equations(coefficients, self.fit.parameters, self.grid, self.steps, basis)
        for name in sorted(equations.needs - set(available)):
            argument = "t" if name == "t" else "rate" if name[:-2] in self.names else "inputs"
            raise ValueError(f"The equations hold {name}, so it must be given in {argument}.")
        return equations


def _laid_out_like(field: Any, channels: Any, shape: Sequence[int]) -> Any:
    """Undo `channels_of`: fields last, and pairs of them complex if `field` was."""
    if field.dtype.kind == "c":
        channels = channels[::2] + 1j * channels[1::2]
    return channels.transpose(*range(1, channels.ndim), 0).reshape(shape)


@program(static=("positions", "periodic"))
def _predict(
    equations: Equations, values: dict[str, Array], positions: tuple, periodic: bool
) -> Array:
    steps = list(equations.steps)
    return equations(values, spectral(positions, steps) if periodic else finite(positions, steps))
