"""Joins the bundles of several machines into one, with a ready library for each system."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import groupby
from pathlib import Path

from compiler.machine import FLEET, PLAINEST, Machine
from tilewright import BundleError, available_cores
from tilewright.bundle import Bundle, machine_folder
from tilewright.manifest import Manifest
from tuner.building.cmake import Sources, cmake_lists
from tuner.building.dispatcher import dispatcher_header, dispatcher_source
from tuner.building.packaging import sources_of
from tuner.building.toolchain import ZIG, clang_command, in_folder, run_build
from tuner.processes.nursery import Nursery

MEASUREMENT, COST_MODEL, GIVEN = "measurement", "cost model", "given schedule"

_RUNTIME = "runtime/tilewright_runtime.c", "runtime/tilewright_runtime.h"
_SHARED_FIELDS = "inputs", "outputs", "sizes", "state"


@dataclass(frozen=True)
class Member:
    name: str
    bundle: Bundle
    tuned: str  # what chose its schedule
    device: str | None  # the processor on which it was timed, if it was


def best_first(names: Sequence[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (-len(FLEET[name].features), name))


def joined(members: Sequence[Member]) -> Bundle:
    """The bundles must have the same names for their arguments. The first gives the fields that describe the whole."""
    first, order = members[0].bundle, best_first([member.name for member in members])
    manifests = {name: member.bundle.manifest for name in order for member in members if member.name == name}
    if len({repr(_interface(manifest)) for manifest in manifests.values()}) > 1:
        raise BundleError("the machines' kernels differ in their arguments or weights, so no bundle can hold them all")
    digest = sha256(" ".join(each.symbol for each in manifests.values()).encode()).hexdigest()
    symbol = f"{first.manifest.symbol.rpartition('_')[0]}_{digest[:8]}"
    buffers = {key: max(m.fields[key] for m in manifests.values()) for key in ("packed_bytes", "workspace_bytes")}

    files = {machine_folder(m.name) + name: content for m in members for name, content in m.bundle.entries().items()}
    parts = [Sources(FLEET[m.name], [machine_folder(m.name) + name for name in sources_of(m.bundle)]) for m in members]
    macros = {key.upper(): value for key, value in buffers.items()}
    header = dispatcher_header(first.file("header").decode(), first.manifest.symbol, symbol, ", ".join(order), macros)
    files |= {"kernel.c": dispatcher_source(symbol, manifests).encode(), "kernel.h": header.encode()}
    files |= {name: first.files[name] for name in _RUNTIME} | {"CMakeLists.txt": cmake_lists(symbol, parts)}
    files |= _libraries(files, parts)

    fields, folder = first.manifest.fields, machine_folder(members[0].name)
    used = [each for manifest in manifests.values() for each in manifest.fields.get("approximations", ())]
    description = {key: value for key, value in fields.items() if key not in ("checked", "runtime")} | {
        **{role: folder + fields[role] for role in ("schedule", "source", "binary")},
        **buffers,
        "symbol": symbol,
        "approximations": [each for n, each in enumerate(used) if each not in used[:n]],
        "machines": sorted(map(_described, members), key=lambda entry: order.index(str(entry["name"]))),
        "files": {fields["weights"]: first.manifest.weights_sha256} if first.manifest.is_model else {},
    }
    return replace(Bundle.of(description, files), weights=first.weights)


def _interface(manifest: Manifest) -> list[object]:
    return [manifest.weights_sha256, *(manifest.fields.get(key) for key in _SHARED_FIELDS)]


def _described(member: Member) -> dict[str, object]:
    fields = member.bundle.manifest.fields
    return {
        "name": member.name,
        **{key: fields[key] for key in ("architecture", "system", "features")},
        "tuned": member.tuned,
        "checked": fields.get("checked", "measured here"),
        "device": member.device,
    }


def _libraries(files: Mapping[str, bytes], parts: Sequence[Sources]) -> dict[str, bytes]:
    """Static archives, made by the compiler and with the flags that made the binaries which were checked."""

    def platform(part: Sources) -> tuple[str, str]:
        return part.machine.system, part.machine.architecture

    libraries = {}
    with closing(Nursery()) as nursery, ThreadPoolExecutor(available_cores()) as pool:

        def compiled(unit: tuple[str, Machine, str]) -> str:
            source, machine, output = unit
            run_build(in_folder(nursery.folder, [[*clang_command(machine), "-c", source, "-o", output]]), nursery)
            return output

        for name in (name for name in files if name.endswith((".c", ".h"))):
            Path(nursery.folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(nursery.folder, name).write_bytes(files[name])
        for (system, architecture), own in groupby(sorted(parts, key=platform), platform):
            plain = Sources(replace(PLAINEST[architecture], system=system), ["kernel.c", _RUNTIME[0]])
            units = [(source, part.machine) for part in (plain, *own) for source in part.files]
            objects = pool.map(compiled, [(*unit, f"{n}.o") for n, unit in enumerate(units)])
            archive, form = f"{system}-{architecture}.a", "darwin" if system == "darwin" else "gnu"
            run_build(
                in_folder(nursery.folder, [[str(ZIG), "ar", f"--format={form}", "rcsD", archive, *objects]]), nursery
            )
            libraries[f"lib/{system}-{architecture}/libkernel.a"] = (nursery.folder / archive).read_bytes()
    return libraries
