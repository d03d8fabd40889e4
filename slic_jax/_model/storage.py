"""Write and read saved documents: their version, their checksum and their layout as text."""

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .migration import from_version_1

FORMAT = "slic_jax model"
VERSION = 2
_SUMMED = ("kind", "names", "inputs", "order", "equations", "terms", "coefficients", "constants")


def _checksum(document: dict[str, Any]) -> str:
    """Of what defines the equations, whatever the order of keys and the spelling of numbers."""
    number = lambda text: float(text) + 0.0  # Adding zero drops the sign of −0.
    text = json.dumps([document.get(key) for key in _SUMMED])
    plain = json.loads(text, parse_int=number, parse_float=number)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON with a line for each key, and each array on one line."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value, allow_nan=False)
    inner = indent + "  "
    lines = (f"{inner}{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def write(contents: dict[str, Any], path: str | os.PathLike) -> None:
    """Replace the file whole or not at all."""
    document = {"format": FORMAT, "version": VERSION, **contents, "sha256": _checksum(contents)}
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: the folder {target.parent} does not exist."
        )
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(_laid_out(document) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def blaming(path: str | os.PathLike) -> Iterator[None]:
    """Report whatever goes wrong with a file's contents as damage to that file."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as e:
        cause = f"it lacks {e}" if isinstance(e, KeyError) else str(e).rstrip(".")
        raise ValueError(f"{path} is damaged or is not a slic_jax model: {cause}.") from e


def read(path: str | os.PathLike) -> dict[str, Any]:
    """The document in a file, in the current version."""
    contents = Path(path).read_bytes()
    with blaming(path):
        try:
            # Some programs write −0.0 as -0, and version 1 summed its sign.
            document = json.loads(contents, parse_int=lambda n: -0.0 if n == "-0" else int(n))
        except json.JSONDecodeError as error:
            raise ValueError(f"it is cut short or is not JSON ({error})") from error
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(f"its format is not {FORMAT!r}")
        version = document["version"]
        if type(version) not in (int, float) or version % 1:
            raise ValueError(f"its version, {version!r}, is not a whole number")
        if version < 1:
            raise ValueError(f"its version, {version}, is older than the first, which is 1")
        if version == 1:
            return from_version_1(document)
        if version == VERSION:
            if document.get("sha256") not in (None, _checksum(document)):
                raise ValueError(
                    "its equations do not match their checksum. If you edited them, delete the "
                    "key 'sha256'"
                )
            return document
    raise ValueError(
        f"{path} has format version {version}, newer than {VERSION}. Upgrade slic_jax to read it."
    )
