"""One Gauss–Newton step of the joint fit: whiten, choose the terms, and move the states."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._numerics.arrays import divide, inner_products, root, shifts
from .._numerics.banded import BandedRoot, whiten
from .._numerics.coupled import Evidence, choose_coupled
from .._numerics.least_squares import Factor, Subset, refit
from .._numerics.regression import Rivals
from .._numerics.search import Rules, neighbour_scores
from .clock import QUADRATURE_ERROR
from .constraints import Constraints, Splines
from .frame import Frame

# Fixed signs that stand in for white noise, to measure what pure noise would look like.
_PROBES = np.random.default_rng(0).choice([-1.0, 1.0], (4, 4099))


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
        return Verdict(
            by_term,
            0 * like.parameters,
            rivals,
            number,
            number,
            reads,
            by_state,
            by_state,
            by_state,
        )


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
        frame, (states, listed) = self.frame, self.shortlist.shape
        variables, coefficients = (
            frame.variables(now.states),
            self.all_coefficients(now.coefficients),
        )
        library = self.library(variables, now.parameters)
        rates = coefficients @ library
        by_parameter = jax.jacfwd(lambda p: coefficients @ self.library(variables, p))(
            now.parameters
        )
        by_parameter = jnp.moveaxis(jnp.where(self.free_parameters, by_parameter, 0), -1, 0)
        jacobian = frame.jacobian(
            variables, now.parameters, frame.rate_units * (coefficients / self.term_units).T
        )

        own_slack = self.slack * slack_level[:, None]
        error = (QUADRATURE_ERROR * frame.clock.roughness.apply(rates)) ** 2
        known_slack = sum(shifts(error, range(-1, 2))) / 3 + frame.input_variance(jacobian)
        constraints = Constraints(
            frame,
            self.splines,
            jacobian,
            self.noise * noise_level[:, None],
            own_slack + frame.clock.valid * known_slack,
        )
        defect = frame.clock.difference.apply(now.states) - frame.clock.integral.apply(rates)
        data = jnp.where(self.measured, frame.states, now.states)
        target = defect + constraints.apply(data - now.states)
        root_covariance, columns, target = self._whitened(
            constraints, library, by_parameter, target
        )

        # The target is the current model's residual, which keeps its digits. Adding the current
        # model back on the small factor lets the search drop terms as well as add them.
        factor = Factor.of(columns, target[None])
        current = jnp.pad(now.coefficients.ravel(), (0, len(now.parameters)))
        problem = factor.problems[0]
        problem = problem.at[-1].add(
            jax.lax.stop_gradient(current / factor.units[0]) @ problem[:-1]
        )
        spare = jnp.maximum(
            states * jnp.sum(frame.clock.valid * self.measured) / self.splines.stride
            - jnp.sum(rules.allowed),
            0,
        )
        total = factor.target_norms[0] ** 2
        # The fullest model's residual checks the assumed variances, as far as it has rows to spare.
        dispersion = (total * problem[-1, -1] ** 2 + 10) / (spare + 10)
        score = Evidence(jax.lax.stop_gradient(total / dispersion))
        with_parameters = lambda flags, fill: jnp.concatenate([flags.ravel(), fill])
        free = self.free_parameters
        flat = Rules(
            *map(
                with_parameters, (rules.allowed, rules.required, rules.cost), (free, free, 0 * free)
            )
        )
        support = choose_coupled(
            problem, flat.enforce(with_parameters(now.support, free)), flat, score, (states, listed)
        )
        subset = Subset.of(problem, support)
        solution = refit(
            columns,
            (target + current @ columns)[None],
            factor,
            jax.tree.map(lambda a: a[None], subset),
        )[0]
        change = solution - current
        residual = target - change @ columns

        pulls, pushes = self._multipliers(
            constraints, root_covariance, residual, columns / factor.column_norms[:, None], subset
        )
        noise_use = jnp.sum(self.measured * constraints.noise * pulls**2, axis=-1)
        slack_use = jnp.sum(own_slack * pushes**2, axis=-1)
        errors = root(subset.variances * dispersion) / factor.column_norms
        split = lambda flat: (
            flat[: states * listed].reshape(states, listed),
            flat[states * listed :],
        )
        (found, shift), low_high = (
            split(solution),
            jnp.array(frame.basis.bounds, solution.dtype).reshape(-1, 2).T,
        )
        new_rates = self.all_coefficients(found) @ library + jnp.tensordot(shift, by_parameter, 1)
        fitted = data - constraints.noise * pulls[0]
        defect = defect - frame.clock.integral.apply(new_rates - rates)

        moved = self._without_ripple(constraints, now.states, fitted, defect)

        table = neighbour_scores(subset, flat, score)
        own = np.append(
            np.arange(states * listed).reshape(states, listed), np.full((states, 1), -1), axis=1
        )
        verdict = Verdict(
            *split(errors),
            rivals=Rivals.of(table[own[:, :, None], own[:, None, :]]),
            chi_squared=jnp.sum(residual**2),
            movement=jnp.max(divide(jnp.abs(change), errors)),
            reads=jnp.any(
                jacobian[: frame.clock.order * states].reshape(
                    frame.clock.order, states, states, -1
                ),
                axis=(0, 3),
            ),
            noise_ratio=(noise_use[0] + 2) / (jnp.mean(noise_use[1:], axis=0) + 2),
            slack_ratio=divide(slack_use[0], jnp.mean(slack_use[1:], axis=0)),
            slack_freedom=2 + 2 * jnp.mean(slack_use[1:], axis=0),
        )
        estimate = Estimate(
            moved,
            found, split(support)[0], jnp.clip(now.parameters + shift, *low_high),
        )  # fmt: skip
        return estimate, jax.lax.stop_gradient(verdict)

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
        self,
        constraints: Constraints,
        root_covariance: BandedRoot,
        residual: Array,
        unit_columns: Array,
        subset: Subset,
    ) -> tuple[Float[Array, "1+probes states n"], Float[Array, "1+probes states n"]]:
        """`Constraints.pull_back` of the residual, then of pure noise fitted by the same terms."""
        probes = jnp.tile(
            jnp.asarray(_PROBES, residual.dtype), -(-len(residual) // _PROBES.shape[1])
        )[:, : len(residual)]
        probes -= jax.lax.stop_gradient(
            inner_products(probes, unit_columns) @ subset.dual @ subset.dual.T @ unit_columns
        )
        stacked = jnp.concatenate([residual[None], probes]).reshape(
            1 + len(probes), len(root_covariance.below), -1
        )
        return jax.vmap(constraints.pull_back, 1)(
            root_covariance.solve_transposed(stacked.swapaxes(0, 1))
        )

    def _without_ripple(
        self, constraints: Constraints, before: Array, fitted: Array, defect: Array
    ) -> Array:
        """Take out of the fitted states the noise that is too fast for the test functions to see.

        What the identities still miss, sample by sample, is summed back to a change of the states,
        and the fast part of that is removed. Unlike a filter this keeps spikes that the equations
        call for. No sample moves further than its noise could explain.
        """
        frame = self.frame
        if self.splines.stride == 1:
            return fitted
        bound = 4 * root(constraints.noise)

        def sweep(states: Array, _: None) -> tuple[Array, None]:
            missed = (defect + constraints.apply(states - before)) * frame.clock.steps ** (
                frame.clock.order - 1
            )
            return jnp.clip(
                states - self.splines.ripple(missed), fitted - bound, fitted + bound
            ), None

        # Each sweep leaves the share of the ripple that feeds back through the right side.
        return jax.lax.scan(sweep, fitted, length=2 * frame.clock.order + 1)[0]
