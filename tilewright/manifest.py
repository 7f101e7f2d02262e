"""A bundle's manifest.json, checked and typed. docs/bundles.md describes each field."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.errors import BundleError, damaged
from tilewright.sizes import Box, Formula, Size, is_formula
from tilewright.tensors import TensorSpec

# A bundle has the oldest format that can describe it, so that earlier releases still load it.
FORMAT = 4
_FORMATS = {"sizes": 2, "state": 3, "machines": 4, "buffers": 4}  # by the field that needs each
_DYNAMIC_SHARED_FORMAT = 4


@dataclass(frozen=True)
class Launch:
    """One launch on a GPU. `memories` are positions among the inputs, the outputs and the manifest's `buffers`."""

    function: int
    blocks: Formula
    threads: int
    memories: list[int]
    thread_bytes: int  # of local arrays; a thread that needs more has spilled registers
    shared_bytes: int = 0  # of dynamic shared memory
    kernel: int | None = None  # in a model, the one whose function this is
    sizes: list[Formula] | None = None  # in a model, the values that it takes after its memories


@dataclass(frozen=True)
class HostCall:
    """An extern stage, which runs on the host between launches. Each buffer is a memory, an offset and a size."""

    host: str  # the function's symbol
    inputs: list[list[int]]
    outputs: list[list[int]]
    scratch_bytes: int
    kernel: int | None = None


@dataclass(frozen=True)
class DeviceBuffer:
    """Memory that a GPU's launches use besides the arguments."""

    holds: str  # "weights", from `offset` in their file; "packed", which `prepare` writes; or "workspace"
    size: int
    offset: int = 0


@dataclass(frozen=True)
class StateLink:
    """An output that feeds an input of the next call, each by position. If `in_place`, they may be one buffer."""

    output: int
    input: int
    in_place: bool


@dataclass(frozen=True)
class Manifest:
    """`fields` is the JSON itself. It is what gets written, so fields that this release does not know are kept."""

    fields: dict[str, Any]
    name: str
    definition: str
    params: dict[str, Any]
    rewrites: bool
    threads: int
    target: str
    architecture: str
    system: str | None
    features: tuple[str, ...]
    symbol: str
    packed_bytes: int
    workspace_bytes: int
    inputs: tuple[TensorSpec, ...]  # a model's weights are the last
    outputs: tuple[TensorSpec, ...]
    hashes: dict[str, str]  # the SHA-256 of each file, by name
    roles: dict[str, str]  # the name of the file that is the "source", the "binary", the "weights" and so on
    launches: dict[str, tuple[Launch | HostCall, ...]]  # of a GPU kernel's "prepare" and "run"
    index_limits: tuple[Any, ...]
    sizes: tuple[Size, ...] = ()  # the parameters that are ranges
    cases: tuple[Box, ...] = ()  # the sizes that each schedule serves
    state: tuple[StateLink, ...] = ()
    machine_names: tuple[str, ...] = ()  # of a fleet's bundle, best first
    buffers: tuple[DeviceBuffer, ...] = ()  # `packed` and the workspace, and then those of a model on a GPU

    @staticmethod
    def parse(fields: Any) -> "Manifest":
        try:
            return _parse(fields)
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            raise damaged(f"its manifest is malformed ({type(error).__name__}: {error})") from None

    @staticmethod
    def complete(description: Mapping[str, Any], hashes: Mapping[str, str]) -> "Manifest":
        """Add the format's version and the hashes to what the compiler and the tuner say about a kernel."""
        version = max((number for field, number in _FORMATS.items() if description.get(field)), default=1)
        if any("shared_bytes" in step for steps in description.get("launches", {}).values() for step in steps):
            version = max(version, _DYNAMIC_SHARED_FORMAT)
        fields = {**description, "format": version, "files": dict(hashes), "interface": _interface_hash(description)}
        return Manifest.parse(fields)

    def case_at(self, values: Sequence[int]) -> int:
        """The position of the case that a call at these sizes runs."""
        for position, box in enumerate(self.cases or [()]):
            if all(low <= value <= high for (low, high), value in zip(box, values, strict=False)):
                return position
        raise damaged(f"none of its cases holds the sizes {list(values)}")

    @property
    def is_model(self) -> bool:
        return "weights" in self.roles

    @property
    def weights_sha256(self) -> str | None:
        return self.hashes[self.roles["weights"]] if self.is_model else None

    @property
    def weight_bytes(self) -> int:
        return self.inputs[-1].block_bytes if self.is_model else 0


