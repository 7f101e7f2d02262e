"""Tune SmolLM2-135M with each form of weights, and time it beside llama.cpp: `python -m benchmarks.decoder`."""

import argparse
import json
import sys
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import tilewright
from benchmarks.decoder import llama, ours
from benchmarks.decoder.session import PROMPT, Session
from benchmarks.kernels.peers import roofline
from benchmarks.kernels.tuning import tuned_by_command
from benchmarks.turns import Contender, take_quiet_turns, take_turns
from examples import chat
from tuner.targets.cpu.host import cpu_name

_TURN_SECONDS = 0.2
_GREEDY = 48  # tokens
_HEAD = "Weights", "Prompt, tokens/s", "llama.cpp", "Next token, ms", "llama.cpp", "Reading the weights, ms"
_HEAD += "Share of that speed", "Perplexity", "llama.cpp", "Greedy tokens that match"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.decoder", description=__doc__)
    add = parser.add_argument
    add("--forms", nargs="+", choices=llama.FORMS, default=list(llama.FORMS))
    add("--seconds", type=float, default=120, help="of tuning for each form (default 120)")
    add("--threads", type=int, default=tilewright.available_cores())
    add("--rounds", type=int, default=9, help="of turns (default 9)")
    add("--out", type=Path, default=Path("build/chat"), help="for the results; bundles that are here are reused")
    return parser.parse_args()


def perplexity(session: Session, tokens: list[int]) -> float:
    session.reset()
    scores = torch.from_numpy(np.array([session.feed([token]).copy() for token in tokens[:-1]]))
    return float(torch.nn.functional.cross_entropy(scores, torch.tensor(tokens[1:])).exp())


def timed(entries: dict[str, tuple[Any, ...]], options: argparse.Namespace) -> dict[str, float]:
    with ExitStack() as stack:
        contenders = {who: stack.enter_context(Contender(entry[0], options.threads)) for who, entry in entries.items()}
        for who, (_, *arguments) in entries.items():
            if not contenders[who].enter(None, *arguments):
                sys.exit(f"{who} cannot run: {contenders[who].faults}")
        quiet = take_quiet_turns(contenders, [[who] for who in entries], options.rounds, _TURN_SECONDS, 2)
        timings = quiet or take_turns(contenders, 3 * options.rounds, _TURN_SECONDS)
    return {who: timing.seconds for who, timing in timings.items()}


def measure(form: str, tokens: list[int], greedy: list[int], options: argparse.Namespace) -> dict[str, Any]:
    print(f"tuning with {form} weights", file=sys.stderr)
    params = {name: f"{ends['min']}..{ends['max']}" for name, ends in chat.PARAMS.items()}
    flags = ["--seconds", f"{options.seconds:g}", "--state", *map("=".join, chat.STATE.items())]
    flags += ["--weights", form] * (form != "f32")
    stem, theirs = options.out / f"{form}-{options.threads}t-{options.seconds:g}s", options.out / f"{form}.gguf"
    bundle, record = tuned_by_command(str(options.out / "model.onnx"), params, flags, options.threads, stem)
    if not theirs.exists():
        llama.quantise(options.out / "f32.gguf", form, theirs)
    model = tilewright.load(bundle)
    made = list(islice(chat.greedy(model.stream(), tokens[:PROMPT]), _GREEDY))
    result = {
        "form": form,
        "tuning_seconds": record["wall_seconds"],
        "weight_bytes": model.manifest["packed_bytes"],
        "matching": next((n for n, pair in enumerate(zip(made, greedy, strict=True)) if pair[0] != pair[1]), _GREEDY),
        "perplexity": {
            "ours": perplexity(ours.Session(bundle), tokens),
            "llama": perplexity(llama.Session(theirs, options.threads), tokens),
        },
    }
    for phase in "prompt", "token":
        entries = {"ours": (ours.__name__, bundle, phase, tokens), "llama": (llama.__name__, theirs, phase, tokens)}
        entries |= {"read": (roofline.__name__, "reads", result["weight_bytes"])} if phase == "token" else {}
        result[phase] = timed(entries, options)
    return result


def row(result: dict[str, Any]) -> list[str]:
    prompt, token, perplexities = result["prompt"], result["token"], result["perplexity"]
    return [
        f"`{result['form']}`, {result['weight_bytes'] / 1e6:.0f} MB",
        *(f"{PROMPT / seconds:,.0f}" for seconds in prompt.values()),
        *(f"{seconds * 1e3:.2f}" for seconds in token.values()),
        f"{token['read'] / token['ours']:.0%}",
        *(f"{value:.2f}" for value in perplexities.values()),
        f"{result['matching']} of {_GREEDY}",
    ]


def main() -> None:
    options, decoder = parse_options(), chat.pretrained()
    options.out = options.out.absolute()
    options.out.mkdir(parents=True, exist_ok=True)
    for name, write in ("model.onnx", chat.export), ("f32.gguf", llama.write):
        if not (options.out / name).exists():
            write(decoder, options.out / name)
    text = Path(__file__).with_name("text.txt").read_text("utf-8")
    paragraphs = "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    tokens = transformers.AutoTokenizer.from_pretrained(chat.MODEL)(paragraphs)["input_ids"]
    with torch.no_grad():
        settings = {"max_new_tokens": _GREEDY, "do_sample": False, "eos_token_id": None}
        greedy = decoder.generate(torch.tensor([tokens[:PROMPT]]), **settings)[0, PROMPT:].tolist()
        wanted = float(decoder(torch.tensor([tokens]), labels=torch.tensor([tokens])).loss.exp())
    results = [measure(form, tokens, greedy, options) for form in options.forms]
    (options.out / "results.json").write_text(json.dumps(results, indent=1))
    for cells in _HEAD, ["---", *["---:"] * (len(_HEAD) - 1)], *map(row, results):
        print(f"| {' | '.join(cells)} |")
    print(f"\nOn these {len(tokens)} tokens `transformers` has a perplexity of {wanted:.2f}.")
    print(f"{cpu_name()}, {options.threads} threads, llama-cpp-python {llama.VERSION}.")


if __name__ == "__main__":
    main()
