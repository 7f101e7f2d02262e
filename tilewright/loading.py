"""From a bundle to a kernel for its target."""

import os

from tilewright.bundle import Bundle
from tilewright.kernel import Kernel
from tilewright.targets import open_bundle


def load(source: str | os.PathLike[str] | bytes | Bundle) -> Kernel:
    """Load a bundle from its path or its bytes. This runs the bundle's code, so load only what you trust."""
    kernel: Kernel = open_bundle(source if isinstance(source, Bundle) else Bundle.read(source))
    return kernel
