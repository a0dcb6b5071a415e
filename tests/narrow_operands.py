"""Models whose results show whether an operand was rounded or wrapped to the common dtype, on any runtime."""

import torch
import torch.nn.functional as F


def halves(x):
    compared = x == 0.1, x > 0.7, x <= 0.3, x == 2049, x == torch.tensor(0.1), x == torch.full((7,), 2049)
    return *compared, F.threshold(x, 0.7, 5), F.threshold(x, 0.1, 5), x.fmod(0.1), x[5] / 1e5, x[0] * 1e5, x / 1e5


def integers(x):
    compared = x > -1, x < 1000, x == 300, x < torch.tensor(1000)
    return *compared, x // 300, x % 300, x.fmod(300), x / 300, torch.maximum(x, torch.tensor(300))


def limits(x):
    numbers = x.clamp(min=-1), x.clamp(3, -2), x.clamp_max(-2), x.clamp(-100, 100), F.hardtanh(x, -0.5, 3)
    return *numbers, x.clamp(min=torch.tensor(-1)), x.clamp(torch.tensor(1), torch.tensor(300))


def fills(x):
    """A float32 cannot hold this number."""
    fill, places = 2.0**24 + 1.5, torch.arange(2)
    created = torch.full_like(x, fill), x.clone().fill_(fill), x.clone().copy_(fill), F.pad(x, (1, 0), value=fill)
    scattered = x.scatter(0, places, fill), x.scatter(0, places, fill, reduce="add")
    return *created, *scattered, x.masked_fill(x > 1, fill), x.index_fill(0, places, fill)


CASES = [
    (limits, torch.tensor([0, 1, 100, 200, 255], dtype=torch.uint8)),
    (fills, torch.arange(4)),
    *(
        (halves, torch.tensor([0.1, 0.7, 0.3, -0.1, 2049, 60000, 0]).to(dtype))
        for dtype in (torch.half, torch.bfloat16)
    ),
    *((integers, torch.tensor([0, 1, 44, 100, -1, -24, 127]).to(dtype)) for dtype in (torch.uint8, torch.int8)),
]
