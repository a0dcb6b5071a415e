"""`--runtime executorch`: programs keep to what ExecuTorch's runtime has, and still mean what the model means."""

import math

import corners
import pytest
import torch
import torch.nn.functional as F
from harness import Function, export, inspect, refusal, sheave
from narrow_operands import CASES
from stock_harness import assert_same, check, load, lower, write_with_executorch
from torch import nn
from torch.export import Dim


def test_buffers_start_from_their_saved_values(tmp_path):
    def model(self, x):
        self.total.add_(x)
        self.cache.index_copy_(0, self.slot % 3, x[:1])
        self.slot.add_(1)
        return self.total * 2, self.cache - 1

    model = Function(model, total=torch.full((3,), 2.5), cache=torch.zeros(3), slot=torch.tensor([1]))
    check(tmp_path, model, *[(torch.randn(3),) for _ in range(4)])


def test_cond_and_while_loop(tmp_path):
    def model(x, turns):
        chosen = torch.cond(x.sum() > 0, lambda t: t * 3 + 1, lambda t: t.tanh() - 2, (x,))
        start = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(lambda i, t: i < turns, lambda i, t: (i + 1, t * 0.5 + x), (start, chosen))

    check(tmp_path, model, *[(torch.randn(5) + shift, torch.tensor(n)) for shift, n in [(3, 2), (-3, 5), (3, 0)]])


def test_arithmetic_on_sizes(tmp_path):
    def model(x):
        n = x.size(0)
        root = torch._sym_sqrt(n)
        return (
            x[: n // 2],
            x[-3:] * ((5 - n) % 3),
            x / root,
            x * torch.sym_max(root, 2.5) + n**2,
            x[math.trunc(n / 3) :],
        )

    check(tmp_path, model, *[(torch.randn(n),) for n in (8, 5, 19)], dynamic_shapes=(({0: Dim.DYNAMIC(max=20)},),))


def test_data_dependent_sizes(tmp_path):
    check(tmp_path, lambda x: (x[x > 0] * 2, x.nonzero()), *[(torch.randn(9) + shift,) for shift in (0, -9, 9)])


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ([(2, 2), (2, 2)], "must be at least 4"),
        ([(6, 1), (6, 1)], "dimension 1 of"),
        ([(6, 2), (8, 2)], "dimension 0 of"),
        ([(7, 2), (7, 2)], "assumption of the export"),
    ],
)
def test_ranges_and_guards_are_enforced(tmp_path, capfd, shapes, complaint):
    def model(x, y):
        return x + y if x.size(0) % 2 == 0 else x - y

    call, dims = (torch.randn(6, 2), torch.randn(6, 2)), {0: Dim.DYNAMIC(min=4, max=12)}
    method = load(lower(export(model, call, tmp_path / "model.pt2", dynamic_shapes=((dims, dims),)), "xnnpack"))
    assert_same(method(*call), [model(*call)])
    with pytest.raises(RuntimeError):
        method(*map(torch.randn, shapes))
    assert complaint in capfd.readouterr().err


def test_several_methods_share_weights(tmp_path):
    layer, x = nn.Linear(128, 128), torch.randn(2, 128)
    models = {"encode": layer, "score": nn.Sequential(layer, nn.Sigmoid())}
    sources = [f"{name}={export(model, (x,), tmp_path / f'{name}.pt2')}" for name, model in models.items()]
    program = tmp_path / "both.pte"
    sheave("lower", *sources, "-o", program, "--runtime", "executorch")
    assert [each["backend"] for each in inspect(program)["delegates"]] == ["xnnpack"]
    assert program.stat().st_size < 1.5 * layer.weight.nbytes
    for name, model in models.items():
        assert_same(load(program, name)(x), [model(x).detach()])


def test_what_the_runtime_lacks_is_refused_when_lowering(tmp_path):
    program = tmp_path / "model.pte"
    source = export(nn.Linear(4, 3), (torch.randn(2, 4),), tmp_path / "model.pt2")
    command = ("lower", source, "-o", program, "--runtime")
    assert "--registered" in refusal(*command, "executorch", "--backends", "cpu")
    assert "--registered" in refusal(*command, "executorch", "--backends", "vulkan", "--registered", "cpu")
    assert "only in ExecuTorch's runtime" in refusal(*command, "sheave", "--backends", "xnnpack")
    export(lambda x: x[torch.randperm(4)], (torch.randn(4),), source)
    assert "ExecuTorch has no kernel aten::randperm" in refusal(*command, "executorch")
    assert not program.exists()


