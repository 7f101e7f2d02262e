"""Exports a small language model, tunes it, and streams an answer. It needs `pip install '.[onnx,bench]'`."""

import argparse
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

import tilewright

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_TOKENS, MOST_PAST = 128, 1024  # in one call, and in the cache before a call
PARAMS = {"tokens": {"min": 1, "max": MOST_TOKENS}, "past": {"min": 0, "max": MOST_PAST}}
STATE = {"present.*": "past_key_values.*"}


class Step(torch.nn.Module):
    """From some tokens and the cache, to the scores of the next token and the longer cache."""

    def __init__(self, decoder: torch.nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, input_ids: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.decoder(input_ids, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def pretrained() -> torch.nn.Module:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="eager")


def export(decoder: torch.nn.Module, path: Path) -> None:
    config = decoder.config
    names = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    past = [torch.zeros(1, config.num_key_value_heads, 5, config.head_dim) for _ in names]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Step(decoder).eval(),
            (torch.zeros(1, 3, dtype=torch.int64), past),
            path,
            input_names=["input_ids", *(f"past_key_values.{name}" for name in names)],
            output_names=["logits", *(f"present.{name}" for name in names)],
            dynamic_shapes=({1: "tokens"}, [{2: "past"}] * len(names)),
            verbose=False,
        )


def greedy(stream: tilewright.Stream, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, again and again. The stream keeps the cache."""
    for start in range(0, len(prompt), MOST_TOKENS):
        logits = stream(np.array([prompt[start : start + MOST_TOKENS]]))["logits"]
    for _ in range(len(prompt), MOST_PAST):
        yield (token := int(logits.argmax()))
        logits = stream(np.array([[token]]))["logits"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--weights", choices=["bf16", "int8", "int4"], help="default: f32")
    parser.add_argument("--seconds", type=float, default=60, help="of tuning")
    parser.add_argument("--folder", type=Path, default=Path("build/chat"), help="what is here already is reused")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    onnx, bundle = options.folder / "model.onnx", options.folder / f"{options.weights or 'f32'}.zip"
    if not onnx.exists():
        export(pretrained(), onnx)
    if not bundle.exists():
        tilewright.tune(onnx, PARAMS, state=STATE, weights=options.weights, seconds=options.seconds).save(bundle)

    tokenizer, stream = transformers.AutoTokenizer.from_pretrained(MODEL), tilewright.load(bundle).stream()
    chat = [{"role": "user", "content": options.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    printer, start, count = transformers.TextStreamer(tokenizer), time.perf_counter(), 0
    for token in greedy(stream, prompt):
        if token == tokenizer.eos_token_id:
            break
        printer.put(torch.tensor([token]))
        count += 1
    printer.end()
    print(f"\n{count} tokens in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
