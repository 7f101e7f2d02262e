"""NVIDIA's driver API, through cuda-bindings. It shares the primary context of device 0, as PyTorch does."""

import weakref
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import c_char_p, c_int, c_void_p
from functools import cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tilewright.gpu.driver import (
    Argument,
    Description,
    DeviceError,
    DeviceObject,
    Driver,
    Function,
    ReadyLaunch,
    Starter,
)
from tilewright.runtime import Library
from tilewright.tensors import Array, address

_OLDEST_DRIVER = 12000
_NATIVE_CALLS = b"cuCtxPushCurrent", b"cuCtxPopCurrent", b"cuLaunchKernel"  # as in cuda_launcher.c
_LIMITS = {
    "warp": "WARP_SIZE",
    "block_threads": "MAX_THREADS_PER_BLOCK",
    "shared_bytes": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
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
        found, needed = _call(cu.cuDriverGetVersion) // 1000, max(cu.CUDA_VERSION, _OLDEST_DRIVER) // 1000
        if found < needed:
            advice = "update the driver" if found < _OLDEST_DRIVER // 1000 else f"install the extra `cuda{found}`"
            raise DeviceError(f"the NVIDIA driver is for CUDA {found}, and cuda-bindings for CUDA {needed}: {advice}")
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
        """While a graph is being captured, CUDA allows this only in its relaxed mode."""
        mode = self._call(cu.cuThreadExchangeStreamCaptureMode, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            return self._held(int(self._call(cu.cuMemAlloc, max(size, 1))), cu.cuMemFree)
        finally:
            self._call(cu.cuThreadExchangeStreamCaptureMode, mode)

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

    def launch(self, launch: ReadyLaunch, arguments: Sequence[Argument], stream: int) -> None:
        # The driver takes the address of each parameter, and has copied them all by the time that it returns.
        values = np.array([each % 2**64 if isinstance(each, int) else each.handle for each in arguments], np.uint64)
        places = np.arange(address(values), address(values) + values.nbytes, 8, dtype=np.uint64)
        shape = launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes
        self._call(cu.cuLaunchKernel, launch.function.handle, *shape, stream, address(places), 0)

    def starter(self, launches: Sequence[ReadyLaunch], native: Library | None) -> Starter:
        allowance = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for each in (each for each in launches if each.shared_bytes):
            self._call(cu.cuFuncSetAttribute, each.function.handle, allowance, each.shared_bytes)
        if not native:
            return super().starter(launches, native)
        words = [*self._native_calls, int(self._context), len(launches)]
        for each in launches:
            words += [int(each.function.handle), each.blocks, each.threads, each.shared_bytes]
            words += [len(each.memories), len(each.numbers), *each.memories, *each.numbers]
        plan, start = array("q", words).tobytes(), native.function("tw_start", c_int, c_char_p, c_char_p, c_void_p)

        def start_natively(memories: Sequence[DeviceObject], stream: int) -> None:
            if status := start(plan, array("Q", [memory.handle for memory in memories]).tobytes(), stream):
                raise DeviceError(f"cuLaunchKernel failed with {cu.CUresult(status).name}")

        return start_natively

    def recorded(self, work: Callable[[int], None]) -> Callable[[int], float]:
        """A graph is replayed, since the host may take longer to make a launch than the device takes to run it."""
        stream = self._held(self._call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING), cu.cuStreamDestroy)
        self._call(cu.cuStreamBeginCapture, stream.handle, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            work(int(stream.handle))
        finally:
            graph = self._held(self._call(cu.cuStreamEndCapture, stream.handle), cu.cuGraphDestroy)
        ready = self._held(self._call(cu.cuGraphInstantiate, graph.handle, 0), cu.cuGraphExecDestroy)
        self._call(cu.cuGraphUpload, ready.handle, 0)

        def replay(count: int) -> None:
            for _ in range(count):
                self._call(cu.cuGraphLaunch, ready.handle, 0)

        ready.owner = work  # which holds the memories and the functions
        return lambda count: self.seconds(lambda: replay(count))

    def seconds(self, work: Callable[[], None]) -> float:
        start, stop = (self._held(self._call(cu.cuEventCreate, 0), cu.cuEventDestroy) for _ in range(2))
        self._call(cu.cuEventRecord, start.handle, 0)
        work()
        self._call(cu.cuEventRecord, stop.handle, 0)
        self._call(cu.cuEventSynchronize, stop.handle)
        return float(self._call(cu.cuEventElapsedTime, start.handle, stop.handle)) / 1e3

    @cached_property
    def _native_calls(self) -> list[int]:
        return [int(_call(cu.cuGetProcAddress, name, _OLDEST_DRIVER, 0)) for name in _NATIVE_CALLS]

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
