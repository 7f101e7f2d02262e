"""A GPU bundle's code, loaded, for callers that manage the device's memory themselves."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from ctypes import c_void_p
from functools import partial
from itertools import groupby

from tilewright.bundle import Bundle
from tilewright.errors import BundleError
from tilewright.gpu.driver import DeviceError, DeviceObject, Driver, Function, ReadyLaunch, Starter, open_driver
from tilewright.manifest import HostCall, Launch
from tilewright.processor import architecture
from tilewright.runtime import Library
from tilewright.sizes import Values, evaluate
from tilewright.tensors import Array, address, aligned_empty


class Launcher:
    """`memories` are every input, every output and the manifest's `buffers`, in that order. Nothing here checks them.

    A model's last input stands for its weights. It is empty, since each of those has a buffer of its own.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = manifest = bundle.manifest
        self.inputs, self.outputs = (
            [t.at_capacity(manifest.sizes) for t in s] for s in (manifest.inputs, manifest.outputs)
        )
        self._values: Values = ()
        self._starters: dict[tuple[str, int | None], list[Starter]] = {}
        steps = [step for phase in ("prepare", "run") for step in manifest.launches[phase]]
        launches = [step for step in steps if isinstance(step, Launch)]
        try:
            self.driver = open_driver(manifest.target)
            if (here := self.driver.description.instructions) and here not in manifest.features:
                raise DeviceError(f"it was built for {manifest.features[0]}, not {here}; try `tilewright rebuild`")
            self._functions = dict(self._loaded(bundle, launches))
        except DeviceError as error:
            raise BundleError(f"cannot load this bundle for {manifest.target}: {error}") from None
        pairs = [(launch, self._functions[launch.kernel, launch.function]) for launch in launches]
        if any(launch.threads > function.most_threads for launch, function in pairs):
            raise BundleError("a launch has more threads in a block than this device has registers for")
        self.spilled_bytes = max((function.thread_bytes - launch.thread_bytes for launch, function in pairs), default=0)
        calling = {step.kernel for step in steps if isinstance(step, HostCall)}
        self._hosts = {kernel: Library(self._file(bundle, kernel, "host")) for kernel in calling}
        is_native = manifest.fields.get("launcher", {}).get("architecture") == architecture()
        self._native = Library(bundle.file("launcher")) if is_native else None

    @property
    def sizes(self) -> list[int]:
        """The bytes of each memory. If shapes vary these are the greatest, until `at` gives those of one call."""
        sizes = [*(spec.block_bytes for spec in self.inputs + self.outputs), *(b.size for b in self.manifest.buffers)]
        if self.manifest.is_model:
            sizes[len(self.inputs) - 1] = 0
        return sizes

    def at(self, values: Values) -> "Launcher":
        """The same code, for calls at these values of the sizes that vary."""
        other, sides = copy(self), (self.manifest.inputs, self.manifest.outputs)
        other.inputs, other.outputs = ([spec.at(values) for spec in side] for side in sides)
        other._values, other._starters = values, {}
        return other

    def buffers(self, holding: str, weights: Array | None = None) -> dict[int, DeviceObject]:
        """New memory for each buffer of one kind, by its position among the memories. It gets its weights."""
        made = {}
        for position, buffer in enumerate(self.manifest.buffers, len(self.inputs + self.outputs)):
            if buffer.holds == holding:
                made[position] = self.driver.allocate(buffer.size)
                if weights is not None:
                    self.driver.upload(made[position], 0, weights[buffer.offset : buffer.offset + buffer.size])
        return made

    def start(self, phase: str, memories: Sequence[DeviceObject], stream: int = 0, kernel: int | None = None) -> None:
        """Put "prepare" or "run" on the stream. It waits for the device only if an extern stage needs its data.

        Given one of a model's kernels, it leaves out the others.
        """
        if (starters := self._starters.get((phase, kernel))) is None:
            starters = self._starters[phase, kernel] = list(self._starters_for(phase, kernel))
        for starter in starters:
            starter(memories, stream)

    def timer(self, calls: Sequence[Sequence[DeviceObject]], kernel: int | None = None) -> Callable[[int], float]:
        """A function that times so many rounds of these calls, each of which is given as its memories."""

        def one_round(stream: int) -> None:
            for memories in calls:
                self.start("run", memories, stream, kernel)

        if self._hosts:  # the host's part cannot be recorded
            return lambda rounds: sum(self.driver.seconds(partial(one_round, 0)) for _ in range(rounds))
        return self.driver.recorded(one_round)

    def _file(self, bundle: Bundle, kernel: int | None, role: str) -> bytes:
        return bundle.file(role) if kernel is None else bundle.files[self.manifest.fields["kernels"][kernel][role]]

    def _loaded(self, bundle: Bundle, launches: list[Launch]) -> Iterator[tuple[tuple[int | None, int], Function]]:
        for kernel in dict.fromkeys(launch.kernel for launch in launches):
            symbol = self.manifest.symbol if kernel is None else self.manifest.fields["kernels"][kernel]["symbol"]
            numbers = sorted({launch.function for launch in launches if launch.kernel == kernel})
            functions = self.driver.load(self._file(bundle, kernel, "binary"), [f"{symbol}_{n}" for n in numbers])
            yield from zip(((kernel, number) for number in numbers), functions, strict=True)

    def _starters_for(self, phase: str, kernel: int | None) -> Iterator[Starter]:
        steps = (step for step in self.manifest.launches[phase] if kernel in (None, step.kernel))
        for on_device, run in groupby(steps, key=lambda step: isinstance(step, Launch)):
            if on_device:
                ready = (self._ready(step, phase) for step in run if isinstance(step, Launch))
                yield self.driver.starter([launch for launch in ready if launch.blocks > 0], self._native)
            else:
                yield from (
                    partial(_on_host, self.driver, self._hosts[s.kernel], s) for s in run if isinstance(s, HostCall)
                )

    def _ready(self, launch: Launch, phase: str) -> ReadyLaunch:
        numbers = self._values if launch.sizes is None else [evaluate(size, self._values) for size in launch.sizes]
        function, blocks = self._functions[launch.kernel, launch.function], evaluate(launch.blocks, self._values)
        taken = numbers if phase == "run" else ()
        return ReadyLaunch(function, blocks, launch.threads, launch.shared_bytes, launch.memories, taken)


def _on_host(driver: Driver, host: Library, call: HostCall, memories: Sequence[DeviceObject], stream: int) -> None:
    inputs, outputs = ([aligned_empty(size) for *_, size in side] for side in (call.inputs, call.outputs))
    for (position, offset, _), array in zip(call.inputs, inputs, strict=True):
        driver.download(memories[position], offset, array, stream)
    buffers = [*inputs, *outputs, aligned_empty(call.scratch_bytes)]
    host.function(call.host, None, c_void_p)((c_void_p * len(buffers))(*map(address, buffers)))
    for (position, offset, _), array in zip(call.outputs, outputs, strict=True):
        driver.upload(memories[position], offset, array, stream)
