"""Convolution, pooling and resizing on the CPU delegate."""

import random

import pytest
import torch
import torch.nn.functional as F
from cpu_harness import check_cpu, side_by_side, with_statistics
from harness import Function
from torch import nn, randn
from torch.export import Dim


def check_layers(folder, cases, **options):
    check_cpu(folder, side_by_side(*(layer for layer, _ in cases)), tuple(x for _, x in cases), **options)


def random_convolution(pick):
    groups = pick.choice([1, 1, 2, 5, 19])
    inputs, outputs = pick.choice([1, 1, 3, 8, 17, 32]), pick.choice([1, 1, 2, 16, 21, 70 // groups])
    kernel, stride = ([pick.randint(1, most) for _ in range(2)] for most in (5, 3))
    padding = [pick.randint(0, size) for size in kernel]
    x = randn(pick.randint(1, 2), groups * inputs, pick.randint(11, 15), pick.randint(11, 21))
    arguments = (groups * inputs, groups * outputs, kernel, stride, padding)
    if pick.random() < 0.3:
        extra = [pick.randrange(step) for step in stride]
        return nn.ConvTranspose2d(*arguments, output_padding=extra, groups=groups), x
    return nn.Conv2d(*arguments, dilation=pick.randint(1, 2), groups=groups, bias=pick.random() < 0.7), x


@pytest.mark.parametrize("seed", range(2))
def test_convolutions_of_any_geometry(tmp_path, seed):
    pick = random.Random(seed)
    check_layers(tmp_path, [random_convolution(pick) for _ in range(40)])


def test_depthwise_windows(tmp_path):
    geometries = [
        (size, stride, padding) for size in (3, 5, 7) for stride in (1, 2) for padding in (0, size // 2, size)
    ]
    cases = [(nn.Conv2d(37, 37, *geometry, groups=37), randn(2, 37, 9, 19)) for geometry in geometries]
    cases += [(nn.Conv2d(16, 16, 5, stride, 2, groups=16), randn(1, 16, 1, 1)) for stride in (1, 2)]
    cases += [(nn.Conv1d(20, 20, size, padding=size // 2, groups=20), randn(2, 20, 50)) for size in (4, 7, 31)]
    cases += [(nn.Conv1d(150, 150, 31, padding=30, groups=150), randn(1, 150, 200))]
    cases += [(nn.Conv2d(70, 70, size, padding=size // 2, groups=70), randn(1, 70, 6, 7)) for size in (3, 5)]
    cases += [(nn.Conv2d(70, 70, (2, 3), (3, 1), 9, (4, 1), groups=70), randn(1, 70, 6, 43))]
    check_layers(tmp_path, cases)


def test_deep_and_one_dimensional_convolutions(tmp_path):
    cases = [
        (nn.Conv2d(1100, 20, 2, padding=1), randn(1, 1100, 3, 4)),
        (nn.Conv2d(160, 100, 3, 2, 1), randn(2, 160, 9, 9)),
        (nn.Conv2d(256, 100, 1, 2), randn(1, 256, 13, 13)),
        (nn.Conv2d(3, 40, 16, 16), randn(1, 3, 64, 48)),
        (nn.Conv2d(8, 8, 4, padding="same"), randn(1, 8, 7, 7)),
        (nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect"), randn(8, 7, 7)),
        (nn.Conv1d(80, 96, 3, 2, 1), randn(2, 80, 101)),
        (nn.Conv1d(1, 24, 10, 5), randn(1, 1, 400)),
        (nn.ConvTranspose1d(24, 12, 16, 8, 4), randn(1, 24, 20)),
    ]
    check_layers(tmp_path, cases)


def test_convolutions_that_draw_a_few_channels(tmp_path):
    layers = [
        nn.Conv2d(32, 3, 9),
        nn.Conv2d(21, 1, 3, padding=1),
        nn.Conv2d(70, 6, 1),
        nn.Conv2d(40, 8, 3, 2, groups=2),
    ]
    layers += [nn.ConvTranspose2d(64, 3, 4, 2, 1), nn.Sequential(nn.Conv2d(64, 5, 1), nn.ReLU6()).half()]
    check_layers(
        tmp_path,
        [
            (f, randn(1, c, 25, 23).to(next(f.parameters()).dtype))
            for f, c in zip(layers, (32, 21, 70, 40, 64, 64), strict=True)
        ],
    )


def test_a_few_channels_with_a_residual(tmp_path):
    residual = Function(lambda self, x: self.a(x).sin() + self.b(x), a=nn.Conv2d(64, 2, 1), b=nn.Conv2d(64, 2, 1))
    check_cpu(tmp_path, residual, (randn(1, 64, 9, 9),))


def test_winograd_with_every_kind_of_edge(tmp_path):
    shapes = [(16, 32, 1, 23, 18, 1), (80, 80, 2, 7, 7, 1), (144, 16, 1, 8, 8, 0), (32, 144, 3, 30, 33, 2)]
    # Few enough tiles to be taken in turns, with and without short ones at the bottom.
    shapes += [(144, 80, 1, 14, 14, 1), (32, 32, 1, 12, 20, 1), (32, 48, 1, 3, 70, 1), (64, 16, 2, 9, 11, 1)]
    cases = [(nn.Conv2d(c, n, 3, padding=padding), randn(batch, c, h, w)) for c, n, batch, h, w, padding in shapes]
    check_layers(tmp_path, cases)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_winograd_with_groups_and_odd_widths(tmp_path, dtype):
    widths = [(2, 2, 8), (4, 4, 36), (8, 8, 10), (16, 16, 5), (32, 32, 3), (16, 32, 3), (32, 16, 2), (48, 48, 2)]
    widths += [(24, 24, 3), (80, 150, 2), (24, 40, 1), (70, 18, 1), (4, 4, 3)]
    layers = [nn.Conv2d(c * groups, n * groups, 3, padding=1, groups=groups).to(dtype) for c, n, groups in widths]
    check_layers(tmp_path, [(layer, randn(1, layer.in_channels, 18, 21).to(dtype)) for layer in layers])


def test_winograd_keeps_an_infinity_to_the_pixels_and_the_group_that_see_it(tmp_path):
    x = randn(1, 96, 16, 16)
    x[0, 3, 5, 6], x[0, 79, 12, 1] = torch.inf, torch.nan
    check_layers(tmp_path, [(nn.Conv2d(96, 96, 3, padding=1, groups=groups), x.clone()) for groups in (1, 3, 24)])


def test_tall_filters_on_few_channels(tmp_path):
    filters = [(3, 64, 7, 2, 3), (3, 20, 11, 4, 2), (4, 17, 5, 1, 2), (2, 96, (8, 6), (2, 3), 0), (1, 8, 9, 2, 4)]
    filters += [(3, 16, (4, 7), 1, 1), (3, 16, (10, 3), 3, 1)]
    check_layers(tmp_path, [(nn.Conv2d(*each), randn(2, each[0], 61, 131)) for each in filters])


def test_a_tall_filter_with_an_epilogue_and_an_infinity(tmp_path):
    x = randn(1, 3, 40, 40)
    x[0, 1, 5, 6], x[0, 2, 39, 1] = torch.inf, torch.nan
    model = Function(lambda self, x: (self.a(x) + self.b(x)).tanh(), a=nn.Conv2d(3, 8, 7, 2), b=nn.Conv2d(3, 8, 7, 2))
    check_cpu(tmp_path, model, (x,))


@pytest.mark.parametrize("batch", [1, 2])
def test_squeeze_and_excitation(tmp_path, batch):
    def forward(self, x):
        x = self.first(x)
        gate = x.mean((2, 3), keepdim=True).sigmoid()
        shared = gate * x
        return self.project(x * gate), self.project(shared), shared, self.project(x * x.mean(1, keepdim=True))

    model = Function(forward, first=nn.Conv2d(8, 40, 1), project=nn.Conv2d(40, 24, 1))
    check_cpu(tmp_path, model, (randn(batch, 8, 20, 21),))


@pytest.mark.parametrize(("around", "after"), [(1, 0), (0, 2), (0, 0)])
def test_a_gate_that_is_not_finite_leaves_the_padding_alone(tmp_path, around, after):
    def forward(self, x):
        x = self.first(x)
        gate = x.mean((2, 3), keepdim=True).sigmoid()
        return self.project(x * gate if after == 0 else F.pad(x * gate, (0, after, 0, after)))

    model = Function(forward, first=nn.Conv2d(8, 8, 3, groups=8), project=nn.Conv2d(8, 8, 1, padding=around))
    x = randn(1, 8, 20, 21)
    x[0, 1, 2, 3] = torch.nan
    check_cpu(tmp_path, model, (x,))


def inverted_residual(channels, wide, kernel, stride, activation):
    return nn.Sequential(
        nn.Conv2d(channels, wide, 1, bias=False),
        with_statistics(nn.BatchNorm2d(wide)),
        activation,
        nn.Conv2d(wide, wide, kernel, stride, kernel // 2, groups=wide, bias=False),
        with_statistics(nn.BatchNorm2d(wide)),
        activation,
        nn.Conv2d(wide, channels, 1),
    )


@pytest.mark.parametrize("decompose", [False, True])
def test_layers_that_run_in_bands(tmp_path, decompose):
    def forward(self, x):
        x = self.stem(x)
        x = x + self.first(x)
        return self.last(x + self.second(x))

    model = Function(
        forward,
        stem=nn.Sequential(nn.Conv2d(3, 24, 7, 1, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        first=inverted_residual(24, 100, 3, 1, nn.ReLU6()),
        second=inverted_residual(24, 72, 5, 1, nn.SiLU()),
        last=inverted_residual(24, 96, 3, 2, nn.Hardswish()),
    )
    sizes = {0: Dim("batch", max=3), 2: Dim("height", min=8, max=130)}
    calls = [(randn(batch, 3, height, 90),) for batch, height in ((2, 121), (1, 130), (3, 9))]
    check_cpu(tmp_path, model, *calls, dynamic_shapes=((sizes,),), decompose=decompose)


def test_pooling_and_resizing(tmp_path):
    def forward(x):
        x = x.clone(memory_format=torch.channels_last)
        return [
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.max_pool2d(x[0], (2, 3), 1, 1, dilation=2),
            F.max_pool1d(x[0], 3),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (4, 2), 3, 1, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (3, 7)),
            F.adaptive_avg_pool2d(x, 1),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=(1.7, 0.6)),
            F.interpolate(x.nan_to_num(), size=(23, 5), mode="bilinear"),
            F.interpolate(x.nan_to_num(), scale_factor=1.5, mode="bilinear", align_corners=True),
        ]

    x = randn(2, 19, 10, 11)
    x[0, 2, 4, 4] = torch.nan
    check_cpu(tmp_path, forward, (x,), portable=None)


def test_norms_of_images_in_either_layout(tmp_path):
    def forward(self, x):
        features = self.conv(x)
        return self.group(features + 100), self.instance(features), self.group(x), self.batch(x), features.softmax(1)

    model = Function(
        forward,
        conv=nn.Conv2d(48, 48, 1),
        group=nn.GroupNorm(4, 48),
        instance=nn.InstanceNorm2d(48, affine=True),
        batch=with_statistics(nn.BatchNorm2d(48)),
    )
    for parameter in (*model.group.parameters(), *model.instance.parameters()):
        nn.init.normal_(parameter)
    check_cpu(tmp_path, model, (randn(2, 48, 9, 13),))
