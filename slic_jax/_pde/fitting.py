"""Choose and fit a PDE's terms, allowing for the noise in its columns."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._fit.loop import Start, run_loop
from .._noise.adequacy import NEGLIGIBLE, judged, within_noise
from .._numerics.arrays import epsilon, root
from .._runtime.modes import on_host, xp
from .._runtime.programs import program, staged
from .._select.least_squares import norms
from .._select.moves import Rivals
from .._select.prior import Task
from .._select.regression import Rows, Selection
from .._select.result import Fit
from .correction import Correction, correct, residuals
from .system import System
from .twins import with_twins
from .weak import Columns

# Factors on a term's charge, both fitted on the paper's five PDEs and the nine `others` of the
# benchmark. The first step only has to show which terms carry the noise, so it is generous. After
# it, noise that grows with the field, which whitening by frequency does not undo, can still give a
# wrong term several times the usual χ².
_FIRST_DISPERSION, _DISPERSION = 0.5, 4.0
# The excess over the replica's squared residual that chance and the choice of rows account for.
_LEEWAY = 2.0


class _Whitening(NamedTuple):
    """What one regression takes from the one before."""

    weights: Float[Array, " rows"]
    shift: Float[Array, "equations rows"]
    """What cancels the bias from noise in the columns."""
    information: Float[Array, ""]
    dispersion: Float[Array, ""]


def _weighted(system: System, weights: Array, parameters: Array) -> Columns:
    return Columns(*(weights * part for part in system.columns_at(parameters)))


def _target_units(system: System) -> Float[Array, " equations"]:
    """Searches by threshold must see the coefficients in the user's units."""
    return system.units[0] / system.units[0, 0]


def _rows(system: System, whitening: _Whitening, parameters: Array) -> Rows:
    real, replica = _weighted(system, whitening.weights, parameters)
    terms, left = len(system.units), _target_units(system)
    return Rows(
        columns=real[:terms] / system.units[:, :1],
        targets=(real[terms:] - whitening.shift) * left[:, None],
        independent=system.count,
        # Sums against modes are exact to about 1e-6. What limits clean data is its own solver.
        floor=NEGLIGIBLE * _lengths(real[terms:]) * left,
        column_noise=_lengths(replica[:terms]) / norms(real[:terms]),
    )


def _corrected(system: System, weights: Array, fit: Fit, allowed: Array) -> Correction:
    columns = _weighted(system, weights, fit.parameters)
    return correct(columns, (fit.coefficients / system.units).T, fit.support & allowed)


@program
def _first(system: System) -> _Whitening:
    weights = root(system.worth / system.rolloff)
    shift = jnp.zeros((system.units.shape[1], len(weights)), weights.dtype)
    zero = jnp.zeros((), weights.dtype)
    return _Whitening(weights, shift, zero, zero + _FIRST_DISPERSION)


@program
def _explained(system: System, weights: Array, fit: Fit) -> Bool[Array, " equations"]:
    replica = _weighted(system, weights, fit.parameters).replica
    expected = _lengths(residuals(replica, (fit.coefficients / system.units).T))
    return within_noise((fit.residual / (expected * _target_units(system))) ** 2, _LEEWAY)


@program
def _following(system: System, fit: Fit, allowed: Array) -> _Whitening:
    variances = system.variances(system.columns_at(fit.parameters).replica)
    weights = _whitening(variances, (fit.coefficients / system.units).T, system.worth)
    shift = _corrected(system, weights, fit, allowed).shift
    information = system.count / jnp.mean(jnp.maximum(fit.unexplained, NEGLIGIBLE) ** 2)
    return _Whitening(weights, shift, information, jnp.asarray(_DISPERSION, weights.dtype))


@program
def _unbiased(system: System, weights: Array, fit: Fit, allowed: Array) -> Fit:
    coefficients, inflation, _ = _corrected(system, weights, fit, allowed)
    return fit.replace(
        coefficients=jnp.where(inflation.T > 0, coefficients.T * system.units, fit.coefficients),
        standard_errors=fit.standard_errors * inflation.T,
    )


