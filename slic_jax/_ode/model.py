"""A discovered ODE, and what can be done with it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._contest.estimation import Estimate
from .._data.reading import Measurements, read
from .._data.record import pack
from .._filter.readings import Dynamics
from .._numerics.arrays import explained_share
from .._numerics.trajectory import Trajectory
from .._pointwise.model import StateModel
from .._runtime.precision import precision_for
from .._runtime.programs import program
from .._terms.basis import Basis
from .angles import unwrapped
from .pipeline import prepare
from .weak import WeakForm

if TYPE_CHECKING:
    import diffrax


class ODEModel(StateModel):
    """Ordinary differential equations.

    The model is a vector field, so `diffrax.ODETerm(model)` works. Its state holds the positions
    and then, for order 2, the velocities; that is also what `predict` takes.
    """

    kind = "ode"

    order: int = eqx.field(static=True)
    scales: Float[Array, " variables"]
    """The size of each component of the state in the data."""
    hidden: tuple[str, ...] = eqx.field(static=True)
    """Those of `names` that were not measured."""

    @property
    def state_names(self) -> tuple[str, ...]:
        return self.basis.scope.variables[: self.order * len(self.names)]

    def __call__(
        self, t: ArrayLike, y: Float[Array, " variables"], args: Mapping[str, Any] | None = None
    ) -> Array:
        """dy/dt. `args` gives each input as a number or a function of time."""
        y = jnp.asarray(y)
        inputs = {
            name: value(t) if callable(value) else value for name, value in (args or {}).items()
        }
        return jnp.concatenate([y[len(self.names) :], self._right_side(y, t, inputs)])

    def simulate(
        self,
        x0: Any,
        t: Any,
        inputs: Mapping[str, Any] | None = None,
        *,
        solver: "diffrax.AbstractSolver | None" = None,
        key: PRNGKeyArray | None = None,
    ) -> Trajectory:
        """Integrate from `x0` at the first of the times `t`.

        Args:
            x0: The initial state, or a stack of them. For order 2, positions and then velocities.
            t: Increasing times.
            inputs: For each input, a number, a JAX function of time, its values at `t`, or a pair
                `(times, values)` that covers `t`. Samples are joined as `joins` says.
            solver: A diffrax solver. The default is `Tsit5`, and then a Rosenbrock method if the
                equations prove stiff or stick at a jump. One without an error estimate takes
                32,768 equal steps.
            key: A JAX key, for a random path under the noise that was found to drive the system.
                Without one the path follows the drift alone.

        Returns:
            `.states`, with one row for each time, and `.ok`. After a failure the rows are NaN, and
            `.reason` says why.
        """
        from .simulation import simulate

        return simulate(self, self.scales, x0, t, inputs, solver, key)

    def estimate(self, x: Any, t: Any = None, inputs: Mapping[str, Any] | None = None) -> Estimate:
        """The most likely states at each sample of any record, given all of its readings.

        The arguments are those of `discover`. `x` needs only the columns that were measured, and
        any other may be all NaN.

        Returns:
            `.states` and `.errors`, with one row for each time, laid out as `simulate` takes them,
            and the white `.residuals`. Several runs give a stack or a list of each.
        """
        return self._estimate(Dynamics(self.order), self.hidden, self.scales, x, t, inputs)

    def score(
        self, x: Any, t: Any = None, inputs: Mapping[str, Any] | None = None
    ) -> Float[Array, ""]:
        """The share of the derivatives in other data that the model explains (R²), one at best.

        It is measured in the weak form, so it stands noise and does not suffer from chaos. The
        result is the mean over equations, and the arguments are those of `discover`.
        """
        if self.hidden:
            raise ValueError(
                "score needs every state, and this model has hidden ones. Compare a simulation "
                "from estimate(x, t).states[0] with the data instead."
            )
        data = read(self._own_columns(x, t), t, self.names, self._measured_inputs(inputs), None)
        data = self._as_fitted(unwrapped(data)[0])
        with precision_for(self, data.runs) as precision:
            fit, record = precision.cast((self.fit, pack(data.runs, len(self.names))))
            form = prepare(record, self.order, False).form
            return precision.hand_back(
                _score(form, self.basis.anonymous, fit.coefficients, fit.parameters)
            )

    def _measured_inputs(self, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        return self._own_inputs(inputs)

    def _as_fitted(self, data: Measurements) -> Measurements:
        """With any variables that are worked out from the record."""
        return data


@program
def _score(
    form: WeakForm, basis: Basis, coefficients: Array, parameters: Array
) -> Float[Array, ""]:
    rows, used = form.rows(basis, parameters), jnp.any(coefficients != 0, axis=1, keepdims=True)
    predicted = coefficients.T @ jnp.where(used, rows.columns, 0)
    return jnp.mean(explained_share(rows.targets - predicted, rows.targets))
