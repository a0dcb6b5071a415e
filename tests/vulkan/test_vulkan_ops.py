"""Each family of lowerings against PyTorch. Sizes are odd where that takes another path through a shader."""

import pytest
import torch
import torch.nn.functional as F
from harness import Function
from on_device import check
from torch import nn
from torch.export import Dim

INF, NAN = float("inf"), float("nan")
EDGES = [0.0, -0.0, 1e-6, -0.3, 0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 3.0, 8.0, -40.0, 80.0, 12345.678, -3e20, INF, -INF, NAN]
UNARY = """abs neg sign relu ceil floor round trunc reciprocal sqrt rsqrt exp expm1 log log2 log10 log1p erf
    sigmoid sin cos tan asin acos atan tanh cosh atanh acosh asinh isnan isinf logical_not"""
BINARY = "add sub mul div pow atan2 maximum minimum eq ne lt ge logical_and logical_xor"


def test_unary_functions_at_their_edges(tmp_path):
    def model(x, finite):
        activations = F.gelu(finite), F.gelu(finite, approximate="tanh"), F.elu(x, 0.5), F.silu(x), F.hardswish(finite)
        return *(getattr(torch, name)(x) for name in UNARY.split()), *activations, finite.sinh(), F.leaky_relu(x)

    check(tmp_path, model, (torch.tensor(EDGES), torch.randn(64) * 4))


def test_binary_functions_on_every_pair_of_edges(tmp_path):
    def model(a, b, c, d):
        rounded = c // d, torch.div(c, d, rounding_mode="trunc"), c % d, c.fmod(d)
        return (
            *(getattr(torch, name)(a, b) for name in BINARY.split()),
            *rounded,
            a.clamp(b, b + 1),
            torch.where(a > 0, b, 2),
        )

    edges = torch.tensor(EDGES)
    modest = edges[edges.abs() != 3e20]
    check(tmp_path, model, (edges[:, None], edges, modest[:, None].clone(), modest))


