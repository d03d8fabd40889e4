"""Models whose right side is a function of named variables at one instant."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._checks import suggestion
from .._contest.estimation import Estimate, estimated
from .._data import arguments
from .._data.hidden import empty_columns, widened
from .._data.layouts import aligned, signal, split_runs
from .._data.mending import Repairs
from .._data.reading import Measurements, read
from .._filter.fitting import Finding
from .._filter.readings import Dynamics
from .._model.forcing import noise_lines
from .._model.model import Model
from .._noise.levels import Noise, products
from .._numerics.arrays import explained_share, root
from .._numerics.trajectory import Trajectory
from .._runtime.modes import xp
from .._runtime.precision import is_traced, namespace, precision_for
from .._runtime.programs import program
from .._terms.basis import Basis
from .._terms.expression import symbols


class StateModel(Model):
    """What ODEs, maps and static functions share: states, inputs and a right side to evaluate."""

    repairs: Repairs
    noise: Noise
    joins: Int[Array, " inputs"]
    """How each input moves between its samples, as found from the record: 0 in a straight
    line, 1 held, 2 band-limited.
    """
    names: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        found: Finding,
        basis: Basis,
        equations: tuple[str, ...],
        data: Measurements,
        *rest: Any,
    ) -> Self:
        return cls(found.fit, basis, equations, data.remarks, *found[1:], data.names, *rest)

    @property
    def state_names(self) -> tuple[str, ...]:
        """The variables in a state vector, in order."""
        return self.names

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the measured inputs."""
        return self.basis.scope.variables[len(self.state_names) :]

    def _data_notes(self) -> tuple[str, ...]:
        return self.remarks + self.repairs.notes()

    def __str__(self) -> str:
        equations, *notes = super().__str__().partition("\nNote: ")
        if is_traced(self.coefficients) or self.coefficients.ndim > 2:
            return equations
        forcing = noise_lines(self.noise, self.state_names, self.equations)
        return "\n".join([equations, *forcing]) + "".join(notes)

    @property
    def held_out_error(self) -> float:
        """What these terms leave of stretches that they were not fitted to, as a share of what no
        terms leave. It is NaN unless the default method fitted a flow or a map.
        """
        fit = self._concrete_fit()
        return fit.stretches.held_out_error(np.asarray(fit.support))

    @property
    def front(self) -> tuple[Self, ...]:
        """Models from sparse to rich, this one among them. Compare their `held_out_error`."""
        fits = self._concrete_fit().neighbours()
        with precision_for() as precision:
            others = [dataclasses.replace(self, fit=precision.hand_back(fit)) for fit in fits]
        return tuple(sorted([self, *others], key=lambda each: np.count_nonzero(each.coefficients)))

    def _diffusion(self, states: Float[Array, "... variables"]) -> Float[Array, "... equations"]:
        terms = jnp.moveaxis(products(jnp.moveaxis(states, -1, 0)), 0, -1)
        varying = jnp.any(self.noise.squared != 0, axis=0)
        return jnp.where(varying, root(terms @ self.noise.squared), self.noise.process)

    def diffusion(self, x: Any) -> Float[Array, "... equations"]:
        """g in dx = f dt + g dW, or in x[k+1] = f + g·w, at the states `x`."""
        x = 1.0 * self._checked_states(x, "x")
        with precision_for(self, x) as precision:
            return precision.hand_back(_diffusion(*precision.cast((self, x))))

    def _record(
        self, hidden: tuple[str, ...], x: Any, t: Any, inputs: Any
    ) -> tuple[Measurements, tuple[int, ...]]:
        """Other data with a column for each state, and the places of those that it lacks."""
        measured = [name for name in self.names if name not in hidden]
        x = self._own_columns(x, t, needed=len(measured))
        data = read(x, t, None, self._own_inputs(inputs), None, may_hide=True)
        options = {len(measured): measured, len(self.names): self.names}
        if len(data.names) not in options:
            raise ValueError(
                f"x must have a column for each of {', '.join(measured)}; it has {len(data.names)}."
            )
        seen = tuple(options[len(data.names)])
        data = widened(data._replace(names=seen), self.names)
        unseen = (set(self.names) - set(seen)) | set(empty_columns(data))
        return data, tuple(i for i, name in enumerate(self.names) if name in unseen)

    def _estimate(
        self, dynamics: Dynamics, hidden: tuple[str, ...], scales: Array, x: Any, *rest: Any
    ) -> Estimate:
        data, places = self._record(hidden, x, *rest)
        given = self.fit, self.noise, self.joins, scales
        with precision_for(self, data.runs, self.basis.captured()) as precision:
            found = [
                estimated(dynamics, run, places, self.basis, given, precision) for run in data.runs
            ]
            if not split_runs(x)[1]:
                return precision.hand_back(found[0])
            gather: Any = list if isinstance(x, list | tuple) else xp.stack
            return precision.hand_back(Estimate(*map(gather, zip(*found))))

    def _own_inputs(self, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        """`inputs` in the model's order, checked to be exactly the model's."""
        return own_inputs(inputs, self.inputs)

    def _own_columns(self, x: Any, *keep: Any, needed: int = 0) -> Any:
        """A table's columns in the model's order, if they are labelled with its names."""
        if isinstance(x, list | tuple):
            return (
                [self._own_columns(run, *keep, needed=needed) for run in x]
                if x and arguments.is_table(x[0])
                else x
            )
        labels = set(x.keys()) if arguments.is_table(x) else set()
        wanted = [name for name in self.state_names if name in labels]
        if len(wanted) < (needed or len(self.names)):
            return x
        return x[wanted + [name for name in keep if isinstance(name, str) and name in labels]]

    def _checked_states(self, x: Any, argument: str) -> Any:
        """An array whose last axis runs over `state_names`."""
        x = arguments.numbers(self._own_columns(x), argument)
        if len(self.state_names) == 1 and x.shape[-1:] != (1,):
            x = x[..., None]
        if x.shape[-1:] != (len(self.state_names),):
            raise ValueError(
                f"{argument} must have a last axis that holds {', '.join(self.state_names)}; it "
                f"has shape {x.shape}."
            )
        return x

    def _right_side(
        self, states: Float[Array, "... variables"], t: ArrayLike, inputs: Mapping[str, Any]
    ) -> Array:
        """The unchecked core of `predict`."""
        named = (
            {"t": t}
            | dict(zip(self.state_names, jnp.moveaxis(states * 1.0, -1, 0)))
            | self._own_inputs(inputs)
        )
        return self._combined(self.basis.evaluate(named, self.fit.parameters))

    def _combined(self, terms: Float[Array, "terms ..."]) -> Float[Array, "... equations"]:
        terms = jnp.moveaxis(terms, 0, -1)[..., None]
        # A term that is absent may be singular here, so it is left out, not multiplied by zero.
        return jnp.sum(self.coefficients * jnp.where(self.coefficients != 0, terms, 0), axis=-2)

    def predict(
        self, x: Any, t: Any = None, inputs: Mapping[str, Any] | None = None
    ) -> Float[Array, "... equations"]:
        """The right side at the states `x`. Times and inputs are numbers or one value a sample."""
        indexes = [x.index] if arguments.is_table(x) else []
        x = self._checked_states(x, "x")
        timed = "t" in self.basis.scope.extras and any(
            "t" in symbols(term.product) for term in self.basis.terms
        )
        if t is None and timed:
            raise ValueError("t is missing, and the library has terms in t.")
        given = {"t": t if timed else 0.0} | {
            f"inputs[{k!r}]": v for k, v in self._own_inputs(inputs).items()
        }
        t, *driving = (
            _alongside(aligned(value, indexes, label), x.shape[:-1], label)
            for label, value in given.items()
        )
        with precision_for(self, x, t, driving, self.basis.captured()) as precision:
            return precision.hand_back(
                _predict(*precision.cast((self, x, t, dict(zip(self.inputs, driving)))))
            )


def own_inputs(inputs: Mapping[str, Any] | None, names: Sequence[str]) -> dict[str, Any]:
    inputs = {} if inputs is None else dict(inputs)
    for name in inputs.keys() - set(names):
        advice = suggestion(str(name), names) if names else "It has none."
        raise ValueError(f"inputs: the model has no input {name!r}. {advice}")
    for name in set(names) - inputs.keys():
        raise ValueError(f"inputs lacks {name!r}, which the model needs.")
    return {name: inputs[name] for name in names}


def _alongside(value: Any, shape: tuple[int, ...], label: str) -> Any:
    value = arguments.numbers(value, label)
    if value.shape != shape[len(shape) - value.ndim :]:
        raise ValueError(
            f"{label} must be a number or have shape {shape}, one value a sample; it has "
            f"{value.shape}."
        )
    return value


@program
def _predict(model: StateModel, states: Array, t: Array, inputs: Mapping[str, Array]) -> Array:
    return model._right_side(states, t, inputs)


_diffusion = program(StateModel._diffusion)


def _explained(predicted: Any, measured: Any) -> Float[Array, ""]:
    """R² about the mean, averaged over equations, on the samples that have no missing cell."""
    if predicted.size != measured.size:
        raise ValueError(
            f"y must have shape {predicted.shape} to match x; it has shape {measured.shape}."
        )
    with precision_for(predicted, measured) as precision:
        return precision.hand_back(_r_squared(*precision.cast((predicted, measured))))


@program
def _r_squared(predicted: Array, measured: Array) -> Float[Array, ""]:
    predicted, measured = (a.reshape(-1, predicted.shape[-1]).T for a in (predicted, measured))
    present = jnp.isfinite(predicted - measured)
    centred = measured - jnp.mean(measured, axis=1, where=present, keepdims=True)
    return jnp.mean(
        explained_share(jnp.where(present, predicted - measured, 0), jnp.where(present, centred, 0))
    )


class FunctionModel(StateModel):
    """A static relation y = f(x)."""

    kind = "function"

    def score(self, x: Any, y: Any) -> Float[Array, ""]:
        """The share of the variance of `y` that the model explains (R²), averaged over columns."""
        y = aligned(y, [x.index] if arguments.is_table(x) else [], "y")
        return _explained(self.predict(x), arguments.numbers(y, "y"))


class MapModel(StateModel):
    """A discrete map x[k+1] = f(x[k]). In its terms, `t` is the index k."""

    kind = "map"

    def score(self, x: Any, inputs: Mapping[str, Any] | None = None) -> Float[Array, ""]:
        """The share of the variance of each next state that the model explains (R²)."""
        states = self._checked_states(x, "x")
        predicted = self.predict(x, np.arange(states.shape[-2]), inputs)
        return _explained(predicted[..., :-1, :], states[..., 1:, :])

    def estimate(self, x: Any, inputs: Mapping[str, Any] | None = None) -> Estimate:
        """The most likely states behind a record, and their errors, as for a flow."""
        return self._estimate(Dynamics(1, True), (), 0 * self.noise.process, x, 1.0, inputs)

    @staticmethod
    def _indices(t: Any) -> Any:
        if is_traced(t) and not t.ndim:
            raise TypeError(
                "t sets the number of rows, so it cannot be traced. Pass the indices, or make it "
                "static: jax.jit(model.simulate, static_argnums=1)."
            )
        xp = namespace(t)
        indices = np.arange(t, dtype=float) if np.ndim(t) == 0 else xp.asarray(t, float)
        if not len(indices) or (xp is np and np.any(np.diff(indices) != 1)):
            raise ValueError("t must be a positive number of rows, or consecutive indices.")
        return indices

    def simulate(
        self,
        x0: Any,
        t: Any,
        inputs: Mapping[str, Any] | None = None,
        *,
        key: PRNGKeyArray | None = None,
    ) -> Trajectory:
        """Iterate from `x0`. `t` is the number of rows, counting `x0`, or their indices.

        With a `key` the noise that was found drives the map.
        """
        indices = self._indices(t)
        x0 = self._checked_states(x0, "x0")
        driving = {
            k: signal(v, len(indices), f"inputs[{k!r}]")[:, 0]
            for k, v in self._own_inputs(inputs).items()
        }
        given = self, 1.0 * x0, indices, driving, arguments.random_key(key)
        with precision_for(given, self.basis.captured()) as precision:
            return precision.hand_back(_iterate(*precision.cast(given)))


@program
def _iterate(
    model: MapModel, start: Array, indices: Array, driving: dict[str, Array], key: Array | None
) -> Trajectory:
    def step(x: Array, given: tuple) -> tuple[Array, Array]:
        kick = 0 if key is None else model._diffusion(x) * given[2]
        return model._right_side(x, *given[:2]) + kick, x

    shape = len(indices), *start.shape
    kicks = None if key is None else jax.random.normal(key, shape, start.dtype)
    states = jax.lax.scan(step, start, (indices, driving, kicks))[1]
    return Trajectory.of(jnp.moveaxis(states, 0, -2))
