import copy
import logging

import pytest

from tests.tools import require_module


@pytest.fixture
def compiled(torch):
    return lambda function, strict=True, **more: torch.compile(
        function, backend="tilewright", options={"strict": strict}, **more
    )


@pytest.fixture
def builds(torch, monkeypatch):
    """The request of each segment that is built."""
    from tilewright.pytorch import segment

    requests, build = [], segment.stored_or_built
    monkeypatch.setattr(segment, "stored_or_built", lambda request: requests.append(request) or build(request))
    return requests


def close(torch, found, wanted):
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4)


def cnn(torch):
    nn = torch.nn
    stem = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, nn.Conv2d(8, 8, 3, 2, groups=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))


def decoder(torch):
    nn = torch.nn

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.norm, self.mix = nn.Embedding(20, 16), nn.LayerNorm(16), nn.Linear(16, 48)

        def forward(self, tokens):
            x = self.table(tokens)
            q, k, v = self.mix(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
            return (x + nn.functional.dropout(nn.functional.gelu(mixed), 0.2, self.training)) @ self.table.weight.T

    return Decoder()


def test_inference_follows_every_change_of_the_weights_with_one_build(torch, compiled, builds):
    module, x = cnn(torch).eval().requires_grad_(False), torch.randn(2, 3, 12, 12)
    fast = compiled(module)
    changes = [
        lambda: None,
        lambda: module[0].weight.data[1, 1, 1, 1].add_(3),
        lambda: module[1].running_var.mul_(4),
        lambda: module.load_state_dict(cnn(torch).state_dict()),
        lambda: setattr(module[-1], "weight", torch.nn.Parameter(torch.randn(5, 8), requires_grad=False)),
        lambda: setattr(module[4].weight, "data", torch.from_numpy(torch.randn(8, 4, 3, 3).numpy())),
        lambda: module[4].weight.data.neg_(),  # in NumPy's memory now, where only the sample shows it
    ]
    for change in changes:
        change()
        for _ in range(2):
            close(torch, fast(x), module(x))
    assert len(builds) == 1


def test_modules_that_share_a_graph_keep_their_own_weights(torch, compiled, builds):
    layers, x = [torch.nn.Linear(8, 8).requires_grad_(False) for _ in range(3)], torch.randn(4, 8)
    apply = compiled(lambda layer, x: layer(x).tanh())
    for layer in layers * 2:
        close(torch, apply(layer, x), layer(x).tanh())
    assert len(builds) == 1


@pytest.mark.parametrize("make", [cnn, decoder])
def test_training_follows_eager_dropout_and_running_statistics_included(torch, compiled, make):
    x = torch.randn(4, 3, 12, 12) if make is cnn else torch.randint(20, (3, 7))

    def trained(module, wrap):
        torch.manual_seed(1)
        optimiser, losses = torch.optim.SGD(module.parameters(), 0.01), []
        loss_of = wrap(lambda x, labels: torch.nn.functional.cross_entropy(module(x).flatten(0, -2), labels))
        for _ in range(4):
            optimiser.zero_grad()
            (loss := loss_of(x, torch.randint(5, (4 if make is cnn else 21,)))).backward()
            optimiser.step()
            losses.append(loss.detach())
        return losses, module.state_dict()

    module = make(torch)
    close(torch, trained(copy.deepcopy(module), compiled), trained(module, lambda function: function))


def test_dynamic_sizes_share_a_build_until_they_outgrow_its_range(torch, compiled, builds):
    module = decoder(torch).eval().requires_grad_(False)
    fast, counts = compiled(module, dynamic=True), []
    for shape in (3, 7), (2, 13), (8, 2), (3, 40):
        close(torch, fast(tokens := torch.randint(20, shape)), module(tokens))
        counts.append(len(builds))
    assert counts == [1, 1, 1, 2]
    with pytest.raises(IndexError):
        fast(torch.full((3, 7), 20))


def test_strided_and_channels_last_inputs_give_eagers_layouts(torch, compiled):
    w = torch.randn(4, 4, 1, 1)

    def function(x):
        return torch.nn.functional.conv2d(x, w), x.exp()

    dense = torch.randn(2, 4, 6, 10)
    for x in dense.to(memory_format=torch.channels_last), dense[..., ::2], dense.mT, dense[:1].expand(2, -1, -1, -1):
        found, wanted = compiled(function, dynamic=False)(x), function(x)
        close(torch, found, wanted)
        assert [y.stride() for y in found] == [y.stride() for y in wanted]


def test_mutated_inputs_aliased_outputs_and_graph_breaks(torch, compiled, builds):
    def function(x, total):
        x[1:].mul_(2)
        y = x.sin()
        torch._dynamo.graph_break()
        total += y.sum()
        return (z := y + total), z[0], x.t()

    x, total = torch.randn(3, 4), torch.ones(())
    ours, theirs = (x.clone(), total.clone()), (x, total)
    found, wanted = compiled(function)(*ours), function(*theirs)
    close(torch, (found, ours), (wanted, theirs))
    assert (found[1].data_ptr(), found[2].data_ptr(), len(builds)) == (found[0].data_ptr(), ours[0].data_ptr(), 2)


def test_an_output_made_from_weights_alone_is_new_in_each_call(torch, compiled):
    layer = torch.nn.Linear(3, 3).requires_grad_(False)
    fast = compiled(lambda: (layer.weight * 2).t())
    fast().zero_()
    close(torch, fast(), layer.weight.t() * 2)


def test_what_cannot_be_translated_runs_in_pytorch_and_is_logged_once(torch, compiled, builds, caplog, monkeypatch):
    def function(x):
        return (x * 2).lgamma().exp().sort().values + x.lgamma()

    monkeypatch.setattr("tilewright.pytorch.fallbacks._logged", set())
    with caplog.at_level(logging.WARNING, "tilewright"):
        for x in torch.rand(5) + 1, torch.rand(2, 2) + 1:
            close(torch, compiled(function, strict=False, dynamic=False)(x), function(x))
    assert [message.split(": ")[1] for message in caplog.messages] == ["lgamma", "sort"] and len(builds) == 6
    with pytest.raises(RuntimeError, match=r"`strict` is set:\n  lgamma: there is no translation for it\n  sort: "):
        compiled(function)(torch.rand(5))
    with pytest.raises(Exception, match="secnds: there is no such field"):
        torch.compile(function, backend="tilewright", options={"secnds": 3})(torch.rand(5))


@pytest.mark.parametrize("strict", [False, True])
def test_a_wrong_translation_is_caught_before_it_is_used(torch, compiled, strict, monkeypatch, caplog):
    from tilewright.pytorch import description

    name = description.operator_name
    monkeypatch.setattr(description, "operator_name", lambda node: name(node).replace("cos", "sin"))
    fast, x = compiled(lambda x: x.cos() + 1, strict), torch.randn(9)
    if strict:
        with pytest.raises(RuntimeError, match="it failed its check"):
            fast(x)
    else:
        close(torch, [fast(x), fast(x)], [x.cos() + 1] * 2)
        assert "it failed its check" in caplog.text


def test_rounding_at_a_tie_or_after_a_cancellation_is_no_fault(torch):
    from tilewright.pytorch.agreement import disagreement

    def eager(x):
        return [x > 1, (x - x.mean()).sum()]

    x = torch.cat([torch.randn(999), torch.ones(8)])
    flipped = (x > 1).index_fill(0, torch.tensor([-1]), True)
    assert disagreement([flipped, (x - x.mean()).flip(0).cumsum(0)[-1]], eager, [x], 4) is None
    assert "differ" in disagreement([x > 0.9, eager(x)[1]], eager, [x], 4)
    assert "it gave 0.5" in disagreement([x > 1, torch.tensor(0.5)], eager, [x], 4)


def test_a_budget_searches(torch, builds):
    x = torch.randn(32, 32)
    close(
        torch, torch.compile(lambda x: (x @ x).relu(), backend="tilewright", options={"trials": 3})(x), (x @ x).relu()
    )
    assert [request["trials"] for request in builds] == [3]


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "int32"])
def test_other_types(torch, compiled, dtype):
    def function(x):
        return (x * 3 - x.amax(0)) // 2, x.sum(1), x > 1

    x = (torch.randn(4, 6) * 4).round().to(getattr(torch, dtype))
    torch.testing.assert_close(compiled(function)(x), function(x))