def test_integers_are_exact_in_64_bits_and_wrap_in_fewer(tmp_path):
    def model(a, b, small, byte):
        wide = a * b + 1, a // b, a % b, a.fmod(b), (a & b) ^ ~(a | 5), (a - b).abs().clamp(max=2**40), a <= b
        narrow = small * small - 100, byte + byte, a.int(), a.to(torch.int16), (small > 0) | (byte > 200)
        return *wide, *narrow, a.float().long(), a / b, a.cumsum(0), (a + b).sum(1), a.bool().sum()

    a = torch.tensor([0, 7, -7, 2**24 + 1, 2**31 + 9, -(2**45) - 3, 2**55 + 2**31 + 1])[:, None]
    b = torch.tensor([1, -2, 3, 2**33 + 1, -(2**31)])
    check(tmp_path, model, (a, b, torch.tensor([-128, 11, 127], dtype=torch.int8), torch.tensor([0, 129, 255]).byte()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_round_as_pytorch_does(tmp_path, dtype):
    def model(self, x, wide):
        # Bits, as integers, so that no tolerance applies.
        return self.layer(x), (wide.to(dtype).float() * 2**24).clamp(-1e18, 1e18).long(), x == 0.1

    wide = torch.cat([torch.randn(64) * 10.0 ** torch.randint(-8, 6, (64,)), torch.tensor([65519.0, 65520.0, 2049.0])])
    x = torch.randn(3, 10).index_fill(1, torch.tensor([2]), 0.1).to(dtype)
    check(tmp_path, Function(model, layer=nn.Linear(10, 7).to(dtype)), (x, wide))


def test_a_chain_longer_than_one_shader(tmp_path):
    def model(*xs):
        total = xs[0]
        for step, x in enumerate(xs):
            total = (total * (step + 0.5) + x).tanh()
        return total

    check(tmp_path, model, tuple(torch.randn(3, 8) for _ in range(12)))


def test_views_and_copies(tmp_path):
    def model(x):
        overwritten = x.clone()
        overwritten[:, 1::2] = x[:, :2] * 2
        views = x.permute(2, 0, 1).reshape(7, -1)[1::3].flip(0, 1), x.diagonal(1, 1, 2), x[1].as_strided((2, 3), (4, 2))
        padded = (
            F.pad(x, (2, -1, 0, 3), value=1.5),
            F.pad(x, (2, 3, 1, 0), "reflect"),
            F.pad(x, (1, 2, 3, 0), "replicate"),
        )
        joined = torch.cat([x.relu(), x[:, :1], torch.arange(7).expand(3, 2, 7)], 1), x.roll(2, 2), x.repeat(2, 1, 2)
        return overwritten, *views, *padded, *joined, x[0, 0, 0]

    check(tmp_path, model, (torch.randn(3, 5, 7),))


def test_gathers_and_scatters(tmp_path):
    def model(x, rows, order, ids):
        put = x.clone()
        put[:, rows] = x[:, :2] + 1
        gathered = x[rows], x[rows[:, None], :, rows], x[:, rows, rows], x.index_select(2, order[0, 0]), ids[rows]
        scattered = x.scatter(2, order, x * 2), x.scatter(2, order[..., :2], -1.0)
        return put, *gathered, x.gather(2, order), *scattered, F.embedding(order, x[0].t())

    order = torch.rand(2, 3, 6).argsort(-1)
    check(tmp_path, model, (torch.randn(4, 5, 6), torch.tensor([-1, 2]), order, torch.arange(4) * 2**40 + 1))


def test_products(tmp_path):
    def model(self, x, y):
        batched = y @ y.transpose(-1, -2), y[0] @ y.transpose(-1, -2), y @ x[0, 0, :8], x[0, 0] @ x[0].t()
        fused = (
            F.gelu(self.up(x)).transpose(0, 1).contiguous(),
            torch.addmm(x[0, :, :1], x[0], x[1].t(), beta=2, alpha=-1),
        )
        return *batched, *fused, x[..., :0] @ x[0, :0]

    check(tmp_path, Function(model, up=nn.Linear(37, 45)), (torch.randn(2, 35, 37), torch.randn(2, 3, 9, 8)))


def test_convolutions(tmp_path):
    layers = nn.ModuleList(
        [
            nn.Conv2d(8, 12, 3, padding=1),
            nn.Conv2d(8, 6, (2, 3), stride=(2, 1), padding=(0, 2), dilation=(1, 2), groups=2),
            nn.Conv2d(8, 5, 1, stride=2),
            nn.Conv2d(8, 8, 5, stride=2, padding=2, groups=8),
            nn.Conv2d(8, 24, 3, dilation=2, groups=8, bias=False),
            nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1),
            nn.ConvTranspose2d(8, 6, (1, 2), stride=(2, 3), dilation=2, groups=2),
            nn.ConvTranspose2d(8, 8, 2, groups=8),
        ]
    )

    def model(self, x, weight):
        return *(layer(x) for layer in self.layers), F.conv2d(x[:, :3], weight).relu(), self.line(x[:, :, 0])

    members = {"layers": layers, "line": nn.Conv1d(8, 4, 3, stride=2)}
    check(tmp_path, Function(model, **members), (torch.randn(2, 8, 9, 11), torch.randn(5, 3, 3, 3)))


def test_pooling_and_resampling(tmp_path):
    def model(x, holes):
        largest = F.max_pool2d(holes, 3, 2, 1, ceil_mode=True), F.max_pool2d(x[0], 2, dilation=2)
        averages = (
            F.avg_pool2d(x, 3, 2, 1, True),
            F.avg_pool2d(x, 3, 2, 1, False, False),
            F.avg_pool2d(x, 2, divisor_override=3),
        )
        nearest = F.interpolate(x, scale_factor=1.7), F.interpolate(x, size=(4, 30))
        bilinear = [F.interpolate(x, size=(20, 5), mode="bilinear", align_corners=corners) for corners in (False, True)]
        return *largest, *averages, F.adaptive_avg_pool2d(x, (4, 5)), *nearest, *bilinear

    x = torch.randn(2, 6, 9, 12)
    check(tmp_path, model, (x, x.masked_fill(x > 2, NAN).masked_fill(x < -1, -INF)))


def test_reductions(tmp_path):
    def model(x, ties, long):
        sums = (
            x.sum((0, 2)),
            x.mean(1, keepdim=True),
            x.var(-1),
            x.prod(1),
            x.cumsum(1),
            (x * x).mean(-1),
            (x > 2).any(0),
        )
        extremes = ties.amax(1), ties.argmin(1), *ties.max(0), ties.argmax()
        return *sums, *extremes, long.mean(), long.flatten().amin(), F.layer_norm(long, long.shape)

    ties = torch.tensor([[0.0, -0.0, 0.0, -1.0, -1.0], [-INF, NAN, 3.0, NAN, INF], [-0.0, 0.0, 3.0, 2.0, 2.0]])
    check(tmp_path, model, (torch.randn(3, 6, 37), ties, torch.randn(130, 150) + 1))


def test_softmax_and_norms(tmp_path):
    norms = nn.ModuleList(
        [nn.LayerNorm((5, 7)), nn.RMSNorm(7), nn.GroupNorm(2, 6), nn.InstanceNorm2d(6), nn.BatchNorm2d(6)]
    )
    for parameter in norms.parameters():
        nn.init.normal_(parameter)

    def model(self, x, masked):
        return *(norm(x) for norm in self.norms), x.softmax(1), masked.softmax(-1), masked.log_softmax(-1)

    masked = torch.tensor([[1000.0, 999.0, -INF], [-INF, -INF, -INF], [0.0, NAN, 1.0], [0.0, INF, 1.0]])
    check(tmp_path, Function(model, norms=norms).eval(), (torch.randn(2, 6, 5, 7) * 3 + 10, masked))


def test_attention(tmp_path):
    def model(q, k, v, allowed, bias):
        attend = F.scaled_dot_product_attention
        repeated = [x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v)]
        return (
            attend(q, k, v, is_causal=True, enable_gqa=True),
            attend(q, *repeated, allowed),
            attend(q[0, 0, :, :6], k[0, 0, :, :6], v[0, 0, :, :3], bias, scale=0.7),
        )

    allowed = torch.rand(2, 1, 37, 70) < 0.5
    allowed[0, 0, 3] = allowed[1, 0, :, :65] = False
    operands = torch.randn(2, 4, 37, 16), torch.randn(2, 2, 70, 16), torch.randn(2, 2, 70, 72)
    check(tmp_path, model, (*operands, allowed, torch.randn(37, 70)))


