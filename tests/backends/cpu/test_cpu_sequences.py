"""Products, attention, recurrent layers and state on the CPU delegate."""

import pytest
import torch
import torch.nn.functional as F
from cpu_harness import check_cpu, lower, run_once, side_by_side
from harness import Function, refusal, save_inputs
from torch import nn, randn
from torch.export import Dim


def test_linear_layers_of_any_size(tmp_path):
    shapes = [(1, 5, 3), (1, 700, 333), (7, 33, 80), (49, 200, 112), (131, 66, 321), (23, 2100, 97), (300, 17, 1)]
    shapes += [(21, 4700, 64), (1100, 130, 160)]
    model = side_by_side(*(nn.Linear(depth, columns) for _, depth, columns in shapes))
    check_cpu(tmp_path, model, tuple(randn(rows, depth) for rows, depth, _ in shapes))


def test_products_of_computed_tensors(tmp_path):
    def forward(a, b, deep, vector):
        row = a[:, :, :1]
        return a @ b, (a @ a.mT * 0.5).relu(), row @ a.mT, a @ vector, deep @ deep.T / 99, F.linear(a, b[0].T, b[1, 0])

    check_cpu(tmp_path, forward, (randn(2, 3, 13, 21), randn(3, 21, 70), randn(9, 1500), randn(21)))


def test_products_with_few_columns(tmp_path):
    model = Function(lambda self, a, b: (a @ b, self.head(a)), head=torch.nn.Linear(1100, 2))
    check_cpu(tmp_path, model, (randn(2, 61, 1100), randn(2, 1100, 5) / 30))


def relative_error(got, x, layer):
    """Of each output, against the rounding that a plain float32 product is entitled to."""
    exact = F.linear(x.double(), layer.weight.double())
    return ((got - exact).abs() / F.linear(x.abs().double(), layer.weight.abs().double()).clamp(min=1e-300)).max()


@torch.no_grad()
def test_wide_products_keep_float32_precision_at_any_scale(tmp_path):
    layer = nn.Linear(512, 128, bias=False)
    layer.weight *= torch.logspace(-6, 6, 128)[:, None]
    layer.weight[:, :256] *= 1e-5
    program = lower(tmp_path, layer, (randn(60, 512),))
    scaled_rows = randn(60, 512).relu() * torch.logspace(-9, 9, 60)[:, None]
    large_inputs_on_small_weights = randn(60, 512) * torch.tensor([1e5, 1]).repeat_interleave(256)
    for x in (scaled_rows, large_inputs_on_small_weights):
        got = run_once(tmp_path, program, x)
        assert relative_error(got, x, layer) < 2e-6
        assert torch.equal(got, run_once(tmp_path, program, x, threads=3))


def test_wide_products_pass_infinities_and_zeros(tmp_path):
    x = randn(45, 256)
    x[3], x[17, 5], x[44, 0] = 0, torch.inf, torch.nan
    spoiled = nn.Linear(256, 128)
    spoiled.weight.data[7, 9] = -torch.inf
    check_cpu(tmp_path, side_by_side(nn.Linear(256, 128), spoiled), (x, randn(45, 256)))


def test_attention(tmp_path):
    def forward(q, k, v, shown, added, long):
        attend = F.scaled_dot_product_attention
        repeated = [x[:, :, None].expand(2, 2, 3, 37, -1).reshape(2, 6, 37, -1) for x in (k, v)]
        return [
            attend(q, k, v, enable_gqa=True),
            attend(q, *repeated, shown),
            attend(q[:, :2], k, v, added, scale=0.3),
            attend(q[:, :, :1], k, k, shown[:, :, :1], enable_gqa=True),
            attend(q[0, 0], k[0, 0], v[0, 0], is_causal=True),
            attend(q[:, :2], k[:1, :1], v[:1]),
            attend(long, long, long, is_causal=True),
            attend(long[:, :2], long, long),
        ]

    shown = torch.rand(2, 1, 29, 37) < 0.6
    shown[0, 0, 4], shown[1, :, :, 20:] = False, False
    inputs = (randn(2, 6, 29, 24), randn(2, 2, 37, 24), randn(2, 2, 37, 40), shown, randn(1, 37), randn(1, 1100, 16))
    check_cpu(tmp_path, forward, inputs, portable=["aten.slice.Tensor"])


