"""Second-order equations whose terms hold other states' second derivatives: a mass matrix."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._data.reading import Measurements
from .._numerics.lapack import inverse
from .._numerics.trajectory import Trajectory
from .._pointwise.signals import SignalModel, part_of, with_signals
from .._select.knowledge import Libraries
from .._terms.basis import Basis
from .._terms.expression import Symbol, symbols
from .model import ODEModel
from .signals import Fitter, require_concrete, smoothed

if TYPE_CHECKING:
    import diffrax

# The smoother rounds off the ends of a run, over about this many radians of the signal.
_ROUNDED = 0.5
# A step this many times the usual is a dropped frame, if no more than this share of steps are.
_DROPPED, _FEW = 1.5, 0.1
# The samples that a stencil and its margins take.
_SHORTEST = 8


def _split_at_dropped_frames(data: Measurements) -> Measurements:
    """A stencil across a step that is unusually long would magnify the noise in the derivatives."""
    spans = np.concatenate([run.spans for run in data.runs])
    longest = _DROPPED * np.median(spans)
    if not 0 < (count := np.sum(spans > longest)) < _FEW * len(spans):
        return data
    runs = []
    for run in data.runs:
        edges = [0, *(np.flatnonzero(run.spans > longest) + 1), len(run.values)]
        runs += [
            part_of(run, slice(a, b)) for a, b in itertools.pairwise(edges) if b - a > _SHORTEST
        ]
    note = f"Dropped frames, with nothing bridged across: {count}."
    return data._replace(runs=runs, remarks=(*data.remarks, note)) if runs else data


def _with_accelerations(data: Measurements, names: tuple[str, ...]) -> Measurements:
    require_concrete(data)
    data = _split_at_dropped_frames(data)
    runs, frequency = smoothed(data, 2, twice=True)
    signals = [{name: run[:, data.names.index(name[:-3])] for name in names} for run in runs]
    margins = [int(min(3 + _ROUNDED / max(frequency, 1e-9), len(run) / 8)) for run in runs]
    return with_signals(data, signals, [slice(m, len(run) - m) for m, run in zip(margins, runs)])


def _require_linear(basis: Basis, names: tuple[str, ...]) -> None:
    for term, text in zip(basis.terms, basis.names):
        held = [each for each in term.product.factors if symbols(each[0]) & set(names)]
        if held and held not in [[(Symbol(name), 1)] for name in names]:
            raise ValueError(
                f"library: {text} is not linear in the second derivatives. A term may have one of "
                "them as a factor, as in y_tt*cos(x - y)."
            )


class ImplicitModel(SignalModel, ODEModel):
    """Equations that are linear in the second derivatives, which `predict` solves for."""

    kind = "implicit ode"

    @property
    def accelerations(self) -> tuple[str, ...]:
        """The second derivatives that the library holds."""
        return tuple(name for name in self.equations if name in self.basis.scope.variables)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.basis.scope.variables[len(self.state_names) : -len(self.accelerations)]

    def _right_side(
        self, states: Float[Array, "... variables"], t: ArrayLike, inputs: Mapping[str, Any]
    ) -> Array:
        named = {"t": t} | dict(zip(self.state_names, jnp.moveaxis(states * 1.0, -1, 0)))
        named |= self._own_inputs(inputs)

        def sides(highest: Array) -> Array:
            given = {name: highest[self.equations.index(name)] for name in self.accelerations}
            return self._combined(self.basis.evaluate(named | given, self.fit.parameters))

        # a = f + B a. In the states' own sizes the mass matrix I − B is of order one.
        units = jnp.where(self.scales > 0, self.scales, 1)[: len(self.names)]
        forces, coupling = sides(0 * units) / units, jax.jacfwd(sides)(0 * units)
        mass = jnp.eye(len(units), dtype=forces.dtype) - coupling * units / units[:, None]
        return units * jnp.matvec(jnp.vectorize(inverse, signature="(n,n)->(n,n)")(mass), forces)

    def simulate(  # pyright: ignore
        self,
        x0: Any,
        t: Any,
        inputs: Mapping[str, Any] | None = None,
        *,
        solver: "diffrax.AbstractSolver | None" = None,
    ) -> Trajectory:
        """As for any ODE, but the default solver is `Tsit5` throughout."""
        import diffrax

        return ODEModel.simulate(self, x0, t, inputs, solver=solver or diffrax.Tsit5())

    def _as_fitted(self, data: Measurements) -> Measurements:
        return _with_accelerations(data, self.accelerations)


def find_implicit(
    fitter: Fitter, library: Libraries, data: Measurements, method: str, names: tuple[str, ...]
) -> ImplicitModel:
    """The weak form decides. Later stages would take the second derivatives for exact inputs."""
    basis, prior = fitter.bind_with(library, data.scope(2), names)
    _require_linear(basis, names)
    holds = dict(zip(basis.scope.variables, basis.holds))
    own = np.array([holds.get(f"{name}_tt", holds[name] & False) for name in data.names])
    if (own & (prior.fixed != 0)).any():
        raise ValueError("fix, known: an equation cannot hold its own second derivative.")
    prior = prior._replace(allowed=prior.allowed & ~own, required=prior.required & ~own)
    method = "weak" if method == "auto" else method
    return ImplicitModel.like(fitter.fit(basis, prior, _with_accelerations(data, names), method))
