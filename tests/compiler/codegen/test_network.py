import subprocess

from tests.compiler.onnx.building import candidate_of, imported, written
from tests.tools import require


def test_the_stack_that_a_model_needs_does_not_grow_with_its_calls(tmp_path):
    require("gcc")
    nodes = " ".join(f"x{n + 1} = MatMul(x{n}, x0)" for n in range(200))
    network = imported(written(f"net (float[4, 4] x0) => (float[4, 4] x200) {{ {nodes} }}"))
    assert len(network.calls) >= 100
    (tmp_path / "model.c").write_text(candidate_of(network).code.source)
    subprocess.run(["gcc", "-O2", "-Werror=stack-usage=512", "-c", "model.c"], cwd=tmp_path, check=True)