def _parse(fields: dict[str, Any]) -> Manifest:
    if fields["format"] > FORMAT:
        raise BundleError(
            f"the bundle has format {fields['format']}, and this Tilewright reads up to {FORMAT}: upgrade Tilewright"
        )
    if fields["kind"] not in ("operator", "model"):
        raise BundleError(f"this Tilewright cannot read a bundle of kind {fields['kind']!r}: upgrade Tilewright")
    if fields["interface"] != _interface_hash(fields):
        raise damaged("the shapes, types or sizes in its manifest do not match their hash")
    roles = {role: fields[role] for role in ("schedule", "source", "header", "binary")}
    roles |= {role: fields[role]["binary"] for role in ("runtime", "host", "launcher") if role in fields}
    roles |= {"weights": fields["weights"]} if fields["kind"] == "model" else {}
    texts = {key: fields[key] for key in ("name", "definition", "target", "architecture", "symbol")}
    sizes = tuple(Size(size["name"], size["min"], size["max"]) for size in fields.get("sizes", ()))
    inputs, outputs = (tuple(TensorSpec.of(each, sizes) for each in fields[side]) for side in ("inputs", "outputs"))
    names = [*texts.values(), *roles.values(), *fields["features"], *(each.name for each in inputs + outputs + sizes)]
    if not all(isinstance(name, str) for name in names):
        raise damaged("a name in its manifest is not a string")
    if len({size.name for size in sizes}) < len(sizes):
        raise damaged("two sizes in its manifest have the same name")
    if not all(is_formula(n, len(sizes)) for spec in inputs + outputs for n in spec.shape + spec.physical_shape):
        raise damaged("a shape in its manifest holds something that is neither a number nor a formula of its sizes")
    return Manifest(
        fields=fields,
        **texts,
        params={**fields.get("params", {})},
        rewrites=fields.get("rewrites", True),
        threads=fields.get("threads", 1),
        system=fields.get("system"),
        features=tuple(fields["features"]),
        packed_bytes=fields["packed_bytes"],
        workspace_bytes=fields["workspace_bytes"],
        inputs=inputs,
        outputs=outputs,
        hashes={**fields["files"]},
        roles=roles,
        launches={phase: tuple(map(_launch, steps)) for phase, steps in fields.get("launches", {}).items()},
        index_limits=tuple(fields.get("index_limits", ())),
        sizes=sizes,
        cases=tuple(tuple((ends[0], ends[1]) for ends in case) for case in fields.get("cases", ())),
        state=tuple(StateLink(each["output"], each["input"], each["in_place"]) for each in fields.get("state", ())),
        machine_names=tuple(str(each["name"]) for each in fields.get("machines", ())),
        buffers=(
            *(DeviceBuffer(kind, fields[f"{kind}_bytes"]) for kind in ("packed", "workspace")),
            *(DeviceBuffer(**each) for each in fields.get("buffers", ())),
        ),
    )


def _launch(fields: dict[str, Any]) -> Launch | HostCall:
    kind = HostCall if "host" in fields else Launch
    return kind(**{name: fields[name] for name in kind.__dataclass_fields__ if name in fields})


def _interface_hash(fields: Mapping[str, Any]) -> str:
    """Hash the fields that decide which memory a call touches, so that an edited manifest is refused, not obeyed."""
    tensors = [[{**tensor, "name": None} for tensor in fields[side]] for side in ("inputs", "outputs")]
    sizes = [fields[key] for key in ("symbol", "packed_bytes", "workspace_bytes")]
    sizes += [fields[key] for key in ("launches", "buffers") if key in fields]
    if fields.get("state"):
        sizes += [fields["state"]]
    if fields.get("sizes"):
        sizes += [[{**size, "name": None} for size in fields["sizes"]], fields.get("cases")]
    return hashlib.sha256(json.dumps([tensors, sizes], sort_keys=True).encode()).hexdigest()
