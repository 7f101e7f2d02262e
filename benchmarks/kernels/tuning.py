"""Tuning a row as a user would, or finding it already tuned."""

import hashlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.rows import Row
from benchmarks.turns import environment

TVM_OPERATORS = {"matmul", "dense_relu", "conv2d_bias_relu", "conv2d_depthwise", "softmax"}


def tuned_bundle(row: Row, seconds: float, threads: int, folder: Path) -> tuple[Path, dict[str, Any]]:
    stem = folder / _stem(row, threads, f"{seconds:g}s")
    bundle, record = tuned_by_command(row.operator, row.params, ["--seconds", f"{seconds:g}"], threads, stem)
    return bundle, record | {"seconds": seconds}


def tuned_by_command(
    what: str, params: Mapping[str, object], budget: list[str], threads: int, stem: Path
) -> tuple[Path, dict[str, Any]]:
    """The bundle that the command line makes from an empty database, and the record of its tuning."""
    bundle, record = Path(f"{stem}.zip"), Path(f"{stem}.json")
    if not (bundle.exists() and record.exists()):
        command = [sys.executable, "-P", "-m", "service.cli", "tune", what]
        command += [word for name, value in params.items() for word in ("-p", f"{name}={value}")]
        command += [*budget, "--threads", str(threads), "--out", str(bundle), "--json"]
        with tempfile.TemporaryDirectory() as home:
            settings = environment() | {"TILEWRIGHT_HOME": home}
            for shared_state in "TILEWRIGHT_DATABASE_URL", "TILEWRIGHT_SERVER":
                settings.pop(shared_state, None)
            start = time.perf_counter()
            job = json.loads(_run(command, settings))
            record.write_text(json.dumps({"wall_seconds": time.perf_counter() - start, "job": job}))
    return bundle, json.loads(record.read_text())


def tuned_tvm(row: Row, trials: int, threads: int, folder: Path, python: str) -> tuple[Path, dict[str, Any]]:
    """The folder with TVM's best kernel, and the record of its tuning."""
    folder = folder / _stem(row, threads, f"tvm{trials}")
    if not (folder / "tuning.json").exists():
        arguments = [row.operator, json.dumps(row.params), str(threads), str(trials), str(folder)]
        _run([python, "-P", "-m", "benchmarks.kernels.peers.tvm", *arguments], environment(threads))
    return folder, json.loads((folder / "tuning.json").read_text())


def _stem(row: Row, threads: int, budget: str) -> str:
    computation = hashlib.sha256(json.dumps([row.source, row.params]).encode()).hexdigest()[:6]
    return f"{row.name}-{computation}-{threads}t-{budget}"


def _run(command: list[str], settings: dict[str, str]) -> str:
    done = subprocess.run(command, env=settings, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"tuning ended with status {done.returncode}: {(done.stderr or done.stdout)[-2000:]}")
    return done.stdout
