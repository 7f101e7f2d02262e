"""A PyTorch module made fast in place, and as a bundle to ship. It needs `pip install '.[onnx,torch]' onnxscript`."""

import argparse
import timeit
from pathlib import Path

import torch
from torch import nn

import tilewright


def separable(channels: int, filters: int, stride: int) -> nn.Module:
    depthwise = nn.Conv2d(channels, channels, 3, stride, 1, groups=channels)
    return nn.Sequential(depthwise, nn.ReLU6(), nn.Conv2d(channels, filters, 1), nn.BatchNorm2d(filters), nn.ReLU6())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of tuning")
    parser.add_argument("--out", type=Path, default=Path("build/example"), help="the folder for the model and bundle")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    exported, bundle = options.out / "net.onnx", options.out / "net.zip"

    stem, head = nn.Conv2d(3, 32, 3, 2, 1), (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    module = nn.Sequential(stem, nn.ReLU6(), separable(32, 64, 1), separable(64, 128, 2), *head).eval()
    image = torch.randn(1, 3, 128, 128)
    torch.onnx.export(module, (image,), exported, input_names=["image"], output_names=["logits"], verbose=False)

    tilewright.tune(exported, seconds=options.seconds).save(bundle)
    model, compiled = tilewright.load(bundle), torch.compile(module, backend="tilewright")
    with torch.inference_mode():
        torch.testing.assert_close(torch.from_numpy(model(image=image)["logits"]), module(image), rtol=1e-3, atol=1e-5)
        torch.testing.assert_close(compiled(image), module(image), rtol=1e-3, atol=1e-5)
        print("The bundle and the compiled module agree with the module.")
        for name, call in (("bundle", model), ("compiled", compiled), ("eager", module)):
            seconds = min(timeit.repeat(lambda call=call: call(image), number=100, repeat=5)) / 100
            print(f"{name:<11}{seconds * 1e3:.3f} ms")


if __name__ == "__main__":
    main()
