"""OpenCL 1.2 or later, through pyopencl. It takes the first GPU, or else the first device of any kind."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyopencl as cl

from tilewright.gpu.driver import Description, DeviceError, Driver, Function, Held
from tilewright.tensors import Array


@contextmanager
def _checked() -> Iterator[None]:
    """pyopencl raises for every return code but success."""
    try:
        yield
    except cl.Error as error:
        raise DeviceError(str(error)) from None


class OpenclDriver(Driver):
    """It has one queue, in order. A binary is source text, which the platform compiles."""

    def __init__(self) -> None:
        try:
            devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
            self._device = device = min(devices, key=lambda device: not device.type & cl.device_type.GPU)
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        except (cl.Error, ValueError) as error:
            raise DeviceError(f"no OpenCL platform has a device; install one, such as PoCL ({error})") from None
        is_cpu = device.type & cl.device_type.CPU
        limits = {"block_threads": min(device.max_work_group_size, device.max_work_item_sizes[0], 1024)}
        limits |= {"shared_bytes": min(device.local_mem_size, 64 << 10), "l2_bytes": device.global_mem_cache_size}
        name = f"{device.name.strip()}{' (a CPU)' if is_cpu else ''}"
        self.description = Description(name, "", device.max_compute_units, limits)

    @_checked()
    def allocate(self, size: int) -> Held:
        return Held(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(size, 1)))

    @_checked()
    def view(self, memory: Held, offset: int, size: int) -> Held:
        return Held(memory.handle.get_sub_region(offset, max(size, 1)), memory)

    @_checked()
    def upload(self, memory: Held, offset: int, array: Array, stream: int = 0) -> None:
        if array.nbytes:
            cl.enqueue_copy(self._queue, memory.handle, array.reshape(-1).view(np.uint8), dst_offset=offset)

    @_checked()
    def download(self, memory: Held, offset: int, array: Array, stream: int = 0) -> None:
        if array.nbytes:
            cl.enqueue_copy(self._queue, array.reshape(-1).view(np.uint8), memory.handle, src_offset=offset)

    @_checked()
    def load(self, binary: bytes, names: Sequence[str]) -> list[Function]:
        if not names:
            return []
        is_exact = self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(is_exact)]
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = Held(cl.Program(self._context, binary.decode()).build(options))
        kernels, wanted = [cl.Kernel(program.handle, name) for name in names], cl.kernel_work_group_info
        return [Function(k, program, k.get_work_group_info(wanted.WORK_GROUP_SIZE, self._device), 0) for k in kernels]

    @_checked()
    def launch(self, function: Function, blocks: int, threads: int, memories: Sequence[Held], stream: int) -> None:
        for position, memory in enumerate(memories):
            function.handle.set_arg(position, memory.handle)
        cl.enqueue_nd_range_kernel(self._queue, function.handle, (blocks * threads,), (threads,))

    @_checked()
    def seconds(self, work: Callable[[], None]) -> float:
        start = cl.enqueue_marker(self._queue)
        work()
        (stop := cl.enqueue_marker(self._queue)).wait()
        return float(max(stop.profile.end - start.profile.end, 1)) / 1e9
