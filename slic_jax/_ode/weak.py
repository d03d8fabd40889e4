"""The weak form of an ODE: rows from sliding test functions, and the fit to them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._data.record import Record
from .._noise.adequacy import judged, within_noise
from .._noise.variance import white_variance
from .._numerics.arrays import divide, magnitude, root, total
from .._runtime.modes import on_host, stop_gradient
from .._runtime.programs import program
from .._select.prior import Task
from .._select.regression import Rows
from .._select.result import Fit
from .._terms.basis import Basis
from .._terms.right_side import Path, right_side
from .clock import QUADRATURE_ERROR, Clock
from .frame import Frame
from .windows import TestFunctions, fitted_windows, frequencies, paper_windows

# The excess over the predicted residual that the prediction's own roughness can account for.
_LEEWAY = 3.0
# No estimate of a state lies more standard deviations than this from its sample.
FURTHEST_MOVE = 4.0


class WeakForm(NamedTuple):
    """All of the weak form that does not depend on the terms."""

    frame: Frame
    path: Path
    """The smoothed states, from which columns are made."""
    noise: Float[Array, " states"]
    """The variance of a sample of weight one."""
    windows: TestFunctions
    targets: Float[Array, "states rows"]
    floor: Float[Array, " states"]
    """The norm of the quadrature error in each equation's rows."""
    independent: Float[Array, ""]
    """The number of independent rows."""
    blur: Float[Array, ""]
    """The share of a linear term's column that is noise."""
    usable: Bool[Array, ""]
    frequency: Float[Array, ""]
    fastest: Float[Array, ""]
    """These two are as `frequencies` gives them."""
    rate_units: Float[Array, " states"]
    scales: Float[Array, " variables"]
    """The size of each position and velocity, in the user's units."""

    @staticmethod
    @program(static=("paper",))
    def of(
        record: Record, clock: Clock, paper: bool, half_width: Array | None = None
    ) -> "WeakForm":
        frame = Frame.of(record, clock)
        smooth = clock.smoothed(frame.states, order=2 if paper else 3)
        # Least squares answers to the whole variance, so no tail is left out of it.
        squares = frame.weights * clock.roughness.apply(frame.states) ** 2
        noise = white_variance(squares, clock.rough_samples, outlying=None)
        if not paper:
            # One strength cannot suit spikes, uneven times and uneven weights alike, so no sample
            # is moved further than its own noise could explain.
            bound = FURTHEST_MOVE * root(divide(noise[:, None], frame.weights))
            smooth = jnp.clip(smooth, frame.states - bound, frame.states + bound)
        frequency, fastest = frequencies(frame, smooth)
        windows = (
            paper_windows(frame, smooth, half_width)
            if paper
            else fitted_windows(frame, frequency, half_width)
        )
        path = frame.path(smooth)
        relative = jnp.max(divide(noise, jnp.mean(frame.states**2, axis=1)))
        return WeakForm(
            frame=frame,
            path=path,
            noise=noise,
            windows=windows,
            targets=windows(clock.difference.apply(smooth if paper else frame.states)),
            floor=_floor(clock, windows, smooth),
            independent=windows.count,
            blur=root(relative * jnp.sum(windows.taps**2)) / jnp.sum(windows.taps),
            usable=jnp.sum(clock.valid) >= 3,
            frequency=frequency,
            fastest=fastest,
            rate_units=frame.rate_units,
            scales=(magnitude(path.variables * clock.valid) * path.units)[
                : clock.order * len(smooth)
            ],
        )

    def rows(self, basis: Basis, parameters: Array) -> Rows:
        """In the user's units, in which searches by threshold must see the coefficients."""
        columns = self.windows(self.frame.clock.integral.apply(self.path.terms(basis, parameters)))
        # A term of degree p multiplies its variables' relative noise by about p. Higher powers
        # resemble each other on any data, so only an exact tie among them counts.
        degrees = jnp.asarray(basis.degrees * (basis.degrees <= 2), columns.dtype)
        units = self.rate_units
        return Rows(
            columns,
            self.targets * units[:, None],
            self.independent,
            self.floor * units,
            degrees * self.blur,
        )

    def fit(self, task: Task) -> Fit:
        fit = task.regress(jax.tree_util.Partial(WeakForm.rows, self, task.basis))
        return fit.failing_unless(on_host(self.usable))

    def judge(self, fit: Fit, basis: Basis) -> Fit:
        """Test a law, however it was found, on these rows. No fitted state takes part."""
        form, units = stop_gradient(self), on_host(self.rate_units)
        law = stop_gradient((fit.coefficients.T / units[:, None], fit.parameters))
        side = right_side(form.path, basis, *law)
        power, expected = on_host(form._powers(side.rates, side.jacobian))
        fit = fit.replace(residual=root(power) * stop_gradient(units))
        return judged(fit, within_noise(divide(power, expected), _LEEWAY))

    @program
    def _powers(self, rates: Array, jacobian: Array) -> tuple[Array, Array]:
        """The residual's power and the noise's under that law."""
        frame, clock, windows, states = self.frame, self.frame.clock, self.windows, len(self.noise)
        residuals = self.targets - windows(clock.integral.apply(rates))
        variance = divide(self.noise[:, None], frame.weights)
        by_state, by_velocity, _ = jnp.split(
            (jacobian * clock.steps) ** 2, [states, clock.order * states]
        )
        carried = total(by_state * variance[:, None]) + frame.input_variance(jacobian)
        expected = windows.noise_power(variance, clock.order) + windows.noise_power(carried)
        if clock.order == 2:
            expected += windows.noise_power(total(by_velocity * variance[:, None]), 1)
        return jnp.sum(residuals**2, axis=1), expected + self.floor**2


def _floor(clock: Clock, windows: TestFunctions, smooth: Array) -> Float[Array, " states"]:
    """A resolved signal leaves a smooth error, which the windows add up. An unresolved spike
    leaves a few large errors that act like independent ones.
    """
    error = QUADRATURE_ERROR * clock.roughness.apply(jax.lax.stop_gradient(smooth))
    excess = jnp.maximum(error**2 - 12 * white_variance(error**2, clock.valid)[:, None], 0)
    return root(jnp.sum(windows(error) ** 2, axis=1) + windows.noise_power(excess))