@program
def _with_twins(system: System, weights: Array, fit: Fit, degrees: Array) -> Fit:
    smoothest = root(system.worth) / system.rolloff
    view = lambda weights: _weighted(system, weights, fit.parameters)
    return with_twins(fit, view(weights), view(smoothest), degrees)


@dataclasses.dataclass(frozen=True)
class ReplicaLineariser(AbstractLineariser):
    """Whitens the rows, and corrects them for noise in the columns, by a replica of the noise."""

    system: System
    task: Task
    corrects: bool

    def linearise(self, state: tuple, levels: None) -> tuple[_Whitening, Weighing]:
        whitening = state[0]
        return whitening, on_host(
            Weighing(self.system.count, whitening.information, whitening.dispersion)
        )

    def regress(self, whitening: _Whitening, selection: Selection | None = None) -> Fit:
        fit = self.task.regress(jax.tree_util.Partial(_rows, self.system, whitening), selection)
        return judged(fit, on_host(_explained(self.system, whitening.weights, fit)))

    def unbiased(self, weights: Array, fit: Fit) -> Fit:
        allowed = self.task.prior.allowed
        return on_host(_unbiased(self.system, weights, fit, allowed)) if self.corrects else fit

    def solve(
        self, state: tuple, levels: None, rows: _Whitening, selection: Selection
    ) -> tuple[tuple, Report]:
        """The state is the whitening for the next step, and the weights that this one used."""
        fit = self.regress(rows, selection)
        following = _following(self.system, fit, self.task.prior.allowed)
        steady = on_host(rows.dispersion) == _DISPERSION
        return (following, rows.weights), Report.of(self.unbiased(rows.weights, fit), steady)


@staged(static=("method",))
def fit_system(system: System, task: Task, method: str) -> Fit:
    """One regression or, for "auto", several, each whitened and corrected by the one before."""
    lineariser, first = ReplicaLineariser(system, task, method != "paper"), _first(system)
    if method == "auto":
        parameters = xp.zeros(len(task.basis.bounds), first.weights.dtype)
        terms, equations = system.units.shape
        start = Start((first, first.weights), Fit.blank(terms, equations, parameters))
        fit, (_, weights), held, charges, *_ = run_loop(lineariser, task, start)
        fit = _with_doubts(fit, charges.T, ~held)
    else:
        weights = first.weights
        fit = lineariser.unbiased(weights, lineariser.regress(first))
    fit = on_host(_with_twins(system, weights, fit, task.prior.degrees))
    return fit.failing_unless(on_host(system.finite))


def _lengths(rows: Float[Array, "k rows"]) -> Float[Array, " k"]:
    return jnp.linalg.norm(jax.lax.stop_gradient(rows), axis=1)


def _with_doubts(fit: Fit, charges: Array, by_evidence: Array) -> Fit:
    """Bring closer the rivals that only the allowance for an overstated χ² keeps out.

    If the χ² is not overstated, a term short of its charge may be real, and if it is, a substitute
    is closer than it seems. The data cannot say which.
    """
    toggle, swap, substitute = fit.rivals
    doubted = by_evidence & (fit.coefficients == 0)
    toggle = xp.where(doubted, xp.maximum(toggle - charges * (1 - 1 / _DISPERSION), 0), toggle)
    swap = xp.where(by_evidence, swap / _DISPERSION, swap)
    return fit.replace(rivals=Rivals(toggle, swap, substitute))


def _whitening(
    variances: Float[Array, "columns rows"],
    coefficients: Float[Array, "equations terms"],
    worth: Float[Array, " rows"],
) -> Float[Array, " rows"]:
    """Weights that even out the noise in the residual, which grows steeply with the frequency."""
    terms = coefficients.shape[1]
    each = variances[terms:] + coefficients**2 @ variances[:terms] + epsilon(worth) ** 2
    # The equations share their rows, and each has an equal say in the weights.
    precision = jnp.sum(worth / each, axis=1, keepdims=True) / jnp.sum(worth)
    return root(worth / jnp.mean(each * precision, axis=0))
