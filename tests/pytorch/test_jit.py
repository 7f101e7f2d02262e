import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import tilewright
from tests.service.processes import CHECKOUT, environment

LAYER = """def layer(X: f64[M, K], W: const[f64[K, N]], keep: bool[M], scale: f64[()]):
    Z[i:M, j:N] = tanh(sum[k:K](X[i, k] * W[k, j]) * scale[()]) if keep[i] else 0
    best[i:M] = argmax[j:N](Z[i, j])
    total[j:N - 1] = sum[i:M](Z[i, j + 1])
    return Z, total, best
"""


def layer_inputs(torch, rows=4):
    x, w, scale = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(rows, 3), (3, 5), ()])
    return x, w, torch.arange(rows) != 1, scale


def test_it_passes_opcheck_and_gradcheck(torch):
    op, inputs = tilewright.jit(LAYER), layer_inputs(torch)
    assert set(torch.library.opcheck(op.operator, inputs).values()) == {"SUCCESS"}
    assert torch.autograd.gradcheck(op, inputs)
    assert torch.autograd.gradcheck(op, (inputs[0], inputs[1].detach(), inputs[2], 0.5))


def test_it_is_traced_whole_with_symbolic_sizes_from_its_very_first_call(torch, monkeypatch):
    op = tilewright.jit(LAYER.replace("layer", "traced"), {"M": range(1, 9)})

    def loss(x, w, keep, scale):
        z, total, _ = op(x.sin(), w, scale=scale, keep=keep)
        return z.sum() + total.square().sum()

    monkeypatch.setattr("torch._dynamo.config.error_on_recompile", True)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager", dynamic=True)
    for rows in 4, 7:
        x, w, keep, scale = inputs = layer_inputs(torch, rows)
        z = (x.sin() @ w * scale).tanh() * keep[:, None]
        wanted = torch.autograd.grad(z.sum() + z[:, 1:].sum(0).square().sum(), (x, w, scale))
        torch.testing.assert_close(torch.autograd.grad(compiled(*inputs), (x, w, scale)), wanted)


CHANGES = {
    "in place": lambda w, array: w.add_(1),
    "one element, through .data": lambda w, array: w.data[70, 3].fill_(9),
    "new data": lambda w, array: setattr(w, "data", w.data * 2),
    "transposed data": lambda w, array: setattr(w, "data", w.data.t()),
    "through a new array": lambda w, array: w.detach().numpy().__setitem__((70, 3), 9),
    "through an array from before": lambda w, array: array.__setitem__((70, 3), 9),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_const_is_never_stale(torch, change):
    op, x, bias, w = tilewright.jit("dense"), torch.randn(64, 96), torch.randn(96), torch.randn(96, 96)
    array, w = w.numpy() if "before" in change else None, torch.nn.Parameter(w)
    with torch.no_grad():
        for _ in range(2):
            for _ in range(3):
                torch.testing.assert_close(op(x, w, bias), x @ w + bias, rtol=1e-4, atol=1e-3)
            CHANGES[change](w, array)
    assert op.built_for([x, w, bias]).kernel.packs


def test_a_plain_kernel_warns_only_when_a_gradient_would_be_lost(torch):
    kernel, x = tilewright.tune("softmax", {"M": 2, "N": 3}, trials=0), torch.randn(2, 3, requires_grad=True)
    for _ in range(2):  # the second call takes the native path
        with pytest.warns(tilewright.LostGradientWarning, match="softmax was given a tensor that requires grad"):
            kernel(x)
    with warnings.catch_warnings(action="error"):
        kernel(x.detach())
        with torch.no_grad():
            kernel(x)


def test_what_has_no_gradient_says_so(torch):
    x = torch.randn(2, 3, requires_grad=True)
    [first] = torch.autograd.grad(tilewright.jit("norm")(x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no gradient of a gradient"):
        first.sum().backward()


def test_kernels_run_on_pytorchs_threads_and_on_their_own_after_a_fork(torch, tmp_path):
    script = """if True:
        import os, torch, tilewright
        op, x = tilewright.jit("matmul", threads=2), torch.ones(256, 256)
        torch.set_num_threads(2), x @ x
        before = len(os.listdir("/proc/self/task"))
        assert op(x, x).eq(256).all() and len(os.listdir("/proc/self/task")) == before
        if not (child := os.fork()):
            os._exit(int(op(x.numpy(), x.numpy()).min() != 256))
        assert os.waitpid(child, 0)[1] == 0
    """
    variables = environment(os.environ["TILEWRIGHT_HOME"], threads=2)
    subprocess.run([sys.executable, "-c", script], env=variables, check=True, timeout=300)


def test_the_readmes_lines_run(torch, tmp_path, monkeypatch):
    page = (CHECKOUT / "README.md").read_text()
    definition, lines = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]
    (tmp_path / "dense.tw").write_text(definition)
    monkeypatch.chdir(tmp_path)
    x, w, bias, module = torch.randn(4, 8), torch.randn(8, 6), torch.randn(6), torch.nn.Linear(8, 3)
    names = {"x": x, "w": w, "bias": bias, "module": module}
    exec(lines, names)
    torch.testing.assert_close(names["y"], (x @ w + bias).relu())
    torch.testing.assert_close(names["fast"](x), module(x))


def test_the_example_runs_beside_a_users_service(torch, tmp_path):
    (tmp_path / "service.py").write_text("raise SystemExit('the wrong module')")
    command = [sys.executable, CHECKOUT / "examples/pytorch_model.py", "--seconds", "1", "--out", "out"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment(os.environ["TILEWRIGHT_HOME"]), text=True)
    assert "agree with the module" in printed
    assert tilewright.load(tmp_path / "out/net.zip")(np.zeros((1, 3, 128, 128), "f4"))["logits"].shape == (1, 10)
