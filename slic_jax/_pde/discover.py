"""The entry point for PDEs."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp

from .._data import arguments
from .._runtime.modes import Mode, mode
from .._runtime.precision import is_traced, namespace, precision_for
from .._select.criteria import Criterion
from .._select.knowledge import Libraries, TermNames, TermValues, basis_and_prior
from .._select.prior import Task
from .._select.search import AbstractSearch
from .._terms.scope import Scope
from .model import PDEModel
from .reading import SPACE, read
from .routes import by_simulation, by_weak_form
from .tables import least_length
from .transport import default_library


def discover_pde(
    u: Any,
    t: Any = None,
    grid: Any = None,
    *,
    library: Libraries | None = None,
    names: Iterable[str] | None = None,
    order: int = 1,
    inputs: Mapping[str, Any] | None = None,
    boundary: Any = None,
    criterion: str | Criterion = "slic",
    method: str = "auto",
    search: AbstractSearch | None = None,
    require: TermNames = None,
    forbid: TermNames = None,
    fix: TermValues = None,
    known: TermValues = None,
) -> PDEModel:
    """Find the partial differential equations that a measured field obeys.

    The boundaries may be of any kind. Works under `jit`, `vmap` and `grad`, where unusable data
    gives NaN coefficients instead of an error.

    Args:
        u: The field, of shape (time, *space) or (time, *space, fields), or a list of such runs.
            A complex field becomes two real ones. NaN marks a missing or masked cell. An xarray
            `DataArray` or `Dataset` is read by the names of its axes, and needs no `t` or `grid`.
        t: A step or a vector of times, or a list with one of those for each run.
        grid: A tuple of one to three coordinate vectors, named x, y and z, or a list with one
            tuple for each run.
        library: The candidate terms, or a dict with a library for each equation. By default
            `Derivatives(Polynomial(3), order=4)`, with transport by any input that varies in space.
        names: The fields' names; u, v, w by default.
        order: 1 for u_t = …, or 2 for u_tt = ….
        inputs: Given fields by name. They enter the library and get no equation.
        boundary: In place of the boundaries read from the data, as for `PDEModel.simulate`.
        criterion: "slic", "aic", "aicc", "hqic", "bic", "kic", "bc", or a function of a
            `Candidate`.
        method: "auto" is the most accurate. "weak" stops after its first regression, and "paper" is
            the published pipeline.
        search: How sets of terms are proposed. `BestSubset()`, or `ThresholdSweep()` for "paper".
        require: Terms that must be in every equation, or a dict of them by equation.
        forbid: Terms that must not be, in the same form.
        fix: Given coefficients, such as `{"u": {"u_xx": 0.1}}`. Other terms are still sought.
        known: Whole equations, in the same form.
    """
    method = arguments.one_of(method, arguments.METHODS, "method")
    order = arguments.derivative_order(order)
    criterion, search = arguments.selection(criterion, search, method)
    data = read(u, t, grid, names, inputs)
    space = data.runs[0].axes[1:]
    scope = scope_of(data.names + data.inputs, len(space), order)
    equations = tuple(f"{name}_{'t' * order}" for name in data.names)
    library = default_library(data.names, data.varying) if library is None else library
    basis, prior = basis_and_prior(
        library, scope, list(zip(data.names, equations)), require, forbid, fix, known
    )
    for name, term in zip(basis.names, basis.terms):
        if term.derivative.count("t") >= order:
            raise ValueError(f"library: {name} is of as high an order in time as the left side.")
    with precision_for(data.runs, criterion, search, basis.captured()) as precision:
        task = Task(basis.anonymous, precision.cast(prior), criterion, search)
        short = min(run.values.shape[1] for run in data.runs) < least_length(order)
        simulated = short and order == 1 and method == "auto" and mode() is Mode.HOST
        fit, sides, remarks = (
            by_simulation(data, task, boundary, precision)
            if simulated
            else by_weak_form(data, task, boundary, precision, order, method)
        )
        if not is_traced(fit.ok) and not fit.ok:
            raise ValueError(
                "library: a term is not finite on this data, as log(u) or 1/u is not where u "
                "reaches zero."
            )
        grid = tuple(jnp.asarray(axis.coordinates, precision.dtype) for axis in space)
        steps = namespace(space).array([axis.step for axis in space], precision.dtype)
        model = PDEModel(
            fit, basis, equations, remarks + data.remarks, data.names, order,
            grid, jnp.asarray(steps), tuple(axis.positions for axis in space), sides,
        )  # fmt: skip
        return precision.hand_back(model)


def scope_of(variables: tuple[str, ...], dimensions: int, order: int) -> Scope:
    """The names that a PDE's terms may use: variables, coordinates and derivatives."""
    space = SPACE[:dimensions]
    arguments.require_distinct(variables)
    scope = Scope(variables, ("t", *space), "t" * (order - 1) + space)
    for name in variables:
        if name in scope.extras or name in scope.partials:
            raise ValueError(f"names: {name!r} already stands for a coordinate or a derivative.")
    return scope
