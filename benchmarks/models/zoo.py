"""The real models, from the Hugging Face hub, each with an input of the kind that it was trained on."""

import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from safetensors.torch import load_file
from torch import nn

from benchmarks.case import Array
from benchmarks.pytorch.networks import INFERENCE, FirstOutput, published

_TOKENS, _REAL_TOKENS = 128, 100


@dataclass(frozen=True)
class Subject:
    title: str
    write: Callable[[Path], object]
    params: dict[str, int]
    inputs: Callable[[np.random.Generator], dict[str, Array]]
    module: Callable[[], nn.Module] | None  # it takes the inputs by their names, and gives the file's one output
    is_transformer: bool = False
    original: str = ""  # the float model, if this one is quantised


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
        super().__init__()
        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.encoder = transformers.BertModel.from_pretrained(name, add_pooling_layer=False)
        self.eval()

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self.encoder(**inputs).last_hidden_state


def _resnet() -> nn.Module:
    network = _ResNet18().eval()
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return network


def _exported(
    title: str, module: Callable[[], nn.Module], draw: Callable[[np.random.Generator], Array], name: str = "x"
) -> Subject:
    """A module of one input, through PyTorch's exporter."""

    def write(path: Path) -> None:
        torch.manual_seed(0)
        example = (torch.from_numpy(draw(np.random.default_rng(0))),)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module(), example, path, output_names=["y"], external_data=False, verbose=False)

    return Subject(title, write, {}, lambda rng: {name: draw(rng)}, module)


def _normal(*shape: int) -> Callable[[np.random.Generator], Array]:
    return lambda rng: rng.standard_normal(shape, "f4")


def _swin() -> nn.Module:
    """PyTorch cannot export its usual attention."""
    kind, name = transformers.AutoModelForImageClassification, "microsoft/swin-tiny-patch4-window7-224"
    return FirstOutput(kind.from_pretrained(name, attn_implementation="eager")).eval()


def _whisper_encoder() -> nn.Module:
    return FirstOutput(transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder).eval()


def _write_quantised_resnet(path: Path) -> None:
    """As ONNX Runtime's manual advises for x86: pairs of Quantize and Dequantize, and a scale for each channel.

    Weights get 7 bits, since its products saturate with 8 on a processor that lacks VNNI.
    """
    subject, rng = MODELS["resnet50"], np.random.default_rng(1)
    subject.write(original := path.with_suffix(".float"))
    images = iter([subject.inputs(rng) for _ in range(4)])
    reader = SimpleNamespace(get_next=lambda: next(images, None))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(original, path, reader, per_channel=True, reduce_range=True, activation_type=unsigned)
    original.unlink()


def files_of(name: str, folder: Path) -> tuple[Path, Path | None]:
    """The model's file, and that of its original if it is quantised. Those that are not there yet are written."""
    if not (path := folder / f"{name}.onnx").exists():
        MODELS[name].write(path)
    return path, files_of(MODELS[name].original, folder)[0] if MODELS[name].original else None


def _minilm_file(name: str) -> Callable[[Path], object]:
    return lambda path: shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), path)


def _sentence(rng: np.random.Generator) -> dict[str, Array]:
    mask = (np.arange(_TOKENS)[None] < _REAL_TOKENS).astype(np.int64)
    return {
        "input_ids": rng.integers(1000, 30_000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": 0 * mask,
    }


_IMAGE, _SHAPE = _normal(1, 3, 224, 224), {"batch_size": 1, "sequence_length": _TOKENS}
MODELS = {
    "resnet18": _exported("ResNet-18", _resnet, _IMAGE, "image"),
    "resnet50": _exported("ResNet-50", INFERENCE["ResNet-50"].make, _IMAGE),
    "mobilenet": _exported("MobileNetV2", INFERENCE["MobileNetV2"].make, _IMAGE),
    "swin": _exported("Swin-T", _swin, _IMAGE),
    "dinov2": _exported("DINOv2-small", INFERENCE["DINOv2-small"].make, _IMAGE),
    "whisper": _exported("Whisper-tiny's encoder", _whisper_encoder, _normal(1, 80, 3000)),
    "wav2vec2": _exported("wav2vec 2.0, 2 s", published("facebook/wav2vec2-base-960h"), _normal(1, 32_000)),
    "gpt2": _exported(
        "DistilGPT2, 128 tokens", INFERENCE["DistilGPT2"].make, lambda rng: rng.integers(1000, 20_000, (1, _TOKENS))
    ),
    "minilm": Subject("MiniLM, 128 tokens", _minilm_file("model"), _SHAPE, _sentence, _MiniLM, is_transformer=True),
    "resnet50-int8": Subject(
        "ResNet-50, quantised", _write_quantised_resnet, {}, lambda rng: {"x": _IMAGE(rng)}, None, original="resnet50"
    ),
    "minilm-int8": Subject(
        "MiniLM, quantised, 128 tokens", _minilm_file("model_quantized"), _SHAPE, _sentence, None, True, "minilm"
    ),
}
