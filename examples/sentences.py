"""Embeds sentences of any length with one bundle. It needs `pip install '.[onnx]' huggingface_hub tokenizers`."""

import argparse
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tilewright

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_SENTENCES, MOST_TOKENS = 8, 256
QUESTION = "Why is my bread so dense?"
SENTENCES = [
    "Hello.",
    "The train to Lyon leaves at nine.",
    "A loaf stays heavy when its dough has not had time to rise, or when the yeast is too old.",
    "Tides are highest at new moon and at full moon, when the sun and the moon pull along one line, and they are "
    "lowest a week later, when the two pull at right angles.",
    "To mend a puncture, take off the wheel and lever one side of the tyre over the rim. Pull out the tube, pump it "
    "up a little, and listen for the leak. Roughen the rubber there, spread a thin coat of glue, and wait until it is "
    "dry before you press the patch on. Feel round the inside of the tyre for the thorn before you put it all back.",
]

Inputs = dict[str, Any]


def tokenised(tokenizer: Tokenizer, sentences: list[str]) -> Inputs:
    """A batch is only as long as its longest sentence."""
    encodings = tokenizer.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(each, field) for each in encodings], np.int64) for name, field in fields.items()}


def embedded(run: Callable[[Inputs], Any], inputs: Inputs) -> Any:
    """The mean of each sentence's tokens, scaled to length 1."""
    total = (run(inputs) * inputs["attention_mask"][..., None]).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", default="120", help="of tuning")
    parser.add_argument("--bundle", type=Path, default=Path("build/example/minilm.zip"), help="tuned unless it exists")
    options = parser.parse_args()

    onnx = hf_hub_download(MODEL, "onnx/model.onnx")
    if not options.bundle.exists():
        options.bundle.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "service.cli", "tune", onnx]  # `tilewright`, whether or not it is on the PATH
        ranges = ["-p", f"batch_size=1..{MOST_SENTENCES}", f"sequence_length=1..{MOST_TOKENS}"]
        subprocess.run([*command, *ranges, "--seconds", options.seconds, "--out", options.bundle], check=True)

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    model, session = tilewright.load(options.bundle), onnxruntime.InferenceSession(onnx)

    def ours(inputs: Inputs) -> Any:
        return model(inputs)["last_hidden_state"]

    def theirs(inputs: Inputs) -> Any:
        return session.run(None, inputs)[0]

    batches = [tokenised(tokenizer, batch) for batch in (*([sentence] for sentence in SENTENCES), SENTENCES)]
    times = [[min(timeit.repeat(lambda r=r, x=x: r(x), number=1, repeat=30)) for x in batches] for r in (ours, theirs)]
    print("\nsentences  tokens  Tilewright  ONNX Runtime  largest difference")
    for inputs, our_time, their_time in zip(batches, *times, strict=True):
        vectors, expected = embedded(ours, inputs), embedded(theirs, inputs)
        np.testing.assert_allclose(vectors, expected, atol=1e-5)
        (count, tokens), gap = inputs["input_ids"].shape, np.abs(vectors - expected).max()
        print(f"{count:9}{tokens:8}{our_time * 1e3:9.2f} ms{their_time * 1e3:11.2f} ms{gap:20.1e}")

    [question] = embedded(ours, tokenised(tokenizer, [QUESTION]))
    print(f"\n{QUESTION}\n{SENTENCES[np.argmax(embedded(ours, batches[-1]) @ question)]}")


if __name__ == "__main__":
    main()
