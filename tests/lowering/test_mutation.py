"""Writes through views, mutated inputs and buffers, in default exports and decomposed ones."""

import pytest
import torch
import torch.nn.functional as F
from harness import Function, check, export, inspect, refusal, sheave
from torch import nn


def through_views(x):
    base = x * 2
    flat = base.view(-1)
    base.t()[1].add_(10.0)
    base[0, ::2].neg_()
    left, right = base.chunk(2, 1)
    left.mul_(right)
    base.diagonal().fill_(7)
    base.unfold(1, 2, 2)[..., 0].sub_(1)
    base.unsqueeze(0).narrow(2, 1, 2).zero_()
    return base, flat[3:11] + 1, right


def sometimes_aliases(x):
    """Each op either returns its operand's memory or a copy, and the write shows which."""
    results = []
    for view in (
        lambda t: t.reshape(-1),
        lambda t: t.t().reshape(-1),
        lambda t: t.t().flatten(),
        lambda t: t.contiguous(),
        lambda t: t.t().contiguous(),
        lambda t: t.float(),
        lambda t: t.double(),
        lambda t: t.detach(),
        lambda t: torch.einsum("ii->i", t),
        lambda t: torch.einsum("ij->ji", t),
        lambda t: torch.cartesian_prod(t[0]),
        lambda t: t.t().to(memory_format=torch.contiguous_format),
        lambda t: t.clone(),
    ):
        base = x + 1
        view(base).mul_(3)
        results.append(base)
    return results


def snapshots(x):
    a, b = x + 1, x * 2
    kept = a.clone()
    b.copy_(a)
    a.add_(b)
    b[0] = a[1]
    torch.add(a, kept, out=kept)
    return a, b, kept


def strided(x):
    turned = (x + 1).t()
    base = x * 2
    base.as_strided((2, 2), (1, 5), 3).add_(100)
    return turned.as_strided((3, 2), (2, 1)), base[1:].as_strided((2, 2), (1, 2)), base


def casts_on_write(x):
    whole = torch.zeros(4, 4, dtype=torch.int32)
    whole[1:3] = x[0] * 5
    half = x.half()
    half += x
    return whole, half


def mutated_input(x):
    before = x.sum(0)
    x[1].mul_(-3.0)
    return before, x.sum(0), x


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("model", [through_views, sometimes_aliases, snapshots, strided, casts_on_write, mutated_input])
def test_writes(tmp_path, model, decompose):
    check(tmp_path, model, (torch.randn(4, 4),), decompose=decompose)


def test_eval_dropout_returns_its_operand(tmp_path):
    """Only in a default export: run_decompositions itself turns it into a copy."""

    def model(x):
        base = x + 1
        F.dropout(base, 0.5, training=False).mul_(3)
        return base

    check(tmp_path, model, (torch.randn(4),))


@pytest.mark.parametrize("decompose", [False, True])
def test_buffers_start_from_their_saved_values_and_may_swap(tmp_path, decompose):
    def step(self, x):
        old = self.a.clone()
        self.a.copy_(self.b)
        self.b.copy_(old + x)
        self.count.add_(1)
        self.zeros.add_(x).relu_()
        return old, self.a, self.b * self.count, self.zeros

    model = Function(step, a=torch.randn(3), b=torch.randn(3), count=torch.tensor(5), zeros=torch.zeros(3))
    check(tmp_path, model, *[(torch.randn(3),) for _ in range(4)], decompose=decompose)


def test_training_batch_norm_updates_its_statistics(tmp_path):
    model = Function(lambda self, x: (self.norm(x), self.norm.running_mean + 0), norm=nn.BatchNorm1d(3))
    check(tmp_path, model, *[(torch.randn(5, 3),) for _ in range(3)])


def test_a_cache_is_updated_in_place(tmp_path):
    def step(self, row, position):
        self.cache.index_copy_(1, position, row)
        return self.cache.amax(1)

    model = Function(step, cache=torch.zeros(1, 4096, 16))
    calls = [(torch.randn(1, 1, 16), torch.tensor([i])) for i in (0, 7, 4095)]
    program = check(tmp_path, model, *calls, backends=["cpu", "portable"])
    assert inspect(program)["arena_bytes"] < 1.1 * model.cache.nbytes
    assert "aten.copy_.default" not in inspect(program)["portable_ops"]
    assert program.stat().st_size < 10_000


def test_buffers_on_one_storage(tmp_path):
    def step(self, x):
        self.first.add_(x)
        return self.first * self.second

    whole = torch.randn(2, 20)
    check(tmp_path, Function(step, first=whole[0], second=whole[1]), (torch.randn(20),), (torch.randn(20),))
    source = export(Function(step, first=whole[0], second=whole.view(-1)[5:25]), (torch.randn(20),), tmp_path / "m.pt2")
    assert "shares memory" in refusal("lower", source, "-o", tmp_path / "m.pte")


