"""Numbers and 0-dim tensors beside halves and small integers, which PyTorch first rounds or wraps to their dtype."""

import pytest
import torch
from harness import check
from narrow_operands import CASES


@pytest.mark.parametrize(("model", "x"), CASES)
def test_operands_are_narrowed(tmp_path, model, x):
    check(tmp_path, model, (x,), backends=["portable", "cpu", "vulkan"])


@pytest.mark.parametrize(("dtype", "bounds", "number"), [(torch.uint8, [0, 200], -1), (torch.half, [0, 2048], 2049)])
def test_a_number_is_narrowed_before_it_is_sought(tmp_path, dtype, bounds, number):
    check(tmp_path, lambda x: torch.bucketize(number, x), (torch.tensor(bounds, dtype=dtype),))