INF, NAN = float("inf"), float("nan")
WHOLE = torch.tensor([7, -7, 5, -1, 1, 0, 2, 3])
TIED = torch.tensor([2.0, NAN, 1.0, 2.0, 1.0, NAN, 2.0, -INF] * 5).view(2, 20)
SHIFTED = torch.tensor([-1.0, 1.0, 3.0, -3.0, 5.0, -5.0, -7.0, 7.0]).repeat(2, 2, 1) + 32768
VOLUME = torch.linspace(-3, 3, 2 * 4 * 5 * 6 * 7).sin().mul(99).sin().view(2, 4, 5, 6, 7)

# Models for which a file from ExecuTorch's own exporter gives a wrong answer in its runtime.
WRONG_IN_EXECUTORCH = {
    "remainder": (lambda x: x % 3, WHOLE),
    "layer_norm": (lambda x: F.layer_norm(x, (8,)), SHIFTED),
    "alpha": (lambda x, y: x.add(y, alpha=3), torch.tensor([2.0]), torch.arange(6.0)),
    "sign": (torch.sign, TIED),
}
LACKING_OR_FAULTY = {
    **WRONG_IN_EXECUTORCH,
    "floor_divide": (lambda x: x // x.flip(1), TIED),
    "norms": (lambda x: (F.group_norm(x, 2), F.batch_norm(x, None, None, training=True)), VOLUME + 3),
    "power": (lambda x: (x ** x.flip(0), x**23, 3 ** x.abs()), WHOLE),
    "sort": (lambda x: (*x.sort(stable=True), *x.sort(dim=0, descending=True, stable=True)), TIED),
    "scatter": (lambda x, i: [x.scatter_reduce(0, i, -x, how) for how in ("sum", "mean")], WHOLE.float(), WHOLE % 3),
    "pool3d": (lambda x: (F.max_pool3d(x, 2, 1, 1), F.avg_pool3d(x, 3, 2, 1), F.adaptive_avg_pool3d(x, 3)), VOLUME),
    "conv3d": (lambda x: F.conv3d(x, x[:, :2, :2, :3, :3], x[:, 0, 0, 0, 0], (2, 1, 2), 1, (2, 1, 1), 2), VOLUME),
    "crop": (lambda x: F.pad(x, (-1, 2, 1, -2)), VOLUME),
    "numbers": (lambda x: (x.sum(0), x.cumsum(0), x.double().log_softmax(0)), torch.tensor(2.5)),
    "empty": (lambda x: (torch.cat([x[:0], x[:0]], 1), x[:0].amax(1), x[:, :0] @ x.T[:0]), torch.ones(2, 3)),
    "halves": (lambda x: (x.sum(), x.cumsum(0)[-1], torch.where(x > 0, x, 2.0)), torch.ones(3000).half()),
    "broadcast": (lambda x: (x * x[None, None, 0], x[None, :, :1] - x), torch.arange(6.0).view(2, 3)),
}


@pytest.mark.parametrize("name", LACKING_OR_FAULTY)
def test_missing_and_faulty_kernels_are_avoided(tmp_path, name):
    model, *inputs = LACKING_OR_FAULTY[name]
    check(tmp_path, model, tuple(inputs))


@pytest.mark.parametrize("name", WRONG_IN_EXECUTORCH)
def test_the_faults_are_executorchs_own(tmp_path, name):
    """When one of these fails, a new release has mended that kernel."""
    model, *inputs = WRONG_IN_EXECUTORCH[name]
    program = write_with_executorch(tmp_path, Function(model), tuple(inputs))
    with pytest.raises(AssertionError):
        assert_same(load(program)(*inputs), [model(*inputs)])


@pytest.mark.parametrize(("model", "x"), CASES)
def test_operands_are_narrowed(tmp_path, model, x):
    check(tmp_path, model, (x,))


@pytest.mark.parametrize(("model", "inputs"), corners.CASES)
def test_corners(tmp_path, model, inputs):
    check(tmp_path, model, inputs, backends=["portable"])
