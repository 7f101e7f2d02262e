"""Generated code, with its header and its manifest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from compiler.codegen.dialect import Dialect
from compiler.codegen.header import make_header
from compiler.codegen.interface import SYMBOL, Interface
from compiler.codegen.names import stem


@dataclass(frozen=True)
class Generated:
    """An operator's `source` needs no other file. `header` is for programs that call it, and `manifest` for loaders."""

    source: str
    header: str
    manifest: dict[str, Any]
    host_source: str = ""  # C for the extern stages that run between a GPU's launches
    kernel_sources: dict[str, str] = field(default_factory=dict, repr=False)  # a model's, by file name
    kernel_symbols: dict[str, str] = field(default_factory=dict)  # each one's own, by its symbol in the model
    packing: str = ""  # where sizes vary: equal for two kernels that could share their packed inputs
    built: dict[str, bytes] = field(
        default_factory=dict, repr=False
    )  # for a GPU: a kernel's by role, a model's by file

    @staticmethod
    def named(
        source: str,
        interface: Interface,
        dialect: Dialect,
        host_source: str = "",
        kernel_sources: Mapping[str, str] | None = None,
        **more_fields: Any,
    ) -> "Generated":
        """Choose the symbol. It holds a hash of the code and the manifest, so two bundles with one symbol are alike."""
        manifest = interface.manifest(dialect.machine) | more_fields
        digest = sha256(f"{source}{kernel_sources or ''}{manifest}".encode()).hexdigest()
        symbol = manifest["symbol"] = f"tw_{stem(interface.name)}_{digest[:8]}"
        units = {name: text.replace(SYMBOL, symbol) for name, text in (kernel_sources or {}).items()}
        return Generated(
            source.replace(SYMBOL, symbol), make_header(interface, symbol, dialect), manifest, host_source, units
        )

    @property
    def symbol(self) -> str:
        return str(self.manifest["symbol"])

    @property
    def units(self) -> dict[str, str]:
        """All of the C, by file name."""
        return {"kernel.c": self.source} | self.kernel_sources

    @property
    def units_as_tuned(self) -> dict[str, str]:
        """The same, with a model's kernels under their own symbols, so that their objects can be linked as they are."""
        if not self.kernel_symbols:
            return self.units
        pattern = re.compile("|".join(self.kernel_symbols))
        names = {
            pattern.sub(lambda found: self.kernel_symbols[found[0]], text): name for name, text in self.units.items()
        }
        # An object records the name of its source, so that too must be as it was.
        return {
            f"{name.removesuffix('.c')}/kernel.c" if name in self.kernel_sources else name: text
            for text, name in names.items()
        }
