"""One Gauss–Newton step of the joint fit: whiten, choose the terms, and move the states."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import divide, root, shifts, total
from .._numerics.banded import BandedRoot, whiten
from .._select.coupled import Solution, solve_coupled
from .._select.regression import Rivals, Rows
from .._select.search import Rules
from .clock import QUADRATURE_ERROR
from .constraints import Constraints, Splines
from .frame import Frame


class Estimate(NamedTuple):
    """The unknowns. Coefficients refer to each equation's shortlist, in scaled units."""

    states: Float[Array, "states n"]
    coefficients: Float[Array, "states shortlist"]
    support: Bool[Array, "states shortlist"]
    parameters: Float[Array, " parameters"]


class Verdict(NamedTuple):
    """What a step learnt of the estimate that it produced."""

    errors: Float[Array, "states shortlist"]
    parameter_errors: Float[Array, " parameters"]
    rivals: Rivals
    chi_squared: Float[Array, ""]
    movement: Float[Array, ""]
    """The largest change of a coefficient or parameter, in standard errors."""
    reads: Bool[Array, "states states"]
    """Element [i, j] is whether state i enters equation j."""
    noise_ratio: Float[Array, " states"]
    """The noise found in each state, over what its assumed variance predicts."""
    slack_ratio: Float[Array, " states"]
    """The same for the slack that each equation used."""
    slack_freedom: Float[Array, " states"]
    """The degrees of freedom behind `slack_ratio`."""

    @staticmethod
    def blank(like: Estimate) -> "Verdict":
        by_term, by_state = jnp.zeros_like(like.coefficients), jnp.zeros_like(like.states[:, 0])
        rivals = Rivals(by_term.T, by_term.T, by_term.T.astype(jnp.int32))
        number, reads = by_state[0], by_state[:, None] > by_state
        return Verdict(by_term, 0 * like.parameters, rivals, number, number, reads, *[by_state] * 3)


