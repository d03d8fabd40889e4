"""The entry points for ODEs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data import arguments
from .._data.hidden import with_hidden
from .._data.layouts import LEAST_SAMPLES
from .._data.reading import read
from .._data.record import pack
from .._growth.growth import CUBIC
from .._pointwise.points import paired
from .._runtime.precision import precision_for
from .._runtime.programs import program
from .._select.criteria import Criterion
from .._select.knowledge import Libraries, TermNames, TermValues, basis_and_prior
from .._select.prior import Prior
from .._select.search import AbstractSearch
from .._terms.basis import Basis, bind
from .._terms.library import Library, Polynomial
from .._terms.scope import Scope
from .job import Job
from .knowledge import Knowledge
from .model import ODEModel
from .pipeline import prepare
from .weak import WeakForm
from .wider import Fitter, find_flow


@dataclass(frozen=True)
class Replicates:
    """An `x` for which `discover` gives a stack of models, in one compiled loop. Some may fail."""

    stack: np.ndarray


def discover(
    x: Any,
    t: Any = None,
    *,
    library: Libraries | None = None,
    names: Iterable[str] | None = None,
    order: int = 1,
    inputs: Mapping[str, Any] | None = None,
    criterion: str | Criterion = "slic",
    method: str = "auto",
    search: AbstractSearch | None = None,
    weights: Any = None,
    derivatives: Any = None,
    require: TermNames = None,
    forbid: TermNames = None,
    fix: TermValues = None,
    known: TermValues = None,
    parameters: Mapping[str, Sequence[float]] | None = None,
    hidden: int | Iterable[str] | None = None,
    initial: Mapping[str, Any] | None = None,
    nonnegative: bool = False,
    conserved: Iterable[str] | None = None,
) -> ODEModel:
    """Find the ordinary differential equations behind measured runs.

    Args:
        x: An array of shape `(time, states)`, `(time,)` or `(runs, time, states)`, a DataFrame, or
            a list of runs of any lengths. NaN marks a missing cell.
        t: The step, the sample times, or a list with one of those for each run. Dates and durations
            count in seconds. For a DataFrame it can name a column, and defaults to the index.
        library: The candidate terms, or a dict with a library for each state's equation. The
            default is the cubic, which `"auto"` grows if concrete data calls for other terms.
        names: A name for each state. The default is a DataFrame's columns, or x, y, z.
        order: 2 finds second derivatives from positions alone, with velocities such as `x_t` as
            variables of the library.
        inputs: Measured signals that enter the library and get no equation, by name. Each is a
            signal or a constant, or a list with one of those for each run.
        criterion: `"slic"`, `"aic"`, `"aicc"`, `"hqic"`, `"bic"`, `"kic"`, `"bc"`, or a function
            of a `Candidate` that returns its score.
        method: `"auto"` is the most accurate, `"weak"` the fastest, and `"paper"` the published
            pipeline.
        search: How the weak form picks terms. The default is `BestSubset()`, or `ThresholdSweep()`
            for `"paper"`. With `"auto"` that choice is only the starting point.
        weights: Relative inverse variances, for each run, sample or cell. Zero leaves data out.
        derivatives: Measured first derivatives, shaped like `x`. They are regressed on the library
            sample by sample, and `method` plays no part.
        require: Terms that must appear: `{"x": ["y"]}`, or a list for all equations.
        forbid: Terms that must not appear, in the same form.
        fix: Coefficients that are given: `{"v": {"x": -400}}`.
        known: Whole equations that are given: `{"x": "v"}` or `{"x": {"v": 1.0}}`. Their terms
            need not be in the library.
        parameters: Bounds for the unknown constants in `known`, which equations may share:
            `known={"S": "-b*S*I"}, parameters={"b": (0, 1)}`.
        hidden: The number or the names of states that were not measured. A column that is all NaN
            is one too.
        initial: Values that are known at the first time, `{"S": 762}`, or a list for the runs.
        nonnegative: The states are amounts, so none may fall where it is zero.
        conserved: Weighted sums that the equations must keep: `["S + I + R"]`.

    Returns:
        The model. Under `jit` or `vmap` unusable data gives `ok=False` and NaN coefficients;
        otherwise it raises an error that names the cause.
    """
    method = arguments.one_of(method, arguments.METHODS, "method")
    order = arguments.derivative_order(order)
    criterion, search = arguments.selection(criterion, search, method)
    if derivatives is not None and order != 1:
        raise ValueError(
            "derivatives are first derivatives, so order must be 1. Add the velocities to x as "
            "states."
        )
    stack = x.stack if isinstance(x, Replicates) else None
    data = read(x if stack is None else stack[0], t, names, inputs, weights, may_hide=True)
    data, hidden = with_hidden(data, hidden)
    knowledge = Knowledge.of(data, order, hidden, initial, nonnegative, conserved)
    default = method == "auto" and derivatives is None
    if not default and knowledge.given:
        raise ValueError(
            "Hidden states (or columns that are all NaN), initial, nonnegative and conserved need "
            'method="auto", without derivatives.'
        )
    if not default and derivatives is None and data.samples < LEAST_SAMPLES:
        raise ValueError(
            f"x is too short for method={method!r}: it has {data.samples} samples, and the least "
            f'is {LEAST_SAMPLES}. Use method="auto".'
        )
    equations = tuple(f"{name}_{'t' * order}" for name in data.names)
    points = (
        None if derivatives is None else paired(data, derivatives, "derivatives", len(data.names))
    )
    data = data._replace(remarks=(*data.remarks, *knowledge.contradictions(data)))
    job = Job(order, criterion, search, knowledge, data.inputs, points, stack)

    def bound(library: Libraries, scope: Scope) -> tuple[Basis, Prior]:
        names = list(zip(data.names, equations))
        return basis_and_prior(library, scope, names, require, forbid, fix, known, parameters)

    if library is None and (knowledge.given or parameters):
        library = CUBIC
    if stack is not None:
        return job.fitted(*bound(library or CUBIC, data.scope(order)), data, method)
    return find_flow(Fitter(bound, job.fitted, criterion), library, data, order, method, points)


class WeakRows(NamedTuple):
    """The linear problem `y ≈ theta @ coefficients`, in the user's units."""

    theta: Float[Array, "rows terms"]
    y: Float[Array, "rows equations"]
    terms: tuple[str, ...]
    window: Float[Array, ""]
    """The test function's full width, in samples."""


