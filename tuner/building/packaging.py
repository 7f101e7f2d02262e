"""Puts a built kernel, with all that is needed to run, ship and rebuild it, into a bundle."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from importlib import resources
from typing import Any

from compiler.codegen import Generated
from compiler.machine import PLAINEST, Machine
from compiler.rewrites import approximations
from compiler.targets import TARGETS
from tilewright.bundle import Bundle
from tilewright.processor import architecture, features
from tilewright.runtime import Library
from tuner.building.cache import cached_binary
from tuner.building.cmake import Sources, cmake_lists
from tuner.building.toolchain import ZIG, library_bytes
from tuner.records import Step, Task

_RUNTIME_SOURCE, _RUNTIME_HEADER, _GLUE = "tilewright_runtime.c", "tilewright_runtime.h", "python_glue.c"
_RUNTIME_BINARY = "tilewright_runtime.so"


def make_bundle(code: Generated, schedule: Sequence[Step], task: Task, binary: bytes) -> bytes:
    target = TARGETS[code.manifest["target"]]
    source_name, binary_name = target.source_file, target.binary_file
    steps = ",".join(f"\n {json.dumps(step, sort_keys=True)}" for step in schedule)
    files = {
        "schedule.json": f"[{steps}\n]\n".encode(),
        binary_name: binary,  # for OpenCL the source takes its place
        source_name: code.source.encode(),
        "kernel.h": code.header.encode(),
        **{name: text.encode() for name, text in code.kernel_sources.items()},
        **code.built,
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
        machine = machine_of(code.manifest)
        files |= {
            f"runtime/{name}": text for name, text in _runtime_files(machine.architecture, machine.system).items()
        }
        files["CMakeLists.txt"] = cmake_lists(code.symbol, [Sources(machine, list(code.units))])
        description["system"] = machine.system
        roles = {"source": _RUNTIME_SOURCE, "header": _RUNTIME_HEADER, "binary": _RUNTIME_BINARY}
        description["runtime"] = {role: f"runtime/{name}" for role, name in roles.items()}
    if target.has_native_launcher and ZIG.exists():
        files["launcher.so"] = _launcher_binary()
        description["launcher"] = {"binary": "launcher.so", "architecture": architecture()}
    if code.host_source:
        files |= {"host.c": code.host_source.encode(), "host.so": _host_binary(code.host_source)}
        description["host"] = {"source": "host.c", "binary": "host.so"}
    return Bundle.of(description, files).to_bytes()


def build_bundle(
    code: Generated, schedule: Sequence[Step], task: Task, machine: Machine, compiler: str | None = None
) -> bytes:
    """Build a kernel and bundle it, unchecked. Raises `BuildError`. A GPU's model needs no building."""
    return make_bundle(code, schedule, task, b"" if machine.has_grid else library_bytes(code.units, machine, compiler))


def machine_of(manifest: Mapping[str, Any]) -> Machine:
    """As much of a CPU as a compiler needs to know."""
    plain = PLAINEST[manifest["architecture"]]
    return replace(plain, features=tuple(manifest["features"]), system=manifest.get("system", plain.system))


def sources_of(bundle: Bundle) -> dict[str, str]:
    names = [bundle.manifest.roles["source"], *(each["source"] for each in bundle.manifest.fields.get("kernels", ()))]
    return {name: bundle.files[name].decode() for name in names}


def with_binary_for(bundle: Bundle, machine: Machine) -> Bundle:
    """The same source, built for another CPU."""
    roles, runtime = bundle.manifest.roles, _runtime_files(machine.architecture, machine.system)[_RUNTIME_BINARY]
    files = bundle.files | {roles["binary"]: library_bytes(sources_of(bundle), machine), roles["runtime"]: runtime}
    needs = {"architecture": machine.architecture, "system": machine.system, "features": list(machine.features)}
    return Bundle.of(bundle.manifest.fields | needs, files)


def labelled(bundle: Bundle, schedule: Sequence[Step]) -> Bundle:
    """A stored bundle with the field `approximations`, which the earliest ones lack."""
    if "approximations" in bundle.manifest.fields:
        return bundle
    return bundle.updated(approximations=approximations(schedule))


@cache
def cpu_features() -> frozenset[str]:
    """What this processor can run. The loader decides, so the tuner never builds a kernel that it would refuse."""
    return features(Library(_runtime_files(architecture(), sys.platform)[_RUNTIME_BINARY]))


@lru_cache(maxsize=8)
def _host_binary(source: str) -> bytes:
    """It is cached, since all of a job's candidates have the same extern stages."""
    return library_bytes({"host.c": source}, replace(PLAINEST[architecture()], system=sys.platform))


@cache
def _launcher_binary() -> bytes:
    source = (resources.files("tilewright") / "native" / "cuda_launcher.c").read_text("utf-8")
    return helper_binary("launcher", {"launcher.c": source}, architecture())


@cache
def _runtime_files(processor: str, system: str = sys.platform) -> dict[str, bytes]:
    """The runtime has to work on any processor of its architecture, if only to say what that processor lacks."""
    native = resources.files("tilewright") / "native"
    sources = {name: (native / name).read_text("utf-8") for name in (_RUNTIME_SOURCE, _RUNTIME_HEADER, _GLUE)}
    files = {name: text.encode() for name, text in sources.items()}
    return files | {_RUNTIME_BINARY: helper_binary("runtime", sources, processor, system)}


def helper_binary(name: str, sources: dict[str, str], processor: str, system: str = sys.platform) -> bytes:
    build = partial(library_bytes, sources, replace(PLAINEST[processor], system=system))
    return cached_binary(f"{name}-{processor}", [sources, system], build)
