"""The results as a Markdown table."""

from typing import Any

from benchmarks.faults import BUSY, fault_lines

PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "torch": "`torch.compile`"}
_ABOUT = ["Model", "Budget", "Took, s", "Kernels, calls", "Largest difference"]

Result = dict[str, Any]


def table(results: Result) -> str:
    models = results["models"]
    versions = models[0]["versions"]
    head = [*_ABOUT, "Tilewright", *(PEERS[peer] for peer in versions), "Speed-up"]
    rows = [_cells(model, budget) for model in models for budget in model["tuning"]]
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    lines.insert(1, "|---|---|" + "---:|" * (len(head) - 2))
    lines += fault_lines(
        {f"{m['title']}, {PEERS.get(who, who)}": faults for m in models for who, faults in m["faults"].items()}
    )
    lines += ["", "Milliseconds a call: the median of the rounds, with their interquartile range in brackets."]
    lines += [_conditions(model) for model in models if not model["busy"]]
    named = "".join(f", {PEERS[peer]} {version}" for peer, version in versions.items())
    return "\n".join([*lines, f"{results['cpu']}, {results['threads']} threads{named}. `{results['command']}`"])


def _cells(model: Result, budget: str) -> list[str]:
    record, timings = model["tuning"][budget], model["timings"]
    parts = record["job"]["parts"]
    cells = [model["title"], budget, f"{record['wall_seconds']:.0f}", f"{len(parts)}, {sum(p['uses'] for p in parts)}"]
    errors = " and ".join(f"{error:.2%}" for error in (record["errors"] or {}).values())
    cells.append(errors or f"{record['difference']:.0e}")
    if model["busy"]:
        return [*cells, *[""] * (1 + len(model["versions"])), BUSY]
    for who in budget, *model["versions"]:
        timing = timings.get(who)
        cells.append(
            f"{timing['seconds'] * 1e3:.2f} ({timing['spread']:.0%})"
            if timing
            else "no right answer" * (who in model["faults"])
        )
    theirs = [timings[peer]["seconds"] for peer in model["versions"] if peer in timings]
    return [*cells, f"{min(theirs) / timings[budget]['seconds']:.2f}×" if theirs and budget in timings else ""]


def _conditions(model: Result) -> str:
    limits, timings = model["limits"], model["timings"]
    ways = "; ".join(f"{title}: {timings[peer]['way']}" for peer, title in PEERS.items() if peer in timings)
    rates = f"{limits['flops'] / 1e9:.0f} GFLOP/s and a copy {limits['bytes'] / 1e9:.0f} GB/s"
    return f"Beside {model['title']} the FMA peak was {rates}. The fastest ways were {ways}."
