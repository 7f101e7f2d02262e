"""Native code in this process: shared libraries, and the one copy of the C runtime that all kernels use."""

import ctypes
import os
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np

from tilewright.errors import BundleError

_RTLD_NOW = 2
_METH_FASTCALL = 0x80
_DLPACK_DESCRIBE = 5  # the word of a DLPackExchangeAPI, version 1, that holds `dltensor_from_py_object_no_sync`
_TENSOR_ATTRIBUTES = ("is_neg", "requires_grad")
_OPENMP_FUNCTIONS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
_PYTHON_FUNCTIONS = (
    "PyTuple_Size",
    "PyTuple_GetItem",
    "PyObject_RichCompareBool",
    "PyLong_AsVoidPtr",
    "PyBool_FromLong",
    "PyObject_GetAttr",
    "PyObject_VectorcallMethod",
    "Py_DecRef",
    "PyErr_Clear",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
)

# ctypes' own loader never unloads a library.
_process = ctypes.CDLL(None)
_dlopen = ctypes.CFUNCTYPE(c_void_p, c_char_p, c_int)(("dlopen", _process))
_dlsym = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("dlsym", _process))
_dlclose = ctypes.CFUNCTYPE(c_int, c_void_p)(("dlclose", _process))
_dlerror = ctypes.CFUNCTYPE(c_char_p)(("dlerror", _process))


class Library:
    """A shared library, loaded for as long as this object lives. It leaves no file behind."""

    def __init__(self, binary: bytes) -> None:
        with tempfile.NamedTemporaryFile(prefix="tilewright-", suffix=".so") as file:
            file.write(binary)
            file.flush()
            self._handle = _dlopen(file.name.encode(errors="surrogateescape"), _RTLD_NOW | ctypes.RTLD_LOCAL)
            if not self._handle:
                raise BundleError(
                    f"the system cannot load the bundle's binary ({(_dlerror() or b'').decode(errors='replace')}). "
                    "If the temporary folder forbids running code, set TMPDIR; otherwise try `tilewright rebuild`"
                )
        self.unload = weakref.finalize(self, _dlclose, self._handle)
        self.unload.atexit = False  # a daemon thread may still be inside it

    def address(self, symbol: str) -> int:
        found: int | None = _dlsym(self._handle, symbol.encode())
        if not found:
            raise BundleError(f"the bundle is damaged: its binary has no {symbol}")
        return found

    def function(self, symbol: str, result: Any, *arguments: Any) -> Callable[..., Any]:
        """A function of the library. It releases the GIL, and is valid only while the library lives."""
        return ctypes.CFUNCTYPE(result, *arguments)(self.address(symbol))


class Runtime:
    """The C runtime: the thread pool, and python_glue.c, which documents `call` and `repeat`."""

    def __init__(self, binary: bytes) -> None:
        self.library = library = Library(binary)
        library.unload.detach()  # the pool's threads live in it
        self.repeat = library.function("tw_repeat", None, c_void_p, c_void_p, c_void_p, c_void_p, c_int64)

        functions = [_function_address(ctypes.pythonapi[name]) for name in _PYTHON_FUNCTIONS]
        self._fill("tw_python", object.__basicsize__, *map(id, (np.ndarray, tuple, True, False)), *functions)
        self._knows_torch = False
        self.choose_pool()

        # A built-in function costs a tenth of a ctypes call. This is its PyMethodDef.
        self._name = ctypes.create_string_buffer(b"call")
        self._method = (c_int64 * 4)(ctypes.addressof(self._name), library.address("tw_python_call"), _METH_FASTCALL, 0)
        new_function = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_void_p, c_void_p)
        self.call: Callable[..., bool] = new_function(("PyCFunction_NewEx", ctypes.pythonapi))(self._method, None, None)
        # The function points into `_method`, and may be the last to go when the interpreter ends.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def choose_pool(self) -> None:
        own = self.library.address("tw_pool_run")
        with suppress(BundleError):  # the runtime of an early bundle cannot use OpenMP
            self._fill("tw_openmp", *_openmp)
            own = self.library.address("tw_openmp_run") if _openmp else own
        self._fill("tw_chosen_pool", _function_address(_host_pools[-1]) or own)

    def notice_torch(self) -> None:
        """Let `call` take tensors directly, if the user has imported a PyTorch that has DLPack's C interface."""
        if self._knows_torch or not hasattr(torch := sys.modules.get("torch"), "nn"):
            return
        self._knows_torch = True
        assert torch
        capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        if type(capsule).__name__ == "PyCapsule":
            unwrap = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
            table = unwrap(capsule, b"dlpack_exchange_api")
            describe = c_void_p.from_address(table + 8 * _DLPACK_DESCRIBE).value
            if ctypes.c_uint32.from_address(table).value == 1 and describe:
                self._fill("tw_torch", describe, *map(id, (*_TENSOR_ATTRIBUTES, torch.Tensor, torch.nn.Parameter)))

    def _fill(self, symbol: str, *words: int) -> None:
        (c_int64 * len(words)).from_address(self.library.address(symbol))[:] = list(words)


_runtimes: dict[str, Runtime] = {}
_host_pools: list[Any] = [None]  # the last is in use; earlier ones stay alive, since a call may still be in them
_openmp: list[int] = []  # the addresses of `_OPENMP_FUNCTIONS`, while the host's OpenMP is in use


def shared_runtime(binary: bytes) -> Runtime:
    """The process's runtime: the one that came with the first bundle loaded."""
    # No lock, which a fork could copy held. The loser of a race has started no threads.
    return _runtimes.get("first") or _runtimes.setdefault("first", Runtime(binary))


def set_parallel_for(function: Any) -> None:
    """Run every kernel's parallel loops through the host's own pool, or with `None` through Tilewright's again.

    `function` is a ctypes function pointer, or the address, of a C `tw_parallel_for`.
    """
    if function is not None and (isinstance(function, bool | str | bytes) or not _function_address(function)):
        raise TypeError(f"expected a ctypes function pointer, its address or None, got {function!r}")
    _host_pools.append(function)
    _choose_pools()


def share_openmp_threads(library: str | None) -> None:
    """Run parallel loops on the OpenMP that this loaded library uses, if it has one, in place of Tilewright's pool."""
    functions = [getattr(ctypes.CDLL(library), name, None) for name in _OPENMP_FUNCTIONS] if library else []
    _openmp[:] = map(_function_address, functions) if all(functions) else ()
    _choose_pools()


def _after_fork() -> None:
    if _openmp:  # its threads do not survive one
        share_openmp_threads(None)


os.register_at_fork(after_in_child=_after_fork)


def _choose_pools() -> None:
    for runtime in _runtimes.values():
        runtime.choose_pool()


def _function_address(function: Any) -> int:
    try:
        return ctypes.cast(function, c_void_p).value or 0
    except ctypes.ArgumentError:
        return 0
