"""What the printer makes, and the flags that it is meant to be built with."""

from dataclasses import dataclass, field
from typing import Any

from compiler.machine import Machine


@dataclass(frozen=True)
class Generated:
    """An operator's `source` needs no other file. `header` is for programs that call it, and `manifest` for loaders."""

    source: str
    header: str
    manifest: dict[str, Any]
    host_source: str = ""  # C for the extern stages that run between a GPU's launches
    files: dict[str, bytes] = field(default_factory=dict, repr=False)  # a model's kernels and weights

    @property
    def units(self) -> dict[str, str]:
        """All of the C, by file name."""
        return {"kernel.c": self.source} | {n: text.decode() for n, text in self.files.items() if n.endswith(".c")}


def feature_flags(machine: Machine) -> list[str]:
    """The flags with which gcc and clang may use the machine's instruction sets, and no others."""
    if machine.has_hvx:
        # The pass that is left out merges unaligned loads, and reads past their end to do so.
        return ["-mcpu=hexagonv66", "-mhvx=v66", "-mhvx-length=128b", "-mllvm", "-hexagon-vector-combine=false"]
    if machine.architecture == "aarch64":
        extensions = "".join(f"+{feature}" for feature in machine.features if feature != "neon")
        return [f"-march=armv8.2-a{extensions}"] if extensions else []
    return [f"-m{feature}" for feature in machine.features if feature != "sse2"]
