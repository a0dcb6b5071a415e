"""Fused chains, views and copies on the CPU delegate, and its handling of damaged blobs."""

import random
import subprocess

import pytest
import torch
import torch.nn.functional as F
from cpu_harness import check_cpu, lower
from harness import SHEAVE, Function, refusal, save_inputs
from torch import nn, randn

FUNCTIONS = [torch.neg, torch.abs, torch.sqrt, torch.rsqrt, torch.exp, torch.expm1, torch.log, torch.log1p, torch.tanh]
FUNCTIONS += [torch.erf, torch.sigmoid, torch.sin, torch.cos, torch.reciprocal, F.relu, F.relu6, F.silu, F.mish, F.elu]
FUNCTIONS += [F.hardswish, F.hardsigmoid, F.leaky_relu, F.softplus, lambda x: x.half().float(), lambda x: x**2.5]
FUNCTIONS += [lambda x: x.clamp(2, -1), lambda x: torch.where(x > 1, x, -x), lambda x: x.masked_fill(x != x, 7)]


def test_functions_at_special_values(tmp_path):
    x = torch.cat([randn(70) * 5, torch.tensor([0, -0.0, 1e-30, 100, -100, torch.inf, -torch.inf, torch.nan])])
    check_cpu(tmp_path, lambda x, y: [*(f(x) for f in FUNCTIONS), x.maximum(y), x.minimum(y), x / y], (x, x.flip(0)))


def random_step(pick, shape):
    """A function of the running tensor, and of the earlier ones that have its shape."""
    dim, other = pick.randrange(len(shape)), pick.randrange(len(shape))
    order = pick.sample(range(len(shape)), len(shape))
    size, width = shape[dim], shape[-1]
    weight, row = randn(pick.choice([8, 12, 20]), width) / width**0.5, randn(width)
    steps = [
        lambda x, y: x.permute(order),
        lambda x, y: x.reshape([shape[i] for i in order]),
        lambda x, y: x.narrow(dim, size // 3, size - size // 3),
        lambda x, y: x.flip(dim),
        lambda x, y: x.roll(1, dim),
        lambda x, y: torch.cat([x.narrow(dim, 0, 1), y.tanh()], dim),
        lambda x, y: torch.stack([x, y], dim).sum(dim),
        lambda x, y: F.pad(x, (1, -1 if width > 2 else 0, 0, 2), value=0.5),
        lambda x, y: x + y,
        lambda x, y: x * y.sigmoid(),
        lambda x, y: (x * row - 1).clamp(-1, 2) / 3,
        lambda x, y: x - y.mean(dim, keepdim=True),
        lambda x, y: x + y.amax({dim, other}.pop(), keepdim=True).sin(),
        lambda x, y: x - y.sum(sorted({dim, other}), keepdim=True).tanh(),
        lambda x, y: x.softmax(dim) + y,
        lambda x, y: F.linear(x, weight),
        lambda x, y: F.linear(F.gelu(F.linear(x, weight)), weight.T, row) + y,
        lambda x, y: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1) * row,
        lambda x, y: x.slice_scatter(y.narrow(dim, 0, 1) * 2, dim, size - 1),
    ]
    return pick.choice(steps)


def random_chain(pick, x):
    steps, values = [], [x]
    for _ in range(14):
        peer = pick.choice([i for i, value in enumerate(values) if value.shape == values[-1].shape])
        steps.append((random_step(pick, values[-1].shape), peer))
        values.append(steps[-1][0](values[-1], values[peer]))
    shown = pick.randrange(1, len(values))

    def chain(x):
        values = [x]
        for step, peer in steps:
            values.append(step(values[-1], values[peer]))
        return values[-1], values[shown]

    return chain


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_survive_fusion_and_shared_memory(tmp_path, seed):
    pick = random.Random(seed)
    inputs = tuple(randn([pick.choice([1, 2, 3, 6, 18]) for _ in range(pick.randint(2, 4))]) for _ in range(12))
    chains = [random_chain(pick, x) for x in inputs]
    check_cpu(tmp_path, lambda *xs: [chain(x) for chain, x in zip(chains, xs, strict=True)], inputs, portable=None)


def test_large_transpositions_and_long_chains(tmp_path):
    def forward(x, y):
        chain = x
        for i in range(30):
            chain = (chain * (0.9 + i / 100) + x[i]).tanh()
        return (
            x.T + y.flip(1),
            x.mean(0),
            x.reshape(-1, 20).amax(0),
            chain,
            x.reshape(50, 2, 3, 101).permute(3, 0, 2, 1),
            F.pad(y[None], (3, 2, 1, 4), "replicate"),
        )

    check_cpu(tmp_path, forward, (randn(300, 101), randn(101, 300)))


@pytest.fixture(scope="module")
def small_program(tmp_path_factory):
    def forward(self, x, ids):
        tokens = self.convs(x).flatten(2).mT + self.table(ids)
        tokens = F.scaled_dot_product_attention(tokens, tokens, F.layer_norm(tokens, (16,)))
        return (self.lstm(tokens)[0] @ tokens[0, :4].mT[:4]).softmax(-1).mean(1)

    convs = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 3, groups=16), nn.SiLU(), nn.MaxPool2d(2))
    model = Function(forward, convs=convs, table=nn.Embedding(4, 16), lstm=nn.LSTM(16, 4)).eval()
    folder, inputs = tmp_path_factory.mktemp("small"), (randn(1, 3, 8, 8), torch.arange(9) % 4)
    return lower(folder, model, inputs), save_inputs(folder, inputs)


def test_a_damaged_blob_is_refused_or_harmless(tmp_path, small_program):
    program, inputs = small_program
    whole, damaged, pick = program.read_bytes(), tmp_path / "damaged.pte", random.Random(0)
    start = whole.index(b"SHCP")
    statuses = []
    for _ in range(300):
        changed = bytearray(whole)
        changed[start + 4 * pick.randrange(1500)] = pick.choice([0, 1, 2, 3, 5, 17, 64, 255])
        damaged.write_bytes(changed)
        statuses.append(subprocess.run([SHEAVE, "run", damaged, *inputs], capture_output=True, timeout=60).returncode)
    assert set(statuses) == {0, 1}


def test_a_foreign_blob_is_named(tmp_path, small_program):
    program, inputs = small_program
    (tmp_path / "foreign.pte").write_bytes(program.read_bytes().replace(b"SHCP", b"SHXX"))
    assert "CPU delegate's blob is damaged" in refusal("run", tmp_path / "foreign.pte", *inputs)


@pytest.mark.parametrize("side", [2, 3])
def test_patches_whose_innermost_dimensions_are_short(tmp_path, side):
    def model(self, image):
        patches = image.reshape(20 * 11, side, 11, side).transpose(1, 2).reshape(20, 121, side * side).transpose(0, 2)
        patches = patches + self.mix(patches)
        return patches, patches.transpose(0, 2).reshape(20 * 11, 11, side, side).transpose(1, 2).reshape(image.shape)

    check_cpu(tmp_path, Function(model, mix=nn.Linear(20, 20)), (randn(20, 11 * side, 11 * side),))
