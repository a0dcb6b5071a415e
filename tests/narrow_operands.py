"""Models whose results show whether an operand was rounded or wrapped to the common dtype, on any runtime."""

import torch
import torch.nn.functional as F


def halves(x):
    compared = x == 0.1, x > 0.7, x <= 0.3, x == 2049, x == torch.tensor(0.1), x == torch.full((7,), 2049)
    return *compared, F.threshold(x, 0.7, 5), F.threshold(x, 0.1, 5), x.fmod(0.1), x[5] / 1e5, x[0] * 1e5, x / 1e5


def integers(x):
    compared = x > -1, x < 1000, x == 300, x < torch.tensor(1000)
    return *compared, x // 300, x % 300, x.fmod(300), x / 300, torch.maximum(x, torch.tensor(300))


CASES = [
    *(
        (halves, torch.tensor([0.1, 0.7, 0.3, -0.1, 2049, 60000, 0]).to(dtype))
        for dtype in (torch.half, torch.bfloat16)
    ),
    *((integers, torch.tensor([0, 1, 44, 100, -1, -24, 127]).to(dtype)) for dtype in (torch.uint8, torch.int8)),
]