def test_methods_share_their_weights(tmp_path):
    layer = nn.Linear(256, 256)
    first = export(layer, (torch.randn(2, 256),), tmp_path / "first.pt2")
    second = export(nn.Sequential(layer, nn.ReLU()), (torch.randn(3, 256),), tmp_path / "second.pt2")
    sheave("lower", f"plain={first}", f"rectified={second}", "-o", tmp_path / "both.pte")
    assert [method["name"] for method in inspect(tmp_path / "both.pte")["methods"]] == ["plain", "rectified"]
    assert (tmp_path / "both.pte").stat().st_size < 1.2 * layer.weight.nbytes
    assert "missing: the program has no such method" in refusal("run", tmp_path / "both.pte", "--method", "missing")


def test_out_arguments(tmp_path):
    def model(x):
        means, sums, clamped = torch.zeros(4), torch.zeros(4), torch.zeros(4, 4)
        torch.mean(x, 0, out=means)
        torch.sum(x, 1, out=sums)
        torch.clamp(x, -0.5, 0.5, out=clamped[:])
        return means, sums, clamped, torch.div(x, x[0], rounding_mode="floor", out=torch.empty(0))

    check(tmp_path, model, (torch.randn(4, 4),))


def by_layer(self, key, position):
    self.cache[1][:, position] = key
    self.cache[-1].index_copy_(1, position, key * 2)
    return self.cache.amax(2)


def by_slices(self, key, position):
    self.cache[:2, 1:, 5:10:2][..., 1, :] = key[1:, 0]
    return self.cache.amax(2)


def from_a_position_in_the_data(self, key, position):
    start = position[0].item()
    self.cache[:3].select(0, 1).narrow(1, start, 1).copy_(key)
    return self.cache.amax(2)


@pytest.mark.parametrize("step", [by_layer, by_slices, from_a_position_in_the_data])
def test_a_cache_written_through_views_is_not_copied(tmp_path, step):
    model = Function(step, cache=torch.zeros(3, 4, 1024, 16))
    calls = [(torch.randn(4, 1, 16), torch.tensor([i])) for i in (0, 7, 1023)]
    program = check(tmp_path, model, *calls, backends=["cpu", "portable"])
    ops = inspect(program)["portable_ops"]
    assert "aten.index_put.default" in ops
    assert not ops.keys() & {"aten.copy_.default", "aten.select_scatter.default", "aten.slice_scatter.default"}


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda self, x: self.a.t_() + x, "shape of a buffer"),
        (lambda self, x: self.a.add_(x).sum() + self.b, "shares memory"),
    ],
)
def test_writes_to_buffers_that_cannot_be_kept_are_refused(tmp_path, step, cause):
    zeros = torch.zeros(3, 2)
    source = export(Function(step, a=zeros[:2], b=zeros[1:]), (torch.randn(2, 2),), tmp_path / "m.pt2")
    assert cause in refusal("lower", source, "-o", tmp_path / "m.pte")


def test_a_half_state_is_rounded_after_each_call(tmp_path):
    model = Function(lambda self, x: self.total.add_(x).float(), total=torch.full((2,), 2048.0).half())
    check(tmp_path, model, *[(torch.full((2,), 0.75).half(),)] * 4, backends=["cpu", "vulkan"])


def overlapping_views(x):
    """Each view shows some element twice, and the write goes to one of the two places."""
    windows, row, strided = x + 1, x[0] + 1, x * 2
    windows.unfold(1, 2, 1)[:, 0].add_(5)
    wide = row.expand(3, 4)
    wide[0, 1] = 5
    wide[1].mul_(2)
    strided.as_strided((3, 3), (1, 1))[0].zero_()
    strided[3].unfold(0, 3, 1).fill_(7)
    return windows, row, wide + 0, strided


def test_writes_below_a_view_that_overlaps_itself(tmp_path):
    check(tmp_path, overlapping_views, (torch.randn(4, 4),))


def updates_windows(x):
    base = x + 1
    base.unfold(0, 2, 1)[torch.tensor([0])] = 5
    return base


def splits_at_changed_places(x):
    places = torch.tensor([1, 2])
    places[1] = 3
    return x.tensor_split(places)


@pytest.mark.parametrize(("model", "cause"), [(updates_windows, "same memory"), (splits_at_changed_places, "constant")])
def test_writes_that_cannot_be_followed_are_refused(tmp_path, model, cause):
    source = export(model, (torch.randn(4),), tmp_path / "m.pt2")
    assert cause in refusal("lower", source, "-o", tmp_path / "m.pte")


def test_literals_that_are_not_written_give_sizes(tmp_path):
    def model(x):
        return x.tensor_split(torch.tensor([1, 3])), x.repeat_interleave(torch.tensor([1, 0, 3, 2]))

    check(tmp_path, model, (torch.randn(4),))


def test_an_out_argument_gives_the_dtype_to_compute_in(tmp_path):
    def model(x):
        whole, running, exact = torch.zeros(4).long(), torch.zeros(4, 4).long(), torch.zeros(4).double()
        torch.sum(x * 3, 0, out=whole)
        torch.cumsum(x * 3, 0, out=running)
        torch.sum(x, 1, out=exact)
        return whole, running, exact

    check(tmp_path, model, (torch.randn(4, 4),))
