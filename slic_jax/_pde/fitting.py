"""Choose and fit a PDE's terms, allowing for the noise in its columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.arrays import epsilon, root
from .._select.criteria import Candidate, Criterion, Fixed, charge_for_term, slic
from .._select.least_squares import norms
from .._select.prior import Prior
from .._select.regression import NEGLIGIBLE, Fit, Rivals, Rows
from .._select.search import AbstractSearch
from .correction import Correction, correct, residuals
from .system import System
from .twins import with_twins
from .weak import Columns

# The most that a term is charged in each pass, as a χ². The first pass only has to show which terms
# carry the noise, so it is generous. After it, noise that grows with the field, which whitening by
# frequency does not undo, can still give a wrong term several times the usual χ².
_CHARGES = (10.0, 80.0, 80.0)
# What a term would be charged if the χ² could be taken at face value.
_PLAIN_CHARGE = 20.0
# The excess over the ghost's squared residual that chance and the choice of rows account for.
_ADEQUATE_RATIO = 2.0


class _Pass(NamedTuple):
    """What one regression takes from the one before."""

    weights: Float[Array, " rows"]
    shift: Float[Array, "equations rows"]
    adequate: Bool[Array, ""]


def fit_system(
    system: System, prior: Prior, criterion: Criterion, search: AbstractSearch, method: str
) -> Fit:
    """One regression or, for "auto", several, each whitened and corrected by the one before."""
    columns_at, units, worth = system.columns_at, system.units, system.worth
    terms = len(units)
    count = jnp.sum(worth * system.share) * jnp.sum(worth) / jnp.sum(worth**2)
    weighted = lambda columns, weights: Columns(weights * columns.real, weights * columns.ghost)

    # Searches by threshold must see the coefficients in the user's units.
    left, right = units[0] / units[0, 0], 1 / units[:, 0]

    def regress(weights: Array, shift: ArrayLike, criterion: Criterion) -> Fit:
        def rows_at(parameters: Array) -> Rows:
            real, ghost = weighted(columns_at(parameters), weights)
            blur = _lengths(ghost[:terms]) / norms(real[:terms])
            # Sums against modes are exact to about 1e-6. What limits clean data is its own solver.
            floor = NEGLIGIBLE * _lengths(real[terms:])
            targets = (real[terms:] - shift) * left[:, None]
            return Rows(real[:terms] * right[:, None], targets, count, floor * left, blur)

        fit = prior.regress(rows_at, system.bounds, criterion, search)
        ghost = weights * columns_at(fit.parameters).ghost
        expected = _lengths(residuals(ghost, (fit.coefficients / units).T))
        return fit.judged(_ADEQUATE_RATIO**0.5 * expected * left)

    def correction(fit: Fit, weights: Array) -> Correction:
        free = (fit.coefficients.T != 0) & jnp.asarray(prior.allowed)
        columns = weighted(columns_at(fit.parameters), weights)
        return correct(columns, (fit.coefficients / units).T, free)

    def one_pass(before: _Pass, step: tuple[Array, Array]) -> tuple[_Pass, tuple[Fit, Array]]:
        charge, last = step
        # A χ² means nothing if the residual is more than noise, and then the criterion stands.
        charge = jnp.where(last & ~before.adequate, jnp.inf, charge)
        fit = regress(before.weights, before.shift, _capped(criterion, charge))
        variances = system.variances(columns_at(fit.parameters).ghost)
        weights = _whitening(variances, (fit.coefficients / units).T, worth)
        after = _Pass(weights, correction(fit, weights).shift, jnp.all(fit.adequate))
        return after, (fit, before.weights)

    weights = root(worth / system.rolloff)
    if method == "auto":
        first = _Pass(
            weights, jnp.zeros((units.shape[1], len(worth)), worth.dtype), jnp.array(True)
        )
        last = jnp.arange(len(_CHARGES)) == len(_CHARGES) - 1
        passes = jax.lax.scan(one_pass, first, (jnp.array(_CHARGES, worth.dtype), last))[1]
        fit, weights = jax.tree.map(lambda each: each[-1], passes)
        fit = _with_doubts(fit, _capped(criterion, _CHARGES[-1]))
    else:
        fit = regress(weights, 0.0, criterion)
    views = [
        weighted(columns_at(fit.parameters), w) for w in (weights, root(worth) / system.rolloff)
    ]
    fit = with_twins(fit, views[0], views[1], prior.degrees)
    if method == "paper":
        return fit
    coefficients, inflation, _ = correction(fit, weights)
    return fit.replace(
        coefficients=jnp.where(inflation.T > 0, coefficients.T * units, fit.coefficients),
        standard_errors=fit.standard_errors * inflation.T,
    )


def _lengths(rows: Float[Array, "k rows"]) -> Float[Array, " k"]:
    return jnp.linalg.norm(jax.lax.stop_gradient(rows), axis=1)


def _capped(criterion: Criterion, charge: ArrayLike) -> Criterion:
    """SLIC with its charge for term k, n · log((k + 1) / k), held to at most `charge`.

    SLIC wants each term to explain a fixed share of what is left. With thousands of rows that
    drops weak terms, and terms that only work together, however firm the evidence for them. The
    other criteria charge far less, and are left as they are.
    """
    if criterion != Fixed(slic):
        return criterion

    def score(candidate: Candidate) -> Array:
        knee = jnp.clip(candidate.n / charge, 1, candidate.k)
        linear = jnp.minimum(charge, candidate.n) * (knee - 1)
        return slic(candidate) - candidate.n * jnp.log(knee) + linear

    return score


def _with_doubts(fit: Fit, criterion: Criterion) -> Fit:
    """Bring closer the rivals that only the high charge of the last pass keeps out.

    That charge allows for a χ² that is overstated. If it is not, a term short of it may be real,
    and if it is, a substitute is closer than it seems. The data cannot say which.
    """
    chosen = fit.coefficients != 0
    size = jnp.sum(chosen, axis=0).astype(fit.rows.dtype)
    charge = jnp.maximum(
        fit.adequate * charge_for_term(criterion, size + 1, fit.rows), _PLAIN_CHARGE
    )
    toggle, swap = fit.rivals.toggle, fit.rivals.swap
    toggle = jnp.where(chosen, toggle, jnp.maximum(toggle - charge + _PLAIN_CHARGE, 0))
    return fit.replace(rivals=Rivals(toggle, swap * _PLAIN_CHARGE / charge, fit.rivals.substitute))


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
