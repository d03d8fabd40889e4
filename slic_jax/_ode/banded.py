"""One Gauss–Newton step of the joint fit: whiten, choose the terms, and move the states."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._noise.adequacy import within_noise
from .._numerics.arrays import divide, inner_products
from .._runtime.modes import Mode, mode, on_host, stop_gradient, xp
from .._runtime.programs import program
from .._select.coupled import solve_coupled
from .._select.moves import Rivals
from .._select.regression import Reduced, Rows, Selection
from .._select.result import Fit
from .._select.score import Rules
from .._select.search import Chosen
from .._terms.basis import Basis
from .levels import Levels
from .right_side import Path, RightSide, right_side
from .samples import Amounts, Linearised, Samples

# Fixed signs that stand in for white noise, to measure what pure noise would look like.
_PROBES = np.random.default_rng(0).choice([-1.0, 1.0], (4, 4099))
# The size of a step, in standard errors, when the fit has settled and when it has failed to.
_SETTLED, _STILL_MOVING = 2.0, 10.0
# How far the noise in the signal's band may exceed what differences show. Set on dysts A to L.
_LEEWAY = 5.0


class JointState(NamedTuple):
    path: Path
    coefficients: Float[Array, "states shortlist"]
    """In units of the frame's rates, and without those that are fixed."""
    parameters: Float[Array, " parameters"]


class _Columns(NamedTuple):
    """Each equation's shortlist in turn, and then the constants."""

    white: Float[Array, "columns rows"]
    reduced: Reduced


@program(static=("width",))
def _columns(
    side: RightSide,
    shortlist: Array,
    linear: Linearised,
    count: Array,
    width: int,
) -> _Columns:
    """One regression for all equations, with independent rows of unit variance."""
    clock, splines, states = linear.constraints.clock, linear.constraints.splines, len(shortlist)
    terms, by_parameter = side.terms, side.by_parameter
    rows = splines.rows(clock.integral.apply(jnp.concatenate([terms, *by_parameter])))
    listed = rows[:, shortlist] if shortlist.shape[1] < len(terms) else rows[:, None, : len(terms)]
    # An equation's own columns are zero in the rows of every other equation.
    own = listed[..., None, :] * jnp.eye(states, dtype=rows.dtype)[:, None, :, None]
    shape = len(rows), -1, states * splines.per_block
    vectors = jnp.concatenate(
        [
            own.reshape(shape),
            rows[:, len(terms) :].reshape(*shape[:1], len(by_parameter), shape[2]),
        ],
        axis=1,
    )
    white = linear.root.whiten(vectors).swapaxes(0, 1).reshape(vectors.shape[1], -1)
    reduced = Reduced.of(Rows(white, linear.target.reshape(1, -1), count), width=width)
    return _Columns(white, reduced)


