"""NVIDIA's driver API, through cuda-bindings. It shares the primary context of device 0, as PyTorch does."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tilewright.gpu.driver import Argument, Description, DeviceError, DeviceObject, Driver, Function
from tilewright.tensors import Array, address

_OLDEST_DRIVER = 13000
_LIMITS = {
    "warp": "WARP_SIZE",
    "block_threads": "MAX_THREADS_PER_BLOCK",
    "shared_bytes": "MAX_SHARED_MEMORY_PER_BLOCK",
    "resident_threads": "MAX_THREADS_PER_MULTIPROCESSOR",
    "resident_shared_bytes": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "resident_registers": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "l2_bytes": "L2_CACHE_SIZE",
}


def _call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


class CudaDriver(Driver):
    def __init__(self) -> None:
        try:
            _call(cu.cuInit, 0)
        except RuntimeError as error:
            raise DeviceError(f"there is no NVIDIA driver with a device ({str(error).splitlines()[0]})") from None
        if (version := _call(cu.cuDriverGetVersion)) < _OLDEST_DRIVER:
            raise DeviceError(f"the NVIDIA driver is for CUDA {version // 1000}, and Tilewright needs one for CUDA 13")
        device = _call(cu.cuDeviceGet, 0)
        self._context = _call(cu.cuDevicePrimaryCtxRetain, device)

        def attribute(name: str) -> int:
            return int(
                _call(cu.cuDeviceGetAttribute, getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
            )

        self.description = Description(
            _call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(),
            f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
            attribute("MULTIPROCESSOR_COUNT"),
            {ours: attribute(theirs) for ours, theirs in _LIMITS.items()},
        )

    def allocate(self, size: int) -> DeviceObject:
        return self._held(int(self._call(cu.cuMemAlloc, max(size, 1))), cu.cuMemFree)

    def upload(self, memory: DeviceObject, offset: int, array: Array, stream: int = 0) -> None:
        if array.nbytes:
            self._call(cu.cuMemcpyHtoDAsync, memory.handle + offset, address(array), array.nbytes, stream)
            self._call(cu.cuStreamSynchronize, stream)

    def download(self, memory: DeviceObject, offset: int, array: Array, stream: int = 0) -> None:
        if array.nbytes:
            self._call(cu.cuMemcpyDtoHAsync, address(array), memory.handle + offset, array.nbytes, stream)
        self._call(cu.cuStreamSynchronize, stream)

    def load(self, binary: bytes, names: Sequence[str]) -> list[Function]:
        image = np.frombuffer(binary, np.uint8).copy()  # aligned, as an ELF file in memory must be
        module = self._held(self._call(cu.cuModuleLoadData, address(image)), cu.cuModuleUnload)
        handles = [self._call(cu.cuModuleGetFunction, module.handle, name.encode()) for name in names]
        wanted = [
            getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{n}")
            for n in ("MAX_THREADS_PER_BLOCK", "LOCAL_SIZE_BYTES")
        ]
        return [Function(h, module, *(self._call(cu.cuFuncGetAttribute, name, h) for name in wanted)) for h in handles]

    def launch(self, function: Function, blocks: int, threads: int, arguments: Sequence[Argument], stream: int) -> None:
        # The driver takes the address of each parameter, and has copied them all by the time that it returns.
        values = np.array([each % 2**64 if isinstance(each, int) else each.handle for each in arguments], np.uint64)
        places = np.arange(address(values), address(values) + values.nbytes, 8, dtype=np.uint64)
        self._call(cu.cuLaunchKernel, function.handle, blocks, 1, 1, threads, 1, 1, 0, stream, address(places), 0)

    def seconds(self, work: Callable[[], None]) -> float:
        start, stop = (self._held(self._call(cu.cuEventCreate, 0), cu.cuEventDestroy) for _ in range(2))
        self._call(cu.cuEventRecord, start.handle, 0)
        work()
        self._call(cu.cuEventRecord, stop.handle, 0)
        self._call(cu.cuEventSynchronize, stop.handle)
        return float(self._call(cu.cuEventElapsedTime, start.handle, stop.handle)) / 1e3

    def _call(self, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
        """The calling thread keeps whichever context it had."""
        _call(cu.cuCtxPushCurrent, self._context)
        try:
            return _call(function, *arguments)
        finally:
            _call(cu.cuCtxPopCurrent)

    def _held(self, handle: Any, release: Callable[..., tuple[Any, ...]]) -> DeviceObject:
        held = DeviceObject(handle)
        weakref.finalize(held, self._release, release, handle).atexit = False
        return held

    def _release(self, release: Callable[..., tuple[Any, ...]], handle: Any) -> None:
        with suppress(DeviceError):  # after a fault the context is lost, and all that it held with it
            self._call(cu.cuCtxSynchronize)  # a launch may still be using it
            self._call(release, handle)
