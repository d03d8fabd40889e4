"""Choose the kernel by how well it reproduces the measured trajectories.

Each Gauss–Newton round solves the equation under the current kernel, which makes the trajectories
linear in the next one, and then chooses the terms and the fractal dimension afresh.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._fit.lineariser import AbstractLineariser, Report, Weighing
from .._fit.loop import run_loop
from .._noise.growing import FAINT, Scatter, independence
from .._numerics.arrays import root
from .._runtime.loops import iterate, pick
from .._select.least_squares import norms, tolerance
from .._select.regression import Rows, Selection
from .record import Record
from .selection import Finding, Selector
from .shooting import Shot, Trial
from .weak import Balances

# All were fitted on the four mechanisms and their mixture, with 5% noise.
# Rounds after these are damped, which ends most cycles.
_BOLD_ROUNDS = 12
# The linearisation is trusted to change the kernel by this share of its effect.
_MOST_CHANGE = 0.7
# A step that raises the misfit by more than this factor is cut to this share, a few times at most.
_ALLOWED_RISE, _RETREAT, _RETREATS = 1.5, 0.4, 8


class _Round(NamedTuple):
    """What was learnt at one trial."""

    trial: Trial
    proposal: Trial
    misfit: Float[Array, ""]
    near: Bool[Array, ""]
    """Whether the trajectories are close enough for their residuals to show the noise."""
    number: Int[Array, ""]
    contrasts: Float[Array, " terms"]
    escaped: Float[Array, ""]


class _Linearised(NamedTuple):
    shot: Shot
    """It holds the tangents along the node tables, and last along the trial's kernel."""
    residuals: Float[Array, "runs frames sizes"]
    noise: Scatter
    rows: Float[Array, ""]
    white: Bool[Array, ""]


def _between(start: Trial, end: Trial, share: ArrayLike) -> Trial:
    return jax.tree.map(lambda a, b: a + share * (b - a), start, end)


