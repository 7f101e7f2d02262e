"""AMD's HIP runtime, through hip-python, on the current device."""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hip import hip

from tilewright.gpu.driver import Argument, Description, DeviceError, DeviceObject, Driver, Function, ReadyLaunch
from tilewright.tensors import Array, address

_LIMITS = {
    "warp": "warpSize",
    "block_threads": "maxThreadsPerBlock",
    "shared_bytes": "sharedMemPerBlock",
    "resident_threads": "maxThreadsPerMultiProcessor",
    "resident_shared_bytes": "maxSharedMemoryPerMultiProcessor",
    "resident_registers": "regsPerBlock",
    "l2_bytes": "l2CacheSize",
}


def _call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != hip.hipError_t.hipSuccess:
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


class RocmDriver(Driver):
    """It has only the default stream."""

    def __init__(self) -> None:
        try:
            _call(hip.hipGetDeviceCount)
        except RuntimeError as error:
            raise DeviceError(f"there is no HIP runtime with a device ({error})") from None
        properties = _properties_of(_call(hip.hipGetDevice))
        self.description = Description(
            os.fsdecode(properties.name),
            os.fsdecode(properties.gcnArchName),
            properties.multiProcessorCount,
            {ours: int(getattr(properties, theirs)) for ours, theirs in _LIMITS.items()},
        )

    def allocate(self, size: int) -> DeviceObject:
        return _held(int(_call(hip.hipMalloc, max(size, 1))), hip.hipFree)

    def upload(self, memory: DeviceObject, offset: int, array: Array, stream: int = 0) -> None:
        _call(
            hip.hipMemcpy, memory.handle + offset, address(array), array.nbytes, hip.hipMemcpyKind.hipMemcpyHostToDevice
        )

    def download(self, memory: DeviceObject, offset: int, array: Array, stream: int = 0) -> None:
        _call(
            hip.hipMemcpy, address(array), memory.handle + offset, array.nbytes, hip.hipMemcpyKind.hipMemcpyDeviceToHost
        )

    def load(self, binary: bytes, names: Sequence[str]) -> list[Function]:
        module = _held(_call(hip.hipModuleLoadData, binary), hip.hipModuleUnload)
        module.owner = binary  # the runtime may load it lazily
        handles = [_call(hip.hipModuleGetFunction, module.handle, name.encode()) for name in names]
        kinds = hip.hipFunction_attribute
        wanted = kinds.HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kinds.HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        return [Function(h, module, *(_call(hip.hipFuncGetAttribute, name, h) for name in wanted)) for h in handles]

    def launch(self, launch: ReadyLaunch, arguments: Sequence[Argument], stream: int) -> None:
        extra = tuple(ctypes.c_int64(a) if isinstance(a, int) else ctypes.c_void_p(a.handle) for a in arguments)
        grid = launch.blocks, 1, 1, launch.threads, 1, 1
        _call(hip.hipModuleLaunchKernel, launch.function.handle, *grid, 0, None, None, extra)

    def seconds(self, work: Callable[[], None]) -> float:
        start, stop = (_held(_call(hip.hipEventCreate), hip.hipEventDestroy) for _ in range(2))
        _call(hip.hipEventRecord, start.handle, None)
        work()
        _call(hip.hipEventRecord, stop.handle, None)
        _call(hip.hipEventSynchronize, stop.handle)
        return float(_call(hip.hipEventElapsedTime, start.handle, stop.handle)) / 1e3


def _properties_of(device: int) -> Any:
    """Newer releases of hip-python give the structure, and its names as text. Older ones fill it in, with bytes."""
    try:
        return _call(hip.hipGetDeviceProperties, device)
    except TypeError:
        structure: Any = hip.hipDeviceProp_t
        _call(hip.hipGetDeviceProperties, properties := structure(), device)
        return properties


def _held(handle: Any, release: Callable[..., tuple[Any, ...]]) -> DeviceObject:
    held = DeviceObject(handle)
    weakref.finalize(held, _release, release, handle).atexit = False
    return held


def _release(release: Callable[..., tuple[Any, ...]], handle: Any) -> None:
    with suppress(DeviceError):  # after a fault the device's state is lost anyway
        _call(hip.hipDeviceSynchronize)
        _call(release, handle)
