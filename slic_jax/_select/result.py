"""The numbers behind a model."""

import enum
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._runtime.loops import pick
from .._runtime.modes import xp
from .front import Stretches
from .moves import Rivals

RELATIONS_KEPT = 4
# How many models on the front are richer than the chosen one.
_RICHER = 6


class Fault(enum.IntEnum):
    EXCESS = 0
    """The residual is more than the noise accounts for, and nothing else is known of it."""
    MISSING_TERM = 1
    CORRELATED = 2
    UNSETTLED = 3
    HIDDEN_STATE = 4
    FORCED = 5


class RunnerUp(NamedTuple):
    """The best law that was tried, other than the chosen one, at any distance from it."""

    support: Bool[Array, "terms equations"]
    rise: Float[Array, ""]
    """How much worse it scores; infinite if there is none."""

    @staticmethod
    def none(like: Float[Array, "terms equations"]) -> "RunnerUp":
        return RunnerUp(xp.zeros(like.shape, bool), xp.full((), np.inf, like.dtype))


class Fit(NamedTuple):
    """The numbers behind a model. Every method for every kind of equation produces one."""

    coefficients: Float[Array, "terms equations"]
    standard_errors: Float[Array, "terms equations"]
    ok: Bool[Array, ""]
    """False if the data was unusable, and then the coefficients are NaN."""
    adequate: Bool[Array, " equations"]
    unexplained: Float[Array, " equations"]
    """The residual's norm as a share of the target's."""
    residual: Float[Array, " equations"]
    """The residual's norm, in the units of the rows."""
    rows: Float[Array, ""]
    """The number of independent rows."""
    path: Float[Array, "terms+1 equations"]
    """The best score found at each number of terms."""
    rivals: Rivals
    runner_up: RunnerUp
    lookalike: Int[Array, "terms equations"]
    """For each chosen term, the candidate most like it once the other terms are accounted for."""
    likeness: Float[Array, "terms equations"]
    """Their squared correlation."""
    relations: Float[Array, "relations terms"]
    """The first few combinations of unit columns that vanish on the data; zero rows if fewer."""
    parameters: Float[Array, " parameters"]
    """Constants inside terms; NaN where the chosen terms do not determine them."""
    parameter_errors: Float[Array, " parameters"]
    twins: Float[Array, " parameters"]
    """Another value of each constant that fits as well, or NaN."""
    faults: Int[Array, " equations"]
    """For an equation that is not adequate, the `Fault` that was found."""
    stretches: Stretches

    @staticmethod
    def blank(terms: int, equations: int, parameters: Float[Array, " parameters"]) -> "Fit":
        """A failed fit with no terms, from which a loop can start."""
        zeros = lambda *shape: xp.zeros(shape, parameters.dtype)
        by_term, each = zeros(terms, equations), zeros(equations)
        index = by_term.astype(np.int32)
        return Fit(
            coefficients=by_term, standard_errors=by_term, ok=xp.asarray(False), adequate=each > 0,
            unexplained=each, residual=each, rows=zeros(), path=zeros(terms + 1, equations),
            rivals=Rivals(by_term, by_term, index), lookalike=index, likeness=by_term,
            relations=zeros(RELATIONS_KEPT, terms), parameters=parameters,
            parameter_errors=0 * parameters, twins=np.nan * parameters, faults=index[0],
            runner_up=RunnerUp.none(by_term), stretches=Stretches.blank(0, parameters.dtype),
        )  # fmt: skip

    @property
    def support(self) -> Bool[Array, "equations terms"]:
        return self.coefficients.T != 0

    def replace(self, **changes: Any) -> "Fit":
        return self._replace(**changes)

    def with_room_for_stretches(self) -> "Fit":
        return self.replace(stretches=Stretches.blank(len(self.adequate), self.rows.dtype))

    def rivalled(self, support: Bool[Array, "equations terms"], rise: ArrayLike) -> "Fit":
        """With this law as the runner-up, if it is another and is the closest yet."""
        rise = xp.abs(xp.asarray(rise, self.rows.dtype))
        closer = (support != self.support).any() & (rise < self.runner_up.rise)
        return self.replace(runner_up=pick(closer, RunnerUp(support.T, rise), self.runner_up))

    def neighbours(self) -> Iterator["Fit"]:
        """The other laws on the front of a concrete fit."""
        places, support = self.stretches.places, np.asarray(self.support)
        far, none = np.full_like(self.coefficients, np.inf), RunnerUp.none(self.coefficients)
        for found in self.stretches.neighbours(support, _RICHER):
            tables = np.array([self.coefficients.T.ravel(), self.standard_errors.T.ravel()])
            tables[:, places[places >= 0]] = np.array(found)[:, places >= 0]
            coefficients, errors = tables.reshape(2, *support.shape).swapaxes(1, 2)
            lacking = (support & (coefficients.T == 0)).any(axis=1)
            yield self.replace(
                coefficients=coefficients, standard_errors=errors, runner_up=none,
                rivals=self.rivals._replace(toggle=far, swap=far), likeness=0 * self.likeness,
                adequate=self.adequate & ~lacking,
                faults=np.where(lacking, np.int32(Fault.MISSING_TERM), self.faults),
            )  # fmt: skip

    def in_units(self, units: Float[Array, "terms equations"]) -> "Fit":
        """Multiply the coefficients and their errors by positive `units`."""
        return self.replace(
            coefficients=self.coefficients * units, standard_errors=self.standard_errors * units
        )

    def failing_unless(self, ok: ArrayLike) -> "Fit":
        ok = self.ok & ok & xp.isfinite(self.coefficients).all()
        blank = lambda x: xp.where(ok, x, np.nan)
        return self.replace(
            ok=ok,
            adequate=self.adequate & ok,
            coefficients=blank(self.coefficients),
            standard_errors=blank(self.standard_errors),
            parameters=blank(self.parameters),
        )
