"""What the printer makes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Generated:
    """An operator's `source` needs no other file. `header` is for programs that call it, and `manifest` for loaders."""

    source: str
    header: str
    manifest: dict[str, Any]
    host_source: str = ""  # C for the extern stages that run between a GPU's launches
    files: dict[str, bytes] = field(default_factory=dict, repr=False)  # the sources of a model's kernels

    @property
    def units(self) -> dict[str, str]:
        """All of the C, by file name."""
        return {"kernel.c": self.source} | {n: text.decode() for n, text in self.files.items() if n.endswith(".c")}
