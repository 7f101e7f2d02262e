"""Running a Hexagon bundle under QEMU. Its binary takes an image of memory, calls the kernel, and gives it back."""

import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from tilewright.bundle import Bundle
from tilewright.errors import BundleError
from tilewright.kernel import Kernel
from tilewright.sizes import Values
from tilewright.tensors import Array

QEMU = "qemu-hexagon"
HOW_TO_INSTALL = f"{QEMU} is not on the PATH; install QEMU's user mode, as with `apt install qemu-user`"

_PAGE, _VECTOR = 1 << 16, 128
_FIRST_ADDRESS, _LAST_ADDRESS = 0x5000_0000, 0xD000_0000


class SimulatorError(RuntimeError):
    """The kernel crashed under the simulator."""


@dataclass(frozen=True)
class Run:
    outputs: list[Array]  # in their physical form
    packets: int  # of the call alone, after const inputs are packed
    damage: str | None  # a write that the kernel should not have made


class _Region:
    """Whole pages of junk, with blocks scattered among them. The pages on either side are not mapped."""

    def __init__(self, name: str, address: int, size: int, blocks: int, junk: int, at_end: bool) -> None:
        stride = size + -size % _VECTOR + _VECTOR
        span = blocks * stride - _VECTOR
        self.name, self.address, self.size = name, address, size
        self.memory = np.full((span // _PAGE + 1) * _PAGE, junk, np.uint8)
        first = self.memory.size - span if at_end else 0
        self._first, self._stride = min(first, self.memory.size - _VECTOR), stride
        self._order = np.random.default_rng(0).permutation(blocks)
        self.addresses = address + self._first + self._order * stride

    def read(self, memory: Array) -> Array:
        return self._blocks(memory)[self._order]

    def write(self, content: Array) -> None:
        self._blocks(self.memory)[self._order] = content.reshape(-1).view(np.uint8).reshape(len(self._order), self.size)

    def _blocks(self, memory: Array) -> Array:
        return np.ndarray((len(self._order), self.size), np.uint8, memory, self._first, (self._stride, 1))


class Simulator:
    def __init__(self, bundle: Bundle) -> None:
        if not (qemu := shutil.which(QEMU)):
            raise BundleError(f"the bundle is for Hexagon, and {HOW_TO_INSTALL}")
        self._manifest, self._folder = bundle.manifest, tempfile.TemporaryDirectory(prefix="tilewright-")
        self.inputs, self.outputs = bundle.manifest.inputs, bundle.manifest.outputs
        program = Path(self._folder.name, "kernel")
        program.write_bytes(bundle.file("binary"))
        program.chmod(0o700)
        self._command = [qemu, "-cpu", "v67", str(program)]
        self._values: Values = ()

    def at(self, values: Values) -> "Simulator":
        """The same, for runs at these values of the kernel's sizes."""
        other, sides = copy(self), (self._manifest.inputs, self._manifest.outputs)
        other.inputs, other.outputs = (tuple(spec.at(values) for spec in side) for side in sides)
        other._values = values
        return other

    def run(
        self,
        inputs: Sequence[Array],
        junk: int = 0xFF,
        at_end: bool = False,
        seconds: float | None = None,
        counter: int = 0,
    ) -> Run:
        """`inputs` are in their physical form. If `at_end`, buffers end where their pages do; else they start there.

        The packet counter starts from `counter`. Raises `SimulatorError`, or `subprocess.TimeoutExpired`.
        """
        regions: list[_Region] = []

        def add(name: str, size: int, blocks: int = 1, fill: int = junk) -> _Region:
            address = regions[-1].address + regions[-1].memory.size + _PAGE if regions else _FIRST_ADDRESS
            if address + blocks * (size + 2 * _VECTOR) > _LAST_ADDRESS:
                raise SimulatorError("its buffers do not fit in the simulator's 2 GiB")
            regions.append(_Region(name, address, size, blocks, fill, at_end))
            return regions[-1]

        def pointers(name: str, addresses: Sequence[int] | Array) -> int:
            (table := add(name, 4 * len(addresses))).write(np.array(addresses, "<u4"))
            return int(table.addresses[0])

        # Inputs lie in other junk, or a stray copy from one to an output would change nothing.
        tensors = [add(spec.name, spec.block_bytes, prod(spec.table_shape), junk ^ 0x55) for spec in self.inputs]
        for region, array in zip(tensors, inputs, strict=True):
            region.write(array)
        outputs = [add(spec.name, spec.block_bytes, prod(spec.table_shape)) for spec in self.outputs]
        scratch = [add("the packed memory", self._manifest.packed_bytes)]
        scratch += [add("the workspace memory", self._manifest.workspace_bytes)]
        args = [
            pointers(f"the table of {spec.name}", region.addresses) if spec.table_shape else int(region.addresses[0])
            for spec, region in zip(self.inputs + self.outputs, tensors + outputs, strict=True)
        ]
        consts = [argument for argument, spec in zip(args, self.inputs, strict=False) if spec.const]
        if self._values:
            (sizes := add("the sizes", 8 * len(self._values))).write(np.array(self._values, "<i8"))
            args.append(int(sizes.addresses[0]))
        call = [pointers("the consts", consts), pointers("the arguments", args), *(s.addresses[0] for s in scratch)]
        packets, images = self._simulate([len(regions), counter, *call], regions, seconds)

        results = {region: region.read(images[region]) for region in outputs + scratch}
        for region, content in results.items():
            region.write(content)
        changed = (region for region in regions if not np.array_equal(region.memory, images[region]))
        damage = next((f"it wrote {'outside' if r in results else 'to'} {r.name}" for r in changed), None)
        physical = [
            results[region].reshape(-1).view(spec.dtype).reshape(spec.physical_shape)
            for spec, region in zip(self.outputs, outputs, strict=True)
        ]
        return Run(physical, packets, damage)

    def _simulate(
        self, header: list[int], regions: list[_Region], seconds: float | None
    ) -> tuple[int, dict[_Region, Array]]:
        """The other end of this exchange is simulator.c."""
        places = np.array([(region.address, region.memory.size) for region in regions], "<u4")
        parts = [part for place, region in zip(places, regions, strict=True) for part in (place, region.memory)]
        request = b"".join(part.tobytes() for part in [np.array(header, "<u4"), *parts, places])
        # In the temporary folder, since QEMU writes a core file where it crashes.
        done = subprocess.run(self._command, input=request, capture_output=True, timeout=seconds, cwd=self._folder.name)
        if done.returncode:
            how = signal.strsignal(-done.returncode) if done.returncode < 0 else f"status {done.returncode}"
            raise SimulatorError(f"the simulator ended with {how}: {done.stderr.decode(errors='replace')[-500:]}")
        packets, *images = np.split(np.frombuffer(done.stdout, np.uint8), np.cumsum([8, *places[:-1, 1]]))
        return int(packets.view("<u8")[0]), dict(zip(regions, images, strict=True))


class SimulatedKernel(Kernel):
    """Each call starts the simulator, and so packs the const inputs again."""

    def __init__(self, bundle: Bundle, simulator: Simulator, bound: dict[int, Array]) -> None:
        super().__init__(bundle, bound)
        self.simulator = simulator

    @classmethod
    def open(cls, bundle: Bundle) -> Kernel:
        return cls(bundle, Simulator(bundle), {})

    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> Kernel:
        return SimulatedKernel(bundle, self.simulator, bound)

    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Values = ()) -> None:
        given = iter(inputs)
        run = self.simulator.at(sizes).run(
            [self._bound[n] if n in self._bound else next(given) for n in range(len(self._inputs))]
        )
        for output, result in zip(outputs, run.outputs, strict=True):
            output[...] = result
