"""One Gauss–Newton step of the joint fit: whiten, choose the terms, and move the states."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._noise.adequacy import within_noise
from .._numerics.arrays import fixed_signs
from .._runtime.modes import on_host
from .._runtime.programs import program
from .._select.regression import Reduced, Rows, Selection
from .._select.shortlist import Candidates, Columns, Law
from .._terms.right_side import Path, RightSide, right_side
from .levels import Levels
from .samples import Amounts, Linearised, Samples

_PROBES = 4
# The size of a step, in standard errors, when the fit has settled and when it has failed to.
_SETTLED, _STILL_MOVING = 2.0, 10.0
# How far the noise in the signal's band may exceed what differences show. Set on dysts A to L.
_LEEWAY = 5.0


class JointState(NamedTuple):
    path: Path
    law: Law


@program(static=("width",))
def _columns(
    side: RightSide,
    shortlist: Array,
    linear: Linearised,
    count: Array,
    width: int,
) -> Columns:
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
    target = linear.target.reshape(1, -1)
    return Columns(white, target, Reduced.of(Rows(white, target, count), width=width))


@program
def _residuals(
    columns: Columns, dual: Array, step: Array, changes: Array, side: RightSide
) -> tuple[Float[Array, "1+probes rows"], Float[Array, "states n"], Float[Array, ""]]:
    """The residual and what the terms leave of pure noise, the rates' change, and the χ²."""
    (white, target, _), by_parameter = columns, side.by_parameter
    probes = fixed_signs(_PROBES, target.size).astype(white.dtype)
    residuals = jnp.concatenate([target, probes])
    residuals -= jnp.concatenate([step[None], columns.explained(probes, dual)]) @ white
    change = changes @ side.terms + jnp.tensordot(
        step[len(step) - len(by_parameter) :], by_parameter, 1
    )
    return residuals, change, jnp.sum(residuals[0] ** 2)


@dataclasses.dataclass(frozen=True)
class BandedLineariser(AbstractLineariser):
    """Fits states and coefficients together. `constraints.py` has the algebra."""

    samples: Samples
    amounts: Amounts
    candidates: Candidates

    def loosened(self, levels: Levels) -> Levels:
        return levels.loosened()

    def linearise(self, state: JointState, levels: Levels) -> tuple[tuple, Weighing]:
        candidates, stride = self.candidates, self.samples.splines.stride
        side = right_side(state.path, candidates.basis, *candidates.whole(state.law))
        linear = self.samples.linearised(state.path, side.rates, side.jacobian, levels)
        rows, shortlist = self.amounts.samples / stride, candidates.shortlist.terms
        columns = _columns(side, shortlist, linear, len(shortlist) * rows, candidates.width)
        share = levels.systematic_share
        return (side, linear, columns, state.law), Weighing(
            rows, self.amounts.information, 1.0, share
        )

    def solve(
        self, state: JointState, levels: Levels, rows: tuple, selection: Selection
    ) -> tuple[JointState, Report]:
        (side, linear, columns, _), candidates = rows, self.candidates
        law, fit, step, movement, dual = candidates.step(state.law, columns, selection)
        changes = candidates.shortlist.spread(law.coefficients - state.law.coefficients)
        residuals, change, chi_squared = _residuals(columns, dual, step, changes, side)
        path, usage = self.samples.moved(state.path, linear, residuals, change, levels)
        changed = (law.coefficients != 0) != (state.law.coefficients != 0)
        after = levels.adapted(on_host(usage), changed.any(axis=1))
        white = within_noise(after.measurement * self.amounts.unresolved, _LEEWAY)
        return JointState(path, law), Report(
            fit=fit.replace(adequate=white & (movement < _STILL_MOVING)),
            levels=after,
            steady=after.close_to(levels) & (movement < _SETTLED),
            deviance=on_host(chi_squared),
            systematic=after.systematic,
            strained=after.pinned.any(),
            contestable=after.plausible,
            reads=candidates.reads(fit.support, self.samples.splines.order),
        )

    def examined(
        self, state: JointState, rows: tuple, selection: Selection, report: Report
    ) -> Report:
        return report._replace(fit=self.candidates.stretched(report.fit, rows[3], rows[2]))
