"""The benchmark of formulas can be loaded. Running it holds each kernel to PyTorch's answer."""

import pytest


def test_there_are_thirty_and_each_is_a_legal_definition():
    pytest.importorskip("torch")
    from benchmarks.formulas.table import FORMULAS, UNSEEN

    assert len(FORMULAS) >= 30 and len(UNSEEN) >= 10
    for formula in FORMULAS.values():
        assert formula.draws.keys() <= {tensor.name for tensor in formula.program.inputs}
