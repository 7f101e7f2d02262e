"""Tilewright inside PyTorch: `jit`'s custom operators, and the `torch.compile` back end. Only this imports `torch`."""

import torch

from tilewright.runtime import share_openmp_threads

share_openmp_threads(torch._C.__file__)
