"""The results as a Markdown table and as charts."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks.faults import BUSY, fault_lines

OURS = "tilewright"
LIBRARIES = {"numpy": "NumPy", "torch": "PyTorch", "onnxruntime": "ONNX Runtime"}
_TITLES = {OURS: "Tilewright", **LIBRARIES, "tvm": "TVM"}
_BLUE, _ORANGE, _GREY = "#2a6fb0", "#d9822b", "#555555"

Result = dict[str, Any]


def speedup(row: Result) -> float | None:
    """Over the fastest library that gave the right answer. TVM is a tuner, and stands apart."""
    libraries = [timing["seconds"] for name, timing in row["timings"].items() if name in LIBRARIES]
    return min(libraries) / row["timings"][OURS]["seconds"] if libraries and OURS in row["timings"] else None


def share_of_limit(row: Result) -> float | None:
    """Of the FMA peak, or for a memory-bound row of the bandwidth of a copy that touches as many bytes."""
    if OURS not in row["timings"]:
        return None
    return float(row[row["limit"]["unit"]] / row["timings"][OURS]["seconds"] / row["limit"]["rate"])


def summary(rows: list[Result]) -> Result:
    ratios = {row["name"]: ratio for row in rows if (ratio := speedup(row))}
    peaks = [row["limit"]["rate"] for row in rows if not row["busy"] and row["limit"]["unit"] == "flops"]
    return {
        "speedups": ratios,
        "shares": {row["name"]: share_of_limit(row) for row in rows},
        "geometric_mean": statistics.geometric_mean(ratios.values()) if ratios else None,
        "peak_flops": statistics.median(peaks) if peaks else None,
    }


def table(results: Result) -> str:
    rows, names, totals = results["rows"], list(results["versions"]), summary(results["rows"])
    lines = [
        _line(["Row", *[_TITLES[name] for name in names], "Speed-up", "Share of the limit"]),
        "|---|" + "---:|" * (len(names) + 2),
    ]
    for row in rows:
        if row["busy"]:
            lines.append(_line([row["title"], *[""] * len(names), BUSY, ""]))
            continue
        ratio, share, limit = speedup(row), share_of_limit(row), row["limit"]
        rate = f"{limit['rate'] / 1e9:.0f} {'GFLOP/s' if limit['unit'] == 'flops' else 'GB/s'}"
        verdicts = [f"{ratio:.2f}×" if ratio else "", f"{share:.0%} of {rate}" if share else ""]
        lines.append(_line([row["title"], *[_cell(row, name) for name in names], *verdicts]))
    if ratios := totals["speedups"].values():
        lines += [
            "",
            f"Geometric mean: **{totals['geometric_mean']:.2f}×** the fastest library, over {len(ratios)} of "
            f"{len(rows)} rows. Lowest: {min(ratios):.2f}×.",
        ]
    lines += fault_lines(
        {f"{row['title']}, {_TITLES.get(name, name)}": faults for row in rows for name, faults in row["faults"].items()}
    )
    versions = "".join(f", {_TITLES[name]} {results['versions'][name]}" for name in names if name != OURS)
    lines += [
        "",
        "Milliseconds a call: the median of the rounds, with their interquartile range in brackets. The limit is the "
        "f32 FMA peak, or the bandwidth of a copy that touches as many bytes, timed in turns with the row.",
        f"{results['cpu']}, {results['threads']} threads{versions}. `{results['command']}`",
    ]
    return "\n".join(lines)


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(row: Result, name: str) -> str:
    if timing := row["timings"].get(name):
        text = f"{timing['seconds'] * 1e3:#.3g}".rstrip(".")
        text = f"**{text}**" if timing is min(row["timings"].values(), key=lambda other: other["seconds"]) else text
        tuning = f", tuned for {row['tuning'][name]['seconds']:.0f} s" if name == "tvm" else ""
        return f"{text} ({timing['spread']:.0%}){tuning}"
    faults = row["faults"].get(name, {}).values()
    return "wrong" if "wrong answer" in faults else "failed" if faults or name == OURS else ""


def draw_charts(results: Result, folder: Path) -> None:
    from matplotlib import rc_context

    charts = {"speedups": _speedup_chart(results), "tuning": _tuning_chart(results)}
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        for name, figure in charts.items():
            for suffix in ("svg", "png") if figure else ():
                figure.savefig(folder / f"{name}.{suffix}", dpi=150, metadata={"Date": None})


def _speedup_chart(results: Result) -> Any:
    from matplotlib.figure import Figure

    bars = [(row["title"], ratio) for row in results["rows"] if (ratio := speedup(row))]
    if not bars:
        return None
    titles, ratios = zip(*bars, strict=True)
    figure = Figure((8, 1.3 + 0.28 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = [_BLUE if ratio >= 1 else _ORANGE for ratio in ratios]
    drawn = axes.barh(range(len(bars)), [ratio - 1 for ratio in ratios], left=1, color=colours, tick_label=titles)
    axes.bar_label(drawn, [f"{ratio:.2f}×" for ratio in ratios], padding=3, fontsize=9)
    axes.axvline(1, color=_GREY, linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set(xlim=(min(*ratios, 1) / 1.4, max(*ratios, 1) * 1.5), ylim=(len(bars) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel(f"Speed over the fastest library ({results['cpu']}, {results['threads']} threads)")
    axes.set_title(f"Geometric mean {statistics.geometric_mean(ratios):.2f}×", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _tuning_chart(results: Result) -> Any:
    """Each tuner's final kernel, timed in turns, and the line of TVM's own measurements that led to its one."""
    from matplotlib.figure import Figure

    rows = [row for row in results["rows"] if "tvm" in row["timings"]]
    if not rows:
        return None
    columns = min(3, len(rows))
    lines = -(-len(rows) // columns)
    figure = Figure((3.6 * columns, 2.9 * lines), layout="constrained")
    for number, row in enumerate(rows, 1):
        axes, tuning = figure.add_subplot(lines, columns, number), row["tuning"]
        seconds, best = zip(*[(point["seconds"], point["best"]) for point in tuning["tvm"]["progress"]], strict=True)
        speeds = [row["flops"] / cost / 1e9 for cost in best]
        axes.plot(0, 0)  # keeps the origin in view
        axes.step(seconds, speeds, where="post", color=_ORANGE, marker=".", label="TVM, by its own timer")
        for name, colour in ("tvm", _ORANGE), (OURS, _BLUE):
            if name in row["timings"]:
                spent = tuning[name].get("wall_seconds", tuning[name]["seconds"])
                axes.plot(
                    spent, row["flops"] / row["timings"][name]["seconds"] / 1e9, "D", color=colour, label=_TITLES[name]
                )
        axes.set(title=row["title"], xlabel="Seconds of tuning", ylabel="GFLOP/s")
    figure.axes[0].legend(fontsize=8)
    return figure
