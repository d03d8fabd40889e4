"""The entry point for ODEs."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._edge import arguments
from .._edge.knowledge import Libraries, TermNames, TermValues, basis_and_prior
from .._edge.precision import is_traced, kernel, precision_for
from .._numerics.criteria import Criterion
from .._numerics.prior import Prior
from .._numerics.regression import Fit
from .._numerics.search import AbstractSearch, BestSubset
from .._numerics.thresholding import ThresholdSweep
from .._terms.basis import Basis
from .._terms.library import Polynomial, Scope
from .frame import Frame
from .mending import mend
from .model import ODEModel
from .reading import read
from .record import Record, pack
from .weak import WeakForm


@kernel(static=("order", "paper", "criterion"))
def _weak_fit(record, basis, prior, search, order, paper, criterion):
    frame = Frame.of(record, basis, order)
    form = WeakForm.of(frame, paper)
    return form.fit(prior, criterion, search), frame.channel_units[: len(frame.states)], form


def discover(
    x,
    t=None,
    *,
    library=Polynomial(3),
    names=None,
    order=1,
    inputs=None,
    criterion="slic",
    method="auto",
    search=None,
    weights=None,
    require=None,
    forbid=None,
    fix=None,
    known=None,
):
    method = arguments.one_of(method, arguments.METHODS, "method")
    order, criterion = arguments.derivative_order(order), arguments.criterion_from(criterion)
    search = arguments.search_from(
        search or (ThresholdSweep() if method == "paper" else BestSubset())
    )
    data = read(x, t, names, inputs, weights)
    velocities = tuple(f"{name}_t" for name in data.names) if order == 2 else ()
    variables = data.names + velocities + data.inputs
    arguments.require_distinct(variables)
    equations = tuple(f"{name}_{'t' * order}" for name in data.names)
    scope = Scope(variables, () if "t" in variables else ("t",))
    basis, prior = basis_and_prior(
        library, scope, list(zip(data.names, equations)), require, forbid, fix, known
    )
    with precision_for(data.runs, search, basis.captured()) as precision:
        record, prior = precision.cast((pack(data.runs, len(data.names)), prior))
        record, repairs = mend(record)
        fit, scales, form = _weak_fit(
            record, basis, prior, search, order, method == "paper", criterion
        )
        if method == "auto":
            from .joint import refine

            fit = refine(form, fit, prior, criterion)
        return precision.hand_back(
            ODEModel(fit, basis, equations, data.remarks, data.names, order, scales, repairs)
        )
