"""Choose and fit a PDE's terms, allowing for the noise in its columns."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._fit.loop import Start, run_loop
from .._noise.adequacy import NEGLIGIBLE, judged, within_noise
from .._numerics.arrays import divide, epsilon, root
from .._runtime.modes import on_host, xp
from .._runtime.programs import program, staged
from .._select.least_squares import norms
from .._select.moves import Rivals
from .._select.prior import Task
from .._select.regression import Rows, Selection
from .._select.result import Fit
from .correction import Correction, correct, residuals
from .spread import for_each
from .system import System
from .twins import with_twins
from .weak import Columns

# The error of a variance that is measured to first order, on a coarse grid, from one replica.
_MARGIN = 1.25
# The excess over the replica's squared residual that chance and the choice of rows account for.
_LEEWAY = 2.0
# The share of the correction that is in doubt if the noise had to be modelled: about the error of a
# fitted spectrum on the sweep of the benchmark.
_SIMULATED_ERROR = 0.25
# A bound on the work of measuring χ², which grows with the square of the number of terms chosen.
_MOST_MEASURED = 24


class _Whitening(NamedTuple):
    """What one regression takes from the one before."""

    weights: Float[Array, " rows"]
    shift: Float[Array, "equations rows"]
    """What cancels the bias from noise in the columns."""
    information: Float[Array, ""]
    dispersion: Float[Array, "equations 1"]
    """The factor by which the χ² of the least certain chosen term is overstated."""
    depth: Int[Array, ""]
    """The number of regressions before."""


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


@program
def _first(system: System, steep: Array) -> _Whitening:
    weights = root(
        system.worth / system.colour / system.rolloff / jnp.where(steep, system.rolloff, 1)
    )
    shift = jnp.zeros((system.units.shape[1], len(weights)), weights.dtype)
    dispersion = jnp.ones_like(shift[:, :1])
    return _Whitening(weights, shift, jnp.zeros((), weights.dtype), dispersion, jnp.int32(0))


def _overstatement(
    system: System, weights: Array, columns: Columns, parameters: Array, correction: Correction
) -> Float[Array, "equations terms"]:
    """Each chosen coefficient's variance, over what it would be if the rows were independent."""
    spread, (equations, terms) = system.spread_at(parameters), correction.coefficients.shape
    left = jnp.eye(equations, dtype=weights.dtype)
    combinations = jnp.concatenate([-correction.coefficients, left], axis=1) / system.sizes
    noise = residuals(columns.replica, correction.coefficients)

    def measure(index: Array, found: Array) -> Array:
        equation, term = jnp.divmod(index, terms)
        real, replica = (correction.novelties[equation, term] @ part[:terms] for part in columns)
        doubt = _SIMULATED_ERROR * system.simulated * (replica @ noise[equation])
        variance = spread.variance(weights * real, combinations[equation]) + doubt**2
        return found.at[equation, term].set(variance)

    chosen = correction.inflation > 0
    chosen &= jnp.sum(chosen, axis=1, keepdims=True) <= _MOST_MEASURED
    variances = for_each(chosen.ravel(), measure, jnp.zeros_like(correction.inflation))
    ratios = divide(variances * system.count, _lengths(noise)[:, None] ** 2)
    return jnp.where(ratios > 0, ratios, 1)


@program
def excess(system: System, weights: Array, fit: Fit) -> Float[Array, " equations"]:
    """The squared residual over the replica's."""
    replica = _weighted(system, weights, fit.parameters).replica
    expected = _lengths(residuals(replica, (fit.coefficients / system.units).T))
    return (fit.residual / (expected * _target_units(system))) ** 2


