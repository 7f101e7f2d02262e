"""A GPU bundle's code, loaded, for callers that manage the device's memory themselves."""

from collections.abc import Sequence
from copy import copy
from ctypes import c_void_p

from tilewright.bundle import Bundle
from tilewright.errors import BundleError
from tilewright.gpu.driver import Argument, DeviceError, DeviceObject, open_driver
from tilewright.manifest import HostCall, Launch
from tilewright.runtime import Library
from tilewright.sizes import Values, evaluate
from tilewright.tensors import address, aligned_empty


class Launcher:
    """`memories` are every input, every output, `packed` and the workspace, in that order. Nothing here checks them."""

    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self._manifest, self._phases = manifest, manifest.launches
        self.inputs, self.outputs = (
            [t.at_capacity(manifest.sizes) for t in s] for s in (manifest.inputs, manifest.outputs)
        )
        self._values: Values = ()
        launches = [step for phase in ("prepare", "run") for step in self._phases[phase] if isinstance(step, Launch)]
        try:
            self.driver = open_driver(manifest.target)
            if (here := self.driver.description.instructions) and here not in manifest.features:
                raise DeviceError(f"it was built for {manifest.features[0]}, not {here}; try `tilewright rebuild`")
            names = [f"{manifest.symbol}_{launch.function}" for launch in launches]
            self._functions = self.driver.load(bundle.file("binary"), names)
        except DeviceError as error:
            raise BundleError(f"cannot load this bundle for {manifest.target}: {error}") from None
        pairs = list(zip(launches, self._functions, strict=True))
        if any(launch.threads > function.most_threads for launch, function in pairs):
            raise BundleError("a launch has more threads in a block than this device has registers for")
        self.spilled_bytes = max((function.thread_bytes - launch.thread_bytes for launch, function in pairs), default=0)
        self._host = Library(bundle.file("host")) if "host" in manifest.roles else None

    @property
    def sizes(self) -> list[int]:
        """The bytes of each memory. If shapes vary these are the greatest, until `at` gives those of one call."""
        scratch = self._manifest.packed_bytes, self._manifest.workspace_bytes
        return [*(spec.block_bytes for spec in self.inputs + self.outputs), *scratch]

    def at(self, values: Values) -> "Launcher":
        """The same code, for calls at these values of the sizes that vary."""
        other, sides = copy(self), (self._manifest.inputs, self._manifest.outputs)
        other.inputs, other.outputs = ([spec.at(values) for spec in side] for side in sides)
        other._values = values
        return other

    def start(self, phase: str, memories: Sequence[DeviceObject], stream: int = 0) -> None:
        """Put "prepare" or "run" on the stream. It waits for the device only if an extern stage needs its data."""
        for step in self._phases[phase]:
            if isinstance(step, HostCall):
                self._on_host(step, memories, stream)
            elif (blocks := evaluate(step.blocks, self._values)) > 0:
                taken: list[Argument] = [memories[position] for position in step.memories]
                taken += self._values if phase == "run" else ()
                self.driver.launch(self._functions[step.function], blocks, step.threads, taken, stream)

    def _on_host(self, call: HostCall, memories: Sequence[DeviceObject], stream: int) -> None:
        assert self._host
        inputs, outputs = ([aligned_empty(size) for *_, size in side] for side in (call.inputs, call.outputs))
        for (position, offset, _), array in zip(call.inputs, inputs, strict=True):
            self.driver.download(memories[position], offset, array, stream)
        buffers = [*inputs, *outputs, aligned_empty(call.scratch_bytes)]
        self._host.function(call.host, None, c_void_p)((c_void_p * len(buffers))(*map(address, buffers)))
        for (position, offset, _), array in zip(call.outputs, outputs, strict=True):
            self.driver.upload(memories[position], offset, array, stream)
