"""The saved format: the key under which each of a model's arrays is kept. See docs/saving.md."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._runtime.precision import namespace
from .._terms.notation import write_term

REQUIRED = object()


class Entry(NamedTuple):
    """An array in a file. It is saved for every model that has the attribute."""

    key: str
    attribute: str
    axes: str
    """Its shape, in `terms`, `equations`, `constants` and so on; other axes have any length."""
    default: Any
    """What fills it if a file lacks the key."""
    dtype: type = float
    by_name: bool = False
    """Whether it is written as {equation: {term: value}}, without its zeros."""


_TABLE = "terms equations"
ENTRIES = (
    Entry("coefficients", "fit.coefficients", _TABLE, REQUIRED, by_name=True),
    Entry("standard_errors", "fit.standard_errors", _TABLE, math.nan, by_name=True),
    Entry("constants.values", "fit.parameters", "constants", REQUIRED),
    Entry("constants.standard_errors", "fit.parameter_errors", "constants", 0),
    Entry("diagnostics.twins", "fit.twins", "constants", math.nan),
    Entry("ok", "fit.ok", "", True, bool),
    Entry("noise.measurement", "noise.measurement", "equations", math.nan),
    Entry("noise.process", "noise.process", "equations", 0),
    Entry("noise.squared", "noise.squared", "products equations", 0),
    Entry("joins", "joins", "inputs", 0, np.int32),
    Entry("scales", "scales", "states", 0),
    Entry("steps", "steps", "axes", REQUIRED),
    Entry("diagnostics.adequate", "fit.adequate", "equations", True, bool),
    Entry("diagnostics.faults", "fit.faults", "equations", 0, np.int32),
    Entry("diagnostics.unexplained", "fit.unexplained", "equations", math.nan),
    Entry("diagnostics.residual", "fit.residual", "equations", math.nan),
    Entry("diagnostics.rows", "fit.rows", "", math.inf),
    Entry("diagnostics.path", "fit.path", "counts equations", math.nan),
    Entry("diagnostics.toggle", "fit.rivals.toggle", _TABLE, math.inf),
    Entry("diagnostics.swap", "fit.rivals.swap", _TABLE, math.inf),
    Entry("diagnostics.substitute", "fit.rivals.substitute", _TABLE, 0, np.int32),
    Entry("diagnostics.runner_up", "fit.runner_up.support", _TABLE, False, bool),
    Entry("diagnostics.runner_up_rise", "fit.runner_up.rise", "", math.inf),
    Entry("diagnostics.lookalike", "fit.lookalike", _TABLE, 0, np.int32),
    Entry("diagnostics.likeness", "fit.likeness", _TABLE, 0),
    Entry("diagnostics.relations", "fit.relations", "relations terms", 0),
    Entry("diagnostics.stretches", "fit.stretches.factors", "stretches vectors vectors", 0),
    Entry("diagnostics.stretch_places", "fit.stretches.places", "columns", -1, np.int32),
    Entry("diagnostics.stretch_units", "fit.stretches.units", "columns", 0),
    Entry("diagnostics.filled", "repairs.filled", "", 0, np.int32),
    Entry("diagnostics.spikes", "repairs.spikes", "", 0, np.int32),
    Entry("diagnostics.dropped", "repairs.dropped", "", 0, np.int32),
    Entry("diagnostics.clipped", "repairs.clipped", "", 0, np.int32),
    Entry("diagnostics.gaps", "repairs.gaps", "", 0, np.int32),
    Entry("diagnostics.contrasts", "contrasts", "terms", math.inf),
    Entry("diagnostics.escaped", "escaped", "", 0),
)


def describe(model: Any, batch: bool) -> dict[str, Any]:
    """A model, or a stack of them, as the contents of a file."""
    if namespace(model) is not np:
        raise TypeError("A traced model cannot be saved. Return it from jit, vmap or grad first.")
    if len(set(model.equations)) < len(model.equations):
        raise ValueError(f"Cannot save two equations of one name: {', '.join(model.equations)}.")
    basis, replicates = model.basis, list(model.ok.shape)
    terms = [write_term(term, basis.scope) for term in basis.terms]
    document = {
        "kind": model.kind,
        **({"batch": batch, "replicates": replicates} if replicates else {}),
        "names": list(getattr(model, "names", basis.scope.variables)),
        "inputs": list(getattr(model, "inputs", ()) + getattr(model, "accelerations", ())),
        "order": getattr(model, "order", 1),
        "equations": list(model.equations),
        "terms": terms,
        "coefficients": None,
        "standard_errors": None,
        "constants": {
            "names": [parameter.name for parameter in basis.parameters],
            "bounds": list(map(list, basis.bounds)),
        },
        "noise": None,
    }
    if getattr(model, "hidden", ()):
        document["hidden"] = list(model.hidden)
    if model.kind == "pde":
        document["grid"] = list(map(_lists, model.grid))
        document["uneven"] = [None if isinstance(p, int) else list(p) for p in model.positions]
        document["boundary"] = model.sides and [
            [[side._asdict() for side in ends] for ends in axes] for axes in model.sides
        ]
    if model.kind == "kernel":
        document["sizes"] = model.sizes
    for entry in ENTRIES:
        if hasattr(model, entry.attribute.split(".")[0]):
            array = np.asarray(operator.attrgetter(entry.attribute)(model))
            value = _by_name(array, terms, model.equations) if entry.by_name else _lists(array)
            _put(document, entry.key, value)
    _put(document, "diagnostics.remarks", list(model.remarks))
    return document


def _lists(array: Any) -> Any:
    """Nested lists. JSON has no NaN or infinity, so those are spelt out."""
    array = np.asarray(array)
    cells, special = array.astype(object), ~np.isfinite(array)
    cells[special] = array[special].astype(str)
    return cells.tolist()


def _by_name(table: np.ndarray, terms: Sequence[str], equations: Sequence[str]) -> dict[str, dict]:
    return {
        equation: {term: _lists(cell) for term, cell in zip(terms, row) if cell.any()}
        for equation, row in zip(equations, np.moveaxis(table, (-1, -2), (0, 1)))
    }


def _put(document: dict[str, Any], key: str, value: Any) -> None:
    *groups, last = key.split(".")
    for group in groups:
        document[group] = document.get(group) or {}
        document = document[group]
    document[last] = value


def lookup(document: Mapping[str, Any], key: str, default: Any = REQUIRED) -> Any:
    """The value under a dotted key. Null means the same as absent."""
    step = lambda group, name: None if group is None else group.get(name)
    value = functools.reduce(step, key.split("."), document)
    if value is None and default is REQUIRED:
        raise ValueError(f"it lacks {key!r}")
    return default if value is None else value


def texts(document: Mapping[str, Any], key: str, default: Any = REQUIRED) -> tuple[str, ...]:
    value = lookup(document, key, default)
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{key!r} must be a list of texts")
    return tuple(value)


def numbers(value: Any, key: str, shape: Sequence[int | None], dtype: type = float) -> np.ndarray:
    """An array of the given shape, in which None allows any length."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        raise ValueError(f"{key!r} is not a regular array of numbers") from None
    # An empty list does not show the axes after it.
    if not array.size:
        array = array.reshape(*array.shape, *(n or 0 for n in shape[array.ndim :]))
    if len(shape) != array.ndim or any(n not in (None, m) for n, m in zip(shape, array.shape)):
        raise ValueError(f"{key!r} has shape {array.shape}, and the rest needs {tuple(shape)}")
    return array.astype(dtype)


def read_entry(
    document: Mapping[str, Any], entry: Entry, stack: tuple[int, ...], lengths: Mapping[str, int]
) -> np.ndarray:
    """An entry's array, with the axes of a `stack` of models first."""
    shape = (*stack, *(lengths.get(axis) for axis in entry.axes.split()))
    needed = entry.default is REQUIRED and 0 not in shape
    value = lookup(document, entry.key, REQUIRED if needed else None)
    if value is None:
        filler = 0 if entry.default is REQUIRED else entry.default
        return np.full([n or 0 for n in shape], filler, entry.dtype)
    if not entry.by_name:
        return numbers(value, entry.key, shape, entry.dtype)
    terms, equations = document["terms"], document["equations"]
    if set(value) != set(equations):
        raise ValueError(f"{entry.key!r} is for {list(value)}, but the equations are {equations}")
    table = np.zeros((*stack, len(terms), len(equations)), entry.dtype)
    for column, equation in enumerate(equations):
        for term, cell in value[equation].items():
            if term not in terms:
                raise ValueError(f"{entry.key!r} holds {term!r}, which is not among the terms")
            table[..., terms.index(term), column] = numbers(cell, entry.key, stack)
    return table
