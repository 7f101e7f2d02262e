"""What users import: `load` for a tuned kernel's bundle, and `Client` for a Tilewright server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tilewright.cores import available_cores
from tilewright.errors import BundleError
from tilewright.kernel import Kernel
from tilewright.loading import load
from tilewright.model import Model
from tilewright.runtime import set_parallel_for

if TYPE_CHECKING:
    from tilewright.client import Client, JobFailed, ServiceError

__all__ = [
    "BundleError",
    "Client",
    "JobFailed",
    "Kernel",
    "Model",
    "ServiceError",
    "available_cores",
    "load",
    "set_parallel_for",
]


def __getattr__(name: str) -> Any:
    # On demand, so that loading a bundle imports no HTTP library.
    if name in ("Client", "JobFailed", "ServiceError"):
        return getattr(import_module("tilewright.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
