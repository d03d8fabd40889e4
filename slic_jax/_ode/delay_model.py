"""A delay equation, and its solution by the method of steps."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.interpolate import CubicSpline, PPoly

from .._data import arguments
from .._data.reading import Measurements
from .._data.times import increasing_times
from .._numerics.trajectory import Trajectory
from .._pointwise.signals import SignalModel
from .._runtime.precision import namespace, precision_for
from .._terms.signals import delays_among
from .delayed_signals import Past
from .model import ODEModel

if TYPE_CHECKING:
    import diffrax

# Points in each stretch. Joined by lines, they follow a signal that turns through a radian in the
# stretch to 2e-6.
_POINTS = 257
_MOST_STRETCHES = 20_000


def _is_pair(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0


def _delayed_input(given: Any, times: np.ndarray, lag: float, label: str) -> Any:
    """An input as `simulate` takes it, but later. Before its samples it has the first value."""
    if callable(given):
        return lambda t: given(t - lag)
    if not _is_pair(given) and np.ndim(given) == 0:
        return given
    own, values = given if _is_pair(given) else (times, given)
    own, values = np.asarray(own, float) + lag, np.asarray(values, float)
    if own.shape != values.shape:
        raise ValueError(f"{label} has shape {values.shape} for {len(own)} times.")
    before = int(own[0] > times[0])
    return np.append(times[:before], own), np.append(values[:before], values)


class DelayModel(SignalModel, ODEModel):
    """Equations whose terms hold earlier values, such as `x(t - s)`.

    `predict` takes those as inputs, by name. `simulate` and `score` work them out.
    """

    kind = "delay ode"

    def _delays(self) -> dict[str, tuple[str, float]]:
        """The variable and the delay behind each name."""
        values = dict(zip((p.name for p in self.basis.parameters), self._concrete_fit().parameters))
        return {
            name: (variable, float(values[lag] if isinstance(lag, str) else lag))
            for name, (variable, lag) in delays_among(self.basis.scope.variables).items()
        }

    def _as_fitted(self, data: Measurements) -> Measurements:
        past, delays = Past.of(data, self.order), self._delays()
        signals = {name: past.earlier(*delay) for name, delay in delays.items()}
        return past.record(signals, max(lag for _, lag in delays.values()))

    def _history(self, history: Any, start: np.ndarray, span: tuple[float, float]) -> Callable:
        """The states before the start, as a function of an array of times."""
        states = len(self.names)

        def checked(values: Any, count: int) -> np.ndarray:
            values = arguments.numbers(values, "history")
            arguments.require_finite(values, "history")
            if values.size != count * states:
                raise ValueError(
                    f"history must give {', '.join(self.names)} at each time; for {count} times it "
                    f"has shape {values.shape}."
                )
            return values.reshape(count, states)

        if callable(history):
            return lambda at: checked([history(time) for time in at], len(at))
        if not _is_pair(history):
            constant = start[None, :states] if history is None else checked(history, 1)
            return lambda at: np.repeat(constant, len(at), axis=0)
        times = np.asarray(increasing_times(history[0], "the times of history"), float)
        values, slack = checked(history[1], len(times)), np.diff(times).max(initial=0) * 1.001
        if times[0] > span[0] + slack or times[-1] < span[1] - slack:
            raise ValueError(
                f"history covers [{times[0]:g}, {times[-1]:g}], but the delays reach over "
                f"[{span[0]:g}, {span[1]:g}]."
            )
        return CubicSpline(times, values)

    def simulate(  # pyright: ignore
        self,
        x0: Any,
        t: Any,
        inputs: Mapping[str, Any] | None = None,
        *,
        history: Any = None,
        solver: "diffrax.AbstractSolver | None" = None,
    ) -> Trajectory:
        """Integrate from one start `x0`, in stretches no longer than the shortest delay of a state.

        `history` gives the states before the first time: as constants, as a function of time, or
        as a pair `(times, states)`. By default they rest at `x0`. The other arguments are as for
        any ODE, and all must be concrete.
        """
        start, times = self._checked_states(x0, "x0"), increasing_times(t)
        if namespace(self, start, times, inputs, history) is not np or start.ndim > 1:
            raise TypeError(
                "A delay equation is simulated from one start, outside jit, vmap and grad."
            )
        times, delays = np.asarray(times, float), self._delays()
        used = self.basis.in_use(self.coefficients)
        given = self._measured_inputs(inputs)
        later = lambda name, lag: _delayed_input(given[name], times, lag, f"inputs[{name!r}]")
        driving = {
            name: later(name, 0) if not callable(given[name]) else given[name] for name in given
        }
        driving |= {
            name: later(*delay) if delay[0] in given else 0.0 for name, delay in delays.items()
        }
        fed_back = {
            k: (self.names.index(v), lag)
            for k, (v, lag) in delays.items()
            if v in self.names and k in used
        }
        if not fed_back or len(times) == 1:
            return ODEModel.simulate(self, start, times, driving, solver=solver)

        lags = [lag for _, lag in fed_back.values()]
        if times[-1] - times[0] > _MOST_STRETCHES * min(lags):
            raise ValueError(
                f"t spans more than {_MOST_STRETCHES:,} times the shortest delay, {min(lags):g}."
            )
        before = self._history(history, start, (times[0] - max(lags), times[0]))
        # Whole delays put the kinks that the start sends on at the ends of stretches.
        edges = times[0] + min(lags) * np.arange(
            math.ceil((times[-1] - times[0]) / min(lags) - 1e-9)
        )
        rows, recent, status = np.full((len(times), len(start)), np.nan), [], np.int32(0)
        for low, high in zip(edges, [*edges[1:], times[-1]]):
            grid = np.linspace(low, high, _POINTS)
            for name, (state, lag) in fed_back.items():
                driving[name] = grid, _earlier(before, recent, times[0], grid - lag, state)
            run = ODEModel.simulate(self, start, grid, driving, solver=solver)
            if not run.ok:
                status = np.asarray(run.status)
                break
            curve = CubicSpline(grid, np.asarray(run.states, float))
            recent = [*recent[-math.ceil(max(lags) / min(lags)) :], curve]
            inside, start = (times >= low) & (times <= high), curve(high)
            rows[inside] = curve(times[inside])
        with precision_for() as precision:
            return precision.hand_back(Trajectory(rows, status))  # pyright: ignore


def _earlier(
    before: Callable, recent: list[PPoly], origin: float, at: np.ndarray, state: int
) -> np.ndarray:
    """One state at these times, from the history and then from the stretches already solved."""
    margin = 1e-6 * (at[1] - at[0])
    old = np.full(len(at), True) if not recent else at < origin - margin
    values = np.empty(len(at))
    if old.any():
        values[old] = before(at[old])[:, state]
    for curve in recent:
        own = at >= curve.x[0] - margin
        values[own] = curve(at[own])[:, state]
    return values
