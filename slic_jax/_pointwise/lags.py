"""Maps that read earlier samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data import arguments
from .._data.layouts import LEAST_SAMPLES, signal
from .._data.reading import Measurements
from .._numerics.trajectory import Trajectory
from .._runtime.precision import is_traced, namespace, precision_for
from .._runtime.programs import program
from .._select.prior import Prior
from .._terms.basis import Basis
from .._terms.signals import Delay, delays_among
from .model import MapModel, StateModel, _explained
from .signals import SignalModel, with_signals

Kind = TypeVar("Kind", bound=StateModel)

# A law no larger than this is taken as it is. On Hénon's map those that foretell noise have nine.
_FEW_TERMS = 5


def lagged(data: Measurements, delays: Sequence[Delay]) -> Measurements:
    """With each earlier sample as an input, and without the samples that lack one."""
    for delay in delays:
        if isinstance(delay.lag, str) or delay.lag % 1 or delay.lag < 1:
            raise ValueError(
                f"library: in a map, {delay.name} must go back a whole number of samples."
            )
    longest, channels = int(max(delay.lag for delay in delays)), data.names + data.inputs
    if sum(max(len(run.values) - longest, 0) for run in data.runs) < LEAST_SAMPLES:
        raise ValueError(f"x is too short to look back {longest} samples.")
    xp = namespace(data.runs)
    earlier = lambda run, delay: xp.roll(
        run.values[:, channels.index(delay.variable)], int(delay.lag)
    )
    signals = [{delay.name: earlier(run, delay) for delay in delays} for run in data.runs]
    return with_signals(data, signals, [slice(longest, None)] * len(signals))


def with_fewest_lags(fit: Callable[[Basis, Prior], Kind], basis: Basis, prior: Prior) -> Kind:
    """Earlier samples can foretell part of the noise in later ones, which passes for many terms.

    So a large law gives way to an adequate one of half its size that looks less far back.
    """
    model, delays = fit(basis, prior), delays_among(basis.scope.variables)
    size = lambda model: np.count_nonzero(model.coefficients)
    if is_traced(model.ok) or size(model) <= _FEW_TERMS * len(model.equations):
        return model
    lags = np.array([delays[name].lag if name in delays else 0 for name in basis.scope.variables])
    reach = (lags[:, None] * basis.holds).max(axis=0)
    for depth in np.unique(reach)[1:-1]:
        nearer = fit(
            basis, prior._replace(allowed=prior.allowed & (reach <= depth) | prior.required)
        )
        if nearer.adequate and 2 * size(nearer) <= size(model):
            return nearer
    return model


class LaggedModel(SignalModel, MapModel):
    """A map whose next state depends on earlier samples too, such as `x(t - 1)`.

    `predict` takes those as inputs, by name. `simulate` and `score` work them out.
    """

    kind = "lagged map"

    @property
    def lags(self) -> int:
        """How many samples back it looks."""
        return int(max(delay.lag for delay in delays_among(self.basis.scope.variables).values()))

    def _signals(self, states: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """All inputs, from sample `lags` on. The samples are on the last axis."""
        channels = dict(zip(self.names, states)) | dict(inputs)
        at = lambda name, lag: channels[name][..., self.lags - lag : channels[name].shape[-1] - lag]
        delays = delays_among(self.basis.scope.variables)
        return {name: at(name, 0) for name in inputs} | {
            name: at(variable, int(lag)) for name, (variable, lag) in delays.items()
        }

    def _series(self, inputs: Mapping[str, Any] | None, length: int) -> dict[str, Any]:
        given = self._measured_inputs(inputs)
        return {k: signal(v, length, f"inputs[{k!r}]")[:, 0] for k, v in given.items()}

    def score(self, x: Any, inputs: Mapping[str, Any] | None = None) -> Float[Array, ""]:
        """The share of the variance of each next state that the model explains (R²)."""
        states = self._checked_states(x, "x")
        length, now = states.shape[-2], states[..., self.lags :, :]
        signals = self._signals(
            namespace(states).moveaxis(states, -1, 0), self._series(inputs, length)
        )
        predicted = self.predict(now, np.arange(self.lags, length), signals)
        return _explained(predicted[..., :-1, :], now[..., 1:, :])

    def simulate(  # pyright: ignore
        self, x0: Any, t: Any, inputs: Mapping[str, Any] | None = None, *, history: Any = None
    ) -> Trajectory:
        """Iterate from `x0`. `t` is the number of rows, counting `x0`, or their indices.

        `history` holds the states before `x0`, the latest last, and repeats `x0` by default. Before
        the first row each input has its first value.
        """
        indices, x0 = self._indices(t), self._checked_states(x0, "x0")
        xp = namespace(x0, history)
        past = x0[..., None, :] if history is None else self._checked_states(history, "history")
        arguments.require_finite(past, "history")
        if history is not None and (past.ndim < 2 or past.shape[-2] < self.lags):
            raise ValueError(
                f"history must hold the {self.lags} samples before x0; it has shape {past.shape}."
            )
        past = xp.broadcast_to(
            past[..., -self.lags :, :], (*x0.shape[:-1], self.lags, x0.shape[-1])
        )
        start = xp.concatenate([past, x0[..., None, :]], axis=-2)
        driving = self._series(inputs, len(indices))
        with precision_for(self, start, indices, driving, self.basis.captured()) as precision:
            return precision.hand_back(_iterate(*precision.cast((self, start, indices, driving))))


@program
def _iterate(
    model: LaggedModel, start: Array, indices: Array, driving: dict[str, Array]
) -> Trajectory:
    windows = jnp.maximum(jnp.arange(len(indices))[:, None] + jnp.arange(-model.lags, 1), 0)

    def step(recent: Array, given: tuple) -> tuple[Array, Array]:
        signals = model._signals(jnp.moveaxis(recent, -1, 0), given[1])
        now = recent[..., -1, :]
        following = model._right_side(now, given[0], {k: v[..., 0] for k, v in signals.items()})
        return jnp.concatenate([recent[..., 1:, :], following[..., None, :]], axis=-2), now

    states = jax.lax.scan(step, start, (indices, {k: v[windows] for k, v in driving.items()}))[1]
    return Trajectory.of(jnp.moveaxis(states, 0, -2))
