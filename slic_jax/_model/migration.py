"""Files of format version 1, as documents of version 2. This is JSON to JSON, and never changes."""

import hashlib
import json
from typing import Any

import numpy as np

_KINDS = {
    "Model": "regression",
    "ODEModel": "ode",
    "MapModel": "map",
    "FunctionModel": "function",
    "PDEModel": "pde",
    "KernelModel": "kernel",
}
_DIAGNOSTICS = (
    "adequate", "unexplained", "residual", "rows", "path", "lookalike", "likeness", "relations",
)  # fmt: skip


def from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    model = _with_floats(document["model"])
    if document["sha256"] != hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest():
        raise ValueError("its contents do not match their checksum")
    batch = model["class"] == "Batch"
    model = model["stacked"] if batch else model
    fit, basis, kind = model["fit"], model["basis"], _KINDS[model["class"]]
    variables, order = basis["scope"]["variables"], model.get("order", 1)
    names, terms = model.get("names", variables), list(map(_term, basis["terms"]))

    def by_name(array: dict) -> dict[str, dict]:
        table = np.moveaxis(_array(array), (-1, -2), (0, 1)).tolist()
        return {name: dict(zip(terms, row)) for name, row in zip(model["equations"], table)}

    def lists(source: dict, *keys: str) -> dict[str, list]:
        return {key: _array(source[key]).tolist() for key in keys if key in source}

    new = {
        "format": document["format"],
        "version": 2,
        "kind": kind,
        "batch": batch,
        "replicates": fit["ok"]["shape"],
        "names": names,
        "inputs": variables[len(names) * (order if kind == "ode" else 1) :],
        "order": order,
        "equations": model["equations"],
        "terms": terms,
        "coefficients": by_name(fit["coefficients"]),
        "standard_errors": by_name(fit["standard_errors"]),
        "constants": {
            "names": [each["name"] for each in basis["parameters"]],
            "bounds": [[each["low"], each["high"]] for each in basis["parameters"]],
            "values": _array(fit["parameters"]).tolist(),
            "standard_errors": _array(fit["parameter_errors"]).tolist(),
        },
        "noise": None,
        **lists(fit, "ok"),
        **lists(model, "scales", "steps"),
        "diagnostics": {
            "remarks": model["remarks"],
            **lists(fit, *_DIAGNOSTICS),
            **lists(fit["rivals"], "toggle", "swap", "substitute"),
            **lists(model.get("repairs", {}), "filled", "spikes", "dropped"),
            **lists(model, "contrasts", "escaped"),
        },
    }
    if kind == "pde":
        new["grid"] = [_array(axis).tolist() for axis in model["grid"]]
        new["uneven"] = [each if isinstance(each, list) else None for each in model["positions"]]
    if kind == "kernel":
        new["sizes"] = model["sizes"]
    return new


def _with_floats(value: Any, key: str = "", floating: bool = False) -> Any:
    """The value as it was written and summed: other programs rewrite 1.0 as 1."""
    if isinstance(value, dict):
        data = ("data",) if str(value.get("dtype")).startswith("float") else ()
        return {
            k: _with_floats(v, k, k in ("value", "low", "high", *data)) for k, v in value.items()
        }
    if isinstance(value, list):
        uneven = lambda item: key == "positions" and isinstance(item, list)
        return [_with_floats(item, "", floating or uneven(item)) for item in value]
    return float(value) if floating and isinstance(value, int) else value


def _array(array: dict) -> np.ndarray:
    return np.array(array["data"], object).reshape(array["shape"])


def _term(term: dict) -> str:
    text = _text(term["product"])
    return f"({text})_{term['derivative']}" if term["derivative"] else text


def _text(node: dict) -> str:
    """A tree as text, with every part in brackets and every name in backticks."""
    name = f"`{node.get('name', '').replace('`', '``')}`"
    match node["class"]:
        case "Symbol":
            return name
        case "Number":
            return repr(node["value"])
        case "Call":
            return f"{node['function']}({_text(node['argument'])})"
        case "UserCall":
            return f"{name}({', '.join(map(_text, node['arguments']))})"
        case "Power":
            return f"({_text(node['base'])})**({_text(node['exponent'])})"
        case "Sum":
            return "".join(f"{'+' if s > 0 else '-'}({_text(part)})" for s, part in node["parts"])
    return "1*1" + "".join(f"*({_text(base)})**{power}" for base, power in node["factors"])