@pytest.mark.parametrize("name", ["nn.functional.conv_transpose2d", "nn.functional.avg_pool3d"])
def test_gradients_of_pytorchs_own_samples(torch, compiled, name):
    require_module("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    [operator] = [each for each in op_db if each.name == name]
    for sample in list(operator.sample_inputs("cpu", torch.float32, requires_grad=True))[:2]:
        found, wanted = (
            torch.autograd.grad(function(sample.input, *sample.args, **sample.kwargs).sin().sum(), sample.input)
            for function in (compiled(lambda *a, **k: operator.op(*a, **k), dynamic=False), operator.op)
        )
        torch.testing.assert_close(found, wanted, rtol=1e-2, atol=1e-2)


def test_some_of_pytorchs_own_samples(torch):
    require_module("expecttest")
    from tests.pytorch.operator_samples import op_db, verdicts

    names = {"scatter", "index_put", "var_mean", "nn.functional.group_norm", "nn.functional.max_pool2d", "lgamma"}
    found = [verdict for n, each in enumerate(op_db) if each.name in names for _, verdict, _ in verdicts(n, 2)]
    assert set(found) <= {"compiled", "falls back", "needs no kernel"} and found.count("compiled") >= 6


def test_inverse_functions_keep_their_accuracy_at_both_ends(torch, compiled):
    names = "asin", "acos", "atan", "asinh", "acosh", "atanh", "log1p", "expm1"
    sizes = torch.tensor([0, 1e-30, 1e-4, 0.5, 1 - 2**-20, 1, 1 + 2**-20, 3, 1e10, 1e30, torch.inf, torch.nan])
    x = torch.cat([sizes, -sizes])

    def function(x):
        return [getattr(x, name)() for name in names] + [x.atan2(x[:, None])]

    torch.testing.assert_close(compiled(function)(x), function(x), rtol=2e-6, atol=0, equal_nan=True)


def test_a_large_scatter_needs_no_fallback(torch, compiled):
    """It has 1.6 × 10¹⁰ pairs of an element and an update."""
    inputs = torch.randn(50_000, 16), torch.randint(0, 50_000, (20_000,)), torch.randn(20_000, 16)

    def added(x, rows, values):
        return x.index_add(0, rows, values)

    close(torch, compiled(added)(*inputs), added(*inputs))