@program
def _residuals(
    columns: _Columns, target: Array, dual: Array, step: Array, changes: Array, side: RightSide
) -> tuple[Float[Array, "1+probes rows"], Float[Array, "states n"], Float[Array, ""]]:
    """The residual and what the terms leave of pure noise, the rates' change, and the χ²."""
    white, count, by_parameter = columns.white, len(columns.white), side.by_parameter
    dual = dual[:count] / columns.reduced.factor.column_norms[:count, None]
    probes = jnp.tile(jnp.asarray(_PROBES, white.dtype), -(-target.size // _PROBES.shape[1]))
    probes = probes[:, : target.size]
    absorbed = stop_gradient(inner_products(probes, white) @ dual @ dual.T)
    residuals = jnp.concatenate([target.reshape(1, -1), probes])
    residuals -= jnp.concatenate([step[None], absorbed]) @ white
    change = changes @ side.terms + jnp.tensordot(
        step[count - len(by_parameter) :], by_parameter, 1
    )
    return residuals, change, jnp.sum(residuals[0] ** 2)


class Shortlist(NamedTuple):
    """Each equation's candidates: all terms, or in a large library the most promising."""

    terms: Int[Array, "states shortlist"]
    places: Int[Array, "states terms"]
    """Where each term is in the shortlist. One that is not has the place after the last."""

    @staticmethod
    def of(fit: Fit, allowed: Array, size: int) -> "Shortlist":
        index = xp.arange(allowed.shape[1], dtype=np.int32)
        if len(index) <= size:
            return Shortlist(*[xp.broadcast_to(index, allowed.shape)] * 2)
        toggle, swap, substitute = (each.T for each in fit.rivals)
        swapped = xp.where(substitute[..., None] == index, swap[..., None], np.inf).min(axis=1)
        rise = xp.where(fit.support, -np.inf, xp.minimum(toggle, swapped))
        order = xp.argsort(stop_gradient(xp.where(allowed, rise, np.inf)), axis=1, stable=True)
        terms = xp.sort(order[:, :size], axis=1).astype(np.int32)
        found = terms[:, None] == index[:, None]
        return Shortlist(terms, xp.where(found.any(axis=2), found.argmax(axis=2), size))

    def listed(self, by_term: Array) -> Array:
        return by_term[np.arange(len(by_term))[:, None], self.terms]

    def spread(self, listed: Array, elsewhere: float = 0) -> Array:
        filler = xp.full((len(listed), 1), elsewhere, listed.dtype)
        return xp.concatenate([listed, filler], axis=1)[
            np.arange(len(listed))[:, None], self.places
        ]


@dataclasses.dataclass(frozen=True)
class BandedLineariser(AbstractLineariser):
    """Fits states and coefficients together. `constraints.py` has the algebra."""

    samples: Samples
    amounts: Amounts
    basis: Basis
    shortlist: Shortlist
    fixed: Float[Array, "states terms"]
    rate_units: Float[Array, "states 1"]
    start: Fit
    """The weak form's fit, whose other findings stand."""
    width: int

    def loosened(self, levels: Levels) -> Levels:
        return levels.loosened()

    def linearise(self, state: JointState, levels: Levels) -> tuple[tuple, Weighing]:
        path, listed, parameters = state
        coefficients = self.shortlist.spread(listed) + self.fixed / self.rate_units
        side = right_side(path, self.basis, coefficients, parameters)
        linear = self.samples.linearised(path, side, levels)
        stride = self.samples.splines.stride
        rows = self.amounts.samples / stride
        columns = _columns(
            side, self.shortlist.terms, linear,
            len(listed) * rows, self.width,
        )  # fmt: skip
        share = levels.systematic_share(shared=stride == 1)
        return (side, linear, columns), Weighing(rows, self.amounts.information, 1.0, share)

    def solve(
        self, state: JointState, levels: Levels, rows: tuple, selection: Selection
    ) -> tuple[JointState, Report]:
        (side, linear, columns), shortlist, shape = rows, self.shortlist, state.coefficients.shape
        listed = lambda by_term: shortlist.listed(by_term) if by_term.ndim == 2 else by_term
        free, support = xp.isfinite(self.start.parameter_errors), state.coefficients != 0
        current = xp.concatenate([state.coefficients.ravel(), 0 * state.parameters])
        tall = None
        if mode() is Mode.TRACED:
            tall = Rows(columns.white, linear.target.reshape(1, -1), columns.reduced.independent)
        selection = selection._replace(rules=Rules(*map(listed, selection.rules)))
        if isinstance(selection.search, Chosen):
            selection = selection._replace(search=jax.tree.map(listed, selection.search))
        solution = solve_coupled(columns.reduced, tall, current, support, free, selection)

        own = lambda flat: flat[: support.size].reshape(shape)
        step, found = solution.coefficients - current, own(solution.coefficients)
        residuals, change, chi_squared = _residuals(
            columns, linear.target, solution.dual, step,
            shortlist.spread(own(step)), side,
        )  # fmt: skip
        path, usage = self.samples.moved(state.path, linear, residuals, change, levels)
        low, high = xp.array(self.basis.bounds, step.dtype).reshape(-1, 2).T
        parameters = xp.clip(state.parameters + step[support.size :], low, high)

        after = levels.adapted(on_host(usage), (own(solution.support) != support).any(axis=1))
        movement = divide(xp.abs(step), solution.errors).max()
        white = within_noise(after.measurement * self.amounts.unresolved, _LEEWAY)
        by_term = lambda flat, elsewhere=0.0: shortlist.spread(own(flat), elsewhere)
        toggle, swap, substitute = solution.rivals
        substitute = shortlist.terms.ravel()[xp.minimum(substitute, support.size - 1)]
        fit = self.start.replace(
            coefficients=(by_term(solution.coefficients) * self.rate_units + self.fixed).T,
            standard_errors=(by_term(solution.errors) * self.rate_units).T,
            rivals=Rivals(
                by_term(toggle, np.inf).T, by_term(swap, np.inf).T, by_term(substitute).T
            ),
            adequate=white & (movement < _STILL_MOVING),
            parameters=parameters,
            parameter_errors=xp.where(free, solution.errors[support.size :], np.inf),
        )
        return JointState(path, found, parameters), Report(
            fit=fit,
            levels=after,
            steady=after.close_to(levels) & (movement < _SETTLED),
            deviance=on_host(chi_squared),
            systematic=after.systematic,
            strained=after.pinned.any(),
            contestable=after.plausible,
            reads=self._reads(fit.support),
        )

    def _reads(self, support: Bool[Array, "states terms"]) -> Bool[Array, "states states"]:
        states, order = len(support), self.samples.splines.order
        holds = xp.any(self.basis.holds[: order * states].reshape(order, states, -1), axis=0)
        return (holds[:, None] & support).any(axis=2)
