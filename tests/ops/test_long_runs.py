"""The paths that only tensors longer than a register, a block or a tile take, under every instruction set."""

import pytest
import torch
import torch.nn.functional as F
from backends.cpu.cpu_harness import RUNS
from harness import assert_outputs, eager, export, save_inputs, sheave

INF, NAN = float("inf"), float("nan")


def check_everywhere(folder, model, *inputs, backend="portable"):
    program = folder / "model.pte"
    sheave("lower", export(model, inputs, folder / "model.pt2"), "-o", program, "--backends", backend)
    files, expected = save_inputs(folder, inputs), eager(model, [inputs])
    for name, threads in RUNS:
        sheave("run", program, *files, "-o", folder / "out", "--instruction-set", name, "--threads", threads)
        assert_outputs(folder / "out", expected)


def with_ties_and_nans(*shape):
    x, draws = torch.randint(-4, 5, shape).float(), torch.rand(shape)
    return x.masked_fill(draws < 0.01, NAN).masked_fill(draws > 0.7, -INF)


def test_integers_and_masks(tmp_path):
    def model(byte, word, long, mask):
        wrapping = [(x + x[0], x * x[:, :1], x - 200, x & x[1], x ^ 77, x // 7, x % -3) for x in (word, long)]
        in_bytes = byte + byte[0], byte * byte[:, :1], byte - 200, byte | 77, ~byte, byte.logical_and(byte[1])
        logic = mask & mask[0], mask ^ mask[:, :1], mask | False, ~mask, mask + mask[0], mask * byte
        return wrapping, in_bytes, logic, long.clamp(-9, 9), long < word, word.long(), long.sum(1), mask.sum(1)

    words = torch.randint(-(2**31), 2**31, (37, 131))
    check_everywhere(tmp_path, model, words.byte(), words.int(), words * 2**31, words > 0)


@pytest.mark.parametrize("backend", ["portable", "cpu"])
def test_powers_of_two_blends_and_casts(tmp_path, backend):
    def model(x, y):
        y = y * 2
        blends = x.lerp(y, x.flip(0)), x.lerp(y, 0.3), x.lerp(y, 1.0)
        return x.exp2(), 2**y, blends, y.nan_to_num(), y.isnan(), x.half(), x.bfloat16(), x.bool(), x[::2] + 1

    edges = torch.tensor([0, -0.0, 1, -149, -160, 127.9, 128, 65520, 1e-7, INF, -INF, NAN])
    x = torch.cat([edges, torch.randn(1200) * 3])
    check_everywhere(tmp_path, model, x, x.roll(500), backend=backend)


@pytest.mark.parametrize("shape", [(700, 3), (3, 1100), (5, 70, 530)])
def test_scans_and_extremes_along_each_dimension(tmp_path, shape):
    def model(x, y):
        places = [(x.cummax(d)[:], x.cummin(d)[:], x.max(d)[:], x.argmin(d)) for d in range(x.dim())]
        return places, [(y.cumsum(d), y.half().sum(d), (y > 1).any(d), y.double().amax(d)) for d in range(x.dim())]

    check_everywhere(tmp_path, model, with_ties_and_nans(*shape), torch.randn(shape))


def test_searches(tmp_path):
    def model(x, known, rows):
        ordered, order = rows.sort(stable=True)
        found = [torch.searchsorted(ordered, x, right=right) for right in (False, True)]
        by_sorter = torch.searchsorted(rows, x, sorter=order)
        return found, by_sorter, torch.bucketize(x, ordered[0]), torch.isin(x, known), torch.isin(x, known[:70] * 2)

    known = torch.cat([torch.randint(-300, 300, (200,)), torch.tensor([NAN, INF])])
    x = torch.cat([torch.randint(-310, 310, (3, 600)), torch.tensor([[NAN, INF, -INF]] * 3)], 1)
    check_everywhere(tmp_path, model, x, known, torch.randint(-300, 300, (3, 101)).float())


def test_accumulating_rows(tmp_path):
    def model(x, rows):
        added = [y.index_add(0, rows, y[:16] * 2) for y in (x, x.double(), x.int())]
        bags = [F.embedding_bag(rows.view(2, 8), x, mode=mode) for mode in ("sum", "mean")]
        means = x.flatten().scatter_reduce(0, rows.repeat(9) * 500, x[0, :144], "mean")
        return added, bags, means, x[:, rows[:3]], F.fold(x[:18], (40, 62), 3, padding=1, stride=2)

    check_everywhere(tmp_path, model, torch.randn(40, 620) * 3, torch.randint(40, (16,)))


def test_max_pools_of_wide_images(tmp_path):
    def model(x):
        windows = (3, 2, 1, 1, True), ((2, 5), 1, (1, 2)), (2, 3)
        planes = [F.max_pool2d_with_indices(x, *window) for window in windows]
        return planes, F.max_pool3d(x[None], 2, 1, 1, return_indices=True), F.max_pool1d(x.half(), 4, 2, 1)

    check_everywhere(tmp_path, model, with_ties_and_nans(3, 5, 601))


def test_grids_with_many_points(tmp_path):
    def model(x, grid):
        return [
            F.grid_sample(x, grid, mode, border, aligned)
            for mode in ("bilinear", "nearest", "bicubic")
            for border in ("zeros", "border", "reflection")
            for aligned in (False, True)
        ]

    check_everywhere(tmp_path, model, torch.randn(2, 3, 9, 14), torch.randn(2, 13, 23, 2) * 1.5)


def test_what_lies_outside_an_image_is_zero_beside_an_infinity(tmp_path):
    image, grid = torch.full((1, 1, 3, 3), INF), torch.full((1, 5, 5, 2), 4.0)
    check_everywhere(tmp_path, lambda x, grid: F.grid_sample(x, grid, align_corners=True), image, grid)


def test_convolutions_in_tiles_and_phases(tmp_path):
    def model(x, w):
        depthwise = w[:, :1]
        return (
            F.conv3d(x, depthwise, w[:, 0, 0, 0, 0], (2, 1, 2), 1, (1, 2, 1), 4), F.conv3d(x, w, None, 2, (0, 1, 2)),
            F.conv1d(x.flatten(2), depthwise.flatten(2), None, 3, 20, 2, 4),
            F.conv_transpose3d(x[..., :40], w, w[0, :, 0, 0, 0], (2, 4, 3), 1, (1, 0, 2), 1, (2, 2, 1)),
            F.conv_transpose1d(x[:, :, 0, 0], w[:, :2, 0, 0], None, 5, 0, 4, 2),
        )  # fmt: skip

    check_everywhere(tmp_path, model, torch.randn(2, 4, 3, 7, 613), torch.randn(4, 4, 3, 3, 3))


def test_batches_of_vectors_and_points(tmp_path):
    def model(x, points):
        normalized = F.batch_norm(x, x[0], x[1].abs() + 1, x[2], x[3]), F.batch_norm(x, x[0], x[1].abs() + 1)
        exact = torch.cdist(points[:9], points, compute_mode="donot_use_mm_for_euclid_dist")
        return normalized, exact, F.pdist(points[:40]), F.linear(x.half(), x[:5].half() / 30)

    check_everywhere(tmp_path, model, torch.randn(19, 1030), torch.randn(515, 3))
