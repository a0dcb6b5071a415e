"""Symbolic sizes, guards, data-dependent sizes, control flow and calling conventions."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import Function, assert_outputs, check, export, inspect, refusal, save_inputs, sheave
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim


def shapes(*dims):
    """`Function` takes its inputs as one tuple."""
    return (dims,)


def test_size_arithmetic(tmp_path):
    def model(x):
        n = x.shape[0]
        pooled = F.avg_pool1d(x.t(), 3, 2, 1)
        return x / math.sqrt(4) * n, x.reshape(-1)[: 2 * n + 1], pooled, torch.arange(n) % 3, x[-1], (1 - n) % 3, n / 2

    calls = [(torch.randn(n, 4),) for n in (7, 3, 20, 8)]
    check(tmp_path, model, *calls, dynamic_shapes=shapes({0: Dim.DYNAMIC(min=3, max=20)}))


def test_derived_and_shared_sizes_are_enforced(tmp_path):
    half = Dim("half", min=1, max=8)
    calls = [(torch.randn(2 * n + 1, 3), torch.randn(2 * n + 1, 3)) for n in (3, 2, 8)]
    dims = shapes({0: 2 * half + 1}, {0: 2 * half + 1})
    program = check(tmp_path, lambda a, b: (a + b)[1:].view(-1, 2, 3), *calls, dynamic_shapes=dims)
    for first, second, complaint in [
        ((6, 3), (6, 3), "dimension 0 of inputs_0"),
        ((5, 3), (7, 3), "dimension 0 of inputs_1"),
        ((5, 2), (5, 2), "dimension 1 of inputs_0 must be 3"),
        ((1, 3), (1, 3), "must keep 3 <="),
        ((19, 3), (19, 3), "exceed"),
    ]:
        assert complaint in refusal("run", program, *save_inputs(tmp_path, torch.randn(first), torch.randn(second)))


def test_guards_are_enforced(tmp_path):
    def model(x, named):
        longer = named["y"].shape[0] > x.shape[0]
        return x * 2 if x.shape[0] % 2 == 0 and longer else x * 3

    calls = [(torch.randn(a), {"y": torch.randn(b)}) for a, b in [(4, 7), (2, 3)]]
    dims = shapes({0: Dim.AUTO}, {"y": {0: Dim.AUTO}})
    program = check(tmp_path, model, *calls, dynamic_shapes=dims, flags=["--max-size", "16"])
    for a, b in [(5, 7), (6, 4)]:
        assert "assumption" in refusal("run", program, *save_inputs(tmp_path, torch.randn(a), torch.randn(b)))


def test_a_range_from_zero(tmp_path):
    def model(x):
        scores = x @ x.t()
        counts = (x > 0).any(0) * 2.0, (x > 0).sum(0), (scores > 0).sum()
        return scores.softmax(1) @ x + 1, (scores > 0).any(1) * 2.0, x.reshape(-1), x.sum(0), *counts

    calls = [(torch.randn(n, 3),) for n in (4, 1, 0, 9)]
    program = check(
        tmp_path, model, *calls, backends=["portable", "cpu", "vulkan"], dynamic_shapes=shapes({0: Dim("n", max=9)})
    )
    assert not [op for op in inspect(program)["portable_ops"] if "sum" in op]


@pytest.mark.parametrize("least", [1, 2, 3])
def test_a_minimum_is_checked(tmp_path, least):
    program = check(tmp_path, torch.relu, (torch.randn(4),), dynamic_shapes=shapes({0: Dim("n", min=least, max=9)}))
    assert f"at least {least}" in refusal("run", program, *save_inputs(tmp_path, torch.randn(least - 1)))


def test_an_unbounded_size_names_its_flag(tmp_path):
    source = export(nn.ReLU(), (torch.randn(4, 2),), tmp_path / "m.pt2", dynamic_shapes=({0: Dim("batch")},))
    assert "--max-size input_dim0=N" in refusal("lower", source, "-o", tmp_path / "m.pte").replace("input_1", "input")
    assert "dynamic sizes are" in refusal("lower", source, "-o", tmp_path / "m.pte", "--max-size", "batch=9")
    calls = [(torch.randn(n, 2),) for n in (4, 9, 1, 0)]
    check(
        tmp_path, torch.relu, *calls, dynamic_shapes=shapes({0: Dim("batch")}), flags=["--max-size", "inputs_0_dim0=9"]
    )


@pytest.mark.parametrize("decompose", [False, True])
def test_data_dependent_sizes(tmp_path, decompose):
    def model(x):
        chosen = x[x > 0]
        rows = x.nonzero()
        return chosen * 2, chosen.sum(), torch.ones(chosen.shape[0]) + rows.shape[0], x.masked_select(x < 0).exp()

    check(tmp_path, model, (torch.randn(3, 4),), (-torch.ones(3, 4),), (torch.ones(3, 4),), decompose=decompose)


def test_item_as_a_size_and_as_a_number(tmp_path):
    def model(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 6)
        return x[:n] * x.sum().item(), torch.full((n, 2), 1.5)

    program = check(tmp_path, model, *[(torch.randn(6), torch.tensor(n)) for n in (3, 0, 6)])
    assert "at most 6" in refusal("run", program, *save_inputs(tmp_path, torch.randn(6), torch.tensor(7)))


def test_cond_with_weights_sizes_and_nesting(tmp_path):
    def model(self, x):
        def inner(t):
            return torch.cond(t.shape[0] > 3, lambda u: self.layer(u) * u.shape[0], lambda u: u.sin(), (t,))

        first = torch.cond(x.sum() > 0, inner, lambda t: self.layer(t).relu(), (x,))
        return first, first - torch.cond(x[0, 0] > 0, lambda t: t.cos(), lambda t: t + 7, (x,))

    calls = [(torch.rand(n, 4) * sign,) for n in (5, 2) for sign in (1, -1)]
    check(tmp_path, Function(model, layer=nn.Linear(4, 4)), *calls, dynamic_shapes=shapes({0: Dim("n", min=2, max=8)}))


def test_while_loop_swaps_what_it_carries(tmp_path):
    def model(self, a, limit):
        scale = a.exp()

        def body(i, x, y):
            return i + 1, y.clone(), self.layer(x).tanh() * scale + y

        return while_loop(lambda i, x, y: i < limit, body, (torch.tensor(0), a, a + 1))

    check(tmp_path, Function(model, layer=nn.Linear(3, 3)), *[(torch.randn(2, 3), torch.tensor(n)) for n in (4, 0, 1)])


def test_grad_mode_and_autocast_regions(tmp_path):
    def model(self, x):
        with torch.no_grad():
            y = x + 1
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = self.layer(self.layer(y).relu())
            with torch.autocast("cpu", enabled=False):
                full = y @ y.t()
        return low, full

    check(tmp_path, Function(model, layer=nn.Linear(4, 4)), (torch.randn(3, 4),))


def test_keyword_constant_and_nested_inputs_and_outputs(tmp_path):
    class Model(nn.Module):
        def forward(self, pair, mode, count, *, scale, shift):
            assert mode == "sum"
            total = (pair[0] + pair[1]["x"]) * scale + shift
            return {"total": total, "rest": [None, 3, total, pair[0], total.repeat(count)]}

    arguments = ([torch.randn(2), {"x": torch.randn(2)}], "sum", 2)
    keywords = {"shift": torch.randn(2), "scale": torch.randn(2)}
    source = export(Model(), arguments, tmp_path / "m.pt2", kwargs=keywords)
    sheave("run", source, *save_inputs(tmp_path, arguments[0], keywords), "-o", tmp_path / "out")
    result = Model()(*arguments, **keywords)
    assert_outputs(tmp_path / "out", [[result["total"], *result["rest"]]])


def test_a_dynamic_int_travels_as_a_tensor(tmp_path):
    calls = [(torch.randn(3), n) for n in (4, 9)]
    check(
        tmp_path,
        lambda x, n: x * n + torch.ones(n).sum(),
        *calls,
        dynamic_shapes=shapes(None, Dim.DYNAMIC),
        flags=["--max-size", "16"],
    )


def test_a_number_read_from_constants_is_a_static_size(tmp_path):
    def model(self, x):
        count = (self.steps * 2).max().item()
        torch._check(count >= 0)
        return x.sum() + torch.arange(count), torch.ones(count, 2).sum(0)

    program = check(tmp_path, Function(model, steps=torch.tensor([1, 3, 2])), (torch.randn(3),))
    assert inspect(program)["outputs"] == ["float32[6]", "float32[2]"]


def test_a_size_that_an_op_finds_is_bounded_by_the_flag(tmp_path):
    calls = [(torch.randn(3), torch.tensor(counts)) for counts in ([1, 0, 2], [4, 4, 4])]
    program = check(tmp_path, torch.repeat_interleave, *calls, flags=["--max-size", "12"])
    assert "--max-size N" in refusal("lower", tmp_path / "model.pt2", "-o", program)
    assert "exceed the 12" in refusal("run", program, *save_inputs(tmp_path, torch.randn(3), torch.tensor([5, 4, 4])))


def test_a_squeezed_size_may_not_become_one(tmp_path):
    program = check(tmp_path, lambda x: x[(x[:, 0] > 0).nonzero().squeeze()].sum(0), (torch.ones(3, 2),))
    assert "squeeze" in refusal("run", program, *save_inputs(tmp_path, torch.eye(3, 2)))


def test_slices_from_a_position_in_the_data(tmp_path):
    def model(x, k):
        return x[k.item() :].sum(), x.narrow(0, k.item(), 2), x * (x.shape[0] & 1)

    calls = [(torch.randn(n), torch.tensor(k)) for n, k in [(7, 2), (6, 0)]]
    check(tmp_path, model, *calls, dynamic_shapes=shapes({0: Dim.DYNAMIC(min=4, max=9)}, None))


def test_autocast_widens_and_narrows_mixed_operands(tmp_path):
    def model(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = self.layer(x)
            return torch.cdist(low, x), low.index_copy(0, torch.tensor([1]), x[:1])

    model = Function(model, layer=nn.Linear(4, 4, bias=False))
    nn.init.eye_(model.layer.weight)
    check(tmp_path, model, (torch.randn(3, 4),))


def test_large_folded_weights_and_unread_inputs(tmp_path):
    model = Function(lambda self, a, b: F.linear(b, self.w * 0.5 + 1), w=torch.randn(512, 512) / 20 - 2)
    program = check(tmp_path, model, (torch.randn(2, 512), torch.randn(2, 512)), backends=["portable"])
    assert list(inspect(program)["portable_ops"]) == ["aten.mm.default"]
    assert "never read: inputs_0" in sheave("lower", tmp_path / "model.pt2", "-o", program).stdout


def test_linear_resampling_copies_a_dimension_whose_size_the_factor_keeps(tmp_path):
    def model(x):
        modes = (x[0], "linear"), (x, "bilinear"), (x[None], "trilinear")
        return [F.interpolate(image, scale_factor=1.1, mode=mode) for image, mode in modes]

    calls = [(torch.randn(1, 2, 3, width),) for width in (7, 12, 4)]
    check(tmp_path, model, *calls, backends=["cpu", "vulkan"], dynamic_shapes=(({3: Dim("width", min=2, max=12)},),))
