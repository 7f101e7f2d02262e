"""Small binaries that are built once, and kept in the user's cache."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path


def cached_binary(name: str, made_from: object, build: Callable[[], bytes]) -> bytes:
    """The cache may be missing, read-only or corrupt, so each file starts with the hash of the rest."""
    key = hashlib.sha256(json.dumps(made_from).encode()).hexdigest()[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilewright")
    cached = folder / f"{name}-{key}"
    with contextlib.suppress(OSError):
        content = cached.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    binary = build()
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        cached.write_bytes(hashlib.sha256(binary).digest() + binary)
    return binary
