"""Fit terms that hold earlier values. An unknown delay is scanned for, and then fitted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._data.reading import Measurements
from .._numerics.joins import Join
from .._runtime.precision import precision_for
from .._select.knowledge import Libraries
from .._select.parameters import Estimates
from .._select.prior import Prior
from .._terms.basis import Basis
from .._terms.expression import Sum, Symbol, product, substituted
from .._terms.scope import Parameter
from .._terms.signals import Delay
from .delay_model import DelayModel
from .delay_scan import Dips, noise_needed, scan
from .delayed_signals import Past
from .model import ODEModel
from .signals import Fitter

# In samples: how far one fit may move a delay, and a move after which it is fitted again.
_REACH, _SETTLED = 8.0, 1.0
_MOST_FITS = 4

Lags = Mapping[str, float]
"""A value for each unknown delay."""


class _Problem(NamedTuple):
    fitter: Fitter
    basis: Basis
    prior: Prior
    past: Past
    delays: Sequence[Delay]
    unknown: Sequence[Parameter]

    def _valued(self, lags: Lags) -> list[tuple[str, float]]:
        return [(v, lags[lag] if isinstance(lag, str) else lag) for v, lag in self.delays]

    def _signals(self, lags: Lags) -> dict[str, list[np.ndarray]]:
        return {d.name: self.past.earlier(*own) for d, own in zip(self.delays, self._valued(lags))}

    def _longest(self, lags: Lags) -> float:
        return max(lag for _, lag in self._valued(lags))

    def at(self, lags: Lags, method: str) -> tuple[ODEModel, Measurements]:
        """The fit with each unknown delay held, on the samples that any delay in bounds leaves."""
        others = tuple(p for p in self.basis.parameters if p not in self.unknown)
        longest = self._longest({p.name: p.high for p in self.unknown})
        data = self.past.record(self._signals(lags), longest)
        basis = Basis(self.basis.terms, self.basis.scope, others)
        return self.fitter.fit(basis, self.prior, data, method), data

    def scanned(self) -> dict[str, Dips]:
        """The delays at which the weak form scores best, found one at a time."""
        found = {name: Dips((low + high) / 2, np.nan) for name, low, high in self.unknown}
        for name, low, high in list(self.unknown) * min(len(self.unknown), 2):

            def score(lag: float, name: str = name) -> float:
                lags = {each: dips.best for each, dips in found.items()} | {name: lag}
                return noise_needed(*self.at(lags, "weak"), self._valued(lags))

            found[name] = scan(score, low, high, self.past.step, self.past.frequency)
        return found

    def near(self, lags: Lags, start: Estimates | None, method: str) -> ODEModel:
        """The fit in which an unknown delay is a constant d: the samples by which it exceeds s.

        To first order x(t − s − d·h) is x(t − s) plus d times its change over one sample h.
        """
        signals, meanings, step = self._signals(lags), {}, self.past.step
        for delay in self.delays:
            if isinstance(delay.lag, str):
                ends = (
                    self.past.earlier(delay.variable, lags[delay.lag] + h) for h in (step, -step)
                )
                signals[slope := f"{delay.name}'"] = [(a - b) / 2 for a, b in zip(*ends)]
                change = product((Symbol(delay.lag), 1), (Symbol(slope), 1))
                meanings[delay.name] = Sum(((1, Symbol(delay.name)), (1, change)))
        scope, reach = self.basis.scope, {"low": -_REACH, "high": _REACH}
        basis = Basis(
            tuple(t._replace(product=substituted(t.product, meanings)) for t in self.basis.terms),
            scope._replace(variables=scope.variables + tuple(signals)[len(self.delays) :]),
            tuple(p._replace(**reach) if p in self.unknown else p for p in self.basis.parameters),
        )
        data = self.past.record(signals, self._longest(lags) + step)
        return self.fitter.fit(basis, self.prior._replace(estimates=start), data, method)

    def with_unknown_delays(self, method: str) -> DelayModel:
        dips, is_lag = self.scanned(), np.array([p in self.unknown for p in self.basis.parameters])
        lags, step = {name: each.best for name, each in dips.items()}, self.past.step
        start, weak = np.outer([0.0, 1.0], is_lag), self.at(lags, "weak")[0].fit
        start[:, ~is_lag] = weak.parameters, weak.parameter_errors

        def fitted(lags: Lags, fits_left: int) -> tuple[ODEModel, Lags]:
            model = self.near(lags, Estimates(*start) if method == "auto" else None, method)
            moves = np.asarray(model.fit.parameters, float)[is_lag]
            own = zip(self.unknown, step * moves)
            lags = {
                name: float(np.clip(lags[name] + move, low, high))
                for (name, low, high), move in own
            }
            return (
                fitted(lags, fits_left - 1)
                if fits_left and max(abs(moves)) > _SETTLED
                else (model, lags)
            )

        model, lags = fitted(lags, _MOST_FITS - 1)
        lags, joins = self._with_held_inputs(lags, np.array(model.joins))
        fit, used = model.fit, self.basis.in_use(model.coefficients)
        values, errors, twins = np.array([fit.parameters, fit.parameter_errors, fit.twins], float)
        values[is_lag], twins[is_lag] = list(lags.values()), [each.twin for each in dips.values()]
        held = [any(d.name in used for d in self.delays if d.lag == name) for name in lags]
        errors[is_lag] = np.where(held, step * errors[is_lag], np.inf)
        with precision_for() as precision:
            values, errors, twins, joins = precision.hand_back((values, errors, twins, joins))
        fit = fit.replace(parameters=values, parameter_errors=errors, twins=twins)
        return DelayModel.like(model, fit=fit, basis=self.basis, joins=joins)

    def _with_held_inputs(self, lags: Lags, joins: np.ndarray) -> tuple[Lags, np.ndarray]:
        """Holding an input delays it by half a sample, so the fit cannot tell one from the other.

        An input that is mostly flat is taken to be held.
        """
        data, lags = self.past.data, dict(lags)
        joins = joins[: len(data.inputs) + len(self.delays)]
        for place, (variable, lag) in enumerate(self.delays, len(data.inputs)):
            alone = sum(delay.lag == lag for delay in self.delays) == 1
            if (
                variable in data.inputs
                and isinstance(lag, str)
                and alone
                and joins[place] != Join.HELD
            ):
                column = len(data.names) + data.inputs.index(variable)
                changes = np.concatenate([np.diff(run.values[:, column]) for run in data.runs])
                if np.mean(changes == 0) > 0.5:
                    lags[lag], joins[place] = max(lags[lag] - self.past.step / 2, 0), Join.HELD
        return lags, joins


def _unknown_delays(basis: Basis, delays: Sequence[Delay]) -> list[Parameter]:
    declared = {parameter.name: parameter for parameter in basis.parameters}
    arguments = {symbol.name for call in basis.user_calls for symbol in call.arguments}
    for delay in delays:
        if (lag := delay.lag) == 0:
            raise ValueError(f"library: {delay.name} has no delay. Write {delay.variable}.")
        if isinstance(lag, str) and (lag not in declared or declared[lag].low < 0):
            raise ValueError(
                f"library: the delay in {delay.name} needs bounds that are not negative, as in "
                f"parameters={{{lag!r}: (0.1, 5)}}."
            )
        if lag in basis.symbols:
            raise ValueError(f"library: {lag!r} is a delay, so it cannot be used in any other way.")
        if lag in declared and delay.name in arguments:
            raise ValueError(f"library: a Function cannot take {delay.name}, as {lag} is unknown.")
    return [p for p in basis.parameters if p.name in {delay.lag for delay in delays}]


def find_delayed(
    fitter: Fitter, library: Libraries, data: Measurements, order: int, method: str,
    delays: Sequence[Delay],
) -> DelayModel:  # fmt: skip
    basis, prior = fitter.bind_with(library, data.scope(order), tuple(d.name for d in delays))
    unknown = _unknown_delays(basis, delays)
    problem = _Problem(fitter, basis, prior, Past.of(data, order), delays, unknown)
    return (
        problem.with_unknown_delays(method)
        if unknown
        else DelayModel.like(problem.at({}, method)[0])
    )
