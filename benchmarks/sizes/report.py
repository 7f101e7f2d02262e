"""The results as a table, and as a chart of speed against size."""

from math import prod
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

OURS = "ranged"
_LABELS = {OURS: "one bundle for all sizes", "fixed": "tuned for this size"}
_LABELS |= {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
_COLOURS = {OURS: "#1c64c8", "fixed": "#767676", "onnxruntime": "#c8641c", "openvino": "#2e8b57"}


def speed_ratio(point: dict[str, Any]) -> float:
    """Ours over that of the fastest rival."""
    rivals = (seconds for who, seconds in point["seconds"].items() if who != OURS)
    return float(min(rivals) / point["seconds"][OURS])


def table(results: dict[str, Any]) -> str:
    lines = ["| Range | Beside | Cases | Geometric mean | Worst | Worst at |", "|---|---|---:|---:|---:|---|"]
    for subject in results["subjects"]:
        points, worst = subject["points"], min(subject["points"], key=speed_ratio)
        ranges = ", ".join(f"{name}={low}..{high}" for name, (low, high) in subject["ranges"].items())
        cells = (
            f"{subject['title']}; {ranges}",
            " or ".join(_LABELS[who] for who in worst["seconds"] if who != OURS),
            subject["cases"],
            f"{geometric_mean(map(speed_ratio, points)):.2f}×",
            f"{speed_ratio(worst):.2f}×",
            ", ".join(f"{name}={value}" for name, value in worst["sizes"].items()),
        )
        lines.append(f"| {' | '.join(map(str, cells))} |")
    for subject in (subject for subject in results["subjects"] if "errors" in subject["points"][0]):
        ours, theirs = (fmean(point["errors"][who] for point in subject["points"]) for who in ("ours", "onnxruntime"))
        lines.append(f"\n{subject['title']}: its mean error is {ours:.2%}, and ONNX Runtime's is {theirs:.2%}.")
    return "\n".join(lines)


def chart(results: dict[str, Any], path: Path) -> None:
    import matplotlib as mpl  # it is slow to import, and only this needs it
    from matplotlib.figure import Figure

    subjects = results["subjects"]
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sizes", "font.size": 9}):
        figure, handles = Figure((9.6, 2.7 * -(-(len(subjects) + 1) // 3)), layout="constrained"), {}
        for number, subject in enumerate(subjects, 1):
            axes = figure.add_subplot(-(-(len(subjects) + 1) // 3), 3, number)
            points = sorted(subject["points"], key=lambda point: prod(point["sizes"].values()))
            along = [prod(point["sizes"].values()) for point in points]
            for who in points[0]["seconds"]:
                speeds = [point["flops"] / point["seconds"][who] / 1e9 for point in points]
                style = {"marker": "o" if who == OURS else "x", "zorder": 2 + (who == OURS), "color": _COLOURS[who]}
                [handles[_LABELS[who]]] = axes.plot(along, speeds, markersize=4, linewidth=0.8, **style)
            axes.set(title=subject["title"], xlabel=" × ".join(subject["ranges"]), ylabel="GFLOP/s", ylim=(0, None))
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(handles.values(), handles, loc="center", bbox_to_anchor=(0.85, 0.27), frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
