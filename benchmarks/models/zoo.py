"""The real models, from the Hugging Face hub, each with an input of the kind that it was trained on."""

import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from benchmarks.case import Array

_TOKENS, _REAL_TOKENS = 128, 100


@dataclass(frozen=True)
class Subject:
    title: str
    write: Callable[[Path], object]
    params: dict[str, int]
    inputs: Callable[[np.random.Generator], dict[str, Array]]
    module: Callable[[], nn.Module]  # it takes the inputs by their names, and gives the file's one output
    is_transformer: bool = False


class _Block(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        stride = filters // channels
        self.conv1, self.bn1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters)
        self.conv2, self.bn2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False), nn.BatchNorm2d(filters)
        shortcut = nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class _ResNet18(nn.Module):
    """With the names that timm's weights have. timm itself would bring in torchvision."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, self.fc = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.Linear(512, 1000)
        for number, (channels, filters) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            self.add_module(f"layer{number}", nn.Sequential(_Block(channels, filters), _Block(filters, filters)))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(torch.relu(self.bn1(self.conv1(image))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class _MiniLM(nn.Module):
    def __init__(self) -> None:
        from transformers import BertModel  # slow to import

        super().__init__()
        self.encoder = BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
        self.eval()

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self.encoder(**inputs).last_hidden_state


def _resnet() -> nn.Module:
    network = _ResNet18().eval()
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return network


def _write_resnet(path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(_resnet(), example, path, output_names=["logits"], external_data=False, verbose=False)


def _sentence(rng: np.random.Generator) -> dict[str, Array]:
    mask = (np.arange(_TOKENS)[None] < _REAL_TOKENS).astype(np.int64)
    return {
        "input_ids": rng.integers(1000, 30_000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": 0 * mask,
    }


MODELS = {
    "resnet18": Subject(
        "ResNet-18", _write_resnet, {}, lambda rng: {"image": rng.standard_normal((1, 3, 224, 224), "f4")}, _resnet
    ),
    "minilm": Subject(
        "MiniLM, 128 tokens",
        lambda path: shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path),
        {"batch_size": 1, "sequence_length": _TOKENS},
        _sentence,
        _MiniLM,
        is_transformer=True,
    ),
}
