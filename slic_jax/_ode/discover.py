"""The entry points for ODEs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data import arguments
from .._data.failure import require_success
from .._data.hidden import with_hidden
from .._data.layouts import LEAST_SAMPLES
from .._data.reading import Measurements, read
from .._data.record import pack
from .._pointwise.fitting import fit_points
from .._pointwise.points import paired
from .._runtime.modes import on_host
from .._runtime.precision import precision_for
from .._runtime.programs import program
from .._select.criteria import Criterion
from .._select.knowledge import Libraries, TermNames, TermValues, basis_and_prior
from .._select.prior import Task
from .._select.search import AbstractSearch
from .._terms.basis import Basis, bind
from .._terms.library import Library, Polynomial
from .clock import Clock
from .knowledge import Knowledge
from .model import ODEModel
from .pipeline import fit_record, fit_replicates, fit_with_knowledge, prepare
from .weak import WeakForm

_MOST_GIGABYTES = 16


@dataclass(frozen=True)
class Replicates:
    """An `x` for which `discover` gives a stack of models, in one compiled loop. Some may fail."""

    stack: np.ndarray


def _require_room(data: Measurements, terms: int, joint: bool) -> None:
    samples, states = sum(len(run.values) for run in data.runs), len(data.names)
    gigabytes = 8e-9 * (samples * (12 * terms + 90 * states**2 * joint) + 12 * states * terms**2)
    if gigabytes > _MOST_GIGABYTES:
        advice = "Use fewer samples or terms" + (', or method="weak".' if joint else ".")
        raise ValueError(
            f"x is too large: {samples:,} samples of {states} states with {terms} terms need about "
            f"{gigabytes:.0f} GB, and the limit is {_MOST_GIGABYTES}. {advice}"
        )


def discover(
    x: Any,
    t: Any = None,
    *,
    library: Libraries = Polynomial(3),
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
        library: The candidate terms, or a dict with a library for each state's equation.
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
    if not default and (knowledge.binding or knowledge.nonnegative):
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
    basis, prior = basis_and_prior(
        library, data.scope(order), list(zip(data.names, equations)), require, forbid, fix, known,
        parameters,
    )  # fmt: skip
    points = (
        None if derivatives is None else paired(data, derivatives, "derivatives", len(data.names))
    )
    _require_room(data, len(basis.terms), joint=default)
    states, offer = len(data.names), knowledge.offer(data, basis, prior, order) if default else None
    if stack is not None and offer is not None:
        raise ValueError("Replicates that need a contest are fitted one by one.")
    remarks = *data.remarks, *knowledge.contradictions(data), *knowledge.scales(data, offer)
    data = data._replace(remarks=remarks)
    given = data.runs, knowledge.initial, points, criterion, search, basis.captured()
    with precision_for(given) as precision:
        task = Task(basis.anonymous, precision.cast(prior), criterion, search)
        if points is not None:
            found, scales = fit_points(precision.cast(points), task, len(data.inputs))
            scales = on_host(scales)[:states]
        elif offer is not None:
            found, scales = fit_with_knowledge(data, knowledge, task, offer, order, precision)
        elif stack is None:
            record = precision.cast(pack(data.runs, states))
            found, scales = fit_record(record, task, order, method)
        else:
            stack = stack.reshape(len(stack), data.given, -1, states)[:, data.kept]
            stack, runs = precision.cast((stack, data.runs))
            steps = pack(runs, states).steps
            found, scales = fit_replicates(stack, runs, steps, Clock.of(steps, order), task, method)
        if stack is None:
            require_success(found.fit, basis, data)
        model = ODEModel.of(found, basis, equations, data, order, scales, hidden)
        return precision.hand_back(model)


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
