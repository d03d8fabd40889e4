"""Build a model of any kind from a saved file. Nothing in the file is run."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._aggregation.model import KernelModel
from ._aggregation.terms import kernel_basis
from ._batch.result import Batch
from ._data.arguments import derivative_order, one_of, require_distinct
from ._model import storage
from ._model.model import Model
from ._model.schema import ENTRIES, lookup, numbers, read_entry, texts
from ._noise.levels import pairs
from ._ode.delay_model import DelayModel
from ._ode.mass import ImplicitModel
from ._ode.model import ODEModel
from ._pde.boundary import Boundary, Side, checked
from ._pde.discover import scope_of
from ._pde.model import PDEModel
from ._pointwise.lags import LaggedModel
from ._pointwise.model import FunctionModel, MapModel
from ._runtime.precision import precision_for
from ._terms.basis import Basis
from ._terms.notation import read_term
from ._terms.scope import Scope, bounded

_CLASSES = {c.kind: c for c in (Model, ODEModel, MapModel, FunctionModel, PDEModel, KernelModel)}
_CLASSES |= {c.kind: c for c in (DelayModel, ImplicitModel, LaggedModel)}
_UNJUDGED = "The file held no diagnostics, so adequacy and close rivals are unknown."


class _MissingFunction(Exception):
    pass


def load(path: str | os.PathLike, functions: Mapping[str, Callable] | None = None) -> Any:
    """Read a model or a batch written by `save`, in this version or an earlier one.

    A file holds no code. If the library had `Function` terms, hand each function back by its name
    in `functions`.
    """

    def function(name: str) -> Callable:
        if functions is None or name not in functions:
            raise _MissingFunction(name)
        return functions[name]

    document = storage.read(path)
    try:
        with storage.blaming(path), precision_for() as precision:
            model = precision.hand_back(_model(document, function))
    except _MissingFunction as missing:
        raise ValueError(
            f"{path} uses your own function {missing.args[0]!r}, and files hold no code. "
            f"Hand it back: load(path, functions={{{missing.args[0]!r}: ...}})."
        ) from None
    return Batch(model) if document.get("batch") else model


def _model(document: dict[str, Any], function: Callable[[str], Callable]) -> Model:
    kind = one_of(lookup(document, "kind"), _CLASSES, "its kind")
    names, equations = texts(document, "names"), texts(document, "equations")
    require_distinct(equations)
    order = derivative_order(lookup(document, "order", 1))
    stack = tuple(numbers(lookup(document, "replicates", []), "replicates", [None], int).tolist())
    if document.get("batch") and not stack:
        raise ValueError("it is a batch, but lacks 'replicates'")
    if kind in ("ode", "map", "pde") and len(names) != len(equations):
        raise ValueError(f"it has {len(names)} names for {len(equations)} equations")
    basis = _basis(document, _scope(document, kind, names, order), function)
    judged = document.get("diagnostics") is not None
    fields = {
        "basis": basis,
        "equations": equations,
        "names": names,
        "order": order,
        "hidden": texts(document, "hidden", ()),
        "remarks": texts(document, "diagnostics.remarks", () if judged else (_UNJUDGED,)),
        "sizes": int(lookup(document, "sizes", 0)),
        **(_grid(document, stack) if kind == "pde" else {}),
    }
    lengths = {
        "terms": len(basis.terms),
        "counts": len(basis.terms) + 1,
        "equations": len(equations),
        "constants": len(basis.parameters),
        "names": len(names),
        "inputs": len(texts(document, "inputs", ())),
        "states": order * len(names),
        "products": pairs(order * len(names)).shape[1],
        "axes": len(fields.get("grid", ())),
    }
    entries = {entry.attribute: entry for entry in ENTRIES}

    def build(part: Any, attribute: str) -> Any:
        """The value of an attribute whose type is `part`."""
        if attribute in fields:
            return fields[attribute]
        if attribute in entries:
            return read_entry(document, entries[attribute], stack, lengths)
        kinds = {name: each.annotation for name, each in inspect.signature(part).parameters.items()}
        return part(**{n: build(kind, f"{attribute}.{n}".lstrip(".")) for n, kind in kinds.items()})

    model = build(_CLASSES[kind], "")
    pointers = np.array([model.fit.rivals.substitute, model.fit.lookalike])
    if np.any((pointers < 0) | (pointers >= len(basis.terms))):
        raise ValueError("its diagnostics point to terms that it does not have")
    return model


def _scope(document: dict[str, Any], kind: str, names: tuple[str, ...], order: int) -> Scope:
    inputs = texts(document, "inputs", ())
    match kind:
        case "regression":
            return Scope(names)
        case "pde":
            return scope_of(names + inputs, len(lookup(document, "grid")), order)
        case "kernel":
            if texts(document, "constants.names") != ("df",):
                raise ValueError("a kernel's one constant must be df")
            return kernel_basis("mechanisms", lookup(document, "constants.bounds")[0]).scope
    return Scope.of_states(names, inputs, order)


def _basis(document: dict[str, Any], scope: Scope, function: Callable[[str], Callable]) -> Basis:
    constants = texts(document, "constants.names", ())
    require_distinct(scope.variables + constants)
    bounds = lookup(document, "constants.bounds", [])
    bounds = numbers(bounds, "constants.bounds", (len(constants), 2))
    terms = tuple(read_term(text, scope, constants, function) for text in texts(document, "terms"))
    if not terms or len(set(terms)) < len(terms):
        raise ValueError("its terms must be one or more, and all different")
    return Basis(terms, scope, tuple(map(bounded, constants, bounds.tolist())))


def _grid(document: dict[str, Any], stack: tuple[int, ...]) -> dict[str, Any]:
    grid = [numbers(axis, "grid", (*stack, None)) for axis in lookup(document, "grid")]
    uneven = lookup(document, "uneven", [None] * len(grid))
    if len(uneven) != len(grid):
        raise ValueError("'uneven' must have an entry for each axis of 'grid'")
    positions = (
        n if given is None else tuple(numbers(given, "uneven", (n,)).tolist())
        for n, given in zip((axis.shape[-1] for axis in grid), uneven)
    )
    return {
        "grid": tuple(grid),
        "positions": tuple(positions),
        "sides": _sides(document, len(grid)),
    }


def _sides(document: dict[str, Any], axes: int) -> Boundary | None:
    if (given := lookup(document, "boundary", None)) is None:
        return None
    if np.shape(given) != (len(document["names"]), axes, 2):
        raise ValueError("'boundary' must have two ends for each axis of each field")
    side = lambda end: Side(lookup(end, "kind"), float(lookup(end, "offset")))
    return checked(tuple(tuple((side(low), side(high)) for low, high in own) for own in given))
