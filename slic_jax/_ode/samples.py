"""The joint fit's work along the record, none of which depends on the terms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._noise.profile import noise_profile, unresolved_factor
from .._numerics.arrays import divide, root, shifts, total
from .._numerics.banded import BandedRoot
from .._runtime.modes import stop_gradient
from .._runtime.programs import program
from .._terms.right_side import Path
from .clock import QUADRATURE_ERROR
from .constraints import Constraints, Splines
from .frame import Frame
from .levels import Levels, Usage
from .weak import FURTHEST_MOVE, WeakForm


class Linearised(NamedTuple):
    constraints: Constraints
    root: BandedRoot
    defect: Float[Array, "states n"]
    """What the identities miss at the current states."""
    target: Float[Array, "blocks 1 size"]
    """What they miss at the data, whitened."""


class Samples(NamedTuple):
    """A record with the shapes of its noise. It stays fixed while the joint fit iterates."""

    frame: Frame
    splines: Splines
    measurement: Float[Array, "states n"]
    """The variance of each sample, up to a factor for each state."""
    process: Float[Array, "states n"]
    """The variance of each identity's own error, up to a factor for each equation."""

    @program
    def linearised(self, path: Path, rates: Array, jacobian: Array, levels: Levels) -> Linearised:
        frame, clock, states = self.frame, self.frame.clock, path.variables[: len(rates)]
        error = (QUADRATURE_ERROR * clock.roughness.apply(rates)) ** 2
        known = total(shifts(error, range(-1, 2))) / 3 + frame.input_variance(jacobian)
        constraints = Constraints(
            clock,
            self.splines,
            jacobian,
            self.measurement * levels.measurement[:, None],
            self.process * levels.process[:, None] + clock.valid * known,
        )
        root = BandedRoot.of(*constraints.covariance())
        defect = clock.difference.apply(states) - clock.integral.apply(rates)
        missed = defect + constraints.apply(frame.states - states)
        target = self.splines.rows(missed).reshape(len(root.below), 1, -1)
        return Linearised(constraints, root, defect, root.whiten(target))

    @program
    def moved(
        self,
        path: Path,
        linear: Linearised,
        residuals: Float[Array, "1+probes rows"],
        change: Float[Array, "states n"],
        levels: Levels,
    ) -> tuple[Path, Usage]:
        """The most likely states once the rates have had this `change`.

        `residuals` holds the white residual, and then what the same terms leave of pure noise.
        """
        frame, constraints, states = self.frame, linear.constraints, path.variables[: len(change)]
        blocks = residuals.reshape(len(residuals), len(linear.root.below), -1).swapaxes(0, 1)
        multipliers = linear.root.solve_transposed(blocks)
        by_sample, by_identity = jax.vmap(constraints.pull_back, 1)(multipliers)
        fitted = frame.states - constraints.measurement * by_sample[0]
        defect = linear.defect - frame.clock.integral.apply(change)
        absorbed = lambda variance, each: jnp.sum(variance * each**2, axis=-1)
        usage = (
            absorbed(constraints.measurement, by_sample),
            absorbed(self.process * levels.process[:, None], by_identity),
        )
        usage = Usage(*(jnp.stack([each[0], jnp.mean(each[1:], axis=0)]) for each in usage))
        return frame.path(_without_ripple(constraints, states, fitted, defect)), stop_gradient(
            usage
        )


def _without_ripple(constraints: Constraints, before: Array, fitted: Array, defect: Array) -> Array:
    """Take out of the fitted states the noise that is too fast for the test functions to see.

    What the identities still miss, sample by sample, is summed back to a change of the states,
    and the fast part of that is removed. Unlike a filter this keeps spikes that the equations
    call for. No sample moves further than its noise could explain.
    """
    clock, splines = constraints.clock, constraints.splines
    bound = FURTHEST_MOVE * root(constraints.measurement)

    def sweep(states: Array, _: None) -> tuple[Array, None]:
        missed = defect + constraints.apply(states - before)
        ripple = splines.ripple(missed * clock.steps ** (clock.order - 1))
        return jnp.clip(states - ripple, fitted - bound, fitted + bound), None

    # Each sweep leaves the share of the ripple that feeds back through the right side. The number
    # was set on Van der Pol's oscillator.
    return jax.lax.scan(sweep, fitted, length=2 * clock.order + 1)[0]


class Amounts(NamedTuple):
    """How much a record holds."""

    samples: Float[Array, ""]
    information: Float[Array, ""]
    unresolved: Float[Array, " states"]
    """How far the assumed noise is known to overstate the true."""


@program(static=("stride",))
def samples_of(form: WeakForm, stride: int) -> tuple[Samples, Amounts]:
    """The record set up for test functions every `stride` samples."""
    frame, clock = form.frame, form.frame.clock
    states, count = form.path.variables[: len(frame.states)], jnp.sum(clock.valid)
    squares = frame.weights * clock.roughness.apply(frame.states) ** 2
    profile, typical = noise_profile(squares, clock.rough_samples, form.noise)
    amounts = Amounts(
        count,
        count * jnp.mean(clock.spread(states) / typical),
        unresolved_factor(squares, clock.rough_samples, typical),
    )
    process = (typical * form.frequency ** (2 * clock.order))[:, None] * clock.valid * clock.steps
    splines = Splines(stride, clock.order, len(states))
    return Samples(frame, splines, divide(profile, frame.weights), process), stop_gradient(amounts)