@program
def _weak_rows(form: WeakForm, basis: Basis) -> tuple:
    rows, width = form.rows(basis, jnp.zeros(0)), jnp.sum(form.windows.taps > 0) + 2
    return rows.columns.T, rows.targets.T, width.astype(rows.columns.dtype)


def weak_form(
    x: Any,
    t: Any = None,
    *,
    library: Library = Polynomial(3),
    names: Iterable[str] | None = None,
    order: int = 1,
    inputs: Mapping[str, Any] | None = None,
    window: str | int = "auto",
) -> WeakRows:
    """Project the data and the library on test functions, for use with `sparse_regression`.

    `window` is `"auto"` for the width that `discover` takes from the data, `"ssim"` for the paper's
    test functions and rule, or a full width of 5 to 121 samples for the paper's test functions.
    The other arguments are those of `discover`. Rows overlap, so they are not independent, and
    rows that lie outside the runs are zero.
    """
    order, half_width = arguments.derivative_order(order), None
    if isinstance(window, str):
        window = arguments.one_of(window, ("auto", "ssim"), "window")
    elif 5 <= window <= 121:
        half_width = (window - 1) / 2
    else:
        raise ValueError(f"window must be 'auto', 'ssim' or from 5 to 121 samples; got {window}.")
    data = read(x, t, names, inputs, None)
    basis = bind(library, data.scope(order))
    if basis.parameters:
        raise ValueError(
            "library has unknown parameters, so its columns are not fixed. Use discover."
        )
    with precision_for(data.runs, basis.captured()) as precision:
        record = precision.cast(pack(data.runs, len(data.names)))
        half_width = None if half_width is None else precision.dtype.type(half_width)
        form = prepare(record, order, window != "auto", half_width).form
        theta, y, width = precision.hand_back(_weak_rows(form, basis.anonymous))
    return WeakRows(theta, y, basis.names, width)
