"""A GPU bundle's code, loaded, for callers that manage the device's memory themselves."""

from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any

from tilewright.bundle import Bundle, BundleError
from tilewright.gpu.driver import DeviceError, Held, open_driver
from tilewright.runtime import Library
from tilewright.tensors import TensorSpec, address, aligned_empty


class Launcher:
    """Its memories are every input, every output, `packed` and the workspace. Nothing here checks them."""

    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self._phases: dict[str, list[dict[str, Any]]] = manifest["launches"]
        self.inputs, self.outputs = ([TensorSpec.of(t) for t in manifest[side]] for side in ("inputs", "outputs"))
        self.sizes: list[int] = [spec.block_bytes for spec in self.inputs + self.outputs]
        self.sizes += manifest["packed_bytes"], manifest["workspace_bytes"]
        launches = [launch for phase in ("prepare", "run") for launch in self._phases[phase] if "function" in launch]
        try:
            self.driver = open_driver(manifest["target"])
            if (here := self.driver.description.instructions) and here not in manifest["features"]:
                raise DeviceError(f"it was built for {manifest['features'][0]}, not {here}; try `tilewright rebuild`")
            names = [f"{manifest['symbol']}_{launch['function']}" for launch in launches]
            self._functions = self.driver.load(bundle.file("binary"), names)
        except DeviceError as error:
            raise BundleError(f"cannot load this bundle for {manifest['target']}: {error}") from None
        pairs = list(zip(launches, self._functions, strict=True))
        if any(launch["threads"] > function.most_threads for launch, function in pairs):
            raise BundleError("a launch has more threads in a block than this device has registers for")
        self.spilled_bytes = max((f.thread_bytes - launch["thread_bytes"] for launch, f in pairs), default=0)
        self._host = Library(bundle.files[manifest["host"]["binary"]]) if "host" in manifest else None

    def start(self, phase: str, memories: Sequence[Held], stream: int = 0) -> None:
        """Put "prepare" or "run" on the stream. It waits only if an extern stage has to."""
        for launch in self._phases[phase]:
            if "host" in launch:
                self._on_host(launch, memories, stream)
            else:
                taken = [memories[position] for position in launch["memories"]]
                self.driver.launch(
                    self._functions[launch["function"]], launch["blocks"], launch["threads"], taken, stream
                )

    def _on_host(self, call: dict[str, Any], memories: Sequence[Held], stream: int) -> None:
        assert self._host
        inputs, outputs = ([aligned_empty(size) for *_, size in call[side]] for side in ("inputs", "outputs"))
        for (position, offset, _), array in zip(call["inputs"], inputs, strict=True):
            self.driver.download(memories[position], offset, array, stream)
        buffers = [*inputs, *outputs, aligned_empty(call["scratch_bytes"])]
        self._host.function(call["host"], None, c_void_p)((c_void_p * len(buffers))(*map(address, buffers)))
        for (position, offset, _), array in zip(call["outputs"], outputs, strict=True):
            self.driver.upload(memories[position], offset, array, stream)
