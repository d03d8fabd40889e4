"""Models as versioned JSON. Loading builds only the classes listed here and runs nothing."""

import dataclasses
import hashlib
import json
import math
import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._runtime.precision import is_traced, precision_for
from .._terms import expression
from .._terms.basis import Basis
from .._terms.scope import Parameter, Scope, Term

FORMAT = "slic_jax model"
VERSION = 1
_DTYPES = ("bool", "int32", "int64", "float32", "float64")


def _classes() -> dict[str, type]:
    """Every class that a file may name. Renaming one, or one of its fields, changes the format."""
    from .. import Batch, FunctionModel, KernelModel, MapModel, Model, ODEModel, PDEModel
    from .._data.mending import Repairs
    from .._select.moves import Rivals
    from .._select.result import Fit

    models = (Model, ODEModel, PDEModel, KernelModel, MapModel, FunctionModel, Batch)
    parts = (Fit, Rivals, Repairs, Basis, Term, Scope, Parameter, *expression.Expression.__args__)
    return {kind.__name__: kind for kind in (*models, *parts)}


def _encode(value: Any) -> Any:
    if is_traced(value):
        raise TypeError("A traced model cannot be saved. Return it from jit, vmap or grad first.")
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        array = np.asarray(value)
        # JSON has no NaN or infinity, so they are spelt out.
        data = [item if math.isfinite(item) else str(item) for item in array.ravel().tolist()]
        return {"class": "array", "dtype": array.dtype.name, "shape": array.shape, "data": data}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        names = getattr(value, "_fields", None) or [
            field.name for field in dataclasses.fields(value)
        ]
        fields = {name: getattr(value, name) for name in names}
        if isinstance(value, expression.UserCall):
            del fields["function"]
        return {"class": type(value).__name__} | {
            name: _encode(field) for name, field in fields.items()
        }
    return [_encode(item) for item in value] if isinstance(value, tuple) else value


def _digest(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest()


def save(model: Any, path: str | os.PathLike) -> None:
    encoded = _encode(model)
    text = json.dumps(
        {"format": FORMAT, "version": VERSION, "sha256": _digest(encoded), "model": encoded}
    )
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: the folder {target.parent} does not exist."
        )
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class _MissingFunction(Exception):
    pass


def _decode(value: Any, classes: Mapping[str, type], functions: Mapping[str, Callable]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, classes, functions) for item in value)
    if not isinstance(value, dict):
        return value
    if value["class"] == "array":
        dtype = _DTYPES[_DTYPES.index(value["dtype"])]
        return jnp.asarray(np.array(value["data"], dtype).reshape(value["shape"]))
    kind = classes[value["class"]]
    fields = {
        name: _decode(field, classes, functions) for name, field in value.items() if name != "class"
    }
    if kind is expression.Call and fields["function"] not in expression.FUNCTIONS:
        raise ValueError(f"unknown function {fields['function']!r}")
    if kind is expression.UserCall:
        if fields["name"] not in functions:
            raise _MissingFunction(fields["name"])
        fields["function"] = functions[fields["name"]]
    return kind(**fields)


def load(path: str | os.PathLike, functions: Mapping[str, Callable] | None = None) -> Any:
    """Read a model or a batch written by `save`.

    A file holds no code. If the library had `Function` terms, hand each function back by its name
    in `functions`.
    """
    contents = Path(path).read_bytes()
    try:
        document = json.loads(contents)
        if document["format"] != FORMAT:
            raise ValueError("its format is another")
        version = document["version"]
        if version == VERSION:
            if document["sha256"] != _digest(document["model"]):
                raise ValueError("its contents do not match their checksum")
            with precision_for() as precision:
                model = precision.hand_back(_decode(document["model"], _classes(), functions or {}))
            if model.coefficients.shape[-2:] != (len(model.terms), len(model.equations)):
                raise ValueError("its coefficients do not match its terms")
            return model
    except _MissingFunction as missing:
        raise ValueError(
            f"{path} uses your own function {missing.args[0]!r}, and files hold no code. "
            f"Hand it back: load(path, functions={{{missing.args[0]!r}: ...}})."
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged or is not a slic_jax model: {error}.") from error
    raise ValueError(
        f"{path} has format version {version!r}, newer than {VERSION}. Upgrade slic_jax to read it."
    )
