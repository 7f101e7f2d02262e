"""OpenCL 1.2 or later, through pyopencl."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyopencl as cl

from tilewright.gpu.driver import Argument, Description, DeviceError, DeviceObject, Driver, Function, ReadyLaunch
from tilewright.gpu.opencl_devices import build, chosen_context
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

    @_checked()
    def __init__(self) -> None:
        self._context = chosen_context()
        self._device = device = self._context.devices[0]
        self._queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        is_cpu = device.type & cl.device_type.CPU
        limits = {"block_threads": min(device.max_work_group_size, device.max_work_item_sizes[0], 1024)}
        limits |= {"shared_bytes": min(device.local_mem_size, 64 << 10), "l2_bytes": device.global_mem_cache_size}
        name = f"{device.name.strip()}{' (a CPU)' if is_cpu else ''}"
        self.description = Description(name, "", device.max_compute_units, limits)

    @_checked()
    def allocate(self, size: int) -> DeviceObject:
        return DeviceObject(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(size, 1)))

    @_checked()
    def view(self, memory: DeviceObject, offset: int, size: int) -> DeviceObject:
        return DeviceObject(memory.handle.get_sub_region(offset, max(size, 1)), memory)

    @_checked()
    def upload(self, memory: DeviceObject, offset: int, array: Array, stream: int = 0) -> None:
        if array.nbytes:
            cl.enqueue_copy(self._queue, memory.handle, array.reshape(-1).view(np.uint8), dst_offset=offset)

    @_checked()
    def download(self, memory: DeviceObject, offset: int, array: Array, stream: int = 0) -> None:
        if array.nbytes:
            cl.enqueue_copy(self._queue, array.reshape(-1).view(np.uint8), memory.handle, src_offset=offset)

    @_checked()
    def load(self, binary: bytes, names: Sequence[str]) -> list[Function]:
        if not names:
            return []
        program = DeviceObject(build(self._context, binary.decode()))
        kernels, wanted = [cl.Kernel(program.handle, name) for name in names], cl.kernel_work_group_info
        return [Function(k, program, k.get_work_group_info(wanted.WORK_GROUP_SIZE, self._device), 0) for k in kernels]

    @_checked()
    def launch(self, launch: ReadyLaunch, arguments: Sequence[Argument], stream: int) -> None:
        kernel, threads = launch.function.handle, launch.threads
        for position, each in enumerate(arguments):
            kernel.set_arg(position, np.int64(each) if isinstance(each, int) else each.handle)
        cl.enqueue_nd_range_kernel(self._queue, kernel, (launch.blocks * threads,), (threads,))

    @_checked()
    def seconds(self, work: Callable[[], None]) -> float:
        start = cl.enqueue_marker(self._queue)
        work()
        (stop := cl.enqueue_marker(self._queue)).wait()
        return float(max(stop.profile.end - start.profile.end, 1)) / 1e9
