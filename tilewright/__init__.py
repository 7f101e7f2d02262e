"""What users import: `jit` and `tune` to build kernels, `load` for a bundle, and `Client` for a server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tilewright.cores import available_cores
from tilewright.errors import BundleError, LostGradientWarning
from tilewright.kernel import Kernel
from tilewright.loading import load
from tilewright.model import Model
from tilewright.records import DefinitionError, JobFailed, ServiceError
from tilewright.runtime import set_parallel_for
from tilewright.stream import Stream

if TYPE_CHECKING:
    from tilewright.client import Client
    from tilewright.just_in_time import Jit, jit
    from tilewright.tuning import tune

__all__ = [
    "BundleError",
    "Client",
    "DefinitionError",
    "Jit",
    "JobFailed",
    "Kernel",
    "LostGradientWarning",
    "Model",
    "ServiceError",
    "Stream",
    "available_cores",
    "jit",
    "load",
    "set_parallel_for",
    "tune",
]

# These are imported on demand, so that a program that only loads a bundle starts quickly.
_MODULES = {"Client": "client", "Jit": "just_in_time", "jit": "just_in_time", "tune": "tuning"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        if __path__[0].endswith("tilewright_runtime"):
            raise ImportError(f"tilewright.{name} needs the full package; tilewright-runtime only loads bundles")
        return getattr(import_module(f"tilewright.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
