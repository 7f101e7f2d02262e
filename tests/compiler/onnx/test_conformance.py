import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from compiler.onnx import SUPPORTED

CHECKOUT = Path(__file__).parents[3]


def passed(text):
    return {name: int(count) for name, count in re.findall(r"\b([A-Z]\w+) (\d+)/\d+", text)}


def test_the_manual_lists_exactly_the_supported_operators():
    assert list(passed((CHECKOUT / "docs/models.md").read_text())) == SUPPORTED


@pytest.mark.skipif(not os.environ.get("CI"), reason="slow; run it with CI=true, or as tests.compiler.onnx.conformance")
def test_onnx_own_node_tests_pass_as_often_as_the_manual_says():
    command = [sys.executable, "-m", "tests.compiler.onnx.conformance"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, [line for line in done.stderr.splitlines() if not line.startswith("refused")]
    now, promised = passed(done.stdout), passed((CHECKOUT / "docs/models.md").read_text())
    assert [name for name, count in promised.items() if now[name] < count] == []