class JointProblem(eqx.Module):
    """What stays fixed while the joint fit iterates."""

    frame: Frame
    splines: Splines
    measured: Bool[Array, " n"]
    noise: Float[Array, "states n"]
    """The variance of each sample, up to a factor for each state."""
    slack: Float[Array, "states n"]
    """The variance of each identity's own error, up to a factor for each equation."""
    shortlist: Int[Array, "states shortlist"]
    term_units: Float[Array, " terms"]
    fixed: Float[Array, "states terms"]
    free_parameters: Bool[Array, " parameters"]

    def all_coefficients(
        self, listed: Float[Array, "states shortlist"]
    ) -> Float[Array, "states terms"]:
        return jax.vmap(lambda fixed, at, values: fixed.at[at].add(values))(
            self.fixed, self.shortlist, listed
        )

    def library(self, variables: Array, parameters: Array) -> Float[Array, "terms n"]:
        return self.frame.library(variables, parameters) / self.term_units[:, None]

    def step(
        self,
        now: Estimate,
        rules: Rules,
        noise_level: Float[Array, " states"],
        slack_level: Float[Array, " states"],
    ) -> tuple[Estimate, Verdict]:
        clock, (states, _) = self.frame.clock, self.shortlist.shape
        own_slack = self.slack * slack_level[:, None]
        library, by_parameter, rates, constraints = self._linearised(
            now, self.noise * noise_level[:, None], own_slack
        )
        defect = clock.difference.apply(now.states) - clock.integral.apply(rates)
        data = jnp.where(self.measured, self.frame.states, now.states)
        root_covariance, columns, target = self._whitened(
            constraints, library, by_parameter, defect + constraints.apply(data - now.states)
        )

        # The columns are each equation's shortlist in turn, and then the parameters.

        split = lambda flat: (
            flat[: now.support.size].reshape(states, -1),
            flat[now.support.size :],
        )
        free = self.free_parameters
        current = jnp.append(now.coefficients, 0 * now.parameters)
        solution = solve_coupled(
            Rows(
                columns, target[None], states * (clock.valid @ self.measured) / self.splines.stride
            ),
            current,
            jnp.append(now.support, free),
            Rules(
                *map(
                    jnp.append, (rules.allowed, rules.required, rules.cost), (free, free, 0 * free)
                )
            ),
            self.shortlist.shape,
        )
        found, shift = split(jnp.where(solution.support, current + solution.change, 0))

        pulls, pushes = self._multipliers(constraints, root_covariance, solution)
        new_rates = self.all_coefficients(found) @ library + jnp.tensordot(shift, by_parameter, 1)
        defect -= clock.integral.apply(new_rates - rates)
        fitted = data - constraints.noise * pulls[0]
        low, high = jnp.array(self.frame.basis.bounds, shift.dtype).reshape(-1, 2).T
        estimate = Estimate(
            states=self._without_ripple(constraints, now.states, fitted, defect),
            coefficients=found,
            support=split(solution.support)[0],
            parameters=jnp.clip(now.parameters + shift, low, high),
        )

        noise_use = jnp.sum(self.measured * constraints.noise * pulls**2, axis=-1)
        slack_use = jnp.sum(own_slack * pushes**2, axis=-1)
        by_state = constraints.jacobian[: clock.order * states]
        verdict = Verdict(
            *split(solution.errors),
            rivals=solution.rivals,
            chi_squared=jnp.sum(solution.residual**2),
            movement=jnp.max(divide(jnp.abs(solution.change), solution.errors)),
            reads=jnp.any(by_state.reshape(clock.order, states, states, -1), axis=(0, 3)),
            noise_ratio=(noise_use[0] + 2) / (jnp.mean(noise_use[1:], axis=0) + 2),
            slack_ratio=divide(slack_use[0], jnp.mean(slack_use[1:], axis=0)),
            slack_freedom=2 + 2 * jnp.mean(slack_use[1:], axis=0),
        )
        return estimate, jax.lax.stop_gradient(verdict)

    def _linearised(
        self, now: Estimate, noise: Float[Array, "states n"], slack: Float[Array, "states n"]
    ) -> tuple[Array, Array, Array, Constraints]:
        """The terms, the rates' derivatives by the parameters, the rates, and the constraints."""
        frame, clock = self.frame, self.frame.clock
        variables = frame.variables(now.states)
        coefficients = self.all_coefficients(now.coefficients)
        library = self.library(variables, now.parameters)
        rates = coefficients @ library
        rates_at = lambda parameters: coefficients @ self.library(variables, parameters)
        by_parameter = jnp.where(self.free_parameters, jax.jacfwd(rates_at)(now.parameters), 0)
        jacobian = frame.jacobian(
            variables, now.parameters, frame.rate_units * (coefficients / self.term_units).T
        )
        error = (QUADRATURE_ERROR * clock.roughness.apply(rates)) ** 2
        known_slack = total(shifts(error, range(-1, 2))) / 3 + frame.input_variance(jacobian)
        constraints = Constraints(
            clock, self.splines, jacobian, noise, slack + clock.valid * known_slack
        )
        return library, jnp.moveaxis(by_parameter, -1, 0), rates, constraints

    def _whitened(
        self, constraints: Constraints, library: Array, by_parameter: Array, target: Array
    ) -> tuple[BandedRoot, Float[Array, "columns rows"], Float[Array, " rows"]]:
        """One regression for all equations, with independent rows of unit variance."""
        states, integral = len(target), self.frame.clock.integral
        coupled = jnp.concatenate([integral.apply(by_parameter), target[None]])
        rows = self.splines.rows(jnp.concatenate([integral.apply(library), *coupled]))
        blocks, terms = len(rows), len(library)
        # An equation's own columns are zero in the rows of every other equation.
        own = rows[:, self.shortlist, None, :] * jnp.eye(states, dtype=rows.dtype)[:, None, :, None]
        vectors = [
            own.reshape(blocks, self.shortlist.size, -1),
            rows[:, terms:].reshape(blocks, len(coupled), -1),
        ]
        root_covariance, white = whiten(*constraints.covariance(), jnp.concatenate(vectors, axis=1))
        white = white.swapaxes(0, 1).reshape(white.shape[1], -1)
        return root_covariance, white[:-1], white[-1]

    def _multipliers(
        self, constraints: Constraints, root_covariance: BandedRoot, solution: Solution
    ) -> tuple[Float[Array, "1+probes states n"], Float[Array, "1+probes states n"]]:
        """`Constraints.pull_back` of the residual, then of pure noise fitted by the same terms."""
        residuals = jnp.concatenate([solution.residual[None], solution.noise_residuals])
        blocks = residuals.reshape(len(residuals), len(root_covariance.below), -1).swapaxes(0, 1)
        return jax.vmap(constraints.pull_back, 1)(root_covariance.solve_transposed(blocks))

    def _without_ripple(
        self, constraints: Constraints, before: Array, fitted: Array, defect: Array
    ) -> Array:
        """Take out of the fitted states the noise that is too fast for the test functions to see.

        What the identities still miss, sample by sample, is summed back to a change of the states,
        and the fast part of that is removed. Unlike a filter this keeps spikes that the equations
        call for. No sample moves further than its noise could explain.
        """
        clock = self.frame.clock
        if self.splines.stride == 1:
            return fitted
        bound = 4 * root(constraints.noise)

        def sweep(states: Array, _: None) -> tuple[Array, None]:
            missed = defect + constraints.apply(states - before)
            ripple = self.splines.ripple(missed * clock.steps ** (clock.order - 1))
            return jnp.clip(states - ripple, fitted - bound, fitted + bound), None

        # Each sweep leaves the share of the ripple that feeds back through the right side.
        return jax.lax.scan(sweep, fitted, length=2 * clock.order + 1)[0]
