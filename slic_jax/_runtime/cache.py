"""Compiled programs on disk, so that a later process neither traces nor compiles them.

JAX's own cache is a global setting and is keyed by the traced program, so it would leave the
tracing to be paid again. This one holds JAX's serialised executables, keyed by the arguments'
types. Any failure here costs only time.
"""

import contextlib
import hashlib
import io
import os
import pickle
import platform
import sys
import uuid
from pathlib import Path
from types import FunctionType
from typing import Any

import equinox as eqx
import jax
import jaxlib.version
import numpy as np
from jax.experimental import serialize_executable
from platformdirs import user_cache_path

_MOST_BYTES = 2**28
_VERSIONED = {"slic_jax", "jax", "jaxlib", "equinox", "numpy", "builtins"}
_DIGEST_BYTES = 32


def _folder() -> Path | None:
    """None if the cache is turned off, or if anyone else could put code in it."""
    setting = os.environ.get("SLIC_JAX_CACHE")
    if setting is not None and setting.lower() in ("", "0", "off"):
        return None
    folder = Path(setting) if setting else user_cache_path("slic_jax")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder if _is_private(folder.stat()) else None


def _is_private(status: os.stat_result) -> bool:
    # Windows has no such mode bits, and keeps a profile's folders private itself.
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _installation() -> bytes:
    """All that a program depends on besides its arguments: the code, and the processor."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    facts = (
        sys.version, jax.__version__, jaxlib.version.__version__, eqx.__version__, np.__version__,
        platform.machine(), np._core._multiarray_umath.__cpu_features__,  # pyright: ignore
        [hashlib.sha256(p.read_bytes()).digest() for p in sources],
    )  # fmt: skip
    return repr(facts).encode()


# Read on import, as the files may be upgraded while this process still runs the old code.
_INSTALLATION = _installation()


class _KeyPickler(pickle.Pickler):
    """Refuses a user's own code, which may have changed by the next process."""

    def reducer_override(self, obj: Any) -> Any:
        owner = obj if isinstance(obj, type | FunctionType) else type(obj)
        if owner.__module__.partition(".")[0] not in _VERSIONED:
            raise pickle.PicklingError(f"{owner} is not versioned")
        return NotImplemented


def entry_for(signature: Any, device: Any) -> Path | None:
    """Where the program with this signature is kept, or None if it cannot be."""
    with contextlib.suppress(Exception):
        pickler = _KeyPickler(key := io.BytesIO())
        pickler.fast = True  # Equal values must give equal bytes, shared or not.
        pickler.dump((signature, os.environ.get("XLA_FLAGS")))
        pickler.dump((device.id, device.device_kind, device.client.platform_version))
        name = hashlib.sha256(_INSTALLATION + key.getvalue()).hexdigest()
        return (folder := _folder()) and folder / f"{name}.program"


def fetch(entry: Path, device: Any) -> tuple[jax.stages.Compiled, Any] | None:
    """The program and the description of its results, if the entry is there and whole."""
    with contextlib.suppress(Exception):
        contents = entry.read_bytes()
        digest, body = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
        if _is_private(entry.stat()) and digest == _digest(entry, body):
            serialised, results = pickle.loads(body)
            with contextlib.suppress(OSError):
                entry.touch()
            load = serialize_executable.deserialize_and_load
            return load(*serialised, backend=device.client, execution_devices=[device]), results


def store(entry: Path, compiled: jax.stages.Compiled, results: Any) -> None:
    """Write the entry whole or not at all, then drop those longest unused if there are too many."""
    with contextlib.suppress(Exception):
        body = pickle.dumps((serialize_executable.serialize(compiled), results))
        draft = entry.with_stem(uuid.uuid4().hex)
        draft.touch(0o600)
        draft.write_bytes(_digest(entry, body) + body)
        draft.replace(entry)
        held, kept = 0, [(path.stat(), path) for path in entry.parent.glob("*.program")]
        for status, path in sorted(kept, key=lambda each: -each[0].st_mtime):
            held += status.st_size
            if held > _MOST_BYTES:
                path.unlink()


def _digest(entry: Path, body: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + body).digest()