@pytest.mark.parametrize("decompose", [False, True])
def test_a_transformer_layer_of_changing_length_is_one_delegate(tmp_path, decompose):
    layer = nn.TransformerEncoderLayer(128, 4, 256, activation="gelu", batch_first=True)
    calls = [(randn(2, length, 128),) for length in (40, 3, 64)]
    check_cpu(tmp_path, layer, *calls, dynamic_shapes=({1: Dim("length", min=2, max=64)},), decompose=decompose)


def test_recurrent_layers(tmp_path):
    layers = [
        nn.LSTM(10, 21, num_layers=2, bidirectional=True, batch_first=True),
        nn.LSTM(10, 64, bias=False),
        nn.GRU(10, 19, num_layers=2, bidirectional=True),
    ]
    check_cpu(tmp_path, side_by_side(*layers), (randn(3, 7, 10), randn(5, 1, 10), randn(6, 2, 10)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_weights_stay_half(tmp_path, dtype):
    def forward(self, image, tokens):
        x = self.linear(F.layer_norm(tokens, (300,)))
        return self.convs(image), x, self.linear(tokens[0]), (x * 3).float().abs().to(dtype)

    convs = nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.Conv2d(32, 80, 3), nn.Conv2d(80, 80, 3, groups=80)
    )
    model = Function(forward, convs=convs, linear=nn.Linear(300, 200)).to(dtype)
    program = check_cpu(tmp_path, model, (randn(1, 3, 20, 20).to(dtype), randn(30, 300).to(dtype)))
    assert program.stat().st_size < 2.5 * sum(p.numel() for p in model.parameters())


def test_a_tied_embedding_is_stored_once(tmp_path):
    model = Function(lambda self, ids: F.linear(self.table(ids) / 8, self.table.weight), table=nn.Embedding(17001, 40))
    program = check_cpu(tmp_path, model, (torch.tensor([[0, 17000, 4711]]),))
    assert program.stat().st_size < 1.1 * 4 * model.table.weight.numel()
    wrong = save_inputs(tmp_path, torch.tensor([[0, 17001, 1]]))
    assert "index 17001 is out of range" in refusal("run", program, *wrong)


def test_states_change_in_place_in_the_right_order(tmp_path):
    def forward(self, x, position):
        before = self.cache.sum(1)
        self.cache.index_copy_(1, position, x[:, None])
        self.window.copy_(torch.cat([self.window[1:], x[:1]]))
        swapped = self.left.clone()
        self.left.copy_(self.right)
        self.right.copy_(swapped + x[0])
        self.total[:, 2:5] += x[:, :3]
        return before, self.cache * 2, self.window + 0.5, self.left - self.right, self.total.exp()

    states = {"window": randn(4, 16), "left": randn(16), "right": randn(16), "total": randn(2, 6)}
    model = Function(forward, cache=torch.zeros(2, 5, 16), **states)
    check_cpu(tmp_path, model, *[(randn(2, 16), torch.tensor([position])) for position in (0, 3, 3, 4)], portable=None)


@pytest.mark.parametrize("dynamic", [False, True])
def test_only_the_rows_that_are_read_are_computed(tmp_path, dynamic):
    def forward(self, x):
        hidden = x + self.down(F.gelu(self.up(F.layer_norm(x, (24,)))))
        shared = self.up(x)
        return F.layer_norm(hidden, (24,))[:, -1], self.up(x * 2)[1, 2:6:2].tanh(), shared[:, 0] + shared[:, 1]

    model = Function(forward, up=nn.Linear(24, 40), down=nn.Linear(40, 24))
    calls = [(randn(3, length, 24),) for length in ((17, 9) if dynamic else (17,))]
    check_cpu(tmp_path, model, *calls, dynamic_shapes=(({1: Dim("length", min=8, max=32)},),) if dynamic else None)
