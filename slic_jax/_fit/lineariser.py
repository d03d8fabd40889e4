"""What a kind of equation supplies to the fitting loop."""

import abc
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, ArrayLike, Bool, Float

from .._runtime.modes import xp
from .._select.regression import Selection
from .._select.result import Fit


class Weighing(NamedTuple):
    """What the rule of evidence needs to know of some rows."""

    rows: Float[Array, ""]
    """The number of independent rows of each equation."""
    information: ArrayLike = 0.0
    """The number of samples times the ratio of the signal's variance to the noise's."""
    dispersion: ArrayLike = 1.0
    """The factor by which the rows may overstate a χ²."""
    systematic_share: ArrayLike = 0.0
    """For each equation, from zero if its residual is surely random to one if it surely is not."""
    inexact: ArrayLike = 0.0
    """For each equation, the χ² that the rows' own numerical error could save."""


class Report(NamedTuple):
    """What one step learnt."""

    fit: Fit
    levels: Any
    """The noise levels for the next step."""
    steady: Bool[Array, ""]
    """Whether the coefficients and the noise have stopped moving."""
    deviance: Float[Array, ""]
    """−2 log likelihood under the levels that were used. Only challenges need it."""
    systematic: Bool[Array, " equations"]
    """Where the residual is too far from the noise model for a χ² to weigh terms."""
    strained: Bool[Array, ""]
    """Whether there is already a sign that terms are missing."""
    contestable: Bool[Array, " equations"]
    """Where the deviance can be trusted to compare two models."""
    reads: Bool[Array, "equations equations"]
    """Element [i, j] is whether a fault in equation i would mislead equation j."""

    @staticmethod
    def of(fit: Fit, steady: ArrayLike, levels: Any = None) -> "Report":
        """For equations that are fitted apart, and need no challenge."""
        no = xp.zeros_like(fit.adequate)
        return Report(
            fit=fit, levels=levels, steady=xp.asarray(steady), deviance=xp.zeros_like(fit.rows),
            systematic=~fit.adequate, strained=no[0], contestable=no, reads=no[:, None] & no,
        )  # fmt: skip


class AbstractLineariser(abc.ABC):
    """Makes white rows for the current law and noise, and moves both once terms are chosen.

    Its *state* is whatever else it fits, and is differentiable. Its *levels* are settings that are
    rounded to a ladder, and so carry no derivative.
    """

    patience: ClassVar[int] = 7
    """The most steps that one phase may take."""
    converges: ClassVar[bool] = False
    """Whether the fit ends so near its fixed point that the way there no longer matters."""

    @abc.abstractmethod
    def linearise(self, state: Any, levels: Any) -> tuple[Any, Weighing]:
        """The rows, in any form that `solve` takes."""

    @abc.abstractmethod
    def solve(self, state: Any, levels: Any, rows: Any, selection: Selection) -> tuple[Any, Report]:
        """Choose and fit terms on the rows, and give the state that follows."""

    def examined(self, state: Any, rows: Any, selection: Selection, report: Report) -> Report:
        """The report of a phase's last step, with any test that is too costly for every step."""
        return report

    def loosened(self, levels: Any) -> Any:
        """Levels under which the state can follow a very different law."""
        return levels
