"""Models at arguments where a formula that is right on paper parts from PyTorch, for any runtime."""

import torch
import torch.nn.functional as F
from torch import inf, nan


def whole_exponents(x, n):
    return x.ldexp(n).log2(), x.bfloat16().ldexp(n).float().log2(), x.half().ldexp(n // 10), n.ldexp(n)


def other_exponents(x, n):
    return x.ldexp(n.float()), x.ldexp(n.double()), x.double().ldexp(n.float()), x.double().ldexp(n * 5).log2()


def zero_factors(x):
    """PyTorch hides the NaNs of a product only where it calls BLAS, which a small batch and `addr` do not."""
    ones, small, factors = torch.ones_like(x), x[None, :2, :2], {"alpha": 0, "beta": 2}
    hidden = ones.addmm(x, x, **factors), ones[0].addmv(x, x[0], **factors), x.addmm(ones, ones, beta=0, alpha=3)
    batches = ones.addbmm(x[None], x[None], **factors), ones[None].baddbmm(x[None], x[None], **factors)
    return *hidden, *batches, ones[:2, :2].baddbmm(small, small, **factors), ones.addr(x[0], x[0], **factors)


def quantiles(x):
    shares = torch.tensor([0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1])
    return [
        find(shares, 1, interpolation=way) for find in (x.quantile, x.nanquantile) for way in ("linear", "midpoint")
    ]


def filled_diagonals(x):
    tall, cube = x + 1, x[:3, :, None] * x[0]
    tall[1:].t().fill_diagonal_(5).add_(1)
    return tall, cube.fill_diagonal_(-1), (x * 2).fill_diagonal_(7, wrap=True), x.long().fill_diagonal_(2.5)


def embedded_diagonals(x):
    return x.diag_embed(), x.diag_embed(-2, 2, 0), x.diag_embed(1, 0, -2), x.diagonal_scatter(x[0, :2], -6)


def tied_maxima(x):
    planes = F.adaptive_max_pool2d(x, (3, 4), return_indices=True)
    return *planes, *F.adaptive_max_pool3d(x[None], (2, 9, 2), return_indices=True)


EXPONENTS = (
    torch.tensor([2e-30, 1e30, 0, inf, 3, 1e-37, 3e38, 1]),
    torch.tensor([200, -200, 200, -200, 0, 249, -250, 999]),
)
CASES = [
    (whole_exponents, EXPONENTS),
    (other_exponents, EXPONENTS),
    *((zero_factors, (torch.full((8, 8), nan, dtype=dtype),)) for dtype in (torch.float32, torch.half)),
    (quantiles, (torch.tensor([[1, 2, inf], [-inf, 1, 2], [-inf, nan, 1], [-inf, 0, inf]]),)),
    (filled_diagonals, (torch.arange(24.0).view(8, 3),)),
    (embedded_diagonals, (torch.arange(24.0).view(8, 3),)),
    (tied_maxima, (torch.arange(210.0).view(3, 7, 10) * 7 % 4,)),
]