@program
def _review(
    system: System, used: _Whitening, fit: Fit, allowed: Array, reweigh: Array
) -> tuple[Fit, _Whitening]:
    """The fit without the bias from noise in the columns, and the whitening that it implies."""
    coefficients = (fit.coefficients / system.units).T
    variances = system.variances(system.columns_at(fit.parameters).replica)
    weights = jnp.where(reweigh, _whitening(variances, coefficients, system.worth), used.weights)
    columns = _weighted(system, weights, fit.parameters)
    correction = correct(columns, coefficients, fit.support & allowed)
    settled = jax.lax.stop_gradient((system, weights, columns, fit.parameters, correction))
    overstatement, refitted = _overstatement(*settled), correction.inflation.T > 0
    fit = fit.replace(
        coefficients=jnp.where(
            refitted, correction.coefficients.T * system.units, fit.coefficients
        ),
        standard_errors=fit.standard_errors * (correction.inflation * root(overstatement)).T,
    )

    # Noise times noise has up to twice the first-order variance, and the replica's adds as much.
    measured = overstatement * (1 + 3 * correction.noisiness)
    support = jnp.where(refitted, divide(jnp.abs(fit.coefficients), fit.standard_errors), jnp.inf)
    weakest = jnp.take_along_axis(measured, jnp.argmin(support, axis=0)[:, None], axis=1)
    weakest *= (fit.unexplained > NEGLIGIBLE)[:, None]  # Below that, the floor decides.
    # If it fell once a false term had left, that term would come back.
    dispersion = jnp.maximum(weakest, jnp.maximum((used.depth > 0) * used.dispersion, _MARGIN))
    information = system.count / jnp.mean(jnp.maximum(fit.unexplained, NEGLIGIBLE) ** 2)
    information, dispersion = jax.lax.stop_gradient((information, dispersion))
    return fit, _Whitening(weights, correction.shift, information, dispersion, used.depth + 1)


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

    def linearise(self, state: tuple, levels: None) -> tuple[_Whitening, Weighing]:
        whitening = state[0]
        return whitening, on_host(
            Weighing(self.system.count, whitening.information, whitening.dispersion)
        )

    def regress(self, whitening: _Whitening, selection: Selection | None = None) -> Fit:
        fit = self.task.regress(jax.tree_util.Partial(_rows, self.system, whitening), selection)
        return judged(
            fit, within_noise(on_host(excess(self.system, whitening.weights, fit)), _LEEWAY)
        )

    def review(self, used: _Whitening, fit: Fit, reweigh: bool) -> tuple[Fit, _Whitening]:
        fit, following = _review(
            self.system, used, fit, self.task.prior.allowed, xp.asarray(reweigh)
        )
        return on_host(fit), following

    def solve(
        self, state: tuple, levels: None, rows: _Whitening, selection: Selection
    ) -> tuple[tuple, Report]:
        """The state is the whitening for the next step, and the one that this step used."""
        fit, following = self.review(rows, self.regress(rows, selection), reweigh=True)
        now, before = on_host((following, rows))
        steady = (before.depth > 0) & (now.dispersion < _MARGIN * before.dispersion).all()
        return (following, rows), Report.of(fit, steady)


@staged(static=("method",))
def fit_system(system: System, task: Task, method: str) -> tuple[Fit, Float[Array, " rows"]]:
    """One regression or, for "auto", several, each whitened and corrected by the one before.

    Also gives the weights of the last.
    """
    # Noise in the columns hides high derivatives from a first regression. One that is only a start
    # can afford to lean on the smoothest rows.
    first = _first(system, xp.asarray(method == "auto"))
    lineariser = ReplicaLineariser(system, task)
    if method == "auto":
        parameters = xp.zeros(len(task.basis.bounds), first.weights.dtype)
        terms, equations = system.units.shape
        start = Start((first, first), Fit.blank(terms, equations, parameters))
        fit, (_, used), held, *_ = run_loop(lineariser, task, start)
        fit = _rescaled(fit, xp.where(held, 1, on_host(used.dispersion)[:, 0]))
    else:
        fit, used = lineariser.regress(first), first
        if method == "weak":
            fit = lineariser.review(first, fit, reweigh=False)[0]
    fit = on_host(_with_twins(system, used.weights, fit, task.prior.degrees))
    return fit.failing_unless(on_host(system.finite)), used.weights


def _lengths(rows: Float[Array, "k rows"]) -> Float[Array, " k"]:
    return jnp.linalg.norm(jax.lax.stop_gradient(rows), axis=1)


def _rescaled(fit: Fit, dispersion: Float[Array, " equations"]) -> Fit:
    """Bring the rivals to the scale of a χ² that is not overstated."""
    toggle, swap, substitute = fit.rivals
    return fit.replace(rivals=Rivals(toggle / dispersion, swap / dispersion, substitute))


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
