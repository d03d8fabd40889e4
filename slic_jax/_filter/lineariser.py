"""One Gauss–Newton step on the innovations: learn the noise, choose terms, and move the states.

Each innovation is the error of a forecast from earlier readings alone. So the fit cannot shrink it
by moving its states, and noise that drives the system does not leak into the columns.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._noise.adequacy import NEGLIGIBLE, SIGNIFICANCE
from .._numerics.arrays import fixed_signs, root, shifts
from .._numerics.joins import Join
from .._numerics.kalman import Estimates, Gains
from .._runtime.loops import only_if, pick
from .._runtime.modes import on_host, stop_gradient, xp
from .._runtime.programs import program
from .._select.regression import Reduced, Rows, Selection
from .._select.result import Fit
from .._select.shortlist import Candidates, Columns, Law
from .diffusion import driven, reshaped
from .noise import Kind, Learnt, Linearised, learn
from .readings import Readings
from .review import Judgement, explained_by_noise, reviewed
from .transition import transition

# The size of a step, in standard errors, when the fit has settled and when it has failed to.
_SETTLED, _STILL_MOVING = 0.05, 3.0
# Past this many rows no model is right to a fraction of a standard error, so less is asked.
_LONG = 4000
# A step that leaves the deviance higher, by this much for each row, is cut to a share of itself.
_OVERSHOOT, _RETREAT = 0.1, 0.4
# In a gap the states are unknown, and an average over all that they might be means little.
_MOST_BLUR = 0.1
# The coefficients of a typical equation. Checked on the short measured records.
_FITTED = 3
# Between uneven samples an input's curve is known to this share of its distance from a straight
# line. Set on the sweep.
_UNSURE_CURVE = 0.1
# A bound counts as this many standard deviations.
_BOUND = 3.0


class FilterState(NamedTuple):
    path: Float[Array, "size n"]
    blur: Float[Array, "size n"]
    """A draw of how far the true states lie from the path, halfway through the next step."""
    law: Law
    noise: Learnt
    substeps: Int[Array, ""]
    before: tuple[Float[Array, "size n"], Law]
    """The path and the law from which the last step was taken."""
    fit: Fit
    """What that step found."""
    ceiling: Float[Array, ""]
    """A deviance above this shows that the step went too far."""

    def retreated(self) -> "FilterState":
        now, before = on_host(((self.path, self.law), self.before))
        path, law = jax.tree.map(lambda a, b: b + _RETREAT * (a - b), now, before)
        return self._replace(path=path, law=law)


class Whitened(NamedTuple):
    gains: Gains
    columns: Columns
    rejoined: Float[Array, "joins*inputs rows"]
    """What each other way of joining each input would take off the residual."""
    log_det: Float[Array, ""]
    chi_squared: Float[Array, ""]
    weighing: Weighing


@program(static=("width",))
def whitened(model: Linearised, levels: Array, law: Law, width: int) -> Whitened:
    count = law.coefficients.size + len(law.parameters)
    space, step, spread = model.state_space(levels), model.step, model.readings.spread
    gains = space.gains()
    forcing = jnp.concatenate([-step.effects, step.miss[:, None]], axis=1).transpose(2, 0, 1)
    last = jnp.arange(forcing.shape[-1]) == forcing.shape[-1] - 1
    errors = space.innovations(gains, model.residuals[..., None] * last, forcing)
    white = (errors * jax.lax.rsqrt(gains.variances)[..., None]).reshape(-1, len(last)).T
    # A run's first readings only fix where it starts.
    informative = model.exact & (step.linked | model.readings.pinned[: len(spread)]).T
    rows = jnp.sum(informative, dtype=white.dtype)
    precision = jnp.sum(informative / jax.lax.stop_gradient(gains.variances), axis=0)
    # Noise below its floor leaves too small a χ². One more row makes that up, so that the
    # solver's error, which is all that remains, is not magnified into evidence.
    chi_squared = jnp.sum(white[-1] ** 2)
    lacking = root(precision @ model.floors(levels)[Kind.WHITE] - chi_squared)
    padded = jnp.concatenate([white, lacking * last[:, None]], axis=1)
    reduced = Reduced.of(Rows(padded[:count], padded[-1:], rows), width=width)
    by_term = white[: law.coefficients.size].reshape(*law.coefficients.shape, -1)
    inexact = jnp.sum((NEGLIGIBLE * jnp.vecmat(law.coefficients, by_term)) ** 2, axis=1)
    steps, inputs = model.readings.steps, len(white[count:-1]) // len(Join)
    uneven = jnp.any((steps > 0) & (jnp.abs(steps - jnp.max(steps)) > 0.01 * steps))
    between = jnp.sum(white[count : count + inputs] ** 2, axis=1) * (
        model.step.joins == Join.BAND_LIMITED
    )
    inexact += uneven * _UNSURE_CURVE**2 * jnp.sum(between)
    # Variances that were fitted to few rows are too small, by the share of rows that the fit uses.
    each = rows / len(spread)
    dispersion = each / jnp.maximum(each - _FITTED, each / 2)
    return Whitened(
        gains,
        Columns(white[:count], white[-1:], reduced),
        white[count:-1],
        jnp.sum(model.exact * jnp.log(gains.variances)),
        chi_squared,
        Weighing(each, jnp.mean(precision * spread), dispersion, inexact=inexact),
    )


@program
def moved(
    model: Linearised, levels: Array, gains: Gains, path: Array, change: Array, causal: Array
) -> tuple[Float[Array, "size n"], Float[Array, "size n"], Estimates]:
    """The path about which to linearise next, and its blur."""
    step = model.step
    forcing = step.miss + jnp.einsum("c,dcn->dn", change, step.effects[:, : len(change)])
    space = model.state_space(levels)
    estimates = space.estimates(gains, model.residuals, forcing.T)
    # Smoothed states are the more accurate, but hold later noise if that drives the system. Even
    # then the first of a run must be smoothed, as the filter does not yet know its velocity.
    under_way = step.linked & shifts(step.linked, range(-1, 0))[0]
    moves = jnp.where(causal & under_way, estimates.filtered.T, estimates.smoothed.T)
    ahead = jnp.diagonal(space.process, axis1=1, axis2=2).T * step.linked
    variance = (
        gains.unknown.T + (not model.readings.dynamics.discrete) * shifts(ahead, range(1, 2))[0] / 2
    )
    signs = fixed_signs(len(path), path.shape[1])
    blur = causal * under_way * signs * root(jnp.minimum(variance[: len(path)], _MOST_BLUR))
    return path + moves[: len(path)], jax.lax.stop_gradient(blur), estimates


@dataclasses.dataclass(frozen=True)
class FilterLineariser(AbstractLineariser):
    patience: ClassVar[int] = 12
    converges: ClassVar[bool] = True

    readings: Readings
    candidates: Candidates
    learnt: Bool[Array, " kinds"] | None
    """The kinds of noise to learn. With None the noise and the judgement both stand."""
    systematic_share: ArrayLike = 0.0

    def linearise(self, state: FilterState, levels: Judgement) -> tuple[tuple, Weighing]:
        readings, candidates, noise = self.readings, self.candidates, state.noise
        step = transition(
            readings, state.path, state.blur, candidates.basis, candidates.shortlist,
            candidates.whole(state.law), levels.linked, levels.joins, state.substeps,
        )  # fmt: skip
        model = Linearised.of(readings, step, state.path, state.blur, levels.outliers, noise)
        # Learnt before the step, the noise is as large as the law's misfit, which damps the step.
        if self.learnt is not None:
            noise = on_host(learn(model, noise.levels, self.learnt))
        white = whitened(model, noise.levels, state.law, candidates.width)
        weighing = on_host(white.weighing)._replace(systematic_share=self.systematic_share)
        return (model, noise, white), weighing

    def solve(
        self, state: FilterState, levels: Judgement, rows: tuple, selection: Selection
    ) -> tuple[FilterState, Report]:
        model, noise, white = rows
        law, fit, change, movement, dual = self.candidates.step(state.law, white.columns, selection)
        path, blur, estimates = moved(
            model, noise.levels, white.gains, state.path, change, levels.causal
        )
        # An error that could save this χ² can move any coefficient by its root, in standard errors.
        widening = stop_gradient(xp.sqrt(1 + on_host(white.weighing.inexact).sum() / _BOUND**2))
        fit = fit.replace(standard_errors=widening * fit.standard_errors)
        report = Report.of(fit, False, levels)
        if self.learnt is None:
            return state._replace(path=path, blur=blur, law=law), report
        substeps, rows_each = on_host((model.step.substeps, white.weighing.rows))
        judgement, chi_squared = on_host(
            reviewed(levels, model, noise.levels, white[:3], state.path, estimates, change, dual)
        )
        # Even if every innovation were process noise, n rows would put it only √(n/2) from zero.
        needed = xp.minimum(SIGNIFICANCE, xp.sqrt(rows_each / 2) / 2)
        judgement = judgement._replace(causal=(noise.significance[Kind.PROCESS] > needed).any())
        # Until the drift is nearly right, its own error would pass for noise that varies.
        wanted, constant = (
            driven(noise, rows_each) & self.learnt[Kind.PROCESS],
            Learnt.guessed(noise.levels, len(state.path)),
        )
        noise = noise._replace(shapes=xp.where(wanted[:, None], noise.shapes, constant.shapes))
        ripe = wanted.any() & (movement < _STILL_MOVING)
        noise = only_if(ripe, lambda noise: reshaped(model, noise, wanted, selection), noise)
        changes = xp.stack([xp.sum(a != b) for a, b in zip(judgement, levels)])
        # In a long record some reading always wavers at the edge of being an outlier.
        same, alike = (
            ~changes.any(),
            ~changes[1:].any() & (changes[0] <= levels.outliers.sum() / 20),
        )
        slack = xp.maximum(rows_each / _LONG, 1)
        calm = (noise.gain < slack**2) & (substeps <= state.substeps)
        log_det, before, count = on_host((*white[3:5], white.columns.reduced.independent))
        # The allowance is not renewed with each step, or the fit could drift away by degrees.
        raised = xp.maximum(chi_squared - before, 0)
        ceiling = log_det + before + _OVERSHOOT * count + 10
        ceiling = raised + xp.minimum(ceiling, xp.where(same, state.ceiling, np.inf))
        after = FilterState(
            path, blur, law, noise, xp.maximum(substeps, (state.substeps + 1) // 2),
            (state.path, state.law), fit, ceiling,
        )  # fmt: skip
        # A step that was integrated far too coarsely is worked out again.
        again = (substeps > 2 * state.substeps) & ~xp.isfinite(state.ceiling)
        back = pick(again, state._replace(substeps=substeps), state.retreated())
        retreat = report._replace(
            fit=self.candidates.fit_of(back.law, state.fit).replace(
                adequate=xp.zeros_like(fit.adequate)
            ),
            deviance=xp.where(again, log_det, state.ceiling),
        )
        advance = report._replace(
            fit=fit.replace(
                adequate=xp.full(len(fit.adequate), movement < _STILL_MOVING),
                rows=count / len(fit.adequate),
            ),
            levels=judgement,
            steady=alike & calm & (movement < _SETTLED * slack),
            deviance=log_det + chi_squared,
            # Noise that drives the system keeps forecasts short, and so nearly linear in the law.
            contestable=xp.full(len(fit.adequate), ~judgement.causal),
            reads=self.candidates.reads(fit.support, self.readings.dynamics.order),
        )
        return pick((log_det + before <= state.ceiling) & ~again, (after, advance), (back, retreat))

    def examined(
        self, state: FilterState, rows: tuple, selection: Selection, report: Report
    ) -> Report:
        model, noise, white = rows
        free = xp.isfinite(self.candidates.start.parameter_errors)
        support = xp.concatenate([(state.law.coefficients != 0).ravel(), free])
        fit = self.candidates.rivalled(report.fit, state.before[1], white.columns, selection)
        fit = self.candidates.stretched(fit, state.before[1], white.columns)
        explained, faults, white = on_host(
            explained_by_noise(model, noise, white[:2], state.path, support)
        )
        fit = fit.replace(adequate=fit.adequate & explained, faults=faults)
        return report._replace(fit=fit, systematic=~explained, strained=~white)
