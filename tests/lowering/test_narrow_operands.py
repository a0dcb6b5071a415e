"""Numbers and 0-dim tensors beside halves and small integers, which PyTorch first rounds or wraps to their dtype."""

import pytest
from harness import check
from narrow_operands import CASES


@pytest.mark.parametrize(("model", "x"), CASES)
def test_operands_are_narrowed(tmp_path, model, x):
    check(tmp_path, model, (x,), backends=["portable", "cpu", "vulkan"])
