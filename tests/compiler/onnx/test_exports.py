"""Blocks of the networks that people export from PyTorch, held to PyTorch's own results."""

import io
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

from tests.compiler.onnx.building import loaded
from tests.tools import missing

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore")


class InvertedResidual(nn.Module):
    """MobileNet's and EfficientNet's block, with squeeze and excitation, and a classifier's head."""

    def __init__(self, activation, gate):
        super().__init__()
        self.expand = nn.Sequential(
            *(nn.Conv2d(4, 12, 1, bias=False), nn.BatchNorm2d(12), activation()),
            *(nn.Conv2d(12, 12, 5, padding=2, groups=12, bias=False), nn.BatchNorm2d(12), activation()),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(12, 3, 1), nn.ReLU(), nn.Conv2d(3, 12, 1), gate())
        self.project = nn.Conv2d(12, 4, 1)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(4, 5))

    def forward(self, x):
        wide = self.expand(x)
        return self.head(x + self.project(wide * self.gate(wide)))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(11, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True)

    def forward(self, x):
        return self.layer(self.words(x), src_key_padding_mask=x == 0)[:, 0].log_softmax(-1)


def pools():
    return nn.Sequential(nn.MaxPool2d(2, 1), nn.AvgPool2d(3, 3, 1, ceil_mode=True), nn.Upsample(scale_factor=2))


IMAGE, TOKENS = (lambda: torch.randn(2, 4, 9, 9)), (lambda: torch.tensor([[3, 1, 10, 4, 0], [5, 9, 0, 0, 0]]))
NETWORKS = {
    "mobilenet": (lambda: InvertedResidual(nn.Hardswish, nn.Hardsigmoid), IMAGE),
    "efficientnet": (lambda: InvertedResidual(nn.SiLU, nn.Sigmoid), IMAGE),
    "encoder": (Encoder, TOKENS),
    "pools": (pools, IMAGE),
}


@pytest.mark.parametrize(
    ("name", "opset"),
    [("mobilenet", 13), ("efficientnet", None), ("encoder", 14), ("encoder", None), ("pools", 17)],
)
@torch.enable_grad()  # without it an encoder takes a fused path that the older exporter refuses
def test_an_export_computes_what_pytorch_does(name, opset):
    """With an opset it is the older exporter's, and otherwise the default one's."""
    torch.manual_seed(0)
    make, example = NETWORKS[name]
    module, x = make().eval(), example()
    if opset:
        file = io.BytesIO()
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
        torch.onnx.export(module, (x,), file, dynamo=False, **options)
        running = loaded(onnx.load_from_string(file.getvalue()), batch=2)
    else:
        find_spec("onnxscript") or missing("onnxscript is not installed")
        running = loaded(torch.onnx.export(module, (x,), verbose=False).model_proto)
    [result] = running(x).values()
    np.testing.assert_allclose(result, module(x).detach(), rtol=1e-4, atol=1e-5)
