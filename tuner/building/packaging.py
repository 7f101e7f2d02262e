"""Puts a built kernel, with all that is needed to run, ship and rebuild it, into a bundle."""

import json
import sys
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from importlib import resources

from compiler.codegen import Generated
from compiler.machine import NEON, SSE2, Machine
from compiler.rewrites import approximations
from compiler.targets import TARGETS
from tilewright.bundle import Bundle
from tilewright.processor import architecture, features
from tilewright.runtime import Library
from tuner.building.cache import cached_binary
from tuner.building.toolchain import library_bytes
from tuner.records import Step, Task

_RUNTIME_SOURCE, _RUNTIME_HEADER, _GLUE = "tilewright_runtime.c", "tilewright_runtime.h", "python_glue.c"
_RUNTIME_BINARY = "tilewright_runtime.so"
# The runtime has to work on any processor of its architecture, if only to say what that processor lacks.
_PLAINEST = {machine.architecture: machine for machine in (SSE2, NEON)}


def make_bundle(code: Generated, schedule: Sequence[Step], task: Task, binary: bytes) -> bytes:
    """Bundle a kernel that has been built on this operating system."""
    target = TARGETS[code.manifest["target"]]
    source_name, binary_name = target.source_file, target.binary_file
    steps = ",".join(f"\n {json.dumps(step, sort_keys=True)}" for step in schedule)
    files = {
        "schedule.json": f"[{steps}\n]\n".encode(),
        source_name: code.source.encode(),
        "kernel.h": code.header.encode(),
        binary_name: binary,
        **{name: text.encode() for name, text in code.kernel_sources.items()},
    }
    description = {
        "kind": "operator",
        **code.manifest,
        "system": sys.platform,
        "definition": task.source,
        "params": task.params,
        "rewrites": task.rewrites,
        "approximations": approximations(schedule),
        "schedule": "schedule.json",
        "source": source_name,
        "header": "kernel.h",
        "binary": binary_name,
    }
    if target.has_thread_pool:
        files |= {f"runtime/{name}": text for name, text in _runtime_files(code.manifest["architecture"]).items()}
        roles = {"source": _RUNTIME_SOURCE, "header": _RUNTIME_HEADER, "binary": _RUNTIME_BINARY}
        description["runtime"] = {role: f"runtime/{name}" for role, name in roles.items()}
    if code.host_source:
        files |= {"host.c": code.host_source.encode(), "host.so": _host_binary(code.host_source)}
        description["host"] = {"source": "host.c", "binary": "host.so"}
    return Bundle.of(description, files).to_bytes()


def build_bundle(
    code: Generated, schedule: Sequence[Step], task: Task, machine: Machine, compiler: str | None = None
) -> bytes:
    """Build a kernel and bundle it, unchecked. Raises `BuildError`."""
    return make_bundle(code, schedule, task, library_bytes(code.units, machine, compiler))


def labelled(bundle: Bundle, schedule: Sequence[Step]) -> Bundle:
    """A stored bundle with the field `approximations`, which the earliest ones lack."""
    if "approximations" in bundle.manifest.fields:
        return bundle
    return bundle.updated(approximations=approximations(schedule))


def cpu_features() -> frozenset[str]:
    """What this processor can run. The loader decides, so the tuner never builds a kernel that it would refuse."""
    return features(Library(_runtime_files(architecture())[_RUNTIME_BINARY]))


@lru_cache(maxsize=8)
def _host_binary(source: str) -> bytes:
    """It is cached, since all of a job's candidates have the same extern stages."""
    return library_bytes({"host.c": source}, _PLAINEST[architecture()])


@cache
def _runtime_files(processor: str) -> dict[str, bytes]:
    native = resources.files("tilewright") / "native"
    sources = {name: (native / name).read_text("utf-8") for name in (_RUNTIME_SOURCE, _RUNTIME_HEADER, _GLUE)}
    files = {name: text.encode() for name, text in sources.items()}
    return files | {_RUNTIME_BINARY: helper_binary("runtime", sources, processor)}


def helper_binary(name: str, sources: dict[str, str], processor: str) -> bytes:
    build = partial(library_bytes, sources, _PLAINEST[processor])
    return cached_binary(f"{name}-{processor}", [sources, sys.platform], build)
