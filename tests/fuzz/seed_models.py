"""Small models that between them have every kind of step, dynamic sizes, state and control flow."""

import torch
import torch.nn.functional as F
from harness import Function, export
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim


def images():
    stem = [nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU()]
    block = [nn.Conv2d(8, 16, 1), nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.SiLU(), nn.MaxPool2d(2)]
    head = [nn.GroupNorm(2, 16), nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*stem, *block, *head, nn.Linear(16, 3), nn.Softmax(1)).eval(), (torch.randn(2, 3, 11, 9),)


def wide_convolution():
    return nn.Sequential(nn.Conv2d(16, 32, 3, 1, 1), nn.AvgPool2d(3, 2, 1)), (torch.randn(1, 16, 16, 16),)


def tall_filter():
    return nn.Conv2d(3, 16, 7, 2, 3), (torch.randn(1, 3, 32, 32),)


def wide_product():
    return nn.Linear(128, 128), (torch.randn(32, 128),)


def narrow_layers():
    return nn.Sequential(nn.Conv2d(32, 32, 3, 1, 1, groups=8), nn.Conv2d(32, 3, 3)), (torch.randn(1, 32, 16, 16),)


def text():
    def forward(self, tokens):
        x = self.norm(self.table(tokens))[None, None]
        mask = tokens[:, None] >= tokens
        x = F.scaled_dot_product_attention(x, x, x, mask) + F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return F.gelu(self.head(x)).amax(-1), x @ x.transpose(-1, -2)

    members = {"table": nn.Embedding(9, 8), "norm": nn.LayerNorm(8), "head": nn.Linear(8, 5)}
    return Function(forward, **members), (torch.tensor([1, 4, 2, 8]),)


def recurrent():
    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]

    return Function(forward, lstm=nn.LSTM(3, 4), gru=nn.GRU(4, 2)), (torch.randn(3, 2, 3),)


def cache():
    def forward(self, x, position):
        self.rows.index_copy_(0, position, x)
        self.total.add_(x.sum(0))
        return self.rows.cumsum(0) * self.total

    return Function(forward, rows=torch.ones(8, 4), total=torch.zeros(4)), (torch.randn(2, 4), torch.tensor([3, 0]))


def sizes():
    def forward(x):
        n = x.shape[0]
        x = x * 2 if n % 2 == 0 else x
        return x.reshape(-1)[: 2 * n + 1] / n, torch.arange(n) % 3, torch.cat([x, x[1:]]).t(), x[x > 0]

    return Function(forward), (torch.randn(4, 3),)


def branch():
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.layer(x).relu(), lambda x: x.cos() + 1, (x,))

    return Function(forward, layer=nn.Linear(4, 4)), (torch.randn(3, 4),)


def loop():
    def forward(x):
        return while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x.tanh() * 2), (torch.tensor(0), x))[1]

    return Function(forward), (torch.randn(3, 4),)


def regions():
    def forward(self, x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            y = self.layer(x)
        y = y.float()
        y[:, 1:3].mul_(2)
        return y.chunk(2, 1)[0].squeeze(), self.table.view(-1).view(x.shape[1], 2)

    return Function(forward, layer=nn.Linear(4, 4), table=torch.randn(2, 4)), (torch.randn(3, 4),)


FIXED = (
    images,
    wide_convolution,
    tall_filter,
    wide_product,
    narrow_layers,
    text,
    recurrent,
    cache,
    branch,
    loop,
    regions,
)
DYNAMIC = (images, text, sizes, branch)


def export_all(folder):
    """The example inputs by the path of each .pt2."""
    exported = {}
    for make, dynamic in [*((make, False) for make in FIXED), *((make, True) for make in DYNAMIC)]:
        torch.manual_seed(0)
        model, example = make()
        shapes = torch.export.ShapesCollection()
        if dynamic:
            shapes[example[0]] = {0: Dim.DYNAMIC(max=6)}
        path = folder / f"{make.__name__}{'-dynamic' * dynamic}.pt2"
        exported[export(model, example, path, dynamic_shapes=shapes.dynamic_shapes(model, example))] = example
    return exported
