"""A short, seeded part of the campaign of random models: about a minute in CI, and a few seconds elsewhere."""

import os

import pytest
from onnx import defs

from compiler.onnx import SUPPORTED
from tests.models.campaign import NO_VERDICT, RIGHT, graph_verdict, module_verdict, ranged_verdict
from tests.models.graphs import NEWEST_OPSET
from tests.models.rules import RULES
from tests.tools import require_module

IN_CI = bool(os.environ.get("CI"))


def assert_no_fault(words):
    assert [word for word in words if word not in RIGHT + NO_VERDICT] == []
    assert words.count("agrees") > 0.7 * len(words)


def test_every_supported_operator_has_a_rule():
    """ONNX Runtime cannot run the newest, and PyTorch exports the losses. ONNX's own tests cover both."""
    runnable = [name for name in SUPPORTED if defs.has(name, NEWEST_OPSET) and not name.endswith("Loss")]
    assert sorted(RULES) == runnable


def test_random_graphs_agree_with_onnx_runtime():
    assert_no_fault([graph_verdict(seed) for seed in range(0, len(RULES), 1 if IN_CI else 8)])


def test_random_graphs_agree_over_their_ranges():
    words = [ranged_verdict(seed) for seed in range(0, len(RULES), 2 if IN_CI else 8)]
    assert [word for word in words if word not in RIGHT + NO_VERDICT] == [] and words.count("agrees") > len(words) / 5


@pytest.mark.filterwarnings("ignore")
def test_random_modules_agree_through_both_exporters():
    require_module("torch") and require_module("onnxscript")
    assert_no_fault([module_verdict(seed) for seed in range(20 if IN_CI else 5)])