def test_sizes_change_from_call_to_call(tmp_path):
    def model(self, image, unused):
        tokens = F.max_pool2d(self.conv(image).relu(), 1).flatten(2).transpose(1, 2)
        length = tokens.shape[1]
        return F.scaled_dot_product_attention(tokens, tokens, tokens) / length, torch.arange(length) + length

    calls = [(torch.randn(n, 3, h, 5), torch.randn(2)) for n, h in [(2, 6), (1, 40), (1, 40), (3, 4)]]
    shapes = (({0: Dim("n", min=1, max=3), 2: Dim("h", min=4, max=40)}, None),)
    check(tmp_path, Function(model, conv=nn.Conv2d(3, 8, 3)), *calls, dynamic_shapes=shapes)


def test_states_stay_on_the_device(tmp_path):
    def model(self, x, position):
        before = self.cache.sum(0)
        self.cache.index_copy_(0, position, x)
        self.log.index_copy_(0, position, x * 2)
        kept = self.left.clone()
        self.left.copy_(self.right.flip(0))
        self.right.copy_(kept + self.log.sum(0))
        return before, self.log.amax(0), self.left + x

    states = {name: torch.randn(4, 8) for name in ("cache", "log")} | {
        name: torch.randn(8) for name in ("left", "right")
    }
    check(tmp_path, Function(model, **states), *[(torch.randn(1, 8), torch.tensor([i])) for i in (2, 0, 2, 3)])


def test_loops_too_long_for_a_shader_stay_on_the_host(tmp_path):
    """The length is prime, so the row cannot be cut into equal parts either."""
    x = torch.randn(9_000_011)
    x[-5] = 99

    def model(x):
        image, signs = x[-90_000:].view(1, 300, 300), x[:1_500_000].sign()
        pooled = F.max_pool2d(image, 300), F.avg_pool2d(image, 300), F.adaptive_avg_pool2d(image, (2, 1))
        return x.argmax(), x.amax(), (x > 0).sum(), signs @ signs, *pooled

    check(tmp_path, model, (x,), whole=False)
