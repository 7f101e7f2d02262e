import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
from tests.tilewright.handmade import affine, affine_inputs, affine_of, copier, handmade, tensor

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def kernel():
    """Having met a tensor, so that the native path judges every later one first."""
    kernel = tilewright.load(affine())
    kernel(*map(torch.from_numpy, affine_inputs()))
    return kernel


def test_tensors_are_not_copied():
    run = "i64 *y = args[1]; y[0] = (i64)args[0], y[1] = (i64)y;"
    where = tilewright.load(handmade([tensor("X", (3,))], [tensor("Y", (2,), "i64")], run))
    x, y = torch.zeros(5)[2:], torch.zeros(2, dtype=torch.int64)
    for _ in range(2):
        assert where(x, out=y.zero_()) is y
        assert y.tolist() == [x.data_ptr(), y.data_ptr()]


@pytest.mark.parametrize(
    "change",
    [lambda t: t, torch.nn.Parameter, lambda t: t.T.contiguous().T, lambda t: torch._neg_view(-t)],
    ids=["plain", "parameter", "column-major", "lazily negated"],
)
@torch.no_grad()
def test_tensors_mix_with_arrays(kernel, change):
    x, w, b = affine_inputs()
    for out in torch.zeros(4, 6), torch.zeros(6, 4).T:
        kernel.bind(W=torch.nn.Parameter(torch.from_numpy(w)))(change(torch.from_numpy(x)), b, out=out)
        assert_array_equal(out.numpy(), affine_of(x, w, b))


def test_narrow_types_are_told_apart(kernel):
    copy = tilewright.load(copier(((4,), "bf16", 2), ((4,), "bool", 1)))
    x, flags = torch.arange(8, dtype=torch.bfloat16), torch.tensor([True, False, False, True])
    for given in x[:4], x[::2]:
        y, same = copy(given, flags, out=(torch.empty_like(x[:4]), torch.empty_like(flags)))
        assert y.equal(given)
        assert same.equal(flags)
    for wrong in (x[:4].half(), flags), (x[:4], flags.byte()):
        with pytest.raises(TypeError, match="must have dtype"):
            copy(*wrong)


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (torch.zeros(6, 4), None, "must have shape"),
        (torch.zeros(4, 6, dtype=torch.int32), None, "must have dtype"),
        (torch.zeros(4, 6, device="meta"), None, "on the CPU"),
        (torch.zeros(4, 6).to_sparse(), None, "dense"),
        (torch.zeros(4, 6), torch.zeros(4, 6, requires_grad=True), "requires grad"),
        (torch.zeros(4, 6), torch.zeros(6).expand(4, 6), "overlaps itself"),
        (*[torch.zeros(4, 6)] * 2, "overlaps X"),
    ],
)
def test_an_unfit_tensor_is_a_clear_error(kernel, x, out, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kernel(x, np.zeros(6, "f4"), np.zeros(4, "f4"), out=out)
