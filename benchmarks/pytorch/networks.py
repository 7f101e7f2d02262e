"""Networks from `transformers`, each as a module from one tensor to one tensor, and two small ones to train."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers
from torch import nn

_TOKENS = 128


class FirstOutput(nn.Module):
    def __init__(self, inner: nn.Module, **settings: object) -> None:
        super().__init__()
        self.inner, self.settings = inner, settings

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.inner(x, **self.settings)[0]


@dataclass(frozen=True)
class Network:
    make: Callable[[], nn.Module]
    batch: Callable[[], torch.Tensor]

    def seeded(self) -> tuple[nn.Module, torch.Tensor]:
        torch.manual_seed(0)
        return self.make(), self.batch()


def published(name: str, kind: type = transformers.AutoModel, **settings: object) -> Callable[[], nn.Module]:
    return lambda: FirstOutput(kind.from_pretrained(name), **settings).eval()


def mobilenet() -> nn.Module:
    """With random weights. Its statistics are those of random images, so that values keep their size."""
    module = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1000))
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module(torch.randn(2, 3, 224, 224))
    return FirstOutput(module).eval()


def _image() -> torch.Tensor:
    return torch.randn(1, 3, 224, 224)


def _tokens() -> torch.Tensor:
    return torch.randint(1000, 20_000, (1, _TOKENS))


INFERENCE = {
    "ResNet-50": Network(published("microsoft/resnet-50", transformers.AutoModelForImageClassification), _image),
    "MobileNetV2": Network(mobilenet, _image),
    "DINOv2-small": Network(published("facebook/dinov2-small"), _image),
    "MiniLM": Network(published("sentence-transformers/all-MiniLM-L6-v2"), _tokens),
    "DistilBERT": Network(published("distilbert/distilbert-base-uncased"), _tokens),
    "DistilGPT2": Network(
        published("distilbert/distilgpt2", transformers.AutoModelForCausalLM, use_cache=False), _tokens
    ),
}


def _small_transformer() -> nn.Module:
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    sizes = {"vocab_size": 512, "n_positions": 64, "n_embd": 128, "n_layer": 2, "n_head": 4}
    config = transformers.GPT2Config(**sizes, **dropouts, bos_token_id=0, eos_token_id=0)
    return FirstOutput(transformers.GPT2LMHeadModel(config), use_cache=False)


def _small_cnn() -> nn.Module:
    def block(channels: int, filters: int) -> list[nn.Module]:
        return [nn.Conv2d(channels, filters, 3, padding=1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()]

    body = [*block(3, 32), nn.MaxPool2d(2), *block(32, 64), nn.MaxPool2d(2), *block(64, 128)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


TRAINING = {
    "small transformer": Network(_small_transformer, lambda: torch.randint(0, 512, (8, 64))),
    "small CNN": Network(_small_cnn, lambda: torch.randn(32, 3, 32, 32)),
}


def trainer(
    module: nn.Module, x: torch.Tensor, compiled: Callable[..., Callable[..., torch.Tensor]]
) -> Callable[[], float]:
    """One step of SGD on a fixed batch with random labels. It gives the loss. The optimiser is not compiled."""
    with torch.no_grad():
        logits = module(x)
    labels = torch.randint(0, logits.shape[-1], logits.shape[:-1]).flatten()
    loss_of = compiled(lambda x, labels: nn.functional.cross_entropy(module(x).flatten(0, -2), labels))
    optimiser = torch.optim.SGD(module.parameters(), 0.02, momentum=0.9)

    def step() -> float:
        optimiser.zero_grad()
        (loss := loss_of(x, labels)).backward()
        optimiser.step()
        return loss.item()

    return step
