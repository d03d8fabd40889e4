"""The entry points for aggregation kernels."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._data import arguments
from .._runtime.precision import is_traced, namespace, precision_for
from .._runtime.programs import program
from .._select.criteria import Criterion
from .._select.prior import Prior, Task
from .._select.search import AbstractSearch
from .._terms.library import Library
from .free_rates import fit_free_rates
from .model import KernelModel
from .record import LEAST_SIZES, Record, read
from .selection import Finding, Selector
from .table import fit_table
from .terms import kernel_basis
from .trajectory_fit import fit_trajectories
from .weak import fit_weak

MOST_TABLE_SIZES = 500
_FITTERS = {"auto": fit_trajectories, "weak": fit_weak, "paper": fit_free_rates}


def _selector(
    sizes: int,
    fractal_dimension: Sequence[float],
    criterion: str | Criterion,
    method: str,
    library: str | Library | None,
    search: AbstractSearch | None,
) -> Selector:
    paper = method == "paper"
    criterion, search = arguments.selection(criterion, search, method)
    basis = kernel_basis(library or ("components" if paper else "all"), fractal_dimension)
    every = np.ones((1, len(basis.terms)))
    prior = Prior(allowed=every > 0, required=every < 0, fixed=0 * every, degrees=basis.degrees)
    return Selector(Task(basis, prior, criterion, search), sizes, by_evidence=not paper)


def _in_units(finding: Finding, selector: Selector, unit: Array, usable: Array) -> Finding:
    fit = finding.fit.in_units(unit / selector.units(unit.dtype)[:, None])
    return finding._replace(fit=fit.failing_unless(usable))


@program(static=("method",))
def _discover(record: Record, selector: Selector, method: str) -> Finding:
    scaled, unit = record.scaled()
    return _in_units(_FITTERS[method](scaled, selector), selector, unit, record.usable)


@program
def _regress(table: Array, weights: Array | None, selector: Selector) -> Finding:
    unit = jnp.nanmax(jnp.abs(table))
    return _in_units(fit_table(table / unit, weights, selector), selector, unit, jnp.isfinite(unit))


def _model(finding: Finding, selector: Selector, remarks: tuple[str, ...]) -> KernelModel:
    fit, contrasts, escaped = finding
    if not is_traced(fit.ok) and not fit.ok:
        raise ValueError(
            "No kernel could be fitted: a term of library is not finite at some pair of sizes, "
            "or the data is nothing like aggregation."
        )
    return KernelModel(fit, selector.basis, ("K",), remarks, contrasts, escaped, selector.sizes)


def discover_kernel(
    n: Any,
    t: Any,
    *,
    bins: Any = None,
    fractal_dimension: Sequence[float] = (1.5, 3.0),
    criterion: str | Criterion = "slic",
    method: str = "auto",
    library: str | Library | None = None,
    search: AbstractSearch | None = None,
) -> KernelModel:
    """Find the aggregation kernel, and the clusters' fractal dimension, behind size distributions.

    Args:
        n: Concentrations of 1-mers, 2-mers and so on, of shape `(time, sizes)`, or a list of runs.
            NaN marks a missing value.
        t: The time step, the times of the frames, or a list with one of those for each run.
        bins: If each column of `n` is the sum over a bin of sizes, the bins' edges. Column b holds
            the sizes from `bins[b]` up to, but not including, `bins[b + 1]`.
        fractal_dimension: The bounds of `df`.
        criterion: `"slic"`, another criterion's name, or a function of a `Candidate`.
        method: `"auto"` fits the trajectories and is the most accurate. `"weak"` regresses mass
            balances and is the fastest. `"paper"` estimates every K_ij and then regresses on them.
        library: `"mechanisms"` (constant, brownian, shear, sedimentation), `"components"` (the SLIC
            paper's; the default of `"paper"`), `"all"` (the default otherwise), or `Terms` in the
            sizes `i` and `j`, the radii `a` and `b`, `df` and the mechanisms' names.
        search: `BestSubset()` by default, and `ThresholdSweep()` for `"paper"`.
    """
    method = arguments.one_of(method, arguments.METHODS, "method")
    if bins is not None and method != "auto":
        raise ValueError(f'bins needs method="auto": "{method}" works on every size.')
    record, remarks = read(n, t, bins)
    selector = _selector(record.n.shape[-1], fractal_dimension, criterion, method, library, search)
    with precision_for(record, selector, selector.basis.captured()) as precision:
        finding = precision.hand_back(_discover(*precision.cast((record, selector)), method))
    return _model(finding, selector, remarks)


def _checked_weights(weights: Any, table: Any) -> Any:
    weights = arguments.numbers(weights, "weights")
    if weights.shape != table.shape:
        raise ValueError(
            f"weights must have the shape {table.shape} of table; got {weights.shape}."
        )
    arguments.require_finite(weights, "weights")
    if not is_traced(weights) and (weights < 0).any():
        raise ValueError(f"weights[{arguments.first_index(weights < 0)}] is negative.")
    return weights


def regress_kernel(
    table: Any,
    *,
    weights: Any = None,
    fractal_dimension: Sequence[float] = (1.5, 3.0),
    criterion: str | Criterion = "slic",
    method: str = "auto",
    library: str | Library | None = None,
    search: AbstractSearch | None = None,
) -> KernelModel:
    """Find the formula behind a table of rates. The other options are those of `discover_kernel`.

    Args:
        table: A square array whose element `[i - 1, j - 1]` is K_ij, or NaN if that is unknown.
            K_ij and K_ji are averaged.
        weights: One over each rate's variance, up to a common factor. Without them, the way that
            the noise grows with the rate is learnt from the residuals.
        method: `"auto"`, or `"paper"` for the paper's library and search.
    """
    method = arguments.one_of(method, ("auto", "paper"), "method")
    table = arguments.numbers(table, "table")
    if table.ndim != 2 or not LEAST_SIZES <= len(table) == table.shape[1] <= MOST_TABLE_SIZES:
        raise ValueError(
            f"table must be square, with {LEAST_SIZES} to {MOST_TABLE_SIZES} sizes; "
            f"it has shape {table.shape}."
        )
    arguments.require_finite(table, "table", holes_allowed=True)
    weights = None if weights is None else _checked_weights(weights, table)
    if namespace(table, weights) is np:
        known = (table > 0) & (True if weights is None else weights > 0)
        if (count := np.triu(known | known.T).sum()) < LEAST_SIZES:
            raise ValueError(f"table has {count} positive rates to fit, and needs {LEAST_SIZES}.")
    selector = _selector(len(table), fractal_dimension, criterion, method, library, search)
    with precision_for(table, weights, selector, selector.basis.captured()) as precision:
        finding = precision.hand_back(_regress(*precision.cast((table, weights, selector))))
    return _model(finding, selector, ())
