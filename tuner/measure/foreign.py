"""Runs a CPU's bundle for its check, even if it was built for another processor."""

import sys
from dataclasses import replace
from typing import Any

from compiler.machine import PLAINEST
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.manifest import Manifest
from tilewright.processor import architecture
from tuner.building.packaging import cpu_features, machine_of, sources_of, with_binary_for
from tuner.building.toolchain import library_bytes
from tuner.measure.emulator import EmulatedEntry, can_emulate

MEASURED, EMULATED, NEVER_RUN = "measured here", "run under an emulator", "never run"


def runs_here(manifest: Manifest) -> bool:
    is_native = (manifest.architecture, manifest.system) == (architecture(), sys.platform)
    return is_native and cpu_features() >= set(manifest.features)


def findings(manifest: Manifest) -> dict[str, Any]:
    """What the manifest of a bundle that cannot run here should say of its check."""
    is_emulated = manifest.system == "linux" and can_emulate(manifest.architecture, manifest.features)
    return {"checked": EMULATED if is_emulated else NEVER_RUN}


def entry_for(bundle: Bundle) -> Entry:
    """If nothing can run its binary, its source, which is right under any flags, is built for what can run."""
    manifest, machine = bundle.manifest, machine_of(bundle.manifest.fields)
    if runs_here(manifest):
        return Entry(bundle)
    if can_emulate(manifest.architecture, manifest.features):
        if manifest.system == "linux":
            return EmulatedEntry(manifest, bundle.file("binary"))
        return EmulatedEntry(manifest, library_bytes(sources_of(bundle), replace(machine, system="linux")))
    shared = tuple(feature for feature in manifest.features if feature in cpu_features())
    return Entry(with_binary_for(bundle, replace(PLAINEST[architecture()], features=shared, system=sys.platform)))
