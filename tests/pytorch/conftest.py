import pytest

from tests.tools import require_module


@pytest.fixture
def torch():
    require_module("torch")
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    return torch