@dataclasses.dataclass(frozen=True)
class ShootingLineariser(AbstractLineariser):
    patience: ClassVar[int] = 24
    converges: ClassVar[bool] = True

    record: Record
    selector: Selector
    tables: Float[Array, "nodes*terms sizes sizes"]
    background: Float[Array, "runs frames sizes"]
    """A few times the noise, which keeps the logarithms of empty bins finite."""

    def log_residuals(self, shot: Shot) -> Float[Array, "runs frames sizes"]:
        level = lambda n: jnp.log(jnp.maximum(n, 0) + self.background)
        return self.record.seen * (level(self.record.readings) - level(self.record.binned(shot.n)))

    def weighted(self, shot: Shot, near: Array) -> tuple[Array, Scatter]:
        """Residuals and their noise.

        Far from the answer a tail can be wrong by decades, which only its logarithm follows.
        """
        means = self.record.binned(shot.n)
        logs, scale = self.log_residuals(shot), jnp.maximum(means, 0) + self.background
        noise = shot.scatter(self.record)
        deviations = scale * (root(jnp.sum(logs**2) / noise.rows) + tolerance(logs))
        rough = noise._replace(weights=self.record.seen / deviations, floor=0 * noise.floor)
        return pick(near, (self.record.readings - means, noise), (scale * logs, rough))

    def linearise(self, state: _Round, levels: None) -> tuple[_Linearised, Weighing]:
        def shoot(share: Array) -> Shot:
            trial = _between(state.trial, state.proposal, share)
            return Shot.of(self.record, trial, jnp.concatenate([self.tables, trial.kernel[None]]))

        def attempt(carry: tuple) -> tuple:
            shot = shoot(carry[1])
            # The allowance lets a sparser kernel through, which fits a little worse.
            allowed = _ALLOWED_RISE * state.misfit + 1e-4 * self.record.n.size
            return shot, _RETREAT * carry[1], ~(jnp.sum(self.log_residuals(shot) ** 2) <= allowed)

        share = jnp.where(state.number < _BOLD_ROUNDS, 1, 0.5).astype(state.misfit.dtype)
        (runs, frames, sizes), unknowns = self.record.n.shape, state.trial.nuisances.shape[1]
        tangents = jnp.zeros((runs, frames, unknowns + len(self.tables) + 1, sizes), share.dtype)
        start = Shot(state.trial, self.record.n, tangents), share, self.record.usable
        shot = iterate(attempt, lambda carry: carry[2], start, _RETREATS)[0]
        residuals, noise = self.weighted(shot, state.near)
        rows, white = independence(residuals, noise)
        return _Linearised(shot, residuals, noise, rows, white), Weighing(rows)

    def solve(
        self, state: _Round, levels: None, rows: _Linearised, selection: Selection
    ) -> tuple[_Round, Report]:
        (shot, residuals, noise, count, white), selector = rows, self.selector
        reduced = shot.reduced(self.record, residuals, noise.weights)
        columns, own = reduced.columns[:-1], reduced.columns[-1]
        targets = (reduced.residual + own)[None]
        rows_at = lambda df: Rows(selector.interpolate(columns, df[0]), targets, count, noise.floor)
        fit = selector.choose(rows_at, selection)

        nodes = selector.interpolate(jnp.eye(len(columns), dtype=own.dtype), fit.parameters[0])
        change = jnp.append(fit.coefficients[:, 0] @ nodes, -1)
        kernel = jnp.maximum(selector.kernel(fit), 0)
        proposal = Trial(kernel, shot.trial.nuisances + reduced.adjustment(change))
        share = jnp.minimum(_MOST_CHANGE * norms(own) / norms(change @ reduced.columns), 1)
        length, misfit = reduced.length(change), jnp.sum(self.log_residuals(shot) ** 2)
        size = lambda x: root(jnp.sum((noise.weights * x) ** 2))
        fit = fit.replace(
            adequate=white[None], unexplained=(size(residuals) / size(self.record.readings))[None]
        )
        after = _Round(
            trial=shot.trial,
            proposal=_between(shot.trial, proposal, share),
            misfit=misfit,
            near=state.near | (misfit < 0.02 * noise.rows) | (length**2 < 0.05 * noise.rows),
            number=state.number + 1,
            contrasts=selector.contrasts(rows_at, fit),
            escaped=shot.escaped,
        )
        return after, Report.of(fit, state.near & (length < 1e-2 + 0.2 * noise.floor))


def fit_trajectories(record: Record, selector: Selector) -> Finding:
    """The best kernel for a scaled record. Its coefficients and df are differentiable."""
    tables = selector.node_tables(record.n.dtype)
    balances = Balances.of(jax.lax.stop_gradient(record), tables)
    openness, index, scale = balances.best_single()
    background = jax.lax.stop_gradient(
        3 * record.binned(balances.deviations) + FAINT * record.peaks
    )
    # The most negative value shows how far background noise reaches.
    n0 = jnp.where(record.n[:, 0] > -1.5 * jnp.minimum(jnp.min(record.n), 0), record.n[:, 0], 0)
    # Monomers must be able to merge, or a start from monomers alone would have no derivatives.
    kernel = scale * jnp.maximum(tables[index], 0.3 * tables[index, 0, 1])
    trial = Trial.of(kernel, n0, openness.astype(n0.dtype), record.n.shape[1])
    zero = jnp.zeros((), n0.dtype)
    first = _Round(
        trial=trial._replace(kernel=0 * kernel), proposal=trial, misfit=zero + jnp.inf,
        near=zero > 0, number=jnp.int32(0), contrasts=jnp.full(len(selector.basis.terms), zero),
        escaped=zero,
    )  # fmt: skip
    lineariser = ShootingLineariser(record, selector, tables, background)
    fit, last, *_ = run_loop(lineariser, selector.task, selector.start(first, n0.dtype))
    return Finding(fit, last.contrasts, last.escaped)
