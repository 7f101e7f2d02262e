"""Puts a built kernel, with all that is needed to run, ship and rebuild it, into a bundle."""

import contextlib
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib import resources
from pathlib import Path

from compiler.codegen import Generated
from compiler.machine import NEON, SSE2, Machine
from tilewright.bundle import Bundle
from tuner.records import Step, Task
from tuner.toolchain import build_library

_RUNTIME_SOURCE, _RUNTIME_HEADER, _GLUE = "tilewright_runtime.c", "tilewright_runtime.h", "python_glue.c"
_RUNTIME_BINARY = "tilewright_runtime.so"
# The runtime has to work on any processor of its architecture, if only to say what that processor lacks.
_PLAINEST = {machine.architecture: machine for machine in (SSE2, NEON)}


def make_bundle(code: Generated, schedule: Sequence[Step], task: Task, binary: bytes) -> bytes:
    """Bundle a kernel that has been built on this operating system."""
    runtime = {f"runtime/{name}": content for name, content in _runtime_files(code.manifest["architecture"]).items()}
    description = {
        **code.manifest,
        "kind": "operator",
        "system": sys.platform,
        "definition": task.source,
        "params": task.params,
        "rewrites": task.rewrites,
        "schedule": "schedule.json",
        "source": "kernel.c",
        "header": "kernel.h",
        "binary": "kernel.so",
        "runtime": {
            "source": f"runtime/{_RUNTIME_SOURCE}",
            "header": f"runtime/{_RUNTIME_HEADER}",
            "binary": f"runtime/{_RUNTIME_BINARY}",
        },
    }
    steps = ",".join(f"\n {json.dumps(step, sort_keys=True)}" for step in schedule)
    files = {
        "schedule.json": f"[{steps}\n]\n".encode(),
        "kernel.c": code.source.encode(),
        "kernel.h": code.header.encode(),
        "kernel.so": binary,
    }
    return Bundle.of(description, files | runtime).to_bytes()


def build_bundle(
    code: Generated, schedule: Sequence[Step], task: Task, machine: Machine, compiler: str | None = None
) -> bytes:
    """Build a kernel and bundle it, unchecked. Raises `BuildError`."""
    return make_bundle(
        code, schedule, task, _build({"kernel.c": code.source, "kernel.h": code.header}, machine, compiler)
    )


def _build(sources: dict[str, str], machine: Machine, compiler: str | None = None) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        library = Path(folder, "library.so")
        build_library(sources, library, machine, compiler)
        return library.read_bytes()


@cache
def _runtime_files(architecture: str) -> dict[str, bytes]:
    native = resources.files("tilewright") / "native"
    sources = {name: (native / name).read_text("utf-8") for name in (_RUNTIME_SOURCE, _RUNTIME_HEADER, _GLUE)}
    files = {name: text.encode() for name, text in sources.items()}
    return files | {_RUNTIME_BINARY: _runtime_binary(sources, architecture)}


def _runtime_binary(sources: dict[str, str], architecture: str) -> bytes:
    """Built once and kept in the user's cache, behind its own hash. The cache may be missing, read-only or corrupt."""
    key = hashlib.sha256(json.dumps([sources, sys.platform]).encode()).hexdigest()[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilewright")
    cached = folder / f"runtime-{architecture}-{key}"
    with contextlib.suppress(OSError):
        content = cached.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    binary = _build(sources, _PLAINEST[architecture])
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        cached.write_bytes(hashlib.sha256(binary).digest() + binary)
    return binary
